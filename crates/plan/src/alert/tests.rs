use std::fmt::Write as _;

use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use crate::testing::{self, transcript};

const DDL: &str = r#"CREATE STREAM timed () WITH (TIMESTAMP="ts");
    CREATE TABLE assets () WITH (TYPE="memory", KEY="id", DATASOURCE="assets");
    CREATE TABLE scanned () WITH (TYPE="mqtt", DATASOURCE="scanned");
    CREATE MUTABLE STREAM stored (id string) PRIMARY KEY id SETTINGS storage = 'disk';"#;

const TIMES: &str = "alert_since() AS since, event_time() AS at";

fn check(sql: &str, script: &str, expected: Expect) {
    testing::check(DDL, &sql.replace("TIMES", TIMES), script, expected);
}

#[test]
fn a_count_raises_once_for_each_device_and_recovery_clears() {
    let readings = [("a", 9), ("b", 9), ("a", 5), ("a", 10), ("b", 11), ("a", 12), ("a", 13), ("a", 4), ("a", 3)];
    check(
        "SELECT d, t FROM demo ALERT BY d WHEN t > 8 FOR 2 ROWS",
        &readings.map(|(d, t)| json!({"d": d, "t": t}).to_string()).join("\n"),
        expect![[r#"
            {"alert":"raised","d":"b","t":11}
            {"alert":"raised","d":"a","t":12}
            {"alert":"cleared","d":"a","t":4}
        "#]],
    );
}

#[test]
fn a_duration_raises_without_another_row_and_a_band_keeps_it_from_flapping() {
    check(
        "SELECT t, alert_state() AS state, TIMES FROM demo ALERT WHEN t > 8 FOR 1s CLEAR WHEN t < 6 FOR 500ms",
        r#"at 100
           {"t":9}
           at 600
           {"t":10}
           at 2000
           {"t":7}
           at 3000
           {"t":5}
           at 3400
           {"t":7}
           {"t":4}
           at 9000"#,
        expect![[r#"
            {"at":1100,"since":100,"state":"raised","t":10}
            {"at":3900,"since":100,"state":"cleared","t":4}
        "#]],
    );
}

#[test]
fn silence_clears_an_alert_and_any_row_postpones_that() {
    check(
        "SELECT d, seen, TIMES FROM demo ALERT BY d WHEN seen CLEAR WHEN SILENT FOR 1s",
        r#"at 100
           {"d":"a","seen":true}
           {"d":"b","seen":true}
           at 600
           {"d":"a","seen":false}
           at 5000
           {"d":"a","seen":true}
           at 9000"#,
        expect![[r#"
            {"alert":"raised","at":100,"d":"a","seen":true,"since":100}
            {"alert":"raised","at":100,"d":"b","seen":true,"since":100}
            {"alert":"cleared","at":1100,"d":"b","seen":true,"since":100}
            {"alert":"cleared","at":1600,"d":"a","seen":false,"since":100}
            {"alert":"raised","at":5000,"d":"a","seen":true,"since":5000}
            {"alert":"cleared","at":6000,"d":"a","seen":true,"since":5000}
        "#]],
    );
}

#[test]
fn silence_that_would_clear_an_alert_also_ends_the_run_towards_it() {
    check(
        "SELECT TIMES FROM demo ALERT WHEN seen FOR 2s CLEAR WHEN SILENT FOR 1500ms",
        r#"at 100
           {"seen":true}
           at 5000
           {"seen":true}
           at 6000
           {"seen":true}
           at 9000"#,
        expect![[r#"
            {"alert":"raised","at":7000,"since":5000}
            {"alert":"cleared","at":7500,"since":5000}
        "#]],
    );
}

#[test]
fn silent_is_a_column_only_where_it_cannot_be_the_keyword() {
    let script = "{\"t\":9}\n{\"t\":1,\"silent\":true}";
    check(
        "SELECT t FROM demo ALERT WHEN t > 8 CLEAR WHEN silent = true",
        script,
        expect![[r#"
        {"alert":"raised","t":9}
        {"alert":"cleared","t":1}
    "#]],
    );
    check(
        "SELECT t FROM demo ALERT WHEN t > 8 CLEAR WHEN `silent` FOR 1 ROW",
        script,
        expect![[r#"
        {"alert":"raised","t":9}
        {"alert":"cleared","t":1}
    "#]],
    );
    check(
        "SELECT t FROM demo ALERT WHEN t > 8 CLEAR WHEN SILENT",
        "",
        expect![[r#"
        refused: line 1, column 54: SILENT takes a span of time, as in SILENT FOR 5m; a column of that name needs backticks
    "#]],
    );
    check(
        "SELECT t FROM demo ALERT WHEN t > 8 CLEAR WHEN t < 6 OR SILENT FOR 5m",
        "",
        expect![[r#"
        refused: line 1, column 57: SILENT cannot be combined with a condition; give it a WHEN or a rule of its own, or put a column of that name in backticks
    "#]],
    );
}

#[test]
fn a_row_that_says_nothing_neither_counts_nor_clears() {
    check(
        "SELECT d, t FROM demo ALERT BY d WHEN t > 8 AND NOT (mode = 'defrost') FOR 2 ROWS",
        r#"{"d":1,"t":9}
           {"d":1,"battery":80}
           {"d":1,"t":"n/a"}
           {"t":20}
           {"d":1.0,"t":10}
           {"d":1,"t":null}
           {"d":1,"mode":"defrost"}"#,
        expect![[r#"
            error: cannot compare a string ("n/a") with a number (8): cast() one of them to the other's type
            error: the key of ALERT BY is null or missing; keep such rows out with WHERE
            {"alert":"raised","d":1,"t":10}
            {"alert":"cleared","d":1}
        "#]],
    );
    check(
        "SELECT * FROM demo ALERT WHEN code IS NOT NULL",
        "{\"code\":7}\n{\"code\":8}\n{}",
        expect![[r#"
        {"alert":"raised","code":7}
        {"alert":"cleared"}
    "#]],
    );
}

#[test]
fn thresholds_come_from_a_table_and_having_chooses_among_the_changes() {
    check(
        "SELECT a.site, r.t - a.most AS excess FROM demo r JOIN assets a ON r.d = a.id WHERE r.t < 99
         ALERT BY a.id WHEN excess > 0 HAVING alert_state() = 'raised'",
        r#"assets {"id":1,"site":"north","most":8}
           {"d":1,"t":999}
           {"d":2,"t":50}
           {"d":1,"t":9}
           {"d":1,"t":8}
           {"d":1,"t":11}"#,
        expect![[r#"
            {"alert":"raised","excess":1,"site":"north"}
            {"alert":"raised","excess":3,"site":"north"}
        "#]],
    );
}

#[test]
fn a_whole_stream_is_silent_from_the_start() {
    check(
        "SELECT t, TIMES FROM demo ALERT WHEN SILENT FOR 1 SECOND",
        "at 5000\n{\"t\":1}\nat 9000",
        expect![[r#"
        {"alert":"raised","at":1000,"since":0}
        {"alert":"cleared","at":5000,"since":0,"t":1}
        {"alert":"raised","at":6000,"since":5000,"t":1}
    "#]],
    );
}

#[test]
fn a_table_lists_the_devices_that_are_expected() {
    check(
        "SELECT d, t, a.site, TIMES FROM demo r RIGHT JOIN assets a ON r.d = a.id WHERE a.active AND r.t < 99
         ALERT BY d WHEN SILENT FOR 10s",
        r#"assets {"id":"heard","site":"north","active":true}
           assets {"id":"never","site":"south","active":true}
           assets {"id":"spare","active":false}
           assets {"id":"retired","active":true}
           at 2000
           {"d":"heard","t":4}
           {"d":"never","t":999}
           {"d":"stranger","t":4}
           at 9999
           assets {"id":"retired","active":false}
           assets {"id":"heard","site":"moved","active":true}
           at 15200
           assets {"id":"new","active":true}
           {"d":"never","t":5}
           assets {"id":"heard","active":false}
           at 60000"#,
        expect![[r#"
            {"alert":"raised","at":10000,"d":"never","since":0,"site":"south"}
            {"alert":"raised","at":12000,"d":"heard","since":2000,"site":"moved","t":4}
            {"alert":"cleared","at":15200,"d":"never","since":0,"site":"south","t":5}
            {"alert":"withdrawn","at":15500,"d":"heard","since":2000,"site":"moved","t":4}
            {"alert":"raised","at":25000,"d":"new","since":15000}
            {"alert":"raised","at":25200,"d":"never","since":15200,"site":"south","t":5}
        "#]],
    );
}

#[test]
fn event_time_orders_the_rows_and_goes_on_while_all_are_idle() {
    let rows = [(1, 1000), (2, 1500), (1, 4200), (2, 3400), (1, 5500), (2, 100)];
    let rows = rows.map(|(d, ts)| format!("timed {}\n", json!({"d": d, "ts": ts}))).concat();
    let sql = "SELECT d, TIMES FROM timed ALERT BY d WHEN SILENT FOR 2s";
    check(
        sql,
        &format!("option isEventTime\n{rows}at 60000"),
        expect![[r#"
        warning: in event time, silence is noticed only while other rows arrive; set idleTimeout
        {"alert":"raised","at":3000,"d":1,"since":1000}
        {"alert":"cleared","at":4200,"d":1,"since":1000}
    "#]],
    );
    check(
        sql,
        &format!("option isEventTime\noption idleTimeout 1000\n{rows}at 60000"),
        expect![[r#"
        {"alert":"raised","at":3000,"d":1,"since":1000}
        {"alert":"cleared","at":4200,"d":1,"since":1000}
        {"alert":"raised","at":5400,"d":2,"since":3400}
        {"alert":"raised","at":7500,"d":1,"since":5500}
    "#]],
    );
}

#[test]
fn state_is_bounded_and_a_device_that_is_well_has_none() {
    let many = |t| (0..500).map(|d| format!("{}\n", json!({"d": d, "t": t}))).collect::<String>();
    let sql = "SELECT d FROM demo ALERT BY d WHEN t > 8 FOR 2 ROWS";
    check(sql, &format!("option limits.state_bytes 4096\n{}", many(1)), expect![""]);
    check(
        sql,
        &format!("option limits.state_bytes 4096\n{}", many(9)),
        expect![[r#"
        halted at limits.state_bytes
    "#]],
    );
    let script = "option stateTtl 5000\n{\"d\":1,\"t\":9}\nat 9000\n{\"d\":1,\"t\":9}\nat 30000";
    check(sql, script, expect![""]);
    check(
        "SELECT d, TIMES FROM demo ALERT BY d WHEN t > 8",
        script,
        expect![[r#"
        {"alert":"raised","at":0,"d":1,"since":0}
        {"alert":"withdrawn","at":5000,"d":1,"since":0}
        {"alert":"raised","at":9000,"d":1,"since":9000}
        {"alert":"withdrawn","at":14000,"d":1,"since":9000}
    "#]],
    );
    check(
        "SELECT d, TIMES FROM demo ALERT BY d WHEN SILENT FOR 6s",
        script,
        expect![[r#"
        {"alert":"raised","at":6000,"d":1,"since":0}
        {"alert":"cleared","at":9000,"d":1,"since":0}
        {"alert":"raised","at":15000,"d":1,"since":9000}
        {"alert":"withdrawn","at":20000,"d":1,"since":9000}
    "#]],
    );
}

#[test]
fn setting_the_clock_is_no_silence() {
    use crate::{PlanOptions, plan_rule};
    use brooklet_core::data::{Batch, Envelope, Row};

    const SET: i64 = 1_900_000_000_000;
    let sql = "SELECT d FROM demo ALERT BY d WHEN SILENT FOR 1s";
    let mut pipeline = plan_rule(sql, &testing::World::new("").unwrap(), &PlanOptions::default()).unwrap().pipeline;
    let mut out = Batch::default();
    for (device, now) in [(1, 0), (2, SET), (3, SET - 3_600_000)] {
        let rows = Batch::of_rows([&Row::from_pairs([("d", i64::from(device).into())])], Envelope::at(now));
        pipeline.push(0, &rows, now, &mut out).unwrap();
        assert_eq!((out.row_count(), pipeline.deadline()), (0, Some(now + 1000)));
    }
    pipeline.on_deadline(SET - 3_599_000, &mut out).unwrap();
    assert_eq!(out.row_count(), 3);
}

#[test]
fn its_words_can_still_be_names() {
    check(
        "SELECT clear, rows, `silent` alert FROM demo alert ALERT WHEN `silent` = alert.for",
        r#"{"clear":1,"rows":2,"silent":3,"for":3}"#,
        expect![[r#"
            {"alert":3,"clear":1,"rows":2}
        "#]],
    );
}

#[test]
fn what_cannot_work_is_refused_with_a_remedy() {
    let endings = [
        "ALERT d WHEN t > 8",
        "ALERT WHEN t > 8 FOR 3",
        "ALERT WHEN t > 8 FOR 0 ROWS",
        "ALERT WHEN t > 8 FOR 1s OR 2s",
        "ALERT WHEN SILENT",
        "ALERT WHEN SILENT FOR 3 ROWS",
        "ALERT WHEN SILENT FOR 1s CLEAR WHEN t > 1",
        "ALERT WHEN avg(t) > 8",
        "ALERT WHEN last_hit_count() > 8",
        "ALERT WHEN t > 8 GROUP BY TUMBLINGWINDOW(ss, 1)",
        "GROUP BY TUMBLINGWINDOW(ss, 1) ALERT WHEN t > 8",
        "ALERT WHEN t > 8 HAVING count(*) > 1",
        "WHERE alert_state() = 'raised' ALERT WHEN t > 8",
        "JOIN timed WITHIN 1s ON r.d = timed.d ALERT WHEN r.t > 8",
        "JOIN assets a ON r.d = a.id ALERT BY r.d WHEN SILENT FOR 1s",
        "RIGHT JOIN assets a ON r.d = a.id ALERT BY r.t WHEN SILENT FOR 1s",
        "RIGHT JOIN assets a ON r.d = a.id WHERE active ALERT BY a.id WHEN SILENT FOR 1s",
        "FULL JOIN assets a ON r.d = a.id ALERT BY a.id WHEN SILENT FOR 1s",
        "RIGHT JOIN scanned a ON r.d = a.id ALERT BY a.id WHEN SILENT FOR 1s",
        "RIGHT JOIN stored a ON r.d = a.id ALERT BY a.id WHEN SILENT FOR 1s",
    ];
    let outcome = |ending| transcript(DDL, &format!("SELECT * FROM demo r {ending}"), "");
    expect![[r#"
        refused: line 1, column 28: expected `WHEN`, found `d`
        refused: line 1, column 43: FOR takes a count or a span of time, above zero, as in FOR 3 ROWS, FOR 90s or FOR 3 ROWS OR 5 MINUTES
        refused: line 1, column 43: FOR takes a count or a span of time, above zero, as in FOR 3 ROWS, FOR 90s or FOR 3 ROWS OR 5 MINUTES
        refused: line 1, column 49: FOR takes a count or a span of time, above zero, as in FOR 3 ROWS, FOR 90s or FOR 3 ROWS OR 5 MINUTES
        refused: line 1, column 39: SILENT takes a span of time, as in SILENT FOR 5m; a column of that name needs backticks
        refused: line 1, column 40: SILENT takes a span of time, as in SILENT FOR 5m; a column of that name needs backticks
        refused: line 1, column 47: silence is cleared by the device's next row; remove CLEAR
        refused: line 1, column 33: avg() cannot stand in ALERT
        refused: line 1, column 22: ALERT counts no hits; count rows with FOR 3 ROWS instead
        refused: line 1, column 22: ALERT takes no window; put the window in a subquery or a view, and raise the alert on its rows
        refused: line 1, column 53: a query has one ALERT, which comes right after WHERE and takes no window
        refused: line 1, column 22: ALERT takes no aggregates; compute them in a subquery or a view
        refused: line 1, column 53: WHERE comes before ALERT, so it cannot read the alert's state; move that term to HAVING
        refused: line 1, column 60: ALERT watches one stream; put the join in a subquery or a view, and raise the alert on its rows
        warning: a device in `assets` that never reports goes unnoticed; write RIGHT JOIN
        refused: line 1, column 56: a device that has never reported is known only by `assets`; use its columns, as in ALERT BY a.id
        refused: line 1, column 62: WHERE must show whether it chooses devices or readings; put the source before each column, as in a.column
        refused: line 1, column 32: a table of expected devices must be the rule's only join, and a RIGHT JOIN; read other tables with dict_get()
        refused: line 1, column 33: `scanned` cannot list the expected devices; use a table with a KEY, a mutable stream in memory, or a HASHED dictionary
        refused: line 1, column 33: `stored` cannot list the expected devices; use a table with a KEY, a mutable stream in memory, or a HASHED dictionary
    "#]].assert_eq(&endings.map(outcome).concat());
}

/// The time of a reading, and its temperature if it has one.
type Reading = (i64, Option<i64>);

/// A change of state: when, to what, and since when.
type Change = (i64, &'static str, i64);

const END: i64 = 400;

/// Looks at every millisecond, and each time at all the readings since the last change.
fn naive_threshold(readings: &[Reading], clears_below: i64, lasting: [(Option<usize>, Option<i64>); 2]) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut seen = Vec::<(i64, i64)>::new();
    let mut raised = None;
    for now in 0..=END {
        let arrivals = readings.iter().filter(|it| it.0 == now).map(|it| it.1);
        for arrival in [None].into_iter().chain(arrivals) {
            seen.extend(arrival.map(|temperature| (now, temperature)));
            let speaks = |it: &&(i64, i64)| if raised.is_some() { it.1 < clears_below } else { it.1 > 5 };
            let streak: Vec<_> = seen.iter().rev().take_while(speaks).collect();
            let (Some(&&(since, _)), (rows, millis)) = (streak.last(), lasting[usize::from(raised.is_some())]) else {
                continue;
            };
            if rows.is_some_and(|rows| streak.len() >= rows) || millis.is_some_and(|millis| now - since >= millis) {
                changes.push(raised.map_or((now, "raised", since), |since| (now, "cleared", since)));
                raised = raised.is_none().then_some(since);
                seen.clear();
            }
        }
    }
    changes
}

/// Each gap between signs of life that is long enough.
fn naive_silence(readings: &[Reading], is_listed: bool, millis: i64) -> Vec<Change> {
    let times: Vec<_> =
        is_listed.then_some(0).into_iter().chain(readings.iter().map(|it| it.0)).chain([i64::MAX]).collect();
    let gaps = times.windows(2).filter(|gap| gap[1] - gap[0] >= millis);
    gaps.flat_map(|gap| [(gap[0] + millis, "raised", gap[0]), (gap[1], "cleared", gap[0])])
        .filter(|it| it.0 <= END)
        .collect()
}

/// Runs `clauses` over the readings of each device, with restarts and without, and sorts the changes by device.
fn changes_of(
    clauses: &str,
    devices: &[Vec<Reading>],
    is_event_time: bool,
    random: &mut fastrand::Rng,
) -> Vec<Vec<Json>> {
    let mut script = (0..devices.len()).fold(String::new(), |script, id| script + &format!("assets {{\"id\":{id}}}\n"));
    let mut rows: Vec<_> = (0..).zip(devices).flat_map(|(d, all)| all.iter().map(move |&(ts, t)| (ts, d, t))).collect();
    if is_event_time {
        script += "option isEventTime\noption lateTolerance 20\ntimed {\"ts\":20,\"skip\":true}\n";
        let delays: Vec<_> = (0..=END).map(|_| random.i64(0..20)).collect();
        rows.sort_by_key(|row| row.0 + delays[row.0 as usize]);
    } else {
        rows.sort_by_key(|row| row.0);
    }
    for (ts, d, t) in rows {
        let wait = if is_event_time { String::new() } else { format!("at {ts}\n") };
        writeln!(script, "{wait}timed {}", json!({"ts": ts, "d": d, "t": t})).unwrap();
    }
    writeln!(script, "at {END}\ntimed {}", json!({"ts": END + 20, "skip": true})).unwrap();
    let output = transcript(DDL, &format!("SELECT d, {TIMES} FROM timed r {clauses}"), &script);
    let output: Vec<Json> =
        output.lines().filter(|it| !it.starts_with("warning")).map(|it| serde_json::from_str(it).expect(it)).collect();
    assert!(output.is_sorted_by_key(|row| row["at"].as_i64()), "{clauses}\n{script}");
    let of = |device| output.iter().filter(move |row| row["d"] == device);
    (0..devices.len()).map(|d| of(d).map(|row| json!([row["at"], row["alert"], row["since"]])).collect()).collect()
}

#[test]
fn random_readings_give_what_a_naive_reference_does() {
    let mut total = 0;
    for seed in 0..30 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut device = || {
            let count = random.usize(0..20);
            let mut reading = || (random.i64(0..70) * 5, (random.u8(0..8) > 0).then(|| random.i64(0..12)));
            let mut readings: Vec<Reading> = (0..count).map(|_| reading()).collect();
            readings.sort_by_key(|it| it.0);
            readings
        };
        let devices = [device(), device(), device()];
        let mut lasting = || {
            let rows = random.usize(1..4);
            let millis = random.i64(1..12) * 5;
            match random.u8(0..3) {
                0 => (format!("FOR {rows} ROWS"), (Some(rows), None)),
                1 => (format!("FOR {millis}ms"), (None, Some(millis))),
                _ => (format!("FOR {millis}ms OR {rows} ROWS"), (Some(rows), Some(millis))),
            }
        };
        let (raise, raise_after) = lasting();
        let (clear, clear_after) = lasting();
        let (band, clears_below) = if seed % 3 == 0 { ("WHEN t < 4", 4) } else { ("", 6) };
        let millis = random.i64(1..30) * 5;
        let by = "WHERE r.skip IS NULL ALERT BY d WHEN";
        type Reference<'a> = &'a dyn Fn(&[Reading]) -> Vec<Change>;
        let references: [(String, Reference<'_>); 3] = [
            (format!("{by} t > 5 {raise} CLEAR {band} {clear}"), &|it| {
                naive_threshold(it, clears_below, [raise_after, clear_after])
            }),
            (format!("{by} SILENT FOR {millis}ms"), &|it| naive_silence(it, false, millis)),
            (format!("RIGHT JOIN assets a ON r.d = a.id {by} SILENT FOR {millis}ms"), &|it| {
                naive_silence(it, true, millis)
            }),
        ];
        for (clauses, reference) in references {
            let expected = devices.each_ref().map(|readings| reference(readings));
            total += expected.concat().len();
            assert_eq!(
                json!(changes_of(&clauses, &devices, seed % 2 == 0, random)),
                json!(expected),
                "{seed}: {clauses}"
            );
        }
    }
    assert!(total > 500, "{total}");
}
