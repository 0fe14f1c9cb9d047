//! What the broker keeps over a restart, a power cut and a full disk.

use std::sync::atomic::Ordering;

use brooklet_core::data::Timestamp;
use brooklet_store::SimulatedDisk;

use super::sessions::{watcher, will_of, with_delayed_will};
use super::*;

/// Small, so that the log is restated and trimmed all the time.
const LOG_BYTES: u64 = 4000;

fn boot_at(disk: &SimulatedDisk, time: Timestamp) -> Broker {
    boot_with(disk, time, LOG_BYTES)
}

fn boot_with(disk: &SimulatedDisk, time: Timestamp, log_bytes: u64) -> Broker {
    let limits = Limits { log_bytes, ..Limits::default() };
    Broker::open(BrokerConfig::default(), &limits, &Store::on(disk), Clock::virtual_from(time)).unwrap()
}

async fn boot(disk: &SimulatedDisk) -> Rig {
    Rig::serving(boot_at(disk, 0)).await
}

async fn route(broker: &Broker, message: Message<'_>) {
    broker.publish(&mut 0, 1, |_| message).await.unwrap();
}

fn payloads(messages: &Messages) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(message.payload).into()).collect()
}

async fn logged(backlog: &mut Backlog) -> Vec<String> {
    let mut messages = Messages::default();
    let mut losses = Vec::new();
    let mut found = Vec::new();
    while backlog.next(&mut messages, &mut losses).await.unwrap() {
        found.extend(payloads(&messages));
    }
    assert_eq!(losses, [""; 0]);
    found
}

