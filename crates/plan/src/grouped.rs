//! What the planner hands to `window`: the part of a query from its streams to its groups.
//!
//! Names and aliases are resolved. Each aggregate call has become a hidden column, which the
//! grouped rows must carry.

use std::sync::Arc;

use brooklet_core::data::{Column, Part, Text};
use brooklet_expr::{Expr, Function};
use brooklet_sql::{JoinKind, Span, Window};

use super::Relation;
use super::builder::{Port, Step};
use super::logical::WindowValue;
use crate::operator::table_join::JoinCondition;

pub(super) struct Grouped {
    /// The stream that drives the rule, then each joined stream.
    pub streams: Vec<StreamPort>,
    /// One for each stream but the first.
    pub stream_joins: Vec<StreamJoin>,
    /// These go after the watermark and before the window.
    pub analytic: Vec<Step>,
    /// These go before anything that evaluates `condition`, `keys` or an aggregate. An inner join
    /// passes its misses on, marked, and `condition` rejects them.
    pub table_joins: Vec<Step>,
    /// Whether a join needs a window's rows as one result, to find the table's unmatched rows.
    pub joins_after_window: bool,
    pub window: Option<Window<Expr>>,
    /// The terms of `WHERE` that read neither an aggregate nor the window's bounds.
    pub condition: Option<Expr>,
    /// The other terms.
    pub aggregate_condition: Option<Expr>,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<AggregateCall>,
    pub window_values: Vec<(WindowValue, Column)>,
    /// If false, every row of a window goes on, with the aggregates of the whole window.
    pub one_row_per_group: bool,
    /// Whether nothing later reads a group's first row.
    pub reads_only_hidden: bool,
    /// The only columns that the query reads, where it has one source and names them all.
    pub used_columns: Option<Vec<Text>>,
    /// A query over a table: no window, and all the rows as one result.
    pub over_table: bool,
}

/// Conformed rows, whose columns are tagged with `part`.
pub(super) struct StreamPort {
    pub port: Port,
    pub part: Part,
    pub relation: Arc<Relation>,
    /// Whether a join or an inner query has already put its rows into event time.
    pub has_event_time: bool,
}

pub(super) struct StreamJoin {
    pub kind: JoinKind,
    pub on: JoinCondition,
    /// The hidden columns that are computed from the joined stream alone.
    pub own_columns: Vec<Text>,
}

pub(super) struct AggregateCall {
    pub function: &'static Function,
    pub arguments: Vec<Expr>,
    /// The condition of its `FILTER`.
    pub filter: Option<Expr>,
    pub is_distinct: bool,
    pub column: Column,
    /// Whether `aggregate_condition` reads it.
    pub in_where: bool,
    pub span: Span,
}
