//! Where an aggregate that spans windows may stand: in a window that folds each row into its group on arrival.

use brooklet_sql::Span;

use super::Tail;
use super::call::WindowCall;
use crate::PlanError;
use crate::grouped::Grouped;

/// A call of `increase`, `time_weighted_avg`, `integral` or `duration`.
pub(super) struct SpanningCall {
    pub name: &'static str,
    pub span: Span,
}

impl SpanningCall {
    pub fn check(&self, window: Option<&WindowCall>, query: &Grouped, tail: &Tail) -> Result<(), PlanError> {
        let bounds: Vec<_> = query.window_values.iter().map(|(_, column)| column).collect();
        let problem = if query.over_table {
            "follows readings through time, which a table's rows do not have; use it in a rule, or in `brooklet run`"
        } else if !window.is_some_and(WindowCall::tiles_time) {
            "carries its readings from one window to the next, so it needs a TUMBLINGWINDOW or a CALENDARWINDOW in \
             GROUP BY"
        } else if !query.stream_joins.is_empty() || query.joins_after_window {
            "takes each reading as it comes, and this query joins only once a window has closed; join in an earlier rule"
        } else if !tail.groups {
            "gives one value for each group, and this query sends a window's rows; put it in the SELECT list"
        } else if tail.needs_whole_result() || tail.reads_any(&bounds) {
            "takes each reading as it comes, so neither WHERE, GROUP BY nor an aggregate can read an aggregate, a \
             count of hits or the window's bounds; move that to HAVING or the SELECT list"
        } else {
            return Ok(());
        };
        Err(PlanError::at(&self.span, format!("{}() {problem}", self.name)))
    }
}
