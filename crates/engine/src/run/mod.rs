//! A rule while it runs: its subscriptions on the sources, its task, and its outputs.
//!
//! Invariant: stopping loses nothing. Whatever has reached the rule is either processed and
//! delivered within a short grace, or saved on disk for its next run.

mod dead_letters;
mod drops;
mod durable;
mod encoding;
mod fetching;
mod message_ids;
mod metrics;
mod metrics_snapshot;
mod open_sources;
mod outbox;
mod output;
mod queue_sink;
mod recovery;
pub(super) mod saved;
mod topology;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::Connectivity;
use brooklet_core::data::{Batch, Text};
use brooklet_plan::{Digest, Kept, RelationKind};
use brooklet_store::Section;
use durable::SnapshotRequests;
pub use durable::{Determinism, Durable, PausedRule};
pub use message_ids::Numbering;
pub use metrics::RuleMetrics;
pub use metrics_snapshot::{Counts, MetricsSnapshot, Node, Role};
pub use open_sources::OpenSources;
use open_sources::SourceSubscription;
use output::Output;
use recovery::Replan;
use saved::Restored;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
pub use topology::{Topology, topology};
use worker::Worker;
pub use worker::{ExitReason, UnprocessedInput, aside};

use super::checkpoint::Checkpoints;
use super::error::{EngineError, Result};
use super::planner::Planner;
use super::queues::Queues;
use super::refusal::RuleRefusal;
use super::rule::{Prepared, Rule, prepare};
use super::set_aside::{RuleSetAside, SetAside};
use super::tables::Tables;
use super::upgrade;
use crate::bus::{HadRetained, Inbox, Reader, Spilled, Topics};
use crate::history::{Position, Recorder, RecordingPlan};
use crate::past::warm_up::WarmUp;

/// How long a stopping rule may take to drain.
const GRACE: Duration = Duration::from_secs(2);

/// The spill queues of a rule all have names that start with this.
pub fn queue_prefix(rule: &str) -> String {
    format!("rule/{rule}/")
}

fn inbox_name(rule: &str) -> String {
    format!("{}in", queue_prefix(rule))
}

/// Whether the queue of that name is the outbox of an action.
pub fn is_outbox(queue: &str) -> bool {
    queue.strip_prefix("rule/").and_then(|rest| rest.split_once('/')).is_some_and(|(_, rest)| rest.starts_with("out/"))
}

/// The rule whose queue a record of a checkpoint describes. The other records are offsets.
pub fn rule_of_queue(record: &str) -> Option<&str> {
    let (rule, rest) = record.strip_prefix("rule/")?.split_once('/')?;
    (!rest.starts_with("source/")).then_some(rule)
}

/// For the offset of a source that a rule has to itself: the rule, and the rest of the name.
pub fn rule_of_source(record: &str) -> Option<(&str, &str)> {
    let (rule, rest) = record.strip_prefix("rule/")?.split_once('/')?;
    Some((rule, rest.strip_prefix("source/")?))
}

/// What a run uses of the engine.
pub struct RunContext {
    pub planner: Arc<Planner>,
    pub topics: Arc<Topics>,
    pub tables: Arc<Tables>,
    pub queues: Arc<Queues>,
    pub set_aside: Arc<SetAside>,
    pub checkpoints: Arc<Checkpoints>,
    /// Unbounded in type only: a rule has one run and one timer.
    pub events: mpsc::UnboundedSender<Event>,
}

impl RunContext {
    pub fn exit_guard(&self, rule: Text, serial: u64) -> ExitGuard {
        ExitGuard { events: self.events.clone(), rule, serial }
    }
}

/// What runs and timers tell the supervisor.
pub enum Event {
    /// A rule's task has gone.
    Ended { rule: Text, serial: u64 },
    /// A rule's schedule, or its pause after a failure, wants another look.
    Due { rule: Text },
}

/// The receiving end of a rule. It can be attached before the rule runs, and queues meanwhile.
pub struct RuleInputs {
    inbox: Arc<Inbox>,
    /// For the scan tables that the rule reads by itself, which load before any stream is looked at.
    table_inbox: Option<Arc<Inbox>>,
    subscriptions: Vec<SourceSubscription>,
    /// Records the rule's results. It begins with the inputs, so that a new version of the rule leaves no gap.
    results_recorder: Option<Arc<Recorder>>,
}

pub struct Run {
    pub serial: u64,
    pub metrics: Arc<RuleMetrics>,
    pub rule_inputs: RuleInputs,
    /// The durable queues that it reads or writes.
    pub queues: Vec<Text>,
    /// What its warm-up lacks.
    pub warnings: Vec<String>,
    /// The meaning of its plan.
    query: Digest,
    is_temp: bool,
    stop: CancellationToken,
    task: JoinHandle<UnprocessedInput>,
    durable: Option<Arc<Durable>>,
}

