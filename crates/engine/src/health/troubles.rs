//! Judges what was seen of a rule, and words each trouble.

use brooklet_connector::{ConnectivityState, ConnectivityStatus};
use brooklet_core::data::{BATCH_ROWS, FaultCause, Timestamp, counted};
use jiff::SignedDuration;

use super::{HealthState, MessageCounts, SLOW_MILLIS, Trouble, TroubleKind};
use crate::rule::FailedRow;
use crate::run::{MetricsSnapshot, Node, Role};
use crate::set_aside::SetAsideTotals;

/// How long a rule counts as losing after its last loss. It spans several scrapes of the metrics.
const LOSING_MILLIS: Timestamp = 300_000;
/// How long a rule counts as failing after its last failed row.
const FAILING_MILLIS: Timestamp = 60_000;
/// Up to this, the rows in front of a rule are the ordinary slack between tasks.
const SLACK_ROWS: usize = 2 * BATCH_ROWS;

/// All that a rule's health is judged by.
pub(super) struct Observation<'a> {
    pub rule: &'a str,
    pub now: Timestamp,
    pub started: Timestamp,
    /// The error that has stopped the rule.
    pub failure: Option<String>,
    /// `None` unless the rule is running.
    pub run: Option<&'a MetricsSnapshot>,
    pub counts: &'a MessageCounts,
    pub latest_error: Option<FailedRow>,
    /// Why checkpoints fail, for a rule that has them.
    pub disk_failure: Option<String>,
    pub waits_for_disk: bool,
    pub set_aside: SetAsideTotals,
    /// What keeps each shared table that the rule joins from catching up.
    pub tables_behind: Vec<String>,
}

fn trouble(state: HealthState, kind: TroubleKind, reason: String) -> Trouble {
    Trouble { kind, state, reason }
}

fn waiting(kind: TroubleKind, reason: String) -> Trouble {
    trouble(HealthState::Waiting, kind, reason)
}

