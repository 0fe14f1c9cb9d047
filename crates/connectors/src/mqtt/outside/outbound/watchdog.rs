//! Notices an acknowledgement that does not come, and tells a slow link from a broker that discards messages.
//!
//! When the oldest unanswered message is overdue, a ping is sent behind it. If the ping is answered, the broker has
//! read the message, and has only a moment more to acknowledge it. If nothing at all comes, the link has stalled.

use std::time::Duration;

use tokio::time::Instant;

const OVERDUE: Duration = Duration::from_secs(1);
const MIN_GRACE: Duration = Duration::from_secs(3);
const MAX_GRACE: Duration = Duration::from_secs(60);
/// What each prompt acknowledgement leaves of the grace that a slow one has earned.
const GRACE_DECAY: f64 = 0.99;
/// How many times the grace a link may be silent for.
const STALL_FACTOR: u32 = 3;
/// A large message may still be on its way, so it gets the time that it needs on a link of this speed.
const SLOW_LINK_BYTES_PER_SECOND: f64 = 2_000.0;

/// Watches the oldest unanswered message of a connection.
pub struct Watchdog {
    watch: Option<Watch>,
    /// How long a broker that has read a message may take to acknowledge it. It is kept over reconnects.
    grace: Duration,
    /// Whether anything has been acknowledged on this connection.
    has_had_answer: bool,
}

struct Watch {
    since: Instant,
    bytes: usize,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Waiting,
    Pinged { number: u64, at: Instant },
    Read { at: Instant },
}

/// What is to be done when the deadline has come.
pub enum Alarm {
    /// Send a ping, and call [`Watchdog::on_ping`].
    Overdue,
    /// Nothing has come for this long.
    Stalled(Duration),
    Discarded,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self { watch: None, grace: MIN_GRACE, has_had_answer: false }
    }
}

impl Watchdog {
    /// Starts on a message of this size, unless an older one is being watched.
    pub fn watch(&mut self, bytes: usize, now: Instant) {
        self.watch.get_or_insert(Watch { since: now, bytes, stage: Stage::Waiting });
    }

    /// The watched message has been answered.
    pub fn on_answer(&mut self, now: Instant) {
        let Some(watch) = self.watch.take() else { return };
        let earned = (2 * (now - watch.since)).max(self.grace.mul_f64(GRACE_DECAY));
        self.grace = earned.clamp(MIN_GRACE, MAX_GRACE);
        self.has_had_answer = true;
    }

    pub fn on_ping(&mut self, number: u64, now: Instant) {
        if let Some(watch) = &mut self.watch {
            watch.stage = Stage::Pinged { number, at: now };
        }
    }

    pub fn on_pong(&mut self, number: u64, now: Instant) {
        if let Some(watch) = &mut self.watch
            && matches!(watch.stage, Stage::Pinged { number: ping, .. } if ping <= number)
        {
            watch.stage = Stage::Read { at: now };
        }
    }

    /// A broker that was given up before its first answer may only be slow, so it gets longer the next time.
    pub fn on_given_up(&mut self) {
        if !self.has_had_answer {
            self.grace = MAX_GRACE.min(2 * self.grace);
        }
    }

    pub fn on_disconnect(&mut self) {
        self.watch = None;
        self.has_had_answer = false;
    }

    /// While this holds, further messages would only be discarded too, or overtake one that has been.
    pub fn is_overdue(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !matches!(watch.stage, Stage::Waiting))
    }

    /// `last_heard` is when the link last showed life.
    pub fn next_alarm(&self, last_heard: Instant) -> Option<(Instant, Alarm)> {
        let watch = self.watch.as_ref()?;
        Some(match watch.stage {
            Stage::Waiting => (watch.since + OVERDUE, Alarm::Overdue),
            Stage::Pinged { at, .. } => {
                let transfer = Duration::from_secs_f64(watch.bytes as f64 / SLOW_LINK_BYTES_PER_SECOND);
                let silence = STALL_FACTOR * self.grace + transfer;
                (at.max(last_heard) + silence, Alarm::Stalled(silence))
            }
            Stage::Read { at } => (at + self.grace, Alarm::Discarded),
        })
    }
}
