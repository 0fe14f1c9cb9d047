//! Where calendar windows start and end.

use brooklet_core::data::Timestamp;
use expect_test::{Expect, expect};
use fastrand::Rng;
use jiff::civil::{DateTime, Weekday};
use jiff::tz::TimeZone;
use serde_json::json;

use super::driver::Driver;
use super::{DDL, instant};
use crate::PlanOptions;
use crate::tests::check_each;

pub const QUARTER_HOUR: i64 = 900_000;

/// Zones, each with an instant shortly before its clock changes. Havana's skips midnight and Lord Howe's half an hour.
pub const CHANGES: [(&str, &str); 8] = [
    ("Europe/Berlin", "2030-03-30T12:00Z"),
    ("Europe/Berlin", "2030-10-26T12:00Z"),
    ("America/Havana", "2030-03-09T12:00Z"),
    ("America/Havana", "2030-11-02T12:00Z"),
    ("Australia/Lord_Howe", "2030-04-06T00:00Z"),
    ("Australia/Lord_Howe", "2030-10-05T00:00Z"),
    ("Asia/Kathmandu", "2030-12-31T00:00Z"),
    ("Pacific/Apia", "2011-12-29T12:00Z"),
];

/// The arguments of a window, and whether one starts at a local time.
pub type Definition = (&'static str, fn(DateTime) -> bool);

fn is_among(local: DateTime, times: &[(i8, i8)]) -> bool {
    times.contains(&(local.hour(), local.minute()))
}

pub const DAILY: [Definition; 4] = [
    ("'day'", |local| is_among(local, &[(0, 0)])),
    ("'06:00', '14:00', '22:00'", |local| is_among(local, &[(6, 0), (14, 0), (22, 0)])),
    ("'2:30'", |local| is_among(local, &[(2, 30)])),
    ("'03:00', '00:15', '02:15', '01:45', '02:45'", |local| {
        is_among(local, &[(0, 15), (1, 45), (2, 15), (2, 45), (3, 0)])
    }),
];

const LONGER: [Definition; 2] = [
    ("'week'", |local| is_among(local, &[(0, 0)]) && local.weekday() == Weekday::Monday),
    ("'month'", |local| is_among(local, &[(0, 0)]) && local.day() == 1),
];

/// The naive way: watches the local clock, and starts a window whenever it first reaches or passes a start.
pub fn starts(is_start: fn(DateTime) -> bool, zone: &TimeZone, from: Timestamp, to: Timestamp) -> Vec<Timestamp> {
    let local = |time| zone.to_datetime(jiff::Timestamp::from_millisecond(time).unwrap());
    let mut reached = local(from);
    let mut starts = Vec::new();
    for time in (from..to).step_by(QUARTER_HOUR as usize) {
        while reached < local(time) {
            reached += jiff::SignedDuration::from_millis(QUARTER_HOUR);
            starts.extend(is_start(reached).then_some(time));
        }
    }
    starts.dedup();
    starts
}

#[test]
fn every_row_is_counted_in_the_window_that_a_naive_clock_gives() {
    let mut chance = Rng::with_seed(17);
    for (name, change) in CHANGES {
        for (arguments, is_start) in DAILY.into_iter().chain(LONGER) {
            let zone = TimeZone::get(name).unwrap();
            let margin = QUARTER_HOUR * 96 * if arguments == "'month'" { 35 } else { 10 };
            let starts = starts(is_start, &zone, instant(change) - margin, instant(change) + margin);
            let is_event_time = chance.bool();
            let stream = if is_event_time { "timed" } else { "demo" };
            let sql = format!(
                "SELECT window_start() AS s, window_end() AS e, count(*) AS n FROM {stream} \
                 GROUP BY k, CALENDARWINDOW({arguments})"
            );
            let mut driver = Driver::new(&sql, PlanOptions { zone, is_event_time, ..PlanOptions::default() });
            let mut time = instant(change);
            let mut windows = Vec::new();
            for _ in 0..60 {
                time += QUARTER_HOUR * chance.i64(1..6);
                let time = time - chance.i64(0..2);
                driver.send_by_chance(time, &json!({"k": 1, "ts": time}), &mut chance);
                windows.push(starts.partition_point(|&start| start <= time));
            }
            driver.flush();
            let row = |same: &[usize]| json!({"s": starts[same[0] - 1], "e": starts[same[0]], "n": same.len()});
            assert_eq!(driver.take(), Vec::from_iter(windows.chunk_by(usize::eq).map(row)), "{name}, {change}: {sql}");
        }
    }
}

/// The bounds of the windows that have a row at each of `times`, in Berlin.
fn check_bounds(arguments: &str, times: &[&str], expected: Expect) {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let sql =
        format!("SELECT window_start() AS s, window_end() AS e FROM demo GROUP BY k, CALENDARWINDOW({arguments})");
    let mut driver = Driver::new(&sql, PlanOptions { zone: zone.clone(), ..PlanOptions::default() });
    times.iter().for_each(|time| driver.send(instant(time), &json!({"k": 1})));
    driver.wait_until(instant("2040-01-01T00:00Z"));
    let line = |row: serde_json::Value| {
        let [start, end] = ["s", "e"].map(|bound| row[bound].as_i64().unwrap());
        let shown = jiff::Timestamp::from_millisecond(start).unwrap().to_zoned_datetime(zone.clone());
        format!("{} for {} h\n", shown.strftime("%a %F %R%:z"), (end - start) as f64 / 3.6e6)
    };
    expected.assert_eq(&driver.take().into_iter().map(line).collect::<String>());
}

#[test]
fn the_night_shift_is_an_hour_shorter_in_spring_and_longer_in_autumn() {
    check_bounds(
        "'06:00', '14:00', '22:00'",
        &["2030-03-30T23:00+01", "2030-03-31T06:00+02", "2030-10-27T05:59+01"],
        expect![[r#"
            Sat 2030-03-30 22:00+01:00 for 7 h
            Sun 2030-03-31 06:00+02:00 for 8 h
            Sat 2030-10-26 22:00+02:00 for 9 h
        "#]],
    );
}

#[test]
fn a_skipped_time_is_the_end_of_the_gap_and_a_repeated_one_is_the_first() {
    check_bounds(
        "'02:30'",
        &["2030-03-31T03:00+02", "2030-10-27T02:10+01"],
        expect![[r#"
            Sun 2030-03-31 03:00+02:00 for 23.5 h
            Sun 2030-10-27 02:30+02:00 for 25 h
        "#]],
    );
}

#[test]
fn units() {
    let times = ["2030-10-27T02:10+02", "2030-10-27T02:10+01"];
    let hours = expect![[r#"
        Sun 2030-10-27 02:00+02:00 for 1 h
        Sun 2030-10-27 02:00+01:00 for 1 h
    "#]];
    check_bounds("'hour'", &times, hours);
    check_bounds("'DAY'", &times, expect!["Sun 2030-10-27 00:00+02:00 for 25 h\n"]);
    check_bounds("'week'", &times, expect!["Mon 2030-10-21 00:00+02:00 for 169 h\n"]);
    check_bounds("'month'", &times, expect!["Tue 2030-10-01 00:00+02:00 for 745 h\n"]);
    check_bounds("'year'", &times, expect!["Tue 2030-01-01 00:00+01:00 for 8760 h\n"]);
}

#[test]
fn an_open_window_keeps_its_rows_when_the_zone_changes() {
    for aggregate in ["sum(c)", "increase(c) + 2"] {
        let sql = format!("SELECT {aggregate} AS n, window_end() AS e FROM demo GROUP BY k, CALENDARWINDOW('day')");
        let mut driver = Driver::new(&sql, PlanOptions::default());
        driver.send(instant("2030-06-01T10:00Z"), &json!({"k": 1, "c": 1}));
        driver.options.zone = TimeZone::get("Europe/Berlin").unwrap();
        driver.restart();
        driver.send(instant("2030-06-01T11:00Z"), &json!({"k": 1, "c": 5}));
        driver.wait_until(instant("2030-06-02T01:00Z"));
        assert_eq!(driver.take(), [json!({"n": 6, "e": instant("2030-06-02T00:00+02")})], "{aggregate}");
    }
}

#[test]
fn mistakes_are_refused_at_their_place() {
    check_each(
        DDL,
        "SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('days')
         SELECT count(*) FROM demo GROUP BY CALENDARWINDOW(day)
         SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', '24:00')
         SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', '6:00')
         SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', 'day')
         SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('day') OVER (PARTITION BY k)
         SELECT count(*) FROM shared GROUP BY CALENDARWINDOW('day')
         SELECT count(*) FROM shared GROUP BY k, CALENDARWINDOW('day')",
        "",
        expect![[r#"
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('days')
            refused: line 1, column 51: "days" is no unit, and no time from 00:00 to 23:59: CALENDARWINDOW takes one of 'hour', 'day', 'week', 'month' and 'year', or the times of day at which windows start, as in CALENDARWINDOW('06:00', '14:00', '22:00'); did you mean `day`?
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW(day)
            refused: line 1, column 51: CALENDARWINDOW takes one of 'hour', 'day', 'week', 'month' and 'year', or the times of day at which windows start, as in CALENDARWINDOW('06:00', '14:00', '22:00'); each stands in quotes
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', '24:00')
            refused: line 1, column 60: "24:00" is no unit, and no time from 00:00 to 23:59: CALENDARWINDOW takes one of 'hour', 'day', 'week', 'month' and 'year', or the times of day at which windows start, as in CALENDARWINDOW('06:00', '14:00', '22:00')
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', '6:00')
            refused: line 1, column 60: "6:00" is listed twice; remove one
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('06:00', 'day')
            refused: line 1, column 60: a unit stands alone: CALENDARWINDOW takes one of 'hour', 'day', 'week', 'month' and 'year', or the times of day at which windows start, as in CALENDARWINDOW('06:00', '14:00', '22:00')
            -- SELECT count(*) FROM demo GROUP BY CALENDARWINDOW('day') OVER (PARTITION BY k)
            refused: line 1, column 36: a calendar window is the same for every key, so it takes no OVER (PARTITION BY …); add the keys to GROUP BY
            -- SELECT count(*) FROM shared GROUP BY CALENDARWINDOW('day')
            refused: line 1, column 38: `shared` is partitioned by `k`, so each node has the rows of only some keys, but the grouping puts together rows of different keys; add k to GROUP BY, and total the groups in a rule on one node
            -- SELECT count(*) FROM shared GROUP BY k, CALENDARWINDOW('day')
        "#]],
    );
}
