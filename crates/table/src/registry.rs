//! The keyed tables of one engine, and when each is loaded, saved and erased.
//!
//! Invariant: there is one table for a topic and key, or for a mutable stream's identity, and it
//! stays here until its last holder has gone and its last change is on disk. Only a commit writes.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::{Arc, Weak};

use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_core::memory::MemoryBudget;
use brooklet_core::settings::Limits;
use brooklet_store::{Store, StoreError, Transaction, Tree};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::journal::{self, Extent, Save};
use super::keyed::Kind;
use super::memory::{MemoryTable, sorted_and_distinct};
use super::mutable::{StorageLocation, StreamContext};
use super::rows::Rows;
use super::{KeyedTable, MutableStream, StreamLayout};

pub struct Tables {
    store: Store,
    limits: Limits,
    memory: MemoryBudget,
    /// By which rows age, where that is not the wall clock.
    ttl_clock: Option<Clock>,
    /// The tables in memory, by the names of their logs.
    entries: Mutex<BTreeMap<Arc<str>, Entry>>,
    /// The tables on disk, by the names of their trees.
    trees: Mutex<BTreeMap<Arc<str>, TreeEntry>>,
    /// Held for the whole of a commit. It tells whether the last one failed.
    committing: Mutex<bool>,
    /// The tables that only [`Tables::commit_with`] saves.
    reserved: Mutex<BTreeSet<Arc<str>>>,
    dirtied: Arc<Notify>,
    expiring: Arc<Notify>,
}

struct Entry {
    table: Arc<MemoryTable>,
    /// What the latest holder was given.
    handle: Weak<KeyedTable>,
    holders: usize,
    /// Whether any holder has asked for it.
    persist: bool,
    extent: Extent,
    /// False once the log has been erased or is due to be, so that it cannot be added to.
    log_is_complete: bool,
}

struct TreeEntry {
    /// `None` once it is due to be erased.
    tree: Option<Arc<Tree>>,
    handle: Weak<KeyedTable>,
    holders: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Append,
    Rewrite,
    Erase,
}

impl Tables {
    pub fn open(store: Store, limits: &Limits) -> Self {
        let (entries, trees, committing, reserved, dirtied, expiring) = Default::default();
        let memory = MemoryBudget::new(limits.memory_bytes);
        Self {
            store,
            limits: *limits,
            memory,
            ttl_clock: None,
            entries,
            trees,
            committing,
            reserved,
            dirtied,
            expiring,
        }
    }

    /// Has a TTL that counts from a row's last write go by `clock`, which nobody sets.
    pub fn aging_by(self, clock: Clock) -> Self {
        Self { ttl_clock: Some(clock), ..self }
    }

    /// The budget of `limits.memory_bytes`, in which the tables in memory are counted.
    pub fn memory(&self) -> &MemoryBudget {
        &self.memory
    }

    /// Rows on disk are loaded even without `persist`, for a later holder that may want them. If
    /// none does, they are erased from the disk when the table first changes.
    pub fn acquire(&self, topic: &str, key: &[Text], persist: bool) -> Result<Arc<KeyedTable>, StoreError> {
        let key = sorted_and_distinct(key);
        let log: Arc<str> = serde_json::json!(["table", topic, key]).to_string().into();
        self.hold_in_memory(&log, &key, persist, |table, known| {
            known.unwrap_or_else(|| Arc::new(KeyedTable::new(log.clone(), &key, Kind::Plain(table.clone()))))
        })
    }

