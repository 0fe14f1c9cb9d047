//! Plans a query over history, such as `SELECT … FROM table(readings)`.
//!
//! It is planned as a rule is, and a [`Playback`](crate::Playback) runs it on the recorded times. One thing differs: a
//! query that starts from `table()` is *whole*, so its aggregates, `ORDER BY`, `DISTINCT` and `LIMIT` cover all its rows.
//!
//! Invariant: a view that reads a stream is not whole. It gives over history just what it gives live.

mod bounds;
mod conditions;
mod event_times;

use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::{Text, Timestamp};
use brooklet_expr::{Function, SharedFunction};
use brooklet_sql::{Calendar, Expr, ExprKind, Select, Window, WindowKind, results_rule};
use brooklet_table::Lookup;

pub use self::bounds::Bounds;
pub(crate) use self::conditions::Comparison;
pub use self::event_times::EventTimes;
use crate::scope::Scope;
use crate::select::Purpose;
use crate::{Catalog, Plan, PlanError, PlanOptions, Relation, RelationKind, compose};

/// The functions that keep no state of their own, and yet answer otherwise in event time.
const FUNCTIONS_OF_TIME: [&str; 4] = ["event_time", "first_value", "last_value", "collect"];

/// What a query over history says about time. The planner settles what it leaves open.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// What `now()` gives.
    pub asked_at: Timestamp,
    /// `None` for event time wherever the streams have a `TIMESTAMP` and time matters.
    pub is_event_time: Option<bool>,
    /// Whether the tolerance will cover every row, so that no key needs a watermark of its own.
    pub awaits_late_rows: bool,
}

/// A planned query over history.
pub struct HistoryPlan {
    pub plan: Plan,
    /// Whether it reads the streams' own times, and so drops the rows that are later than its tolerance.
    pub may_drop_late_rows: bool,
}

/// Whether the query starts from the history of a stream, or from the results of a rule.
pub fn reads_history(select: &Select, catalog: &dyn Catalog) -> bool {
    let mut visited = Vec::new();
    let mut source = select.outside_sources()[0].source.clone();
    let mut is_bounded = false;
    while !visited.contains(&source.name.text) {
        is_bounded |= source.is_bounded;
        let Some(relation) = catalog.relation(&source.name.text) else {
            return results_rule(&source.name.text).is_some();
        };
        let Some(view) = &relation.view else { return is_bounded && relation.kind == RelationKind::Stream };
        visited.push(source.name.text);
        source = view.select.outside_sources()[0].source.clone();
    }
    false
}

/// Has each `FROM name` of the query mean `FROM table(name)`.
pub fn bound_sources(select: &mut Select) {
    select.from.is_bounded |= select.from.branches.is_empty();
    let named = select.named_queries.iter_mut().map(|named| &mut named.select);
    let joined = select.joins.iter_mut().flat_map(|join| &mut join.source.branches);
    named.chain(&mut select.from.branches).chain(joined).for_each(bound_sources);
}

/// Plans a query for which [`reads_history`] holds.
pub fn plan_history(
    select: &Select,
    catalog: &dyn Catalog,
    options: &PlanOptions,
    timing: Timing,
) -> Result<HistoryPlan, PlanError> {
    let catalog = WithHistory { catalog, keeps_watermark_keys: !timing.awaits_late_rows };
    let plan_in = |is_event_time: bool| {
        let options = PlanOptions { is_event_time, asked_at: Some(timing.asked_at), ..options.clone() };
        let mut plan = compose::lay_out(select, &catalog, &options, Purpose::Rule)?.into_plan();
        if plan.pipeline.is_stateful() {
            plan.inputs.iter_mut().for_each(|input| input.bounds.keep_only_times());
        }
        let sets_times = |kind: &str| kind == "watermark" || (kind == "join" && plan.inputs.len() > 1);
        let may_drop_late_rows = plan.pipeline.stages().any(|stage| sets_times(stage.kind));
        Ok::<_, PlanError>(HistoryPlan { plan, may_drop_late_rows })
    };
    if let Some(is_event_time) = timing.is_event_time {
        return plan_in(is_event_time);
    }
    match plan_in(false) {
        Ok(by_arrival) if !prefers_event_time(select, &by_arrival.plan) => Ok(by_arrival),
        by_arrival => plan_in(true).or(by_arrival),
    }
}

