//! Every route, called by a stranger, a reader and an admin.

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use brooklet_broker::access::{Credentials, new_token};
use serde_json::{Value as Json, json};
use tower::ServiceExt;

use super::gateway::Gateway;
use crate::api::routes::{Access, Route};
use crate::api::{Guard, routes};

struct Guarded {
    gateway: Gateway,
    router: Router,
    admin: String,
    reader: String,
    device: String,
}

impl Guarded {
    async fn start() -> Self {
        let [(admin, ops), (reader, wall), (device, pump)] = [(); 3].map(|()| new_token().unwrap());
        let tokens = json!({"ops": {"role": "admin", "hash": ops}, "wall": {"hash": wall}, "pump": {"role": "push", "hash": pump}});
        let credentials = Credentials { tokens: serde_json::from_value(tokens).unwrap(), ..Credentials::default() };
        let gateway = Gateway::start().await;
        let router = gateway.router_with(Guard { credentials: credentials.into(), ..Guard::default() });
        Self { gateway, router, admin, reader, device }
    }

    async fn send(&self, token: &str, call: &str, body: Json) -> axum::response::Response {
        let (method, path) = call.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request =
            if token.is_empty() { request } else { request.header("authorization", format!("Bearer {token}")) };
        self.router.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap()
    }

    async fn status(&self, token: &str, call: &str) -> u16 {
        self.send(token, call, json!({})).await.status().as_u16()
    }
}

/// With `x` for each name in its path.
pub fn call_of(route: &Route) -> String {
    let path: Vec<_> = route.path.split('/').map(|part| if part.starts_with('{') { "x" } else { part }).collect();
    format!("{} {}", route.method, path.join("/"))
}

#[tokio::test(start_paused = true)]
async fn every_route_refuses_whoever_its_access_leaves_out() {
    let server = Guarded::start().await;
    for route in routes().table {
        let call = call_of(&route);
        let mut refusals = Vec::new();
        for token in ["", "brk_wrong", &server.device, &server.reader, &server.admin] {
            refusals.push(Some(server.status(token, &call).await).filter(|status| matches!(status, 401 | 403)));
        }
        let expected = match route.access {
            Access::Open => [None; 5],
            Access::Ticket => [Some(403); 5],
            Access::Read => [Some(401), Some(401), Some(403), None, None],
            Access::Write => [Some(401), Some(401), Some(403), Some(403), None],
        };
        assert_eq!(refusals, expected, "{call}");
    }
    for call in ["GET /no/such/route", "HEAD /rules", "OPTIONS /rules", "DELETE /ping", "GET /ping/../rules"] {
        assert_eq!(server.status("", call).await, 401, "{call}");
    }
    assert_eq!(server.status("", "HEAD /ping").await, 200);
}

