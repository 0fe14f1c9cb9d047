//! Whether a query that works on all the rows of a window gets them together, and in time.
//!
//! Invariant: a query is refused if its total, rank or limit would cover only a part of a window's rows, or if it
//! would count a row in a later window than the row's own.

use brooklet_sql::{Span, WindowKind};

use super::PlanError;
use super::compose::Derived;
use super::logical::{self, LogicalPlan, Node};
use super::scope::Scope;

/// Why the rows of one window come in several results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    LinearFill,
    Union,
}

impl Split {
    /// What divides the results that `plan` makes or reads, if anything does.
    pub fn of(plan: &LogicalPlan<'_>, scope: &Scope) -> Option<Self> {
        match &plan.window {
            Some(window) => (window.linear_fill.is_some() && !plan.group_by.is_empty()).then_some(Self::LinearFill),
            None if scope.reads_results() => inner_queries(scope).find_map(|inner| inner.split),
            None => None,
        }
    }

    fn cause(self) -> &'static str {
        match self {
            Self::LinearFill => "FILL LINEAR sends each group when its own reading comes",
            Self::Union => "each query of a UNION ALL sends its windows by itself",
        }
    }
}

/// Whether the rows that `plan` gives may have waited for a reading, long past the end of their window.
pub fn waits_for_readings(plan: &LogicalPlan<'_>, scope: &Scope) -> bool {
    match &plan.window {
        Some(window) => window.linear_fill.is_some(),
        None => inner_queries(scope).any(|inner| inner.waits_for_readings),
    }
}

/// Refuses what breaks the invariant.
pub fn check(plan: &LogicalPlan<'_>, scope: &Scope, is_event_time: bool) -> Result<(), PlanError> {
    if let Some(split) = Split::of(plan, scope).filter(|_| !scope.is_whole)
        && let Some((what, span)) = use_of_whole_result(plan)
    {
        let remedy = "do that in an outer query with a window of its own";
        let message = format!("{}, so {what} would see only a part of a window's rows; {remedy}", split.cause());
        return Err(PlanError::at(span, message));
    }
    if let Some(window) = &plan.window
        && matches!(window.kind, WindowKind::Tumbling { .. } | WindowKind::Hopping { .. } | WindowKind::Calendar(_))
        && !is_event_time
        && inner_queries(scope).any(|inner| inner.waits_for_readings)
    {
        let message = "FILL LINEAR sends a window only at the next reading, so this window, which goes by arrival, \
                       would count it too late; use event time (TIMESTAMP and isEventTime), or remove FILL LINEAR";
        return Err(PlanError::at(&window.span, message));
    }
    Ok(())
}

fn inner_queries(scope: &Scope) -> impl Iterator<Item = &Derived> {
    scope.sources.iter().filter_map(|source| source.relation.derived.as_deref())
}

/// The name and place of the first part of the query that puts the rows of a result together.
fn use_of_whole_result<'a>(plan: &'a LogicalPlan<'a>) -> Option<(&'static str, &'a Span)> {
    let nodes = logical::Expr::nodes(plan.expressions(), &plan.aliases);
    let has_aggregates = nodes.iter().any(|expr| matches!(expr.node, Node::Aggregate { .. }));
    if plan.window.is_none() && (has_aggregates || !plan.group_by.is_empty()) {
        return Some(("the grouping", &plan.syntax.span));
    }
    if let Some(call) = nodes.into_iter().find(|expr| matches!(expr.node, Node::RowNumber { .. })) {
        return Some(("row_number()", call.span()));
    }
    if plan.syntax.limit.is_some() {
        return Some(("LIMIT", &plan.syntax.span));
    }
    plan.syntax.distinct.as_ref().map(|span| ("DISTINCT", span))
}
