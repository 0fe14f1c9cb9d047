//! Counts the messages that this process has read from sockets. The server's runtime goes by their rate in deciding
//! whether to gather them.

use std::sync::atomic::{AtomicUsize, Ordering};

static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn note(messages: usize) {
    COUNT.fetch_add(messages, Ordering::Relaxed);
}

/// It wraps round, so only a difference means anything.
pub fn count() -> usize {
    COUNT.load(Ordering::Relaxed)
}
