//! Imports and exports, for every kind of table that holds rows.

use brooklet_core::settings::Limits;
use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, settle};

const COLUMNS: &str = "id string, site string DEFAULT 'yard', most float, since datetime, tags array(string)";
const TABLES: [&str; 4] = ["keyed", "in_memory", "on_disk", "linked"];

async fn with_tables(limits: Limits) -> Gateway {
    let gateway = Gateway::with_limits(limits).await;
    let sql = format!(
        r#"CREATE TABLE keyed ({COLUMNS}) WITH (TYPE="memory", KEY="id");
           CREATE TABLE untyped () WITH (TYPE="memory", KEY="id");
           CREATE MUTABLE STREAM in_memory ({COLUMNS}) PRIMARY KEY id;
           CREATE MUTABLE STREAM on_disk ({COLUMNS}) PRIMARY KEY id SETTINGS storage = 'disk';
           CREATE MUTABLE STREAM target ({COLUMNS}) PRIMARY KEY id;
           CREATE LINK linked TO target"#
    );
    gateway.sql(&sql).await;
    gateway
}

impl Gateway {
    /// `table` may end in a query.
    async fn import(&self, table: &str, file: &str) -> Json {
        let (table, query) = table.split_once('?').unwrap_or((table, ""));
        let reply = self.http(&format!("POST /tables/{table}/import?{query}"), file.into()).await.json();
        reply.get("message").cloned().unwrap_or(reply)
    }

    async fn export(&self, table: &str, format: &str) -> String {
        self.http(&format!("GET /tables/{table}/export?format={format}"), Json::Null).await.text
    }

    async fn rows(&self, table: &str) -> Json {
        self.sql(&format!("SELECT * FROM {table} ORDER BY id")).await["rows"].take()
    }
}

