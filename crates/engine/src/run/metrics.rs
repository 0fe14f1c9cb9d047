//! The metrics of a running rule. They are updated once for each batch, never for each row.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brooklet_connector::Connectivity;
use brooklet_connector::delivery::Waiting;
use brooklet_core::data::{Batch, Row, RowError, Text, Timestamp};
use brooklet_core::secrets::KnownSecrets;
use brooklet_plan::{Pipeline, Plan, StageReport};
use parking_lot::Mutex;

use super::RuleInputs;
use super::dead_letters::DeadLetters;
use super::drops::Drops;
use super::metrics_snapshot::{Counts, MetricsSnapshot, Node, NodeMessages, Role};
use super::open_sources::Channel;
use super::topology::{sink_name, stage_name};
use super::worker::RoundLock;
use crate::bus::{BlockedOn, Inbox, Sample, Traffic};
use crate::health::Loss;
use crate::past::warm_up::Seam;
use crate::planner::connectors::SinkPlan;
use crate::rule::{Rule, RuleStatus};
use crate::set_aside::RuleSetAside;

/// What a run counts, and what others may ask of it while it runs.
pub struct RuleMetrics {
    pub rule: Text,
    pub status: Arc<RuleStatus>,
    pub is_durable: bool,
    pub pipeline: RoundLock<Pipeline>,
    /// The rule that this one is waiting for.
    pub blocked_on: BlockedOn,
    /// The dictionary that it is stuck on, and why.
    pub waiting_for: Mutex<Option<String>>,
    /// Set until its warm-up is over. It is saved in place of the state.
    pub(super) seam: Mutex<Option<Seam>>,
    /// Set where the last sink takes the failed rows, and no results.
    pub(super) dead_letters: Option<Box<DeadLetters>>,
    withdraws_alerts: AtomicBool,
    pub set_aside: RuleSetAside,
    secrets: KnownSecrets,
    inbox: Arc<Inbox>,
    sources: Box<[SourceMetrics]>,
    sinks: Box<[SinkMetrics]>,
    pace: Mutex<Pace>,
    drops: Mutex<Drops>,
}

struct SourceMetrics {
    name: Text,
    channel: Arc<Channel>,
    is_table: bool,
    is_shared: bool,
    start: Traffic,
    /// The messages that the source had lost before this run joined it.
    lost_before: u64,
    /// Where the fan-out stood when the rule left it.
    end: Mutex<Option<Traffic>>,
    last_fault: Mutex<Option<(RowError, Timestamp)>>,
}

struct SinkMetrics {
    sink_type: Text,
    connectivity: Arc<Connectivity>,
    metrics_snapshot: Mutex<SinkMetricsSnapshot>,
}

#[derive(Default)]
struct SinkMetricsSnapshot {
    counts: Counts,
    last_rows: Option<Timestamp>,
    template_misses: u64,
    messages: NodeMessages,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    last_arrival: Timestamp,
    last_round: Duration,
}

impl RuleMetrics {
    /// Whether the rule is still filling its state from history.
    pub fn is_warming_up(&self) -> bool {
        self.seam.lock().is_some()
    }

