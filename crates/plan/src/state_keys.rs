//! The keys by which saved state is found, so that it outlasts an edit of its rule and an upgrade of the planner.
//!
//! Invariant: two pieces of state have one key only if the same rows reach them and are treated alike. The exceptions
//! are the number in a threshold, since what a window holds was judged by the threshold of its time, and the address of
//! a stream or table, which is the same one under new topics. A key is made of the logical plan
//! alone, and never of a position among the operators or of text that is meant for people.

use brooklet_core::data::Text;
use brooklet_sql::{self as sql, AlertKind, Calendar, TimeUnit, WindowKind};

use super::digest::{Digest, Digester};
use super::hidden::HiddenColumn;
use super::logical::{self, Item, LogicalPlan, Phase, SpreadCall};
use super::scope::{Scope, Source};
use super::{Plan, PlanOptions, Relation, RelationKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    Sampling,
    Watermark,
    TimeJoin,
    ScanTable,
    Call,
    Window,
    Aggregate,
    Alert,
    Emit,
    Hold,
    Hits,
    ChangedColumns,
    /// The rows that wait for a remote lookup.
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateKey {
    pub kind: StateKind,
    pub digest: Digest,
}

impl StateKind {
    /// Starts a key with the kind's tag and version. Both are part of the data format: when the bytes of a kind's state
    /// change, raise its version and convert what was saved under the old one.
    pub fn key(self) -> Digester {
        let (tag, version): (&str, u32) = match self {
            Self::Sampling => ("sampling", 1),
            Self::Watermark => ("watermark", 1),
            Self::TimeJoin => ("join by time", 1),
            Self::ScanTable => ("scan table", 1),
            Self::Call => ("call", 1),
            Self::Window => ("window", 1),
            Self::Aggregate => ("aggregate", 1),
            Self::Alert => ("alert", 1),
            Self::Emit => ("emit", 1),
            Self::Hold => ("hold", 1),
            Self::Hits => ("hits", 1),
            Self::ChangedColumns => ("changed columns", 1),
            Self::Waiting => ("waiting", 1),
        };
        Digest::of(tag).with(&version)
    }

    /// Whether it tells later steps how far time has come. Their state is not kept without it.
    pub fn carries_time(self) -> bool {
        matches!(self, Self::Watermark | Self::TimeJoin)
    }

    pub fn follows_time(self) -> bool {
        self.carries_time() || matches!(self, Self::Window | Self::Alert | Self::Emit)
    }

    fn made_of(self, add: impl FnOnce(Digester) -> Digester) -> StateKey {
        StateKey { kind: self, digest: add(self.key()).finish() }
    }
}

/// What a window's stage is given and keeps.
#[derive(Clone, Copy)]
pub struct WindowForm {
    pub follows_joins: bool,
    pub follows_unnest: bool,
    pub follows_where: bool,
    /// The number of values in a group's key, or `None` where the window keeps rows.
    pub group_width: Option<usize>,
}

/// A condition whose hits are counted.
#[derive(Clone, Copy)]
pub enum Counted {
    WindowFilter,
    Where,
    Having,
    SelectList,
}

/// The meanings of the parts of one query, from which its keys are made.
#[derive(Clone, Default)]
pub struct StateKeys {
    /// For each source, the rows that it gives.
    sources: Vec<Digest>,
    /// For each source, where it is read from.
    addresses: Vec<Digest>,
    /// For each source that is joined, the rows that its join gives.
    joins: Vec<Digest>,
    /// The rows of the streams, after any joins by time.
    streams: Digest,
    after_stream_joins: Digest,
    after_joins: Digest,
    condition: Digest,
    window: Digest,
    group_by: Digest,
    having: Digest,
    alert: Digest,
}

impl StateKeys {
    pub fn new(plan: &LogicalPlan<'_>, scope: &Scope, options: &PlanOptions) -> Self {
        let sources: Vec<_> = scope.sources.iter().map(|source| source_meaning(source, scope, options)).collect();
        let addresses = scope.sources.iter().map(|source| address_meaning(&source.relation)).collect();
        let mut keys = Self { joins: sources.clone(), addresses, ..Self::default() };
        keys.streams = Digest::of("streams").list(scope.streams().iter().map(|stream| sources[stream])).finish();
        keys.after_stream_joins = keys.streams;
        keys.after_joins = keys.streams;
        for join in &plan.joins {
            let rows = Digest::of("join").with(&keys.after_joins).with(&sources[join.source]);
            let rows = rows.text(join.kind.keyword()).list(meanings(&join.terms)).with(&within_of(join.syntax));
            keys.after_joins = rows.finish();
            keys.joins[join.source] = keys.after_joins;
            if scope.sources[join.source].relation.kind == RelationKind::Stream {
                keys.after_stream_joins = keys.after_joins;
            }
        }
        if scope.joins_by_time {
            keys.streams = keys.after_stream_joins;
        }
        let alert = plan.alert.iter().map(|alert| {
            let raise = alert.raise.iter().map(logical::Expr::meaning_without_thresholds);
            Digest::of("alert").list(meanings(&alert.keys)).list(raise).finish()
        });
        Self {
            sources,
            condition: without_thresholds(&plan.condition),
            window: Digest::of("window").list(plan.window.iter().map(window_meaning)).finish(),
            group_by: Digest::of("group by").list(meanings(&plan.group_by)).finish(),
            having: without_thresholds(&plan.having),
            alert: Digest::of("alert").list(alert).finish(),
            ..keys
        }
    }

    pub fn sampling(&self, source: usize) -> StateKey {
        StateKind::Sampling.made_of(|key| key.with(&self.sources[source]))
    }

    /// The watermark of the streams as they come. A new tolerance only moves it from there on.
    pub fn watermark(&self) -> StateKey {
        StateKind::Watermark.made_of(|key| key.with(&self.streams))
    }

    /// The watermark of the rows that joins by time have made.
    pub fn watermark_of_joins(&self, sorts: bool) -> StateKey {
        StateKind::Watermark.made_of(|key| key.with(&self.streams).with(&sorts))
    }

    /// The watermark that the queries of one source have in common.
    pub fn alignment(&self, source: usize) -> StateKey {
        StateKind::Watermark.made_of(|key| key.text("of queries").with(&self.sources[source]))
    }

    /// The watermark that streams have in common where each has its own already.
    pub fn alignment_of_streams(&self) -> StateKey {
        StateKind::Watermark.made_of(|key| key.text("of timed streams").with(&self.streams))
    }

    pub fn time_join(&self, source: usize) -> StateKey {
        StateKind::TimeJoin.made_of(|key| key.with(&self.joins[source]))
    }

    /// The rows of a table that is read from elsewhere are not that table's.
    pub fn scan_table(&self, source: usize) -> StateKey {
        StateKind::ScanTable.made_of(|key| key.with(&self.joins[source]).with(&self.addresses[source]))
    }

    /// What names the step that looks up `source`, for the rows that wait in front of it.
    pub fn lookup(&self, source: usize) -> Digest {
        self.joins[source]
    }

    pub fn call(&self, column: &HiddenColumn) -> StateKey {
        let rows = match (column.stream, column.phase) {
            (Some(stream), _) => self.sources[stream],
            (None, Phase::Event | Phase::Streams) => self.after_stream_joins,
            (None, _) => self.after_joins,
        };
        StateKind::Call.made_of(|key| key.with(&rows).with(&column.meaning_in_view))
    }

    /// Each of its aggregates has a key of its own within it.
    pub fn window(&self, form: WindowForm) -> StateKey {
        StateKind::Window.made_of(|key| {
            key.with(if form.follows_joins { &self.after_joins } else { &self.streams })
                .with(&self.window)
                .with(&form.follows_unnest)
                .with(&form.follows_where.then_some(self.condition))
                .with(&form.group_width.map(|width| (width, self.group_by)))
        })
    }

    /// A new threshold or duration keeps the alerts that are raised.
    pub fn alert(&self) -> StateKey {
        StateKind::Alert.made_of(|key| key.with(&self.after_joins).with(&self.condition).with(&self.alert))
    }

    /// A new amount, period or watched value keeps what each key last sent.
    pub fn emit(&self, keys: &[logical::Expr<'_>]) -> StateKey {
        StateKind::Emit.made_of(|key| self.add_results(key).with(&self.having).list(meanings(keys)))
    }

    pub fn hold(&self) -> StateKey {
        StateKind::Hold.made_of(|key| self.add_results(key))
    }

    pub fn hits(&self, counted: Counted) -> StateKey {
        StateKind::Hits.made_of(|key| match counted {
            Counted::WindowFilter => key.text("window filter").with(&self.streams).with(&self.window),
            Counted::Where => key.text("where").with(&self.after_joins).with(&self.condition),
            Counted::Having => self.add_results(key.text("having")).with(&self.having),
            Counted::SelectList => self.add_results(key.text("select list")).with(&self.having),
        })
    }

    pub fn changed_columns(&self, call: &SpreadCall<'_>) -> StateKey {
        let columns = call.argument_names.iter().cloned().zip(meanings(&call.arguments));
        StateKind::ChangedColumns.made_of(|key| key.with(&self.after_joins).set(columns))
    }

    /// `lookups` name the steps that rows can wait in front of.
    pub fn waiting(&self, lookups: Vec<Digest>) -> StateKey {
        StateKind::Waiting.made_of(|key| self.add_results(key).with(&lookups))
    }

    /// Adds what decides the rows that reach `HAVING`.
    fn add_results(&self, key: Digester) -> Digester {
        key.list([self.after_joins, self.condition, self.alert, self.window, self.group_by])
    }

    /// Which rows the query gives, whatever their columns.
    pub fn output_rows(&self, plan: &LogicalPlan<'_>) -> Digest {
        let select = plan.syntax;
        let decides_rows =
            |item: &&Item<'_>| select.distinct.is_some() || matches!(item, Item::Spread(_) | Item::Element { .. });
        let limited_by = plan.order_by.iter().filter(|_| select.limit.is_some());
        self.add_results(Digest::of("output rows"))
            .with(&self.having)
            .list(meanings(plan.items.iter().filter(decides_rows).flat_map(Item::expressions)))
            .list(plan.emit.iter().map(|emit| meanings(&emit.keys)))
            .list(limited_by.map(|key| (key.expr.meaning, key.descending)))
            .with(&select.limit)
            .finish()
    }

    /// The meaning of the whole query, without the [definitions](with_definitions) of what it reads.
    pub fn whole(&self, plan: &LogicalPlan<'_>, scope: &Scope) -> Digest {
        let select = plan.syntax;
        let alert = plan.alert.iter().map(|alert| {
            let durations = match alert.syntax.kind {
                AlertKind::Silence { millis } => vec![Some(millis)],
                AlertKind::Threshold { raise_after, clear_after, clear_silence, .. } => {
                    let lastings = [raise_after, clear_after].map(|it| [it.rows.map(|rows| rows as i64), it.millis]);
                    lastings.into_iter().flatten().chain([clear_silence]).collect()
                }
            };
            Digest::of("alert").list(meanings(&alert.raise)).list(meanings(&alert.clear)).with(&durations).finish()
        });
        let mut query = self.add_results(Digest::of("query"));
        for inner in scope.sources.iter().filter_map(|source| source.relation.derived.as_ref()) {
            query = query.with(&inner.meaning);
        }
        if select.distinct.is_some() {
            query = query.text("distinct");
        }
        if let Some(emit) = &plan.emit {
            let has_amounts = emit.watched.iter().map(|watched| watched.amount.is_some());
            query = query.text("emit").with(&emit.keys.len()).list(has_amounts).with(&(emit.at_least, emit.at_most));
        }
        if plan.window.as_ref().is_some_and(|window| window.linear_fill.is_some()) {
            query = query.text("linear fill");
        }
        query
            .list(plan.items.iter().map(item_meaning))
            .list(plan.process.iter().map(|process| process.function.text.clone()))
            .list(meanings(plan.expressions()))
            .list(plan.order_by.iter().map(|key| key.descending))
            .list(alert)
            .list(select.with.iter().map(|option| (option.name.text.to_ascii_uppercase(), option.value.clone())))
            .with(&select.limit)
            .finish()
    }
}

fn meanings<'a, 'q: 'a>(exprs: impl IntoIterator<Item = &'a logical::Expr<'q>>) -> Vec<Digest> {
    exprs.into_iter().map(|expr| expr.meaning).collect()
}

fn without_thresholds<'a, 'q: 'a>(terms: impl IntoIterator<Item = &'a logical::Expr<'q>>) -> Digest {
    Digest::of("condition").set(terms.into_iter().map(logical::Expr::meaning_without_thresholds)).finish()
}

