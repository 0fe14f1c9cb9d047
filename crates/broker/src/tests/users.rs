//! Logins, and what each user may publish, subscribe to, leave behind and take over.

use brooklet_store::SimulatedDisk;
use serde_json::{Value as Json, json};

use super::*;
use crate::access::{PasswordHash, Users};

const LOGIN: u8 = 0xc0;
const NOT_AUTHORIZED: u8 = 0x87;

/// Each has the password `pw`.
fn users(mut by_name: Json) -> Users {
    let hash = PasswordHash::new(b"pw", 1.try_into().unwrap()).unwrap().to_text();
    by_name.as_object_mut().unwrap().values_mut().for_each(|user| user["password"] = json!(hash));
    serde_json::from_value(by_name).unwrap()
}

fn usual() -> Json {
    json!({"pump": {"publish": ["plant/%c"], "subscribe": ["orders/%c/#"]}, "admin": {"publish": ["#"], "subscribe": ["#"]}})
}

async fn boot(disk: &SimulatedDisk, users: Users) -> Rig {
    let config = BrokerConfig { users, ..BrokerConfig::default() };
    Rig::serving(Broker::open(config, &Limits::default(), &Store::on(disk), Clock::virtual_from(0)).unwrap()).await
}

fn login(user: &str) -> Vec<u8> {
    [text(user), text("pw")].concat()
}

fn with_will(id: &str, flags: u8, user: &str, topic: &str) -> Vec<u8> {
    connect(id, flags | LOGIN | WILL, &[text(topic), text("gone"), login(user)].concat())
}

async fn refusal(rig: &Rig, connect: Vec<u8>) -> u8 {
    let mut client = rig.open(&connect).await;
    let code = client.next().await.unwrap()[3];
    assert_eq!(client.next().await, None);
    code
}