    pub(super) fn new(
        rule: &Rule,
        plan: Plan,
        rule_inputs: &RuleInputs,
        sinks: &[SinkPlan],
        is_durable: bool,
        set_aside: RuleSetAside,
    ) -> Self {
        let secrets = set_aside.secrets().clone();
        let sources = plan.inputs.iter().zip(&rule_inputs.subscriptions).map(|(input, subscription)| SourceMetrics {
            name: input.relation.name.as_str().into(),
            channel: subscription.channel.clone(),
            is_table: subscription.is_table,
            is_shared: subscription.is_shared(),
            start: subscription.start,
            lost_before: subscription.channel.connectivity.status().lost_messages,
            end: Mutex::default(),
            last_fault: Mutex::default(),
        });
        let sink = |it: &SinkPlan| SinkMetrics {
            sink_type: it.sink_type.clone(),
            connectivity: Arc::default(),
            metrics_snapshot: Mutex::default(),
        };
        let drops = Mutex::new(Drops::new(set_aside.totals()));
        Self {
            rule: rule.definition.id.as_str().into(),
            status: rule.status.clone(),
            is_durable,
            sources: sources.collect(),
            sinks: sinks.iter().map(sink).collect(),
            pipeline: RoundLock::new(plan.pipeline),
            blocked_on: BlockedOn::default(),
            waiting_for: Mutex::default(),
            seam: Mutex::default(),
            dead_letters: sinks
                .last()
                .filter(|sink| sink.is_dead_letter)
                .map(|_| Box::new(DeadLetters::new(secrets.clone()))),
            withdraws_alerts: AtomicBool::new(false),
            set_aside,
            secrets,
            inbox: rule_inputs.inbox.clone(),
            pace: Mutex::default(),
            drops,
        }
    }

    /// How many sinks of its type come before this one. A new action of another type leaves it as it is.
    pub(super) fn rank(&self, sink: usize) -> usize {
        self.sinks[..sink].iter().filter(|earlier| earlier.sink_type == self.sinks[sink].sink_type).count()
    }

    /// Has the run withdraw its raised alerts when it stops, because no later run will know of them.
    pub(crate) fn withdraw_alerts_at_stop(&self) {
        self.withdraws_alerts.store(true, Ordering::Release);
    }

    pub(super) fn withdraws_alerts(&self) -> bool {
        self.withdraws_alerts.load(Ordering::Acquire)
    }

    /// The rows that the rule keeps of each of its scan tables.
    pub fn scan_tables(&self) -> Vec<(Text, Vec<Row>)> {
        let tables = self.sources.iter().enumerate().filter(|(_, source)| source.is_table);
        tables.map(|(input, source)| (source.name.clone(), self.pipeline.lock().table_rows(input))).collect()
    }

