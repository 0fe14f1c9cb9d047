use std::io::{Cursor, Write};
use std::time::Duration;

use brooklet_codec::SettingStyle;
use brooklet_core::data::{Batch, Row, Value};
use brooklet_plan::PlanOptions;
use expect_test::{Expect, expect};

use super::{Failure, Replay, Request};
use crate::offline::fixture::saved_forms;
use brooklet_connector::file::CsvOptions;
use brooklet_connectors::file::Recording;

const READINGS: &str = r#"{"id":"a","ts":1000,"t":1}
{"id":"b","ts":4000,"t":2}
{"id":"a","ts":12000,"t":3}
"#;
const WINDOWS: &str = "SELECT sum(t) AS t, window_end() AS e FROM s GROUP BY TumblingWindow(ss, 10)";

fn recording(bytes: impl Into<Vec<u8>>) -> Recording {
    let setting_style = Some(SettingStyle::Flag);
    let csv = CsvOptions { has_header: true, infers_types: true, setting_style, ..CsvOptions::default() };
    Recording::open("in", Box::new(Cursor::new(bytes.into())), None, &csv).unwrap()
}

fn request(sql: &str, bytes: impl Into<Vec<u8>>) -> Request<'_> {
    let options = PlanOptions { started: 1_800_000_000_000, ..PlanOptions::default() };
    Request {
        sql,
        recording: recording(bytes),
        streams: Vec::new(),
        scripts: Default::default(),
        tables: Vec::new(),
        time: None,
        watermark_key: None,
        options,
    }
}

fn timed(sql: &str, bytes: impl Into<Vec<u8>>) -> Request<'_> {
    Request { time: Some(("ts".into(), None)), ..request(sql, bytes) }
}

fn transcript(request: Request<'_>) -> String {
    let mut lines = Vec::new();
    let run = || -> Result<Vec<String>, Failure> {
        let mut replay = Replay::plan(request)?;
        let early = std::mem::take(&mut replay.warnings);
        let late = replay.run(&mut |batch: &Batch| {
            lines.extend(batch.faults().iter().map(|fault| format!("failed: {fault}")));
            lines.extend(batch.events().map(|event| serde_json::json!(event.row.to_json()).to_string()));
            Ok(())
        })?;
        Ok(early.into_iter().chain(late).map(|warning| format!("warning: {warning}")).collect())
    };
    let ending = run().unwrap_or_else(|error| vec![format!("error: {error}")]);
    lines.into_iter().chain(ending).map(|line| line + "\n").collect()
}

