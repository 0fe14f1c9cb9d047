//! One run's way to set things aside, and to be given them back.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::delivery::{Expiry, NoRoom, TimedMessage};
use brooklet_connector::row_in;
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, Row, RowError, Text, Timestamp, Value};
use brooklet_core::secrets::KnownSecrets;
use brooklet_plan::Plan;

use super::resend::Mailbox;
use super::{Content, KeptMessage, Parking, SetAside, SetAsideEntry, SetAsideKind, SetAsideTotals, backlog_name};
use crate::planner::connectors::SinkPlan;
use crate::run::RunContext;

/// What a running rule knows of the store of things set aside.
pub struct RuleSetAside {
    store: Arc<SetAside>,
    rule: Text,
    /// False for a live query, whose failures nobody could ask for later.
    is_kept: bool,
    /// The stream or table of each input.
    streams: Vec<Text>,
    /// The name of each sink's backlog.
    backlogs: Vec<Text>,
    /// The `expiry` of each sink.
    expiries: Vec<Option<Duration>>,
    clock: Clock,
    secrets: KnownSecrets,
    pub(crate) mailbox: Mailbox,
}

/// A message as errors and dead letters show it: the row that it holds, or else its destination and payload.
pub fn message_as_row(message: EncodedMessage<'_>, holds_row: bool, secrets: &KnownSecrets) -> Row {
    if holds_row && let Ok(row) = row_in(message) {
        return row;
    }
    let payload = match str::from_utf8(message.payload) {
        Ok(text) => Value::from(&*secrets.remove_from_data(text)),
        Err(_) => Value::Bytes(message.payload.into()),
    };
    let destination = (!message.destination.is_empty()).then(|| Value::from(secrets.redact(message.destination)));
    Row::from_pairs(destination.map(|it| ("destination", it)).into_iter().chain([("payload", payload)]))
}

impl RuleSetAside {
    pub(crate) fn new(context: &RunContext, rule: &str, plan: &Plan, sinks: &[SinkPlan]) -> Self {
        let store = context.set_aside.clone();
        let sink_types = Vec::from_iter(sinks.iter().map(|sink| sink.sink_type.as_str()));
        let owned = store.ownership(rule).unwrap_or_default().of_actions;
        let backlog = |(index, &sink_type): (usize, &&str)| {
            let rank = sink_types[..index].iter().filter(|earlier| **earlier == sink_type).count();
            let own = owned.iter().filter(|backlog| backlog.destination.sink_type == sink_type).nth(rank);
            own.map_or_else(|| backlog_name(rank, sink_type), |backlog| backlog.name.clone())
        };
        Self {
            rule: rule.into(),
            is_kept: context.planner.catalog().find_rule(rule).is_some(),
            streams: plan.inputs.iter().map(|input| input.relation.name.as_str().into()).collect(),
            backlogs: sink_types.iter().enumerate().map(backlog).collect(),
            expiries: sinks.iter().map(|sink| sink.expiry).collect(),
            clock: context.planner.settings().clock,
            secrets: context.planner.secrets().clone(),
            mailbox: Mailbox::default(),
            store,
        }
    }

    pub fn totals(&self) -> SetAsideTotals {
        self.store.totals(&self.rule)
    }

    /// For each sink, the name of its backlog, which stays with its destination through edits of the rule.
    pub fn backlogs(&self) -> &[Text] {
        &self.backlogs
    }

    /// Whether `sink` would drop a message whose input arrived at `arrival`.
    pub(crate) fn has_expired(&self, sink: usize, arrival: Timestamp) -> bool {
        self.expiries[sink].is_some_and(|expiry| Expiry::new(expiry).has_passed(arrival, &self.clock.timeline()))
    }

    pub(crate) fn streams(&self) -> &[Text] {
        &self.streams
    }

    pub(crate) fn secrets(&self) -> &KnownSecrets {
        &self.secrets
    }

    pub(crate) fn parking(&self, sink: usize) -> Parking {
        self.store.parking(&self.rule, &self.backlogs[sink])
    }

    /// Keeps a failed or late row, if there is room. `place` is for an error that no operator has put its name to.
    pub(crate) fn keep_row(
        &self,
        kind: SetAsideKind,
        error: &RowError,
        place: &str,
        now: Timestamp,
        content: impl FnOnce() -> Content,
    ) {
        // A row that there is no room for is counted by the store.
        _ = self.keep(kind, error, place, now, content);
    }

    pub(crate) fn keep_message(
        &self,
        sink: usize,
        message: TimedMessage<'_>,
        holds_row: bool,
        error: &RowError,
        now: Timestamp,
    ) -> Result<(), NoRoom> {
        let backlog = self.backlogs[sink].clone();
        let content = || Content::Message { backlog, message: KeptMessage::new(message, holds_row) };
        self.keep(SetAsideKind::Refused, error, &self.place_of(sink), now, content)
    }

    /// Keeps the results that a sink could not encode or write.
    pub(crate) fn keep_results(&self, sink: usize, errors: &[RowError], now: Timestamp) {
        for error in errors {
            let Some(row) = error.row() else { continue };
            let content = || Content::Result { backlog: self.backlogs[sink].clone(), row: row.to_row() };
            self.keep_row(SetAsideKind::Failed, error, &self.place_of(sink), now, content);
        }
    }

    fn place_of(&self, sink: usize) -> String {
        format!("sink {}", self.backlogs[sink].split_once('-').map_or("", |(_, sink_type)| sink_type))
    }

    fn keep(
        &self,
        kind: SetAsideKind,
        error: &RowError,
        place: &str,
        now: Timestamp,
        content: impl FnOnce() -> Content,
    ) -> Result<(), NoRoom> {
        if !self.is_kept {
            return Ok(());
        }
        self.store.add(&self.rule, kind, || SetAsideEntry {
            time: now,
            stage: error.stage().unwrap_or(place).into(),
            reason: self.secrets.redact(error.reason()).into(),
            content: content(),
        })
    }
}
