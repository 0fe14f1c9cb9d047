//! Durable streams over power cuts, with the built-in broker and with outside ones.

use std::sync::atomic::Ordering;

use brooklet_connector::Connector as _;
use brooklet_connector::offset::LogKind;
use brooklet_store::SimulatedDisk;

use super::mosquitto::Mosquitto;
use super::*;

const NAME: &str = "stream/mqtt/plant";

impl Gateway {
    /// With no `port`, its home is a built-in broker on the same disk.
    fn booted(disk: &SimulatedDisk, port: Option<u16>, common: Json) -> Self {
        let store = Store::on(disk);
        let default_broker =
            port.map(|port| DefaultBroker::Outside(format!("tcp://127.0.0.1:{port}"))).unwrap_or_else(|| {
                let broker = Broker::open(BrokerConfig::default(), &Limits::default(), &store, Clock::Wall).unwrap();
                DefaultBroker::BuiltIn { broker, address: None }
            });
        Self::on(store, default_broker, common)
    }

    async fn durable(&self, offset: Option<SourceOffset>) -> Stream {
        self.durable_on("plant/#", offset).await
    }

    async fn durable_on(&self, filters: &str, offset: Option<SourceOffset>) -> Stream {
        let (outlet, mut rows) = Rows::new();
        let connectivity = Arc::new(Connectivity::default());
        let source = self.source(filters, &mut self.props(json!({"qos": 0}))).unwrap();
        let open = source.open_durable(NAME, outlet, connectivity.clone(), offset);
        rows.caught_up().await;
        Stream { open, connectivity, rows }
    }
}

