//! What is stored for each durable stream: the log of its rows, and a record of each node's births.

use brooklet_core::data::Text;
use brooklet_store::{Log, Section, Store, StoreError};

use super::births::Births;
use crate::stream_logs::StreamLogs;

const LOG_PREFIX: &str = "sparkplug/";
/// Then come the stream's name, a NUL, which no topic has, and `group/node`.
const RECORD_PREFIX: &str = "sparkplug/births/";

/// The logs and births of an engine's streams. Every method blocks.
pub struct Storage {
    store: Store,
    logs: StreamLogs,
}

impl Storage {
    pub fn new(store: Store, log_bytes: u64) -> Self {
        Self { logs: StreamLogs::new(store.clone(), LOG_PREFIX, log_bytes), store }
    }

    pub fn open(&self, stream: &str) -> Result<(Log, Births), StoreError> {
        let records = self.store.list(Section::Settings)?;
        let prefix = record_name(stream, "");
        let own = records.iter().filter_map(|(name, record)| Some((name.strip_prefix(&prefix)?, record.as_slice())));
        Ok((self.logs.open(stream)?, Births::from_records(own)))
    }

    /// A rebirth most often declares what is stored already, and then costs the disk no write.
    pub fn save(&self, stream: &str, records: Vec<(Text, Option<Vec<u8>>)>) -> Result<(), StoreError> {
        let mut changes = Vec::new();
        for (node, record) in records {
            let name = record_name(stream, &node);
            if self.store.get(Section::Settings, &name)? != record {
                changes.push((Section::Settings, name, record));
            }
        }
        self.store.write(changes)
    }

    /// Deletes what is stored for the streams that `keep` refuses.
    pub fn retain(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        let is_unwanted = |name: &String| {
            let parts = name.strip_prefix(RECORD_PREFIX).and_then(|rest| rest.rsplit_once('\0'));
            parts.is_some_and(|(stream, _)| !keep(stream))
        };
        let unwanted = self.store.names(Section::Settings)?.into_iter().filter(is_unwanted);
        self.store.write(unwanted.map(|name| (Section::Settings, name, None)))?;
        self.logs.retain(keep)
    }
}

fn record_name(stream: &str, node: &str) -> String {
    format!("{RECORD_PREFIX}{stream}\0{node}")
}
