//! Writing streams, queries and rules in the web console.

use serde_json::{Value as Json, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, wait_until};

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"> it's \ fine"#;
const ENTER: &str = "\u{e007}";
const QUERY: &str = "document.querySelector('.sql-input textarea').value";
const PLOTTED_LINES: &str =
    "[...document.querySelectorAll('.row-plot .key button')].map((it) => it.textContent).join()";

/// Goes on from the page for a new stream, with a topic that has a retained message, to a rule that is tried.
fn make_a_stream_and_a_rule(browser: &Browser, server: &Server, device: &Client) {
    browser.press("plant/+/readings");
    browser.wait_for(r#""temp":21"#);
    browser.screenshot("new-stream");
    browser.press("Create, and write a rule");
    browser.wait_for("Under Actions, say where its results go.");
    assert_eq!(browser.evaluate(QUERY), "SELECT note, temp\nFROM readings");

    browser.write("SQL", "SELECT note, temp FROM rea");
    browser.keys(&format!("{ENTER} WHERE 'é' != note AND tem"));
    browser.keys(&format!("{ENTER} > floo"));
    browser.keys(&format!("{ENTER}30.5) + nothing(1)"));
    let sql = "SELECT note, temp FROM readings WHERE 'é' != note AND temp > floor(30.5)";
    assert_eq!(browser.evaluate(QUERY), format!("{sql} + nothing(1)"));
    browser.wait_until_true("document.querySelector('.sql-fault')?.textContent === 'nothing'");
    browser.screenshot("editor");
    browser.write("SQL", sql);

    browser.write("Rule id", "hot");
    browser.press("Create the rule");
    browser.wait_until_true("document.activeElement.closest('label')?.firstChild.textContent === 'topic'");
    browser.keys("alerts");
    browser.press("Add an action");
    browser.keys("log");
    browser.click("//section[h2 = 'Options']//summary");
    browser.write("stateTtl", "1h");
    browser.press("Create the rule");
    browser.wait_for("Where the rows go");
    let actions = json!([{"mqtt": {"topic": "alerts", "sendSingle": true}}, {"log": {"sendSingle": true}}]);
    let expected = json!({"id": "hot", "sql": sql, "actions": actions, "options": {"stateTtl": "1h"}});
    assert_eq!(server.ok("GET /rules/hot", &Json::Null), expected);

    let reading = json!({"note": MARKUP, "temp": 35});
    device.subscribe("alerts");
    device.publish("plant/oven-2/readings", [reading.clone()], false);
    assert_eq!(device.payloads(1), [reading]);
    browser.wait_for("Rows come out.");
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_empty_server_leads_from_a_topic_to_a_stream_to_a_rule() {
    let server = Server::started(None);
    let device = Client::connect(server.mqtt_port);
    device.publish("plant/oven-1/readings", [json!({"note": MARKUP, "temp": 21})], true);
    let browser = Browser::visit(&server);
    browser.press("See what arrives");
    browser.wait_for("plant/oven-1/readings");
    browser.write("Filter", "oven");
    browser.press("Watch");
    browser.wait_for("it watches none of them");
    browser.press("Make a stream");
    browser.wait_for(r#""temp":21"#);
    browser.write("server", "tcp://127.0.0.1:1");
    browser.wait_for_absence(r#""temp":21"#);
    browser.write("server", "");
    make_a_stream_and_a_rule(&browser, &server, &device);
}

#[test]
#[ignore = "needs chromium, chromedriver and mosquitto"]
fn a_topic_of_an_outside_broker_leads_to_a_rule_too() {
    let broker = Mosquitto::start();
    let server = Server::started(Some(broker.port()));
    let device = Client::connect(broker.port());
    device.publish("plant/oven-1/readings", [json!({"note": MARKUP, "temp": 21})], true);
    let browser = Browser::visit(&server);
    browser.press("Make a stream");
    browser.write("Topic", "plant/oven-1/readings");
    make_a_stream_and_a_rule(&browser, &server, &device);
    browser.press("Clients");
    browser.wait_for("only that broker knows its clients");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_edit_says_what_state_goes_and_keeps_what_it_does_not_touch() {
    let mut server = Server::new(None);
    let owned = json!({"id": "owned", "sql": "SELECT * FROM s", "actions": [{"mqtt": {"topic": "${OUT:-out}"}}]});
    server.write("rules/s.sql", r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.write("rules/owned.json", &owned.to_string());
    server.start();
    let properties = json!({"topic": "totals", "QoS": "1", "password": "open sesame", "dataTemplate": "{{.total}}\n"});
    let mut rule = json!({
        "id": "meter",
        "sql": "SELECT acc_sum(n) AS total FROM s",
        "actions": [{"mqtt": properties}],
        "tags": ["a, b"],
    });
    server.ok("POST /rules", &rule);
    let browser = Browser::visit(&server);
    browser.go("rules?id=meter");
    browser.press("Edit");
    browser.wait_for("keeps all its state");
    browser.write("SQL", "SELECT n AS total FROM s");
    browser.wait_for("loses the state of acc_sum(n)");
    browser.reload();
    browser.wait_for("These are your unsaved changes.");
    browser.press("Save");
    browser.press("Save anyway");
    browser.wait_for("Where the rows go");
    assert!(!browser.text().contains("sesame"));
    rule["sql"] = json!("SELECT n AS total FROM s");
    assert_eq!(server.ok("GET /rules/meter?secrets=true", &Json::Null), rule);

    browser.go("edit?id=owned");
    browser.wait_for("The file owned.json owns this rule.");
    browser.write("SQL", "SELECT * FROM s WHERE n > 5");
    browser.press("Copy");
    let text = browser.clipboard().as_str().unwrap().to_owned();
    assert!(text.contains("${OUT:-out}"), "{text}");
    server.write("rules/owned.json", &text);
    let stored_sql = || server.ok("GET /rules/owned", &Json::Null)["sql"].take();
    wait_until("the file takes effect", || stored_sql() == "SELECT * FROM s WHERE n > 5");
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn numbers_are_plotted_and_the_past_explains_a_result_and_tries_an_edit() {
    let server = Server::started(None);
    server.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.rule("hot", "SELECT device, temp FROM s WHERE temp > 30", &json!({"nop": {}}));
    let browser = Browser::visit(&server);
    browser.press("SQL");
    browser.write("SQL", "SELECT device, temp FROM s");
    browser.press("Run");
    browser.wait_for("No rows yet.");
    let readings = [("a", 10), ("b", 25), ("a", 35)];
    let readings = readings.map(|(device, temp)| json!({"device": device, "temp": temp, "note": MARKUP}));
    Client::connect(server.mqtt_port).publish("in", readings, false);
    let has_both_lines = format!("{PLOTTED_LINES} === 'temp, a,temp, b'");
    browser.wait_until_true(&has_both_lines);

    browser.reload();
    browser.write("Over", "Last hour");
    browser.wait_until_true(&has_both_lines);
    assert_eq!(browser.evaluate("document.querySelectorAll('.row-plot circle').length"), 3);
    browser.screenshot("plot");

    browser.go("rules?id=hot&tab=results");
    browser.wait_for("1 result, the latest first.");
    browser.press("Why");
    browser.wait_for("1 input row");
    browser.wait_for(MARKUP);
    browser.screenshot("why");
    browser.press("Close");

    browser.press("Edit");
    browser.write("SQL", "SELECT device, temp FROM s WHERE temp > 20");
    browser.press("Backtest");
    browser.wait_for("First differences");
    let counts = browser.evaluate("[...document.querySelectorAll('.stages td')].map((it) => it.textContent)");
    assert_eq!(counts, json!(["hot", "1", "2", "1", "0"]));
    browser.screenshot("backtest");
    browser.write("SQL", "SELECT device FROM s");
    browser.wait_for_absence("First differences");
    browser.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_editor_knows_undeclared_columns_and_says_when_a_trial_is_outdated() {
    let mut server = Server::new(None);
    let sql = "SELECT site, device, temp FROM s WHERE temp > ${LIMIT:-30}";
    server.write("rules/s.sql", r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.write("rules/hot.json", &json!({"id": "hot", "sql": sql, "actions": [{"nop": {}}]}).to_string());
    server.write("rules/fahrenheit.js", "function fahrenheit(c) { return c * 1.8 + 32; }");
    server.start();
    server.sql(r#"CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="id")"#);
    server.ok("POST /tables/devices/rows", &json!({"id": "a", "Top Temp": 80}));
    let browser = Browser::visit(&server);
    browser.go("edit?id=hot");
    browser.press("Run");
    browser.wait_for("No rows yet.");
    let readings = [("a", 35), ("b", 36), ("c", 10)];
    let readings = readings.map(|(device, temp)| json!({"site": "north", "device": device, "temp": temp}));
    Client::connect(server.mqtt_port).publish("in", readings, false);
    browser.wait_until_true(&format!("{PLOTTED_LINES} === 'temp, a,temp, b'"));

    let join = "SELECT temp FROM s JOIN devices d ON s.device = d.id WHERE";
    browser.write("SQL", &format!("{join} d.limit_c > 1"));
    browser.wait_for("This is the answer to an earlier query.");
    browser.wait_for("limit_c has not been seen in devices");
    browser.write("SQL", &format!("{join} fahr"));
    browser.keys(&format!("{ENTER}temp) > d.to"));
    browser.keys(ENTER);
    assert_eq!(browser.evaluate(QUERY), format!("{join} fahrenheit(temp) > d.`Top Temp`"));
    browser.wait_for_absence("has not been seen");

    browser.write("Send to", "modbus");
    browser.write("points", "meter.csv");

    browser.go("tables?name=devices");
    browser.press("Drop");
    browser.wait_for("its definition and 1 row for good");
    browser.press("Drop the table");
    browser.wait_for("No tables here.");
    browser.assert_no_script_errors();
}
