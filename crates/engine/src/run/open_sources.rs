//! The open sources, shared among rules and counted by their readers.
//!
//! Invariant: a source is opened only after the request that wanted it has attached all its rules,
//! so none of them misses the first rows. Durable rules share a source only with each other, under a
//! name that no other open source has.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use brooklet_connector::{
    BoxFuture, Connectivity, ConnectivityState, OpenSource, Outlet, SharingKey, Source, SourceError, SourceOffset,
    Takeover,
};
use brooklet_core::data::{Batch, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::Kept;
use brooklet_store::{Log, Section, Strictness};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::RuleInputs;
use crate::bus::{
    BackpressureMode, BlockedOn, FanOut, HadRetained, Item, PendingBackpressure, Reader, SampleBudget, Topics, Traffic,
};
use crate::checkpoint::{Checkpoints, Urgency};
use crate::history::{self, History, Recorder, SeriesPlan};
use crate::planner::connectors::{SourceKind, SourcePlan};

/// With this much of a source's rows in its log alone, a replay would take long enough to be worth a checkpoint.
const LONG_REPLAY_BYTES: usize = 16 << 20;

pub struct OpenSources {
    topics: Arc<Topics>,
    checkpoints: Arc<Checkpoints>,
    history: History,
    entries: HashMap<u64, Entry>,
    shared: HashMap<SharedSourceKey, u64>,
    /// The latest durable source of each name.
    named: HashMap<String, u64>,
    /// Those whose names later ones have taken, because their streams were redefined.
    superseded: Vec<u64>,
    unopened: Vec<u64>,
    next_id: u64,
    is_shutting_down: bool,
    samples: SampleBudget,
}

struct Entry {
    channel: Arc<Channel>,
    sharing: Option<SharedSourceKey>,
    readers: usize,
    /// Keeps the input from when the source of this name was superseded until this one opens.
    takeover: Option<Takeover>,
    state: State,
    /// The retained messages that the source last listed, and what it had sent by then.
    retained: Option<(Traffic, HadRetained)>,
}

enum State {
    Memory(TopicFilter),
    Unopened(Box<dyn Source>, Option<SourceOffset>),
    Open { source: Box<dyn OpenSource>, reads_broker: bool },
    Closed(Option<SourceOffset>),
}

/// Where one source's rows go.
pub struct Channel {
    pub fan_out: Arc<FanOut>,
    pub connectivity: Arc<Connectivity>,
    backpressure: BackpressureMode,
    is_pushed: bool,
    is_log: bool,
    caught_up: CancellationToken,
    has_ended: AtomicBool,
    /// Whether a reader has started without its earlier state.
    wants_all_retained: AtomicBool,
    position: Option<Position>,
    /// The durable subscription to the same stream of the built-in broker, whose publishers wait for both.
    twin: Mutex<Weak<FanOut>>,
}

/// Where a durable source has got to.
struct Position {
    name: String,
    checkpoints: Arc<Checkpoints>,
    sent: Mutex<Option<SourceOffset>>,
    committed: Mutex<Option<SourceOffset>>,
    strictness: Strictness,
    /// Set where the source keeps its input in a log.
    log: OnceLock<Log>,
    /// The memory of the rows that were sent since the offset was last staged.
    unstaged_bytes: AtomicUsize,
}

impl Position {
    fn new(name: String, checkpoints: Arc<Checkpoints>) -> Self {
        checkpoints.claim_source(&name);
        Self {
            strictness: checkpoints.strictness_of(&name),
            name,
            checkpoints,
            sent: Mutex::default(),
            committed: Mutex::default(),
            log: OnceLock::new(),
            unstaged_bytes: AtomicUsize::new(0),
        }
    }

    fn stage(&self) -> Option<SourceOffset> {
        let offset = self.sent.lock().clone();
        let mut pending_writes = self.checkpoints.pending_writes();
        pending_writes.stage((Section::Checkpoint, self.name.clone(), offset.clone()));
        self.log.get().into_iter().for_each(|log| pending_writes.sync_first(log));
        self.unstaged_bytes.store(0, Ordering::Relaxed);
        offset
    }

    /// The source has sent rows that take `bytes` of memory, and is now at `after`.
    fn advance(&self, after: SourceOffset, bytes: usize) {
        *self.sent.lock() = Some(after);
        let unstaged_bytes = self.unstaged_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let is_replayable = self.log.get().is_some() && unstaged_bytes < LONG_REPLAY_BYTES;
        self.checkpoints.note(if is_replayable { Urgency::Replayable } else { Urgency::Unlogged });
    }
}

/// One input of one rule.
pub struct SourceSubscription {
    id: u64,
    pub channel: Arc<Channel>,
    pub is_table: bool,
    /// What the fan-out had carried before.
    pub start: Traffic,
    /// Where the stream's history stood then. The reader gets exactly the rows from there on.
    pub history_position: Option<history::Position>,
    /// Has the stream recorded for as long as the rule reads it.
    _recorder: Option<Arc<Recorder>>,
    reader: Reader,
    took_over: bool,
    /// Set once a new version of the rule reads the source in its place.
    is_replaced: AtomicBool,
}

/// Finds an open source that rules share.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SharedSourceKey {
    source: SharingKey,
    /// Keeps a durable source apart from that of the other rules.
    durable_name: Option<String>,
}

