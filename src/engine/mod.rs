//! The catalog of streams, tables and rules, and the tasks that run them. [`Engine`] is the one door
//! for REST, the command line and rule files.
//!
//! Invariant: changes take turns, and each runs to its end even if its caller goes away. Reads and
//! rows never wait for a turn. When a change returns, it is on disk and has taken effect on the bus.

mod bundle;
mod catalog;
mod checkpoint;
mod commit;
mod conf_keys;
mod connections;
mod connectors;
mod dictionaries;
mod division;
mod documents;
mod draft;
mod error;
mod kept_columns;
mod keyed_state;
pub mod lacking;
mod lifecycle;
mod links;
mod lookups;
mod mutable;
mod overview;
mod queues;
mod records;
mod reposition;
mod review;
mod rule;
mod rule_files;
mod rules;
mod ruleset;
mod run;
pub mod sandbox;
mod schemas;
mod shared_tables;
mod statements;
mod status;
mod transfer;
mod unwritten;
mod upgrade;
mod variables;
mod vitals;
mod watch;
mod why;
mod wiring;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_core::clock::Clock;
use brooklet_core::data::{Share, Text};
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::settings::Limits;
use brooklet_plan::operator::process::Processors;
use brooklet_plan::{KeyedState, PlanOptions};
use brooklet_store::{Backup, Store};
use brooklet_table::{Link, Tables};
pub use bundle::{DataBundle, ImportError, ImportScope, Part};
pub use catalog::Declaration;
use catalog::Declared;
use checkpoint::{Checkpoints, Scope};
use conf_keys::ConfKeys;
pub use conf_keys::{ConfKind, Presets};
use dashmap::DashMap;
use dictionaries::Dictionaries;
pub use error::{EngineError, Result};
use foldhash::HashMap;
use jiff::tz::TimeZone;
pub use keyed_state::KeyedStateStore;
use rule::Rule;
pub use rule_files::{
    Applied, Change, Checked, FileProblem, Listing, Remark, RuleFolder, Severity, Submission, read_text, read_text_from,
};
pub use rules::TagChange;
use run::{Feeds, Run};
pub use run::{Figures, Node};
pub use schemas::{SchemaRequest, check_schema_type};
pub use statements::Outcome;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
pub use transfer::{ImportOptions, Imported};
pub use variables::{Position, Syntax, Written, fill_in_json};
pub use vitals::RuleVitals;
use watch::{LiveQueries, Watchers};
pub use watch::{LiveQuery, Posting, Seat, Sighting, TopicKind, TrialRequest, Watch};
use wiring::Graph;

use crate::bus::{Patience, Topics};
use crate::connector::BoxFuture;
use crate::connector::file::FileRoots;
use crate::connector::mqtt::{Home, Mqtt};
use crate::connector::queue::Queues;
use crate::connector::web::{Listening, Web};

/// Changes to tables are gathered for this long, which with the write itself keeps within a second.
const GROUP_COMMIT: Duration = Duration::from_millis(400);
/// How long a change waits for a broker to confirm its subscriptions before it is answered anyway.
const SUBSCRIBE_PATIENCE: Duration = Duration::from_secs(2);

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
    /// Where httppush and websocket paths are served, if they can be.
    pub push: Option<Listening>,
    /// This node's part of each stream that has a `PARTITION_KEY`.
    pub share: Share,
}

#[derive(Clone)]
pub struct Engine {
    core: Arc<Core>,
    control: Arc<Mutex<Control>>,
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
    web: Arc<Web>,
    mqtt: Arc<Mqtt>,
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
    links: DashMap<Text, Link>,
    rules: DashMap<Text, Arc<Rule>>,
    /// Told of each change to a definition or a setting that did not come from a rule file.
    redefined: Notify,
    watchers: Watchers,
    /// Unbounded in type only: a rule has one run and one timer.
    events: mpsc::UnboundedSender<Event>,
}

/// What only the holder of the turn touches.
struct Control {
    core: Arc<Core>,
    stage: Stage,
    feeds: Feeds,
    graph: Graph,
    scope: Scope,
    /// Set where the scope may have changed since the last checkpoint.
    has_new_scope: bool,
    /// Set where the disk may hold bookmarks, logs or queues that no rule has a use for.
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
    chores: JoinSet<()>,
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
            share: self.settings.share,
            keyed_state: self.keyed_state(),
            ..PlanOptions::default()
        }
    }
}

impl Engine {
    /// Loads what `store` holds. No rule runs until [`Engine::start`].
    pub async fn open(settings: Settings, store: Store, home: Home) -> Result<Self> {
        Self::open_with(Presets::default(), settings, store, home).await
    }

