//! What stands in for the engine at each end of a contract: rows `{"n": …}` with ever greater numbers.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use brooklet_core::data::{Batch, EncodedMessage, EncodedMessages, Row, StateWriter, Value};
use brooklet_core::tasks;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    BoxFuture, Connectivity, DeliveryProgress, OpenSource, Outlet, Rejection, Sink, Source, SourceError, Transport,
};

const GARBAGE: &[u8] = b"{not json";
const BATCH_MESSAGES: i64 = 4;
const PAUSE: Duration = Duration::from_millis(2);

/// An open source, whose rows are counted.
pub(super) struct Reader {
    pub connectivity: Arc<Connectivity>,
    counts: Arc<Counts>,
    source: Box<dyn OpenSource>,
}

/// An outlet that is always a little busy.
#[derive(Default)]
struct Counts {
    rows: AtomicI64,
    faults: AtomicI64,
    greatest: AtomicI64,
    numbers: Mutex<Vec<i64>>,
}

impl Outlet for Counts {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        self.faults.fetch_add(batch.faults().len() as i64, Relaxed);
        for event in batch.events() {
            self.rows.fetch_add(1, Relaxed);
            if let Some(n) = event.row.get("n").and_then(Value::as_f64) {
                self.greatest.fetch_max(n as i64, Relaxed);
                self.numbers.lock().push(n as i64);
            }
        }
        Box::pin(sleep(PAUSE / 2))
    }

    fn caught_up(&self) {}

    fn end(&self, outcome: Result<(), SourceError>) {
        panic!("the source has ended: {outcome:?}");
    }
}

impl Reader {
    pub fn open(source: &dyn Source) -> Self {
        let connectivity = Arc::<Connectivity>::default();
        let counts = Arc::<Counts>::default();
        Self { source: source.open(counts.clone(), connectivity.clone(), None), connectivity, counts }
    }

    pub fn rows(&self) -> i64 {
        self.counts.rows.load(Relaxed)
    }

    pub fn faults(&self) -> i64 {
        self.counts.faults.load(Relaxed)
    }

    /// The greatest `n` so far.
    pub fn greatest(&self) -> i64 {
        self.counts.greatest.load(Relaxed)
    }

    /// Each row's `n`, in the order in which they came.
    pub fn numbers(&self) -> Vec<i64> {
        self.counts.numbers.lock().clone()
    }

    pub async fn close(self) {
        self.source.close().await;
        let rows = self.counts.rows.load(Relaxed);
        sleep(PAUSE * 10).await;
        assert_eq!(self.counts.rows.load(Relaxed), rows, "a closed source has sent rows");
    }
}

/// An open sink that is sent one batch after another, and each again until it is taken.
pub(super) struct Writer {
    pub connectivity: Arc<Connectivity>,
    /// Whether some of its payloads are not JSON.
    pub sends_garbage: bool,
    delivered: Arc<AtomicI64>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

/// The task of a [`Writer`].
struct Pump {
    transport: Box<dyn Transport>,
    destination: String,
    stores_rows: bool,
    connectivity: Arc<Connectivity>,
    delivered: Arc<AtomicI64>,
}

impl Writer {
    pub fn open(sink: &dyn Sink) -> Self {
        let connectivity = Arc::<Connectivity>::default();
        let delivered = Arc::<AtomicI64>::default();
        let mut pump = Pump {
            transport: sink.open(connectivity.clone()),
            destination: sink.addressing().destination.unwrap_or_default(),
            stores_rows: sink.stores_rows(),
            connectivity: connectivity.clone(),
            delivered: delivered.clone(),
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tasks::spawn(async move {
            stopped.run_until_cancelled(pump.run()).await;
            pump.transport.close().await;
        });
        Self { connectivity, sends_garbage: !sink.stores_rows(), delivered, stop, task }
    }

    /// The `n` of the last message that was taken.
    pub fn delivered(&self) -> i64 {
        self.delivered.load(Relaxed)
    }

    /// Drops the delivery that is under way, as the engine does.
    pub async fn close(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }
}

impl Pump {
    async fn run(&mut self) {
        loop {
            let last = self.delivered.load(Relaxed);
            let mut messages = EncodedMessages::default();
            for n in last + 1..=last + BATCH_MESSAGES {
                messages.push(EncodedMessage {
                    destination: &self.destination,
                    attributes: "",
                    payload: &self.payload(n),
                });
            }
            let mut progress = DeliveryProgress::default();
            while progress.settled < messages.len() {
                if let Err(reason) = self.transport.deliver(&messages, &mut progress).await {
                    self.connectivity.down(reason);
                    sleep(PAUSE * 10).await;
                }
            }
            // A receiver that reads what it is sent may refuse the garbage, and nothing else.
            let is_garbage = |rejection: &Rejection| messages.get(rejection.index).payload == GARBAGE;
            assert!(progress.rejected.iter().all(is_garbage), "{:?}", progress.rejected);
            self.connectivity.up();
            self.delivered.fetch_add(BATCH_MESSAGES, Relaxed);
            sleep(PAUSE).await;
        }
    }

    fn payload(&self, n: i64) -> Vec<u8> {
        if self.stores_rows {
            let mut into = StateWriter::default();
            into.put(&Row::from_pairs([("n", Value::Int(n))]));
            into.into_bytes()
        } else if n % 3 == 0 {
            GARBAGE.to_vec()
        } else {
            format!(r#"{{"n":{n}}}"#).into_bytes()
        }
    }
}
