//! Runs SQL statements: definitions, and queries and changes on keyed tables.

use std::sync::Arc;

use brooklet_connector::QUEUE;
use brooklet_core::data::{Batch, Envelope, Row};
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_plan::{self as plan, PlanError, Relation, TableChange};
use brooklet_sql::{self as sql, Explain, Insert, Object, Parsed, Statement};

use super::catalog::{Declaration, Origin};
use super::controller::IfInUse;
use super::draft::OnConflict;
use super::error::{EngineError, Result};
use super::past::{Answer, AnswerLimit, HistoryRequest, Period};
use super::planner::located;
use super::queues::queue_reading;
use super::{Engine, blocking};

/// What one statement answered.
pub enum Outcome {
    /// In eKuiper's words.
    Message(String),
    Rows(Vec<Row>),
    /// Of a query over history, which says what it lacks.
    History(Answer),
    /// How many rows were written or deleted.
    Changed(usize),
}

/// Runs each statement in turn, up to the first that fails. A syntax error anywhere runs none.
pub async fn execute(engine: &Engine, text: &str, period: Period) -> Result<Vec<Outcome>> {
    let statements = sql::parse(text, engine.limits()).map_err(EngineError::statement)?;
    let text = Arc::<str>::from(text);
    let count = statements.len();
    if count == 0 {
        return Err(EngineError::statement("there is no statement in `sql`"));
    }
    let mut outcomes = Vec::new();
    for statement in statements {
        let done = outcomes.len();
        outcomes.push(run_statement(engine, statement, &text, period).await.map_err(|error| match done {
            0 => error,
            _ => EngineError::statement(format!(
                "statement {} of {count} failed, and those before it stand: {error}",
                done + 1
            )),
        })?);
    }
    Ok(outcomes)
}