/// How a run is to differ from the plain one.
pub struct Launch {
    pub serial: u64,
    /// What the previous run saved.
    pub saved: Option<Vec<u8>>,
    /// Results that go out first, to withdraw the alerts that an earlier version left raised.
    pub withdrawals: Batch,
    pub is_on_cycle: bool,
    pub is_durable: bool,
    /// The rule waits for this.
    pub booted: CancellationToken,
    /// And for these, which are of shared tables that have yet to catch up.
    pub awaited: Vec<CancellationToken>,
    pub numbering: Numbering,
    /// What the rule is to read first, if it turns out to have no state.
    pub warm_up: Option<WarmUp>,
}

impl RuleInputs {
    /// Takes over from `replaced` on the sources that both read, with no row lost or doubled.
    pub fn attach(
        rule: &str,
        prepared: &mut Prepared,
        is_durable: bool,
        open_sources: &mut OpenSources,
        replaced: Option<&Self>,
    ) -> Self {
        let mut source_names = prepared.source_names();
        let history = open_sources.history();
        let recording = if is_durable { history.plan(rule, prepared) } else { RecordingPlan::default() };
        let results_recorder = recording.results.map(|plan| history.recorder(plan));
        let inputs = &prepared.plan.inputs;
        let names = || inputs.iter().map(|input| Text::from(input.relation.name.as_str()));
        let new_inbox = || Inbox::new(rule, names(), prepared.options.buffer_length);
        let mut rule_inputs = Self {
            inbox: new_inbox(),
            table_inbox: None,
            subscriptions: Vec::with_capacity(inputs.len()),
            results_recorder,
        };
        for (input, source) in std::mem::take(&mut prepared.sources).into_iter().enumerate() {
            let is_table = inputs[input].relation.kind != RelationKind::Stream;
            let inbox = match is_table && source.sharing.is_none() {
                true => rule_inputs.table_inbox.get_or_insert_with(new_inbox),
                false => &rule_inputs.inbox,
            };
            let equality = prepared.plan.equality.clone();
            let reader = Reader { inbox: inbox.clone(), input, policy: source.policy, equality };
            let name = source_names[input].take().filter(|_| is_durable);
            rule_inputs.subscriptions.push(open_sources.attach(
                (source, name),
                reader,
                is_table,
                replaced.and_then(|old| old.subscriptions.get(input)),
                recording.inputs.get(input).cloned().flatten(),
            ));
        }
        rule_inputs
    }

    pub fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    /// For each input that is recorded, the position of the first row that the inbox gets.
    pub fn history_positions(&self) -> impl Iterator<Item = Option<Position>> {
        self.subscriptions.iter().map(|subscription| subscription.history_position)
    }

    /// Whether devices or other rules would wait too, if this rule made its input wait.
    pub fn shares_a_stream(&self) -> bool {
        self.subscriptions.iter().any(|subscription| !subscription.is_table && subscription.is_shared())
    }

    /// One for each input.
    pub fn connectivities(&self) -> impl Iterator<Item = Arc<Connectivity>> {
        self.subscriptions.iter().map(|subscription| subscription.channel.connectivity.clone())
    }

    /// Returns where each of the sources had got to.
    pub async fn detach(&mut self, open_sources: &mut OpenSources) -> Vec<Option<Vec<u8>>> {
        self.table_inbox.iter().chain([&self.inbox]).for_each(|inbox| inbox.release_senders());
        let mut offsets = Vec::new();
        for subscription in std::mem::take(&mut self.subscriptions) {
            offsets.push(open_sources.detach(subscription).await);
        }
        offsets
    }
}

