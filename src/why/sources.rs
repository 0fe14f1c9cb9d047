//! Whether rows come in at all.

use brooklet_connector::ConnectivityState;
use brooklet_core::data::{FaultCause, Timestamp, counted};
use brooklet_engine::{Node, Role};
use brooklet_plan::RelationKind;

use super::evidence::Evidence;
use super::finding::{Cause, Finding};
use super::{topics, words};

pub fn check(evidence: &Evidence<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let metrics_snapshot = &evidence.metrics_snapshot;
    for table in evidence.engine.tables().shared().behind(&evidence.relations) {
        let remedy = "The rule goes on by itself once it has. Check that NATS is up, and the table's options.";
        findings.push(
            Finding::new(Cause::TableBehind, format!("The rule waits: {}", table.trouble()), remedy).stopping(true),
        );
    }
    // Retained messages for a late subscriber, and input saved by an earlier run, do not pass the source's count.
    let first = metrics_snapshot.of(Role::Operator).next().filter(|_| metrics_snapshot.of(Role::Source).count() == 1);
    let has_had_rows = first.is_some_and(|operator| operator.counts.records_in > 0);
    for source in evidence.metrics_snapshot.of(Role::Source) {
        let is_stream = is_stream(evidence, source);
        let trouble = connection(source).or_else(|| {
            let since = format!("in the {} since the rule started", words::span(evidence.now - evidence.started));
            (is_stream && source.counts.records_in == 0 && !has_had_rows).then(|| no_input(evidence, source, &since))
        });
        // An outer join gives results with one of its streams alone.
        let stops_rows = is_stream && (first.is_some() || !evidence.has_recent_result);
        findings.extend(trouble.map(|finding| finding.stopping(stops_rows)));
        findings.extend(degraded(source));
        findings.extend(lost(evidence, source).or_else(|| undecodable(evidence, source)));
        findings.extend(repaired(source));
    }
    findings
}

/// The streams that once had messages, and have had none lately.
pub fn check_silence(evidence: &Evidence<'_>) -> Vec<Finding> {
    let streams = evidence.metrics_snapshot.of(Role::Source).filter(|source| is_stream(evidence, source));
    let silence = |source: &Node| {
        let last = last_row(evidence, source).max(source.counts.last_exception.as_ref().map(|(_, time)| *time))?;
        let is_silent = source.counts.records_in > 0 && !evidence.is_recent(last) && connection(source).is_none();
        is_silent.then(|| no_input(evidence, source, &format!("for {}", words::span(evidence.now - last))))
    };
    streams.filter_map(silence).collect()
}

pub fn is_stream(evidence: &Evidence<'_>, source: &Node) -> bool {
    evidence.relation(&source.kind).is_none_or(|relation| relation.kind != RelationKind::ScanTable)
}

fn last_row(evidence: &Evidence<'_>, source: &Node) -> Option<Timestamp> {
    evidence.sample(&source.kind)?.last_arrival
}

fn connection(source: &Node) -> Option<Finding> {
    let name = &source.kind;
    let connectivity = source.connectivity.as_ref()?;
    let message = match connectivity.state {
        ConnectivityState::Down => format!("The source of `{name}` is not connected: {}", connectivity.last_failure),
        ConnectivityState::Connecting if source.counts.records_in == 0 => {
            format!("The source of `{name}` is still connecting.")
        }
        ConnectivityState::Connecting | ConnectivityState::Up => return None,
    };
    let remedy = "Check that the other side is up, and the address and login in the stream's options. It keeps trying.";
    Some(Finding::new(Cause::NotConnected, message, remedy))
}

fn degraded(source: &Node) -> Option<Finding> {
    let degradation = source.connectivity.as_ref()?.degradation.as_ref()?;
    let message = format!("The source of `{}` gives less than was asked of it: {degradation}", source.kind);
    Some(Finding::new(
        Cause::Degraded,
        message,
        "Its other input goes on. Check the stream's options, and the other side.",
    ))
}

fn no_input(evidence: &Evidence<'_>, source: &Node, when: &str) -> Finding {
    let name = &source.kind;
    let topics = evidence.relation(name).and_then(|relation| topics::explain(evidence, &relation, when));
    let (message, remedy) = topics.unwrap_or_else(|| {
        let remedy = format!("Check the stream's DATASOURCE, and that it has something new: `DESCRIBE STREAM {name}`.");
        (format!("The source of `{name}` has given no row {when}."), remedy)
    });
    Finding::new(Cause::NoInput, message, remedy)
}

/// A source also gives its notice of a loss as a fault, so that it is among the rule's errors. No format is to blame.
fn lost(evidence: &Evidence<'_>, source: &Node) -> Option<Finding> {
    let connectivity = source.connectivity.as_ref()?;
    let (notice, time) = source.counts.last_exception.as_ref()?;
    if notice.reason() != connectivity.last_loss_reason || !evidence.is_news(*time) {
        return None;
    }
    let message = format!("The source of `{}` has lost messages: {notice}", source.kind);
    let remedy =
        "They cannot be read again, and the rule goes on after them. Check the other side's retention and disks.";
    Some(Finding::new(Cause::RowsDropped, message, remedy))
}

fn undecodable(evidence: &Evidence<'_>, source: &Node) -> Option<Finding> {
    let name = &source.kind;
    let counts = &source.counts;
    let (error, time) = counts.last_exception.as_ref().filter(|(_, time)| evidence.is_news(*time))?;
    // A poll that fails counts as a message, but is the link's trouble and not the format's.
    if error.cause() == FaultCause::Outage {
        return None;
    }
    let failed = counts.exceptions;
    let all = counted(counts.records_in, "message");
    let message = format!("{failed} of {all} of `{name}` could not be read. The last: {error}");
    let format = evidence.relation(name).map(|relation| relation.options.format.clone()).unwrap_or_default();
    let remedy = format!(
        "The stream's FORMAT is {format}; mend the sender, or set another. `brooklet errors {}` shows the messages.",
        evidence.id()
    );
    let has_only_faults = last_row(evidence, source).is_none_or(|last| last < *time && !evidence.is_recent(last));
    Some(Finding::new(Cause::Undecodable, message, remedy).stopping(has_only_faults && is_stream(evidence, source)))
}

fn repaired(source: &Node) -> Option<Finding> {
    let count = source.metric("repaired_messages_total").filter(|&count| count > 0)?;
    let message = format!(
        "{} of `{}` had to be repaired to be read as JSON. NaN and infinities became null, and stray bytes U+FFFD.",
        counted(count, "message"),
        source.kind
    );
    let remedy = "Their other readings were kept. A sensor that has failed often prints nan; check the sender.";
    Some(Finding::new(Cause::Repaired, message, remedy))
}