    /// The mutable stream of this layout, with the rows that it had under any of the same identity.
    pub fn acquire_stream(
        &self,
        layout: &Arc<StreamLayout>,
        clock: Clock,
        zone: &TimeZone,
    ) -> Result<Arc<KeyedTable>, StoreError> {
        let identity = Arc::<str>::from(layout.identity());
        let key = sorted_and_distinct(&layout.names(&layout.key));
        let limits = &self.limits;
        // A time in a column is the wall clock's.
        let ttl_clock = self.ttl_clock.filter(|_| layout.ttl_column.is_none());
        let dirtied = &self.dirtied;
        let expiring = &self.expiring;
        let handle = |location, known: Option<Arc<KeyedTable>>| {
            known.filter(|known| known.as_stream().is_some_and(|it| it.layout() == layout)).unwrap_or_else(|| {
                let stream = MutableStream::new(
                    layout.clone(),
                    location,
                    &StreamContext { clock, ttl_clock, zone, limits, dirtied, expiring },
                );
                Arc::new(KeyedTable::new(identity.clone(), &key, Kind::Mutable(Box::new(stream))))
            })
        };
        if !layout.is_on_disk {
            return self.hold_in_memory(&identity, &key, true, |table, known| {
                handle(StorageLocation::Memory(table.clone()), known)
            });
        }
        let mut trees = self.trees.lock();
        let (tree, known, holders) = match trees.get(&identity) {
            Some(TreeEntry { tree: Some(tree), handle, holders }) => (tree.clone(), handle.upgrade(), *holders),
            erased => {
                erased.map_or(Ok(()), |_| self.store.remove_tree(&identity))?;
                (Arc::new(self.store.tree(&identity, limits.table_cache_bytes)?), None, 0)
            }
        };
        let table = handle(StorageLocation::Disk(tree.clone()), known);
        trees.insert(identity, TreeEntry { tree: Some(tree), handle: Arc::downgrade(&table), holders: holders + 1 });
        Ok(table)
    }

    /// `handle` is given the rows, and the handle on them that was last given out.
    fn hold_in_memory(
        &self,
        log: &Arc<str>,
        key: &Arc<[Text]>,
        persist: bool,
        handle: impl FnOnce(&Arc<MemoryTable>, Option<Arc<KeyedTable>>) -> Arc<KeyedTable>,
    ) -> Result<Arc<KeyedTable>, StoreError> {
        let mut entries = self.entries.lock();
        let entry = match entries.entry(log.clone()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(place) => {
                let limit = self.limits.table_bytes;
                let (rows, extent) = journal::load(&self.store, log, |slab| Rows::new(key.clone(), slab, limit))?;
                let table = Arc::new(MemoryTable::new(rows.counted_in(self.memory.account()), self.dirtied.clone()));
                place.insert(Entry { table, handle: Weak::new(), holders: 0, persist, extent, log_is_complete: true })
            }
        };
        let was_persistent = entry.persist;
        entry.persist = persist || (was_persistent && entry.holders > 0);
        entry.holders += 1;
        if entry.persist != was_persistent {
            self.dirtied.notify_one();
        }
        let handle = handle(&entry.table, entry.handle.upgrade());
        entry.handle = Arc::downgrade(&handle);
        Ok(handle)
    }

