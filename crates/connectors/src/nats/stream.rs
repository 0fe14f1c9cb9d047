//! The source for a JetStream stream.
//!
//! Invariant: a message is acknowledged only once a checkpoint holds what came of it. A reader by itself
//! goes by its own offset, so it counts each message once; a group goes by the server's acknowledgements.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::stream::{Info as StreamInfo, RetentionPolicy};
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::data::{BATCH_ROWS, Batch, RowError, Timestamp};
use brooklet_core::settings::{Props, SettingError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use tokio_util::sync::CancellationToken;

use super::admin::instant;
use super::connection::Connection;
use super::consumer::{Acknowledgement, Consumer, MAX_UNACKNOWLEDGED, Selection, Start, Stored};
use super::error::NatsError;
use super::reading::Reading;
use super::{RETRIES, StreamChoice};
use brooklet_connector::polling::{self, Commits};
use brooklet_connector::{Capabilities, Connectivity, OpenSource, Outlet, Source, SourceOffset};

struct Config {
    reading: Reading,
    stream: StreamChoice,
    starts_with_new: bool,
    ack_wait: Duration,
}

struct Stream(Arc<Config>);

pub fn source(reading: Reading, stream: StreamChoice, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
    let starts_with_new = props.take_choice("startAt", &[("all", false), ("new", true)])?.unwrap_or(false);
    if reading.group.is_none() {
        props.disregard("ackWait", "only a `group` has its messages delivered again");
    }
    let ack_wait = props.take_or("ackWait", Duration::from_secs(30))?;
    if ack_wait < Duration::from_secs(1) {
        return Err(SettingError::about(
            "ackWait",
            "`ackWait` must be at least 1s, since a checkpoint has to fit in it",
        ));
    }
    Ok(Box::new(Stream(Arc::new(Config { reading, stream, starts_with_new, ack_wait }))))
}

/// The offset, as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    stream: String,
    /// When the stream was made, in the server's words.
    created: String,
    /// Of the last message that was read.
    sequence: u64,
    time: Timestamp,
    /// Counts batches, for their acknowledgements.
    batch: u64,
    consumer: Option<String>,
}

impl Position {
    fn offset(&self) -> SourceOffset {
        serde_json::to_vec(self).unwrap_or_default()
    }

    fn of(offset: &[u8]) -> Option<Self> {
        serde_json::from_slice(offset).ok()
    }

    /// A server may give `created` anew when it restarts, so that alone proves nothing.
    fn is_of_an_earlier_stream(&self, StreamInfo { created, state, .. }: &StreamInfo) -> bool {
        let has_younger_start =
            state.first_sequence <= self.sequence && instant(state.first_timestamp).as_millisecond() > self.time;
        instant(*created).to_string() != self.created && state.messages > 0 && has_younger_start
    }
}

impl Source for Stream {
    fn is_pushed(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_log: true, is_load_shared: self.0.reading.group.is_some(), ..Capabilities::default() }
    }

    fn offset_at(&self, position: &Map<String, Json>) -> Result<SourceOffset, SettingError> {
        let offset = position.get("offset").and_then(Json::as_u64).filter(|_| position.len() == 1);
        let Some(offset) = offset.filter(|_| self.0.reading.group.is_none()) else {
            let needs = "`input` must be {\"offset\": the next sequence}, and the stream must have no `group`";
            return Err(SettingError::new(needs));
        };
        let stream = self.0.stream.name().unwrap_or_default().to_owned();
        let sequence = offset.saturating_sub(1);
        Ok(Position { stream, sequence, time: Timestamp::MAX, ..Position::default() }.offset())
    }

    /// With no checkpoints nothing is acknowledged, so such a reader stays out of the group.
    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.start(None, outlet, connectivity, offset)
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        // The owner is a rule or a shared stream. The checksum keeps apart names that read alike here.
        let owner = name.strip_prefix("rule/").and_then(|rest| rest.split('/').next()).or(name.rsplit('/').next());
        let owner = owner.unwrap_or_default().chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '-' });
        let group = self.0.reading.group.as_deref().unwrap_or("brooklet");
        let stem = format!("{group}_{}_{:08x}", String::from_iter(owner.take(64)), crc32fast::hash(name.as_bytes()));
        self.start(Some(stem), outlet, connectivity, offset)
    }
}

