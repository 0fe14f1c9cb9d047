//! A query that runs for as long as somebody watches it.
//!
//! It is a run like a rule's, with no place in the catalog, and its results go over a memory topic of
//! its own. Invariant: it takes nothing from the rules, neither their time nor their messages.

use std::sync::Arc;

use brooklet_connector::Connectivity;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Row, Text};
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::bus::{FullPolicy, LIVE_PREFIX, Topics};
use brooklet_engine::past::{HistoryRequest, QUERY_OPTIONS};
use brooklet_engine::variables::fill_in_json;
use brooklet_engine::{
    Controller, Engine, EngineError, LiveRun, Planner, Prepared, Result, RuleDefinition, blocking, prepare_new,
};
use brooklet_plan::{Catalog, plan_query, starts_from_table};
use brooklet_sql::{self as sql, Parsed, Statement};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::buffer::{BURST_ROWS, TopicSubscriber, Watch, WatchBuffer, WatchEvent, WatchPermit};
use super::past::{TypedTime, period_of, watch_history};

/// The one option that a live query has besides [`QUERY_OPTIONS`].
const SEND_ERROR: &str = "sendError";

pub(super) fn is_private(topic: &str) -> bool {
    topic.starts_with(LIVE_PREFIX)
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
    /// With `until`, the arrivals that a query over history is to cover.
    since: Option<TypedTime>,
    until: Option<TypedTime>,
    /// The rule whose variables `sql` and `options` may name.
    #[serde(rename = "variablesOf")]
    pub variables_of: Option<String>,
}

impl LiveQuery {
    /// Gives its variables the values that they have in the rule `variables_of`.
    pub fn fill_in_variables(&mut self, engine: &Engine) -> Result<()> {
        let Some(id) = &self.variables_of else { return Ok(()) };
        let rule = engine.catalog().rule(id)?;
        let Some(written) = &rule.definition.written else { return Ok(()) };
        let document = json!({"sql": self.sql, "options": self.options});
        let filled = fill_in_json(&document, &|name| written.values.get(name).cloned());
        let filled = filled.map_err(EngineError::statement)?;
        self.sql = filled["sql"].as_str().unwrap_or_default().to_owned();
        self.options = filled["options"].as_object().cloned().unwrap_or_default();
        Ok(())
    }
}

/// A run, as the task that passes its results on sees it.
struct Relay {
    subscriber: TopicSubscriber,
    run: LiveRun,
    connectivities: Vec<(Text, Arc<Connectivity>)>,
    /// Set where the query has its sources to itself, so that they can wait for the watcher.
    waits_for_delivery: bool,
}

/// Runs one SELECT. That on a table or on history sends its rows and ends.
pub async fn watch_query(engine: &Engine, permit: WatchPermit, query: LiveQuery) -> Result<Watch> {
    let mut statements = sql::parse(&query.sql, engine.limits()).map_err(EngineError::statement)?;
    let (Some(Parsed { statement: Statement::Select(select), .. }), true) = (statements.pop(), statements.is_empty())
    else {
        return Err(EngineError::statement("`sql` must be one SELECT; send other statements to POST /sql"));
    };
    let period = period_of(engine, query.since.as_ref(), query.until.as_ref())?;
    if let Some(request) = HistoryRequest::of(engine.planner(), &select, &query.sql, period)? {
        if query.follow {
            return Err(EngineError::statement("a query over history ends, so it cannot `follow`; leave that out"));
        }
        return watch_history(engine, permit, request.with_options(query.options)?).await;
    }
    let (mut watch, buffer) = Watch::new(permit);
    watch.is_live = query.follow || !starts_from_table(&select, &*engine.catalog());
    if watch.is_live {
        let definition = definition(query)?;
        let topics = engine.topics().clone();
        let begun = engine.in_transaction(move |controller| {
            Box::pin(async move {
                let prepared = prepare_live_query(controller.planner(), &definition)?;
                begin_live_query(controller, &topics, definition, prepared, buffer).await
            })
        });
        (watch.columns, watch.warnings) = begun.await?;
    } else {
        let planner = engine.planner().clone();
        let text = query.sql;
        watch.warnings.extend(query.options.keys().map(|name| format!("`{name}` has no effect on a table")));
        let selected = plan_query(&select, &*planner, &planner.plan_options()).ok().and_then(|it| it.output_columns);
        let rows = blocking(move || planner.query(&select, &text)).await?;
        let of_first_row = || rows.iter().take(1).flat_map(|row| row.view().iter()).map(|(name, _)| name.into());
        watch.columns = selected.unwrap_or_else(|| of_first_row().collect());
        tasks::spawn(send_answer(rows, buffer));
    }
    Ok(watch)
}

