//! Holds sessions and wills to what their users may do.
//!
//! Invariant: a session belongs to the user who made it. Only one that has had no connection since a restart or a change
//! of users can hold more than its user may have, and it is checked before its client gets any of that.

use super::Broker;
use super::packet::{Connect, Reason, code};
use super::router::Id;
use super::session::Session;
use super::state::State;
use crate::access::{Rights, Users};

pub const NO_LOGIN: Reason = Reason::new(code::NOT_AUTHORIZED, "give the name and password of one of `mqtt.users`");
pub const BAD_LOGIN: Reason = Reason::new(code::BAD_LOGIN, "the user name or password is wrong");
pub const LOGINS_BUSY: Reason =
    Reason::new(code::UNAVAILABLE, "the password was not checked within `mqtt.connect_seconds`; try again");
pub const REVOKED: Reason = Reason::new(code::NOT_AUTHORIZED, "its user's password or rights have changed");
pub const MAY_NOT_PUBLISH: &str = "its user's `publish` list does not cover the topic";
pub const MAY_NOT_SUBSCRIBE: &str = "it is wider than what its user's `subscribe` list allows";
const FOREIGN_SESSION: Reason = Reason::new(code::NOT_AUTHORIZED, "this client id has another user's session");
const FORBIDDEN_WILL: Reason = Reason::new(code::NOT_AUTHORIZED, "its user's `publish` list does not cover its will");

/// `session` is the one that has the client's id now.
pub fn admit(rights: &Rights, connect: &Connect<'_>, session: Option<&Session>) -> Result<(), Reason> {
    if session.is_some_and(|session| !session.user.is_empty() && session.user != rights.user) {
        Err(FOREIGN_SESSION)
    } else if connect.will.as_ref().is_some_and(|will| !rights.may_publish(will.topic)) {
        Err(FORBIDDEN_WILL)
    } else {
        Ok(())
    }
}

impl Broker {
    /// Takes effect at once. A client is disconnected if its login no longer holds, or its rights have changed.
    pub fn replace_users(&self, users: Users) {
        self.with(|state| {
            state.config.users = users;
            let mut sessions = std::mem::take(&mut state.sessions);
            for session in sessions.values_mut() {
                session.has_been_admitted = false;
                state.revoke_outdated(session);
                // Each connection checks its own login at its next turn.
                state.accounting.wakeups.extend(session.outbox.handle.iter().map(|handle| handle.wake.clone()));
            }
            state.sessions = sessions;
        });
    }
}

impl State {
    /// False if the session has a subscription or a message that its client may not have.
    pub fn may_resume(&self, id: Id, rights: Option<&Rights>) -> bool {
        let unchecked = self.sessions.get(&id).filter(|session| !session.has_been_admitted);
        let Some((session, rights)) = unchecked.zip(rights) else { return true };
        let (flights, queue) = session.outbox.contents();
        let mut deliveries = flights.iter().filter_map(|flight| flight.delivery.as_ref()).chain(queue);
        let is_allowed = session.subscriptions.keys().all(|key| rights.may_subscribe(&key.filter))
            && deliveries.all(|delivery| rights.may_receive(&delivery.message.topic));
        if !is_allowed {
            let client = session.client_id.as_str();
            let user = rights.user.as_str();
            tracing::warn!(client, user, "an MQTT session starts afresh: it holds topics that its user may not read");
        }
        is_allowed
    }

    /// For a session from before a restart or a change of users. One whose user is gone is free for any other, within that one's rights.
    pub fn revoke_outdated(&self, session: &mut Session) {
        let rights = self.config.users.rights(&session.user, &session.client_id);
        if !self.config.users.is_empty() {
            session.will.take_if(|will| !rights.as_ref().is_some_and(|it| it.may_publish(&will.message.topic)));
        }
        session.user = rights.map(|rights| rights.user).unwrap_or_default();
    }
}
