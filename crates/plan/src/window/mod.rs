//! Plans a query that has a window, an aggregate or `GROUP BY`.
//!
//! Where it can, the window folds each row into its group on arrival. A query that needs a window's
//! rows together takes the longer way: the window keeps them, and joins, `WHERE` and grouping follow
//! when it closes. Invariant: both ways give the same rows.

mod call;
mod event_time;
mod spanning;
#[cfg(test)]
mod tests;

use brooklet_core::data::{Column, Part, Value};
use brooklet_expr::Expr;
use brooklet_expr::aggregates::Aggregate;

use self::call::WindowCall;
use self::spanning::SpanningCall;
use super::PlanError;
use super::builder::{Builder, Port, Step};
use super::grouped::{AggregateCall, Grouped, StreamJoin, StreamPort};
use super::logical::WindowValue;
use super::lower::all_of;
use super::state_keys::{Counted, WindowForm};
use crate::operator::aggregate::{Edge, GroupResults, Grouping, ShareAggregates};
use crate::operator::unnest::Unnest;
use crate::operator::watermark::Order;
use crate::operator::window_join::{JoinStep, Merge, WindowJoin};

/// The hidden column that carries a window's end to a grouping that comes later.
const CLOSED_AT: &str = "closed_at";

/// Returns the port of the groups, or of the window's rows where the query does not group them.
pub(super) fn plan(builder: &mut Builder<'_>, mut query: Grouped) -> Result<Port, PlanError> {
    if let Some(window) = &query.window
        && (!query.stream_joins.is_empty() || query.joins_after_window)
        && other_parts(window.expressions(), &query.streams).any(|part| part != Part::HIDDEN)
    {
        let message =
            "this query joins its tables after the window, which so cannot read them; join them in an earlier rule";
        return Err(PlanError::at(&window.span, message));
    }
    let window = query.window.take().map(|window| WindowCall::check(window, builder.options())).transpose()?;
    let spanning = query.aggregates.iter().find(|call| call.function.spans_windows());
    let spanning = spanning.map(|call| SpanningCall { name: call.function.name, span: call.span.clone() });
    let (in_where, others): (Vec<_>, Vec<_>) = query.aggregates.drain(..).partition(|call| call.in_where);
    let has_keys = !query.keys.is_empty() && !query.over_table;
    let mut tail = Tail {
        where_aggregates: compile(in_where)?,
        aggregate_condition: query.aggregate_condition.take(),
        groups: query.one_row_per_group,
        grouping: Grouping {
            condition: query.condition.take(),
            keys: std::mem::take(&mut query.keys),
            aggregates: compile(others)?,
            // With keys it is kept all the same, so that an edit can add them to the select list.
            forgets_first: query.one_row_per_group && query.reads_only_hidden && !has_keys,
            keeps_empty: query.over_table,
            ..Grouping::default()
        },
    };
    if tail.groups && tail.grouping.keys.is_empty() && tail.grouping.aggregates.is_empty() {
        tail.grouping.keys.push(Expr::literal(Value::Null));
    }
    if let Some(spanning) = spanning {
        spanning.check(window.as_ref(), &query, &tail)?;
    }
    match window {
        Some(window) => plan_window(builder, query, window, tail),
        None => {
            let needs_order = tail.depends_on_order() || query.analytic.iter().chain(&query.table_joins).any(has_calls);
            let port = match builder.is_whole {
                true if !needs_order => input(builder, &query.streams, Order::Any)?,
                false if query.over_table => query.streams[0].port,
                _ => input(builder, &query.streams, Order::Sorted)?,
            };
            let port = builder.add_steps(query.analytic, port);
            let port = builder.add_steps(query.table_joins, port);
            Ok(tail.add(builder, None, port))
        }
    }
}

