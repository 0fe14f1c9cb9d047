use axum::extract::{FromRequest, Multipart};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use brooklet_codec::compression::Compression;

use super::site::{Site, Visit};
use super::*;
use crate::api::tests::gateway::numbered;

const SINK: &str = "sink_rest_0";

fn rest(url: &str, more: Json) -> Json {
    let mut props = json!({"url": url, "method": "post", "sendSingle": true});
    props.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"rest": props})
}

async fn posting(site: &Site, path: &str, more: Json) -> Gateway {
    Gateway::forwarding(rest(&site.url(path), more), json!({})).await
}

async fn await_sent(gateway: &Gateway, count: u64) {
    until("all is sent", async || gateway.status("r").await["sink_rest_0_0_records_out_total"] == count).await;
}

#[tokio::test]
async fn rows_fill_in_the_request_and_cannot_break_out_of_it() {
    let site = Site::start(|_| ());
    let props = json!({"method": "{{.verb}}", "headers": {"X-Id": "id {{.id}}", "X-Key": 7}, "bodyType": "text",
        "dataTemplate": "id={{.id}}"});
    let gateway = posting(&site, "/d/{{.id}}?id={{.id}}", props).await;
    let rows = [("put", "a/b?c&d"), ("put", ".."), ("put", "x\r\nX-Admin: 1"), ("trace", "y"), ("PATCH", "z")];
    gateway.publish("in", rows.map(|(verb, id)| json!({"verb": verb, "id": id}))).await;

    let [first, last] = &site.visits(2).await[..] else { unreachable!() };
    assert_eq!(first.call, "PUT /d/a%2Fb%3Fc%26d?id=a%2Fb%3Fc%26d");
    assert_eq!(["x-id", "x-key", "content-type"].map(|name| first.header(name)), ["id a/b?c&d", "7", "text/plain"]);
    assert_eq!((first.body.as_ref(), last.call.as_str()), (&b"id=a/b?c&d"[..], "PATCH /d/z?id=z"));
    let errors = gateway.errors(3).await.join("\n");
    assert!(["`..`", "header `x-id`", "`method` must be"].iter().all(|it| errors.contains(it)), "{errors}");
}

