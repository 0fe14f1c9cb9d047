//! What a rule's SQL says of where to look: which columns keep its rows apart, and how far its windows reach.
//!
//! All of this is only a guide. Whether some rows give a result is decided by playing them.

use std::sync::Arc;

use brooklet_core::data::{Row, RowRef, Text, Value};
use brooklet_expr::{Function, Role};
use brooklet_plan::Catalog;
use brooklet_sql::{self as sql, Calendar, Expr, ExprKind, Parsed, Select, Statement, Window, WindowKind};

use super::InputRow;
use crate::backtest::blueprint::{Blueprint, Feed};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// A query of which only the one item is used.
const COUNTING: &str = "SELECT count(*) AS rows_behind_the_result FROM any_stream";

/// A guide to the rows behind one result of a rule.
#[derive(Default)]
pub struct Outline {
    keys: Vec<KeyColumn>,
    /// The keys whose values the result shows.
    known: Vec<(KeyColumn, Value)>,
    /// Whether the rows of other keys can change the result only by moving event time on.
    pub are_keys_apart: bool,
    pub is_in_event_time: bool,
    /// Whether it calls a function such as `lag`, which looks at earlier rows.
    pub looks_back: bool,
    /// How many milliseconds before the result to look first.
    pub lookback: i64,
    /// The size of a window that counts rows.
    pub counted_rows: Option<usize>,
    /// For a query with a window: the same, with the number of each group's rows. So a maximum needs all of them.
    pub counting: Option<Arc<Select>>,
}

/// A part of an input row that a key is made of.
#[derive(Clone, PartialEq)]
enum KeyColumn {
    /// A column and the members within it. The first name may instead be that of the stream.
    Path(Vec<Text>),
    Topic,
}

fn parse(text: &str, blueprint: &Blueprint) -> Option<Select> {
    match sql::parse(text, &blueprint.options.plan.limits).ok()?.pop()? {
        Parsed { statement: Statement::Select(select), .. } => Some(*select),
        _ => None,
    }
}

fn descendants<'a>(expr: &'a Expr, all: &mut Vec<&'a Expr>) {
    all.push(expr);
    expr.children().into_iter().for_each(|child| descendants(child, all));
}

/// The expressions by which each step of `select` keeps rows apart. A step that has none mixes all rows.
fn partitions(select: &Select) -> Vec<Vec<&Expr>> {
    let mut partitions: Vec<Vec<&Expr>> = Vec::new();
    partitions.extend(select.alert.iter().map(|alert| Vec::from_iter(&alert.keys)));
    partitions.extend(select.emit.iter().map(|emit| Vec::from_iter(&emit.keys)));
    if let Some(window) = &select.window {
        partitions.push(select.group_by.iter().chain(&window.partition_by).collect());
        let is_by_clock =
            matches!(window.kind, WindowKind::Tumbling { .. } | WindowKind::Hopping { .. } | WindowKind::Calendar(_));
        if !is_by_clock && !window.is_streamsql {
            partitions.push(window.partition_by.iter().collect());
        }
    }
    for call in analytic_calls(select) {
        partitions.push(call.over.iter().flat_map(|over| &over.partition_by).collect());
    }
    partitions
}

fn analytic_calls(select: &Select) -> Vec<&sql::Call> {
    let mut all = Vec::new();
    let items = select.items.iter().map(|item| &item.expr);
    let alert = select.alert.iter().flat_map(|alert| alert.expressions());
    items.chain(&select.condition).chain(&select.having).chain(alert).for_each(|expr| descendants(expr, &mut all));
    let calls = all.into_iter().filter_map(|expr| match &expr.kind {
        ExprKind::Call(call) => Some(&**call),
        _ => None,
    });
    calls.filter(|call| call.over.is_some() || is_analytic(&call.function)).collect()
}

