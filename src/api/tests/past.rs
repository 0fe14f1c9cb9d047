//! Queries over history.

use std::time::Duration;

use brooklet_core::settings::Limits;
use futures_util::StreamExt;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

const MINUTE: i64 = 60_000;

/// Lets the clock run to `minutes` after the start.
pub async fn wait_until(gateway: &Gateway, minutes: i64) {
    let left = START + minutes * MINUTE - gateway.engine.settings().clock.now();
    pass(Duration::from_millis(left.try_into().unwrap())).await;
}

/// Two meters that report in each of the minutes 1 to 6: `a` counts in tens, and `b` in ones. It ends at minute 10.
async fn meters() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="meters/+")"#).await;
    gateway.rule("high", "SELECT id, v FROM readings WHERE v > 30", mqtt("high"), json!({})).await;
    for minute in 1..=6 {
        wait_until(&gateway, minute).await;
        gateway.publish("meters/a", [json!({"id": "a", "v": 10 * minute})]).await;
        gateway.publish("meters/b", [json!({"id": "b", "v": minute})]).await;
    }
    wait_until(&gateway, 10).await;
    gateway
}

/// The values of the answer's rows, each row's in the order of its columns' names.
async fn values(gateway: &Gateway, sql: &str) -> Json {
    let answer = gateway.sql(sql).await;
    assert_eq!(answer["warnings"], Json::Null, "{sql}");
    values_of(&answer)
}

fn values_of(answer: &Json) -> Json {
    let row = |row: &Json| row.as_object().unwrap().values().cloned().collect::<Json>();
    answer["rows"].as_array().unwrap().iter().map(row).collect()
}

