//! What to try next in one line of messages, and when.
//!
//! Invariant: the first message is blamed only after the receiver has taken a later one, and the first has then
//! failed twice more. So an outage, however it ends, blames none.

use std::ops::Range;
use std::time::Duration;

use brooklet_core::backoff::Backoff;
use tokio::time::Instant;

use crate::{DeliveryError, DeliveryErrorKind};

/// After this many failures on a link that connects, a later message is tried as a probe.
pub(super) const FAILURES_BEFORE_PROBE: u32 = 3;
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Between the last two tries of a suspect, so that a receiver which the probe has used up can recover.
const LAST_CHANCE_PAUSE: Duration = Duration::from_secs(1);
/// A probe that was taken longer ago than this says nothing about the receiver as it is now.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    InOrder,
    /// A probe follows a failure at once. So when an outage ends, it is nearly always the first message that finds out.
    Probing {
        not_before: Instant,
    },
    /// A probe was taken, and the first message is the suspect.
    Confirming {
        since: Instant,
        has_failed: bool,
    },
}

/// Whose fault a failure is taken to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Receiver,
    FirstMessage,
}

/// The failures of the first message in a line, and the pause that they have earned.
#[derive(Clone)]
pub(super) struct Retry {
    stage: Stage,
    /// Those on a link that connected.
    failures: u32,
    probes: usize,
    /// How many messages go in one delivery. It is 1 to find a suspect, and doubles again with each success.
    span: usize,
    backoff: Backoff,
    /// The action's `resendInterval`, which takes the place of the backoff.
    interval: Option<Duration>,
    not_before: Option<Instant>,
    failing_since: Option<Instant>,
    cause: Option<DeliveryError>,
}

impl Retry {
    pub fn new(max_pause: Duration, interval: Option<Duration>) -> Self {
        Self {
            stage: Stage::InOrder,
            failures: 0,
            probes: 0,
            span: usize::MAX,
            backoff: Backoff::new(FIRST_PAUSE, max_pause),
            interval,
            not_before: None,
            failing_since: None,
            cause: None,
        }
    }

    /// The same state, with pauses that grow up to `max_pause`.
    pub fn with_max_pause(self, max_pause: Duration) -> Self {
        Self { backoff: Backoff::new(FIRST_PAUSE, max_pause), ..self }
    }

    pub fn starting_at(self, time: Instant) -> Self {
        Self { not_before: Some(time), ..self }
    }

    pub fn cause(&self) -> Option<&DeliveryError> {
        self.cause.as_ref()
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.failing_since
    }

    /// How many messages may go in one delivery.
    pub fn span(&self) -> usize {
        self.span
    }

    /// When the next delivery may start. `None` for at once.
    pub fn due(&self) -> Option<Instant> {
        match self.stage {
            Stage::Probing { not_before } => Some(not_before),
            Stage::InOrder | Stage::Confirming { .. } => self.not_before,
        }
    }

    /// Whether the first message has just failed, and its probe is still to follow.
    pub fn owes_probe(&self) -> bool {
        let has_just_failed = self.cause.as_ref().is_some_and(|cause| cause.kind == DeliveryErrorKind::Failed);
        has_just_failed && matches!(self.stage, Stage::Probing { .. })
    }

    /// Which of the `count` messages at hand to deliver. A range that does not start at 0 is a probe.
    /// `None` where nothing is due.
    pub fn choose(&mut self, count: usize, now: Instant) -> Option<Range<usize>> {
        if count == 1 && matches!(self.stage, Stage::Probing { .. }) {
            self.stage = Stage::InOrder;
        }
        if count == 0 || self.due().is_some_and(|due| due > now) {
            return None;
        }
        if !matches!(self.stage, Stage::Probing { .. }) {
            return Some(0..count.min(self.span));
        }
        // Messages that are at fault often come in a row, so probes are taken from both ends.
        let step = self.probes / 2 % (count - 1);
        let probe = if self.probes.is_multiple_of(2) { 1 + step } else { count - 1 - step };
        Some(probe..probe + 1)
    }

    /// The first message has gone without an answer, so its failures say nothing about the next.
    pub fn forget_first(&mut self) {
        self.stage = Stage::InOrder;
        self.failures = 0;
        self.probes = 0;
    }

    /// The first message is settled.
    pub fn note_progress(&mut self) {
        self.forget_first();
        self.backoff.reset();
        self.not_before = None;
        self.failing_since = None;
        self.cause = None;
    }

    /// A delivery in order has ended well.
    pub fn note_success(&mut self) {
        self.span = self.span.saturating_mul(2);
    }

    pub fn note_failure(&mut self, error: DeliveryError, now: Instant) -> Verdict {
        let is_suspect = error.kind == DeliveryErrorKind::Failed && error.retry_after.is_none();
        self.pause(error, now);
        if !is_suspect {
            return Verdict::Receiver;
        }
        self.failures = self.failures.saturating_add(1);
        // Where messages go out without waiting for each other, any of them may be the cause.
        if self.failures + 1 >= FAILURES_BEFORE_PROBE {
            self.span = 1;
        }
        match self.stage {
            Stage::Confirming { since, has_failed } if now - since < EVIDENCE_TIMEOUT => {
                if has_failed {
                    return Verdict::FirstMessage;
                }
                self.stage = Stage::Confirming { since, has_failed: true };
                self.not_before = Some(now + LAST_CHANCE_PAUSE);
            }
            _ if self.failures >= FAILURES_BEFORE_PROBE => self.stage = Stage::Probing { not_before: now },
            _ => {}
        }
        Verdict::Receiver
    }

    /// The first message waits for a reason of our own, and goes alone until that has passed.
    pub fn hold(&mut self, reason: DeliveryError, now: Instant) {
        self.span = 1;
        self.pause(reason, now);
    }

    pub fn note_probe_taken(&mut self, now: Instant) {
        self.stage = Stage::Confirming { since: now, has_failed: false };
        self.backoff.reset();
        self.not_before = None;
    }

    /// `error` is `None` for a probe that was refused, or cut short.
    pub fn note_probe_failed(&mut self, error: Option<DeliveryError>, now: Instant) {
        match error {
            // The receiver has hung up on the first message, and the link is not back yet.
            Some(error) if error.kind == DeliveryErrorKind::Unreachable => {
                self.stage = Stage::Probing { not_before: self.pause(error, now) };
            }
            error => {
                self.stage = Stage::InOrder;
                self.probes = self.probes.wrapping_add(1);
                if let Some(error) = error.filter(|error| error.retry_after.is_some()) {
                    self.pause(error, now);
                }
            }
        }
    }

    /// Returns when the pause ends.
    fn pause(&mut self, cause: DeliveryError, now: Instant) -> Instant {
        let own = self.interval.unwrap_or_else(|| self.backoff.next_pause());
        let asked = cause.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        self.failing_since.get_or_insert(now);
        self.cause = Some(cause);
        *self.not_before.insert(now + own.max(asked))
    }
}
