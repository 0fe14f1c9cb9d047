//! `POST /backtest`.

mod causes;
mod fidelity;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, pass};
use super::rule_files::save;

const SECOND: Duration = Duration::from_secs(1);
const DEFINITIONS: &str = r#"
    CREATE STREAM readings () WITH (DATASOURCE="sensors/#", TIMESTAMP="ts");
    CREATE STREAM cleaned () WITH (TYPE="memory", DATASOURCE="cleaned");
    CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="id");"#;
const HOT: &str = "SELECT device, temp FROM readings WHERE temp > 30";

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(DEFINITIONS).await;
    gateway
}

fn rule(id: &str, sql: &str, action: Json) -> Json {
    json!({"id": id, "sql": sql, "actions": [action]})
}

/// One reading of `device`, and then a second's pause.
async fn read(gateway: &Gateway, device: &str, temp: i64) {
    let now = gateway.engine.settings().clock.now();
    gateway.publish(&format!("sensors/{device}"), [json!({"device": device, "temp": temp, "ts": now})]).await;
    pass(SECOND - Duration::from_millis(1)).await;
}

async fn read_all(gateway: &Gateway, temps: &[i64]) {
    for &temp in temps {
        read(gateway, "a", temp).await;
    }
}

fn counts([before, after, added, removed]: [u64; 4]) -> Json {
    json!({"before": before, "after": after, "added": added, "removed": removed})
}

