//! The broker's users: how they log in, and which topics are theirs.
//!
//! Invariant: hashing runs off the runtime and on at most half of the cores, however many clients
//! connect at once.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use brooklet_core::data::Text;
use brooklet_core::tasks;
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
    #[serde(rename = "password")]
    passwords: Passwords,
    publish: Vec<Pattern>,
    subscribe: Vec<Pattern>,
}

/// A user's password, or during a rotation its two.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "WrittenPasswords")]
struct Passwords(Vec<Password>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a hash, or a list of two")]
enum WrittenPasswords {
    One(String),
    Several(Vec<String>),
}

#[derive(Debug)]
struct Password {
    hash: PasswordHash,
    /// Its fingerprint, once it has passed. A fleet that reconnects costs no hashing.
    passed: OnceLock<Vec<u8>>,
}

impl TryFrom<WrittenPasswords> for Passwords {
    type Error = &'static str;

    fn try_from(written: WrittenPasswords) -> Result<Self, Self::Error> {
        let texts = match written {
            WrittenPasswords::One(text) => vec![text],
            WrittenPasswords::Several(texts) if matches!(texts.len(), 1 | 2) => texts,
            WrittenPasswords::Several(_) => return Err("a user has one password, or two while it is being changed"),
        };
        let password = |text: String| Ok(Password { hash: text.try_into()?, passed: OnceLock::new() });
        texts.into_iter().map(password).collect::<Result<_, _>>().map(Self)
    }
}

impl Passwords {
    /// The hash of `offered`, if that has passed before.
    fn recognize(&self, offered: &[u8]) -> Option<PasswordHash> {
        let known = self.0.iter().find(|it| it.passed.get() == Some(&it.hash.fingerprint(offered)))?;
        Some(known.hash.clone())
    }

    /// Slow on purpose.
    fn verify(&self, offered: &[u8]) -> Option<PasswordHash> {
        let right = self.0.iter().find(|it| it.hash.is_of(offered))?;
        right.passed.get_or_init(|| right.hash.fingerprint(offered));
        Some(right.hash.clone())
    }
}

/// A topic filter in which `%u` stands for the user's name, and `%c` for the client id.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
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
        self.0.iter().filter(|(_, user)| user.passwords.0.is_empty()).map(|(name, _)| name)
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
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// The common name of its certificate, which TLS has verified.
    pub certified_name: Option<&'a str>,
}

/// The grounds on which a client was let in, to be checked again when the users change.
#[derive(Debug)]
pub struct Admission {
    /// As they were when it was last checked.
    users: Users,
    /// `None` where there were no users.
    user: Option<Text>,
    /// `None` for a login by certificate.
    password: Option<PasswordHash>,
}

impl Admission {
    pub fn rights(&self, client_id: &str) -> Option<Rights> {
        self.users.rights(self.user.as_deref()?, client_id)
    }

    /// Whether the client would be let in again under `users`, and with the same rights.
    #[inline]
    pub fn holds_under(&mut self, users: &Users) -> bool {
        if Arc::ptr_eq(&self.users.0, &users.0) {
            return true;
        }
        let holds = self.user.as_ref().map_or(users.is_empty(), |name| self.is_unchanged(name, users));
        if holds {
            self.users = users.clone();
        }
        holds
    }

    fn is_unchanged(&self, name: &str, users: &Users) -> bool {
        let Some((before, now)) = self.users.0.get(name).zip(users.0.get(name)) else { return false };
        let may_log_in = match &self.password {
            Some(hash) => now.passwords.0.iter().any(|password| password.hash == *hash),
            None => now.passwords.0.is_empty(),
        };
        may_log_in && now.publish == before.publish && now.subscribe == before.subscribe
    }
}

/// Checks what clients offer, a few at a time.
#[derive(Debug)]
pub struct Logins {
    hashing: Arc<Semaphore>,
}

impl Default for Logins {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { hashing: Arc::new(Semaphore::new((cores / 2).max(1))) }
    }
}

impl Logins {
    /// `None` refuses. It waits its turn if a password must be hashed, so the caller bounds the time.
    pub async fn check(&self, users: Users, login: Login<'_>) -> Option<Admission> {
        if users.is_empty() {
            return Some(Admission { users, user: None, password: None });
        }
        let goes_by_certificate = |name: &&str| users.0.get(*name).is_some_and(|user| user.passwords.0.is_empty());
        if let Some(name) = login.certified_name.filter(goes_by_certificate) {
            return Some(Admission { users, user: Some(name.into()), password: None });
        }
        let name = login.user?;
        let password = self.check_password(&users, name, login.password?).await?;
        Some(Admission { users, user: Some(name.into()), password: Some(password) })
    }

    /// Returns the hash that `offered` has passed.
    async fn check_password(&self, users: &Users, name: &str, offered: &[u8]) -> Option<PasswordHash> {
        // An unknown name costs as much as a wrong password, so that names cannot be told by the time.
        let mut candidates = users.0.get_key_value(name).into_iter().chain(users.0.iter());
        let (checked_name, user) = candidates.find(|(_, user)| !user.passwords.0.is_empty())?;
        let is_known = checked_name == name;
        let recognize = || user.passwords.recognize(offered).filter(|_| is_known);
        if let Some(hash) = recognize() {
            return Some(hash);
        }
        let turn = self.hashing.clone().acquire_owned().await.ok()?;
        if let Some(hash) = recognize() {
            return Some(hash);
        }
        let users = users.clone();
        let checked_name = checked_name.clone();
        let offered = offered.to_vec();
        // It is noted there, so that the work counts even if this client has given up by then.
        let hashing = tasks::spawn_blocking(move || {
            let _turn = turn;
            users.0.get(&checked_name)?.passwords.verify(&offered)
        });
        hashing.await.ok()?.filter(|_| is_known)
    }
}
