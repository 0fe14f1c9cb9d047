//! Under load, lets messages gather for a millisecond before the sockets are read again.
//!
//! Waking up costs far more than a message does. So when messages come every few hundred microseconds, a worker that has
//! run out of work sleeps before it polls, and then takes several for one wake-up. The other workers stay out of its way,
//! since waking one to share so little would cost more than it saves.
//!
//! Invariant: light traffic never waits, and neither do senders that send only when they are answered.

use std::thread::ThreadId;
use std::time::{Duration, Instant};

use brooklet_core::arrivals;
use parking_lot::Mutex;

const PAUSE: Duration = Duration::from_millis(1);
/// How long a spare worker stays away before it looks whether it is needed.
const STAND_BY: Duration = Duration::from_millis(10);
/// A gathering worker that has not run out of work for this long needs help.
const OVERLOAD: Duration = Duration::from_millis(3);
/// Rates are judged over this long.
const WINDOW: Duration = Duration::from_millis(40);
/// Of messages and of wake-ups, in a second. Below it a pause would gather fewer than two.
const MIN_RATE: f64 = 2000.0;
/// If pausing leaves less than this share of the messages' rate, their senders are waiting for answers.
const MIN_RATE_KEPT: f64 = 0.8;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(40);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The hook for a worker of the runtime that is about to wait for its sockets.
pub fn before_parking() -> impl Fn() + Send + Sync + 'static {
    let gatherer = Mutex::new(Gatherer::new(Instant::now()));
    move || {
        let pause = gatherer.lock().pause_for(std::thread::current().id(), Instant::now(), arrivals::count());
        arrivals::set_gathering(pause.is_some());
        if let Some(pause) = pause {
            std::thread::sleep(pause);
        }
    }
}

/// Decides how long a worker pauses. It has no clock of its own.
struct Gatherer {
    window: Window,
    mode: Mode,
    /// The worker that paused last, and when.
    last_pause: Option<(ThreadId, Instant)>,
    /// How long to leave off after the next trial that fails.
    retry_delay: Duration,
}

/// What has been seen since the rates were last judged.
struct Window {
    started: Instant,
    arrivals_before: usize,
    wake_ups: u32,
}

#[derive(Clone, Copy)]
enum Mode {
    Prompt {
        next_trial: Instant,
    },
    /// `rate` is that of the messages in the window before.
    Gathering {
        rate: f64,
    },
}

impl Gatherer {
    fn new(now: Instant) -> Self {
        Self {
            window: Window { started: now, arrivals_before: 0, wake_ups: 0 },
            mode: Mode::Prompt { next_trial: now },
            last_pause: None,
            retry_delay: MIN_RETRY_DELAY,
        }
    }

    fn pause_for(&mut self, worker: ThreadId, now: Instant, arrivals: usize) -> Option<Duration> {
        self.window.wake_ups += 1;
        if now.duration_since(self.window.started) >= WINDOW {
            self.judge(now, arrivals);
        }
        let Mode::Gathering { .. } = self.mode else { return None };
        if self.last_pause.is_some_and(|(other, at)| other != worker && now.duration_since(at) < OVERLOAD) {
            return Some(STAND_BY);
        }
        self.last_pause = Some((worker, now));
        Some(PAUSE)
    }

    fn judge(&mut self, now: Instant, arrivals: usize) {
        let seconds = now.duration_since(self.window.started).as_secs_f64();
        let rate = arrivals.wrapping_sub(self.window.arrivals_before) as f64 / seconds;
        let wake_up_rate = f64::from(self.window.wake_ups) / seconds;
        self.window = Window { started: now, arrivals_before: arrivals, wake_ups: 0 };
        self.mode = match self.mode {
            Mode::Prompt { next_trial } if now >= next_trial && rate.min(wake_up_rate) >= MIN_RATE => {
                Mode::Gathering { rate }
            }
            prompt @ Mode::Prompt { .. } => prompt,
            Mode::Gathering { rate: before } if rate >= MIN_RATE.max(before * MIN_RATE_KEPT) => {
                self.retry_delay = MIN_RETRY_DELAY;
                Mode::Gathering { rate }
            }
            Mode::Gathering { .. } => {
                let next_trial = now + self.retry_delay;
                self.retry_delay = MAX_RETRY_DELAY.min(self.retry_delay * 2);
                Mode::Prompt { next_trial }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One worker and its senders, on a clock of their own.
    struct Simulation {
        gatherer: Gatherer,
        now: Instant,
        arrivals: usize,
    }

    impl Simulation {
        fn new() -> Self {
            let now = Instant::now();
            Self { gatherer: Gatherer::new(now), now, arrivals: 0 }
        }

        /// The share of `seconds` that is spent pausing. A message comes `gap` after the last, and at most `unanswered`
        /// come during one pause.
        fn run(&mut self, seconds: u64, gap: Duration, unanswered: usize) -> f64 {
            let whole = Duration::from_secs(seconds);
            let end = self.now + whole;
            let mut paused = Duration::ZERO;
            while self.now < end {
                let pause = self.gatherer.pause_for(std::thread::current().id(), self.now, self.arrivals);
                let waited = pause.unwrap_or_default().max(gap);
                self.arrivals += unanswered.min(waited.div_duration_f64(gap).round() as usize);
                self.now += waited;
                paused += pause.unwrap_or_default();
            }
            paused.div_duration_f64(whole)
        }
    }

    #[test]
    fn heavy_traffic_gathers_and_light_traffic_never_waits() {
        let mut simulation = Simulation::new();
        assert_eq!(simulation.run(10, Duration::from_millis(1), usize::MAX), 0.0);
        assert!(simulation.run(10, Duration::from_micros(200), usize::MAX) > 0.99);
        simulation.run(1, Duration::from_millis(5), usize::MAX);
        assert_eq!(simulation.run(10, Duration::from_millis(5), usize::MAX), 0.0);
    }

    #[test]
    fn senders_that_wait_for_answers_keep_their_rate() {
        for unanswered in [1, 20] {
            let paused = Simulation::new().run(60, Duration::from_micros(10), unanswered);
            assert!(paused < 0.02, "{paused}");
        }
    }

    #[test]
    fn a_spare_worker_stands_by_until_the_other_is_overloaded() {
        let mut simulation = Simulation::new();
        simulation.run(1, Duration::from_micros(200), usize::MAX);
        let Simulation { mut gatherer, now, arrivals } = simulation;
        let spare = std::thread::spawn(|| {}).thread().id();
        assert_eq!(gatherer.pause_for(spare, now, arrivals), Some(STAND_BY));
        assert_eq!(gatherer.pause_for(spare, now + OVERLOAD, arrivals + 15), Some(PAUSE));
    }
}
