//! What an edge node publishes, as a subscriber of the built-in broker sees it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use brooklet_broker::{Broker, BrokerConfig, Message, Messages, Subscription};
use brooklet_connector::file::FileRoots;
use brooklet_connector::{ConnectorContext, DeliveryError, DeliveryProgress, Transport};
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, StateWriter};
use brooklet_core::settings::{Limits, Props};
use brooklet_core::topic::TopicFilter;
use brooklet_store::Store;
use jiff::tz::TimeZone;
use prost::Message as _;
use serde_json::{Value as Json, json};

use crate::mqtt::client::Endpoint;
use crate::sparkplug::edge::{Nodes, sink};
use crate::sparkplug::payload::{DataType, Datum, Metric, Payload};
use crate::sparkplug::state::HostState;

const FIRST_BIRTH: &str = "NBIRTH/n 0 bdSeq=Long(0) Node Control/Rebirth=Boolean(false)";

/// A broker, and the nodes of one engine.
struct Plant {
    broker: Broker,
    nodes: Arc<Nodes>,
    clock: Clock,
    subscription: Subscription,
}

impl Plant {
    fn new() -> Self {
        let broker = Broker::new(BrokerConfig::default(), &Limits::default());
        Self {
            subscription: broker.subscribe(&[TopicFilter::parse("spBv1.0/g/#").unwrap()]),
            broker,
            nodes: Arc::new(Nodes::new(Store::in_memory())),
            clock: Clock::virtual_from(1_000_000),
        }
    }

    fn open(&self, members: Json) -> Box<dyn Transport> {
        let mut props = Props::new(members.as_object().unwrap());
        props.set("group", "g".into());
        props.set("node", "n".into());
        let engine = ConnectorContext {
            limits: &Limits::default(),
            zone: &TimeZone::UTC,
            clock: self.clock,
            roots: &FileRoots::new(Path::new("."), []),
            assignment: Default::default(),
        };
        sink(Endpoint::BuiltIn(self.broker.clone()), &self.nodes, &mut props, engine).unwrap().open(Arc::default())
    }

    async fn publish(&self, topic: &str, payload: &[u8], retain: bool) {
        let message = |_| Message { topic, payload, retain, ..Message::default() };
        self.broker.publish(&mut 0, 1, message).await.unwrap();
    }

    async fn ask_for_rebirth(&self) {
        let request = Metric::named("Node Control/Rebirth", DataType::Boolean, Some(Datum::Boolean(true)), 1);
        let payload = Payload { metrics: vec![request], ..Payload::default() };
        self.publish("spBv1.0/g/NCMD/n", &payload.encode_to_vec(), false).await;
    }

    async fn host_is(&self, online: bool, timestamp: i64) {
        self.publish(&HostState::topic("scada"), &HostState { online, timestamp }.encode(), true).await;
    }

    /// All that the node publishes within a second.
    async fn hear(&self) -> Vec<String> {
        let mut messages = Messages::default();
        let mut heard = Vec::new();
        while tokio::time::timeout(Duration::from_secs(1), self.subscription.recv(&mut messages)).await.is_ok() {
            heard.extend(messages.iter().filter(|it| !it.topic.contains("NCMD")).map(describe));
        }
        heard
    }
}

fn describe(message: Message<'_>) -> String {
    let payload = Payload::decode(message.payload).unwrap();
    assert!(payload.timestamp.is_some() && !message.retain);
    assert_eq!(message.qos, u8::from(message.topic.contains("NDEATH")));
    let mut words = vec![message.topic["spBv1.0/g/".len()..].to_owned()];
    words.extend(payload.seq.map(|seq| seq.to_string()));
    for metric in payload.metrics {
        assert!(metric.timestamp.is_some() && metric.datatype.is_some());
        assert_eq!(metric.is_null(), metric.value.is_none());
        let value = metric.value.as_ref().map_or("null".to_owned(), |value| format!("{value:?}"));
        words.push(format!("{}{}={value}", if metric.is_historical() { "past " } else { "" }, metric.name()));
    }
    words.join(" ")
}

