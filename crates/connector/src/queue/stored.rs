//! One queue: its log, how much of that is committed, and how much is still kept.

use std::collections::BTreeMap;

use brooklet_core::clock::Timeline;
use brooklet_core::data::{BATCH_ROWS, Batch, Persist, StateError, StateReader, StateWriter, Text, Timestamp};
use brooklet_store::{Log, Section, Store, StoreError, Transaction};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{LOG_PREFIX, Position, Retention, Start, rows};

/// Finding the oldest row to keep reads the disk, so rows expire in steps.
const MIN_EXPIRY_STEP: Timestamp = 1000;
const MAX_EXPIRY_STEP: Timestamp = 60_000;

pub struct Queue {
    name: Text,
    log: Log,
    usual_bytes: u64,
    /// As the last checkpoint has it.
    header: watch::Sender<Header>,
    state: Mutex<State>,
}

/// What a checkpoint holds of a queue.
#[derive(Clone, Copy, PartialEq)]
struct Header {
    /// Tells it from a deleted queue of the same name.
    id: u64,
    end: u64,
    retention: Retention,
}

struct State {
    /// The offset of the oldest row that is kept.
    first: u64,
    retention: Retention,
    /// For the checkpoint that is being taken.
    snapshot: Header,
    next_expiry: Option<Timestamp>,
    /// The durable sources that are open, by their names.
    readers: BTreeMap<String, Position>,
}

impl Persist for Header {
    fn save(&self, into: &mut StateWriter) {
        into.put(&((self.id, self.end), (self.retention.bytes, self.retention.millis)));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let ((id, end), (bytes, millis)) = from.get()?;
        Ok(Self { id, end, retention: Retention { bytes, millis } })
    }
}

impl Queue {
    pub(super) fn open(store: &Store, name: &str, usual_bytes: u64) -> Result<Self, StoreError> {
        let log_name = format!("{LOG_PREFIX}{name}");
        let header = match store.get(Section::Queues, name)? {
            Some(bytes) => StateReader::new(&bytes).get().map_err(|damage| store.damaged_log(&log_name, &damage))?,
            None => Header { id: fastrand::u64(..), end: 0, retention: Retention::default() },
        };
        let log = store.log(&log_name, header.retention.bytes.unwrap_or(usual_bytes))?;
        log.set_end(header.end)?;
        let first = log.start();
        let retention = header.retention;
        let state =
            Mutex::new(State { first, retention, snapshot: header, next_expiry: None, readers: BTreeMap::new() });
        Ok(Self { name: name.into(), log, usual_bytes, header: watch::Sender::new(header), state })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub(super) fn id(&self) -> u64 {
        self.header.borrow().id
    }

    /// The offset of the oldest row, which is the end where there is none.
    pub fn first(&self) -> u64 {
        self.state.lock().first
    }

    /// The offset after the last row that readers can see.
    pub fn end(&self) -> u64 {
        self.header.borrow().end
    }

    pub fn retention(&self) -> Retention {
        self.state.lock().retention
    }

    pub fn set_retention(&self, retention: Retention) {
        let mut state = self.state.lock();
        state.retention = retention;
        state.next_expiry = None;
        self.log.set_quota(retention.bytes.unwrap_or(self.usual_bytes));
    }

    /// Returns the offset after the rows. They count once a checkpoint has committed them.
    pub fn append(&self, batch: &Batch, now: Timestamp) -> u64 {
        let mut events = batch.events();
        let mut record = StateWriter::default();
        loop {
            record.clear();
            match rows::encode(events.by_ref().take(BATCH_ROWS), &mut record) {
                0 => return self.log.end(),
                count => self.log.append(now, count, record.as_bytes()),
            };
        }
    }

    /// Whether so much awaits a checkpoint that retention could drop rows before anybody can read them.
    pub fn awaits_commit(&self) -> bool {
        self.log.bytes_from(self.end()) > self.log.quota() / 2
    }

    /// Waits until all below `offset` is committed.
    pub async fn reach(&self, offset: u64) {
        _ = self.header.subscribe().wait_for(|header| header.end >= offset).await;
    }

    /// The position of a reader that is to go on from `start`, which blocks where that is a time.
    pub fn locate(&self, start: Start) -> Result<Position, StoreError> {
        let next = match start {
            Start::Earliest => self.first(),
            Start::Latest => u64::MAX,
            Start::Offset(offset) => offset,
            Start::Time(time) => self.log.find(self.first(), time)?.map_or(u64::MAX, |(offset, _)| offset),
        };
        Ok(Position { queue: self.name.clone(), id: self.id(), next: next.min(self.end()), missed: 0 })
    }

    /// Where the reader of this name is, given its offset in the last checkpoint.
    pub fn position_of(&self, reader: &str, offset: Option<&[u8]>) -> Option<Position> {
        let open = self.state.lock().readers.get(reader).cloned();
        open.or_else(|| Position::within(self, offset?))
    }

    pub(super) fn note_reader(&self, reader: &str, position: Option<&Position>) {
        let readers = &mut self.state.lock().readers;
        match position {
            Some(position) => readers.insert(reader.to_owned(), position.clone()),
            None => readers.remove(reader),
        };
    }

    pub(super) fn has_changed(&self) -> bool {
        self.latest() != *self.header.borrow()
    }

    fn latest(&self) -> Header {
        Header { id: self.id(), end: self.log.end(), retention: self.retention() }
    }

    pub(super) fn snapshot(&self) {
        let latest = self.latest();
        self.state.lock().snapshot = latest;
    }

    pub(super) fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let snapshot = self.state.lock().snapshot;
        let mut record = StateWriter::default();
        if snapshot == *self.header.borrow() {
            return Ok(());
        }
        record.put(&snapshot);
        transaction.set(Section::Queues, &self.name, Some(record.as_bytes()))
    }

    pub(super) fn committed(&self) {
        let snapshot = self.state.lock().snapshot;
        self.header.send_if_modified(|header| std::mem::replace(header, snapshot) != snapshot);
    }

    pub(super) fn erase(&self) -> Result<(), StoreError> {
        self.log.erase()
    }

    /// Blocking. Returns when its oldest row will have expired.
    pub(super) fn sweep(&self, timeline: &Timeline) -> Option<Timestamp> {
        let now = timeline.now();
        self.drop_below(self.log.start_within_quota());
        let (first, age, due) = {
            let state = self.state.lock();
            (state.first, state.retention.millis?, state.next_expiry)
        };
        if first >= self.end() {
            return None;
        }
        if due.is_some_and(|due| due > now) {
            return due;
        }
        let soonest = now.saturating_add((age / 20).clamp(MIN_EXPIRY_STEP, MAX_EXPIRY_STEP));
        let synced = self.log.synced();
        let due = match self.log.find(first, timeline.horizon(age).saturating_add(1)) {
            Ok(oldest) => {
                self.drop_below(oldest.map_or(synced, |(offset, _)| offset));
                oldest.map(|(_, time)| time.saturating_add(age).max(soonest))
            }
            Err(error) => {
                tracing::warn!(queue = ?self.name, "expired rows cannot be removed: {error}");
                Some(now.saturating_add(MAX_EXPIRY_STEP))
            }
        };
        let mut state = self.state.lock();
        state.next_expiry = due.filter(|_| state.retention.millis == Some(age));
        due
    }

    fn drop_below(&self, offset: u64) {
        let offset = offset.min(self.end());
        let mut state = self.state.lock();
        state.first = state.first.max(offset);
        drop(state);
        self.log.trim(offset);
    }
}
