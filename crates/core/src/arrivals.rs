//! Counts the messages that this process has read from sockets. The server's runtime goes by their rate in deciding
//! whether to gather them, and says here when it does.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Poll;

static COUNT: AtomicUsize = AtomicUsize::new(0);
static IS_GATHERING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn note(messages: usize) {
    COUNT.fetch_add(messages, Ordering::Relaxed);
}

/// It wraps round, so only a difference means anything.
pub fn count() -> usize {
    COUNT.load(Ordering::Relaxed)
}

pub fn set_gathering(is_gathering: bool) {
    IS_GATHERING.store(is_gathering, Ordering::Relaxed);
}

/// While messages are gathered, lets the other connections that are ready be read before the caller goes on.
///
/// A task that is woken runs next, so each message would otherwise pass through the rules and into a socket by itself.
/// Unlike `yield_now`, this only goes to the back of the queue, and does not have the sockets polled again.
pub async fn let_others_arrive() {
    let mut must_yield = IS_GATHERING.load(Ordering::Relaxed);
    poll_fn(|context| {
        if !std::mem::take(&mut must_yield) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
