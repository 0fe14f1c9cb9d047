//! Named lists of entries on disk, from which any entry can be removed.
//!
//! A change takes effect in memory, and reaches the disk with the next checkpoint. So it is on disk no later than the
//! snapshot of the outbox that the entry came from.
//!
//! Invariant: a change leaves memory only once it is on disk, and a read sees both.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_connector::Participant;
use brooklet_core::data::{StateError, StateReader, StateWriter};
use brooklet_store::{Section, Store, StoreError, Transaction, Tree, TreeWriter};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::checkpoint::Checkpoints;

/// The name of the tree, and of the setting which says that it exists. No table can have this name.
const TREE: &str = "set aside/";
const CACHE_BYTES: usize = 256 << 10;
/// With this much in memory, a checkpoint is asked for at once.
const HURRY_BYTES: usize = 1 << 20;
/// With this much, the disk is too slow or is failing, and no more is to be added.
const MAX_UNWRITTEN_BYTES: usize = 16 << 20;
/// Counted for each entry on top of its bytes, for its key and its place in a page.
const ENTRY_OVERHEAD: usize = 48;
/// How long an answer about the free space of the disk holds.
const DISK_POLL: Duration = Duration::from_secs(1);
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 256 << 10;

const NEXT_ID_KEY: &[u8] = b"n";
const SIZE_PREFIX: &[u8] = b"s";
const ENTRY_PREFIX: &[u8] = b"e";

/// An entry and its id. Ids rise, and no two entries of any lists have the same.
pub type Listed = (u64, Arc<[u8]>);

/// How much a list holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListSize {
    pub entries: u64,
    pub bytes: u64,
    /// The entries that there was no room for, since the list was last emptied.
    pub turned_away: u64,
}

/// What an entry means to the checkpoint that is to write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Importance {
    /// The checkpoint fails without it, since its outbox no longer has the message.
    Vital,
    /// The checkpoint goes on without it, so that failed rows on a full disk stop no rule.
    Expendable,
}

/// All the lists of an engine. They share one file, which is made when it is first needed.
pub struct Lists {
    store: Store,
    /// Weak, since the pending writes of a checkpoint hold these lists.
    checkpoints: Weak<Checkpoints>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tree: Option<Arc<Tree>>,
    /// Whether the database says that the tree exists.
    is_recorded: bool,
    lists: BTreeMap<String, List>,
    next_id: u64,
    /// An entry with a lower id may be on disk.
    written_below: u64,
    bytes: u64,
    unwritten_bytes: usize,
    is_enlisted: bool,
    /// The id of the latest vital entry that is not on disk.
    unwritten_vital: Option<u64>,
    /// What the checkpoint under way is to write.
    snapshot: Vec<ListSnapshot>,
    /// Whether the disk had room for backlogs, and when that was asked.
    disk_room: Option<(bool, Instant)>,
}

#[derive(Default)]
struct List {
    size: ListSize,
    /// No entry has a lower id.
    first_id: u64,
    changes: Changes,
    has_changed: bool,
}

/// What has yet to be written of one list.
#[derive(Clone, Default)]
struct Changes {
    added: BTreeMap<u64, Arc<[u8]>>,
    removed: BTreeSet<u64>,
}

/// One list as it stood while the rules were paused.
struct ListSnapshot {
    name: String,
    size: ListSize,
    changes: Changes,
}

impl Changes {
    fn bytes(&self) -> usize {
        self.added.values().map(|entry| weight(entry)).sum::<usize>() + self.removed.len() * ENTRY_OVERHEAD
    }
}

fn weight(entry: &[u8]) -> usize {
    entry.len() + ENTRY_OVERHEAD
}

/// Whether a page of [`Lists::read`] has ended at a bound, so that its list may go on.
pub fn is_full_page(page: &[Listed]) -> bool {
    page.len() >= PAGE_ENTRIES || page.iter().map(|(_, entry)| entry.len()).sum::<usize>() >= PAGE_BYTES
}

fn entry_prefix(list: &str) -> Vec<u8> {
    [ENTRY_PREFIX, &(list.len() as u32).to_be_bytes(), list.as_bytes()].concat()
}

fn entry_key(list: &str, id: u64) -> Vec<u8> {
    [&entry_prefix(list)[..], &id.to_be_bytes()].concat()
}