impl Stream {
    fn start(
        &self,
        durable: Option<String>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let config = self.0.clone();
        let pending_acks = Arc::new(PendingAcks::default());
        let is_of_this_stream = |position: &Position| config.stream.name().is_none_or(|name| name == position.stream);
        let position = offset.as_deref().and_then(Position::of).filter(is_of_this_stream);
        position.iter().for_each(|position| connectivity.name_log(&position.created));
        polling::spawn_durable(|stop, commits| async move {
            let progress_interval = config.ack_wait / 4;
            let acknowledging = pending_acks.follow(commits, &*outlet, progress_interval);
            let mut reader =
                Reader { config, durable, position, pending_acks: &pending_acks, outlet: &*outlet, is_live: false };
            tokio::select! {
                () = reader.run(&connectivity, &stop) => {}
                () = acknowledging => {}
            }
            let last = pending_acks.clone();
            outlet.after_checkpoint(Box::pin(async move { last.acknowledge(u64::MAX).await }));
            if let Some(Position { stream, consumer: Some(consumer), .. }) = reader.position.clone() {
                outlet.when_forgotten(Box::pin(delete_consumer(reader.config.clone(), stream, consumer)));
            }
            reader.position.map(|position| position.offset())
        })
    }
}

async fn delete_consumer(config: Arc<Config>, stream: String, name: String) {
    if let Ok(connection) = config.reading.server.connect().await {
        connection.admin().delete_consumer(&stream, &name).await;
    }
}

struct Reader<'a> {
    config: Arc<Config>,
    /// What the name of a durable rule's consumer starts with.
    durable: Option<String>,
    position: Option<Position>,
    pending_acks: &'a PendingAcks,
    outlet: &'a dyn Outlet,
    /// Until it has caught up, a message arrives at the time at which it was stored.
    is_live: bool,
}

/// A reader's way to its stream, which makes a new consumer after each failure.
struct StreamLink<'a, 'r> {
    reader: &'a mut Reader<'r>,
    connectivity: &'a Connectivity,
    /// What opening found amiss, for the rule's errors.
    notices: Batch,
}

impl Link for StreamLink<'_, '_> {
    type Session = Consumer;

    const BACKOFF: Backoff = RETRIES;

    async fn connect(&mut self) -> Result<Consumer, Interruption> {
        Ok(self.reader.open(self.connectivity, &mut self.notices).await?)
    }

    async fn serve(&mut self, consumer: Consumer, stop: &CancellationToken) -> Result<(), Interruption> {
        self.connectivity.up();
        Ok(self.reader.forward(consumer, std::mem::take(&mut self.notices), self.connectivity, stop).await?)
    }

    fn report_down(&mut self, reason: String) {
        self.connectivity.down(reason);
    }
}

