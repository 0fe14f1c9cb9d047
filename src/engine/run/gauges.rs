//! The figures of a running rule. They are updated once for each batch, never for each row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brooklet_core::data::{Batch, Row, RowError, Text, Timestamp};
use brooklet_core::secrets::KnownSecrets;
use brooklet_plan::{Pipeline, Plan};
use parking_lot::Mutex;

use super::Intake;
use super::dead_letters::DeadLetters;
use super::feeds::Channel;
use super::figures::{Counts, Figures, Node, Role};
use super::topology::{sink_name, stage_name};
use crate::bus::{Blame, Inbox, Sample, Traffic};
use crate::connector::Link;
use crate::engine::connectors::SinkPlan;
use crate::engine::rule::{Life, Rule};

pub struct Gauges {
    pub rule: Text,
    pub life: Arc<Life>,
    pub is_durable: bool,
    pub pipeline: Mutex<Pipeline>,
    /// The rule that this one is waiting for.
    pub blame: Blame,
    /// The dictionary that it is stuck on, and why.
    pub waiting_for: Mutex<Option<String>>,
    /// Set where the last sink takes the failed rows, and no results.
    pub(super) dead_letters: Option<Box<DeadLetters>>,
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
    counts: Counts,
    last_rows: Option<Timestamp>,
    template_misses: u64,
    shed: u64,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    last_arrival: Timestamp,
    last_round: Duration,
    dropped_on_cycle: u64,
}

impl Gauges {
    pub(super) fn new(
        rule: &Rule,
        plan: Plan,
        intake: &Intake,
        sinks: &[SinkPlan],
        is_durable: bool,
        secrets: &KnownSecrets,
    ) -> Self {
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
            dead_letters: sinks
                .last()
                .filter(|sink| sink.is_dead_letter)
                .map(|_| Box::new(DeadLetters::new(secrets.clone()))),
            inbox: intake.inbox.clone(),
            pace: Mutex::default(),
        }
    }

    /// How many sinks of its type come before this one. A new action of another type leaves it as it is.
    pub(super) fn rank(&self, sink: usize) -> usize {
        self.sinks[..sink].iter().filter(|earlier| earlier.sink_type == self.sinks[sink].sink_type).count()
    }

    /// The rows that the rule keeps of each of its scan tables.
    pub fn scan_tables(&self) -> Vec<(Text, Vec<Row>)> {
        let tables = self.sources.iter().enumerate().filter(|(_, source)| source.is_table);
        tables.map(|(input, source)| (source.name.clone(), self.pipeline.lock().table_rows(input))).collect()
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
            *self.sources[input].last_fault.lock() = Some((fault.abridged(), now));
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
        self.life.errors.record(&self.rule, std::slice::from_ref(reason), "rule", now);
    }

    /// `place` is for the errors that no operator has put its name to.
    pub(super) fn note_failed(&self, errors: &[RowError], place: &str, now: Timestamp) {
        if !errors.is_empty() {
            self.life.errors.record(&self.rule, errors, place, now);
            self.dead_letters.iter().for_each(|letters| letters.post(errors, place, now));
        }
    }

    pub fn is_dead_letter(&self, sink: usize) -> bool {
        self.dead_letters.is_some() && sink + 1 == self.sinks.len()
    }

    pub(super) fn freeze_sources(&self) {
        self.sources.iter().for_each(|source| *source.end.lock() = Some(source.channel.feed.traffic()));
    }

    /// For each input, some of the rows that its source has carried lately.
    pub fn samples(&self) -> Vec<Sample> {
        self.sources.iter().map(|source| source.channel.feed.sample()).collect()
    }

    pub fn figures(&self) -> Figures {
        let (pace, (waiting, spilled)) = (*self.pace.lock(), self.inbox.depth());
        let (mut nodes, mut blamed, mut last_result) = (Vec::new(), self.blame.lock().clone(), None);
        for source in &self.sources {
            let end = *source.end.lock();
            let Traffic { rows, faults, repaired } =
                end.unwrap_or_else(|| source.channel.feed.traffic()).since(source.start);
            let counts = Counts {
                records_in: rows + faults,
                records_out: rows,
                dry: 0,
                waiting,
                last_invocation: pace.last_arrival,
                exceptions: faults,
                last_exception: source.last_fault.lock().clone(),
            };
            let (kind, link) = (source.name.clone(), Some(source.channel.link.status()));
            let own = vec![("repaired_messages_total", repaired)];
            nodes.push(Node { role: Role::Source, name: kind.to_string(), kind, counts, own, link });
            blamed = blamed.or(source.channel.blame().filter(|rule| *rule != self.rule));
        }
        for (index, stage) in self.pipeline.lock().stages().enumerate() {
            let counts = Counts {
                records_in: stage.records_in,
                records_out: stage.records_out,
                dry: stage.dry,
                waiting: 0,
                last_invocation: pace.last_arrival,
                exceptions: stage.exceptions,
                last_exception: stage.last_exception.map(|(error, time)| (error.clone(), time)),
            };
            let (kind, name) = (stage.kind.into(), stage_name(index, stage.kind, stage.table));
            nodes.push(Node { role: Role::Operator, kind, name, counts, own: stage.figures, link: None });
        }
        for (index, sink) in self.sinks.iter().enumerate() {
            let (kind, link, figures) = (sink.sink_type.clone(), Some(sink.link.status()), sink.figures.lock());
            let own = vec![("template_misses_total", figures.template_misses), ("dropped_total", figures.shed)];
            let (name, counts) = (sink_name(index, &kind), figures.counts.clone());
            nodes.push(Node { role: Role::Sink, kind, name, counts, own, link });
            last_result = last_result.max(figures.last_rows.filter(|_| !self.is_dead_letter(index)));
        }
        Figures {
            nodes,
            last_round: pace.last_round,
            last_result,
            waiting_rows: waiting,
            spilled_batches: spilled,
            dropped_input: self.inbox.dropped(),
            dropped_on_cycle: pace.dropped_on_cycle,
            held_up_by: blamed,
            waiting_for: self.waiting_for.lock().clone(),
        }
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
        figures.counts.records_in += rows as u64;
        figures.last_rows = if rows > 0 { Some(now) } else { figures.last_rows };
        (figures.counts.last_invocation, figures.template_misses) = (now, template_misses);
    }

    pub fn note_sent(&self, messages: usize) {
        self.figures().counts.records_out += messages as u64;
    }

    pub fn note_backlog(&self, batches: usize) {
        self.figures().counts.waiting = batches;
    }

    pub fn note_errors(&self, errors: &[RowError], now: Timestamp) {
        let Some(last) = errors.last() else { return };
        let Self { gauges, index } = self;
        let place = format!("sink {}", gauges.sinks[*index].sink_type);
        match gauges.is_dead_letter(*index) {
            true => gauges.life.errors.record(&gauges.rule, errors, &place, now),
            false => gauges.note_failed(errors, &place, now),
        }
        let counts = &mut self.figures().counts;
        counts.exceptions += errors.len() as u64;
        counts.last_exception = Some((last.abridged(), now));
    }

    pub fn note_shed(&self, messages: usize, reason: RowError, now: Timestamp) {
        self.figures().shed += messages as u64;
        self.note_errors(&[reason], now);
    }
}