impl Run {
    /// Also returns how much of its saved state the rule took up. A failure hands the inputs back.
    pub fn launch(
        context: &RunContext,
        rule: &Arc<Rule>,
        mut prepared: Prepared,
        (rule_inputs, open_sources): (RuleInputs, &mut OpenSources),
        mut how: Launch,
    ) -> Result<(Self, Kept), (Box<RuleInputs>, EngineError)> {
        let id = &rule.definition.id;
        let query = prepared.plan.meaning;
        let record = how
            .saved
            .take()
            .and_then(|record| upgrade::rule_state(&context.planner, &rule.definition, &prepared, record));
        let connectors: Vec<_> = prepared
            .plan
            .inputs
            .iter()
            .map(|it| context.planner.connectors().get(&it.relation.options.source_type))
            .collect();
        let pipeline = &mut prepared.plan.pipeline;
        let restored = record.as_ref().map(|it| aside(|| saved::restore(it, query, pipeline, &connectors)));
        let Restored { kept, offsets, retained, snapshot } = match restored.transpose() {
            Ok(restored) => restored.unwrap_or_default(),
            Err(error) => {
                context.checkpoints.pending_writes().stage((Section::RuleState, id.clone(), None));
                return Err((Box::new(rule_inputs), RuleRefusal::UnreadableState(error).into()));
            }
        };
        let broken_off = record.as_deref().and_then(saved::seam_of);
        let is_first_attempt = broken_off.is_none();
        let mut warm_up = how.warm_up.take().filter(|_| kept == Kept::Nothing || broken_off.is_some());
        warm_up.iter_mut().zip(broken_off).for_each(|(warm_up, seam)| warm_up.resume(seam));
        // A rule with no state has lost none.
        let state = if prepared.plan.pipeline.is_stateful() { kept } else { Kept::All };
        for (input, subscription) in rule_inputs.subscriptions.iter().enumerate() {
            let had = retained.get(input).cloned().unwrap_or_default();
            open_sources.resume(subscription, state, offsets.get(input).cloned().flatten(), had);
        }

        if let Some(recorder) = &rule_inputs.results_recorder
            && rule.definition.query_reads_environment()
        {
            recorder.restrict();
        }

        let is_row_by_row = prepared.feeds_its_own_lookup();
        let queues: Vec<_> = prepared.queues().collect();
        let determinism = prepared.determinism(rule_inputs.subscriptions.iter().all(SourceSubscription::has_offset));
        let Prepared { plan, options, sinks, .. } = prepared;
        let set_aside = RuleSetAside::new(context, id, &plan, &sinks);
        let metrics = Arc::new(RuleMetrics::new(rule, plan, &rule_inputs, &sinks, how.is_durable, set_aside));
        let quota = context.planner.settings().limits.outbox_bytes;
        let spill =
            context.checkpoints.pending_writes().open_queue(&inbox_name(id), quota, Spilled::bytes, how.is_durable);
        let opened = spill.map_err(EngineError::from).and_then(|spill| {
            if let Some(warm_up) = warm_up.as_mut().filter(|_| is_first_attempt) {
                warm_up.seam.has_leftover = !spill.is_empty();
            }
            rule_inputs.inbox.spill_to(spill, how.is_durable);
            if options.qos == 0 && queues.is_empty() {
                rule_inputs.inbox.shed_when_stalled();
            }
            let open = |(index, sink)| Output::open(context, sink, (&metrics, index), &rule_inputs, &how, options.qos);
            sinks.into_iter().enumerate().map(open).collect::<Result<Vec<_>>>()
        });
        let outputs = match opened {
            Ok(outputs) => outputs.into_boxed_slice(),
            Err(error) => return Err((Box::new(rule_inputs), error)),
        };

        *metrics.seam.lock() = warm_up.as_ref().map(|warm_up| warm_up.seam.clone());
        let warnings = warm_up.iter().flat_map(|warm_up| warm_up.warnings(&context.planner)).collect();
        let durable = how.is_durable.then(|| {
            let checkpoints = context.checkpoints.clone();
            // History must know after a crash that the rule was running.
            checkpoints.hurry();
            Arc::new(Durable::new(
                checkpoints,
                metrics.clone(),
                rule_inputs.inbox.clone(),
                query,
                determinism,
                snapshot,
                rule_inputs.subscriptions.iter().map(SourceSubscription::withheld).collect(),
            ))
        });
        let asked = durable.clone().map(SnapshotRequests);
        let clock = context.planner.settings().clock;
        let replan = replan(&context.planner, rule, query);
        let shared = (clock, context.tables.memory());
        let mut worker =
            Worker::new(metrics.clone(), &rule_inputs, outputs, shared, &how, is_row_by_row, (durable.clone(), replan));
        warm_up.into_iter().for_each(|warm_up| worker.start_with(warm_up, context.planner.clone()));
        let stop = CancellationToken::new();
        let exit_guard = context.exit_guard(id.into(), how.serial);
        let stopped = stop.clone();
        // A task keeps room for all that it has captured, even once that has moved.
        let worker = Box::new(worker);
        #[expect(clippy::disallowed_methods, reason = "it runs for every message")]
        let task = tokio::spawn(async move {
            let _exit_guard = exit_guard;
            worker.run(stopped, asked).await
        });
        let is_temp = rule.definition.is_temp;
        Ok((
            Self { serial: how.serial, metrics, rule_inputs, queues, warnings, query, is_temp, stop, task, durable },
            kept,
        ))
    }

    pub fn is_durable(&self) -> bool {
        self.durable.is_some()
    }

