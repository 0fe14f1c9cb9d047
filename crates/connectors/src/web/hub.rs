//! Where the streams and sinks of one address meet its requests and sockets.
//!
//! Invariant: a message reaches every stream that is seated when it comes, in the order in which its
//! sender sent it, and its sender waits while any of them is full.

use std::sync::Arc;

use brooklet_core::data::RowError;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Address;
use super::socket::Peer;
use brooklet_connector::Connectivity;

/// What may wait for one stream to decode it.
const WAITING_BYTES: usize = 1 << 20;
/// What a message costs besides its payload.
const MESSAGE_BYTES: usize = 256;

/// Whether the listener listens, or the server is connected.
pub type ConnectOutcome = Result<(), String>;

pub struct Hub {
    pub address: Address,
    /// Always locked before `reach` is changed, so that a new link misses no report.
    memberships: Mutex<Vec<(Arc<Connectivity>, Option<Inlet>)>>,
    reach: watch::Sender<Option<ConnectOutcome>>,
    /// The open sockets.
    pub peers: watch::Sender<Vec<Peer>>,
    /// No connection is made before this is cancelled.
    pub begun: CancellationToken,
    pub closed: CancellationToken,
}

/// The way into one stream. Its queue is bounded by `room`.
#[derive(Clone)]
pub struct Inlet {
    queue: mpsc::UnboundedSender<Arrival>,
    room: Arc<Semaphore>,
}

pub struct Arrival {
    pub payload: Result<Bytes, RowError>,
    /// Told once the stream has the message, which for a durable one means in its log.
    pub taken: Option<oneshot::Sender<()>>,
    _room: OwnedSemaphorePermit,
}

impl Inlet {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arrival>) {
        let (queue, arrivals) = mpsc::unbounded_channel();
        (Self { queue, room: Semaphore::new(WAITING_BYTES).into() }, arrivals)
    }

    /// A stream that has closed drops `taken`.
    async fn put(&self, payload: Result<Bytes, RowError>, taken: Option<oneshot::Sender<()>>) {
        let cost = WAITING_BYTES.min(MESSAGE_BYTES + payload.as_ref().map_or(0, Bytes::len));
        if let Ok(room) = self.room.clone().acquire_many_owned(cost as u32).await {
            _ = self.queue.send(Arrival { payload, taken, _room: room });
        }
    }
}

impl Hub {
    pub fn new(address: Address) -> Self {
        let (memberships, reach, peers, begun, closed) = Default::default();
        Self { address, memberships, reach, peers, begun, closed }
    }

    pub fn membership(&self, connectivity: Arc<Connectivity>, inlet: Option<Inlet>) {
        let mut memberships = self.memberships.lock();
        self.reach.borrow().iter().for_each(|reach| tell(&connectivity, reach));
        let is_stream = inlet.is_some();
        memberships.push((connectivity, inlet));
        // Streams open last, and one that replaces another is waited for.
        if is_stream {
            self.begun.cancel();
        }
    }

    /// True if that was the last.
    pub fn unseat(&self, connectivity: &Arc<Connectivity>) -> bool {
        let mut memberships = self.memberships.lock();
        let left = memberships.extract_if(.., |(seated, _)| Arc::ptr_eq(seated, connectivity));
        left.filter_map(|(_, inlet)| inlet).for_each(|inlet| inlet.room.close());
        memberships.is_empty()
    }

    pub fn report(&self, reach: ConnectOutcome) {
        let memberships = self.memberships.lock();
        memberships.iter().for_each(|(connectivity, _)| tell(connectivity, &reach));
        self.reach.send_replace(Some(reach));
    }

    pub fn reach(&self) -> Option<ConnectOutcome> {
        self.reach.borrow().clone()
    }

    /// Waits for the outcome of the first try.
    pub async fn tried(&self) {
        _ = self.reach.subscribe().wait_for(Option::is_some).await;
    }

    /// For a sender that hears no answer.
    pub async fn pass_on(&self, payload: Result<Bytes, RowError>) {
        for inlet in self.inlets() {
            inlet.put(payload.clone(), None).await;
        }
    }

    /// Whether there is a stream, and all have taken the message.
    pub async fn hand_over(&self, payload: Bytes) -> bool {
        let mut receipts = Vec::new();
        for inlet in self.inlets() {
            let (taken, progress) = oneshot::channel();
            inlet.put(Ok(payload.clone()), Some(taken)).await;
            receipts.push(progress);
        }
        !receipts.is_empty() && futures_util::future::try_join_all(receipts).await.is_ok()
    }

    fn inlets(&self) -> smallvec::SmallVec<[Inlet; 2]> {
        self.memberships.lock().iter().filter_map(|(_, inlet)| inlet.clone()).collect()
    }
}

fn tell(connectivity: &Connectivity, reach: &ConnectOutcome) {
    match reach {
        Ok(()) => connectivity.up(),
        Err(reason) => connectivity.down(reason),
    }
}
