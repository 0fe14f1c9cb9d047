//! Checks that a rule's `warmUp` can be honoured.

use brooklet_core::diagnostic::Diagnostic;
use brooklet_plan::{HistoryOption, Plan, RelationKind};

use super::RuleOptions;
use crate::planner::Planner;
use crate::planner::connectors::{SourceKind, SourcePlan};

const OPTION: &str = "options.warmUp";

/// What is wrong with the rule's `warmUp`. An error is something that it asks for and cannot get.
pub(super) fn review(
    planner: &Planner,
    plan: &Plan,
    sources: &[SourcePlan],
    options: &RuleOptions,
    is_temp: bool,
) -> Option<Diagnostic> {
    options.warm_up?;
    if options.is_opted_out || is_temp {
        let cause = if is_temp { "a temporary rule" } else { "a rule with `qos` 0" };
        return Some(Diagnostic::about(
            OPTION,
            format!("`warmUp` needs history, of which {cause} has none; remove one of them"),
        ));
    }
    if !plan.pipeline.is_stateful() {
        let warning = "`warmUp` has no effect: the rule keeps nothing from one row to the next";
        return Some(Diagnostic::about(OPTION, warning).into_warning());
    }
    let (unrecorded, _) = plan.inputs.iter().map(|input| &input.relation).zip(sources).find(|(stream, source)| {
        let is_fed = matches!(source.kind, SourceKind::Memory(_)) && stream.options.history == HistoryOption::Unset;
        let is_kept = !plan.own_streams.contains(&stream.name) && (is_fed || planner.history().records(stream, source));
        stream.kind == RelationKind::Stream && !is_kept
    })?;
    let warning = format!("`warmUp` reads nothing of `{}`, whose rows are not recorded in history", unrecorded.name);
    Some(Diagnostic::about(OPTION, warning).into_warning())
}
