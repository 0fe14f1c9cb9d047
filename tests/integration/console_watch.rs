//! The console's watcher and results: they show what was sent, in its order, and outlast floods and cuts.

use std::net::TcpStream;

use serde_json::{Value as Json, json};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::browser::Browser;
use crate::client::Client;
use crate::link::Link;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, TIMEOUT, wait_until};

/// Starts a watch from its address, and waits until it is in force.
fn watch(browser: &Browser, filter: &str) {
    browser.go("tables");
    browser.wait_for_absence("With traffic");
    browser.go(&format!("topics?filter={}", filter.replace('#', "%23")));
    browser.wait_until_true("document.querySelector('.messages') !== null");
}

/// The text of each element that `selector` finds.
fn texts(browser: &Browser, selector: &str) -> Json {
    browser.evaluate(&format!("[...document.querySelectorAll('{selector}')].map(it => it.textContent)"))
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_watcher_shows_what_the_built_in_broker_is_sent() {
    let server = Server::started(None);
    let browser = Browser::visit(&server);
    let device = Client::connect(server.mqtt_port);
    check_watcher(&browser, &device);
    deletes_of_rows_are_marked(&server, &browser);
    many_watching_tabs_block_no_other(&server, &browser, &device);
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium, chromedriver and mosquitto"]
fn the_watcher_works_through_an_outside_broker_and_across_cut_links() {
    let mosquitto = Mosquitto::start();
    let broker_link = Link::to(mosquitto.port());
    let server = Server::started(Some(broker_link.port()));
    let browser_link = Link::to(server.http_port);
    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{}/ui/", browser_link.port()));
    let device = Client::connect(mosquitto.port());
    check_watcher(&browser, &device);

    watch(&browser, "cut/#");
    device.send("cut/a", b"before the cuts", false);
    browser.wait_for("before the cuts");
    browser_link.cut();
    browser.wait_for("The connection was lost");
    browser_link.mend();
    browser.wait_for("may be missing here.");
    device.send("cut/a", b"between the cuts", false);
    browser.wait_for("between the cuts");

    broker_link.cut();
    browser.wait_for("the MQTT broker is not connected");
    broker_link.mend();
    browser.wait_for("the MQTT broker is connected again");
    // Retained, since the link is up a moment before the subscription is.
    device.send("cut/a", b"after the cuts", true);
    browser.wait_for("after the cuts");
    let payloads = json!(["after the cuts", "between the cuts", "before the cuts"]);
    assert_eq!(texts(&browser, ".messages .payload"), payloads);
    browser.assert_no_script_errors();
}

fn check_watcher(browser: &Browser, device: &Client) {
    payloads_are_shown_as_sent(browser, device);
    long_and_deep_payloads_are_shown_whole(browser, device);
    the_filter_narrows_a_long_list(browser, device);
    a_flood_does_not_stall_the_watch(browser, device);
}

fn payloads_are_shown_as_sent(browser: &Browser, device: &Client) {
    device.send("raw/kept", b"from before", true);
    watch(browser, "raw/#");
    browser.wait_for("raw/keptretainedfrom before");
    let cases: [(&[u8], &str); 9] = [
        (br#""21.5""#, r#""21.5""#),
        (b"21.50", "21.50"),
        (b"4E5678", "4E5678"),
        (b"{ \"2\": 1.0,\n  \"1\": \"<b>\" }", "{ \"2\": 1.0,\n  \"1\": \"<b>\" }"),
        (b"\x00", "hex00"),
        (b"\x01", "hex01"),
        (b"\xff\x10", "hexff 10"),
        ("\u{feff}on".as_bytes(), "U+FEFFon"),
        (b"", "emptya delete, if sent as retained"),
    ];
    for (payload, _) in cases {
        device.send("raw/kept", payload, payload.is_empty());
    }
    browser.wait_for("10 messages");
    let shown: Vec<_> = cases.iter().rev().map(|(_, shown)| *shown).chain(["from before"]).collect();
    assert_eq!(texts(browser, ".messages .payload"), json!(shown));
    browser.screenshot("topics");
}

fn long_and_deep_payloads_are_shown_whole(browser: &Browser, device: &Client) {
    watch(browser, "long");
    let deep = format!("{}1.50{}", "[".repeat(20_000), "]".repeat(20_000));
    device.send("long", deep.as_bytes(), false);
    browser.wait_for("40,004 bytes");
    browser.press("View");
    assert_eq!(texts(browser, ".viewed"), json!([deep]));
    browser.press("Copy");
    browser.wait_for("Copied");
    assert_eq!(browser.clipboard(), deep);
    browser.press("Hex");
    browser.wait_for("000010  5b 5b");
    browser.press("Close");
    device.send("long", b"still watching", false);
    browser.wait_for("still watching");
}

fn the_filter_narrows_a_long_list(browser: &Browser, device: &Client) {
    watch(browser, "many/#");
    for number in 0..150 {
        device.send(&format!("many/{number:03}/Temp"), b"1", false);
    }
    browser.wait_for("1–100 of 150 topics.");
    browser.press("Next");
    browser.wait_for("101–150 of 150 topics.");
    assert_eq!(texts(browser, ".topic-list a.watch")[49], "many/149/Temp");
    for (filter, topic) in [("+/007/+", "many/007/Temp"), ("149/temp", "many/149/Temp")] {
        browser.write("Filter", filter);
        assert_eq!(texts(browser, ".topic-list a.watch"), json!([topic]));
    }
}

fn a_flood_does_not_stall_the_watch(browser: &Browser, device: &Client) {
    watch(browser, "flood/#");
    let large = json!({"image": "A".repeat(8000)});
    device.publish("flood/a", std::iter::repeat_n(large, 2000), false);
    // A full watch leaves messages out, so this one is repeated until there is room.
    wait_until("the watch has caught up", || {
        device.send("flood/b", b"the flood is over", false);
        browser.text().contains("the flood is over")
    });
    assert_eq!(browser.evaluate("document.querySelectorAll('.messages tbody tr').length"), 200);
    browser.press("Stop");
    browser.wait_for("Stopped at");
}

fn deletes_of_rows_are_marked(server: &Server, browser: &Browser) {
    server.sql("CREATE MUTABLE STREAM stock (id bigint) PRIMARY KEY id; INSERT INTO stock VALUES (1)");
    watch(browser, "stock");
    server.sql("DELETE FROM stock");
    browser.wait_for(r#"stockmemorydelete{"_tp_delta":-1,"id":1}"#);
}

fn many_watching_tabs_block_no_other(server: &Server, browser: &Browser, device: &Client) {
    for _ in 0..7 {
        browser.new_tab();
        browser.open(&format!("http://127.0.0.1:{}/ui/#/topics?filter=tabs", server.http_port));
        browser.wait_for("No messages yet.");
    }
    device.send("tabs", b"to every tab", false);
    browser.wait_for("to every tab");
    browser.go("tables");
    browser.wait_for("mutable stream");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn results_keep_the_order_of_their_columns_and_rows() {
    let server = Server::started(None);
    server.sql(
        r#"CREATE STREAM probes () WITH (DATASOURCE='probes');
           CREATE TABLE sites () WITH (TYPE="memory", KEY="id");
           INSERT INTO sites (id, zone) VALUES (1, '=1+1'), (2, '21.5')"#,
    );
    let device = Client::connect(server.mqtt_port);
    let browser = Browser::visit(&server);
    browser.go("sql");
    let run = |sql: &str, sign: &str| {
        browser.write("SQL", sql);
        browser.press("Run");
        browser.wait_for(sign);
    };

    run("SELECT zone, missing, id AS `2`, id AS `1` FROM sites ORDER BY id", "2 rows.");
    assert_eq!(texts(&browser, ".grid th"), json!(["zone", "missing", "2", "1"]));
    assert_eq!(texts(&browser, ".grid .quoted"), json!(["21.5"]));
    browser.press("Download CSV");
    let file = "\u{feff}\"zone\",\"missing\",\"2\",\"1\"\r\n\"'=1+1\",,1,1\r\n\"21.5\",,2,2\r\n";
    assert_eq!(browser.downloaded("rows.csv"), file);
    run("DELETE FROM sites WHERE id = 2; SELECT zone, id AS `1` FROM sites", "1 row.");
    assert_eq!(texts(&browser, ".grid th"), json!(["zone", "1"]));

    run("SELECT n, 'x' AS a FROM probes GROUP BY CountWindow(250) ORDER BY n DESC", "No rows yet.");
    device.publish("probes", (0..500).map(|n| json!({"n": n})), false);
    browser.wait_for("500 rows, the latest result first.");
    assert_eq!(texts(&browser, ".grid th"), json!(["n", "a"]));
    let top: Vec<_> = (400..500).rev().map(|n| n.to_string()).collect();
    assert_eq!(texts(&browser, ".grid td:first-child"), json!(top));
    browser.wait_for("1–100 of 250 rows.");
    browser.screenshot("results");

    run("SELECT * FROM probes", "No rows yet.");
    let names: Vec<_> = (0..150).rev().map(|number| number.to_string()).collect();
    let members: Vec<_> = names.iter().map(|name| format!(r#""{name}":{name}"#)).collect();
    device.send("probes", format!("{{{}}}", members.join(",")).as_bytes(), false);
    browser.wait_for("1 row, the latest first.");
    assert_eq!(texts(&browser, ".grid th"), json!(names));
    assert_eq!(texts(&browser, ".grid td"), json!(names));
    browser.assert_no_script_errors();
}

#[test]
fn the_socket_serves_only_watches_and_only_to_a_token() {
    let mut server = Server::new(None);
    let made = server.command(&["token", "viewer", "--read-only"]).output().unwrap();
    server.write("etc/brooklet.toml", &String::from_utf8(made.stdout).unwrap());
    server.start();
    let printed = String::from_utf8(made.stderr).unwrap();
    let token = printed.split_whitespace().last().unwrap();
    let status_of = |subscription: Json| {
        let stream = TcpStream::connect(("127.0.0.1", server.http_port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let url = format!("ws://127.0.0.1:{}/ui/socket", server.http_port);
        let (mut socket, _) = tungstenite::client(url, stream).unwrap();
        socket.send(Message::text(subscription.to_string())).unwrap();
        socket.read().unwrap().to_string()
    };
    let path = "/topics/watch?filter=a";
    assert_eq!(status_of(json!({"path": path, "token": token})), "200");
    assert_eq!(status_of(json!({"path": path})), "401");
    assert_eq!(status_of(json!({"path": path, "token": "a guess"})), "401");
    assert_eq!(status_of(json!({"path": "/rules", "token": token})), "400");
    assert_eq!(status_of(json!("no subscription")), "400");
}
