//! The same rules on several nodes.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::{Nats, declare, node, refusal, sorted, to_stream, wait_for_source, with_streams};
use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, wait_until};

const KEYED: &str = r#", TIMESTAMP="ts", PARTITION_KEY="device""#;
const DEVICES: u64 = 20;

fn received(node: &Server, rule: &str) -> u64 {
    node.status(rule)["source_input_0_records_in_total"].as_u64().unwrap()
}

fn counter(nats: &Nats, share: &str, datasource: &str) -> Server {
    let node = node(nats, share);
    declare(&node, "input", datasource, (json!({"stream": "IN"}), KEYED));
    let sql = "SELECT device, count(*) AS n, window_end() AS until FROM input GROUP BY device, TUMBLINGWINDOW(ss, 1)";
    let options = json!({"isEventTime": true, "lateTolerance": 0});
    node.ok("PUT /rules/count", &json!({"sql": sql, "actions": [to_stream(nats)], "options": options}));
    node
}

/// Four readings a second from each device, for `quarters` of a second.
fn send_readings(nats: &Nats, start: &str, quarters: std::ops::Range<u64>) {
    let reading = |quarter: u64, device| {
        (format!("{start}.d{device}"), json!({"device": format!("d{device}"), "ts": 1_000_100 + quarter * 250}))
    };
    nats.store(quarters.flat_map(|quarter| (0..DEVICES).map(move |device| reading(quarter, device))));
}

fn counts(seconds: u64) -> Vec<Json> {
    let count =
        |second: u64, device| json!({"device": format!("d{device}"), "n": 4, "until": 1_001_000 + second * 1000});
    sorted((0..seconds).flat_map(|second| (0..DEVICES).map(move |device| count(second, device))).collect())
}

