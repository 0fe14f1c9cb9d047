//! The rules folder, as it is edited under a running server.

use std::time::Duration;

use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, pass};

const STREAMS: &str = r#"CREATE STREAM demo (n bigint) WITH (DATASOURCE="in");"#;
const TABLE: &str = r#"CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KEY="n");"#;

fn relay(least: i64) -> String {
    json!({"id": "relay", "sql": format!("SELECT n FROM demo WHERE n >= {least}"), "actions": [mqtt("out")]})
        .to_string()
}

/// An empty text removes the file. Returns the problems.
pub async fn save(gateway: &Gateway, files: &[(&str, &str)]) -> String {
    for (name, text) in files {
        let path = gateway.path("rules").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        if text.is_empty() { std::fs::remove_file(path) } else { std::fs::write(path, text) }.unwrap();
    }
    gateway.folder.load().await.unwrap();
    gateway.folder.problems().iter().map(|problem| format!("{problem}\n")).collect()
}

async fn relayed(gateway: &Gateway) -> usize {
    gateway.publish("in", numbered(0..10)).await;
    gateway.take("out").len()
}

#[tokio::test(start_paused = true)]
async fn files_load_in_any_order_and_own_what_they_declare() {
    let mut gateway = Gateway::start().await;
    assert_eq!(save(&gateway, &[("a.json", &relay(0)), ("z/streams.sql", STREAMS), (".a.json", "{")]).await, "");
    assert_eq!(relayed(&gateway).await, 10);
    for (call, body) in [("PUT /rules/relay", json!(relay(1))), ("DELETE /rules/relay", Json::Null)] {
        assert_eq!(gateway.refusal(call, body).await, "`relay` is declared in the rule file a.json; change it there");
    }
    assert!(gateway.refusal("PUT /streams/demo", json!({"sql": STREAMS})).await.contains("z/streams.sql"));

    gateway.post("/rules/relay/stop").await;
    assert_eq!(save(&gateway, &[("a.json", ""), ("moved.json", &format!("[{}]", relay(4)))]).await, "");
    gateway.restart().await;
    assert_eq!(relayed(&gateway).await, 0);
    gateway.post("/rules/relay/start").await;
    assert_eq!(relayed(&gateway).await, 6);

    assert_eq!(save(&gateway, &[("moved.json", ""), ("z/streams.sql", "")]).await, "");
    assert_eq!((gateway.get("/rules").await, gateway.get("/streams").await), (json!([]), json!([])));
}

