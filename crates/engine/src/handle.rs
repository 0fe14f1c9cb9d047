//! [`Engine`], which puts the components together and runs transactions.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brooklet_connector::{BoxFuture, Registry};
use brooklet_core::data::{Batch, Text};
use brooklet_core::memory::MemoryBudget;
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::settings::Limits;
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_sql::Object;
use brooklet_store::{Backup, BackupScope, Store};
use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::catalog::{Catalog, CurrentCatalog};
use super::checkpoint::{CheckpointHealth, Checkpointer, Checkpoints};
use super::conf_keys::{ConfKeys, ConfKind, Presets};
use super::controller::{Accepted, Components, Controller, Finished, IfInUse, TagChange};
use super::draft::OnConflict;
use super::error::{EngineError, Result};
use super::history::{Erasure, History, Series};
use super::past::Period;
use super::planner::{Environment, Planner};
use super::queues::Queues;
use super::refusal::RelationRefusal;
use super::rule::RuleDefinition;
use super::run::{Event, RunContext};
use super::set_aside::{Dropped, SetAside};
use super::statements::{self, Outcome};
use super::supervisor::{Stage, Supervisor};
use super::tables::Tables;
use super::{SUBSCRIBE_TIMEOUT, Settings, blocking, health, internal_error, schemas, scripts, subscribed};
use crate::bus::{BackpressureMode, BlockedOn, PendingBackpressure, Publication, Sender, Topics};

const PAUSE_AFTER_FAILED_CHECKPOINT: Duration = Duration::from_millis(500);

/// A change whose types are hidden, so that the code of a transaction is compiled once.
type BoxedChange = Box<dyn for<'a> FnOnce(&'a mut Controller) -> BoxFuture<'a, Result<Box<dyn Any + Send>>> + Send>;

/// A handle on a running engine, which is cheap to clone.
///
/// A read goes straight to a component, such as [`Engine::catalog`]. A change goes through
/// [`Engine::in_transaction`]; the usual ones have a method here.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    controller: Mutex<Controller>,
    store: Store,
    planner: Arc<Planner>,
    tables: Arc<Tables>,
    queues: Arc<Queues>,
    set_aside: Arc<SetAside>,
    topics: Arc<Topics>,
    checkpoints: Arc<Checkpoints>,
    redefined: Arc<Notify>,
    /// From when the rules have started until a shutdown begins.
    is_serving: AtomicBool,
    drained: CancellationToken,
    /// Taken at the start, by the task that handles them.
    events: parking_lot::Mutex<Option<mpsc::UnboundedReceiver<Event>>>,
}

/// The outcome of creating or replacing a stream, table or view.
pub struct PutRelation {
    pub object: Object,
    /// One for each rule that loses state when it takes up the new definition.
    pub warnings: Vec<String>,
}

impl Engine {
    /// Loads what `store` holds. No rule runs until [`Engine::start`].
    pub async fn open(settings: Settings, store: Store, connectors: Registry) -> Result<Self> {
        Self::open_with(Presets::default(), settings, store, connectors).await
    }

    pub async fn open_with(presets: Presets, settings: Settings, store: Store, connectors: Registry) -> Result<Self> {
        Self::open_in(Environment::Real, presets, settings, store, connectors).await
    }

    pub(crate) async fn open_in(
        environment: Environment,
        presets: Presets,
        settings: Settings,
        store: Store,
        connectors: Registry,
    ) -> Result<Self> {
        let Settings { clock, limits, .. } = settings;
        let history = History::open(&store, settings.history, clock, presets.secrets.clone())?;
        let conf_keys = ConfKeys::load(&store, presets)?;
        let catalog = CurrentCatalog::new(Catalog::new(schemas::load(&store)?, conf_keys, settings.zone.clone()));
        let topics = Arc::<Topics>::default();
        let checkpoints = Arc::new(Checkpoints::new(store.clone()));
        let tables = Arc::new(Tables::new(store.clone(), topics.clone(), catalog.clone(), clock, limits)?);
        let scripts = scripts::load(&store, settings.interpreter)?.within(tables.memory().clone());
        catalog.publish(|catalog| catalog.with_scripts(scripts));
        let queues = Arc::new(Queues::new(store.clone(), checkpoints.clone(), clock, &limits));
        let set_aside = Arc::new(SetAside::open(&store, &checkpoints, &limits)?);
        let planner = Planner::new(
            settings,
            catalog.clone(),
            tables.clone(),
            queues.logs().clone(),
            history.clone(),
            connectors,
            environment,
        );
        let planner = Arc::new(planner);
        let (event_sender, events) = mpsc::unbounded_channel();
        let context = RunContext {
            planner: planner.clone(),
            topics: topics.clone(),
            tables: tables.clone(),
            queues: queues.clone(),
            set_aside: set_aside.clone(),
            checkpoints: checkpoints.clone(),
            events: event_sender,
        };
        let checkpointer = Checkpointer::new(
            checkpoints.clone(),
            store.clone(),
            tables.clone(),
            queues.clone(),
            history,
            catalog.clone(),
            clock,
        );
        let redefined = Arc::new(Notify::new());
        let mut controller = Controller::new(Components {
            supervisor: Supervisor::new(context, catalog.clone()),
            checkpointer,
            catalog,
            store: store.clone(),
            planner: planner.clone(),
            tables: tables.clone(),
            queues: queues.clone(),
            set_aside: set_aside.clone(),
            redefined: redefined.clone(),
        });
        controller.load_and_upgrade().await?;
        Ok(Self(Arc::new(Inner {
            controller: Mutex::new(controller),
            store,
            planner,
            tables,
            queues,
            set_aside,
            topics,
            checkpoints,
            redefined,
            is_serving: AtomicBool::new(false),
            drained: CancellationToken::new(),
            events: parking_lot::Mutex::new(Some(events)),
        })))
    }

