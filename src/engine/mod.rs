//! The catalog of streams, tables and rules, and the tasks that run them. [`Engine`] is the one door
//! for REST, the command line and rule files.
//!
//! Invariant: changes are serial transactions, and each runs to its end even if its caller goes away. Reads and
//! rows never wait for a transaction. When a change returns, it is on disk and has taken effect on the bus.

#[path = "../ekuiper/bundle/mod.rs"]
mod bundle;
mod catalog;
mod checkpoint;
mod commit;
mod conf_keys;
#[path = "../ekuiper/connections.rs"]
mod connections;
mod connectors;
mod dependencies;
mod dictionaries;
#[path = "../documents.rs"]
mod documents;
mod draft;
mod error;
mod health;
#[path = "../transfer/kept_columns.rs"]
mod kept_columns;
mod keyed_state;
mod lifecycle;
mod links;
mod lookups;
mod mutable;
mod no_publisher;
#[path = "../overview.rs"]
mod overview;
mod partitioning;
mod queues;
mod records;
mod reposition;
mod review;
mod rule;
#[path = "../rule_files/mod.rs"]
mod rule_files;
mod rules;
#[path = "../ekuiper/ruleset.rs"]
mod ruleset;
mod run;
pub mod sandbox;
mod schemas;
mod shared_tables;
mod statements;
#[path = "../ekuiper/status.rs"]
mod status;
#[path = "../transfer/mod.rs"]
mod transfer;
pub mod unsupported;
mod upgrade;
mod variables;
#[path = "../watch/mod.rs"]
mod watch;
#[path = "../why/mod.rs"]
mod why;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_core::clock::Clock;
use brooklet_core::data::{Assignment, Text};
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::settings::Limits;
use brooklet_plan::operator::process::Processors;
use brooklet_plan::{KeyedState, PlanOptions};
use brooklet_store::{Backup, Store};
use brooklet_table::{TableLink, Tables};
pub use bundle::{DataBundle, ImportError, ImportScope, Part};
pub use catalog::Declaration;
use catalog::Declared;
use checkpoint::{Checkpoints, Scope};
use conf_keys::ConfKeys;
pub use conf_keys::{ConfKind, Presets};
use dashmap::DashMap;
use dependencies::Graph;
use dictionaries::Dictionaries;
pub use error::{EngineError, Result};
use foldhash::HashMap;
pub use health::RuleHealth;
use jiff::tz::TimeZone;
pub use keyed_state::KeyedStateStore;
use rule::Rule;
pub use rule_files::{
    Applied, Change, Checked, FileDiagnostic, FileProblem, Listing, RuleFolder, Submission, read_text, read_text_from,
};
pub use rules::TagChange;
pub use run::{MetricsSnapshot, Node};
use run::{OpenSources, Run};
pub use schemas::{SchemaRequest, check_schema_type};
pub use statements::Outcome;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
pub use transfer::{ImportOptions, Imported};
pub use variables::{Neighbours, Position, Syntax, Written, fill_in_json};
use watch::{LiveQueries, Watchers};
pub use watch::{LiveQuery, PublishRequest, TopicKind, TrialRequest, Watch, WatchEvent, WatchPermit};

use crate::bus::{BackpressureMode, Topics};
use brooklet_connector::file::FileRoots;
use brooklet_connector::queue::Queues;
use brooklet_connector::{BoxFuture, Registry};

/// Changes to tables are gathered for this long, which with the write itself keeps within a second.
const GROUP_COMMIT: Duration = Duration::from_millis(400);
/// How long a change waits for a broker to confirm its subscriptions before it is answered anyway.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    pub zone: TimeZone,
    pub clock: Clock,
    /// Where relative file paths start.
    pub data: PathBuf,
    /// The other folders that file connectors may use.
    pub file_roots: Vec<PathBuf>,
    pub processors: Processors,
    /// This node's part of each stream that has a `PARTITION_KEY`.
    pub assignment: Assignment,
}

#[derive(Clone)]
pub struct Engine {
    core: Arc<Core>,
    controller: Arc<Mutex<Controller>>,
}

/// What reads and running rules share.
pub struct Core {
    settings: Settings,
    store: Store,
    tables: Tables,
    checkpoints: Arc<Checkpoints>,
    /// From when the rules have started until a shutdown begins.
    is_serving: AtomicBool,
    topics: Arc<Topics>,
    queues: Arc<Queues>,
    connectors: Registry,
    file_roots: FileRoots,
    conf_keys: ConfKeys,
    /// That of the settings, unless it has been changed since the start.
    zone: parking_lot::Mutex<TimeZone>,
    schemas: parking_lot::Mutex<Schemas>,
    dictionaries: Dictionaries,
    /// Opened when a query is first planned.
    keyed_state: std::sync::OnceLock<KeyedState>,
    shared_tables: shared_tables::SharedTables,
    /// Set in an engine that must not touch the outside.
    sandbox: std::sync::OnceLock<Arc<sandbox::Sandbox>>,
    relations: DashMap<Text, Declared>,
    /// The joins that go through each link.
    links: DashMap<Text, TableLink>,
    rules: DashMap<Text, Arc<Rule>>,
    /// Told of each change to a definition or a setting that did not come from a rule file.
    redefined: Notify,
    watchers: Watchers,
    /// Unbounded in type only: a rule has one run and one timer.
    events: mpsc::UnboundedSender<Event>,
}

