//! What the delivery policy asks of whoever keeps a sink's messages.

use brooklet_core::data::RowError;

use super::{TimedMessage, TimedMessages};

/// A message cannot be taken just now, so it stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no room")]
pub struct NoRoom;

/// The oldest messages of a destination that waits by itself.
#[derive(Default)]
pub struct Parked {
    pub messages: TimedMessages,
    /// One for each message, by which [`Storage::unpark`] knows it.
    pub ids: Vec<u64>,
}

/// Where a sink's messages wait, and where those that are done with are counted. No method waits.
pub trait Storage {
    /// Takes the oldest messages out of the backlog.
    fn pop(&mut self) -> Option<TimedMessages>;

    /// Gives back what the last [`Storage::pop`] took.
    fn push_front(&mut self, messages: TimedMessages);

    /// All that has been popped is delivered, or is kept elsewhere.
    fn release(&mut self);

    /// Keeps a message behind the other parked ones of its destination.
    fn park(&mut self, message: TimedMessage<'_>) -> Result<(), NoRoom>;

    /// The first of a destination's parked messages, which stay parked. `None` where they cannot be read just now.
    fn parked(&mut self, destination: &str) -> Option<Parked>;

    fn unpark(&mut self, destination: &str, ids: &[u64]);

    /// Keeps a message that is itself at fault.
    fn set_aside(&mut self, message: TimedMessage<'_>, error: &RowError) -> Result<(), NoRoom>;

    fn note_sent(&mut self, messages: usize);

    fn note_expired(&mut self, message: TimedMessage<'_>);

    /// The receiver has objected, and has not said to which message.
    fn note_complaints(&mut self, complaints: &[RowError]);
}
