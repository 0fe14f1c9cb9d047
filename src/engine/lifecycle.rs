//! Starting and stopping rules, so that each does what its definition and schedule say.
//!
//! Invariant: saved state is deleted when a run takes it up, unless checkpoints keep it current.
//! After a crash a rule is therefore empty or replays, and never goes on from a stale state. What
//! is staged here is committed when the transaction ends.

use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use brooklet_plan::Kept;
use brooklet_store::Section;
use tokio::task::JoinSet;

use super::catalog::Origin;
use super::dependencies::Edges;
use super::draft::check_dependencies;
use super::error::{EngineError, Result};
use super::records::{self, Write};
use super::rule::{MetricsSource, Phase, Prepared, Rule, RuleOptions, Verdict, prepare};
use super::run::{ExitReason, Launch, RuleInputs, Run, Stopped};
use super::{Controller, Event, SUBSCRIBE_TIMEOUT, Stage, blocking, subscribed};

/// A run that lasted this long ends a row of failures.
const HEALTHY_MILLIS: Timestamp = 60_000;
const CANCELED: &str = "canceled manually";

impl Controller {
    pub(super) async fn start_all(&mut self) {
        let now = self.core.settings.clock.now();
        for rule in self.core.sorted_rules() {
            rule.status.state.lock().since = now;
            self.reconcile(&rule.definition.id.as_str().into(), false).await;
        }
    }

    pub(super) async fn stop_all(&mut self) {
        self.open_sources.close_outside_sources().await;
        for layer in self.graph.layers(self.runs.keys().cloned()) {
            self.halt(&layer).await;
        }
    }

    pub(super) async fn handle(&mut self, event: Event) {
        match event {
            Event::Due { rule } => _ = self.reconcile(&rule, false).await,
            Event::Ended { rule, serial } if self.runs.get(&rule).is_some_and(|run| run.serial == serial) => {
                self.reap(&[rule]).await;
            }
            Event::Ended { rule, .. } => self.end_live_query(&rule).await,
        }
    }

    /// Stops the rules side by side, so that their graces do not add up; but feeders first.
    pub(super) async fn cancel(&mut self, ids: Vec<Text>) {
        for layer in self.graph.layers(ids) {
            for (id, _) in self.halt(&layer).await {
                self.core.rule(&id).iter().for_each(|rule| set_phase(rule, Phase::Stopped, CANCELED, 0));
            }
        }
    }

    /// For rules whose tasks have ended by themselves.
    pub(super) async fn reap(&mut self, ids: &[Text]) {
        for (id, stopped) in self.halt(ids).await {
            let Ok(rule) = self.core.rule(&id) else { continue };
            match stopped.exit_reason {
                ExitReason::Failed(reason) => self.fail(&rule, reason),
                ExitReason::Done | ExitReason::Stopped => self.retire(&rule, "done"),
            }
        }
    }

