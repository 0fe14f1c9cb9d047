//! The input logs of one connector's durable streams.

use brooklet_store::{Log, Store, StoreError};
use foldhash::HashMap;
use parking_lot::Mutex;

/// Opens and deletes logs by the names of their streams.
pub struct StreamLogs {
    store: Store,
    /// Starts their names in the store.
    prefix: &'static str,
    quota: u64,
    /// A log outlives its stream here, since it may still be writing when the stream opens again.
    open: Mutex<HashMap<String, Log>>,
}

impl StreamLogs {
    pub fn new(store: Store, prefix: &'static str, quota: u64) -> Self {
        Self { store, prefix, quota, open: Mutex::default() }
    }

    /// It blocks.
    pub fn open(&self, name: &str) -> Result<Log, StoreError> {
        let mut open = self.open.lock();
        let log = open
            .get(name)
            .cloned()
            .map_or_else(|| self.store.input_log(&format!("{}{name}", self.prefix), self.quota), Ok)?;
        open.insert(name.to_owned(), log.clone());
        Ok(log)
    }

    /// It blocks.
    pub fn retain(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        let mut open = self.open.lock();
        open.extract_if(|name, _| !keep(name)).try_for_each(|(_, log)| log.erase())?;
        let is_unwanted = |stored: &&String| stored.strip_prefix(self.prefix).is_some_and(|name| !keep(name));
        self.store.log_names()?.iter().filter(is_unwanted).try_for_each(|stored| self.store.remove_log(stored))
    }
}
