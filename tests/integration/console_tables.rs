//! The console's tables: what is typed is what is stored, and what is reported is what happened.

use serde_json::{Value as Json, json};

use crate::browser::Browser;
use crate::server::Server;

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"> it's \ fine"#;
const TAKEN: &str = "a row has that key already";
const UUID: &str = "6ba7b810-9dad-11d1-80b4-00c04fd430c8";

fn rows(server: &Server, query: &str) -> Json {
    server.sql(query)["rows"].take()
}

/// Opens a table's page, and waits for its rows.
fn open_table(browser: &Browser, name: &str) {
    browser.go("tables");
    browser.press(name);
    browser.wait_for("Read at");
}

fn save(browser: &Browser, cells: &[(&str, &str)]) {
    for (column, text) in cells {
        browser.write(column, text);
    }
    browser.press("Save");
}

/// Waits until the open dialog has gone, and the rows have been read again.
fn wait_for_report(browser: &Browser, report: &str) {
    browser.wait_until_true("!document.querySelector('dialog[open]') && !document.querySelector('[aria-busy]')");
    browser.wait_for(report);
}

fn assert_in_view(browser: &Browser, selector: &str) {
    browser.wait_until_true(&format!(
        "[...document.querySelectorAll('{selector}')].map(it => it.getBoundingClientRect())
            .some(box => box.height > 0 && box.top >= 0 && box.bottom <= innerHeight)"
    ));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn cells_are_stored_as_typed() {
    let server = Server::started(None);
    let browser = Browser::visit(&server);
    a_taken_key_is_refused_however_it_is_spelled(&server, &browser);
    each_type_takes_what_is_typed(&server, &browser);
    an_edit_keeps_line_breaks(&server, &browser);
    a_table_without_columns_can_be_given_some(&server, &browser);
    browser.assert_no_script_errors();
}

fn a_taken_key_is_refused_however_it_is_spelled(server: &Server, browser: &Browser) {
    server.sql(
        r#"CREATE TABLE numbered (id bigint, note string) WITH (TYPE="memory", KEY="id");
           CREATE MUTABLE STREAM devices (id uuid, note string) PRIMARY KEY id"#,
    );
    for (table, typed, stored) in [("numbered", "007", json!(7)), ("devices", &UUID.to_uppercase(), json!(UUID))] {
        open_table(browser, table);
        browser.press("Add a row");
        save(browser, &[("id", typed), ("note", "first")]);
        wait_for_report(browser, "1 row added.");
        browser.press("Add a row");
        save(browser, &[("id", typed), ("note", "second")]);
        browser.wait_for(TAKEN);
        assert_eq!(rows(server, &format!("SELECT * FROM {table}")), json!([{"id": stored, "note": "first"}]));
        browser.press("Cancel");
    }
}

fn each_type_takes_what_is_typed(server: &Server, browser: &Browser) {
    server.sql(
        "CREATE MUTABLE STREAM parts (
            id uint64, price decimal(20, 4), made date, sizes array(bigint), costs map(string, decimal(20, 4)),
            state enum('on' = 1, 'off' = 2), spare bool, site string DEFAULT 'yard'
         ) PRIMARY KEY id",
    );
    open_table(browser, "parts");
    browser.press("Add a row");
    save(browser, &[("id", "18446744073709551615"), ("price", "1,5"), ("made", "03/04/2024"), ("sizes", "[1.5]")]);
    for problem in ["1,5 is not a number", "03/04/2024 is no date", "1.5 is not a whole number"] {
        browser.wait_for(problem);
    }
    browser.screenshot("row");
    save(browser, &[("price", "1234567890123456.7891"), ("made", "20241315"), ("sizes", "[1, 9007199254740993]")]);
    browser.wait_for("is not a time");
    let costs = r#"{"a b": 1234567890123456.7891}"#;
    save(browser, &[("made", "20240315"), ("costs", costs), ("state", "off"), ("spare", "true")]);
    wait_for_report(browser, "1 row added.");
    let mut part = json!({
        "id": u64::MAX, "price": "1234567890123456.7891", "made": "2024-03-15T00:00:00Z",
        "sizes": [1, 9_007_199_254_740_993_i64], "costs": {"a b": "1234567890123456.7891"},
        "state": "off", "spare": true, "site": "yard",
    });
    assert_eq!(rows(server, "SELECT * FROM parts"), json!([part]));
    browser.wait_for("184467440737095516151234567890123456.78912024-03-15T00:00:00Z[1,9007199254740993]");

    browser.press("Edit");
    save(browser, &[("made", ""), ("site", "")]);
    wait_for_report(browser, "1 row changed.");
    part["made"] = Json::Null;
    part["site"] = "".into();
    assert_eq!(rows(server, "SELECT * FROM parts"), json!([part]));
}