impl Lists {
    /// It blocks.
    pub fn open(store: Store, checkpoints: &Arc<Checkpoints>) -> Result<Arc<Self>, StoreError> {
        let mut state = State { next_id: 1, ..State::default() };
        if store.get(Section::Settings, TREE)?.is_some() {
            state.load(store.tree(TREE, CACHE_BYTES)?)?;
        }
        Ok(Arc::new(Self { store, checkpoints: Arc::downgrade(checkpoints), state: Mutex::new(state) }))
    }

    pub fn size(&self, list: &str) -> ListSize {
        self.state.lock().lists.get(list).map(|list| list.size).unwrap_or_default()
    }

    /// The lists whose names start with `prefix`.
    pub fn sizes(&self, prefix: &str) -> Vec<(String, ListSize)> {
        let state = self.state.lock();
        let from_prefix = state.lists.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let lists = from_prefix.take_while(|(name, _)| name.starts_with(prefix));
        lists.filter(|(_, it)| it.size != ListSize::default()).map(|(name, it)| (name.clone(), it.size)).collect()
    }

    /// Of all lists.
    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    /// The id of the next entry.
    pub fn next_id(&self) -> u64 {
        self.state.lock().next_id
    }

    /// Whether so much has yet to be written that no more should be added.
    pub fn is_backed_up(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        let is_backed_up = state.unwritten_bytes >= MAX_UNWRITTEN_BYTES;
        if is_backed_up && !state.is_enlisted {
            self.enlist(&mut state);
        }
        is_backed_up
    }

    /// False where backlogs have taken all of the disk that they may.
    pub fn has_disk_room(&self) -> bool {
        let mut state = self.state.lock();
        state.disk_room.take_if(|(_, asked)| asked.elapsed() >= DISK_POLL);
        state.disk_room.get_or_insert_with(|| (self.store.admits_backlog(1), Instant::now())).0
    }

    /// Returns by how many bytes the list has grown.
    pub fn push(self: &Arc<Self>, list: &str, entry: Vec<u8>, importance: Importance) -> u64 {
        let mut state = self.state.lock();
        let id = state.next_id;
        let bytes = weight(&entry);
        state.next_id += 1;
        if importance == Importance::Vital {
            state.unwritten_vital = Some(id);
        }
        state.bytes += bytes as u64;
        state.unwritten_bytes += bytes;
        let list = state.change(list);
        list.size.entries += 1;
        list.size.bytes += bytes as u64;
        list.changes.added.insert(id, entry.into());
        self.enlist(&mut state);
        bytes as u64
    }

    /// Counts an entry that there is no room for. That alone is not worth a write, so it goes with the next.
    pub fn turn_away(&self, list: &str) {
        self.state.lock().change(list).size.turned_away += 1;
    }

    /// A page of the entries from the id `from` on. It is empty only at the end of the list.
    pub fn read(&self, name: &str, from: u64) -> Result<Vec<Listed>, StoreError> {
        let State { tree, lists, written_below, .. } = &mut *self.state.lock();
        let Some(list) = lists.get_mut(name) else { return Ok(Vec::new()) };
        let start = from.max(list.first_id);
        let mut page = Vec::new();
        let mut bytes = 0;
        let mut add = |id: u64, entry: Arc<[u8]>| {
            bytes += entry.len();
            page.push((id, entry));
            page.len() < PAGE_ENTRIES && bytes < PAGE_BYTES
        };
        let Changes { added, removed } = &list.changes;
        let mut has_room = true;
        if let Some(tree) = tree.as_ref().filter(|_| start < *written_below) {
            tree.read()?.scan_from(&entry_prefix(name), &entry_key(name, start), |key, entry| {
                let id = u64::from_be_bytes(*key.last_chunk().ok_or_else(|| tree.damaged("a key has no id"))?);
                if !removed.contains(&id) && !added.contains_key(&id) {
                    has_room = add(id, entry.into());
                }
                Ok(has_room)
            })?;
        }
        for (&id, entry) in added.range(start..) {
            has_room = has_room && add(id, entry.clone());
            if !has_room {
                break;
            }
        }
        if let Some((first, _)) = page.first().filter(|_| from <= list.first_id) {
            list.first_id = *first;
        }
        Ok(page)
    }

