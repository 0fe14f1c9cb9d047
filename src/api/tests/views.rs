//! Views in the catalog, and queries over tables that read other queries.

use std::time::Duration;

use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, pass};
use super::mutable::{DEMO, check};
use super::rule_files::save;

#[tokio::test(start_paused = true)]
async fn a_view_is_kept_listed_edited_and_dropped() {
    check(
        r#"CREATE VIEW hot AS SELECT id, t FROM demo WHERE t > 30
           CREATE VIEW hot AS SELECT id FROM demo
           CREATE VIEW bad AS SELECT idd FROM hot
           CREATE VIEW names AS SELECT id FROM hot
           rule r SELECT * FROM names
           in {"id":"a","t":31}
           in {"id":"b","t":21}
           restart
           SHOW VIEWS
           GET /streams
           GET /views/hot
           CREATE OR REPLACE VIEW hot AS SELECT t FROM demo
           CREATE OR REPLACE VIEW hot AS SELECT id FROM names
           CREATE OR REPLACE VIEW hot AS SELECT id FROM demo WHERE t > 20
           in {"id":"b","t":21}
           DESCRIBE hot
           INSERT INTO hot (id) VALUES ('x')
           DROP STREAM hot
           DROP VIEW hot
           DROP VIEW names
           DELETE /rules/r
           DROP VIEW names
           DROP STREAM demo
           DROP VIEW hot
           GET /views"#,
        expect![[r#"
            ! View `hot` already exists; drop it first, or use CREATE OR REPLACE
            ! line 1, column 27: there is no column `idd` in `hot`; did you mean `id`?
            out {"id":"a"}
            [{"name":"hot"},{"name":"names"}]
            ["demo"]
            {"name":"hot","rules":["r"],"sql":"CREATE VIEW hot AS SELECT id, t FROM demo WHERE t > 30"}
            ! this would break the view `names`; change that too: line 1, column 29: there is no column `id` in `hot`
            ! line 1, column 46: in the view `hot` (its line 1, column 46), the view `names` would read itself; have it read a stream
            out {"id":"b"}
            CREATE OR REPLACE VIEW hot AS SELECT id FROM demo WHERE t > 20
            ! `hot` is a view, which holds no rows; insert into what it reads
            ! `hot` is a view; use the statement or route for views
            ! `hot` is read by the view `names`; drop that first
            ! `names` is used by running rules (r); stop them first
            {"$text":"Rule r is dropped."}
            View names is dropped.
            ! `demo` is read by the view `hot`; drop that first
            View hot is dropped.
            []
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_view_keeps_the_state_whose_meaning_it_leaves_alone() {
    let mut gateway = Gateway::start().await;
    let view = |query: &str| format!("CREATE OR REPLACE VIEW v AS {query}");
    gateway.sql(&format!("{DEMO}; {}", view("SELECT n AS a, n * 2 AS b FROM demo WHERE n > 0"))).await;
    let sql = "SELECT sum(a) AS a, sum(b) AS b FROM v GROUP BY TUMBLINGWINDOW(mi, 1)";
    gateway.rule("r", sql, mqtt("out"), json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..3)).await;
    gateway.crash(1).await;
    gateway.sql(&view("SELECT n AS a, n * 2 AS b, 7 AS c FROM demo WHERE n > 1")).await;
    gateway.publish("in", numbered(0..3)).await;
    gateway.sql(&view("SELECT n AS a, n * 100 AS b FROM demo WHERE n > 1")).await;
    gateway.publish("in", numbered(0..3)).await;
    pass(Duration::from_secs(61)).await;
    assert_eq!(gateway.take("out"), [json!({"a": 7, "b": 200})]);
}

#[tokio::test(start_paused = true)]
async fn a_view_in_a_rule_file_is_checked_and_followed() {
    let gateway = Gateway::start().await;
    let rule = json!({"id": "r", "sql": "SELECT * FROM big", "actions": [mqtt("out")]}).to_string();
    let view =
        |item: &str| format!("-- The large ones.\nCREATE VIEW big AS\n  SELECT {item} FROM demo WHERE demo.n > 1;");
    let problems = save(&gateway, &[("a.json", &rule), ("b.sql", &view("n")), ("c.sql", DEMO)]).await;
    assert_eq!(problems, "");
    assert_eq!(save(&gateway, &[("b.sql", &view("n * 2 AS n"))]).await, "");
    let problems = save(&gateway, &[("b.sql", &view("abz(n)"))]).await;
    expect![[r#"
        b.sql:3: line 3, column 10: there is no function `abz`; did you mean `abs`?
          SELECT abz(n) FROM demo WHERE demo.n > 1;
                 ^
    "#]]
    .assert_eq(&problems);
    gateway.publish("in", numbered(0..3)).await;
    assert_eq!(gateway.take("out"), [json!({"n": 4})]);
}

#[tokio::test(start_paused = true)]
async fn views_travel_in_exports() {
    let source = Gateway::start().await;
    source
        .sql(&format!("{DEMO}; CREATE VIEW z AS SELECT n FROM demo; CREATE VIEW a AS SELECT n + 1 AS n FROM z"))
        .await;
    source.rule("r", "SELECT * FROM a", mqtt("out"), json!({})).await;
    for (export, body, import) in [
        ("POST /ruleset/export", Json::Null, "POST /ruleset/import"),
        ("POST /data/export", json!(["r"]), "POST /data/import"),
    ] {
        let target = Gateway::start().await;
        target.ok(import, json!({"content": source.http(export, body).await.text})).await;
        target.publish("in", numbered(0..1)).await;
        assert_eq!(target.take("out"), [json!({"n": 1})], "{export}");
    }
}

#[tokio::test(start_paused = true)]
async fn why_names_the_clause_of_the_view_that_stops_the_rows() {
    let gateway = Gateway::start().await;
    gateway.sql(&format!("{DEMO}; CREATE VIEW big AS SELECT n FROM demo WHERE n > 100")).await;
    gateway.rule("r", "SELECT n FROM big WHERE n < 200", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..5)).await;
    let findings = gateway.get("/rules/r/why").await["findings"].clone();
    assert_eq!(findings[0]["message"], "`WHERE n > 100` has passed 0 of 5 rows. Lately `n` was from 0 to 4.");
}

#[tokio::test(start_paused = true)]
async fn why_names_the_side_of_a_union_that_holds_a_window_open() {
    let gateway = Gateway::start().await;
    for name in ["fast", "slow"] {
        gateway.sql(&format!("CREATE STREAM {name} () WITH (DATASOURCE='{name}', TIMESTAMP='ts')")).await;
    }
    let sql = "SELECT sum(v) FROM (SELECT v FROM fast UNION ALL SELECT v FROM slow) GROUP BY TUMBLINGWINDOW(ss, 10)";
    gateway.rule("r", sql, mqtt("out"), json!({"isEventTime": true, "lateTolerance": 0})).await;
    gateway.publish("fast", [json!({"v": 1, "ts": 1000}), json!({"v": 1, "ts": 30_000})]).await;
    gateway.publish("slow", [json!({"v": 1, "ts": 2000})]).await;
    let findings = gateway.get("/rules/r/why").await["findings"].to_string();
    assert!(findings.contains("the latest time in `slow`"), "{findings}");
}

#[tokio::test(start_paused = true)]
async fn queries_over_tables_nest_and_fill_tables() {
    check(
        r#"CREATE MUTABLE STREAM assets (id string, site string, kw float DEFAULT 1) PRIMARY KEY id SETTINGS STORAGE
           CREATE MUTABLE STREAM sites (site string, n bigint, note string DEFAULT 'new') PRIMARY KEY site SETTINGS STORAGE
           INSERT INTO assets VALUES ('a', 'hall', 2), ('b', 'hall', 3), ('c', 'yard', 4)
           SELECT DISTINCT site FROM assets ORDER BY site
           SELECT count(DISTINCT site) AS sites, sum(kw) FILTER (WHERE site = 'hall') AS kw FROM assets
           SELECT count(*) AS n FROM (SELECT id FROM assets WHERE kw > 9)
           SELECT max(n) AS most FROM (SELECT site, count(*) AS n FROM assets GROUP BY site)
           SELECT count(*) AS n FROM (SELECT site FROM assets GROUP BY site HAVING count(*) > 5)
           SELECT id FROM (SELECT id FROM assets ORDER BY kw DESC LIMIT 2) ORDER BY id
           INSERT INTO sites (site, n) SELECT site, count(*) FROM assets GROUP BY site
           SELECT id, kw FROM assets UNION ALL SELECT site, n FROM sites ORDER BY id DESC LIMIT 3
           INSERT INTO assets SELECT id || '2' AS id, site FROM assets WHERE assets.id = 'a'
           INSERT INTO assets SELECT upper(id), site, kw * 2 FROM assets WHERE id = 'c'
           INSERT INTO assets SELECT upper(id), site FROM assets
           INSERT INTO sites (site, n) SELECT site, id FROM assets WHERE id = 'a'
           INSERT INTO sites SELECT * FROM demo
           CREATE VIEW large AS SELECT * FROM table(assets) WHERE kw > 3 OR kw = 1
           SELECT * FROM large ORDER BY id
           SELECT * FROM sites ORDER BY site"#,
        expect![[r#"
            {"changed":3}
            [{"site":"hall"},{"site":"yard"}]
            [{"kw":5,"sites":2}]
            [{"n":0}]
            [{"most":2}]
            [{"n":0}]
            [{"id":"b"},{"id":"c"}]
            {"changed":2}
            [{"id":"yard","kw":1},{"id":"hall","kw":2},{"id":"c","kw":4}]
            {"changed":1}
            {"changed":1}
            ! line 1, column 20: the query must give a value for each column: 3, not 2; list the columns that it fills after INTO
            ! line 1, column 29: column `n`: a string ("a") is not a bigint
            ! line 1, column 33: `demo` keeps no rows to query; create a rule that reads it, or query a table that has a KEY
            [{"id":"C","kw":8,"site":"yard"},{"id":"a2","kw":1,"site":"hall"},{"id":"c","kw":4,"site":"yard"}]
            [{"n":2,"note":"new","site":"hall"},{"n":1,"note":"new","site":"yard"}]
        "#]],
    )
    .await;
}