    /// Starts every rule that should run. All are attached before any source is opened.
    pub async fn start(&self) -> Result<()> {
        let engine = self.clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let Some(events) = engine.0.events.lock().take() else { return Ok(()) };
                controller.spawn(engine.clone().keep_checkpoints());
                controller.spawn(engine.clone().handle_events(events));
                if !engine.planner().is_sandboxed() {
                    controller.spawn(health::keep_logging(engine.clone()));
                }
                controller.start().await;
                engine.0.is_serving.store(true, Ordering::Release);
                Ok(())
            })
        })
        .await
    }

    /// Stops the sources, drains each rule before those that it feeds, and saves state and tables.
    pub async fn shutdown(&self) -> Result<()> {
        let engine = self.clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                engine.0.is_serving.store(false, Ordering::Release);
                controller.shutdown(&engine.0.drained).await
            })
        })
        .await
    }

    /// Runs `change` once those before it have ended. It runs to its end even if this call is dropped, and when
    /// this returns it is on disk and has taken effect.
    pub async fn in_transaction<T: Send + 'static>(
        &self,
        change: impl for<'a> FnOnce(&'a mut Controller) -> BoxFuture<'a, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let boxed_change: BoxedChange = Box::new(move |controller| {
            let changing = change(controller);
            Box::pin(async move { Ok(Box::new(changing.await?) as Box<dyn Any + Send>) })
        });
        let outcome = self.run_transaction(boxed_change).await?;
        Ok(*outcome.downcast().expect("the change returns a `T`"))
    }

    async fn run_transaction(&self, change: BoxedChange) -> Result<Box<dyn Any + Send>> {
        let inner = self.0.clone();
        let transaction = tasks::spawn(async move {
            let mut controller = inner.controller.lock().await;
            if controller.stage() == Stage::Closed {
                return (Err(EngineError::ShuttingDown), Vec::new());
            }
            let outcome = change(&mut controller).await;
            let Finished { committed, subscribing } = controller.finish_transaction().await;
            (outcome.and_then(|outcome| committed.map(|()| outcome)), subscribing)
        });
        let (outcome, subscribing) = transaction.await.map_err(internal_error)?;
        _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed(subscribing)).await;
        outcome
    }

    async fn handle_events(self, mut events: mpsc::UnboundedReceiver<Event>) {
        while let Some(event) = events.recv().await {
            let mut controller = self.0.controller.lock().await;
            controller.handle(event).await;
            // A checkpoint that fails says so itself, and is tried again.
            controller.finish_transaction().await;
        }
    }

    async fn keep_checkpoints(self) {
        loop {
            self.0.checkpoints.due().await;
            if self.in_transaction(|controller| Box::pin(controller.checkpoint_unless_quiet())).await.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILED_CHECKPOINT).await;
            }
        }
    }

    pub(crate) async fn checkpoint(&self) -> Result<()> {
        self.in_transaction(|controller| Box::pin(controller.checkpoint())).await
    }

    /// The definitions as they are now. The result does not follow later changes.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.planner.catalog()
    }

    pub fn planner(&self) -> &Arc<Planner> {
        &self.0.planner
    }

    pub fn tables(&self) -> &Tables {
        &self.0.tables
    }

    pub fn queues(&self) -> &Arc<Queues> {
        &self.0.queues
    }

    pub fn set_aside(&self) -> &Arc<SetAside> {
        &self.0.set_aside
    }

    pub fn history(&self) -> &History {
        self.0.planner.history()
    }

    /// Deletes these series, and removes their rows from the disk. Running rules go on being recorded.
    pub async fn delete_history(&self, all_series: Vec<Series>) -> Result<()> {
        let history = self.history().clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                all_series.iter().for_each(|series| _ = history.delete(series));
                // A full disk fails this, and is mended by what follows.
                _ = controller.checkpoint().await;
                Ok(())
            })
        })
        .await?;
        self.history().tidy(Erasure::Now).await?;
        self.checkpoint().await
    }

    pub fn topics(&self) -> &Arc<Topics> {
        &self.0.topics
    }

    /// For the records that a client keeps for itself.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn memory(&self) -> &MemoryBudget {
        self.0.tables.memory()
    }

    /// Has the engine call `release` after the last checkpoint of a burst, on a thread that may block.
    pub fn release_memory_with(&self, release: fn()) {
        self.0.checkpoints.release_memory_with(release);
    }

    pub fn settings(&self) -> &Settings {
        self.0.planner.settings()
    }

    pub fn limits(&self) -> &Limits {
        &self.settings().limits
    }

    /// For a message that may quote a definition, or what an outside system has answered.
    pub fn secrets(&self) -> &KnownSecrets {
        self.0.planner.secrets()
    }

    pub fn checkpoint_health(&self) -> CheckpointHealth {
        self.0.checkpoints.health()
    }

    #[cfg(test)]
    pub(crate) fn checkpoints(&self) -> &Checkpoints {
        &self.0.checkpoints
    }

    /// Why the engine should not be given work, in words that reveal nothing to a stranger.
    pub fn unreadiness(&self) -> Option<&'static str> {
        if !self.0.is_serving.load(Ordering::Acquire) {
            return Some("starting or stopping");
        }
        if !self.0.tables.shared().have_caught_up() {
            return Some("a shared table has not caught up");
        }
        self.checkpoint_health().failure.map(|_| "the data folder cannot be written")
    }

    /// Cancelled at a shutdown once the rules have drained, so that watchers see their last rows.
    pub fn drained(&self) -> CancellationToken {
        self.0.drained.clone()
    }

    /// Waits for a change to a definition or a setting that did not come from a rule file. It serves one waiter.
    pub async fn redefined(&self) {
        self.0.redefined.notified().await;
    }

    /// The data as it is now. `None` unless `ticket` is that of a [`brooklet_store::Ticket`] for it.
    pub async fn backup(&self, ticket: String, scope: BackupScope) -> Result<Option<Backup>> {
        let store = self.store().clone();
        if !blocking(move || Ok::<_, EngineError>(store.redeem(&ticket))).await? {
            return Ok(None);
        }
        // In a transaction, so that it has no half of a change. If the disk is failing, what it holds is worth having.
        let store = self.store().clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                _ = controller.checkpoint().await;
                blocking(move || store.backup_of(scope).map(Some)).await
            })
        })
        .await
    }

    /// Changes the zone of everything, until the engine stops. Running rules restart, with their
    /// state, dictionaries are read again, and live queries end.
    pub async fn set_zone(&self, zone: TimeZone) -> Result<()> {
        self.in_transaction(move |controller| {
            Box::pin(async move {
                controller.set_zone(zone).await;
                Ok(())
            })
        })
        .await
    }

    /// Runs each SQL statement in turn, up to the first that fails. A syntax error anywhere runs none.
    pub async fn execute(&self, text: &str) -> Result<Vec<Outcome>> {
        self.execute_over(text, Period::default()).await
    }

    /// As [`Engine::execute`]. Unless `period` is open, each query reads the history that arrived in it.
    pub async fn execute_over(&self, text: &str, period: Period) -> Result<Vec<Outcome>> {
        statements::execute(self, text, period).await
    }

    /// Creates a stream or table, or replaces it. Running rules keep a stream's old definition.
    pub async fn put_relation(&self, name: &str, text: &str) -> Result<PutRelation> {
        let declaration = self.catalog().read_declaration(text, name, None, self.limits())?;
        let object = declaration.relation.object();
        let warnings = self.in_transaction(|it| Box::pin(it.declare(declaration, OnConflict::Replace))).await?;
        Ok(PutRelation { object, warnings })
    }

    /// A lookup table that a running rule joins is never dropped, whatever `if_in_use` says.
    pub async fn drop_relation(&self, name: &str, object: Object, if_in_use: IfInUse) -> Result<()> {
        let name = Text::from(name);
        self.in_transaction(move |it| Box::pin(async move { it.drop_relation(&name, object, if_in_use).await })).await
    }

    /// See [`Controller::set_conf_key`].
    pub async fn set_conf_key(
        &self,
        kind: ConfKind,
        connector: &str,
        key: &str,
        members: Option<Map<String, Json>>,
    ) -> Result<()> {
        let connector = connector.to_owned();
        let key = key.to_owned();
        self.in_transaction(move |it| Box::pin(async move { it.set_conf_key(kind, &connector, &key, members).await }))
            .await
    }

    pub async fn create_rule(&self, json: &str) -> Result<Accepted> {
        let definition = RuleDefinition::parse(json, None)?;
        self.in_transaction(|controller| Box::pin(controller.put_rule(definition, OnConflict::Refuse))).await
    }

    /// Creates the rule or replaces it. A definition that fails leaves the old rule running.
    pub async fn put_rule(&self, id: &str, json: &str) -> Result<Accepted> {
        let definition = RuleDefinition::parse(json, Some(id))?;
        self.in_transaction(|controller| Box::pin(controller.put_rule(definition, OnConflict::Replace))).await
    }

    pub async fn validate_rule(&self, json: &str) -> Result<Accepted> {
        let definition = RuleDefinition::parse(json, None)?;
        self.in_transaction(|controller| Box::pin(async move { controller.validate_rule(definition) })).await
    }

    /// Also deletes the rule's saved state, and whatever it had not yet delivered, which it counts.
    pub async fn delete_rule(&self, id: &str) -> Result<Dropped> {
        let id = Text::from(id);
        self.in_transaction(|controller| Box::pin(controller.delete_rule(id))).await
    }

    /// Starts a rule, or with `false` stops it. Starting a running rule restarts it.
    pub async fn trigger_rule(&self, id: &str, triggered: bool) -> Result<()> {
        self.trigger_rules(vec![id.into()], triggered).await?.pop().map_or(Ok(()), |(_, outcome)| outcome)
    }

    /// As [`Engine::trigger_rule`], with one write to the disk for all.
    pub async fn trigger_rules(&self, ids: Vec<Text>, triggered: bool) -> Result<Vec<(Text, Result<()>)>> {
        self.in_transaction(move |controller| Box::pin(controller.trigger(ids, triggered))).await
    }

    pub async fn change_tags(&self, id: &str, change: TagChange, given: Vec<String>) -> Result<()> {
        let id = Text::from(id);
        self.in_transaction(move |controller| Box::pin(controller.change_tags(id, change, given))).await
    }

    /// Has the rule `id` go on reading `stream` from where `input` says. Its operators keep their state.
    pub async fn reposition(&self, id: &str, stream: &str, input: &Map<String, Json>) -> Result<()> {
        let id = Text::from(id);
        let stream = Text::from(stream);
        let input = input.clone();
        self.in_transaction(move |it| Box::pin(async move { it.reposition(&id, &stream, &input).await })).await
    }

    /// Refused while a running rule reads or writes it.
    pub async fn delete_queue(&self, name: &str) -> Result<()> {
        let name = Text::from(name);
        self.in_transaction(|controller| Box::pin(controller.delete_queue(name))).await
    }

    /// Publishes on a memory topic, and waits while a rule that reads it is busy.
    pub async fn publish_batch(&self, topic: &str, batch: Batch) -> Result<()> {
        let time = self.settings().clock.now();
        let how = Publication {
            sender: Sender::Caller,
            topic,
            time,
            delete_key: None,
            merges: false,
            backpressure: BackpressureMode::WhileBusy,
        };
        let mut pending = PendingBackpressure::default();
        let mut errors = Vec::new();
        self.0.topics.publish(how, batch, &mut pending, &mut errors);
        pending.wait_for_capacity(&BlockedOn::default()).await;
        let count = errors.len();
        errors.into_iter().next().map_or(Ok(()), |first| Err(RelationRefusal::RowsRefused { count, first }.into()))
    }

    /// Puts on disk what a caller has written to `topic`, or to a table on it. It is not in any
    /// log, so where durable rules have to do with it, only a checkpoint can.
    pub async fn make_write_durable(&self, topic: &TopicFilter) -> Result<()> {
        if self.0.checkpoints.covers_topic(topic) { self.checkpoint().await } else { self.0.tables.commit().await }
    }

    /// Puts a caller's writes to the table on `topic` on disk, and waits until the rules that read them have room.
    pub async fn finish_write(&self, topic: &TopicFilter) -> Result<()> {
        let mut pending = self.0.tables.send_changes(BackpressureMode::WhileBusy);
        self.make_write_durable(topic).await?;
        pending.wait_for_capacity(&BlockedOn::default()).await;
        Ok(())
    }
}