fn check<const N: usize>(requests: [Request<'_>; N], expected: Expect) {
    expected.assert_eq(&requests.map(transcript).join("--\n"));
}

#[test]
fn aggregates_that_span_windows_cover_a_whole_file_however_it_is_sorted() {
    let by_device = "id,ts,c,on\na,0,10,true\na,60000,25,false\nb,5000,7,true\nb,9000,8,true\n";
    let totals = "SELECT id, increase(c) AS n, duration(`on`) AS ms FROM s GROUP BY id";
    let windows = "SELECT id, increase(c) AS n FROM s GROUP BY id, CALENDARWINDOW('day')";
    check(
        [
            timed(totals, by_device),
            request("SELECT increase(c) AS n FROM table(s) WHERE id = 'a'", by_device),
            timed(&format!("SELECT max(n) AS most FROM ({totals})"), by_device),
            request(totals, by_device),
            Request { watermark_key: Some("id".into()), ..timed(windows, by_device) },
        ],
        expect![[r#"
            {"id":"a","ms":60000,"n":15}
            {"id":"b","ms":55000,"n":1}
            --
            {"n":15}
            --
            {"most":15}
            --
            error: line 1, column 30: duration() needs the rows' times; give `--time COLUMN`
            SELECT id, increase(c) AS n, duration(`on`) AS ms FROM s GROUP BY id
                                         ^
            --
            {"id":"a","n":15}
            {"id":"b","n":1}
        "#]],
    );
}

#[test]
fn windows_go_by_the_rows_times_and_the_last_is_flushed() {
    let unsorted = format!("{READINGS}{{\"ts\":2000,\"t\":10}}");
    let mut patient = timed(WINDOWS, unsorted.clone());
    patient.options.late_tolerance = Duration::from_secs(60);
    check(
        [
            timed(WINDOWS, READINGS),
            request(&format!("{WINDOWS} WITH (TIMESTAMP='ts')"), READINGS),
            timed(WINDOWS, unsorted),
            patient,
            timed(WINDOWS, r#"{"ts": "2099-01-01T00:00:01Z", "t": 1}"#),
            timed(WINDOWS, r#"{"ts": 1500000000, "t": 1}"#),
            timed(WINDOWS, "ts,t\n45253.4167,1"),
            timed("SELECT id FROM s ALERT BY id WHEN SILENT FOR 10s", READINGS),
            request("SELECT count(*) AS n FROM s GROUP BY TumblingWindow(ss, 1)", READINGS),
            timed("SELECT count(*) AS n FROM s GROUP BY SessionWindow(ss, 60, 5)", READINGS),
        ],
        expect![[r#"
            {"e":10000,"t":3}
            {"e":20000,"t":3}
            --
            {"e":10000,"t":3}
            {"e":20000,"t":3}
            --
            {"e":10000,"t":3}
            {"e":20000,"t":3}
            warning: 1 of the rows came too late to count; sort them by time, or give `--late`, such as 1h
            --
            {"e":10000,"t":13}
            {"e":20000,"t":3}
            --
            {"e":4070908810000,"t":1}
            --
            {"e":1500010000,"t":1}
            warning: `ts` looks like seconds, and is read as milliseconds; give `--time-unit s`
            --
            {"e":50000,"t":1}
            warning: `ts` looks like a spreadsheet's day numbers, and is read as milliseconds; format the column as dates, and save the file again
            --
            {"alert":"raised","id":"a"}
            {"alert":"cleared","id":"a"}
            --
            {"n":3}
            warning: all rows were taken to come at one instant; to go by their own times, give `--time ts`
            --
            {"n":2}
            {"n":1}
        "#]],
    );
}

#[test]
fn a_recording_is_read_however_it_was_saved() {
    let expected = transcript(timed(WINDOWS, READINGS));
    let rows: Vec<serde_json::Value> = READINGS.lines().map(|line| line.parse().unwrap()).collect();
    let texts = [
        READINGS.to_owned(),
        format!("{:#}", serde_json::json!(rows)),
        rows.iter().map(|row| format!("{row:#}\n")).collect(),
        "id,ts,t\na,1000,1\nb,4000,2\n\na,12000,3".to_owned(),
        "Readings;;\nid;ts;t\na;1000;0,5\nb;4000;2,5\na;12000;3\n;;\n".to_owned(),
    ];
    for text in texts {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        for (form, bytes) in saved_forms(&text).into_iter().chain([("gzip", packed.finish().unwrap())]) {
            let title = "warning: in: line 2 is taken for the header, and what stands above it is left out\n";
            assert_eq!(transcript(timed(WINDOWS, bytes)).replace(title, ""), expected, "{form} of {text}");
        }
    }
}

#[test]
fn a_recording_gets_the_checks_of_an_import() {
    let late_id = format!("id,t\n{}007,2\n", "100,1\n".repeat(1100));
    check(
        [
            request("SELECT max(t) AS x FROM table(s)", "d,t\na,9.5\nb,n/a\nc,100\n"),
            request("SELECT sum(t) AS x FROM table(s)", "d,t\na,1\nb,2\nTotal,3\n"),
            request("SELECT id FROM s WHERE t = 2", late_id),
            request("SELECT id FROM s", r#"[{"id": 89445012345678901234}]"#),
            request("SELECT d FROM s", encoding_rs::WINDOWS_1251.encode("d\nНасос\n").0),
            request("SELECT `2023` FROM s", "site,2023,2024\na,1,2"),
        ],
        expect![[r#"
            {"x":100}
            warning: in: "n/a" in `t` is read as null
            --
            failed: in, line 4: it looks like a row of totals; delete it or, if it is data, put its first cell in quotes
            {"x":3}
            --
            {"id":"007"}
            warning: in: line 1102: "007" in `id` is read as text, and the cells above it as numbers
            --
            {"id":"89445012345678901234"}
            --
            {"d":"Насос"}
            warning: in: it is not Unicode, and is read as windows-1251; if letters come out wrong, set `--encoding`
            --
            {"2023":1}
        "#]],
    );
    let setting_style = Some(SettingStyle::Flag);
    let csv = CsvOptions { has_header: true, infers_types: true, setting_style, ..CsvOptions::default() };
    let refusal = Recording::open("in", Box::new(Cursor::new("a,1\nb,2\n")), None, &csv).err().unwrap().to_string();
    assert!(refusal.starts_with("in: line 1 is to be its header, and looks like a row of data"), "{refusal}");
}

#[test]
fn tables_and_other_streams_are_joined() {
    let site =
        |id: &str, site: &str| Row::from_pairs([("id", Value::Str(id.into())), ("site", Value::Str(site.into()))]);
    let with_sites =
        |sql| Request { tables: vec![("m".into(), vec![site("a", "x"), site("a", "y")])], ..request(sql, READINGS) };
    let doors = "SELECT s.t, d.open FROM s LEFT JOIN d ON s.id = d.id WITHIN 2s";
    check(
        [
            with_sites("SELECT t, m.site FROM s LEFT JOIN m ON s.id = m.id"),
            with_sites("SELECT m.site, sum(t) AS t FROM s JOIN m ON s.id = m.id GROUP BY m.site"),
            with_sites("SELECT * FROM s JOIN m ON s.id = m.ID"),
            with_sites("SELECT t, site, stie FROM s JOIN m ON s.di = m.id"),
            with_sites("SELECT * FROM s JOIN n ON s.id = n.id"),
            with_sites("SELECT * FROM s"),
            Request { streams: vec![("d".into(), recording("id,ts,open\na,2000,true"))], ..timed(doors, READINGS) },
        ],
        expect![[r#"
            {"site":"x","t":1}
            {"site":"y","t":1}
            {"t":2}
            {"site":"x","t":3}
            {"site":"y","t":3}
            --
            {"site":"x","t":4}
            {"site":"y","t":4}
            --
            error: line 1, column 22: no row of `m` has the column `ID`; did you mean `id`?
            SELECT * FROM s JOIN m ON s.id = m.ID
                                 ^
            --
            warning: no row of `s` or `m` has `stie`; did you mean `site`?
            warning: no row of `s` has `di`; did you mean `id`?
            --
            error: `n` has no file; give `--table n=FILE`, or `--stream n=FILE`; did you mean `m`?
            --
            error: the query does not join `m`
            --
            {"open":true,"t":1}
            {"t":2}
            {"t":3}
        "#]],
    );
}

#[test]
fn slips_are_named_and_a_bad_line_fails_alone() {
    check(
        [
            request("SELECT t FROM s", "{\"t\":1\n{\"t\":2}"),
            request("SELECT * FROM s WHERE tS > 1", READINGS),
            request("SELECT count(*) AS n FROM s", READINGS),
            request("SELECT count(*) AS n FROM table(s)", format!("{READINGS}oops")),
            request("SELECT id FROM table(s) ORDER BY t DESC LIMIT 2", READINGS),
            request("SELECT max(st) AS last FROM table(s)", READINGS),
            request("SELECT t FROM s", ""),
            request("SELECT t FROM s", "[{\"t\":1},"),
            request("DROP STREAM s", ""),
        ],
        expect![[r#"
            failed: in, line 1: cannot read `{"t":1`: invalid JSON: expected `,` or `}`, but the text ends
            {"t":2}
            --
            warning: no row of `s` has `tS`; did you mean `ts`?
            --
            {"n":1}
            {"n":1}
            {"n":1}
            warning: as in a rule, aggregates, ORDER BY and LIMIT see one row at a time; for the whole file, write FROM table(s)
            --
            failed: in, line 4: cannot read `oops`: invalid JSON: expected a value at byte 1, not 'o'
            {"n":3}
            --
            {"id":"a"}
            {"id":"b"}
            --
            {}
            warning: no row of `s` has `st`; did you mean `t`?
            --
            --
            {"t":1}
            error: in: it ends before the `]` of its array, so it may be cut short
            --
            error: the query must be exactly one SELECT; the names in it need no CREATE
        "#]],
    );
}

#[test]
fn a_recording_is_read_through_inner_queries() {
    let windows = format!("WITH sums AS ({WINDOWS}) SELECT max(t) AS t FROM sums GROUP BY TumblingWindow(mi, 1)");
    assert_eq!(transcript(timed(&windows, READINGS)).trim(), r#"{"t":3}"#);
    let whole = "SELECT max(n) AS n FROM (SELECT id, count(*) AS n FROM s GROUP BY id)";
    assert_eq!(transcript(request(whole, READINGS)).trim(), r#"{"n":2}"#);
}

#[test]
fn a_recording_has_its_topics_however_it_was_made() {
    let sql = "SELECT meta(topic) AS topic, t FROM s WHERE t > 0";
    let verbose = "status online\nhall 1/a {\"t\": 1}\n\nb [{\"t\": 2}, {\"t\": 3}]\n";
    let tailed = r#"{"kind":"mqtt","time":5,"topic":"hall 1/a","payload":{"t":1}}
{"kind":"mqtt","time":6,"topic":"b","payload":[{"t":2},{"t":3}]}"#;
    let formatted = r#"{"tst":"2030-01-01","topic":"hall 1/a","qos":0,"retain":0,"payloadlen":7,"payload":"{\"t\":1}"}
{"tst":"2030-01-01","topic":"b","qos":0,"retain":0,"payloadlen":17,"payload":"[{\"t\":2},{\"t\":3}]"}"#;
    let expected = r#"{"t":1,"topic":"hall 1/a"}
{"t":2,"topic":"b"}
{"t":3,"topic":"b"}
"#;
    let exported = "_topic,topic,t\nhall 1/a,x,1\nb,x,2\nb,x,3\n";
    for text in [verbose, tailed, formatted, exported, "topic,t\nhall 1/a,1\nb,2\nb,3\n"] {
        assert_eq!(transcript(request(sql, text)), expected, "{text}");
    }
    for (form, bytes) in saved_forms(verbose) {
        assert_eq!(transcript(request(sql, bytes)), expected, "{form}");
    }
    let unopened = request("SELECT payload FROM s WHERE meta(topic) = 'status' OR topic = 'hall 1/a'", verbose);
    assert_eq!(transcript(unopened), "{\"payload\":\"online\"}\n{\"payload\":{\"t\":1}}\n");
}
