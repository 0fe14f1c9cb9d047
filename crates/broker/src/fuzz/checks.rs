//! What must hold of the broker's state, whatever its clients have done.

use crate::outbox::Delivery;
use crate::session::Session;
use crate::state::State;

/// The running totals and the indexes agree with the sessions, and are within their limits.
pub fn bookkeeping(state: &State) {
    let stats = state.stats();
    let config = &state.config;
    let sessions = || state.sessions.values();
    let connected = sessions().filter(|session| session.outbox.handle.is_some()).count();
    assert_eq!((stats.clients, stats.offline_sessions), (connected, state.sessions.len() - connected));
    assert_eq!(stats.queued_bytes, sessions().map(|session| session.outbox.bytes()).sum::<usize>());
    assert_eq!(stats.subscriptions, sessions().map(|session| session.subscriptions.len()).sum::<usize>());
    assert_eq!(stats.retained_bytes, state.retained.iter().map(|message| message.weight()).sum::<usize>());
    assert!(stats.clients <= config.clients && stats.offline_sessions <= config.offline_sessions, "{stats:?}");
    assert!(stats.retained_bytes <= config.retained_bytes, "{stats:?}");

    assert_eq!(state.session_ids.len(), state.sessions.len());
    assert!(state.session_ids.iter().all(|(client, id)| state.sessions[id].client_id == *client));
    assert!(state.expiries.iter().chain(&state.wills).all(|(_, id)| state.sessions[id].outbox.handle.is_none()));
    for session in sessions().filter(|session| session.outbox.handle.is_none()) {
        let (flights, queue) = session.outbox.contents();
        let held = flights.iter().filter_map(|flight| flight.delivery.as_ref()).chain(queue);
        assert_eq!(session.outbox.bytes(), held.map(|delivery| delivery.message.weight()).sum::<usize>());
    }
}

/// A line for each retained message and session that must survive a restart.
pub fn lasting(state: &State) -> Vec<String> {
    let retained = state.retained.iter().filter(|it| !it.is_expired(state.accounting.now));
    let retained = retained.map(|it| format!("{:?}", it.as_message()));
    let sessions = state.sessions.values().filter(|session| session.expiry_seconds > 0);
    sorted(retained.chain(sessions.map(|session| describe(session))))
}

fn describe(session: &Session) -> String {
    let show = |Delivery { message, terms, .. }: &Delivery| format!("{:?} {terms:?}", message.as_message());
    let (flights, queue) = session.outbox.contents();
    let flights: Vec<_> = flights.iter().map(|it| (it.serial, it.delivery.as_ref().map(show))).collect();
    let queue: Vec<_> = queue.iter().filter(|it| it.terms.qos > 0).map(show).collect();
    let subscriptions = sorted(session.subscriptions.iter().map(|it| format!("{it:?}")));
    let held = sorted(session.unreleased.iter().filter(|(_, is_logged)| **is_logged).map(|(id, _)| id.to_string()));
    let Session { client_id, expiry_seconds, will, .. } = session;
    format!("{client_id} {expiry_seconds} {will:?} {subscriptions:?} {held:?} {flights:?} {queue:?}")
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_unstable();
    lines
}
