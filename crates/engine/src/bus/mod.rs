//! How rows reach rules: memory topics, the feeds that fan a source out, and each rule's inbox.
//!
//! Invariant: sending never fails and never waits. It queues the rows at once and hands back
//! [`PendingBackpressure`], which the sender waits on before it sends again. So a sender can be stopped
//! at any moment with nothing lost, and a queue overshoots its bound by one batch per sender at most.

mod backlog;
mod fan_out;
mod inbox;
mod index;
mod recorders;
mod retained;
mod sample;
mod topics;

pub use backlog::Backlog;
pub use fan_out::{FanOut, Reader, Sender, Traffic};
pub use inbox::{BackpressureMode, BlockedOn, Delivery, FullPolicy, Inbox, Item, PendingBackpressure, Spilled};
pub use retained::HadRetained;
pub use sample::{SAMPLE_ROWS, Sample, SampleBudget};
pub use topics::{LIVE_PREFIX, Publication, Topics};

#[cfg(test)]
mod tests;
