//! Kafka streams and sinks, against librdkafka's mock cluster and its clients.

mod cluster;

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value as Json, json};

use self::cluster::{Cluster, PASSWORD, USER};
use crate::client::Client;
use crate::peers;
use crate::server::{Server, wait_until};

const PRODUCE: u16 = 0;
const METADATA: u16 = 3;
const MESSAGE_TOO_LARGE: i16 = 10;

fn create_stream(server: &Server, name: &str, topic: &str, props: &Json) {
    server.sql(&format!("CREATE STREAM {name} () WITH (TYPE=\"kafka\", DATASOURCE=\"{topic}\", EXTRA='{props}')"));
}

fn to_mqtt(topic: &str) -> Json {
    json!({"mqtt": {"topic": topic, "sendSingle": true, "qos": 1}})
}

/// Has librdkafka write `{"n": …}` for each number, spread over the partitions by their keys.
fn produce(cluster: &mut Cluster, topic: &str, numbers: Range<i64>, compression: &str) {
    let record =
        |n: i64| json!({"key": format!("k{n}"), "value": json!({"n": n, "padding": "x".repeat(200)}).to_string()});
    cluster.ask(json!(["produce", topic, Vec::from_iter(numbers.map(record)), compression]));
}

/// The next rows must be these, once each, in any order.
fn expect_numbers(client: &Client, numbers: Range<i64>) {
    let mut received =
        Vec::from_iter(client.payloads(numbers.clone().count()).iter().map(|row| row["n"].as_i64().unwrap()));
    received.sort();
    assert_eq!(received, Vec::from_iter(numbers));
}

fn records_in(cluster: &mut Cluster, topic: &str, partition_count: usize, count: usize) -> Vec<Json> {
    let mut records = Vec::new();
    wait_until(&format!("{topic} has {count} records"), || {
        records = cluster.ask(json!(["consume", topic, partition_count])).as_array().unwrap().clone();
        records.len() >= count
    });
    records
}

