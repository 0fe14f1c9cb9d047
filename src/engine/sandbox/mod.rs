//! An engine with no outside: for checking rules, and for testing them.
//!
//! Invariant: it opens no socket and writes no file. Every source, sink and dictionary is checked as
//! on a server and then swapped for a stand-in, unless it is known to stay within the process or only
//! to read a file. So a new kind of connector is confined without being named here.

mod capture;
mod inputs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_broker::{Broker, BrokerConfig, Message};
use brooklet_core::data::{Batch, Row, Text};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Relation, RelationKind};
use brooklet_store::{Store, StoreError};
use brooklet_table::Change;
use brooklet_table::dictionary::RemoteSource;
use parking_lot::Mutex;

pub use self::capture::Sent;
use self::capture::{Capture, CapturingSink};
use self::inputs::{GivenRows, Outlets};
use super::connectors::{SinkKind, SinkPlan, SourceKind, SourcePlan};
pub use super::dependencies::Space;
use super::error::{EngineError, Result};
use super::queues::QUEUE;
use super::{Core, Engine, Presets, Settings};
use crate::connector::mqtt::{DefaultBroker, Mqtt, server_identity};

#[derive(Default)]
pub struct Sandbox {
    /// The address of the broker that is meant where none is named. `None` where no rule will run.
    default_broker: Option<String>,
    /// One for each address, so that a rule that bridges two brokers does not hear itself.
    brokers: Mutex<BTreeMap<String, (Broker, Arc<Mqtt>)>>,
    /// The tables whose files are not read, because their rows will be given.
    given: BTreeSet<Text>,
    outlets: Mutex<BTreeMap<Text, Outlets>>,
    dictionaries: Mutex<BTreeMap<Text, GivenRows>>,
    capture: Arc<Capture>,
}

impl Sandbox {
    fn mqtt(&self, url: &str, settings: &Settings) -> Result<Arc<Mqtt>, SettingError> {
        let (identity, mut brokers) = (server_identity(url)?, self.brokers.lock());
        if let Some((_, mqtt)) = brokers.get(&identity) {
            return Ok(mqtt.clone());
        }
        let (store, failed) = (Store::in_memory(), |error: StoreError| SettingError::new(error));
        let broker = Broker::open(BrokerConfig::default(), &settings.limits, &store, settings.clock).map_err(failed)?;
        let default_broker = DefaultBroker::BuiltIn { broker: broker.clone(), address: None };
        let mqtt = Arc::new(Mqtt::new(default_broker, store, settings.clock, &settings.limits).map_err(failed)?);
        brokers.insert(identity, (broker, mqtt.clone()));
        Ok(mqtt)
    }
}

impl Core {
    pub(super) fn mqtt_for(&self, props: &mut Props) -> Result<Arc<Mqtt>, SettingError> {
        match self.sandbox.get().and_then(|sandbox| Some((sandbox, sandbox.default_broker.as_ref()?))) {
            Some((sandbox, default_broker)) => {
                sandbox.mqtt(&props.take_or("server", default_broker.clone())?, &self.settings)
            }
            None => Ok(self.mqtt.clone()),
        }
    }

    /// Keeps a file that a test reads from being moved or deleted.
    pub(super) fn spare_files(&self, relation: &Relation, props: &mut Props) {
        if relation.options.source_type == "file" && self.sandbox.get().is_some_and(|it| it.default_broker.is_some()) {
            props.set("actionAfterRead", 0.into());
        }
    }

    pub(super) fn confine_source(&self, relation: &Relation, plan: SourcePlan) -> SourcePlan {
        let Some(sandbox) = self.sandbox.get() else { return plan };
        let is_kept = match relation.options.source_type.as_str() {
            "memory" | "mqtt" | QUEUE => true,
            "file" | "simulator" => relation.kind != RelationKind::Stream && !sandbox.given.contains(&relation.name),
            _ => false,
        };
        if is_kept {
            return plan;
        }
        let outlets = sandbox.outlets.lock().entry(relation.name.clone()).or_default().clone();
        SourcePlan { kind: SourceKind::Connector(Box::new(outlets)), sharing: None, ..plan }
    }

    pub(super) fn confine_sink(&self, rule: &str, plan: SinkPlan) -> SinkPlan {
        let Some(sandbox) = self.sandbox.get() else { return plan };
        let kind = match plan.kind {
            within @ (SinkKind::Memory { .. } | SinkKind::Queue(_)) => within,
            SinkKind::Connector { sink, resending } => {
                let sink = CapturingSink::new(&sandbox.capture, rule, &plan.sink_type, sink, self.settings.clock);
                SinkKind::Connector { sink: Box::new(sink), resending }
            }
        };
        SinkPlan { kind, ..plan }
    }

    pub(super) fn confine_dictionary(&self, relation: &Relation, real: Arc<dyn RemoteSource>) -> Arc<dyn RemoteSource> {
        let Some(sandbox) = self.sandbox.get() else { return real };
        let is_harmless = match &relation.dictionary {
            Some(spec) => spec.source_kind.eq_ignore_ascii_case("FILE"),
            None => relation.options.source_type == "simulator",
        };
        if is_harmless && !sandbox.given.contains(&relation.name) {
            return real;
        }
        sandbox.dictionaries.lock().entry(relation.name.clone()).or_default().in_place_of(real)
    }
}