#[tokio::test]
async fn each_type_of_body_is_labelled_and_encoded() {
    let site = Site::start(|_| ());
    let sent = async |props| {
        let gateway = posting(&site, "/", props).await;
        gateway.publish("in", [json!({"n": "a b"})]).await;
        site.visits(1).await.remove(0)
    };
    for (props, content_type, body) in [
        (json!({"sendSingle": false}), "application/json", r#"[{"n":"a b"}]"#),
        (json!({"bodyType": "form"}), "application/x-www-form-urlencoded", "n=a+b"),
        (json!({"bodyType": "binary", "format": "binary"}), "application/octet-stream", "a b"),
        (json!({"bodyType": "XML", "dataTemplate": "<n>{{.n}}</n>"}), "application/xml", "<n>a b</n>"),
        (json!({"headers": {"content-TYPE": "application/ld+json"}}), "application/ld+json", r#"{"n":"a b"}"#),
        (json!({"method": "get"}), "", ""),
    ] {
        let visit = sent(props).await;
        assert_eq!((visit.header("content-type"), visit.body.as_ref()), (content_type, body.as_bytes()));
    }

    let packed = sent(json!({"compression": "gzip"})).await;
    let mut plain = Vec::new();
    Compression::Gzip.decompress(&packed.body, 99, &mut plain).unwrap();
    assert_eq!((packed.header("content-encoding"), plain.as_slice()), ("gzip", &br#"{"n":"a b"}"#[..]));

    let form = sent(json!({"bodyType": "formdata", "fileFieldName": "data", "formData": {"of": "{{.n}}"}})).await;
    let request = Request::builder().header("content-type", form.header("content-type"));
    let request = request.body(axum::body::Body::from(form.body.clone())).unwrap();
    let mut parts = Multipart::from_request(request, &()).await.unwrap();
    for expected in [("of", false, "a b"), ("data", true, r#"{"n":"a b"}"#)] {
        let part = parts.next_field().await.unwrap().unwrap();
        let name = part.name().unwrap().to_owned();
        let is_file = part.file_name().is_some();
        assert_eq!((name.as_str(), is_file, part.text().await.unwrap().as_str()), expected);
    }
}

#[tokio::test]
async fn passing_failures_are_retried_in_order_and_a_refusal_blocks_nothing() {
    let mut statuses = [503, 429, 0, 200, 400, 307, 200, 422, 303].into_iter();
    let site = Site::start_stalling(move |_| {
        let status = StatusCode::from_u16(statuses.next()?).ok()?;
        Some((status, [("retry-after", "0"), ("location", "/moved")], "no such sensor").into_response())
    });
    let gateway = posting(&site, "/", json!({"timeout": "2s"})).await;
    gateway.publish("in", numbered(0..5)).await;
    assert_eq!(site.bodies(9).await, [0, 0, 0, 0, 1, 2, 2, 3, 4].map(|n| json!({"n": n})));
    await_sent(&gateway, 3).await;
    assert_eq!(
        gateway.errors(2).await,
        [
            r#"`{"n":1}` is not delivered: the server answers 400 Bad Request (no such sensor)"#,
            r#"`{"n":3}` is not delivered: the server answers 422 Unprocessable Entity (no such sensor)"#
        ]
    );
}

#[tokio::test]
async fn a_status_that_does_not_blame_the_message_makes_it_wait() {
    for (status, path) in
        [(302, "/"), (308, "/"), (401, "/{{.n}}"), (403, "/"), (404, "/{{.n}}"), (409, "/"), (500, "/")]
    {
        let mut statuses = [status; 2].into_iter();
        let site = Site::start(move |_| {
            (StatusCode::from_u16(statuses.next().unwrap_or(200)).unwrap(), [("location", "http://127.0.0.1:1/login")])
        });
        let gateway = posting(&site, path, json!({})).await;
        gateway.publish("in", numbered(0..2)).await;
        assert_eq!(site.bodies(4).await, [0, 0, 0, 1].map(|n| json!({"n": n})), "{status}");
        await_sent(&gateway, 2).await;
    }
}

#[tokio::test]
async fn a_method_may_be_left_out_only_where_the_request_carries_the_row() {
    let site = Site::start(|_| ());
    let gateway = posting(&site, "/{{.n}}", json!({"method": null})).await;
    gateway.publish("in", numbered(7..8)).await;
    assert_eq!(site.calls(1).await, ["GET /7"]);
    for props in [json!({"method": null}), json!({"method": "", "bodyType": "none", "headers": {"X-Key": "k"}})] {
        let refusal = gateway.refusal_of("SELECT * FROM input", rest(&site.url("/"), props)).await;
        assert!(refusal.contains("a GET would carry nothing of the row; set it to post"), "{refusal}");
    }
}

#[tokio::test]
async fn a_pause_that_the_server_asks_for_is_kept_and_ends_with_the_rule() {
    let site = Site::start(|visit| {
        let pause = match visit.call.as_str() {
            "POST /seconds" => "200",
            "POST /date" => "Fri, 31 Dec 2100 23:59:59 GMT",
            "POST /past" => "Sun, 06 Nov 1994 08:49:37 GMT",
            "POST /nonsense" => "soon",
            _ => return StatusCode::OK.into_response(),
        };
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", pause)]).into_response()
    });
    let gateway = posting(&site, "/seconds", json!({})).await;
    for id in ["date", "past", "nonsense"] {
        gateway.rule(id, "SELECT * FROM input", rest(&site.url(&format!("/{id}")), json!({})), json!({})).await;
    }
    gateway.publish("in", numbered(0..1)).await;

    // The sinks that were given no pause are the clock.
    let mut calls = Vec::new();
    let tries = |calls: &[String], path: &str| calls.iter().filter(|call| call.ends_with(path)).count();
    while [("/seconds", 1), ("/date", 1), ("/past", 4), ("/nonsense", 4)].iter().any(|it| tries(&calls, it.0) < it.1) {
        calls.extend(site.calls(1).await);
    }
    assert_eq!((tries(&calls, "/seconds"), tries(&calls, "/date")), (1, 1));
    gateway.rule("r", "SELECT * FROM input", rest(&site.url("/free"), json!({})), json!({})).await;
    await_sent(&gateway, 1).await;
}

#[tokio::test]
async fn the_code_in_a_reply_can_be_its_status() {
    let mut codes = [500, 0, 200, 400].into_iter();
    let site = Site::start(move |_| json!({"code": codes.next()}).to_string());
    let gateway = posting(&site, "/", json!({"responseType": "body"})).await;
    gateway.publish("in", numbered(0..2)).await;
    assert_eq!(site.bodies(4).await, [0, 0, 0, 1].map(|n| json!({"n": n})));
    assert!(gateway.errors(1).await[0].contains("400 Bad Request"));
}

#[tokio::test]
async fn nothing_is_lost_while_the_server_is_away_even_across_a_restart() {
    let mut site = Site::start(|_| ());
    let mut gateway = posting(&site, "/{{.n}}", json!({})).await;
    gateway.publish("in", numbered(0..3)).await;
    await_sent(&gateway, 3).await;
    site.go_away().await;
    gateway.publish("in", numbered(3..20)).await;
    gateway.await_link(SINK, -1).await;
    gateway.restart().await;
    gateway.publish("in", numbered(20..30)).await;
    site.come_back();
    assert_eq!(site.calls(30).await, (0..30).map(|n| format!("POST /{n}")).collect::<Vec<_>>());
    gateway.await_link(SINK, 1).await;
}

#[tokio::test]
async fn messages_wait_for_wrong_credentials_to_be_mended() {
    let check =
        |visit: &Visit| if visit.header("x-key") == "right" { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let site = Site::start(check);
    let gateway = posting(&site, "/?key=s3cret", json!({"headers": {"X-Key": "s3cret"}})).await;
    gateway.publish("in", numbered(0..2)).await;
    gateway.await_link(SINK, -1).await;
    let status = gateway.status("r").await.to_string();
    assert!(status.contains("401 Unauthorized; check the credentials") && !status.contains("s3cret"), "{status}");
    let mended = rest(&site.url("/"), json!({"headers": {"X-Key": "right"}}));
    gateway.rule("r", "SELECT * FROM input", mended, json!({})).await;
    await_sent(&gateway, 2).await;
}

#[tokio::test]
async fn a_token_is_refreshed_when_refused_and_got_afresh_when_that_fails() {
    // Each token is good for one message, and only the first refresh works.
    let mut issued = 0;
    let mut good = None;
    let site = Site::start(move |visit| match visit.call.as_str() {
        "POST /refresh" if issued > 1 => (StatusCode::BAD_REQUEST, String::new()),
        "POST /login" | "POST /refresh" => {
            issued += 1;
            good = Some(format!("Bearer t{issued}"));
            (StatusCode::OK, json!({"access_token": format!("t{issued}"), "data": {"next": "r"}}).to_string())
        }
        _ if good.take().is_some_and(|good| good == visit.header("authorization")) => (StatusCode::OK, String::new()),
        _ => (StatusCode::UNAUTHORIZED, String::new()),
    });
    let oauth = json!({"access": {"url": site.url("/login"), "body": "login", "expire": "3600"},
        "refresh": {"url": site.url("/refresh"), "body": "{{.data.next}}"}});
    let headers = json!({"Authorization": "Bearer {{.access_token}}", "X-N": "{{.n}}"});
    let gateway = posting(&site, "/data", json!({"oAuth": oauth, "headers": headers})).await;
    gateway.publish("in", [json!({"n": 0, "access_token": "forged"}), json!({"n": 1}), json!({"n": 2})]).await;
    let line = |visit: &Visit| match visit.header("x-n") {
        "" => format!("{} {}", visit.call, String::from_utf8_lossy(&visit.body)),
        n => format!("{n} {}", visit.header("authorization")),
    };
    let lines: Vec<_> = site.visits(9).await.iter().map(line).collect();
    assert_eq!(
        lines.join(", "),
        "POST /login login, 0 Bearer t1, 1 Bearer t1, POST /refresh r, 1 Bearer t2, \
         2 Bearer t2, POST /refresh r, POST /login login, 2 Bearer t3"
    );
    gateway
        .rule("r", "SELECT n FROM input", rest(&site.url("/"), json!({"oauth": oauth, "headers": headers})), json!({}))
        .await;
    assert_eq!(gateway.status("r").await["warnings"], Json::Null);
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let site = Site::start(|_| r#"{"token": "t", "expires_in": 0.000001}"#);
    let gateway = posting(&site, "/data", json!({"oauth": {"access": {"url": site.url("/login")}}})).await;
    gateway.publish("in", numbered(0..2)).await;
    assert_eq!(site.calls(4).await, ["POST /login", "POST /data", "POST /login", "POST /data"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_creation() {
    let site = Site::start(|_| ());
    let gateway = posting(&site, "/", json!({"oauth": {"access": {"url": "", "expire": ""}, "refresh": {}}})).await;
    for (props, expected) in [
        (json!({"url": ""}), "`url` is missing"),
        (json!({"url": "localhost/x"}), "with http:// or https://"),
        (json!({"url": site.url("/{{.a")}), "the URL is not valid"),
        (json!({"method": "send"}), "`method` must be one of"),
        (json!({"format": "delimited"}), "`bodyType` json needs `format` json"),
        (json!({"headers": {"X-A": "s3cret\n"}}), "the header `x-a`"),
        (json!({"headers": "s3cret"}), "`headers` must be an object"),
        (json!({"oauth": {"access": {"url": site.url("/"), "expire": "soon"}}}), "in `oauth.access`, `expire`"),
        (json!({"oauth": {"refresh": {"url": site.url("/")}}}), "needs `oauth.access`"),
    ] {
        let refusal = gateway.refusal_of("SELECT * FROM input", rest(&site.url("/"), props)).await;
        assert!(refusal.contains(expected) && !refusal.contains("s3cret"), "{refusal}");
    }
}