fn wait_for_words(server: &Server, rule: &str, words: &str) {
    wait_until(&format!("the status says {words}"), || server.status(rule).to_string().contains(words));
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_stream_reads_every_partition_and_compression_through_an_outage_and_a_restart() {
    let mut cluster = Cluster::start(3);
    cluster.create_topic("in", 4);
    produce(&mut cluster, "in", 0..5, "none");
    let mut server = Server::started(None);
    let client = Client::subscribed(server.mqtt_port, "out");
    create_stream(&server, "s", "in", &json!({"brokers": cluster.brokers(), "startAt": "all"}));
    let sql = "SELECT n, meta(key) AS k, meta(partition) AS p, meta(headers->site) AS site FROM s";
    server.rule("r", sql, &to_mqtt("out"));
    expect_numbers(&client, 0..5);
    for (round, compression) in (1..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let numbers = round * 100..round * 100 + 40;
        produce(&mut cluster, "in", numbers.clone(), compression);
        expect_numbers(&client, numbers);
    }

    let good = json!({"partition": 2, "key": "pump", "value": r#"{"n": 1}"#, "headers": {"site": "north"}});
    cluster.ask(json!(["produce", "in", [{"partition": 2, "value": "{oops"}, {"partition": 2, "key": "gone"}, good]]));
    assert_eq!(client.receive().1, json!({"n": 1, "k": "pump", "p": 2, "site": "north"}));
    wait_for_words(&server, "r", "{oops");

    (1..=3).for_each(|broker| _ = cluster.ask(json!(["mock", "broker_set_down", broker])));
    wait_for_words(&server, "r", "the Kafka broker");
    (2..=3).for_each(|broker| _ = cluster.ask(json!(["mock", "broker_set_up", broker])));
    (0..4).for_each(|partition| _ = cluster.ask(json!(["mock", "partition_set_leader", "in", partition, 2])));
    produce(&mut cluster, "in", 500..520, "none");
    expect_numbers(&client, 500..520);

    server.ok("POST /rules/r/stop", &Json::Null);
    assert!(server.terminate().success());
    produce(&mut cluster, "in", 600..620, "none");
    server.start();
    let client = Client::subscribed(server.mqtt_port, "out");
    server.ok("POST /rules/r/start", &Json::Null);
    expect_numbers(&client, 600..620);
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_new_stream_keeps_its_start_through_a_crash_and_reports_what_retention_took() {
    let mut cluster = Cluster::start(1);
    cluster.create_topic("in", 1);
    cluster.create_topic("out", 1);
    produce(&mut cluster, "in", 0..3, "none");
    let mut server = Server::started(None);
    create_stream(&server, "s", "in", &json!({"brokers": cluster.brokers()}));
    let sink = json!({"kafka": {"brokers": cluster.brokers(), "topic": "out", "sendSingle": true}});
    server.rule("r", "SELECT n FROM s", &sink);
    wait_until("the stream is connected", || server.status("r")["source_s_0_connection_status"] == 1);
    // A change ends with a checkpoint, so this waits for one that the stream has asked for.
    server.sql(r#"CREATE STREAM other () WITH (DATASOURCE="other")"#);
    server.kill();

    produce(&mut cluster, "in", 3..5, "none");
    produce(&mut cluster, "in", 5..6, "none");
    cluster.ask(json!(["drop_before", "in", 0, 5]));
    server.start();
    assert_eq!(records_in(&mut cluster, "out", 1, 1)[0]["value"], r#"{"n":5}"#);
    server.wait_for_metric("r", "lostMessages", 2);
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_topic_that_was_created_again_is_read_from_its_start() {
    let mut cluster = Cluster::start(1);
    // Before version 10 the answer has no topic id, so the first offset is saved without one.
    cluster.ask(json!(["mock", "set_apiversion", METADATA, 0, 8]));
    cluster.create_topic("in", 1);
    produce(&mut cluster, "in", 0..3, "none");
    let server = Server::started(None);
    let client = Client::subscribed(server.mqtt_port, "out");
    create_stream(&server, "s", "in", &json!({"brokers": cluster.brokers(), "startAt": "all"}));
    server.rule("r", "SELECT n FROM s", &to_mqtt("out"));
    expect_numbers(&client, 0..3);

    server.ok("POST /rules/r/stop", &Json::Null);
    cluster.ask(json!(["mock", "set_apiversion", METADATA, 0, 12]));
    produce(&mut cluster, "in", 3..5, "none");
    server.ok("POST /rules/r/start", &Json::Null);
    expect_numbers(&client, 3..5);

    server.ok("POST /rules/r/stop", &Json::Null);
    cluster.ask(json!(["mock", "topic_delete", "in"]));
    cluster.create_topic("in", 1);
    produce(&mut cluster, "in", 100..110, "none");
    server.ok("POST /rules/r/start", &Json::Null);
    expect_numbers(&client, 100..110);
    wait_for_words(&server, "r", "deleted and created again");
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_group_hears_of_checkpoints_and_shares_partitions_with_another_client() {
    let mut cluster = Cluster::start(1);
    cluster.create_topic("in", 4);
    let server = Server::started(None);
    let first = Client::subscribed(server.mqtt_port, "first");
    let second = Client::subscribed(server.mqtt_port, "second");
    produce(&mut cluster, "in", 0..20, "none");
    create_stream(&server, "s", "in", &json!({"brokers": cluster.brokers(), "groupID": "g", "partition": 0}));
    server.rule("first", "SELECT n, meta(partition) AS p FROM s", &to_mqtt("first"));
    expect_numbers(&first, 0..20);

    // Two rules on one stream are one member, so each has every record.
    server.rule("second", "SELECT n FROM s", &to_mqtt("second"));
    produce(&mut cluster, "in", 20..40, "none");
    expect_numbers(&first, 20..40);
    expect_numbers(&second, 20..40);
    wait_until("the group is past them", || cluster.ask(json!(["committed", "g", "in", 4])) == 40);

    let theirs = cluster.ask(json!(["join", "g", "in"])).as_array().unwrap().clone();
    assert_eq!(theirs.len(), 2);
    let records = Vec::from_iter((0..4).map(|partition| json!({"partition": partition, "value": r#"{"n": 0}"#})));
    cluster.ask(json!(["produce", "in", records]));
    assert!(first.payloads(2).iter().all(|row| !theirs.contains(&row["p"])));
    cluster.ask(json!(["leave"]));
    assert!(first.payloads(2).iter().all(|row| theirs.contains(&row["p"])));

    server.ok("DELETE /rules/first", &Json::Null);
    server.ok("DELETE /rules/second", &Json::Null);
    wait_until("the group is past all", || cluster.ask(json!(["committed", "g", "in", 4])) == 44);
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_sink_partitions_as_java_does_and_loses_nothing_in_an_outage() {
    let mut cluster = Cluster::start(2);
    let server = Server::started(None);
    let client = Client::connect(server.mqtt_port);
    server.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    let compressions = ["none", "gzip", "snappy", "lz4", "zstd"];
    for name in compressions {
        cluster.create_topic(name, 5);
        let headers = json!({"n": "{{.n}}", "site": "north"});
        let sink = json!({"brokers": cluster.brokers(), "topic": name, "key": "k{{.n}}", "headers": headers,
            "sendSingle": true, "compression": name, "batchSize": 7, "lingerInterval": 1000});
        server.rule(name, "SELECT n FROM s", &json!({"kafka": sink}));
    }
    client.publish("in", (0..60).map(|n| json!({"n": n})), false);
    compressions.into_iter().for_each(|name| _ = records_in(&mut cluster, name, 5, 60));

    (1..=2).for_each(|broker| _ = cluster.ask(json!(["mock", "broker_set_down", broker])));
    client.publish("in", (60..120).map(|n| json!({"n": n})), false);
    wait_for_words(&server, "none", "the Kafka broker");
    (1..=2).for_each(|broker| _ = cluster.ask(json!(["mock", "broker_set_up", broker])));

    cluster.create_topic("reference", 5);
    produce(&mut cluster, "reference", 0..120, "none");
    let places =
        |records: &[Json]| BTreeSet::from_iter(records.iter().map(|it| format!("{} {}", it["key"], it["partition"])));
    let expected = places(&records_in(&mut cluster, "reference", 5, 120));
    for name in compressions {
        let records = records_in(&mut cluster, name, 5, 120);
        assert_eq!(places(&records), expected, "{name}");
        let record = records.iter().find(|record| record["key"] == "k7").unwrap();
        assert_eq!(record["value"], r#"{"n":7}"#);
        assert_eq!(record["headers"], json!({"n": "7", "site": "north"}));
    }
}

#[test]
#[ignore = "needs confluent-kafka"]
fn a_record_that_the_broker_refuses_is_set_aside_alone() {
    let mut cluster = Cluster::start(1);
    cluster.create_topic("out", 1);
    let server = Server::started(None);
    server.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    let sink = json!({"brokers": cluster.brokers(), "topic": "out", "sendSingle": true});
    server.rule("r", "SELECT n FROM s", &json!({"kafka": sink}));
    // All four rows are refused, then the first two, and then the first alone.
    let refusal = MESSAGE_TOO_LARGE;
    cluster.ask(json!(["mock", "push_request_errors", PRODUCE, 3, refusal, refusal, refusal]));
    Client::connect(server.mqtt_port).publish("in", [json!([{"n": 0}, {"n": 1}, {"n": 2}, {"n": 3}])], false);
    let values = Vec::from_iter(records_in(&mut cluster, "out", 1, 3).iter().map(|record| record["value"].clone()));
    assert_eq!(values, [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]);
    wait_for_words(&server, "r", "max.message.bytes");
}

#[test]
#[ignore = "needs confluent-kafka"]
fn each_login_works_over_tls_and_a_wrong_one_is_named() {
    let server = Server::started(None);
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    server.write("cert.pem", &identity.cert.pem());
    server.write("key.pem", &identity.signing_key.serialize_pem());
    for (name, mechanism) in [("plain", "PLAIN"), ("scram", "SCRAM-SHA-512"), ("scram-sha-256", "SCRAM-SHA-256")] {
        let mut cluster = Cluster::start(1);
        cluster.create_topic("in", 1);
        cluster.create_topic("out", 1);
        cluster.ask(json!(["secure", mechanism, server.path("cert.pem"), server.path("key.pem")]));
        let props = json!({"brokers": cluster.brokers(), "saslAuthType": name, "saslUserName": USER,
            "password": PASSWORD, "rootCaPath": server.path("cert.pem")});
        let id = name.replace('-', "_");
        server.ok("POST /connections", &json!({"id": id, "typ": "kafka", "props": props}));
        create_stream(&server, &id, "in", &json!({"connectionSelector": id, "startAt": "all"}));
        let sink = json!({"kafka": {"connectionSelector": id, "topic": "out", "sendSingle": true}});
        server.rule(&id, &format!("SELECT n FROM {id}"), &sink);
        produce(&mut cluster, "in", 7..8, "none");
        assert_eq!(records_in(&mut cluster, "out", 1, 1)[0]["value"], r#"{"n":7}"#);
        server.ok(&format!("DELETE /rules/{id}"), &Json::Null);

        let other = if name == "plain" { "scram" } else { "plain" };
        for (property, value, words) in [("password", "wrong", "refuses the login"), ("saslAuthType", other, mechanism)]
        {
            let mut wrong = props.clone();
            wrong[property] = value.into();
            let (status, reply) = server.http("POST /metadata/sinks/connection/kafka", &[], &wrong);
            assert!(status >= 400 && reply.to_string().contains(words), "{reply}");
        }
    }
    assert!(!server.log().contains(PASSWORD));
}