    /// Whether `plan` reads one of the same streams or scan tables, by its name.
    pub(crate) fn shares_an_input_with(&self, plan: &Plan) -> bool {
        plan.inputs.iter().any(|input| self.sources.iter().any(|source| source.name == input.relation.name))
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

    pub(super) fn note_round(&self, started: Instant, last_arrival: Timestamp) {
        let mut pace = self.pace.lock();
        pace.last_arrival = last_arrival.max(0);
        pace.last_round = started.elapsed();
    }

    pub(super) fn note_dropped(&self, reason: &RowError, rows: usize, now: Timestamp) {
        self.drops.lock().note_on_cycle(rows, reason, now);
        self.status.errors.record(&self.rule, std::slice::from_ref(reason), "rule", now);
    }

    /// Takes secrets out of the errors of sources, which quote what a server sent and may go on as rows.
    /// An operator's errors are left alone: a query words those, and could use a mask to test a guess.
    pub(super) fn redact_source_errors(&self, errors: &mut [RowError]) {
        for error in errors.iter_mut().filter(|error| error.stage().is_none()) {
            let reason = self.secrets.redact(error.reason());
            if reason != error.reason() {
                *error = error.with_reason(&reason);
            }
        }
    }

    /// `place` is for the errors that no operator has put its name to.
    pub(super) fn note_failed(&self, errors: &[RowError], place: &str, now: Timestamp) {
        if !errors.is_empty() {
            self.status.errors.record(&self.rule, errors, place, now);
            self.dead_letters.iter().for_each(|letters| letters.post(errors, place, now));
        }
    }

    pub fn is_dead_letter(&self, sink: usize) -> bool {
        self.dead_letters.is_some() && sink + 1 == self.sinks.len()
    }

    pub(super) fn freeze_sources(&self) {
        self.sources.iter().for_each(|source| *source.end.lock() = Some(source.channel.fan_out.traffic()));
    }

    /// For each input, some of the rows that its source has carried lately.
    pub fn samples(&self) -> Vec<Sample> {
        self.sources.iter().map(|source| source.channel.fan_out.sample()).collect()
    }

    pub fn metrics_snapshot(&self) -> MetricsSnapshot {
        self.snapshot_with(self.operator_nodes())
    }

    /// The metrics of the sources and sinks alone, which never wait for the operators.
    pub(crate) fn edges_snapshot(&self, now: Timestamp) -> MetricsSnapshot {
        // The counters are read under the lock, so that two callers cannot note them out of order.
        let mut drops = self.drops.lock();
        drops.observe(self.inbox.dropped(), self.set_aside.totals(), now);
        drop(drops);
        self.snapshot_with(Vec::new())
    }

    fn snapshot_with(&self, operators: Vec<Node>) -> MetricsSnapshot {
        let pace = *self.pace.lock();
        let drops = self.drops.lock().clone();
        let (waiting_rows, spilled_batches) = self.inbox.depth();
        let sources = self.sources.iter().map(|source| self.source_node(source, waiting_rows, pace.last_arrival));
        let sinks = (0..self.sinks.len()).map(|index| self.sink_node(index));
        let actions = self.sinks.iter().enumerate().filter(|(index, _)| !self.is_dead_letter(*index));
        let source_blocked_on = |source: &SourceMetrics| source.channel.blocked_on().filter(|rule| *rule != self.rule);
        let blocked_on = self.blocked_on.lock().clone();
        MetricsSnapshot {
            nodes: sources.chain(operators).chain(sinks).collect(),
            last_round: pace.last_round,
            last_result: actions.filter_map(|(_, sink)| sink.metrics_snapshot.lock().last_rows).max(),
            waiting_rows,
            spilled_batches,
            dropped_input: self.inbox.dropped(),
            dropped_on_cycle: drops.on_cycle,
            rows_not_kept: drops.not_kept,
            last_drop: drops.last_loss,
            last_late_row: drops.last_late_row,
            held_up_by: blocked_on.or_else(|| self.sources.iter().find_map(source_blocked_on)),
            waiting_for: self.waiting_for.lock().clone(),
        }
    }

    fn source_node(&self, source: &SourceMetrics, waiting: usize, last_arrival: Timestamp) -> Node {
        let end = *source.end.lock();
        let Traffic { rows, faults, repaired } =
            end.unwrap_or_else(|| source.channel.fan_out.traffic()).since(source.start);
        let counts = Counts {
            records_in: rows + faults,
            records_out: rows,
            dry: 0,
            waiting,
            last_invocation: last_arrival,
            exceptions: faults,
            last_exception: source.last_fault.lock().clone(),
        };
        let link = source.channel.connectivity.status();
        let lost = link.lost_messages - source.lost_before;
        let last_loss = (lost > 0).then(|| Loss {
            time: link.last_loss,
            reason: self.secrets.redact(&format!("at the source of `{}`, {}", source.name, link.last_loss_reason)),
        });
        Node {
            role: Role::Source,
            name: source.name.to_string(),
            kind: source.name.clone(),
            counts,
            own: vec![("repaired_messages_total", repaired)],
            connectivity: Some(link),
            messages: NodeMessages { lost, last_loss, ..NodeMessages::default() },
        }
    }

    fn operator_nodes(&self) -> Vec<Node> {
        let last_arrival = self.pace.lock().last_arrival;
        let node = |(index, stage): (usize, StageReport<'_>)| Node {
            role: Role::Operator,
            kind: stage.kind.into(),
            name: stage_name(index, stage.kind, stage.table),
            counts: Counts {
                records_in: stage.records_in,
                records_out: stage.records_out,
                dry: stage.dry,
                waiting: 0,
                last_invocation: last_arrival,
                exceptions: stage.exceptions,
                last_exception: stage.last_exception.map(|(error, time)| (error.clone(), time)),
            },
            own: stage.metrics_snapshot,
            connectivity: None,
            messages: NodeMessages::default(),
        };
        self.pipeline.lock().stages().enumerate().map(node).collect()
    }

    fn sink_node(&self, index: usize) -> Node {
        let sink = &self.sinks[index];
        let connectivity = Some(sink.connectivity.status());
        let SinkMetricsSnapshot { counts, template_misses, messages, .. } = &*sink.metrics_snapshot.lock();
        let sent = if self.is_dead_letter(index) { 0 } else { counts.records_out };
        Node {
            role: Role::Sink,
            kind: sink.sink_type.clone(),
            name: sink_name(index, &sink.sink_type),
            counts: counts.clone(),
            own: vec![
                ("template_misses_total", *template_misses),
                ("dropped_total", messages.lost),
                ("expired_total", messages.expired),
                ("set_aside_total", messages.set_aside),
            ],
            connectivity,
            messages: NodeMessages { sent, ..messages.clone() },
        }
    }
}

/// One sink's way to its metrics.
#[derive(Clone)]
pub struct SinkProbe {
    metrics: Arc<RuleMetrics>,
    index: usize,
}

impl SinkProbe {
    pub fn new(metrics: Arc<RuleMetrics>, index: usize) -> Self {
        Self { metrics, index }
    }

