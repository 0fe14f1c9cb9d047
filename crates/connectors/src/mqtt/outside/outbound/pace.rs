//! Finds the rate at which a broker takes messages.
//!
//! There is no limit until the broker discards or refuses messages for their number. The limit is then a little below
//! what it had just taken. One overload may be a passing one, so that limit doubles every second. After another
//! soon afterwards it rises slowly, and after ten quiet minutes it is gone.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
/// Acknowledgements are counted in slots of this length. It is also the most that unused time can be saved up.
const SLOT: Duration = Duration::from_millis(50);
/// The share of the measured rate that becomes the limit.
const MARGIN: f64 = 0.85;
/// In messages a second. A first measurement may be of a quiet moment, so it is not believed below this.
const MIN_FIRST_RATE: f64 = 10.0;
const MIN_RATE: f64 = 1.0;
const PASSING_LIMIT_LASTS: Duration = Duration::from_secs(15);
const LIMIT_LASTS: Duration = Duration::from_secs(600);
/// How long a lasting limit takes to double. It rises with the cube of the time.
const DOUBLING: Duration = Duration::from_secs(90);

/// The pace of one connection's publishes. It is kept over reconnects.
#[derive(Default)]
pub struct Pace {
    limit: Option<Limit>,
    /// The acknowledgements in the second up to the latest: each slot's start and count.
    taken: VecDeque<(Instant, u32)>,
    next_send: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Limit {
    /// In messages a second.
    rate: f64,
    since: Instant,
    is_lasting: bool,
}

impl Limit {
    fn rate_at(self, now: Instant) -> Option<f64> {
        let age = now - self.since;
        if self.is_lasting {
            (age < LIMIT_LASTS).then(|| self.rate * (1.0 + age.div_duration_f64(DOUBLING).powi(3)))
        } else {
            (age < PASSING_LIMIT_LASTS).then(|| self.rate * age.as_secs_f64().exp2())
        }
    }
}

impl Pace {
    /// When the next message may go, if that is not yet.
    pub fn wait_until(&self, now: Instant) -> Option<Instant> {
        self.next_send.filter(|&next| next > now)
    }

    pub fn on_sent(&mut self, now: Instant) {
        let rate = self.limit.and_then(|limit| limit.rate_at(now));
        let start = self.next_send.filter(|&due| due + SLOT >= now).unwrap_or(now);
        self.next_send = rate.map(|rate| start + SECOND.div_f64(rate));
    }

    pub fn on_taken(&mut self, now: Instant) {
        match self.taken.back_mut() {
            Some((start, count)) if now - *start < SLOT => *count += 1,
            _ => self.taken.push_back((now, 1)),
        }
        while self.taken.pop_front_if(|(start, _)| now - *start >= SECOND).is_some() {}
    }

    /// The broker was offered more than it takes.
    pub fn on_overload(&mut self, now: Instant) {
        let taken: u32 = self.taken.drain(..).map(|(_, count)| count).sum();
        let earlier = self.limit.filter(|limit| now - limit.since < LIMIT_LASTS);
        // A broker that takes nothing shows no rate, and one burst brings many refusals.
        if taken == 0 || earlier.is_some_and(|limit| now - limit.since < SECOND) {
            return;
        }
        let least = earlier.map_or(MIN_FIRST_RATE, |limit| MIN_RATE.max(limit.rate / 2.0));
        let rate = least.max(f64::from(taken) * MARGIN);
        let is_lasting = earlier.is_some_and(|limit| limit.is_lasting || now - limit.since < 2 * PASSING_LIMIT_LASTS);
        self.limit = Some(Limit { rate, since: now, is_lasting });
    }
}