    /// Removes those of the entries that are there, and returns how much they were.
    pub fn remove(self: &Arc<Self>, name: &str, ids: &[u64]) -> Result<ListSize, StoreError> {
        let state = &mut *self.state.lock();
        let Some(list) = state.lists.get_mut(name) else { return Ok(ListSize::default()) };
        let reader = state.tree.as_ref().map(|tree| tree.read()).transpose()?;
        let mut found = BTreeMap::new();
        for &id in ids.iter().filter(|id| !list.changes.removed.contains(id)) {
            let bytes = match (list.changes.added.get(&id), &reader) {
                (Some(entry), _) => Some(weight(entry)),
                (None, Some(reader)) => reader.get(&entry_key(name, id), weight)?,
                (None, None) => None,
            };
            found.extend(bytes.map(|bytes| (id, bytes)));
        }
        drop(reader);

        let mut gone = ListSize::default();
        for (id, bytes) in found {
            gone.entries += 1;
            gone.bytes += bytes as u64;
            if list.changes.added.remove(&id).is_some() {
                state.unwritten_bytes -= bytes;
            }
            if id < state.written_below {
                list.changes.removed.insert(id);
                state.unwritten_bytes += ENTRY_OVERHEAD;
            }
        }
        list.size.entries -= gone.entries;
        list.size.bytes -= gone.bytes;
        if list.size.entries == 0 {
            list.size.turned_away = 0;
        }
        list.has_changed = true;
        state.bytes -= gone.bytes;
        self.enlist(state);
        Ok(gone)
    }

    /// Removes the entries that the list has now, and returns how many they were. It blocks.
    pub fn clear(self: &Arc<Self>, list: &str) -> Result<u64, StoreError> {
        let end = self.next_id();
        let mut removed = 0;
        loop {
            let ids = Vec::from_iter(self.read(list, 0)?.into_iter().map(|(id, _)| id).filter(|&id| id < end));
            removed += self.remove(list, &ids)?.entries;
            if ids.is_empty() {
                return Ok(removed);
            }
        }
    }

    /// The error for an entry that makes no sense.
    pub fn damaged(&self, damage: &StateError) -> StoreError {
        self.store.damaged_log("what is set aside", damage)
    }

    fn enlist(self: &Arc<Self>, state: &mut State) {
        let Some(checkpoints) = self.checkpoints.upgrade() else { return };
        if !std::mem::replace(&mut state.is_enlisted, true) {
            checkpoints.enlist(self.clone());
        }
        if state.unwritten_bytes >= HURRY_BYTES {
            checkpoints.hurry();
        }
    }

    fn tree(&self) -> Result<Arc<Tree>, StoreError> {
        if let Some(tree) = &self.state.lock().tree {
            return Ok(tree.clone());
        }
        // A file that the database does not know of is from a checkpoint that never committed.
        self.store.remove_tree(TREE)?;
        let tree = Arc::new(self.store.tree(TREE, CACHE_BYTES)?);
        self.state.lock().tree = Some(tree.clone());
        Ok(tree)
    }

    /// Puts the snapshot on disk. Only a checkpoint calls it, so no two calls overlap.
    fn flush(&self) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        let next_id = state.written_below;
        let changed = std::mem::take(&mut state.snapshot);
        drop(state);
        if changed.is_empty() {
            return Ok(());
        }

        let write = |writer: &mut TreeWriter<'_>| {
            changed.iter().try_for_each(|list| write_list(writer, &list.name, list.size, &list.changes))?;
            writer.set(NEXT_ID_KEY, Some(&next_id.to_be_bytes()))
        };
        let outcome = self.tree().and_then(|tree| tree.write_all(write)?);
        let mut state = self.state.lock();
        for ListSnapshot { name, changes, .. } in &changed {
            match outcome {
                Ok(()) => state.forget_written(name, changes),
                Err(_) => _ = state.change(name),
            }
        }
        match outcome {
            Ok(()) => _ = state.unwritten_vital.take_if(|id| *id < next_id),
            Err(error) if state.unwritten_vital.is_some() => return Err(error),
            Err(error) => tracing::warn!("rows that are set aside stay in memory for now: {error}"),
        }
        Ok(())
    }
}

fn write_list(writer: &mut TreeWriter<'_>, name: &str, size: ListSize, changes: &Changes) -> Result<(), StoreError> {
    changes.added.iter().try_for_each(|(&id, entry)| writer.set(&entry_key(name, id), Some(entry)))?;
    changes.removed.iter().try_for_each(|&id| writer.set(&entry_key(name, id), None))?;
    let mut record = StateWriter::default();
    record.put(&((size.entries, size.bytes), size.turned_away));
    let record = (size != ListSize::default()).then(|| record.as_bytes());
    writer.set(&[SIZE_PREFIX, name.as_bytes()].concat(), record)
}

