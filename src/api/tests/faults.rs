//! What a caller is told when the server itself fails.

use std::sync::atomic::Ordering;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt};

const TABLES: &str = r#"
    CREATE STREAM demo () WITH (DATASOURCE="demo");
    CREATE TABLE sites () WITH (TYPE="memory", KEY="id");
    CREATE MUTABLE STREAM parts (id int) PRIMARY KEY id SETTINGS storage = 'disk'"#;

async fn status_with_a_full_disk(call: &str, body: Json) -> u16 {
    let gateway = Gateway::start().await;
    gateway.sql(TABLES).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    let answer = gateway.http(call, body).await;
    assert!(answer.text.contains("free some space"), "{call}: {}", answer.text);
    answer.status
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_is_a_500_on_our_own_routes() {
    let calls = [
        ("POST /sql", json!({"sql": "CREATE STREAM more ()"})),
        ("POST /sql", json!({"sql": "INSERT INTO sites (id) VALUES (1)"})),
        ("POST /sql", json!({"sql": "INSERT INTO parts (id) VALUES (1)"})),
        ("POST /tables/sites/import", json!("id\n1\n")),
        ("POST /apply", json!({"files": {"a.sql": "CREATE STREAM more ()"}})),
    ];
    for (call, body) in calls {
        assert_eq!(status_with_a_full_disk(call, body.clone()).await, 500, "{call} {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_is_a_400_on_ekuipers_routes() {
    let calls = [
        ("POST /streams", json!({"sql": "CREATE STREAM more ()"})),
        ("POST /rules", json!({"id": "r", "sql": "SELECT * FROM demo", "actions": [mqtt("out")]})),
        ("PUT /metadata/sources/mqtt/confKeys/k", json!({"qos": 1})),
    ];
    for (call, body) in calls {
        assert_eq!(status_with_a_full_disk(call, body).await, 400, "{call}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_is_still_a_400_while_the_disk_is_full() {
    let gateway = Gateway::start().await;
    gateway.sql(TABLES).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    for sql in ["SELEC 1", "INSERT INTO sites (name) VALUES ('no key')"] {
        assert_eq!(gateway.http("POST /sql", json!({"sql": sql})).await.status, 400, "{sql}");
    }
}
