//! Whether a query gives the same results when each node has only the rows of its own keys.
//!
//! Invariant: a query over a stream with a `PARTITION_KEY` is refused unless all that it keeps from row
//! to row is kept for each value of that key.

use super::builder::{Builder, Port};
use super::calls::function_of;
use super::clauses::Clauses;
use super::lower::Lowering;
use super::scope::Source;
use super::{PlanError, PlanOptions, RelationKind};
use crate::data::{PARTITION_LEVEL, Share, Text};
use crate::expr::{BinaryOp, Environment, Expr, Function, Role};
use crate::sql::{self, ExprKind, JoinKind, Select, Span, WindowKind};

/// A part of a query that puts several rows together.
struct Gathering<'a> {
    what: String,
    /// It keeps apart the rows that differ in any of these.
    keys: Vec<&'a sql::Expr>,
    /// Has `KEY` where the key belongs.
    remedy: &'static str,
    span: &'a Span,
}

const DOWNSTREAM: &str = "do that in a rule on one node, which reads the results of all";

/// Returns what the query puts together, if it does.
pub fn check(select: &Select, lowering: &Lowering, clauses: &Clauses) -> Result<Option<String>, PlanError> {
    let sources = &lowering.scope.sources;
    let gatherings = gatherings(select, lowering, clauses);
    let joins_streams = sources.iter().filter(|it| it.relation.kind == RelationKind::Stream).count() > 1;
    let first =
        gatherings.first().map(|it| it.what.clone()).or(joins_streams.then(|| "the join of streams".to_owned()));
    let Some((stream, key)) = sources.iter().find_map(|it| Some((&it.relation.name, key_of(it)?))) else {
        return Ok(first);
    };
    let keys = Keys::of(select, lowering)?;
    match gatherings.iter().find(|it| !it.keys.iter().any(|key| keys.is_among(key, &keys.never_null))) {
        None => Ok(first),
        Some(Gathering { what, remedy, span, .. }) => Err(PlanError::at(
            span,
            format!(
                "`{stream}` is partitioned by `{key}`, so each node has the rows of only some keys, but {what} puts \
                 together rows of different keys; {}",
                remedy.replace("KEY", key)
            ),
        )),
    }
}

fn key_of(source: &Source) -> Option<&Text> {
    source.relation.options.partition_key.as_ref()
}

fn gatherings<'a>(select: &'a Select, lowering: &Lowering, clauses: &Clauses) -> Vec<Gathering<'a>> {
    let mut found = Vec::new();
    let mut add = |what: &str, keys: &'a [sql::Expr], remedy, span| {
        found.push(Gathering { what: what.to_owned(), keys: keys.iter().collect(), remedy, span });
    };
    let mut own_partition: &[sql::Expr] = &[];
    if let Some(window @ sql::Window { span, .. }) = &select.window {
        own_partition = &window.partition_by;
        if !matches!(window.kind, WindowKind::Tumbling { .. } | WindowKind::Hopping { .. }) {
            match window.is_streamsql {
                true => add("the window", &select.group_by, "add KEY to GROUP BY", span),
                false => add("the window", own_partition, "write OVER (PARTITION BY KEY) after it", span),
            }
        } else if !(select.group_by.is_empty() && lowering.hidden.aggregates.is_empty()) {
            add("the grouping", &select.group_by, "add KEY to GROUP BY, and total the groups on one node", span);
        }
        if clauses.aggregate_condition.is_some() {
            add("the aggregate in WHERE", own_partition, DOWNSTREAM, span);
        }
        if select.limit.is_some() {
            add("LIMIT", own_partition, DOWNSTREAM, span);
        }
    }
    if let Some(alert) = &select.alert {
        add("the alert", &alert.keys, "write ALERT BY KEY", &alert.span);
    }
    let has_roster = select.alert.as_ref().is_some_and(|alert| alert.is_of_silence());
    for (join, source) in select.joins.iter().zip(&lowering.scope.sources[1..]) {
        let keeps_table = matches!(join.kind, JoinKind::Right | JoinKind::Full);
        if keeps_table && source.relation.kind == RelationKind::ScanTable && !has_roster {
            add("the search for unmatched rows of the table", &[], DOWNSTREAM, &join.source.name.span);
        }
    }
    let mut unvisited = expressions(select);
    while let Some(expr) = unvisited.pop() {
        unvisited.extend(expr.children());
        let ExprKind::Call(call) = &expr.kind else { continue };
        let what = format!("{}()", call.function);
        let (over, remedy) =
            (call.over.as_ref().map_or(&[][..], |it| &it.partition_by), "give it OVER (PARTITION BY KEY)");
        match function_of(call, &expr.span) {
            _ if call.function == "process" => add(&what, &call.arguments, "add KEY to its keys", &expr.span),
            Ok(function) if function.counts_hits() => add(&what, &[], DOWNSTREAM, &expr.span),
            Ok(function) => match function.role() {
                Role::Analytic => add(&what, over, remedy, &expr.span),
                Role::RowNumber if select.window.is_some() && own_partition.is_empty() => {
                    add(&what, over, remedy, &expr.span)
                }
                Role::ChangedColumns => add(&what, &[], "use changed_col() OVER (PARTITION BY KEY)", &expr.span),
                _ => {}
            },
            Err(_) => {}
        }
    }
    found
}

fn expressions(select: &Select) -> Vec<&sql::Expr> {
    let items = select.items.iter().map(|item| &item.expr).chain(select.order_by.iter().map(|key| &key.expr));
    let conditions = select.joins.iter().flat_map(|join| &join.on).chain(&select.condition).chain(&select.having);
    let grouping = select.group_by.iter().chain(select.window.iter().flat_map(sql::Window::expressions));
    items.chain(conditions).chain(grouping).chain(select.alert.iter().flat_map(|alert| alert.expressions())).collect()
}

