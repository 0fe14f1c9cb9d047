//! The rules in the stored folders, and what each gives once it carries on.
//!
//! | stream | before the folder was stored | afterwards |
//! |---|---|---|
//! | `a`, as `k v ts` | `p 1 1000`, `q 2 2000`, `p 3 3000` | `p 5 4000`, `z 0 60000` |
//! | `b`, as `k w ts` | `p 10 1500` | `q 20 2500`, `y 0 60000` |

use serde_json::{Value as Json, json};

pub const DEFINITIONS: &str = r#"
    CREATE STREAM a () WITH (DATASOURCE="a", TIMESTAMP="ts");
    CREATE STREAM b () WITH (DATASOURCE="b", TIMESTAMP="ts");
    CREATE STREAM typed (k STRING, v BIGINT, ts BIGINT) WITH (DATASOURCE="a", TIMESTAMP="ts");
    CREATE STREAM hourly () WITH (DATASOURCE="a", EXTRA='{"interval": "1h"}');
    CREATE STREAM jobs () WITH (TYPE="queue");
    CREATE TABLE limits () WITH (TYPE="mqtt", DATASOURCE="limits", RETAIN_SIZE="5");
    CREATE TABLE sites () WITH (TYPE="memory", KEY="k");
    CREATE TABLE latest () WITH (TYPE="memory", KEY="k");
    CREATE MUTABLE STREAM tanks (id int64, level float64) PRIMARY KEY id;
    CREATE MUTABLE STREAM parts (id int64, name string, INDEX by_name (name)) PRIMARY KEY id SETTINGS storage = 'disk';
    CREATE LINK current TO parts;
    CREATE DICTIONARY names (k string, name string) PRIMARY KEY k SOURCE(FILE(PATH 'names.json')) LAYOUT(HASHED);
    INSERT INTO sites (k, town) VALUES ('p', 'Oslo'), ('q', 'Lima');
    INSERT INTO tanks VALUES (7, 0.5);
    INSERT INTO parts VALUES (1, 'valve'), (2, 'pump')"#;

pub struct Rule {
    pub id: &'static str,
    pub is_event_time: bool,
    pub sql: &'static str,
    /// The last lines of its output.
    pub results: &'static [&'static str],
}

const fn by_arrival(id: &'static str, sql: &'static str, results: &'static [&'static str]) -> Rule {
    Rule { id, is_event_time: false, sql, results }
}

const fn by_event_time(id: &'static str, sql: &'static str, results: &'static [&'static str]) -> Rule {
    Rule { id, is_event_time: true, sql, results }
}

