//! Runs SQL statements: definitions, and queries and changes on keyed tables.

use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, EventRef, Row, Text};
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_plan::{self as plan, PlanError, Relation, RelationKind, TableChange};
use brooklet_sql::{self as sql, Explain, Insert, Object, Parsed, Select, Statement};

use super::catalog::{Declaration, DryRunCatalog, Origin};
use super::dictionaries::{finish_fetch, rows_for};
use super::draft::OnConflict;
use super::error::{EngineError, Result};
use super::{Core, Engine, blocking};
use crate::bus::{BackpressureMode, BlockedOn, PendingBackpressure, Publication};
use brooklet_connector::QUEUE;

pub enum Outcome {
    /// In eKuiper's words.
    Message(String),
    Rows(Vec<Row>),
    /// How many rows were written or deleted.
    Changed(usize),
}

impl Engine {
    /// Runs each statement in turn, up to the first that fails. A syntax error anywhere runs none.
    pub async fn execute(&self, text: &str) -> Result<Vec<Outcome>> {
        let statements = sql::parse(text, self.limits()).map_err(EngineError::statement)?;
        let (text, count) = (Arc::<str>::from(text), statements.len());
        if count == 0 {
            return Err(EngineError::Statement("there is no statement in `sql`".to_owned()));
        }
        let mut outcomes = Vec::new();
        for statement in statements {
            let done = outcomes.len();
            outcomes.push(self.run_statement(statement, &text).await.map_err(|error| match done {
                0 => error,
                _ => EngineError::Statement(format!(
                    "statement {} of {count} failed, and those before it stand: {error}",
                    done + 1
                )),
            })?);
        }
        Ok(outcomes)
    }

    async fn run_statement(&self, Parsed { statement, span }: Parsed, text: &Arc<str>) -> Result<Outcome> {
        let message = match statement {
            Statement::Create(create) => {
                let declaration = Declaration::new(&create, text, span, Origin::Api)?;
                let object = if declaration.relation.mutable.is_some() { Object::Stream } else { create.object };
                let (title, name) = (object.title(), &create.name.text);
                let notes = declaration.relation.notes.clone();
                if create.if_not_exists && self.core.declared(name, Some(create.object)).is_ok() {
                    return Ok(Outcome::Message(format!("{title} {name} already exists.")));
                }
                self.declare(declaration, if create.or_replace { OnConflict::Replace } else { OnConflict::Refuse })
                    .await?;
                let warnings =
                    notes.into_iter().chain(self.core.dictionary_warnings(name)).map(|it| format!("\nWarning: {it}"));
                format!("{title} {name} is created.{}", warnings.collect::<String>())
            }
            Statement::Drop { object, name, if_exists } => match self.drop_relation(&name.text, object, false).await {
                Err(EngineError::NotFound(reason)) if if_exists => reason,
                outcome => outcome.map(|()| format!("{} {} is dropped.", object.title(), name.text))?,
            },
            Statement::Reload(name) => self.reload_dictionaries(name.as_ref().map(|it| it.text.as_str())).await?,
            Statement::Show(Object::Dictionary) => return Ok(Outcome::Rows(self.dictionary_metrics())),
            Statement::Show(object) => {
                let row = |Declaration { relation, .. }: &Declaration| {
                    let target =
                        relation.link.clone().filter(|_| object == Object::Link).map(|it| ("target", it.into()));
                    Row::from_pairs([("name", relation.name.clone().into())].into_iter().chain(target))
                };
                return Ok(Outcome::Rows(self.declarations(object).iter().map(row).collect()));
            }
            Statement::Describe { object, name } => {
                let declaration = self.core.declared(&name.text, object)?.declaration;
                let statement = declaration.relation.dictionary.as_ref().map(|_| declaration.shown() + "\n");
                declaration.shown_relation().describe() + &statement.unwrap_or_default()
            }
            Statement::Explain(Explain::Relation { object, name }) => self.declaration(&name.text, object)?.shown(),
            Statement::Explain(Explain::Select(select)) => {
                let plan = plan::plan_select(&select, &DryRunCatalog(&self.core), &self.core.plan_options());
                plan.map_err(located(text))?.explain
            }
            Statement::Select(select) => {
                let (core, text) = (self.core.clone(), text.clone());
                return blocking(move || core.query(&select, &text, finish_fetch)).await.map(Outcome::Rows);
            }
            Statement::Insert(insert) => return self.insert(insert, text.clone()).await.map(Outcome::Changed),
            Statement::Update(update) => {
                let plan = |table: &_, options: &_| plan::plan_update(&update, table, options);
                return self.change_rows(&update.table.text, plan, text).await;
            }
            Statement::Delete(delete) => {
                let plan = |table: &_, options: &_| plan::plan_delete(&delete, table, options);
                return self.change_rows(&delete.table.text, plan, text).await;
            }
        };
        Ok(Outcome::Message(message))
    }

    /// Creates a stream or table, or replaces it. Running rules keep a stream's old definition.
    pub async fn put_relation(&self, name: &str, text: &str) -> Result<Object> {
        let declaration = self.core.read_declaration(text, name, None)?;
        let object = declaration.relation.object();
        self.declare(declaration, OnConflict::Replace).await.map(|()| object)
    }

