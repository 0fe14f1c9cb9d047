//! The one delivery policy of all sinks.

mod waiting;

pub use waiting::Waiting;
