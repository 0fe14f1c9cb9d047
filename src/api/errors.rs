//! A rule's errors, and what it has set aside: to list, export, send again or drop.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use brooklet_connector::delivery::{TimedMessage, UNKNOWN_ARRIVAL};
use brooklet_core::data::{Row, Text, Timestamp};
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::tasks;
use brooklet_engine::set_aside::{
    self, Dropped, OrphanedBacklog, Retried, Selection, SetAsideItem, SetAsideKind, SetAsideTotals, message_as_row,
};
use brooklet_engine::{Engine, EngineError, blocking};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};
use crate::ekuiper::status::{self, RuleErrors};

const JSON_LINES: &str = "application/x-ndjson";
const LISTED_ENTRIES: usize = 100;
/// An export that nobody reads holds a thread.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(60);

/// The query of each route. A misspelt name is refused, since without it a drop would take everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    id: Option<u64>,
    kind: Option<SetAsideKind>,
    backlog: Option<Text>,
    after: Option<u64>,
    to: Option<usize>,
}

/// A rule's latest errors, and what it has set aside.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ErrorReport {
    #[serde(flatten)]
    errors: RuleErrors,
    set_aside: SetAsideList,
}

/// What a rule has set aside.
#[derive(Serialize, JsonSchema)]
struct SetAsideList {
    #[serde(flatten)]
    totals: SetAsideTotals,
    /// Up to 100, oldest first. `?after=ID` gives the next.
    entries: Vec<SetAsideRecord>,
    /// Whether further entries follow these.
    more: bool,
    backlogs: Vec<OrphanedBacklog>,
}

/// One message or row that was set aside.
#[derive(Serialize, JsonSchema)]
struct SetAsideRecord {
    id: u64,
    kind: SetAsideKind,
    time: Timestamp,
    stage: Text,
    reason: String,
    /// The whole row. For a message in a format, its `payload`, and its `destination` where that is a template.
    row: Json,
    /// The backlog of the action that it was for.
    #[serde(skip_serializing_if = "Option::is_none")]
    backlog: Option<Text>,
    /// Whether it can be sent again.
    retryable: bool,
}

/// One message of an orphaned backlog, in an export.
#[derive(Serialize)]
struct OrphanedRecord<'a> {
    kind: &'static str,
    /// When its input arrived.
    time: Option<Timestamp>,
    row: Json,
    backlog: &'a str,
}

pub fn routes() -> Routes {
    let all = |State(api): State<Api>| async move { reply::json(&api.engine.set_aside().rules()) };
    Routes::default()
        .read("GET /errors", "How much each rule has set aside, with the rules that are gone", all)
        .ok(Content::json::<BTreeMap<String, SetAsideTotals>>())
        .read("GET /rules/{id}/errors", "A rule's recent errors, and what it has set aside", list)
        .asking(parameters::SET_ASIDE)
        .asking(parameters::AFTER)
        .ok(Content::json::<ErrorReport>())
        .read("GET /rules/{id}/errors/export", "All that a rule has set aside, as JSON Lines", export)
        .asking(parameters::SET_ASIDE)
        .ok(Content::text(JSON_LINES))
        .write(
            "DELETE /rules/{id}/errors",
            "Delete what a rule has set aside, or one `id`, `kind` or `backlog`",
            drop_all,
        )
        .asking(parameters::SET_ASIDE)
        .ok(Content::json::<Dropped>())
        .write(
            "POST /rules/{id}/retry",
            "Send again what a rule has set aside, or one `id`, `kind` or `backlog`",
            retry,
        )
        .asking(parameters::SET_ASIDE)
        .asking(parameters::RETRY_TO)
        .ok(Content::json::<Retried>())
}

impl FromRequestParts<Api> for Parameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _api: &Api) -> Reply<Self> {
        Query::<Self>::try_from_uri(&parts.uri).map(|query| query.0).map_err(|error| ApiError::bad(error.body_text()))
    }
}

impl Parameters {
    fn selection(&self) -> Reply<Selection> {
        match (self.id, self.kind, &self.backlog) {
            (None, None, None) => Ok(Selection::All),
            (Some(id), None, None) => Ok(Selection::Entry(id)),
            (None, Some(kind), None) => Ok(Selection::Kind(kind)),
            (None, None, Some(backlog)) => Ok(Selection::Backlog(backlog.clone())),
            _ => Err(ApiError::bad("give only one of `id`, `kind` and `backlog`".to_owned())),
        }
    }

    /// For a route that would otherwise take more than was meant.
    fn selection_without_after(&self) -> Reply<Selection> {
        match self.after {
            Some(_) => {
                Err(ApiError::bad("`after` is only for listing; select by `id`, `kind` or `backlog`".to_owned()))
            }
            None => self.selection(),
        }
    }
}

fn row_json(row: &Row, secrets: &KnownSecrets) -> Json {
    let mut row = json!(row.view().visible().view().to_json());
    secrets.remove_from_row(&mut row);
    row
}