fn is_analytic(name: &str) -> bool {
    Function::find(name).is_ok_and(|function| matches!(function.role(), Role::Analytic | Role::ChangedColumns))
}

/// How far back a window reaches, in milliseconds, where its SQL says.
fn span_of(window: &Window) -> u64 {
    match &window.kind {
        WindowKind::Tumbling { unit, length } | WindowKind::Hopping { unit, length, .. } => {
            unit.millis().saturating_mul(*length)
        }
        WindowKind::Sliding { unit, length, delay } => {
            unit.millis().saturating_mul(length.saturating_add(delay.unwrap_or(0)))
        }
        WindowKind::Session { unit, max, .. } => unit.millis().saturating_mul(*max),
        WindowKind::Calendar(Calendar::Hour) => HOUR,
        WindowKind::Calendar(Calendar::Day | Calendar::TimesOfDay(_)) => DAY,
        WindowKind::Calendar(_) => 366 * DAY,
        WindowKind::Count { .. } | WindowKind::State { .. } => 0,
    }
}

impl KeyColumn {
    fn of(expr: &Expr) -> Option<Self> {
        match &expr.bare().kind {
            ExprKind::Name(name) => Some(Self::Path(vec![name.clone()])),
            ExprKind::Member { base, name, .. } => match Self::of(base)? {
                Self::Path(path) => Some(Self::Path([path, vec![name.clone()]].concat())),
                Self::Topic => None,
            },
            ExprKind::Call(call) if matches!(call.function.as_str(), "meta" | "mqtt") => Some(Self::Topic),
            _ => None,
        }
    }

    /// Adds all that `expr` is made of.
    fn collect(expr: &Expr, all: &mut Vec<Self>) {
        match Self::of(expr) {
            Some(column) if all.contains(&column) => {}
            Some(column) => all.push(column),
            None => expr.children().into_iter().for_each(|child| Self::collect(child, all)),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Path(path) => path.last().map_or("", Text::as_str),
            Self::Topic => "topic",
        }
    }

    fn value_in(&self, row: &InputRow) -> Option<Value> {
        let Self::Path(path) = self else { return row.topic().map(Value::Str) };
        let levels = &row.stream.options.topic_levels;
        if levels.has(self.name()) {
            return levels.added_to(&row.event.row, row.topic().as_deref()).get(self.name()).cloned();
        }
        let own = row.event.row.view();
        follow(own, path).or_else(|| follow(own, &path[1..])).cloned()
    }
}

fn follow<'a>(row: RowRef<'a>, path: &[Text]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    match row.get(first)? {
        value if rest.is_empty() => Some(value),
        Value::Object(members) => follow(members.view(), rest),
        _ => None,
    }
}

/// What `expr` stands for, if it is the alias of an item.
fn behind_alias<'a>(expr: &'a Expr, select: &'a Select) -> &'a Expr {
    let ExprKind::Name(name) = &expr.bare().kind else { return expr };
    let item = select.items.iter().find(|item| item.alias.as_ref().is_some_and(|alias| alias.text == *name));
    item.map_or(expr, |item| &item.expr)
}

/// The value that `result` shows for `key`, if the query selects that as it is.
fn shown_value(key: &KeyColumn, select: &Select, result: &Row) -> Option<Value> {
    let item = select.items.iter().find(|item| KeyColumn::of(&item.expr).as_ref() == Some(key));
    let has_wildcard = select.items.iter().any(|item| matches!(item.expr.kind, ExprKind::Wildcard(_)));
    let name = match item {
        Some(item) => item.alias.as_ref().map_or(key.name(), |alias| alias.text.as_str()),
        None if has_wildcard && matches!(key, KeyColumn::Path(path) if path.len() == 1) => key.name(),
        None => return None,
    };
    result.get(name).filter(|value| !value.is_null()).cloned()
}

