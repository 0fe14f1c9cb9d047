//! The health of a rule: whether its messages get through and, if not, what keeps them.
//!
//! Invariant: it is worked out here alone, from counters that rules keep anyway. The status, `why`, the metrics and the
//! log only show it, so they cannot disagree. No operator is locked for it, so a busy rule answers at once.

mod counts;
mod log;
mod throughput;
mod troubles;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Timestamp;
pub use counts::{Loss, MessageCounts};
pub(crate) use log::keep_logging;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use throughput::{RatePoint, Throughput};

use self::troubles::Observation;
use crate::handle::Engine;
use crate::rule::{MetricsSource, Phase, Rule};
use crate::run::MetricsSnapshot;

/// A shorter wait, with no failure, is the ordinary time that a message takes.
pub(crate) const SLOW_MILLIS: Timestamp = 2000;

/// How a rule is doing, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HealthState {
    #[default]
    Well,
    /// Something outside the rule holds its messages up. It goes on by itself, and nothing is lost.
    Waiting,
    /// The rule, or some of its rows or messages, need a person. What failed is kept.
    Failing,
    /// Messages have lately been lost for good, or a crash would lose them now.
    Losing,
}

/// What a [`Trouble`] is about. Scripts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    Lost,
    Failed,
    RowsFail,
    SetAside,
    Disk,
    Sink,
    Source,
    Dictionary,
    Table,
    HeldUp,
    Behind,
    Stopped,
    /// A link works, with a weaker guarantee than was asked for.
    Degraded,
}

/// One thing that is wrong with a rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub state: HealthState,
    /// It holds no secret.
    pub reason: String,
}

/// A rule's health at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// That of the worst trouble.
    pub state: HealthState,
    /// The worst first.
    pub troubles: Vec<Trouble>,
    /// The messages that receivers have taken, over all runs.
    pub sent: u64,
    /// The messages that receivers have yet to take.
    pub waiting: u64,
    /// When the input of the oldest of those arrived.
    pub oldest_waiting: Option<Timestamp>,
    /// The messages and rows that are kept, to be sent again or dropped.
    pub set_aside: u64,
    /// The messages and rows that are gone, over all runs.
    pub lost: u64,
}

impl HealthState {
    pub const ALL: [Self; 4] = [Self::Well, Self::Waiting, Self::Failing, Self::Losing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Well => "well",
            Self::Waiting => "waiting",
            Self::Failing => "failing",
            Self::Losing => "losing",
        }
    }
}

impl Health {
    pub fn of(rule: &Rule, engine: &Engine) -> Self {
        Self::with_run(rule, engine).0
    }

    /// As [`Health::of`], and notes the rule's counters in its throughput.
    fn observe(rule: &Rule, engine: &Engine) -> Self {
        let started = rule.status.state().last_start;
        let (health, run) = Self::with_run(rule, engine);
        // A rule that has restarted meanwhile is read at the next round.
        if started == rule.status.state().last_start {
            rule.status.observe(run.as_ref(), started, engine.settings().clock.now());
        }
        health
    }

    /// Also returns the metrics of the rule's sources and sinks, if it runs.
    fn with_run(rule: &Rule, engine: &Engine) -> (Self, Option<MetricsSnapshot>) {
        let now = engine.settings().clock.now();
        let state = rule.status.state();
        let failure = (state.phase == Phase::Failed).then(|| state.message.clone());
        let started = state.last_start;
        let waits_for_disk = state.waits_for_disk;
        let lookups = state.endpoints.lookups.clone();
        let earlier = state.counts.clone();
        let metrics_source = state.metrics_source.clone();
        drop(state);

        let metrics = if let MetricsSource::Live(metrics) = &metrics_source { Some(metrics) } else { None };
        let run = metrics.map(|metrics| metrics.edges_snapshot(now));
        let counts = match &run {
            Some(run) => earlier.with_run(run),
            None => earlier,
        };
        let set_aside = engine.set_aside().totals(&rule.definition.id);
        let observation = Observation {
            rule: &rule.definition.id,
            now,
            started,
            failure,
            run: run.as_ref(),
            counts: &counts,
            latest_error: rule.status.errors.latest(),
            disk_failure: metrics.filter(|it| it.is_durable).and_then(|_| engine.checkpoint_health().failure),
            waits_for_disk,
            set_aside,
            tables_behind: engine.tables().shared().behind(&lookups).iter().map(|table| table.trouble()).collect(),
        };
        let mut troubles = observation.troubles();
        troubles.compact_sort_by_key(|trouble| std::cmp::Reverse(trouble.state));
        for trouble in &mut troubles {
            trouble.reason = engine.secrets().redact(&trouble.reason);
        }
        let health = Self {
            state: troubles.first().map(|trouble| trouble.state).unwrap_or_default(),
            troubles,
            sent: counts.sent,
            waiting: counts.waiting,
            oldest_waiting: counts.oldest_waiting,
            set_aside: set_aside.refused + set_aside.orphaned + set_aside.failed + set_aside.late,
            lost: counts.lost,
        };
        (health, run)
    }

    /// All the troubles in one line. It is empty if there are none.
    pub fn reason(&self) -> String {
        let reasons: Vec<_> = self.troubles.iter().map(|trouble| trouble.reason.as_str()).collect();
        reasons.join(" | ")
    }
}
