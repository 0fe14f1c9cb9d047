//! Makes the OpenAPI document from the table of routes. `UPDATE_EXPECT=1 cargo test --lib openapi` saves it.
//!
//! A reply's schema comes from the struct that is sent, and its descriptions from that struct's doc comments.

use axum::http::{Method, StatusCode};
use expect_test::expect_file;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};

use crate::api::parameters::{Parameter, ParameterType};
use crate::api::reply::ErrorBody;
use crate::api::routes::{Access, Content, Route};
use crate::api::{TICKET_HEADER, routes};

/// How deep in the document an operation or a named schema lies.
const ITEM_DEPTH: usize = 3;

#[test]
fn the_saved_document_is_current() {
    expect_file!["document.json"].assert_eq(&(lay_out(&document(), 0) + "\n"));
}

/// Writes each operation and each schema on one line, which takes half the room of pretty JSON.
fn lay_out(value: &Json, depth: usize) -> String {
    let Some(members) = value.as_object().filter(|_| depth < ITEM_DEPTH) else { return value.to_string() };
    let indent = "  ".repeat(depth);
    let line = |(name, member): (&String, &Json)| format!("{indent}  {}: {}", json!(name), lay_out(member, depth + 1));
    let lines: Vec<_> = members.iter().map(line).collect();
    format!("{{\n{}\n{indent}}}", lines.join(",\n"))
}

pub fn document() -> Json {
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for route in routes().table {
        paths[route.path.replace("{*", "{")][route.method.as_str().to_lowercase()] = operation(&route, &mut schemas);
    }
    let error = schemas.subschema_for::<ErrorBody<'_>>();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Brooklet", "description": env!("CARGO_PKG_DESCRIPTION"), "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "An API token or a JWT, if the server asks for one"},
                "ticket": {"type": "apiKey", "in": "header", "name": TICKET_HEADER, "description": "Made by `brooklet backup`"},
            },
            "responses": {
                "refused": {"description": "The cause and the remedy", "content": {"text/plain": {"schema": error}}},
            },
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Json {
    let parts = || route.path.split('/').filter(|part| !part.is_empty());
    let names = parts().filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name: &str| json!({"name": name.trim_start_matches('*'), "in": "path", "required": true, "schema": {"type": "string"}});
    let words = route.path.replace('{', "by_").replace(['}', '*'], "").replace(['/', '.', '-'], "_");
    let mut operation = json!({
        "operationId": route.method.as_str().to_lowercase() + &words,
        "summary": route.summary,
        "tags": [parts().find(|part| *part != "v2").unwrap_or("server")],
        "parameters": names.map(parameter).chain(route.parameters.iter().map(query_parameter)).collect::<Json>(),
        "security": match route.access {
            Access::Open => json!([]),
            Access::Ticket => json!([{"ticket": []}]),
            Access::Read => json!([{"token": []}]),
            Access::Write => json!([{"token": ["admin"]}]),
        },
        "responses": responses(route, schemas),
    });
    if let Some(example) = route.example.and_then(|text| serde_json::from_str::<Json>(text).ok()) {
        let content = json!({"application/json": {"schema": schema_of(&example), "example": example}});
        operation["requestBody"] = json!({"required": true, "content": content});
    } else if [Method::POST, Method::PUT, Method::PATCH].contains(&route.method) {
        operation["requestBody"] = json!({"content": {"application/json": {}}});
    }
    operation
}

fn query_parameter(parameter: &Parameter) -> Json {
    let schema = match parameter.value_type {
        ParameterType::Text => json!({"type": "string"}),
        ParameterType::Flag => json!({"type": "boolean"}),
        ParameterType::Count => json!({"type": "integer", "minimum": 0}),
        ParameterType::Choice(words) => json!({"type": "string", "enum": words}),
    };
    json!({
        "name": parameter.name,
        "in": "query",
        "description": parameter.doc,
        "required": parameter.is_required,
        "schema": schema,
    })
}

fn responses(route: &Route, schemas: &mut SchemaGenerator) -> Json {
    let mut replies = route.replies.clone();
    if replies.is_empty() {
        replies.push((StatusCode::OK, Content::EMPTY));
    }
    if matches!(route.access, Access::Read | Access::Write) {
        replies.push((StatusCode::UNAUTHORIZED, Content::TEXT));
    }
    let mut responses = json!({"default": {"$ref": "#/components/responses/refused"}});
    for (status, content) in replies {
        let response = &mut responses[status.as_str()];
        response["description"] = json!(match status {
            StatusCode::UNAUTHORIZED => "The credentials are missing or wrong",
            _ => status.canonical_reason().unwrap_or_default(),
        });
        if let Some(media_type) = content.media_type {
            response["content"][media_type] = match content.schema {
                Some(schema) => json!({"schema": schema(schemas)}),
                None => json!({}),
            };
        }
    }
    responses
}

/// The schema of a request's body, as far as an example shows it.
fn schema_of(example: &Json) -> Json {
    match example {
        Json::Object(members) => {
            let properties: Json = members.iter().map(|(name, value)| (name.clone(), schema_of(value))).collect();
            json!({"type": "object", "properties": properties})
        }
        Json::Array(items) => json!({"type": "array", "items": items.first().map_or(json!({}), schema_of)}),
        Json::String(_) => json!({"type": "string"}),
        Json::Number(_) => json!({"type": "number"}),
        Json::Bool(_) => json!({"type": "boolean"}),
        Json::Null => json!({}),
    }
}
