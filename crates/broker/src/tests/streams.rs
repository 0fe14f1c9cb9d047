use super::*;

/// What is queued, as `topic=payload`. `None` once the subscription is closed and drained.
async fn received(subscription: &Subscription) -> Option<Vec<String>> {
    let mut messages = Messages::default();
    let show = |message: Message<'_>| format!("{}={}", message.topic, String::from_utf8_lossy(message.payload));
    subscription.recv(&mut messages).await.then(|| messages.iter().map(show).collect())
}

fn message<'a>(topic: &'a str, payload: &'a str) -> Message<'a> {
    Message { topic, payload: payload.as_bytes(), ..Message::default() }
}

fn numbered(id: u16) -> Vec<u8> {
    publish(QOS_1, "t", id, id.to_string())
}

#[tokio::test]
async fn a_stream_needs_no_listener_and_gets_each_message_once() {
    let broker = Broker::new(BrokerConfig::default(), &Limits::default());
    broker.publish(&mut 0, 1, |_| Message { retain: true, ..message("a/b", "kept") }).await.unwrap();
    let subscription = broker.subscribe(&filters(&["a/#", "a/+", "a/+"]));
    let sent = [message("a/b", "1"), message("c", "2"), message("a", "3")];
    broker.publish(&mut 0, 3, |index| sent[index]).await.unwrap();
    assert_eq!(received(&subscription).await.unwrap(), ["a/b=kept", "a/b=1", "a=3"]);

    let properties = Arc::new(Properties { content_type: Some("json".into()), ..Properties::default() });
    let full = Message { qos: 2, hops: 7, properties: Some(&properties), ..message("a", "") };
    broker.publish(&mut 0, 1, |_| full).await.unwrap();
    let mut messages = Messages::default();
    assert!(subscription.recv(&mut messages).await);
    assert!(messages.iter().map(|got| (got.qos, got.hops, got.properties)).eq([(2, 7, Some(&properties))]));
}

