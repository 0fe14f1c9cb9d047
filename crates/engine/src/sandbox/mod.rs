//! An engine with no outside: for checking rules, and for testing them.
//!
//! Invariant: it opens no socket and writes no file, because each of its connectors is [`Confined`].

mod capture;
mod confined;
mod inputs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_connector::{QUEUE, Registry};
use brooklet_core::data::{Batch, Row, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Relation, RelationKind};
use brooklet_store::Store;
use brooklet_table::Change;
use parking_lot::Mutex;

use self::capture::Capture;
pub use self::capture::Sent;
use self::confined::Confined;
use self::inputs::{GivenRows, Outlets};
pub use super::dependencies::Space;
use super::error::{EngineError, Result};
use super::planner::Environment;
use super::{Engine, Presets, Settings, statements};

/// What takes the place of the outside.
#[derive(Default)]
pub struct Sandbox {
    /// False where rules are only checked.
    runs_rules: bool,
    /// The tables whose files are not read, because their rows will be given.
    given: BTreeSet<Text>,
    outlets: Mutex<BTreeMap<Text, Outlets>>,
    dictionaries: Mutex<BTreeMap<Text, GivenRows>>,
    capture: Arc<Capture>,
}

/// An engine in a sandbox, and the ways into it that take the place of the outside.
pub struct SandboxedEngine {
    pub engine: Engine,
    sandbox: Arc<Sandbox>,
}

impl SandboxedEngine {
    /// An engine that accepts, refuses and warns as a server with those `connectors` does. It must not be started.
    pub async fn for_checking(presets: Presets, settings: Settings, connectors: Registry) -> Result<Engine> {
        Ok(Self::open(presets, settings, connectors, Sandbox::default()).await?.engine)
    }

    /// Every broker among `connectors` must be within the process, since those are really used.
    /// `given` names the tables whose files are not to be read.
    pub async fn for_testing(
        presets: Presets,
        settings: Settings,
        connectors: Registry,
        given: BTreeSet<Text>,
    ) -> Result<Self> {
        Self::open(presets, settings, connectors, Sandbox { runs_rules: true, given, ..Sandbox::default() }).await
    }

    async fn open(presets: Presets, settings: Settings, connectors: Registry, sandbox: Sandbox) -> Result<Self> {
        let sandbox = Arc::new(sandbox);
        let confined = connectors.wrapped(|real| Confined { real, sandbox: sandbox.clone() });
        let engine = Engine::open_in(Environment::Sandbox, presets, settings, Store::in_memory(), confined).await?;
        Ok(Self { engine, sandbox })
    }

    /// For a link, its target.
    pub fn relation(&self, name: &str) -> Result<Arc<Relation>> {
        Ok(self.engine.catalog().followed(name)?.declaration.relation)
    }

    /// Sends rows into a stream or scan table that reads no topic.
    pub async fn feed(&self, relation: &Relation, batch: Batch) -> Result<()> {
        let Relation { name, kind, options, .. } = relation;
        if options.source_type == QUEUE {
            batch.faults().first().map_or(Ok(()), |fault| Err(EngineError::invalid(fault)))?;
            let rows: Vec<_> = batch.events().map(|event| event.row.to_row()).collect();
            return statements::publish(&self.engine, relation, &rows).await;
        }
        let outlets = self.sandbox.outlets.lock().get(name).cloned();
        match (outlets, kind) {
            (Some(outlets), _) => outlets.send(batch).await,
            (None, RelationKind::Stream) => return Err(EngineError::invalid(format!("no rule reads `{name}`"))),
            (None, _) => {
                return Err(EngineError::invalid(format!("`{name}` is a table that no rule reads as a stream")));
            }
        }
        Ok(())
    }

    /// Makes `rows` all that a lookup table holds, or that the source of a dictionary does.
    pub async fn fill(&self, name: &str, rows: Vec<Row>) -> Result<()> {
        let declared = self.engine.catalog().followed(name)?;
        if let Some((topic, table)) = &declared.table {
            let emptied = table.modify(&[], |_| Ok(Change::Delete));
            emptied.and_then(|_| table.insert_all(&rows)).map_err(EngineError::invalid)?;
            return self.engine.finish_write(topic).await;
        }
        let name = &declared.declaration.relation.name;
        let given = self.sandbox.dictionaries.lock().get(name).cloned();
        let reads_another = || format!("`{name}` has its rows from another table or a file; give those their rows");
        given.ok_or_else(|| EngineError::invalid(reads_another()))?.set(rows);
        self.engine.tables().dictionaries().reload(Some(name)).await.map(drop)
    }

    /// The rows of a keyed table, in no order.
    pub fn rows(&self, name: &str) -> Result<Vec<Row>> {
        let declared = self.engine.catalog().followed(name)?;
        let mut rows = Vec::new();
        declared.keyed_table()?.select(&[], |row| rows.push(row.to_row())).map_err(EngineError::invalid)?;
        Ok(rows)
    }

    /// What sinks have sent since the last call, or `None` if that was too much to keep.
    pub fn take_sent(&self) -> Option<Vec<Sent>> {
        self.sandbox.capture.take()
    }

    /// Whether the rule has a sink whose messages [`SandboxedEngine::take_sent`] gives.
    pub fn is_captured(&self, rule: &str) -> Result<bool> {
        self.engine.catalog().rule(rule).map(|_| self.sandbox.capture.has_sink_of(rule))
    }

    /// Whether a rule or a mutable stream can publish on some topic that `filter` matches.
    pub fn is_written(&self, space: Space, filter: &TopicFilter) -> bool {
        self.engine.planner().written().iter().any(|it| it.0 == space && it.1.overlaps(filter))
    }
}
