//! The aggregates that span windows, against a reference that has all the readings and looks at one quarter-hour at
//! a time.

use std::collections::BTreeMap;
use std::time::Duration;

use brooklet_core::data::Timestamp;
use fastrand::Rng;
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::calendar::{CHANGES, DAILY, QUARTER_HOUR, starts};
use super::driver::Driver;
use super::instant;
use crate::PlanOptions;

const MODULUS: i64 = 1000;
const COLUMNS: [&str; 5] = ["steps", "mean", "area", "held", "rows"];

struct Reading {
    time: Timestamp,
    key: u8,
    counter: Option<i64>,
    value: Option<i64>,
}

/// The readings of one group, in order.
struct Group<'a> {
    rows: Vec<&'a Reading>,
    max_gap: i64,
    is_linear: bool,
}

impl Group<'_> {
    /// Whether the group is never silent for more than `maxGap` from its row at `from` up to `time`.
    fn is_alive(&self, from: usize, time: Timestamp) -> bool {
        let times: Vec<_> =
            self.rows[from..].iter().map(|row| row.time).filter(|&it| it < time).chain([time]).collect();
        times.windows(2).all(|pair| pair[1] - pair[0] <= self.max_gap)
    }

    /// Whether a line is drawn between two readings. It is not if the group has gone on without one for `maxGap`.
    fn interpolates(&self, from: usize, to: usize) -> bool {
        let is_overdue = |row: usize| {
            let time = self.rows[row].time;
            (from..row).any(|earlier| self.is_alive(earlier, time) && time - self.rows[earlier].time > self.max_gap)
        };
        self.is_linear && !(from + 1..to).any(is_overdue)
    }

    /// The last value, and the mean value, in the quarter-hour from `time` on.
    fn value_at(&self, time: Timestamp) -> Option<(i64, f64)> {
        let last = self.rows.iter().rposition(|row| row.time <= time && row.value.is_some())?;
        let value = self.rows[last].value.filter(|_| self.is_alive(last, time + QUARTER_HOUR))?;
        let next = (last + 1..self.rows.len()).find(|&row| self.rows[row].value.is_some());
        let next = next.filter(|&next| self.is_alive(last, self.rows[next].time) && self.interpolates(last, next));
        let rise = next.map_or(0.0, |next| {
            let share = (time + QUARTER_HOUR / 2 - self.rows[last].time) as f64;
            (self.rows[next].value.unwrap() - value) as f64 * share
                / (self.rows[next].time - self.rows[last].time) as f64
        });
        Some((value, value as f64 + rise))
    }

    /// Each step of the counter: the rows that it lies between, and its size.
    fn steps(&self) -> Vec<(usize, usize, i64)> {
        let mut steps: Vec<(usize, usize, i64)> = Vec::new();
        let mut accepted: Vec<(usize, i64)> = Vec::new();
        for (row, new) in self.rows.iter().enumerate().filter_map(|(row, it)| Some((row, it.counter?))) {
            if let Some(&(from, last)) = accepted.last() {
                let before_zeros = accepted.iter().rfind(|(_, reading)| *reading != 0);
                let size = match before_zeros {
                    Some(&(row, before)) if last == 0 && new >= before => {
                        new - before - steps.iter().filter(|step| step.0 >= row).map(|step| step.2).sum::<i64>()
                    }
                    _ if new >= last => new - last,
                    _ if (new + MODULUS - last) * 10 < MODULUS => new + MODULUS - last,
                    _ if (last - new) * 10 < last => continue,
                    _ => new,
                };
                steps.push((from, row, size));
            }
            accepted.push((row, new));
        }
        steps
    }

    /// One result for each of [`COLUMNS`], or nothing if the group is not sent.
    fn window(&self, start: Timestamp, end: Timestamp) -> Option<[Option<f64>; 5]> {
        let rows = self.rows.iter().filter(|row| (start..end).contains(&row.time)).count();
        let has_counter = self.rows.iter().any(|row| row.time < end && row.counter.is_some());
        let has_value = self.rows.iter().any(|row| row.time < end && row.value.is_some());
        let share_of = |(from, to, size): (usize, usize, i64)| {
            let [first, last] = [from, to].map(|row| self.rows[row].time);
            if self.interpolates(from, to) && first < last {
                return size as f64 * (last.min(end) - first.max(start)).max(0) as f64 / (last - first) as f64;
            }
            if (start..end).contains(&last) { size as f64 } else { 0.0 }
        };
        let values: Vec<_> =
            (start..end).step_by(QUARTER_HOUR as usize).filter_map(|time| self.value_at(time)).collect();
        let sum: f64 = values.iter().map(|(_, mean)| mean).sum();
        let held = values.iter().filter(|(last, _)| *last > 5).count() as i64 * QUARTER_HOUR;
        (rows > 0 || has_counter || has_value).then(|| {
            [
                has_counter.then(|| self.steps().into_iter().map(share_of).sum()),
                (!values.is_empty()).then(|| sum / values.len() as f64),
                has_value.then_some(sum / 4.0),
                has_value.then_some(held as f64),
                Some(rows as f64),
            ]
        })
    }
}