impl State {
    fn load(&mut self, tree: Tree) -> Result<(), StoreError> {
        let reader = tree.read()?;
        let next_id = reader.get(NEXT_ID_KEY, |bytes| bytes.try_into().map(u64::from_be_bytes))?;
        self.next_id = next_id.unwrap_or(Ok(1)).map_err(|error| tree.damaged(error))?;
        reader.scan(SIZE_PREFIX, |key, record| {
            let ((entries, bytes), turned_away) = StateReader::new(record).get().map_err(|it| tree.damaged(it))?;
            let list = List { size: ListSize { entries, bytes, turned_away }, ..List::default() };
            self.bytes += list.size.bytes;
            self.lists.insert(String::from_utf8_lossy(&key[SIZE_PREFIX.len()..]).into_owned(), list);
            Ok(true)
        })?;
        drop(reader);
        self.written_below = self.next_id;
        self.is_recorded = true;
        self.tree = Some(Arc::new(tree));
        Ok(())
    }

    /// The list of that name, which is to be written again.
    fn change(&mut self, name: &str) -> &mut List {
        let list = self.lists.entry(name.to_owned()).or_default();
        list.has_changed = true;
        list
    }

    fn forget_written(&mut self, name: &str, written: &Changes) {
        let Some(list) = self.lists.get_mut(name) else { return };
        self.unwritten_bytes -= list.changes.bytes();
        list.changes.added.retain(|id, _| !written.added.contains_key(id));
        list.changes.removed.retain(|id| !written.removed.contains(id));
        self.unwritten_bytes += list.changes.bytes();
        if !list.has_changed && list.size == ListSize::default() {
            self.lists.remove(name);
        }
    }
}

impl Participant for Lists {
    /// What comes later is left to the next checkpoint, since after a crash its input would be replayed.
    fn snapshot(&self) {
        let state = &mut *self.state.lock();
        // One that is still here is of a checkpoint that failed before its turn.
        for earlier in std::mem::take(&mut state.snapshot) {
            state.change(&earlier.name);
        }
        state.is_enlisted = false;
        state.written_below = state.next_id;
        for (name, list) in state.lists.iter_mut().filter(|(_, list)| list.has_changed) {
            list.has_changed = false;
            state.snapshot.push(ListSnapshot { name: name.clone(), size: list.size, changes: list.changes.clone() });
        }
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.flush()
    }

    fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let state = self.state.lock();
        if state.is_recorded || state.tree.is_none() {
            return Ok(());
        }
        transaction.set(Section::Settings, TREE, Some(&[]))
    }

    fn committed(&self) {
        let mut state = self.state.lock();
        state.is_recorded = state.tree.is_some();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(lists: &Lists, name: &str) -> Vec<Listed> {
        let mut all: Vec<Listed> = Vec::new();
        loop {
            let page = lists.read(name, all.last().map_or(0, |(id, _)| id + 1)).unwrap();
            if page.is_empty() {
                return all;
            }
            all.extend(page);
        }
    }

    #[test]
    fn lists_agree_with_a_model_through_writes_and_restarts() {
        let store = Store::in_memory();
        let checkpoints = Arc::new(Checkpoints::new(store.clone()));
        let mut lists = Lists::open(store.clone(), &checkpoints).unwrap();
        let mut model = BTreeMap::from(["a", "ab"].map(|name| (name, Vec::<Listed>::new())));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let name = if random.bool() { "a" } else { "ab" };
            let expected = model.get_mut(name).unwrap();
            match random.u8(..10) {
                0..5 => {
                    let entry = vec![random.u8(..); random.usize(..60_000)];
                    expected.push((lists.next_id(), entry.clone().into()));
                    lists.push(name, entry, Importance::Vital);
                }
                5..7 => {
                    let ids = Vec::from_iter((0..lists.next_id()).filter(|_| random.u8(..8) == 0));
                    let before = expected.len();
                    expected.retain(|(id, _)| !ids.contains(id));
                    assert_eq!(lists.remove(name, &ids).unwrap().entries as usize, before - expected.len());
                }
                action => {
                    lists.snapshot();
                    lists.sync().unwrap();
                    store.transact(|transaction| lists.write(transaction)).unwrap();
                    lists.committed();
                    assert_eq!(lists.state.lock().unwritten_bytes, 0);
                    if action == 9 {
                        lists.state.lock().tree = None;
                        lists = Lists::open(store.clone(), &checkpoints).unwrap();
                    }
                }
            }
            assert!(read_all(&lists, name) == *expected);
            assert_eq!(lists.size(name).entries as usize, expected.len());
        }
        assert_eq!(lists.clear("a").unwrap() as usize, model["a"].len());
        assert_eq!(lists.sizes("a").len(), 1);
    }
}
