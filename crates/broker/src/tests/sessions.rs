use super::*;

fn lasting(seconds: u8) -> [u8; 5] {
    [0x11, 0, 0, 0, seconds]
}

pub(super) fn with_delayed_will(id: &str, delay: u8, session: u8) -> Vec<u8> {
    connect_5(id, KEEP | WILL, &lasting(session), &[block(&[0x18, 0, 0, 0, delay]), text("will"), text(id)].concat())
}

fn with_will(id: &str) -> Vec<u8> {
    connect(id, CLEAN | WILL, &[text("will"), text(id)].concat())
}

pub(super) fn will_of(id: &str) -> Vec<u8> {
    publish(0, "will", 0, id)
}

/// A subscriber to wills, with no keep-alive.
pub(super) async fn watcher(rig: &Rig) -> Client {
    let mut watcher = rig.join(packet(0x10, &[&text("MQTT"), &[4, CLEAN, 0, 0], &text("")])).await;
    watcher.subscribe("will", 0).await;
    watcher
}

#[tokio::test(start_paused = true)]
async fn a_kept_session_gets_what_it_missed_and_what_it_never_acknowledged() {
    let rig = Rig::start(|_| {}).await;
    let mut sender = rig.client("s").await;
    let mut reader = rig.join(connect("r", KEEP, &[])).await;
    assert!(!reader.resumed);
    reader.subscribe("t", 2).await;
    let early = [publish(QOS_1, "t", 1, "a"), publish(QOS_2, "t", 2, "b")];
    sender.check(&early, &[step(PUBACK, 1), step(PUBREC, 2)]).await;
    reader.check(&[], &early).await;
    reader.check(&[step(PUBREC, 2)], &[step(PUBREL, 2)]).await;
    reader.leave().await;
    let missed = [3, 4, 5, 6, 7].map(|id| publish(QOS_1, "t", id, id.to_string()));
    sender.check(&missed, &[3, 4, 5, 6, 7].map(|id| step(PUBACK, id))).await;
    sender.check(&[publish(0, "t", 0, "not kept")], &[]).await;

    let mut reader = rig.join(connect("r", KEEP, &[])).await;
    assert!(reader.resumed);
    reader.expect(&[step(PUBREL, 2), publish(QOS_1 | DUPLICATE, "t", 1, "a")]).await;
    reader.check(&[], &missed).await;

    assert!(!rig.client("r").await.resumed);
    reader.expect_end(0).await;
    let stats = rig.broker.stats();
    assert_eq!((stats.subscriptions, stats.queued_bytes, stats.dropped.client_gone), (0, 0, 7));
    assert_eq!(stats.takeovers, 1);
}

#[tokio::test(start_paused = true)]
async fn resends_keep_within_a_smaller_window() {
    let rig = Rig::start(|_| {}).await;
    let mut first = rig.client_5("r", &lasting(9)).await;
    first.subscribe("t", 1).await;
    let message = |flags, id| publish_5(QOS_1 | flags, "t", id, &[], "x");
    first
        .check(&[message(0, 1), message(0, 2)], &[step(PUBACK, 1), step(PUBACK, 2), message(0, 1), message(0, 2)])
        .await;
    let mut second = rig.client_5("r", &[0x21, 0, 1]).await;
    first.expect_end(0x8e).await;
    second.check(&[], &[message(DUPLICATE, 1)]).await;
    second.check(&[step(PUBACK, 1)], &[message(DUPLICATE, 2)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_packet_id_is_not_used_again_while_it_is_unacknowledged() {
    let rig = Rig::start(|_| {}).await;
    let mut reader = rig.client("r").await;
    reader.subscribe("t", 1).await;
    let message = Message { topic: "t", qos: 1, ..Message::default() };
    rig.broker.publish(&mut 0, 65_537, |_| message).await.unwrap();
    let mut acks = Vec::new();
    for id in (1..=u16::MAX).chain([3, 4]) {
        reader.expect(&[publish(QOS_1, "t", id, "")]).await;
        acks.extend((id > 2).then(|| step(PUBACK, id)));
        if acks.len() == 500 {
            reader.send(&take(&mut acks).concat()).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_and_messages_expire() {
    let rig = Rig::start(|_| {}).await;
    let mut reader = rig.client_5("r", &lasting(8)).await;
    reader.subscribe("t", 1).await;
    reader.leave().await;
    let expiring = |flags, id, seconds| publish_5(QOS_1 | flags, "t", id, &[2, 0, 0, 0, seconds], "x");
    let sent = [expiring(0, 1, 2), expiring(RETAIN, 2, 9)];
    rig.client_5("s", &[]).await.check(&sent, &[step(PUBACK, 1), step(PUBACK, 2)]).await;
    pass(5.0).await;
    let mut reader = rig.client_5("r", &lasting(8)).await;
    reader.check(&[], &[expiring(0, 1, 4)]).await;
    reader.leave().await;
    assert_eq!((rig.broker.stats().dropped.expired, rig.broker.retained(&filters(&["t"])).len()), (1, 1));
    pass(8.0).await;
    rig.until(|stats| (stats.offline_sessions, stats.subscriptions, stats.queued_bytes) == (0, 0, 0)).await;
    assert!(rig.broker.retained(&filters(&["t"])).is_empty());
    assert!(!rig.client_5("r", &[]).await.resumed);
}

#[tokio::test(start_paused = true)]
async fn a_will_is_published_unless_its_client_says_goodbye() {
    let rig = Rig::start(|_| {}).await;
    let mut watcher = watcher(&rig).await;
    rig.join(with_will("polite")).await.leave().await;
    drop(rig.join(with_will("crashed")).await);
    watcher.expect(&[will_of("crashed")]).await;
    let _old = rig.join(with_will("replaced")).await;
    let _new = rig.client("replaced").await;
    watcher.check(&[], &[will_of("replaced")]).await;
    let mut asking = rig.join(with_delayed_will("asked", 0, 0)).await;
    asking.send(&[0xe0, 1, 4]).await;
    watcher.expect(&[will_of("asked")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_delayed_will_waits_for_its_client_but_not_past_its_session() {
    let rig = Rig::start(|_| {}).await;
    let mut watcher = watcher(&rig).await;
    for (id, delay, session) in [("back", 3, 60), ("late", 3, 60), ("ended", 60, 5)] {
        drop(rig.join(with_delayed_will(id, delay, session)).await);
    }
    rig.until(|stats| stats.offline_sessions == 3).await;
    pass(2.0).await;
    let _back = rig.client_5("back", &[]).await;
    watcher.check(&[], &[]).await;
    for id in ["late", "ended"] {
        pass(2.0).await;
        watcher.expect(&[will_of(id)]).await;
        watcher.check(&[], &[]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_is_dropped_after_one_and_a_half_keep_alives() {
    let rig = Rig::start(|_| {}).await;
    let mut watcher = watcher(&rig).await;
    let mut client = rig.join(with_delayed_will("silent", 0, 0)).await;
    for _ in 0..3 {
        pass(14.9).await;
        watcher.check(&[], &[]).await;
        client.check(&[], &[]).await;
    }
    pass(15.1).await;
    client.expect_end(0x8d).await;
    watcher.check(&[], &[will_of("silent")]).await;
}
