//! How fast each source and sink of a rule has gone over the last minutes.
//!
//! Invariant: a counter is noted with the time at which it last moved, not the time at which it was read. So a steady
//! stream shows its true rate, however the readings fall between its messages. A counter that stands still costs nothing.

use std::collections::VecDeque;

use brooklet_core::data::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::run::{MetricsSnapshot, Role};

const KEPT_MILLIS: Timestamp = 600_000;
/// The present rate is the mean over this time.
const WINDOW_MILLIS: Timestamp = 10_000;
/// A counter that has moved this lately is taken to be between two messages, and not at rest.
const GRACE_MILLIS: Timestamp = 1500;
/// After a longer silence, what comes is not spread over that silence.
const SILENCE_MILLIS: Timestamp = 4000;
/// All but this many of the latest readings are thinned to about one in [`COARSE_MILLIS`].
const FINE_READINGS: usize = 30;
const COARSE_MILLIS: Timestamp = 5500;

/// The recent readings of a rule's counters. They outlast its edits and runs, but not the server.
#[derive(Clone, Default)]
pub struct Throughput {
    /// When the counters were last read.
    observed: Timestamp,
    /// When the run began that they were read from.
    run_started: Timestamp,
    series: Vec<Series>,
}

/// The readings of one source or sink.
#[derive(Clone)]
struct Series {
    role: Role,
    name: String,
    /// The node's own counter, which starts again with each run.
    run_count: u64,
    /// Whether it belongs to the present run and, if it is a sink, has a link.
    is_live: bool,
    readings: VecDeque<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    total: u64,
}

/// A rate, which held from the point before this one up to `time`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RatePoint {
    pub time: Timestamp,
    pub rate: f64,
}

impl Throughput {
    /// Notes the counters of `run`, which is `None` for a rule that does not run.
    pub(crate) fn observe(&mut self, run: Option<&MetricsSnapshot>, run_started: Timestamp, now: Timestamp) {
        if now < self.observed {
            // The clock was set back.
            self.series.iter_mut().for_each(|series| series.readings.clear());
            self.observed = now;
        }
        let previous = self.observed.max(run_started).min(now);
        for series in &mut self.series {
            series.is_live = false;
            if run_started != self.run_started {
                series.run_count = 0;
            }
        }
        for node in run.iter().flat_map(|run| &run.nodes) {
            let count = if node.role == Role::Sink { node.counts.records_out } else { node.counts.records_in };
            let known = self.series.iter().position(|series| series.role == node.role && series.name == node.name);
            if known.is_none() && count == 0 {
                continue;
            }
            let index = known.unwrap_or_else(|| {
                self.series.push(Series::new(node.role, &node.name));
                self.series.len() - 1
            });
            let series = &mut self.series[index];
            series.is_live = node.role == Role::Source || node.connection_status() != Some(-1);
            series.note(count, node.counts.last_invocation, previous, now);
        }
        self.series.iter_mut().for_each(|series| series.forget_before(now - KEPT_MILLIS));
        self.series.retain(|series| series.run_count > 0 || !series.readings.is_empty());
        self.observed = now;
        self.run_started = run_started;
    }

    /// The rows a second that a source gives now, or the messages a second that a sink's receiver takes.
    pub fn rate(&self, role: Role, name: &str) -> f64 {
        self.find(role, name).map_or(0.0, |series| series.rate(self.observed))
    }

    /// The sum of [`Self::rate`] over the rule's sources, or over its sinks.
    pub fn total_rate(&self, role: Role) -> f64 {
        let of_role = self.series.iter().filter(|series| series.role == role);
        of_role.fold(0.0, |sum, series| sum + series.rate(self.observed))
    }

    /// The rates of the last minutes, oldest first. Before the first point nothing moved.
    pub fn points(&self, role: Role, name: &str) -> Vec<RatePoint> {
        let mut points = self.find(role, name).map(Series::points).unwrap_or_default();
        if points.last().is_none_or(|last| self.observed - last.time > SILENCE_MILLIS) && self.observed > 0 {
            points.push(RatePoint { time: self.observed, rate: 0.0 });
        }
        points
    }

    fn find(&self, role: Role, name: &str) -> Option<&Series> {
        self.series.iter().find(|series| series.role == role && series.name == name)
    }
}

impl Series {
    fn new(role: Role, name: &str) -> Self {
        Self { role, name: name.to_owned(), run_count: 0, is_live: true, readings: VecDeque::new() }
    }

