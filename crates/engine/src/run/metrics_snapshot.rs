//! A rule's metrics at one moment, and the names under which eKuiper's clients read them.

use std::time::Duration;

use brooklet_connector::{ConnectivityState, ConnectivityStatus};
use brooklet_core::data::{RowError, Text, Timestamp};
use serde_json::Value as Json;

use crate::health::{Loss, SLOW_MILLIS};

#[derive(Clone, Default)]
pub struct MetricsSnapshot {
    /// The sources, the operators and the sinks, in the order in which rows pass them.
    pub nodes: Vec<Node>,
    pub last_round: Duration,
    /// When a row last reached the sinks.
    pub last_result: Option<Timestamp>,
    pub waiting_rows: usize,
    pub spilled_batches: usize,
    pub dropped_input: u64,
    pub dropped_on_cycle: u64,
    /// The failed and late rows that there was no room to set aside.
    pub(crate) rows_not_kept: u64,
    /// The latest of those three kinds of loss.
    pub(crate) last_drop: Option<Loss>,
    pub(crate) last_late_row: Option<Timestamp>,
    /// The rule that this one, or its source, is waiting for.
    pub held_up_by: Option<Text>,
    /// The dictionary that it is stuck on, and why.
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Operator,
    Sink,
}

#[derive(Clone)]
pub struct Node {
    pub role: Role,
    /// The source's stream or table, the kind of operator, or the type of sink.
    pub kind: Text,
    /// Unique among the rule's nodes of that role.
    pub name: String,
    pub counts: Counts,
    /// Metrics that only some nodes have.
    pub own: Vec<(&'static str, u64)>,
    pub connectivity: Option<ConnectivityStatus>,
    pub messages: NodeMessages,
}

/// What has become of the messages of a source or sink in this run.
#[derive(Clone, Default)]
pub struct NodeMessages {
    /// Those that the receiver has taken.
    pub sent: u64,
    /// Those that it has yet to take, whichever run they are from.
    pub waiting: u64,
    /// When the input of the oldest of those arrived.
    pub oldest_waiting: Option<Timestamp>,
    /// The failure that they wait on. It may quote a secret.
    pub obstacle: Option<String>,
    /// Those that the receiver has refused, and that are kept.
    pub set_aside: u64,
    /// Those that were dropped at the action's `expiry`.
    pub expired: u64,
    pub lost: u64,
    pub(crate) last_loss: Option<Loss>,
}

/// What every node reports.
#[derive(Clone, Default)]
pub struct Counts {
    pub records_in: u64,
    pub records_out: u64,
    /// Of an operator: the rows that have come in since one last went out.
    pub dry: u64,
    pub waiting: usize,
    pub last_invocation: Timestamp,
    pub exceptions: u64,
    pub last_exception: Option<(RowError, Timestamp)>,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Operator => "op",
            Self::Sink => "sink",
        }
    }

    pub fn full_name(self, name: &str) -> String {
        format!("{}_{name}", self.name())
    }
}

impl NodeMessages {
    /// Whether the oldest message has waited for longer than a delivery ordinarily takes.
    pub fn is_slow(&self, now: Timestamp) -> bool {
        self.oldest_waiting.is_some_and(|oldest| now - oldest >= SLOW_MILLIS)
    }
}

impl Node {
    pub fn metric(&self, name: &str) -> Option<u64> {
        self.own.iter().find(|(known, _)| *known == name).map(|&(_, metric)| metric)
    }

    pub fn connection_status(&self) -> Option<i8> {
        self.connectivity.as_ref().map(|connectivity| match connectivity.state {
            ConnectivityState::Up => 1,
            ConnectivityState::Connecting => 0,
            ConnectivityState::Down => -1,
        })
    }

    fn report(&self, latency: Duration, into: &mut Vec<(String, Json)>) {
        let node = self.role.full_name(&self.name);
        let counts = &self.counts;
        let mut add = |name: &str, metric: Json| into.push((format!("{node}_0_{name}"), metric));
        let (reason, time) = counts.last_exception.as_ref().map_or(("", 0), |(error, time)| (error.reason(), *time));
        add("records_in_total", counts.records_in.into());
        add("records_out_total", counts.records_out.into());
        add("messages_processed_total", counts.records_in.into());
        add("process_latency_us", (latency.as_micros() as u64).into());
        add("buffer_length", counts.waiting.into());
        add("last_invocation", counts.last_invocation.into());
        add("exceptions_total", counts.exceptions.into());
        add("last_exception", reason.into());
        add("last_exception_time", time.into());
        self.own.iter().for_each(|&(name, metric)| add(name, metric.into()));
        if let Some(connectivity) = &self.connectivity {
            add("connection_status", self.connection_status().into());
            add("connection_last_connected_time", connectivity.last_up.into());
            add("connection_last_disconnected_time", connectivity.last_down.into());
            add("connection_last_disconnected_message", connectivity.last_failure.as_str().into());
            add("connection_last_try_time", connectivity.last_try.into());
        }
    }
}

impl MetricsSnapshot {
    pub fn of(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    /// Every metric of the rule's status, in the order of the nodes.
    pub fn report(&self) -> Vec<(String, Json)> {
        let mut report = Vec::new();
        self.nodes.iter().for_each(|node| node.report(self.last_round, &mut report));
        let overall = [
            ("spilledInputBatches", self.spilled_batches.into()),
            ("droppedInputRows", self.dropped_input.into()),
            ("droppedOnCycle", self.dropped_on_cycle.into()),
        ];
        let blamed = self.held_up_by.as_deref().map(|rule| ("heldUpBy", Json::from(rule)));
        let waiting = self.waiting_for.as_deref().map(|reason| ("waitingFor", Json::from(reason)));
        report.extend(overall.into_iter().chain(blamed).chain(waiting).map(|(name, metric)| (name.to_owned(), metric)));
        report
    }
}