async fn run_statement(
    engine: &Engine,
    Parsed { statement, span }: Parsed,
    text: &Arc<str>,
    period: Period,
) -> Result<Outcome> {
    let select = match &statement {
        Statement::Select(select) | Statement::Explain(Explain::Select(select)) => Some(select),
        Statement::Insert(insert) => insert.select.as_ref(),
        _ => None,
    };
    let history =
        select.map(|select| HistoryRequest::of(engine.planner(), select, text, period)).transpose()?.flatten();
    let message = match statement {
        Statement::Create(create) => {
            let declaration = Declaration::new(&create, text, span, Origin::Api)?;
            let object = if declaration.relation.mutable.is_some() { Object::Stream } else { create.object };
            let title = object.title();
            let name = &create.name.text;
            let notes = declaration.relation.notes.clone();
            let unless_exists = create.if_not_exists.then_some(create.object);
            let on_conflict = if create.or_replace { OnConflict::Replace } else { OnConflict::Refuse };
            if !declare(engine, declaration, on_conflict, unless_exists).await? {
                return Ok(Outcome::Message(format!("{title} {name} already exists.")));
            }
            let warnings = notes
                .into_iter()
                .chain(engine.planner().dictionary_warnings(name))
                .map(|it| format!("\nWarning: {it}"));
            format!("{title} {name} is created.{}", warnings.collect::<String>())
        }
        Statement::Alter(alter) => {
            let message = format!("{} {} is altered.", alter.object.title(), alter.name.text);
            let text = text.clone();
            engine
                .in_transaction(move |controller| Box::pin(async move { controller.alter(&alter, &text).await }))
                .await?;
            message
        }
        Statement::Drop { object, name, if_exists } => {
            match engine.drop_relation(&name.text, object, IfInUse::Refuse).await {
                Err(EngineError::NotFound(reason)) if if_exists => reason,
                outcome => outcome.map(|()| format!("{} {} is dropped.", object.title(), name.text))?,
            }
        }
        Statement::Reload(name) => {
            engine.tables().dictionaries().reload(name.as_ref().map(|it| it.text.as_str())).await?
        }
        Statement::Show(Object::Dictionary) => return Ok(Outcome::Rows(engine.tables().dictionaries().metrics())),
        Statement::Show(object) => {
            let row = |Declaration { relation, .. }: &Declaration| {
                let target = relation.link.clone().filter(|_| object == Object::Link).map(|it| ("target", it.into()));
                Row::from_pairs([("name", relation.name.clone().into())].into_iter().chain(target))
            };
            return Ok(Outcome::Rows(engine.catalog().declarations(object).iter().map(row).collect()));
        }
        Statement::Describe { object, name } => {
            let declaration = engine.catalog().declared(&name.text, object)?.declaration;
            if declaration.relation.view.is_some() {
                return Ok(Outcome::Message(declaration.shown()));
            }
            let statement = declaration.relation.dictionary.as_ref().map(|_| declaration.shown() + "\n");
            declaration.shown_relation().describe() + &statement.unwrap_or_default()
        }
        Statement::Explain(Explain::Relation { object, name }) => {
            engine.catalog().declared(&name.text, Some(object))?.declaration.shown()
        }
        Statement::Explain(Explain::Select(_)) if let Some(request) = &history => {
            let planner = engine.planner().clone();
            let request = request.clone();
            let query = blocking(move || request.plan(&planner)).await?;
            engine.secrets().remove_from(query.explain()).into_owned()
        }
        Statement::Select(_) if let Some(request) = &history => {
            let limit = AnswerLimit { rows: engine.limits().query_rows, bytes: engine.limits().state_bytes };
            return ask_history(engine, request.clone(), limit).await.map(Outcome::History);
        }
        Statement::Explain(Explain::Select(select)) => {
            let plan = plan::plan_select(&select, &*engine.catalog(), &engine.planner().plan_options());
            // A view may have been written with variables.
            engine.secrets().remove_from(&plan.map_err(located(text))?.explain).into_owned()
        }
        Statement::Select(select) => {
            let planner = engine.planner().clone();
            let text = text.clone();
            return blocking(move || planner.query(&select, &text)).await.map(Outcome::Rows);
        }
        Statement::Insert(statement) => {
            return insert(engine, statement, text.clone(), history).await.map(Outcome::Changed);
        }
        Statement::Update(update) => {
            let plan = |table: &_, options: &_| plan::plan_update(&update, table, options);
            return change_rows(engine, &update.table.text, plan, text).await;
        }
        Statement::Delete(delete) => {
            let plan = |table: &_, options: &_| plan::plan_delete(&delete, table, options);
            return change_rows(engine, &delete.table.text, plan, text).await;
        }
    };
    Ok(Outcome::Message(message))
}

/// The query ends if this call is dropped.
async fn ask_history(engine: &Engine, request: HistoryRequest, limit: AnswerLimit) -> Result<Answer> {
    let planner = engine.planner().clone();
    let cancel = engine.drained().child_token();
    let _cancel_on_drop = cancel.clone().drop_guard();
    blocking(move || request.plan(&planner)?.collect(limit, &cancel)).await
}

/// `history` is set where the rows come from a query over that.
async fn insert(engine: &Engine, insert: Insert, text: Arc<str>, history: Option<HistoryRequest>) -> Result<usize> {
    let declared = engine.catalog().followed(&insert.table.text)?;
    let relation = &declared.declaration.relation;
    if relation.view.is_some() {
        return Err(EngineError::statement(format!(
            "`{}` is a view, which holds no rows; insert into what it reads",
            relation.name
        )));
    }
    let planner = engine.planner().clone();
    let rows = match (insert.select.clone(), history) {
        (_, Some(request)) => {
            let limit = AnswerLimit { rows: usize::MAX, bytes: engine.limits().state_bytes };
            let Answer { columns, rows, warnings } = ask_history(engine, request, limit).await?;
            for warning in warnings {
                tracing::warn!("in an INSERT into `{}`: {}", relation.name, warning.escape_debug());
            }
            let options = planner.plan_options();
            plan::rows_of_insert_select(&insert, columns.as_deref(), rows, relation, &options)
                .map_err(located(&text))?
        }
        (Some(select), None) => {
            let target = relation.clone();
            blocking(move || planner.rows_to_insert(&insert, &select, &target, &text)).await?
        }
        (None, None) => plan::rows_of_insert(&insert, relation, &planner.plan_options()).map_err(located(&text))?,
    };
    if let Some(shared) = engine.tables().shared().get(&relation.name) {
        let count = rows.len();
        return shared.insert(rows, false).await.map(|_| count);
    }
    let Some((topic, table)) = declared.table else {
        return publish(engine, relation, &rows).await.map(|()| rows.len());
    };
    let written = blocking(move || table.insert_counting(&rows)).await?;
    engine.finish_write(&topic).await.map(|()| written)
}

