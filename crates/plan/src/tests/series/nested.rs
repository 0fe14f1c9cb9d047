//! Time series in queries that other queries read.

use serde_json::json;

use super::driver::Driver;
use crate::PlanOptions;

fn in_event_time(sql: &str) -> Driver {
    Driver::new(sql, PlanOptions { is_event_time: true, ..PlanOptions::default() })
}

#[test]
fn a_later_window_waits_for_the_windows_that_wait_for_a_reading() {
    let mut driver = in_event_time(
        "WITH parts AS (SELECT k, increase(c) AS n FROM timed GROUP BY k, TUMBLINGWINDOW(ss, 10) FILL LINEAR)
         SELECT sum(n) AS total FROM parts GROUP BY TUMBLINGWINDOW(ss, 20)",
    );
    for (key, second, count) in [(1, 0, 0), (2, 0, 0), (1, 30, 30), (1, 41, 41)] {
        driver.send(1, &json!({"k": key, "ts": second * 1000, "c": count}));
    }
    assert_eq!(driver.take_text(), "");
    driver.restart();
    driver.send(1, &json!({"k": 2, "ts": 42_000, "c": 420}));
    driver.send(1, &json!({"k": 1, "ts": 44_000, "c": 44}));
    assert_eq!(driver.take(), [json!({"total": 220}), json!({"total": 220})]);
}

#[test]
fn each_keys_time_passes_through_a_subquery_under_any_name() {
    let mut driver = in_event_time(
        "SELECT meter, sum(n) AS total
         FROM (SELECT k AS meter, increase(c) AS n FROM keyed GROUP BY k, TUMBLINGWINDOW(ss, 10))
         GROUP BY meter, TUMBLINGWINDOW(ss, 20) EMIT BY meter ON CHANGE OF total",
    );
    for (key, second, count) in [(1, 900, 0), (2, 1, 0), (2, 5, 2), (2, 15, 7), (2, 25, 14), (2, 45, 15)] {
        driver.send(1, &json!({"k": key, "ts": second * 1000, "c": count}));
    }
    assert_eq!(driver.take(), [json!({"meter": 2, "total": 7})]);
}
