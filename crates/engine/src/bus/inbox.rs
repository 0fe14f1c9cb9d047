//! The queue in front of one rule.
//!
//! Invariant: whatever is in memory came before whatever is in the backlog, so order holds when
//! the inbox spills. It spills only where its senders must not wait: while the rule is stuck on an
//! outside system, or on an edge that may be part of a cycle.

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_connector::SourceError;
use brooklet_core::data::{BATCH_ROWS, Batch, Persist, RowError, StateError, StateReader, StateWriter, Text};
use brooklet_store::{Cleanup, QueueImage, SpillQueue, StoreError};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Backlog;

/// An inbox is also full once its rows take this much for each row that it may hold, or `MIN_BYTES` if that is more.
const BYTES_PER_ROW: usize = 4 << 10;
const MIN_BYTES: usize = 4 << 20;
/// How many times its capacity an inbox takes while its rule stands still for a checkpoint and its senders do not.
const PAUSED_SLACK: usize = 16;

#[derive(Clone, Debug)]
pub enum Item {
    Rows(Arc<Batch>),
    /// The source has sent what it held when it was opened.
    CaughtUp,
    End(Result<(), Arc<SourceError>>),
}

#[derive(Clone, Debug)]
pub struct Delivery {
    /// Which of the rule's inputs this is for.
    pub input: usize,
    pub item: Item,
}

/// What a stream does when a rule that reads it is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FullPolicy {
    #[default]
    Block,
    DropOldest,
}

/// When a sender can afford to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackpressureMode {
    /// It feeds this rule alone.
    Endless,
    /// It feeds others too, so it waits for a busy rule and not for a stuck one.
    WhileBusy,
    /// The rule may be waiting for the sender.
    None,
}

/// A delivery on disk. It names its input, because the rule may be edited before it is read.
pub struct Spilled {
    input: (usize, Text),
    batch: Arc<Batch>,
}

pub struct Inbox {
    rule: Text,
    inputs: Box<[Text]>,
    capacity: usize,
    state: Mutex<State>,
    readable: Notify,
    writable: Notify,
}

#[derive(Default)]
struct State {
    queue: Queue,
    backlog: Option<Box<Backlog<Spilled>>>,
    /// What came without rows while there was a backlog. It concerns this run only, so it never spills.
    after_backlog: VecDeque<Delivery>,
    /// Set where checkpoints hold the backlog, and delete what has been read of it.
    is_durable: bool,
    /// The inputs whose own sources are to wait, whatever room there is.
    held_back: Vec<usize>,
    is_stalled: bool,
    is_paused: bool,
    /// Set where a stalled rule drops what its backlog cannot take, and holds up no sender that feeds others.
    sheds_when_stalled: bool,
    is_released: bool,
    dropped: u64,
}

impl Spilled {
    pub fn bytes(&self) -> usize {
        self.batch.bytes()
    }
}

impl Item {
    fn entries(&self) -> usize {
        if let Self::Rows(batch) = self { batch.len() } else { 0 }
    }
}

/// The deliveries that are in memory.
#[derive(Default)]
struct Queue {
    /// Each with the bytes that were counted for it.
    deliveries: VecDeque<(Delivery, usize)>,
    entries: usize,
    bytes: usize,
}

impl Queue {
    /// The first delivery is not weighed, which spares a rule that keeps up the cost.
    fn push(&mut self, delivery: Delivery) {
        let bytes = match &delivery.item {
            Item::Rows(batch) if !self.deliveries.is_empty() => batch.bytes(),
            _ => 0,
        };
        self.entries += delivery.item.entries();
        self.bytes += bytes;
        self.deliveries.push_back((delivery, bytes));
    }

    fn remove(&mut self, position: usize) -> Option<Delivery> {
        let (delivery, bytes) = self.deliveries.remove(position)?;
        self.entries -= delivery.item.entries();
        self.bytes -= bytes;
        Some(delivery)
    }

    fn iter(&self) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().map(|(delivery, _)| delivery)
    }

    fn take_all(&mut self) -> impl DoubleEndedIterator<Item = Delivery> + use<> {
        std::mem::take(self).deliveries.into_iter().map(|(delivery, _)| delivery)
    }

    fn is_heavy(&self, capacity: usize) -> bool {
        self.bytes > capacity.saturating_mul(BYTES_PER_ROW).max(MIN_BYTES)
    }

    fn is_full(&self, capacity: usize) -> bool {
        self.entries >= capacity || self.is_heavy(capacity)
    }
}

