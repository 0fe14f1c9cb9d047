//! What a join counts, and the names under which a rule's status shows it.

use brooklet_core::data::{StateError, StateReader, StateWriter, Timestamp};

/// How long events are counted before their rate is worked out, in milliseconds.
const RATE_WINDOW: i64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub events: [u64; 2],
    pub matches: u64,
    pub unmatched: [u64; 2],
    pub late: u64,
    /// Rows that were kept.
    pub stored: u64,
    /// Kept rows that were let go.
    pub released: u64,
    /// Rows that were never kept, because the other side was already past them.
    pub pruned: u64,
    pub freed_keys: u64,
    /// Events for which the other side was idle and had nothing due.
    pub idle_skips: u64,
}

impl Counts {
    fn each(&mut self) -> impl Iterator<Item = &mut u64> {
        let Self { events, matches, unmatched, late, stored, released, pruned, freed_keys, idle_skips } = self;
        events.iter_mut().chain(unmatched).chain([matches, late, stored, released, pruned, freed_keys, idle_skips])
    }

    pub fn snapshot(mut self, into: &mut StateWriter) {
        self.each().for_each(|count| into.put(count));
    }

    pub fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.each().try_for_each(|count| from.get().map(|saved: u64| *count = saved.min(u64::MAX / 2)))
    }
}

/// How busy one side is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub last_arrival: Option<Timestamp>,
    window_start: Timestamp,
    pub in_window: u64,
    /// Events a second, over the last window that ended.
    pub rate: u64,
}

impl Traffic {
    #[inline]
    pub fn record(&mut self, arrival: Timestamp) {
        match self.last_arrival.replace(arrival).map(|_| arrival - self.window_start) {
            Some(0..RATE_WINDOW) => {}
            elapsed => {
                let elapsed = elapsed.unwrap_or(0).unsigned_abs().max(1);
                self.rate = (self.in_window * 1000 + elapsed / 2) / elapsed;
                self.window_start = arrival;
                self.in_window = 0;
            }
        }
        self.in_window += 1;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SideMetrics {
    pub traffic: Traffic,
    pub is_idle: bool,
    pub watermark: Option<Timestamp>,
    pub rows: usize,
}

macro_rules! side_names {
    ($($name:literal)*) => { [[$(concat!("left_", $name)),*], [$(concat!("right_", $name)),*]] };
}

impl SideMetrics {
    pub fn write_rate(&self) -> u64 {
        if self.is_idle { 0 } else { self.traffic.rate }
    }

    /// A time that is unknown or before 1970 shows as 0.
    pub fn report(&self, side: usize, metric: &mut dyn FnMut(&'static str, u64)) {
        let names = side_names!("events_this_window" "write_rate" "last_event_time" "idle" "watermark" "rows");
        let time = |time: Option<Timestamp>| time.unwrap_or(0).max(0).unsigned_abs();
        let Traffic { last_arrival, in_window, .. } = self.traffic;
        let rate = self.write_rate();
        let values = [in_window, rate, time(last_arrival), self.is_idle.into(), time(self.watermark), self.rows as u64];
        names[side].into_iter().zip(values).for_each(|(name, value)| metric(name, value));
    }
}
