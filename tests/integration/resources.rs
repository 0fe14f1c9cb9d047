//! What rules hold on to: memory, sockets and connections to a broker.

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, wait_until};

#[cfg(target_os = "linux")]
fn memory(server: &Server) -> usize {
    server.ok("GET /", &Json::Null)["memoryUsed"].as_str().unwrap().parse().unwrap()
}

fn broker_metric(broker: &Server, name: &str) -> Json {
    broker.ok("GET /broker", &Json::Null)[name].clone()
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_rule_costs_less_than_20_kib() {
    let memory_with = |count: usize| {
        let rule = |n| {
            let sql = format!("SELECT * FROM demo WHERE t > {n}");
            json!({"id": format!("r{n}"), "sql": sql, "actions": [{"mqtt": {"topic": "out"}}]})
        };
        let mut server = Server::new(None);
        server.write("rules/demo.sql", r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#);
        server.write("rules/all.json", &(0..count).map(rule).collect::<Json>().to_string());
        server.start();
        assert_eq!(server.status(&format!("r{}", count - 1))["status"], "running");
        memory(&server)
    };
    let each = (memory_with(1500) - memory_with(1)) / 1500;
    assert!(each < 20 << 10, "{each} bytes");
}

#[test]
fn rules_with_one_client_id_share_one_connection() {
    let broker = Server::started(None);
    let server = Server::started(Some(broker.mqtt_port));
    server.ok("PUT /metadata/sources/mqtt/confKeys/default", &json!({"clientid": "gateway"}));
    for id in ["a", "b", "c"] {
        server.sql(&format!(r#"CREATE STREAM {id} () WITH (DATASOURCE="in/{id}")"#));
        server.rule(id, &format!("SELECT * FROM {id}"), &json!({"mqtt": {"topic": "out", "clientid": "gateway"}}));
    }
    wait_until("all have subscribed", || broker_metric(&broker, "subscriptions") == 3);
    let device = Client::subscribed(broker.mqtt_port, "out");
    for id in ["a", "b", "c"] {
        device.publish(&format!("in/{id}"), [json!({"to": id})], false);
        assert_eq!(device.receive().1, json!([{"to": id}]));
    }
    assert_eq!(["clients", "takeovers"].map(|name| broker_metric(&broker, name)), [2, 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_rule_that_is_replaced_1000_times_leaves_no_memory_or_connection_behind() {
    let broker = Server::started(None);
    let server = Server::started(Some(broker.mqtt_port));
    server.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#);
    let memory_after = |rounds: std::ops::Range<usize>| {
        for round in rounds {
            let sql = format!("SELECT count(*) FROM demo WHERE n > {round} GROUP BY TUMBLINGWINDOW(mi, 10)");
            server.rule("busy", &sql, &json!({"mqtt": {"topic": format!("out/{round}")}}));
        }
        memory(&server)
    };
    let warm = memory_after(0..200);
    let last = memory_after(200..1000);
    assert!(last < warm + (2 << 20), "from {warm} to {last} bytes");
    wait_until("the stream and the sink have a connection each", || broker_metric(&broker, "clients") == 2);
    server.ok("DELETE /rules/busy", &Json::Null);
    wait_until("no connection is left", || broker_metric(&broker, "clients") == 0);
}
