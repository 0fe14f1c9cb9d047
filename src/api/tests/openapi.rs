//! Checks replies against the OpenAPI document. [`Gateway::http`] does so for every call of every test.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value as Json, json};

use super::gateway::{Answer, Gateway, mqtt};
use crate::api::openapi;

/// The document, with the schema of each reply compiled.
struct Contract {
    document: Json,
    schemas: Schemas,
    /// By the schema's JSON.
    compiled: HashMap<String, SchemaIndex>,
}

static CONTRACT: LazyLock<Contract> = LazyLock::new(|| {
    let mut document = openapi::generate::document();
    forbid_unlisted_members(&mut document["components"]["schemas"]);
    let responses =
        members(&document["paths"]).flat_map(members).flat_map(|operation| members(&operation["responses"]));
    let responses = responses.chain(members(&document["components"]["responses"]));
    let bodies = responses.flat_map(|response| members(&response["content"])).filter_map(|body| body.get("schema"));
    let bodies: Vec<_> = bodies.cloned().collect();

    let mut compiler = Compiler::new();
    let resource = json!({"components": document["components"], "bodies": bodies});
    compiler.add_resource("urn:brooklet:openapi", resource).unwrap();
    let mut schemas = Schemas::new();
    let mut compiled = HashMap::new();
    for (position, body) in bodies.iter().enumerate() {
        let compile = || compiler.compile(&format!("urn:brooklet:openapi#/bodies/{position}"), &mut schemas).unwrap();
        compiled.entry(body.to_string()).or_insert_with(compile);
    }
    Contract { document, schemas, compiled }
});

fn members(object: &Json) -> impl Iterator<Item = &Json> {
    object.as_object().into_iter().flat_map(|members| members.values())
}

/// The document lets a later release add members. A test must notice one that the document leaves out.
fn forbid_unlisted_members(schemas: &mut Json) {
    for schema in schemas.as_object_mut().unwrap().values_mut() {
        if schema.get("properties").is_some() {
            schema["unevaluatedProperties"] = false.into();
        }
    }
}

/// The path in the document that a call goes to. As in the router, a fixed word goes before a parameter.
fn template_of(call: &str) -> Option<&'static str> {
    let path = call.split([' ', '?']).nth(1)?;
    let matches = |template: &&str| {
        let is_open_ended = template.starts_with("/queues/");
        let length = template.split('/').count();
        let parts = Vec::from_iter(path.splitn(if is_open_ended { length } else { usize::MAX }, '/'));
        let fits = |(wanted, part): (&str, &&str)| wanted == *part || wanted.starts_with('{') && !part.is_empty();
        parts.len() == length && template.split('/').zip(&parts).all(fits)
    };
    let templates = CONTRACT.document["paths"].as_object()?.keys().map(String::as_str);
    templates.filter(matches).min_by_key(|template| Vec::from_iter(template.split('/').map(|it| it.starts_with('{'))))
}

fn check_parameters(call: &str, operation: &Json) -> Result<(), String> {
    let query = call.split_once('?').unwrap_or_default().1;
    for (name, _) in form_urlencoded::parse(query.as_bytes()) {
        let mut listed = operation["parameters"].as_array().into_iter().flatten();
        // `stop` is eKuiper's, and is accepted with a warning that it has no effect.
        if name != "stop" && !listed.any(|it| it["in"] == "query" && it["name"] == *name) {
            return Err(format!("it has no parameter {name:?}"));
        }
    }
    Ok(())
}