impl SourceSubscription {
    /// The name of a durable source that the rule has to itself.
    pub(super) fn own_name(&self) -> Option<String> {
        self.channel.position.as_ref().filter(|_| !self.is_shared()).map(|position| position.name.clone())
    }

    /// The retained messages that are kept from this input.
    pub(super) fn withheld(&self) -> HadRetained {
        self.channel.fan_out.withheld(&self.reader)
    }

    pub(super) fn has_offset(&self) -> bool {
        self.channel.position.is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.channel.backpressure != BackpressureMode::Endless
    }
}

impl OpenSources {
    pub fn new(topics: Arc<Topics>, checkpoints: Arc<Checkpoints>, history: History) -> Self {
        let (entries, shared, named, superseded, unopened, samples) = Default::default();
        Self {
            topics,
            checkpoints,
            history,
            entries,
            shared,
            named,
            superseded,
            unopened,
            next_id: 0,
            is_shutting_down: false,
            samples,
        }
    }

    pub(super) fn history(&self) -> &History {
        &self.history
    }

    /// `name` is set for a durable rule's source.
    pub(super) fn attach(
        &mut self,
        (mut plan, name): (SourcePlan, Option<String>),
        reader: Reader,
        is_table: bool,
        replaced: Option<&SourceSubscription>,
        recorded: Option<SeriesPlan>,
    ) -> SourceSubscription {
        let sharing = plan.sharing.take().map(|source| SharedSourceKey { source, durable_name: name.clone() });
        let known = sharing.as_ref().and_then(|key| self.shared.get(key)).copied();
        let has_ended = |entry: &Entry| entry.channel.has_ended.load(Ordering::Acquire);
        let is_live = |id: &u64| self.entries.get(id).is_some_and(|it| !has_ended(it)) && !self.superseded.contains(id);
        let id = known.filter(is_live).unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id
        });
        let entry = self.entries.entry(id).or_insert_with(|| {
            self.shared.extend(sharing.clone().map(|key| (key, id)));
            let predecessor = name.clone().and_then(|name| self.named.insert(name, id));
            self.superseded.extend(predecessor);
            let takeover = match (&plan.kind, &name, predecessor) {
                (SourceKind::Connector(source), Some(name), Some(_)) => source.take_over(name),
                _ => None,
            };
            let position = name.map(|name| Position::new(name, self.checkpoints.clone()));
            let entry = Entry::new(plan, sharing, position, &self.samples);
            match &entry.state {
                State::Memory(filter) => self.topics.add_fan_out(filter, &entry.channel.fan_out),
                _ => self.unopened.push(id),
            }
            Entry { takeover, ..entry }
        });
        entry.readers += 1;
        let replaced = replaced.filter(|old| old.id == id);
        replaced.iter().for_each(|old| old.is_replaced.store(true, Ordering::Relaxed));
        let replaced = replaced.map(|old| &old.reader);
        let fan_out = &entry.channel.fan_out;
        let recorder =
            recorded.map(|plan| fan_out.recorder_of(&plan.series).unwrap_or_else(|| self.history.recorder(plan)));
        let (start, history_position) = fan_out.attach_recorded(reader.clone(), replaced, recorder.as_ref());
        SourceSubscription {
            id,
            channel: entry.channel.clone(),
            is_table,
            start,
            history_position,
            _recorder: recorder,
            reader,
            took_over: replaced.is_some(),
            is_replaced: AtomicBool::new(false),
        }
    }

    /// Gives a new reader its starting point. `state` is how much of its state the rule took up.
    pub(super) fn resume(
        &mut self,
        subscription: &SourceSubscription,
        state: Kept,
        saved: Option<SourceOffset>,
        had: HadRetained,
    ) {
        // A table's rows may be in the part that was lost.
        let remembers = if subscription.is_table { state == Kept::All } else { state != Kept::Nothing };
        let had = if remembers { had } else { HadRetained::default() };
        subscription.channel.fan_out.withhold(&subscription.reader, had.clone());
        subscription.channel.wants_all_retained.fetch_or(!remembers, Ordering::Relaxed);
        let has_seen_retained = subscription.took_over && remembers;
        match self.entries.get_mut(&subscription.id).map(|entry| &mut entry.state) {
            Some(State::Unopened(_, offset @ None)) if !subscription.is_table => *offset = saved,
            Some(State::Open { source, .. }) if !has_seen_retained => {
                source.send_retained(Arc::new(LateSubscriber { reader: subscription.reader.clone(), had }))
            }
            _ => {}
        }
    }

    /// The retained messages that a reader has had, for a rule that is about to stop.
    pub(super) async fn had_retained(&mut self, subscription: &SourceSubscription) -> HadRetained {
        let is_replaced = subscription.is_replaced.load(Ordering::Relaxed);
        let Some(entry) = self.entries.get_mut(&subscription.id).filter(|_| !is_replaced) else {
            return HadRetained::default();
        };
        // After a restart, the built-in broker's log goes on from where it was, and brings no retained messages.
        let is_logged =
            entry.channel.position.is_some() && matches!(entry.state, State::Open { reads_broker: true, .. });
        if self.is_shutting_down && is_logged {
            return HadRetained::default();
        }
        entry.list_retained().await;
        let listed = entry.retained.as_ref().map(|(_, listed)| listed.clone()).unwrap_or_default();
        if entry.channel.connectivity.state() == ConnectivityState::Up {
            return listed;
        }
        // The source may not have reached its broker since the rule started.
        let earlier = entry.channel.fan_out.withheld(&subscription.reader);
        HadRetained::new([listed.fingerprints(), earlier.fingerprints()].concat())
    }

    /// Has a source that is yet to open start at `offset`, whatever was saved for it.
    pub fn start_at(&mut self, rule_inputs: &RuleInputs, input: usize, offset: SourceOffset) {
        let Some(subscription) = rule_inputs.subscriptions.get(input) else { return };
        if let Some(position) = &subscription.channel.position {
            self.checkpoints.pending_writes().stage((Section::Checkpoint, position.name.clone(), Some(offset.clone())));
        }
        if let Some(State::Unopened(_, start)) = self.entries.get_mut(&subscription.id).map(|entry| &mut entry.state) {
            *start = Some(offset);
        }
    }

    /// Returns a signal for each subscription that is being made.
    pub fn open_new(&mut self) -> Vec<CancellationToken> {
        let unopened = std::mem::take(&mut self.unopened);
        let subscribing = unopened.iter().filter_map(|id| self.entries.get_mut(id)?.open()).collect();
        if !unopened.is_empty() {
            self.named.values().for_each(|id| _ = self.introduce_twin(*id));
        }
        subscribing
    }

    fn introduce_twin(&self, id: u64) -> Option<()> {
        let durable = self.entries.get(&id).filter(|it| matches!(it.state, State::Open { reads_broker: true, .. }))?;
        let plain = self.shared.get(&SharedSourceKey { durable_name: None, ..durable.sharing.clone()? })?;
        *self.entries.get(plain)?.channel.twin.lock() = Arc::downgrade(&durable.channel.fan_out);
        Some(())
    }

    /// As [`OpenSources::open_new`], for the subscriptions of a rule that is about to leave others. A source that
    /// supersedes another stays closed, since it starts where that one ends.
    pub fn open_early(&mut self, rule_inputs: &RuleInputs) -> Vec<CancellationToken> {
        let superseded = self.superseded.iter().filter_map(|id| self.entries.get(id)?.channel.position.as_ref());
        let taken_names: Vec<_> = superseded.map(|position| position.name.clone()).collect();
        let may_open = |channel: &Channel| {
            channel.is_pushed && channel.position.as_ref().is_none_or(|it| !taken_names.contains(&it.name))
        };
        let early = rule_inputs.subscriptions.iter().filter(|subscription| may_open(&subscription.channel));
        let open = |subscription: &SourceSubscription| {
            let entry = self.entries.get_mut(&subscription.id)?;
            if matches!(entry.state, State::Unopened(..)) {
                // Which of them the rule has had is known once its old run has stopped. `resume` then sends the rest.
                subscription.channel.fan_out.withhold(&subscription.reader, HadRetained::all());
            }
            entry.open()
        };
        early.filter_map(open).collect()
    }

    /// Waits until the sources that a rule leaves for `new` have sent it what they hold. One that has no other reader
    /// does that as it closes.
    pub fn flush_left(&self, old: &RuleInputs, new: &RuleInputs) -> impl Future<Output = ()> + use<> {
        let is_left = |id: &u64| !self.superseded.contains(id) && new.subscriptions.iter().all(|kept| kept.id != *id);
        let left = old.subscriptions.iter().map(|subscription| subscription.id).filter(is_left);
        let flushes = left.filter_map(|id| match self.entries.get(&id)? {
            Entry { state: State::Open { source, .. }, readers: 2.., .. } => Some(source.flush()),
            _ => None,
        });
        let flushed = futures_util::future::join_all(flushes.collect::<Vec<_>>());
        async { _ = flushed.await }
    }

    pub fn has_superseded(&self) -> bool {
        !self.superseded.is_empty()
    }

    /// True where the rule must start again, to read a source that has taken the name of one of its own.
    pub fn is_superseded(&self, rule_inputs: &RuleInputs) -> bool {
        rule_inputs.subscriptions.iter().any(|subscription| {
            self.superseded.contains(&subscription.id) && !subscription.channel.has_ended.load(Ordering::Acquire)
        })
    }

    pub async fn close_superseded(&mut self) {
        for id in std::mem::take(&mut self.superseded) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            entry.list_retained().await;
            entry.close().await;
            if !entry.channel.has_ended.load(Ordering::Acquire) {
                entry
                    .channel
                    .end(Err(SourceError::new("a stream of the rule was redefined, and the rule no longer fits it")));
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.named.keys().cloned()
    }

    /// Stages the offsets of the open durable sources, which stand still.
    pub fn snapshot(&self) -> Vec<(u64, SourceOffset)> {
        let open = self.entries.iter().filter(|(_, entry)| matches!(entry.state, State::Open { .. }));
        open.filter_map(|(id, entry)| Some((*id, entry.channel.position.as_ref()?.stage()?))).collect()
    }

    pub fn committed(&self, offsets: Vec<(u64, SourceOffset)>) {
        for (id, offset) in offsets {
            if let Some(Entry { channel, state: State::Open { source, .. }, .. }) = self.entries.get(&id)
                && let Some(position) = &channel.position
                && position.committed.lock().replace(offset.clone()).as_ref() != Some(&offset)
            {
                source.committed(&offset);
            }
        }
    }

    /// The last reader closes the source, and gets what the source had already taken in.
    pub(super) async fn detach(&mut self, subscription: SourceSubscription) -> Option<SourceOffset> {
        let entry = self.entries.get_mut(&subscription.id)?;
        entry.readers -= 1;
        if entry.readers == 0 {
            entry.close().await;
        }
        entry.channel.fan_out.detach(&subscription.reader);
        let offset = if let State::Closed(offset) = &entry.state { offset.clone() } else { None };
        if entry.readers == 0 {
            if let State::Memory(filter) = &entry.state {
                self.topics.remove_fan_out(filter, &entry.channel.fan_out);
            }
            if let Some(key) = entry.sharing.as_ref().filter(|key| self.shared.get(*key) == Some(&subscription.id)) {
                self.shared.remove(key);
            }
            if let Some(position) =
                entry.channel.position.as_ref().filter(|it| self.named.get(&it.name) == Some(&subscription.id))
            {
                self.named.remove(&position.name);
                // A rule with no `qos` misses what comes while it is stopped, so nothing is to be kept for it.
                if position.log.get().is_some() && !position.strictness.is_strict() {
                    self.checkpoints.abandon_source(&position.name);
                }
            }
            self.superseded.retain(|id| *id != subscription.id);
            self.entries.remove(&subscription.id);
        }
        offset.filter(|_| !subscription.is_table)
    }

    /// Closes every source that no rule can write to, while its readers are still attached.
    pub async fn close_outside_sources(&mut self) {
        self.is_shutting_down = true;
        let outside =
            self.entries.values_mut().filter(|it| matches!(it.state, State::Open { reads_broker: false, .. }));
        futures_util::future::join_all(outside.map(Entry::list_retained)).await;
        for entry in self.entries.values_mut() {
            if matches!(entry.state, State::Open { reads_broker: false, .. }) {
                entry.close().await;
            }
        }
    }
}

