//! Tables that several nodes share.

use serde_json::{Value as Json, json};

use super::{Nats, declare, node, sorted, to_stream, wait_for_words, with_streams};
use crate::server::{Server, wait_until};

const DEVICES: &str = r#"CREATE TABLE devices () WITH (TYPE="nats", DATASOURCE="assets", KEY="id")"#;

fn select(node: &Server, query: &str) -> Vec<Json> {
    sorted(node.sql(query)["rows"].as_array().unwrap().clone())
}

fn wait_for_rows(node: &Server, table: &str, rows: &Json) {
    let held = || select(node, &format!("SELECT * FROM {table}"));
    wait_until(&format!("{table} has {rows}"), || held() == *rows.as_array().unwrap());
}

#[test]
#[ignore = "needs nats-server"]
fn every_node_follows_statements_rules_and_other_clients() {
    let nats = Nats::start();
    let [mut first, second] = ["1/2", "2/2"].map(|share| node(&nats, share));
    [&first, &second].iter().for_each(|node| _ = node.sql(DEVICES));
    first.sql("INSERT INTO devices (id, site) VALUES ('a', 'north'), ('b *', 'south')");
    assert_eq!(select(&first, "SELECT site FROM devices WHERE id = 'b *'"), [json!({"site": "south"})]);
    wait_for_rows(&second, "devices", &json!([{"id": "a", "site": "north"}, {"id": "b *", "site": "south"}]));

    second.sql("UPDATE devices SET site = 'west' WHERE id = 'a'");
    second.sql("DELETE FROM devices WHERE site = 'south'");
    nats.store([("$KV.assets.broken", json!(7)), ("$KV.assets.c", json!({"site": "east"}))]);
    wait_for_rows(&first, "devices", &json!([{"id": "a", "site": "west"}, {"id": "c", "site": "east"}]));

    first.kill();
    second.sql("CREATE STREAM changes (id string, site string, kind string)");
    second.rule("keep", "SELECT * FROM changes", &json!({"nats": {"table": "devices", "rowkindField": "kind"}}));
    second.sql("INSERT INTO changes (id, site, kind) VALUES ('a', '', 'delete'), ('d', 'dock', 'upsert')");
    let sites = |node: &Server| select(node, "SELECT site FROM devices");
    wait_until("the rule has written", || sites(&second) == [json!({"site": "dock"}), json!({"site": "east"})]);
    // Not even the mark of the delete is left.
    nats.api("STREAM.PURGE.KV_assets", &json!({"filter": "$KV.assets.a"}));
    first.start();
    wait_until("the first has followed", || sites(&first) == sites(&second));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_is_not_ready_and_joins_nothing_until_it_has_caught_up() {
    let mut home = Nats::start();
    let nats = with_streams("");
    let writer = node(&home, "1/1");
    writer.sql(DEVICES);
    writer.sql("INSERT INTO devices (id, site) VALUES ('a', 'north')");
    let joiner = node(&home, "1/1");
    home.kill();

    joiner.sql(DEVICES);
    declare(&joiner, "input", "in/#", (nats.props(&json!({"stream": "IN"})), ""));
    nats.store([("in.a", json!({"id": "a"}))]);
    joiner.rule("join", "SELECT d.site FROM input i LEFT JOIN devices d ON i.id = d.id", &to_stream(&nats));
    wait_for_words(&joiner, "/rules/join/why", "table_behind");
    assert_eq!(joiner.http("GET /readyz", &[], &Json::Null).0, 503);
    let (_, refused) = joiner.http("POST /sql", &[], &json!({"sql": "INSERT INTO devices (id) VALUES ('b')"}));
    assert!(refused.to_string().contains("nothing was written"), "{refused}");

    home.restart();
    assert_eq!(nats.payloads("OUT", 1), [json!({"site": "north"})]);
    assert_eq!(joiner.http("GET /readyz", &[], &Json::Null).0, 200);

    home.kill();
    nats.store([("in.a", json!({"id": "a"}))]);
    assert_eq!(nats.payloads("OUT", 2)[1], json!({"site": "north"}));
}

#[test]
#[ignore = "needs nats-server"]
fn a_shared_mutable_stream_has_types_and_changes_in_a_jetstream_domain() {
    let nats = with_streams("jetstream { domain: hub }");
    let [writer, reader] = [(); 2].map(|()| node(&nats, "1/1"));
    for node in [&writer, &reader] {
        node.sql(
            r#"CREATE MUTABLE STREAM stock (site string, part uint32, count int32) PRIMARY KEY (site, part)
               SETTINGS nats_bucket = 'stock', nats_extra = '{"domain": "hub"}'"#,
        );
    }
    reader.rule("changes", "SELECT part, count FROM stock", &to_stream(&nats));
    writer.sql("INSERT INTO stock (site, part, count) VALUES ('a.b', 7, 1)");
    assert_eq!(nats.payloads("OUT", 1), [json!({"part": 7, "count": 1})]);
    writer.sql("UPDATE stock SET count = count + 1 WHERE part = 7");
    let wrong = json!({"sql": "INSERT INTO stock (site, part, count) VALUES ('a', 8, 1), ('a', 9, 'many')"});
    assert_eq!(writer.http("POST /sql", &[], &wrong).0, 400);
    wait_for_rows(&reader, "table(stock)", &json!([{"site": "a.b", "part": 7, "count": 2}]));
    assert_eq!(nats.count("KV_stock"), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_copy_follows_what_leaves_no_mark_and_says_when_it_cannot() {
    let mut nats = Nats::start();
    let node = node(&nats, "1/1");
    node.sql(DEVICES);
    node.sql("INSERT INTO devices (id) VALUES ('a'), ('b'), ('c')");
    wait_for_rows(&node, "devices", &json!([{"id": "a"}, {"id": "b"}, {"id": "c"}]));
    nats.api("STREAM.PURGE.KV_assets", &json!({"keep": 1}));
    wait_for_rows(&node, "devices", &json!([{"id": "c"}]));

    nats.api("STREAM.DELETE.KV_assets", &Json::Null);
    wait_for_rows(&node, "devices", &json!([]));
    assert!(node.log().contains("`assets` was deleted or emptied"), "{}", node.log());
    nats.kill();
    wait_until("it has warned again", || node.log().matches("`assets` cannot be followed").count() >= 2);
}

#[test]
#[ignore = "needs nats-server"]
fn a_buckets_history_does_not_pass_through_a_copy() {
    let mut nats = with_streams("");
    let bucket = json!({"name": "KV_stock", "subjects": ["$KV.stock.>"], "max_msgs_per_subject": 5});
    nats.api("STREAM.CREATE.KV_stock", &bucket);
    let put = |nats: &Nats, count: u64| nats.store([("$KV.stock.hall=201.7", json!({"count": count}))]);
    put(&nats, 1);
    put(&nats, 2);
    let node = node(&nats, "1/1");
    node.sql(
        "CREATE MUTABLE STREAM stock (site string, part uint32, count int32) PRIMARY KEY (site, part)
         SETTINGS nats_bucket = 'stock'",
    );
    wait_for_rows(&node, "table(stock)", &json!([{"site": "hall 1", "part": 7, "count": 2}]));
    node.rule("changes", "SELECT count FROM stock", &to_stream(&nats));
    nats.restart();
    wait_until("it has connected", || node.log().contains("`stock` is followed again"));
    put(&nats, 3);
    wait_until("the change is out", || nats.payloads("OUT", 1).last() == Some(&json!({"count": 3})));
    assert!(!nats.payloads("OUT", 1).contains(&json!({"count": 1})));
}

#[test]
#[ignore = "needs nats-server"]
fn no_memory_topic_writes_one_nodes_copy() {
    let nats = Nats::start();
    let node = node(&nats, "1/1");
    node.sql(DEVICES);
    node.sql("CREATE STREAM local (id string)");
    node.rule("write", "SELECT id FROM local", &json!({"memory": {"topic": "$nats/devices"}}));
    node.rule("join", "SELECT * FROM local l JOIN devices d ON l.id = d.id", &json!({"nop": {}}));
    node.sql("INSERT INTO local (id) VALUES ('a')");
    wait_for_words(&node, "/rules/write/errors", "`devices` is shared by several nodes");
    wait_for_words(&node, "/rules/join/why", "or with the action");
    assert_eq!(select(&node, "SELECT * FROM devices"), [] as [Json; 0]);
}
