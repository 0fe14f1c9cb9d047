//! `/tables/{name}/rows`: a page of a table's rows, and changes to one of them.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use brooklet_broker::access::Caller;
use brooklet_codec::json::{parse_value, quote_long_decimals};
use brooklet_core::data::{Row, Value};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::Api;
use super::events::ColumnOrder;
use super::parameters;
use super::reply::{self, ApiError, Reply, TextBody};
use super::routes::{Content, Routes};
use super::sql::guard_environment;
use crate::table_rows::{self, PageQuery, PageRequest};

/// Some of the rows that match a search.
#[derive(Serialize, JsonSchema)]
struct RowPage {
    #[schemars(with = "Vec<Map<String, Json>>")]
    rows: Vec<Box<RawValue>>,
    /// How many rows match.
    total: usize,
}

/// What came of a change to one row.
#[derive(Serialize, JsonSchema)]
struct RowChange {
    /// 0 if no row has the key, or the stored row has a higher version.
    changed: usize,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /tables/{name}/rows", "A page of the rows that match a search", page)
        .asking(parameters::ROW_PAGE)
        .ok(Content::json::<RowPage>())
        .write("POST /tables/{name}/rows", "Add a row, unless one has its key", add)
        .ok(Content::json::<RowChange>())
        .taking(r#"{"id": "d1", "site": "hall-a"}"#)
        .write("PATCH /tables/{name}/rows", "Set some columns of the row that has this key", update)
        .ok(Content::json::<RowChange>())
        .taking(r#"{"id": "d1", "site": "yard"}"#)
        .write("DELETE /tables/{name}/rows", "Delete the row that has this key", delete)
        .ok(Content::json::<RowChange>())
        .taking(r#"{"id": "d1"}"#)
}

async fn page(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    request: Result<Query<PageRequest>, QueryRejection>,
) -> Reply {
    let Query(request) = request.map_err(|error| ApiError::bad(error.body_text()))?;
    let query = PageQuery::new(&api.engine, &name, &request)?;
    guard_environment(&caller, &query.select)?;
    let page = query.run(&api.engine).await?;
    Ok(reply::json(&RowPage { rows: encode_rows(&page.rows)?, total: page.total }))
}

async fn add(State(api): State<Api>, Path(name): Path<String>, TextBody(body): TextBody) -> Reply {
    if table_rows::add_row(&api.engine, &name, &row_in(&body, &name, &api)?).await? {
        return Ok(reply::json(&RowChange { changed: 1 }));
    }
    let refusal = ApiError::bad("a row has that key already; edit that row, or choose another key".to_owned());
    Err(refusal.with_status(StatusCode::CONFLICT))
}

async fn update(State(api): State<Api>, Path(name): Path<String>, TextBody(body): TextBody) -> Reply {
    let changed = table_rows::update_row(&api.engine, &name, &row_in(&body, &name, &api)?).await?;
    Ok(reply::json(&RowChange { changed }))
}

async fn delete(State(api): State<Api>, Path(name): Path<String>, TextBody(body): TextBody) -> Reply {
    let changed = table_rows::delete_row(&api.engine, &name, &row_in(&body, &name, &api)?).await?;
    Ok(reply::json(&RowChange { changed }))
}

fn row_in(body: &str, table: &str, api: &Api) -> Reply<Row> {
    let relation = api.engine.catalog().followed(table)?.declaration.relation;
    let json = quote_long_decimals(body.as_bytes(), &relation.schema);
    match parse_value(&String::from_utf8_lossy(&json), api.engine.limits()) {
        Ok(Value::Object(row)) => Ok(row.view().to_row()),
        Ok(other) => Err(ApiError::bad(format!("the body must be a row as a JSON object, not {}", other.describe()))),
        Err(error) => Err(ApiError::bad(format!("the body must be a row as a JSON object: {error}"))),
    }
}

/// With their columns in the table's order.
pub fn encode_rows(rows: &[Row]) -> Reply<Vec<Box<RawValue>>> {
    let encoded: Result<Vec<_>, _> = rows.iter().map(|row| ColumnOrder::AsSelected.encode(row)).collect();
    encoded.map_err(|error| ApiError::bad(error.to_string()))
}
