use super::*;

fn numbered(number: usize, size: usize) -> Vec<u8> {
    publish(0, "t", 0, [&number.to_be_bytes()[..], &vec![0; size]].concat())
}

#[tokio::test(start_paused = true)]
async fn a_reader_gets_all_of_a_burst_that_was_over_before_it_began() {
    let rig = Rig::start(|_| {}).await;
    let mut sender = rig.client("s").await;
    let mut reader = rig.client("r").await;
    reader.subscribe("t", 0).await;
    let mut burst = numbered(0, 120).repeat(400_000);
    burst.extend((0..200).flat_map(|number| numbered(number, number * 400)));
    sender.check(std::slice::from_ref(&burst), &[]).await;
    let mut got = vec![0; burst.len()];
    reader.stream.read_exact(&mut got).await.unwrap();
    assert!(got == burst);
    assert_eq!(rig.broker.stats().queued_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_costs_only_itself() {
    let settings: [fn(&mut BrokerConfig); 2] =
        [|config| config.client_queue_bytes = 1 << 20, |config| config.total_queue_bytes = 1 << 20];
    for setting in settings {
        let rig = Rig::start(setting).await;
        let mut stuck = rig.client("stuck").await;
        let mut healthy = rig.client("healthy").await;
        stuck.subscribe("t", 0).await;
        healthy.subscribe("t", 0).await;
        while rig.broker.stats().dropped.queue_full < 10 {
            let messages = [numbered(1, 50_000), numbered(2, 50_000)];
            healthy.send(&messages.concat()).await;
            healthy.expect(&messages).await;
        }
        let stats = rig.broker.stats();
        assert!(stats.queued_bytes < 1_200_000);
        assert_eq!(stats.sent + stats.dropped.queue_full, 2 * stats.received);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ping_is_answered_ahead_of_a_backlog() {
    let rig = Rig::start(|_| {}).await;
    let mut reader = rig.client("r").await;
    reader.subscribe("t", 0).await;
    let message = Message { topic: "t", payload: &[0; 50_000], ..Message::default() };
    rig.broker.publish(&mut 0, 2_000, |_| message).await.unwrap();
    reader.send(&PING).await;
    while reader.next().await.unwrap() != PONG {}
    assert!(rig.broker.stats().queued_bytes > 0);
}

#[tokio::test(start_paused = true)]
async fn a_payload_past_the_limit_is_never_acknowledged() {
    let rig = Rig::start(|_| {}).await;
    let mut client = rig.client("a").await;
    client.subscribe("t", 0).await;
    let sized = |size| publish(0, "t", 0, vec![b'x'; size]);
    client.send(&[sized(PAYLOAD_LIMIT + 1), sized(3_000_000), sized(PAYLOAD_LIMIT)].concat()).await;
    client.expect(&[sized(PAYLOAD_LIMIT)]).await;
    client.send(&publish(QOS_1, "t", 1, vec![0; PAYLOAD_LIMIT + 1])).await;
    client.expect_end(0).await;
    let mut client = rig.client_5("a", &[]).await;
    client.send(&publish_5(0, "t", 0, &[], &"x".repeat(PAYLOAD_LIMIT + 1))).await;
    assert!(client.expect_end(0x95).await.contains("limits.payload_bytes"));
    assert_eq!(rig.broker.stats().dropped.too_large, 4);
}

#[tokio::test(start_paused = true)]
async fn clients_and_sessions_are_bounded() {
    let rig = Rig::start(|config| (config.clients, config.offline_sessions) = (1, 2)).await;
    for id in ["oldest", "b", "c"] {
        rig.join(connect(id, KEEP, &[])).await.leave().await;
    }
    assert_eq!(rig.broker.stats().evicted_sessions, 1);
    let old = rig.join(connect("oldest", KEEP, &[])).await;
    assert!(!old.resumed);
    rig.open(&connect("d", CLEAN, &[])).await.expect(&[vec![0x20, 2, 0, 3]]).await;
    let refusal = rig.open(&connect_5("d", CLEAN, &[], &[])).await.next().await.unwrap();
    assert!(refusal[3] == 0x97 && String::from_utf8_lossy(&refusal).contains("mqtt.clients"));
    assert!(rig.join(connect("oldest", KEEP, &[])).await.resumed);
    assert_eq!(rig.broker.stats().evicted_sessions, 1);
}

#[tokio::test(start_paused = true)]
async fn a_connection_must_say_who_it_is_in_time() {
    let rig = Rig::start(|_| {}).await;
    let slow = rig.open(&connect("a", CLEAN, &[])[..5]).await;
    rig.client("accepted later").await.leave().await;
    pass(10.1).await;
    slow.expect_end(0).await;
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_bounded() {
    let rig = Rig::start(|config| {
        config.subscriptions_per_client = 2;
        config.subscription_bytes = 10_000;
        config.refused_filters = vec!["#".into()];
    })
    .await;
    let mut client = rig.client_5("a", &[]).await;
    let deep = "/".repeat(100);
    for (filter, code) in [("#", 0x80), ("$share/g/#", 0x80), (&deep, 0x97), ("a", 0), ("b", 0), ("c", 0x97), ("a", 0)]
    {
        assert_eq!(client.subscribe_with(filter, 0, &[]).await, code, "{filter}");
    }
    assert_eq!(rig.broker.stats().subscriptions, 2);
}

#[tokio::test(start_paused = true)]
async fn a_full_retained_store_keeps_no_stale_value_and_reclaims_what_has_expired() {
    let rig = Rig::start(|config| config.retained_bytes = 2_000).await;
    let mut client = rig.client_5("a", &[]).await;
    let kept = |topic, properties, size| publish_5(RETAIN, topic, 0, properties, &"x".repeat(size));
    let topics = || rig.broker.retained(&filters(&["#"])).iter().map(|kept| kept.topic).collect::<String>();
    client.check(&[kept("a", &[2, 0, 0, 0, 1], 1_000), kept("b", &[], 10), kept("b", &[], 1_000)], &[]).await;
    assert_eq!((topics(), rig.broker.stats().dropped.not_retained), ("a".into(), 1));
    pass(2.0).await;
    client.check(&[kept("b", &[], 1_000)], &[]).await;
    assert_eq!(topics(), "b");
}

#[tokio::test(start_paused = true)]
async fn an_offline_queue_keeps_its_oldest_messages() {
    let rig = Rig::start(|config| config.offline_queue_bytes = 1_500).await;
    let mut reader = rig.join(connect("r", KEEP, &[])).await;
    reader.subscribe("t", 1).await;
    reader.leave().await;
    let sent = [1, 2, 3].map(|id| publish(QOS_1, "t", id, [id as u8; 1_000]));
    rig.client("s").await.check(&sent, &[1, 2, 3].map(|id| step(PUBACK, id))).await;
    rig.join(connect("r", KEEP, &[])).await.check(&[], &sent[..2]).await;
    assert_eq!(rig.broker.stats().dropped.queue_full, 1);
}

#[tokio::test(start_paused = true)]
async fn mqtt_5_clients_are_told_the_limits_and_held_to_them() {
    let rig = Rig::start(|config| (config.in_flight, config.keep_alive_seconds) = (1.try_into().unwrap(), 4)).await;
    let mut client = rig.open(&connect_5("a", CLEAN, &[], &[])).await;
    let limits = [&[0x21, 0, 1, 0x27][..], &231_072u32.to_be_bytes(), &[0x22, 0, 64, 0x13, 0, 4]].concat();
    client.expect(&[packet(0x20, &[&[0, 0], &block(&limits)])]).await;
    client.send(&[1, 1, 2].map(|id| publish_5(QOS_2, "t", id, &[], "")).concat()).await;
    client.expect(&[step(PUBREC, 1), step(PUBREC, 1)]).await;
    client.expect_end(0x93).await;
    let silent = rig.client_5("b", &[]).await;
    pass(6.1).await;
    silent.expect_end(0x8d).await;
}