#[tokio::test(start_paused = true)]
async fn a_refused_client_is_told_why_and_disturbs_nobody() {
    let rig = Rig::start(|config| config.users = users(usual())).await;
    let mut admin = rig.join(connect("a", CLEAN | LOGIN, &login("admin"))).await;
    admin.subscribe("#", 0).await;
    let wrong = [text("admin"), text("guess")].concat();
    for (connect, code) in [
        ([connect("a", CLEAN, &[]), publish(0, "t", 0, "early")].concat(), 5),
        (connect("a", CLEAN | LOGIN, &wrong), 4),
        (connect("a", CLEAN | LOGIN, &login("nobody")), 4),
        (connect_5("a", CLEAN | LOGIN, &[], &wrong), 0x86),
        (connect_5("a", CLEAN | LOGIN, &[], &login("pump")), NOT_AUTHORIZED),
        (with_will("p1", CLEAN, "pump", "plant/p2"), 5),
    ] {
        assert_eq!(refusal(&rig, connect).await, code);
    }
    admin.check(&[], &[]).await;
    drop(rig.join(with_will("p1", CLEAN, "pump", "plant/p1")).await);
    admin.expect(&[publish(0, "plant/p1", 0, "gone")]).await;

    let _again = rig.join(connect("a", CLEAN | LOGIN, &login("admin"))).await;
    admin.expect_end(0x8e).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_of_users_disconnects_only_the_clients_that_it_concerns() {
    let [old, new] =
        ["pw", "fresh"].map(|it| PasswordHash::new(it.as_bytes(), 1.try_into().unwrap()).unwrap().to_text());
    let with = |passwords: Json, filter: &str| -> Users {
        serde_json::from_value(json!({"pump": {"password": passwords, "subscribe": [filter]}})).unwrap()
    };
    let log_in =
        |id: &str, password: &str| connect_5(id, LOGIN, &[0x11, 0, 0, 1, 0], &[text("pump"), text(password)].concat());
    let rig = Rig::start(|_| {}).await;
    let anonymous = rig.client_5("anonymous", &[]).await;
    rig.broker.replace_users(with(json!(old), "#"));
    anonymous.expect_end(NOT_AUTHORIZED).await;

    let mut first = rig.join(log_in("first", "pw")).await;
    assert_eq!(refusal(&rig, log_in("second", "fresh")).await, 0x86);
    rig.broker.replace_users(with(json!([old, new]), "#"));
    let mut second = rig.join(log_in("second", "fresh")).await;
    first.subscribe("a", 0).await;

    rig.broker.replace_users(with(json!([new]), "#"));
    first.expect_end(NOT_AUTHORIZED).await;
    assert_eq!(refusal(&rig, log_in("first", "pw")).await, 0x86);
    second.subscribe("secret", 1).await;

    rig.broker.replace_users(with(json!(new), "public"));
    second.expect_end(NOT_AUTHORIZED).await;
    let connack = rig.open(&log_in("second", "fresh")).await.next().await.unwrap();
    assert_eq!(connack[2..4], [0, 0], "the session with the forbidden subscription is gone");
}

#[tokio::test(start_paused = true)]
async fn a_user_reaches_only_its_own_topics() {
    let rig = Rig::start(|config| config.users = users(usual())).await;
    let mut admin = rig.join(connect("a", CLEAN | LOGIN, &login("admin"))).await;
    admin.check(&[publish(RETAIN, "orders/p1", 0, "own"), publish(RETAIN, "orders/p2", 0, "other")], &[]).await;
    admin.subscribe("plant/#", 0).await;

    let mut new = rig.join(connect_5("p1", CLEAN | LOGIN, &[], &login("pump"))).await;
    for filter in ["#", "orders/+", "orders/p2", "$share/g/orders/p2", "plant/p1"] {
        assert_eq!(new.subscribe_with(filter, 0, &[]).await, NOT_AUTHORIZED, "{filter}");
    }
    new.subscribe("orders/p1/#", 0).await;
    new.expect(&[publish_5(RETAIN, "orders/p1", 0, &[], "own")]).await;
    let alias = [0x23, 0, 1];
    let sent = [publish_5(QOS_1, "plant/p2", 1, &alias, "no"), publish_5(QOS_2, "", 2, &alias, "no")];
    new.check(&sent, &[packet(PUBACK, &[&[0, 1, NOT_AUTHORIZED]]), packet(PUBREC, &[&[0, 2, NOT_AUTHORIZED]])]).await;
    new.check(&[publish_5(RETAIN, "orders/p2", 0, &[], ""), publish_5(0, "plant/p1", 0, &[], "yes")], &[]).await;

    let mut old = rig.join(connect("p3", CLEAN | LOGIN, &login("pump"))).await;
    assert_eq!(old.subscribe_with("#", 0, &[]).await, 0x80);
    old.check(&[publish(QOS_2, "plant/p1", 1, "no"), step(PUBREL, 1)], &[step(PUBREC, 1), step(PUBCOMP, 1)]).await;

    admin.check(&[], &[publish(0, "plant/p1", 0, "yes")]).await;
    let stats = rig.broker.stats();
    assert_eq!((stats.dropped.not_authorized, stats.retained_messages), (4, 2));
}

#[tokio::test(start_paused = true)]
async fn a_session_stays_its_user_s_over_a_restart_but_gains_nothing_by_it() {
    let disk = SimulatedDisk::default();
    let rig = boot(&disk, users(usual())).await;
    let mut pump = rig.join(with_will("p1", KEEP, "pump", "plant/p1")).await;
    pump.subscribe("orders/p1", 1).await;
    let order = |flags| publish(QOS_1 | flags, "orders/p1", 1, "x");
    let mut admin = rig.join(connect("a", CLEAN | LOGIN, &login("admin"))).await;
    admin.send(&order(0)).await;
    admin.expect(&[step(PUBACK, 1)]).await;
    rig.broker.sync().unwrap();
    let resume = |user| connect("p1", KEEP | LOGIN, &login(user));

    let same = boot(&disk.reboot(0), users(usual())).await;
    assert_eq!(refusal(&same, resume("admin")).await, 5);
    assert_eq!(same.broker.stats().received, 1, "its will");
    assert!(same.join(resume("pump")).await.next().await.is_some_and(|packet| packet.ends_with(b"x")));

    for (name, subscribe, resumes) in [("pump", "other", false), ("heir", "other", false), ("heir", "orders/+", true)] {
        let changed = boot(&disk.reboot(0), users(json!({name: {"subscribe": [subscribe]}}))).await;
        assert_eq!(changed.join(resume(name)).await.resumed, resumes, "{name} with {subscribe}");
        assert_eq!(changed.broker.stats().received, 0, "its will");
    }
    assert!(boot(&disk.reboot(0), Users::default()).await.join(connect("p1", KEEP, &[])).await.resumed);
}
