//! What is kept for the durable streams of outside brokers: each one's log, and its session's id.
//!
//! Invariant: a client id is on disk before a session is begun with it, and for as long as it is
//! there no connection with that id is clean, because that would throw the session away.

use std::sync::Arc;

use brooklet_store::{Log, Section, Store, StoreError};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::connection::random_client_id;
use super::pool::Pool;
use crate::mqtt::config::Config;
use crate::mqtt::filter::Filter;

/// Starts the names of the logs, and of the settings that hold the sessions.
const PREFIX: &str = "mqtt/";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Session {
    server: String,
    client_id: String,
    /// Where the id is ours, what it subscribes to.
    filters: Option<Vec<String>>,
}

impl Session {
    /// Other filters get another session than the `earlier` one, so that the old subscriptions go.
    fn following(earlier: Option<&Self>, config: &Config, filters: &[Filter]) -> Self {
        let filters = config.client_id.is_none().then(|| filters.iter().map(|it| it.full.to_string()).collect());
        let server = config.server.to_string();
        let same = earlier.filter(|known| known.server == server && known.filters == filters);
        let client_id = config.client_id.as_ref().or(same.map(|known| &known.client_id)).cloned();
        Self { server, client_id: client_id.unwrap_or_else(random_client_id), filters }
    }
}

#[derive(Default)]
struct Kept {
    session: Option<Session>,
    /// Once it has been opened in this run.
    open: Option<Opened>,
}

/// A stream as it was last opened.
struct Opened {
    log: Log,
    config: Arc<Config>,
    filters: Vec<Filter>,
    /// Whether the user asked for a session under an id of their own, which then outlasts the stream.
    is_users_session: bool,
}

/// Whether the broker is to keep a stream's messages while Brooklet is away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    Persistent,
    AsConfigured,
}

pub struct Sessions {
    store: Store,
    pool: Arc<Pool>,
    log_bytes: u64,
    /// By their names in the store. It is held while the disk is used.
    kept: Mutex<HashMap<String, Kept>>,
}

impl Sessions {
    pub fn load(store: Store, pool: Arc<Pool>, log_bytes: u64) -> Result<Self, StoreError> {
        let settings = store.list(Section::Settings)?.into_iter().filter(|(key, _)| key.starts_with(PREFIX));
        let kept = settings.map(|(key, json)| (key, Kept { session: serde_json::from_slice(&json).ok(), open: None }));
        let sessions = Self { store, pool, log_bytes, kept: Mutex::new(kept.collect()) };
        sessions.tell_pool(&sessions.kept.lock());
        Ok(sessions)
    }

    /// A stream's log, and the settings to connect with. It blocks.
    pub(super) fn open(
        &self,
        name: &str,
        config: &Config,
        filters: &[Filter],
        persistence: Persistence,
    ) -> Result<(Log, Arc<Config>), StoreError> {
        let key = format!("{PREFIX}{name}");
        let mut all = self.kept.lock();
        let is_known = all.contains_key(&key);
        let kept = all.entry(key.clone()).or_default();
        let is_users_session = config.outlives_streams();
        let session = (persistence == Persistence::Persistent)
            .then(|| Session::following(kept.session.as_ref(), config, filters));
        let config = Arc::new(match &session {
            Some(session) => Config { client_id: Some(session.client_id.clone()), ..config.clone() }.lasting(),
            None => config.clone(),
        });
        // Without a session the record is `null`, by which the log is still found after a restart.
        if kept.session != session || !is_known {
            self.store.write([(Section::Settings, key.clone(), serde_json::to_vec(&session).ok())])?;
            self.end_own(kept);
            kept.session = session;
        }
        let log =
            kept.open.take().map_or_else(|| self.store.input_log(&key, self.log_bytes), |opened| Ok(opened.log))?;
        kept.open =
            Some(Opened { log: log.clone(), config: config.clone(), filters: filters.to_vec(), is_users_session });
        self.tell_pool(&all);
        Ok((log, config))
    }

    /// Deletes what is kept for other names, whose streams must be closed. It blocks.
    pub fn retain(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        let mut all = self.kept.lock();
        let unwanted: Vec<_> = all.keys().filter(|key| !keep(&key[PREFIX.len()..])).cloned().collect();
        for key in unwanted {
            match &all[&key].open {
                Some(opened) => opened.log.erase()?,
                None => self.store.remove_log(&key)?,
            }
            self.store.write([(Section::Settings, key.clone(), None)])?;
            let kept = all.remove(&key).unwrap_or_default();
            self.tell_pool(&all);
            self.end_own(&kept);
            self.leave_shared(&kept, &all);
        }
        Ok(())
    }

    /// Ends a session whose id is ours, or its broker would go on queueing for it.
    fn end_own(&self, kept: &Kept) {
        if let (Some(Session { filters: Some(_), .. }), Some(opened)) = (&kept.session, &kept.open) {
            self.end(&opened.config);
        }
    }

    /// Takes a stream's subscriptions out of a session that was kept for it under the user's `clientid`.
    fn leave_shared(&self, kept: &Kept, others: &HashMap<String, Kept>) {
        let (Some(Session { filters: None, .. }), Some(opened)) = (&kept.session, &kept.open) else { return };
        let sharers: Vec<_> = others.values().filter(|other| other.session == kept.session).collect();
        let is_wanted = |other: &&Kept| {
            other.open.as_ref().is_none_or(|it| it.filters.iter().any(|filter| opened.filters.contains(filter)))
        };
        if opened.is_users_session || sharers.iter().any(is_wanted) {
            return;
        }
        if !self.pool.unsubscribe(&opened.config, &opened.filters) && sharers.is_empty() {
            self.end(&opened.config);
        }
    }

    /// Tries once, by connecting with a clean session.
    fn end(&self, config: &Config) {
        let clean = Arc::new(Config { resumes_session: false, session_expiry_seconds: 0, ..config.clone() });
        let pool = self.pool.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { pool.probe(clean).await });
        }
    }

    /// Only an id that the user chose can be shared with other streams and sinks.
    fn tell_pool(&self, all: &HashMap<String, Kept>) {
        let chosen = all.values().filter_map(|kept| kept.session.as_ref()).filter(|it| it.filters.is_none());
        self.pool.keep_sessions(chosen.map(|it| (it.server.clone(), it.client_id.clone())).collect());
    }
}