    /// The rule's part in checkpoints, if it has one.
    pub fn durable(&self) -> Option<&Arc<Durable>> {
        self.durable.as_ref()
    }

    /// Ends a run at once, and keeps nothing of it.
    pub async fn abandon(mut self, open_sources: &mut OpenSources) -> ExitReason {
        self.rule_inputs.detach(open_sources).await;
        self.task.abort();
        self.task.await.map_or(ExitReason::Stopped, |unprocessed_input| unprocessed_input.exit_reason)
    }

    /// Leaves the sources, and tells the task to drain. Several rules can then drain side by side.
    pub async fn begin_stop(mut self, open_sources: &mut OpenSources) -> Stopping {
        let own_sources = self.rule_inputs.subscriptions.iter().filter_map(SourceSubscription::own_name).collect();
        let mut retained = Vec::new();
        for subscription in &self.rule_inputs.subscriptions {
            retained.push(open_sources.had_retained(subscription).await);
        }
        let offsets = self.rule_inputs.detach(open_sources).await;
        self.metrics.freeze_sources();
        self.stop.cancel();
        Stopping { run: self, offsets, retained, own_sources }
    }
}

fn replan(planner: &Arc<Planner>, rule: &Arc<Rule>, query: Digest) -> Replan {
    let planner = Arc::downgrade(planner);
    let rule = rule.clone();
    Box::new(move || {
        let planner = planner.upgrade()?;
        let prepared = prepare(&planner, &rule.definition, &*planner).ok()?;
        (prepared.plan.meaning == query).then_some(prepared.plan.pipeline)
    })
}

pub struct Stopping {
    run: Run,
    /// The names of the durable sources that the rule had to itself.
    own_sources: Vec<String>,
    offsets: Vec<Option<Vec<u8>>>,
    retained: Vec<HadRetained>,
}

pub struct Stopped {
    pub exit_reason: ExitReason,
    pub metrics: Arc<RuleMetrics>,
    /// That of a temporary rule, which only a run that takes over at once can have.
    pub state: Option<Vec<u8>>,
}

impl Stopping {
    /// Stages what the rule's next run is to start from.
    pub async fn finish(self, checkpoints: &Checkpoints) -> Stopped {
        let Run { metrics, rule_inputs, query, is_temp, task, durable, .. } = self.run;
        let UnprocessedInput { exit_reason, unread, outputs } = task.await.unwrap_or_else(|panic| UnprocessedInput {
            exit_reason: recovery::given_up(&panic.to_string()).into(),
            unread: Default::default(),
            outputs: Vec::new(),
        });
        // A finished rule reads its input afresh next time, and a failed one may have failed by its state.
        let mut state = match exit_reason {
            ExitReason::Stopped | ExitReason::OutOfMemory(_) | ExitReason::StateTooLarge(_) => aside(|| {
                if let Some(seam) = &*metrics.seam.lock() {
                    return Some(saved::warm_up_record(query, &self.offsets, &self.retained, seam));
                }
                saved::record(
                    query,
                    &self.offsets,
                    &self.retained,
                    saved::snapshot(&metrics.pipeline.lock()).as_deref(),
                )
            }),
            ExitReason::Done | ExitReason::Failed(_) => None,
        };
        let mut pending_writes = checkpoints.pending_writes();
        pending_writes.stage((Section::RuleState, metrics.rule.to_string(), state.take_if(|_| !is_temp)));
        if durable.is_some() {
            pending_writes.stage_queue(durable::snapshot_input(&metrics.rule, &rule_inputs.inbox, &unread));
            outputs.into_iter().for_each(|output| pending_writes.stage_output(output));
            let finished = self.own_sources.into_iter().filter(|_| exit_reason == ExitReason::Done);
            finished.for_each(|name| pending_writes.stage((Section::Checkpoint, name, None)));
            // Even where no state has changed, history must know after a crash that the rule was not running.
            checkpoints.hurry();
        } else if let Err(error) = aside(|| rule_inputs.inbox.persist(unread)) {
            tracing::error!(rule = %metrics.rule, "input that could not drain is lost: {error}");
        }
        Stopped { exit_reason, metrics, state }
    }
}

/// Tells the engine that a rule's task has gone, even by a panic.
pub struct ExitGuard {
    events: tokio::sync::mpsc::UnboundedSender<Event>,
    rule: Text,
    serial: u64,
}

impl Drop for ExitGuard {
    fn drop(&mut self) {
        // Nobody listens once the engine is shutting down, and then nobody needs to.
        _ = self.events.send(Event::Ended { rule: std::mem::take(&mut self.rule), serial: self.serial });
    }
}
