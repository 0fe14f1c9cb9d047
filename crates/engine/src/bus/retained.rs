//! Keeps from a reader the retained MQTT messages that its rule had in an earlier run.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, EventRef, Persist, StateError, StateReader, StateWriter};
use foldhash::HashMap;

use super::{Item, Reader};

/// Past this many, a rule is given the further ones again.
const MAX_FINGERPRINTS: usize = 250_000;

/// The fingerprints of the retained messages that one input of a rule has had.
#[derive(Clone, Debug, Default)]
pub struct HadRetained {
    /// Sorted.
    fingerprints: Arc<[u64]>,
    /// Whether every retained message counts as had. It is not saved.
    is_all: bool,
}

impl HadRetained {
    pub fn new(mut fingerprints: Vec<u64>) -> Self {
        fingerprints.truncate(MAX_FINGERPRINTS);
        fingerprints.sort_unstable();
        fingerprints.dedup();
        Self { fingerprints: fingerprints.into(), is_all: false }
    }

    /// For a reader whose rule is yet to say which it has had.
    pub fn all() -> Self {
        Self { is_all: true, ..Self::default() }
    }

    fn contains(&self, fingerprint: u64) -> bool {
        self.is_all || self.fingerprints.binary_search(&fingerprint).is_ok()
    }

    pub fn fingerprints(&self) -> &[u64] {
        &self.fingerprints
    }

    /// `item` without the rows of those messages. `None` if nothing is left.
    pub fn remove_from(&self, item: Item) -> Option<Item> {
        let Item::Rows(batch) = &item else { return Some(item) };
        let is_had = |event: EventRef<'_>| fingerprint(event).is_some_and(|it| self.contains(it));
        if !batch.events().any(is_had) {
            return Some(item);
        }
        let mut rest = Batch::default();
        rest.position = batch.position;
        rest.hops = batch.hops;
        for entry in batch.entries() {
            if !matches!(entry, Entry::Row { event, .. } if is_had(event)) {
                rest.push_entry(entry);
            }
        }
        (!rest.is_empty()).then(|| Item::Rows(Arc::new(rest)))
    }
}

impl Persist for HadRetained {
    fn save(&self, into: &mut StateWriter) {
        into.put_all(self.fingerprints.iter());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(Self::new)
    }
}

/// What each reader of a fan-out has had, for those that have had any.
#[derive(Default)]
pub(super) struct HadByReader(HashMap<ReaderId, HadRetained>);

/// The address of a reader's inbox, and its input.
#[derive(PartialEq, Eq, Hash)]
struct ReaderId(usize, usize);

impl From<&Reader> for ReaderId {
    fn from(reader: &Reader) -> Self {
        Self(Arc::as_ptr(&reader.inbox).addr(), reader.input)
    }
}

impl HadByReader {
    pub fn insert(&mut self, reader: &Reader, had: HadRetained) {
        if had.is_all || !had.fingerprints.is_empty() {
            self.0.insert(reader.into(), had);
        } else {
            self.remove(reader);
        }
    }

    pub fn remove(&mut self, reader: &Reader) {
        self.0.remove(&reader.into());
    }

    pub fn get(&self, reader: &Reader) -> Option<&HadRetained> {
        self.0.get(&reader.into())
    }

    /// `item` without the retained messages that some reader has had, which history therefore has too.
    pub fn unrecorded(&self, item: Item) -> Option<Item> {
        self.0.values().filter(|had| !had.is_all).try_fold(item, |item, had| had.remove_from(item))
    }

    /// Whether any reader may have had some of `item`. It is asked once for all of them.
    pub fn concerns(&self, item: &Item) -> bool {
        let has_retained = |batch: &Batch| batch.events().any(|event| fingerprint(event).is_some());
        !self.0.is_empty() && matches!(item, Item::Rows(batch) if has_retained(batch))
    }
}

fn fingerprint(event: EventRef<'_>) -> Option<u64> {
    event.envelope.meta?.retained()
}
