//! The rows that a scan table has now. Only the rules that join it hold those, so they come from its file or a rule.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_connector::{BoxFuture, Medium, Outlet, SourceError};
use brooklet_core::data::{Batch, Row};
use brooklet_plan::Relation;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::error::{EngineError, Result};
use crate::{Engine, MetricsSource, SourceKind};

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Blocking.
pub fn rows_now(engine: &Engine, table: &Relation, schemas: &Schemas) -> Result<Vec<Row>> {
    let connector = engine.planner().connectors().get(&table.options.source_type);
    let Some(descriptor) = connector.map(|it| it.descriptor()).filter(|it| it.medium == Medium::Local) else {
        return Ok(rows_in_a_rule(engine, &table.name));
    };
    // The file must not be moved or deleted once it is read.
    let mut table = table.clone();
    table.options.extra.extend(descriptor.intrusive_properties.iter().map(|name| ((*name).to_owned(), Json::Null)));
    let (plan, _) = engine.planner().source(&table, schemas).map_err(EngineError::InvalidRule)?;
    let SourceKind::Connector(source) = plan.kind else { return Ok(Vec::new()) };

    let max_bytes = engine.limits().state_bytes;
    let collector = Arc::new(Collector { collected: Mutex::default(), max_bytes, done: CancellationToken::new() });
    Handle::current().block_on(async {
        let open_source = source.open(collector.clone(), Arc::default(), None);
        _ = tokio::time::timeout(LOAD_TIMEOUT, collector.done.cancelled()).await;
        open_source.close().await;
    });
    let Collected { rows, bytes, failure } = std::mem::take(&mut *collector.collected.lock());
    let name = &table.name;
    match failure {
        Some(failure) => Err(EngineError::invalid(format!("the table `{name}` cannot be read: {failure}"))),
        None if bytes > max_bytes => Err(EngineError::invalid(format!("`{name}` is larger than limits.state_bytes"))),
        None => Ok(rows),
    }
}

fn rows_in_a_rule(engine: &Engine, table: &str) -> Vec<Row> {
    let catalog = engine.catalog();
    let copy_of = |id: &str| {
        let metrics_source = catalog.find_rule(id)?.status.state().metrics_source.clone();
        let MetricsSource::Live(metrics) = metrics_source else { return None };
        metrics.scan_tables().into_iter().find(|(name, _)| name == table).map(|(_, rows)| rows)
    };
    catalog.graph().users(table).iter().find_map(|id| copy_of(id)).unwrap_or_default()
}

/// Takes what a source sends until it has caught up.
struct Collector {
    collected: Mutex<Collected>,
    max_bytes: usize,
    done: CancellationToken,
}

#[derive(Default)]
struct Collected {
    rows: Vec<Row>,
    bytes: usize,
    failure: Option<SourceError>,
}

impl Outlet for Collector {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        if !self.done.is_cancelled() {
            let mut collected = self.collected.lock();
            collected.bytes += batch.bytes();
            collected.rows.extend(batch.events().map(|event| event.row.to_row()));
            if collected.bytes > self.max_bytes {
                self.done.cancel();
            }
        }
        Box::pin(async {})
    }

    fn caught_up(&self) {
        self.done.cancel();
    }

    fn end(&self, outcome: Result<(), SourceError>) {
        self.collected.lock().failure = outcome.err();
        self.done.cancel();
    }
}
