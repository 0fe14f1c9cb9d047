//! A rule's counts of messages, which outlast its runs and restarts of the server.

use brooklet_core::data::Timestamp;
use brooklet_store::Section;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoints;
use crate::records::{self, Write};
use crate::run::{MetricsSnapshot, Role};

/// What has become of a rule's messages since it was created. It is part of the data format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageCounts {
    pub sent: u64,
    pub waiting: u64,
    pub oldest_waiting: Option<Timestamp>,
    pub lost: u64,
    pub last_loss: Option<Loss>,
}

/// The latest loss of messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub time: Timestamp,
    pub reason: String,
}

impl MessageCounts {
    /// These counts, which are of earlier runs, with those of `run`.
    pub(crate) fn with_run(self, run: &MetricsSnapshot) -> Self {
        let sinks = || run.of(Role::Sink).map(|sink| &sink.messages);
        let losses = || run.nodes.iter().filter_map(|node| node.messages.last_loss.clone());
        let lost_at_links: u64 = run.nodes.iter().map(|node| node.messages.lost + node.messages.expired).sum();
        Self {
            sent: self.sent + sinks().map(|sink| sink.sent).sum::<u64>(),
            waiting: sinks().map(|sink| sink.waiting).sum(),
            oldest_waiting: sinks().filter_map(|sink| sink.oldest_waiting).min(),
            lost: self.lost + lost_at_links + run.dropped_input + run.dropped_on_cycle + run.rows_not_kept,
            last_loss: self.last_loss.into_iter().chain(losses()).chain(run.last_drop.clone()).max_by_key(|it| it.time),
        }
    }

    fn record_name(rule: &str) -> String {
        format!("{rule}#counts")
    }

    /// Counts that cannot be read start again from zero, since they must not keep a rule from running.
    pub(crate) fn read(rule: &str, checkpoints: &Checkpoints) -> Self {
        let stored = checkpoints.pending_writes().read(Section::RuleState, &Self::record_name(rule));
        stored.ok().flatten().and_then(|bytes| records::decode(rule, &bytes).ok()).unwrap_or_default()
    }

    /// Counts of zero have no record.
    pub(crate) fn write(&self, rule: &str) -> Write {
        (Section::RuleState, Self::record_name(rule), (*self != Self::default()).then(|| records::encode(self)))
    }
}
