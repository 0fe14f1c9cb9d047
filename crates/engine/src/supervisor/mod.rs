//! Starting and stopping rules, so that each does what its definition and schedule say.
//!
//! Invariant: saved state is deleted when a run takes it up, unless checkpoints keep it current.
//! After a crash a rule is therefore empty or replays, and never goes on from a stale state. What
//! is staged here is committed when the transaction ends.

mod counts;
mod live;
mod memory;
mod succession;
mod warm_up;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_core::clock::Clock;
use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::data::{Text, Timestamp};
use brooklet_plan::Kept;
use brooklet_store::Section;
use foldhash::HashMap;
use live::LiveQuery;
pub use live::{LiveQueryError, LiveRun};
pub(crate) use memory::needed_memory_deletion;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::catalog::{CurrentCatalog, Origin};
use super::checkpoint::{Checkpointer, EndedRules, PausedRules, pause};
use super::dependencies::Edges;
use super::draft::check_dependencies;
use super::error::{EngineError, Result};
use super::health::MessageCounts;
use super::records::{self, Write};
use super::refusal::RuleRefusal;
use super::rule::{MetricsSource, Phase, Prepared, Rule, RuleDefinition, RuleOptions, Verdict, prepare};
use super::run::{Event, ExitReason, Launch, OpenSources, RuleInputs, Run, RunContext, Stopped};
use super::{SUBSCRIBE_TIMEOUT, subscribed};

/// A run that lasted this long ends a row of failures.
const HEALTHY_MILLIS: Timestamp = 60_000;
const CANCELED: &str = "canceled manually";

/// How far an engine is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Definitions can change, but no rule runs yet.
    Loading,
    Running,
    Closed,
}

/// What reconciling does to a rule that should run and already does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfRunning {
    Keep,
    Restart,
}

/// Owns the runs of rules, their sources and their timers. It is the only writer of a rule's status.
pub struct Supervisor {
    context: RunContext,
    catalog: CurrentCatalog,
    clock: Clock,
    /// Tells since when a rule has been wanted, from which its `duration` counts.
    steady_clock: Clock,
    stage: Stage,
    /// Cancelled once the first rules are all attached and their sources open.
    booted: CancellationToken,
    sources: OpenSources,
    runs: HashMap<Text, Run>,
    live_queries: HashMap<Text, LiveQuery>,
    /// Dropping a set ends its task.
    timers: HashMap<Text, JoinSet<()>>,
    last_serial: u64,
    /// When the counts of the running rules were last staged.
    counts_staged: Option<tokio::time::Instant>,
}

