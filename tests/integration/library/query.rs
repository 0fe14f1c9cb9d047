use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use brooklet::{BoxError, Query, Row};
use serde_json::{Value, json};

use super::assert_fails;

const JOIN: &str = "SELECT id, m.site FROM stream JOIN meta m ON id = m.id";
const LEFT_JOIN: &str = "SELECT id, m.site FROM stream LEFT JOIN meta m ON id = m.id";

/// Pushes each of the rows, and compares all that comes out.
#[track_caller]
fn check(query: &mut Query, rows: Value, expected: Value) {
    let results: Vec<_> = rows.as_array().unwrap().iter().flat_map(|row| query.push(row).unwrap()).collect();
    assert_eq!(json!(results), expected);
}

fn site(id: u32, site: &str) -> Value {
    json!({"id": id, "site": site})
}

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

#[test]
fn structs_go_in_and_numbers_keep_their_kind() {
    #[derive(serde::Serialize)]
    struct Reading {
        heat: f64,
        serial: u64,
        history: [f64; 1],
    }
    let mut query = Query::new("SELECT * FROM readings").unwrap();
    let rows = query.push(Reading { heat: 31.0, serial: u64::MAX, history: [2.0] }).unwrap();
    assert_eq!(json!(rows), json!([{"heat": 31.0, "serial": u64::MAX, "history": [2.0]}]));
}

#[test]
fn tables_come_before_or_after_the_sql_and_the_last_duplicate_wins() {
    let sql = "SELECT m.site, z.zone FROM stream JOIN meta m ON id = m.id JOIN zones z ON m.site = z.site";
    let mut query = Query::builder().table("zones", [json!({"site": "south", "zone": 2})]).compile(sql).unwrap();
    assert_fails(query.push(json!({"id": 1})), "in the table `meta`, nothing is registered");
    query.register_table("meta", [site(1, "north"), site(1, "south")]).unwrap();
    check(&mut query, json!([{"id": 1.0}, {"id": "1"}, {}]), json!([{"site": "south", "zone": 2}]));
}

#[test]
fn a_query_may_read_its_one_stream_through_others() {
    let sql = "WITH big AS (SELECT a, b FROM readings WHERE a > 1) SELECT a AS v FROM big UNION ALL SELECT b FROM big";
    check(&mut Query::new(sql).unwrap(), json!([{"a": 1, "b": 9}, {"a": 2, "b": 3}]), json!([{"v": 2}, {"v": 3}]));
    assert_fails(Query::new("SELECT v FROM one UNION ALL SELECT v FROM other").map(drop), "a Query has one stream");
}

