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

use super::spool::{BURST_ROWS, Seat, Sighting, Siphon, Spool, Watch};
use super::visit::as_visitor;
use crate::bus::{FullPolicy, Inbox};
use crate::connector::Link;
use crate::engine::catalog::Origin;
use crate::engine::dictionaries::finish_fetch;
use crate::engine::error::{EngineError, Result};
use crate::engine::rule::{Prepared, Rule, RuleDefinition, prepare_new};
use crate::engine::run::{Ending, Intake, Launch, Run};
use crate::engine::{Control, Core, Engine, Event, blocking};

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
    siphon: Siphon,
    input: Arc<Inbox>,
    links: Vec<(Text, Arc<Link>)>,
    /// Set where the query has its sources to itself, so that they can wait for the watcher.
    is_patient: bool,
    ended: oneshot::Receiver<Result<(), String>>,
}

impl Engine {
    /// Runs one SELECT. That on a table sends its rows and ends.
    pub async fn watch_query(&self, seat: Seat, query: LiveQuery) -> Result<Watch> {
        let mut statements = sql::parse(&query.sql, self.limits()).map_err(EngineError::statement)?;
        let (Some(Parsed { statement: Statement::Select(select), .. }), true) =
            (statements.pop(), statements.is_empty())
        else {
            return Err(EngineError::statement("`sql` must be one SELECT; send other statements to POST /sql"));
        };
        let from = self.core.followed(&select.from.name.text).map(|it| it.declaration.relation.kind);
        let (mut watch, spool) = Watch::new(seat);
        watch.is_live = query.follow || !(select.from.is_bounded || from.is_ok_and(|it| it != RelationKind::Stream));
        if watch.is_live {
            let definition = definition(query)?;
            let begun = self.in_turn(|control| {
                Box::pin(async move {
                    let prepared = control.core.prepare_live_query(&definition)?;
                    control.begin_live_query(definition, prepared, spool).await
                })
            });
            (watch.columns, watch.warnings) = begun.await?;
        } else {
            let (core, text) = (self.core.clone(), query.sql);
            watch.warnings.extend(query.options.keys().map(|name| format!("`{name}` has no effect on a table")));
            let rows = blocking(move || core.query(&select, &text, finish_fetch)).await?;
            watch.columns =
                rows.iter().take(1).flat_map(|row| row.view().iter()).map(|(name, _)| name.into()).collect();
            tokio::spawn(send_answer(rows, spool));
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

async fn send_answer(rows: Vec<Row>, spool: Arc<Spool>) {
    for some in rows.chunks(BATCH_ROWS).take_while(|_| !spool.deserted.is_cancelled()) {
        spool.room().await;
        spool.offer(Sighting::Rows(Arc::new(Batch::of_rows(some, Envelope::default()))));
    }
    spool.offer(Sighting::End(Ok(())));
}

impl Core {
    pub(super) fn prepare_live_query(&self, definition: &RuleDefinition) -> Result<Prepared> {
        let mut prepared = prepare_new(self, definition, self)?;
        for (input, source) in prepared.plan.inputs.iter().zip(&mut prepared.sources) {
            if matches!(input.relation.options.source_type.as_str(), "mqtt" | "file") {
                *source = self.source(&as_visitor(&input.relation), &self.schemas()).map_err(EngineError::invalid)?.0;
            }
            if source.sharing.is_some() {
                source.policy = FullPolicy::DropOldest;
            }
        }
        Ok(prepared)
    }
}

impl Control {
    /// Returns the query's columns and warnings.
    pub(super) async fn begin_live_query(
        &mut self,
        definition: RuleDefinition,
        mut prepared: Prepared,
        spool: Arc<Spool>,
    ) -> Result<(Vec<Text>, Vec<String>)> {
        let (core, id) = (self.core.clone(), Text::from(&definition.id));
        let results = TopicFilter::parse(&format!("{PRIVATE_PREFIX}{id}")).map_err(EngineError::invalid)?;
        let siphon = Siphon::new(&core.topics, results, FullPolicy::Block);
        let is_patient = prepared.sources.iter().all(|source| source.sharing.is_none());
        let names: Vec<_> =
            prepared.plan.inputs.iter().map(|it| Text::from(format!("`{}`", it.relation.name))).collect();
        let (columns, warnings) = (prepared.plan.output_columns.clone(), std::mem::take(&mut prepared.warnings));

        let intake = Intake::attach(&id, &mut prepared, false, &mut self.feeds, None);
        let (input, links) = (intake.inbox().clone(), names.into_iter().zip(intake.links()).collect());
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
        let rule = Arc::new(Rule { definition, origin: Origin::Api, life: Arc::default() });
        let run = match Run::launch(&core, &rule, prepared, (intake, &mut self.feeds), how) {
            Ok((run, _)) => run,
            Err((mut intake, error)) => {
                intake.detach(&mut self.feeds).await;
                return Err(error);
            }
        };
        let (end, ended) = oneshot::channel();
        self.live_queries.insert(id.clone(), (run, end));
        let events = core.events.clone();
        tokio::spawn(async move {
            Relay { siphon, input, links, is_patient, ended }.run(&spool).await;
            _ = events.send(Event::Ended { rule: id, serial });
        });
        Ok((columns.unwrap_or_default(), warnings))
    }

    /// Ends every query, and tells its watcher the `reason`.
    pub(in crate::engine) async fn fail_live_queries(&mut self, reason: &str) {
        for (run, end) in std::mem::take(&mut self.live_queries).into_values() {
            run.abandon(&mut self.feeds).await;
            _ = end.send(Err(reason.to_owned()));
        }
    }

    /// For a query that has run out of input, has failed, or has lost its watcher.
    pub(in crate::engine) async fn end_live_query(&mut self, id: &str) {
        let Some((run, end)) = self.live_queries.remove(id) else { return };
        _ = end.send(match run.abandon(&mut self.feeds).await {
            Ending::Done => Ok(()),
            Ending::Failed(reason) => Err(reason),
            Ending::Stopped => Err(EngineError::ShuttingDown.to_string()),
        });
    }

    pub(in crate::engine) async fn end_live_queries(&mut self) {
        for id in self.live_queries.keys().cloned().collect::<Vec<_>>() {
            self.end_live_query(&id).await;
        }
    }
}

impl Relay {
    async fn run(mut self, spool: &Spool) {
        let mut reported_drops = 0;
        let mut report_drops = || {
            let dropped = self.input.dropped();
            spool.offer(Sighting::Missed(dropped - std::mem::replace(&mut reported_drops, dropped)));
        };
        let pouring = async {
            loop {
                self.siphon.ready().await;
                if self.is_patient {
                    spool.room().await;
                }
                report_drops();
                self.siphon.pour(spool);
            }
        };
        let outcome = tokio::select! {
            () = spool.deserted.cancelled() => return,
            outcome = &mut self.ended => outcome.unwrap_or_else(|_| Err(EngineError::ShuttingDown.to_string())),
            never = pouring => never,
            never = spool.report_links(&self.links) => never,
        };
        report_drops();
        loop {
            spool.room().await;
            if !self.siphon.pour(spool) {
                return spool.offer(Sighting::End(outcome));
            }
        }
    }
}
