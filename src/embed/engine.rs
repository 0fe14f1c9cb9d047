//! The server's engine, on a program's own runtime.
//!
//! Invariant: the engine is shut down exactly once, by a task of its own, whether a call asks for it
//! or the last handle goes. No handle keeps it after that, so its data folder is free again.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use brooklet_connectors::Setup;
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope};
use brooklet_core::settings::Limits;
use brooklet_core::tasks;
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_engine as engine;
use brooklet_engine::bus::Inbox;
use brooklet_engine::history::HistorySettings;
use brooklet_engine::{Outcome, Settings};
use brooklet_plan::operator::process::Processors;
use brooklet_store::Store;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::process::{self, Function};
use super::rows::{Encoder, to_row};
use super::tuning::Tuning;
use super::{BoxError, Error, Message, Output, Row, Subscription};
use crate::ekuiper::status::rule_status;

/// Streams, tables and rules, as on a server, but within this process and with no listener.
///
/// Its tasks run on the tokio runtime that opened it, which needs its timer, and its I/O driver for
/// network connectors. Clones share one engine; engines share nothing. Dropping the last clone shuts
/// it down in the background, so await [`shutdown`](Self::shutdown) before the runtime ends.
///
/// ```
/// use brooklet::Engine;
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), brooklet::Error> {
/// let engine = Engine::in_memory().await?;
/// engine.register_function("split", |message, output| {
///     for word in message.row()["text"].as_str().ok_or("no text")?.split(' ') {
///         output.emit(json!({"id": message.key()["id"], "word": word}))?;
///     }
///     Ok(())
/// });
/// engine.execute("CREATE STREAM lines ()").await?;
/// engine.create_rule(json!({
///     "id": "words",
///     "sql": "SELECT process('split', id) FROM lines WHERE id > 0",
///     "actions": [{"memory": {"topic": "words"}}],
/// })).await?;
///
/// let mut words = engine.subscribe("words")?;
/// engine.publish("lines", json!({"id": 1, "text": "valve open"})).await?;
/// assert_eq!(json!(words.recv().await), json!({"id": 1, "word": "valve"}));
/// engine.shutdown().await
/// # }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    /// Taken by the shutdown.
    running: Mutex<Option<Running>>,
    runtime: Handle,
    limits: Limits,
    processors: Processors,
    /// Idle ones, as many as there have been publishers at once.
    encoders: Mutex<Vec<Encoder>>,
    /// Cancelled once the last row has been published.
    closed: CancellationToken,
}

struct Running {
    engine: engine::Engine,
    subscribers: Vec<Weak<Inbox>>,
}

/// Settings for an [`Engine`] that is yet to be opened.
#[derive(Default)]
#[must_use]
pub struct EngineBuilder {
    tuning: Tuning,
    folder: Option<PathBuf>,
    file_roots: Vec<PathBuf>,
    history: HistorySettings,
    mqtt_server: Option<String>,
    functions: Vec<(String, Function)>,
}

impl Engine {
    /// Opens an engine that keeps nothing on disk.
    pub async fn in_memory() -> Result<Self, Error> {
        Self::builder().open().await
    }