/// Adding to these lists is a decision about security.
#[test]
fn few_routes_are_open_and_few_that_take_a_body_only_read() {
    let names = |is_wanted: fn(&Route) -> bool| {
        let table = routes().table;
        let mut names: Vec<_> = table.iter().filter(|route| is_wanted(route)).map(call_of).collect();
        names.sort();
        names
    };
    assert_eq!(
        names(|route| route.access == Access::Open && !route.path.starts_with("/ui")),
        ["GET /healthz", "GET /ping", "GET /readyz"]
    );
    assert_eq!(
        names(|route| route.access < Access::Write && route.method != "GET"),
        [
            "POST /",
            "POST /backtest",
            "POST /backup",
            "POST /data/export",
            "POST /ruleset/export",
            "POST /sql",
            "POST /sql/live"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_only_token_runs_queries_but_changes_nothing_and_sees_no_secret() {
    let server = Guarded::start().await;
    server.gateway.sql(r#"CREATE TABLE t () WITH (TYPE="memory", KEY="id"); INSERT INTO t (id) VALUES (1)"#).await;
    let run = async |sql: &str| server.send(&server.reader, "POST /sql", json!({"sql": sql})).await.status().as_u16();
    assert_eq!(run("SELECT * FROM t; SHOW TABLES; DESCRIBE t; EXPLAIN TABLE t").await, 200);
    assert_eq!(run("SELEC").await, 400);
    for sql in [
        "INSERT INTO t (id) VALUES (2)",
        "SELECT * FROM t; DELETE FROM t WHERE id = 1",
        "UPDATE t SET a = 1 WHERE id = 1",
        "DROP TABLE t",
        r#"CREATE STREAM s () WITH (TYPE="memory", DATASOURCE="s")"#,
        "SYSTEM RELOAD DICTIONARIES",
    ] {
        assert_eq!(run(sql).await, 403, "{sql}");
    }
    assert_eq!(server.gateway.sql("SELECT * FROM t").await["rows"], json!([{"id": 1}]));
    for sql in ["SELECT props('key') AS p FROM t", "SELECT * FROM t WHERE `PROPS` /* */ ('key') > 'a'"] {
        for call in ["POST /sql", "POST /sql/live"] {
            assert_eq!(server.send(&server.reader, call, json!({"sql": sql})).await.status(), 403, "{call} {sql}");
        }
    }
    for (query, status) in [("where=props('key')%3E'a'", 403), ("where=props('key')%3E'a'+/*&search=*/)--", 400)] {
        assert_eq!(server.status(&server.reader, &format!("GET /tables/t/rows?{query}")).await, status, "{query}");
    }
    let with_variables = json!({"sql": "SELECT '${KEY}' AS k FROM t", "variablesOf": "r"});
    assert_eq!(server.send(&server.reader, "POST /sql/live", with_variables).await.status(), 403);
    assert_eq!(run("SELECT props, 'props(a)' AS b FROM t").await, 200);
    let by_admin = server.send(&server.admin, "POST /sql", json!({"sql": "SELECT props('key') AS p FROM t"})).await;
    assert_eq!(by_admin.status(), 200);
    for call in ["POST /ruleset/export?secrets=true", "GET /metadata/sources/yaml/mqtt?secrets=1"] {
        assert_eq!((server.status(&server.reader, call).await, server.status(&server.admin, call).await), (403, 200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_only_token_reads_history_but_no_results_that_hold_variables() {
    let server = Guarded::start().await;
    let gateway = &server.gateway;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    gateway.rule("plain", "SELECT n FROM s", json!({"nop": {}}), json!({})).await;
    gateway.rule("keyed", "SELECT n, props('key') AS k FROM s", json!({"nop": {}}), json!({})).await;
    gateway.sql("CREATE VIEW hidden AS SELECT * FROM results('keyed')").await;
    gateway.publish("in", [json!({"n": 1})]).await;
    let joined = "table(s) JOIN results('keyed') k ON s.n = k.n WITHIN 1s";
    for (source, status) in
        [("table(s)", 200), ("results('plain')", 200), ("results('keyed')", 403), ("hidden", 403), (joined, 403)]
    {
        let sql = format!("SELECT * FROM {source}");
        let export = format!("GET /sql/export?sql={}", sql.replace(' ', "+"));
        for call in ["POST /sql", "POST /sql/live", &export] {
            assert_eq!(server.send(&server.reader, call, json!({"sql": sql})).await.status(), status, "{call} {sql}");
            assert_eq!(server.send(&server.admin, call, json!({"sql": sql})).await.status(), 200, "{call} {sql}");
        }
    }
    for (path, status) in
        [("streams/s", 200), ("rules/keyed", 403), ("streams/hidden", 403), ("tables/results('keyed')", 403)]
    {
        assert_eq!(server.status(&server.reader, &format!("GET /{path}/export")).await, status, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_openapi_document_has_every_route_once() {
    let document = Gateway::start().await.get("/openapi.json").await;
    let table = routes().table;
    let mut ids = std::collections::BTreeSet::new();
    for route in &table {
        let operation = &document["paths"][route.path.replace('*', "")][route.method.as_str().to_lowercase()];
        assert_eq!(operation["summary"], route.summary);
        let parameters = route.path.matches('{').count() + route.parameters.len();
        assert_eq!(operation["parameters"].as_array().unwrap().len(), parameters);
        assert_eq!(operation["security"] == json!([]), route.access == Access::Open);
        assert_eq!(operation["requestBody"]["required"] == true, route.example.is_some(), "{}", route.path);
        assert!(ids.insert(operation["operationId"].to_string()), "{}", route.path);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_only_token_may_backtest_but_reaches_no_file_or_variable() {
    let guarded = Guarded::start().await;
    let Guarded { gateway, admin, reader, .. } = &guarded;
    let rule = |id: &str, sql: &str| json!({"id": id, "sql": sql, "actions": [{"memory": {"topic": id}}]});
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in"); CREATE STREAM keys () WITH (TYPE="memory", DATASOURCE="keyed")"#).await;
    gateway.ok("POST /rules", rule("plain", "SELECT n FROM s")).await;
    gateway.ok("POST /rules", rule("keyed", "SELECT n, props('key') AS k FROM s")).await;
    gateway.ok("POST /rules", rule("later", "SELECT n FROM keys")).await;
    gateway.publish("in", [json!({"n": 1})]).await;

    for path in ["results", "results/why", "results/case"] {
        assert_eq!(guarded.status(reader, &format!("GET /rules/plain/{path}")).await, 200);
        assert_eq!(guarded.status(reader, &format!("GET /rules/keyed/{path}")).await, 403);
        assert_eq!(guarded.status(admin, &format!("GET /rules/keyed/{path}")).await, 200);
    }
    assert_eq!(guarded.status(reader, "GET /rules/later/results/why").await, 403);

    let allowed = guarded.send(reader, "POST /backtest", json!({"rules": [rule("plain", "SELECT 2 FROM s")]})).await;
    let report = axum::body::to_bytes(allowed.into_body(), usize::MAX).await.unwrap();
    let report: Json = serde_json::from_slice(&report).unwrap();
    assert!(report["rules"]["plain"]["added"] == 1 && report["rules"].get("keyed").is_none(), "{report}");
    for body in [
        json!({"rules": [rule("new", "SELECT props('key') FROM s")]}),
        json!({"rules": [rule("keyed", "SELECT n FROM s")]}),
        json!({"files": {"t.sql": r#"CREATE TABLE t () WITH (TYPE="file", DATASOURCE="t.json")"#}}),
    ] {
        assert_eq!(guarded.send(reader, "POST /backtest", body.clone()).await.status(), 403, "{body}");
        assert_eq!(guarded.send(admin, "POST /backtest", body.clone()).await.status(), 200, "{body}");
    }
}
