//! The figures of a running rule, under the names that eKuiper's clients read. They are updated once
//! for each batch, never for each row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Map, Value as Json, json};

use super::Intake;
use super::feeds::Channel;
use crate::bus::{Blame, Inbox, Traffic};
use crate::connector::{Link, LinkState};
use crate::data::{Batch, RowError, Text, Timestamp};
use crate::engine::connectors::SinkPlan;
use crate::engine::rule::{Life, Rule};
use crate::plan::{Pipeline, Plan};

pub struct Gauges {
    pub rule: Text,
    pub life: Arc<Life>,
    pub is_durable: bool,
    pub pipeline: Mutex<Pipeline>,
    /// The rule that this one is waiting for.
    pub blame: Blame,
    /// The dictionary that it is stuck on, and why.
    pub waiting_for: Mutex<Option<String>>,
    inbox: Arc<Inbox>,
    sources: Box<[SourceGauge]>,
    sinks: Box<[SinkGauge]>,
    pace: Mutex<Pace>,
}

struct SourceGauge {
    name: Text,
    channel: Arc<Channel>,
    is_table: bool,
    is_shared: bool,
    start: Traffic,
    /// Where the feed stood when the rule left it.
    end: Mutex<Option<Traffic>>,
    last_fault: Mutex<Option<(RowError, Timestamp)>>,
}

struct SinkGauge {
    sink_type: Text,
    link: Arc<Link>,
    figures: Mutex<SinkFigures>,
}

#[derive(Default)]
struct SinkFigures {
    node: Node,
    template_misses: u64,
    shed: u64,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    last_arrival: Timestamp,
    last_round: Duration,
    dropped_on_cycle: u64,
}

/// What every node reports.
#[derive(Clone, Default)]
struct Node {
    records_in: u64,
    records_out: u64,
    waiting: usize,
    last_invocation: Timestamp,
    exceptions: u64,
    last_exception: Option<(RowError, Timestamp)>,
}

impl Gauges {
    pub(super) fn new(rule: &Rule, plan: Plan, intake: &Intake, sinks: &[SinkPlan], is_durable: bool) -> Self {
        let sources = plan.inputs.iter().zip(&intake.taps).map(|(input, tap)| SourceGauge {
            name: input.relation.name.as_str().into(),
            channel: tap.channel.clone(),
            is_table: tap.is_table,
            is_shared: tap.is_shared(),
            start: tap.start,
            end: Mutex::default(),
            last_fault: Mutex::default(),
        });
        let sink = |it: &SinkPlan| SinkGauge {
            sink_type: it.sink_type.clone(),
            link: Arc::default(),
            figures: Mutex::default(),
        };
        Self {
            rule: rule.definition.id.as_str().into(),
            life: rule.life.clone(),
            is_durable,
            sources: sources.collect(),
            sinks: sinks.iter().map(sink).collect(),
            pipeline: Mutex::new(plan.pipeline),
            blame: Blame::default(),
            waiting_for: Mutex::default(),
            inbox: intake.inbox.clone(),
            pace: Mutex::default(),
        }
    }

    /// How many sinks of its type come before this one. A new action of another type leaves it as it is.
    pub(super) fn rank(&self, sink: usize) -> usize {
        self.sinks[..sink].iter().filter(|earlier| earlier.sink_type == self.sinks[sink].sink_type).count()
    }

    pub(super) fn is_table(&self, input: usize) -> bool {
        self.sources[input].is_table
    }

    /// True for a scan table that the rule reads by itself.
    pub(super) fn is_own_table(&self, input: usize) -> bool {
        self.sources[input].is_table && !self.sources[input].is_shared
    }

    pub(super) fn note_input(&self, input: usize, batch: &Batch, now: Timestamp) {
        if let Some(fault) = batch.faults().last() {
            *self.sources[input].last_fault.lock() = Some((fault.clone(), now));
        }
    }

    /// Returns how long the round took.
    pub(super) fn note_round(&self, started: Instant, last_arrival: Timestamp) -> Duration {
        let mut pace = self.pace.lock();
        (pace.last_arrival, pace.last_round) = (last_arrival.max(0), started.elapsed());
        pace.last_round
    }

    pub(super) fn note_dropped(&self, reason: &RowError, rows: usize, now: Timestamp) {
        self.pace.lock().dropped_on_cycle += rows as u64;
        self.life.errors.record(&self.rule, std::slice::from_ref(reason), now);
    }

    pub(super) fn freeze_sources(&self) {
        self.sources.iter().for_each(|source| *source.end.lock() = Some(source.channel.feed.traffic()));
    }

