//! What passes from one version of a rule to the next, and what does not.
//!
//! Invariant: an alert that was raised is withdrawn before its state goes. A run that is replaced does that itself,
//! through its own actions. For a rule that was not running, the next run does.

use brooklet_core::data::{Batch, Timestamp};
use brooklet_plan::{Plan, StateLoss};
use brooklet_store::Section;

use super::Supervisor;
use crate::error::Result;
use crate::rule::{RuleDefinition, SavedVersion};
use crate::run::{aside, saved};

/// What a version that is no longer running leaves to the next.
#[derive(Default)]
pub(super) struct Bequest {
    /// The results that withdraw the alerts which the new version cannot take over.
    pub withdrawals: Batch,
    /// Replaces a record that ends in steps. Taken by another query, those would change its state and send nothing,
    /// so an alert could be raised with nobody told.
    pub record: Option<Vec<u8>>,
}

impl Supervisor {
    /// A warning that names the state which the rule would lose by going on with the plan that `successor` makes.
    pub fn foresee_losses(&self, id: &str, successor: impl FnOnce() -> Option<Plan>) -> Option<String> {
        let losses = match self.runs.get(id) {
            Some(run) if !run.metrics.pipeline.lock().is_stateful() => return None,
            Some(run) => {
                let successor = successor()?;
                run.metrics.pipeline.lock().losses_in(&successor.pipeline)
            }
            None => {
                let checkpoints = &self.context.checkpoints;
                let version = SavedVersion::read(id, checkpoints).ok()??;
                // A rule that failed, or read its input to the end, has left its version and no state.
                checkpoints.pending_writes().read(Section::RuleState, id).ok()??;
                version.plan(id, &self.context.planner).ok()?.pipeline.losses_in(&successor()?.pipeline)
            }
        };
        self.describe_losses(&losses)
    }

    /// Readies the run of the rule, if it has one, for being replaced by a run of `successor`.
    pub(super) fn prepare_handover(&self, id: &str, successor: &Plan) {
        let Some(run) = self.runs.get(id) else { return };
        let losses = run.metrics.pipeline.lock().losses_in(&successor.pipeline);
        if losses.contains(&StateLoss::Alerts) {
            run.metrics.withdraw_alerts_at_stop();
        }
        self.log_losses(id, &losses);
    }

    /// Notes the version that is about to run. `left_over` is the state of a run that ended earlier than just now.
    pub(super) fn succeed(
        &self,
        definition: &RuleDefinition,
        successor: &Plan,
        left_over: Option<&[u8]>,
    ) -> Result<Bequest> {
        let id = &definition.id;
        let planner = &self.context.planner;
        let old = SavedVersion::read(id, &self.context.checkpoints)?;
        let new = SavedVersion::of(definition, successor, planner);
        self.stage_write(SavedVersion::write(id, new.as_ref()));
        let Some((old, record)) = old.filter(|old| Some(old) != new.as_ref()).zip(left_over) else {
            return Ok(Bequest::default());
        };
        let predecessor = match old.plan(id, planner) {
            Ok(plan) => plan,
            Err(error) => {
                let reason = planner.secrets().redact(&error.to_string());
                tracing::warn!(rule = %id, ?reason, "what state the edit discards is not known");
                return Ok(Bequest::default());
            }
        };
        let losses = predecessor.pipeline.losses_in(&successor.pipeline);
        self.log_losses(id, &losses);
        let now = self.clock.now();
        Ok(aside(|| bequeath(predecessor, record, &losses, now)).unwrap_or_else(|error| {
            tracing::warn!(rule = %id, "its earlier state cannot be read, so no alert is withdrawn: {error}");
            Bequest::default()
        }))
    }

    fn log_losses(&self, id: &str, losses: &[StateLoss]) {
        if let Some(warning) = self.describe_losses(losses) {
            tracing::warn!(rule = %id, "{}", warning.replace(char::is_control, " "));
        }
    }

    fn describe_losses(&self, losses: &[StateLoss]) -> Option<String> {
        let (last, others) = losses.split_last()?;
        let others: Vec<_> = others.iter().map(ToString::to_string).collect();
        let listed = if others.is_empty() { last.to_string() } else { format!("{} and {last}", others.join(", ")) };
        Some(self.context.planner.secrets().redact(&format!("with this edit the rule loses {listed}")))
    }
}

/// Has `predecessor` take up the record that it left, and hand that on.
fn bequeath(
    mut predecessor: Plan,
    record: &[u8],
    losses: &[StateLoss],
    now: Timestamp,
) -> Result<Bequest, Box<dyn std::error::Error>> {
    let query = predecessor.meaning;
    let has_steps = saved::has_steps_of(record, query);
    let loses_alerts = losses.contains(&StateLoss::Alerts);
    let mut bequest = Bequest::default();
    if !has_steps && !loses_alerts {
        return Ok(bequest);
    }
    let connectors = vec![None; predecessor.inputs.len()];
    let pipeline = &mut predecessor.pipeline;
    let restored = saved::restore(record, query, pipeline, &connectors)?;
    if has_steps {
        let snapshot = saved::snapshot(pipeline);
        bequest.record = saved::record(query, &restored.offsets, &restored.retained, snapshot.as_deref());
    }
    if loses_alerts {
        pipeline.withdraw_alerts(now, &mut bequest.withdrawals)?;
    }
    Ok(bequest)
}