    fn metrics_snapshot(&self) -> parking_lot::MutexGuard<'_, SinkMetricsSnapshot> {
        self.metrics.sinks[self.index].metrics_snapshot.lock()
    }

    pub fn connectivity(&self) -> &Arc<Connectivity> {
        &self.metrics.sinks[self.index].connectivity
    }

    pub fn note_accepted(&self, rows: usize, template_misses: u64, now: Timestamp) {
        let mut metrics_snapshot = self.metrics_snapshot();
        metrics_snapshot.counts.records_in += rows as u64;
        metrics_snapshot.last_rows = if rows > 0 { Some(now) } else { metrics_snapshot.last_rows };
        metrics_snapshot.counts.last_invocation = now;
        metrics_snapshot.template_misses = template_misses;
    }

    pub fn note_sent(&self, messages: usize) {
        self.metrics_snapshot().counts.records_out += messages as u64;
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn set_aside(&self) -> &RuleSetAside {
        &self.metrics.set_aside
    }

    pub fn note_waiting(&self, waiting: Waiting) {
        let mut metrics_snapshot = self.metrics_snapshot();
        metrics_snapshot.counts.waiting = waiting.messages as usize;
        metrics_snapshot.messages.waiting = waiting.messages;
        metrics_snapshot.messages.oldest_waiting = waiting.oldest;
        metrics_snapshot.messages.obstacle = waiting.cause.map(|cause| cause.reason);
    }

    pub fn note_set_aside(&self, messages: usize) {
        self.metrics_snapshot().messages.set_aside += messages as u64;
    }

    pub fn note_expired(&self, messages: usize, now: Timestamp) {
        if messages > 0 {
            let counts = &mut self.metrics_snapshot().messages;
            counts.expired += messages as u64;
            counts.last_loss = Some(Loss { time: now, reason: "it passed its action's `expiry`".to_owned() });
        }
    }

    pub fn note_errors(&self, errors: &[RowError], now: Timestamp) {
        let Some(last) = errors.last() else { return };
        let Self { metrics, index } = self;
        let place = format!("sink {}", metrics.sinks[*index].sink_type);
        match metrics.is_dead_letter(*index) {
            true => metrics.status.errors.record(&metrics.rule, errors, &place, now),
            false => metrics.note_failed(errors, &place, now),
        }
        let counts = &mut self.metrics_snapshot().counts;
        counts.exceptions += errors.len() as u64;
        counts.last_exception = Some((last.abridged(), now));
    }

    pub fn note_shed(&self, messages: usize, reason: RowError, now: Timestamp) {
        let mut metrics_snapshot = self.metrics_snapshot();
        metrics_snapshot.messages.lost += messages as u64;
        metrics_snapshot.messages.last_loss =
            Some(Loss { time: now, reason: self.metrics.secrets.redact(reason.reason()) });
        drop(metrics_snapshot);
        self.note_errors(&[reason], now);
    }
}