impl Entry {
    fn new(
        SourcePlan { kind, capabilities, .. }: SourcePlan,
        sharing: Option<SharedSourceKey>,
        position: Option<Position>,
        samples: &SampleBudget,
    ) -> Self {
        let channel = Channel {
            fan_out: Arc::new(FanOut::sampled(samples)),
            connectivity: Arc::default(),
            backpressure: if sharing.is_some() { BackpressureMode::WhileBusy } else { BackpressureMode::Endless },
            is_pushed: matches!(&kind, SourceKind::Connector(source) if source.is_pushed()),
            is_log: capabilities.is_log,
            caught_up: CancellationToken::new(),
            has_ended: AtomicBool::new(false),
            wants_all_retained: AtomicBool::new(false),
            position,
            twin: Mutex::default(),
        };
        let state = match kind {
            SourceKind::Memory(filter) => {
                channel.connectivity.up();
                State::Memory(filter)
            }
            SourceKind::Connector(source) => State::Unopened(source, None),
        };
        Self { channel: Arc::new(channel), sharing, readers: 0, retained: None, takeover: None, state }
    }

    /// Returns the signal of a subscription that is being made.
    fn open(&mut self) -> Option<CancellationToken> {
        let (State::Unopened(source, offset), channel) = (&mut self.state, &self.channel) else { return None };
        let outlet = channel.clone();
        let connectivity = channel.connectivity.clone();
        let offset = offset.take();
        let opened = match &channel.position {
            None => Ok(source.open(outlet, connectivity, offset)),
            Some(position) => {
                let stored = position.checkpoints.pending_writes().read(Section::Checkpoint, &position.name);
                stored.map(|stored| {
                    let offset = stored.or(offset);
                    position.sent.lock().clone_from(&offset);
                    source.open_durable(&position.name, outlet, connectivity, offset)
                })
            }
        };
        self.state = match opened {
            Ok(opened) => State::Open { source: opened, reads_broker: !source.broker_filters().is_empty() },
            Err(error) => {
                channel.end(Err(SourceError::new(error)));
                State::Closed(None)
            }
        };
        self.takeover = None;
        channel.is_pushed.then(|| channel.caught_up.clone())
    }

