//! Runs SQL statements: definitions, and queries and changes on keyed tables.

use std::sync::Arc;

use super::catalog::{Declaration, Dry, Origin};
use super::dictionaries::{finish_fetch, rows_for};
use super::draft::OnConflict;
use super::error::{EngineError, Result};
use super::{Core, Engine, blocking};
use crate::bus::{Blame, Debts, Patience, Publication};
use crate::data::{Batch, Envelope, EventRef, Row, RowError, RowRef, Text};
use crate::plan::{self, PlanError, Relation, RelationKind, TableChange};
use crate::sql::{self, Explain, Insert, Object, Parsed, Select, Statement};
use crate::table::{Fetch, Lookup};
use crate::topic::check_topic;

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
                let (title, name) = (create.object.title(), &create.name.text);
                if create.if_not_exists && self.core.declared(name, Some(create.object)).is_ok() {
                    return Ok(Outcome::Message(format!("{title} {name} already exists.")));
                }
                self.declare(declaration, if create.or_replace { OnConflict::Replace } else { OnConflict::Refuse })
                    .await?;
                let warnings = self.core.dictionary_warnings(name).into_iter().map(|it| format!("\nWarning: {it}"));
                format!("{title} {name} is created.{}", warnings.collect::<String>())
            }
            Statement::Drop { object, name, if_exists } => match self.drop_relation(&name.text, object, false).await {
                Err(EngineError::NotFound(reason)) if if_exists => reason,
                outcome => outcome.map(|()| format!("{} {} is dropped.", object.title(), name.text))?,
            },
            Statement::Reload(name) => self.reload_dictionaries(name.as_ref().map(|it| it.text.as_str())).await?,
            Statement::Show(Object::Dictionary) => return Ok(Outcome::Rows(self.dictionary_figures())),
            Statement::Show(object) => {
                let row = |it: &Declaration| Row::from_pairs([("name", it.relation.name.clone().into())]);
                return Ok(Outcome::Rows(self.declarations(object).iter().map(row).collect()));
            }
            Statement::Describe { object, name } => {
                let declaration = self.core.declared(&name.text, object)?.declaration;
                let statement = declaration.relation.dictionary.as_ref().map(|_| declaration.shown() + "\n");
                declaration.relation.describe() + &statement.unwrap_or_default()
            }
            Statement::Explain(Explain::Relation { object, name }) => self.declaration(&name.text, object)?.shown(),
            Statement::Explain(Explain::Select(select)) => {
                let plan = plan::plan_select(&select, &Dry(&self.core), &self.core.settings.plan_options());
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
        let declaration = Declaration::parse(text, name, Origin::Api, self.limits())?;
        let object = declaration.relation.object();
        self.declare(declaration, OnConflict::Replace).await.map(|()| object)
    }

    async fn declare(&self, declaration: Declaration, on_conflict: OnConflict) -> Result<()> {
        self.in_turn(move |control| {
            Box::pin(async move {
                let mut draft = control.draft();
                draft.put_relation(declaration, on_conflict)?;
                let changes = draft.finish();
                control.commit(changes).await.map(drop)
            })
        })
        .await
    }

    /// Refused while a running rule uses it, unless forced. A lookup table cannot be forced.
    pub async fn drop_relation(&self, name: &str, object: Object, is_forced: bool) -> Result<()> {
        let name = Text::from(name);
        self.in_turn(move |control| {
            Box::pin(async move {
                let is_lookup =
                    control.core.declared(&name, Some(object))?.declaration.relation.kind == RelationKind::LookupTable;
                if let Some(dictionary) = control.core.dictionary_using(&name) {
                    let reason = format!("`{name}` is used by the dictionary `{dictionary}`; drop that first");
                    return Err(EngineError::Statement(reason));
                }
                let mut users = control.graph.users(&name);
                users.retain(|rule| control.runs.contains_key(rule));
                let mut draft = control.draft();
                draft.drop_relation(&name, object, &Origin::Api)?;
                let changes = draft.finish();
                if !users.is_empty() && (is_lookup || !is_forced) {
                    let named = users[..users.len().min(10)].join(", ");
                    return Err(EngineError::Statement(format!(
                        "`{name}` is used by running rules ({named}); stop them first"
                    )));
                }
                control.commit(changes).await.map(drop)
            })
        })
        .await
    }

    async fn insert(&self, insert: Insert, text: Arc<str>) -> Result<usize> {
        let declared = self.core.declared(&insert.table.text, None)?;
        let relation = &declared.declaration.relation;
        let rows =
            plan::rows_of_insert(&insert, relation, &self.core.settings.plan_options()).map_err(located(&text))?;
        let count = rows.len();
        match declared.table {
            Some((_, table)) => {
                blocking(move || table.insert_all(&rows).map_err(EngineError::statement)).await?;
                self.core.commit_tables().await?;
            }
            None => self.publish(relation, &rows).await?,
        }
        Ok(count)
    }

    async fn publish(&self, relation: &Relation, rows: &[Row]) -> Result<()> {
        let (name, topic) = (&relation.name, &relation.options.datasource);
        if relation.options.source_type != "memory" {
            let source = &relation.options.source_type;
            return Err(EngineError::Statement(format!(
                "`{name}` reads from {source}; INSERT needs a memory stream or table"
            )));
        }
        check_topic(topic)
            .map_err(|error| EngineError::Statement(format!("`{name}` has no one topic to publish on: {error}")))?;
        let published = self.publish_batch(topic, Batch::of_rows(rows, Envelope::default())).await;
        self.core.commit_tables().await.and(published)
    }

    /// Publishes on a memory topic, and waits while a rule that reads it is busy.
    pub async fn publish_batch(&self, topic: &str, batch: Batch) -> Result<()> {
        let (time, mut debts, mut errors) = (self.core.settings.clock.now(), Debts::default(), Vec::new());
        let how = Publication { topic, time, delete_key: None, patience: Patience::WhileBusy };
        self.core.topics.publish(how, batch, &mut debts, &mut errors);
        debts.settle(&Blame::default()).await;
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
        let (relation, table) = (self.core.declared(name, None)?.declaration.relation, self.core.keyed_table(name)?);
        let mut change = plan(&relation, &self.core.settings.plan_options()).map_err(located(text))?;
        let equalities = change.equalities().to_vec();
        let changed =
            blocking(move || table.modify(&equalities, |row| change.apply(row)).map_err(EngineError::statement))
                .await?;
        self.core.commit_tables().await.map(|()| Outcome::Changed(changed))
    }
}

impl Core {
    /// Blocking. `wait` sees the fetches of the dictionaries that it joins to their ends.
    pub(super) fn query(
        &self,
        select: &Select,
        text: &str,
        wait: fn(Fetch) -> Result<Option<Box<dyn Lookup>>, RowError>,
    ) -> Result<Vec<Row>> {
        let query = plan::plan_query(select, self, &self.settings.plan_options()).map_err(located(text))?;
        let (mut rows, now) = (Batch::default(), self.settings.clock.now());
        let mut take = |row: RowRef<'_>| rows.push(EventRef { row, envelope: Envelope::at(now) });
        match self.dictionary(&query.table.name).transpose().map_err(EngineError::Statement)? {
            Some(it) => rows_for(&query, &it).map_err(EngineError::statement)?.iter().map(Row::view).for_each(take),
            None => self.keyed_table(&query.table.name)?.select(query.equalities(), &mut take),
        }
        query.run(&rows, now, wait).map_err(located(text))
    }
}

pub(super) fn located(text: &str) -> impl Fn(PlanError) -> EngineError {
    move |error| EngineError::statement(error.located(text))
}
