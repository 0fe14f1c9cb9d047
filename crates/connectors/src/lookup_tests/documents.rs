use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};

use super::*;

#[tokio::test]
async fn files_are_read_in_every_format_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("parts");
    let file = |format, text| {
        std::fs::write(&path, text).unwrap();
        Subject::names("FILE", json!({"PATH": path, "FORMAT": format}), DataType::BigInt)
    };
    for (format, text) in [
        ("json", r#"[{"id": 1, "name": "a, b"}, {"id": 2, "name": "007"}, {"id": 3}]"#),
        ("JSONEachRow", "{\"id\": 1, \"name\": \"a, b\"}\r\n\n{\"name\": \"007\", \"id\": 2}\n"),
        ("CSV", "1,\"a, b\"\n2,007\n3,\\N"),
        ("CSVWithNames", "\u{feff}name,extra,id\r\n\"a, b\",x,1\r\n007,y,2\r\n"),
        ("CSVWithNames", "ID; Name\n1;a, b\n;\n  \n2;007\n"),
        ("CSVWithNames", "Parts;\n;\nId;Name\n1,0;a, b\n2;=\"007\"\n"),
        ("TabSeparated", "1\ta, b\n2\t007\n"),
    ] {
        file(format, text).check_names(json!([1, 2, 3]), json!(["a, b", "007", null])).await;
    }
    for (format, text, reason) in [
        ("JSON", r#"[{"id": 1, "name": "half a wri"#, "parts: "),
        ("CSVWithNames", "id,title\n1,a", "its header has no column `name`"),
        ("CSV", "1,a,b", "line 1: it has 3 cells for 2 columns"),
        ("CSV", "1,a\nx,b", "row 2, column `id`"),
    ] {
        file(format, text).check_outage(reason).await;
    }
    let utf16 = "\u{feff}id\tname\n1\tCafé".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [b"id,name\n1,Caf\xe9".to_vec(), utf16] {
        let saved = file("CSVWithNames", "");
        std::fs::write(&path, bytes).unwrap();
        saved.check_names(json!([1]), json!(["Café"])).await;
    }
    let gone = file("CSV", "");
    std::fs::remove_file(&path).unwrap();
    gone.check_outage("No such file").await;
}

#[tokio::test]
async fn http_replies_are_rows_and_errors_are_outages() {
    let parts = |headers: HeaderMap| async move {
        let has = |name, value| headers.get(name).is_some_and(|it| it == value);
        match has("authorization", "Basic YTpzM2NyZXQ=") && has("x-site", "north") {
            true => Ok("id,name\n1,valve"),
            false => Err(StatusCode::UNAUTHORIZED),
        }
    };
    let routes = Router::new().route("/parts", get(parts)).route("/echo", post(|body: String| async { body }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });

    let props = json!({"URL": format!("{base}/parts?token=s3cret"), "FORMAT": "CSVWithNames", "USER": "a",
        "PASSWORD": "s3cret", "HEADERS": {"X-Site": "north"}});
    let names = |more| Subject::names("HTTP", with(props.clone(), more), DataType::BigInt);
    names(json!({})).check_names(json!([1, 2]), json!(["valve", null])).await;
    names(json!({"USER": "b"})).check_outage("401 Unauthorized").await;
    names(json!({"URL": format!("{base}/s3cret")})).check_outage("404").await;

    let pull = |body: Json| {
        let props = json!({"url": base, "method": "post", "body": body.to_string(), "responseType": "body"});
        Subject::table("httppull", "/echo", props, &["id"])
    };
    let rows = json!([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]);
    pull(rows.clone()).check_names(json!([1, "1"]), json!([["a", "b"], null])).await;
    pull(json!({"code": 503})).check_outage("503").await;
    Subject::table("simulator", "", json!({"data": rows}), &["id"]).check_names(json!([1]), json!([["a", "b"]])).await;
}
