//! The events on `$SYS/clients/ID`, and the list of clients.

use serde_json::{Value as Json, json};

use super::*;

/// The events that are queued, each with its topic.
async fn events(stream: &Subscription) -> Vec<(String, Json)> {
    let mut messages = Messages::default();
    assert!(stream.recv(&mut messages).await);
    messages.iter().map(|it| (it.topic.to_owned(), serde_json::from_slice(it.payload).unwrap())).collect()
}

/// The next `count` events, as `connected` or the reason for leaving.
async fn words(stream: &Subscription, count: usize) -> Vec<Json> {
    let mut words = Vec::new();
    while words.len() < count {
        let word =
            |(_, event): (String, Json)| event[if event["reason"].is_null() { "event" } else { "reason" }].clone();
        words.extend(events(stream).await.into_iter().map(word));
    }
    words
}

#[tokio::test(start_paused = true)]
async fn a_stream_hears_who_comes_and_goes() {
    let rig = Rig::start(|_| {}).await;
    let stream = rig.broker.subscribe(&filters(&["$SYS/clients/+"]));
    let client = rig.client("pump-1").await;
    let address = client.stream.get_ref().local_addr().unwrap().to_string();
    client.leave().await;
    let event = |event: &str, reason: Json| {
        let payload = json!({"event": event, "clientId": "pump-1", "user": null, "address": address, "reason": reason});
        ("$SYS/clients/pump-1".to_owned(), payload)
    };
    assert_eq!(events(&stream).await, [event("connected", Json::Null), event("disconnected", json!("normal"))]);
}

#[tokio::test(start_paused = true)]
async fn each_way_of_leaving_has_its_reason() {
    let rig = Rig::start(|_| {}).await;
    let stream = rig.broker.subscribe(&filters(&["$SYS/#"]));
    drop(rig.client("a").await);
    assert_eq!(words(&stream, 2).await, ["connected", "lost"]);

    let _first = rig.client("a").await;
    let mut second = rig.client("a").await;
    second.send(&[0, 0]).await;
    assert_eq!(words(&stream, 4).await, ["connected", "takeover", "connected", "error"]);

    let _silent = rig.client("a").await;
    pass(16.0).await;
    assert_eq!(words(&stream, 2).await, ["connected", "timeout"]);
}

#[tokio::test(start_paused = true)]
async fn any_client_id_is_one_level_of_the_topic() {
    let rig = Rig::start(|_| {}).await;
    let stream = rig.broker.subscribe(&filters(&["$SYS/clients/+"]));
    let long = "#".repeat(60_000);
    for (id, level) in
        [("a/b+#%", "a%2Fb%2B%23%25".to_owned()), ("kühler:7", "kühler:7".into()), (&long, "%23".repeat(1024))]
    {
        let client = rig.client(id).await;
        client.leave().await;
        let (topic, event) = events(&stream).await.remove(0);
        assert_eq!((topic, &event["clientId"]), (format!("$SYS/clients/{level}"), &json!(id)));
    }
}

#[tokio::test(start_paused = true)]
async fn no_client_can_forge_an_event_and_a_bare_wildcard_gets_none() {
    let rig = Rig::start(|_| {}).await;
    let mut watcher = rig.client("watcher").await;
    watcher.subscribe("#", 0).await;
    let mut forger = rig.client("forger").await;
    watcher.subscribe("$SYS/clients/pump", 0).await;
    forger.check(&[publish(0, "$SYS/clients/pump", 0, "{}")], &[]).await;
    assert_eq!(rig.broker.stats().dropped.not_authorized, 1);

    let will = [text("$SYS/clients/pump"), text("{}")].concat();
    let mut refused = rig.open(&connect("other", CLEAN | WILL, &will)).await;
    assert_eq!(refused.next().await.unwrap()[3], 5);
    watcher.check(&[], &[]).await;
}

#[tokio::test(start_paused = true)]
async fn the_list_has_only_those_who_are_connected() {
    let rig = Rig::start(|_| {}).await;
    rig.join(connect("away", KEEP, &[])).await.leave().await;
    let mut reader = rig.client_5("reader", &[]).await;
    reader.subscribe("t", 1).await;
    reader.subscribe("$share/g/u", 0).await;
    let mut pump = rig.client("pump").await;
    pump.check(&[publish(QOS_1, "t", 1, "x")], &[step(PUBACK, 1)]).await;

    let line = |it: ConnectedClient| format!("{} {} {:?} {}", it.client_id, it.protocol, it.subscriptions, it.queued);
    let listed = Vec::from_iter(rig.broker.clients().into_iter().map(line));
    assert_eq!(listed, ["pump 3.1.1 [] 0", r#"reader 5 ["$share/g/u", "t"] 1"#]);
}
