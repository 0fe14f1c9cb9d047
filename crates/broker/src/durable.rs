//! Subscriptions that can be rewound, because their messages go through the journal.
//!
//! Invariant: a stream's backlog ends exactly where its subscription begins. The subscription gives messages before
//! they are synced, so a checkpoint that counts them must sync the log first.

use std::ops::Range;

use brooklet_core::data::{StateError, Text, Timestamp};
use brooklet_core::topic::TopicFilter;
use brooklet_store::{Log, LogReader, Record, StoreError, Strictness};
use tokio_util::sync::CancellationToken;

use super::journal::{Change, Changes, Stream};
use super::outbox::Routed;
use super::router::Id;
use super::state::State;
use super::{Broker, Message, Messages, Subscription};

/// A subscription whose messages have [`marks`](Messages::marks).
#[derive(Debug)]
pub struct DurableSubscription {
    live: Subscription,
    broker: Broker,
    stream: Id,
    closed: CancellationToken,
}

/// What was logged for a stream before its subscription began.
pub struct Backlog {
    stream: Id,
    positions: Range<u64>,
    reader: LogReader,
}

impl Broker {
    /// The stream of this name, from the position `after`, or with all that the log has for it. One
    /// that has never had a message begins with the retained ones, and one that has gained topics gets theirs.
    ///
    /// An earlier subscription of the stream is closed in the same step, so each message is logged for it once.
    pub fn subscribe_durably(
        &self,
        name: &str,
        filters: &[TopicFilter],
        after: Option<u64>,
    ) -> (DurableSubscription, Backlog) {
        let (live, stream, positions) = self.with(|state| {
            let (stream, positions) = state.open_stream(name, filters, after);
            state.close_subscriptions_of(stream);
            (Subscription::open(self, state, filters, Some(stream)), stream, positions)
        });
        let reader = self.shared.log.reader(positions.start);
        let subscription = DurableSubscription { live, broker: self.clone(), stream, closed: CancellationToken::new() };
        (subscription, Backlog { stream, positions, reader })
    }

    /// Forgets the durable streams of other names that are closed, with their messages. It blocks,
    /// because a crash must not hand those to a new stream of the same name.
    pub fn retain_streams(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        let has_changed = self.with(|state| {
            let journal = &mut state.accounting.journal;
            let unwanted = journal.streams.extract_if(|_, stream| stream.closed_since.is_some() && !keep(&stream.name));
            let ids: Vec<Id> = unwanted.map(|(id, _)| id).collect();
            ids.into_iter().for_each(|id| _ = journal.note(Change::StreamGone(id)));
            journal.has_record()
        });
        if has_changed { self.sync() } else { Ok(()) }
    }
}

impl State {
    fn open_stream(&mut self, name: &str, filters: &[TopicFilter], after: Option<u64>) -> (Id, Range<u64>) {
        let known = self.accounting.journal.streams.iter().find(|(_, stream)| stream.name == name);
        let known = known.map(|(&id, stream)| (id, stream.needed.end > 0));
        let (id, has_had_messages) = known.unwrap_or_else(|| (self.new_id(), false));
        let is_new = after.is_none() && !has_had_messages;
        let texts: Vec<_> = filters.iter().map(|filter| Text::from(filter.as_str())).collect();
        let earlier = self.accounting.journal.streams.get(&id).map(|it| it.filters.clone()).unwrap_or_default();
        let retained = if is_new {
            self.retained_for(filters)
        } else if earlier.is_empty() || earlier == texts {
            Messages::default()
        } else {
            self.retained_beyond(&earlier, filters)
        };

        let journal = &mut self.accounting.journal;
        journal.pass(after.unwrap_or(0));
        if known.is_none() {
            journal.streams.insert(id, Stream { name: name.into(), ..Stream::default() });
            journal.note(Change::Stream(id, name.into()));
        }
        if earlier != texts {
            journal.streams.entry(id).or_default().filters.clone_from(&texts);
            journal.note(Change::StreamFilters(id, texts));
        }
        for message in retained.iter() {
            journal.mention(&mut Routed::new(message), self.accounting.now);
            journal.note(Change::FromRetained);
            journal.note_for_stream(id);
        }
        let stream = journal.streams.entry(id).or_default();
        stream.closed_since = None;
        let positions = stream.needed.start.max(after.unwrap_or(0))..stream.needed.end;
        journal.gauge_pressure();
        (id, positions)
    }

