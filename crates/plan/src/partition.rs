//! Whether a query gives the same results when its keys are divided: among nodes, or each into its own event time.
//!
//! Invariant: a query over a stream with a `PARTITION_KEY` or a `WATERMARK_KEY` is refused unless all that it
//! keeps from row to row is kept for each value of that key.

use brooklet_core::data::{Assignment, PARTITION_LEVEL, Text};
use brooklet_expr::{BinaryOp, Environment, Expr, Function, Role};
use brooklet_sql::{self as sql, JoinKind, Span, WindowKind};

use super::builder::{Builder, Port, Step};
use super::compose::PassedKey;
use super::logical::{self, Item, LogicalPlan, Node, Phase};
use super::scope::{Scope, Source};
use super::{PlanError, PlanOptions, RelationKind};
use crate::operator::filter::{Filter, Verdict};

/// A part of a query that puts several rows together.
struct Gathering<'a> {
    what: String,
    /// It keeps apart the rows that differ in any of these.
    keys: Vec<&'a logical::Expr<'a>>,
    /// Has `KEY` where the key belongs, and `LATER` for the place at which all keys come together.
    remedy: &'static str,
    span: &'a Span,
}

const DOWNSTREAM: &str = "do that LATER, which reads the results of all";

/// What keeps the keys of a stream apart.
#[derive(Clone, Copy)]
pub enum Division {
    Nodes,
    EventTimes,
}

impl Division {
    fn key_of(self, source: &Source) -> Option<&Text> {
        match self {
            Self::Nodes => source.relation.options.partition_key.as_ref(),
            Self::EventTimes => source.relation.options.watermark_key.as_ref(),
        }
    }

    /// The key, if `source` is an inner query whose rows are divided by it and do not have it.
    pub fn lost_key(self, source: &Source) -> Option<&Text> {
        let derived = source.relation.derived.as_ref()?;
        let key = match self {
            Self::Nodes => &derived.partition_key,
            Self::EventTimes => &derived.watermark_key,
        };
        if let Some(PassedKey::Lost(key)) = key { Some(key) } else { None }
    }

    /// The column that holds the key.
    fn column_of(self, source: &Source) -> Option<&Text> {
        self.key_of(source).filter(|_| self.lost_key(source).is_none())
    }

    /// The refusal of a part of the query that needs the rows of several keys.
    fn refuse(self, Gathering { what, remedy, span, .. }: &Gathering<'_>, source: &Source, key: &str) -> PlanError {
        let stream = &source.relation.name;
        let (fact, later) = match self {
            Self::Nodes => (
                format!("is partitioned by `{key}`, so each node has the rows of only some keys"),
                "in a rule on one node",
            ),
            Self::EventTimes => {
                (format!("has the WATERMARK_KEY `{key}`, so each key has its own event time"), "in a later rule")
            }
        };
        let needs_lost_key = remedy.contains("KEY") && self.lost_key(source).is_some();
        let mut remedy = remedy.replace("LATER", later).replace("KEY", key);
        if needs_lost_key {
            remedy = format!("select the stream's own `{key}` in `{stream}`, then {remedy}");
        }
        PlanError::at(span, format!("`{stream}` {fact}, but {what} puts together rows of different keys; {remedy}"))
    }

    fn undivided_stream(self) -> &'static str {
        match self {
            Self::Nodes => {
                "has no PARTITION_KEY, but is joined with a stream that has; partition both by the join's key"
            }
            Self::EventTimes => "has no WATERMARK_KEY, but is joined with a stream that has; give both the join's key",
        }
    }

    fn unequal_keys(self) -> &'static str {
        match self {
            Self::Nodes => "rows with different partition keys are on different nodes",
            Self::EventTimes => "rows with different watermark keys are in different windows",
        }
    }
}