#[test]
#[ignore = "needs nats-server"]
fn partitions_outlast_a_kill_and_the_loss_of_a_disk() {
    let nats = with_streams(r#"mappings { "raw.*": "in.{{partition(2,1)}}.{{wildcard(1)}}" }"#);
    let [mut first, second] = ["1/2", "2/2"].map(|share| counter(&nats, share, "in/{partition}/+"));
    send_readings(&nats, "raw", 0..10);
    assert_eq!(sorted(nats.payloads("OUT", 2 * DEVICES)), counts(2));
    assert_eq!(received(&first, "count") + received(&second, "count"), 10 * DEVICES);

    first.kill();
    drop(second);
    send_readings(&nats, "raw", 10..21);
    first.start();
    let replacement = counter(&nats, "2/2", "in/{partition}/+");
    assert_eq!(sorted(nats.payloads("OUT", 5 * DEVICES)), counts(5));
    assert_eq!(replacement.ok("GET /rules/count/errors", &Json::Null)["total"], 0);

    first.kill();
    let resized = first.serve_command().args(["--partition", "1/3"]).output().unwrap();
    assert!(String::from_utf8_lossy(&resized.stderr).contains("holds the state of the share 1/2"), "{resized:?}");
}

#[test]
#[ignore = "needs nats-server"]
fn without_a_mapping_each_node_reads_all_and_keeps_its_own() {
    let nats = with_streams("");
    let nodes = ["1/3", "2/3", "3/3"].map(|share| counter(&nats, share, "in/+"));
    send_readings(&nats, "in", 0..9);
    assert_eq!(sorted(nats.payloads("OUT", 2 * DEVICES)), counts(2));
    let sent = |node: &Server| node.status("count")["sink_nats_0_0_records_out_total"].as_u64().unwrap();
    wait_until("each result was sent once", || nodes.iter().map(sent).sum::<u64>() == 2 * DEVICES);
    assert!(nodes.iter().all(|node| sent(node) > 0));
}

#[test]
#[ignore = "needs nats-server"]
fn a_group_shares_the_load_and_takes_over_from_a_dead_node() {
    let nats = with_streams("");
    let [mut first, second] = [(); 2].map(|()| {
        let node = node(&nats, "1/1");
        declare(&node, "input", "in/#", (json!({"stream": "IN", "group": "workers", "ackWait": "2s"}), ""));
        node.rule("copy", "SELECT n FROM input", &to_stream(&nats));
        wait_for_source(&node, "copy", "input");
        node
    });
    let mut sent = 0;
    let mut send = || {
        nats.store((sent..sent + 100).map(|n| ("in.a", json!({"n": n}))));
        sent += 100;
    };
    wait_until("both have had some", || {
        send();
        received(&first, "copy") > 0 && received(&second, "copy") > 0
    });
    send();
    first.kill();
    send();
    assert_eq!(sorted(nats.payloads("OUT", sent)), sorted((0..sent).map(|n| json!({"n": n})).collect()));
    wait_until("all is acknowledged", || nats.consumers("IN")[0]["num_ack_pending"] == 0);
    assert_eq!((nats.count("OUT"), nats.consumers("IN").len()), (sent, 1));

    let refusal = refusal(&second, "SELECT count(*) FROM input GROUP BY COUNTWINDOW(5)", &json!({"nop": {}}));
    assert!(refusal.contains("give it a PARTITION_KEY instead"), "{refusal}");
}

#[test]
#[ignore = "needs mosquitto"]
fn a_shared_subscription_gives_each_message_to_one_node() {
    let broker = Mosquitto::start();
    let nodes = ["1/2", "2/2"].map(|share| {
        let mut node = Server::new(Some(broker.port()));
        node.start_with(&[("BROOKLET_PARTITION", share)]);
        node.sql(r#"CREATE STREAM input () WITH (DATASOURCE="$share/workers/in/#")"#);
        node.rule("copy", "SELECT n FROM input", &json!({"mqtt": {"topic": "out", "sendSingle": true}}));
        wait_for_source(&node, "copy", "input");
        node
    });
    let client = Client::subscribed(broker.port(), "out");
    client.publish("in/a", (0..100).map(|n| json!({"n": n})), false);
    assert_eq!(client.payloads(100).iter().map(Json::to_string).collect::<BTreeSet<_>>().len(), 100);
    assert_eq!(nodes.each_ref().map(|node| received(node, "copy")), [50, 50]);
    let refusal = refusal(&nodes[0], "SELECT lag(n) FROM input", &json!({"nop": {}}));
    assert!(refusal.contains("lag() would have only some of the rows"), "{refusal}");
}

#[test]
fn a_total_is_refused_downstream_of_a_partitioned_rule() {
    let node = Server::started(None);
    node.sql(r#"CREATE STREAM input () WITH (DATASOURCE="in/#", PARTITION_KEY="device")"#);
    node.sql(r#"CREATE STREAM parts () WITH (TYPE="memory", DATASOURCE="clean")"#);
    node.sql(r#"CREATE STREAM keyed () WITH (TYPE="memory", DATASOURCE="clean", PARTITION_KEY="device")"#);
    node.rule("clean", "SELECT * FROM input", &json!({"memory": {"topic": "clean"}}));
    let sql = |stream| format!("SELECT device, count(*) FROM {stream} GROUP BY device, TUMBLINGWINDOW(ss, 1)");
    node.rule("each", &sql("keyed"), &json!({"nop": {}}));
    let refusal = refusal(&node, &sql("parts"), &json!({"nop": {}}));
    assert!(refusal.contains("each node has only a part of what the rule `clean` reads"), "{refusal}");
}

#[test]
#[ignore = "needs nats-server"]
fn equal_batches_from_two_nodes_are_both_stored() {
    let nats = with_streams("");
    let action = json!({"nats": nats.props(&json!({"subject": "out", "stream": "OUT", "lingerInterval": 20}))});
    let nodes = ["1/2", "2/2"].map(|share| {
        let node = node(&nats, share);
        declare(&node, "input", "in/#", (json!({"stream": "IN"}), r#", PARTITION_KEY="device""#));
        node.rule("copy", "SELECT level FROM input", &action);
        node
    });
    nats.store(["a", "b"].map(|device| ("in.x", json!({"device": device, "level": 1}))));
    nodes.iter().for_each(|node| node.wait_for_metric("copy", "sink_nats_0_0_records_out_total", 1));
    assert_eq!(nats.count("OUT"), 2);
}

#[test]
#[ignore = "needs nats-server"]
fn a_join_that_is_replayed_on_an_empty_disk_repeats_nothing() {
    let nats = with_streams("");
    let joiner = || {
        let node = node(&nats, "1/1");
        for name in ["orders", "payments"] {
            declare(&node, name, &format!("in/{name}"), (json!({"stream": "IN"}), KEYED));
        }
        let sql = "SELECT o.ts, p.ts AS paid FROM orders o LEFT JOIN payments p ON o.device = p.device WITHIN 100ms";
        let options = json!({"isEventTime": true, "lateTolerance": 0});
        node.ok("PUT /rules/pair", &json!({"sql": sql, "actions": [to_stream(&nats)], "options": options}));
        node
    };
    let first = joiner();
    for step in 1..=6 {
        let row = |device, delay: u64| json!({"device": device, "ts": step * 1000 + delay});
        nats.store([("in.orders", row("a", 0)), ("in.orders", row("b", 0)), ("in.payments", row("b", 10))]);
        nats.payloads("OUT", 2 * step - 1);
    }
    drop(first);
    joiner().wait_for_metric("pair", "sink_nats_0_0_records_out_total", 11);
    assert_eq!(nats.count("OUT"), 11);
}

#[test]
fn only_nats_has_a_level_for_the_partition() {
    let sql = r#"CREATE STREAM input () WITH (DATASOURCE="in/{partition}", PARTITION_KEY="device")"#;
    let (_, reply) = Server::started(None).http("POST /sql", &[], &json!({"sql": sql}));
    assert!(reply.to_string().contains("only a nats stream can have {partition}"), "{reply}");
}
