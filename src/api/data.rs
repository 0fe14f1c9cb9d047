//! `/data`: the whole catalog as one bundle, exported, or imported at once or in the background.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use brooklet_core::secrets::Secrets;
use brooklet_core::tasks;
use brooklet_engine::EngineError;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use super::ruleset::Source;
use crate::ekuiper::bundle::{self, DataBundle, ImportError, ImportScope};

const MAX_TASKS: usize = 64;
/// Each holds a document.
const MAX_OPEN_TASKS: usize = 4;

/// The parts of a bundle, such as `streams` and `rules`, each with a text for every item's name.
pub type BundleTexts = BTreeMap<String, BTreeMap<String, String>>;

/// The reply to an import that succeeded.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
struct ImportSuccess {
    /// Every part of a bundle, with no item that failed.
    #[schemars(with = "BundleTexts")]
    config_response: Json,
    /// Always empty.
    error_msg: &'static str,
}

/// An import that has begun in the background.
#[derive(Serialize, JsonSchema)]
struct ImportStarted {
    id: String,
}

/// What is remembered of imports, until the server stops.
#[derive(Default)]
pub struct Imports {
    last_failures: Mutex<DataBundle>,
    tasks: Mutex<VecDeque<Arc<Mutex<Task>>>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ImportTask")]
struct Task {
    id: String,
    status: Status,
    message: String,
    created_timestamp: i64,
    updated_timestamp: i64,
    /// Set once it is too late to cancel.
    #[serde(skip)]
    is_decided: bool,
    #[serde(skip)]
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ImportTaskStatus")]
enum Status {
    Running,
    Finish,
    Error,
    Cancel,
}

#[derive(Deserialize)]
struct Flags {
    partial: Option<String>,
    stop: Option<String>,
}

/// A flag that is mistyped must not pass for off, since an import that is not partial deletes.
fn is_on(name: &str, flag: &Option<String>) -> Reply<bool> {
    match flag.as_deref().map(str::to_lowercase).as_deref() {
        Some("1" | "true") => Ok(true),
        None | Some("0" | "false") => Ok(false),
        Some(other) => Err(ApiError::bad(format!("`{name}` must be 1 or 0, not {other:?}"))),
    }
}

impl Flags {
    fn scope(&self) -> Reply<ImportScope> {
        Ok(if is_on("partial", &self.partial)? { ImportScope::Partial } else { ImportScope::Whole })
    }

    fn diagnostics(&self) -> Reply<AppendHeaders<Option<(&'static str, &'static str)>>> {
        let warning = "`stop` has no effect: an import needs no restart";
        Ok(AppendHeaders(is_on("stop", &self.stop)?.then_some(("brooklet-warning", warning))))
    }
}

pub fn routes() -> Routes {
    let status = |State(api): State<Api>| async move { reply::json(&api.imports.last_failures.lock().texts()) };
    Routes::default()
        .read("GET /data/export", "Export everything as a bundle", export_all)
        .asking(parameters::SECRETS)
        .ok(Content::json_file::<BundleTexts>())
        .read("POST /data/export", "Export some rules, and what they need", export_some)
        .asking(parameters::SECRETS)
        .ok(Content::json_file::<BundleTexts>())
        .read("GET /v2/data/export", "Export everything as YAML", export_yaml)
        .asking(parameters::SECRETS)
        .ok(Content::FILE)
        .write("POST /data/import", "Replace everything, or with `partial=1` some things, by a bundle", import)
        .asking(parameters::BUNDLE_IMPORT)
        .ok(Content::json::<ImportSuccess>())
        .write("POST /v2/data/import", "Import a bundle in YAML", import_yaml)
        .ok(Content::TEXT)
        .read("GET /data/import/status", "What was wrong with the last import", status)
        .ok(Content::json::<BundleTexts>())
        .write("POST /async/data/import", "Import a bundle in the background", import_later)
        .asking(parameters::BUNDLE_IMPORT)
        .ok(Content::json::<ImportStarted>())
        .read("GET /async/task/{id}", "How an import in the background is going", task)
        .ok(Content::json::<Task>())
        .write("POST /async/task/{id}/cancel", "Call off an import in the background", cancel)
        .ok(Content::TEXT)
}

pub fn attachment(file: &str, text: String) -> Response {
    let disposition = format!("attachment; filename={file}");
    ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &disposition)], text).into_response()
}

async fn export_all(State(api): State<Api>, secrets: Secrets) -> Reply {
    Ok(attachment("export.json", bundle::export_bundle(&api.engine, secrets).to_json().to_string()))
}

async fn export_some(State(api): State<Api>, secrets: Secrets, JsonBody(ids): JsonBody<Vec<String>>) -> Reply {
    Ok(attachment("export.json", bundle::export_rules(&api.engine, &ids, secrets)?.to_json().to_string()))
}

async fn export_yaml(State(api): State<Api>, secrets: Secrets) -> Reply {
    Ok(attachment("export.yaml", bundle::export_bundle(&api.engine, secrets).to_yaml().map_err(EngineError::invalid)?))
}

