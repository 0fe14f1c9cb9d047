//! Asking about the past: queries over history, and filling a rule's state from it.

mod period;

pub use period::{Period, TimeError, parse_time, show_time};

/// Blocking. Sees a dictionary's fetch to its end, for a [`brooklet_plan::Playback`].
pub use crate::tables::finish_fetch as wait_for_fetch;
