//! What is sent, and what each answer means.

use brooklet_connector::DeliveryErrorKind;
use brooklet_connector::contract::SECRET;
use brooklet_core::data::{DateTime, Row, Value};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::{Action, Mock, Version, row};

/// All that an influx2 action sends for rows that were made at 7 s, and the positions of those that it rejects.
async fn sent(props: Json, rows: &[Row]) -> (String, Vec<usize>) {
    let mock = Mock::start(|_| 204).await;
    let mut action = Action::open(Version::Two, mock.port, props).unwrap();
    action.make(7_000, rows);
    action.deliver().await.unwrap();
    (mock.seen().into_iter().map(|seen| seen.body).collect(), action.rejected())
}

#[tokio::test]
async fn each_version_has_its_route_login_and_name_for_microseconds() {
    let mock = Mock::start(|_| 204).await;
    let version_1 = json!({"database": "a&b", "username": "u", "password": "p", "precision": "us"});
    let version_2 = json!({"addr": format!("http://127.0.0.1:{}/db/", mock.port), "token": "t", "precision": "us"});
    for (version, props) in [(Version::One, version_1), (Version::Two, version_2)] {
        let mut action = Action::open(version, mock.port, props).unwrap();
        action.make(7, &[row(json!({"v": 1}))]);
        action.deliver().await.unwrap();
    }
    let seen = Vec::from_iter(mock.seen().iter().map(|it| format!("{} {} {}", it.uri, it.authorization, it.body)));
    let expected = [
        "/write?db=a%26b&precision=u Basic dTpw m v=1 7000\n",
        "/db/api/v2/write?org=acme&bucket=plant&precision=us Token t m v=1 7000\n",
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn numbers_have_the_types_that_ekuiper_gives_them() {
    let rows = [Row::from_pairs([
        ("count", Value::Int(3)),
        ("untyped", Value::Whole(4)),
        ("float", Value::Float(2.5)),
        ("on", Value::Bool(true)),
        ("absent", Value::Null),
    ])];
    assert_eq!(sent(json!({"precision": "s"}), &rows).await.0, "m count=3i,untyped=4,float=2.5,on=true 7\n");
    let in_line_mode = sent(json!({"precision": "s", "useLineProtocol": true}), &rows).await;
    assert_eq!(in_line_mode.0, "m count=3,untyped=4,float=2.5,on=true 7\n");
}

#[tokio::test]
async fn text_stays_in_its_place() {
    let props = json!({"measurement": "a b,c", "precision": "s", "tags": {"t=": "{{.id}}", "empty": ""},
        "excludeFields": ["id"]});
    let rows = [row(json!({"id": "x,y=1 z\nm", "a b": "\"q\" \\\n"})), row(json!({"id": "x", "list": [1, "a"]}))];
    let expected = [r#"a\ b\,c,t\==x\,y\=1\ z\nm a\ b="\"q\" \\\n" 7"#, r#"a\ b\,c,t\==x list="[1,\"a\"]" 7"#];
    assert_eq!(Vec::from_iter(sent(props, &rows).await.0.lines()), expected);
}

#[tokio::test]
async fn a_row_that_can_be_no_point_is_rejected_alone() {
    let props = json!({"tsFieldName": "ts", "fields": ["v"], "tags": {"id": "{{.id}}"}});
    let point = |ts: Value, v: Value| Row::from_pairs([("id", Value::from("a")), ("ts", ts), ("v", v)]);
    let rows = [
        point(Value::Whole(1), Value::Whole(1)),
        point(Value::Null, Value::Whole(1)),
        point(Value::from("noon"), Value::Whole(1)),
        point(Value::Whole(i64::MAX), Value::Whole(1)),
        point(Value::Whole(2), Value::Null),
        point(Value::Whole(3), Value::Float(f64::NAN)),
        row(json!({"id": "a\\", "ts": 4, "v": 1})),
        point(Value::Time(DateTime::from_millis(5, &TimeZone::UTC).unwrap()), Value::Whole(2)),
    ];
    assert_eq!(sent(props, &rows).await, ("m,id=a v=1 1\nm,id=a v=2 5\n".to_owned(), vec![1, 2, 3, 4, 5, 6]));
}

#[tokio::test]
async fn rows_of_one_millisecond_do_not_overwrite_each_other() {
    let rows = vec![row(json!({"v": 1})); 3];
    assert_eq!(sent(json!({"batchSize": 2}), &rows).await.0, "m v=1 7000000000\nm v=1 7000000001\nm v=1 7000000002\n");
}

#[tokio::test]
async fn a_refused_request_is_halved_and_its_points_keep_their_times() {
    let mock = Mock::start(|body| if body.contains("bad") { 422 } else { 204 }).await;
    let mut action = Action::open(Version::Two, mock.port, json!({})).unwrap();
    let value = |n: i64| if n == 5 || n == 6 { json!("bad") } else { json!(n) };
    action.make(7_000, &Vec::from_iter((0..10).map(|n| row(json!({"v": value(n)})))));
    action.deliver().await.unwrap();

    assert_eq!(action.rejected(), [5, 6]);
    let taken: String = mock.seen().into_iter().map(|seen| seen.body).filter(|body| !body.contains("bad")).collect();
    assert_eq!(taken, [0, 1, 2, 3, 4, 7, 8, 9].map(|n| format!("m v={n} 700000000{n}\n")).concat());
}

#[tokio::test]
async fn rows_wait_at_an_answer_that_does_not_blame_them() {
    let mock = Mock::start(|body| body["m v=".len()..][..3].parse().unwrap()).await;
    let failures = [302, 401, 403, 404, 500].map(|status| (status, DeliveryErrorKind::Failed));
    let pauses = [429, 503, 507].map(|status| (status, DeliveryErrorKind::Busy));
    for (status, kind) in failures.into_iter().chain(pauses) {
        let mut action = Action::open(Version::Two, mock.port, json!({"token": SECRET})).unwrap();
        action.make(7_000, &[row(json!({"v": status}))]);
        let error = action.deliver().await.unwrap_err();
        assert_eq!((error.kind, action.progress.settled), (kind, 0), "{status}");
        assert!(error.reason.contains("not for") && !error.reason.contains(SECRET), "{error}");
    }
}

#[test]
fn a_wrong_property_is_refused_by_name() {
    let cases = [
        (json!({"addr": "influx:8086"}), "`addr` must be a URL"),
        (json!({"precision": "h"}), "`precision`"),
        (json!({"measurement": "{{.kind}}"}), "`measurement` cannot be a template"),
        (json!({"measurement": "#1"}), "`measurement` cannot start with `#`"),
        (json!({"tags": {"id": "{{.id"}}), "the tag `id` is not valid"),
        (json!({"tags": {"id": ["a"]}}), "`id` in `tags` must be a string"),
        (json!({"token": "a\nb"}), "`token` cannot hold"),
    ];
    for (props, expected) in cases {
        let error = Action::open(Version::Two, 1, props).err().expect(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