impl Api {
    async fn import(
        &self,
        bundle: DataBundle,
        scope: ImportScope,
        goes_ahead: impl FnOnce() -> bool + Send + 'static,
    ) -> Result<(), ImportError> {
        let outcome = bundle::import_bundle(&self.engine, bundle, scope, goes_ahead).await;
        match &outcome {
            Ok(()) => *self.imports.last_failures.lock() = DataBundle::default(),
            Err(ImportError::Items(failures)) => self.imports.last_failures.lock().clone_from(failures),
            Err(ImportError::Engine(_)) => {}
        }
        outcome
    }
}

fn success() -> ImportSuccess {
    ImportSuccess { config_response: DataBundle::default().texts(), error_msg: "" }
}

async fn import(State(api): State<Api>, Query(flags): Query<Flags>, JsonBody(source): JsonBody<Source>) -> Reply {
    let scope = flags.scope()?;
    let diagnostics = flags.diagnostics()?;
    let bundle = DataBundle::from_json(&source.text(&api.engine).await?).map_err(EngineError::invalid)?;
    let spared =
        bundle::spared_tables_warning(&api.engine, &bundle, scope).and_then(|it| HeaderValue::try_from(it).ok());
    let spared = AppendHeaders(spared.map(|warning| ("brooklet-warning", warning)));
    match api.import(bundle, scope, || true).await {
        Ok(()) => Ok((diagnostics, spared, reply::json(&success())).into_response()),
        Err(ImportError::Items(failures)) => Err(ApiError::bad(failures.texts().to_string())),
        Err(ImportError::Engine(error)) => Err(error.into()),
    }
}

async fn import_yaml(State(api): State<Api>, JsonBody(source): JsonBody<Source>) -> Reply<&'static str> {
    let bundle = DataBundle::from_yaml(&source.text(&api.engine).await?).map_err(EngineError::invalid)?;
    match api.import(bundle, ImportScope::Partial, || true).await {
        Ok(()) => Ok("success"),
        Err(ImportError::Engine(error)) => Err(error.into()),
        Err(items) => Err(ApiError::bad(items.to_string())),
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Imports {
    fn begin(&self) -> Reply<Arc<Mutex<Task>>> {
        let mut tasks = self.tasks.lock();
        if tasks.iter().filter(|task| !task.lock().has_ended).count() >= MAX_OPEN_TASKS {
            return Err(ApiError::bad(format!("{MAX_OPEN_TASKS} imports are under way; wait for one to end")));
        }
        if let Some(oldest) = tasks.iter().position(|task| task.lock().has_ended).filter(|_| tasks.len() >= MAX_TASKS) {
            tasks.remove(oldest);
        }
        let task = Arc::new(Mutex::new(Task {
            id: format!("dataImport-{}", uuid::Uuid::new_v4().simple()),
            status: Status::Running,
            message: String::new(),
            created_timestamp: now(),
            updated_timestamp: now(),
            is_decided: false,
            has_ended: false,
        }));
        tasks.push_back(task.clone());
        Ok(task)
    }

    fn task(&self, id: &str) -> Reply<Arc<Mutex<Task>>> {
        let found = self.tasks.lock().iter().find(|task| task.lock().id == id).cloned();
        found.ok_or_else(|| ApiError::bad(format!("there is no task `{id}`; the last {MAX_TASKS} are remembered")))
    }
}

async fn import_later(State(api): State<Api>, Query(flags): Query<Flags>, JsonBody(source): JsonBody<Source>) -> Reply {
    let scope = flags.scope()?;
    let diagnostics = flags.diagnostics()?;
    let task = api.imports.begin()?;
    let id = task.lock().id.clone();
    let asked = task.clone();
    let goes_ahead = move || {
        let mut task = asked.lock();
        task.is_decided = true;
        task.status == Status::Running
    };
    tasks::spawn(async move {
        let outcome = async {
            let text = source.text(&api.engine).await.map_err(|error| error.to_string())?;
            let bundle = DataBundle::from_json(&text).map_err(|error| error.text())?;
            api.import(bundle, scope, goes_ahead).await.map_err(|error| error.to_string())
        };
        let outcome = outcome.await;
        let mut task = task.lock();
        task.is_decided = true;
        task.has_ended = true;
        task.updated_timestamp = now();
        match outcome {
            _ if task.status == Status::Cancel => {}
            Ok(()) => (task.status, task.message) = (Status::Finish, json!(success()).to_string()),
            Err(reason) => (task.status, task.message) = (Status::Error, reason),
        }
    });
    Ok((diagnostics, reply::json(&ImportStarted { id })).into_response())
}

async fn task(State(api): State<Api>, Path(id): Path<String>) -> Reply {
    Ok(reply::json(&*api.imports.task(&id)?.lock()))
}

async fn cancel(State(api): State<Api>, Path(id): Path<String>) -> Reply<&'static str> {
    let task = api.imports.task(&id)?;
    let mut task = task.lock();
    if task.is_decided && task.status != Status::Cancel {
        return Err(ApiError::bad(format!("it is too late to cancel `{id}`; GET /async/task/{id} says how it ended")));
    }
    task.status = Status::Cancel;
    task.updated_timestamp = now();
    Ok("cancel success")
}
