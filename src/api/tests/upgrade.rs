//! The upgrade of a data folder of format 1, whose rewrites consult the real connectors.

use std::fs;

use brooklet_connectors::Setup;
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_core::clock::Clock;
use brooklet_engine::{Engine, KeyedStateStore, Presets, Settings};
use brooklet_store::{FORMAT_VERSION, Section, Store};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

/// The setting that says that the upgrade has committed.
const UPGRADED: &str = "upgraded/2";
const STREAM: &str = r#"CREATE STREAM s () WITH (TYPE="memory")"#;
const TABLE: &str = r#"CREATE TABLE t (id string, site string) WITH (TYPE="memory", KEY="id")"#;
const SCAN_TABLE: &str = r#"CREATE TABLE recent () WITH (TYPE="memory", KIND="scan")"#;

/// A data folder of format 1, with the stream `s` and the tables `t` and `recent`.
struct Folder {
    home: TempDir,
    presets: Presets,
}

impl Folder {
    fn new() -> Self {
        let folder = Self { home: tempfile::tempdir().unwrap(), presets: Presets::default() };
        for (name, sql) in [("s", STREAM), ("t", TABLE), ("recent", SCAN_TABLE)] {
            folder.put_relation(name, sql);
        }
        folder.mark_as_format_1();
        folder
    }

    fn mark_as_format_1(&self) {
        fs::write(self.home.path().join("store/format-version"), "1\n").unwrap();
    }

    fn store(&self) -> Store {
        Store::open(self.home.path()).unwrap()
    }

    fn put(&self, section: Section, name: &str, record: &Json) {
        self.store().write([(section, name.to_owned(), Some(record.to_string().into_bytes()))]).unwrap();
    }

    fn get(&self, section: Section, name: &str) -> Json {
        serde_json::from_slice(&self.store().get(section, name).unwrap().unwrap()).unwrap()
    }

    fn put_relation(&self, name: &str, sql: &str) {
        self.put(Section::Relations, name, &json!({"sql": sql, "origin": "api"}));
    }

    fn put_rule(&self, text: &str) {
        self.put(Section::Rules, "r", &json!({"json": text, "origin": "api", "triggered": false}));
    }

    fn rule_text(&self) -> String {
        self.get(Section::Rules, "r")["json"].as_str().unwrap().to_owned()
    }

    async fn open(&self) -> brooklet_engine::Result<Engine> {
        let settings = Settings {
            limits: Default::default(),
            zone: TimeZone::UTC,
            clock: Clock::virtual_from(0),
            data: self.home.path().to_owned(),
            file_roots: Vec::new(),
            processors: Default::default(),
            interpreter: crate::ekuiper::scripts::INTERPRETER,
            assignment: Default::default(),
            history: Default::default(),
        };
        let store = self.store();
        let default_broker = DefaultBroker::Outside("tcp://127.0.0.1:1".into());
        let setup =
            Setup { store: store.clone(), clock: settings.clock, limits: settings.limits, default_broker, push: None };
        Engine::open_with(self.presets.clone(), settings, store, brooklet_connectors::registry(setup)?).await
    }

    /// Opens the folder, and checks that the rule `r`, if there is one, would be accepted as a new one.
    async fn upgrade(&self) {
        let engine = self.open().await.unwrap();
        if let Ok(rule) = engine.catalog().rule("r") {
            let text = &rule.definition.text;
            engine.validate_rule(text).await.map(drop).unwrap_or_else(|error| panic!("{text}: {error}"));
        }
        drop(engine);
        assert_eq!(self.store().format_version(), FORMAT_VERSION);
    }

    async fn upgraded_rule(&self, mut rule: Json) -> Json {
        rule["id"] = "r".into();
        self.put_rule(&rule.to_string());
        self.upgrade().await;
        let mut upgraded: Json = self.rule_text().parse().unwrap();
        upgraded.as_object_mut().unwrap().remove("id");
        upgraded
    }

    async fn upgraded_relation(&self, sql: &str) -> String {
        self.put_relation("x", sql);
        self.upgrade().await;
        self.get(Section::Relations, "x")["sql"].as_str().unwrap().to_owned()
    }
}

fn rule_of(sql: &str) -> Json {
    json!({"sql": sql, "actions": [{"nop": {}}]})
}