    /// Asks an open source for its retained messages, unless it has sent nothing since it was last asked.
    async fn list_retained(&mut self) {
        let traffic = self.channel.fan_out.traffic();
        let is_current = self.retained.as_ref().is_some_and(|(then, _)| *then == traffic);
        if let State::Open { source, .. } = &self.state
            && !is_current
        {
            let listing = source.retained();
            self.retained = Some((traffic, HadRetained::new(listing.await)));
        }
    }

    async fn close(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Closed(None)) {
            State::Open { source, .. } => {
                self.channel.fan_out.release_source();
                let offset = source.close().await;
                if let Some(position) = &self.channel.position {
                    // A shared file that was read to its end is read afresh by the next rule that wants it.
                    let is_spent = self.sharing.is_some() && !self.channel.is_pushed;
                    if offset.is_some() || (is_spent && self.channel.has_ended.load(Ordering::Acquire)) {
                        position.sent.lock().clone_from(&offset);
                    }
                    position.stage();
                }
                State::Closed(offset)
            }
            State::Unopened(_, offset) => State::Closed(offset),
            other => other,
        };
    }
}

impl Channel {
    /// The rule that the source is waiting for.
    pub(super) fn blocked_on(&self) -> Option<Text> {
        let own = self.fan_out.blocked_on.lock().clone();
        own.or_else(|| self.twin.lock().upgrade()?.blocked_on.lock().clone())
    }

