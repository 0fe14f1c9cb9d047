//! All that is known of a running rule, gathered once.

use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Envelope, Row, Text, Timestamp, Value};
use brooklet_engine::bus::{SAMPLE_ROWS, Sample};
use brooklet_engine::{Counts, Engine, MetricsSnapshot, Node, Result, Role, Rule, RuleMetrics, SinkPlan, prepare};
use brooklet_plan::operator::insight::Insight;
use brooklet_plan::operator::meter::Drops;
use brooklet_plan::{Mention, PlannedQuery, Relation};
use brooklet_sql::{self as sql, Select, Statement};
use foldhash::HashMap;

use super::words;

/// What is older than this has not happened lately.
const RECENT_MILLIS: Timestamp = 60_000;
/// A step is stuck once it has gone this many times as long without a row as it does on average.
const UNUSUAL: u64 = 10;

pub struct Evidence<'a> {
    pub engine: &'a Engine,
    pub metrics: &'a RuleMetrics,
    pub now: Timestamp,
    pub started: Timestamp,
    /// The query that is being looked at. A graph rule has none.
    pub select: Option<Arc<Select>>,
    /// Those of a rule that reads views or subqueries.
    queries: Vec<PlannedQuery>,
    /// Which of `queries` is being looked at, and to which each operator belongs.
    focus: usize,
    queries_of_stages: Vec<usize>,
    pub relations: Vec<Arc<Relation>>,
    pub mentions: Vec<Mention>,
    pub sinks: Vec<SinkPlan>,
    pub metrics_snapshot: MetricsSnapshot,
    pub has_recent_result: bool,
    /// By the name of the stream or table. What is in another system has none.
    samples: HashMap<Text, Sample>,
    insights: Vec<Option<Insight>>,
}

/// How rows have fared at one step.
#[derive(Clone, Copy)]
pub struct StepCounts {
    pub rows: u64,
    pub passed: u64,
    /// The rows since one last passed.
    pub dry: u64,
}

impl From<&Counts> for StepCounts {
    fn from(counts: &Counts) -> Self {
        Self { rows: counts.records_in, passed: counts.records_out, dry: counts.dry }
    }
}

impl From<Drops> for StepCounts {
    fn from(drops: Drops) -> Self {
        Self { rows: drops.rows, passed: drops.rows - drops.dropped, dry: drops.streak }
    }
}

impl<'a> Evidence<'a> {
    pub fn gather(engine: &'a Engine, rule: &Rule, metrics: &'a RuleMetrics) -> Result<Self> {
        let now = engine.settings().clock.now();
        let mut statements = sql::parse(&rule.definition.body()?.sql, &engine.settings().limits).unwrap_or_default();
        let select = match statements.pop().map(|parsed| parsed.statement) {
            Some(Statement::Select(select)) => Some(Arc::from(select)),
            _ => None,
        };
        // A rule may run on with streams that it could no longer be planned for.
        let mut prepared = prepare(engine.planner(), &rule.definition, &*engine.catalog()).ok();
        let queries = prepared.as_mut().map(|it| std::mem::take(&mut it.plan.queries)).unwrap_or_default();
        let (mentions, equality, sinks, inputs, lookups) = prepared
            .map(|it| (it.plan.mentions, it.plan.equality, it.sinks, it.plan.inputs, it.plan.lookups))
            .unwrap_or_default();
        let relations: Vec<_> = inputs.into_iter().map(|input| input.relation).chain(lookups).collect();

        let metrics_snapshot = metrics.metrics_snapshot();
        let insights = metrics.pipeline.lock().insights(now);
        let inputs = metrics_snapshot.of(Role::Source).map(|source| source.kind.clone());
        let mut samples: HashMap<_, _> = inputs.zip(metrics.samples()).collect();
        for name in relations.iter().map(|relation| &relation.name) {
            if !samples.contains_key(name) {
                samples
                    .extend(first_rows(engine, name).map(|rows| (name.clone(), Sample { rows, ..Sample::default() })));
            }
        }
        for relation in &relations {
            let levels = &relation.options.topic_levels;
            if let Some(Sample { rows, topics, .. }) = samples.get_mut(&relation.name) {
                let with_topics = rows.iter_mut().zip(topics.iter()).filter(|_| !levels.is_empty());
                with_topics.for_each(|(row, topic)| *row = levels.added_to(row, topic.as_deref()));
            }
        }
        let has_recent_result = metrics_snapshot.last_result.is_some_and(|time| now - time < RECENT_MILLIS);
        let started = rule.status.state().last_start;
        let mut evidence = Self {
            engine,
            metrics,
            now,
            started,
            select,
            relations,
            mentions: in_order(mentions),
            queries_of_stages: if queries.is_empty() {
                Vec::new()
            } else {
                metrics.pipeline.lock().queries_of_stages()
            },
            queries,
            focus: 0,
            sinks,
            metrics_snapshot,
            has_recent_result,
            samples,
            insights,
        };
        equality.iter().for_each(|(column, value)| evidence.count_spared_rows(column, value));
        Ok(evidence)
    }

