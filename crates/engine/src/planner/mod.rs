//! From definitions to checked plans, sources, sinks and dictionaries.
//!
//! Invariant: nothing here opens a connection or changes the catalog, so it needs no transaction.

mod buckets;
pub mod connectors;
mod dictionaries;
mod keyed_state;
mod no_publisher;
mod protected_files;
mod redacted;
mod review;

use std::sync::{Arc, OnceLock};

use brooklet_codec::Schemas;
use brooklet_connector::Registry;
use brooklet_connector::file::FileRoots;
use brooklet_connector::queue::Queues;
use brooklet_core::data::{Batch, Envelope, EventRef, Row, Text, Timestamp};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::memory::MemoryBudget;
use brooklet_core::secrets::KnownSecrets;
use brooklet_expr::Scripts;
use brooklet_plan::{self as plan, KeyedState, PlanError, PlanOptions, Query, Relation};
use brooklet_sql::{Insert, Select};
use brooklet_table::Lookup;
pub use dictionaries::tables_of;
use jiff::tz::TimeZone;
pub use keyed_state::KeyedStateStore;
pub use protected_files::{INIT_FILE, SCHEMA_FOLDER};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Settings;
use super::catalog::{Catalog, CurrentCatalog};
use super::conf_keys::{ConfKeys, Presets};
use super::error::{EngineError, Result};
use super::history::History;
use super::past::MAX_QUERIES;
use super::rule::{Prepared, prepare};
use super::tables::{Tables, finish_fetch, rows_for};

/// Whether an engine may touch the outside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Environment {
    Real,
    Sandbox,
}

/// Checks and plans definitions against a catalog.
///
/// As the catalog of a plan it gives real lookups, so it serves for a plan that will run.
#[derive(Clone)]
pub struct Planner {
    settings: Arc<Settings>,
    presets: Arc<Presets>,
    catalog: CurrentCatalog,
    tables: Arc<Tables>,
    queues: Arc<Queues>,
    history: History,
    connectors: Arc<Registry>,
    file_roots: FileRoots,
    /// Opened when a query is first planned.
    keyed_state: Arc<OnceLock<KeyedState>>,
    environment: Environment,
    /// One permit for each query over history that may run.
    history_queries: Arc<Semaphore>,
}

impl Planner {
    pub(crate) fn new(
        settings: Settings,
        catalog: CurrentCatalog,
        tables: Arc<Tables>,
        queues: Arc<Queues>,
        history: History,
        connectors: Registry,
        environment: Environment,
    ) -> Self {
        let presets = catalog.get().conf_keys().presets().clone();
        Self {
            connectors: Arc::new(connectors),
            file_roots: protected_files::guarded_roots(&settings, presets.folder.as_deref()),
            environment,
            history_queries: Arc::new(Semaphore::new(MAX_QUERIES)),
            keyed_state: Arc::default(),
            settings: Arc::new(settings),
            presets,
            catalog,
            tables,
            queues,
            history,
        }
    }