/// What only the holder of the transaction touches.
struct Controller {
    core: Arc<Core>,
    stage: Stage,
    open_sources: OpenSources,
    graph: Graph,
    scope: Scope,
    /// Set where the scope may have changed since the last checkpoint.
    has_new_scope: bool,
    /// Set where the disk may hold offsets, logs or queues that no rule has a use for.
    has_obsolete_records: bool,
    /// Cancelled once the first rules are all attached and their sources open.
    booted: CancellationToken,
    runs: HashMap<Text, Run>,
    live_queries: LiveQueries,
    /// Dropping a set ends its task.
    timers: HashMap<Text, JoinSet<()>>,
    last_serial: u64,
    /// Taken by the task that handles them.
    events: Option<mpsc::UnboundedReceiver<Event>>,
    background_tasks: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Definitions can change, but no rule runs yet.
    Loading,
    Running,
    Closed,
}

enum Event {
    /// A rule's task has gone.
    Ended { rule: Text, serial: u64 },
    /// A rule's schedule, or its pause after a failure, wants another look.
    Due { rule: Text },
}

impl Core {
    fn zone(&self) -> TimeZone {
        self.zone.lock().clone()
    }

    /// The secrets of every definition and set of properties that this engine has been given.
    fn secrets(&self) -> &KnownSecrets {
        &self.conf_keys.presets().secrets
    }

    fn plan_options(&self) -> PlanOptions {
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
}

impl Engine {
    /// Loads what `store` holds. No rule runs until [`Engine::start`].
    pub async fn open(settings: Settings, store: Store, connectors: Registry) -> Result<Self> {
        Self::open_with(Presets::default(), settings, store, connectors).await
    }

    pub async fn open_with(presets: Presets, settings: Settings, store: Store, connectors: Registry) -> Result<Self> {
        let (events, receiver) = mpsc::unbounded_channel();
        let core = Arc::new(Core {
            tables: Tables::open(store.clone(), &settings.limits),
            checkpoints: Arc::new(Checkpoints::new(store.clone())),
            is_serving: AtomicBool::new(false),
            topics: Arc::default(),
            queues: Arc::new(Queues::new(store.clone(), &settings.limits)),
            connectors,
            file_roots: rule_files::guarded_roots(&settings, presets.folder.as_deref()),
            zone: settings.zone.clone().into(),
            conf_keys: ConfKeys::load(&store, presets)?,
            schemas: schemas::load(&store)?.into(),
            dictionaries: Dictionaries::default(),
            keyed_state: Default::default(),
            shared_tables: Default::default(),
            sandbox: Default::default(),
            relations: DashMap::new(),
            links: DashMap::new(),
            rules: DashMap::new(),
            redefined: Notify::new(),
            watchers: Watchers::new(&settings.limits),
            settings,
            store,
            events,
        });
        let mut controller = Controller {
            core: core.clone(),
            stage: Stage::Loading,
            open_sources: OpenSources::new(core.topics.clone(), core.checkpoints.clone()),
            graph: Graph::default(),
            scope: Scope::default(),
            has_new_scope: false,
            has_obsolete_records: true,
            booted: CancellationToken::new(),
            runs: HashMap::default(),
            live_queries: LiveQueries::default(),
            timers: HashMap::default(),
            last_serial: 0,
            events: Some(receiver),
            background_tasks: JoinSet::new(),
        };
        controller.load_and_upgrade().await?;
        Ok(Self { core, controller: Arc::new(Mutex::new(controller)) })
    }

