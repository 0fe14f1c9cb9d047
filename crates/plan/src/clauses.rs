//! The clauses of a `SELECT`, lowered.

use brooklet_expr::Expr;
use brooklet_sql::{JoinKind, Window, WindowKind};

use super::alert::AlertPlan;
use super::builder::Step;
use super::emit::EmitPlan;
use super::joins::{Join, lower_joins};
use super::logical::{LogicalPlan, Phase};
use super::lower::{Lowering, all_of};
use super::select_list::SelectList;
use super::view::View;
use super::waits::Waits;
use super::{PlanError, PlanOptions, process};
use crate::operator::order::SortKey;

pub struct Clauses {
    pub list: SelectList,
    /// The call of a process function, which comes last.
    pub process: Option<Step>,
    pub joins: Vec<Join>,
    pub window: Option<Window<Expr>>,
    /// The terms of `WHERE` that are judged row by row.
    pub condition: Option<Expr>,
    /// Those that read an aggregate or the window's bounds.
    pub aggregate_condition: Option<Expr>,
    /// Those that read the elements of an array which the grouping makes.
    pub element_condition: Option<Expr>,
    pub alert: Option<AlertPlan>,
    pub keys: Vec<Expr>,
    pub having: Option<Expr>,
    pub order_by: Vec<SortKey>,
    pub emit: Option<EmitPlan>,
    pub waits: Waits,
    pub one_row_per_group: bool,
    /// Whether anything after the grouping reads a group's first row.
    pub reads_row: bool,
}

impl Clauses {
    pub fn lower<'a>(
        lowering: &mut Lowering<'a>,
        plan: &'a LogicalPlan<'a>,
        options: &PlanOptions,
    ) -> Result<Self, PlanError> {
        lowering.has_window = plan.window.is_some();
        lowering.retimes_rows = plan.window.is_some() || plan.alert.is_some();
        let mut join_terms = plan.joins.iter().flat_map(|join| &join.terms);
        if join_terms.any(|term| term.facts.reads_element) {
            lowering.unnest_view = View::of_streams(&lowering.scope);
        }
        lowering.define_aliases(&plan.aliases)?;
        let process = plan.process.as_ref().map(|call| process::lower(lowering, call, options)).transpose()?;
        let list = SelectList::lower(lowering, plan, options)?;
        let waits = Waits::lower(lowering, plan)?;
        let joins = lower_joins(lowering, plan)?;

        let mut row_terms = Vec::new();
        let mut aggregate_terms = Vec::new();
        let mut element_terms = Vec::new();
        for term in &plan.condition {
            let lowered = lowering.lower(term)?;
            match lowering.hidden.latest_phase_in([&lowered]) {
                _ if term.facts.phase < Phase::Grouped => row_terms.push(lowered),
                Some(Phase::Grouped) if term.facts.reads_element => element_terms.push(lowered),
                _ => aggregate_terms.push(lowered),
            }
        }
        let alert = AlertPlan::lower(lowering, plan, &joins, &row_terms, options)?;
        let window_view = if window_precedes_joins(lowering, plan) { View::before_window } else { View::whole };
        let window = lowering.in_view(window_view(&lowering.scope), |this| {
            plan.window.as_ref().map(|window| window.try_map(|expr| this.lower(expr))).transpose()
        })?;
        let keys = lowering.lower_all(&plan.group_by)?;
        let having = lowering.lower_all(&plan.having)?.pop();
        let mut order_by = Vec::new();
        for key in &plan.order_by {
            let lowered = lowering.lower(&key.expr)?;
            order_by.push(SortKey { expr: lowering.as_time(&key.expr, lowered), descending: key.descending });
        }
        let emit = EmitPlan::lower(lowering, plan)?;
        Ok(Self {
            one_row_per_group: plan.has_one_row_per_group(),
            reads_row: plan.reads_first_row() || options.send_meta_to_sink,
            condition: all_of(row_terms),
            aggregate_condition: all_of(aggregate_terms),
            element_condition: all_of(element_terms),
            having,
            alert,
            list,
            waits,
            process,
            joins,
            window,
            keys,
            order_by,
            emit,
        })
    }

    /// Whether each event can give as many rows as a table or a window holds.
    pub fn multiplies_events(&self) -> bool {
        let overlaps = self.window.as_ref().is_some_and(|window| match window.kind {
            WindowKind::Sliding { .. } => true,
            WindowKind::Count { size, every } => every.is_some_and(|every| every < size),
            _ => false,
        });
        let is_one_row = self.one_row_per_group && self.keys.is_empty();
        let is_incremental = self.aggregate_condition.is_none() && self.joins.is_empty();
        (overlaps && !(is_one_row && is_incremental)) || self.joins.iter().any(|join| join.on.left_keys.is_empty())
    }
}

/// Whether the joins work on the rows of a closed window: to pair streams, or to find a table's unmatched rows.
fn window_precedes_joins(lowering: &Lowering<'_>, plan: &LogicalPlan<'_>) -> bool {
    let mut table_joins = plan.joins.iter().filter(|join| !lowering.scope.streams().contains(join.source));
    lowering.scope.joins_in_window() || table_joins.any(|join| matches!(join.kind, JoinKind::Right | JoinKind::Full))
}