impl SetAsideRecord {
    fn of(SetAsideItem { id, kind, entry }: SetAsideItem, secrets: &KnownSecrets) -> Self {
        let retryable = !matches!(entry.content, set_aside::Content::Row(_));
        let (row, backlog) = match entry.content {
            set_aside::Content::Message { backlog, message } => {
                (message_as_row(message.get().encoded, message.holds_row, secrets), Some(backlog))
            }
            set_aside::Content::Result { backlog, row } => (row, Some(backlog)),
            set_aside::Content::Input { event, .. } => (event.row, None),
            set_aside::Content::Row(row) => (row, None),
        };
        let reason = secrets.redact(&entry.reason);
        Self {
            id,
            kind,
            time: entry.time,
            stage: entry.stage,
            reason,
            row: row_json(&row, secrets),
            backlog,
            retryable,
        }
    }
}

async fn list(State(api): State<Api>, Path(id): Path<String>, parameters: Parameters) -> Reply {
    let engine = api.engine;
    let selection = parameters.selection()?;
    engine.check_set_aside(&id, &selection).await?;
    let errors = match status::rule_errors(&engine, &id) {
        Err(EngineError::NotFound(_)) => RuleErrors { recent: Vec::new(), total: 0 },
        errors => errors?,
    };
    let totals = engine.set_aside().totals(&id);
    let backlogs = engine.set_aside().orphaned_backlogs(&id);
    let mut pages = engine.set_aside().pages(&id, selection, parameters.after.unwrap_or(0));
    let listing = blocking(move || -> Result<(Vec<SetAsideItem>, bool), EngineError> {
        let mut filled_pages = std::iter::from_fn(|| pages.next_page().transpose()).filter(has_news);
        let items = filled_pages.next().transpose()?.unwrap_or_default();
        let more = items.len() > LISTED_ENTRIES || filled_pages.next().is_some();
        Ok((items, more))
    });
    let (items, more) = listing.await?;
    let items = items.into_iter().take(LISTED_ENTRIES);
    let entries = items.map(|item| SetAsideRecord::of(item, engine.secrets())).collect();
    Ok(reply::json(&ErrorReport { errors, set_aside: SetAsideList { totals, entries, more, backlogs } }))
}

fn has_news<E>(page: &Result<Vec<SetAsideItem>, E>) -> bool {
    !page.as_ref().is_ok_and(Vec::is_empty)
}

async fn retry(State(api): State<Api>, Path(id): Path<String>, parameters: Parameters) -> Reply {
    Ok(reply::json(&api.engine.retry(&id, parameters.selection_without_after()?, parameters.to).await?))
}

async fn drop_all(State(api): State<Api>, Path(id): Path<String>, parameters: Parameters) -> Reply {
    Ok(reply::json(&api.engine.drop_set_aside(&id, parameters.selection_without_after()?).await?))
}

/// A failure half-way breaks the reply off, so that its reader does not take it for the whole.
async fn export(State(api): State<Api>, Path(id): Path<String>, parameters: Parameters) -> Reply {
    let selection = parameters.selection_without_after()?;
    api.engine.check_set_aside(&id, &selection).await?;
    let (lines, receiver) = mpsc::channel(16);
    let work = tasks::spawn(write_all(api.engine, id, selection, Lines { lines, runtime: Handle::current() }));
    let body = futures_util::stream::unfold(Some((receiver, work)), async |state| {
        let (mut receiver, work) = state?;
        match receiver.recv().await {
            Some(line) => Some((Ok(line), Some((receiver, work)))),
            None => match work.await {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some((Err(io::Error::other(error.to_string())), None)),
                Err(panic) => Some((Err(panic.into()), None)),
            },
        }
    });
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(body)).into_response())
}

/// The way from a thread that reads the disk to the body of an export.
#[derive(Clone)]
struct Lines {
    lines: mpsc::Sender<String>,
    runtime: Handle,
}

impl Lines {
    /// It blocks.
    fn send(&self, record: &impl Serialize) -> Result<(), EngineError> {
        let line = serde_json::to_string(record).map_err(EngineError::invalid)? + "\n";
        self.runtime.block_on(self.lines.send_timeout(line, EXPORT_TIMEOUT)).map_err(EngineError::invalid)
    }
}

async fn write_all(engine: Engine, rule: String, selection: Selection, lines: Lines) -> Result<(), EngineError> {
    let mut pages = engine.set_aside().pages(&rule, selection.clone(), 0);
    let secrets = engine.secrets().clone();
    let entry_lines = lines.clone();
    blocking(move || -> Result<(), EngineError> {
        while let Some(page) = pages.next_page()? {
            page.into_iter().try_for_each(|item| entry_lines.send(&SetAsideRecord::of(item, &secrets)))?;
        }
        Ok(())
    })
    .await?;

    let secrets = engine.secrets().clone();
    let write = move |backlog: &OrphanedBacklog, message: TimedMessage<'_>| {
        let row = row_json(&message_as_row(message.encoded, backlog.holds_rows, &secrets), &secrets);
        let time = Some(message.arrival).filter(|&time| time != UNKNOWN_ARRIVAL);
        lines.send(&OrphanedRecord { kind: "orphaned", time, row, backlog: &backlog.name })
    };
    engine.visit_orphaned(&rule, &selection, write).await
}