impl Reader<'_> {
    fn is_in_group(&self) -> bool {
        self.durable.is_some() && self.config.reading.group.is_some()
    }

    async fn run(&mut self, connectivity: &Connectivity, stop: &CancellationToken) {
        stay_connected(&mut StreamLink { reader: self, connectivity, notices: Batch::default() }, stop).await;
    }

    async fn open(&mut self, connectivity: &Connectivity, notices: &mut Batch) -> Result<Consumer, NatsError> {
        let config = self.config.clone();
        let Config { reading, stream, starts_with_new, ack_wait } = &*config;
        let connection = reading.server.connect().await?;
        let stream = &stream.resolve(&connection, &reading.filter).await?;
        self.position.take_if(|position| position.stream != *stream);
        let info = connection.admin().stream(stream).await.map_err(|error| match error.is_not_found() {
            true => NatsError::NoStream(stream.clone()),
            false => error.about(format!("the stream `{stream}`")),
        })?;
        let of = Selection { stream, filter: &reading.filter };
        if let Some(name) = self.durable.clone().filter(|_| self.is_in_group()) {
            self.position.get_or_insert_with(|| Position { stream: stream.clone(), ..Position::default() });
            self.pending_acks.0.lock().connection = Some(connection.clone());
            let start = if *starts_with_new { DeliverPolicy::New } else { DeliverPolicy::All };
            return Consumer::shared(connection, of, name, start, *ack_wait).await;
        }
        let position = self.resolve_position(&info, connectivity, notices)?;
        connectivity.name_log(&position.created);
        let stem = self.durable.as_deref().unwrap_or("brooklet");
        let start = Start::After(position.sequence);
        let acknowledgement = if self.durable.is_some() { Acknowledgement::Cumulative } else { Acknowledgement::None };
        // The former consumer goes first, since a stream may allow only so many. An attempt that still finds it fails.
        if let Some(former) = &position.consumer {
            Consumer::delete_in_background(connection.clone(), stream.clone(), former.clone());
        }
        let consumer = Consumer::own(connection.clone(), of, stem, start, acknowledgement).await?;
        self.position = Some(Position { consumer: Some(consumer.name.clone()), ..position });
        *self.pending_acks.0.lock() =
            UnsentAcks { connection: Some(connection), is_cumulative: true, ..UnsentAcks::default() };
        Ok(consumer)
    }

    /// Where to go on in the stream as it now is.
    fn resolve_position(
        &mut self,
        info: &StreamInfo,
        connectivity: &Connectivity,
        notices: &mut Batch,
    ) -> Result<Position, NatsError> {
        let stream = &info.config.name;
        let StreamInfo { state, created, config, .. } = info;
        if config.retention != RetentionPolicy::Limits {
            return Err(NatsError::NotReplayable(stream.clone()));
        }
        let sequence = state.first_sequence.saturating_sub(1);
        let created = instant(*created).to_string();
        let start = Position { stream: stream.clone(), created, sequence, ..Position::default() };
        let position = match self.position.clone() {
            None if self.config.starts_with_new => Position {
                sequence: state.last_sequence,
                time: instant(state.last_timestamp).as_millisecond(),
                ..start
            },
            None => start,
            Some(position) if position.is_of_an_earlier_stream(info) => {
                let notice = format!("the stream `{stream}` was deleted and made again, so it is read from its start");
                notices.push_fault(RowError::new(notice));
                Position { batch: position.batch, ..start }
            }
            Some(position) if position.sequence > state.last_sequence => {
                let end = state.last_sequence;
                let reached = position.sequence;
                return Err(NatsError::EndsEarly { stream: stream.clone(), end, reached });
            }
            // A user who sets the position to the very start means whatever the stream still has.
            Some(position) if position.sequence == 0 && position.created.is_empty() => {
                Position { batch: position.batch, ..start }
            }
            Some(position) if position.sequence < sequence => {
                report_dropped(stream, sequence - position.sequence, connectivity, notices);
                Position { sequence, ..position }
            }
            Some(position) if position.created.is_empty() => Position { created: start.created, ..position },
            Some(position) => position,
        };
        Ok(self.position.insert(position).clone())
    }

    async fn forward(
        &mut self,
        mut consumer: Consumer,
        mut rows: Batch,
        connectivity: &Connectivity,
        stop: &CancellationToken,
    ) -> Result<(), NatsError> {
        let mut decoder = self.config.reading.decoding.decoder();
        let is_in_group = self.is_in_group();
        let Some(position) = &mut self.position else { return Ok(()) };
        self.outlet.send_marked(rows.take(), position.offset()).await;
        let mut is_behind = consumer.pending > 0;
        loop {
            if !is_behind {
                self.is_live = true;
                self.outlet.caught_up();
            }
            let Some(ready) = stop.run_until_cancelled(consumer.next(BATCH_ROWS)).await else { return Ok(()) };
            let ready = ready?;
            let now = self.config.reading.clock.now();
            is_behind = ready.last().is_some_and(|last| last.pending > 0);
            let Some(last) = ready.last() else { continue };
            if !is_in_group && let dropped @ 1.. = count_dropped(&consumer.connection, position, &ready).await? {
                report_dropped(&position.stream, dropped, connectivity, &mut rows);
            }
            position.sequence = last.sequence;
            position.time = last.time;
            position.batch += 1;
            for stored in &ready {
                let arrival = if self.is_live { now } else { stored.time.min(now) };
                let message = (&stored.message, Some((stored.sequence, stored.time)));
                self.config.reading.decode(&mut decoder, message, arrival, &mut rows);
            }
            let count = ready.len();
            let skipped = if is_in_group { 0 } else { ready.len() - 1 };
            let replies = ready.into_iter().skip(skipped).filter_map(|stored| stored.message.reply);
            let limit = consumer.max_unacknowledged;
            if self.durable.is_some() && self.pending_acks.owe(position.batch, count, replies.collect(), limit) {
                self.outlet.ask_for_checkpoint();
            }
            self.outlet.send_marked(rows.take(), position.offset()).await;
        }
    }
}

