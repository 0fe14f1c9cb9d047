//! JetStream, on one node.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::{Nats, declare, node, to_stream, wait_for_source, wait_for_words, with_streams};
use crate::server::{Server, wait_until};

fn store(nats: &Nats, numbers: Range<u64>) {
    nats.store(numbers.map(|n| ("in.a", json!({"n": n}))));
}

fn numbers(range: Range<u64>) -> Vec<Json> {
    range.map(|n| json!({"n": n})).collect()
}

/// The rule `copy`, which takes a checkpoint only when it is changed.
fn reader(nats: &Nats, props: Json, sql: &str) -> Server {
    let node = node(nats, "1/1");
    declare(&node, "input", "in/#", (props, ""));
    let options = json!({"checkpointInterval": "1h"});
    node.ok("PUT /rules/copy", &json!({"sql": sql, "actions": [to_stream(nats)], "options": options}));
    node
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_is_acknowledged_by_a_checkpoint_and_a_replay_is_dropped_by_its_id() {
    let nats = with_streams("");
    let mut node = reader(&nats, json!({"stream": "IN"}), "SELECT n % 2 AS n FROM input");
    let acknowledged = || nats.consumers("IN").iter().filter_map(|it| it["ack_floor"]["stream_seq"].as_u64()).max();
    let alternating = |count| (0..count).map(|n| json!({"n": n % 2})).collect::<Vec<_>>();
    wait_for_source(&node, "copy", "input");
    store(&nats, 0..100);
    assert_eq!(nats.payloads("OUT", 100), alternating(100));
    assert_eq!(acknowledged(), Some(0));

    node.kill();
    store(&nats, 100..150);
    node.start();
    node.wait_for_metric("copy", "sink_nats_0_0_records_out_total", 150);
    assert_eq!(nats.payloads("OUT", 150), alternating(150));
    assert!(node.terminate().success());
    wait_until("all is acknowledged", || acknowledged() == Some(150));
}

#[test]
#[ignore = "needs nats-server"]
fn state_counts_each_message_once_through_kills_of_both_sides() {
    let mut nats = with_streams("");
    let mut node = reader(&nats, json!({"stream": "IN"}), "SELECT acc_count(n) - 1 AS n FROM input");
    for round in 0..6 {
        store(&nats, round * 200..(round + 1) * 200);
        match round % 3 {
            0 => nats.restart(),
            1 => node.kill(),
            _ => assert!(node.terminate().success()),
        }
        if round % 3 != 0 {
            node.start();
        }
    }
    assert_eq!(nats.payloads("OUT", 1200), numbers(0..1200));
}

#[test]
#[ignore = "needs nats-server"]
fn a_rule_starts_where_it_is_told_and_says_what_the_stream_has_lost() {
    let nats = with_streams("");
    store(&nats, 0..5);
    let node = reader(&nats, json!({"stream": "IN", "startAt": "new"}), "SELECT meta(offset) - 1 AS n FROM input");
    wait_for_source(&node, "copy", "input");
    store(&nats, 5..7);
    assert_eq!(nats.payloads("OUT", 2), numbers(5..7));

    let from_third = json!({"type": 1, "params": {"streamName": "input", "input": {"offset": 3}}});
    node.ok("PUT /rules/copy/reset_state", &from_third);
    assert_eq!(nats.payloads("OUT", 5)[2..], numbers(2..5));

    node.ok("POST /rules/copy/stop", &Json::Null);
    store(&nats, 7..10);
    nats.api("STREAM.PURGE.IN", &json!({"keep": 1}));
    node.ok("POST /rules/copy/start", &Json::Null);
    wait_for_words(&node, "/rules/copy/errors", "messages before they were read");

    nats.api("STREAM.DELETE.IN", &Json::Null);
    wait_for_words(&node, "/rules/copy/why", "JetStream has no stream `IN`");
    nats.create_stream("IN", "in.>");
    store(&nats, 0..1);
    wait_until("the new stream is read", || nats.payloads("OUT", 1).last() == Some(&json!({"n": 0})));
}

#[test]
#[ignore = "needs nats-server"]
fn what_jetstream_never_takes_holds_up_nothing_else() {
    let nats = with_streams("max_payload: 2048");
    let node = node(&nats, "1/1");
    node.sql("CREATE STREAM orders (id int, route string, note string)");
    let props = json!({"subject": "{{.route}}", "stream": "OUT", "messageId": "{{.id}}", "sendSingle": true});
    node.rule("send", "SELECT * FROM orders", &json!({"nats": nats.props(&props)}));
    let long = "x".repeat(4000);
    node.sql(&format!(
        "INSERT INTO orders (id, route, note) VALUES (1, 'out', 'first'), (1, 'out', 'repeat'), (2, 'nowhere', ''),
         (3, 'in.other', ''), (4, 'out', '{long}'), (5, 'out', 'last')"
    ));
    let notes: Vec<_> = nats.payloads("OUT", 2).iter().map(|order| order["note"].clone()).collect();
    assert_eq!(notes, ["first", "last"]);
    wait_until("three have failed", || node.ok("GET /rules/send/errors", &Json::Null)["total"] == 3);
    assert_eq!(nats.count("IN"), 0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_consumer_outlasts_a_stop_and_goes_with_its_rule() {
    let nats = with_streams("");
    let node = reader(&nats, json!({"stream": "IN"}), "SELECT n FROM input");
    node.rule("other", "SELECT n FROM input", &json!({"nop": {}}));
    ["copy", "other"].iter().for_each(|rule| wait_for_source(&node, rule, "input"));
    node.ok("POST /rules/copy/stop", &Json::Null);
    assert_eq!(nats.consumers("IN").len(), 2);
    for (rule, left) in [("other", 1), ("copy", 0)] {
        node.ok(&format!("DELETE /rules/{rule}"), &Json::Null);
        wait_until("its consumer is gone", || nats.consumers("IN").len() == left);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_subject_that_is_not_the_streams_is_named_with_the_remedy() {
    let nats = with_streams("");
    let node = node(&nats, "1/1");
    let _listener = nats.client().subscribed("elsewhere");
    node.sql("CREATE STREAM local (n int)");
    let props = json!({"subject": "elsewhere", "stream": "OUT"});
    node.rule("say", "SELECT n FROM local", &json!({"nats": nats.props(&props)}));
    node.sql("INSERT INTO local (n) VALUES (1)");
    wait_for_words(&node, "/rules/say/why", "check that the stream `OUT` takes `elsewhere`");
}

#[test]
#[ignore = "needs nats-server"]
fn a_reader_keeps_within_the_limits_of_its_server() {
    let nats = Nats::start_with("jetstream { limits { max_ack_pending: 50, max_request_batch: 20 } }");
    nats.api("STREAM.CREATE.IN", &json!({"name": "IN", "subjects": ["in.>"], "max_consumers": 1}));
    nats.create_stream("OUT", "out");
    store(&nats, 0..200);
    let node = reader(&nats, json!({"stream": "IN"}), "SELECT n FROM input");
    assert_eq!(nats.payloads("OUT", 200), numbers(0..200));
    node.ok("POST /rules/copy/restart", &Json::Null);
    store(&nats, 200..210);
    assert_eq!(nats.payloads("OUT", 210), numbers(0..210));
}

#[test]
#[ignore = "needs nats-server"]
fn what_the_stream_drops_before_a_first_message_is_read_is_reported() {
    let nats = with_streams("");
    let node = reader(&nats, json!({"stream": "IN"}), "SELECT n FROM input");
    wait_for_source(&node, "copy", "input");
    node.ok("POST /rules/copy/stop", &Json::Null);
    store(&nats, 0..10);
    nats.api("STREAM.PURGE.IN", &json!({"keep": 3}));
    node.ok("POST /rules/copy/start", &Json::Null);
    wait_for_words(&node, "/rules/copy/errors", "dropped 7 messages before they were read");
    wait_for_words(&node, "/rules/copy/why", "The source of `input` has lost messages");
}

#[test]
#[ignore = "needs nats-server"]
fn what_the_stream_drops_while_its_reader_is_connected_is_reported() {
    let nats = with_streams("");
    let node = reader(&nats, json!({"stream": "IN"}), "SELECT n FROM input");
    wait_for_source(&node, "copy", "input");
    store(&nats, 0..1);
    nats.payloads("OUT", 1);
    node.signal("STOP");
    wait_until("its pull has expired", || nats.consumers("IN")[0]["num_waiting"] == 0);
    store(&nats, 1..11);
    nats.api("STREAM.PURGE.IN", &json!({"keep": 3}));
    node.signal("CONT");
    wait_for_words(&node, "/rules/copy/errors", "dropped 7 messages before they were read");
    assert_eq!(nats.payloads("OUT", 4), [numbers(0..1), numbers(8..11)].concat());
}