fn has_note(reply: &Json, part: &str) -> bool {
    reply["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(part))
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_compared_with_what_ran_and_nothing_is_sent() {
    let gateway = gateway().await;
    gateway.rule("hot", HOT, mqtt("out"), Json::Null).await;
    gateway.rule("ids", "SELECT newuuid() AS id FROM readings", mqtt("ids"), Json::Null).await;
    read_all(&gateway, &[20, 26, 31, 28, 45]).await;
    gateway.take_all();

    let edited = rule("hot", "SELECT device, temp FROM readings WHERE temp BETWEEN 25 AND 40", mqtt("out"));
    let new = rule("cold", "SELECT temp FROM readings WHERE temp < 25", mqtt("cold"));
    let reply = gateway.ok("POST /backtest", json!({"rules": [edited, new], "show": 2})).await;
    let expected = json!({"cold": counts([0, 1, 1, 0]), "hot": counts([2, 3, 2, 1]), "ids": counts([5, 5, 0, 0])});
    assert_eq!(reply["rules"], expected);
    let added = |second: i64, temp: i64| json!({"change": "added", "time": START + second * 1000, "row": {"device": "a", "temp": temp}});
    assert_eq!(reply["details"]["hot"]["differences"], json!([added(1, 26), added(3, 28)]));
    assert_eq!(reply["readings"], 5);
    assert_eq!(gateway.take_all(), []);
    assert_eq!(gateway.get("/rules/hot").await["sql"], HOT);

    let period = json!({"since": (START + 2000).to_string(), "until": (START + 4000).to_string()});
    assert_eq!(gateway.ok("POST /backtest", period).await["rules"]["hot"], counts([1, 1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_reaches_the_rules_that_it_feeds_and_changes_no_table() {
    let gateway = gateway().await;
    gateway
        .sql(r#"CREATE STREAM queued () WITH (TYPE="queue"); INSERT INTO devices (id, site) VALUES ('a', 'x')"#)
        .await;
    let joining = "SELECT c.temp, d.site FROM cleaned c JOIN devices d ON c.device = d.id";
    gateway.rule("first", HOT, memory("cleaned"), Json::Null).await;
    gateway.rule("second", joining, json!({"queue": {"queue": "queued"}}), Json::Null).await;
    gateway.rule("third", "SELECT * FROM queued", mqtt("out"), Json::Null).await;
    gateway.rule("apart", HOT, mqtt("apart"), Json::Null).await;
    read_all(&gateway, &[20, 26, 31]).await;

    let writing = rule("writing", "SELECT 'b' AS id FROM readings", memory("devices"));
    let rules = json!([rule("first", &HOT.replace("30", "25"), memory("cleaned")), writing]);
    let reply = gateway.ok("POST /backtest", json!({"rules": rules, "onlyChanged": true})).await;
    let one_more = counts([1, 2, 1, 0]);
    let expected = json!({"first": one_more, "second": one_more, "third": one_more, "writing": counts([0, 3, 3, 0])});
    assert_eq!(reply["rules"], expected);
    assert!(has_note(&reply, "tables are read as they are now, not as they were then: `devices`"), "{reply}");
    assert_eq!(gateway.sql("SELECT id FROM devices").await["rows"], json!([{"id": "a"}]));
    assert_eq!(gateway.get("/queues/queued").await["rows"], 1);
}

#[tokio::test(start_paused = true)]
async fn an_edit_reaches_the_rules_that_read_it_on_the_broker() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM alerts () WITH (DATASOURCE="alerts/#")"#).await;
    gateway.rule("hot", HOT, mqtt("alerts/hot/{{.device}}"), Json::Null).await;
    gateway.rule("cold", "SELECT temp FROM readings WHERE temp < 25", mqtt("alerts/cold"), Json::Null).await;
    gateway.rule("pager", "SELECT temp, meta(topic) AS topic FROM alerts", mqtt("pager"), Json::Null).await;
    read_all(&gateway, &[20, 26, 31]).await;
    gateway.publish("alerts/manual", [json!({"temp": 0})]).await;
    assert_eq!(gateway.take("pager").len(), 3);

    let edited = rule("hot", &HOT.replace("30", "25"), mqtt("alerts/hot/{{.device}}"));
    let reply = gateway.ok("POST /backtest", json!({"rules": [edited], "onlyChanged": true})).await;
    assert_eq!(reply["rules"]["pager"], counts([3, 4, 1, 0]));
    assert_eq!(reply["details"]["pager"]["differences"][0]["row"], json!({"temp": 26, "topic": "alerts/hot/a"}));
}

#[tokio::test(start_paused = true)]
async fn a_folder_may_edit_what_the_servers_own_files_declare() {
    let gateway = Gateway::start().await;
    let hot = rule("hot", "SELECT temp FROM warm", mqtt("out")).to_string();
    let other = rule("other", HOT, mqtt("other")).to_string();
    let with_view =
        |least: i64| format!("{DEFINITIONS} CREATE VIEW warm AS SELECT * FROM readings WHERE temp > {least}");
    assert_eq!(save(&gateway, &[("all.sql", &with_view(30)), ("hot.json", &hot), ("other.json", &other)]).await, "");
    read_all(&gateway, &[26, 31]).await;
    read(&gateway, "b", 40).await;

    std::fs::write(gateway.path("sites.csv"), "id,site\nb,north\n").unwrap();
    let more = r#"
        CREATE STREAM of_a () WITH (DATASOURCE="sensors/a");
        CREATE TABLE sites () WITH (TYPE="file", DATASOURCE="sites.csv", EXTRA='{"fileType": "csv", "hasHeader": true}');
        CREATE TABLE limits () WITH (TYPE="memory", DATASOURCE="limits", KEY="id");
        INSERT INTO limits (id, most) VALUES ('a', 30);"#;
    let limited = rule("limited", "SELECT temp FROM of_a JOIN limits ON device = id WHERE temp > most", mqtt("l"));
    let placed = rule("placed", "SELECT site FROM readings JOIN sites ON device = id", mqtt("p"));
    let new = json!([limited, placed]).to_string();
    let files = json!({"all.sql": with_view(25), "hot.json": hot, "more.sql": more, "new.json": new});
    let reply = gateway.ok("POST /backtest", json!({"files": files, "replacesFolder": true})).await;
    let one_new = counts([0, 1, 1, 0]);
    let expected =
        json!({"hot": counts([2, 3, 1, 0]), "other": counts([2, 0, 0, 2]), "limited": one_new, "placed": one_new});
    assert_eq!(reply["rules"], expected);
    assert_eq!(gateway.ok("POST /backtest", json!({"files": files})).await["rules"]["other"], counts([2, 2, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn an_edited_insert_is_tried_on_a_copy_of_its_table() {
    let gateway = Gateway::start().await;
    let with_limit = |most: i64| format!("{DEFINITIONS} INSERT INTO devices (id, most) VALUES ('a', {most});");
    let hot = rule("hot", "SELECT temp FROM readings JOIN devices ON device = id WHERE temp > most", mqtt("out"));
    assert_eq!(save(&gateway, &[("all.sql", &with_limit(40)), ("hot.json", &hot.to_string())]).await, "");
    gateway.sql("INSERT INTO devices (id, most) VALUES ('a', 30), ('b', 0)").await;
    read_all(&gateway, &[26, 31]).await;
    read(&gateway, "b", 1).await;

    // An INSERT that has run does not run again, so it does not undo the later change.
    for (most, expected) in [(40, [2, 2, 0, 0]), (25, [2, 3, 1, 0])] {
        let reply = gateway.ok("POST /backtest", json!({"files": {"all.sql": with_limit(most)}})).await;
        assert_eq!(reply["rules"]["hot"], counts(expected), "{most}");
    }
    assert_eq!(gateway.sql("SELECT most FROM devices WHERE id = 'a'").await["rows"], json!([{"most": 30}]));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_tried_is_refused_or_noted() {
    let gateway = gateway().await;
    gateway.rule("hot", HOT, mqtt("out"), Json::Null).await;
    read_all(&gateway, &[31, 32]).await;
    let trying = |sql: &str| json!({"rules": [rule("hot", sql, mqtt("out"))]});
    let refusal = gateway.refusal("POST /backtest", trying("SELECT * FROM raedings")).await;
    assert!(refusal.starts_with("rule `hot`:") && refusal.contains("did you mean `readings`"), "{refusal}");
    assert!(gateway.refusal("POST /backtest", json!({"since": "soon"})).await.contains("is not a time"));

    let failing = gateway.ok("POST /backtest", trying("SELECT device * 2 AS twice FROM readings")).await;
    assert!(has_note(&failing, "in `hot`, 2 rows would have failed, where 0 did"), "{failing}");
    assert!(has_note(&failing, "`readings`"), "history does not reach back a week: {failing}");
}

#[tokio::test(start_paused = true)]
async fn backtests_take_turns_and_end_with_their_callers() {
    let gateway = gateway().await;
    gateway.rule("hot", HOT, mqtt("out"), Json::Null).await;
    read(&gateway, "a", 31).await;
    pass(6 * 86_400 * SECOND).await;
    // Six days of milliseconds would take minutes.
    let endless = rule("ticks", "SELECT count(*) FROM readings GROUP BY TumblingWindow(ms, 1)", mqtt("out"));
    let body = json!({"rules": [endless]});
    let calls = (0..6).map(|_| gateway.http("POST /backtest", body.clone()).boxed_local());
    let (first_answer, _, others) = futures_util::future::select_all(calls).await;
    assert_eq!(first_answer.status, 429);
    drop(others);

    let answers = join_all((0..2).map(|_| gateway.ok("POST /backtest", json!({})))).await;
    assert!(answers.iter().all(|answer| answer["rules"]["hot"] == counts([1, 1, 0, 0])));
}