    /// Opens an engine on a data folder; see [`EngineBuilder::data_folder`].
    pub async fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder().data_folder(folder).open().await
    }

    /// Starts an engine that has settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Runs statements in turn, up to the first that fails, and returns the rows of the last.
    ///
    /// `SELECT` and `SHOW` give their rows. `INSERT`, `UPDATE` and `DELETE` give one row with the
    /// number `changed`, and the others one with a `message`.
    pub async fn execute(&self, sql: &str) -> Result<Vec<Row>, Error> {
        let only = |name: &str, value| vec![Row::from_iter([(name.to_owned(), value)])];
        Ok(match self.engine()?.execute(sql).await.map_err(Error::new)?.pop() {
            Some(Outcome::Rows(rows)) => rows.iter().map(|row| to_row(row.view())).collect(),
            Some(Outcome::History(answer)) => {
                answer.warnings.iter().for_each(|warning| tracing::warn!("{}", warning.escape_debug()));
                answer.rows.iter().map(|row| to_row(row.view())).collect()
            }
            Some(Outcome::Changed(count)) => only("changed", count.into()),
            Some(Outcome::Message(message)) => only("message", message.into()),
            None => Vec::new(),
        })
    }

    /// Creates and starts a rule from its JSON, as text or a [`serde_json::Value`]. Returns its warnings.
    pub async fn create_rule(&self, json: impl ToString) -> Result<Vec<String>, Error> {
        Ok(self.engine()?.create_rule(&json.to_string()).await.map_err(Error::new)?.warnings)
    }

    /// As [`create_rule`](Self::create_rule), but replaces the rule `id` if there is one, with no row lost.
    pub async fn put_rule(&self, id: &str, json: impl ToString) -> Result<Vec<String>, Error> {
        Ok(self.engine()?.put_rule(id, &json.to_string()).await.map_err(Error::new)?.warnings)
    }

    /// Starts a rule, or restarts one that is running.
    pub async fn start_rule(&self, id: &str) -> Result<(), Error> {
        self.engine()?.trigger_rule(id, true).await.map_err(Error::new)
    }

    /// Stops a rule once it has drained. It keeps its windows for its next start.
    pub async fn stop_rule(&self, id: &str) -> Result<(), Error> {
        self.engine()?.trigger_rule(id, false).await.map_err(Error::new)
    }

    /// Stops a rule and deletes it, with its state.
    pub async fn delete_rule(&self, id: &str) -> Result<(), Error> {
        self.engine()?.delete_rule(id).await.map(drop).map_err(Error::new)
    }

    /// A rule's `status`, `message` and counters, as `GET /rules/{id}/status` gives them.
    pub fn rule_status(&self, id: &str) -> Result<Row, Error> {
        rule_status(&self.engine()?, id).map(Row::from_iter).map_err(Error::new)
    }

    /// Lets rules call `function` by `SELECT process('name', key_column, …) FROM stream`.
    ///
    /// It is called for each row that passes the rule's joins and `WHERE`, in order, and what it emits
    /// is the rule's output. The joined rows are its [state](Message::state), and are fetched for a
    /// whole batch beforehand. An error or a panic fails that row only. It runs on the rule's task, so
    /// it must not block.
    ///
    /// A running rule keeps the function that it started with. Rules in a data folder start as the
    /// engine opens, so give theirs to [`EngineBuilder::function`].
    pub fn register_function(
        &self,
        name: &str,
        function: impl Fn(&Message, &mut Output<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) {
        process::register(&self.0.processors, name, Arc::new(function), self.0.limits);
    }

    /// Publishes a row on a memory topic, and waits while a rule or subscriber that reads it is full.
    ///
    /// A stream that is created without `WITH` reads the topic of its name.
    pub async fn publish(&self, topic: &str, row: impl Serialize) -> Result<(), Error> {
        self.publish_all(topic, [row]).await
    }

    /// As [`publish`](Self::publish) for each row, at less cost. The rows before a bad one are published.
    pub async fn publish_all(&self, topic: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        check_topic(topic).map_err(Error::new)?;
        let mut rows = rows.into_iter();
        loop {
            let engine = self.engine()?;
            let (batch, encoded) = self.encode(rows.by_ref().take(BATCH_ROWS));
            let is_last = batch.len() < BATCH_ROWS;
            engine.publish_batch(topic, batch).await.map_err(Error::new)?;
            if is_last {
                return encoded;
            }
        }
    }

    /// Receives what is published from now on, on the memory topics that match `filter`, which may
    /// have MQTT's wildcards.
    pub fn subscribe(&self, filter: &str) -> Result<Subscription, Error> {
        let filter = TopicFilter::parse(filter).map_err(Error::new)?;
        let mut running = self.0.running.lock();
        let Running { engine, subscribers } = running.as_mut().ok_or_else(has_shut_down)?;
        let subscription = Subscription::new(engine.topics(), filter, self.0.closed.clone());
        subscribers.retain(|inbox| inbox.strong_count() > 0);
        subscribers.push(subscription.inbox());
        Ok(subscription)
    }

    /// Stops the sources, drains the rules and saves their state. Subscriptions keep what they have not read.
    ///
    /// Other calls on any clone then fail.
    pub async fn shutdown(&self) -> Result<(), Error> {
        match self.0.begin_shutdown() {
            Some(task) => task.await.map_err(Error::new)?,
            None => {
                self.0.closed.cancelled().await;
                Ok(())
            }
        }
    }

    fn engine(&self) -> Result<engine::Engine, Error> {
        self.0.running.lock().as_ref().map(|running| running.engine.clone()).ok_or_else(has_shut_down)
    }

    /// Stops at the first bad row.
    fn encode(&self, mut rows: impl Iterator<Item = impl Serialize>) -> (Batch, Result<(), Error>) {
        let mut encoder = self.0.encoders.lock().pop().unwrap_or_else(|| Encoder::new(&self.0.limits));
        let mut batch = Batch::default();
        let outcome = rows.try_for_each(|row| encoder.push(&row, Envelope::default(), &mut batch));
        self.0.encoders.lock().push(encoder);
        (batch, outcome)
    }
}