pub(super) async fn publish(engine: &Engine, relation: &Relation, rows: &[Row]) -> Result<()> {
    let name = &relation.name;
    let topic = &relation.options.datasource;
    if relation.options.source_type == QUEUE {
        return append_to_queue(engine, relation, Batch::of_rows(rows, Envelope::default())).await;
    }
    if relation.options.source_type != "memory" {
        let source = &relation.options.source_type;
        return Err(EngineError::statement(format!(
            "`{name}` reads from {source}; INSERT needs a memory stream or table, or a queue"
        )));
    }
    let filter = check_topic(topic)
        .and_then(|()| TopicFilter::parse(topic))
        .map_err(|error| EngineError::statement(format!("`{name}` has no one topic to publish on: {error}")))?;
    let published = engine.publish_batch(topic, Batch::of_rows(rows, Envelope::default())).await;
    engine.make_write_durable(&filter).await.and(published)
}

async fn change_rows(
    engine: &Engine,
    name: &str,
    plan: impl FnOnce(&Arc<Relation>, &plan::PlanOptions) -> Result<TableChange, PlanError>,
    text: &str,
) -> Result<Outcome> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let relation = declared.declaration.relation;
    let mut change = plan(&relation, &engine.planner().plan_options()).map_err(located(text))?;
    let equalities = change.equalities().to_vec();
    if let Some(shared) = engine.tables().shared().get(&relation.name) {
        return shared.modify(&equalities, |row| change.apply(row)).await.map(Outcome::Changed);
    }
    let changed = blocking(move || table.modify(&equalities, |row| change.apply(row))).await?;
    if let Some((topic, _)) = &declared.table {
        engine.finish_write(topic).await?;
    }
    Ok(Outcome::Changed(changed))
}

/// Returns false, and changes nothing, if a relation of the kind `unless_exists` has the name.
async fn declare(
    engine: &Engine,
    declaration: Declaration,
    on_conflict: OnConflict,
    unless_exists: Option<Object>,
) -> Result<bool> {
    let declared = engine.in_transaction(move |controller| {
        Box::pin(async move {
            let incumbent = controller.catalog().relation(&declaration.relation.name);
            if incumbent.zip(unless_exists).is_some_and(|(incumbent, object)| incumbent.answers_to(object)) {
                return Ok(false);
            }
            controller.declare(declaration, on_conflict).await.map(|_| true)
        })
    });
    declared.await
}

/// Returns once the rows are committed. Appending and committing are two transactions, so that the
/// statements that come meanwhile share one checkpoint.
async fn append_to_queue(engine: &Engine, stream: &Relation, batch: Batch) -> Result<()> {
    let name = queue_reading(engine.planner(), stream).map_err(EngineError::statement)?.queue;
    let queues = engine.queues().clone();
    let (queue, end) = engine.in_transaction(move |_| Box::pin(async move { queues.append(&name, &batch) })).await?;
    let committed = engine.in_transaction(move |controller| {
        Box::pin(async move { if queue.end() < end { controller.checkpoint().await } else { Ok(()) } })
    });
    committed.await.map_err(|error| EngineError::invalid(format!("the rows may or may not be stored: {error}")))
}
