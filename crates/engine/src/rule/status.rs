//! What has become of a rule: its phase, its metrics and its recent errors.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use brooklet_core::data::{RowError, Text, Timestamp};
use parking_lot::{Mutex, MutexGuard};

use super::Endpoints;
use crate::health::{MessageCounts, Throughput};
use crate::run::{MetricsSnapshot, RuleMetrics};

const RECENT_ERRORS: usize = 32;
/// A rule whose every row fails must not flood the log.
const LOG_PAUSE_MILLIS: Timestamp = 10_000;

/// What has become of a rule. Anyone may read it, and only the supervisor changes its state.
#[derive(Default)]
pub struct RuleStatus {
    state: Mutex<RuleStatusState>,
    pub errors: ErrorLog,
    throughput: Mutex<Throughput>,
}

impl RuleStatus {
    /// For a stored rule. `triggered` is what its last start or stop asked for.
    pub(crate) fn stored(triggered: Option<bool>) -> Self {
        Self { state: Mutex::new(RuleStatusState { triggered, ..Default::default() }), ..Default::default() }
    }

    /// The state stays locked for as long as the result is held.
    pub fn state(&self) -> impl Deref<Target = RuleStatusState> {
        self.state.lock()
    }

    /// The readings stay locked for as long as the result is held.
    pub fn throughput(&self) -> impl Deref<Target = Throughput> {
        self.throughput.lock()
    }

    pub(crate) fn observe(&self, run: Option<&MetricsSnapshot>, run_started: Timestamp, now: Timestamp) {
        self.throughput.lock().observe(run, run_started, now);
    }

    pub(crate) fn edit(&self) -> MutexGuard<'_, RuleStatusState> {
        self.state.lock()
    }
}

#[derive(Default)]
pub struct RuleStatusState {
    /// Set by a start or a stop, over what the definition says.
    pub triggered: Option<bool>,
    pub phase: Phase,
    /// Why the rule last stopped.
    pub message: String,
    pub last_start: Timestamp,
    pub last_stop: Timestamp,
    pub next_start: Timestamp,
    /// When the rule was last told to start.
    pub since: Timestamp,
    pub failures_in_a_row: u32,
    pub warnings: Vec<String>,
    /// Those of the latest run.
    pub endpoints: Endpoints,
    pub metrics_source: MetricsSource,
    /// Whether the input of the latest run waits for a disk that fails. Otherwise the run goes on from memory.
    pub(crate) waits_for_disk: bool,
    /// Of the runs that have ended.
    pub(crate) counts: MessageCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Running,
    Stopping,
    #[default]
    Stopped,
    Failed,
    Scheduled,
}

#[derive(Clone, Default)]
pub enum MetricsSource {
    #[default]
    None,
    Live(Arc<RuleMetrics>),
    /// The last run's metrics, without its state.
    Final(Arc<MetricsSnapshot>),
}

impl MetricsSource {
    pub fn metrics_snapshot(&self) -> Option<MetricsSnapshot> {
        match self {
            Self::None => None,
            Self::Live(metrics) => Some(metrics.metrics_snapshot()),
            Self::Final(metrics_snapshot) => Some(MetricsSnapshot::clone(metrics_snapshot)),
        }
    }
}

#[derive(Clone)]
pub struct FailedRow {
    pub time: Timestamp,
    pub stage: Text,
    pub error: RowError,
}

impl FailedRow {
    /// `place` is for an error that no operator has put its name to.
    pub fn new(error: RowError, place: &str, time: Timestamp) -> Self {
        Self { time, stage: error.stage().unwrap_or(place).into(), error }
    }
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Failed => "stopped by error",
            Self::Scheduled => "stopped: waiting for next schedule.",
        }
    }
}

#[derive(Default)]
pub struct ErrorLog(Mutex<Errors>);

#[derive(Default)]
struct Errors {
    recent: VecDeque<FailedRow>,
    total: u64,
    next_log: Timestamp,
}

impl ErrorLog {
    pub fn record(&self, rule: &Text, errors: &[RowError], place: &str, now: Timestamp) {
        let Some(first) = errors.first() else { return };
        let mut log = self.0.lock();
        log.total += errors.len() as u64;
        for error in &errors[errors.len().saturating_sub(RECENT_ERRORS)..] {
            if log.recent.len() == RECENT_ERRORS {
                log.recent.pop_front();
            }
            log.recent.push_back(FailedRow::new(error.abridged(), place, now));
        }
        if now >= log.next_log {
            log.next_log = now + LOG_PAUSE_MILLIS;
            tracing::warn!(%rule, failed_so_far = log.total, reason = ?first.reason(), "a row failed");
        }
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }

    pub fn latest(&self) -> Option<FailedRow> {
        self.0.lock().recent.back().cloned()
    }

    /// The number of errors so far, and the latest of them, oldest first.
    pub fn recent(&self) -> (u64, Vec<FailedRow>) {
        let log = self.0.lock();
        (log.total, log.recent.iter().cloned().collect())
    }
}