    /// The last holder's `erase` empties the table at once, and the disk at the next commit.
    pub fn release(&self, table: &Arc<KeyedTable>, erase: bool) {
        if let Some(entry) = self.trees.lock().get_mut(&table.identity) {
            entry.holders = entry.holders.saturating_sub(1);
            entry.tree.take_if(|_| erase && entry.holders == 0);
            self.dirtied.notify_one();
        }
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&table.identity) else { return };
        entry.holders = entry.holders.saturating_sub(1);
        if entry.holders == 0 {
            if erase {
                entry.table.write(Rows::clear);
                entry.persist = false;
                entry.log_is_complete = false;
            }
            self.dirtied.notify_one();
        }
    }

    /// Lets go of a table that a successor has taken over, and erases it from the disk at the next commit. Rules that
    /// still join it find its rows until they have restarted.
    pub fn retire(&self, table: &Arc<KeyedTable>) {
        if self.trees.lock().contains_key(&table.identity) {
            return self.release(table, true);
        }
        self.release(table, false);
        if let Some(entry) = self.entries.lock().get_mut(&table.identity).filter(|entry| entry.holders == 0) {
            entry.persist = false;
            entry.log_is_complete = false;
        }
    }

    /// Notified when there is something to commit, which includes the time after a failed commit.
    pub fn dirtied(&self) -> &Notify {
        &self.dirtied
    }

    /// Notified when a mutable stream's next sweep has come nearer.
    pub fn expiring(&self) -> &Notify {
        &self.expiring
    }

    /// Leaves these tables to [`Tables::commit_with`], as well as those that already are.
    pub fn reserve(&self, tables: &[Arc<KeyedTable>]) {
        self.reserved.lock().extend(tables.iter().map(|table| table.identity.clone()));
    }

    pub fn reserve_only(&self, tables: &[Arc<KeyedTable>]) {
        *self.reserved.lock() = tables.iter().map(|table| table.identity.clone()).collect_set();
        self.dirtied.notify_one();
    }

    /// Makes every change so far durable, but for those of reserved tables.
    pub fn commit(&self) -> Result<(), StoreError> {
        let is_free = |name: &str| !self.reserved.lock().contains(name);
        self.commit_logs(is_free, false, |_| Ok(())).and(self.commit_free_trees())
    }

    /// Makes every change so far durable, in one transaction with what `also` writes. That is called
    /// once no table need stand still any longer, and only if there is a change or it `must_write`.
    /// A table on disk has a file of its own, in which the transaction names a savepoint.
    pub fn commit_with(
        &self,
        must_write: bool,
        also: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut changed = Vec::new();
        for tree in self.open_trees(|name| self.reserved.lock().contains(name)) {
            changed.extend(tree.take_savepoint()?.then_some(tree));
        }
        self.commit_logs(
            |_| true,
            must_write || !changed.is_empty(),
            |transaction| {
                changed.iter().try_for_each(|tree| tree.name_savepoint(transaction))?;
                also(transaction)
            },
        )?;
        changed.into_iter().for_each(|tree| tree.savepoint_committed());
        self.commit_free_trees()
    }

    fn open_trees(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<Arc<Tree>> {
        self.trees.lock().iter().filter(|(name, _)| is_chosen(name)).filter_map(|(_, it)| it.tree.clone()).collect()
    }

    /// Also closes or erases the trees that nothing holds any more.
    fn commit_free_trees(&self) -> Result<(), StoreError> {
        let free = self.open_trees(|name| !self.reserved.lock().contains(name));
        let mut outcome = free.into_iter().map(|tree| tree.sync_alone()).fold(Ok(()), Result::and);
        self.trees.lock().retain(|name, entry| match (&entry.tree, entry.holders) {
            (None, _) => self.store.remove_tree(name).map_err(|error| outcome = Err(error)).is_err(),
            // A query may outlast the definition, and the file must not be opened again meanwhile.
            (Some(tree), 0) if Arc::strong_count(tree) == 1 => {
                tree.sync_alone().map_err(|error| outcome = Err(error)).is_err()
            }
            _ => true,
        });
        outcome
    }

    /// In one transaction. After a failure the changes are still due.
    fn commit_logs(
        &self,
        is_chosen: impl Fn(&str) -> bool,
        must_write: bool,
        also: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut last_failed = self.committing.lock();
        // A disk that is nearly full may take the changes, though not a second copy of a table.
        let may_compact = !*last_failed;
        let due: Vec<_> = (self.entries.lock().iter())
            .filter(|(log, _)| is_chosen(log))
            .filter_map(|(log, it)| Some((it.task(may_compact)?, it.table.clone(), log.clone(), it.extent)))
            .collect();
        let mut saves: Vec<_> = due.iter().map(|(task, table, log, at)| (*task, Save::new(table, log, *at))).collect();
        let outcome = if must_write || !saves.is_empty() { self.run(&mut saves, also) } else { Ok(()) };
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

    fn run(
        &self,
        saves: &mut [(Task, Save<'_>)],
        also: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.store.transact(|transaction| {
            saves.iter_mut().try_for_each(|(task, save)| match task {
                Task::Append => save.changes(transaction),
                Task::Erase => save.erase(transaction),
                Task::Rewrite => {
                    save.erase(transaction)?;
                    save.snapshot(transaction)?;
                    save.changes(transaction)
                }
            })?;
            also(transaction)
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