    /// For a source with a log: cancelled once all that was logged before it opened has been sent.
    pub(super) fn replay(&self) -> Option<CancellationToken> {
        (self.is_log || (self.is_pushed && self.position.is_some())).then(|| self.caught_up.clone())
    }

    fn signal(&self, item: &Item) {
        self.fan_out.send(item, self.backpressure, &mut PendingBackpressure::default());
    }
}

impl Outlet for Channel {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        self.position.iter().for_each(|position| position.checkpoints.note(Urgency::Unlogged));
        Box::pin(self.fan_out.send_and_wait(batch, self.backpressure))
    }

    fn send_marked(&self, batch: Batch, after: SourceOffset) -> BoxFuture<'_, ()> {
        let Some(position) = &self.position else { return self.send(batch) };
        Box::pin(async move {
            let pass = position.checkpoints.gate().read().await;
            let mut pending = PendingBackpressure::default();
            let bytes = batch.bytes();
            if !batch.is_empty() {
                self.fan_out.send(&Item::Rows(Arc::new(batch)), self.backpressure, &mut pending);
            }
            position.advance(after, bytes);
            drop(pass);
            self.fan_out.wait_for_room(pending).await;
        })
    }

    fn starts_at(&self, offset: SourceOffset) {
        if let Some(position) = &self.position {
            *position.sent.lock() = Some(offset);
        }
    }

    fn logs_to(&self, log: &Log) {
        self.position.iter().for_each(|position| _ = position.log.set(log.clone()));
    }

    fn strictness(&self) -> Strictness {
        self.position.as_ref().map_or_else(Strictness::strict, |position| position.strictness.clone())
    }

    fn wants_all_retained(&self) -> bool {
        self.wants_all_retained.load(Ordering::Relaxed)
    }

    fn ask_for_checkpoint(&self) {
        self.position.iter().for_each(|position| position.checkpoints.hurry());
    }

    fn after_checkpoint(&self, work: BoxFuture<'static, ()>) {
        if let Some(position) = &self.position {
            position.checkpoints.after_commit(work);
        }
    }

    fn when_forgotten(&self, work: BoxFuture<'static, ()>) {
        if let Some(position) = &self.position {
            position.checkpoints.after_discard(position.name.clone(), work);
        }
    }

    fn caught_up(&self) {
        if !self.caught_up.is_cancelled() {
            self.caught_up.cancel();
            self.signal(&Item::CaughtUp);
        }
    }

    fn end(&self, outcome: Result<(), SourceError>) {
        self.caught_up();
        self.has_ended.store(true, Ordering::Release);
        self.signal(&Item::End(outcome.map_err(Arc::new)));
    }
}

/// One reader that joined an open source.
struct LateSubscriber {
    reader: Reader,
    had: HadRetained,
}

impl Outlet for LateSubscriber {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut pending = PendingBackpressure::default();
            let Some(item) = self.had.remove_from(Item::Rows(Arc::new(batch))) else { return };
            self.reader.deliver(item, BackpressureMode::WhileBusy, &mut pending);
            pending.wait_for_capacity(&BlockedOn::default()).await;
        })
    }

    /// The source's own outlet tells all readers of this, and of the end.
    fn caught_up(&self) {}

    fn end(&self, _outcome: Result<(), SourceError>) {}
}