    /// Every figure, in the order of the nodes.
    pub fn report(&self) -> Vec<(String, Json)> {
        let (pace, (waiting, spilled)) = (*self.pace.lock(), self.inbox.depth());
        let mut report = Report { figures: Vec::new(), node: String::new(), latency: pace.last_round };
        let mut blamed = self.blame.lock().clone();
        for source in &self.sources {
            let end = *source.end.lock();
            let Traffic { rows, faults } = end.unwrap_or_else(|| source.channel.feed.traffic()).since(source.start);
            let (last_invocation, last_exception) = (pace.last_arrival, source.last_fault.lock().clone());
            let node = Node {
                records_in: rows + faults,
                records_out: rows,
                waiting,
                last_invocation,
                exceptions: faults,
                last_exception,
            };
            report.node(source_name(&source.name), &node);
            report.link(&source.channel.link);
            blamed = blamed.or(source.channel.blame().filter(|rule| *rule != self.rule));
        }
        for (index, stage) in self.pipeline.lock().stages().enumerate() {
            let node = Node {
                records_in: stage.records_in,
                records_out: stage.records_out,
                waiting: 0,
                last_invocation: pace.last_arrival,
                exceptions: stage.exceptions,
                last_exception: stage.last_exception.map(|(error, time)| (error.clone(), time)),
            };
            report.node(stage_name(index, stage.kind, stage.table), &node);
            stage.figures.into_iter().for_each(|(name, figure)| report.add(name, figure));
        }
        for (index, sink) in self.sinks.iter().enumerate() {
            let figures = sink.figures.lock();
            report.node(sink_name(index, &sink.sink_type), &figures.node);
            report.add("template_misses_total", figures.template_misses);
            report.add("dropped_total", figures.shed);
            report.link(&sink.link);
        }
        let overall = [
            ("spilledInputBatches", spilled.into()),
            ("droppedInputRows", self.inbox.dropped().into()),
            ("droppedOnCycle", pace.dropped_on_cycle.into()),
        ];
        let blamed = blamed.map(|rule| ("heldUpBy", Json::from(rule.as_str())));
        let waiting = self.waiting_for.lock().clone().map(|reason| ("waitingFor", Json::from(reason)));
        report
            .figures
            .extend(overall.into_iter().chain(blamed).chain(waiting).map(|(name, figure)| (name.to_owned(), figure)));
        report.figures
    }
}

fn source_name(relation: &str) -> String {
    format!("source_{relation}")
}

/// The source counts as the first step.
fn stage_name(index: usize, kind: &str, table: Option<&str>) -> String {
    table.map_or_else(|| format!("op_{}_{kind}", index + 2), |table| format!("op_{table}"))
}

fn sink_name(index: usize, sink_type: &str) -> String {
    format!("sink_{sink_type}_{index}")
}

/// The nodes that a run of `plan` reports, and the edges between them.
pub fn topology(plan: &Plan, sinks: &[SinkPlan]) -> Json {
    let sources: Vec<_> = plan.inputs.iter().map(|input| source_name(&input.relation.name)).collect();
    let stages =
        plan.pipeline.stages().enumerate().map(|(index, stage)| vec![stage_name(index, stage.kind, stage.table)]);
    let sinks = sinks.iter().enumerate().map(|(index, sink)| sink_name(index, &sink.sink_type)).collect();
    let layers: Vec<Vec<String>> = [sources.clone()].into_iter().chain(stages).chain([sinks]).collect();
    let edges = layers.windows(2).flat_map(|pair| pair[0].iter().map(|node| (node.clone(), json!(pair[1]))));
    json!({"sources": sources, "edges": edges.collect::<Map<_, _>>()})
}

struct Report {
    figures: Vec<(String, Json)>,
    node: String,
    latency: Duration,
}

impl Report {
    fn add(&mut self, name: &str, figure: impl Into<Json>) {
        self.figures.push((format!("{}_0_{name}", self.node), figure.into()));
    }

    fn node(&mut self, name: String, node: &Node) {
        self.node = name;
        let (reason, time) = node.last_exception.as_ref().map_or(("", 0), |(error, time)| (error.reason(), *time));
        self.add("records_in_total", node.records_in);
        self.add("records_out_total", node.records_out);
        self.add("messages_processed_total", node.records_in);
        self.add("process_latency_us", self.latency.as_micros() as u64);
        self.add("buffer_length", node.waiting);
        self.add("last_invocation", node.last_invocation);
        self.add("exceptions_total", node.exceptions);
        self.add("last_exception", reason);
        self.add("last_exception_time", time);
    }

    fn link(&mut self, link: &Link) {
        let status = link.status();
        let code = match status.state {
            LinkState::Up => 1,
            LinkState::Connecting => 0,
            LinkState::Down => -1,
        };
        self.add("connection_status", code);
        self.add("connection_last_connected_time", status.last_up);
        self.add("connection_last_disconnected_time", status.last_down);
        self.add("connection_last_disconnected_message", status.last_failure);
        self.add("connection_last_try_time", status.last_try);
    }
}

/// One sink's way to its figures.
#[derive(Clone)]
pub struct SinkProbe {
    gauges: Arc<Gauges>,
    index: usize,
}

impl SinkProbe {
    pub fn new(gauges: Arc<Gauges>, index: usize) -> Self {
        Self { gauges, index }
    }

    fn figures(&self) -> parking_lot::MutexGuard<'_, SinkFigures> {
        self.gauges.sinks[self.index].figures.lock()
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.gauges.sinks[self.index].link
    }

    pub fn note_accepted(&self, rows: usize, template_misses: u64, now: Timestamp) {
        let mut figures = self.figures();
        figures.node.records_in += rows as u64;
        (figures.node.last_invocation, figures.template_misses) = (now, template_misses);
    }

    pub fn note_sent(&self, messages: usize) {
        self.figures().node.records_out += messages as u64;
    }

    pub fn note_backlog(&self, batches: usize) {
        self.figures().node.waiting = batches;
    }

    pub fn note_errors(&self, errors: &[RowError], now: Timestamp) {
        let Some(last) = errors.last() else { return };
        self.gauges.life.errors.record(&self.gauges.rule, errors, now);
        let node = &mut self.figures().node;
        node.exceptions += errors.len() as u64;
        node.last_exception = Some((last.clone(), now));
    }

    pub fn note_shed(&self, messages: usize, reason: RowError, now: Timestamp) {
        self.figures().shed += messages as u64;
        self.note_errors(&[reason], now);
    }
}
