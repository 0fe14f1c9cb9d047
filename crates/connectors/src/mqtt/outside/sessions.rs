//! What is kept for the durable streams of outside brokers: each one's log, and its session's id.
//!
//! Invariant: a client id is on disk before a session is begun with it, and for as long as it is
//! there no connection with that id is clean, because that would throw the session away.

use std::sync::Arc;

use brooklet_core::tasks;
use brooklet_store::{Log, Section, Store, StoreError};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::connection::random_client_id;
use super::pool::Pool;
use crate::mqtt::config::Config;
use crate::mqtt::filter::{Filter, cover};

/// Starts the names of the logs, and of the settings that hold the sessions.
const PREFIX: &str = "mqtt/";
/// How many of a session's former subscriptions are remembered. Older ones have long been ended.
const MAX_FORMER_FILTERS: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Session {
    server: String,
    client_id: String,
    /// Where the id is ours, what it subscribes to.
    filters: Option<Vec<String>>,
    /// What it subscribed to before its stream was edited, the latest first. The broker may still have these.
    #[serde(default)]
    former_filters: Vec<String>,
}

impl Session {
    /// The `earlier` session goes on if it has some of the topics, since the broker holds their messages in it.
    fn following(earlier: Option<&Self>, config: &Config, filters: &[Filter]) -> Self {
        let server = config.server.to_string();
        if let Some(client_id) = config.client_id.clone() {
            return Self { server, client_id, filters: None, former_filters: Vec::new() };
        }
        let texts = Some(filters.iter().map(|filter| filter.full.to_string()).collect());
        match earlier.filter(|known| known.server == server && known.serves_any(filters)) {
            Some(known) if known.filters == texts => known.clone(),
            Some(known) => Self { filters: texts, former_filters: known.subscriptions(), ..known.clone() },
            None => Self { server, client_id: random_client_id(), filters: texts, former_filters: Vec::new() },
        }
    }

    fn own_filters(&self) -> Vec<Filter> {
        parsed(self.filters.as_deref().unwrap_or_default())
    }

    fn serves_any(&self, filters: &[Filter]) -> bool {
        self.own_filters().iter().any(|own| filters.iter().any(|filter| own.serves(filter)))
    }

    /// All that the broker may have been asked for in this session, the latest first.
    fn subscriptions(&self) -> Vec<String> {
        let own = self.own_filters();
        let current = cover(own.iter().map(|filter| (filter, 0))).into_keys().map(|filter| filter.full.to_string());
        current.chain(self.former_filters.iter().cloned()).take(MAX_FORMER_FILTERS).collect()
    }
}

fn parsed(filters: &[String]) -> Vec<Filter> {
    filters.iter().filter_map(|text| Filter::parse(text).ok()).collect()
}

/// A stream's session, as it is to be connected.
pub(super) struct OpenSession {
    pub config: Arc<Config>,
    /// Subscriptions that the broker may have from earlier versions of the stream.
    pub former_filters: Vec<Filter>,
    /// The filters that the stream had when it was last open, where those were others.
    pub filters_before_edit: Option<Vec<Filter>>,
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

    /// A stream's log and session. It blocks.
    pub(super) fn open(
        &self,
        name: &str,
        config: &Config,
        filters: &[Filter],
        persistence: Persistence,
    ) -> Result<(Log, OpenSession), StoreError> {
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
        let both = kept.session.as_ref().zip(session.as_ref());
        let filters_before_edit =
            both.filter(|(old, new)| old.filters != new.filters).map(|(old, _)| old.own_filters());
        let is_continued = both.is_some_and(|(old, new)| old.server == new.server && old.client_id == new.client_id);
        let former_filters = session.as_ref().map(|session| parsed(&session.former_filters)).unwrap_or_default();
        // Without a session the record is `null`, by which the log is still found after a restart.
        if kept.session != session || !is_known {
            self.store.write([(Section::Settings, key.clone(), serde_json::to_vec(&session).ok())])?;
            if !is_continued {
                self.end_own(kept);
            }
            kept.session = session;
        }
        let log =
            kept.open.take().map_or_else(|| self.store.input_log(&key, self.log_bytes), |opened| Ok(opened.log))?;
        kept.open =
            Some(Opened { log: log.clone(), config: config.clone(), filters: filters.to_vec(), is_users_session });
        self.tell_pool(&all);
        Ok((log, OpenSession { config, former_filters, filters_before_edit }))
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
            runtime.spawn(tasks::boxed(async move { pool.probe(clean).await }));
        }
    }

    /// Only an id that the user chose can be shared with other streams and sinks.
    fn tell_pool(&self, all: &HashMap<String, Kept>) {
        let chosen = all.values().filter_map(|kept| kept.session.as_ref()).filter(|it| it.filters.is_none());
        self.pool.keep_sessions(chosen.map(|it| (it.server.clone(), it.client_id.clone())).collect());
    }
}