#[tokio::test]
async fn a_message_that_can_never_be_published_is_pointed_at() {
    let broker = Broker::new(BrokerConfig::default(), &Limits { payload_bytes: 3, ..Limits::default() });
    let properties = Arc::new(Properties { user: vec![("k".into(), "v".repeat(70_000))], ..Properties::default() });
    for (bad, complaint) in [
        (message("a/+", ""), "wildcards"),
        (message("", ""), "empty"),
        (message("a", "1234"), "limits.payload_bytes"),
        (Message { properties: Some(&properties), ..message("a", "") }, "property"),
    ] {
        let sent = [message("a", "123"), bad];
        let mut next = 0;
        let error = broker.publish(&mut next, 2, |index| sent[index]).await.unwrap_err();
        assert!(next == 1 && error.to_string().contains(complaint), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_stream_makes_its_publishers_wait_and_loses_nothing() {
    let rig = Rig::start(|config| config.stream_queue_bytes = 200).await;
    let subscription = rig.broker.subscribe(&filters(&["t"]));
    let mut sender = rig.client("s").await;
    sender.send(&(1..=200).flat_map(numbered).collect::<Vec<u8>>()).await;
    drop(sender);
    let rule = rig.broker.clone();
    tokio::spawn(async move { rule.publish(&mut 0, 200, |_| message("t", "rule")).await });
    let mut got = Vec::new();
    while got.len() < 400 {
        let batch = received(&subscription).await.unwrap();
        assert!(batch.len() < 10);
        got.extend(batch);
    }
    got.retain(|message| message != "t=rule");
    assert_eq!(got, (1..=200).map(|number| format!("t={number}")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_publisher_is_still_written_to_and_outlasts_its_keep_alive() {
    let rig = Rig::start(|config| config.stream_queue_bytes = 0).await;
    let subscription = rig.broker.subscribe(&filters(&["t"]));
    let mut held = rig.client("held").await;
    let mut other = rig.client("other").await;
    held.subscribe("news", 0).await;
    held.send(&[numbered(1), numbered(2)].concat()).await;
    held.expect(&[step(PUBACK, 1)]).await;
    other.check(&[publish(0, "news", 0, "x")], &[]).await;
    held.expect(&[publish(0, "news", 0, "x")]).await;
    for _ in 0..10 {
        pass(5.1).await;
        held.expect(&[PONG.into()]).await;
    }
    assert_eq!(received(&subscription).await.unwrap(), ["t=1"]);
    held.expect(&[step(PUBACK, 2)]).await;
    pass(14.0).await;
    held.check(&[], &[]).await;
}

#[tokio::test(start_paused = true)]
async fn closing_a_stream_releases_publishers_and_keeps_what_was_acknowledged() {
    let rig = Rig::start(|config| config.stream_queue_bytes = 0).await;
    let closed = rig.broker.subscribe(&filters(&["t"]));
    let open = rig.broker.subscribe(&filters(&["t"]));
    let mut sender = rig.client("s").await;
    sender.send(&[numbered(1), numbered(2)].concat()).await;
    sender.expect(&[step(PUBACK, 1)]).await;
    assert_eq!(received(&open).await.unwrap(), ["t=1"]);
    drop(rig.join(connect("w", CLEAN | WILL, &[text("t"), text("will")].concat())).await);
    assert_eq!(received(&open).await.unwrap(), ["t=will"]);
    closed.close();
    sender.expect(&[step(PUBACK, 2)]).await;
    assert_eq!(received(&closed).await.unwrap(), ["t=1", "t=will"]);
    assert_eq!(received(&closed).await, None);
    assert_eq!(received(&open).await.unwrap(), ["t=2"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_takes_nothing_more_and_delivers_what_rules_still_publish() {
    let rig = Rig::start(|_| {}).await;
    let subscription = rig.broker.subscribe(&filters(&["t"]));
    let mut client = rig.client_5("a", &[0x21, 0, 1]).await;
    client.subscribe("out", 1).await;
    let _never_connects = rig.open(&[]).await;
    rig.broker.stop_reading().await;
    client.check(&[publish_5(QOS_1, "t", 1, &[], "late")], &[]).await;
    subscription.close();
    assert_eq!(received(&subscription).await, None);
    rig.broker.publish(&mut 0, 2, |_| Message { qos: 1, ..message("out", "x") }).await.unwrap();
    tokio::join!(rig.broker.shutdown(), async {
        for id in [1, 2] {
            client.expect(&[publish_5(QOS_1, "out", id, &[], "x")]).await;
            client.send(&step(PUBACK, id)).await;
        }
        client.expect_end(0x8b).await;
    });
    assert_eq!((rig.broker.stats().clients, rig.broker.stats().dropped.stopping), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_answers_cannot_hold_up_a_shutdown() {
    let rig = Rig::start(|_| {}).await;
    let mut stuck = rig.client("a").await;
    stuck.subscribe("t", 1).await;
    rig.broker.publish(&mut 0, 1, |_| Message { qos: 1, ..message("t", "x") }).await.unwrap();
    let Rig { broker, _holds_the_clock, .. } = rig;
    drop(_holds_the_clock);
    broker.shutdown().await;
    assert_eq!((broker.stats().clients, broker.stats().dropped.client_gone), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_topic_with_a_control_character_reaches_streams_but_no_client() {
    let rig = Rig::start(|_| {}).await;
    let stream = rig.broker.subscribe(&filters(&["#"]));
    let mut bridge = rig.client("bridge").await;
    bridge.subscribe("#", 0).await;
    let mut device = rig.client("device").await;
    device.check(&[publish(RETAIN, "a\r", 0, "1"), publish(RETAIN, "b", 0, "2")], &[]).await;
    bridge.expect(&[publish(0, "b", 0, "2")]).await;

    let mut messages = Messages::default();
    stream.recv(&mut messages).await;
    let seen: Vec<_> = messages.iter().map(|message| (message.topic, message.retain)).collect();
    assert_eq!(seen, [("a\r", false), ("b", false)]);
    assert_eq!((rig.broker.stats().dropped.bad_character, rig.broker.stats().retained_messages), (1, 1));
    let from_rule = rig.broker.publish(&mut 0, 1, |_| message("a\u{85}", "3")).await;
    assert_eq!(from_rule, Err(PublishError::Character('\u{85}')));
}