fn has_shut_down() -> Error {
    Error::new("the engine has been shut down; open another")
}

impl Shared {
    fn begin_shutdown(&self) -> Option<JoinHandle<Result<(), Error>>> {
        let Running { engine, subscribers } = self.running.lock().take()?;
        // The program may be awaiting the shutdown and not reading, so the drain must not wait for it.
        subscribers.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.release_senders());
        let closing = self.closed.clone().drop_guard();
        Some(self.runtime.spawn(tasks::boxed(async move {
            let stopped = engine.shutdown().await;
            drop((engine, closing));
            stopped.inspect_err(|error| tracing::error!("{error}")).map_err(Error::new)
        })))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}

impl EngineBuilder {
    /// Keeps definitions, keyed tables, rule state and outboxes in `folder`, which one engine or server
    /// can use at a time. Relative paths in rules start there, and otherwise in the current directory.
    pub fn data_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Whether an engine with a data folder records what its rules read and give, as it does by default. With `false`,
    /// only streams that have a `HISTORY` are recorded.
    pub fn history(mut self, is_enabled: bool) -> Self {
        self.history.enabled = is_enabled;
        self
    }

    /// Lets rules use files under `folder`, besides those under the folder where relative paths start.
    pub fn file_root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.file_roots.push(folder.into());
        self
    }

    /// The broker of MQTT streams and sinks that name no `server`, such as `tcp://broker:1883`.
    /// Without one they are refused.
    pub fn mqtt_server(mut self, url: &str) -> Self {
        self.mqtt_server = Some(url.to_owned());
        self
    }

    /// The zone of date functions, window bounds and schedules, by its IANA name. The default is UTC.
    pub fn time_zone(mut self, name: &str) -> Self {
        self.tuning.zone = Some(name.to_owned());
        self
    }

    /// Sets a limit by its name in a server's `[limits]`, such as `table_bytes`.
    pub fn limit(mut self, name: &str, value: u64) -> Self {
        self.tuning.limits.insert(name.to_owned(), value.into());
        self
    }

    /// As [`Engine::register_function`], in time for the rules that the data folder holds.
    pub fn function(
        mut self,
        name: &str,
        function: impl Fn(&Message, &mut Output<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.functions.push((name.to_owned(), Arc::new(function)));
        self
    }

    /// Opens the engine on the current tokio runtime, and starts the rules that its data folder holds.
    pub async fn open(self) -> Result<Engine, Error> {
        let runtime = Handle::try_current().map_err(|_| Error::new("an Engine must be opened on a tokio runtime"))?;
        let (zone, limits) = self.tuning.resolve()?;
        let processors = Processors::default();
        for (name, function) in self.functions {
            process::register(&processors, &name, function, limits);
        }
        let folder = self.folder.clone();
        let store =
            runtime.spawn_blocking(move || folder.map_or_else(|| Ok(Store::in_memory()), |it| Store::open(&it)));
        let store = store.await.map_err(Error::new)?.map_err(Error::new)?;
        let settings = Settings {
            limits,
            zone,
            clock: Clock::Wall,
            data: self.folder.unwrap_or_else(|| ".".into()),
            file_roots: self.file_roots,
            processors: processors.clone(),
            interpreter: crate::ekuiper::scripts::INTERPRETER,
            assignment: Default::default(),
            history: self.history,
        };
        let default_broker = self.mqtt_server.map_or(DefaultBroker::Absent, DefaultBroker::Outside);
        let setup = Setup { store: store.clone(), clock: settings.clock, limits, default_broker, push: None };
        let connectors = brooklet_connectors::registry(setup).map_err(Error::new)?;
        let engine = engine::Engine::open(settings, store, connectors).await.map_err(Error::new)?;
        let running = Mutex::new(Some(Running { engine: engine.clone(), subscribers: Vec::new() }));
        let (encoders, closed) = Default::default();
        // Made before the start, so that a start that fails or is abandoned is shut down too.
        let opened = Engine(Arc::new(Shared { running, runtime, limits, processors, encoders, closed }));
        engine.start().await.map(|()| opened).map_err(Error::new)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Engine").field("functions", &self.0.processors).finish_non_exhaustive()
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EngineBuilder").field("folder", &self.folder).finish_non_exhaustive()
    }
}
