//! The one delivery policy of all sinks. A connector only says what each answer of its receiver is.
//!
//! | answer | what happens |
//! |---|---|
//! | delivered | The message is counted as sent |
//! | a [`Rejection`](crate::Rejection) | The message is set aside, and the rest go on |
//! | a [`DeliveryError`](crate::DeliveryError) | Everything waits, or in a templated sink everything for that destination |
//!
//! After three failures on a link that connects, a later message is tried as a probe. If that is taken and the first
//! still fails, the first is set aside.
//!
//! Invariant: a message is given up only if it alone is at fault, or has expired. Each destination gets its messages
//! in order, but for probes.

mod attempt;
mod expiry;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod in_memory;
mod messages;
mod policy;
mod rate;
mod retry;
mod settings;
mod storage;
#[cfg(test)]
mod tests;
mod waiting;

pub use attempt::{Attempt, Outcome};
pub use expiry::Expiry;
pub use messages::{TimedMessage, TimedMessages, UNKNOWN_ARRIVAL};
pub use policy::{Policy, Step};
pub use settings::{DeliverySettings, Destinations};
pub use storage::{NoRoom, Parked, Storage};
pub use waiting::Waiting;
