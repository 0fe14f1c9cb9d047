//! The queue between the engine and one watcher.
//!
//! Invariant: it holds a bounded number of bytes, and what did not fit is counted at the place where
//! it is missing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{Connectivity, ConnectivityState};
use brooklet_core::data::{Batch, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_engine::bus::{FanOut, FullPolicy, Inbox, Item, Reader, Topics};
use brooklet_engine::past::Progress;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

const CAPACITY_BYTES: usize = 4 << 20;
/// What a watch event costs besides its rows.
const OVERHEAD_BYTES: usize = 256;
/// The rows that may wait for a watcher's task, or a live query, to get a turn.
pub const BURST_ROWS: usize = 16_384;
const CONNECTIVITY_CHECK_PAUSE: Duration = Duration::from_millis(500);

/// One of `limits.watchers`.
pub type WatchPermit = OwnedSemaphorePermit;

pub enum WatchEvent {
    Rows(Arc<Batch>),
    /// What a sink would send.
    Message(Box<[u8]>),
    Missed(u64),
    Notice(String),
    /// How far a query over history has read.
    Progress(Progress),
    /// The last. An error says why there is no more.
    End(Result<(), Box<dyn std::error::Error + Send + Sync>>),
}

impl WatchEvent {
    fn bytes(&self) -> usize {
        match self {
            Self::Rows(batch) => OVERHEAD_BYTES + batch.bytes(),
            Self::Message(payload) => OVERHEAD_BYTES + payload.len(),
            _ => OVERHEAD_BYTES,
        }
    }
}

pub struct WatchBuffer {
    state: Mutex<State>,
    readable: Notify,
    writable: Notify,
    /// Cancelled when the watcher has gone.
    pub deserted: CancellationToken,
    _permit: WatchPermit,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(WatchEvent, usize)>,
    bytes: usize,
}

/// The watcher's end. Dropping it ends whatever feeds it.
pub struct Watch {
    buffer: Arc<WatchBuffer>,
    /// False for the answer to a query on a table or on history.
    pub is_live: bool,
    /// In the order of the SELECT, where they are known.
    pub columns: Vec<Text>,
    pub warnings: Vec<String>,
}

impl Watch {
    pub(super) fn new(permit: WatchPermit) -> (Self, Arc<WatchBuffer>) {
        let (state, readable, writable, deserted) = Default::default();
        let buffer = Arc::new(WatchBuffer { state, readable, writable, deserted, _permit: permit });
        (Self { buffer: buffer.clone(), is_live: true, columns: Vec::new(), warnings: Vec::new() }, buffer)
    }

    pub fn try_next(&self) -> Option<WatchEvent> {
        let mut state = self.buffer.state.lock();
        let (watch_event, bytes) = state.queue.pop_front()?;
        state.bytes -= bytes;
        self.buffer.writable.notify_one();
        Some(watch_event)
    }

    /// Cancel-safe.
    pub async fn next(&self) -> WatchEvent {
        loop {
            if let Some(watch_event) = self.try_next() {
                return watch_event;
            }
            self.buffer.readable.notified().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.buffer.deserted.cancel();
    }
}

impl WatchBuffer {
    /// Never waits. A full buffer counts the rows as missed.
    pub fn offer(&self, watch_event: WatchEvent) {
        let bytes = watch_event.bytes();
        let mut state = self.state.lock();
        let (watch_event, bytes) = match watch_event {
            WatchEvent::Rows(batch) if state.bytes >= CAPACITY_BYTES => {
                (WatchEvent::Missed((batch.row_count() + batch.faults().len()) as u64), OVERHEAD_BYTES)
            }
            WatchEvent::Message(_) if state.bytes >= CAPACITY_BYTES => (WatchEvent::Missed(1), OVERHEAD_BYTES),
            WatchEvent::Notice(_) if state.bytes >= CAPACITY_BYTES => return,
            other => (other, bytes),
        };
        match (watch_event, state.queue.back_mut()) {
            (WatchEvent::Missed(0), _) => {}
            (WatchEvent::Missed(more), Some((WatchEvent::Missed(count), _))) => *count += more,
            (watch_event, _) => {
                state.queue.push_back((watch_event, bytes));
                state.bytes += bytes;
                self.readable.notify_one();
            }
        }
    }

    /// Waits until the next rows would be taken, or the watcher has gone. Cancel-safe.
    pub async fn room(&self) {
        while self.state.lock().bytes >= CAPACITY_BYTES && !self.deserted.is_cancelled() {
            self.deserted.run_until_cancelled(self.writable.notified()).await;
        }
    }

    /// Tells the watcher whenever one of these links goes down or comes back, since silence would not.
    pub async fn report_connectivity(&self, connectivities: &[(Text, Arc<Connectivity>)]) -> ! {
        let mut were_down = vec![false; connectivities.len()];
        loop {
            for ((name, connectivity), was_down) in connectivities.iter().zip(&mut were_down) {
                let status = connectivity.status();
                let news = match (status.state, *was_down) {
                    (ConnectivityState::Down, false) => format!("{name} is not connected: {}", status.last_failure),
                    (ConnectivityState::Up, true) => format!("{name} is connected again"),
                    _ => continue,
                };
                *was_down = !*was_down;
                self.offer(WatchEvent::Notice(news));
            }
            if connectivities.is_empty() {
                std::future::pending().await
            } else {
                tokio::time::sleep(CONNECTIVITY_CHECK_PAUSE).await
            }
        }
    }
}

/// A reader of memory topics that hands their rows to a buffer.
pub struct TopicSubscriber {
    topics: Arc<Topics>,
    filter: TopicFilter,
    fan_out: Arc<FanOut>,
    inbox: Arc<Inbox>,
    reported_drops: u64,
}

impl TopicSubscriber {
    pub fn new(topics: &Arc<Topics>, filter: TopicFilter, policy: FullPolicy) -> Self {
        let capacity = if policy == FullPolicy::Block { 1 } else { BURST_ROWS };
        let inbox = Inbox::new("a watcher", [filter.as_str().into()], capacity);
        let fan_out = Arc::new(FanOut::default());
        fan_out.attach(Reader { inbox: inbox.clone(), input: 0, policy, equality: None }, None);
        topics.add_fan_out(&filter, &fan_out);
        Self { topics: topics.clone(), filter, fan_out, inbox, reported_drops: 0 }
    }

    pub async fn ready(&self) {
        tokio::task::coop::consume_budget().await;
        self.inbox.ready().await;
    }

    /// Moves about one batch, and says whether there was any.
    pub fn pour(&mut self, buffer: &WatchBuffer) -> bool {
        let dropped = self.inbox.dropped();
        let mut deliveries = VecDeque::new();
        buffer.offer(WatchEvent::Missed(dropped - std::mem::replace(&mut self.reported_drops, dropped)));
        self.inbox.take(&mut deliveries);
        let has_poured = !deliveries.is_empty();
        for delivery in deliveries {
            if let Item::Rows(batch) = delivery.item {
                buffer.offer(WatchEvent::Rows(batch));
            }
        }
        has_poured
    }
}

impl Drop for TopicSubscriber {
    fn drop(&mut self) {
        self.topics.remove_fan_out(&self.filter, &self.fan_out);
        self.inbox.release_senders();
    }
}
