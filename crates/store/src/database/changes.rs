//! The changes of transactions that have yet to reach the redb file.

use std::collections::BTreeMap;

use super::Section;

/// What a map's entry takes besides its name and value, roughly.
const ENTRY_BYTES: usize = 96;

/// The net effect of one or more transactions.
#[derive(Default)]
pub struct Changes {
    /// `None` removes the name.
    pub values: BTreeMap<(Section, String), Option<Vec<u8>>>,
    pub logs: BTreeMap<String, LogChanges>,
    /// Roughly the memory that they take.
    bytes: usize,
    /// The part of `bytes` that the chunks of logs take.
    log_bytes: usize,
}

/// What has happened to one log of chunks.
#[derive(Default)]
pub struct LogChanges {
    /// Whether the chunks before these are gone.
    pub is_cleared: bool,
    pub chunks: Vec<Vec<u8>>,
}

impl Changes {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn log_bytes(&self) -> usize {
        self.log_bytes
    }

    pub fn set(&mut self, section: Section, name: String, value: Option<Vec<u8>>) {
        let entry_bytes = ENTRY_BYTES + name.len();
        self.bytes += entry_bytes + value.as_ref().map_or(0, Vec::len);
        if let Some(old) = self.values.insert((section, name), value) {
            self.bytes -= entry_bytes + old.map_or(0, |old| old.len());
        }
    }

    pub fn append(&mut self, log: &str, chunk: Vec<u8>) {
        self.bytes += ENTRY_BYTES + chunk.len();
        self.log_bytes += ENTRY_BYTES + chunk.len();
        self.logs.entry(log.to_owned()).or_default().chunks.push(chunk);
    }

    pub fn clear_log(&mut self, log: &str) {
        let old = self.logs.insert(log.to_owned(), LogChanges { is_cleared: true, chunks: Vec::new() });
        let freed: usize = old.iter().flat_map(|old| &old.chunks).map(|chunk| ENTRY_BYTES + chunk.len()).sum();
        self.bytes -= freed;
        self.log_bytes -= freed;
    }

    /// Adds changes that came after these.
    pub fn extend(&mut self, later: Self) {
        for ((section, name), value) in later.values {
            self.set(section, name, value);
        }
        for (log, LogChanges { is_cleared, chunks }) in later.logs {
            if is_cleared {
                self.clear_log(&log);
            }
            chunks.into_iter().for_each(|chunk| self.append(&log, chunk));
        }
    }

    pub fn in_section(&self, section: Section) -> impl Iterator<Item = (&String, &Option<Vec<u8>>)> {
        let entries = self.values.range((section, String::new())..);
        entries.take_while(move |((found, _), _)| *found == section).map(|((_, name), value)| (name, value))
    }
}