#[tokio::test(start_paused = true)]
async fn aggregates_order_and_limit_cover_the_whole_answer() {
    let gateway = meters().await;
    let cases = [
        ("SELECT count(*) AS n, sum(v) AS s FROM table(readings)", json!([[12, 231]])),
        ("SELECT count(*) AS n FROM table(readings) WHERE v > 99", json!([[0]])),
        ("SELECT id, max(v) AS m FROM table(readings) GROUP BY id HAVING m > 9", json!([["a", 60]])),
        ("SELECT v FROM table(readings) ORDER BY v DESC LIMIT 2", json!([[60], [50]])),
        ("SELECT v FROM table(readings) WHERE id = 'b' LIMIT 2", json!([[1], [2]])),
        ("SELECT DISTINCT meta(topic) AS t FROM table(readings)", json!([["meters/a"], ["meters/b"]])),
        ("SELECT v - lag(v) OVER (PARTITION BY id) AS d FROM table(readings) WHERE v = 60", json!([[10]])),
        ("SELECT id, increase(v) AS n FROM table(readings) GROUP BY id ORDER BY id", json!([["a", 50], ["b", 5]])),
        ("SELECT max(s) AS m FROM (SELECT sum(v) AS s FROM table(readings) GROUP BY id)", json!([[210]])),
        ("SELECT sum(v) AS s FROM results('high')", json!([[150]])),
        (
            "SELECT count(*) AS n FROM (SELECT v FROM table(readings) UNION ALL SELECT v FROM results('high'))",
            json!([[15]]),
        ),
    ];
    for (sql, expected) in cases {
        assert_eq!(values(&gateway, sql).await, expected, "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn windows_and_alerts_go_by_the_recorded_times() {
    let gateway = meters().await;
    let windows = "SELECT window_end() AS e, sum(v) AS s FROM table(readings) GROUP BY id, TUMBLINGWINDOW(mi, 5)";
    let busiest = values(&gateway, &format!("{windows} ORDER BY s DESC LIMIT 2")).await;
    assert_eq!(busiest, json!([[START + 10 * MINUTE, 110], [START + 5 * MINUTE, 100]]));

    let silence =
        "SELECT id, event_time() AS t FROM table(readings) WHERE id = 'a' ALERT BY id WHEN SILENT FOR 2 MINUTES";
    assert_eq!(values(&gateway, silence).await, json!([["raised", "a", START + 8 * MINUTE]]));

    // A view keeps the meaning that it has in a rule, where LIMIT is for each window.
    let top = "SELECT sum(v) AS s FROM readings GROUP BY id, TUMBLINGWINDOW(mi, 5) ORDER BY s DESC LIMIT 1";
    gateway.sql(&format!("CREATE VIEW top AS {top}")).await;
    assert_eq!(values(&gateway, "SELECT * FROM table(top)").await, json!([[100], [110]]));
    gateway.sql("CREATE VIEW total AS SELECT sum(v) AS s FROM table(readings)").await;
    assert_eq!(values(&gateway, "SELECT * FROM total").await, json!([[231]]));
}

#[tokio::test(start_paused = true)]
async fn a_period_or_a_condition_chooses_the_arrivals() {
    let gateway = meters().await;
    let sum = "SELECT sum(v) AS s FROM readings WHERE id = 'a'";
    let asked = gateway.ok("POST /sql", json!({"sql": sum, "since": "8m", "until": "00:04"})).await;
    assert_eq!(asked, json!({"rows": [{"s": 50}]}));
    for condition in [
        "event_time() >= now() - INTERVAL '8' MINUTE AND event_time() < '2030-01-01 00:04:00'",
        "event_time() BETWEEN tstamp() - 480000 AND tstamp() - 420000",
    ] {
        let sql = format!("SELECT sum(v) AS s FROM table(readings) WHERE id = 'a' AND {condition}");
        assert_eq!(values(&gateway, &sql).await, json!([[50]]), "{condition}");
    }

    let too_far = gateway.ok("POST /sql", json!({"sql": sum, "since": "7d"})).await;
    assert_eq!(values_of(&too_far), json!([[210]]));
    assert!(too_far["warnings"][0].as_str().unwrap().contains("reaches back only to 2030-01-01"), "{too_far}");
    let unreadable = gateway.refusal("POST /sql", json!({"sql": sum, "since": "a while"})).await;
    assert!(unreadable.starts_with("\"a while\" is not a time"), "{unreadable}");
}

#[tokio::test(start_paused = true)]
async fn a_condition_on_event_time_finds_the_rows_that_came_late() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="in", TIMESTAMP="ts")"#).await;
    gateway.rule("all", "SELECT * FROM readings", json!({"nop": {}}), json!({})).await;
    // In seconds. The reading of minute 2 comes an hour late.
    for (arrival, minute) in [(1, 1), (3, 3), (7, 7), (61, 61), (62, 2)] {
        wait_until(&gateway, arrival).await;
        gateway.publish("in", [json!({"ts": (START + minute * MINUTE) / 1000, "v": minute})]).await;
    }
    for condition in ["ts < '2030-01-01 00:05:00'", "event_time() < '2030-01-01 00:05'", "ts < 1893456300"] {
        let sql = format!("SELECT sum(v) AS s FROM table(readings) WHERE {condition}");
        assert_eq!(values(&gateway, &sql).await, json!([[6]]), "{condition}");
    }
    let windows = "SELECT collect(v) AS vs FROM table(readings) GROUP BY TUMBLINGWINDOW(mi, 5) HAVING count(*) > 0";
    assert_eq!(values(&gateway, windows).await, json!([[[1, 2, 3]], [[7]], [[61]]]));

    let as_a_rule = json!({"sql": windows, "options": {"lateTolerance": "1s"}});
    let events = gateway.http("POST /sql/live", as_a_rule).await.text;
    assert!(events.contains(r#"{"vs":[1,3]}"#) && events.contains("leaves out 1 row that came too late"), "{events}");
}

#[tokio::test(start_paused = true)]
async fn history_joins_tables_files_and_other_histories() {
    let gateway = meters().await;
    std::fs::write(gateway.path("sites.json"), r#"[{"id": "b", "site": "north"}]"#).unwrap();
    gateway
        .sql(
            r#"CREATE TABLE sites () WITH (TYPE="file", DATASOURCE="sites.json");
               CREATE TABLE prices (id string, price bigint) WITH (TYPE="memory", KEY="id");
               INSERT INTO prices VALUES ('a', 2)"#,
        )
        .await;
    let cost = "SELECT sum(r.v * p.price) AS c FROM table(readings) r JOIN prices p ON r.id = p.id";
    assert_eq!(values(&gateway, cost).await, json!([[420]]));
    let by_site = "SELECT count(*) AS n, s.site FROM table(readings) r JOIN sites s ON r.id = s.id GROUP BY s.site";
    assert_eq!(values(&gateway, by_site).await, json!([[6, "north"]]));
    let beside = "SELECT sum(r.v) AS s FROM results('high') h JOIN table(readings) r WITHIN 1s \
                  ON h.id = r.id";
    assert_eq!(values(&gateway, beside).await, json!([[150]]));

    gateway.sql("INSERT INTO prices SELECT id, max(v) AS price FROM table(readings) GROUP BY id").await;
    assert_eq!(values(&gateway, "SELECT * FROM prices ORDER BY id").await, json!([["a", 60], ["b", 6]]));
}

#[tokio::test(start_paused = true)]
async fn a_memory_stream_and_a_queue_have_what_rules_sent_them() {
    let gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM input () WITH (DATASOURCE="in");
               CREATE STREAM odd () WITH (TYPE="memory", DATASOURCE="parity/1");
               CREATE STREAM doubled () WITH (TYPE="memory", DATASOURCE="doubled");
               CREATE STREAM stored () WITH (TYPE="queue")"#,
        )
        .await;
    gateway.rule("split", "SELECT n, n % 2 AS p FROM input", memory("parity/{{.p}}"), json!({})).await;
    gateway.rule("double", "SELECT 2 * n AS n FROM input", memory("doubled"), json!({})).await;
    gateway.rule("store", "SELECT n FROM input", json!({"queue": {"queue": "stored"}}), json!({})).await;
    gateway.publish("in", numbered(0..4)).await;
    wait_until(&gateway, 1).await;
    gateway.publish("in", numbered(4..6)).await;
    wait_until(&gateway, 2).await;

    let odd = values(&gateway, "SELECT sum(n) AS s, meta(topic) AS t FROM table(odd)").await;
    assert_eq!(odd, json!([[9, "parity/1"]]));
    assert_eq!(values(&gateway, "SELECT sum(n) AS s FROM table(doubled)").await, json!([[30]]));
    let by_minute = "SELECT sum(n) AS s FROM table(stored) GROUP BY TUMBLINGWINDOW(mi, 1) HAVING s > 0";
    assert_eq!(values(&gateway, by_minute).await, json!([[6], [9]]));
    let recent = gateway.ok("POST /sql", json!({"sql": "SELECT n FROM stored", "since": "90s"})).await;
    assert_eq!(values_of(&recent), json!([[4], [5]]));
}

#[tokio::test(start_paused = true)]
async fn a_memory_stream_has_what_was_published_on_it_too() {
    let mut gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM input () WITH (DATASOURCE="in");
               CREATE STREAM mixed () WITH (TYPE="memory", DATASOURCE="mixed")"#,
        )
        .await;
    gateway.rule("feed", "SELECT n FROM input", memory("mixed"), json!({})).await;
    for id in ["reader", "other"] {
        gateway.rule(id, "SELECT n FROM mixed", mqtt(id), json!({})).await;
    }
    gateway.publish("in", numbered(1..3)).await;
    wait_until(&gateway, 1).await;
    gateway.sql("INSERT INTO mixed (n) VALUES (10)").await;
    wait_until(&gateway, 2).await;
    gateway.restart().await;
    gateway.publish("in", numbered(3..4)).await;
    wait_until(&gateway, 3).await;

    assert_eq!(values(&gateway, "SELECT n FROM table(mixed)").await, json!([[1], [2], [10], [3]]));
    assert_eq!(gateway.ok("POST /backtest", json!({})).await["rules"]["reader"]["before"], 4);
    let why = gateway.get("/rules/reader/results/why?key=10").await;
    assert_eq!(why["inputs"][0]["row"], json!({"n": 10}), "{why}");

    gateway.rule("total", "SELECT acc_sum(n) AS total FROM mixed", mqtt("total"), json!({"warmUp": "1h"})).await;
    gateway.sql("INSERT INTO mixed (n) VALUES (100)").await;
    wait_until(&gateway, 4).await;
    assert_eq!(gateway.take("total")[0]["total"].as_f64(), Some(116.0));

    gateway.ok("DELETE /history/streams/mixed", Json::Null).await;
    assert_eq!(values(&gateway, "SELECT n FROM table(mixed)").await, json!([[1], [2], [3]]));
}

#[tokio::test(start_paused = true)]
async fn an_answer_says_what_it_lacks() {
    let gateway = meters().await;
    gateway.send("meters/a", &["{broken".to_owned()], false).await;
    settle().await;
    gateway.post("/rules/high/stop").await;
    wait_until(&gateway, 20).await;
    let answer = gateway.sql("SELECT count(*) AS n FROM table(readings)").await;
    assert_eq!(values_of(&answer), json!([[12]]));
    let warnings = answer["warnings"].to_string();
    for said in ["no rule was reading it", "a row failed: ", "leaves out 1 row that failed"] {
        assert!(warnings.contains(said), "{warnings}");
    }

    gateway.sql(r#"CREATE TABLE t () WITH (TYPE="memory", KEY="id")"#).await;
    let refusals = [
        (json!({"sql": "SELECT * FROM results('hihg')"}), "did you mean `high`?"),
        (json!({"sql": "SELECT * FROM t", "since": "1h"}), "`since` and `until` do not apply"),
        (json!({"sql": "SELECT * FROM readings", "since": "1m", "until": "2m"}), "is not before `until`"),
        (json!({"sql": "SELECT * FROM table(readings)", "options": {"qos": 1}}), "has no option `qos`"),
    ];
    for (body, cause) in refusals {
        let refusal = gateway.refusal("POST /sql/live", body).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn history_is_exported_with_its_times_and_topics() {
    let gateway = meters().await;
    let file = gateway.http("GET /streams/readings/export?since=7d&until=00:02", Json::Null).await;
    let expected = "\u{feff}_time,_topic,id,v\r\n2030-01-01T00:01:00Z,meters/a,a,10\r\n\
                    2030-01-01T00:01:00.001Z,meters/b,b,1\r\n";
    assert_eq!(file.text, expected);
    assert_eq!(file.headers["brooklet-rows"], "2");
    assert!(file.headers["brooklet-warnings"].to_str().unwrap().contains("reaches+back+only"));

    let results = gateway.get("/rules/high/export?format=json&since=00:06").await;
    assert_eq!(results, json!([{"_time": "2030-01-01T00:06:00Z", "id": "a", "v": 60}]));
    let answer = gateway.get("/sql/export?format=json&sql=SELECT+max(v)+AS+m+FROM+table(readings)").await;
    assert_eq!(answer, json!([{"m": 60}]));
}

#[tokio::test(start_paused = true)]
async fn a_long_answer_is_streamed_and_ends_when_its_reader_goes() {
    let gateway = Gateway::with_limits(Limits { query_rows: 100, watchers: 1, ..Limits::default() }).await;
    gateway.sql(r#"CREATE STREAM input () WITH (DATASOURCE="in")"#).await;
    gateway.rule("count", "SELECT n FROM input WHERE n < 0", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..2000)).await;
    let all = json!({"sql": "SELECT n FROM table(input)"});
    assert!(gateway.refusal("POST /sql", all.clone()).await.contains("limits.query_rows (100)"));

    // Far more than a watcher's buffer holds, so the query waits for its reader.
    let wide = json!({"sql": "SELECT repeat('x', 20000) AS x FROM table(input)"});
    let mut events = gateway.respond("POST /sql/live", wide).await.into_body().into_data_stream();
    assert!(events.next().await.unwrap().unwrap().starts_with(b"event: ready\n"));
    events.next().await.unwrap().unwrap();
    drop(events);
    // The virtual clock stands still for as long as the query runs.
    settle().await;
    let events = gateway.http("POST /sql/live", all).await.text;
    assert_eq!(events.matches("data: {\"n\":").count(), 2000);
    assert!(events.ends_with("event: end\ndata: {}\n\n"), "{}", &events[events.len() - 100..]);
}

/// Three days of readings, in several blocks. One of the first day comes among those of the third.
#[tokio::test(start_paused = true)]
async fn a_condition_on_time_passes_over_blocks_and_misses_no_row() {
    const DAY: i64 = 1440 * MINUTE;
    const ROWS_OF_A_DAY: i64 = 8192;
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="in", TIMESTAMP="iso")"#).await;
    gateway.rule("none", "SELECT * FROM readings WHERE ms < 0", mqtt("out"), json!({})).await;
    let mut times = Vec::new();
    for day in 0..3 {
        let time_of = |n: i64| START - 3 * DAY + n * 10_250 + if day == 2 && n == 4000 { 0 } else { day * DAY };
        let reading = |time: i64| {
            let iso = jiff::Timestamp::from_millisecond(time).unwrap().to_string();
            json!({"ms": time, "seconds": time as f64 / 1000.0, "iso": iso, "day": day})
        };
        times.extend((0..ROWS_OF_A_DAY).map(time_of));
        gateway.publish("in", (0..ROWS_OF_A_DAY).map(time_of).map(reading)).await;
        pass(Duration::from_secs(70)).await;
    }

    let since = START - 3 * DAY + 11 * 60 * MINUTE;
    let until = since + 60 * MINUTE;
    let expected = times.iter().filter(|time| (since..until).contains(*time)).count();
    let conditions = [
        format!("ms >= {since} AND ms < {until}"),
        format!("seconds >= {} AND seconds < {}", since / 1000, until / 1000),
        "iso >= '2029-12-29 11:00' AND iso < '2029-12-29 12:00'".to_owned(),
    ];
    for condition in conditions {
        // The first term fails on each row of the second day that is read.
        let sql = format!("SELECT count(*) AS n FROM table(readings) WHERE 1 / (day - 1) != 0 AND {condition}");
        let answer = gateway.sql(&sql).await;
        assert_eq!(values_of(&answer), json!([[expected]]), "{condition}");
        let warnings = answer["warnings"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let mut failed = warnings.filter_map(|it| it.strip_prefix("the answer leaves out ")?.split(' ').next());
        let read_in_vain: i64 = failed.next().map_or(0, |count| count.parse().unwrap());
        assert!(read_in_vain < ROWS_OF_A_DAY * 3 / 4, "{condition}: {answer}");
    }
}
