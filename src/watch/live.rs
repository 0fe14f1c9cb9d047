//! A query that runs for as long as somebody watches it.
//!
//! It is a run like a rule's, with no place in the catalog, and its results go over a memory topic of
//! its own. Invariant: it takes nothing from the rules, neither their time nor their messages.

use std::sync::Arc;

use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Row, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Catalog, RelationKind};
use brooklet_sql::{self as sql, Parsed, Statement};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use tokio::sync::oneshot;

use super::buffer::{BURST_ROWS, TopicSubscriber, Watch, WatchBuffer, WatchEvent, WatchPermit};
use crate::bus::{FullPolicy, Inbox};
use crate::engine::catalog::Origin;
use crate::engine::dictionaries::finish_fetch;
use crate::engine::error::{EngineError, Result};
use crate::engine::rule::{Prepared, Rule, RuleDefinition, prepare_new};
use crate::engine::run::{ExitReason, Launch, RuleInputs, Run};
use crate::engine::{Controller, Core, Engine, Event, blocking};
use brooklet_connector::Connectivity;

/// No wildcard at the start of a filter matches it.
const PRIVATE_PREFIX: &str = "$live/";

/// The options of a rule that shape its results. The others are about its life, or write somewhere.
const OPTIONS: [&str; 9] = [
    "isEventTime",
    "lateTolerance",
    "idleTimeout",
    "maxFuture",
    "stateTtl",
    "joinRowEncoding",
    "sendNilField",
    "sendMetaToSink",
    "sendError",
];

