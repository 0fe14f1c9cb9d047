//! What the engine asks of a source.

use std::sync::Arc;

use super::{BoxFuture, Link};
use crate::data::Batch;

/// Where a source that can be rewound had got to, in a form of its own.
pub type Bookmark = Vec<u8>;

pub trait Source: Send + Sync {
    /// True where messages come unasked. Such a source is opened once, for all the rules that read it.
    fn is_pushed(&self) -> bool;

    /// The filters that this reads from the built-in broker, which can close a cycle of rules.
    fn broker_filters(&self) -> &[String] {
        &[]
    }

    /// Starts reading, from `bookmark` if there is one. A system that is down is waited for.
    fn open(&self, outlet: Arc<dyn Outlet>, link: Arc<Link>, bookmark: Option<Bookmark>) -> Box<dyn OpenSource>;
}

pub trait OpenSource: Send + Sync {
    /// Sends a reader that joins late what it would have had at the start (retained messages), and
    /// sends the other readers nothing. Returns at once.
    fn greet(&self, _newcomer: Arc<dyn Outlet>) {}

    /// Takes no more input, sends what it had already taken, and ends its tasks.
    fn close(self: Box<Self>) -> BoxFuture<'static, Option<Bookmark>>;
}

/// Where a source's rows go.
pub trait Outlet: Send + Sync {
    /// Waits while a reader is busy, so it must not be dropped half-way. Each row is a result of
    /// its own, and a message that cannot be decoded is a fault in its place.
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()>;

    /// Nothing that comes later will be missed: the subscription stands, what the file held has
    /// been sent, or the system is down. Calls after the first do nothing.
    fn caught_up(&self);

    /// The input is finished, or has failed for good.
    fn end(&self, outcome: Result<(), String>);
}
