//! An MQTT sink under the delivery policy, against Mosquitto.

use serde_json::json;

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::Server;

#[test]
#[ignore = "needs mosquitto"]
fn a_message_at_which_the_broker_hangs_up_is_set_aside_and_the_rest_arrive() {
    let mosquitto = Mosquitto::start_with("max_packet_size 1000");
    let cloud = Client::subscribed(mosquitto.port(), "out");
    let mut server = Server::new(None);
    server.start();
    server.sql("CREATE STREAM s () WITH (DATASOURCE='in')");
    let address = format!("tcp://127.0.0.1:{}", mosquitto.port());
    server.rule("r", "SELECT * FROM s", &json!({"mqtt": {"server": address, "topic": "out", "sendSingle": true}}));

    let too_large = json!({"n": 0, "padding": "x".repeat(2_000)});
    let sound: Vec<_> = (1..=20).map(|n| json!({ "n": n })).collect();
    Client::connect(server.mqtt_port).publish("in", [too_large].into_iter().chain(sound.clone()), false);
    assert_eq!(cloud.payloads(sound.len()), sound);
    server.wait_for_metric("r", "sink_mqtt_0_0_records_out_total", 20);
    server.wait_for_metric("r", "sink_mqtt_0_0_exceptions_total", 1);
}
