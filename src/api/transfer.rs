//! `/tables/{name}/import` and `/export`.
//!
//! Invariant: an export that stops short breaks its connection, so it cannot pass for a smaller table.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::HeaderName;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use brooklet_core::data::RowError;
use brooklet_core::settings::{Props, SettingError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Api;
use super::reply::{self, ApiError, RawBody, Reply};
use super::routes::{Content, Routes};
use super::table_rows::encode_rows;
use crate::transfer::{self, ImportEffects, ImportOptions, Imported};
use brooklet_connector::file::TableFormat;

/// About how many rows an export will have.
pub const ROWS_HEADER: &str = "brooklet-rows";
/// An export that nobody reads holds on to a thread, and to old blocks of a table on disk.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What an import would do.
#[derive(Serialize, JsonSchema)]
struct ImportPreview {
    effects: ImportEffects,
    /// The file's first rows, as the table would have them.
    #[schemars(with = "Vec<Map<String, Json>>")]
    rows: Vec<Box<RawValue>>,
    warnings: Vec<String>,
}

pub fn routes() -> Routes {
    Routes::default()
        .write(
            "POST /tables/{name}/import",
            "Write all the rows of a CSV, JSON or .xlsx file to a table, or none",
            import,
        )
        .ok(Content::json::<Imported>())
        .write("POST /tables/{name}/import/preview", "Check a file, and say what its import would do", preview)
        .ok(Content::json::<ImportPreview>())
        .read("GET /tables/{name}/export", "A table's rows as CSV, JSON or JSON Lines", export)
        .ok(Content::text("text/csv"))
        .ok(Content::json::<Vec<Map<String, Json>>>())
        .ok(Content::text("application/x-ndjson"))
}

/// Refuses a parameter that `take` leaves.
fn parameters<T>(query: Option<String>, take: impl FnOnce(&mut Props) -> Result<T, SettingError>) -> Reply<T> {
    let mut props = Props::default();
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        props.set(&name, value.into_owned().into());
    }
    let taken = take(&mut props).map_err(|error| ApiError::bad(error.to_string()))?;
    props.finish().pop().map_or(Ok(taken), |unknown| Err(ApiError::bad(unknown)))
}

async fn import(
    State(api): State<Api>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    RawBody(file): RawBody,
) -> Reply {
    let options = parameters(query, ImportOptions::take)?;
    Ok(reply::json(&transfer::import_rows(&api.engine, &name, file, options).await?))
}

async fn preview(
    State(api): State<Api>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    RawBody(file): RawBody,
) -> Reply {
    let options = parameters(query, ImportOptions::take)?;
    let found = transfer::preview_import(&api.engine, &name, file, options).await?;
    let rows = encode_rows(&found.sample)?;
    Ok(reply::json(&ImportPreview { effects: found.effects, rows, warnings: found.warnings }))
}

async fn export(State(api): State<Api>, Path(name): Path<String>, RawQuery(query): RawQuery) -> Reply {
    let format = parameters(query, TableFormat::take)?.unwrap_or(TableFormat::Csv);
    let export = transfer::export_rows(&api.engine, &name, format).await?;
    let headers = [
        (CONTENT_TYPE, format.media_type().to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.{}\"", format.extension())),
        (HeaderName::from_static(ROWS_HEADER), export.row_count().to_string()),
    ];
    let (sender, pieces) = mpsc::channel(2);
    let writing = tokio::task::spawn_blocking(move || {
        let send = |piece| Handle::current().block_on(sender.send_timeout(piece, TIMEOUT));
        let outcome = export.write(|piece| send(piece).map_err(|_| RowError::new("its reader has stopped")));
        outcome.inspect_err(|error| tracing::warn!("the export of `{name}` broke off: {error}"))
    });
    let body = futures_util::stream::try_unfold((pieces, writing), |(mut pieces, writing)| async move {
        match pieces.recv().await {
            Some(piece) => Ok(Some((piece, (pieces, writing)))),
            None => writing.await.map_err(RowError::new)?.map(|()| None),
        }
    });
    Ok((headers, Body::from_stream(body)).into_response())
}