fn plan_window(
    builder: &mut Builder<'_>,
    query: Grouped,
    mut window: WindowCall,
    mut tail: Tail,
) -> Result<Port, PlanError> {
    window.check_fill(&tail.grouping)?;
    let edge = |(value, column)| (if value == WindowValue::Start { Edge::Start } else { Edge::End }, column);
    let mut edges: Vec<(Edge, Column)> = query.window_values.into_iter().map(edge).collect();
    let joins_after = !query.stream_joins.is_empty() || query.joins_after_window;
    let keeps_rows = joins_after
        || tail.reads_any(&Vec::from_iter(edges.iter().map(|(_, column)| column)))
        || tail.needs_whole_result();
    let depends_on_order =
        keeps_rows || tail.depends_on_order() || query.analytic.iter().chain(&query.table_joins).any(has_calls);
    let order = if depends_on_order { Order::Sorted } else { window.order() };
    let (early_joins, late_joins) =
        if joins_after { (Vec::new(), query.table_joins) } else { (query.table_joins, Vec::new()) };
    let follows_unnest = query.analytic.iter().chain(&early_joins).any(|step| step.kind == Unnest::KIND);
    let is_joined = follows_unnest || early_joins.iter().any(|step| step.kind != "analytic");
    let mut form = WindowForm { follows_joins: !joins_after, follows_unnest, follows_where: false, group_width: None };

    let mut port = input(builder, &query.streams, order)?;
    port = builder.add_steps(query.analytic, port);
    // Before the joins where it can be, so that it saves their lookups. Analytic functions must see every row.
    let mut filter = window.take_filter();
    let is_streams = |part: Option<Part>| query.streams.iter().any(|stream| part == Some(stream.part));
    let reads_streams = |filter: &mut Expr| filter.reads().columns.into_iter().all(|(part, _)| is_streams(part));
    if let Some(filter) = filter.take_if(|filter| reads_streams(filter) && !early_joins.iter().any(has_calls)) {
        port = builder.add_filter(Counted::WindowFilter, filter, port);
    }
    port = builder.add_steps(early_joins, port);
    if let Some(filter) = filter {
        port = builder.add_filter(Counted::WindowFilter, filter, port);
    }
    if let Some(condition) = tail.grouping.condition.take_if(|_| window.follows_where(is_joined) && !joins_after) {
        port = builder.add_filter(Counted::Where, condition, port);
        form.follows_where = true;
    }

    if !keeps_rows {
        let keeps_empty = window.keeps_empty(tail.grouping.condition.is_some());
        let unsorted = builder.options().is_event_time && order != Order::Sorted;
        // Other windows keep whole rows, which an edit can then read more of. A row for each event costs too much.
        let used_columns = query.used_columns.filter(|_| window.is_sliding());
        let grouping = Grouping { edges, keeps_empty, unsorted, used_columns, ..tail.grouping };
        return Ok(window.add(builder, grouping, form, is_joined, port));
    }
    // The window's bounds reach a later grouping on its rows.
    tail.grouping.forgets_first &= edges.is_empty();
    edges.push((Edge::End, Column { name: CLOSED_AT.into(), part: Part::HIDDEN }));
    port = window.add(builder, Grouping { edges, ..Grouping::default() }, form, is_joined, port);
    port = add_join(builder, query.stream_joins, port);
    port = builder.add_steps(late_joins, port);
    Ok(tail.add(builder, Some(Expr::hidden(CLOSED_AT)), port))
}

fn has_calls(step: &Step) -> bool {
    step.kind == "analytic" && !step.state.is_empty()
}

/// The parts that the expressions name besides those of the streams: tables, and hidden columns.
fn other_parts<'a>(exprs: impl IntoIterator<Item = &'a Expr>, streams: &[StreamPort]) -> impl Iterator<Item = Part> {
    let parts = exprs.into_iter().flat_map(|expr| expr.reads().columns).filter_map(|(part, _)| part);
    parts.filter(|&part| streams.iter().all(|stream| stream.part != part))
}

/// The streams as one, with a watermark if the rule is in event time.
pub(super) fn input(builder: &mut Builder<'_>, streams: &[StreamPort], order: Order) -> Result<Port, PlanError> {
    let ports: Vec<Port> = streams.iter().map(|stream| stream.port).collect();
    let port = match ports[..] {
        [only] if streams[0].has_event_time => {
            builder.asked_order = Some(order);
            return Ok(only);
        }
        [only] => only,
        _ if streams.iter().any(|stream| stream.has_event_time) => {
            let mut timed = Vec::new();
            for stream in streams {
                timed.push(input(builder, std::slice::from_ref(stream), Order::Any)?);
            }
            return Ok(crate::compose::align_for_join(builder, &timed, order));
        }
        _ => builder.add_stateless("merge", ("Merge", format!("{} streams", ports.len())), Merge::default(), &ports),
    };
    if builder.options().is_event_time { event_time::add(builder, streams, order, port) } else { Ok(port) }
}

