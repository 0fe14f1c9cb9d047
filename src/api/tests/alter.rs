//! Changes to the columns of a stream or table, and writes that change only some columns of a row.

use expect_test::expect;
use serde_json::json;

use super::gateway::{Gateway, mqtt, settle};
use super::mutable::{DEMO, check};
use super::rule_files::save;

#[tokio::test(start_paused = true)]
async fn a_mutable_stream_keeps_its_rows_and_rules_when_its_columns_change() {
    check(
        r#"CREATE MUTABLE STREAM assets (id string, site string, old bigint, INDEX by_site (site)) PRIMARY KEY id SETTINGS ttl_seconds = 100, STORAGE
           INSERT INTO assets VALUES ('a', 'hall', 1)
           rule r SELECT s.* FROM demo JOIN assets s ON demo.site = s.site
           wait 60
           ALTER STREAM assets ADD COLUMN kw float DEFAULT 1.5, ADD note string
           INSERT INTO assets (id, site, note) VALUES ('b', 'hall', 'new')
           ALTER TABLE assets DROP COLUMN old
           in {"site":"hall"}
           restart
           ALTER STREAM assets ADD COLUMN old bigint
           SELECT * FROM assets ORDER BY id
           wait 50
           SELECT id FROM assets
           ALTER STREAM assets ADD COLUMN IF NOT EXISTS kw float, DROP COLUMN IF EXISTS gone
           ALTER STREAM assets ADD COLUMN kw float
           ALTER STREAM assets DROP COLUMN kv
           ALTER STREAM assets DROP COLUMN id
           ALTER STREAM assets DROP COLUMN site
           ALTER STREAM assets DROP COLUMN kw, ADD COLUMN kw string
           ALTER STREAM assets RENAME COLUMN kw TO w
           ALTER STREAM demo ADD COLUMN x float"#,
        expect![[r#"
            {"changed":1}
            Stream assets is altered.
            {"changed":1}
            Table assets is altered.
            out {"id":"a","kw":1.5,"note":null,"site":"hall"}
            out {"id":"b","kw":1.5,"note":"new","site":"hall"}
            Stream assets is altered.
            [{"id":"a","kw":1.5,"note":null,"old":null,"site":"hall"},{"id":"b","kw":1.5,"note":"new","old":null,"site":"hall"}]
            [{"id":"b"}]
            Stream assets is altered.
            ! line 1, column 32: `assets` has a column `kw` already
            ! line 1, column 33: `assets` has no column `kv`; did you mean `kw`?
            ! line 1, column 33: `id` is in the key of `assets`, so it cannot be dropped
            ! line 1, column 33: an index or a setting of `assets` uses this column, so it cannot be dropped
            ! line 1, column 48: drop `kw` in one ALTER, and add it in the next
            ! line 1, column 21: ALTER takes ADD COLUMN and DROP COLUMN; for any other change, replace the definition
            ! line 1, column 30: `demo` declares no columns, so its rows may have any already
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn plain_streams_and_keyed_tables_are_altered_too() {
    check(
        r#"CREATE STREAM typed (a bigint, b bigint) WITH (DATASOURCE="in")
           rule r SELECT * FROM typed WHERE a > 0
           ALTER STREAM typed ADD COLUMN c string, DROP COLUMN b
           in {"a":1,"b":2,"c":"x"}
           ALTER STREAM typed DROP COLUMN a
           EXPLAIN STREAM typed
           CREATE TABLE sites (id string, name string) WITH (TYPE="memory", KEY="id")
           INSERT INTO sites VALUES ('a', 'Hall')
           ALTER TABLE sites DROP COLUMN name, ADD COLUMN floor bigint DEFAULT 0
           restart
           SELECT * FROM sites"#,
        expect![[r#"
            Stream typed is altered.
            out {"a":1,"c":"x"}
            ! this would break rule `r`; change that too: line 1, column 27: there is no column `a` in `typed`; did you mean `c`?
            CREATE STREAM typed (a bigint, c string) WITH (DATASOURCE="in")
            {"changed":1}
            Table sites is altered.
            [{"floor":0,"id":"a"}]
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_rule_file_adds_a_column_but_only_alter_drops_one() {
    for storage in ["memory", "disk"] {
        let mut gateway = Gateway::start().await;
        let file = |columns| {
            format!("CREATE MUTABLE STREAM m (id string, {columns}) PRIMARY KEY id SETTINGS storage = '{storage}'")
        };
        assert_eq!(save(&gateway, &[("m.sql", &file("a bigint"))]).await, "");
        gateway.sql("INSERT INTO m VALUES ('x', 1)").await;
        assert_eq!(save(&gateway, &[("m.sql", &file("b bigint DEFAULT 7, a bigint"))]).await, "");
        gateway.crash(1).await;
        gateway.sql("UPDATE m SET a = 2").await;
        assert_eq!(gateway.sql("SELECT * FROM m").await["rows"], json!([{"id": "x", "a": 2, "b": 7}]));

        for columns in ["c bigint, a bigint", "a bigint"] {
            let problems = save(&gateway, &[("m.sql", &file(columns))]).await;
            assert!(problems.contains("this would delete the values of `b` in `m`"), "{problems}");
        }
        gateway.restart().await;
        assert_eq!(gateway.sql("SELECT * FROM m").await["rows"], json!([{"id": "x", "a": 2, "b": 7}]));

        let problems = save(&gateway, &[]).await;
        let remedy = "ALTER STREAM `m` DROP COLUMN `b`";
        assert!(problems.contains(remedy), "{problems}");
        gateway.sql(remedy).await;
        let refusal = gateway.refusal("POST /sql", json!({"sql": "DROP STREAM m"})).await;
        assert!(refusal.contains("m.sql; change it there"), "{refusal}");
        assert_eq!(save(&gateway, &[]).await, "");
        gateway.restart().await;
        assert_eq!(gateway.sql("SELECT * FROM m").await["rows"], json!([{"id": "x", "a": 2}]));
        let refusal = gateway.refusal("POST /sql", json!({"sql": "ALTER STREAM m ADD b float"})).await;
        assert!(refusal.contains("m.sql; change it there"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mutable_stream_whose_file_returns_with_other_columns_has_its_rows() {
    for storage in ["memory", "disk"] {
        let mut gateway = Gateway::start().await;
        let file = |columns: &str| {
            format!("CREATE MUTABLE STREAM m (id string, {columns}) PRIMARY KEY id SETTINGS storage = '{storage}'")
        };
        assert_eq!(save(&gateway, &[("m.sql", &file("a bigint"))]).await, "");
        gateway.sql("INSERT INTO m VALUES ('x', 1)").await;
        let versions = [
            ("a bigint, b bigint DEFAULT 7", json!([{"id": "x", "a": 1, "b": 7}])),
            ("b bigint", json!([{"id": "x", "b": 7}])),
            ("b string", json!([])),
            ("b bigint", json!([{"id": "x", "b": 7}])),
        ];
        for (columns, rows) in versions {
            assert_eq!(save(&gateway, &[("m.sql", "")]).await, "");
            gateway.restart().await;
            assert_eq!(save(&gateway, &[("m.sql", &file(columns))]).await, "");
            assert_eq!(gateway.sql("SELECT * FROM m").await["rows"], rows, "{columns}");
            gateway.restart().await;
            assert_eq!(gateway.sql("SELECT * FROM m").await["rows"], rows, "{columns}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn merging_writes_build_a_wide_row_from_single_tags() {
    let columns = "(id string, temp float, rh float, unit string DEFAULT 'C')";
    let tables = [
        r#"CREATE TABLE wide () WITH (TYPE="memory", KEY="id")"#.to_owned(),
        format!("CREATE MUTABLE STREAM wide {columns} PRIMARY KEY id"),
        format!("CREATE MUTABLE STREAM wide {columns} PRIMARY KEY id SETTINGS storage = 'disk'"),
    ];
    let expected = json!({"id": "a", "temp": 22, "rh": null, "unit": "F"});
    for table in tables {
        let gateway = Gateway::start().await;
        gateway.sql(&format!("{DEMO}; {table}")).await;
        gateway
            .rule("fill", "SELECT * FROM demo", json!({"memory": {"topic": "wide", "merge": true}}), json!({}))
            .await;
        let tags =
            [("unit", json!("F")), ("temp", json!(21)), ("rh", json!(40)), ("temp", json!(22)), ("rh", json!(null))];
        gateway.publish("in", tags.map(|(tag, value)| json!({"id": "a", tag: value}))).await;
        assert_eq!(gateway.sql("SELECT * FROM wide").await["rows"], json!([expected]), "{table}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_change_of_a_merging_write_is_the_whole_row_and_versions_still_count() {
    let gateway = Gateway::start().await;
    let settings = "SETTINGS version_column = 'rev', late_insert_overrides = false";
    gateway
        .sql(&format!("{DEMO}; CREATE MUTABLE STREAM wide (id string, rev bigint, a bigint) PRIMARY KEY id {settings}"))
        .await;
    gateway.rule("fill", "SELECT * FROM demo", json!({"memory": {"topic": "wide", "merge": true}}), json!({})).await;
    gateway.rule("watch", "SELECT rev, a FROM wide", mqtt("out"), json!({})).await;
    let writes = [json!({"id": "x", "rev": 2}), json!({"id": "x", "a": 1}), json!({"id": "x", "rev": 1, "a": 9})];
    gateway.publish("in", writes).await;
    settle().await;
    assert_eq!(gateway.take("out"), [json!({"rev": 2, "a": null}), json!({"rev": 2, "a": 1})]);
}
