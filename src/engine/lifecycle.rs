//! Starting and stopping rules, so that each does what its definition and schedule say.
//!
//! Invariant: saved state is deleted when a run takes it up. After a crash a rule therefore starts
//! empty, and never from an old state whose windows it has already sent.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::catalog::Origin;
use super::draft::refuse_cycle;
use super::error::{EngineError, Result};
use super::records::{self, Write};
use super::rule::{Metrics, Phase, Prepared, Rule, RuleOptions, Verdict, prepare};
use super::run::{Ending, Intake, Launch, Run, Stopped};
use super::wiring::Edges;
use super::{Control, Event, Stage, blocking};
use crate::data::{Text, Timestamp};
use crate::settings::Props;
use crate::store::Section;

/// A run that lasted this long ends a row of failures.
const HEALTHY_MILLIS: Timestamp = 60_000;

impl Control {
    pub(super) async fn start_all(&mut self) -> Result<()> {
        let (mut writes, now) = (Vec::new(), self.core.settings.clock.now());
        for rule in self.core.sorted_rules() {
            rule.life.state.lock().since = now;
            self.reconcile(&rule.definition.id.as_str().into(), false, &mut writes).await;
        }
        self.write(writes).await
    }

    pub(super) async fn stop_all(&mut self) -> Result<()> {
        self.feeds.close_outside_sources().await;
        let mut writes = Vec::new();
        for layer in self.graph.layers(self.runs.keys().cloned()) {
            for (id, stopped) in self.halt(&layer).await {
                writes.extend(self.state_write(&id, stopped.state));
            }
        }
        self.write(writes).await
    }