impl Supervisor {
    pub fn new(context: RunContext, catalog: CurrentCatalog) -> Self {
        Self {
            catalog,
            clock: context.planner.settings().clock,
            steady_clock: context.planner.settings().clock.steady(0),
            stage: Stage::Loading,
            booted: CancellationToken::new(),
            sources: OpenSources::new(
                context.topics.clone(),
                context.checkpoints.clone(),
                context.planner.history().clone(),
            ),
            runs: HashMap::default(),
            live_queries: HashMap::default(),
            timers: HashMap::default(),
            last_serial: 0,
            counts_staged: None,
            context,
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn booted(&self) -> &CancellationToken {
        &self.booted
    }

    pub fn sources(&self) -> &OpenSources {
        &self.sources
    }

    pub fn sources_mut(&mut self) -> &mut OpenSources {
        &mut self.sources
    }

    pub fn run_of(&self, rule: &str) -> Option<&Run> {
        self.runs.get(rule)
    }

    /// By the ids of their rules, in no order.
    pub fn runs(&self) -> impl Iterator<Item = (&Text, &Run)> {
        self.runs.iter()
    }

    /// The rules that run, or wait for their schedule or for another attempt.
    pub fn running_or_waiting(&self) -> BTreeSet<Text> {
        self.runs.keys().chain(self.timers.keys()).cloned().collect_set()
    }

    /// Attaches every rule that should run. They wait for [`Supervisor::finish_boot`].
    pub async fn start_all(&mut self, checkpointer: &mut Checkpointer) {
        self.stage = Stage::Running;
        let now = self.steady_clock.now();
        let catalog = self.catalog.get();
        // Those that were stopped for want of memory get only what the others leave.
        let mut rules: Vec<_> = catalog.rules().collect();
        rules.compact_sort_by_cached_key(|rule| self.needed_memory(&rule.definition.id));
        for rule in rules {
            rule.status.edit().since = now;
            self.load_counts(rule);
            self.reconcile(&Text::from(&rule.definition.id), IfRunning::Keep, checkpointer).await;
        }
    }

    /// Lets the first rules go. Returns false if they have gone already.
    pub fn finish_boot(&self) -> bool {
        let is_first = !self.booted.is_cancelled();
        self.booted.cancel();
        is_first
    }

    /// Stops the sources, and drains each rule before those that it feeds.
    pub async fn stop_all(&mut self) {
        self.stage = Stage::Closed;
        self.timers.clear();
        self.end_live_queries().await;
        self.sources.close_outside_sources().await;
        let layers = self.catalog.get().graph().layers(self.runs.keys().cloned());
        for layer in layers {
            self.halt(&layer).await;
        }
    }

    pub async fn handle(&mut self, event: Event, checkpointer: &mut Checkpointer) {
        match event {
            Event::Due { rule } => _ = self.reconcile(&rule, IfRunning::Keep, checkpointer).await,
            Event::Ended { rule, serial } if self.runs.get(&rule).is_some_and(|run| run.serial == serial) => {
                self.reap(&[rule]).await;
            }
            Event::Ended { rule, .. } => self.end_live_query(&rule).await,
        }
    }

    /// The catalog's entry for a new definition. It takes over the status of the rule that has its id.
    pub fn adopt(
        &self,
        definition: RuleDefinition,
        origin: Origin,
        triggered: Option<bool>,
        warnings: Vec<String>,
    ) -> Rule {
        for warning in &warnings {
            tracing::warn!(rule = %definition.id, "{}", warning.escape_debug());
        }
        let known = self.catalog.get().find_rule(&definition.id).map(|old| old.status.clone());
        let is_new = known.is_none();
        let status = known.unwrap_or_default();
        let mut state = status.edit();
        state.triggered = triggered;
        state.warnings = warnings;
        state.since = self.steady_clock.now();
        state.failures_in_a_row = 0;
        drop(state);
        let rule = Rule { definition, origin, status };
        if is_new {
            // A rule whose file was away has counts from before.
            self.load_counts(&rule);
        }
        rule
    }

    /// Stops rules that leave the catalog. Those that are `deleted` lose their state, and so withdraw their alerts.
    pub async fn forget(&mut self, ids: &[Text], deleted: &[Text]) {
        deleted.iter().filter_map(|id| self.runs.get(id)).for_each(|run| run.metrics.withdraw_alerts_at_stop());
        self.halt(ids).await;
        for id in ids {
            self.timers.remove(id);
        }
        deleted.iter().for_each(|id| self.stage_write(MessageCounts::default().write(id)));
    }

    /// Carries out a start or a stop that a person asked for. Fails if the rule cannot start.
    pub async fn trigger(&mut self, rule: &Rule, triggered: bool, checkpointer: &mut Checkpointer) -> Result<()> {
        {
            let mut state = rule.status.edit();
            state.triggered = Some(triggered);
            state.since = self.steady_clock.now();
            state.failures_in_a_row = 0;
        }
        self.reconcile(&Text::from(&rule.definition.id), IfRunning::Restart, checkpointer).await;
        let state = rule.status.state();
        if state.phase == Phase::Failed {
            Err(RuleRefusal::FailedToStart(state.message.clone()).into())
        } else {
            Ok(())
        }
    }

    /// Reconciles each rule, by a new run even if it is running. Returns how much saved state each took up.
    pub async fn restart(&mut self, ids: BTreeSet<Text>, checkpointer: &mut Checkpointer) -> BTreeMap<Text, Kept> {
        let mut kept_state = BTreeMap::new();
        for id in ids {
            let kept = self.reconcile(&id, IfRunning::Restart, checkpointer).await;
            kept_state.insert(id, kept);
        }
        kept_state
    }

    /// Restarts the rules that have entered or left the scope of checkpoints, or whose source has a successor.
    pub async fn restart_outdated(&mut self, checkpointer: &mut Checkpointer) {
        if !checkpointer.has_new_scope() && !self.sources.has_superseded() {
            return;
        }
        let is_outdated = |id: &Text, run: &Run| {
            run.is_durable() != checkpointer.covers(id) || self.sources.is_superseded(&run.rule_inputs)
        };
        let outdated = self.runs.iter().filter(|(id, run)| is_outdated(id, run)).map(|(id, _)| id.clone()).collect();
        self.restart(outdated, checkpointer).await;
        self.sources.close_superseded().await;
    }

    /// Stops the rules side by side, so that their graces do not add up; but feeders first.
    pub async fn cancel(&mut self, ids: Vec<Text>) {
        let catalog = self.catalog.get();
        for layer in catalog.graph().layers(ids) {
            let halted = self.halt(&layer).await;
            for rule in halted.iter().filter_map(|(id, _)| catalog.find_rule(id)) {
                set_phase(rule, Phase::Stopped, CANCELED, 0);
            }
        }
    }

    /// Has an input of a running rule open at `offset`. Returns false if the rule is not running.
    pub fn start_input_at(&mut self, rule: &str, input: usize, offset: Vec<u8>) -> bool {
        let Some(run) = self.runs.get(rule) else { return false };
        self.sources.start_at(&run.rule_inputs, input, offset);
        true
    }

    /// The durable rules and their sources stand still until the result is dropped.
    pub async fn pause_durable_rules(&mut self) -> PausedRules {
        loop {
            match pause(&self.context.checkpoints, self.runs.values().filter_map(Run::durable).collect()).await {
                Ok(paused) => return paused,
                // What a rule leaves behind is staged when it is reaped, which the others need not wait for.
                Err(EndedRules(ended)) => self.reap(&ended).await,
            }
        }
    }

    /// Plans a rule afresh, since its streams may have been redefined since it was checked. The catalog and the
    /// scope of checkpoints follow what it now depends on.
    pub fn prepare_to_run(&self, rule: &Rule, checkpointer: &mut Checkpointer) -> Result<Prepared> {
        let id = &rule.definition.id;
        let planner = &*self.context.planner;
        let prepared = prepare(planner, &rule.definition, planner)?;
        let dependencies = prepared.dependencies();
        let catalog = self.catalog.get();
        if catalog.graph().get(id) == Some(&dependencies) {
            check_dependencies(catalog.graph(), id)?;
        } else {
            check_dependencies(&catalog.graph().clone().with(id, dependencies.clone()), id)?;
            self.catalog.publish(|catalog| catalog.with_dependencies(id, dependencies));
            checkpointer.refresh_scope();
        }
        Ok(prepared)
    }

    /// For rules whose tasks have ended by themselves.
    async fn reap(&mut self, ids: &[Text]) {
        for (id, stopped) in self.halt(ids).await {
            let Some(rule) = self.catalog.get().find_rule(&id).cloned() else { continue };
            match stopped.exit_reason {
                ExitReason::Failed(reason) => self.fail(&rule, &reason),
                ExitReason::StateTooLarge(reason) => self.fail(&rule, &format!("{reason}. Its state is kept")),
                ExitReason::OutOfMemory(shortage) => self.fail_for_memory(&rule, shortage),
                ExitReason::Done | ExitReason::Stopped => self.retire(&rule, "done"),
            }
        }
    }

    fn stage_write(&self, write: Write) {
        self.context.checkpoints.pending_writes().stage(write);
    }

    /// Brings one rule in line with what is wanted of it. A rule that cannot start says so in its status.
    /// Returns how much saved state a new run took up.
    async fn reconcile(&mut self, id: &Text, if_running: IfRunning, checkpointer: &mut Checkpointer) -> Kept {
        let rule = self.catalog.get().find_rule(id).cloned();
        let (Some(rule), Stage::Running) = (rule, self.stage) else { return Kept::Nothing };
        self.timers.remove(id);
        let now = self.clock.now();
        let since = now - (self.steady_clock.now() - rule.status.state().since);
        let verdict =
            rule.is_triggered().then(|| self.options(&rule).map(|options| options.schedule.verdict(now, since)));
        let failure = match verdict {
            Some(Ok(Verdict::Run { until })) => {
                if let Some(until) = until {
                    self.wake(id, until);
                }
                if self.runs.contains_key(id) && if_running == IfRunning::Keep {
                    return Kept::Nothing;
                }
                match self.run(&rule, checkpointer).await {
                    Ok(kept_state) => return kept_state,
                    Err(error) if self.runs.contains_key(id) => {
                        let warning = format!("the rule runs on with the streams as they were, because now {error}");
                        tracing::warn!(rule = %id, "{}", warning.escape_debug());
                        rule.status.edit().warnings = vec![warning];
                        return Kept::Nothing;
                    }
                    Err(error) => Some(error),
                }
            }
            Some(Err(ref error)) => Some(error.clone()),
            _ => None,
        };
        let was_running = !self.halt(std::slice::from_ref(id)).await.is_empty();
        match (failure, verdict) {
            (Some(error), _) => self.fail(&rule, &error.to_string()),
            (_, Some(Ok(Verdict::Over(reason)))) => self.retire(&rule, reason),
            (_, Some(Ok(Verdict::Wait { until }))) => {
                self.wake(id, until);
                set_phase(&rule, Phase::Scheduled, "", until);
            }
            _ if !was_running && rule.status.state().phase == Phase::Stopped => {}
            _ => set_phase(&rule, Phase::Stopped, CANCELED, 0),
        }
        Kept::Nothing
    }

    fn options(&self, rule: &Rule) -> Result<RuleOptions> {
        let planner = &self.context.planner;
        let mut props = planner.presets().options_under(&rule.definition.body()?.options);
        RuleOptions::read(&rule.definition.id, &mut props, planner).map_err(EngineError::invalid)
    }

    /// Starts a run. One that is there hands over to it without a gap.
    async fn run(&mut self, rule: &Arc<Rule>, checkpointer: &mut Checkpointer) -> Result<Kept> {
        let id = Text::from(&rule.definition.id);
        let mut prepared = self.prepare_to_run(rule, checkpointer)?;
        let numbering = prepared.numbering();
        let awaited = self.context.tables.shared().behind(&prepared.plan.lookups);
        let is_durable = checkpointer.covers(&id);
        let (mut rule_inputs, warm_up) = self.attach(&id, &mut prepared, is_durable).await;
        let old = self.runs.get(&id);
        // A redefined stream, or another `qos`, means another subscription. An overlap may double a message; a gap
        // would lose it.
        if let Some(old) = old.filter(|old| old.metrics.shares_an_input_with(&prepared.plan)) {
            _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed(self.sources.open_early(&rule_inputs))).await;
            _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, self.sources.flush_left(&old.rule_inputs, &rule_inputs)).await;
        }
        let was_running = self.runs.contains_key(&id);
        self.prepare_handover(&id, &prepared.plan);
        let handed_over = self.halt(std::slice::from_ref(&id)).await.pop().and_then(|(_, stopped)| stopped.state);
        let saved = self.context.checkpoints.pending_writes().read(Section::RuleState, &id);
        let inherited = saved.map_err(EngineError::from).and_then(|saved| {
            let left_over = saved.as_deref().filter(|_| !was_running);
            self.admit(&id, left_over)?;
            let bequest = self.succeed(&rule.definition, &prepared.plan, left_over)?;
            Ok((handed_over.or(bequest.record).or(saved), bequest.withdrawals))
        });
        let (saved, withdrawals) = match inherited {
            Ok(inherited) => inherited,
            Err(error) => {
                rule_inputs.detach(&mut self.sources).await;
                return Err(error);
            }
        };
        if is_durable {
            self.context.checkpoints.pending_writes().has_news = true;
        } else {
            self.stage_write((Section::RuleState, id.to_string(), None));
        }

        let how = Launch {
            serial: self.next_serial(),
            saved,
            withdrawals,
            is_on_cycle: self.catalog.get().graph().cycle(&id, Edges::Possible).is_some(),
            is_durable,
            booted: self.booted.clone(),
            numbering,
            awaited: awaited.iter().map(|table| table.caught_up()).collect(),
            warm_up,
        };
        let warnings = std::mem::take(&mut prepared.warnings);
        let waits_for_disk = prepared.options.qos > 0 || prepared.queues().next().is_some();
        let endpoints = std::mem::take(&mut prepared.endpoints);
        let (run, kept_state) = self.launch(rule, prepared, rule_inputs, how).await?;
        set_phase(rule, Phase::Running, "", 0);
        let mut state = rule.status.edit();
        state.last_start = self.clock.now();
        state.warnings = [warnings, run.warnings.clone()].concat();
        state.endpoints = endpoints;
        state.waits_for_disk = waits_for_disk;
        state.metrics_source = MetricsSource::Live(run.metrics.clone());
        self.runs.insert(id, run);
        Ok(kept_state)
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// A failure takes the inputs off their sources again.
    async fn launch(
        &mut self,
        rule: &Arc<Rule>,
        prepared: Prepared,
        rule_inputs: RuleInputs,
        how: Launch,
    ) -> Result<(Run, Kept)> {
        match Run::launch(&self.context, rule, prepared, (rule_inputs, &mut self.sources), how) {
            Ok(launched) => Ok(launched),
            Err((mut rule_inputs, error)) => {
                rule_inputs.detach(&mut self.sources).await;
                Err(error)
            }
        }
    }

    /// Stops those of the rules that are running, side by side.
    async fn halt(&mut self, ids: &[Text]) -> Vec<(Text, Stopped)> {
        let mut stopping = Vec::new();
        for id in ids {
            let Some(run) = self.runs.remove(id) else { continue };
            run.metrics.status.edit().phase = Phase::Stopping;
            stopping.push((id.clone(), run.begin_stop(&mut self.sources).await));
        }
        let mut halted = Vec::new();
        for (id, run) in stopping {
            let stopped = run.finish(&self.context.checkpoints).await;
            let metrics_snapshot = stopped.metrics.metrics_snapshot();
            let edges = stopped.metrics.edges_snapshot(self.clock.now());
            let mut state = stopped.metrics.status.edit();
            state.phase = Phase::Stopped;
            state.last_stop = self.clock.now();
            state.metrics_source = MetricsSource::Final(metrics_snapshot.into());
            state.counts = std::mem::take(&mut state.counts).with_run(&edges);
            let counts = state.counts.clone();
            drop(state);
            self.stage_counts(&id, &counts);
            halted.push((id, stopped));
        }
        halted
    }

    /// The rule has done its work. One from a file runs again at the next boot, as the file says.
    fn retire(&mut self, rule: &Rule, reason: &str) {
        self.timers.remove(rule.definition.id.as_str());
        set_phase(rule, Phase::Stopped, reason, 0);
        if rule.origin == Origin::Api {
            rule.status.edit().triggered = Some(false);
            self.stage_write(records::rule_write(&rule.definition, &rule.origin, Some(false)));
        }
    }

    fn fail(&mut self, rule: &Rule, reason: &str) {
        let id = Text::from(&rule.definition.id);
        let now = self.clock.now();
        tracing::error!(rule = %id, reason = ?reason, "a rule stopped");
        let failures = {
            let mut state = rule.status.edit();
            let was_healthy = state.phase != Phase::Failed && now - state.last_start > HEALTHY_MILLIS;
            state.failures_in_a_row = if was_healthy { 1 } else { state.failures_in_a_row.saturating_add(1) };
            state.failures_in_a_row
        };
        let retry = self.options(rule).ok().and_then(|options| options.restart).map(|it| now + it.pause(failures));
        if let Some(retry) = retry {
            self.wake(&id, retry);
        }
        set_phase(rule, Phase::Failed, reason, retry.unwrap_or(0));
    }

    /// Has the rule reconciled again at `time`.
    fn wake(&mut self, id: &Text, time: Timestamp) {
        let clock = self.clock;
        let events = self.context.events.clone();
        let rule = id.clone();
        let timer = async move {
            clock.sleep_until(time).await;
            _ = events.send(Event::Due { rule });
        };
        self.timers.insert(id.clone(), JoinSet::from_iter([timer]));
    }
}

fn set_phase(rule: &Rule, phase: Phase, message: &str, next_start: Timestamp) {
    let mut state = rule.status.edit();
    state.phase = phase;
    message.clone_into(&mut state.message);
    state.next_start = next_start;
}
