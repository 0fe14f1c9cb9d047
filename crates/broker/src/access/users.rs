//! The broker's users: how they log in, and which topics are theirs.
//!
//! Invariant: hashing runs off the runtime and on at most half of the cores, however many clients
//! connect at once.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use brooklet_core::data::Text;
use brooklet_core::topic::{TopicError, TopicFilter};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::PasswordHash;

/// The `[mqtt.users]`, by name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Users(Arc<BTreeMap<Text, User>>);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct User {
    /// Without one, the user is whoever has a client certificate of that name.
    password: Option<PasswordHash>,
    publish: Vec<Pattern>,
    subscribe: Vec<Pattern>,
    /// The fingerprint of its password, once that has passed. A fleet that reconnects costs no hashing.
    #[serde(skip)]
    passed: OnceLock<Vec<u8>>,
}

/// A topic filter in which `%u` stands for the user's name, and `%c` for the client id.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(TopicFilter);

impl TryFrom<String> for Pattern {
    type Error = TopicError;

    fn try_from(text: String) -> Result<Self, TopicError> {
        TopicFilter::parse(&text).map(Self)
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// `None` for a name or id that would make the filter reach further than it was meant to.
    fn filled(&self, user: &str, client_id: &str) -> Option<TopicFilter> {
        let mut text = String::new();
        let mut rest = self.as_str();
        while let Some(at) = ["%u", "%c"].into_iter().filter_map(|mark| rest.find(mark)).min() {
            let value = if rest[at..].starts_with("%u") { user } else { client_id };
            if value.is_empty() || value.starts_with('$') || value.contains(['/', '+', '#']) {
                return None;
            }
            text.extend([&rest[..at], value]);
            rest = &rest[at + 2..];
        }
        TopicFilter::parse(&(text + rest)).ok()
    }
}

/// What one client may do.
#[derive(Debug)]
pub struct Rights {
    pub user: Text,
    publish: Vec<TopicFilter>,
    subscribe: Vec<TopicFilter>,
}

impl Rights {
    #[inline]
    pub fn may_publish(&self, topic: &str) -> bool {
        self.publish.iter().any(|allowed| allowed.matches(topic))
    }

    pub fn may_receive(&self, topic: &str) -> bool {
        self.subscribe.iter().any(|allowed| allowed.matches(topic))
    }

    /// Only if it may receive all that the filter can match, so that no delivery needs a check.
    pub fn may_subscribe(&self, filter: &TopicFilter) -> bool {
        self.subscribe.iter().any(|allowed| allowed.covers(filter))
    }
}

impl Users {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without_password(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().filter(|(_, user)| user.password.is_none()).map(|(name, _)| name)
    }

    /// `None` if there is no such user.
    pub fn rights(&self, name: &str, client_id: &str) -> Option<Rights> {
        let user = self.0.get(name)?;
        let filled = |patterns: &[Pattern]| patterns.iter().filter_map(|it| it.filled(name, client_id)).collect();
        Some(Rights { user: name.into(), publish: filled(&user.publish), subscribe: filled(&user.subscribe) })
    }
}

/// What a client offers.
pub struct Login<'a> {
    pub client_id: &'a str,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// The common name of its certificate, which TLS has verified.
    pub certified_name: Option<&'a str>,
}

#[derive(Debug)]
pub struct Logins {
    pub users: Users,
    hashing: Arc<Semaphore>,
}

impl Logins {
    pub fn new(users: Users) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { users, hashing: Arc::new(Semaphore::new((cores / 2).max(1))) }
    }

    /// `None` refuses. It waits its turn if a password must be hashed, so the caller bounds the time.
    pub async fn check(&self, login: Login<'_>) -> Option<Rights> {
        let goes_by_certificate = |name: &&str| self.users.0.get(*name).is_some_and(|user| user.password.is_none());
        let name = match login.certified_name.filter(goes_by_certificate) {
            Some(name) => name,
            None => self.check_password(login.user?, login.password?).await.and(login.user)?,
        };
        self.users.rights(name, login.client_id)
    }

    async fn check_password(&self, name: &str, password: &[u8]) -> Option<()> {
        let user = self.users.0.get(name).filter(|user| user.password.is_some());
        // An unknown name costs as much as a wrong password, so that names cannot be told by the time.
        let hash = user.into_iter().chain(self.users.0.values()).find_map(|user| user.password.clone())?;
        let fingerprint = hash.fingerprint(password);
        let has_passed = || user.is_some_and(|user| user.passed.get() == Some(&fingerprint));
        if has_passed() {
            return Some(());
        }
        let turn = self.hashing.clone().acquire_owned().await.ok()?;
        if has_passed() {
            return Some(());
        }
        let users = self.users.clone();
        let name = user.map(|_| Text::from(name));
        let password = password.to_vec();
        // It is noted there, so that the work counts even if this client has given up by then.
        let hashing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let is_right = hash.is_of(&password);
            users.0.get(&name?).filter(|_| is_right).map(|user| _ = user.passed.set(fingerprint))
        });
        hashing.await.ok()?
    }
}
