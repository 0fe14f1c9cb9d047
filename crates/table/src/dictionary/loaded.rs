//! The layouts that hold every row in memory.
//!
//! Invariant: a probe sees one whole load. A load that fails changes nothing.

use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Key, Row, RowError, Text, Timestamp, Value};
use brooklet_core::memory::Account;
use brooklet_core::tasks;
use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, watch};

use super::source::{answer_with, key_of};
use super::supply::{INDEX_ENTRY_BYTES, Supply};
use super::{Finder, Lifetime, OnOutage};
use crate::{Fetch, Matches};

type Index = HashMap<Key, SmallVec<[u32; 2]>>;

pub(super) struct Snapshot {
    pub rows: Vec<Row>,
    indexes: Mutex<Vec<(Vec<Text>, Arc<Index>)>>,
    expires: Timestamp,
    _memory: Account,
}

impl Snapshot {
    /// Of rows that share a primary key, the first is kept.
    fn new(mut rows: Vec<Row>, primary_key: &[Text], expires: Timestamp, memory: Account) -> Self {
        let mut indexes = Vec::new();
        if !primary_key.is_empty() {
            let mut columns = primary_key.to_vec();
            columns.compact_sort();
            let mut index = Index::with_capacity_and_hasher(rows.len(), Default::default());
            rows.retain(|row| {
                let position = index.len() as u32;
                key_of(row, &columns).is_some_and(|key| {
                    index.entry(key).or_insert_with(|| [position].into_iter().collect())[0] == position
                })
            });
            indexes.push((columns, Arc::new(index)));
        }
        memory.start_with(rows.iter().map(|row| row.view().bytes() + INDEX_ENTRY_BYTES).sum());
        Self { rows, indexes: Mutex::new(indexes), expires, _memory: memory }
    }

    fn index(&self, columns: &[Text]) -> Arc<Index> {
        let mut indexes = self.indexes.lock();
        if let Some((_, index)) = indexes.iter().find(|(known, _)| known == columns) {
            return index.clone();
        }
        let mut index = Index::default();
        for (row, position) in self.rows.iter().zip(0..) {
            if let Some(key) = key_of(row, columns) {
                index.entry(key).or_default().push(position);
            }
        }
        let index = Arc::new(index);
        indexes.push((columns.to_vec(), index.clone()));
        index
    }
}

pub(super) struct Loaded {
    supply: Arc<Supply>,
    snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    /// Held while loading, so that an older reading cannot land on a newer one.
    loading: tokio::sync::Mutex<()>,
    needed: Notify,
}

impl Loaded {
    pub fn start(supply: Arc<Supply>) -> Arc<Self> {
        let (snapshot, loading, needed) = Default::default();
        let loaded = Arc::new(Self { supply, snapshot, loading, needed });
        loaded.supply.spawn(loaded.clone().keep_fresh());
        loaded
    }

    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.snapshot.borrow().clone()
    }

    fn expires(&self) -> Timestamp {
        self.snapshot().map_or(Timestamp::MIN, |snapshot| snapshot.expires)
    }

    async fn keep_fresh(self: Arc<Self>) {
        if self.supply.config.source.is_local() {
            self.needed.notified().await;
        }
        loop {
            self.supply.steady_clock.sleep_until(self.expires()).await;
            if self.load_if_due().await.is_err() {
                self.supply.health.rest().await;
            }
        }
    }

    pub async fn load_if_due(&self) -> Result<(), RowError> {
        let _alone = self.loading.lock().await;
        if self.supply.steady_clock.now() < self.expires() { Ok(()) } else { self.load().await }
    }

    pub async fn reload(&self) -> Result<(), RowError> {
        let _alone = self.loading.lock().await;
        self.load().await
    }

    async fn load(&self) -> Result<(), RowError> {
        /// Keeps a lifetime that starts at 0 from reading the source without a pause.
        const MIN_LIFETIME: Timestamp = 100;
        self.needed.notify_one();
        let rows = self.supply.load().await?;
        let config = &self.supply.config;
        let key = config.primary_key.clone();
        let now = self.supply.steady_clock.now();
        let expires = Lifetime::end(config.lifetime, now).max(now + MIN_LIFETIME);
        let memory = config.memory.account();
        let snapshot = tasks::spawn_blocking(move || Snapshot::new(rows, &key, expires, memory)).await;
        self.snapshot.send_replace(Some(Arc::new(snapshot.map_err(|error| self.supply.error(error))?)));
        Ok(())
    }
}

/// A loaded dictionary, as one join reads it.
pub(super) struct LoadedFinder {
    pub loaded: Arc<Loaded>,
    pub columns: Vec<Text>,
}

impl Finder for LoadedFinder {
    fn find(self: Arc<Self>, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        let supply = &self.loaded.supply;
        let count = keys.len().checked_div(self.columns.len()).unwrap_or(1);
        if let Some(snapshot) = self.loaded.snapshot() {
            if self.columns.is_empty() {
                answer_with(snapshot.rows.iter().map(Row::view), answer);
                return None;
            }
            let keys = keys.chunks_exact(self.columns.len());
            let index = snapshot.index(&self.columns);
            let found: Vec<_> = keys.map(|key| index.get(key).map_or(&[][..], SmallVec::as_slice)).collect();
            let absent = found.iter().filter(|positions| positions.is_empty()).count();
            supply.health.count(count - absent, absent);
            for positions in found {
                answer_with(positions.iter().map(|&position| snapshot.rows[position as usize].view()), answer);
            }
            return None;
        }
        self.loaded.needed.notify_one();
        let fails = supply.config.policy.on_outage == OnOutage::Fail;
        let mut outage = supply.health.outage();
        let failure = outage.borrow().clone();
        if let Some(error) = failure.filter(|_| fails) {
            (0..count).for_each(|_| answer(Matches::Failed(&error)));
            return None;
        }
        let mut snapshot = self.loaded.snapshot.subscribe();
        Some(supply.wait_for(async move {
            tokio::select! {
                _ = snapshot.wait_for(Option::is_some) => None,
                _ = outage.wait_for(Option::is_some), if fails => None,
            }
        }))
    }
}
