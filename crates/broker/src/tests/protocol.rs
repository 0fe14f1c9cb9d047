use super::*;

#[tokio::test(start_paused = true)]
async fn three_versions_share_a_port() {
    let rig = Rig::start(|_| {}).await;
    let mut old = rig.join(packet(0x10, &[&text("MQIsdp"), &[3, CLEAN, 0, 0], &text("old")])).await;
    let binary_password = [text("user"), vec![0, 2, 0xff, 0]].concat();
    let mut usual = rig.join(connect("usual", CLEAN | 0xc0, &binary_password)).await;
    let mut new = rig.client_5("new", &[]).await;
    old.subscribe("a/+", 0).await;
    usual.subscribe("a/#", 0).await;
    new.subscribe("#", 0).await;
    let properties = [&[1, 1, 3][..], &text("json"), &[8], &text("r"), &[9, 0, 1, 0xff, 0x26], &text("k"), &text("v")];
    let sent = [publish_5(0, "a/b", 0, &properties.concat(), "x")];
    new.check(&sent, &sent).await;
    old.check(&[], &[publish(0, "a/b", 0, "x")]).await;
    usual.check(&[publish(0, "$a/b", 0, "hidden")], &[publish(0, "a/b", 0, "x")]).await;
    new.check(&[], &[]).await;
    new.leave().await;
}

#[tokio::test(start_paused = true)]
async fn packets_may_be_cut_anywhere() {
    let rig = Rig::start(|_| {}).await;
    let mut client = rig.open(&[]).await;
    for byte in [connect("a", CLEAN, &[]), publish(QOS_1, "t", 7, [b'x'; 200])].concat() {
        client.send(&[byte]).await;
        tokio::task::yield_now().await;
    }
    client.expect(&[vec![0x20, 2, 0, 0], step(PUBACK, 7)]).await;
}

#[tokio::test(start_paused = true)]
async fn qos_2_is_routed_once_however_often_it_is_sent() {
    let rig = Rig::start(|_| {}).await;
    let mut sender = rig.client("s").await;
    let mut reader = rig.client("r").await;
    reader.subscribe("t", 2).await;
    let twice = [publish(QOS_2, "t", 9, "x"), publish(QOS_2 | DUPLICATE, "t", 9, "x"), step(PUBREL, 9)];
    sender.check(&twice, &[step(PUBREC, 9), step(PUBREC, 9), step(PUBCOMP, 9)]).await;
    reader.check(&[], &[publish(QOS_2, "t", 1, "x")]).await;
    reader.check(&[step(PUBREC, 1)], &[step(PUBREL, 1)]).await;
    sender.check(&[publish(QOS_2, "t", 9, "y")], &[step(PUBREC, 9)]).await;
    reader.check(&[step(PUBCOMP, 1)], &[publish(QOS_2, "t", 2, "y")]).await;
}

#[tokio::test(start_paused = true)]
async fn overlapping_subscriptions_give_one_copy_with_the_highest_qos_and_every_identifier() {
    let rig = Rig::start(|_| {}).await;
    let mut client = rig.client_5("a", &[]).await;
    client.subscribe_with("t/#", 0, &[0x0b, 0x80, 1]).await;
    client.subscribe_with("t/+", 1, &[0x0b, 2]).await;
    let copy = publish_5(QOS_1, "t/a", 1, &[0x0b, 0x80, 1, 0x0b, 2], "x");
    client.check(&[publish_5(QOS_2, "t/a", 5, &[], "x")], &[step(PUBREC, 5), copy]).await;

    let unsubscribe = packet(0xa2, &[&[0, 2, 0], &text("t/+"), &text("t/#"), &text("other")]);
    client.check(&[unsubscribe, publish_5(0, "t/a", 0, &[], "y")], &[vec![0xb0, 6, 0, 2, 0, 0, 0, 0x11]]).await;
    assert_eq!(rig.broker.stats().subscriptions, 0);
}

