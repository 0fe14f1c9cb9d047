//! The web console, used as an operator would use it.

use serde_json::{Value as Json, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::server::{Server, wait_until};

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"> it's \ fine"#;

fn visit(server: &Server) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{}/ui", server.http_port));
    browser
}

fn assert_all_went_well(browser: &Browser) {
    assert_eq!(
        browser.evaluate("[document.title, document.querySelectorAll('main img').length]"),
        json!(["Brooklet", 0])
    );
    assert_eq!(browser.script_errors(), Vec::<Json>::new());
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_graph_shows_the_example_and_leads_to_its_rules() {
    let mut server = Server::new(None);
    assert!(server.command(&["init"]).output().unwrap().status.success());
    server.start();
    let browser = visit(&server);
    for text in ["simulated", "sensors/#", "plant/+/readings", "table, 3 rows", "alerts/+", "/s"] {
        browser.wait_for(text);
    }
    wait_until("rows flow on every edge", || browser.evaluate("document.querySelector('.edge.idle')").is_null());
    assert_eq!(browser.evaluate("document.querySelectorAll('.edge').length"), 8);
    browser.screenshot("flow");

    browser.click("//*[@href = '#/rules?id=overheat']");
    browser.wait_for("Rows come out.");
    wait_until("the plot has a line", || {
        browser.evaluate("document.querySelector('polyline').points.length > 3") == true
    });
    browser.screenshot("rule");
    browser.press("Stop");
    wait_until("the rule stops", || server.status("overheat")["status"] == "stopped");
    browser.press("Rules");
    browser.wait_for("stopped");
    browser.screenshot("rules");
    assert_all_went_well(&browser);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_live_query_becomes_a_rule_whose_silence_is_explained() {
    let server = Server::started(None);
    let browser = visit(&server);
    let device = Client::connect(server.mqtt_port);
    browser.press("SQL");
    browser.write("SQL", "CREATE STREAM probes () WITH (DATASOURCE='probes/#')");
    browser.press("Run");
    browser.wait_for("Stream probes is created.");
    browser.write("SQL", "SELECT FROM probes");
    browser.press("Run");
    browser.wait_for("^");
    browser.write("SQL", "SELECT note, temp * 2 AS twice FROM probes");
    browser.press("Run");
    browser.wait_for("No rows yet.");
    device.publish("probes/1", [json!({"note": MARKUP, "temp": 21})], false);
    browser.wait_for(&format!("{MARKUP}42"));
    browser.screenshot("editor");

    browser.write("SQL", "SELECT temp + 1 AS next FROM probes WHERE tmep > 5 OR temp > 'x'");
    browser.write("Rule id", "warm");
    browser.write("Topic", "alerts/warm");
    browser.press("Save as a rule");
    browser.wait_for("Where the rows go");
    assert_eq!(server.ok("GET /rules/warm", &Json::Null)["actions"][0]["mqtt"]["topic"], "alerts/warm");
    device.publish("probes/1", (0..30).map(|temp| json!({"temp": temp, "note": MARKUP})), false);
    browser.wait_for("Did you mean temp?");
    browser.wait_for("30 errors");
    browser.screenshot("why");

    browser.press("Topics");
    browser.wait_for("probes/1");
    browser.write("Filter", "probes/+");
    browser.press("Watch");
    browser.wait_for("No messages yet.");
    device.publish("probes/<b>", [json!({"id": u64::MAX / 2})], false);
    browser.wait_for(r#"probes/<b>{"id":9223372036854775807}"#);
    browser.screenshot("topics");
    assert_all_went_well(&browser);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn rows_are_added_edited_and_deleted_as_typed() {
    let server = Server::started(None);
    server.sql(
        r#"CREATE TABLE assets () WITH (TYPE="memory", DATASOURCE="assets", KEY="id,serial");
           INSERT INTO assets (id, serial, `the site`, most) VALUES ('007', 9007199254740993, 'a\nb', 8)"#,
    );
    let rows = || server.sql("SELECT * FROM assets ORDER BY id")["rows"].clone();
    let browser = visit(&server);
    browser.press("Tables");
    browser.press("assets");
    browser.press("Edit");
    browser.write("most", "[1.5, \"it's\"]");
    browser.press("Save");
    browser.wait_for("1 row changed.");
    let first = json!({"id": "007", "serial": 9_007_199_254_740_993_i64, "the site": "a\nb", "most": [1.5, "it's"]});
    assert_eq!(rows(), json!([first]));

    browser.press("Add a row");
    for (column, text) in [("id", "007"), ("serial", "9007199254740993"), ("the site", MARKUP)] {
        browser.write(column, text);
    }
    browser.press("Save");
    browser.wait_for("A row has that key already.");
    browser.write("id", "008");
    browser.screenshot("table");
    browser.press("Save");
    browser.wait_for("2 rows.");
    browser.press("Delete");
    browser.confirm();
    browser.wait_for("1 row.");
    assert_eq!(rows(), json!([{"id": "008", "serial": 9_007_199_254_740_993_i64, "the site": MARKUP}]));
    assert_all_went_well(&browser);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_guarded_server_asks_for_a_token_and_holds_to_its_role() {
    let mut server = Server::new(None);
    let made = server.command(&["token", "viewer", "--read-only"]).output().unwrap();
    server.write("etc/brooklet.toml", &String::from_utf8(made.stdout).unwrap());
    server.start();
    let browser = visit(&server);
    browser.write("Token", "a guess");
    browser.screenshot("token");
    browser.press("Sign in");
    browser.wait_for("invalid_token");
    browser.write("Token", String::from_utf8(made.stderr).unwrap().split_whitespace().last().unwrap());
    browser.press("Sign in");
    browser.wait_for("No rules here.");
    browser.press("SQL");
    browser.write("SQL", "CREATE STREAM probes ()");
    browser.press("Run");
    browser.wait_for("read-only");
    assert_all_went_well(&browser);
}