fn within_of(join: &sql::Join) -> Option<i64> {
    join.within
        .as_ref()
        .and_then(|span| if let sql::ExprKind::Interval(millis) = span.kind { Some(millis) } else { None })
}

/// Which stream or table it is. Its columns are left out, since each counts only where it is read.
pub fn origin_meaning(relation: &Relation) -> Digest {
    if let Some(derived) = &relation.derived {
        return Digest::of("inner query").with(&derived.rows).with(&relation.options.timestamp).finish();
    }
    let kind = match relation.kind {
        RelationKind::Stream => "stream",
        RelationKind::ScanTable => "scan table",
        RelationKind::LookupTable => "lookup table",
    };
    Digest::of(kind).with(&relation.name).with(&relation.options.source_type).finish()
}

fn address_meaning(relation: &Relation) -> Digest {
    let options = &relation.options;
    let conf_key = options.written.get("CONF_KEY").cloned();
    Digest::of("address").with(&options.datasource).with(&options.format).with(&conf_key).finish()
}

/// Adds the definitions of the streams and tables to the meaning of a query. Two versions of a rule that share the
/// result give the same results.
pub fn with_definitions(query: Digest, plan: &Plan) -> Digest {
    let relations = plan.inputs.iter().map(|input| &input.relation).chain(&plan.lookups);
    Digest::of("rule").with(&query).list(relations.map(|relation| definition_meaning(relation))).finish()
}