/// Returns what the query puts together, if it does.
pub fn check(plan: &LogicalPlan<'_>, scope: &Scope, division: Division) -> Result<Option<String>, PlanError> {
    let sources = &scope.sources;
    let gatherings = gatherings(plan, scope);
    let joins_streams = scope.streams().len() > 1;
    let first =
        gatherings.first().map(|it| it.what.clone()).or(joins_streams.then(|| "the join of streams".to_owned()));
    let Some((source, key)) = sources.iter().find_map(|it| Some((it, division.key_of(it)?))) else {
        return Ok(first);
    };
    let keys = Keys::of(plan, scope, division)?;
    match gatherings.iter().find(|it| !it.keys.iter().any(|key| keys.is_among(key, &keys.never_null))) {
        None => Ok(first),
        Some(gathering) => Err(division.refuse(gathering, source, key)),
    }
}

/// What becomes of the key in the query's output, if its streams have one.
pub fn passed_key(plan: &LogicalPlan<'_>, scope: &Scope, division: Division) -> Result<Option<PassedKey>, PlanError> {
    let Some(key) = scope.sources.iter().find_map(|source| division.key_of(source)) else { return Ok(None) };
    let keys = Keys::of(plan, scope, division)?;
    let is_taken = |column: &Text| {
        plan.items.iter().any(|item| matches!(item, Item::Aliased { name, .. } if name.text == *column))
    };
    let kept = plan.items.iter().find_map(|item| match item {
        Item::Column { name, expr } | Item::Aliased { name, expr } => {
            keys.is_among(expr, &keys.never_null).then(|| name.text.clone())
        }
        Item::Wildcard(row) => {
            let Node::Row { source, except, replaced } = &row.node else { return None };
            let is_covered = |(holder, column): &&Column<'_>| {
                *holder == source.unwrap_or(0)
                    && !except.contains(column)
                    && !replaced.contains(column)
                    && !is_taken(column)
            };
            keys.never_null.iter().find(is_covered).map(|(_, column)| (*column).clone())
        }
        _ => None,
    });
    Ok(Some(kept.map_or_else(|| PassedKey::Lost(key.clone()), PassedKey::Kept)))
}

