//! Keeps a busy rule from holding up the threads that serve sockets and other rules.
//!
//! A short round runs where it is, since moving costs more than it does. A round that is likely to be long first hands
//! its thread's other tasks to a new thread, and the operating system then shares the cores between them.
//!
//! Invariant: on a runtime of one thread, as in `brooklet test`, nothing here depends on how long work takes.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use brooklet_plan::operator::Stopwatch;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How long a rule keeps a thread, in short rounds, before other tasks get a turn.
const TIME_SLICE: Duration = Duration::from_micros(250);
const LONG_ROUND: Duration = Duration::from_millis(1);
/// A round of costly rows ends after this, so that the rule can be stopped or paused.
const MAX_ROUND: Duration = Duration::from_millis(10);
/// After a long round, so many must be short before the next is expected to be.
const ROUNDS_OF_DOUBT: u8 = 4;
const LONG_ROUNDS_PER_CORE: usize = 8;

/// Bounds the threads that long rounds take, however many rules there are.
static THREADS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Semaphore::new(LONG_ROUNDS_PER_CORE * cores)
});

/// What one rule's recent rounds have taken.
pub struct Pace {
    has_threads: bool,
    /// Since the rule last yielded.
    busy: Duration,
    rounds_of_doubt: u8,
}

/// Where one round is to run.
pub enum Placement {
    InPlace,
    Aside { _thread: SemaphorePermit<'static> },
}

impl Pace {
    pub fn new() -> Self {
        Self { has_threads: has_threads(), busy: Duration::ZERO, rounds_of_doubt: 0 }
    }

    pub fn has_been_slow(&self) -> bool {
        self.rounds_of_doubt > 0
    }

    /// For a round that is likely to be long. Cancel-safe.
    pub async fn place_aside(&self) -> Placement {
        if !self.has_threads {
            return Placement::InPlace;
        }
        THREADS.acquire().await.map_or(Placement::InPlace, |_thread| Placement::Aside { _thread })
    }

    pub fn is_round_over(&self, started: Instant) -> bool {
        self.has_threads && started.elapsed() > MAX_ROUND
    }

    pub fn note_round(&mut self, took: Duration) {
        self.busy += took;
        self.rounds_of_doubt = if took > LONG_ROUND { ROUNDS_OF_DOUBT } else { self.rounds_of_doubt.saturating_sub(1) };
    }

    /// For a rule that has more to do at once.
    pub async fn give_way(&mut self) {
        if self.busy > TIME_SLICE || !self.has_threads {
            self.busy = Duration::ZERO;
            tokio::task::yield_now().await;
        }
    }
}

impl Placement {
    #[inline]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::InPlace => work(),
            Self::Aside { _thread } => tokio::task::block_in_place(work),
        }
    }
}

/// By which a long join pauses.
pub fn stopwatch() -> Option<Stopwatch> {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let stopwatch: Stopwatch = || ORIGIN.elapsed();
    has_threads().then_some(stopwatch)
}

fn has_threads() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Runs work that takes long, and cannot move to another task, where it holds up no other task.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    if has_threads() { tokio::task::block_in_place(work) } else { work() }
}

/// A lock that a rule holds through its rounds. Whoever has to wait for a long one holds up no other task.
pub struct RoundLock<T>(Mutex<T>);

impl<T> RoundLock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock_for(LONG_ROUND).unwrap_or_else(|| aside(|| self.0.lock()))
    }
}