    pub(super) async fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Due { rule } => {
                let mut writes = Vec::new();
                self.reconcile(&rule, false, &mut writes).await;
                self.write(writes).await
            }
            Event::Ended { rule, serial } if self.runs.get(&rule).is_some_and(|run| run.serial == serial) => {
                let (mut writes, entry) = (Vec::new(), self.core.rule(&rule)?);
                for (_, stopped) in self.halt(&[rule]).await {
                    match stopped.ending {
                        Ending::Failed(reason) => self.fail(&entry, reason),
                        Ending::Done | Ending::Stopped => writes.extend(self.retire(&entry, "done")),
                    }
                }
                self.write(writes).await
            }
            Event::Ended { .. } => Ok(()),
        }
    }

    pub(super) async fn write(&self, writes: Vec<Write>) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let store = self.core.store.clone();
        blocking(move || store.write(writes)).await
    }

    /// Brings one rule in line with what is wanted of it; with `restarts`, by a new run even if it is
    /// running. A rule that cannot start says so in its status. Returns whether a new run took up
    /// saved state.
    pub(super) async fn reconcile(&mut self, id: &Text, restarts: bool, writes: &mut Vec<Write>) -> bool {
        let (Ok(rule), Stage::Running) = (self.core.rule(id), self.stage) else { return false };
        self.timers.remove(id);
        let (now, since) = (self.core.settings.clock.now(), rule.life.state.lock().since);
        let verdict =
            rule.is_triggered().then(|| self.options(&rule).map(|options| options.schedule.verdict(now, since)));
        let failure = match verdict {
            Some(Ok(Verdict::Run { until })) => {
                until.into_iter().for_each(|until| self.wake(id, until));
                if self.runs.contains_key(id) && !restarts {
                    return false;
                }
                match self.run(&rule, writes).await {
                    Ok(kept_state) => return kept_state,
                    Err(error) if self.runs.contains_key(id) => {
                        let warning = format!("the rule runs on with the streams as they were, because now {error}");
                        tracing::warn!(rule = %id, "{}", warning.escape_debug());
                        rule.life.state.lock().warnings = vec![warning];
                        return false;
                    }
                    Err(error) => Some(error),
                }
            }
            Some(Err(ref error)) => Some(error.clone()),
            _ => None,
        };
        let halted = self.halt(std::slice::from_ref(id)).await;
        let message = if halted.is_empty() { "" } else { "canceled manually" };
        writes.extend(halted.into_iter().filter_map(|(_, stopped)| self.state_write(id, stopped.state)));
        match (failure, verdict) {
            (Some(error), _) => self.fail(&rule, error.to_string()),
            (_, Some(Ok(Verdict::Over(reason)))) => writes.extend(self.retire(&rule, reason)),
            (_, Some(Ok(Verdict::Wait { until }))) => {
                self.wake(id, until);
                set_phase(&rule, Phase::Scheduled, "", until);
            }
            _ if message.is_empty() && rule.life.state.lock().phase == Phase::Stopped => {}
            _ => set_phase(&rule, Phase::Stopped, "canceled manually", 0),
        }
        false
    }

    fn options(&self, rule: &Rule) -> Result<RuleOptions> {
        let mut props = Props::new(&rule.definition.body()?.options);
        RuleOptions::read(&rule.definition.id, &mut props, &self.core.settings).map_err(EngineError::invalid)
    }

    /// Starts a run. One that is there hands over to it without a gap.
    async fn run(&mut self, rule: &Rule, writes: &mut Vec<Write>) -> Result<bool> {
        let id = Text::from(&rule.definition.id);
        let mut prepared = self.prepare_to_run(rule)?;
        let stored = self.core.store.get(Section::RuleState, &id)?;
        let intake = Intake::attach(&id, &mut prepared, &mut self.feeds, self.runs.get(&id).map(|run| &run.intake));
        let handed_over = self.halt(std::slice::from_ref(&id)).await.pop().and_then(|(_, stopped)| stopped.state);
        writes.extend(stored.is_some().then(|| (Section::RuleState, id.to_string(), None)));

        self.last_serial += 1;
        let is_on_cycle = self.graph.cycle(&id, Edges::Possible).is_some();
        let how = Launch { serial: self.last_serial, saved: handed_over.or(stored), is_on_cycle };
        let warnings = std::mem::take(&mut prepared.warnings);
        match Run::launch(&self.core, rule, prepared, (intake, &mut self.feeds), how) {
            Ok((run, kept_state)) => {
                set_phase(rule, Phase::Running, "", 0);
                let mut state = rule.life.state.lock();
                (state.last_start, state.warnings) = (self.core.settings.clock.now(), warnings);
                state.metrics = Metrics::Live(run.gauges.clone());
                self.runs.insert(id, run);
                Ok(kept_state)
            }
            Err((mut intake, error)) => {
                intake.detach(&mut self.feeds).await;
                Err(error)
            }
        }
    }

    /// The streams may have been redefined since the rule was checked.
    pub(super) fn prepare_to_run(&mut self, rule: &Rule) -> Result<Prepared> {
        let id = &rule.definition.id;
        let prepared = prepare(&self.core, &rule.definition, &*self.core)?;
        let before = self.graph.set(id, Some(prepared.wiring()));
        refuse_cycle(&self.graph, id).inspect_err(|_| drop(self.graph.set(id, before)))?;
        Ok(prepared)
    }

    /// Stops those of the rules that are running, side by side.
    pub(super) async fn halt(&mut self, ids: &[Text]) -> Vec<(Text, Stopped)> {
        let mut stopping = Vec::new();
        for id in ids {
            let Some(run) = self.runs.remove(id) else { continue };
            run.gauges.life.state.lock().phase = Phase::Stopping;
            stopping.push((id.clone(), run.begin_stop(&mut self.feeds).await));
        }
        let mut halted = Vec::new();
        for (id, run) in stopping {
            let stopped = run.finish().await;
            let metrics = Metrics::Final(stopped.gauges.report().into());
            let mut state = stopped.gauges.life.state.lock();
            (state.phase, state.last_stop, state.metrics) = (Phase::Stopped, self.core.settings.clock.now(), metrics);
            drop(state);
            halted.push((id, stopped));
        }
        halted
    }

    fn state_write(&self, id: &Text, state: Option<Vec<u8>>) -> Option<Write> {
        let is_stored = self.core.rules.get(id).is_some_and(|rule| !rule.definition.is_temp);
        state.filter(|_| is_stored).map(|state| (Section::RuleState, id.to_string(), Some(state)))
    }

    /// The rule has done its work. One from a file runs again at the next boot, as the file says.
    fn retire(&mut self, rule: &Rule, reason: &str) -> Option<Write> {
        self.timers.remove(rule.definition.id.as_str());
        set_phase(rule, Phase::Stopped, reason, 0);
        (rule.origin == Origin::Api).then(|| {
            rule.life.state.lock().triggered = Some(false);
            records::rule_write(&rule.definition, &rule.origin, Some(false))
        })
    }

    fn fail(&mut self, rule: &Arc<Rule>, reason: String) {
        let (id, now) = (Text::from(&rule.definition.id), self.core.settings.clock.now());
        tracing::error!(rule = %id, reason = ?reason, "a rule stopped");
        let failures = {
            let mut state = rule.life.state.lock();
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
    let mut state = rule.life.state.lock();
    (state.phase, state.message, state.next_start) = (phase, message.to_owned(), next_start);
}