fn gatherings<'a>(plan: &'a LogicalPlan<'a>, scope: &Scope) -> Vec<Gathering<'a>> {
    let mut found = Vec::new();
    let mut add = |what: &str, keys: &'a [logical::Expr<'a>], remedy, span| {
        found.push(Gathering { what: what.to_owned(), keys: keys.iter().collect(), remedy, span });
    };
    let nodes = logical::Expr::nodes(plan.expressions(), &plan.aliases);
    let mut own_partition: &[logical::Expr<'_>] = &[];
    if let Some(window @ sql::Window { span, .. }) = &plan.window {
        own_partition = &window.partition_by;
        let has_aggregates = nodes.iter().any(|expr| matches!(expr.node, Node::Aggregate { .. }));
        if !matches!(window.kind, WindowKind::Tumbling { .. } | WindowKind::Hopping { .. } | WindowKind::Calendar(_)) {
            match window.is_streamsql {
                true => add("the window", &plan.group_by, "add KEY to GROUP BY", span),
                false => add("the window", own_partition, "write OVER (PARTITION BY KEY) after it", span),
            }
        } else if has_aggregates || !plan.group_by.is_empty() {
            add("the grouping", &plan.group_by, "add KEY to GROUP BY, and total the groups LATER", span);
        }
        if plan.condition.iter().any(|term| term.facts.phase >= Phase::Grouped) {
            add("the aggregate in WHERE", own_partition, DOWNSTREAM, span);
        }
        if plan.syntax.limit.is_some() {
            add("LIMIT", own_partition, DOWNSTREAM, span);
        }
    }
    let has_results = plan.window.is_some() || scope.reads_results();
    if has_results && plan.window.is_none() {
        let span = &plan.syntax.span;
        if !plan.group_by.is_empty() || nodes.iter().any(|expr| matches!(expr.node, Node::Aggregate { .. })) {
            add("the grouping", &plan.group_by, "add KEY to GROUP BY, and total the groups LATER", span);
        }
        if plan.syntax.limit.is_some() {
            add("LIMIT", &[], DOWNSTREAM, span);
        }
    }
    if let Some(alert) = &plan.alert {
        add("the alert", &alert.keys, "write ALERT BY KEY", &alert.syntax.span);
    }
    if let Some(emit) = &plan.emit {
        add("EMIT", &emit.keys, "write EMIT BY KEY", &emit.span);
    }
    for join in &plan.joins {
        let keeps_table = matches!(join.kind, JoinKind::Right | JoinKind::Full);
        if keeps_table && scope.sources[join.source].relation.kind == RelationKind::ScanTable {
            add("the search for unmatched rows of the table", &[], DOWNSTREAM, &join.syntax.source.name.span);
        }
    }
    for item in &plan.items {
        if let Item::Spread(call) = item
            && call.function.role() == Role::ChangedColumns
        {
            add("changed_cols()", &[], "use changed_col() OVER (PARTITION BY KEY)", &call.name.span);
        }
    }
    let over_remedy = "give it OVER (PARTITION BY KEY)";
    for expr in nodes {
        match &expr.node {
            Node::Scalar(function) if function.counts_hits() => {
                add(&format!("{}()", function.name), &[], DOWNSTREAM, expr.span());
            }
            Node::Analytic { function, arguments, has_when } => {
                let keys = &expr.operands[*arguments..expr.operands.len() - usize::from(*has_when)];
                add(&format!("{}()", function.name), keys, over_remedy, expr.span());
            }
            Node::RowNumber { descending } if has_results && own_partition.is_empty() => {
                add("row_number()", &expr.operands[..expr.operands.len() - descending.len()], over_remedy, expr.span());
            }
            _ => {}
        }
    }
    let is_whole_row = |row: &logical::Expr<'_>| matches!(&row.node, Node::Row { except, replaced, .. } if except.is_empty() && replaced.is_empty());
    let has_wildcard = plan.items.iter().any(|item| matches!(item, Item::Wildcard(row) if is_whole_row(row)));
    if let Some(span) = plan.syntax.distinct.as_ref().filter(|_| has_results && !has_wildcard) {
        let shown = plan.items.iter().filter(|item| !matches!(item, Item::Invisible(_)));
        let keys = shown.flat_map(Item::expressions).chain(own_partition).collect();
        found.push(Gathering { what: "DISTINCT".to_owned(), keys, remedy: "select KEY too", span });
    }
    if let Some(call) = &plan.process {
        let keys = call.key.iter().map(|(_, key)| key).collect();
        found.push(Gathering {
            what: "process()".to_owned(),
            keys,
            remedy: "add KEY to its keys",
            span: &call.syntax.span,
        });
    }
    found
}

/// A source's position, and the name of one of its columns.
type Column<'a> = (usize, &'a Text);

/// The columns that hold the partition key, or a value that a join makes equal to it.
struct Keys<'a> {
    aliases: &'a [logical::Alias<'a>],
    all: Vec<Column<'a>>,
    /// An outer join leaves the others null, on every node.
    never_null: Vec<Column<'a>>,
}