/// How many messages after `position` the stream dropped while the reader was not asking, before `ready` came.
///
/// Sequences also jump over other subjects, so a jump counts only as far as the stream no longer reaches back.
async fn count_dropped(connection: &Connection, position: &Position, ready: &[Stored]) -> Result<u64, NatsError> {
    let previous = std::iter::once(position.sequence).chain(ready.iter().map(|stored| stored.sequence));
    let jumps = previous.zip(ready).filter(|(previous, next)| next.follows_pause && next.sequence > previous + 1);
    let jumps = Vec::from_iter(jumps.map(|(previous, next)| previous + 1..next.sequence));
    if jumps.is_empty() {
        return Ok(0);
    }
    let stream = &position.stream;
    let info =
        connection.admin().stream(stream).await.map_err(|error| error.about(format!("the stream `{stream}`")))?;
    Ok(jumps.iter().map(|jump| jump.end.min(info.state.first_sequence).saturating_sub(jump.start)).sum())
}

fn report_dropped(stream: &str, count: u64, connectivity: &Connectivity, notices: &mut Batch) {
    let notice = format!(
        "the stream `{stream}` dropped {count} messages before they were read, some perhaps on other subjects; \
         let it keep more"
    );
    connectivity.note_lost(count, &notice);
    notices.push_fault(RowError::new(notice));
}

/// The acknowledgements that wait for a checkpoint. The server's limit on them is their bound.
#[derive(Default)]
struct PendingAcks(Mutex<UnsentAcks>);

#[derive(Default)]
struct UnsentAcks {
    connection: Option<Connection>,
    /// Whether one acknowledgement covers all before it.
    is_cumulative: bool,
    /// Each batch's number, its messages and their reply subjects.
    batches: VecDeque<(u64, usize, Vec<Subject>)>,
    messages: usize,
    since_checkpoint_was_asked: usize,
}

impl PendingAcks {
    /// Returns whether to ask for a checkpoint, so that the server need not stop sending at its `limit`.
    fn owe(&self, batch: u64, messages: usize, replies: Vec<Subject>, limit: usize) -> bool {
        let owed = &mut *self.0.lock();
        owed.batches.push_back((batch, messages, replies));
        owed.messages += messages;
        // While checkpoints fail, a group's messages come again and again.
        while owed.messages > 2 * MAX_UNACKNOWLEDGED {
            owed.messages -= owed.batches.pop_front().map_or(owed.messages, |(_, messages, _)| messages);
        }
        owed.since_checkpoint_was_asked += messages;
        let is_due = owed.since_checkpoint_was_asked >= limit / 4;
        if is_due {
            owed.since_checkpoint_was_asked = 0;
        }
        is_due
    }

    async fn follow(&self, mut commits: Commits, outlet: &dyn Outlet, progress_interval: Duration) {
        loop {
            match tokio::time::timeout(progress_interval, commits.changed()).await {
                Ok(Ok(())) => {
                    let batch = Position::of(&commits.borrow_and_update()).map_or(0, |position| position.batch);
                    self.acknowledge(batch).await;
                }
                Ok(Err(_)) => return std::future::pending().await,
                Err(_) if self.is_awaited() => outlet.ask_for_checkpoint(),
                Err(_) => {}
            }
        }
    }

    /// Whether the server will deliver some message again, unless it hears of it.
    fn is_awaited(&self) -> bool {
        let owed = self.0.lock();
        !owed.is_cumulative && owed.messages > 0
    }

    /// One that is lost costs a group a repeat, and a reader by itself nothing.
    async fn acknowledge(&self, through: u64) {
        let (connection, replies) = {
            let owed = &mut *self.0.lock();
            let mut replies = Vec::new();
            while let Some((_, messages, more)) = owed.batches.pop_front_if(|(batch, ..)| *batch <= through) {
                owed.messages -= messages;
                if owed.is_cumulative { replies = more } else { replies.extend(more) }
            }
            (owed.connection.clone(), replies)
        };
        let Some(connection) = connection.filter(|_| !replies.is_empty()) else { return };
        let send = async {
            for reply in replies {
                _ = connection.client.publish(reply, Default::default()).await;
            }
            connection.client.flush().await
        };
        _ = connection.while_up(send).await;
    }
}
