//! Follows rows through a rule, and says where they stop.
//!
//! Invariant: it only reads what the rule and its sources have already noted, so it answers at once and
//! changes nothing. A rule that is not flowing always has a finding.

mod columns;
mod evidence;
mod finding;
mod joins;
mod operators;
mod sinks;
mod sources;
mod topics;
mod waits;
mod words;

use brooklet_core::compact::CompactSort;
use brooklet_engine::{
    Engine, Health, MetricsSnapshot, MetricsSource, Node, Phase, Result, Rule, RuleStatusState, blocking,
};
use schemars::JsonSchema;
use serde::Serialize;

use self::evidence::Evidence;
use self::finding::{Cause, Finding};

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    rule: String,
    health: Health,
    /// Whether a result has lately reached the sinks, and nothing now stops the rows.
    flowing: bool,
    /// Those that stop the rows come first.
    findings: Vec<Finding>,
    stages: Vec<Stage>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Stage {
    name: String,
    rows_in: u64,
    rows_out: u64,
}

pub async fn diagnose(engine: &Engine, id: &str) -> Result<Diagnosis> {
    let rule = engine.catalog().rule(id)?;
    let handle = engine.clone();
    // A table's rows may have to come from the disk.
    let mut diagnosis = blocking(move || examine(&handle, &rule)).await?;
    diagnosis.findings.iter_mut().for_each(|finding| finding.redact(engine.secrets()));
    Ok(diagnosis)
}

fn examine(engine: &Engine, rule: &Rule) -> Result<Diagnosis> {
    let id = rule.definition.id.clone();
    let health = Health::of(rule, engine);
    let (halted, metrics_source, warnings) = {
        let state = rule.status.state();
        (halted(engine, &id, &state), state.metrics_source.clone(), state.warnings.clone())
    };
    let (None, MetricsSource::Live(metrics)) = (&halted, &metrics_source) else {
        let stages = stages(&metrics_source.metrics_snapshot().unwrap_or_default());
        return Ok(Diagnosis { rule: id, health, flowing: false, findings: halted.into_iter().collect(), stages });
    };

    let mut evidence = Evidence::gather(engine, rule, metrics)?;
    let mut findings = sources::check(&evidence);
    for check in [columns::check, operators::check] {
        // A view and its reader may both miss one column.
        for finding in evidence.of_each_query(check).into_iter().flatten() {
            if !findings.iter().any(|known| known.says_the_same_as(&finding)) {
                findings.push(finding);
            }
        }
    }
    findings.extend([sinks::check, sinks::check_pressure].iter().flat_map(|check| check(&evidence)));
    // Of several steps that wait, the last is nearest to giving a result.
    let wait = evidence.of_each_query(waits::check).into_iter().flatten().last();
    let is_stopped = findings.iter().any(|finding| finding.stops_rows);
    if !evidence.has_recent_result {
        if !is_stopped {
            findings.extend(wait);
        } else if waits::has_rows_past_the_drops(&evidence, &findings) {
            findings.splice(0..0, wait.map(|finding| finding.stopping(true)));
        }
        // A source that is made to wait is not a silent one.
        if evidence.metrics_snapshot.held_up_by.is_none() && evidence.metrics_snapshot.waiting_rows == 0 {
            findings.extend(sources::check_silence(&evidence));
        }
        let warning = |text| Finding::new(Cause::Warning, text, "Change the rule, unless this is what you meant.");
        findings.extend(warnings.into_iter().map(warning));
        if findings.is_empty() {
            let message = "No result has come of the latest rows, and none of them was seen to be dropped.";
            findings.push(Finding::new(Cause::Waiting, message, "They may still be on their way. Ask again."));
        }
    }
    findings.compact_sort_by_key(|finding| !finding.stops_rows && finding.cause != Cause::AbsentColumn);
    let flowing = evidence.has_recent_result && !is_stopped;
    Ok(Diagnosis { rule: id, health, flowing, findings, stages: stages(&evidence.metrics_snapshot) })
}

/// Why the rule is not running, if it is not.
fn halted(engine: &Engine, id: &str, state: &RuleStatusState) -> Option<Finding> {
    let start = format!("`brooklet rules start {id}`");
    let next = words::time(state.next_start, &engine.planner().zone());
    let (cause, message, remedy) = match (state.phase, state.message.as_str()) {
        (Phase::Running, _) => return None,
        (Phase::Failed, reason) => {
            let then =
                if state.next_start > 0 { format!("it is tried again at {next}") } else { format!("run {start}") };
            (Cause::Failed, format!("The rule was stopped by an error: {reason}"), format!("Mend that; then {then}."))
        }
        (Phase::Scheduled, _) => (
            Cause::Scheduled,
            format!("The rule is outside its schedule, and starts at {next}."),
            "Wait, or change its options `cron` and `cronDatetimeRange`.".to_owned(),
        ),
        (Phase::Stopped | Phase::Stopping, reason) => {
            let message = match reason {
                "" => "The rule is stopped.".to_owned(),
                "done" => "The rule has stopped, because it has read its input to the end.".to_owned(),
                reason => format!("The rule is stopped: {reason}."),
            };
            (Cause::Stopped, message, format!("Start it with {start}."))
        }
    };
    Some(Finding::new(cause, message, remedy))
}

fn stages(metrics_snapshot: &MetricsSnapshot) -> Vec<Stage> {
    let stage = |node: &Node| Stage {
        name: words::stage(node),
        rows_in: node.counts.records_in,
        rows_out: node.counts.records_out,
    };
    metrics_snapshot.nodes.iter().map(stage).collect()
}