    /// Writes at once, where staging would leave it to the end of the transaction.
    pub(super) async fn write(&self, writes: Vec<Write>) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let core = self.core.clone();
        blocking(move || core.write(writes)).await
    }

    fn stage(&self, write: Write) {
        self.core.checkpoints.pending_writes.lock().stage(write);
    }

    /// Brings one rule in line with what is wanted of it; with `restarts`, by a new run even if it is
    /// running. A rule that cannot start says so in its status. Returns how much saved state a
    /// new run took up.
    pub(super) async fn reconcile(&mut self, id: &Text, restarts: bool) -> Kept {
        let (Ok(rule), Stage::Running) = (self.core.rule(id), self.stage) else { return Kept::Nothing };
        self.timers.remove(id);
        let (now, since) = (self.core.settings.clock.now(), rule.status.state.lock().since);
        let verdict =
            rule.is_triggered().then(|| self.options(&rule).map(|options| options.schedule.verdict(now, since)));
        let failure = match verdict {
            Some(Ok(Verdict::Run { until })) => {
                until.into_iter().for_each(|until| self.wake(id, until));
                if self.runs.contains_key(id) && !restarts {
                    return Kept::Nothing;
                }
                match self.run(&rule).await {
                    Ok(kept_state) => return kept_state,
                    Err(error) if self.runs.contains_key(id) => {
                        let warning = format!("the rule runs on with the streams as they were, because now {error}");
                        tracing::warn!(rule = %id, "{}", warning.escape_debug());
                        rule.status.state.lock().warnings = vec![warning];
                        return Kept::Nothing;
                    }
                    Err(error) => Some(error),
                }
            }
            Some(Err(ref error)) => Some(error.clone()),
            _ => None,
        };
        let halted = self.halt(std::slice::from_ref(id)).await;
        let message = if halted.is_empty() { "" } else { CANCELED };
        match (failure, verdict) {
            (Some(error), _) => self.fail(&rule, error.to_string()),
            (_, Some(Ok(Verdict::Over(reason)))) => self.retire(&rule, reason),
            (_, Some(Ok(Verdict::Wait { until }))) => {
                self.wake(id, until);
                set_phase(&rule, Phase::Scheduled, "", until);
            }
            _ if message.is_empty() && rule.status.state.lock().phase == Phase::Stopped => {}
            _ => set_phase(&rule, Phase::Stopped, CANCELED, 0),
        }
        Kept::Nothing
    }

    fn options(&self, rule: &Rule) -> Result<RuleOptions> {
        let mut props = self.core.conf_keys.presets().options_under(&rule.definition.body()?.options);
        RuleOptions::read(&rule.definition.id, &mut props, &self.core).map_err(EngineError::invalid)
    }

    /// Starts a run. One that is there hands over to it without a gap.
    async fn run(&mut self, rule: &Arc<Rule>) -> Result<Kept> {
        let id = Text::from(&rule.definition.id);
        let mut prepared = self.prepare_to_run(rule)?;
        let (numbering, awaited) = (prepared.numbering(), self.core.tables_behind(&prepared.plan.lookups));
        let (is_durable, old) = (self.scope.rules.contains(&id), self.runs.get(&id));
        let mut rule_inputs =
            RuleInputs::attach(&id, &mut prepared, is_durable, &mut self.open_sources, old.map(|run| &run.rule_inputs));
        // Durable rules have subscriptions of their own. An overlap may double a message; a gap would lose it.
        if old.is_some_and(|old| old.is_durable() != is_durable) {
            _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed(self.open_sources.open_early(&rule_inputs))).await;
        }
        let handed_over = self.halt(std::slice::from_ref(&id)).await.pop().and_then(|(_, stopped)| stopped.state);
        let saved = self.core.checkpoints.pending_writes.lock().read(Section::RuleState, &id);
        let saved = match saved {
            Ok(saved) => handed_over.or(saved),
            Err(error) => {
                rule_inputs.detach(&mut self.open_sources).await;
                return Err(error.into());
            }
        };
        if is_durable {
            self.core.checkpoints.pending_writes.lock().has_news = true;
        } else {
            self.stage((Section::RuleState, id.to_string(), None));
        }

        self.last_serial += 1;
        let is_on_cycle = self.graph.cycle(&id, Edges::Possible).is_some();
        let how = Launch {
            serial: self.last_serial,
            saved,
            is_on_cycle,
            is_durable,
            booted: self.booted.clone(),
            numbering,
            awaited: awaited.iter().map(|table| table.caught_up()).collect(),
        };
        let warnings = std::mem::take(&mut prepared.warnings);
        match Run::launch(&self.core, rule, prepared, (rule_inputs, &mut self.open_sources), how) {
            Ok((run, kept_state)) => {
                set_phase(rule, Phase::Running, "", 0);
                let mut state = rule.status.state.lock();
                (state.last_start, state.warnings) = (self.core.settings.clock.now(), warnings);
                state.metrics_source = MetricsSource::Live(run.metrics.clone());
                self.runs.insert(id, run);
                Ok(kept_state)
            }
            Err((mut rule_inputs, error)) => {
                rule_inputs.detach(&mut self.open_sources).await;
                Err(error)
            }
        }
    }

    /// The streams may have been redefined since the rule was checked.
    pub(super) fn prepare_to_run(&mut self, rule: &Rule) -> Result<Prepared> {
        let id = &rule.definition.id;
        let prepared = prepare(&self.core, &rule.definition, &*self.core)?;
        let before = self.graph.set(id, Some(prepared.dependencies()));
        let has_changed = before.as_ref() != self.graph.get(id);
        check_dependencies(&self.graph, id).inspect_err(|_| drop(self.graph.set(id, before)))?;
        if has_changed {
            self.refresh_scope();
        }
        Ok(prepared)
    }

    /// Stops those of the rules that are running, side by side.
    pub(super) async fn halt(&mut self, ids: &[Text]) -> Vec<(Text, Stopped)> {
        let mut stopping = Vec::new();
        for id in ids {
            let Some(run) = self.runs.remove(id) else { continue };
            run.metrics.status.state.lock().phase = Phase::Stopping;
            stopping.push((id.clone(), run.begin_stop(&mut self.open_sources).await));
        }
        let mut halted = Vec::new();
        for (id, run) in stopping {
            let stopped = run.finish(&self.core.checkpoints).await;
            let metrics_source = MetricsSource::Final(stopped.metrics.metrics_snapshot().into());
            let mut state = stopped.metrics.status.state.lock();
            (state.phase, state.last_stop, state.metrics_source) =
                (Phase::Stopped, self.core.settings.clock.now(), metrics_source);
            drop(state);
            halted.push((id, stopped));
        }
        halted
    }

    /// The rule has done its work. One from a file runs again at the next boot, as the file says.
    fn retire(&mut self, rule: &Rule, reason: &str) {
        self.timers.remove(rule.definition.id.as_str());
        set_phase(rule, Phase::Stopped, reason, 0);
        if rule.origin == Origin::Api {
            rule.status.state.lock().triggered = Some(false);
            self.stage(records::rule_write(&rule.definition, &rule.origin, Some(false)));
        }
    }

    fn fail(&mut self, rule: &Arc<Rule>, reason: String) {
        let (id, now) = (Text::from(&rule.definition.id), self.core.settings.clock.now());
        tracing::error!(rule = %id, reason = ?reason, "a rule stopped");
        let failures = {
            let mut state = rule.status.state.lock();
            let was_healthy = state.phase != Phase::Failed && now - state.last_start > HEALTHY_MILLIS;
            state.failures_in_a_row = if was_healthy { 1 } else { state.failures_in_a_row.saturating_add(1) };
            state.failures_in_a_row
        };
        let retry = self.options(rule).ok().and_then(|options| options.restart).map(|it| now + it.pause(failures));
        retry.into_iter().for_each(|retry| self.wake(&id, retry));
        set_phase(rule, Phase::Failed, &reason, retry.unwrap_or(0));
    }

    fn wake(&mut self, id: &Text, time: Timestamp) {
        let (clock, events, rule) = (self.core.settings.clock, self.core.events.clone(), id.clone());
        let timer = async move {
            clock.sleep_until(time).await;
            _ = events.send(Event::Due { rule });
        };
        self.timers.insert(id.clone(), JoinSet::from_iter([timer]));
    }
}

fn set_phase(rule: &Rule, phase: Phase, message: &str, next_start: Timestamp) {
    let mut state = rule.status.state.lock();
    (state.phase, state.message, state.next_start) = (phase, message.to_owned(), next_start);
}