    /// A planner that sees `catalog`, which need not be in force.
    pub(crate) fn against(&self, catalog: Catalog) -> Self {
        Self { catalog: CurrentCatalog::new(catalog), ..self.clone() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.get()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// `None` while too many queries over history are running.
    pub(crate) fn history_query_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.history_queries.clone().try_acquire_owned().ok()
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn memory(&self) -> &MemoryBudget {
        self.tables.memory()
    }

    pub fn presets(&self) -> &Presets {
        &self.presets
    }

    /// The secrets of every definition and set of properties that this engine has been given.
    pub fn secrets(&self) -> &KnownSecrets {
        &self.presets.secrets
    }

    pub fn conf_keys(&self) -> ConfKeys {
        self.catalog().conf_keys().clone()
    }

    pub fn zone(&self) -> TimeZone {
        self.catalog().zone().clone()
    }

    pub fn connectors(&self) -> &Registry {
        &self.connectors
    }

    pub fn file_roots(&self) -> &FileRoots {
        &self.file_roots
    }

    /// Whether the engine must not touch the outside.
    pub(crate) fn is_sandboxed(&self) -> bool {
        self.environment == Environment::Sandbox
    }

    pub fn plan_options(&self) -> PlanOptions {
        PlanOptions {
            zone: self.zone(),
            started: self.settings.clock.now(),
            limits: self.settings.limits,
            processors: self.settings.processors.clone(),
            assignment: self.settings.assignment,
            keyed_state: self.keyed_state(),
            ..PlanOptions::default()
        }
    }

    /// What was found wrong with the dictionary `name` when it was opened.
    pub fn dictionary_warnings(&self, name: &str) -> Vec<Diagnostic> {
        self.tables.dictionaries().warnings(name)
    }

    /// Refuses a join that `relation` cannot serve, if it is a dictionary that is open already.
    pub(crate) fn check_join(&self, relation: &Arc<Relation>, columns: &[Text]) -> Result<(), Diagnostic> {
        self.tables.dictionaries().check_join(relation, columns)
    }

    /// Plans a rule only to look at it. Planning is quick, so no rule keeps its plan's texts in memory.
    pub fn replan(&self, id: &str) -> Result<Prepared> {
        let catalog = self.catalog();
        prepare(self, &catalog.rule(id)?.definition, &*catalog)
    }

    /// Answers a SELECT on a table. Blocking. `text` is what `select` was parsed from.
    pub fn query(&self, select: &Select, text: &str) -> Result<Vec<Row>> {
        self.query_waiting(select, text, finish_fetch)
    }

    /// `wait` sees the fetches of the dictionaries that the query joins to their ends.
    fn query_waiting(&self, select: &Select, text: &str, wait: plan::Wait) -> Result<Vec<Row>> {
        let query = plan::plan_query(select, self, &self.plan_options()).map_err(located(text))?;
        self.answer(query, text, wait)
    }

    /// The rows that `insert` puts into `target`, of which `select` is the query. Blocking.
    pub(crate) fn rows_to_insert(
        &self,
        insert: &Insert,
        select: &Select,
        target: &Relation,
        text: &str,
    ) -> Result<Vec<Row>> {
        let options = self.plan_options();
        let query = plan::plan_query(select, self, &options).map_err(located(text))?;
        let columns = query.output_columns.clone();
        let answer = self.answer(query.bounded_by_bytes(options.limits.state_bytes), text, finish_fetch)?;
        plan::rows_of_insert_select(insert, columns.as_deref(), answer, target, &options).map_err(located(text))
    }

    fn answer(&self, mut query: Query, text: &str, wait: plan::Wait) -> Result<Vec<Row>> {
        let now = self.settings.clock.now();
        loop {
            self.feed_table(&mut query, now, text, wait)?;
            if !query.next_table() {
                return query.finish(now, wait).map_err(located(text));
            }
        }
    }

    /// Gives `query` the rows of the table whose turn it is, for as long as it wants more.
    fn feed_table(&self, query: &mut Query, now: Timestamp, text: &str, wait: plan::Wait) -> Result<()> {
        let declared = self.catalog().followed(&query.table.name)?;
        if let Some(dictionary) = self.tables.dictionaries().get(&declared.declaration.relation.name) {
            let dictionary = dictionary.map_err(EngineError::statement)?;
            let mut all = Batch::default();
            for row in rows_for(query, &dictionary).map_err(EngineError::statement)? {
                all.push(EventRef { row: row.view(), envelope: Envelope::at(now) });
            }
            return query.push(&all, now, wait).map(drop).map_err(located(text));
        }
        let equalities = query.equalities().to_vec();
        let mut wants_more = Ok(true);
        let scanned = declared.keyed_table()?.scan(&equalities, Envelope::at(now), |piece| {
            wants_more = query.push(piece, now, wait);
            wants_more == Ok(true)
        });
        scanned?;
        wants_more.map(drop).map_err(located(text))
    }
}

impl plan::Catalog for Planner {
    fn schemas(&self) -> Schemas {
        self.catalog().schemas()
    }

    fn scripts(&self) -> Scripts {
        self.catalog().scripts()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.catalog().relation(name)
    }

    fn names(&self) -> Vec<String> {
        self.catalog().names()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.tables.lookup_by_name(table, columns).map_err(PlanError::from)
    }

    fn snapshot(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.tables.snapshot_by_name(table, columns).map_err(PlanError::from)
    }
}

/// Turns an error in planning `text` into one that says where in it the cause is.
pub fn located(text: &str) -> impl Fn(PlanError) -> EngineError {
    move |error| EngineError::InvalidStatement(error.located(text))
}
