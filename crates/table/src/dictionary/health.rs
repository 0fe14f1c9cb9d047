//! A dictionary's metrics, and whether its source is up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use brooklet_core::backoff::Backoff;
use brooklet_core::data::{RowError, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Keys answered from what the dictionary held.
    pub hits: u64,
    /// Keys for which the source had to be asked, or that a loaded dictionary lacks.
    pub misses: u64,
    /// Fetches and loads, with those that failed.
    pub queries: u64,
    pub failures: u64,
    pub query_time: Duration,
    pub longest_query: Duration,
    pub last_success: Option<Timestamp>,
    pub outage: Option<RowError>,
    /// The rows that are loaded, or the keys that are cached in memory.
    pub held: usize,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    hits: AtomicU64,
    misses: AtomicU64,
    queries: Mutex<Queries>,
    outage: watch::Sender<Option<RowError>>,
}

#[derive(Debug, Default)]
struct Queries {
    metrics_snapshot: Report,
    failures_in_a_row: u32,
    next_try: Option<Instant>,
}

impl Health {
    #[inline]
    pub fn count(&self, hits: usize, misses: usize) {
        self.hits.fetch_add(hits as u64, Relaxed);
        self.misses.fetch_add(misses as u64, Relaxed);
    }

    pub fn record(&self, started: Instant, now: Timestamp, failure: Option<RowError>) {
        let took = started.elapsed();
        let Queries { metrics_snapshot, failures_in_a_row, next_try } = &mut *self.queries.lock();
        metrics_snapshot.queries += 1;
        metrics_snapshot.query_time += took;
        metrics_snapshot.longest_query = metrics_snapshot.longest_query.max(took);
        if failure.is_some() {
            metrics_snapshot.failures += 1;
            *failures_in_a_row = failures_in_a_row.saturating_add(1);
            *next_try = Some(started + took + BACKOFF.pause_after(*failures_in_a_row));
        } else {
            metrics_snapshot.last_success = Some(now);
            *failures_in_a_row = 0;
            *next_try = None;
        }
        self.outage.send_if_modified(|known| {
            match (&*known, &failure) {
                (None, Some(reason)) => tracing::warn!("{reason}"),
                (Some(reason), None) => tracing::info!("over now: {reason}"),
                _ => {}
            }
            std::mem::replace(known, failure) != *known
        });
    }

    /// The last failure, while it is too early to trouble the source again.
    pub fn resting(&self) -> Option<RowError> {
        let queries = self.queries.lock();
        queries.next_try.filter(|&at| Instant::now() < at).and_then(|_| self.outage.borrow().clone())
    }

    pub async fn rest(&self) {
        let next_try = self.queries.lock().next_try;
        if let Some(at) = next_try {
            tokio::time::sleep_until(at).await;
        }
    }

    /// Lets the next query go at once.
    pub fn end_rest(&self) {
        self.queries.lock().next_try = None;
    }

    pub fn outage(&self) -> watch::Receiver<Option<RowError>> {
        self.outage.subscribe()
    }

    pub fn report(&self, held: usize) -> Report {
        let metrics_snapshot = self.queries.lock().metrics_snapshot.clone();
        let hits = self.hits.load(Relaxed);
        let misses = self.misses.load(Relaxed);
        Report { hits, misses, held, outage: self.outage.borrow().clone(), ..metrics_snapshot }
    }
}
