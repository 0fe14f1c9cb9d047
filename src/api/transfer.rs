//! `/tables/{name}/import`, and the exports of tables and of history.
//!
//! Invariant: an export that stops short breaks its connection, so it cannot pass for a smaller table.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::HeaderName;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use brooklet_broker::access::Caller;
use brooklet_core::data::RowError;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use brooklet_engine::past::Period;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, RawBody, Reply};
use super::routes::{Content, Routes};
use super::sql::{guard_query, guard_results};
use super::table_rows::encode_rows;
use crate::transfer::{self, ImportEffects, ImportOptions, Imported, Subject};
use crate::watch::{TypedTime, period_of};
use brooklet_connector::file::TableFormat;

/// About how many rows an export will have.
pub const ROWS_HEADER: &str = "brooklet-rows";
/// What an export of history lacks: one sentence on each line, encoded as a value in a URL's query is.
pub const WARNINGS_HEADER: &str = "brooklet-warnings";
const MAX_WARNINGS: usize = 12;
const MAX_WARNING_CHARS: usize = 400;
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
        .asking(parameters::FILE_FORMAT)
        .asking(parameters::TABLE_IMPORT)
        .ok(Content::json::<Imported>())
        .write("POST /tables/{name}/import/preview", "Check a file, and say what its import would do", preview)
        .asking(parameters::FILE_FORMAT)
        .asking(parameters::TABLE_IMPORT)
        .ok(Content::json::<ImportPreview>())
        .merge(files(Routes::default().read(
            "GET /tables/{name}/export",
            "A table's rows as CSV, JSON or JSON Lines",
            export,
        )))
        .merge(files(Routes::default().read(
            "GET /streams/{name}/export",
            "A stream's history as a file, within `since` and `until`",
            export,
        )))
        .merge(files(Routes::default().read(
            "GET /rules/{id}/export",
            "A rule's past results as a file, within `since` and `until`",
            export_results,
        )))
        .merge(files(
            Routes::default()
                .read("GET /sql/export", "The answer of the query `sql` over history, as a file", export_answer)
                .asking(parameters::SQL),
        ))
}

/// Says that the last route answers with a file in any of the formats, and takes a period.
fn files(routes: Routes) -> Routes {
    routes
        .asking(parameters::FILE_FORMAT)
        .asking(parameters::PERIOD)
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

/// The parameters of an export.
struct ExportOptions {
    format: TableFormat,
    period: Period,
    /// The query, for the route that takes one.
    sql: Option<String>,
}

impl ExportOptions {
    fn read(api: &Api, query: Option<String>, takes_sql: bool) -> Reply<Self> {
        let (format, [since, until], sql) = parameters(query, |props| {
            let times = [props.take("since")?, props.take("until")?].map(|time| time.map(TypedTime::Text));
            let sql = takes_sql.then(|| props.require("sql")).transpose()?;
            Ok((TableFormat::take(props)?.unwrap_or(TableFormat::Csv), times, sql))
        })?;
        Ok(Self { format, period: period_of(&api.engine, since.as_ref(), until.as_ref())?, sql })
    }
}

/// A name that is a stream's, or `results('rule')`, gives history. So a client need not know what it names.
async fn export(State(api): State<Api>, caller: Caller, Path(name): Path<String>, RawQuery(query): RawQuery) -> Reply {
    let options = ExportOptions::read(&api, query, false)?;
    if let Some(subject) = Subject::named(&api.engine, &name) {
        return export_history(&api, &caller, &subject, options).await;
    }
    let export = transfer::export_rows(&api.engine, &name, options.format).await?;
    if !options.period.is_open() {
        let remedy = "so `since` and `until` do not apply; leave them out";
        return Err(ApiError::bad(format!("`{name}` is a table, which has only the rows that it holds now, {remedy}")));
    }
    Ok(download(name, options.format, export.row_count(), |send| export.write(send)))
}

async fn export_results(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Reply {
    export_history(&api, &caller, &Subject::Results(id), ExportOptions::read(&api, query, false)?).await
}

async fn export_answer(State(api): State<Api>, caller: Caller, RawQuery(query): RawQuery) -> Reply {
    let mut options = ExportOptions::read(&api, query, true)?;
    let sql = options.sql.take().unwrap_or_default();
    export_history(&api, &caller, &Subject::Query(sql), options).await
}

async fn export_history(api: &Api, caller: &Caller, subject: &Subject, options: ExportOptions) -> Reply {
    match subject {
        Subject::Stream(name) => guard_results(api, caller, vec![name.as_str().into()])?,
        Subject::Results(rule) => guard_results(api, caller, vec![brooklet_sql::results_name(rule)])?,
        Subject::Query(text) => guard_query(api, caller, text)?,
    }
    let mut export = transfer::export_history(&api.engine, subject, options.period, options.format).await?;
    let name = match subject {
        Subject::Stream(name) | Subject::Results(name) => name.clone(),
        Subject::Query(_) => "answer".to_owned(),
    };
    let warnings = std::mem::take(&mut export.warnings);
    let shortened = |warning: &String| warning.chars().take(MAX_WARNING_CHARS).collect::<String>();
    let warnings: Vec<_> = warnings.iter().take(MAX_WARNINGS).map(shortened).collect();
    let encoded: String = form_urlencoded::byte_serialize(warnings.join("\n").as_bytes()).collect();
    let headers = (!warnings.is_empty()).then(|| [(HeaderName::from_static(WARNINGS_HEADER), encoded)]);
    Ok((headers, download(name, options.format, export.row_count, |send| export.write(send))).into_response())
}

/// Sends the file that `write` makes on a thread of its own.
fn download(
    name: String,
    format: TableFormat,
    rows: usize,
    write: impl FnOnce(&mut dyn FnMut(Vec<u8>) -> Result<(), RowError>) -> Result<(), RowError> + Send + 'static,
) -> Response {
    let headers = [
        (CONTENT_TYPE, format.media_type().to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.{}\"", format.extension())),
        (HeaderName::from_static(ROWS_HEADER), rows.to_string()),
    ];
    let (sender, pieces) = mpsc::channel(2);
    let writing = tasks::spawn_blocking(move || {
        let send = |piece| Handle::current().block_on(sender.send_timeout(piece, TIMEOUT));
        let outcome = write(&mut |piece| send(piece).map_err(|_| RowError::new("its reader has stopped")));
        outcome.inspect_err(|error| tracing::warn!("the export of `{name}` broke off: {error}"))
    });
    let body = futures_util::stream::try_unfold((pieces, writing), |(mut pieces, writing)| async move {
        match pieces.recv().await {
            Some(piece) => Ok(Some((piece, (pieces, writing)))),
            None => writing.await.map_err(RowError::new)?.map(|()| None),
        }
    });
    (headers, Body::from_stream(body)).into_response()
}