#[tokio::test(start_paused = true)]
async fn a_broken_file_is_named_with_its_line_and_its_last_good_version_runs_on() {
    let mut gateway = Gateway::start().await;
    save(&gateway, &[("relay.json", &relay(2)), ("streams.sql", STREAMS)]).await;
    let good = relay(2);
    let mut transcript = String::new();
    let edits = [
        ("relay.json", "[\n  {\"id\": \"relay\",\n  \"sql\" 1}]".to_owned(), good.as_str()),
        ("relay.json", format!("[{},\n{}]", relay(9), relay(0).replace("relay", "two").replace("demo", "dmeo")), &good),
        ("relay.json", format!("[{0},\n\n{0}]", relay(9)), &good),
        ("relay.json", format!("\n{}", relay(9).replace("out", "${BROOKLET_TEST_UNSET}")), &good),
        ("another.json", relay(9), ""),
        ("streams.sql", format!("{STREAMS}\nCREATE STREAM more (n bigin)"), STREAMS),
        ("streams.sql", STREAMS.replace("n bigint", "m bigint"), STREAMS),
        ("streams.sql", String::new(), STREAMS),
    ];
    for (file, broken, mended) in edits {
        transcript += &save(&gateway, &[(file, &broken)]).await;
        assert_eq!(relayed(&gateway).await, 8, "{transcript}");
        gateway.restart().await;
        assert_eq!(relayed(&gateway).await, 8, "{transcript}");
        assert_eq!(save(&gateway, &[(file, mended)]).await, "");
    }
    expect![[r#"
        relay.json:3: not a rule, a list of rules or a ruleset in JSON: expected `:` at line 3 column 9
        relay.json:2: rule `two`: line 1, column 15: there is no stream or table named `dmeo`; did you mean `demo`?
        SELECT n FROM dmeo WHERE n >= 0
                      ^
        relay.json:3: the rule `relay` is declared twice; rename or remove one
        relay.json:2: the variable BROOKLET_TEST_UNSET is not set; set it, or write ${BROOKLET_TEST_UNSET:-default}
        another.json:1: rule `relay`: `relay` is declared in the rule file relay.json; change it there
        streams.sql:2: line 2, column 23: unknown type `bigin`: the types are bigint, float, string, boolean, datetime, bytea, array and struct; did you mean `bigint`?
        CREATE STREAM more (n bigin)
                              ^
        relay.json:1: rule `relay`: line 1, column 8: there is no column `n` in `demo`; did you mean `m`?
        SELECT n FROM demo WHERE n >= 2
               ^
        streams.sql:1: this would break rule `relay`; change that too: line 1, column 8: there is no column `n` in `demo`; did you mean `m`?
        SELECT n FROM demo WHERE n >= 2
               ^
        streams.sql: `demo` is no longer declared, but stays while rule `relay` uses it
    "#]].assert_eq(&transcript);
}

#[tokio::test(start_paused = true)]
async fn an_insert_runs_once_and_removing_the_file_keeps_the_rows() {
    let mut gateway = Gateway::start().await;
    let file = format!("{TABLE} INSERT INTO sites (n, name) VALUES (1, 'from the file')");
    save(&gateway, &[("sites.sql", &file)]).await;
    gateway.sql("UPDATE sites SET name = 'edited'").await;
    gateway.restart().await;
    save(&gateway, &[("sites.sql", ""), ("renamed.sql", &file)]).await;
    gateway.restart().await;
    save(&gateway, &[("renamed.sql", "")]).await;
    assert_eq!(gateway.get("/tables").await, json!([]));
    gateway.restart().await;
    save(&gateway, &[("sites.sql", TABLE)]).await;
    assert_eq!(gateway.sql("SELECT name FROM sites").await, json!({"rows": [{"name": "edited"}]}));
}

#[tokio::test(start_paused = true)]
async fn a_ruleset_loads_as_people_save_it() {
    let rule = json!({"sql": "SELECT n FROM demo", "actions": [mqtt("out")], "options": {"runAsync": true, "qos": ""}});
    let text =
        format!("{:#}", json!({"streams": {"demo": STREAMS}, "tables": {}, "rules": {"relay": rule.to_string()}}));
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        let gateway = Gateway::start().await;
        std::fs::create_dir(gateway.path("rules")).unwrap();
        std::fs::write(gateway.path("rules/INIT.JSON"), bytes).unwrap();
        assert_eq!(save(&gateway, &[]).await, "");
        assert_eq!(relayed(&gateway).await, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_folder_keeps_its_rules_and_an_empty_one_removes_them() {
    let mut gateway = Gateway::start().await;
    assert_eq!(save(&gateway, &[]).await, "");
    save(&gateway, &[("relay.json", &relay(2)), ("z/streams.sql", STREAMS)]).await;
    std::fs::remove_dir_all(gateway.path("rules")).unwrap();
    gateway.restart().await;
    assert!(save(&gateway, &[]).await.contains("rules: the folder cannot be listed"));
    assert_eq!(relayed(&gateway).await, 8);
    std::fs::create_dir(gateway.path("rules")).unwrap();
    assert_eq!((save(&gateway, &[]).await, gateway.get("/rules").await), (String::new(), json!([])));
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn edits_behind_links_are_noticed_and_a_circle_of_links_is_read_once() {
    let gateway = Gateway::start().await;
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(gateway.path(target), gateway.path("link")).unwrap();
        std::fs::rename(gateway.path("link"), gateway.path(name)).unwrap();
    };
    let write = |name: &str, text: &str| std::fs::write(gateway.path(name), text).unwrap();
    let relayed_soon = async || {
        pass(Duration::from_secs(5)).await;
        assert_eq!(gateway.folder.problems(), []);
        relayed(&gateway).await
    };
    for version in ["one", "two"] {
        std::fs::create_dir(gateway.path(version)).unwrap();
        write(&format!("{version}/streams.sql"), STREAMS);
    }
    write("elsewhere", &relay(1));
    write("two/relay.json", &relay(3));
    link("elsewhere", "one/relay.json");
    link("one", "one/circle");
    tokio::spawn(gateway.folder.clone().watch());
    assert_eq!(relayed_soon().await, 0);
    link("one", "rules");
    assert_eq!(relayed_soon().await, 9);
    write("elsewhere", &relay(-10));
    assert_eq!(relayed_soon().await, 10);
    link("two", "rules");
    assert_eq!(relayed_soon().await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_file_loads_once_rest_has_made_what_it_lacked() {
    let gateway = Gateway::start().await;
    assert!(save(&gateway, &[("relay.json", &relay(2))]).await.contains("no stream or table named `demo`"));
    tokio::spawn(gateway.folder.clone().watch());
    pass(Duration::from_secs(5)).await;
    gateway.sql(STREAMS).await;
    pass(Duration::from_secs(5)).await;
    assert_eq!(relayed(&gateway).await, 8);
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_file_that_keeps_its_size_and_time_is_loaded_again() {
    let gateway = Gateway::start().await;
    gateway.sql(STREAMS).await;
    save(&gateway, &[("relay.json", &relay(2))]).await;
    let path = gateway.path("rules/relay.json");
    let modified = path.metadata().unwrap().modified().unwrap();
    tokio::spawn(gateway.folder.clone().watch());
    pass(Duration::from_secs(5)).await;
    assert_eq!(relayed(&gateway).await, 8);

    // An inode's time can be as coarse as the kernel's tick.
    std::thread::sleep(Duration::from_millis(20));
    std::fs::write(&path, relay(3)).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    pass(Duration::from_secs(5)).await;
    assert_eq!(relayed(&gateway).await, 7);
}

#[tokio::test(start_paused = true)]
async fn taking_a_create_out_of_a_file_loses_no_rows() {
    let mutable = "CREATE MUTABLE STREAM sites (n bigint) PRIMARY KEY (n)";
    for create in [TABLE, mutable, &format!("{mutable} SETTINGS storage = 'disk'")] {
        let mut gateway = Gateway::start().await;
        let whole = format!("{STREAMS} {create}");
        assert_eq!(save(&gateway, &[("all.sql", &whole)]).await, "");
        gateway.sql("INSERT INTO sites (n) VALUES (1)").await;
        assert_eq!(save(&gateway, &[("all.sql", STREAMS)]).await, "");
        pass(Duration::from_secs(60)).await;
        gateway.restart().await;
        assert_eq!(save(&gateway, &[("all.sql", &whole)]).await, "");
        assert_eq!(gateway.sql("SELECT n FROM sites").await["rows"], json!([{"n": 1}]), "{create}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_whose_rows_are_only_in_memory_stays_until_it_is_empty() {
    let gateway = Gateway::start().await;
    save(&gateway, &[("all.sql", &TABLE.replace("KEY=", r#"PERSIST="false", KEY="#))]).await;
    gateway.sql("INSERT INTO sites (n) VALUES (1)").await;
    assert!(save(&gateway, &[("all.sql", STREAMS)]).await.contains("stays while it has rows"));
    pass(Duration::from_secs(5)).await;
    assert_eq!(gateway.sql("SELECT n FROM sites").await["rows"], json!([{"n": 1}]));
    gateway.sql("DELETE FROM sites WHERE n = 1").await;
    assert_eq!(save(&gateway, &[]).await, "");
    assert_eq!(gateway.get("/tables").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_queue_keeps_its_rows_when_its_streams_are_taken_out_of_a_file() {
    let stream = |name: &str, time: &str| {
        format!(
            r#"CREATE STREAM {name} () WITH (TYPE="queue", DATASOURCE="q", EXTRA='{{"retentionTime": "{time}"}}');"#
        )
    };
    let mut gateway = Gateway::start().await;
    let brief = stream("brief", "1m");
    assert_eq!(save(&gateway, &[("all.sql", &(stream("lasting", "72h") + &brief))]).await, "");
    gateway.sql("INSERT INTO lasting (n) VALUES (1)").await;
    assert!(save(&gateway, &[("all.sql", &brief)]).await.contains("the queue `q` would lose rows"));
    pass(Duration::from_secs(3600)).await;
    assert_eq!(gateway.get("/queues/q").await["rows"], 1);

    assert_eq!(save(&gateway, &[("all.sql", STREAMS)]).await, "");
    gateway.restart().await;
    pass(Duration::from_secs(3600)).await;
    assert_eq!(gateway.get("/queues/q").await["rows"], 1);
}