impl Client {
    /// As `check`, for answers that wait for the disk, which a ping does not.
    async fn exchange(&mut self, sent: &[Vec<u8>], expected: &[Vec<u8>]) {
        self.send(&sent.concat()).await;
        self.expect(expected).await;
        self.check(&[], &[]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_and_retained_messages_survive_a_power_cut() {
    for filler in [0, 100] {
        let disk = SimulatedDisk::default();
        let rig = boot(&disk).await;
        let mut client = rig.join(with_delayed_will("a", 30, 200)).await;
        client.subscribe_with("t", 2, &[0x0b, 5]).await;
        client.subscribe("$share/g/s", 1).await;
        let user = [&[0x26][..], &text("k"), &text("v")].concat();
        let copy = |flags| publish_5(QOS_2 | flags, "t", 1, &[&[0x0b, 5], &user[..]].concat(), "x");
        client.exchange(&[publish_5(QOS_2 | RETAIN, "t", 9, &user, "x")], &[step(PUBREC, 9), copy(0)]).await;
        drop((client, rig.join(with_delayed_will("gone", 30, 200)).await));
        rig.until(|stats| stats.clients == 0).await;
        let mut sender = rig.client("s").await;
        sender.exchange(&[publish(QOS_1, "s", 1, "y")], &[step(PUBACK, 1)]).await;
        for id in 1..=filler {
            sender.exchange(&[publish(QOS_1 | RETAIN, "f", id, [0; 100])], &[step(PUBACK, id)]).await;
        }
        assert_eq!(rig.broker.shared.log.start() > 0, filler > 0);

        let before = rig.broker.stats();
        let rig = boot(&disk.reboot(0)).await;
        let after = rig.broker.stats();
        assert_eq!((after.queued_bytes, after.retained_bytes), (before.queued_bytes, before.retained_bytes));
        let mut client = rig.client_5("a", &[]).await;
        assert!(client.resumed);
        client.expect(&[copy(DUPLICATE), publish_5(QOS_1, "s", 2, &[], "y")]).await;
        client.check(&[publish_5(QOS_2 | DUPLICATE, "t", 9, &user, "x")], &[step(PUBREC, 9)]).await;
        client.check(&[publish_5(0, "s", 0, &[], "z")], &[publish_5(0, "s", 0, &[], "z")]).await;
        let mut watcher = watcher(&rig).await;
        pass(31.0).await;
        watcher.expect(&[will_of("gone")]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn time_spent_down_counts_and_a_clock_set_back_does_not() {
    let disk = SimulatedDisk::default();
    let broker = boot_at(&disk, 1_000_000);
    let properties = Arc::new(Properties { expiry_seconds: Some(10), ..Properties::default() });
    let message = Message { topic: "t", payload: b"x", retain: true, ..Message::default() };
    route(&broker, Message { properties: Some(&properties), ..message }).await;
    pass(0.5).await;
    broker.sync().unwrap();
    for (time, expires) in [(1_000_500, 9_500), (1_005_000, 5_000), (0, 9_500)] {
        let found = boot_at(&disk.reboot(0), time).with(|state| state.retained.get("t").unwrap().expires());
        assert_eq!(found, Some(expires));
    }
}

#[tokio::test(start_paused = true)]
async fn retained_messages_at_qos_0_are_written_within_a_second_and_only_the_last() {
    let disk = SimulatedDisk::default();
    let broker = boot_at(&disk, 0);
    for (changes, kept) in [(&["a1", "b1", "a2", "c1", "c"][..], ["2", "1"]), (&["a", "c3"], ["1", "3"])] {
        let records = broker.shared.log.end();
        for (topic, payload) in changes.iter().map(|change| change.split_at(1)) {
            route(&broker, Message { topic, payload: payload.as_bytes(), retain: true, ..Message::default() }).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!((broker.shared.log.synced(), broker.shared.log.end()), (records + 1, records + 1));
        assert_eq!(payloads(&boot_at(&disk.copy(), 0).retained(&filters(&["#"]))), kept);
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_that_nothing_keeps_writes_nothing() {
    let disk = SimulatedDisk::default();
    let rig = boot(&disk).await;
    let _stream = rig.broker.subscribe(&filters(&["#"]));
    let mut client = rig.client("c").await;
    client.subscribe("t", 1).await;
    client.check(&[publish(QOS_1, "t", 7, "x")], &[step(PUBACK, 7), publish(QOS_1, "t", 1, "x")]).await;
    client.check(&[publish(QOS_2, "u", 8, "x"), publish(0, "u", 0, "x")], &[step(PUBREC, 8)]).await;
    client.leave().await;
    rig.broker.shutdown().await;
    rig.broker.sync().unwrap();
    assert_eq!(disk.syncs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_holds_back_acknowledgements_in_order_and_nothing_else() {
    let disk = SimulatedDisk::default();
    let rig = boot(&disk).await;
    let (stream, _) = rig.broker.subscribe_durably("s", &filters(&["kept"]), None);
    rig.broker.sync().unwrap();
    disk.is_full.store(true, Ordering::Relaxed);
    let mut device = rig.client("device").await;
    let mut other = rig.client("other").await;
    let sent = [publish(QOS_1, "free", 1, "x"), publish(QOS_1, "kept", 2, "y"), publish(QOS_1, "free", 3, "z")];
    device.check(&sent, &[step(PUBACK, 1)]).await;
    assert!(rig.broker.sync().is_err());
    device.check(&[], &[]).await;
    other.check(&[publish(QOS_1, "free", 1, "x")], &[step(PUBACK, 1)]).await;

    disk.is_full.store(false, Ordering::Relaxed);
    rig.broker.sync().unwrap();
    device.expect(&[step(PUBACK, 2), step(PUBACK, 3)]).await;
    drop(stream);
    let (_, mut backlog) = boot_at(&disk.reboot(0), 0).subscribe_durably("s", &filters(&["kept"]), None);
    assert_eq!(logged(&mut backlog).await, ["y"]);
}

#[tokio::test(start_paused = true)]
async fn at_the_quota_clients_wait_for_a_checkpoint_and_rules_do_not() {
    let rig = boot(&SimulatedDisk::default()).await;
    let (stream, _) = rig.broker.subscribe_durably("s", &filters(&["t"]), None);
    let mut device = rig.client("device").await;
    let mut chance = fastrand::Rng::with_seed(0);
    for id in 1..=3 {
        let incompressible: Vec<u8> = (0..1000).map(|_| chance.u8(..)).collect();
        device.exchange(&[publish(QOS_1, "t", id, incompressible)], &[step(PUBACK, id)]).await;
    }
    device.send(&publish(QOS_1, "t", 4, "waits")).await;
    rig.until(|stats| stats.log_waits > 0).await;
    route(&rig.broker, Message { topic: "t", ..Message::default() }).await;

    let mut messages = Messages::default();
    assert!(stream.recv(&mut messages).await && messages.len() == 4 && stream.holds_much());
    stream.commit(messages.marks()[3].1);
    device.expect(&[step(PUBACK, 4)]).await;
}

#[tokio::test(start_paused = true)]
async fn what_rules_publish_as_they_drain_reaches_a_durable_stream_after_the_restart() {
    let disk = SimulatedDisk::default();
    let broker = boot_at(&disk, 0);
    let (stream, _) = broker.subscribe_durably("s", &filters(&["t"]), None);
    broker.stop_reading().await;
    drop(stream);
    route(&broker, Message { topic: "t", payload: b"last", ..Message::default() }).await;
    broker.sync().unwrap();
    let (_, mut backlog) = boot_at(&disk.reboot(0), 0).subscribe_durably("s", &filters(&["t"]), None);
    assert_eq!(logged(&mut backlog).await, ["last"]);
}

#[tokio::test(start_paused = true)]
async fn qos_2_is_exactly_once_to_a_stream_and_a_session_whichever_sync_the_power_cuts() {
    let expected: Vec<_> = (0..16).map(|number| number.to_string()).collect();
    for seed in 0..80 {
        let mut disk = SimulatedDisk::default();
        let rig = boot(&disk).await;
        let mut client = ExactClient::subscribed(rig.address, "t").await;
        client.unsent = expected.iter().map(|payload| ("t", payload.clone())).collect();
        drop(rig.broker.subscribe_durably("s", &filters(&["t"]), None));
        rig.broker.sync().unwrap();
        for syncs in [seed % 40, seed % 7, 10_000] {
            disk = disk.reboot(seed);
            // No checkpoint frees the log here, so it must not reach its quota.
            let rig = Rig::serving(boot_with(&disk, 0, 4 * LOG_BYTES)).await;
            let _stream = rig.broker.subscribe_durably("s", &filters(&["t"]), None);
            disk.cut_power_after(syncs);
            let is_off = async {
                while !disk.is_off() {
                    tokio::task::yield_now().await;
                }
            };
            client.run(rig.address, |received| received.len() >= expected.len(), is_off).await;
        }
        let broker = boot_at(&disk.reboot(seed), 0);
        let (_stream, mut backlog) = broker.subscribe_durably("s", &filters(&["t"]), None);
        assert_eq!((&logged(&mut backlog).await, &client.received), (&expected, &expected), "seed {seed}");
        assert_eq!(payloads(&broker.retained(&filters(&["t"]))), ["15"]);
    }
}

/// A broker that moves an absent client's queue to disk a few messages at a time.
async fn boot_spilling(disk: &SimulatedDisk) -> Rig {
    let config = BrokerConfig { offline_queue_bytes: 2000, ..BrokerConfig::default() };
    let limits = Limits { log_bytes: 20 * LOG_BYTES, ..Limits::default() };
    Rig::serving(Broker::open(config, &limits, &Store::on(disk), Clock::virtual_from(0)).unwrap()).await
}

/// Leaves the session `away` with the messages from 1 to `count` waiting, all acknowledged to their publisher.
async fn queue_for_absent_client(rig: &Rig, count: u16) {
    let mut client = rig.join(connect("away", KEEP, &[])).await;
    client.subscribe("t", 1).await;
    client.leave().await;
    rig.until(|stats| stats.offline_sessions == 1).await;
    let mut sender = rig.client("sender").await;
    for id in 1..=count {
        sender.exchange(&[publish(QOS_1, "t", id, format!("{id:0300}"))], &[step(PUBACK, id)]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_absent_client_s_queue_goes_to_disk_and_comes_back_in_order_over_a_power_cut() {
    for seed in 0..6 {
        let disk = SimulatedDisk::default();
        let rig = boot_spilling(&disk).await;
        queue_for_absent_client(&rig, 200).await;
        if seed % 2 == 0 {
            rig.until(|stats| stats.queued_bytes <= 2000).await;
        }
        assert_eq!(rig.broker.stats().dropped.queue_full, 0);

        let disk = disk.reboot(seed);
        let rig = boot_spilling(&disk).await;
        let mut client = rig.join(connect("away", KEEP, &[])).await;
        route(&rig.broker, Message { topic: "t", payload: b"live", ..Message::default() }).await;
        for id in 1..=200 {
            client.expect(&[publish(QOS_1, "t", id, format!("{id:0300}"))]).await;
            client.send(&step(PUBACK, id)).await;
        }
        client.expect(&[publish(0, "t", 0, "live")]).await;
        rig.until(|_| Store::on(&disk).disk_usage().backlog_bytes == 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_ends_takes_its_queue_off_the_disk() {
    let disk = SimulatedDisk::default();
    let rig = boot_spilling(&disk).await;
    queue_for_absent_client(&rig, 50).await;
    rig.until(|stats| stats.queued_bytes <= 2000).await;
    assert!(Store::on(&disk).disk_usage().backlog_bytes > 0);
    let _clean = rig.client("away").await;
    rig.until(|stats| stats.dropped.client_gone == 50 && Store::on(&disk).disk_usage().backlog_bytes == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_holds_up_neither_sessions_nor_retained_messages() {
    let disk = SimulatedDisk::default();
    let rig = boot(&disk).await;
    disk.is_full.store(true, Ordering::Relaxed);
    let mut siren = rig.join(connect("siren", KEEP, &[])).await;
    assert!(rig.broker.sync().is_err());
    pass(1.0).await;
    siren.subscribe("alarm", 2).await;
    let mut device = rig.client("device").await;
    device.exchange(&[publish(QOS_2 | RETAIN, "alarm", 1, "x")], &[step(PUBREC, 1)]).await;
    siren.expect(&[publish(QOS_2, "alarm", 1, "x")]).await;
}
