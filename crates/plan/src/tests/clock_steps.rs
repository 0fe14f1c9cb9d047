//! Setting the wall clock changes no duration.

use expect_test::expect;

use crate::testing::{check, transcript};

const HOUR: i64 = 3_600_000;
/// Noon of the first of January 2030, in UTC.
const NOON: i64 = 1_893_499_200_000;
const STREAMS: &str = "CREATE STREAM other () WITH ()";

/// `script` gives the times of its `at` lines from noon. The clock is set by `step` after the line at `position`.
fn with_step(script: &str, position: usize, step: i64) -> String {
    let mut now = NOON;
    let mut offset = 0;
    let mut lines = vec![format!("set_clock {NOON}")];
    for (index, line) in script.trim().lines().map(str::trim).enumerate() {
        match line.strip_prefix("at ") {
            Some(millis) => {
                now = NOON + offset + millis.parse::<i64>().unwrap();
                lines.push(format!("at {now}"));
            }
            None => lines.push(line.to_owned()),
        }
        if index == position {
            offset = step;
            lines.push(format!("set_clock {}", now + step));
        }
    }
    lines.join("\n")
}

#[test]
fn a_step_either_way_at_any_moment_changes_no_result() {
    let script = r#"
        option stateTtl 20000
        {"k": 1, "v": 9}
        at 2000
        other {"k": 1, "w": 1}
        {"k": 2, "v": 9}
        at 4000
        {"k": 1, "v": 8}
        at 6500
        other {"k": 2, "w": 2}
        {"k": 2, "v": 1}
        at 15000
        other {"k": 1, "w": 3}
        {"k": 1, "v": 7}
        at 40000
        {"k": 1, "v": 6}
        at 60000
    "#;
    for sql in [
        "SELECT k FROM demo ALERT BY k WHEN SILENT FOR 5 SECONDS",
        "SELECT k, v FROM demo ALERT BY k WHEN v > 5 FOR 5 SECONDS",
        "SELECT v, w FROM demo LEFT JOIN other ON demo.k = other.k WITHIN 5s",
        "SELECT v, w FROM demo LEFT ASOF JOIN other ON demo.k = other.k",
        "SELECT v, w FROM demo JOIN other ON demo.k = other.k GROUP BY TUMBLINGWINDOW(ss, 10)",
        "SELECT lag(v) OVER (PARTITION BY k) AS previous FROM demo",
        "SELECT k, v FROM demo EMIT BY k AT MOST EVERY 10 SECONDS",
        "SELECT delay(3000, v) AS v FROM demo",
        "SELECT count(*) AS n FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)",
        "SELECT increase(v) AS n, duration(v > 5) AS ms FROM demo GROUP BY k, TUMBLINGWINDOW(ss, 10)",
        "SELECT integral(v, ss) AS area FROM demo GROUP BY k, TUMBLINGWINDOW(ss, 10) FILL LINEAR",
        "SELECT count(*) AS n FROM demo GROUP BY HOPPINGWINDOW(ss, 20, 5)",
        "SELECT count(*) AS n FROM demo GROUP BY SLIDINGWINDOW(ss, 5)",
        "SELECT count(*) AS n FROM demo GROUP BY SESSIONWINDOW(ss, 60, 5)",
        "SELECT window_end() - window_start() AS span FROM demo GROUP BY COUNTWINDOW(2)",
    ] {
        let undisturbed = transcript(STREAMS, sql, &with_step(script, usize::MAX, 0));
        assert!(undisturbed.starts_with('{'), "{sql}: {undisturbed}");
        for position in 1..script.trim().lines().count() {
            for step in [HOUR, -HOUR, 400 * 24 * HOUR] {
                let stepped = transcript(STREAMS, sql, &with_step(script, position, step));
                assert_eq!(stepped, undisturbed, "{sql}, with a step of {step} after line {position}");
            }
        }
    }
}

fn check_days(step: i64, expected: expect_test::Expect) {
    let sql = "SELECT count(*) AS n, format_time(window_start(), 'MM-dd HH:mm') AS day FROM demo \
               GROUP BY TUMBLINGWINDOW(dd, 1) HAVING n > 0";
    let script = format!("{{}}\nat {HOUR}\n{{}}\nat {}", 20 * HOUR);
    check("", sql, &with_step(&script, 0, step), expected);
}

#[test]
fn a_day_stays_one_window_that_starts_at_midnight() {
    let the_same_day = || {
        expect![[r#"
            {"day":"01-01 00:00","n":2}
        "#]]
    };
    check_days(2 * HOUR, the_same_day());
    check_days(-2 * HOUR, the_same_day());
    check_days(
        50 * HOUR,
        expect![[r#"
            {"day":"01-03 00:00","n":2}
        "#]],
    );
}