/// A source's position, and the name of one of its columns.
type Column<'a> = (usize, &'a Text);

/// The columns that hold the partition key, or a value that a join makes equal to it.
struct Keys<'a> {
    select: &'a Select,
    lowering: &'a Lowering,
    all: Vec<Column<'a>>,
    /// An outer join leaves the others null, on every node.
    never_null: Vec<Column<'a>>,
}

impl<'a> Keys<'a> {
    fn of(select: &'a Select, lowering: &'a Lowering) -> Result<Self, PlanError> {
        let (sources, driver) = (&lowering.scope.sources, lowering.scope.driver);
        let is_whole = |it: &&Source| it.relation.kind == RelationKind::Stream && key_of(it).is_none();
        if let Some(Source { relation, label, .. }) = sources.iter().find(is_whole) {
            let message =
                "has no PARTITION_KEY, but is joined with a stream that has; partition both by the join's key";
            return Err(PlanError::at(&label.span, format!("`{}` {message}", relation.name)));
        }
        let own = Vec::from_iter(key_of(&sources[driver]).map(|key| (driver, key)));
        let mut keys = Self { select, lowering, all: own.clone(), never_null: own };
        for (join, position) in select.joins.iter().zip(1..).filter(|(_, position)| *position != driver) {
            let equalities = join.on.iter().flat_map(sql::Expr::conjuncts).filter_map(sql::Expr::as_equality);
            let pairs =
                equalities.flat_map(|[a, b]| [(a, b), (b, a)]).filter(|(known, _)| keys.is_among(known, &keys.all));
            let mut equated: Vec<_> =
                pairs.filter_map(|(_, new)| keys.column(new)).filter(|it| it.0 == position).collect();
            if let Some(key) = key_of(&sources[position]) {
                equated.retain(|(_, column)| *column == key);
                if equated.is_empty() {
                    let message = "rows with different partition keys are on different nodes, and never meet; \
                                   equate the streams' keys in ON, each written with its source";
                    return Err(PlanError::at(&join.source.name.span, message));
                }
            }
            let is_lookup = sources[position].relation.kind == RelationKind::LookupTable;
            match join.kind {
                JoinKind::Inner | JoinKind::Asof => keys.never_null.extend(&equated),
                JoinKind::Right | JoinKind::Full if is_lookup => keys.never_null.extend(&equated),
                JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti => keys.never_null.clone_from(&equated),
                JoinKind::Full => keys.never_null.clear(),
                _ => {}
            }
            keys.all.extend(equated);
        }
        Ok(keys)
    }

    fn is_among(&self, expr: &'a sql::Expr, columns: &[Column<'a>]) -> bool {
        self.column(expr).is_some_and(|column| columns.contains(&column))
    }

    /// Follows one alias, if it only renames a column.
    fn column(&self, expr: &'a sql::Expr) -> Option<Column<'a>> {
        let alias = |expr: &'a sql::Expr| {
            let ExprKind::Name(name) = &expr.kind else { return None };
            let is_it = |item: &&sql::SelectItem| item.alias.as_ref().is_some_and(|alias| alias.text == name);
            let aliased = self.select.items.iter().find(is_it)?.expr.bare();
            (aliased.kind != expr.kind).then_some(aliased)
        };
        let (expr, scope) = (alias(expr.bare()).unwrap_or(expr.bare()), &self.lowering.scope);
        match &expr.kind {
            ExprKind::Name(name) if alias(expr).is_none() => {
                Some((scope.sources.iter().position(|source| source.relation.may_have(name))?, name))
            }
            ExprKind::Member { base, name, dotted: true } => match &base.kind {
                ExprKind::Name(qualifier) => Some((scope.find(qualifier)?, name)),
                _ => None,
            },
            _ => None,
        }
    }
}

/// True for a row whose `key` is this node's.
pub fn is_own(key: Expr, share: Share, environment: &Environment) -> Result<Expr, PlanError> {
    let number = |number: u32| Expr::literal(i64::from(number).into());
    let call = |function| Expr::call(function, vec![key, number(share.count())], environment);
    let partition = Function::find("partition_of").and_then(call).map_err(PlanError::new)?;
    Ok(Expr::binary(BinaryOp::Equal, partition, number(share.index())))
}

/// Makes sure that `source` is read with its key, where this node has only a share of it.
pub fn use_key(source: &mut Source, options: &PlanOptions) {
    if let Some(key) = key_of(source).filter(|_| !options.share.is_whole()).cloned() {
        source.use_column(&key, Vec::new());
    }
}

/// Lets only this node's rows through.
pub fn add_filter(builder: &mut Builder<'_>, source: &Source, port: Port) -> Result<Port, PlanError> {
    let (share, options) = (builder.options().share, &source.relation.options);
    let Some(key) = key_of(source).filter(|_| !share.is_whole()) else { return Ok(port) };
    let mut condition = is_own(Expr::column_of(source.part, key.clone()), share, builder.environment())?;
    // No other node gets these rows, so to drop one would be to lose it.
    let remedy = match options.source_type.as_str() {
        "memory" | "queue" => Some("partition the stream that it comes from by the same key".to_owned()),
        _ if options.datasource.contains(PARTITION_LEVEL) => {
            Some(format!("have the server map its subject by the key, to {} partitions", share.count()))
        }
        _ => None,
    };
    if let Some(remedy) = remedy {
        let reason = format!("by its `{key}`, this row is not of the share {share}; {remedy}");
        condition = Expr::binary(BinaryOp::Or, condition, Expr::failure(Expr::literal(reason.as_str().into())));
    }
    Ok(builder.add_filter("partition", condition, port))
}