fn add_join(builder: &mut Builder<'_>, joins: Vec<StreamJoin>, from: Port) -> Port {
    if joins.is_empty() {
        return from;
    }
    let describe = |join: &StreamJoin| format!("{} on {} hashed keys", join.kind.keyword(), join.on.left_keys.len());
    let info = joins.iter().map(describe).collect::<Vec<_>>().join(", then ");
    let step = |StreamJoin { kind, on, own_columns }| {
        JoinStep::new(kind, on.left_keys, on.right_keys, on.residual).owning(own_columns)
    };
    let join = WindowJoin::new(builder.environment().clone(), joins.into_iter().map(step).collect());
    // A window's rows wait in front of a long join, as they do in front of a lookup.
    let lookup = Some(crate::digest::Digest::of("window join").finish());
    builder.add(Step { lookup, ..Step::new("join", ("Join", info), join) }, &[from])
}

fn compile(calls: Vec<AggregateCall>) -> Result<Vec<(Aggregate, Column)>, PlanError> {
    let compile = |call: AggregateCall| {
        let mut aggregate = Aggregate::new(call.function, call.arguments).map(|it| it.filtered(call.filter));
        if call.is_distinct {
            aggregate = aggregate.and_then(Aggregate::of_distinct_values);
        }
        let aggregate = aggregate.map_err(|error| PlanError::at(&call.span, error.0))?;
        Ok((aggregate, call.column))
    };
    calls.into_iter().map(compile).collect()
}

/// `WHERE` and grouping, as steps over whole results.
struct Tail {
    where_aggregates: Vec<(Aggregate, Column)>,
    aggregate_condition: Option<Expr>,
    /// Whether a group is one row. If not, each row goes on, with the aggregates of its result.
    groups: bool,
    grouping: Grouping,
}

impl Tail {
    fn has_stateful_condition(&self) -> bool {
        self.grouping.condition.as_ref().is_some_and(Expr::is_stateful)
    }

    fn needs_whole_result(&self) -> bool {
        self.aggregate_condition.is_some()
            || self.has_stateful_condition()
            || (!self.groups && !self.grouping.aggregates.is_empty())
    }

    fn depends_on_order(&self) -> bool {
        !self.groups
            || self.grouping.spans_windows()
            || self.grouping.aggregates.iter().any(|(aggregate, _)| aggregate.depends_on_order())
    }

    fn reads_any(&self, edges: &[&Column]) -> bool {
        let arguments = self.grouping.aggregates.iter().flat_map(|(aggregate, _)| aggregate.expressions());
        let expressions = self.grouping.keys.iter().chain(arguments);
        let mut columns = expressions.flat_map(|expr| expr.reads().columns);
        columns.any(|(part, name)| edges.iter().any(|edge| Some(edge.part) == part && edge.name == name))
    }

    fn add(mut self, builder: &mut Builder<'_>, time: Option<Expr>, mut port: Port) -> Port {
        let filters_first = !self.groups || self.has_stateful_condition();
        let follows_window = time.is_some();
        let add = |builder: &mut Builder<'_>, step: Option<Step>, from: Port| {
            let step = step.map(|step| if follows_window { step } else { builder.over_all_rows(step, None) });
            builder.add_steps(step, from)
        };
        let shared = share(builder, self.where_aggregates);
        port = add(builder, shared, port);
        let terms = self.grouping.condition.take().into_iter().chain(self.aggregate_condition);
        match all_of(terms) {
            Some(condition) if filters_first => port = builder.add_filter(Counted::Where, condition, port),
            // Within the grouping, so that a table whose rows all fail still has its count of 0.
            condition => self.grouping.condition = condition,
        }
        if !self.groups {
            let shared = share(builder, self.grouping.aggregates);
            return add(builder, shared, port);
        }
        let info = describe(&self.grouping);
        let operator = GroupResults::new(builder.environment().clone(), self.grouping, time);
        add(builder, Some(Step::new("aggregate", ("Aggregate", info), operator)), port)
    }
}

fn share(builder: &Builder<'_>, aggregates: Vec<(Aggregate, Column)>) -> Option<Step> {
    if aggregates.is_empty() {
        return None;
    }
    let grouping = Grouping { aggregates, ..Grouping::default() };
    let info = format!("{}, on every row", describe(&grouping));
    let operator = ShareAggregates::new(builder.environment().clone(), grouping);
    Some(Step::new("aggregate", ("Aggregate", info), operator))
}

fn describe(grouping: &Grouping) -> String {
    let names: Vec<_> = grouping.aggregates.iter().map(|(aggregate, _)| aggregate.name()).collect();
    match (grouping.keys.len(), names.join(", ")) {
        (0, names) if names.is_empty() => "keeps rows".to_owned(),
        (keys, names) => format!("keys: {keys}, aggregates: [{names}]"),
    }
}
