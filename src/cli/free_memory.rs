//! Gives freed memory back to the system once a burst of work is over.
//!
//! The allocator has a heap for each thread, and tidies one only while its thread allocates. Left alone, an idle server
//! would keep all that its last burst has freed.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// How long a thread for blocking work waits for more. It outlasts the second between checkpoints.
pub const IDLE_THREAD_TIMEOUT: Duration = Duration::from_millis(1500);

/// How often all threads have been asked to release their memory.
static REQUESTS: AtomicUsize = AtomicUsize::new(0);

/// Releases what the calling thread has freed.
pub fn release() {
    mimalloc::collect(true);
}

/// Releases what the calling thread has freed, and asks the runtime's workers to do the same.
pub fn release_everywhere() {
    release();
    REQUESTS.fetch_add(1, Ordering::Relaxed);
}

/// For a worker that has run out of work.
pub fn release_if_asked() {
    thread_local! {
        static ANSWERED: Cell<usize> = const { Cell::new(0) };
    }
    let requests = REQUESTS.load(Ordering::Relaxed);
    if ANSWERED.replace(requests) != requests {
        release();
    }
}
