//! Tells a publisher that waits for its acknowledgements from one that does not.
//!
//! Syncing for each message wears flash out, and gathering would hold a publisher that waits to four messages a
//! second. A publisher shows that it waits by falling silent until it is answered, and then going on at once.

use brooklet_core::data::Timestamp;

/// A message that follows an answer within this may have been waiting for it.
const PROMPT_MILLIS: Timestamp = 40;
/// A publisher that takes longer than this to go on may as well be keeping its own time, so it is tested soon.
const QUICK_MILLIS: Timestamp = 10;
/// A shorter silence says nothing about a publisher.
const MIN_SILENCE_MILLIS: Timestamp = 50;
/// For how many messages a publisher is believed, before one gathering tests it again.
const FIRST_CREDIT: u32 = 5000;
const SLOW_CREDIT: u32 = 10;
const PROVEN_CREDIT: u32 = 16_000;

/// How one publisher has behaved. Times are of a monotonic clock.
#[derive(Debug)]
pub struct AckPacing {
    last_message: Timestamp,
    /// When its last message was acknowledged. `None` while an acknowledgement is owed.
    answered: Option<Timestamp>,
    /// The last time between two messages that no answer came between, up to `MIN_SILENCE_MILLIS`. `None` while it
    /// has never gone on without its answer.
    own_period: Option<Timestamp>,
    credit: u32,
    /// Whether it has ever shown that it waits.
    is_proven: bool,
    is_waiting: bool,
}

impl AckPacing {
    /// A publisher that has just connected is taken to wait, if it publishes at once.
    pub fn new(now: Timestamp) -> Self {
        Self {
            last_message: now,
            answered: Some(now),
            own_period: None,
            credit: FIRST_CREDIT,
            is_proven: false,
            is_waiting: false,
        }
    }

    /// Notes a message whose acknowledgement needs a sync.
    pub fn note_message(&mut self, now: Timestamp) {
        let silence = now - std::mem::replace(&mut self.last_message, now);
        match self.answered.take().map(|answered| now - answered) {
            Some(reaction) => {
                self.is_waiting = reaction <= PROMPT_MILLIS;
                if self.is_waiting && silence >= self.telling_silence(reaction) {
                    self.credit = PROVEN_CREDIT;
                    self.is_proven = true;
                } else if self.is_waiting && reaction > QUICK_MILLIS && !self.is_proven {
                    self.credit = self.credit.min(SLOW_CREDIT);
                }
            }
            // It has gone on in its own time, without its answer.
            None => {
                self.own_period = Some(silence.min(MIN_SILENCE_MILLIS));
                if silence >= MIN_SILENCE_MILLIS {
                    self.credit = 0;
                }
            }
        }
        self.is_waiting &= self.credit > 0;
        self.credit = self.credit.saturating_sub(1);
    }

    /// The silence that shows waiting. It is longer for a publisher that may only have been late by its own time.
    fn telling_silence(&self, reaction: Timestamp) -> Timestamp {
        let by_own_time = self.own_period.map_or(0, |period| (2 * period).max(4 * reaction));
        MIN_SILENCE_MILLIS.max(by_own_time)
    }

    /// Notes that no acknowledgement is owed any more.
    pub fn note_answered(&mut self, now: Timestamp) {
        self.answered.get_or_insert(now);
    }

    /// Whether the acknowledgements that are owed should have a sync at once.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC_MILLIS: Timestamp = 2;
    const MINUTE: Timestamp = 60_000;

    /// Runs for a minute a publisher that sends at most once a `period`, and has at most `window` messages
    /// unanswered. Returns the numbers of messages and of syncs.
    fn run(period: Timestamp, window: u32) -> (u32, u32) {
        let mut pacing = AckPacing::new(0);
        let mut next_message = 0;
        let mut last_sync = Timestamp::MIN / 2;
        let mut sync_ends = None;
        let mut owed = 0;
        let mut messages = 0;
        let mut syncs = 0;
        for now in 0..MINUTE {
            if now >= next_message && owed < window {
                pacing.note_message(now);
                next_message = now + period;
                owed += 1;
                messages += 1;
            }
            if owed > 0 && sync_ends.is_none() && (pacing.is_waiting() || now >= last_sync + 250) {
                sync_ends = Some(now + SYNC_MILLIS);
            }
            if sync_ends.take_if(|end| *end <= now).is_some() {
                pacing.note_answered(now);
                last_sync = now;
                owed = 0;
                syncs += 1;
            }
        }
        (messages, syncs)
    }

    #[test]
    fn a_publisher_that_waits_gets_nearly_every_sync_that_the_disk_can_do() {
        for window in [1, 2, 20] {
            let (_, syncs) = run(1, window);
            assert!(Timestamp::from(syncs) > MINUTE / (SYNC_MILLIS + 1) * 9 / 10, "{syncs} syncs for {window}");
        }
    }

    #[test]
    fn a_publisher_that_waits_and_then_rests_keeps_its_rate() {
        for period in [15, 25, 40] {
            let (messages, _) = run(period, 1);
            assert!(Timestamp::from(messages) > MINUTE / period * 99 / 100, "{messages} messages at {period}");
        }
    }

    #[test]
    fn a_slow_publisher_that_waits_is_known_though_the_syncs_of_others_answer_it() {
        let mut pacing = AckPacing::new(0);
        let mut now = 0;
        for _ in 0..1000 {
            now += 30;
            pacing.note_message(now);
            now = if pacing.is_waiting() { now + SYNC_MILLIS } else { (now / 100 + 1) * 100 };
            pacing.note_answered(now);
        }
        assert!(now < 1000 * (30 + SYNC_MILLIS) + 250, "it took {now} ms");
    }

    #[test]
    fn a_late_message_does_not_pass_for_waiting() {
        let mut pacing = AckPacing::new(0);
        [40, 80, 120].into_iter().for_each(|now| pacing.note_message(now));
        pacing.note_answered(170);
        pacing.note_message(175);
        assert!(!pacing.is_waiting());
    }

    #[test]
    fn a_publisher_that_keeps_its_own_time_costs_about_four_syncs_a_second() {
        // One that sends all the time looks as if it were waiting, until its first credit is spent.
        for (period, most_syncs) in [(100, 330), (70, 330), (40, 330), (20, 330), (1, 250 + FIRST_CREDIT / 2)] {
            let (messages, syncs) = run(period, u32::MAX);
            assert!(Timestamp::from(messages) >= MINUTE / period && syncs <= most_syncs, "{syncs} syncs at {period}");
        }
    }
}
