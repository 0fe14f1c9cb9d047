//! Tells a publisher that waits for its acknowledgements from one that does not.
//!
//! Syncing for each message wears flash out, and gathering would hold a publisher that waits to four messages a
//! second. So a publisher is believed for a number of messages, its *credit*, and then one answer is delayed as a test.
//! A publisher that waits falls silent until it is answered, and then goes on at once, or after its usual rest.

use brooklet_core::data::Timestamp;

/// A message that follows an answer within this may have been waiting for it.
const PROMPT_MILLIS: Timestamp = 40;
/// A publisher that takes longer than this to go on may as well be keeping its own time, so it is tested soon.
const QUICK_MILLIS: Timestamp = 10;
/// A publisher that rests for longer than this after an answer loses at most half of its rate to gathering.
const MAX_REST_MILLIS: Timestamp = 250;
/// A shorter silence, or a shorter delay of an answer, says nothing about a publisher.
const MIN_SILENCE_MILLIS: Timestamp = 50;
const MIN_DELAY_MILLIS: Timestamp = 15;
/// For how many messages a publisher is believed: at first, once it has been slow, and once it has passed a test.
const FIRST_CREDIT: u32 = 5000;
const SLOW_CREDIT: u32 = 10;
const PROVEN_CREDIT: u32 = 16_000;

/// How one publisher has behaved. Times are of a monotonic clock.
#[derive(Debug)]
pub struct AckPacing {
    last_message: Timestamp,
    /// When its last message was acknowledged. `None` while an acknowledgement is owed.
    answered: Option<Timestamp>,
    /// The longest time after which it has gone on without its answer, up to `MIN_SILENCE_MILLIS`.
    own_period: Timestamp,
    /// How long it took to go on after the last answer that was not delayed.
    usual_rest: Option<Timestamp>,
    credit: u32,
    /// Whether it has ever passed a test.
    is_proven: bool,
    is_waiting: bool,
}

impl AckPacing {
    /// A publisher that has just connected is taken to wait, if it publishes at once.
    pub fn new(now: Timestamp) -> Self {
        Self {
            last_message: now,
            answered: Some(now),
            own_period: 0,
            usual_rest: None,
            credit: FIRST_CREDIT,
            is_proven: false,
            is_waiting: false,
        }
    }

    /// Notes a message whose acknowledgement needs a sync.
    pub fn note_message(&mut self, now: Timestamp) {
        let silence = now - std::mem::replace(&mut self.last_message, now);
        match self.answered.take() {
            Some(answered) => self.note_reaction(silence, now - answered),
            None => self.note_unanswered(silence),
        }
        self.is_waiting &= self.credit > 0;
        self.credit = self.credit.saturating_sub(1);
    }

    /// Notes a message that has come `silence` after the last, and `reaction` after the answer to that.
    fn note_reaction(&mut self, silence: Timestamp, reaction: Timestamp) {
        let was_delayed = !self.is_waiting;
        if !was_delayed {
            self.usual_rest = Some(reaction);
        }
        let may_rest = self.own_period <= QUICK_MILLIS;
        self.is_waiting = reaction <= if may_rest { MAX_REST_MILLIS } else { PROMPT_MILLIS };
        if !self.is_waiting {
            return;
        }
        let telling_silence = MIN_SILENCE_MILLIS.max(4 * reaction).max(2 * self.own_period);
        let went_on_at_once = reaction <= PROMPT_MILLIS && silence >= telling_silence;
        if went_on_at_once || may_rest && was_delayed && self.has_rested_as_usual(silence - reaction, reaction) {
            self.credit = PROVEN_CREDIT;
            self.is_proven = true;
        } else if reaction > QUICK_MILLIS && !self.is_proven {
            self.credit = self.credit.min(SLOW_CREDIT);
        }
    }

    /// A publisher that keeps its own time would have rested less by the whole `delay` of its answer.
    fn has_rested_as_usual(&self, delay: Timestamp, rest: Timestamp) -> bool {
        delay >= MIN_DELAY_MILLIS && self.usual_rest.is_some_and(|usual| (rest - usual).abs() <= delay / 3)
    }

    /// Notes that it has gone on in its own time, without its answer.
    fn note_unanswered(&mut self, silence: Timestamp) {
        self.own_period = silence.clamp(self.own_period, MIN_SILENCE_MILLIS);
        if silence >= MIN_SILENCE_MILLIS || silence > QUICK_MILLIS && !self.is_proven {
            self.credit = 0;
        }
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
        for rest in [15, 30, 45, 100, 200] {
            // Other publishers' syncs answer it too.
            for sync_period in [100, 250] {
                let mut pacing = AckPacing::new(0);
                let mut now = 0;
                for _ in 0..1000 {
                    now += rest;
                    pacing.note_message(now);
                    now = if pacing.is_waiting() { now + SYNC_MILLIS } else { (now / sync_period + 1) * sync_period };
                    pacing.note_answered(now);
                }
                assert!(now < 1000 * (rest + SYNC_MILLIS) + 500, "{now} ms for {rest} and {sync_period}");
            }
        }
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
        for (period, most_syncs) in
            [(200, 270), (100, 330), (70, 330), (40, 330), (20, 330), (1, 250 + FIRST_CREDIT / 2)]
        {
            let (messages, syncs) = run(period, u32::MAX);
            assert!(Timestamp::from(messages) >= MINUTE / period && syncs <= most_syncs, "{syncs} syncs at {period}");
        }
    }
}