pub(super) fn is_private(topic: &str) -> bool {
    topic.starts_with(PRIVATE_PREFIX)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiveQuery {
    pub sql: String,
    #[serde(default)]
    options: Map<String, Json>,
    /// Asks for the changes of a mutable stream, in place of the rows that it holds.
    #[serde(default)]
    follow: bool,
}

/// By id, each run and who is to hear of its end.
pub type LiveQueries = HashMap<Text, (Run, oneshot::Sender<Result<(), String>>)>;

/// A run, as the task that passes its results on sees it.
struct Relay {
    subscriber: TopicSubscriber,
    input: Arc<Inbox>,
    connectivities: Vec<(Text, Arc<Connectivity>)>,
    /// Set where the query has its sources to itself, so that they can wait for the watcher.
    waits_for_delivery: bool,
    ended: oneshot::Receiver<Result<(), String>>,
}

impl Engine {
    /// Runs one SELECT. That on a table sends its rows and ends.
    pub async fn watch_query(&self, permit: WatchPermit, query: LiveQuery) -> Result<Watch> {
        let mut statements = sql::parse(&query.sql, self.limits()).map_err(EngineError::statement)?;
        let (Some(Parsed { statement: Statement::Select(select), .. }), true) =
            (statements.pop(), statements.is_empty())
        else {
            return Err(EngineError::statement("`sql` must be one SELECT; send other statements to POST /sql"));
        };
        let from = self.core.followed(&select.from.name.text).map(|it| it.declaration.relation.kind);
        let (mut watch, buffer) = Watch::new(permit);
        watch.is_live = query.follow || !(select.from.is_bounded || from.is_ok_and(|it| it != RelationKind::Stream));
        if watch.is_live {
            let definition = definition(query)?;
            let begun = self.in_transaction(|controller| {
                Box::pin(async move {
                    let prepared = controller.core.prepare_live_query(&definition)?;
                    controller.begin_live_query(definition, prepared, buffer).await
                })
            });
            (watch.columns, watch.warnings) = begun.await?;
        } else {
            let (core, text) = (self.core.clone(), query.sql);
            watch.warnings.extend(query.options.keys().map(|name| format!("`{name}` has no effect on a table")));
            let rows = blocking(move || core.query(&select, &text, finish_fetch)).await?;
            watch.columns =
                rows.iter().take(1).flat_map(|row| row.view().iter()).map(|(name, _)| name.into()).collect();
            tokio::spawn(send_answer(rows, buffer));
        }
        Ok(watch)
    }
}

fn definition(LiveQuery { sql, mut options, .. }: LiveQuery) -> Result<RuleDefinition> {
    if let Some(name) = options.keys().find(|name| !OPTIONS.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        return Err(EngineError::Invalid(format!(
            "a live query has no option `{name}`; it has {}",
            OPTIONS.join(", ")
        )));
    }
    if !options.keys().any(|name| name.eq_ignore_ascii_case("sendError")) {
        options.insert("sendError".to_owned(), true.into());
    }
    options.insert("bufferLength".to_owned(), BURST_ROWS.into());
    let id = format!("live-{}", uuid::Uuid::new_v4().simple());
    let action = json!({"memory": {"topic": format!("{PRIVATE_PREFIX}{id}")}});
    let rule = json!({"id": id, "temp": true, "sql": sql, "options": options, "actions": [action]});
    RuleDefinition::parse(&rule.to_string(), None)
}

async fn send_answer(rows: Vec<Row>, buffer: Arc<WatchBuffer>) {
    for some in rows.chunks(BATCH_ROWS).take_while(|_| !buffer.deserted.is_cancelled()) {
        buffer.room().await;
        buffer.offer(WatchEvent::Rows(Arc::new(Batch::of_rows(some, Envelope::default()))));
    }
    buffer.offer(WatchEvent::End(Ok(())));
}

impl Core {
    pub(super) fn prepare_live_query(&self, definition: &RuleDefinition) -> Result<Prepared> {
        let mut prepared = prepare_new(self, definition, self)?;
        for (input, source) in prepared.plan.inputs.iter().zip(&mut prepared.sources) {
            if let Some(visitor) = self.as_visitor(&input.relation) {
                *source = self.source(&visitor, &self.schemas()).map_err(EngineError::invalid)?.0;
            }
            if source.sharing.is_some() {
                source.policy = FullPolicy::DropOldest;
            }
        }
        Ok(prepared)
    }
}

impl Controller {
    /// Returns the query's columns and warnings.
    pub(super) async fn begin_live_query(
        &mut self,
        definition: RuleDefinition,
        mut prepared: Prepared,
        buffer: Arc<WatchBuffer>,
    ) -> Result<(Vec<Text>, Vec<String>)> {
        let (core, id) = (self.core.clone(), Text::from(&definition.id));
        let results = TopicFilter::parse(&format!("{PRIVATE_PREFIX}{id}")).map_err(EngineError::invalid)?;
        let subscriber = TopicSubscriber::new(&core.topics, results, FullPolicy::Block);
        let waits_for_delivery = prepared.sources.iter().all(|source| source.sharing.is_none());
        let names: Vec<_> =
            prepared.plan.inputs.iter().map(|it| Text::from(format!("`{}`", it.relation.name))).collect();
        let (columns, warnings) = (prepared.plan.output_columns.clone(), std::mem::take(&mut prepared.warnings));

        let rule_inputs = RuleInputs::attach(&id, &mut prepared, false, &mut self.open_sources, None);
        let (input, connectivities) =
            (rule_inputs.inbox().clone(), names.into_iter().zip(rule_inputs.connectivities()).collect());
        self.last_serial += 1;
        let (serial, booted) = (self.last_serial, self.booted.clone());
        let how = Launch {
            serial,
            saved: None,
            is_on_cycle: false,
            is_durable: false,
            booted,
            numbering: prepared.numbering(),
            awaited: Vec::new(),
        };
        let rule = Arc::new(Rule { definition, origin: Origin::Api, status: Arc::default() });
        let run = match Run::launch(&core, &rule, prepared, (rule_inputs, &mut self.open_sources), how) {
            Ok((run, _)) => run,
            Err((mut rule_inputs, error)) => {
                rule_inputs.detach(&mut self.open_sources).await;
                return Err(error);
            }
        };
        let (end, ended) = oneshot::channel();
        self.live_queries.insert(id.clone(), (run, end));
        let events = core.events.clone();
        tokio::spawn(async move {
            Relay { subscriber, input, connectivities, waits_for_delivery, ended }.run(&buffer).await;
            _ = events.send(Event::Ended { rule: id, serial });
        });
        Ok((columns.unwrap_or_default(), warnings))
    }

    /// Ends every query, and tells its watcher the `reason`.
    pub(in crate::engine) async fn fail_live_queries(&mut self, reason: &str) {
        for (run, end) in std::mem::take(&mut self.live_queries).into_values() {
            run.abandon(&mut self.open_sources).await;
            _ = end.send(Err(reason.to_owned()));
        }
    }

    /// For a query that has run out of input, has failed, or has lost its watcher.
    pub(in crate::engine) async fn end_live_query(&mut self, id: &str) {
        let Some((run, end)) = self.live_queries.remove(id) else { return };
        _ = end.send(match run.abandon(&mut self.open_sources).await {
            ExitReason::Done => Ok(()),
            ExitReason::Failed(reason) => Err(reason),
            ExitReason::Stopped => Err(EngineError::ShuttingDown.to_string()),
        });
    }

    pub(in crate::engine) async fn end_live_queries(&mut self) {
        for id in self.live_queries.keys().cloned().collect::<Vec<_>>() {
            self.end_live_query(&id).await;
        }
    }
}

impl Relay {
    async fn run(mut self, buffer: &WatchBuffer) {
        let mut reported_drops = 0;
        let mut report_drops = || {
            let dropped = self.input.dropped();
            buffer.offer(WatchEvent::Missed(dropped - std::mem::replace(&mut reported_drops, dropped)));
        };
        let pouring = async {
            loop {
                self.subscriber.ready().await;
                if self.waits_for_delivery {
                    buffer.room().await;
                }
                report_drops();
                self.subscriber.pour(buffer);
            }
        };
        let outcome = tokio::select! {
            () = buffer.deserted.cancelled() => return,
            outcome = &mut self.ended => outcome.unwrap_or_else(|_| Err(EngineError::ShuttingDown.to_string())),
            never = pouring => never,
            never = buffer.report_connectivity(&self.connectivities) => never,
        };
        report_drops();
        loop {
            buffer.room().await;
            if !self.subscriber.pour(buffer) {
                return buffer.offer(WatchEvent::End(outcome));
            }
        }
    }
}
