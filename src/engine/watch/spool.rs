//! The queue between the engine and one watcher.
//!
//! Invariant: it holds a bounded number of bytes, and what did not fit is counted at the place where
//! it is missing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Text};
use brooklet_core::topic::TopicFilter;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::bus::{Feed, FullPolicy, Inbox, Item, Reader, Topics};
use crate::connector::{Link, LinkState};

const CAPACITY_BYTES: usize = 4 << 20;
/// What a sighting costs besides its rows.
const OVERHEAD_BYTES: usize = 256;
/// The rows that may wait for a watcher's task, or a live query, to get a turn.
pub const BURST_ROWS: usize = 16_384;
const LINK_CHECK_PAUSE: Duration = Duration::from_millis(500);

/// One of `limits.watchers`.
pub type Seat = OwnedSemaphorePermit;

pub enum Sighting {
    Rows(Arc<Batch>),
    /// What a sink would send.
    Message(Box<[u8]>),
    Missed(u64),
    Notice(String),
    /// The last. An error says why there is no more.
    End(Result<(), String>),
}

impl Sighting {
    fn bytes(&self) -> usize {
        match self {
            Self::Rows(batch) => OVERHEAD_BYTES + batch.bytes(),
            Self::Message(payload) => OVERHEAD_BYTES + payload.len(),
            _ => OVERHEAD_BYTES,
        }
    }
}

pub struct Spool {
    state: Mutex<State>,
    readable: Notify,
    writable: Notify,
    /// Cancelled when the watcher has gone.
    pub deserted: CancellationToken,
    _seat: Seat,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Sighting, usize)>,
    bytes: usize,
}

/// The watcher's end. Dropping it ends whatever feeds it.
pub struct Watch {
    spool: Arc<Spool>,
    /// False for the answer to a query on a table.
    pub is_live: bool,
    /// In the order of the SELECT, where they are known.
    pub columns: Vec<Text>,
    pub warnings: Vec<String>,
}

impl Watch {
    pub(super) fn new(seat: Seat) -> (Self, Arc<Spool>) {
        let (state, readable, writable, deserted) = Default::default();
        let spool = Arc::new(Spool { state, readable, writable, deserted, _seat: seat });
        (Self { spool: spool.clone(), is_live: true, columns: Vec::new(), warnings: Vec::new() }, spool)
    }

    pub fn try_next(&self) -> Option<Sighting> {
        let mut state = self.spool.state.lock();
        let (sighting, bytes) = state.queue.pop_front()?;
        state.bytes -= bytes;
        self.spool.writable.notify_one();
        Some(sighting)
    }

    /// Cancel-safe.
    pub async fn next(&self) -> Sighting {
        loop {
            if let Some(sighting) = self.try_next() {
                return sighting;
            }
            self.spool.readable.notified().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.spool.deserted.cancel();
    }
}

impl Spool {
    /// Never waits. A full spool counts the rows as missed.
    pub fn offer(&self, sighting: Sighting) {
        let bytes = sighting.bytes();
        let mut state = self.state.lock();
        let (sighting, bytes) = match sighting {
            Sighting::Rows(batch) if state.bytes >= CAPACITY_BYTES => {
                (Sighting::Missed((batch.row_count() + batch.faults().len()) as u64), OVERHEAD_BYTES)
            }
            Sighting::Message(_) if state.bytes >= CAPACITY_BYTES => (Sighting::Missed(1), OVERHEAD_BYTES),
            Sighting::Notice(_) if state.bytes >= CAPACITY_BYTES => return,
            other => (other, bytes),
        };
        match (sighting, state.queue.back_mut()) {
            (Sighting::Missed(0), _) => {}
            (Sighting::Missed(more), Some((Sighting::Missed(count), _))) => *count += more,
            (sighting, _) => {
                state.queue.push_back((sighting, bytes));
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
    pub async fn report_links(&self, links: &[(Text, Arc<Link>)]) -> ! {
        let mut were_down = vec![false; links.len()];
        loop {
            for ((name, link), was_down) in links.iter().zip(&mut were_down) {
                let status = link.status();
                let news = match (status.state, *was_down) {
                    (LinkState::Down, false) => format!("{name} is not connected: {}", status.last_failure),
                    (LinkState::Up, true) => format!("{name} is connected again"),
                    _ => continue,
                };
                *was_down = !*was_down;
                self.offer(Sighting::Notice(news));
            }
            if links.is_empty() { std::future::pending().await } else { tokio::time::sleep(LINK_CHECK_PAUSE).await }
        }
    }
}

/// A reader of memory topics that hands their rows to a spool.
pub struct Siphon {
    topics: Arc<Topics>,
    filter: TopicFilter,
    feed: Arc<Feed>,
    inbox: Arc<Inbox>,
    reported_drops: u64,
}

impl Siphon {
    pub fn new(topics: &Arc<Topics>, filter: TopicFilter, policy: FullPolicy) -> Self {
        let capacity = if policy == FullPolicy::Block { 1 } else { BURST_ROWS };
        let (inbox, feed) = (Inbox::new("a watcher", [filter.as_str().into()], capacity), Arc::new(Feed::default()));
        feed.attach(Reader { inbox: inbox.clone(), input: 0, policy, equality: None }, None);
        topics.add_feed(&filter, &feed);
        Self { topics: topics.clone(), filter, feed, inbox, reported_drops: 0 }
    }

    pub async fn ready(&self) {
        tokio::task::coop::consume_budget().await;
        self.inbox.ready().await;
    }

    /// Moves about one batch, and says whether there was any.
    pub fn pour(&mut self, spool: &Spool) -> bool {
        let (dropped, mut deliveries) = (self.inbox.dropped(), VecDeque::new());
        spool.offer(Sighting::Missed(dropped - std::mem::replace(&mut self.reported_drops, dropped)));
        self.inbox.take(&mut deliveries);
        let has_poured = !deliveries.is_empty();
        for delivery in deliveries {
            if let Item::Rows(batch) = delivery.item {
                spool.offer(Sighting::Rows(batch));
            }
        }
        has_poured
    }
}

impl Drop for Siphon {
    fn drop(&mut self) {
        self.topics.remove_feed(&self.filter, &self.feed);
        self.inbox.release_senders();
    }
}
