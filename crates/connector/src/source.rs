//! What the engine asks of a source.
//!
//! A durable rule needs its sources to be rewindable: opened at the offset of a batch, a source
//! sends exactly what came after that batch, until it is told that a checkpoint holds a later one.

use std::error::Error;
use std::sync::Arc;

use brooklet_core::data::Batch;
use brooklet_core::settings::SettingError;
use brooklet_store::{Log, Strictness};
use serde_json::{Map, Value as Json};

use super::{BoxFuture, Connectivity, Sharing};

/// Where a source that can be rewound had got to, in a form of its own.
pub type SourceOffset = Vec<u8>;

/// Why a source has failed for good. It holds the connector's own error.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SourceError(Box<dyn Error + Send + Sync>);

impl SourceError {
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

/// What decides the checkpoints of a source's rules, and the ids of their messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// Another system keeps its messages, numbered and with their times, and is told when a checkpoint has them.
    pub is_log: bool,
    /// What it has given cannot be had again after a crash.
    pub is_not_replayable: bool,
    /// Each message goes to any one of several nodes.
    pub is_load_shared: bool,
}

/// Keeps a source's input while it lives. See [`Source::take_over`].
pub type Takeover = Box<dyn Send + Sync>;

/// A checked source, which has touched nothing yet.
pub trait Source: Send + Sync {
    /// True where messages come unasked.
    fn is_pushed(&self) -> bool;

    fn sharing(&self) -> Sharing {
        if self.is_pushed() { Sharing::Always } else { Sharing::OnRequest }
    }

    /// True where `interval` is left to the engine, which then keeps only the last row of each period.
    fn can_be_sampled(&self) -> bool {
        self.is_pushed()
    }

    /// True where the rows stay to be read again, as in a file, so that history need not keep them.
    fn keeps_its_rows(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The filters that this reads from the built-in broker, which can close a cycle of rules.
    fn broker_filters(&self) -> &[String] {
        &[]
    }

    /// The offset for a position that a user describes.
    fn offset_at(&self, _position: &Map<String, Json>) -> Result<SourceOffset, SettingError> {
        Err(SettingError::new("this source has no position that can be set"))
    }

    /// Starts reading, from `offset` if there is one. A system that is down is waited for.
    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource>;

    /// As [`Source::open`], for durable rules: rows go to [`Outlet::send_marked`]. `name` is the same
    /// from boot to boot, and no two open sources have it. Without an offset, whatever is logged
    /// under that name is sent. A failure is the link's to report, or the outlet's `end`.
    fn open_durable(
        &self,
        _name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.open(outlet, connectivity, offset)
    }

    /// For a durable source that is to replace the one which is open under `name`. That one takes no more input, and
    /// what comes from now on is logged for this one, until it has opened and the result is dropped.
    ///
    /// A source whose system keeps its input meanwhile, or whose senders try again, need do nothing.
    fn take_over(&self, _name: &str) -> Option<Takeover> {
        None
    }
}

/// A source that is reading.
pub trait OpenSource: Send + Sync {
    /// Sends a reader that joins late what it would have had at the start (retained messages), and
    /// sends the other readers nothing. Returns at once.
    fn send_retained(&self, _late_subscriber: Arc<dyn Outlet>) {}

    /// The fingerprints of the retained messages that its readers have had, and that a reader would be sent if it
    /// joined now. A rule that stops saves them. It takes a second at most.
    fn retained(&self) -> BoxFuture<'static, Vec<u64>> {
        Box::pin(std::future::ready(Vec::new()))
    }

    /// A checkpoint holds `offset`, so what came up to it will never be asked for again. Returns at once.
    fn committed(&self, _offset: &SourceOffset) {}

    /// Waits until the source has sent all that it has taken in by now, so that a reader can leave without missing any.
    fn flush(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Takes no more input, sends what it had already taken, and ends its tasks.
    fn close(self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>>;
}

/// Where a source's rows go.
pub trait Outlet: Send + Sync {
    /// Waits while a reader is busy, so it must not be dropped half-way. Each row is a result of
    /// its own, and a message that cannot be decoded is a fault in its place.
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()>;

    /// As [`Outlet::send`], and in the same step moves the source's position to just after `batch`.
    fn send_marked(&self, batch: Batch, _after: SourceOffset) -> BoxFuture<'_, ()> {
        self.send(batch)
    }

    /// For a source that opens without an offset, and whose start depends on the moment: gives it its
    /// position before it sends anything.
    fn starts_at(&self, _offset: SourceOffset) {}

    /// Says that the source's offsets are positions in `log`. Checkpoints then sync that first, so the source may send
    /// rows before they are synced.
    fn logs_to(&self, _log: &Log) {}

    /// Whether a rule with `qos` 1 or 2 reads the source. Only then does input wait for a disk that fails, and only then
    /// is it kept while the source is closed.
    fn strictness(&self) -> Strictness {
        Strictness::strict()
    }

    /// Whether a reader has lost its state, and so wants even the retained messages that the source sent before.
    fn wants_all_retained(&self) -> bool {
        false
    }

    /// Asks for a checkpoint now, because the source holds much that one would free.
    fn ask_for_checkpoint(&self) {}

    /// For a source that is closing, and so will not be told: runs `work` once a checkpoint holds all that it sent.
    fn after_checkpoint(&self, _work: BoxFuture<'static, ()>) {}

    /// For a source that is closing: runs `work` once no rule has its position any more, unless the process ends first.
    fn when_forgotten(&self, _work: BoxFuture<'static, ()>) {}

    /// Nothing that comes later will be missed: the subscription stands, what the file or log held has
    /// been sent, or the system is down. Calls after the first do nothing.
    fn caught_up(&self);

    /// The input is finished, or has failed for good.
    fn end(&self, outcome: Result<(), SourceError>);
}