/// `made` is when the rule gave the row.
async fn deliver(transport: &mut Box<dyn Transport>, row: Json, made: i64) -> Result<(), DeliveryError> {
    let mut payload = StateWriter::default();
    payload.put(&Row::from_json(row.as_object().unwrap()));
    let attributes = json!({"made": made.to_string()}).to_string();
    let mut messages = EncodedMessages::default();
    messages.push(EncodedMessage { destination: "", attributes: &attributes, payload: payload.as_bytes() });
    let mut progress = DeliveryProgress::default();
    transport.deliver(&messages, &mut progress).await?;
    assert_eq!((progress.settled, progress.rejected), (1, Vec::new()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_new_metric_or_type_is_declared_before_its_data() {
    let plant = Plant::new();
    let mut pump = plant.open(json!({"device": "pump"}));
    for row in
        [json!({"t": 20, "u": null}), json!({"t": 20.5}), json!({"t": null, "m": {"on": true}}), json!({"t": "off"})]
    {
        deliver(&mut pump, row, plant.clock.now()).await.unwrap();
    }
    pump.close().await;
    let expected = [
        FIRST_BIRTH,
        "DBIRTH/n/pump 1 t=Double(20.0)",
        "DDATA/n/pump 2 t=Double(20.0)",
        "DDATA/n/pump 3 t=Double(20.5)",
        "DBIRTH/n/pump 4 m/on=Boolean(true) t=Double(20.5)",
        "DDATA/n/pump 5 m/on=Boolean(true) t=null",
        r#"DBIRTH/n/pump 6 m/on=Boolean(true) t=Text("off")"#,
        r#"DDATA/n/pump 7 t=Text("off")"#,
        "NDEATH/n bdSeq=Long(0)",
    ];
    assert_eq!(plant.hear().await, expected);

    let _again = plant.open(json!({}));
    assert_eq!(plant.hear().await, ["NBIRTH/n 0 bdSeq=Long(1) Node Control/Rebirth=Boolean(false)"]);
}

#[tokio::test(start_paused = true)]
async fn sinks_share_their_node_and_a_command_has_it_born_again() {
    let plant = Plant::new();
    let mut pump = plant.open(json!({"device": "pump"}));
    let mut fan = plant.open(json!({"device": "fan"}));
    deliver(&mut pump, json!({"on": true}), plant.clock.now()).await.unwrap();
    deliver(&mut fan, json!({"on": false}), plant.clock.now()).await.unwrap();
    assert_eq!(plant.hear().await.len(), 5);

    plant.publish("spBv1.0/g/NCMD/n", b"\xFF", false).await;
    plant.ask_for_rebirth().await;
    let births = [FIRST_BIRTH, "DBIRTH/n/fan 1 on=Boolean(false)", "DBIRTH/n/pump 2 on=Boolean(true)"];
    assert_eq!(plant.hear().await, births);
    fan.close().await;
    assert_eq!(plant.hear().await, ["DDEATH/n/fan 3"]);

    let mut namesake = plant.open(json!({"primaryHost": "scada"}));
    let error = deliver(&mut namesake, json!({"on": true}), 0).await.unwrap_err();
    assert!(error.reason.contains("with other settings"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_has_missed_the_backlog_gets_it_once_with_the_rebirth() {
    let plant = Plant::new();
    let mut pump = plant.open(json!({"device": "pump"}));
    deliver(&mut pump, json!({"t": 1}), plant.clock.now() - 60_000).await.unwrap();
    deliver(&mut pump, json!({"t": 2}), plant.clock.now()).await.unwrap();
    plant.hear().await;

    plant.ask_for_rebirth().await;
    let expected = [
        FIRST_BIRTH,
        "DBIRTH/n/pump 1 t=Double(2.0)",
        "DDATA/n/pump 2 past t=Double(1.0)",
        "DDATA/n/pump 3 past t=Double(2.0)",
        "DDATA/n/pump 4 t=Double(2.0)",
    ];
    assert_eq!(plant.hear().await, expected);
    plant.ask_for_rebirth().await;
    assert_eq!(plant.hear().await, expected[..2]);
}

#[tokio::test(start_paused = true)]
async fn rows_wait_for_the_primary_host_and_then_come_as_history() {
    let plant = Plant::new();
    let mut pump = plant.open(json!({"device": "pump", "primaryHost": "scada"}));
    let made = plant.clock.now();
    let error = deliver(&mut pump, json!({"t": 1}), made).await.unwrap_err();
    assert_eq!(error.reason, "the primary host `scada` is not online at the built-in broker");
    assert!(plant.hear().await.is_empty());

    plant.host_is(true, 50).await;
    assert_eq!(plant.hear().await, [FIRST_BIRTH]);
    deliver(&mut pump, json!({"t": 1}), made).await.unwrap();
    deliver(&mut pump, json!({"t": 2}), made + 1).await.unwrap();
    let expected = [
        "DBIRTH/n/pump 1 t=null",
        "DDATA/n/pump 2 past t=Double(1.0)",
        "DDATA/n/pump 3 past t=Double(2.0)",
        "DDATA/n/pump 4 t=Double(2.0)",
    ];
    assert_eq!(plant.hear().await, expected);

    plant.host_is(false, 49).await;
    assert!(plant.hear().await.is_empty());
    plant.host_is(false, 50).await;
    assert_eq!(plant.hear().await, ["NDEATH/n bdSeq=Long(0)"]);
    plant.host_is(true, 60).await;
    let births = ["NBIRTH/n 0 bdSeq=Long(1) Node Control/Rebirth=Boolean(false)", "DBIRTH/n/pump 1 t=Double(2.0)"];
    assert_eq!(plant.hear().await, births);
}