    /// The retained messages that match `filters`, and none of the `earlier` ones.
    fn retained_beyond(&self, earlier: &[Text], filters: &[TopicFilter]) -> Messages {
        let earlier: Vec<_> = earlier.iter().filter_map(|text| TopicFilter::parse(text).ok()).collect();
        let mut gained = Messages::default();
        for message in self.retained_for(filters).iter() {
            if !earlier.iter().any(|filter| filter.matches(message.topic)) {
                gained.push(&message);
            }
        }
        gained
    }
}

impl DurableSubscription {
    /// As [`Subscription::recv`].
    pub async fn recv(&self, into: &mut Messages) -> bool {
        self.live.recv(into).await
    }

    /// Waits until the log is synced to `position`, and tells `on_failure` why if that takes longer.
    /// False if the subscription is closed while the disk is failing.
    pub async fn stored(&self, position: u64, on_failure: impl FnOnce(StoreError)) -> bool {
        self.log().reach_unless(position, on_failure, self.closed.cancelled()).await
    }

    /// As [`Subscription::flushed`].
    pub async fn flushed(&self) {
        self.live.flushed().await;
    }

    /// Says whether the stream's publishers wait for a disk that fails. Until this is called, they do.
    pub fn set_strictness(&self, strictness: Strictness) {
        self.change_stream(|stream, _| stream.strictness = Some(strictness));
    }

    /// A checkpoint covers the messages up to `position`.
    pub fn commit(&self, position: u64) {
        self.change_stream(|stream, _| stream.needed.start = stream.needed.start.max(position));
    }

    /// Whether a checkpoint would free much of the log.
    pub fn holds_much(&self) -> bool {
        self.broker.with(|state| state.accounting.journal.held_bytes()) > self.log().quota() / 4
    }

    pub fn close(&self) {
        if !self.closed.is_cancelled() {
            self.closed.cancel();
            self.live.close();
            let has_successor = self.broker.with(|state| state.is_subscribed(self.stream));
            if !has_successor {
                self.change_stream(|stream, now| stream.closed_since = Some(now));
            }
        }
    }

    fn change_stream(&self, change: impl FnOnce(&mut Stream, Timestamp)) {
        self.broker.with(|state| {
            let journal = &mut state.accounting.journal;
            let now = state.accounting.now;
            if let Some(stream) = journal.streams.get_mut(&self.stream) {
                change(stream, now);
                journal.ease(now);
            }
        });
    }

    /// The log in which the messages have their positions.
    pub fn log(&self) -> &Log {
        &self.broker.shared.log
    }
}

impl Drop for DurableSubscription {
    fn drop(&mut self) {
        self.close();
    }
}

impl Backlog {
    /// It can be read once this position is stored.
    pub fn end(&self) -> u64 {
        if self.positions.is_empty() { 0 } else { self.positions.end }
    }

    /// Replaces the contents of `into` with the next messages, and adds the reason for any that are
    /// lost to `losses`. False when there are no more.
    pub async fn next(&mut self, into: &mut Messages, losses: &mut Vec<String>) -> Result<bool, StoreError> {
        into.clear();
        if self.reader.position() >= self.end() {
            return Ok(false);
        }
        let records = self.reader.fetch().await?;
        for record in records.iter() {
            match record {
                Ok(record) if record.first >= self.positions.end => break,
                Ok(record) => losses.extend(self.pick(record, into).err().map(|error| error.to_string())),
                Err(loss) => losses.push(loss.to_string()),
            }
        }
        Ok(!records.is_empty())
    }

    fn pick(&self, record: Record<'_>, into: &mut Messages) -> Result<(), StateError> {
        let mut changes = Changes::new(record.payload);
        let mut position = record.first;
        let mut is_from_retained = false;
        while let Some(change) = changes.next()? {
            let retain = std::mem::replace(&mut is_from_retained, matches!(change, Change::FromRetained));
            let Change::ForStream(stream) = change else { continue };
            if stream == self.stream && self.positions.contains(&position) {
                into.push_marked(&Message { retain, ..changes.message() }, (record.time, position + 1));
            }
            position += 1;
        }
        Ok(())
    }
}