impl<'a> Keys<'a> {
    fn of(plan: &'a LogicalPlan<'a>, scope: &'a Scope, division: Division) -> Result<Self, PlanError> {
        let Scope { sources, driver, .. } = scope;
        let driver = *driver;
        let is_whole = |it: &&Source| it.relation.kind == RelationKind::Stream && division.key_of(it).is_none();
        if let Some(Source { relation, label, .. }) = sources.iter().find(is_whole) {
            return Err(PlanError::at(&label.span, format!("`{}` {}", relation.name, division.undivided_stream())));
        }
        let own = Vec::from_iter(division.column_of(&sources[driver]).map(|key| (driver, key)));
        let mut keys = Self { aliases: &plan.aliases, all: own.clone(), never_null: own };
        for join in &plan.joins {
            let position = join.source;
            let equalities = join.terms.iter().filter_map(logical::Expr::as_equality);
            let pairs =
                equalities.flat_map(|[a, b]| [(a, b), (b, a)]).filter(|(known, _)| keys.is_among(known, &keys.all));
            let mut equated: Vec<_> =
                pairs.filter_map(|(_, new)| keys.column(new)).filter(|it| it.0 == position).collect();
            if division.key_of(&sources[position]).is_some() {
                equated.retain(|(_, column)| Some(*column) == division.column_of(&sources[position]));
                if equated.is_empty() {
                    let remedy = "equate the streams' keys in ON, each written with its source";
                    let message = format!("{}, and never meet; {remedy}", division.unequal_keys());
                    return Err(PlanError::at(&join.syntax.source.name.span, message));
                }
            }
            match join.kind {
                JoinKind::Inner | JoinKind::Asof => keys.never_null.extend(&equated),
                JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti => keys.never_null.clone_from(&equated),
                JoinKind::Full => keys.never_null.clear(),
                _ => {}
            }
            keys.all.extend(equated);
        }
        Ok(keys)
    }

    fn is_among(&self, expr: &'a logical::Expr<'a>, columns: &[Column<'a>]) -> bool {
        self.column(expr).is_some_and(|column| columns.contains(&column))
    }

    /// A column that several sources may have is the earliest one's.
    fn column(&self, expr: &'a logical::Expr<'a>) -> Option<Column<'a>> {
        let Node::Column { holders, name } = &expr.behind_aliases(self.aliases).node else { return None };
        Some((holders.iter().next()?, name))
    }
}

/// True for a row whose `key` is this node's.
pub fn is_own(key: Expr, assignment: Assignment, environment: &Environment) -> Result<Expr, PlanError> {
    let number = |number: u32| Expr::literal(i64::from(number).into());
    let call = |function| Expr::call(function, vec![key, number(assignment.count())], environment);
    let partition = Function::find("partition_of").and_then(call).map_err(PlanError::new)?;
    Ok(Expr::binary(BinaryOp::Equal, partition, number(assignment.index())))
}

/// Makes sure that `source` is read with its key, where this node has only a share of it.
pub fn use_key(source: &mut Source, options: &PlanOptions) {
    if let Some(key) = Division::Nodes.key_of(source).filter(|_| !options.assignment.is_whole()).cloned() {
        source.use_column(&key, Vec::new());
    }
}

/// Lets only this node's rows through.
pub fn add_filter(builder: &mut Builder<'_>, source: &Source, port: Port) -> Result<Port, PlanError> {
    let assignment = builder.options().assignment;
    let options = &source.relation.options;
    let Some(key) = Division::Nodes.key_of(source).filter(|_| !assignment.is_whole()) else { return Ok(port) };
    let mut condition = is_own(Expr::column_of(source.part, key.clone()), assignment, builder.environment())?;
    // No other node gets these rows, so to drop one would be to lose it.
    let remedy = match options.traits().is_internal {
        true => Some("partition the stream that it comes from by the same key".to_owned()),
        false if options.datasource.contains(PARTITION_LEVEL) => {
            Some(format!("have the server map its subject by the key, to {} partitions", assignment.count()))
        }
        false => None,
    };
    if let Some(remedy) = remedy {
        let reason = format!("by its `{key}`, this row is not of the share {assignment}; {remedy}");
        condition = Expr::binary(BinaryOp::Or, condition, Expr::failure(Expr::literal(reason.as_str().into())));
    }
    let filter = Filter::new(condition, Verdict::EachRow, builder.environment().clone());
    Ok(builder.add(Step::new("partition", ("Filter", String::new()), filter), &[port]))
}
