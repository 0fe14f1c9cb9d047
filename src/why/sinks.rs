//! Results that do not leave, and rules that are kept waiting.

use brooklet_connector::ConnectivityState;
use brooklet_core::data::{BATCH_ROWS, counted};
use brooklet_engine::{Node, Role, SinkKind};

use super::evidence::Evidence;
use super::finding::{Cause, Finding};
use super::{operators, words};

/// Up to this, what waits is the ordinary slack between tasks.
const SLACK_ROWS: usize = 2 * BATCH_ROWS;

pub fn check(evidence: &Evidence<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut has_open_way = false;
    for (index, sink) in evidence.metrics_snapshot.of(Role::Sink).enumerate() {
        let failures = || operators::failures(evidence, sink).filter(|_| sink.metric("dropped_total") == Some(0));
        let trouble =
            delivery(sink, evidence).or_else(failures).or_else(|| holding(sink)).or_else(|| unread(evidence, index));
        let takes_results = !evidence.metrics.is_dead_letter(index);
        let is_blocked = trouble.as_ref().is_some_and(|finding| finding.stops_rows);
        has_open_way |= takes_results && !is_blocked && sink.counts.records_out > 0;
        findings.extend(trouble.map(|finding| if takes_results { finding } else { finding.stopping(false) }));
        if let Some(shed @ 1..) = sink.metric("dropped_total") {
            let message =
                format!("The {} has dropped {} from its full outbox.", words::step(sink), counted(shed, "message"));
            let remedy = "Raise `limits.outbox_bytes`, or set the rule's `qos` to 1 so that it waits.";
            findings.push(Finding::new(Cause::RowsDropped, message, remedy));
        }
    }
    // A blocked action keeps nothing from the others, until it makes the whole rule wait.
    if has_open_way && evidence.has_recent_result {
        findings.iter_mut().for_each(|finding| finding.stops_rows = false);
    }
    findings
}

fn delivery(sink: &Node, evidence: &Evidence<'_>) -> Option<Finding> {
    let name = words::step(sink);
    let connectivity = sink.connectivity.as_ref()?;
    let waiting = sink.messages.waiting;
    let message = match (connectivity.state, &sink.messages.obstacle) {
        (_, Some(obstacle)) => format!("The {name} cannot deliver, and keeps trying: {obstacle}"),
        (ConnectivityState::Down, None) => {
            format!("The {name} cannot deliver, and keeps trying: {}", connectivity.last_failure)
        }
        (ConnectivityState::Connecting, None) if waiting > 0 => format!("The {name} is still connecting."),
        (ConnectivityState::Up, None) if sink.messages.is_slow(evidence.now) => {
            let message = format!("The {name} is connected but behind by {}.", counted(waiting, "message"));
            let remedy = "The other side, or the action's `maxRate`, takes results more slowly than they come; \
                          send fewer, or set `batchSize`.";
            return Some(Finding::new(Cause::Behind, message, remedy));
        }
        (ConnectivityState::Connecting | ConnectivityState::Up, None) => return None,
    };
    let usual = "Check that the other side is up, and the action's properties. Results wait in order until it is.";
    Some(Finding::new(Cause::SinkRetrying, message, connectivity.hint.as_deref().unwrap_or(usual)).stopping(true))
}

fn holding(sink: &Node) -> Option<Finding> {
    let counts = &sink.counts;
    (counts.records_in > 0 && counts.records_out == 0 && counts.waiting == 0).then(|| {
        let message =
            format!("The {} has taken {}, and sent nothing.", words::step(sink), counted(counts.records_in, "row"));
        let remedy = "It waits for `batchSize` rows or for `lingerInterval`, or `omitIfEmpty` leaves them out.";
        Finding::new(Cause::SinkHolds, message, remedy).stopping(true)
    })
}

fn unread(evidence: &Evidence<'_>, sink: usize) -> Option<Finding> {
    let SinkKind::Memory { topic, .. } = &evidence.sinks.get(sink)?.kind else { return None };
    (!topic.contains("{{") && !evidence.engine.topics().is_read(topic)).then(|| {
        let message = format!("Nothing reads the memory topic `{topic}`: no running rule, and no table.");
        let remedy = "Read it with a stream of TYPE=\"memory\". For MQTT clients to get it, use an mqtt action.";
        Finding::new(Cause::NoReader, message, remedy)
    })
}

pub fn check_pressure(evidence: &Evidence<'_>) -> Vec<Finding> {
    let metrics_snapshot = &evidence.metrics_snapshot;
    let mut findings = Vec::new();
    if let Some(reason) = &metrics_snapshot.waiting_for {
        let remedy = "Check the dictionary's source; `SHOW DICTIONARIES` has its state. Rows wait in order meanwhile.";
        findings.push(
            Finding::new(Cause::DictionaryDown, format!("The rule is waiting for {reason}"), remedy).stopping(true),
        );
    }
    if let Some(other) = &metrics_snapshot.held_up_by {
        let message = format!("The rule is held up by `{other}`, which has no room for more rows.");
        let remedy =
            format!("Ask `brooklet why {other}`. A stream with BUFFER_FULL_POLICY=\"dropOldest\" never waits.");
        findings.push(Finding::new(Cause::HeldUp, message, remedy));
    }
    if findings.is_empty() && (metrics_snapshot.waiting_rows > SLACK_ROWS || metrics_snapshot.spilled_batches > 0) {
        let message = format!(
            "The rule is behind its input: {} wait for it.",
            counted(metrics_snapshot.waiting_rows as u64, "row")
        );
        let remedy = "If a sink is retrying, its outbox is full. Otherwise the query is too slow for this rate.";
        findings.push(Finding::new(Cause::Behind, message, remedy));
    }
    let dropped = [
        (
            metrics_snapshot.dropped_input,
            "the rule was behind",
            "Raise its `bufferLength`, or remove the stream's BUFFER_FULL_POLICY.",
        ),
        (
            metrics_snapshot.dropped_on_cycle,
            "of a cycle of rules",
            "Keep the rule's results off the topics that it reads.",
        ),
    ];
    for (rows, reason, remedy) in dropped.into_iter().filter(|(rows, ..)| *rows > 0) {
        let message = format!("{} had to be dropped, because {reason}.", counted(rows, "row"));
        findings.push(Finding::new(Cause::RowsDropped, message, remedy));
    }
    if let Some(failure) = evidence.engine.checkpoint_health().failure.filter(|_| evidence.metrics.is_durable) {
        let remedy = "Free or mend the disk of the data folder. What must be durable waits until then.";
        findings.push(Finding::new(Cause::CheckpointFails, format!("Checkpoints fail: {failure}"), remedy));
    }
    findings
}