/// All of a relation's definition but `EXTRA`, which holds settings such as passwords.
fn definition_meaning(relation: &Relation) -> Digest {
    let fields = relation.schema.fields.iter().map(|it| (it.name.clone(), Text::from(it.data_type.to_string())));
    let options = relation.options.written.iter().filter(|(name, _)| **name != "EXTRA");
    let options = options.map(|(name, value)| (Text::from(*name), value.clone()));
    let digester = Digest::of("definition").with(&origin_meaning(relation)).with(&address_meaning(relation));
    digester.list(fields).list(options).finish()
}

fn source_meaning(source: &Source, scope: &Scope, options: &PlanOptions) -> Digest {
    let declared = &source.relation.options;
    let reads_its_time = options.is_event_time || scope.joins_by_time;
    let time = reads_its_time.then(|| (declared.timestamp.clone(), declared.written.get("TIMESTAMP_UNIT").cloned()));
    let period = options.sampled.iter().find(|(name, _)| *name == source.relation.name);
    let meaning = Digest::of("source")
        .with(&origin_meaning(&source.relation))
        .with(&source.part.0)
        .with(&options.is_event_time)
        .with(&time)
        .with(&period.map(|(_, period)| period.as_nanos()));
    match &source.relation.options.watermark_key {
        Some(key) if options.is_event_time => meaning.text("watermark key").with(key).finish(),
        _ => meaning.finish(),
    }
}

