//! The broker's log: the input of durable streams, retained messages, and sessions that outlast
//! their connections.
//!
//! They share one log so that all the effects of a message, its publisher's QoS 2 packet id
//! included, are in one record, and are kept or lost together. A record is what changed while the
//! broker's lock was held once.
//!
//! Invariant: the log from its start, replayed, gives what the broker keeps. The start moves on only
//! past what has been stated again later, and what every stream's checkpoint covers.

mod change;
mod maintenance;
mod recovery;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{StateWriter, Text, Timestamp};
use brooklet_store::{Log, Store, Strictness};
pub use change::{Change, Changes, save_message};
use foldhash::{HashMap, HashSet};
pub use maintenance::keep_up;
use tokio::sync::Notify;

use super::Message;
use super::message::Stored;
use super::outbox::Routed;
use super::router::Id;
use super::state::Room;

pub const LOG_NAME: &str = "broker";

/// A record that has grown past this is ended before the next message.
const RECORD_BYTES: usize = 64 << 10;
/// A stream that closes has sent all that it had, and a checkpoint covers that well within this.
const CLOSED_GRACE_MILLIS: Timestamp = 60_000;
/// Nothing announces that checkpoints have begun to fail, so whoever waits for one looks again this often.
const CHECKPOINT_POLL: Duration = Duration::from_millis(250);

/// Who has to wait before adding a message to the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Nobody,
    /// The last quarter of the quota is for rules, whose progress is what frees the rest.
    Clients,
    Everybody,
}

#[derive(Debug, Default)]
pub struct Stream {
    pub name: Text,
    /// Those that it was last opened with. Empty where they are not known.
    pub filters: Vec<Text>,
    /// From its first message that no checkpoint is known to cover, to just after its last.
    pub needed: Range<u64>,
    pub closed_since: Option<Timestamp>,
    /// `None` counts as strict.
    pub strictness: Option<Strictness>,
}

#[derive(Debug)]
pub struct Journal {
    pub log: Log,
    /// The engine's, which gives rows their arrival times.
    clock: Clock,
    /// False where the log is in memory, so that only durable streams have a use for it.
    pub keeps_state: bool,
    pub streams: HashMap<Id, Stream>,
    pub pressure: Pressure,
    /// Tells those who wait for the quota that a stream needs less.
    eased: Arc<Notify>,
    record: StateWriter,
    record_time: Timestamp,
    /// Where the record will start, and how many positions it has taken.
    first: u64,
    count: u32,
    /// Sessions that have changed since they were last written.
    stale_sessions: HashSet<Id>,
    /// The same for retained topics, each with whether the log has a message for it.
    stale_topics: HashMap<Text, bool>,
    /// Tells [`keep_up`] that something has gone stale.
    pub background_tasks: Arc<Notify>,
    /// The log from here on has all retained messages and sessions.
    complete_from: u64,
    /// The latest statement of them all, which moves `complete_from` once it is synced.
    statement: Range<u64>,
    statement_bytes: u64,
    bytes_since_statement: u64,
}

impl Journal {
    pub fn new(log: Log, clock: Clock, keeps_state: bool) -> Self {
        Self {
            clock,
            keeps_state,
            streams: HashMap::default(),
            pressure: Pressure::Nobody,
            eased: Arc::default(),
            record: StateWriter::default(),
            record_time: 0,
            first: log.end(),
            count: 0,
            stale_sessions: HashSet::default(),
            stale_topics: HashMap::default(),
            background_tasks: Arc::default(),
            complete_from: 0,
            statement: 0..0,
            statement_bytes: 0,
            bytes_since_statement: log.bytes_from(0),
            log,
        }
    }

    pub fn in_memory(clock: Clock, quota: u64) -> Self {
        let log = Store::in_memory().log(LOG_NAME, quota).expect("an empty store in memory cannot fail");
        Self::new(log, clock, false)
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        !self.record.as_bytes().is_empty()
    }

    /// Once the log is synced to here, all that has been noted so far is safe.
    #[inline]
    pub fn mark(&self) -> u64 {
        self.first + u64::from(self.has_record())
    }

    #[inline]
    pub fn is_stored(&self, mark: u64) -> bool {
        mark == 0 || mark <= self.log.synced()
    }

    /// Returns the [`mark`](Self::mark).
    #[inline]
    pub fn note(&mut self, change: Change) -> u64 {
        change.save(self.writer());
        self.first + 1
    }

    /// Makes this the message that the next changes are about, unless it is already.
    #[inline]
    pub fn mention(&mut self, routed: &mut Routed<'_>, now: Timestamp) {
        if !routed.is_logged {
            self.note_message(&routed.message, routed.stored.as_ref().map_or(0, |it| now.saturating_sub(it.received)));
            routed.is_logged = true;
        }
    }

    #[inline]
    fn note_message(&mut self, message: &Message<'_>, age: Timestamp) {
        if self.record.as_bytes().len() > RECORD_BYTES {
            self.seal();
        }
        change::save_message(message, age, self.writer());
    }

    /// Notes a message whose changes must be kept or lost together with those before it.
    pub fn note_in_same_record(&mut self, message: &Stored, now: Timestamp) {
        change::save_message(&message.as_message(), now.saturating_sub(message.received), self.writer());
    }

