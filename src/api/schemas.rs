//! `/schemas`: the `.proto` files that the protobuf format reads.

use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use brooklet_engine::OnConflict;
use schemars::JsonSchema;
use serde::Serialize;

use super::Api;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::ekuiper::schemas::{self, SchemaDescription, SchemaRequest, check_schema_type};
use crate::rule_files::read_text_from;

type Named = Path<(String, String)>;

/// A schema that was stored from a form's file.
#[derive(Serialize, JsonSchema)]
struct SchemaUploaded {
    name: String,
    r#type: String,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /schemas/{type}", "List the schemas", list)
        .ok(Content::json::<Vec<String>>())
        .write("POST /schemas/{type}", "Store a new schema", create)
        .replying(StatusCode::CREATED, Content::TEXT)
        .read("GET /schemas/{type}/{name}", "Show a schema", show)
        .ok(Content::json::<SchemaDescription>())
        .write("PUT /schemas/{type}/{name}", "Store or replace a schema", replace)
        .ok(Content::TEXT)
        .write("DELETE /schemas/{type}/{name}", "Drop a schema", delete)
        .ok(Content::TEXT)
        .write("PUT /schemas/{type}/{name}/upload", "Store or replace a schema from a form's file", upload)
        .ok(Content::json::<SchemaUploaded>())
        .replying(StatusCode::CREATED, Content::json::<SchemaUploaded>())
}

async fn list(State(api): State<Api>, Path(kind): Path<String>) -> Reply {
    check_schema_type(&kind)?;
    Ok(reply::json(&Vec::from_iter(api.engine.catalog().schemas().iter().map(|(name, _)| name))))
}

async fn create(State(api): State<Api>, Path(kind): Path<String>, JsonBody(request): JsonBody<SchemaRequest>) -> Reply {
    check_schema_type(&kind)?;
    let done = format!("{kind} schema {} is created", request.name.as_deref().unwrap_or_default());
    schemas::put_schema(&api.engine, request, OnConflict::Refuse).await?;
    Ok((StatusCode::CREATED, done).into_response())
}

async fn show(State(api): State<Api>, Path((kind, name)): Named) -> Reply {
    check_schema_type(&kind)?;
    Ok(reply::json(&schemas::show_schema(&api.engine, &name)?))
}

async fn replace(
    State(api): State<Api>,
    Path((kind, name)): Named,
    JsonBody(mut request): JsonBody<SchemaRequest>,
) -> Reply<String> {
    check_schema_type(&kind)?;
    if *request.name.get_or_insert_with(|| name.clone()) != name {
        return Err(ApiError::bad(format!("the body's `name` must be {name:?}, as in the path, or be left out")));
    }
    schemas::put_schema(&api.engine, request, OnConflict::Replace).await?;
    Ok(format!("{kind} schema {name} is updated"))
}

async fn delete(State(api): State<Api>, Path((kind, name)): Named) -> Reply<String> {
    check_schema_type(&kind)?;
    schemas::drop_schema(&api.engine, name.clone()).await?;
    Ok(format!("{kind} schema {name} is deleted"))
}

async fn upload(State(api): State<Api>, Path((kind, name)): Named, mut http: Request) -> Reply<Response> {
    check_schema_type(&kind)?;
    DefaultBodyLimit::max(api.engine.limits().document_bytes).apply(&mut http);
    let mut form = Multipart::from_request(http, &api).await.map_err(|_| {
        ApiError::bad("the body must be multipart/form-data, with the schema as `file`".to_owned())
            .with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE)
    })?;
    let unreadable = |error: axum::extract::multipart::MultipartError| {
        ApiError::bad(format!(
            "the form cannot be read ({}); it may hold up to `limits.document_bytes`",
            error.body_text()
        ))
    };
    let mut request = SchemaRequest { name: Some(name.clone()), ..SchemaRequest::default() };
    while let Some(part) = form.next_field().await.map_err(unreadable)? {
        let member = match part.name() {
            Some("file") => &mut request.content,
            Some("version") => &mut request.version,
            _ => continue,
        };
        let bytes = part.bytes().await.map_err(unreadable)?;
        if bytes.starts_with(b"PK\x03\x04") {
            return Err(ApiError::bad(
                "a zip is not supported; store each .proto file as a schema of its own".to_owned(),
            ));
        }
        let text = read_text_from(&*bytes, bytes.len())
            .map_err(|reason| ApiError::bad(format!("the schema cannot be read: {reason}")))?;
        if member.replace(text).is_some() {
            return Err(ApiError::bad("the form may have `file` and `version` only once each".to_owned()));
        }
    }
    if request.content.is_none() {
        return Err(ApiError::bad("the form needs the schema as its part `file`".to_owned()));
    }
    let status = if schemas::put_schema(&api.engine, request, OnConflict::Replace).await? {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    let location = [(LOCATION, format!("/schemas/{kind}/{name}"))];
    Ok((status, location, reply::json(&SchemaUploaded { name, r#type: kind })).into_response())
}