    /// The source's index keeps rows from the rule that its filter would drop. They count as dropped there.
    fn count_spared_rows(&mut self, column: &str, value: &Value) {
        let Some(source) = self.metrics_snapshot.of(Role::Source).next() else { return };
        let carried = source.counts.records_out.saturating_sub(self.metrics_snapshot.waiting_rows as u64);
        let others = self.rows(&source.kind).iter().rev().take_while(|row| row.get(column) != Some(value)).count();
        let is_backed_up = self.metrics_snapshot.waiting_rows + self.metrics_snapshot.spilled_batches > 0;
        let is_filter = |node: &&mut Node| node.role == Role::Operator && node.kind == "filter";
        let Some(Node { counts, .. }) = self.metrics_snapshot.nodes.iter_mut().find(is_filter) else { return };
        if !is_backed_up && carried > counts.records_in {
            let spared = carried - counts.records_in;
            counts.dry = if counts.records_out == 0 { carried } else { counts.dry.max(spared.min(others as u64)) };
            counts.records_in = carried;
        }
    }

    /// Runs `check` on each query of the rule, those that rows reach first before those that read them.
    pub fn of_each_query<T>(&mut self, check: impl Fn(&Self) -> T) -> Vec<T> {
        if self.queries.is_empty() {
            return vec![check(self)];
        }
        let mut results = Vec::new();
        for focus in (0..self.queries.len()).rev() {
            self.focus = focus;
            self.select = Some(self.queries[focus].select.clone());
            self.mentions = in_order(self.queries[focus].mentions.clone());
            results.push(check(self));
        }
        results
    }

    pub fn id(&self) -> &str {
        &self.metrics.rule
    }

    pub fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        // The sources that a graph declares for itself are in no catalog.
        self.relations
            .iter()
            .find(|relation| relation.name == name)
            .cloned()
            .or_else(|| self.engine.catalog().relation(name))
    }

    pub fn condition(&self) -> Option<&sql::Expr> {
        self.select.as_ref()?.condition.as_ref()
    }

    pub fn joins(&self) -> &[sql::Join] {
        self.select.as_ref().map_or(&[], |select| &select.joins)
    }

    pub fn window(&self) -> Option<&sql::Window> {
        self.select.as_ref()?.window.as_ref()
    }

    /// In a graph or a union, the other branches may go on while one is blocked.
    pub fn is_one_line(&self) -> bool {
        let has_union = self.queries.iter().any(|query| query.select.sources().any(|it| it.branches.len() > 1));
        (self.select.is_some() && !has_union) || !self.has_recent_result
    }

    pub fn sample(&self, relation: &str) -> Option<&Sample> {
        self.samples.get(relation)
    }

    pub fn rows(&self, relation: &str) -> &[Row] {
        self.sample(relation).map_or(&[], |sample| &sample.rows)
    }

    /// Those of the query that is being looked at.
    pub fn operators(&self) -> impl Iterator<Item = (&Node, Option<&Insight>)> {
        let is_in_focus = |stage: usize| self.queries_of_stages.get(stage).is_none_or(|&query| query == self.focus);
        self.all_operators().enumerate().filter(move |(stage, _)| is_in_focus(*stage)).map(|(_, operator)| operator)
    }

    pub fn all_operators(&self) -> impl Iterator<Item = (&Node, Option<&Insight>)> {
        let insights = self.insights.iter().map(Option::as_ref).chain(std::iter::repeat(None));
        self.metrics_snapshot.of(Role::Operator).zip(insights)
    }

    pub fn is_recent(&self, time: Timestamp) -> bool {
        self.now - time < RECENT_MILLIS
    }

    /// Old trouble is news only while the rule gives nothing.
    pub fn is_news(&self, time: Timestamp) -> bool {
        self.is_recent(time) || !self.has_recent_result
    }

    /// Whether the rows end at this step. One that is meant to pass few is given the benefit of the doubt.
    pub fn is_blocked(&self, passage: impl Into<StepCounts>) -> bool {
        let StepCounts { rows, passed, dry } = passage.into();
        let is_unusual = || dry >= SAMPLE_ROWS as u64 && dry / UNUSUAL >= rows.saturating_sub(dry) / passed;
        dry > 0 && (passed == 0 || !self.has_recent_result || is_unusual())
    }

    pub fn time(&self, time: Timestamp) -> String {
        words::time(time, &self.engine.planner().zone())
    }
}

/// The planner may read a clause more than once.
fn in_order(mut mentions: Vec<Mention>) -> Vec<Mention> {
    mentions.compact_sort_by_key(|mention| mention.span.start);
    mentions.dedup_by_key(|mention| (mention.span.clone(), mention.column.clone(), mention.members.clone()));
    mentions
}

fn first_rows(engine: &Engine, table: &str) -> Option<Vec<Row>> {
    let (_, table) = engine.catalog().followed(table).ok()?.table?;
    let mut rows = Vec::new();
    let scanned = table.scan(&[], Envelope::default(), |piece| {
        rows.extend(piece.events().take(SAMPLE_ROWS - rows.len()).map(|event| event.row.abridged()));
        rows.len() < SAMPLE_ROWS
    });
    scanned.ok().map(|()| rows)
}