/// An engine in a sandbox, and the ways into it that take the place of the outside.
pub struct SandboxedEngine {
    pub engine: Engine,
    sandbox: Arc<Sandbox>,
}

impl SandboxedEngine {
    /// An engine that accepts, refuses and warns as a server with that `default_broker` does. It must not be started.
    pub async fn for_checking(presets: Presets, settings: Settings, default_broker: DefaultBroker) -> Result<Engine> {
        Ok(Self::open(presets, settings, default_broker, Sandbox::default()).await?.engine)
    }

    /// `default_broker` is the address of the default broker. `given` names the tables whose files are not to be read.
    pub async fn for_testing(
        presets: Presets,
        settings: Settings,
        default_broker: &str,
        given: BTreeSet<Text>,
    ) -> Result<Self> {
        Self::open(
            presets,
            settings,
            DefaultBroker::Absent,
            Sandbox { default_broker: Some(default_broker.to_owned()), given, ..Sandbox::default() },
        )
        .await
    }

    async fn open(
        presets: Presets,
        settings: Settings,
        default_broker: DefaultBroker,
        sandbox: Sandbox,
    ) -> Result<Self> {
        let engine = Engine::open_with(presets, settings, Store::in_memory(), default_broker).await?;
        let sandbox = engine.core.sandbox.get_or_init(|| sandbox.into()).clone();
        Ok(Self { engine, sandbox })
    }

    /// For a link, its target.
    pub fn relation(&self, name: &str) -> Result<Arc<Relation>> {
        Ok(self.engine.core.followed(name)?.declaration.relation)
    }

    /// Publishes on every broker that some rule uses.
    pub async fn publish_mqtt(&self, topic: &str, payload: &[u8]) -> Result<()> {
        let brokers: Vec<_> = self.sandbox.brokers.lock().values().map(|(broker, _)| broker.clone()).collect();
        for broker in brokers {
            let message = |_| Message { topic, payload, ..Message::default() };
            broker.publish(&mut 0, 1, message).await.map_err(EngineError::invalid)?;
        }
        Ok(())
    }

    /// Sends rows into a stream or scan table that reads no topic.
    pub async fn feed(&self, relation: &Relation, batch: Batch) -> Result<()> {
        let Relation { name, kind, options, .. } = relation;
        if options.source_type == QUEUE {
            batch.faults().first().map_or(Ok(()), |fault| Err(EngineError::invalid(fault)))?;
            let rows: Vec<_> = batch.events().map(|event| event.row.to_row()).collect();
            return self.engine.publish(relation, &rows).await;
        }
        let outlets = self.sandbox.outlets.lock().get(name).cloned();
        match (outlets, kind) {
            (Some(outlets), _) => outlets.send(batch).await,
            (None, RelationKind::Stream) => return Err(EngineError::Invalid(format!("no rule reads `{name}`"))),
            (None, _) => {
                return Err(EngineError::Invalid(format!("`{name}` is a table that no rule reads as a stream")));
            }
        }
        Ok(())
    }

    /// Makes `rows` all that a lookup table holds, or that the source of a dictionary does.
    pub async fn fill(&self, name: &str, rows: Vec<Row>) -> Result<()> {
        let declared = self.engine.core.followed(name)?;
        if let Some((topic, table)) = &declared.table {
            let emptied = table.modify(&[], |_| Ok(Change::Delete));
            emptied.and_then(|_| table.insert_all(&rows)).map_err(EngineError::invalid)?;
            return self.engine.finish_write(topic).await;
        }
        let name = &declared.declaration.relation.name;
        let given = self.sandbox.dictionaries.lock().get(name).cloned();
        let reads_another = || format!("`{name}` has its rows from another table or a file; give those their rows");
        given.ok_or_else(|| EngineError::Invalid(reads_another()))?.set(rows);
        self.engine.reload_dictionaries(Some(name)).await.map(drop)
    }

    /// The rows of a keyed table, in no order.
    pub fn rows(&self, name: &str) -> Result<Vec<Row>> {
        let (declared, mut rows) = (self.engine.core.followed(name)?, Vec::new());
        declared.keyed_table()?.select(&[], |row| rows.push(row.to_row())).map_err(EngineError::invalid)?;
        Ok(rows)
    }

    /// What sinks have sent since the last call, or `None` if that was too much to keep.
    pub fn take_sent(&self) -> Option<Vec<Sent>> {
        self.sandbox.capture.take()
    }

    /// Whether the rule has a sink whose messages [`SandboxedEngine::take_sent`] gives.
    pub fn is_captured(&self, rule: &str) -> Result<bool> {
        self.engine.core.rule(rule).map(|_| self.sandbox.capture.has_sink_of(rule))
    }

    /// Whether a rule or a mutable stream can publish on some topic that `filter` matches.
    pub async fn is_written(&self, space: Space, filter: &TopicFilter) -> bool {
        self.engine.controller.lock().await.written().iter().any(|it| it.0 == space && it.1.overlaps(filter))
    }
}