/// Fails unless the document has the reply's status and media type, and its schema takes the body.
pub fn check_reply(call: &str, answer: &Answer) -> Result<(), String> {
    let Contract { document, schemas, compiled } = &*CONTRACT;
    let method = call.split(' ').next().unwrap().to_lowercase();
    let operation = &document["paths"][template_of(call).unwrap_or_default()][method];
    if answer.status < 300 {
        check_parameters(call, operation)?;
    }
    let responses = &operation["responses"];
    let response = match responses.get(answer.status.to_string()) {
        Some(response) => response,
        None if answer.status >= 400 => &document["components"]["responses"]["refused"],
        None => return Err(format!("it has no status {}", answer.status)),
    };
    let Some(content) = response.get("content") else {
        return if answer.text.is_empty() { Ok(()) } else { Err("it has no body".to_owned()) };
    };
    let content_type = answer.headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap());
    let media_type = content_type.split(';').next().unwrap();
    let body = content.get(media_type).ok_or_else(|| format!("it has no media type {media_type:?}"))?;
    let Some(schema) = body.get("schema") else { return Ok(()) };
    let value = match schema["type"] == "string" {
        true => json!(answer.text),
        false => serde_json::from_str(&answer.text).map_err(|error| error.to_string())?,
    };
    schemas.validate(&value, compiled[&schema.to_string()]).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_reply_that_departs_from_the_document_is_noticed() {
    let check = |status, body: Json| {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        check_reply("POST /ruletest", &Answer { status, headers, text: body.to_string() })
    };
    assert_eq!(check(200, json!({"id": "a", "port": 80})), Ok(()));
    assert!(check(201, json!({"id": "a", "port": 80})).unwrap_err().contains("no status 201"));
    let listed = Answer { status: 200, headers: HeaderMap::new(), text: String::new() };
    assert!(check_reply("GET /rules?secrets=true", &listed).unwrap_err().contains("no parameter"));
    assert!(check(200, json!({"id": "a"})).unwrap_err().contains("port"));
    assert!(check(200, json!({"id": "a", "port": "80"})).unwrap_err().contains("integer"));
    assert!(check(200, json!({"id": "a", "port": 80, "extra": 1})).unwrap_err().contains("extra"));
}

#[tokio::test(start_paused = true)]
async fn every_route_that_reads_json_replies_as_the_document_says() {
    let gateway = Gateway::start().await;
    let definitions = "
        CREATE STREAM s (n BIGINT DEFAULT 1, tags ARRAY(STRING), at STRUCT(x FLOAT)) WITH (DATASOURCE='in');
        CREATE STREAM queued () WITH (TYPE='queue', DATASOURCE='q');
        CREATE TABLE t () WITH (DATASOURCE='limits', TYPE='mqtt');
        CREATE MUTABLE STREAM m (id BIGINT) PRIMARY KEY (id);
        CREATE VIEW v AS SELECT n FROM s;
        INSERT INTO m (id) VALUES (1)";
    gateway.sql(definitions).await;
    gateway.rule("r", "SELECT s.n FROM s INNER JOIN t ON s.n = t.n", mqtt("out"), json!({"qos": 1})).await;
    gateway.rule("reader", "SELECT * FROM queued", mqtt("out"), json!({})).await;
    gateway.ok("POST /connections", json!({"id": "c", "typ": "mqtt", "props": {}})).await;
    gateway.ok("PUT /metadata/sources/mqtt/confKeys/k", json!({"qos": 1})).await;
    gateway.publish("limits", [json!({"n": 1})]).await;
    gateway.publish("in", [json!({"n": 1}), json!("no row")]).await;
    let task = gateway.ok("POST /async/data/import?partial=1", json!({"content": "{}"})).await;

    let names = [
        ("/streams/{name}/export", "/streams/s/export?format=json".to_owned()),
        ("/rules/{id}/export", "/rules/r/export?format=json".to_owned()),
        ("/sql/export", "/sql/export?format=json&sql=SELECT+*+FROM+table(s)".to_owned()),
        ("/streams/{name}", "/streams/s".to_owned()),
        ("/views/{name}", "/views/v".to_owned()),
        ("/tables/{name}/export", "/tables/m/export?format=json".to_owned()),
        ("/tables/{name}/rows", "/tables/m/rows".to_owned()),
        ("/tables/{name}", "/tables/t".to_owned()),
        ("/rules/{id}", "/rules/r".to_owned()),
        ("/queues/{name}", "/queues/q".to_owned()),
        ("/connections/{id}", "/connections/c".to_owned()),
        ("/yaml/{type}", "/yaml/mqtt".to_owned()),
        ("/task/{id}", format!("/task/{}", task["id"].as_str().unwrap())),
    ];
    let mut called = BTreeSet::new();
    for (template, operations) in CONTRACT.document["paths"].as_object().unwrap() {
        let gives_json = operations["get"]["responses"]["200"]["content"].get("application/json").is_some();
        // The tests of schemas and of scripts call those, since they need a feature.
        if gives_json && !template.starts_with("/schemas") && !template.starts_with("/udf") {
            let path = names.iter().fold(template.clone(), |path, (part, name)| path.replace(part, name));
            gateway.ok(&format!("GET {path}"), json!({"tags": ["a"]})).await;
            called.insert(template.as_str());
        }
    }
    assert!(called.contains("/rules/{id}/why") && called.len() > 30, "{called:?}");
}