pub const RULES: &[Rule] = &[
    by_event_time(
        "tumbling",
        "SELECT count(*) AS n, sum(v) AS s, avg(v) AS m, min(v) AS lo, max(v) AS hi, median(v) AS md, vars(v) AS vr, \
         collect(v) AS vs, last_value(v, true) AS l FROM a WHERE k = 'p' GROUP BY k, TUMBLINGWINDOW(ss, 10)",
        &[r#"{"hi":5,"l":5,"lo":1,"m":3,"md":3,"n":3,"s":9,"vr":4,"vs":[1,3,5]}"#],
    ),
    by_event_time(
        "aggregates_out_of_order",
        "SELECT min(v) + 0, top - total AS gap, max(v) AS top, sum(v) AS total FROM typed WHERE v > 0 \
         GROUP BY TUMBLINGWINDOW(ss, 10) HAVING count(*) > 3",
        &[r#"{"gap":-6,"kuiper_field_0":1,"top":5,"total":11}"#],
    ),
    by_event_time(
        "hopping",
        "SELECT sum(v) AS s, percentile_cont(v, 0.5) AS md, window_end() AS e FROM a WHERE v > 0 \
         GROUP BY HOPPINGWINDOW(ss, 4, 1) HAVING e = 5000",
        &[r#"{"e":5000,"md":2.5,"s":11}"#],
    ),
    by_event_time(
        "sliding",
        "SELECT sum(v) AS s FROM a GROUP BY SLIDINGWINDOW(ss, 10) OVER (PARTITION BY k) HAVING s > 4",
        &[r#"{"s":9}"#],
    ),
    by_event_time(
        "session",
        "SELECT merge_agg(*) AS last, cardinality(deduplicate(k, true)) AS keys FROM a GROUP BY SESSIONWINDOW(ss, 50, 5)",
        &[r#"{"keys":2,"last":{"k":"p","ts":4000,"v":5}}"#],
    ),
    by_arrival("count", "SELECT collect(v) AS vs FROM a GROUP BY COUNTWINDOW(5)", &[r#"{"vs":[1,2,3,5,0]}"#]),
    by_arrival("state", "SELECT sum(v) AS s FROM a GROUP BY STATEWINDOW(v = 2, v = 5)", &[r#"{"s":10}"#]),
    by_arrival(
        "kept_rows",
        "SELECT upper(k) AS name, lag(v) AS before, acc_sum(v) AS total, dict_get('sites', 'town', k) AS town FROM a \
         WHERE name = 'P' AND town = 'Oslo' GROUP BY COUNTWINDOW(4)",
        &[
            r#"{"name":"P","total":1,"town":"Oslo"}"#,
            r#"{"before":2,"name":"P","total":6,"town":"Oslo"}"#,
            r#"{"before":3,"name":"P","total":11,"town":"Oslo"}"#,
        ],
    ),
    by_arrival(
        "calls",
        "SELECT acc_count(v) + 0, lag(v, 3) AS third, acc_sum(third) AS thirds, lag(v, 3) AS again, \
         acc_max(v) OVER (PARTITION BY k) AS top, had_changed(true, k) AS moved FROM a",
        &[
            r#"{"again":1,"kuiper_field_0":4,"moved":false,"third":1,"thirds":1,"top":5}"#,
            r#"{"again":2,"kuiper_field_0":5,"moved":true,"third":2,"thirds":3,"top":0}"#,
        ],
    ),
    by_arrival(
        "calls_around_a_join",
        "SELECT lag(s.town, 2) AS town, acc_sum(v) AS total FROM a JOIN sites s ON a.k = s.k",
        &[r#"{"total":11,"town":"Lima"}"#, r#"{"total":11,"town":"Oslo"}"#],
    ),
    by_arrival("changed", "SELECT changed_cols('', true, k, v) FROM a", &[r#"{"v":5}"#, r#"{"k":"z","v":0}"#]),
    by_arrival("hits", "SELECT v FROM a WHERE last_hit_count() < 4 AND v != 5", &[r#"{"v":0}"#]),
    by_arrival(
        "window_hits",
        "SELECT sum(v) AS s FROM a GROUP BY COUNTWINDOW(1) HAVING last_agg_hit_count() < 3 OR s = 0",
        &[r#"{"s":0}"#],
    ),
    by_event_time(
        "window_join",
        "SELECT a.v, b.w, lag(a.v) AS before FROM a JOIN b ON a.k = b.k WHERE a.v > 1 GROUP BY TUMBLINGWINDOW(ss, 10)",
        &[r#"{"before":1,"v":2,"w":20}"#, r#"{"before":2,"v":3,"w":10}"#, r#"{"before":3,"v":5,"w":10}"#],
    ),
    by_arrival(
        "interval_join",
        "SELECT a.v, b.w FROM a JOIN b ON a.k = b.k AND a.k = 'q' WITHIN 5s",
        &[r#"{"v":2,"w":20}"#],
    ),
    by_event_time(
        "interval_join_in_a_window",
        "SELECT count(*) AS n, sum(b.w) AS w FROM a JOIN b ON a.k = b.k WITHIN 5s GROUP BY TUMBLINGWINDOW(ss, 10) \
         HAVING n > 0",
        &[r#"{"n":4,"w":50}"#],
    ),
    by_event_time(
        "asof_join",
        "SELECT a.v, b.w FROM a ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts WHERE a.v = 5",
        &[r#"{"v":5,"w":10}"#],
    ),
    by_arrival("scan_table", "SELECT v, top FROM a JOIN limits ON a.k = limits.k", &[r#"{"top":9,"v":5}"#]),
    by_arrival(
        "threshold_alert",
        "SELECT k, v FROM a ALERT WHEN v > 1 FOR 3 ROWS",
        &[r#"{"alert":"raised","k":"p","v":5}"#, r#"{"alert":"cleared","k":"z","v":0}"#],
    ),
    by_event_time(
        "silence_alert",
        "SELECT k, acc_sum(v) AS total FROM a ALERT BY k WHEN SILENT FOR 30s",
        &[r#"{"alert":"raised","k":"q","total":3}"#, r#"{"alert":"raised","k":"p","total":11}"#],
    ),
    by_arrival(
        "waiting",
        "SELECT acc_sum(a.v) AS total, n.name FROM a JOIN names n ON a.k = n.k",
        &[r#"{"name":"press","total":1}"#, r#"{"name":"press","total":6}"#, r#"{"name":"press","total":11}"#],
    ),
    by_arrival("by_the_clock", "SELECT sum(v) AS s FROM a GROUP BY TUMBLINGWINDOW(dd, 1) HAVING s > 0", &[]),
    by_arrival("delayed", "SELECT delay(3600000, lag(v)) AS before FROM a WHERE v = 2", &[]),
    by_arrival("sampled", "SELECT v FROM hourly", &[]),
];

/// What has come due since the folders were stored, and so is sent at the start.
pub const EARLY_RESULTS: [(&str, &[&str]); 3] =
    [("by_the_clock", &[r#"{"s":6}"#]), ("delayed", &[r#"{"before":1}"#]), ("sampled", &[r#"{"v":3}"#])];

pub const GRAPH_RESULT: &str = r#"{"s":6}"#;

/// A function's state, and then a window's.
pub fn graph(sink: &Json) -> Json {
    let operator = |kind: &str, props: Json| json!({"type": "operator", "nodeType": kind, "props": props});
    json!({
        "nodes": {
            "in": {"type": "source", "nodeType": "mqtt", "props": {"sourceName": "a", "sourceType": "stream"}},
            "lag": operator("function", json!({"expr": "lag(v) AS before"})),
            "four": operator("window", json!({"type": "countwindow", "size": 4})),
            "sum": operator("pick", json!({"fields": ["sum(before) AS s"]})),
            "out": {"type": "sink", "nodeType": "file", "props": sink},
        },
        "topo": {"sources": ["in"], "edges": {"in": ["lag"], "lag": ["four"], "four": ["sum"], "sum": ["out"]}},
    })
}
