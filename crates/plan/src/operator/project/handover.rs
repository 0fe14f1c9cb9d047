//! What a select list does otherwise where another query reads it.

use brooklet_core::data::{EventRef, Timestamp};
use brooklet_expr::{Context, Expr};

/// How rows are handed to a reader. The default is how they are handed to the sinks.
#[derive(Default)]
pub struct Handover {
    pub keeps_watermarks: bool,
    /// Whether each row becomes a result of its own. An empty result is then nothing.
    pub splits_results: bool,
    pub time: Option<ResultTime>,
}

/// The time that a window's rows have for whatever reads them.
pub struct ResultTime {
    pub window_end: Expr,
    /// In milliseconds.
    pub before_end: i64,
}

impl ResultTime {
    pub(super) fn of(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Timestamp {
        let end = self.window_end.value(event, cx).ok().and_then(|end| end.as_i64());
        end.map_or(event.envelope.time, |end| end - self.before_end)
    }
}
