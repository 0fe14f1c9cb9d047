//! A keyed table in a dictionary's service: as its source, or as its cache.

use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_core::data::{Batch, Envelope, EventRef, Key, RowError, Text, Timestamp, Value};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::cache::{Answers, Cache, KeyCache, has_null};
use super::source::{answer_with, copy_of};
use super::supply::Supply;
use super::{Reading, RemoteSource, Replies, Reply, TakeRow};
use crate::{Change, KeyedTable, Lookup, Matches};

/// Bounds both the absent keys that are remembered and the keys that are kept fresh.
const MAX_KEYS: usize = 100_000;

pub struct TableSource {
    table: Arc<KeyedTable>,
    /// Kept, because a table's index lasts only as long as a lookup that needs it.
    lookups: Mutex<HashMap<Vec<Text>, Arc<dyn Lookup>>>,
}

impl TableSource {
    pub fn new(table: Arc<KeyedTable>) -> Self {
        Self { table, lookups: Mutex::default() }
    }
}

impl RemoteSource for TableSource {
    fn is_local(&self) -> bool {
        true
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            let mut outcome = Ok(());
            self.table
                .select(&[], |row| {
                    if outcome.is_ok() {
                        outcome = take(row.to_row());
                    }
                })
                .map_err(super::Outage::new)?;
            outcome
        })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        let lookup = self.lookups.lock().entry(columns.to_vec()).or_insert_with(|| self.table.lookup(columns)).clone();
        Some(Box::pin(async move { Ok(replies(&*lookup, keys)) }))
    }
}

fn replies(lookup: &dyn Lookup, keys: &[Key]) -> Vec<Reply> {
    let mut replies = Vec::with_capacity(keys.len());
    lookup.probe(&keys.concat(), &mut |matches| replies.push(copy_of(matches)));
    replies
}

/// Whatever the table holds wins, whether it was fetched or inserted by a user.
pub(super) struct TableCache {
    table: Arc<KeyedTable>,
    lookup: Arc<dyn Lookup>,
    /// A table has no way to say that a key is absent.
    absent: KeyCache,
    /// The keys found since the last refresh, if there are refreshes.
    in_use: Option<Mutex<HashSet<Key>>>,
}

impl TableCache {
    pub fn start(supply: &Arc<Supply>, table: Arc<KeyedTable>, refresh: Option<Duration>) -> Arc<Self> {
        let cache = Arc::new(Self {
            lookup: table.lookup(table.key()),
            table,
            absent: KeyCache::new(MAX_KEYS, &supply.config, true, None),
            in_use: refresh.map(|_| Mutex::default()),
        });
        if let Some(period) = refresh {
            supply.spawn(Self::keep_fresh(Arc::downgrade(&cache), supply.clone(), period));
        }
        cache
    }

    async fn keep_fresh(cache: Weak<Self>, supply: Arc<Supply>, period: Duration) {
        let clock = supply.steady_clock;
        loop {
            clock.sleep_until(clock.now().saturating_add((period.as_millis() as Timestamp).max(1))).await;
            let Some(cache) = cache.upgrade() else { return };
            let used: Vec<Key> = cache.in_use.iter().flat_map(|keys| std::mem::take(&mut *keys.lock())).collect();
            for keys in used.chunks(supply.config.policy.keys_per_query) {
                let Ok(replies) = supply.fetch(cache.table.key(), keys).await else { break };
                let answers: Answers = keys.iter().cloned().zip(replies).collect();
                for (key, _) in answers.iter().filter(|(_, reply)| reply.as_ref().is_ok_and(|rows| rows.is_empty())) {
                    let equalities: Vec<_> = cache.table.key().iter().cloned().zip(key.iter().cloned()).collect();
                    Self::tolerate(cache.table.modify(&equalities, |_| Ok(Change::Delete)).map(drop));
                }
                cache.store_rows(&answers);
            }
        }
    }

    fn store_rows(&self, answers: &Answers) {
        let rows = answers.values().flatten().flatten();
        let mut errors = Vec::new();
        self.table.apply(&Batch::of_rows(rows, Envelope::default()), None, &mut errors);
        Self::tolerate(errors.pop().map_or(Ok(()), Err));
    }

    /// A table that is full only means more queries.
    fn tolerate(outcome: Result<(), RowError>) {
        if let Err(error) = outcome {
            tracing::debug!("a dictionary cannot write to its cache: {error}");
        }
    }

    fn note_use<'a>(&self, keys: impl Iterator<Item = &'a [Value]>) {
        let Some(mut in_use) = self.in_use.as_ref().map(Mutex::lock) else { return };
        for key in keys {
            if in_use.len() < MAX_KEYS && !in_use.contains(key) {
                in_use.insert(key.into());
            }
        }
    }
}

impl Cache for TableCache {
    fn probe_all(&self, keys: &[Value], width: usize, now: Timestamp, answer: &mut dyn FnMut(Matches<'_>)) -> bool {
        // Rows are copied out, because one could expire between a look and a second look.
        let mut rows = Batch::default();
        let mut found = Vec::with_capacity(keys.len() / width);
        self.lookup.probe(keys, &mut |matches| {
            found.push(matches!(matches, Matches::Found(_)));
            if let Matches::Found(&[row, ..]) = matches {
                rows.push(EventRef { row, envelope: Envelope::default() });
            }
        });
        let keys_where = |wanted| keys.chunks_exact(width).zip(&found).filter(move |(_, is)| **is == wanted);
        let others: Vec<Value> =
            keys_where(false).filter(|(key, _)| !has_null(key)).flat_map(|it| it.0).cloned().collect();
        if !self.absent.probe_all(&others, width, now, &mut |_| {}) {
            return false;
        }
        self.note_use(keys_where(true).map(|(key, _)| key));
        let mut rows = rows.events().map(|event| event.row);
        found.iter().for_each(|&is_found| answer_with(rows.by_ref().take(is_found.into()), answer));
        true
    }

    fn recall(&self, wanted: &mut Vec<Key>, now: Timestamp, answers: &mut Answers) {
        let replies = replies(&*self.lookup, wanted);
        for (key, reply) in std::mem::take(wanted).into_iter().zip(replies) {
            if reply.as_ref().is_ok_and(|rows| !rows.is_empty()) {
                self.note_use([key.as_slice()].into_iter());
                answers.insert(key, reply);
            } else {
                wanted.push(key);
            }
        }
        self.absent.recall(wanted, now, answers);
    }

    fn remember(&self, answers: &Answers, expires: Timestamp) {
        self.store_rows(answers);
        let absent = answers.iter().filter(|(_, reply)| reply.as_ref().is_ok_and(|rows| rows.is_empty()));
        self.absent.remember(&absent.map(|(key, reply)| (key.clone(), reply.clone())).collect(), expires);
    }

    fn len(&self) -> usize {
        self.table.len() + self.absent.len()
    }
}
