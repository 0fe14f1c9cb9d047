//! An MQTT client for tests.

use std::sync::mpsc::{Receiver, channel};

use rumqttc::{Event, MqttOptions, Packet, QoS};
use serde_json::Value as Json;

use crate::server::TIMEOUT;

pub struct Client {
    client: rumqttc::Client,
    acknowledgements: Receiver<()>,
    messages: Receiver<(String, Json)>,
}

impl Client {
    pub fn connect(port: u16) -> Self {
        Self::with(MqttOptions::new(format!("test{}", fastrand::u64(..)), "127.0.0.1", port))
    }

    /// With a persistent session.
    pub fn resuming(port: u16, id: &str) -> Self {
        let mut options = MqttOptions::new(id, "127.0.0.1", port);
        options.set_clean_session(false);
        Self::with(options)
    }

    fn with(mut options: MqttOptions) -> Self {
        options.set_max_packet_size(1 << 24, 1 << 24);
        let (client, mut connection) = rumqttc::Client::new(options, 1024);
        let (acknowledge, acknowledgements) = channel();
        let (deliver, messages) = channel();
        std::thread::spawn(move || {
            for event in connection.iter().map_while(Result::ok) {
                match event {
                    Event::Incoming(Packet::Publish(it)) => {
                        _ = deliver.send((it.topic, serde_json::from_slice(&it.payload).unwrap()))
                    }
                    Event::Incoming(Packet::SubAck(_) | Packet::PubAck(_)) => _ = acknowledge.send(()),
                    _ => {}
                }
            }
        });
        Self { client, acknowledgements, messages }
    }

    pub fn subscribed(port: u16, filter: &str) -> Self {
        let client = Self::connect(port);
        client.subscribe(filter);
        client
    }

    pub fn subscribe(&self, filter: &str) {
        self.client.subscribe(filter, QoS::AtLeastOnce).unwrap();
        self.acknowledgements.recv_timeout(TIMEOUT).unwrap();
    }

    pub fn disconnect(&self) {
        self.client.disconnect().unwrap();
    }

    /// Returns once the broker has acknowledged them all.
    pub fn publish(&self, topic: &str, payloads: impl IntoIterator<Item = Json>, retain: bool) {
        let sent = payloads
            .into_iter()
            .map(|it| self.client.publish(topic, QoS::AtLeastOnce, retain, it.to_string()).unwrap());
        (0..sent.count()).for_each(|_| self.acknowledgements.recv_timeout(TIMEOUT).unwrap());
    }

    /// Publishes these very bytes, and returns once the broker has acknowledged them.
    pub fn send(&self, topic: &str, payload: &[u8], retain: bool) {
        self.client.publish(topic, QoS::AtLeastOnce, retain, payload).unwrap();
        self.acknowledgements.recv_timeout(TIMEOUT).unwrap();
    }

    pub fn receive(&self) -> (String, Json) {
        self.messages.recv_timeout(TIMEOUT).expect("a message")
    }

    pub fn payloads(&self, count: usize) -> Vec<Json> {
        (0..count).map(|_| self.receive().1).collect()
    }
}