    async fn declare(&self, declaration: Declaration, on_conflict: OnConflict) -> Result<()> {
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                let name = declaration.relation.name.clone();
                draft.put_relation(declaration, on_conflict)?;
                draft.check_joins_through_links(&name)?;
                let changes = draft.finish();
                controller.commit(changes).await.map(drop)
            })
        })
        .await
    }

    /// Refused while a running rule uses it, unless forced. A lookup table cannot be forced.
    pub async fn drop_relation(&self, name: &str, object: Object, is_forced: bool) -> Result<()> {
        let name = Text::from(name);
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let is_lookup = controller.core.declared(&name, Some(object))?.declaration.relation.kind
                    == RelationKind::LookupTable;
                if let Some(dictionary) = controller.core.dictionary_using(&name) {
                    let reason = format!("`{name}` is used by the dictionary `{dictionary}`; drop that first");
                    return Err(EngineError::Statement(reason));
                }
                let mut users = controller.graph.users(&name);
                users.retain(|rule| controller.runs.contains_key(rule));
                let mut draft = controller.draft();
                draft.drop_relation(&name, object, &Origin::Api)?;
                draft.refuse_if_linked(&name)?;
                let changes = draft.finish();
                if !users.is_empty() && (is_lookup || !is_forced) {
                    let named = users[..users.len().min(10)].join(", ");
                    return Err(EngineError::Statement(format!(
                        "`{name}` is used by running rules ({named}); stop them first"
                    )));
                }
                controller.commit(changes).await.map(drop)
            })
        })
        .await
    }

    async fn insert(&self, insert: Insert, text: Arc<str>) -> Result<usize> {
        let declared = self.core.followed(&insert.table.text)?;
        let relation = &declared.declaration.relation;
        let rows = plan::rows_of_insert(&insert, relation, &self.core.plan_options()).map_err(located(&text))?;
        if let Some(shared) = self.core.shared_tables.get(&relation.name) {
            let count = rows.len();
            return shared.insert(rows, false).await.map(|_| count);
        }
        let Some((topic, table)) = declared.table else {
            return self.publish(relation, &rows).await.map(|()| rows.len());
        };
        let written = blocking(move || table.insert_counting(&rows).map_err(EngineError::statement)).await?;
        self.finish_write(&topic).await.map(|()| written)
    }

    pub(super) async fn publish(&self, relation: &Relation, rows: &[Row]) -> Result<()> {
        let (name, topic) = (&relation.name, &relation.options.datasource);
        if relation.options.source_type == QUEUE {
            return self.append_to_queue(relation, Batch::of_rows(rows, Envelope::default())).await;
        }
        if relation.options.source_type != "memory" {
            let source = &relation.options.source_type;
            return Err(EngineError::Statement(format!(
                "`{name}` reads from {source}; INSERT needs a memory stream or table, or a queue"
            )));
        }
        let filter = check_topic(topic)
            .and_then(|()| TopicFilter::parse(topic))
            .map_err(|error| EngineError::Statement(format!("`{name}` has no one topic to publish on: {error}")))?;
        let published = self.publish_batch(topic, Batch::of_rows(rows, Envelope::default())).await;
        self.make_write_durable(&filter).await.and(published)
    }

    /// Publishes on a memory topic, and waits while a rule that reads it is busy.
    pub async fn publish_batch(&self, topic: &str, batch: Batch) -> Result<()> {
        let (time, mut pending, mut errors) =
            (self.core.settings.clock.now(), PendingBackpressure::default(), Vec::new());
        let how = Publication { topic, time, delete_key: None, backpressure: BackpressureMode::WhileBusy };
        self.core.topics.publish(how, batch, &mut pending, &mut errors);
        pending.wait_for_capacity(&BlockedOn::default()).await;
        errors.first().map_or(Ok(()), |first| {
            Err(EngineError::Statement(format!(
                "the rows were published, but a table refused {} of them: {first}",
                errors.len()
            )))
        })
    }

    async fn change_rows(
        &self,
        name: &str,
        plan: impl FnOnce(&Arc<Relation>, &plan::PlanOptions) -> Result<TableChange, PlanError>,
        text: &str,
    ) -> Result<Outcome> {
        let declared = self.core.followed(name)?;
        let (table, relation) = (declared.keyed_table()?.clone(), declared.declaration.relation);
        let mut change = plan(&relation, &self.core.plan_options()).map_err(located(text))?;
        let equalities = change.equalities().to_vec();
        if let Some(shared) = self.core.shared_tables.get(&relation.name) {
            return shared.modify(&equalities, |row| change.apply(row)).await.map(Outcome::Changed);
        }
        let changed =
            blocking(move || table.modify(&equalities, |row| change.apply(row)).map_err(EngineError::statement))
                .await?;
        if let Some((topic, _)) = &declared.table {
            self.finish_write(topic).await?;
        }
        Ok(Outcome::Changed(changed))
    }
}

impl Core {
    /// Blocking. `wait` sees the fetches of the dictionaries that it joins to their ends.
    pub(super) fn query(&self, select: &Select, text: &str, wait: plan::Wait) -> Result<Vec<Row>> {
        let mut query = plan::plan_query(select, self, &self.plan_options()).map_err(located(text))?;
        let (declared, now) = (self.followed(&query.table.name)?, self.settings.clock.now());
        if let Some(dictionary) = self.dictionary(&declared.declaration.relation.name) {
            let rows =
                rows_for(&query, &dictionary.map_err(EngineError::Statement)?).map_err(EngineError::statement)?;
            let mut all = Batch::default();
            rows.iter().for_each(|row| all.push(EventRef { row: row.view(), envelope: Envelope::at(now) }));
            return query.run(&all, now, wait).map_err(located(text));
        }
        let (equalities, mut wants_more) = (query.equalities().to_vec(), Ok(true));
        let scanned = declared.keyed_table()?.scan(&equalities, Envelope::at(now), |piece| {
            wants_more = query.push(piece, now, wait);
            wants_more == Ok(true)
        });
        scanned.map_err(EngineError::statement)?;
        wants_more.and_then(|_| query.finish(now, wait)).map_err(located(text))
    }
}

pub(super) fn located(text: &str) -> impl Fn(PlanError) -> EngineError {
    move |error| EngineError::InvalidStatement(error.located(text))
}
