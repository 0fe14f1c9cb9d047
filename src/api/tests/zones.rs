//! A change of the time zone while the server runs.

use std::time::Duration;

use serde_json::json;

use super::gateway::{Gateway, mqtt, numbered, pass};

const HOUR: Duration = Duration::from_secs(3600);

async fn move_to(gateway: &Gateway, zone: &str) {
    assert_eq!(gateway.http("PATCH /configs", json!({"timezone": zone})).await.status, 204);
}

#[tokio::test(start_paused = true)]
async fn open_windows_keep_their_rows_and_end_at_the_new_midnight() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    for (id, window) in [("day", "TUMBLINGWINDOW(dd, 1)"), ("two", "HOPPINGWINDOW(dd, 2, 1)")] {
        let sql = format!("SELECT count(*) AS n, format_time(window_end(), 'HH:mm') AS e FROM demo GROUP BY {window}");
        gateway.rule(id, &sql, mqtt(id), json!({})).await;
    }
    gateway.publish("in", numbered(0..2)).await;
    move_to(&gateway, "Asia/Kolkata").await;
    gateway.publish("in", numbered(0..1)).await;

    pass(19 * HOUR).await;
    let counted = |n: i64| json!({"n": n, "e": "00:00"});
    assert_eq!(gateway.take("day"), [counted(3)]);
    gateway.publish("in", numbered(0..1)).await;
    pass(48 * HOUR).await;
    assert_eq!(gateway.take("day"), [counted(1), counted(0)]);
    assert_eq!(gateway.take("two"), [counted(3), counted(4), counted(1)]);
}

#[tokio::test(start_paused = true)]
async fn tables_and_dictionaries_read_times_in_the_new_zone() {
    let gateway = Gateway::start().await;
    std::fs::write(gateway.path("due.csv"), "id,due\n1,2030-01-01 12:00:00\n").unwrap();
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.sql("CREATE MUTABLE STREAM visits (id int64, seen datetime) PRIMARY KEY id").await;
    let source = "SOURCE(FILE(PATH 'due.csv' FORMAT 'CSVWithNames')) LAYOUT(HASHED())";
    gateway.sql(&format!("CREATE DICTIONARY plans (id int64, due datetime) PRIMARY KEY id {source}")).await;
    gateway.rule("write", "SELECT id, seen FROM demo", json!({"memory": {"topic": "visits"}}), json!({})).await;
    assert_eq!(gateway.sql("SELECT due FROM plans").await["rows"], json!([{"due": "2030-01-01T12:00:00Z"}]));

    move_to(&gateway, "Asia/Tokyo").await;
    gateway.publish("in", [json!({"id": 1, "seen": "2030-01-01 12:00:00"})]).await;
    assert_eq!(
        gateway.sql("SELECT seen FROM table(visits)").await["rows"],
        json!([{"seen": "2030-01-01T12:00:00+09:00"}])
    );
    assert_eq!(gateway.sql("SELECT due FROM plans").await["rows"], json!([{"due": "2030-01-01T12:00:00+09:00"}]));
}