    /// The time by the clock that goes on while the broker is down.
    pub fn wall_time(&self) -> Timestamp {
        self.clock.now()
    }

    /// As [`Journal::note_for_stream`], for a message that passes the log by.
    pub fn unlogged_mark(&self) -> (Timestamp, u64) {
        (self.clock.now(), self.first + u64::from(self.count))
    }

    pub fn is_strict(&self, stream: Id) -> bool {
        self.streams.get(&stream).is_some_and(|it| it.strictness.as_ref().is_none_or(Strictness::is_strict))
    }

    pub fn has_strict_stream(&self) -> bool {
        self.streams.keys().any(|&stream| self.is_strict(stream))
    }

    /// Whether the pressure will last until the disk is mended.
    pub fn is_out_of_order(&self) -> bool {
        let mut open = self.streams.values().filter_map(|stream| stream.strictness.as_ref());
        self.log.is_out_of_order() || !self.log.is_backed_up() && open.any(Strictness::do_checkpoints_fail)
    }

    /// Gives the message to a stream. Returns its arrival time, and the position after it.
    #[inline]
    pub fn note_for_stream(&mut self, id: Id) -> (Timestamp, u64) {
        self.note(Change::ForStream(id));
        self.count += 1;
        let after = self.first + u64::from(self.count);
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.take_in(after);
        }
        (self.record_time, after)
    }

    #[inline]
    fn writer(&mut self) -> &mut StateWriter {
        if !self.has_record() {
            self.record_time = self.clock.now();
        }
        &mut self.record
    }

    fn seal(&mut self) {
        if self.has_record() {
            self.bytes_since_statement += self.record.as_bytes().len() as u64;
            self.first = self.log.append(self.record_time, self.count, self.record.as_bytes());
            self.count = 0;
            self.record.clear();
        }
    }

    /// An offset is past the end only where the log has been damaged or replaced. New messages
    /// must not get positions that it covers.
    pub fn pass(&mut self, offset: u64) {
        self.seal();
        if offset > self.first {
            match self.log.set_end(offset) {
                Ok(()) => self.first = offset,
                Err(error) => tracing::error!("{error}"),
            }
        }
    }

    /// What the streams that are open hold of the log.
    pub fn held_bytes(&self) -> u64 {
        let open = self.streams.values().filter(|stream| stream.closed_since.is_none());
        open.filter_map(Stream::first_needed).min().map_or(0, |first| self.log.bytes_from(first))
    }

    pub fn gauge_pressure(&mut self) {
        let held = self.held_bytes();
        let quota = self.log.quota().max(1);
        self.pressure = match held {
            _ if held >= quota || self.log.is_backed_up() => Pressure::Everybody,
            _ if held >= self.client_quota() => Pressure::Clients,
            _ => Pressure::Nobody,
        };
    }

    /// Completes when the pressure may have fallen below `waiter`, the least that makes it wait.
    pub fn room(&self, waiter: Pressure) -> Room {
        let log = self.log.clone();
        let end = self.first;
        let eased = self.eased.clone().notified_owned();
        let quota = if waiter == Pressure::Clients { self.client_quota() } else { self.log.quota().max(1) };
        let is_quota = self.held_bytes() >= quota;
        if is_quota { Box::pin(eased) } else { Box::pin(async move { log.sync_to(end).await }) }
    }

    /// As [`Journal::room`], but it also completes when the journal may have gone out of order.
    pub fn room_or_failure(&self, waiter: Pressure) -> Room {
        let room = self.room(waiter);
        Box::pin(async move { _ = tokio::time::timeout(CHECKPOINT_POLL, room).await })
    }

    fn client_quota(&self) -> u64 {
        (self.log.quota() - self.log.quota() / 4).max(1)
    }

    /// Call it when a stream needs less than it did.
    pub fn ease(&mut self, now: Timestamp) {
        self.trim(now);
        self.eased.notify_waiters();
    }

    fn trim(&mut self, now: Timestamp) {
        if self.is_stored(self.statement.end) {
            self.complete_from = self.statement.start;
        }
        let mut first = if self.keeps_state { self.complete_from } else { self.first };
        for stream in self.streams.values_mut() {
            let Some(needed) = stream.first_needed() else { continue };
            let is_long_closed = stream.closed_since.is_some_and(|since| now - since > CLOSED_GRACE_MILLIS);
            if is_long_closed && self.log.bytes_from(needed) > self.log.quota() / 2 {
                let stream_name = stream.name.as_str();
                tracing::info!(stream_name, "the broker's log lets go of the input of a stream that no rule reads");
                stream.needed.start = stream.needed.end;
            } else {
                first = first.min(needed);
            }
        }
        self.log.trim(first);
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self::in_memory(Clock::Wall, u64::MAX)
    }
}

impl Stream {
    fn first_needed(&self) -> Option<u64> {
        (!self.needed.is_empty()).then_some(self.needed.start)
    }

    /// It has one more message, which ends at `after`.
    #[inline]
    fn take_in(&mut self, after: u64) {
        self.needed = self.first_needed().unwrap_or(after - 1)..after;
    }
}