#[tokio::test(start_paused = true)]
async fn retained_messages_follow_the_subscription_options() {
    let rig = Rig::start(|_| {}).await;
    let mut client = rig.client_5("a", &[]).await;
    let kept = |topic, payload| publish_5(RETAIN, topic, 0, &[], payload);
    client.check(&[kept("t", "old"), kept("t", "1"), kept("t/a", "2"), kept("t/b", "3"), kept("t/b", "")], &[]).await;
    client.check(&[kept("t!", "between"), kept("tt", "after")], &[]).await;
    let both = [kept("t", "1"), kept("t/a", "2")];
    for (options, expected) in [(0x10, &both[..]), (0x10, &[]), (0x00, &both), (0x20, &[])] {
        client.subscribe("t/#", options).await;
        client.check(&[], expected).await;
    }
    for (options, expected) in
        [(0x20, vec![publish_5(0, "t", 0, &[], "4")]), (0x28, vec![kept("t", "4")]), (0x24, vec![])]
    {
        client.subscribe("t/#", options).await;
        client.check(&[kept("t", "4")], &expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bridge_gets_no_echo_and_keeps_retain_flags() {
    let rig = Rig::start(|_| {}).await;
    let mut bridge = rig.join(packet(0x10, &[&text("MQTT"), &[0x84, CLEAN, 0, 0], &text("bridge")])).await;
    bridge.subscribe("#", 0).await;
    rig.client("a").await.check(&[publish(RETAIN, "t", 0, "x")], &[]).await;
    bridge.check(&[publish(0, "t", 0, "echo")], &[publish(RETAIN, "t", 0, "x")]).await;
}

#[tokio::test(start_paused = true)]
async fn topic_aliases_work_both_ways() {
    let rig = Rig::start(|_| {}).await;
    let mut client = rig.client_5("a", &[0x22, 0, 1]).await;
    client.subscribe("#", 0).await;
    let aliased = |topic, alias| publish_5(0, topic, 0, &[0x23, 0, alias], "x");
    let expected = [aliased("t", 1), aliased("", 1), publish_5(0, "u", 0, &[], "x")];
    client.check(&[aliased("t", 7), aliased("", 7), aliased("u", 7)], &expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_clients_receive_maximum_and_packet_size_are_kept() {
    let rig = Rig::start(|_| {}).await;
    let mut reader = rig.client_5("r", &[0x21, 0, 1, 0x27, 0, 0, 0, 30]).await;
    reader.subscribe("t", 1).await;
    let fits = "x".repeat(22);
    let too_large = "x".repeat(23);
    let sent = [publish(QOS_1, "t", 1, &fits), publish(QOS_1, "t", 2, too_large), publish(QOS_1, "t", 3, "b")];
    let mut sender = rig.client("s").await;
    sender.check(&sent, &[1, 2, 3].map(|id| step(PUBACK, id))).await;
    sender.check(&[publish(0, "t", 0, "c")], &[]).await;
    reader.check(&[], &[publish_5(QOS_1, "t", 1, &[], &fits)]).await;
    reader.check(&[step(PUBACK, 1)], &[publish_5(QOS_1, "t", 2, &[], "b"), publish_5(0, "t", 0, &[], "c")]).await;
    assert_eq!(rig.broker.stats().dropped.too_large, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shared_subscription_takes_turns_among_those_present() {
    let rig = Rig::start(|_| {}).await;
    let mut sender = rig.client("s").await;
    let message = |payload| publish(0, "t", 0, payload);
    sender.check(&[publish(RETAIN, "t", 0, "kept")], &[]).await;
    let mut a = rig.client("a").await;
    let mut b = rig.client("b").await;
    let mut away = rig.join(connect("c", KEEP, &[])).await;
    for member in [&mut a, &mut b, &mut away] {
        member.subscribe("$share/g/+", 0).await;
    }
    away.leave().await;
    sender.check(&["1", "2", "3", "4"].map(message), &[]).await;
    a.check(&[], &["1", "3"].map(message)).await;
    b.check(&[], &["2", "4"].map(message)).await;
    a.leave().await;
    sender.check(&["5", "6"].map(message), &[]).await;
    b.check(&[], &["5", "6"].map(message)).await;
    for bad in ["$share/g", "$share//t", "$share/+/t", "$share/g/", "a/#/b", ""] {
        assert_eq!(b.subscribe_with(bad, 0, &[]).await, 0x80, "{bad}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_packet_ends_only_its_own_connection() {
    let rig = Rig::start(|_| {}).await;
    let mut bystander = rig.client("b").await;
    let cases = [
        (publish_5(0, "a/+", 0, &[], ""), 0x90),
        (publish_5(0, "", 0, &[], ""), 0x90),
        (publish_5(0, "a\0", 0, &[], ""), 0x81),
        (packet(0x30, &[&[0, 1, 0xff, 0]]), 0x81),
        (publish_5(6, "t", 1, &[], ""), 0x81),
        (packet(0x32, &[&text("t"), &[0, 0, 0]]), 0x82),
        (publish_5(0, "t", 0, &[1, 1, 1, 1], ""), 0x82),
        (publish_5(0, "t", 0, &[0x0b, 1], ""), 0x81),
        (publish_5(0, "t", 0, &[0x23, 0, 0], ""), 0x94),
        (publish_5(0, "t", 0, &[0x23, 0, 65], ""), 0x94),
        (publish_5(0, "", 0, &[0x23, 0, 1], ""), 0x82),
        (vec![0x30, 0xff, 0xff, 0xff, 0xff], 0x81),
        (vec![0x30, 0xff, 0xff, 0xff, 0x7f], 0x95),
        (packet(0x82, &[&[0, 1, 0]]), 0x82),
        (packet(0x80, &[&[0, 1, 0], &text("t"), &[0]]), 0x81),
        (packet(0x82, &[&[0, 1, 0], &text("$share/g/t"), &[4]]), 0x82),
        (packet(0xe0, &[&[0], &block(&[0x11, 0, 0, 0, 1])]), 0x82),
        (connect_5("a", CLEAN, &[], &[]), 0x82),
        (vec![0xc0, 1, 0], 0x81),
    ];
    for (bytes, code) in &cases {
        let mut client = rig.client_5("a", &[]).await;
        client.send(&[&publish_5(QOS_1, "t", 1, &[], "fine"), &bytes[..]].concat()).await;
        client.expect(&[step(PUBACK, 1)]).await;
        client.expect_end(*code).await;
    }
    assert_eq!(rig.broker.stats().protocol_errors, cases.len() as u64);
    bystander.check(&[], &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_connect_is_refused_in_its_own_version() {
    let rig = Rig::start(|_| {}).await;
    for (bytes, code) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), None),
        (packet(0x10, &[&text("hj"), &[4, CLEAN, 0, 0], &text("a")]), None),
        (connect("a", CLEAN | 1, &[]), None),
        (connect("a", CLEAN | WILL, &[text("a/#"), text("x")].concat()), None),
        (packet(0x10, &[&text("MQTT"), &[6, CLEAN, 0, 0], &text("a")]), Some(1)),
        (connect("", KEEP, &[]), Some(2)),
        (connect_5("a", CLEAN, &[&[0x15][..], &text("SCRAM")].concat(), &[]), Some(0x8c)),
        (connect_5("a", CLEAN, &[0x21, 0, 0], &[]), Some(0x82)),
    ] {
        let mut client = rig.open(&bytes).await;
        assert_eq!(client.next().await.map(|answer| answer[3]), code);
        assert_eq!(client.next().await, None);
    }
    assert_eq!((rig.broker.stats().refused_connections, rig.broker.stats().clients), (8, 0));
}

#[tokio::test(start_paused = true)]
async fn another_implementation_agrees_on_mqtt_5() {
    use rumqttc::v5::mqttbytes::QoS;
    use rumqttc::v5::mqttbytes::v5::{Packet, PublishProperties};
    use rumqttc::v5::{AsyncClient, Event, MqttOptions};

    let rig = Rig::start(|_| {}).await;
    let mut options = MqttOptions::new("a", rig.address.ip().to_string(), rig.address.port());
    options.set_max_packet_size(Some(1 << 20));
    let (client, mut events) = AsyncClient::new(options, 8);
    let properties = PublishProperties { user_properties: vec![("k".into(), "v".repeat(300))], ..Default::default() };
    client.subscribe("t", QoS::ExactlyOnce).await.unwrap();
    client.publish_with_properties("t", QoS::ExactlyOnce, false, vec![7; 50_000], properties.clone()).await.unwrap();
    let echo = loop {
        if let Event::Incoming(Packet::Publish(publish)) = events.poll().await.unwrap() {
            break publish;
        }
    };
    assert_eq!((echo.qos, &echo.payload[..], echo.properties), (QoS::ExactlyOnce, &[7; 50_000][..], Some(properties)));
}
