//! Dictionaries in rules and statements. Their source is a file, which is down while it is missing.

use std::time::Duration;

use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, pass, settle};

const DEMO: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#;
const PARTS: &str = "id,name,size\n1,valve,2.5\n2,pump,10\n3,fan,\n";
const SECOND: Duration = Duration::from_secs(1);

fn parts(rest: &str) -> String {
    format!(
        "CREATE OR REPLACE DICTIONARY parts (id uint64, name string DEFAULT 'unknown', size float) PRIMARY KEY id
         SOURCE(FILE(PATH 'parts.csv' FORMAT 'CSVWithNames')) {rest}"
    )
}

async fn gateway_with(layout: &str) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(&format!("{DEMO}; {}", parts(layout))).await;
    gateway
}

async fn mend(gateway: &Gateway) {
    std::fs::write(gateway.path("parts.csv"), PARTS).unwrap();
    pass(3 * SECOND).await;
}

fn readings(numbers: std::ops::Range<i64>) -> impl Iterator<Item = Json> {
    numbers.map(|n| json!({"n": n, "part": n % 5}))
}

/// Runs each statement, and each `SELECT` from `demo` as a rule over the parts 2 and 9.
async fn check(gateway: &Gateway, statements: &[&str], expected: Expect) {
    let mut transcript = String::new();
    for sql in statements {
        let is_rule = sql.contains("FROM demo");
        let answer = match is_rule {
            true => gateway.http("PUT /rules/r", json!({"sql": sql, "actions": [mqtt("out")]})).await,
            false => gateway.http("POST /sql", json!({"sql": sql})).await,
        };
        let reply = answer.json();
        transcript += &if is_rule && answer.status < 300 {
            gateway.publish("in", [json!({"part": 2, "size": 10}), json!({"part": 9})]).await;
            gateway.ok("DELETE /rules/r", Json::Null).await;
            Json::from(gateway.take("out")).to_string()
        } else if answer.status >= 300 {
            format!("refused: {}", reply["message"].as_str().unwrap().lines().next().unwrap())
        } else {
            reply["message"].as_str().map_or_else(|| reply["rows"].to_string(), str::to_owned)
        };
        transcript.push('\n');
    }
    expected.assert_eq(&transcript.replace(gateway.path("").to_str().unwrap(), ""));
}