impl Outline {
    pub fn of(blueprint: &Blueprint, result: &Row) -> Self {
        let mut outline = Self { lookback: MINUTE as i64, ..Self::default() };
        let Some(select) = parse(&blueprint.sql, blueprint) else { return outline };
        let relations = blueprint.dependencies.relations.iter().filter_map(|name| blueprint.definitions.relation(name));
        let views: Vec<_> = relations.filter_map(|relation| relation.view.clone()).collect();
        let selects = [&select].into_iter().chain(views.iter().map(|view| &view.select));
        let queries: Vec<_> = selects.flat_map(Select::with_inner_queries).collect();
        let stream_count = blueprint.inputs.iter().filter(|input| !matches!(input.feed, Feed::Table(_))).count();
        queries.iter().for_each(|query| outline.add_query(query, stream_count > 1));
        outline.is_in_event_time |= blueprint.options.plan.is_event_time;

        if queries.len() == 1 && stream_count == 1 {
            let plain = |exprs: &Vec<&Expr>| -> Vec<KeyColumn> {
                exprs.iter().filter_map(|expr| KeyColumn::of(behind_alias(expr, &select))).collect()
            };
            let steps: Vec<_> = partitions(&select).iter().map(plain).collect();
            let is_key = |key: &&KeyColumn| steps.iter().any(|step| step.contains(key));
            let known = outline.keys.iter().filter(is_key);
            outline.known = known.filter_map(|key| Some((key.clone(), shown_value(key, &select, result)?))).collect();
            let is_in_all_steps = |(key, _): &(KeyColumn, Value)| steps.iter().all(|step| step.contains(key));
            if outline.known.iter().any(is_in_all_steps) {
                outline.known.retain(is_in_all_steps);
                outline.are_keys_apart = true;
            }
        }
        if select.window.is_some() {
            let mut counting = select.clone();
            counting.items.extend(parse(COUNTING, blueprint).into_iter().flat_map(|query| query.items));
            outline.counting = Some(Arc::new(counting));
        }
        outline
    }

    fn add_query(&mut self, query: &Select, joins_streams: bool) {
        let mut keys: Vec<_> = partitions(query).into_iter().flatten().collect();
        if joins_streams {
            let terms = query.joins.iter().flat_map(|join| &join.on).flat_map(Expr::conjuncts);
            keys.extend(terms.filter_map(Expr::as_equality).flatten());
        }
        keys.into_iter().for_each(|key| KeyColumn::collect(behind_alias(key, query), &mut self.keys));
        self.looks_back |= !analytic_calls(query).is_empty();
        self.is_in_event_time |= !query.with.is_empty();
        let Some(window) = &query.window else { return };
        let reach = span_of(window).saturating_mul(2).min(sql::MAX_WINDOW);
        self.lookback = self.lookback.saturating_add(reach as i64);
        if let WindowKind::Count { size, .. } = window.kind {
            self.counted_rows = usize::try_from(size).ok();
        }
    }

    /// False only where the row has another value of a key than the result.
    pub fn is_of_key(&self, row: &InputRow) -> bool {
        let is_same = |one: &Value, other: &Value| one == other || one.key_text() == other.key_text();
        self.known.iter().all(|(key, value)| key.value_in(row).is_none_or(|own| is_same(&own, value)))
    }

    pub fn key_of(&self, row: &InputRow) -> Vec<Option<Value>> {
        self.keys.iter().map(|key| key.value_in(row)).collect()
    }

    /// The keys in which all the causes among `rows` agree.
    pub fn common_key(&self, rows: &[InputRow]) -> Row {
        let common = |key: &KeyColumn| {
            let mut values = rows.iter().filter(|row| row.is_cause).filter_map(|row| key.value_in(row));
            let first = values.next()?;
            values.all(|value| value == first).then(|| (Text::from(key.name()), first))
        };
        let known = self.known.iter().map(|(key, value)| (Text::from(key.name()), value.clone()));
        Row::from_pairs(self.keys.iter().filter_map(common).chain(known))
    }
}
