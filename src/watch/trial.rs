//! eKuiper's trial runs: a live query whose streams may be played from a list, and whose results are
//! the messages that a sink would send.
//!
//! Invariant: a trial holds one watcher's permit, and gives it up within five minutes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_connector::{
    BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Role, Sink, SourceContext, Transport,
};
use brooklet_core::data::EncodedMessages;
use brooklet_core::settings::Props;
use brooklet_core::tasks;
use brooklet_engine::{
    Engine, EngineError, Planner, Prepared, Result, RuleDefinition, SinkKind, SourceKind, check_id, stream_definition,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::buffer::{BURST_ROWS, Watch, WatchBuffer, WatchEvent, WatchPermit};
use super::live::{begin_live_query, prepare_live_query};

const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialRequest {
    pub id: String,
    sql: String,
    /// By stream, the properties of a simulator.
    mock_source: Option<BTreeMap<String, Map<String, Json>>>,
    sink_props: Option<Map<String, Json>>,
}

/// The trials that have been created and have not ended.
#[derive(Clone)]
pub struct Trials {
    engine: Engine,
    by_id: Arc<Mutex<BTreeMap<String, Trial>>>,
}

struct Trial {
    buffer: Arc<WatchBuffer>,
    /// Until it is started.
    request: Option<TrialRequest>,
    /// Until somebody reads its results, which wait meanwhile.
    watch: Option<Watch>,
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.buffer.offer(WatchEvent::End(Ok(())));
        self.buffer.deserted.cancel();
    }
}

#[derive(Clone)]
struct WatchBufferSink(Arc<WatchBuffer>);

impl Sink for WatchBufferSink {
    fn is_local(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        connectivity.up();
        Box::new(self.clone())
    }
}

impl Transport for WatchBufferSink {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        messages
            .iter()
            .skip(progress.settled)
            .for_each(|message| self.0.offer(WatchEvent::Message(message.payload.into())));
        progress.settled = messages.len();
        Box::pin(async { Ok(()) })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// The type of source whose properties `mockSource` gives.
const MOCK_TYPE: &str = "simulator";

impl TrialRequest {
    fn prepare(&self, planner: &Planner, buffer: &Arc<WatchBuffer>) -> Result<(RuleDefinition, Prepared)> {
        let rule = json!({
            "id": format!("trial-{}", uuid::Uuid::new_v4().simple()),
            "temp": true,
            "sql": self.sql,
            "options": {"sendError": true, "bufferLength": BURST_ROWS, "qos": 0},
            "actions": [{"log": self.sink_props}],
        });
        let definition = RuleDefinition::parse(&rule.to_string(), None)?;
        let mut prepared = prepare_live_query(planner, &definition)?;
        if let SinkKind::Connector { sink, .. } = &mut prepared.sinks[0].kind {
            *sink = Box::new(WatchBufferSink(buffer.clone()));
        }
        for (name, members) in self.mock_source.iter().flatten() {
            let inputs = prepared.plan.inputs.iter().zip(&mut prepared.sources);
            let mut mocked = inputs.filter(|(input, _)| input.relation.name == name).peekable();
            if mocked.peek().is_none() {
                prepared
                    .warnings
                    .push(format!("`mockSource` has `{name}`, which is not a stream that the query reads"));
            }
            for (input, source) in mocked {
                let mut props = Props::default();
                props.set("loop", false.into());
                props.overlay(members);
                let zone = planner.zone();
                let schemas = Schemas::default();
                let mut context =
                    SourceContext::new(planner.connector_context(&zone), stream_definition(&input.relation), &schemas);
                let played = planner
                    .connectors()
                    .find(Role::Source, MOCK_TYPE)
                    .and_then(|it| it.source(&mut context, &mut props));
                let played =
                    played.map_err(|error| EngineError::invalid(format!("in the mock of `{name}`, {error}")))?;
                source.kind = SourceKind::Connector(played);
                source.sharing = None;
                let review = props.review().map(|it| it.in_context(format!("in the mock of `{name}`")));
                review.check().map_err(EngineError::invalid)?;
                prepared.warnings.extend(review.messages());
            }
        }
        Ok((definition, prepared))
    }
}

fn unknown(id: &str) -> EngineError {
    EngineError::invalid(format!("there is no test rule `{id}`, or it has ended; create it with POST /ruletest"))
}

impl Trials {
    pub fn new(engine: Engine) -> Self {
        Self { engine, by_id: Arc::default() }
    }

    /// Replaces a trial with the same id. Returns the warnings.
    pub fn create(&self, permit: WatchPermit, request: TrialRequest) -> Result<Vec<String>> {
        check_id(&request.id).map_err(EngineError::invalid)?;
        let (watch, buffer) = Watch::new(permit);
        let id = request.id.clone();
        let warnings = request.prepare(self.engine.planner(), &buffer)?.1.warnings;
        let trial = Trial { buffer: buffer.clone(), request: Some(request), watch: Some(watch) };
        self.by_id.lock().insert(id.clone(), trial);
        let by_id = self.by_id.clone();
        let drained = self.engine.drained();
        tasks::spawn(async move {
            tokio::select! {
                () = tokio::time::sleep(LIFETIME) => {}
                () = buffer.deserted.cancelled() => {}
                () = drained.cancelled() => {}
            }
            let mut trials = by_id.lock();
            if trials.get(&id).is_some_and(|trial| Arc::ptr_eq(&trial.buffer, &buffer)) {
                trials.remove(&id);
            }
        });
        Ok(warnings)
    }

    /// One that has been started goes on as it is.
    pub async fn start(&self, id: &str) -> Result<()> {
        let taken = self.by_id.lock().get_mut(id).map(|it| (it.request.take(), it.buffer.clone()));
        let (Some(request), buffer) = taken.ok_or_else(|| unknown(id))? else { return Ok(()) };
        let topics = self.engine.topics().clone();
        let started = self.engine.in_transaction(move |controller| {
            Box::pin(async move {
                let (definition, prepared) = request.prepare(controller.planner(), &buffer)?;
                begin_live_query(controller, &topics, definition, prepared, buffer).await.map(drop)
            })
        });
        started.await.inspect_err(|_| self.end(id))
    }

    pub fn end(&self, id: &str) {
        self.by_id.lock().remove(id);
    }

    /// Its results from the start. The trial ends when this is dropped.
    pub fn watch(&self, id: &str) -> Result<Watch> {
        let watch = self.by_id.lock().get_mut(id).ok_or_else(|| unknown(id))?.watch.take();
        watch.ok_or_else(|| EngineError::invalid(format!("the test rule `{id}` has a reader already")))
    }
}
