//! `EMIT`, against a reference that looks at one key at a time, every second.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::driver::Driver;
use crate::PlanOptions;

struct Reading {
    serial: usize,
    second: i64,
    key: u8,
    /// `level` and `state`.
    values: [Option<i64>; 2],
}

struct Clause {
    /// The amount for each value. Without `ON CHANGE` there are none.
    amounts: Option<[i64; 2]>,
    at_least: Option<i64>,
    at_most: Option<i64>,
}

impl Clause {
    fn text(&self) -> String {
        let change = self.amounts.map(|[amount, _]| format!("ON CHANGE OF level > {amount}, state"));
        let at_least = self.at_least.map(|seconds| format!("AT LEAST EVERY {seconds} SECONDS"));
        let at_most = self.at_most.map(|seconds| format!("AT MOST EVERY {seconds}s"));
        Vec::from_iter([change, at_least, at_most].into_iter().flatten()).join(" ")
    }

    /// Which of the row's values have changed since the rows that were sent.
    fn changes(&self, row: &Reading, sent: &[(&Reading, i64)]) -> [bool; 2] {
        [0, 1].map(|column| {
            let old = sent.iter().rev().find_map(|(row, _)| row.values[column]);
            let is_change =
                |new: i64| self.amounts.zip(old).is_none_or(|(amounts, old)| (new - old).abs() > amounts[column]);
            row.values[column].is_some_and(is_change)
        })
    }

    fn differs(&self, row: &Reading, sent: &[(&Reading, i64)]) -> bool {
        self.amounts.is_none() || self.changes(row, sent).contains(&true)
    }

    fn sends(&self, row: &Reading, second: i64, sent: &[(&Reading, i64)]) -> bool {
        let Some((_, last)) = sent.last() else { return true };
        let is_overdue = self.at_least.is_some_and(|period| second - last >= period);
        is_overdue || (self.differs(row, sent) && second - last >= self.at_most.unwrap_or(0))
    }

    /// The serial number of each row of one key that is sent, with the second at which it is.
    fn sent(&self, rows: &[&Reading], end: i64) -> Vec<(usize, i64)> {
        let mut sent = Vec::new();
        let mut latest: Option<&Reading> = None;
        for second in 0..=end {
            sent.extend(latest.take_if(|row| self.sends(row, second, &sent)).map(|row| (row, second)));
            for &row in rows.iter().filter(|row| row.second == second) {
                let waiting_changes = latest.map_or([false; 2], |latest| self.changes(latest, &sent));
                let hides_a_change = (0..2).any(|column| waiting_changes[column] && row.values[column].is_none());
                if self.sends(row, second, &sent) {
                    sent.push((row, second));
                    latest = None;
                } else if self.differs(row, &sent) || !hides_a_change {
                    latest = Some(row);
                }
            }
        }
        sent.into_iter().map(|(row, second)| (row.serial, second)).collect()
    }
}

fn check_seed(seed: u64) {
    let mut chance = Rng::with_seed(seed);
    let clause = Clause {
        amounts: (chance.u8(..4) > 0).then(|| [chance.i64(0..4), 0]),
        at_least: chance.bool().then(|| chance.i64(8..25)),
        at_most: chance.bool().then(|| chance.i64(1..9)),
    };
    let mut second = 1;
    let reading = |serial| {
        second += if chance.u8(..20) == 0 { 30 } else { chance.i64(0..3) };
        let values = [chance.i64(0..7), i64::from(chance.u8(..8) == 0)].map(|it| (chance.u8(..5) > 0).then_some(it));
        Reading { serial, second, key: chance.u8(..3), values }
    };
    let readings: Vec<_> = (0..80).map(reading).collect();
    let end = second + 40;

    let is_event_time = chance.bool();
    let stream = if is_event_time { "timed" } else { "demo" };
    let sql = format!("SELECT k, serial, event_time() AS at FROM {stream} EMIT BY k {}", clause.text());
    let late_tolerance = Duration::from_secs(chance.u64(0..3));
    let mut driver = Driver::new(&sql, PlanOptions { is_event_time, late_tolerance, ..PlanOptions::default() });
    for Reading { serial, second, key, values: [level, state] } in &readings {
        let row = json!({"ts": second * 1000, "serial": serial, "k": key, "level": level, "state": state});
        driver.send_by_chance(second * 1000, &row, &mut chance);
    }
    driver.send(end * 1000, &json!({"ts": end * 1000, "k": "moves the watermark"}));
    let rows = driver.take();
    for key in 0..3 {
        let own = rows.iter().filter(|row| row["k"] == key);
        let actual = own.map(|row| (row["serial"].as_u64().unwrap() as usize, row["at"].as_i64().unwrap() / 1000));
        let expected = clause.sent(&Vec::from_iter(readings.iter().filter(|it| it.key == key)), end);
        assert_eq!(Vec::from_iter(actual), expected, "seed {seed}, key {key}: {sql}");
    }
}

#[test]
fn emit_agrees_with_a_naive_reference() {
    (0..100).for_each(check_seed);
}
