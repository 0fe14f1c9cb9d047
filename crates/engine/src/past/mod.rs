//! Asking about the past: queries over history, and filling a rule's state from it.
//!
//! Invariant: nothing here sends a message or holds a source up. The reading is done on threads of its own, which take
//! turns so that a core is left for the live rules.

mod answer;
mod keeper;
mod period;
mod query;
mod scan_table;
mod tape;
mod turns;
pub(crate) mod warm_up;

pub(crate) use answer::AnswerLimit;
pub use answer::{Answer, Update, describe_failure};
pub use keeper::reads_restricted_results;
pub use period::{Period, TimeError, parse_time, show_time};
pub(crate) use query::MAX_QUERIES;
pub use query::{HistoryQuery, HistoryRequest, QUERY_OPTIONS};
pub use scan_table::load_scan_table;
pub use tape::Progress;
pub use turns::on_a_spare_core;

/// Blocking. Sees a dictionary's fetch to its end, for a [`brooklet_plan::Playback`].
pub use crate::tables::finish_fetch as wait_for_fetch;
