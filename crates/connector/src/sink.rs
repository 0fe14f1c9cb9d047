//! What the engine asks of a sink that takes bytes.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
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

    /// Refuses a message that a delivery would reject without asking the receiver. A rule's test, which delivers nothing, calls it.
    fn check(&self, _message: EncodedMessage<'_>) -> Result<(), RowError> {
        Ok(())
    }

    /// The engine marks `connectivity` down when a delivery fails. The transport marks it up, whenever it gets through.
    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport>;
}

/// How far a delivery has got. It is kept up to date, because a delivery can be dropped half-way.
#[derive(Debug, Default)]
pub struct DeliveryProgress {
    /// This many encoded messages from the start are done with: delivered or rejected.
    pub settled: usize,
    /// The settled messages that are themselves at fault, in order. They are set aside, and the rest go on.
    pub rejected: Vec<Rejection>,
    /// What the receiver objected to without saying which message it meant. These are only reported.
    pub complaints: Vec<RowError>,
}

impl DeliveryProgress {
    /// Settles the next message as one that the receiver will never take.
    pub fn reject(&mut self, error: RowError) {
        self.rejected.push(Rejection { index: self.settled, error });
        self.settled += 1;
    }

    /// Settles the next message: as rejected if there is a `refusal`, and otherwise as delivered.
    pub fn settle(&mut self, refusal: Option<RowError>) {
        match refusal {
            Some(error) => self.reject(error),
            None => self.settled += 1,
        }
    }
}

/// A message that is itself at fault, such as one that is too large for its receiver.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Rejection {
    /// The message's position among those given to [`Transport::deliver`].
    pub index: usize,
    pub error: RowError,
}

/// Why the first unsettled message was not delivered, where it is not known to be at fault. The message waits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct DeliveryError {
    pub kind: DeliveryErrorKind,
    pub reason: String,
    /// How long the receiver asked to be left alone.
    pub retry_after: Option<Duration>,
}

/// What a [`DeliveryError`] says about the message that met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryErrorKind {
    /// There is no connection, so the receiver has not seen the message.
    Unreachable,
    /// The receiver is there, and takes nothing for now: a quota, or a full disk. The message is never blamed.
    Busy,
    /// The link connected and this delivery failed. A probe tells whether the message is to blame.
    Failed,
}

impl DeliveryError {
    pub fn unreachable(reason: impl Display) -> Self {
        Self::new(DeliveryErrorKind::Unreachable, reason)
    }

    pub fn busy(reason: impl Display) -> Self {
        Self::new(DeliveryErrorKind::Busy, reason)
    }

    pub fn failed(reason: impl Display) -> Self {
        Self::new(DeliveryErrorKind::Failed, reason)
    }

    pub fn new(kind: DeliveryErrorKind, reason: impl Display) -> Self {
        Self { kind, reason: reason.to_string(), retry_after: None }
    }

    pub fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }
}

pub trait Transport: Send {
    /// Delivers the encoded messages from `progress.settled` on, in order. After an error the engine calls again:
    /// with the same encoded messages and progress, or with others, such as a probe. A transport to a network may
    /// succeed with some still unsettled, so that a long delivery is counted as it goes; it is then called again.
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>>;

    /// Forgets the unsettled messages of the last delivery, which must not be sent any more: they have expired, say.
    /// Only a transport that goes on sending between calls has anything to do.
    fn withdraw(&mut self) {}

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
    fn sync(&self) -> Result<(), StoreError>;

    /// Adds to the checkpoint's own transaction.
    fn write(&self, _transaction: &Transaction<'_>) -> Result<(), StoreError> {
        Ok(())
    }

    fn committed(&self) {}
}
