//! Core subjects, and logging in.

use serde_json::{Value as Json, json};

use super::server::PASSWORD;
use super::{Nats, declare, node, refusal, wait_for_source, wait_for_words};

#[test]
#[ignore = "needs nats-server"]
fn mqtt_filters_and_topics_are_subjects_and_results_wait_out_an_outage() {
    let mut nats = Nats::start();
    let node = node(&nats, "1/1");
    declare(&node, "readings", "plant/+/temp/#", (json!({}), ""));
    let action = json!({"nats": nats.props(&json!({"topic": "out/{{.site}}", "sendSingle": true}))});
    node.rule("relay", "SELECT site, meta(topic) AS topic, meta(subject) AS subject FROM readings", &action);
    wait_for_source(&node, "relay", "readings");

    let mut client = nats.client().subscribed("out.>");
    for (subject, site) in [("plant.a.level", "a"), ("plant.b.temp", "* 0"), ("plant.c.temp", "c")] {
        client.publish(subject, &json!({"site": site}));
    }
    let relayed = json!({"site": "c", "topic": "plant/c/temp", "subject": "plant.c.temp"});
    assert_eq!(client.receive(), ("out.c".to_owned(), relayed));
    wait_for_words(&node, "/rules/relay/errors", "is a wildcard or holds a space");

    nats.create_stream("OUT", "out.>");
    node.sql("CREATE STREAM local (site string)");
    node.rule("uplink", "SELECT site FROM local", &action);
    nats.kill();
    node.sql("INSERT INTO local (site) VALUES ('d'), ('e')");
    node.wait_for_metric("relay", "source_readings_0_connection_status", -1);
    nats.restart();
    assert_eq!(nats.payloads("OUT", 2), [json!({"site": "d"}), json!({"site": "e"})]);
    wait_for_source(&node, "relay", "readings");
    nats.client().publish("plant.f.temp.inner", &json!({"site": "f"}));
    assert_eq!(nats.payloads("OUT", 3)[2]["topic"], "plant/f/temp/inner");
}

#[test]
#[ignore = "needs nats-server"]
fn an_interval_keeps_the_last_row_of_each_period() {
    let nats = Nats::start();
    let node = node(&nats, "1/1");
    declare(&node, "readings", "in", (json!({"interval": "1s"}), ""));
    let action = json!({"nats": nats.props(&json!({"subject": "out", "sendSingle": true}))});
    node.rule("sampled", "SELECT n FROM readings", &action);
    wait_for_source(&node, "sampled", "readings");

    let mut client = nats.client().subscribed("out");
    (1..=200).for_each(|n| client.publish("in", &json!({"n": n})));
    let mut results = 1;
    while client.receive().1 != json!({"n": 200}) {
        results += 1;
    }
    assert!(results < 200, "every row came through");
}

#[test]
#[ignore = "needs nats-server"]
fn tls_and_the_login_are_checked_and_the_password_is_not_shown() {
    let folder = tempfile::tempdir().unwrap();
    let [(cert, key), (stranger, _)] = ["own", "other"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let cert = folder.path().join(name);
        let key = folder.path().join(format!("{name}.key"));
        std::fs::write(&cert, made.cert.pem()).and(std::fs::write(&key, made.signing_key.serialize_pem())).unwrap();
        (cert, key)
    });
    let nats = Nats::start_with(&format!("tls {{ cert_file: {cert:?}, key_file: {key:?} }}\nallow_non_tls: true"));
    let node = node(&nats, "1/1");
    let attempts = [
        ("trusting", json!({"rootCaPath": cert})),
        ("doubting", json!({"rootCaPath": stranger})),
        ("mistaken", json!({"password": "guess"})),
    ];
    for (name, props) in attempts {
        declare(&node, name, "in", (props, ""));
        node.rule(name, &format!("SELECT * FROM {name}"), &json!({"nop": {}}));
    }
    wait_for_source(&node, "trusting", "trusting");
    wait_for_words(&node, "/rules/doubting/why", "certificate");
    wait_for_words(&node, "/rules/mistaken/why", "authorization");
    let shown = node.ok("GET /metadata/sources/yaml/nats", &Json::Null).to_string() + &node.log();
    assert!(shown.contains("gateway") && !shown.contains(PASSWORD), "{shown}");
}

#[test]
fn wrong_properties_are_refused_with_the_remedy() {
    let node = crate::server::Server::started(None);
    node.sql("CREATE STREAM local (site string)");
    for (props, words) in [
        (json!({}), "name one `subject`"),
        (json!({"subject": "out/#"}), "is a wildcard"),
        (json!({"subject": "out", "stream": "a.b"}), "ASCII letters"),
        (json!({"subject": "out", "messageId": "same"}), "write a template"),
        (json!({"subject": "out", "server": "nats://me:pw@127.0.0.1:1"}), "give a login its own properties"),
        (json!({"subject": "out", "token": "t", "username": "u"}), "log in by one of"),
        (json!({"table": "local"}), "not a shared table"),
    ] {
        let refusal = refusal(&node, "SELECT * FROM local", &json!({"nats": props}));
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_listener_to_every_subject_disturbs_nothing_and_a_rule_hears_none_of_the_servers_own() {
    let nats = Nats::start();
    let node = node(&nats, "1/1");
    let _listener = nats.client().subscribed(">");
    declare(&node, "all", "#", (json!({}), ""));
    node.rule("hear", "SELECT meta(subject) FROM all", &json!({"nop": {}}));
    wait_for_source(&node, "hear", "all");
    node.sql("CREATE STREAM local (n int)");
    node.rule("say", "SELECT n FROM local", &json!({"nats": nats.props(&json!({"subject": "out"}))}));
    for count in 1..=2 {
        node.sql("INSERT INTO local (n) VALUES (1)");
        node.wait_for_metric("say", "sink_nats_0_0_records_out_total", count);
    }
    node.wait_for_metric("hear", "sink_nop_0_0_records_out_total", 2);
    assert_eq!(node.ok("GET /rules/hear/errors", &Json::Null)["total"], 0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_subject_that_the_user_may_not_publish_on_holds_up_no_other() {
    let user = r#"{user: limited, password: secret, permissions: {publish: ["open", "_INBOX.>"]}}"#;
    let nats = Nats::start_with(&format!("authorization {{ users: [{user}] }}"));
    let node = node(&nats, "1/1");
    node.sql("CREATE STREAM local (route string)");
    let props = json!({"subject": "{{.route}}", "sendSingle": true, "username": "limited", "password": "secret"});
    node.rule("say", "SELECT route FROM local", &json!({"nats": nats.props(&props)}));
    node.sql("INSERT INTO local (route) VALUES ('shut'), ('shut'), ('open')");
    node.wait_for_metric("say", "sink_nats_0_0_records_out_total", 1);
    wait_for_words(&node, "/rules/say/errors", "Permissions Violation");

    // With nothing to show that the link works, a message waits for the permission.
    node.sql("INSERT INTO local (route) VALUES ('shut')");
    node.wait_for_metric("say", "sink_nats_0_0_connection_status", -1);
    assert_eq!(node.status("say")["sink_nats_0_0_records_out_total"], 1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_property_of_jetstream_without_a_stream_is_refused() {
    let nats = Nats::start();
    let node = node(&nats, "1/1");
    declare(&node, "input", "in", (json!({"domain": "hub"}), ""));
    let refusal = refusal(&node, "SELECT * FROM input", &json!({"nop": {}}));
    assert!(refusal.contains("`domain` cannot be honoured"), "{refusal}");
}