/// Where a glitch's step lies depends on what has been sent, so a counter that is interpolated never reads 0.
fn readings(mut time: Timestamp, is_linear: bool, chance: &mut Rng) -> Vec<Reading> {
    let mut counters = [500; 3];
    let reading = |_| {
        time += QUARTER_HOUR * if chance.u8(..15) == 0 { chance.i64(10..60) } else { chance.i64(0..4) };
        let key = chance.u8(..3);
        let counter = &mut counters[usize::from(key)];
        *counter = match chance.u8(..12) {
            0 => chance.i64(1..50),
            1 => chance.i64(950..MODULUS),
            2 => (*counter - chance.i64(1..30)).max(1),
            _ => ((*counter + chance.i64(0..60)) % MODULUS).max(1),
        };
        let counter = if !is_linear && chance.u8(..6) == 0 { 0 } else { *counter };
        let counter = (chance.u8(..4) > 0).then_some(counter);
        Reading { time, key, counter, value: (chance.u8(..3) > 0).then(|| chance.i64(-5..15)) }
    };
    (0..60).map(reading).collect()
}

fn check_seed(seed: u64) {
    let mut chance = Rng::with_seed(seed);
    let (zone, change) = CHANGES[chance.usize(..CHANGES.len())];
    let zone = TimeZone::get(zone).unwrap();
    let is_linear = chance.bool();
    let is_event_time = chance.bool();
    let max_gap = QUARTER_HOUR * chance.i64(2..40);
    let readings = readings(instant(change), is_linear, &mut chance);
    let last = readings[readings.len() - 1].time;
    let [from, to] = [instant(change) - 200 * QUARTER_HOUR, last + 200 * QUARTER_HOUR];
    let (window, starts) = match DAILY.get(chance.usize(..DAILY.len() + 2)) {
        Some(&(arguments, is_start)) => (format!("CALENDARWINDOW({arguments})"), starts(is_start, &zone, from, to)),
        None => ("TumblingWindow('2h')".to_owned(), Vec::from_iter((from..to).step_by(8 * QUARTER_HOUR as usize))),
    };
    let sql = format!(
        "SELECT k, window_start() AS s, increase(c, {MODULUS}) AS steps, time_weighted_avg(v) AS mean, \
         integral(v, hh) AS area, duration(v > 5) AS held, count(*) AS rows FROM {} GROUP BY k, {window} {}",
        if is_event_time { "timed" } else { "demo" },
        if is_linear { "FILL LINEAR" } else { "" },
    );
    let options = PlanOptions {
        zone,
        is_event_time,
        late_tolerance: Duration::from_secs(3600),
        max_gap: Duration::from_millis(max_gap as u64),
        ..PlanOptions::default()
    };

    let mut driver = Driver::new(&sql, options);
    // In event time a reading may be delayed within the tolerance. Those of one time keep their order.
    let delays: Vec<_> = (0..7).map(|_| if is_event_time { chance.i64(0..4) * QUARTER_HOUR } else { 0 }).collect();
    let arrival = |reading: &Reading| reading.time + delays[(reading.time / QUARTER_HOUR % 7) as usize];
    let mut arriving: Vec<_> = readings.iter().collect();
    arriving.sort_by_key(|reading| arrival(reading));
    for reading in arriving {
        let row = json!({"ts": reading.time, "k": reading.key, "c": reading.counter, "v": reading.value});
        driver.send_by_chance(arrival(reading), &row, &mut chance);
    }
    driver.flush();
    let mut actual = BTreeMap::new();
    for row in driver.take() {
        let place = (row["k"].as_u64().unwrap() as u8, row["s"].as_i64().unwrap());
        assert!(actual.insert(place, row).is_none(), "seed {seed} sends {place:?} twice");
    }

    for key in 0..3 {
        let group = Group { rows: readings.iter().filter(|it| it.key == key).collect(), max_gap, is_linear };
        for bounds in starts.windows(2).filter(|bounds| bounds[0] <= last) {
            let Some(expected) = group.window(bounds[0], bounds[1]) else { continue };
            let row = actual.remove(&(key, bounds[0])).unwrap_or(Json::Null);
            for (column, expected) in COLUMNS.into_iter().zip(expected) {
                let agrees = match (row[column].as_f64(), expected) {
                    (Some(actual), Some(expected)) => (actual - expected).abs() < 1e-6,
                    (actual, expected) => actual == expected,
                };
                assert!(
                    agrees,
                    "seed {seed}: {column} of key {key} at {} is not {expected:?} in {row}\n{sql}",
                    bounds[0]
                );
            }
        }
    }
    assert!(actual.is_empty(), "seed {seed} also sends {actual:?}");
}

#[test]
fn the_aggregates_agree_with_a_naive_reference() {
    (0..80).for_each(check_seed);
}
