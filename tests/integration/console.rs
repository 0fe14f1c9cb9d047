//! The web console's overview, flow and rule pages, which must never show what is not so.

use serde_json::{Value as Json, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::link::Link;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, wait_until};

const LONG_NAME: &str = "North_East_Campus_Building_12_Compressor_Overheat_Line";

fn numbered(count: i64) -> impl Iterator<Item = Json> {
    (0..count).map(|n| json!({"n": n}))
}

/// What a person can see, which leaves out what the style sheet hides.
fn visible_text(browser: &Browser) -> String {
    browser.evaluate("document.body.innerText").as_str().unwrap().to_owned()
}

fn texts(browser: &Browser, selector: &str) -> Json {
    browser.evaluate(&format!("[...document.querySelectorAll({})].map((it) => it.textContent)", json!(selector)))
}

fn wait_for_texts(browser: &Browser, selector: &str, expected: &Json) {
    let found = format!("[...document.querySelectorAll({})].map((it) => it.textContent)", json!(selector));
    browser.wait_until_true(&format!("JSON.stringify({found}) === JSON.stringify({expected})"));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn trouble_among_sixty_rules_comes_first_and_a_list_keeps_its_filter_and_order() {
    let mut server = Server::new(None);
    let rule = |id: String, sql: &str| json!({"id": id, "sql": sql, "actions": [{"nop": {}}], "options": {"qos": 0}});
    let mut rules: Vec<_> = (0..60).map(|line| rule(format!("{LONG_NAME}_{line}"), "SELECT * FROM s")).collect();
    rules.push(rule("zinc".to_owned(), "SELECT n * 2 AS twice FROM s"));
    server.write("rules/streams.sql", r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.write("rules/lines.json", &json!(rules).to_string());
    server.write("rules/half.json", r#"{"id": "half""#);
    server.start();
    let device = Client::resuming(server.mqtt_port, "oven-7");
    device.subscribe("commands/oven-7");
    let browser = Browser::visit(&server);
    browser.wait_for("half.json, line 1");
    device.publish("in", [json!({"n": "many"})], false);
    browser.wait_for("1 rule is failing. 1 rule file is broken.");
    browser.wait_for("Backlogs on disk");
    browser.screenshot("overview");

    browser.press("Rules");
    wait_for_texts(&browser, "tbody tr:first-child a.name", &json!(["zinc"]));
    browser.write("Find", "overHEAT line_5");
    browser.press("Rule");
    browser.press("Rule");
    let last = format!("{LONG_NAME}_59");
    browser.press(&last);
    browser.wait_for("From the file lines.json.");
    browser.evaluate("history.back()");
    browser.wait_for("11 of 61 rules.");
    browser.reload();
    browser.wait_for("11 of 61 rules.");
    assert_eq!(texts(&browser, "tbody tr:first-child a.name"), json!([last]));

    browser.resize(390, 800);
    for (page, text) in [("overview", "Busiest"), ("rules", "61 rules."), ("clients", "commands/oven-7")] {
        browser.go(page);
        browser.wait_for(text);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{page}");
    }
    browser.go("flow?find=LINE_5");
    browser.wait_for(&last);
    browser.wait_for(&format!("{LONG_NAME}_58"));
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium, chromedriver and mosquitto"]
fn only_what_crosses_the_uplink_counts_as_sent_and_drop_names_what_waits() {
    let cloud = Mosquitto::start();
    let uplink = Link::to(cloud.port());
    uplink.cut();
    let server = Server::started(None);
    server.sql(r#"CREATE STREAM s () WITH (DATASOURCE="readings")"#);
    let address = format!("tcp://127.0.0.1:{}", uplink.port());
    server.rule("up", "SELECT * FROM s", &json!({"mqtt": {"server": address, "topic": "readings"}}));
    let browser = Browser::visit(&server);
    browser.go("rules?id=up");
    Client::connect(server.mqtt_port).publish("readings", numbered(100), false);
    wait_for_texts(&browser, ".tile", &json!(["0sent", "100waiting", "0set aside", "0lost"]));
    browser.wait_until_true("/in from s [1-9]/.test(document.body.textContent)");
    browser.wait_for("sent to mqtt 0/s");
    browser.press("Drop");
    browser.wait_for("100 waiting messages, which will never be sent");
    browser.press("Cancel");

    // The topic has one name on both brokers.
    browser.press("Flow");
    wait_for_texts(&browser, ".box.topic", &json!(["readingsmqtt topic", format!("readings{address}100 waiting")]));
    assert_eq!(texts(&browser, ".labels text")[1], "0/s");
    assert_eq!(texts(&browser, ".box.topic[href]"), json!(["readingsmqtt topic"]));

    uplink.mend();
    wait_for_texts(&browser, ".box.rule:not(.warning)", &json!(["uprunning"]));
    browser.go("rules?id=up");
    wait_for_texts(&browser, ".tile", &json!(["100sent", "0waiting", "0set aside", "0lost"]));
    assert!(!browser.text().contains("cannot deliver"));
    browser.press("Drop");
    browser.press("Drop the rule");
    browser.wait_for("No rules here.");
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn rates_are_true_and_outlast_a_reload_but_not_the_servers_silence() {
    let server = Server::started(None);
    let ticks = json!({"interval": "1s", "loop": true, "data": [{"line": "a"}]});
    server.sql(&format!(
        r#"CREATE STREAM ticks () WITH (TYPE="simulator", EXTRA='{ticks}');
           CREATE STREAM a () WITH (TYPE="memory", DATASOURCE="line/a");
           CREATE STREAM b () WITH (TYPE="memory", DATASOURCE="line/b")"#
    ));
    server.rule("busy", "SELECT * FROM a", &json!({"nop": {}}));
    server.rule("quiet", "SELECT * FROM b", &json!({"nop": {}}));
    server.rule("route", "SELECT * FROM ticks", &json!({"memory": {"topic": "line/{{.line}}"}}));
    let browser = Browser::visit(&server);
    browser.press("Flow");
    // Into busy, quiet and route; out of them; and from `line/+` to each of its readers.
    let labels = json!(["1/s", "0/s", "1/s", "1/s", "0/s", "1/s", "some", "some"]);
    wait_for_texts(&browser, ".labels text", &labels);
    browser.screenshot("flow");

    let has_a_line = "document.querySelector('polyline')?.points.length > 10";
    browser.go("rules?id=busy");
    browser.wait_until_true(has_a_line);
    browser.reload();
    browser.wait_for("in from a 1/s");
    browser.wait_until_true("document.querySelector('polyline') !== null");
    assert_eq!(browser.evaluate(has_a_line), true);
    browser.wait_for("Rows come out.");
    browser.screenshot("rule");

    server.signal("STOP");
    browser.wait_for("The server does not answer.");
    let page = visible_text(&browser);
    server.signal("CONT");
    assert!(["running", "1/s", "Rows come out"].iter().all(|claim| !page.contains(claim)), "{page}");
    browser.wait_until_true("document.body.innerText.includes('running')");
    assert!(!browser.text().contains("The server does not answer."));
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_is_shown_with_its_remedy_until_it_is_mended() {
    let server = Server::started(None);
    server.sql(
        r#"CREATE STREAM s () WITH (DATASOURCE="in");
           CREATE STREAM f () WITH (TYPE="file", DATASOURCE="later.json")"#,
    );
    server.ok("PUT /rules/load", &json!({"sql": "SELECT * FROM f", "actions": [{"nop": {}}], "triggered": false}));
    let browser = Browser::visit(&server);
    browser.go("rules?id=load");
    browser.click("//*[contains(@class, 'notice')]//button[. = 'Start']");
    browser.wait_for("It started, and failed at once:");
    assert!(!browser.text().contains("brooklet rules") && !browser.text().contains("was started"));
    server.write("data/later.json", r#"[{"n": 1}]"#);
    server.ok("POST /rules/load/start", &Json::Null);
    browser.wait_for_absence("later.json does not exist");

    let receiver = Client::subscribed(server.mqtt_port, "out");
    let action = json!({"mqtt": {"topic": "out", "sendSingle": true}});
    server.rule("twice", "SELECT n * 2 AS twice FROM s", &action);
    browser.go("rules?id=twice");
    receiver.publish("in", [json!({"n": "21"})], false);
    browser.click("//*[contains(@class, 'notice')]//a[. = 'Errors']");
    browser.wait_for("1 failed row.");
    browser.screenshot("errors");
    browser.press("Flow");
    wait_for_texts(&browser, ".box.bad", &json!(["twicefailing"]));
    server.rule("twice", "SELECT cast(n, 'bigint') * 2 AS twice FROM s", &action);
    wait_for_texts(&browser, ".box.bad, .box.warning", &json!([]));

    browser.go("rules?id=twice&tab=errors");
    browser.press("Retry");
    assert_eq!(receiver.payloads(1), [json!({"twice": 42})]);
    browser.wait_for("Nothing is set aside.");
    browser.wait_for_absence("queued again");
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_reader_sees_the_role_is_offered_no_change_and_can_sign_out() {
    let mut server = Server::new(None);
    let made = server.command(&["token", "viewer", "--read-only"]).output().unwrap();
    server.write("etc/brooklet.toml", &String::from_utf8(made.stdout).unwrap());
    server.write("rules/s.sql", r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.write("rules/r.json", r#"{"id": "r", "sql": "SELECT * FROM s", "actions": [{"nop": {}}]}"#);
    server.start();
    let browser = Browser::visit(&server);
    browser.write("Token", "a guess");
    browser.press("Sign in");
    browser.wait_for("invalid_token");
    browser.write("Token", String::from_utf8(made.stderr).unwrap().split_whitespace().last().unwrap());
    browser.press("Sign in");
    wait_for_texts(&browser, "#session > *", &json!(["viewer", "read-only", "Sign out"]));
    for (page, text) in [("overview", "1 rule is running."), ("rules?id=r", "From the file"), ("streams", "1 stream.")]
    {
        browser.go(page);
        browser.wait_for(text);
        let offers = texts(&browser, "main button, main .button").to_string();
        assert!(["Stop", "Start", "Drop", "Edit", "New"].iter().all(|offer| !offers.contains(offer)), "{offers}");
    }
    browser.press("Sign out");
    browser.wait_for("This gateway needs a token");
    wait_until("the token is forgotten", || browser.evaluate("sessionStorage.length") == 0);
    assert!(!browser.text().contains("viewer"));
    browser.assert_no_script_errors();
}