fn prefers_event_time(select: &Select, plan: &Plan) -> bool {
    let mut streams = plan.inputs.iter().map(|input| &input.relation).filter(|it| it.kind == RelationKind::Stream);
    let mut queries = plan.queries.iter().map(|query| &*query.select).chain([select]);
    let reads_time =
        |query: &Select| calls_in(query).iter().any(|(function, _)| FUNCTIONS_OF_TIME.contains(&function.name));
    streams.all(|stream| stream.options.timestamp.is_some()) && (plan.pipeline.is_stateful() || queries.any(reads_time))
}

/// Whether the query treats all of its rows as one result.
pub(crate) fn is_whole(select: &Select, scope: &Scope, options: &PlanOptions) -> bool {
    let mut inner_queries = scope.sources.iter().filter_map(|source| source.relation.derived.as_ref());
    options.asked_at.is_some() && (select.from.is_bounded || inner_queries.any(|inner| inner.is_whole))
}

/// The query with one window over all its rows, if it calls `increase`, `duration` or their like and has no window.
pub fn over_whole_series(select: &Select) -> Option<Select> {
    let calls = spanning_calls(select);
    let (_, call) = calls.first().filter(|_| select.window.is_none())?;
    let window = Window {
        kind: WindowKind::Calendar(Calendar::Recording),
        filter: None,
        when: None,
        partition_by: Vec::new(),
        linear_fill: None,
        is_streamsql: false,
        span: call.span.clone(),
    };
    Some(Select { window: Some(window), ..select.clone() })
}

/// The query's calls of `increase`, `duration` and their like.
pub fn spanning_calls(select: &Select) -> Vec<(&'static Function, &Expr)> {
    let mut calls = calls_in(select);
    calls.retain(|(function, _)| function.spans_windows());
    calls
}

/// The calls of built-in functions in the clauses that any query can have.
fn calls_in(select: &Select) -> Vec<(&'static Function, &Expr)> {
    let items = select.items.iter().map(|item| &item.expr);
    let sort_keys = select.order_by.iter().map(|key| &key.expr);
    let others = select.condition.iter().chain(&select.group_by).chain(&select.having);
    let mut unvisited: Vec<_> = items.chain(sort_keys).chain(others).collect();
    let mut calls = Vec::new();
    while let Some(expr) = unvisited.pop() {
        if let ExprKind::Call(call) = &expr.kind
            && let Ok(function) = Function::find(&call.function)
        {
            calls.push((function, expr));
        }
        unvisited.extend(expr.children());
    }
    calls
}

/// A catalog in which streams have a past, and the results of each rule are a stream.
pub(crate) struct WithHistory<'a> {
    pub catalog: &'a dyn Catalog,
    pub keeps_watermark_keys: bool,
}

impl Catalog for WithHistory<'_> {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        if results_rule(name).is_some() {
            return Some(Arc::new(Relation::implied(name, RelationKind::Stream)));
        }
        let mut relation = self.catalog.relation(name)?;
        if relation.kind == RelationKind::Stream {
            // A node answers from all that it has recorded, whichever keys are its own.
            let options = &mut Arc::make_mut(&mut relation).options;
            options.partition_key = None;
            options.watermark_key.take_if(|_| !self.keeps_watermark_keys);
        }
        Some(relation)
    }

    fn names(&self) -> Vec<String> {
        self.catalog.names()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.catalog.lookup(table, columns)
    }

    fn snapshot(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.catalog.snapshot(table, columns)
    }

    fn function(&self, name: &str) -> Option<SharedFunction> {
        self.catalog.function(name)
    }

    fn schemas(&self) -> Schemas {
        self.catalog.schemas()
    }

    fn has_history(&self) -> bool {
        true
    }
}