#[tokio::test(start_paused = true)]
async fn an_outage_with_restarts_in_it_changes_no_result() {
    let queries = [
        "SELECT n, p.name FROM demo JOIN X p ON part = p.id",
        "SELECT n, p.name, q.name AS other FROM demo LEFT JOIN X p ON part = p.id JOIN X q ON n = q.id",
        "SELECT n, p.name FROM demo JOIN X p ON part = p.id AND p.size = 10",
        "SELECT n, lag(n) AS before, dict_get_or_null('X', 'name', lag(part)) AS name FROM demo",
        "SELECT p.name, sum(n) AS total FROM demo JOIN X p ON part = p.id GROUP BY p.name, COUNTWINDOW(7)",
        "SELECT p.name, count(*) AS c FROM demo JOIN X p ON part = p.id GROUP BY p.name, TUMBLINGWINDOW(ss, 2)",
        "SELECT dict_get_or_null('X', 'name', max(n) % 5) AS name, sum(n) AS total FROM demo GROUP BY COUNTWINDOW(4)",
        "SELECT dict_get_or_null('X', 'name', part) AS name, sum(n) AS t FROM demo GROUP BY part, TUMBLINGWINDOW(ss, 2)",
    ];
    for layout in ["LAYOUT(DIRECT())", "LAYOUT(HASHED())", "LAYOUT(CACHE(SIZE_IN_CELLS 2)) LIFETIME(1)"] {
        let mut gateway = gateway_with(layout).await;
        gateway
            .sql(
                r#"CREATE TABLE local (id bigint, name string, size float) WITH (TYPE="memory", KEY="id");
                   INSERT INTO local VALUES (1, 'valve', 2.5), (2, 'pump', 10), (3, 'fan', null)"#,
            )
            .await;
        for (number, sql) in queries.iter().enumerate() {
            for table in ["local", "parts"] {
                let id = format!("{table}{number}");
                gateway.rule(&id, &sql.replace('X', table), mqtt(&id), Json::Null).await;
            }
        }
        for round in 0..8 {
            gateway.publish("in", readings(round * 10..round * 10 + 10)).await;
            pass(SECOND * 7 / 10).await;
            match round {
                2 | 4 => gateway.restart().await,
                5 => mend(&gateway).await,
                _ => {}
            }
        }
        pass(5 * SECOND).await;
        for (number, sql) in queries.iter().enumerate() {
            let expected = gateway.take(&format!("local{number}"));
            assert!(!expected.is_empty());
            assert_eq!(gateway.take(&format!("parts{number}")), expected, "{layout}: {sql}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_rule_says_why_holds_nobody_up_and_can_be_changed() {
    let gateway = gateway_with("LAYOUT(DIRECT)").await;
    let small = json!({"bufferLength": 4});
    gateway.rule("join", "SELECT n FROM demo JOIN parts p ON part = p.id", mqtt("out"), small.clone()).await;
    gateway.rule("alarm", "SELECT n FROM demo", mqtt("alarm"), small.clone()).await;
    for burst in 0..30 {
        gateway.publish("in", readings(burst * 100..burst * 100 + 100)).await;
    }
    assert_eq!((gateway.take("alarm").len(), gateway.take("out").len()), (3000, 0));
    let status = gateway.status("join").await;
    let message = status["message"].as_str().unwrap();
    assert!(message.starts_with("waiting for `parts`: cannot read its source: ") && message.contains("No such file"));
    assert!(status["status"] == "running" && status["spilledInputBatches"].as_u64() > Some(0), "{status}");

    let before = tokio::time::Instant::now();
    gateway.post("/rules/join/stop").await;
    gateway.post("/rules/join/start").await;
    settle().await;
    gateway.rule("join", "SELECT n, name FROM demo LEFT JOIN parts p ON part = p.id", mqtt("out"), small).await;
    assert!(before.elapsed() < SECOND / 10);

    mend(&gateway).await;
    let out = gateway.take("out");
    assert_eq!(out.iter().map(|row| row["n"].as_i64().unwrap()).collect::<Vec<_>>(), Vec::from_iter(0..3000));
    assert_eq!((&out[1]["name"], &gateway.status("join").await["message"]), (&json!("valve"), &json!("")));
}

#[tokio::test(start_paused = true)]
async fn a_new_definition_reaches_a_waiting_rule() {
    let gateway = gateway_with("LAYOUT(HASHED())").await;
    gateway.rule("join", "SELECT n, name FROM demo JOIN parts p ON part = p.id", mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(1..2)).await;
    gateway.sql(&parts("LAYOUT(DIRECT()) SETTINGS(on_outage = 'fail')")).await;
    settle().await;
    assert_eq!(gateway.get("/rules/join/errors").await["total"], 1);

    gateway.sql(&parts("LAYOUT(DIRECT())")).await;
    gateway.publish("in", readings(2..3)).await;
    std::fs::write(gateway.path("other.csv"), "2,blower").unwrap();
    let other = "(id int32, name string) PRIMARY KEY id SOURCE(FILE(PATH 'other.csv' FORMAT 'CSV')) LAYOUT(FLAT())";
    gateway.sql(&format!("CREATE OR REPLACE DICTIONARY parts {other}")).await;
    settle().await;
    assert_eq!(gateway.take("out").pop(), Some(json!({"n": 2, "name": "blower"})));
    let refusal = gateway.refusal("POST /sql", json!({"sql": "DROP DICTIONARY parts"})).await;
    assert_eq!(refusal, "`parts` is used by running rules (join); stop them first");
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_feeds_its_own_table_still_goes_row_by_row() {
    let gateway = gateway_with("LAYOUT(DIRECT())").await;
    gateway.sql(r#"CREATE TABLE totals () WITH (TYPE="memory", KEY="name")"#).await;
    let sql = "SELECT p.name, coalesce(t.total, 0) + 1 AS total
               FROM demo JOIN parts p ON part = p.id LEFT JOIN totals t ON p.name = t.name";
    gateway.rule("count", sql, memory("totals"), Json::Null).await;
    gateway.publish("in", readings(0..50)).await;
    mend(&gateway).await;
    assert_eq!(gateway.sql("SELECT sum(total) AS n FROM totals").await["rows"], json!([{"n": 30}]));
}

#[tokio::test(start_paused = true)]
async fn a_mutable_cache_expires_or_refreshes_by_its_streams_ttl() {
    for (refreshes, expected) in [(false, ["valve", "valve", "valve", "tap"]), (true, ["valve", "valve", "tap", "tap"])]
    {
        let gateway = Gateway::start().await;
        let cache =
            "CREATE MUTABLE STREAM kept (id uint64, name string, size float) PRIMARY KEY id SETTINGS ttl_seconds=60";
        let layout = format!("LAYOUT(MUTABLE_CACHE(db 'default' stream 'kept' update_from_source {refreshes}))");
        let created = gateway.sql(&format!("{DEMO}; {cache}; {}", parts(&layout))).await;
        assert_eq!(created["message"], "Dictionary parts is created.");
        gateway.rule("join", "SELECT name FROM demo JOIN parts p ON part = p.id", mqtt("out"), Json::Null).await;
        mend(&gateway).await;
        for _ in expected {
            gateway.publish("in", readings(1..2)).await;
            assert_eq!(gateway.sql("SELECT id FROM kept").await["rows"], json!([{"id": 1}]));
            std::fs::write(gateway.path("parts.csv"), PARTS.replace("valve", "tap")).unwrap();
            pass(21 * SECOND).await;
        }
        assert_eq!(gateway.take("out"), expected.map(|name| json!({"name": name})));
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_leads_a_waiting_rule_away_from_a_source_that_is_down() {
    let gateway = gateway_with("LAYOUT(DIRECT())").await;
    gateway.sql("CREATE MUTABLE STREAM spare (id uint64, name string) PRIMARY KEY id; CREATE LINK now TO parts").await;
    gateway.rule("join", "SELECT dict_get('now', 'name', part) AS name FROM demo", mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(1..2)).await;
    gateway.sql("INSERT INTO spare VALUES (1, 'spare valve'); CREATE OR REPLACE LINK now TO spare").await;
    settle().await;
    assert_eq!(gateway.take("out"), [json!({"name": "spare valve"})]);
}

#[tokio::test(start_paused = true)]
async fn functions_read_a_dictionary() {
    let gateway = gateway_with("LAYOUT(HASHED())").await;
    mend(&gateway).await;
    let statements = [
        "SELECT dict_get('parts', 'name', part) AS a, dictGet('parts', 'size', part) AS b FROM demo",
        "SELECT dict_get_or_null('parts', 'name', part) AS a, dict_has('parts', part) AS b FROM demo",
        "SELECT dict_get_or_default('parts', 'name', part, part * 2) AS a FROM demo",
        "SELECT dict_get('parts', ('name', 'size'), (part + 1) - 1) AS a FROM demo",
        "SELECT part FROM demo WHERE dict_has('parts', part)",
        "SELECT part FROM demo WHERE dict_has('parts', part) = 0 AND NOT dict_has('parts', part)",
        "SELECT dict_get('parts', 'name', part) AS name FROM demo WHERE name != 'pump'",
        "SELECT dict_get('parts', 'name', dict_get('parts', 'size', part) / 10) AS a FROM demo",
        "SELECT CASE WHEN part = 9 THEN dict_get('parts', 'name', 9 / (part - 2)) ELSE '-' END AS a FROM demo",
        "SELECT p.name FROM demo JOIN parts p ON dict_get('parts', 'size', part) / 10 = p.id",
        "SELECT p.name FROM demo JOIN parts p ON p.size BETWEEN part AND 3",
        "CREATE DICTIONARY pairs (id int8, size float, name string) PRIMARY KEY id, size
         SOURCE(FILE(PATH 'parts.csv' FORMAT 'CSVWithNames')) LAYOUT(COMPLEX_KEY_DIRECT())",
        "SELECT dict_get('pairs', 'name', (part, size)) AS a FROM demo",
        "SELECT dict_get('pairs', 'name', part) FROM demo",
        "SELECT dict_get('prats', 'name', part) FROM demo",
        "SELECT dict_get('parts', 'nmae', part) FROM demo",
        "SELECT dict_get('parts', part) FROM demo",
        "SELECT * FROM demo CROSS JOIN pairs",
    ];
    check(&gateway, &statements, expect![[r#"
        [{"a":"pump","b":10},{"a":"unknown","b":0}]
        [{"a":"pump","b":1},{"b":0}]
        [{"a":"pump"},{"a":"18"}]
        [{"a":["pump",10]},{"a":["unknown",0]}]
        [{"part":2}]
        [{"part":9}]
        [{"name":"unknown"}]
        [{"a":"valve"},{"a":"unknown"}]
        [{"a":"-"},{"a":"unknown"}]
        [{"name":"valve"}]
        [{"name":"valve"}]
        Dictionary pairs is created.
        [{"a":"pump"},{"a":""}]
        refused: line 1, column 17: the key of `pairs` is (id, size); give a value for each, as a tuple
        refused: line 1, column 17: there is no dictionary, or table with a key, named `prats`; did you mean `parts`?
        refused: line 1, column 26: there is no column `nmae` in `parts`; did you mean `name`?
        refused: line 1, column 8: write it as dict_get('dictionary', 'column', key)
        refused: line 1, column 31: `pairs`: it is read by key, so the join's ON needs an equality with one of its columns
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn statements_query_reload_and_drop() {
    let gateway = gateway_with("LIFETIME(MIN 300 MAX 360) LAYOUT(CACHE(SIZE_IN_CELLS 100))").await;
    check(
        &gateway,
        &["SELECT * FROM parts WHERE id = 1"],
        expect![[r#"
        refused: `parts`: cannot read its source: parts.csv: No such file or directory (os error 2)
    "#]],
    )
    .await;
    mend(&gateway).await;
    let statements = [
        "SELECT * FROM parts WHERE id = 1",
        "SELECT name FROM parts WHERE id = 1",
        "SELECT count(*) AS n, max(size) AS most FROM parts",
        "SHOW DICTIONARIES",
        "SYSTEM RELOAD DICTIONARY parts",
        "SYSTEM RELOAD DICTIONARY prats",
        "SYSTEM RELOAD DICTIONARIES",
        "INSERT INTO parts VALUES (4, 'belt', 1)",
        r#"CREATE TABLE stock (id bigint, count bigint) WITH (TYPE="memory", KEY="id")"#,
        "INSERT INTO stock VALUES (2, 7)",
        "SELECT name, `count` FROM stock JOIN parts ON stock.id = parts.id",
        "CREATE DICTIONARY doubled (id int64, twice string) PRIMARY KEY id
         SOURCE(TIMEPLUS(QUERY 'SELECT id, `count` * 2 AS twice FROM stock')) LAYOUT(DIRECT())",
        "SELECT part, twice FROM demo JOIN doubled d ON part = d.id",
        "CREATE DICTIONARY counts (id int64, count int8) PRIMARY KEY id SOURCE(TIMEPLUS(STREAM 'stock')) LAYOUT(FLAT)",
        "INSERT INTO stock VALUES (3, 1)",
        "SELECT count(*) AS n FROM counts",
        "DESCRIBE counts",
        "DROP TABLE stock",
        "DROP TABLE counts",
        "DROP DICTIONARY counts",
        "DROP DICTIONARY IF EXISTS counts",
    ];
    check(&gateway, &statements, expect![[r#"
        [{"id":1,"name":"valve","size":2.5}]
        [{"name":"valve"}]
        [{"most":10,"n":3}]
        [{"error":null,"failures":1,"held":1,"hits":1,"last_success":1893456003000,"layout":"CACHE","longest_query_ms":0,"mean_query_ms":0,"misses":1,"name":"parts","queries":3,"source":"FILE","status":"up"}]
        Dictionary parts is reloaded.
        refused: Dictionary `prats` is not found; did you mean `parts`?
        Every dictionary is reloaded.
        refused: `parts` reads from dictionary; INSERT needs a memory stream or table, or a queue
        Table stock is created.
        null
        [{"count":7,"name":"pump"}]
        Dictionary doubled is created.
        [{"part":2,"twice":"14"}]
        Dictionary counts is created.
        null
        [{"n":2}]
        Fields
        --------------------------------------------------------------------------------
        id	bigint
        count	int8

        CREATE DICTIONARY counts (id int64, count int8) PRIMARY KEY id SOURCE(TIMEPLUS(STREAM 'stock')) LAYOUT(FLAT)

        refused: `stock` is used by the dictionary `counts`; drop that first
        refused: `counts` is a dictionary; use the statement or route for dictionaries
        Dictionary counts is dropped.
        Dictionary `counts` is not found
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn what_is_wrong_with_a_definition_is_said() {
    let gateway = gateway_with("LAYOUT(DIRECT())").await;
    let other = |rest: &str| format!("CREATE DICTIONARY d (id string) {rest}");
    let statements = [
        parts(""),
        parts("LAYOUT(HASHD())"),
        parts("LAYOUT(IP_TRIE)"),
        parts("LAYOUT(DIRECT()) LIFETIME(5)"),
        parts("LAYOUT(CACHE())"),
        parts("LAYOUT(CACHE(SIZE_IN_CELLS 0))"),
        parts("LAYOUT(CACHE(SIZE_IN_CELLS 5)) SETTINGS on_outgae = 'fail'"),
        parts("LAYOUT(CACHE(SIZE_IN_CELLS 5 SIZE 1))"),
        parts("LAYOUT(HASHED()) LIFETIME(MIN 5 MAX 1)"),
        parts("LAYOUT(HASHED()) LAYOUT(FLAT())"),
        parts("LAYOUT(HASHED()) RANGE(MIN a MAX b)"),
        parts("LAYOUT(DIRECT()) SETTINGS(on_outage = 'stale')"),
        parts("LAYOUT(HYBRID_HASH_CACHE(TTL 5 PATH '../store'))"),
        parts("LAYOUT(MUTABLE_CACHE(STREAM 'demo'))"),
        other("PRIMARY KEY di SOURCE(FILE(PATH 'a')) LAYOUT(FLAT())"),
        other("PRIMARY KEY id SOURCE(CLICKHOUSE(HOST 'a')) LAYOUT(FLAT())"),
        other("PRIMARY KEY id SOURCE(TIMEPLUS(QUERY 'SELECT * FROM parts')) LAYOUT(FLAT())"),
        r#"CREATE TABLE t () WITH (TYPE="sql", DATASOURCE="t")"#.to_owned(),
        r#"CREATE TABLE t () WITH (TYPE="redis", DATASOURCE="0")"#.to_owned(),
        "SELECT * FROM demo JOIN t ON part = t.a AND size = t.b".to_owned(),
    ];
    check(&gateway, &statements.each_ref().map(String::as_str), expect![[r#"
        refused: line 2, column 62: a dictionary needs a LAYOUT, such as LAYOUT(HASHED())
        refused: line 2, column 70: there is no layout `HASHD`: the layouts are DIRECT, HASHED, FLAT, CACHE, HYBRID_HASH_CACHE, MUTABLE_CACHE; did you mean `HASHED`?
        refused: line 2, column 70: there is no layout `IP_TRIE`: the layouts are DIRECT, HASHED, FLAT, CACHE, HYBRID_HASH_CACHE, MUTABLE_CACHE
        refused: line 2, column 70: DIRECT keeps no rows, so it takes no LIFETIME; use CACHE
        refused: line 2, column 70: `SIZE_IN_CELLS` is missing; set it to a whole number, 0 or more
        refused: line 2, column 70: `SIZE_IN_CELLS` must be more than 0
        refused: `on_outgae` is unknown; did you mean `on_outage`? Correct it, or remove it
        Dictionary parts is created.
        Warning: without a LIFETIME, a change in the source is seen only after SYSTEM RELOAD
        Warning: `SIZE` is unknown and has no effect
        refused: line 1, column 30: the MIN of LIFETIME must not be above its MAX
        refused: line 2, column 80: this clause is given twice
        refused: line 2, column 80: RANGE is not supported; put the bounds in the join's ON, as in `ts BETWEEN d.since AND d.until`
        refused: in SETTINGS, DIRECT keeps no expired rows for on_outage = 'stale'; use CACHE
        refused: "store" is among Brooklet's own files; choose a path outside "store"
        refused: there is no mutable stream or keyed table `demo`; create it first
        refused: line 1, column 45: `di` is not a declared column; did you mean `id`?
        refused: there is no source `CLICKHOUSE`: the sources are MYSQL, POSTGRESQL, SQLITE, REDIS, FILE, HTTP, TIMEPLUS
        refused: there is no mutable stream or keyed table `parts`; create it first
        refused: `dburl` is missing; set it to the database's URL, in CONF_KEY for a source
        Table t is created.
        refused: line 1, column 25: `t`: Redis finds rows by one key; join on one column, and move the other tests to WHERE
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn no_reply_holds_a_password() {
    let mut gateway = Gateway::start().await;
    let source = "HOST '127.0.0.1' USER 'a' PASSWORD 's3cret' TABLE 't'";
    let create = |rest: &str| format!("CREATE DICTIONARY d (id string) PRIMARY KEY id SOURCE(MYSQL({source}{rest}");
    let url = "postgres://a:s3cret@127.0.0.1/plant";
    gateway.ok("PUT /metadata/sources/sql/confKeys/plant", json!({"dburl": url})).await;
    gateway.ok("PUT /metadata/sources/redis/confKeys/plant", json!({"password": "s3cret"})).await;
    let mut replies = Vec::new();
    for sql in [
        &create(" PORT x)) LAYOUT(DIRECT())"),
        &create(")) LAYOUT(DIRCT())"),
        &create(" '"),
        &create(")) LAYOUT(DIRECT())"),
        &format!(r#"CREATE TABLE t () WITH (TYPE="sql", DATASOURCE="t", EXTRA='{{"dburl": "{url}"}}')"#),
        "DESCRIBE DICTIONARY d; EXPLAIN DICTIONARY d; DESCRIBE t; EXPLAIN TABLE t; SHOW DICTIONARIES",
    ] {
        replies.push(gateway.http("POST /sql", json!({"sql": sql})).await.text);
    }
    gateway.restart().await;
    for path in ["/tables/t", "/tabledetails", "/metadata/sources/yaml/sql", "/metadata/sources/yaml/redis"] {
        replies.push(gateway.get(path).await.to_string());
    }
    let export = gateway.ok("POST /ruleset/export", Json::Null).await;
    assert!(export["dictionaries"]["d"].as_str().unwrap().contains("PASSWORD '[HIDDEN]'"), "{export}");
    replies.push(export.to_string());
    assert_eq!(replies.iter().find(|reply| reply.contains("s3cret")), None);
}

#[tokio::test(start_paused = true)]
async fn a_rule_file_may_name_a_table_that_a_later_file_declares() {
    let mut gateway = Gateway::start().await;
    std::fs::create_dir_all(gateway.path("rules")).unwrap();
    let write = |name: &str, text: &str| std::fs::write(gateway.path("rules").join(name), text).unwrap();
    write(
        "a.sql",
        "CREATE DICTIONARY d (id int8, name string) PRIMARY KEY id SOURCE(TIMEPLUS(STREAM 't')) LAYOUT(HASHED)",
    );
    write("b.sql", r#"CREATE TABLE t () WITH (TYPE="memory", KEY="id"); INSERT INTO t (id, name) VALUES (1, 'valve')"#);
    for _ in 0..2 {
        gateway.restart().await;
        assert_eq!(gateway.sql("SELECT name FROM d").await["rows"], json!([{"name": "valve"}]));
    }
}