/// Rows come before their sync, so this waits until the disk's one log has the stream's next offset after `earlier`.
async fn until_synced(disk: &SimulatedDisk, stream: &mut Stream, earlier: &Option<SourceOffset>) {
    let offset = soon(stream.rows.offset.wait_for(|offset| offset != earlier)).await.unwrap().clone().unwrap();
    let position = LogKind::Broker.position(&offset).or(LogKind::Own.position(&offset)).unwrap();
    let is_synced = || {
        let store = Store::on(&disk.copy());
        store.log_names().unwrap().iter().any(|name| store.log(name, u64::MAX).unwrap().end() >= position)
    };
    soon(async {
        while !is_synced() {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

async fn check_replay(port: Option<u16>, common: Json) {
    let disk = SimulatedDisk::default();
    let gateway = Gateway::booted(&disk, port, common.clone());
    gateway.publish_with(json!({"retained": true}), numbered("plant/r", [0])).await;
    let mut stream = gateway.durable(None).await;
    gateway.publish("plant/a", 1..3).await;
    stream.rows.check(0..3).await;
    let offset = stream.rows.offset.borrow().clone();
    gateway.publish("plant/b", [3]).await;
    let first_time = stream.rows.event().await;
    until_synced(&disk, &mut stream, &offset).await;
    let disk = disk.reboot(1);
    stream.close().await;

    for (from, numbers) in [(None, 0..3), (offset, 0..0)] {
        let gateway = Gateway::booted(&disk.reboot(2), port, common.clone());
        let mut stream = gateway.durable(from).await;
        stream.rows.check(numbers).await;
        let again = stream.rows.event().await;
        assert_eq!((again.time, again.meta), (first_time.time, first_time.meta.clone()));
        gateway.publish("plant/a", [4]).await;
        stream.rows.check([4]).await;
        stream.close().await;
    }

    let gateway = Gateway::booted(&disk.reboot(2), port, common);
    gateway.mqtt.retain_logs(&|name| name != NAME).unwrap();
    let mut stream = gateway.durable(None).await;
    gateway.publish("plant/a", [5]).await;
    stream.rows.check([0, 5]).await;
}

async fn check_session(port: u16, common: Json) {
    let disk = SimulatedDisk::default();
    let gateway = Gateway::booted(&disk, Some(port), common.clone());
    // With a `clientid` this makes a clean connection, which the stream then has to share.
    let mut sink = gateway.sink(json!({}));
    sink.deliver(&numbered("out", [0])).await;
    let mut stream = gateway.durable(None).await;
    gateway.publish("plant/a", 0..2).await;
    stream.rows.check(0..2).await;
    until_synced(&disk, &mut stream, &None).await;

    disk.is_full.store(true, Ordering::Relaxed);
    gateway.publish("plant/a", 2..4).await;
    until(&stream.connectivity, ConnectivityState::Down).await;
    assert!(stream.connectivity.status().last_failure.ends_with("free some space on that disk"));
    let disk = disk.reboot(0);
    stream.close().await;
    soon(sink.transport.close()).await;
    gateway.publish("plant/a", 4..6).await;

    let gateway = Gateway::booted(&disk, Some(port), common);
    let mut sink = gateway.sink(json!({}));
    sink.deliver(&numbered("out", [0])).await;
    let mut stream = gateway.durable(None).await;
    gateway.publish("plant/a", [6]).await;
    let mut numbers = Vec::new();
    while numbers.last() != Some(&6) {
        numbers.extend(stream.rows.event().await.row.get("n").unwrap().as_i64());
    }
    // What was logged may come again, where its acknowledgement had not gone out.
    numbers.sort_unstable();
    numbers.dedup();
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6]);
}

fn clients() -> [Json; 4] {
    [
        json!({}),
        json!({"protocolVersion": "5"}),
        json!({"clientid": "a"}),
        json!({"clientid": "b", "protocolVersion": "5"}),
    ]
}

#[tokio::test]
async fn the_built_in_broker_replays_from_an_offset_with_the_first_times() {
    check_replay(None, json!({})).await;
}

#[tokio::test]
async fn an_outside_broker_s_stream_replays_from_an_offset_with_the_first_times() {
    check_replay(Some(serve_broker().await.1.port()), json!({})).await;
}

#[tokio::test]
async fn a_stream_whose_topics_are_edited_gets_what_came_meanwhile_on_those_that_stay() {
    let (broker, address) = serve_broker().await;
    let gateway = Gateway::booted(&SimulatedDisk::default(), Some(address.port()), json!({}));
    gateway.durable_on("plant/#, old", None).await.close().await;
    gateway.publish("plant/a", 0..2).await;

    let mut stream = gateway.durable_on("plant/#, new, newer", None).await;
    stream.rows.check(0..2).await;
    gateway.publish("old", [9]).await;
    gateway.publish("new", [2]).await;
    stream.rows.check([2]).await;
    let is_old_ended = async {
        while broker.stats().subscriptions != 3 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    soon(is_old_ended).await;
}

#[tokio::test]
async fn an_outside_broker_keeps_what_was_not_stored_and_what_came_meanwhile() {
    for common in clients() {
        check_session(serve_broker().await.1.port(), common).await;
    }
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn mosquitto_keeps_what_was_not_stored_and_what_came_meanwhile() {
    for common in clients() {
        let mosquitto = Mosquitto::start();
        check_session(mosquitto.port(), common).await;
    }
    let mosquitto = Mosquitto::start();
    check_replay(Some(mosquitto.port()), json!({})).await;
}

#[tokio::test]
async fn a_stream_that_is_gone_leaves_no_log_and_no_session() {
    let (broker, address) = serve_broker().await;
    let store = Store::in_memory();
    let gateway = Gateway::on(store.clone(), DefaultBroker::Outside(format!("tcp://{address}")), json!({}));
    let mut stream = gateway.durable(None).await;
    gateway.publish("plant/a", [1]).await;
    stream.rows.check([1]).await;
    stream.close().await;
    assert_eq!((broker.stats().subscriptions, store.log_names().unwrap().len()), (1, 1));
    gateway.mqtt.retain_logs(&|_| false).unwrap();
    assert_eq!(store.log_names(), Ok(Vec::new()));
    soon(async {
        while broker.stats().subscriptions > 0 {
            tokio::task::yield_now().await;
        }
    })
    .await;
}