impl Observation<'_> {
    pub fn troubles(&self) -> Vec<Trouble> {
        let mut troubles = Vec::from_iter(self.loss());
        if let Some(failure) = &self.failure {
            let reason = format!("an error has stopped the rule: {failure}");
            troubles.push(trouble(HealthState::Failing, TroubleKind::Failed, reason));
        }
        troubles.extend(self.messages_set_aside());
        let Some(run) = self.run else {
            troubles.extend(self.left_waiting());
            return troubles;
        };
        troubles.extend(self.failing_disk());
        troubles.extend(self.failing_rows().or_else(|| self.late_rows(run)));
        troubles.extend(run.of(Role::Sink).filter_map(|sink| self.waiting_sink(sink)));
        troubles.extend(run.of(Role::Source).filter_map(|source| self.waiting_source(source)));
        troubles.extend(self.tables_behind.iter().map(|reason| waiting(TroubleKind::Table, reason.clone())));
        troubles.extend(self.waiting_input(run));
        troubles.extend(run.nodes.iter().filter_map(degradation));
        troubles
    }

    /// "1m 30s". A clock that was set back gives no negative age.
    fn age(&self, time: Timestamp) -> String {
        format!("{:#}", SignedDuration::from_secs((self.now - time).max(0) / 1000))
    }

    fn is_within(&self, millis: Timestamp, time: Timestamp) -> bool {
        (self.now - time).abs() < millis
    }

    /// "3 messages wait, the oldest for 5s".
    fn backlog(&self, messages: u64, oldest: Option<Timestamp>) -> String {
        let age = oldest.map(|time| format!(", the oldest for {}", self.age(time))).unwrap_or_default();
        format!("{} {}{age}", counted(messages, "message"), if messages == 1 { "waits" } else { "wait" })
    }

    fn loss(&self) -> Option<Trouble> {
        let loss = self.counts.last_loss.as_ref().filter(|loss| self.is_within(LOSING_MILLIS, loss.time))?;
        let lost = counted(self.counts.lost, "message");
        let reason = format!("{lost} lost in all, the last {} ago: {}", self.age(loss.time), loss.reason);
        Some(trouble(HealthState::Losing, TroubleKind::Lost, reason))
    }

    fn left_waiting(&self) -> Option<Trouble> {
        let MessageCounts { waiting: messages @ 1.., oldest_waiting, .. } = *self.counts else { return None };
        let reason = format!("the rule is not running; {}", self.backlog(messages, oldest_waiting));
        Some(waiting(TroubleKind::Stopped, reason))
    }

    fn failing_disk(&self) -> Option<Trouble> {
        let failure = self.disk_failure.as_ref()?;
        if self.waits_for_disk {
            return Some(trouble(HealthState::Failing, TroubleKind::Disk, failure.clone()));
        }
        let reason = format!("the rule runs from memory, which a crash would lose, because {failure}");
        Some(trouble(HealthState::Losing, TroubleKind::Disk, reason))
    }

    /// Results that no receiver has taken stay a trouble. Rows do not, or one bad payload would mark a rule for good.
    fn messages_set_aside(&self) -> Option<Trouble> {
        let SetAsideTotals { refused, orphaned, is_full, .. } = self.set_aside;
        let what = match (refused, orphaned) {
            (0, 0) if is_full => "failed or late rows".to_owned(),
            (0, 0) => return None,
            (_, 0) => counted(refused, "refused message"),
            (0, _) => format!("{} of a removed action", counted(orphaned, "message")),
            _ => format!("{} and {orphaned} of a removed action", counted(refused, "refused message")),
        };
        let room = if is_full { ", with no room for more" } else { "" };
        let rule = self.rule;
        let reason = format!("{what} set aside{room}; see `brooklet errors {rule}` and `brooklet retry {rule}`");
        Some(trouble(HealthState::Failing, TroubleKind::SetAside, reason))
    }

    fn late_rows(&self, run: &MetricsSnapshot) -> Option<Trouble> {
        let time = run.last_late_row.filter(|&time| self.is_within(FAILING_MILLIS, time))?;
        let reason =
            format!("a row came late {} ago, and is set aside; see `brooklet why {}`", self.age(time), self.rule);
        Some(trouble(HealthState::Failing, TroubleKind::RowsFail, reason))
    }

    /// A loss is among the rule's errors too, and so is a source's outage. Each has a trouble of its own.
    fn failing_rows(&self) -> Option<Trouble> {
        let FailedRow { time, stage, error } = self.latest_error.as_ref()?;
        let is_loss = self.counts.last_loss.as_ref().is_some_and(|loss| loss.time == *time);
        let is_outage = error.cause() == FaultCause::Outage && error.stage().is_none();
        // A row that failed before an edit says nothing of the rule as it is now.
        let is_recent = *time >= self.started && self.is_within(FAILING_MILLIS, *time);
        (is_recent && !is_loss && !is_outage).then(|| {
            let reason = format!("a row failed in {stage} {} ago: {error}", self.age(*time));
            trouble(HealthState::Failing, TroubleKind::RowsFail, reason)
        })
    }

    fn waiting_sink(&self, sink: &Node) -> Option<Trouble> {
        let link = sink.connectivity.as_ref()?;
        let messages = &sink.messages;
        let is_slow = messages.is_slow(self.now);
        let problem = match (link.state, &messages.obstacle) {
            (_, Some(obstacle)) => format!("cannot deliver: {obstacle}"),
            (ConnectivityState::Down, None) => format!("cannot deliver: {}", link.last_failure),
            (ConnectivityState::Connecting, None) if is_slow => "is still connecting".to_owned(),
            (ConnectivityState::Up, None) if is_slow => "is behind".to_owned(),
            _ => return None,
        };
        let backlog = self.backlog(messages.waiting, messages.oldest_waiting);
        Some(waiting(TroubleKind::Sink, format!("{} {problem}{}; {backlog}", title(sink), hint(link))))
    }

    fn waiting_source(&self, source: &Node) -> Option<Trouble> {
        let link = source.connectivity.as_ref()?;
        let problem = match link.state {
            ConnectivityState::Down => format!("is not connected: {}", link.last_failure),
            ConnectivityState::Connecting
                if source.counts.records_in == 0 && !self.is_within(SLOW_MILLIS, self.started) =>
            {
                "is still connecting".to_owned()
            }
            ConnectivityState::Connecting | ConnectivityState::Up => return None,
        };
        Some(waiting(TroubleKind::Source, format!("{} {problem}{}", title(source), hint(link))))
    }

    fn waiting_input(&self, run: &MetricsSnapshot) -> Option<Trouble> {
        if let Some(reason) = &run.waiting_for {
            return Some(waiting(TroubleKind::Dictionary, format!("the rule waits for {reason}")));
        }
        let last_arrival = run.of(Role::Source).map(|source| source.counts.last_invocation).max()?;
        if self.is_within(SLOW_MILLIS, last_arrival.max(self.started)) {
            return None;
        }
        if let Some(other) = &run.held_up_by {
            let reason = format!("the rule is held up by `{other}`, which has no room for more rows");
            return Some(waiting(TroubleKind::HeldUp, reason));
        }
        (run.waiting_rows > SLACK_ROWS || run.spilled_batches > 0).then(|| {
            let more = if run.spilled_batches > 0 { "more than " } else { "" };
            let rows = counted(run.waiting_rows as u64, "row");
            waiting(TroubleKind::Behind, format!("the rule is behind its input by {more}{rows}"))
        })
    }
}

fn degradation(node: &Node) -> Option<Trouble> {
    let degradation = node.connectivity.as_ref()?.degradation.as_ref()?;
    Some(trouble(HealthState::Well, TroubleKind::Degraded, format!("at {}, {degradation}", title(node))))
}

/// "the source of `readings`", "the sink mqtt_0".
fn title(node: &Node) -> String {
    match node.role {
        Role::Source => format!("the source of `{}`", node.kind),
        Role::Operator | Role::Sink => format!("the sink {}", node.name),
    }
}

fn hint(link: &ConnectivityStatus) -> String {
    link.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default()
}
