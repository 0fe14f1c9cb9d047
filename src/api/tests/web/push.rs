use brooklet_core::settings::Limits;

use super::site::Port;
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

/// `None` where nothing answers.
async fn push(port: &Port, call: &str, body: impl ToString) -> Option<(u16, String)> {
    let (method, path) = call.split_once(' ').unwrap();
    let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", port.address()));
    let request = request.body(body.to_string()).unwrap();
    let exchange = || {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let mut response = agent.run(request).ok()?;
        Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
    };
    tokio::task::spawn_blocking(exchange).await.unwrap()
}

async fn push_all(port: &Port, rows: Vec<Json>) {
    for row in rows {
        assert_eq!(push(port, "POST /in", row).await, Some((200, "ok".to_owned())));
    }
}

async fn with_stream(port: &Port) -> Gateway {
    let mut gateway = Gateway::with_limits(Limits { payload_bytes: 100, ..Limits::default() }).await;
    gateway.serve_pushes(port.address()).await;
    gateway.stream("httppush", "/in", json!({})).await;
    gateway
}

#[tokio::test]
async fn the_port_is_open_only_while_a_rule_reads_it() {
    let port = Port::reserve();
    let gateway = with_stream(&port).await;
    assert_eq!(push(&port, "POST /in", "{}").await, None);
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    for n in 0..3 {
        push_all(&port, numbered(n..n + 1)).await;
        gateway.post("/rules/r/restart").await;
    }
    assert_eq!(gateway.output(3).await, numbered(0..3));
    gateway.post("/rules/r/stop").await;
    until("the port is closed", async || push(&port, "POST /in", "{}").await.is_none()).await;
}

#[tokio::test]
async fn each_request_gets_a_true_answer() {
    let port = Port::reserve();
    let gateway = with_stream(&port).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    gateway.ok("PUT /metadata/sources/httppush/confKeys/put", json!({"method": "PUT"})).await;
    gateway.sql(r#"CREATE STREAM f (n bigint) WITH (TYPE="httppush", DATASOURCE="/a b", CONF_KEY="put", FORMAT="urlencoded")"#).await;
    gateway.rule("form", "SELECT * FROM f", mqtt("out"), json!({})).await;
    let long = "x".repeat(101);
    for (call, body, status) in [
        ("POST /in?from=7", r#"[{"n": 0}, {"n": 1}]"#, 200),
        ("POST /in", "{oops", 400),
        ("POST /in", long.as_str(), 413),
        ("PUT /in", "{}", 405),
        ("POST /other", "{}", 404),
        ("PUT /a%20b", "n=2", 200),
    ] {
        assert_eq!(push(&port, call, body).await.unwrap().0, status, "{call} {body}");
    }
    assert_eq!(gateway.output(3).await, numbered(0..3));
    let errors = gateway.errors(2).await;
    assert!(errors[0].contains("{oops") && errors[1].contains("limits.payload_bytes"), "{errors:?}");
}

#[tokio::test]
async fn a_body_is_refused_only_if_no_stream_of_its_path_can_read_it() {
    let port = Port::reserve();
    let gateway = with_stream(&port).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"qos": 1})).await;
    let (status, reason) = push(&port, "POST /in", r#"{"t":"#).await.unwrap();
    assert!(status == 400 && reason.starts_with("the body cannot be read"), "{status} {reason}");
    gateway.sql(r#"CREATE STREAM raw () WITH (TYPE="httppush", DATASOURCE="/in", FORMAT="binary")"#).await;
    gateway.rule("raw", "SELECT * FROM raw", mqtt("raw"), json!({})).await;
    assert_eq!(push(&port, "POST /in", r#"{"t":"#).await.unwrap().0, 200);
}

#[tokio::test]
async fn what_was_answered_counts_once_after_a_power_cut() {
    let port = Port::reserve();
    let mut gateway = with_stream(&port).await;
    let sql = "SELECT count(*) AS rows, sum(n) AS total FROM s GROUP BY COUNTWINDOW(20)";
    gateway.rule("r", sql, mqtt("out"), json!({"qos": 1, "checkpointInterval": "1h"})).await;
    gateway.rule("plain", "SELECT * FROM s", mqtt("plain"), json!({})).await;
    for round in 0..3 {
        push_all(&port, numbered(round * 5..round * 5 + 5)).await;
        match round {
            1 => gateway.restart().await,
            _ => gateway.crash(round as u64).await,
        }
        gateway.await_link("source_s", 1).await;
    }
    push_all(&port, numbered(15..20)).await;
    assert_eq!(gateway.output(1).await, [json!({"rows": 20, "total": 190})]);

    // The log goes with the last durable rule, and a later one starts with nothing.
    gateway.ok("DELETE /rules/r", Json::Null).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"qos": 1})).await;
    push_all(&port, numbered(20..21)).await;
    assert_eq!(gateway.output(1).await, numbered(20..21));
}

#[tokio::test]
async fn a_port_that_is_taken_is_waited_for() {
    let port = Port::reserve();
    let gateway = with_stream(&port).await;
    let squatter = port.listen();
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    gateway.await_link("source_s", -1).await;
    assert!(gateway.status("r").await.to_string().contains("set `push_listen`"));
    drop(squatter);
    gateway.await_link("source_s", 1).await;
    push_all(&port, numbered(0..1)).await;
    assert_eq!(gateway.output(1).await, numbered(0..1));
}

#[tokio::test]
async fn a_path_that_cannot_be_served_is_refused() {
    let port = Port::reserve();
    let gateway = with_stream(&port).await;
    for (path, expected) in [("in", "must start with `/`"), ("/in?x=1", "matched as it is")] {
        gateway.sql(&format!(r#"CREATE OR REPLACE STREAM s () WITH (TYPE="httppush", DATASOURCE="{path}")"#)).await;
        assert!(gateway.refusal_of("SELECT * FROM s", mqtt("out")).await.contains(expected));
    }
}