fn an_edit_keeps_line_breaks(server: &Server, browser: &Browser) {
    server.sql(r#"CREATE TABLE notes (id string, note string, other string) WITH (TYPE="memory", KEY="id")"#);
    server.ok("POST /tables/notes/rows", &json!({"id": "007", "note": "a\r\nb\nc", "other": "x\ry"}));
    open_table(browser, "notes");
    browser.press("Edit");
    save(browser, &[("note", "a\nb\nc!")]);
    wait_for_report(browser, "1 row changed.");
    assert_eq!(rows(server, "SELECT * FROM notes"), json!([{"id": "007", "note": "a\r\nb\nc!", "other": "x\ry"}]));
}

fn a_table_without_columns_can_be_given_some(server: &Server, browser: &Browser) {
    browser.go("tables");
    browser.press("New table");
    browser.write("Name", "assets");
    browser.write("Key column", "id");
    browser.press("Create");
    browser.press("Add a row");
    for column in ["the `site`", "most"] {
        browser.write("New column", column);
        browser.press("Add a column");
    }
    save(browser, &[("id", "007"), ("the `site`", MARKUP), ("most", "9007199254740993")]);
    wait_for_report(browser, "1 row added.");
    browser.press("Edit");
    browser.write("New column", "tags");
    browser.keys("\n");
    save(browser, &[("tags", r#"[1.5, "it's"]"#)]);
    wait_for_report(browser, "1 row changed.");
    let asset = json!({"id": "007", "the `site`": MARKUP, "most": 9_007_199_254_740_993_i64, "tags": [1.5, "it's"]});
    assert_eq!(rows(server, "SELECT * FROM assets"), json!([asset]));
    browser.wait_for(MARKUP);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_file_is_imported_searched_changed_and_downloaded() {
    let server = Server::started(None);
    server.sql("CREATE MUTABLE STREAM sites (id bigint, name string, floor uint8, since date) PRIMARY KEY id");
    server.sql("INSERT INTO sites (id, name) VALUES (1, 'old'), (999, 'gone')");
    let browser = Browser::visit(&server);
    open_table(&browser, "sites");
    an_import_is_previewed_first(&server, &browser);
    rows_are_searched_sorted_and_paged(&browser);
    changes_are_reported_as_they_went(&server, &browser);

    browser.press("Download");
    browser.press("CSV");
    let file = browser.downloaded("sites.csv");
    assert!(file.contains("'=SUM(A1)"), "{file}");
    assert_eq!(file.lines().count(), 249);
    browser.assert_no_script_errors();
}

fn an_import_is_previewed_first(server: &Server, browser: &Browser) {
    let line =
        |id| format!("{id};{};1;03/04/2024\r\n", if id == 42 { "=SUM(A1)".into() } else { format!("Hall {id}") });
    server.write("sites.csv", &format!("\u{feff}ID;Name;Floor;Since\r\n{}", (1..=250).map(line).collect::<String>()));
    browser.press("Import");
    browser.upload("File", &server.path("sites.csv"));
    browser.wait_for("`dates`");
    browser.write("Dates", "dmy: day first");
    browser.wait_for("249 to add1 to change");
    browser.wait_for("2024-04-03T00:00:00Z");
    browser.click("//label[span = 'Delete the rows that the file lacks']/input");
    browser.wait_for("1 to delete");
    browser.screenshot("import");
    assert_eq!(rows(server, "SELECT count(*) AS n FROM sites"), json!([{"n": 2}]));
    browser.press("Import");
    wait_for_report(browser, "250 rows imported. 1 row deleted.");
}

fn rows_are_searched_sorted_and_paged(browser: &Browser) {
    let wait_for_first_id =
        |id: &str| browser.wait_until_true(&format!("document.querySelector('tbody td')?.textContent === '{id}'"));
    browser.wait_for("1–100 of 250 rows.");
    browser.press("Last");
    wait_for_first_id("201");
    browser.write("Search", "=sum(");
    wait_for_first_id("42");
    browser.write("Search", "it's %");
    browser.wait_for("No row matches.");
    browser.write("Search", "HALL");
    browser.wait_for("1–100 of 249 rows.");
    browser.press("name");
    browser.wait_until_true("document.querySelector('[aria-sort]') !== null");
    browser.press("name");
    wait_for_first_id("99");
    browser.reload();
    wait_for_first_id("99");
    browser.screenshot("table");
    open_table(browser, "sites");
}

fn changes_are_reported_as_they_went(server: &Server, browser: &Browser) {
    let press_in_row = |id: u32, label: &str| browser.click(&format!("//tr[td[1] = '{id}']//button[. = '{label}']"));
    browser.write("Where", "flor = ");
    browser.press("Show");
    browser.wait_for("The rows below are those from before.");
    press_in_row(1, "Edit");
    save(browser, &[("floor", "2")]);
    wait_for_report(browser, "1 row changed.");
    assert_eq!(browser.evaluate("document.querySelector('.notice.bad:not(:empty)')"), Json::Null);
    assert_eq!(rows(server, "SELECT floor FROM sites WHERE id = 1"), json!([{"floor": 2}]));

    browser.press("Next");
    press_in_row(150, "Edit");
    save(browser, &[("floor", "300")]);
    browser.wait_for("uint8");
    assert_in_view(browser, "dialog .notice.bad");
    server.sql("DELETE FROM sites WHERE id = 150");
    save(browser, &[("floor", "30")]);
    browser.wait_for("No row was changed.");
    assert_eq!(browser.evaluate("document.querySelector('dialog[open] [aria-label=floor]').value"), "30");
    browser.press("Cancel");

    press_in_row(150, "Delete");
    browser.press("Delete the row");
    wait_for_report(browser, "No row was deleted.");
    press_in_row(199, "Delete");
    browser.press("Delete the row");
    wait_for_report(browser, "1 row deleted.");
    assert_in_view(browser, ".floating .notice");
    assert_eq!(rows(server, "SELECT count(*) AS n FROM sites"), json!([{"n": 248}]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_reader_sees_rows_and_messages_and_is_offered_no_change() {
    let mut server = Server::started(None);
    server.sql("CREATE MUTABLE STREAM sites (id bigint, name string) PRIMARY KEY id");
    server.sql("INSERT INTO sites VALUES (1, 'Hall A')");
    server.terminate();
    let made = server.command(&["token", "viewer", "--read-only"]).output().unwrap();
    server.write("etc/brooklet.toml", &String::from_utf8(made.stdout).unwrap());
    server.start();
    let browser = Browser::visit(&server);
    browser.write("Token", String::from_utf8(made.stderr).unwrap().split_whitespace().last().unwrap());
    browser.press("Sign in");
    let offers = || browser.evaluate("[...document.querySelectorAll('main :is(button, a)')].map(it => it.textContent)");
    let assert_no_change_is_offered = || {
        let offers = offers();
        for change in ["New table", "Import", "Add a row", "Edit", "Delete", "Make a stream"] {
            assert!(!offers.as_array().unwrap().contains(&json!(change)), "{offers}");
        }
    };
    browser.go("tables");
    browser.wait_for("mutable stream");
    assert_no_change_is_offered();
    open_table(&browser, "sites");
    assert_no_change_is_offered();
    browser.press("Download");
    browser.press("JSON");
    assert!(browser.downloaded("sites.json").contains("Hall A"));
    browser.go("topics?filter=%23");
    browser.wait_for("No messages yet.");
    assert_no_change_is_offered();
    browser.assert_no_script_errors();
}
