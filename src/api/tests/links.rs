//! Links, as they are switched under running rules.

use expect_test::expect;
use serde_json::json;

use super::gateway::{Gateway, mqtt};
use super::mutable::{DEMO, check, transcript};
use super::rule_files::save;

const TABLES: &str = "
    CREATE MUTABLE STREAM v1 (key int64, name string) PRIMARY KEY key; INSERT INTO v1 VALUES (1, 'one');
    CREATE MUTABLE STREAM v2 (name string, key string) PRIMARY KEY key; INSERT INTO v2 VALUES ('two', '1');
";
const JOIN: &str = "SELECT r.name FROM demo JOIN reference r ON demo.key = r.key";

#[tokio::test(start_paused = true)]
async fn a_running_rule_follows_its_link_to_any_kind_of_table() {
    let script = format!(
        r#"{TABLES}
        CREATE TABLE plain (key string, name string) WITH (TYPE="memory", KEY="key")
        CREATE DICTIONARY cached (key uint64, name string) PRIMARY KEY key SOURCE(TIMEPLUS(STREAM 'v1')) LAYOUT(CACHE(SIZE_IN_CELLS 9)) LIFETIME(900)
        CREATE LINK reference TO v1
        rule join {JOIN}
        rule fill into plain SELECT id AS key, 'untyped' AS name FROM demo WHERE id = 1
        in {{"key": 1, "id": 1}}
        CREATE OR REPLACE LINK reference TO cached
        in {{"key": 1}}
        CREATE OR REPLACE LINK reference TO v2
        in {{"key": 1}}
        UPDATE reference SET name = 'edited'
        SELECT name, dict_get('reference', 'name', 1) AS got FROM reference
        CREATE OR REPLACE LINK reference TO plain
        in {{"key": 1}}
        CREATE OR REPLACE TABLE plain () WITH (TYPE="memory", DATASOURCE="elsewhere", KEY="key")
        INSERT INTO plain (key, name) VALUES (1, 'replaced')
        in {{"key": 1}}
        restart
        in {{"key": 1}}
        "#
    );
    check(
        &script,
        expect![[r#"
            {"changed":1,"earlier":[{"message":"Stream v1 is created."}]}
            {"changed":1,"earlier":[{"message":"Stream v2 is created."}]}
            out {"name":"one"}
            out {"name":"one"}
            out {"name":"two"}
            {"changed":1}
            [{"got":"edited","name":"edited"}]
            out {"name":"untyped"}
            {"changed":1}
            out {"name":"replaced"}
            out {"name":"replaced"}
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_switch_does_not_restart_the_rule() {
    let gateway = Gateway::start().await;
    gateway.sql(&format!("{DEMO}; {TABLES} CREATE LINK reference TO v1")).await;
    gateway.rule("join", JOIN, mqtt("out"), json!({})).await;
    gateway.publish("in", [json!({"key": 1})]).await;
    let mut before = gateway.status("join").await;
    gateway.sql("CREATE OR REPLACE LINK reference TO v2").await;
    let after = gateway.status("join").await;
    before["lastCheckpointTimestamp"] = after["lastCheckpointTimestamp"].clone();
    assert_eq!(after, before);
}

#[tokio::test(start_paused = true)]
async fn a_link_always_has_a_target_that_its_rules_can_use() {
    let script = format!(
        r#"{TABLES}
        CREATE MUTABLE STREAM nameless (key int64) PRIMARY KEY key
        CREATE MUTABLE STREAM unindexed (key int64, name string) PRIMARY KEY name SETTINGS storage = 'disk'
        CREATE LINK reference TO v1
        rule join {JOIN}
        CREATE LINK reference TO v2
        CREATE OR REPLACE LINK reference TO nameless
        CREATE OR REPLACE LINK reference TO unindexed
        CREATE OR REPLACE LINK reference TO reference
        CREATE OR REPLACE LINK reference TO demo
        CREATE OR REPLACE LINK reference TO v3
        CREATE OR REPLACE LINK v2 TO v1
        CREATE LINK second TO reference
        rule from SELECT * FROM reference
        in {{"key": 1}}
        SHOW LINKS
        DESCRIBE reference
        GET /tables/reference
        DROP STREAM v1
        DROP LINK v1
        DROP LINK reference
        DELETE /rules/join
        DELETE /tables/reference
        DROP STREAM v1
        "#
    );
    check(&script, expect![[r#"
        {"changed":1,"earlier":[{"message":"Stream v1 is created."}]}
        {"changed":1,"earlier":[{"message":"Stream v2 is created."}]}
        ! Table `reference` already exists; drop it first, or use CREATE OR REPLACE
        ! this would break rule `join`; change that too: line 1, column 8: there is no column `name` in `reference`
        ! this would break rule `join`; change that too: line 1, column 30: cannot look up `unindexed` by `key`: it is on disk, and neither its key nor an index starts there; join on `name`, or declare it with `INDEX by_key (key)`
        ! the link `reference` cannot point to `reference`, which is the link itself
        ! the link `reference` cannot point to `demo`, which is not a lookup table, mutable stream or dictionary
        ! The table `v3` is not found; did you mean `v1`?
        ! Table `v2` already exists; drop it first
        ! the link `second` cannot point to `reference`, which is a link too; point to its target, `v1`
        ! line 1, column 15: `reference` is a table, and a rule must start from a stream; name a stream in FROM and JOIN the table
        out {"name":"one"}
        [{"name":"reference","target":"v1"}]
        Fields
        -

        TARGET: v1

        {"Name":"reference","Options":{"target":"v1"},"Statement":null,"StreamFields":null,"StreamType":1}
        ! the link `reference` points to `v1`; replace or drop the link first
        ! `v1` is a table; use the statement or route for tables
        ! `reference` is used by running rules (join); stop them first
        {"$text":"Rule join is dropped."}
        {"$text":"Table reference is dropped."}
        Stream v1 is dropped.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_ruleset_carries_links_whatever_their_names() {
    let old = Gateway::start().await;
    let new = Gateway::start().await;
    old.sql(&format!("{DEMO}; {TABLES} CREATE LINK reference TO v2")).await;
    old.rule("join", JOIN, mqtt("out"), json!({})).await;
    let ruleset = old.ok("POST /ruleset/export", json!(null)).await;
    new.ok("POST /ruleset/import", json!({"content": ruleset.to_string()})).await;
    assert_eq!(new.ok("POST /ruleset/export", json!(null)).await, ruleset);
    new.sql("INSERT INTO v2 VALUES ('imported', '1')").await;
    new.publish("in", [json!({"key": 1})]).await;
    assert_eq!(new.take("out"), [json!({"name": "imported"})]);
}

#[tokio::test(start_paused = true)]
async fn rule_files_declare_and_switch_links() {
    let mut gateway = Gateway::start().await;
    let rule = json!({"id": "join", "sql": JOIN, "actions": [mqtt("out")]}).to_string();
    let link = |target| format!("{DEMO}; CREATE LINK reference TO {target}");
    let mut log = String::new();
    for files in [
        &[("a.sql", &*link("v1")), ("join.json", &rule), ("z.sql", TABLES)][..],
        &[("a.sql", &link("v2"))],
        &[("a.sql", &link("v9"))],
        &[("a.sql", &link("v2")), ("z.sql", "")],
    ] {
        log += &save(&gateway, files).await;
        log += &transcript(&mut gateway, "in {\"key\": 1}\nrestart\nin {\"key\": 1}").await;
    }
    log += &save(&gateway, &[("a.sql", ""), ("join.json", "")]).await;
    log += &transcript(&mut gateway, "GET /tables").await;
    expect![[r#"
        out {"name":"one"}
        out {"name":"one"}
        out {"name":"two"}
        out {"name":"two"}
        a.sql:1: The table `v9` is not found; did you mean `v1`?
        out {"name":"two"}
        out {"name":"two"}
        z.sql: `v2` is no longer declared, but stays while link `reference` uses it
        out {"name":"two"}
        out {"name":"two"}
        []
    "#]]
    .assert_eq(&log);
}