fn window_meaning(window: &sql::Window<logical::Expr<'_>>) -> Digest {
    // Unless a window slides, its unit decides where it starts, so 60 minutes are not an hour.
    let timed = |tag, unit: TimeUnit| Digest::of(tag).with(&(unit.millis(), unit == TimeUnit::EpochMillisecond));
    let kind = match &window.kind {
        WindowKind::Tumbling { unit, length } => timed("tumbling", *unit).with(length),
        WindowKind::Hopping { unit, length, hop } => timed("hopping", *unit).with(length).with(hop),
        WindowKind::Sliding { unit, length, delay } => {
            Digest::of("sliding").list([*length, delay.unwrap_or(0)].map(|size| size.saturating_mul(unit.millis())))
        }
        WindowKind::Session { unit, max, timeout } => timed("session", *unit).with(max).with(timeout),
        WindowKind::Count { size, every } => Digest::of("count").with(size).with(&every.unwrap_or(*size)),
        WindowKind::State { open, close } => Digest::of("state").with(&open.meaning).list(meanings(close)),
        WindowKind::Calendar(calendar) => match calendar {
            Calendar::Hour => Digest::of("calendar hour"),
            Calendar::Day => Digest::of("calendar day"),
            Calendar::Week => Digest::of("calendar week"),
            Calendar::Month => Digest::of("calendar month"),
            Calendar::Year => Digest::of("calendar year"),
            Calendar::TimesOfDay(times) => Digest::of("times of day").list(times.iter().copied()),
            Calendar::Recording => Digest::of("whole recording"),
        },
    };
    kind.list(meanings(&window.filter))
        .list(meanings(&window.when))
        .list(meanings(&window.partition_by))
        .with(&window.is_streamsql)
        .finish()
}

/// How an item is sent. Its expressions count among those of the whole plan.
fn item_meaning(item: &Item<'_>) -> Digest {
    let named = |tag, name: &sql::Name| Digest::of(tag).with(&name.text);
    let item = match item {
        Item::Wildcard(_) => Digest::of("wildcard"),
        Item::Column { name, .. } => named("column", name),
        Item::Aliased { name, .. } => named("aliased", name),
        Item::Unnamed { name, .. } => named("unnamed", name),
        Item::Invisible(_) => Digest::of("invisible"),
        Item::Element { name, .. } => named("element", name),
        Item::Spread(call) => named("spread", &call.name).text(call.function.name).with(&call.argument_names),
    };
    item.finish()
}