impl State {
    fn backlog_len(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| backlog.len())
    }

    fn is_backlog_full(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| backlog.is_full())
    }

    fn may_spill(&self, backpressure: BackpressureMode) -> bool {
        backpressure == BackpressureMode::None || (backpressure == BackpressureMode::WhileBusy && self.is_stalled)
    }

    fn sheds_for(&self, backpressure: BackpressureMode) -> bool {
        self.sheds_when_stalled && self.is_stalled && backpressure == BackpressureMode::WhileBusy
    }

    fn has_room(&self, capacity: usize, input: usize, backpressure: BackpressureMode) -> bool {
        let capacity = if self.is_paused { capacity * PAUSED_SLACK } else { capacity };
        self.is_released
            || self.sheds_for(backpressure)
            || match self.backlog_len() {
                _ if self.held_back.contains(&input) => false,
                0 => !self.queue.is_full(capacity) || (self.may_spill(backpressure) && !self.is_backlog_full()),
                _ => backpressure != BackpressureMode::Endless && !self.is_backlog_full(),
            }
    }

    /// Drops the oldest rows of `input` until the queue fits, but never its newest batch.
    fn shed(&mut self, input: usize, capacity: usize) {
        while self.queue.entries > capacity || self.queue.is_heavy(capacity) {
            let older = self.queue.iter().take(self.queue.deliveries.len().saturating_sub(1));
            let oldest =
                older.map(|queued| queued.input == input && queued.item.entries() > 0).position(|is_rows| is_rows);
            let Some(oldest) = oldest.and_then(|at| self.queue.remove(at)) else { return };
            self.dropped += oldest.item.entries() as u64;
        }
    }
}