#[test]
fn a_handle_works_from_another_thread_and_outlives_a_swap() {
    let mut query = Query::new(LEFT_JOIN).unwrap();
    let meta = query.register_table("meta", [site(1, "old")]).unwrap();
    query.register_table("meta", [site(2, "new"), site(3, "gone")]).unwrap();
    let writer = std::thread::spawn(move || {
        meta.upsert(site(4, "added")).unwrap();
        meta.delete(json!({"id": 3})).unwrap();
        assert_fails(meta.replace([site(1, "half"), json!({"site": "keyless"})]), "`id`");
    });
    writer.join().unwrap();
    let expected = json!([{"id": 1, "site": null}, site(2, "new"), {"id": 3, "site": null}, site(4, "added")]);
    let reader = move || check(&mut query, json!([{"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}]), expected);
    std::thread::spawn(reader).join().unwrap();
}

#[test]
fn a_key_of_its_own_lets_a_row_match_several() {
    let mut query = Query::new("SELECT m.id FROM stream JOIN meta m ON site = m.site").unwrap();
    let meta = query.register_table_with_key("meta", &["id"], [site(9, "west")]).unwrap();
    meta.replace([site(1, "north"), site(2, "north")]).unwrap();
    check(&mut query, json!([{"site": "north"}, {"site": "west"}]), json!([{"id": 1}, {"id": 2}]));
}

#[test]
fn a_lookup_that_fails_is_no_miss() {
    let lookup = |key: &Row| -> Result<Vec<Row>, BoxError> {
        match key["id"].as_u64().expect("a null key is not looked up") {
            1 => Ok(vec![serde_json::from_value(site(1, "north"))?]),
            2 => Ok(Vec::new()),
            _ => Err("the database is down".into()),
        }
    };
    let mut query = Query::builder().lookup("meta", lookup).compile(LEFT_JOIN).unwrap();
    assert_fails(query.push(json!({"id": 3})), "the lookup in `meta` failed: the database is down");
    let expected = json!([site(1, "north"), {"id": 2, "site": null}, {"id": null, "site": null}]);
    check(&mut query, json!([{"id": 1}, {"id": 2}, {}]), expected);
    assert_fails(query.table("meta").unwrap().upsert(site(2, "south")), "those of a Lookup");
}

#[test]
fn windows_close_as_time_passes_or_on_a_flush() {
    let sql =
        "SELECT m.site, sum(v) AS total FROM stream JOIN meta m ON id = m.id GROUP BY m.site, TumblingWindow('5s')";
    let mut query = Query::builder().table("meta", [site(1, "north")]).compile(sql).unwrap();
    let (sender, results) = mpsc::channel();
    query.on_result(move |row| sender.send(row["total"].as_f64().unwrap()).unwrap());
    for (second, v) in [(101, 1), (104, 2), (105, 4)] {
        assert!(query.push_at(json!({"id": 1, "v": v}), at(second)).unwrap().is_empty());
    }
    assert_eq!(query.deadline(), Some(at(110)));
    query.advance_to(at(109)).unwrap();
    assert_eq!(results.try_iter().collect::<Vec<_>>(), [3.0]);
    query.advance_to(at(110)).unwrap();
    query.push_at(json!({"id": 1, "v": 8}), at(200)).unwrap();
    query.flush().unwrap();
    query.flush().unwrap();
    assert_eq!(results.try_iter().collect::<Vec<_>>(), [4.0, 8.0]);
}

#[test]
fn a_flush_releases_the_rows_that_wait_for_the_watermark() {
    for window in ["TumblingWindow('10s')", "SessionWindow('4s')"] {
        let with = "WITH (TIMESTAMP='ts', TIMEUNIT='ss', MAXOUTOFORDERNESS='1m')";
        let mut query = Query::new(&format!("SELECT collect(ts) AS all FROM stream GROUP BY {window} {with}")).unwrap();
        check(&mut query, json!([{"ts": 3}, {"ts": 15}, {"ts": 1}]), json!([]));
        assert_eq!(json!(query.flush().unwrap()), json!([{"all": [1, 3]}, {"all": [15]}]));
        check(&mut query, json!([{"ts": 31}]), json!([]));
        assert_eq!(json!(query.flush().unwrap()), json!([{"all": [31]}]));
    }
}

#[test]
fn a_window_that_closes_during_a_failing_push_is_not_lost() {
    let mut query = Query::new("SELECT max(v) AS high FROM stream WHERE v > 0 GROUP BY TUMBLINGWINDOW(ss, 1)").unwrap();
    query.push_at(json!({"v": 1}), at(0)).unwrap();
    assert_fails(query.push_at(json!({"v": [1]}), at(1)), "array");
    assert_eq!(json!(query.advance_to(at(1)).unwrap()), json!([{"high": 1}]));
}

#[test]
fn state_past_its_limit_ends_the_query() {
    let builder = Query::builder().limit("state_bytes", 2000);
    let mut query = builder.compile("SELECT collect(v) FROM stream GROUP BY CountingWindow(1000)").unwrap();
    assert_fails((0..999).try_for_each(|v| query.push(json!({"v": v})).map(drop)), "limits.state_bytes");
    assert_fails(query.flush(), "the query has stopped");
}

#[test]
fn the_time_zone_places_dates() {
    let builder = Query::builder().time_zone("Asia/Tokyo");
    let mut query = builder.compile("SELECT format_time(ts, 'HH') AS hour FROM stream").unwrap();
    check(&mut query, json!([{"ts": 0}]), json!([{"hour": "09"}]));
}

#[test]
fn mistakes_are_named() {
    assert_fails(Query::new("SELECT a FROM"), "line 1, column 14");
    assert_fails(Query::new("CREATE STREAM s ()"), "exactly one SELECT");
    assert_fails(Query::new("SELECT * FROM stream JOIN table(meta) ON id = meta.id"), "write JOIN meta");
    assert_fails(Query::builder().limit("state", 1).compile(JOIN), "state_bytes");
    assert_fails(Query::builder().time_zone("Mars").compile(JOIN), "time zone");
    assert_fails(Query::new(JOIN).unwrap().table("m"), r#"its tables are ["meta"]"#);
    let crossed = Query::builder().table("meta", [site(1, "north")]).compile("SELECT * FROM stream CROSS JOIN meta");
    assert_fails(crossed, "no key is known");

    let mut query = Query::builder().limit("json_depth", 2).compile("SELECT * FROM stream WHERE a = nil").unwrap();
    assert!(query.warnings()[0].contains("IS NULL"));
    assert_fails(query.push([1]), "not [1]");
    assert_fails(query.push(json!({"a": [[[1]]]})), "limits.json_depth");
    assert_fails(query.push_at(json!({}), at(1 << 50)), "1970 to 9999");
}

#[test]
fn a_counter_is_followed_through_windows_and_only_its_changes_are_sent() {
    let sql = "SELECT increase(c, 100) AS made FROM s GROUP BY TUMBLINGWINDOW(ss, 10) EMIT ON CHANGE OF made";
    let mut query = Query::new(sql).unwrap();
    let mut results = Vec::new();
    for (second, count) in [(1, 90), (2, 97), (11, 4), (21, 5)] {
        results.extend(query.push_at(json!({"c": count}), at(second)).unwrap());
    }
    results.extend(query.advance_to(at(60)).unwrap());
    assert_eq!(json!(results), json!([{"made": 7}, {"made": 1}, {"made": 0}]));
}