async fn check_queries(pairs: &[(&str, &str)]) {
    for (old, new) in pairs {
        assert_eq!(Folder::new().upgraded_rule(rule_of(old)).await, rule_of(new));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_join_of_a_lookup_table_becomes_the_inner_join_that_it_was() {
    let unchanged = [
        "SELECT * FROM s LEFT JOIN t ON s.d = t.id",
        "SELECT * FROM s FULL JOIN recent ON s.d = recent.id",
        "SELECT t.id FROM s RIGHT JOIN t ON s.d = t.id ALERT BY t.id WHEN SILENT FOR 5m",
    ];
    check_queries(&unchanged.map(|sql| (sql, sql))).await;
    check_queries(&[
        ("SELECT * FROM s right join t ON s.d = t.id -- why", "SELECT * FROM s INNER join t ON s.d = t.id -- why"),
        (
            "SELECT a.site FROM s FULL OUTER JOIN t AS a ON s.d = a.id RIGHT JOIN table(t) b ON s.e = b.id",
            "SELECT a.site FROM s INNER JOIN t AS a ON s.d = a.id INNER JOIN table(t) b ON s.e = b.id",
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_window_loses_the_parts_of_over_that_it_ignored() {
    let sliding = "SELECT count(*) FROM s GROUP BY SLIDINGWINDOW(ss, 1) OVER (PARTITION BY d WHEN v > 1)";
    check_queries(&[
        (
            "SELECT count(*) FROM s GROUP BY TUMBLINGWINDOW(ss, 1) OVER (PARTITION BY d), e",
            "SELECT count(*) FROM s GROUP BY TUMBLINGWINDOW(ss, 1), e",
        ),
        (
            "SELECT count(*) FROM s GROUP BY HOPPINGWINDOW(ss, 2, 1) FILTER(WHERE (v > 0)) OVER (WHEN (v > 1))LIMIT 1",
            "SELECT count(*) FROM s GROUP BY HOPPINGWINDOW(ss, 2, 1) FILTER(WHERE (v > 0))LIMIT 1",
        ),
        (
            "SELECT count(*) FROM s GROUP BY COUNTWINDOW(3) OVER (PARTITION BY d WHEN (v > 1))",
            "SELECT count(*) FROM s GROUP BY COUNTWINDOW(3) OVER (PARTITION BY d)",
        ),
        (
            "SELECT count(*) FROM s GROUP BY COUNTWINDOW(3) OVER (WHEN v > 1 PARTITION BY d)",
            "SELECT count(*) FROM s GROUP BY COUNTWINDOW(3) OVER ( PARTITION BY d)",
        ),
        (
            "SELECT count(*) FROM s GROUP BY SESSIONWINDOW(ss, 9, 1) OVER (WHEN v > 1)",
            "SELECT count(*) FROM s GROUP BY SESSIONWINDOW(ss, 9, 1)",
        ),
        (sliding, sliding),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_was_constant_is_written_as_a_constant() {
    check_queries(&[
        (
            r#"SELECT count(*) FROM s GROUP BY"site", 1, TUMBLINGWINDOW(ss, 1)"#,
            r#"SELECT count(*) FROM s GROUP BY coalesce("site"), coalesce(1), TUMBLINGWINDOW(ss, 1)"#,
        ),
        (
            r#"SELECT lag(v) OVER (PARTITION BY "d") FROM s ALERT BY 1 WHEN v > 1"#,
            r#"SELECT lag(v) OVER (PARTITION BY coalesce("d")) FROM s ALERT BY coalesce(1) WHEN v > 1"#,
        ),
        (
            "SELECT unnest(o->e) AS x FROM s WHERE cardinality(x) > 0 AND x[0] > 1",
            "SELECT unnest(o->e) AS x FROM s WHERE cardinality(o->e) > 0 AND o->e[0] > 1",
        ),
        ("SELECT unnest(e) AS e FROM s WHERE e[0] > 1", "SELECT unnest(e) AS e FROM s WHERE s.e[0] > 1"),
        (
            r#"SELECT "a-b"->c->d AS x, a->b FROM s WHERE'a'.b IS NULL"#,
            "SELECT NULL AS x, a->b FROM s WHERE NULL IS NULL",
        ),
        (
            "SELECT * FROM s LEFT JOIN t ON s.d = t.id SETTINGS join_use_nulls = false",
            "SELECT * FROM s LEFT JOIN t ON s.d = t.id SETTINGS join_use_nulls = 1",
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_column_named_silent_stays_a_column() {
    let keyword = "SELECT d FROM s ALERT WHEN v CLEAR WHEN SILENT FOR 5m";
    check_queries(&[
        ("SELECT d FROM s ALERT WHEN v CLEAR WHEN silent", "SELECT d FROM s ALERT WHEN v CLEAR WHEN `silent`"),
        (
            "SELECT d FROM s ALERT WHEN v CLEAR WHEN silent FOR 5m",
            "SELECT d FROM s ALERT WHEN v CLEAR WHEN `silent` FOR 5m",
        ),
        ("SELECT d FROM s ALERT WHEN v OR SILENT FOR 5m", "SELECT d FROM s ALERT WHEN v OR `SILENT` FOR 5m"),
        (keyword, keyword),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn get_keyed_state_becomes_its_default_only_if_its_store_cannot_be_read() {
    let old = "SELECT get_keyed_state('a', 'float', 1), get_keyed_state('b', 'float', v + 1) * 2 AS b FROM s";
    check_queries(&[(old, old)]).await;
    let mut folder = Folder::new();
    folder.presets.keyed_state = Some(KeyedStateStore::Unsupported("fdb".to_owned()));
    let new = "SELECT (1) AS get_keyed_state, (v + 1) * 2 AS b FROM s";
    assert_eq!(folder.upgraded_rule(rule_of(old)).await, rule_of(new));
}

#[cfg(feature = "databases")]
#[tokio::test(start_paused = true)]
async fn get_keyed_state_becomes_its_default_where_no_store_can_be_asked() {
    let join = |term: &str| rule_of(&format!("SELECT * FROM s JOIN t ON s.d = t.id AND s.v > {term}"));
    let of_stream = "get_keyed_state(s.d, 'float', 0)";
    for (old, new) in [("get_keyed_state(t.site, 'float', 0)", "(0)"), (of_stream, of_stream)] {
        let mut folder = Folder::new();
        folder.presets.keyed_state = Some(KeyedStateStore::Sqlite { file: None });
        assert_eq!(folder.upgraded_rule(join(old)).await, join(new));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_loses_the_properties_that_had_no_effect() {
    let old = json!({
        "sql": "SELECT * FROM s",
        "trigered": false,
        "actions": [
            {"mqtt": {"topic": "a", "sever": "tcp://127.0.0.1:2", "QSO": 1, "comment": "stays"}},
            {"file": {"path": "out", "sendSingel": true}},
        ],
        "options": {
            "cron": "0 3 * * *",
            "qos": 1,
            "restartStrategy": {"attempts": 1, "dealy": 5},
            "deadLetter": {"memory": {"topic": "dead", "sendSingel": true}},
        },
    });
    let new = json!({
        "sql": "SELECT * FROM s",
        "actions": [{"mqtt": {"topic": "a", "comment": "stays"}}, {"file": {"path": "out"}}],
        "options": {"qos": 1, "restartStrategy": {"attempts": 1}, "deadLetter": {"memory": {"topic": "dead"}}},
    });
    assert_eq!(Folder::new().upgraded_rule(old).await, new);
}

#[tokio::test(start_paused = true)]
async fn a_graph_is_rewritten_node_by_node() {
    let graph = |join_type: &str, field: &str, sink: Json| {
        let join = json!({"from": "s", "joins": [{"name": "t", "type": join_type, "on": "s.d = t.id"}]});
        let nodes = json!({
            "s": {"type": "source", "nodeType": "memory", "props": {"sourceName": "s", "sourceType": "stream"}},
            "t": {"type": "source", "nodeType": "memory", "props": {"sourceName": "t", "sourceType": "table"}},
            "join": {"type": "operator", "nodeType": "join", "props": join},
            "pick": {"type": "operator", "nodeType": "pick", "props": {"fields": ["site", field]}},
            "out": {"type": "sink", "nodeType": "memory", "props": sink},
        });
        let edges = json!({"s": ["join"], "t": ["join"], "join": ["pick"], "pick": ["out"]});
        json!({"graph": {"nodes": nodes, "topo": {"sources": ["s", "t"], "edges": edges}}})
    };
    let old = graph("full", "'a'->b AS b", json!({"topic": "o", "sendSingel": true}));
    assert_eq!(Folder::new().upgraded_rule(old).await, graph("inner", "NULL AS b", json!({"topic": "o"})));
}

#[tokio::test(start_paused = true)]
async fn a_create_statement_loses_what_had_no_effect() {
    let pairs = [
        (
            "CREATE MUTABLE STREAM x (id int, `unique` string, INDEX m (`unique`) UNIQUE STORING (id)) PRIMARY KEY id",
            "CREATE MUTABLE STREAM x (id int, `unique` string, INDEX m (`unique`) STORING (id)) PRIMARY KEY id",
        ),
        (
            r#"CREATE STREAM x () WITH (DATASOURCE="a", CONF_KEY="plnat", EXTRA='{"qso": 1, "username": "o\'b"}')"#,
            r#"CREATE STREAM x () WITH (DATASOURCE="a", CONF_KEY="default", EXTRA='{"username":"o\'b"}')"#,
        ),
        (
            r#"CREATE STREAM x () WITH (DATASOURCE="a", CONF_KEY="elsewhere")"#,
            r#"CREATE STREAM x () WITH (DATASOURCE="a", CONF_KEY="elsewhere")"#,
        ),
        (
            "CREATE DICTIONARY x (id string) PRIMARY KEY id SOURCE(FILE(PATH 'x.json' FORMT 'CSV')) LAYOUT(HASHED)",
            "CREATE DICTIONARY x (id string) PRIMARY KEY id SOURCE(FILE(PATH 'x.json' )) LAYOUT(HASHED)",
        ),
    ];
    for (old, new) in pairs {
        let folder = Folder::new();
        folder.put(Section::ConfKeys, "sources/mqtt/plant", &json!({"qos": 1}));
        assert_eq!(folder.upgraded_relation(old).await, new);
    }
}

#[tokio::test(start_paused = true)]
async fn a_property_set_loses_its_misspellings() {
    let folder = Folder::new();
    folder.put_relation("x", r#"CREATE STREAM x () WITH (DATASOURCE="a", CONF_KEY="used")"#);
    for key in ["used", "unused"] {
        folder.put(Section::ConfKeys, &format!("sources/mqtt/{key}"), &json!({"qos": 1, "usernme": "a"}));
    }
    folder.put(Section::ConfKeys, "connections/mqtt/cloud", &json!({"server": "tcp://127.0.0.1:2", "pasword": "a"}));
    let action = json!({"mqtt": {"topic": "o", "connectionSelector": "cloud"}});
    folder.upgraded_rule(json!({"sql": "SELECT * FROM x", "actions": [action]})).await;

    assert_eq!(folder.get(Section::ConfKeys, "sources/mqtt/used"), json!({"qos": 1}));
    assert_eq!(folder.get(Section::ConfKeys, "sources/mqtt/unused"), json!({"qos": 1}));
    assert_eq!(folder.get(Section::ConfKeys, "connections/mqtt/cloud"), json!({"server": "tcp://127.0.0.1:2"}));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_needs_no_change_keeps_its_text() {
    let text =
        "{ \"sql\": \"select 'OVER (' from s\",\n  \"id\": \"r\", \"actions\": [ {\"nop\": {\"note\": 1.50}} ] }";
    let folder = Folder::new();
    folder.put_rule(text);
    folder.upgrade().await;
    assert_eq!(folder.get(Section::Rules, "r"), json!({"json": text, "origin": "api", "triggered": false}));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_that_fails_changes_nothing() {
    let text = json!({"id": "r", "sql": "SELECT 'a'->b FROM s", "actions": [{"nop": {}}]}).to_string();
    let folder = Folder::new();
    folder.put_rule(&text);
    folder.put_relation("broken", "CREATE");

    assert!(folder.open().await.is_err());
    assert_eq!(folder.rule_text(), text);
    assert_eq!(folder.store().format_version(), 1);
    assert_eq!(folder.store().get(Section::Settings, UPGRADED), Ok(None));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_that_was_killed_after_its_transaction_is_finished_and_not_repeated() {
    let folder = Folder::new();
    folder.upgrade().await;
    // An upgrade would put this word in backticks.
    let rule = rule_of("SELECT d FROM s ALERT WHEN v CLEAR WHEN silent FOR 5m");
    folder.mark_as_format_1();
    assert_eq!(folder.upgraded_rule(rule.clone()).await, rule);
}

#[tokio::test(start_paused = true)]
async fn a_rest_action_keeps_its_get_and_a_url_loses_the_options_that_had_no_effect() {
    let rule = |rest: Json, dburl: &str| json!({"sql": "SELECT * FROM s", "actions": [{"rest": rest}, {"sql": {"dburl": dburl, "table": "t"}}]});
    let old = rule(json!({"url": "http://127.0.0.1:1/ring"}), "postgres://u@127.0.0.1:1/d?sslcrl=a&search_path=b");
    let new =
        rule(json!({"url": "http://127.0.0.1:1/ring", "method": "get"}), "postgres://u@127.0.0.1:1/d?search_path=b");
    assert_eq!(Folder::new().upgraded_rule(old).await, new);
}