    pub async fn open_with(presets: Presets, settings: Settings, store: Store, home: Home) -> Result<Self> {
        let (events, receiver) = mpsc::unbounded_channel();
        let core = Arc::new(Core {
            tables: Tables::open(store.clone(), &settings.limits),
            checkpoints: Arc::new(Checkpoints::new(store.clone())),
            is_serving: AtomicBool::new(false),
            topics: Arc::default(),
            queues: Arc::new(Queues::new(store.clone(), &settings.limits)),
            web: Web::new(settings.push.clone(), store.clone(), settings.clock, &settings.limits),
            mqtt: Mqtt::new(home, store.clone(), settings.clock, &settings.limits)?.into(),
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
        let mut control = Control {
            core: core.clone(),
            stage: Stage::Loading,
            feeds: Feeds::new(core.topics.clone(), core.checkpoints.clone()),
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
            chores: JoinSet::new(),
        };
        control.load_and_upgrade().await?;
        Ok(Self { core, control: Arc::new(Mutex::new(control)) })
    }

    /// Starts every rule that should run. All are attached before any source is opened.
    pub async fn start(&self) -> Result<()> {
        let engine = self.clone();
        self.in_turn(move |control| {
            Box::pin(async move {
                let Some(events) = control.events.take() else { return Ok(()) };
                control.stage = Stage::Running;
                control.chores.spawn(commit_tables(control.core.clone()));
                control.chores.spawn(mutable::collect_expired(control.core.clone()));
                control.chores.spawn(queues::keep_retention(control.core.clone()));
                control.chores.spawn(engine.clone().keep_checkpoints());
                control.chores.spawn(engine.handle_events(events));
                control.start_all().await;
                control.core.is_serving.store(true, Ordering::Release);
                Ok(())
            })
        })
        .await
    }

    /// Stops the sources, drains each rule before those that it feeds, and saves state and tables.
    pub async fn shutdown(&self) -> Result<()> {
        self.in_turn(|control| {
            Box::pin(async {
                control.stage = Stage::Closed;
                control.core.is_serving.store(false, Ordering::Release);
                control.timers.clear();
                control.core.web.stop_taking();
                control.core.shared_tables.close();
                control.end_live_queries().await;
                control.stop_all().await;
                control.core.watchers.closed.cancel();
                control.core.web.finish().await;
                control.chores.shutdown().await;
                control.checkpoint().await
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
        // In a turn, so that it has no half of a change. If the disk is failing, what it holds is worth having.
        self.in_turn(|control| {
            Box::pin(async {
                _ = control.checkpoint().await;
                blocking(move || same.backup().map(Some).map_err(EngineError::invalid)).await
            })
        })
        .await
    }

    /// Changes the zone of everything, until the engine stops. Running rules restart, with their
    /// state, dictionaries are read again, and live queries end.
    pub async fn set_zone(&self, zone: TimeZone) -> Result<()> {
        self.in_turn(move |control| {
            Box::pin(async move {
                if control.core.zone() == zone {
                    return Ok(());
                }
                control.core.zone.lock().clone_from(&zone);
                for declared in control.core.relations.iter() {
                    let stream = declared.table.as_ref().and_then(|(_, table)| table.as_stream());
                    stream.into_iter().for_each(|stream| stream.set_zone(&zone));
                }
                control.refresh_shared_tables();
                // The rules that use a dictionary are among those that restart below.
                _ = control.refresh_dictionaries();
                control.fail_live_queries("the server's time zone has changed; run the query again").await;
                let waiting = control.timers.keys().filter(|id| !control.runs.contains_key(*id));
                let touched = control.runs.keys().chain(waiting).cloned().collect();
                control.restart(touched).await;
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

    async fn in_turn<T: Send + 'static>(
        &self,
        change: impl for<'a> FnOnce(&'a mut Control) -> BoxFuture<'a, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let control = self.control.clone();
        let turn = tokio::spawn(async move {
            let mut control = control.lock().await;
            if control.stage == Stage::Closed {
                return (Err(EngineError::ShuttingDown), Vec::new());
            }
            let outcome = change(&mut control).await;
            let (committed, subscribing) = control.finish_turn().await;
            (outcome.and_then(|outcome| committed.map(|()| outcome)), subscribing)
        });
        let (outcome, subscribing) = turn.await.map_err(internal_error)?;
        _ = tokio::time::timeout(SUBSCRIBE_PATIENCE, subscribed(subscribing)).await;
        outcome
    }

    async fn handle_events(self, mut events: mpsc::UnboundedReceiver<Event>) {
        while let Some(event) = events.recv().await {
            let mut control = self.control.lock().await;
            control.handle(event).await;
            // A checkpoint that fails says so itself, and is tried again.
            _ = control.finish_turn().await;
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
        drop(core.send_changes(Patience::None));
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
    EngineError::Invalid(format!("an internal error ({panic}); please report it"))
}