fn definition(LiveQuery { sql, mut options, .. }: LiveQuery) -> Result<RuleDefinition> {
    let known = [&QUERY_OPTIONS[..], &[SEND_ERROR]].concat();
    if let Some(name) = options.keys().find(|name| !known.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        return Err(EngineError::invalid(format!("a live query has no option `{name}`; it has {}", known.join(", "))));
    }
    if !options.keys().any(|name| name.eq_ignore_ascii_case(SEND_ERROR)) {
        options.insert(SEND_ERROR.to_owned(), true.into());
    }
    options.insert("bufferLength".to_owned(), BURST_ROWS.into());
    let id = format!("live-{}", uuid::Uuid::new_v4().simple());
    let action = json!({"memory": {"topic": format!("{LIVE_PREFIX}{id}")}});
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

pub(super) fn prepare_live_query(planner: &Planner, definition: &RuleDefinition) -> Result<Prepared> {
    let mut prepared = prepare_new(planner, definition, planner)?;
    for (input, source) in prepared.plan.inputs.iter().zip(&mut prepared.sources) {
        if let Some(visitor) = planner.as_visitor(&input.relation) {
            *source = planner.source(&visitor, &planner.schemas()).map_err(EngineError::invalid)?.0;
        }
        if source.sharing.is_some() {
            source.policy = FullPolicy::DropOldest;
        }
    }
    Ok(prepared)
}

/// Starts the query, and the task that pours its results into `buffer`. Returns its columns and warnings.
pub(super) async fn begin_live_query(
    controller: &mut Controller,
    topics: &Arc<Topics>,
    definition: RuleDefinition,
    mut prepared: Prepared,
    buffer: Arc<WatchBuffer>,
) -> Result<(Vec<Text>, Vec<String>)> {
    let results = TopicFilter::parse(&format!("{LIVE_PREFIX}{}", definition.id)).map_err(EngineError::invalid)?;
    let subscriber = TopicSubscriber::new(topics, results, FullPolicy::Block);
    let waits_for_delivery = prepared.sources.iter().all(|source| source.sharing.is_none());
    let names: Vec<_> = prepared.plan.inputs.iter().map(|it| Text::from(format!("`{}`", it.relation.name))).collect();
    let columns = prepared.plan.output_columns.clone().unwrap_or_default();
    let warnings = std::mem::take(&mut prepared.warnings);

    let run = controller.begin_live_query(definition, prepared).await?;
    let connectivities = names.into_iter().zip(run.connectivities().iter().cloned()).collect();
    let relay = Relay { subscriber, run, connectivities, waits_for_delivery };
    tasks::spawn(async move { relay.run(&buffer).await });
    Ok((columns, warnings))
}

impl Relay {
    async fn run(mut self, buffer: &WatchBuffer) {
        let input = self.run.input().clone();
        let mut reported_drops = 0;
        let mut report_drops = || {
            let dropped = input.dropped();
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
            outcome = self.run.ended() => outcome,
            never = pouring => never,
            never = buffer.report_connectivity(&self.connectivities) => never,
        };
        report_drops();
        loop {
            buffer.room().await;
            if !self.subscriber.pour(buffer) {
                return buffer.offer(WatchEvent::End(outcome.map_err(Into::into)));
            }
        }
    }
}