#[tokio::test(start_paused = true)]
async fn a_spreadsheet_is_imported_and_outlasts_a_power_cut() {
    let mut gateway = with_tables(Limits::default()).await;
    let file =
        "\u{feff}Assets;;;\r\n;;;\r\nID;Most;Since;Note\r\n007;-18,5;23.11.2023;x\r\n;;;\r\n8;1.200;05.03.2024;y\r\n";
    for table in TABLES {
        let warnings = [
            "line 3 is taken for the header, and what stands above it is left out",
            "not in the table, so left out: `Note`",
            "not in the file, so kept as they are, and null or their DEFAULT in new rows: `site`, `tags`",
        ];
        assert_eq!(
            gateway.import(table, file).await,
            json!({"rows": 2, "written": 2, "deleted": 0, "warnings": warnings})
        );
    }
    gateway.crash(1).await;
    for table in TABLES {
        expect![[r#"
            id,site,most,since,tags
            007,yard,-18.5,2023-11-23T00:00:00Z,
            "8",yard,1200,2024-03-05T00:00:00Z,
        "#]]
        .assert_eq(&gateway.export(table, "csv").await[3..].replace('\r', ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_anywhere_leaves_the_table_as_it_was() {
    let gateway = with_tables(Limits::default()).await;
    let files = [
        "id,most\nold,2\nnew,warm",
        "id,most\nold,2\n,3",
        "id,most\nold,2\nnew,3\nold,4",
        "id,most\nold,2\nnew,3,4",
        "id,since\nold,03/04/2024",
        "id,mots\nold,2",
        "ident,most\nold,2",
        "old,2\nnew,3",
        "[{\"id\": \"old\"},\n{\"id\": \"new\"}",
        "{\"id\": \"old\"}\n{\"id\": \"new\", \"tags\": 5}",
        "{\"id\": \"old\"}\n{oops}",
        " \n",
    ];
    for table in TABLES {
        gateway.import(table, "id,most\nold,1\nother,1").await;
        let before = gateway.rows(table).await;
        let mut refusals = String::new();
        for file in files {
            let refusal = gateway.import(&format!("{table}?replace=true"), file).await;
            refusals += refusal.as_str().unwrap().strip_prefix("nothing was imported: ").unwrap();
            refusals += "\n";
            assert_eq!(gateway.rows(table).await, before, "{table}: {file}");
        }
        expect![[r#"
            line 3: column `most`: a string ("warm") is not a float
            line 3: the key column `id` is empty; give every row a key
            lines 2 and 4 have the same key, a string ("old"); keep one of them
            line 3: it has 3 cells for 2 columns; quote any cell that holds ",", and delete any notes around the table
            line 2: column `since`: "03/04/2024" may be 2024-04-03 or 2024-03-04, and the other rows do not tell; set `dates` to dmy or mdy
            the table has no column `mots`; rename it `most`, or delete it
            line 2: the table's key is `id`, and the row has no such column
            line 1 cannot be its header: it names none of the declared columns (id, site, most, since, tags); add a header or, if this is a title, delete the lines above the header
            it ends before the `]` of its array, so it may be cut short
            line 2: column `tags`: a number (5) is not an array(string)
            line 2: cannot read `{oops}`: invalid JSON: expected a key in double quotes at byte 2, not 'o'
            the file is empty
        "#]].assert_eq(&refusals);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_fills_up_takes_none_of_the_rows() {
    let gateway = with_tables(Limits { table_bytes: 20_000, ..Limits::default() }).await;
    let file = |start: usize| (start..start + 50).fold("id,most".to_owned(), |file, id| format!("{file}\nd{id},1"));
    for table in ["keyed", "in_memory"] {
        let mut taken = 0;
        while gateway.import(table, &file(taken)).await["written"] == 50 {
            taken += 50;
        }
        assert!(gateway.import(table, &file(taken)).await.as_str().unwrap().contains("the table is full"));
        assert!(taken > 0 && gateway.rows(table).await.as_array().unwrap().len() == taken);
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_deletes_the_other_rows_and_rules_see_each_change() {
    let gateway = with_tables(Limits::default()).await;
    gateway.rule("changes", "SELECT id, _tp_delta FROM on_disk", mqtt("out"), json!({})).await;
    for table in TABLES {
        gateway.import(table, "id\na\nb").await;
        let reply = gateway.import(&format!("{table}?replace=true"), "id\nb\nc").await;
        assert_eq!([&reply["written"], &reply["deleted"]], [2, 1]);
        assert_eq!(
            gateway.sql(&format!("SELECT id FROM {table} ORDER BY id")).await["rows"],
            json!([{"id": "b"}, {"id": "c"}])
        );
    }
    settle().await;
    let changes = [("a", 1), ("b", 1), ("a", -1), ("b", 1), ("c", 1)];
    assert_eq!(gateway.take("out"), changes.map(|(id, delta)| json!({"id": id, "_tp_delta": delta})));
}

#[tokio::test(start_paused = true)]
async fn what_the_file_lacks_is_kept() {
    let gateway = with_tables(Limits::default()).await;
    for table in TABLES.into_iter().chain(["untyped"]) {
        gateway.import(table, "id,site,most\na,dock,75\nb,dock,76").await;
        gateway.import(table, "id,most\na,\nc,3").await;
        gateway
            .import(&format!("{table}?replace=true"), r#"[{"id": "a"}, {"id": "b", "site": "roof"}, {"id": "c"}]"#)
            .await;
        for blank in ["id,site\n", "[]"] {
            let refusal = gateway.import(&format!("{table}?replace=true"), blank).await;
            assert!(refusal.as_str().unwrap().contains("the file has no rows"), "{refusal}");
        }
        let rows = gateway.rows(table).await;
        let values: Json = rows.as_array().unwrap().iter().map(|row| json!([row["site"], row["most"]])).collect();
        let default = (table != "untyped").then_some("yard");
        assert_eq!(values, json!([["dock", null], ["roof", 76], [default, 3]]), "{table}");
    }
}

#[tokio::test(start_paused = true)]
async fn json_gets_the_checks_of_csv() {
    let gateway = with_tables(Limits::default()).await;
    for (since, refusal) in [("45355", "day number"), (r#""03/04/2024""#, "set `dates` to dmy or mdy")] {
        let answer = gateway.import("keyed", &format!(r#"[{{"id": "a", "since": {since}}}]"#)).await;
        assert!(answer.as_str().unwrap().contains(refusal), "{answer}");
    }
    gateway.import("keyed?dates=dmy", r#"[{"id": 89445012345678901234, "since": "03/04/2024"}]"#).await;
    let expected = json!([{"id": "89445012345678901234", "since": "2024-04-03T00:00:00Z"}]);
    assert_eq!(gateway.sql("SELECT id, since FROM keyed").await["rows"], expected);
}

#[tokio::test(start_paused = true)]
async fn an_export_imports_as_the_same_rows() {
    let gateway = with_tables(Limits::default()).await;
    let rows = json!([
        {"id": "007", "site": "=HYPERLINK(\"x\")", "most": -0.125, "since": "2024-03-05T10:00:00.5Z", "tags": ["a;=b", "-"]},
        {"id": "12", "site": "", "most": 1e21, "since": null, "tags": []},
        {"id": "Total", "site": " two\nlines, \"冷\" ", "most": null, "since": null, "tags": null},
        {"id": "z", "site": null, "most": 1200, "since": null, "tags": null},
    ]);
    for table in TABLES.into_iter().chain(["untyped"]) {
        assert_eq!(gateway.export(table, "json").await, "[]\n");
        gateway.import(table, &rows.to_string()).await;
        assert_eq!(gateway.rows(table).await, rows, "{table}");
        for format in ["csv", "json", "jsonl"] {
            let file = gateway.export(table, format).await;
            gateway.sql(&format!("DELETE FROM {table}")).await;
            assert_eq!(
                gateway.import(table, &file).await,
                json!({"rows": 4, "written": 4, "deleted": 0, "warnings": []})
            );
            assert_eq!(gateway.rows(table).await, rows, "{table}: {file}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_untyped_table_exports_every_column_and_lends_a_header_its_names() {
    let gateway = with_tables(Limits::default()).await;
    let rows: String = (0..5000).map(|id| format!("{{\"id\":{id},\"maxTemp\":1}}\n")).collect();
    gateway.import("untyped", &format!("{rows}{{\"id\":-1,\"late\":true}}")).await;
    gateway.import("untyped", "ID,Max temp\n0,2").await;
    let file = gateway.export("untyped", "csv").await;
    assert!(
        file.starts_with("\u{feff}id,maxTemp,late\r\n0,2,\r\n1,1,\r\n") && file.ends_with("4999,1,\r\n-1,,true\r\n")
    );
}

#[tokio::test(start_paused = true)]
async fn an_untyped_table_warns_of_what_it_cannot_know() {
    let gateway = with_tables(Limits::default()).await;
    let warnings = [
        "`ID` is taken for `id`, but other names, such as `MOST`, stay as written",
        r#""n/a" in `MOST` is read as null"#,
        r#"the numbers in `kg` are read as text, because one cell is a string ("2 kg")"#,
    ];
    assert_eq!(gateway.import("untyped", "ID,MOST,kg\n1,5,1\n2,n/a,2 kg\n003,6,3").await["warnings"], json!(warnings));
}

#[tokio::test(start_paused = true)]
async fn wrong_requests_are_refused_by_name() {
    let gateway = with_tables(Limits::default()).await;
    gateway.sql("CREATE STREAM readings ()").await;
    let mut refusals = String::new();
    for call in
        ["keyd", "readings", "keyed?format=xlsx", "keyed?decimals=comma", "keyed?decimal=comma", "keyed?delimiter=%22"]
    {
        refusals += &format!("{}\n", gateway.import(call, "[]").await.as_str().unwrap());
    }
    expect![[r#"
        The stream or table `keyd` is not found; did you mean `keyed`?
        `readings` holds no rows of its own; only a memory table with a KEY does
        `format` must be one of csv, json, jsonl, not "xlsx"
        `decimals` is unknown; did you mean `decimal`? Correct it, or remove it
        nothing was imported: `delimiter` and `decimal` are for CSV, and the file is JSON
        `delimiter` cannot hold a quote or a line end
    "#]]
    .assert_eq(&refusals);
}
