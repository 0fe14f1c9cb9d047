//! The keyed tables of one engine, and when each is loaded, saved and erased.
//!
//! Invariant: there is one table for a topic and key, and it stays here until its last holder has
//! gone and its last change is on disk. Only [`Tables::commit`] writes.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::KeyedTable;
use super::journal::{self, Extent, Save};
use super::keyed::sorted_and_distinct;
use super::rows::Rows;
use crate::data::Text;
use crate::settings::Limits;
use crate::store::{Store, StoreError};

pub struct Tables {
    store: Store,
    limit: usize,
    /// By the name of the table's log.
    entries: Mutex<BTreeMap<Arc<str>, Entry>>,
    /// Held for the whole of a commit. It tells whether the last one failed.
    committing: Mutex<bool>,
    dirtied: Arc<Notify>,
}

struct Entry {
    table: Arc<KeyedTable>,
    holders: usize,
    /// Whether any holder has asked for it.
    persist: bool,
    extent: Extent,
    /// False once the log has been erased or is due to be, so that it cannot be added to.
    log_is_complete: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Append,
    Rewrite,
    Erase,
}

impl Tables {
    pub fn open(store: Store, limits: &Limits) -> Self {
        let (entries, committing, dirtied) = Default::default();
        Self { store, limit: limits.table_bytes, entries, committing, dirtied }
    }

    /// Rows on disk are loaded even without `persist`, for a later holder that may want them. If
    /// none does, they are erased from the disk when the table first changes.
    pub fn acquire(&self, topic: &str, key: &[Text], persist: bool) -> Result<Arc<KeyedTable>, StoreError> {
        let key = sorted_and_distinct(key);
        let log: Arc<str> = serde_json::json!(["table", topic, key]).to_string().into();
        let mut entries = self.entries.lock();
        let entry = match entries.entry(log.clone()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(place) => {
                let (rows, extent) = journal::load(&self.store, &log, |slab| Rows::new(key.clone(), slab, self.limit))?;
                let table = Arc::new(KeyedTable::new(key, rows, self.dirtied.clone()));
                place.insert(Entry { table, holders: 0, persist, extent, log_is_complete: true })
            }
        };
        let was_persistent = entry.persist;
        entry.persist = persist || (was_persistent && entry.holders > 0);
        entry.holders += 1;
        if entry.persist != was_persistent {
            self.dirtied.notify_one();
        }
        Ok(entry.table.clone())
    }

    /// The last holder's `erase` empties the table at once, and the disk at the next commit.
    pub fn release(&self, table: &Arc<KeyedTable>, erase: bool) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.values_mut().find(|entry| Arc::ptr_eq(&entry.table, table)) else { return };
        entry.holders = entry.holders.saturating_sub(1);
        if entry.holders == 0 {
            if erase {
                table.write(Rows::clear);
                (entry.persist, entry.log_is_complete) = (false, false);
            }
            self.dirtied.notify_one();
        }
    }

    /// Notified when there is something to commit, which includes the time after a failed commit.
    pub fn dirtied(&self) -> &Notify {
        &self.dirtied
    }

    /// Makes every change so far durable, in one transaction. After a failure they are still due.
    pub fn commit(&self) -> Result<(), StoreError> {
        let mut last_failed = self.committing.lock();
        // A disk that is nearly full may take the changes, though not a second copy of a table.
        let may_compact = !*last_failed;
        let due: Vec<_> = (self.entries.lock().iter())
            .filter_map(|(log, it)| Some((it.task(may_compact)?, it.table.clone(), log.clone(), it.extent)))
            .collect();
        let mut saves: Vec<_> = due.iter().map(|(task, table, log, at)| (*task, Save::new(table, log, *at))).collect();
        let outcome = self.run(&mut saves);
        *last_failed = outcome.is_err();
        if outcome.is_err() {
            saves.iter().for_each(|(_, save)| save.undo());
            self.dirtied.notify_one();
            return outcome;
        }

        let mut entries = self.entries.lock();
        for ((task, save), (_, _, log, _)) in saves.iter().zip(&due) {
            if let Some(entry) = entries.get_mut(log) {
                entry.extent = save.extent;
                if *task != Task::Append {
                    entry.log_is_complete = *task == Task::Rewrite && entry.persist;
                }
            }
        }
        entries.retain(|_, entry| entry.holders > 0 || entry.task(false).is_some());
        Ok(())
    }

    fn run(&self, saves: &mut [(Task, Save<'_>)]) -> Result<(), StoreError> {
        if saves.is_empty() {
            return Ok(());
        }
        self.store.transact(|transaction| {
            saves.iter_mut().try_for_each(|(task, save)| match task {
                Task::Append => save.changes(transaction),
                Task::Erase => save.erase(transaction),
                Task::Rewrite => {
                    save.erase(transaction)?;
                    save.snapshot(transaction)?;
                    save.changes(transaction)
                }
            })
        })
    }
}

impl Entry {
    /// A table that is not saved stays dirty, so its writes wake nobody.
    fn task(&self, may_compact: bool) -> Option<Task> {
        let slab = &self.table.rows.read().slab;
        let is_dirty = slab.dirty_count() > 0;
        if !self.persist {
            return ((is_dirty || !self.log_is_complete) && !self.extent.is_empty()).then_some(Task::Erase);
        }
        if !self.log_is_complete || (is_dirty && may_compact && self.extent.is_mostly_stale(slab)) {
            return Some(Task::Rewrite);
        }
        is_dirty.then_some(Task::Append)
    }
}