impl Inbox {
    /// `capacity` counts rows.
    pub fn new(rule: &str, inputs: impl IntoIterator<Item = Text>, capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            rule: rule.into(),
            inputs: inputs.into_iter().collect(),
            capacity: capacity.max(1),
            state: Mutex::default(),
            readable: Notify::new(),
            writable: Notify::new(),
        })
    }

    /// Lets the inbox spill. What an earlier run left in `spill` is read before anything newer.
    pub fn spill_to(&self, spill: SpillQueue<Spilled>, is_durable: bool) {
        let mut state = self.state.lock();
        state.is_durable = is_durable;
        state.backlog = Some(Box::new(Backlog::new(spill)));
        if state.backlog_len() > 0 {
            for delivery in state.queue.take_all() {
                self.spill(&mut state, delivery);
            }
        }
    }

    pub fn push(
        self: &Arc<Self>,
        delivery: Delivery,
        policy: FullPolicy,
        backpressure: BackpressureMode,
        pending: &mut PendingBackpressure,
    ) {
        let mut state = self.state.lock();
        let input = delivery.input;
        let entries = delivery.item.entries();
        let never_waits =
            policy == FullPolicy::DropOldest || backpressure == BackpressureMode::None || state.sheds_for(backpressure);
        let overflows =
            state.queue.is_full(self.capacity) && policy == FullPolicy::Block && state.may_spill(backpressure);
        let spills = overflows || state.backlog_len() > 0;
        if spills && never_waits && entries > 0 && state.is_backlog_full() {
            state.dropped += entries as u64;
        } else if spills && state.backlog.is_some() {
            self.spill(&mut state, delivery);
        } else {
            state.queue.push(delivery);
            if policy == FullPolicy::DropOldest {
                state.shed(input, self.capacity);
            }
        }
        if !never_waits && !state.has_room(self.capacity, input, backpressure) {
            pending.0.push((self.clone(), input, backpressure));
        }
        drop(state);
        self.readable.notify_one();
    }

    fn spilled(&self, input: usize, batch: &Arc<Batch>) -> Spilled {
        Spilled { input: (input, self.inputs[input].clone()), batch: batch.clone() }
    }

    fn spill(&self, state: &mut State, delivery: Delivery) {
        match (&delivery.item, &mut state.backlog) {
            (Item::Rows(batch), Some(backlog)) => backlog.push(self.spilled(delivery.input, batch), batch.bytes()),
            _ => state.after_backlog.push_back(delivery),
        }
    }

    /// Waits until [`Inbox::take`] has something.
    pub async fn ready(&self) {
        while self.is_empty() {
            self.readable.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.queue.deliveries.is_empty() && state.backlog_len() == 0 && state.after_backlog.is_empty()
    }

    /// Moves about one batch's worth of the oldest deliveries to `into`.
    pub fn take(&self, into: &mut VecDeque<Delivery>) {
        let mut state = self.state.lock();
        let mut taken = 0;
        while taken < BATCH_ROWS {
            let delivery = match state.queue.remove(0) {
                Some(delivery) => delivery,
                None => match state.backlog.as_mut().and_then(|backlog| backlog.pop()) {
                    Some(spilled) => self.unspill(spilled),
                    None => {
                        into.append(&mut state.after_backlog);
                        break;
                    }
                },
            };
            taken += delivery.item.entries().max(1);
            into.push_back(delivery);
        }
        if let State { backlog: Some(backlog), is_durable: false, .. } = &mut *state {
            backlog.release_spent();
        }
        drop(state);
        self.writable.notify_waiters();
    }

    /// Rows that cannot be read, or that are for an input which the rule has lost, become a fault.
    fn unspill(&self, spilled: Result<Spilled, StoreError>) -> Delivery {
        let reason = match spilled {
            Ok(Spilled { input: (index, name), batch }) => {
                let same = self.inputs.get(index).is_some_and(|known| *known == name).then_some(index);
                match same.or_else(|| self.inputs.iter().position(|known| *known == name)) {
                    Some(input) => return Delivery { input, item: Item::Rows(batch) },
                    None => format!("{} saved rows of `{name}` are dropped: the rule no longer reads it", batch.len()),
                }
            }
            Err(error) => error.to_string(),
        };
        let mut batch = Batch::default();
        batch.push_fault(RowError::new(reason));
        Delivery { input: 0, item: Item::Rows(Arc::new(batch)) }
    }

    /// Says whether the rule is stuck on an outside system, during which its input spills.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.state.lock().is_stalled = is_stalled;
        self.writable.notify_waiters();
    }

    /// Has new rows dropped while the rule is stuck and its backlog is full, where their senders would wait.
    pub fn shed_when_stalled(&self) {
        self.state.lock().sheds_when_stalled = true;
    }

    /// Says whether the rule stands still for a checkpoint, during which its senders may run further ahead.
    pub fn set_paused(&self, is_paused: bool) {
        self.state.lock().is_paused = is_paused;
        if is_paused {
            self.writable.notify_waiters();
        }
    }

    /// Makes the sources of `inputs`, which must feed no other rule, wait until the next call.
    pub fn hold_back(&self, inputs: Vec<usize>) {
        self.state.lock().held_back = inputs;
        self.writable.notify_waiters();
    }

    /// The rule is stopping: from now on nobody waits for it.
    pub fn release_senders(&self) {
        self.state.lock().is_released = true;
        self.writable.notify_waiters();
    }

    /// Saves `unread` (taken, but not used) and everything still queued for the rule's next run.
    pub fn persist(&self, unread: VecDeque<Delivery>) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        let Some(mut backlog) = state.backlog.take() else { return Ok(()) };
        for delivery in unread.into_iter().chain(state.queue.take_all()).rev() {
            if let Item::Rows(batch) = &delivery.item {
                backlog.push_front(self.spilled(delivery.input, batch), batch.bytes());
            }
        }
        drop(state);
        backlog.persist()
    }

    /// For a checkpoint: `unread` and everything still queued.
    pub fn snapshot(&self, unread: &VecDeque<Delivery>) -> (QueueImage, Option<Cleanup>) {
        let State { queue, backlog, .. } = &mut *self.state.lock();
        let rows = |delivery: &Delivery| match &delivery.item {
            Item::Rows(batch) => Some(self.spilled(delivery.input, batch)),
            _ => None,
        };
        let held: Vec<_> = unread.iter().chain(queue.iter()).filter_map(rows).collect();
        backlog.as_mut().map(|backlog| backlog.snapshot(&held.iter().collect::<Vec<_>>(), &[])).unwrap_or_default()
    }

    /// The rows in memory, and the batches in the backlog.
    pub fn depth(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.queue.entries, state.backlog_len())
    }

    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    async fn room(&self, input: usize, backpressure: BackpressureMode) {
        loop {
            let writable = self.writable.notified();
            if self.state.lock().has_room(self.capacity, input, backpressure) {
                return;
            }
            writable.await;
        }
    }
}

/// The inboxes that a sender has filled, and must wait for before it sends again.
#[derive(Default)]
#[must_use]
pub struct PendingBackpressure(Vec<(Arc<Inbox>, usize, BackpressureMode)>);

/// The rule that a sender is waiting for, if any.
pub type BlockedOn = Mutex<Option<Text>>;

impl PendingBackpressure {
    /// Cancel-safe.
    pub async fn wait_for_capacity(&mut self, blocked_on: &BlockedOn) {
        if self.0.is_empty() {
            return;
        }
        while let Some((inbox, input, backpressure)) = self.0.last() {
            *blocked_on.lock() = Some(inbox.rule.clone());
            inbox.room(*input, *backpressure).await;
            self.0.pop();
        }
        *blocked_on.lock() = None;
    }
}

impl Persist for Spilled {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.input);
        into.put(&*self.batch);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { input: from.get()?, batch: Arc::new(from.get()?) })
    }
}