    /// Starts every rule that should run. All are attached before any source is opened.
    pub async fn start(&self) -> Result<()> {
        let engine = self.clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let Some(events) = controller.events.take() else { return Ok(()) };
                controller.stage = Stage::Running;
                controller.background_tasks.spawn(commit_tables(controller.core.clone()));
                controller.background_tasks.spawn(mutable::collect_expired(controller.core.clone()));
                controller.background_tasks.spawn(queues::keep_retention(controller.core.clone()));
                controller.background_tasks.spawn(engine.clone().keep_checkpoints());
                controller.background_tasks.spawn(engine.handle_events(events));
                controller.start_all().await;
                controller.core.is_serving.store(true, Ordering::Release);
                Ok(())
            })
        })
        .await
    }

    /// Stops the sources, drains each rule before those that it feeds, and saves state and tables.
    pub async fn shutdown(&self) -> Result<()> {
        self.in_transaction(|controller| {
            Box::pin(async {
                controller.stage = Stage::Closed;
                controller.core.is_serving.store(false, Ordering::Release);
                controller.timers.clear();
                controller.core.connectors.all().for_each(|connector| connector.stop_taking());
                controller.core.shared_tables.close();
                controller.end_live_queries().await;
                controller.stop_all().await;
                controller.core.watchers.closed.cancel();
                for connector in controller.core.connectors.all() {
                    connector.finish().await;
                }
                controller.background_tasks.shutdown().await;
                controller.checkpoint().await
            })
        })
        .await
    }

    /// The data as it is now. `None` unless `ticket` is that of a [`brooklet_store::Ticket`] for it.
    pub async fn backup(&self, ticket: String) -> Result<Option<Backup>> {
        let (store, same) = (self.core.store.clone(), self.core.store.clone());
        if !blocking(move || Ok::<_, EngineError>(store.redeem(&ticket))).await? {
            return Ok(None);
        }
        // In a transaction, so that it has no half of a change. If the disk is failing, what it holds is worth having.
        self.in_transaction(|controller| {
            Box::pin(async {
                _ = controller.checkpoint().await;
                blocking(move || same.backup().map(Some).map_err(EngineError::invalid)).await
            })
        })
        .await
    }

    /// Changes the zone of everything, until the engine stops. Running rules restart, with their
    /// state, dictionaries are read again, and live queries end.
    pub async fn set_zone(&self, zone: TimeZone) -> Result<()> {
        self.in_transaction(move |controller| {
            Box::pin(async move {
                if controller.core.zone() == zone {
                    return Ok(());
                }
                controller.core.zone.lock().clone_from(&zone);
                for declared in controller.core.relations.iter() {
                    let stream = declared.table.as_ref().and_then(|(_, table)| table.as_stream());
                    stream.into_iter().for_each(|stream| stream.set_zone(&zone));
                }
                controller.refresh_shared_tables();
                // The rules that use a dictionary are among those that restart below.
                _ = controller.refresh_dictionaries();
                controller.fail_live_queries("the server's time zone has changed; run the query again").await;
                let waiting = controller.timers.keys().filter(|id| !controller.runs.contains_key(*id));
                let touched = controller.runs.keys().chain(waiting).cloned().collect();
                controller.restart(touched).await;
                Ok(())
            })
        })
        .await
    }

    pub fn limits(&self) -> &Limits {
        &self.core.settings.limits
    }

    /// For a message that may quote a definition, or what an outside system has answered.
    pub fn secrets(&self) -> &KnownSecrets {
        self.core.secrets()
    }

    pub fn topics(&self) -> &Arc<Topics> {
        &self.core.topics
    }

    async fn in_transaction<T: Send + 'static>(
        &self,
        change: impl for<'a> FnOnce(&'a mut Controller) -> BoxFuture<'a, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let controller = self.controller.clone();
        let transaction = tokio::spawn(async move {
            let mut controller = controller.lock().await;
            if controller.stage == Stage::Closed {
                return (Err(EngineError::ShuttingDown), Vec::new());
            }
            let outcome = change(&mut controller).await;
            let (committed, subscribing) = controller.finish_transaction().await;
            (outcome.and_then(|outcome| committed.map(|()| outcome)), subscribing)
        });
        let (outcome, subscribing) = transaction.await.map_err(internal_error)?;
        _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed(subscribing)).await;
        outcome
    }

    async fn handle_events(self, mut events: mpsc::UnboundedReceiver<Event>) {
        while let Some(event) = events.recv().await {
            let mut controller = self.controller.lock().await;
            controller.handle(event).await;
            // A checkpoint that fails says so itself, and is tried again.
            _ = controller.finish_transaction().await;
        }
    }
}

impl Core {
    async fn commit_tables(self: &Arc<Self>) -> Result<()> {
        let core = self.clone();
        blocking(move || core.tables.commit()).await
    }
}

async fn subscribed(subscribing: Vec<CancellationToken>) {
    for subscription in subscribing {
        subscription.cancelled().await;
    }
}

async fn commit_tables(core: Arc<Core>) {
    let mut was_failing = false;
    loop {
        core.tables.dirtied().notified().await;
        tokio::time::sleep(GROUP_COMMIT).await;
        drop(core.send_changes(BackpressureMode::None));
        let outcome = core.commit_tables().await;
        match &outcome {
            Err(error) if !was_failing => tracing::error!("changes to tables are held in memory only: {error}"),
            Ok(()) if was_failing => tracing::info!("changes to tables reach the disk again"),
            _ => {}
        }
        was_failing = outcome.is_err();
    }
}

/// Runs work that waits for the disk, or takes long, where it holds up no rule.
async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    E: Into<EngineError> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(internal_error)?.map_err(Into::into)
}

fn internal_error(panic: tokio::task::JoinError) -> EngineError {
    EngineError::Panic(panic.to_string())
}