    /// `moved` is when the node last worked, and `previous` when its counter was last read.
    fn note(&mut self, count: u64, moved: Timestamp, previous: Timestamp, now: Timestamp) {
        let added = count.saturating_sub(self.run_count);
        self.run_count = count;
        if added == 0 {
            return;
        }
        // A sink that empties its backlog has no new input to tell the time by.
        let time = if moved > previous { moved.min(now) } else { now };
        let last = self.readings.back().copied();
        let total = last.map_or(0, |last| last.total);
        if last.is_none_or(|last| previous - last.time > SILENCE_MILLIS) {
            let start = time - (now - previous).max(1000);
            self.readings.push_back(Reading { time: last.map_or(start, |last| start.max(last.time)), total });
        }
        self.readings.push_back(Reading { time, total: total + added });

        let middle = self.readings.len().saturating_sub(FINE_READINGS);
        if middle > 0 && self.readings[middle + 1].time - self.readings[middle - 1].time <= COARSE_MILLIS {
            self.readings.remove(middle);
        }
    }

    fn forget_before(&mut self, time: Timestamp) {
        while self.readings.front().is_some_and(|oldest| oldest.time < time) {
            self.readings.pop_front();
        }
    }

    fn rate(&self, observed: Timestamp) -> f64 {
        let (Some(first), Some(last), true) = (self.readings.front(), self.readings.back(), self.is_live) else {
            return 0.0;
        };
        let end = last.time.max(observed - GRACE_MILLIS);
        let start = first.time.max(end - WINDOW_MILLIS);
        per_second(last.total as f64 - self.total_at(start), end - start)
    }

    /// Between two readings, the counter is taken to have grown evenly.
    fn total_at(&self, time: Timestamp) -> f64 {
        let next = self.readings.partition_point(|reading| reading.time <= time);
        let before = self.readings[next.saturating_sub(1)];
        let Some(after) = self.readings.get(next) else { return before.total as f64 };
        let share = (time - before.time) as f64 / (after.time - before.time).max(1) as f64;
        before.total as f64 + share * (after.total - before.total) as f64
    }

    fn points(&self) -> Vec<RatePoint> {
        let start = self.readings.front().map(|first| RatePoint { time: first.time, rate: 0.0 });
        let steps = self.readings.iter().zip(self.readings.iter().skip(1)).map(|(before, after)| RatePoint {
            time: after.time,
            rate: per_second((after.total - before.total) as f64, after.time - before.time),
        });
        start.into_iter().chain(steps).collect()
    }
}

fn per_second(count: f64, millis: Timestamp) -> f64 {
    if millis > 0 { count * 1000.0 / millis as f64 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads, every 1,013 ms up to `until`, the counter of messages that come at `arrivals`.
    fn watched(arrivals: &[Timestamp], until: Timestamp, mut check: impl FnMut(&Series, Timestamp)) -> Series {
        let mut series = Series::new(Role::Source, "s");
        for now in (1013..until).step_by(1013) {
            let count = arrivals.partition_point(|&arrival| arrival <= now);
            series.note(count as u64, arrivals[count.saturating_sub(1)], now - 1013, now);
            series.forget_before(now - KEPT_MILLIS);
            check(&series, now);
        }
        series
    }

    #[test]
    fn a_steady_stream_shows_its_rate_whenever_it_is_read() {
        let arrivals: Vec<_> = (0..2000).map(|second| 300 + second * 1000).collect();
        let series = watched(&arrivals, 2_000_000, |series, now| {
            assert!((series.rate(now) - 1.0).abs() < 0.02, "{} at {now}", series.rate(now));
        });
        assert!(series.points().iter().skip(1).all(|point| point.rate == 1.0));
        assert!(series.readings.len() < 200, "{}", series.readings.len());
    }

    #[test]
    fn a_burst_is_not_spread_over_the_silence_before_it() {
        let mut arrivals = vec![500];
        arrivals.extend([60_000; 100]);
        let series = watched(&arrivals, 80_000, |series, now| {
            if (15_000..60_000).contains(&now) || now > 73_000 {
                assert_eq!(series.rate(now), 0.0, "at {now}");
            }
        });
        let rates: Vec<_> = series.points().iter().map(|point| point.rate.round()).collect();
        assert_eq!(rates, [0.0, 1.0, 0.0, 99.0]);
    }
}
