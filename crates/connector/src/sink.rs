//! What the engine asks of a sink that takes bytes.

use std::sync::Arc;

use brooklet_core::data::{EncodedMessages, RowError};
use brooklet_store::{StoreError, Transaction};

use super::{BoxFuture, Connectivity};

/// The properties of a sink that may be templates, as the user wrote them.
#[derive(Clone, Debug, Default)]
pub struct Addressing {
    /// The topic or path.
    pub destination: Option<String>,
    pub attributes: Vec<(String, String)>,
}

pub trait Sink: Send + Sync {
    fn addressing(&self) -> Addressing {
        Addressing::default()
    }

    /// True where delivery never waits for a network, so that the rule's own task can do it.
    fn is_local(&self) -> bool;

    /// True where the destination is a topic of the built-in broker, which can close a cycle of rules.
    fn writes_to_broker(&self) -> bool {
        false
    }

    /// True where each encoded message is to hold one row with its types, and not bytes in a format.
    fn stores_rows(&self) -> bool {
        false
    }

    /// True where the receiver drops a message whose id it has seen. The engine makes each encoded message's attributes one.
    fn wants_ids(&self) -> bool {
        false
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport>;
}

/// How far a delivery has got. It is kept up to date, because a delivery can be dropped half-way.
#[derive(Debug, Default)]
pub struct DeliveryProgress {
    /// This many encoded messages from the start are done with: delivered or rejected.
    pub settled: usize,
    /// One for each encoded message that the receiver will never take.
    pub rejected: Vec<RowError>,
}

pub trait Transport: Send {
    /// Delivers the encoded messages from `progress.settled` on, in order. After an error, which says what is
    /// wrong with the link, the engine calls again with the same encoded messages and progress.
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), String>>;

    /// For a sink whose deliveries a crash could still undo. It is asked for once, and outlives `close`.
    fn participant(&self) -> Option<Arc<dyn Participant>> {
        None
    }

    /// Finishes what was delivered (a file's footer, say), and ends the transport's tasks.
    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}

/// A sink's part in each checkpoint: the methods are called in this order, on a thread that may
/// block. After a failure anywhere, the next checkpoint starts again at `snapshot`.
pub trait Participant: Send + Sync {
    /// The durable rules stand still. What has been delivered by now belongs to this checkpoint.
    fn snapshot(&self) {}

    /// Makes that safe from a power cut.
    fn sync(&self) -> Result<(), String>;

    /// Adds to the checkpoint's own transaction.
    fn write(&self, _transaction: &Transaction<'_>) -> Result<(), StoreError> {
        Ok(())
    }

    fn committed(&self) {}
}
