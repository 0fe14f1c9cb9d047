//! Pages of a table's rows, changes to one row, and previews of imports.

use serde_json::{Value as Json, json};

use super::gateway::Gateway;

const COLUMNS: &str = "id bigint, site string DEFAULT 'yard', price decimal(20, 4)";
const TABLES: [&str; 4] = ["keyed", "in_memory", "on_disk", "linked"];

async fn with_tables() -> Gateway {
    let gateway = Gateway::start().await;
    let sql = format!(
        r#"CREATE TABLE keyed ({COLUMNS}) WITH (TYPE="memory", KEY="id");
           CREATE MUTABLE STREAM in_memory ({COLUMNS}) PRIMARY KEY id;
           CREATE MUTABLE STREAM on_disk ({COLUMNS}) PRIMARY KEY id SETTINGS storage = 'disk';
           CREATE MUTABLE STREAM target ({COLUMNS}) PRIMARY KEY id;
           CREATE LINK linked TO target"#
    );
    gateway.sql(&sql).await;
    gateway
}

#[tokio::test(start_paused = true)]
async fn adding_never_replaces_and_changing_never_adds() {
    let gateway = with_tables().await;
    for table in TABLES {
        let path = format!("/tables/{table}/rows");
        let change = async |method: &str, row: Json| gateway.http(&format!("{method} {path}"), row).await;
        assert_eq!(change("POST", json!({"id": "007", "site": "hall"})).await.json(), json!({"changed": 1}));
        assert_eq!(change("POST", json!({"id": 7, "site": "second"})).await.status, 409);
        assert_eq!(change("PATCH", json!({"id": 8, "site": "none"})).await.json(), json!({"changed": 0}));
        assert_eq!(change("PATCH", json!({"id": 7, "sight": "x"})).await.status, 400);
        assert_eq!(change("PATCH", json!({"site": "all"})).await.status, 400);
        assert_eq!(change("DELETE", json!({})).await.status, 400);
        let price = "1234567890123456.7891";
        assert_eq!(change("PATCH", json!({"id": "07", "price": price})).await.json(), json!({"changed": 1}));
        let row = json!({"id": 7, "site": "hall", "price": price});
        assert_eq!(gateway.get(&path).await, json!({"rows": [row], "total": 1}), "{table}");
        assert_eq!(change("DELETE", json!({"id": 7})).await.json(), json!({"changed": 1}));
        assert_eq!(change("DELETE", json!({"id": 7})).await.json(), json!({"changed": 0}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_goes_by_search_condition_and_order() {
    let gateway = with_tables().await;
    for table in TABLES {
        let rows = r"(1, 'Hall A'), (2, 'it''s 100%'), (3, 'HALL B'), (4, 'c:\\hall')";
        gateway.sql(&format!("INSERT INTO {table} (id, site) VALUES {rows}")).await;
        let cases = [
            ("limit=2&offset=1", json!([2, 3]), 4),
            ("offset=9", json!([]), 4),
            ("search=hall&limit=1&sort=id&descending=true", json!([4]), 3),
            ("search=b+hall", json!([3]), 1),
            ("search=%27s+0%25", json!([2]), 1),
            ("search=%5C", json!([4]), 1),
            ("search=site", json!([]), 0),
            ("search=hall&where=id%3D1+OR+id%3D2+--+two", json!([1]), 1),
        ];
        for (query, ids, total) in cases {
            let page = gateway.get(&format!("/tables/{table}/rows?{query}")).await;
            let found: Vec<_> = page["rows"].as_array().unwrap().iter().map(|row| &row["id"]).collect();
            assert_eq!(json!([found, page["total"]]), json!([ids, total]), "{table}: {query}");
        }
    }
    let script = "GET /tables/keyed/rows?where=true)%3BDELETE+FROM+keyed%3BSELECT+*+FROM+keyed+WHERE+(true";
    assert!(gateway.refusal(script, Json::Null).await.contains("found `)`"));
    assert_eq!(gateway.get("/tables/keyed/rows").await["total"], 4);
    assert!(gateway.refusal("GET /tables/keyed/rows?where=id+%3D", Json::Null).await.ends_with("id =\n    ^"));
}

#[tokio::test(start_paused = true)]
async fn a_preview_counts_what_an_import_would_do_and_changes_nothing() {
    let gateway = Gateway::start().await;
    let sql = "CREATE MUTABLE STREAM t (id bigint, site string, v bigint) PRIMARY KEY id SETTINGS version_column = 'v';
               INSERT INTO t VALUES (1, 'a', 5), (2, 'b', 5), (3, 'c', 5), (4, 'd', 5)";
    gateway.sql(sql).await;
    let before = gateway.get("/tables/t/rows").await;
    let file = "id,site,v\n1,a,5\n2,new,6\n3,old,4\n005,e,2\n5,older,1\n";
    let preview = gateway.ok("POST /tables/t/import/preview?replace=true", file.into()).await;
    assert_eq!(preview["effects"], json!({"added": 1, "changed": 1, "unchanged": 1, "outdated": 2, "deleted": 1}));
    assert_eq!(preview["rows"][3], json!({"id": 5, "site": "e", "v": 2}));
    assert_eq!(gateway.get("/tables/t/rows").await, before);
    let imported = gateway.ok("POST /tables/t/import?replace=true", file.into()).await;
    assert_eq!(imported, json!({"rows": 5, "written": 3, "deleted": 1, "warnings": []}));
}

#[tokio::test(start_paused = true)]
async fn a_long_decimal_keeps_its_digits_whichever_way_it_is_written() {
    let gateway = with_tables().await;
    for table in TABLES {
        let sql = format!(
            "INSERT INTO {table} (id, price) VALUES (1, 1234567890123456.7891), (2, 0), (3, 21.100000000000001);
             UPDATE {table} SET price = -1234567890123456.7891 WHERE id = 2"
        );
        gateway.sql(&sql).await;
        for (id, route) in [(4, "rows"), (5, "import")] {
            let row = format!(r#"{{"price": 1234567890123456.7891, "id": {id}}}"#);
            gateway.ok(&format!("POST /tables/{table}/{route}"), row.into()).await;
        }
        let page = gateway.get(&format!("/tables/{table}/rows")).await;
        let prices: Vec<_> = page["rows"].as_array().unwrap().iter().map(|row| &row["price"]).collect();
        let exact = "1234567890123456.7891";
        assert_eq!(json!(prices), json!([exact, format!("-{exact}"), 21.1, exact, exact]), "{table}");
        let too_long = json!({"sql": format!("UPDATE {table} SET price = 1234567890123456.78912")});
        assert!(gateway.refusal("POST /sql", too_long).await.contains("does not fit decimal(20, 4)"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_decimal_may_have_an_exponent_unless_that_stands_for_lost_digits() {
    let gateway = with_tables().await;
    let call = "POST /tables/keyed/import/preview";
    let preview = gateway.ok(call, "id,price\n1,1.25E+01\n2,-5e-04\n3,1.20E+02\n".into()).await;
    let prices: Vec<_> = preview["rows"].as_array().unwrap().iter().map(|row| &row["price"]).collect();
    assert_eq!(json!(prices), json!([12.5, -0.0005, 120]));
    for price in ["1.23457E+15", "5e-05", "e-1"] {
        let refusal = gateway.refusal(call, format!("id,price\n1,{price}\n").into()).await;
        assert!(refusal.contains("line 2"), "{price}: {refusal}");
    }
}
