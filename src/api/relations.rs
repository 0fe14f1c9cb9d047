//! `/streams` and `/tables`, which differ only in their words.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use brooklet_core::data::Text;
use brooklet_engine::past::Answer;
use brooklet_engine::{Declaration, Engine, IfInUse, Outcome, PutRelation};
use brooklet_plan::{ColumnSchema, Relation, RelationDescription, RelationKind};
use brooklet_sql::Object;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use super::rules::diagnostics;
use super::sql::SqlBody;
use crate::ekuiper::status;

#[derive(Deserialize)]
pub(super) struct Parameters {
    kind: Option<String>,
    force: Option<String>,
}

/// One stream or table in a list.
#[derive(Serialize, JsonSchema)]
struct RelationSummary {
    format: Text,
    name: Text,
    /// Its connector.
    r#type: Text,
}

pub fn routes(object: Object) -> Routes {
    let word = object.title().to_lowercase();
    let one = format!("/{word}s/{{name}}");
    let summary = |it: &Relation| RelationSummary {
        format: it.options.format.clone(),
        name: it.name.clone(),
        r#type: it.options.source_type.clone(),
    };
    let names = move |api, query| list(api, query, object, |it| it.name.clone());
    let summaries = move |api, query| list(api, query, object, summary);
    let definition = move |api, name| describe(api, name, object, |_, it| it.description());
    let columns = move |api, name| describe(api, name, object, status::relation_schema);
    let delete = move |api, name, query| delete(api, name, query, object);
    let example = match object {
        Object::Stream => r#"{"sql": "CREATE STREAM readings () WITH (DATASOURCE='plant/+')"}"#,
        _ => r#"{"sql": "CREATE TABLE devices () WITH (TYPE='memory', KEY='id')"}"#,
    };
    let filters = if object == Object::Table { parameters::TABLE_KIND } else { &[] };
    Routes::default()
        .read(&format!("GET /{word}s"), &format!("List the {word}s"), names)
        .asking(filters)
        .ok(Content::json::<Vec<Text>>())
        .write(&format!("POST /{word}s"), &format!("Create a {word}"), run)
        .replying(StatusCode::CREATED, Content::TEXT)
        .taking(example)
        .read(&format!("GET /{word}details"), &format!("List the {word}s, with their types"), summaries)
        .asking(filters)
        .ok(Content::json::<Vec<RelationSummary>>())
        .read(&format!("GET {one}"), &format!("A {word}'s definition"), definition)
        .ok(Content::json::<RelationDescription>())
        .write(&format!("PUT {one}"), &format!("Replace a {word}"), replace)
        .ok(Content::TEXT)
        .taking(example)
        .write(&format!("DELETE {one}"), &format!("Drop a {word}"), delete)
        .asking(parameters::FORCE)
        .ok(Content::TEXT)
        .read(&format!("GET {one}/schema"), &format!("A {word}'s columns"), columns)
        .ok(Content::json::<Option<BTreeMap<String, Option<ColumnSchema>>>>())
}

async fn list<T: Serialize>(
    State(api): State<Api>,
    Query(parameters): Query<Parameters>,
    object: Object,
    show: fn(&Relation) -> T,
) -> Reply {
    let kind = match parameters.kind.as_deref().filter(|kind| object == Object::Table && !kind.is_empty()) {
        None => None,
        Some("scan") => Some(RelationKind::ScanTable),
        Some("lookup") => Some(RelationKind::LookupTable),
        Some(other) => return Err(ApiError::bad(format!("`kind` must be scan or lookup, not {other:?}"))),
    };
    let relations = api.engine.catalog().declarations(object).into_iter().map(|Declaration { relation, .. }| relation);
    let shown = relations.filter(|relation| kind.is_none_or(|kind| kind == relation.kind)).map(|it| show(&it));
    Ok(reply::json(&shown.collect::<Vec<_>>()))
}

pub(super) async fn run(State(api): State<Api>, JsonBody(SqlBody { sql }): JsonBody<SqlBody>) -> Reply {
    let lines = |outcome| match outcome {
        Outcome::Message(message) => vec![message],
        Outcome::Changed(rows) => vec![format!("{rows} rows are changed.")],
        Outcome::Rows(rows) | Outcome::History(Answer { rows, .. }) => rows
            .iter()
            .map(|row| row.view().iter().map(|(_, value)| value.to_string()).collect::<Vec<_>>().join("\t"))
            .collect(),
    };
    let outcomes = api.engine.execute(&sql).await.map_err(ApiError::statement)?;
    Ok((StatusCode::CREATED, outcomes.into_iter().flat_map(lines).collect::<Vec<_>>().join("\n")).into_response())
}

async fn describe<T: Serialize>(
    State(api): State<Api>,
    Path(name): Path<String>,
    object: Object,
    show: fn(&Engine, &Relation) -> T,
) -> Reply {
    let declaration =
        api.engine.catalog().declared(&name, Some(object)).map(|it| it.declaration).map_err(ApiError::statement)?;
    Ok(reply::json(&show(&api.engine, &declaration.shown_relation())))
}

pub(super) async fn replace(
    State(api): State<Api>,
    Path(name): Path<String>,
    JsonBody(body): JsonBody<SqlBody>,
) -> Reply {
    let PutRelation { object, warnings } =
        api.engine.put_relation(&name, &body.sql).await.map_err(ApiError::statement)?;
    Ok((diagnostics(&warnings), format!("{} {name} is replaced.", object.title())).into_response())
}

pub(super) async fn delete(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(parameters): Query<Parameters>,
    object: Object,
) -> Reply<String> {
    let is_forced = parameters.force.is_some_and(|force| force == "1" || force.eq_ignore_ascii_case("true"));
    let if_in_use = if is_forced { IfInUse::Drop } else { IfInUse::Refuse };
    api.engine.drop_relation(&name, object, if_in_use).await?;
    Ok(format!("{} {name} is dropped.", object.title()))
}
