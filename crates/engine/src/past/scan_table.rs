//! Reads a scan table, such as a file, for a query that no rule runs.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{BoxFuture, Outlet, SourceError};
use brooklet_core::data::Batch;
use brooklet_plan::{Catalog, Relation};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::{EngineError, Result};
use crate::planner::Planner;
use crate::planner::connectors::SourceKind;

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Keeps what a source sends until that has caught up.
struct Collector {
    loaded: Mutex<Loaded>,
    max_bytes: usize,
    done: CancellationToken,
}

#[derive(Default)]
struct Loaded {
    batches: Vec<Batch>,
    bytes: usize,
    failure: Option<SourceError>,
}

/// The rows that the table has now. One whose rows come unasked has none but those that each rule keeps, and is refused.
pub async fn load_scan_table(planner: &Planner, table: &Relation) -> Result<Vec<Batch>> {
    let name = &table.name;
    let visitor = planner.as_visitor(table);
    let (plan, _) =
        planner.source(visitor.as_ref().unwrap_or(table), &planner.schemas()).map_err(EngineError::statement)?;
    let source = match plan.kind {
        SourceKind::Connector(source) if !source.is_pushed() => source,
        _ => {
            let remedy = "join a table that has a KEY, or a stream's history with ASOF JOIN";
            return Err(EngineError::statement(format!("only running rules have the rows of `{name}`; {remedy}")));
        }
    };
    let max_bytes = planner.settings().limits.state_bytes;
    let collector = Arc::new(Collector { loaded: Mutex::default(), max_bytes, done: CancellationToken::new() });
    let open = source.open(collector.clone(), Arc::default(), None);
    let waited = tokio::time::timeout(LOAD_TIMEOUT, collector.done.cancelled()).await;
    open.close().await;

    let Loaded { batches, bytes, failure } = std::mem::take(&mut *collector.loaded.lock());
    let cause = match failure {
        Some(failure) => failure.to_string(),
        None if bytes > max_bytes => "its rows take more than limits.state_bytes".to_owned(),
        None if waited.is_err() => format!("it has not loaded in {} s", LOAD_TIMEOUT.as_secs()),
        None => return Ok(batches),
    };
    Err(EngineError::statement(format!("cannot read `{name}`: {}", planner.secrets().redact(&cause))))
}

impl Outlet for Collector {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        if !self.done.is_cancelled() {
            let mut loaded = self.loaded.lock();
            loaded.bytes += batch.bytes();
            loaded.batches.push(batch);
            if loaded.bytes > self.max_bytes {
                self.done.cancel();
            }
        }
        Box::pin(tokio::task::yield_now())
    }

    fn caught_up(&self) {
        self.done.cancel();
    }

    fn end(&self, outcome: Result<(), SourceError>) {
        self.loaded.lock().failure = outcome.err();
        self.done.cancel();
    }
}
