//! Where the streams and sinks of one address meet its requests and sockets.
//!
//! Invariant: a message reaches every stream that is seated when it comes, in the order in which its
//! sender sent it, and its sender waits while any of them is full.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use brooklet_core::data::RowError;
use brooklet_table::dictionary::Outage;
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
pub type ConnectOutcome = Result<(), Outage>;

pub struct Hub {
    pub address: Address,
    /// Always locked before `reach` is changed, so that a new link misses no report.
    memberships: Mutex<Vec<(Arc<Connectivity>, Option<Inlet>)>>,
    reach: watch::Sender<Option<ConnectOutcome>>,
    /// The open sockets.
    pub peers: watch::Sender<Vec<Peer>>,
    /// Cancelled once a sink needs to know that its messages were read.
    pub proof_wanted: CancellationToken,
    /// Whether the dialled server has answered a ping on any connection, so that its silence means a stalled link.
    pub answers_pings: AtomicBool,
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
    pub taken: Option<oneshot::Sender<Receipt>>,
    _room: OwnedSemaphorePermit,
}

/// What a stream made of a message.
#[derive(Debug)]
pub enum Receipt {
    Read,
    /// All of it, or a part, cannot be decoded.
    Unreadable {
        fault: RowError,
        rows_taken: usize,
    },
}

impl Inlet {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arrival>) {
        let (queue, arrivals) = mpsc::unbounded_channel();
        (Self { queue, room: Semaphore::new(WAITING_BYTES).into() }, arrivals)
    }

    /// A stream that has closed drops `taken`.
    async fn put(&self, payload: Result<Bytes, RowError>, taken: Option<oneshot::Sender<Receipt>>) {
        let cost = WAITING_BYTES.min(MESSAGE_BYTES + payload.as_ref().map_or(0, Bytes::len));
        if let Ok(room) = self.room.clone().acquire_many_owned(cost as u32).await {
            _ = self.queue.send(Arrival { payload, taken, _room: room });
        }
    }
}

impl Hub {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            memberships: Mutex::default(),
            reach: watch::Sender::default(),
            peers: watch::Sender::default(),
            proof_wanted: CancellationToken::new(),
            answers_pings: AtomicBool::new(false),
            begun: CancellationToken::new(),
            closed: CancellationToken::new(),
        }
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

    /// `None` unless there is a stream, and all have taken the message. It counts as read if any of them could
    /// read it, since they may have different formats.
    pub async fn hand_over(&self, payload: Bytes) -> Option<Receipt> {
        let mut receipts = Vec::new();
        for inlet in self.inlets() {
            let (taken, progress) = oneshot::channel();
            inlet.put(Ok(payload.clone()), Some(taken)).await;
            receipts.push(progress);
        }
        let receipts = futures_util::future::try_join_all(receipts).await.ok()?;
        receipts.into_iter().min_by_key(|receipt| matches!(receipt, Receipt::Unreadable { .. }))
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
