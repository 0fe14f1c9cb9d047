//! What can be asked of rules: create, update, delete, start, stop and tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_plan::Kept;

use super::catalog::{DryRunCatalog, Origin};
use super::draft::OnConflict;
use super::error::{EngineError, Result};
use super::rule::{Phase, Prepared, Rule, RuleDefinition, prepare};
use super::variables::{Version, Written};
use super::{Controller, Core, Engine, records};

/// A rule that passed its checks.
pub struct Accepted {
    pub id: String,
    /// The streams and tables that it reads.
    pub sources: Vec<Text>,
    pub warnings: Vec<String>,
    /// Warnings that hold only while no other rule, or program, writes what this one reads.
    unwritten: Vec<String>,
    /// How much of its state it has from its earlier version.
    pub kept_state: Kept,
}

impl Accepted {
    /// All that a person is warned of.
    pub fn diagnostics(&self) -> Vec<String> {
        [&self.warnings[..], &self.unwritten].concat()
    }
}

#[derive(Clone, Copy)]
pub enum TagChange {
    Replace,
    Add,
    Remove,
}

impl Core {
    pub(super) fn rule(&self, id: &str) -> Result<Arc<Rule>> {
        let found = self.rules.get(id).map(|rule| rule.clone());
        found.ok_or_else(|| self.unknown_rule(id))
    }

    /// Reads an item of a ruleset or a bundle.
    pub(super) fn import_rule(&self, text: &str, id: &str, written: Option<Arc<Written>>) -> Result<RuleDefinition> {
        let old = self.rules.get(id).map(|rule| rule.clone());
        let old = old.as_ref().map(|rule| rule.definition.version()).unwrap_or_default();
        Version { text, written: written.as_deref() }.check_imported(old).map_err(EngineError::Invalid)?;
        Ok(RuleDefinition::parse(text, Some(id))?.written_as(written))
    }

    /// Plans a rule only to look at it. Planning is quick, so no rule keeps its plan's texts in memory.
    pub(super) fn replan(&self, id: &str) -> Result<Prepared> {
        prepare(self, &self.rule(id)?.definition, &DryRunCatalog(self))
    }

    pub(super) fn unknown_rule(&self, id: &str) -> EngineError {
        EngineError::not_found("Rule", id, &self.rules.iter().map(|rule| rule.key().to_string()).collect::<Vec<_>>())
    }

    pub(super) fn sorted_rules(&self) -> Vec<Arc<Rule>> {
        let mut rules: Vec<_> = self.rules.iter().map(|rule| rule.clone()).collect();
        rules.sort_by(|left, right| left.definition.id.cmp(&right.definition.id));
        rules
    }
}

impl Engine {
    pub async fn create_rule(&self, json: &str) -> Result<Accepted> {
        self.accept(RuleDefinition::parse(json, None)?, OnConflict::Refuse, true).await
    }

    /// Creates the rule or replaces it. A definition that fails leaves the old rule running.
    pub async fn put_rule(&self, id: &str, json: &str) -> Result<Accepted> {
        self.accept(RuleDefinition::parse(json, Some(id))?, OnConflict::Replace, true).await
    }

    pub async fn validate_rule(&self, json: &str) -> Result<Accepted> {
        self.accept(RuleDefinition::parse(json, None)?, OnConflict::Replace, false).await
    }

    async fn accept(&self, definition: RuleDefinition, on_conflict: OnConflict, commits: bool) -> Result<Accepted> {
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let id = definition.id.clone();
                // Validation is of the rule itself, whoever owns its id and whatever its version.
                let owner = controller.core.rules.get(id.as_str()).map(|rule| rule.origin.clone()).filter(|_| !commits);
                let mut draft = controller.draft();
                if let Some(owner) = owner {
                    draft.drop_rule(&id, &owner)?;
                }
                let rule = draft.put_rule(definition, Origin::Api, on_conflict)?;
                let (sources, warnings) = (rule.dependencies.relations.clone(), rule.warnings.clone());
                let (dependencies, changes) = (rule.dependencies.clone(), draft.finish());
                let unwritten = controller.unwritten(&dependencies, &controller.written());
                let unwritten = unwritten.iter().map(ToString::to_string).collect();
                let mut kept = if commits { controller.commit(changes).await? } else { BTreeMap::new() };
                let kept_state = kept.remove(id.as_str()).unwrap_or_default();
                Ok(Accepted { id, sources, warnings, unwritten, kept_state })
            })
        })
        .await
    }

    /// Also deletes the rule's saved state, and whatever it had not yet delivered.
    pub async fn delete_rule(&self, id: &str) -> Result<()> {
        let id = Text::from(id);
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                draft.drop_rule(&id, &Origin::Api)?;
                let changes = draft.finish();
                controller.commit(changes).await.map(drop)
            })
        })
        .await
    }

    /// Starts a rule, or with `false` stops it. Starting a running rule restarts it.
    pub async fn trigger_rule(&self, id: &str, triggered: bool) -> Result<()> {
        self.trigger_rules(vec![id.into()], triggered).await?.pop().map_or(Ok(()), |(_, outcome)| outcome)
    }

    /// As [`Engine::trigger_rule`], with one write to the disk for all.
    pub async fn trigger_rules(&self, ids: Vec<Text>, triggered: bool) -> Result<Vec<(Text, Result<()>)>> {
        self.in_transaction(move |controller| Box::pin(controller.trigger(ids, triggered))).await
    }

    /// The rules that have all of `tags`.
    pub fn rules_tagged(&self, tags: &[String]) -> Vec<Text> {
        let rules = self.core.sorted_rules().into_iter();
        let tagged = rules.filter(|rule| !tags.is_empty() && tags.iter().all(|tag| rule.definition.tags.contains(tag)));
        tagged.map(|rule| rule.definition.id.as_str().into()).collect()
    }

    pub async fn change_tags(&self, id: &str, change: TagChange, given: Vec<String>) -> Result<()> {
        let id = Text::from(id);
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let rule = controller.core.rule(&id)?;
                rule.origin.admit(&Origin::Api, &id).map_err(EngineError::Invalid)?;
                let known = &rule.definition.tags;
                let tags: indexmap::IndexSet<_> = match change {
                    TagChange::Replace => given.iter().collect(),
                    TagChange::Add => known.iter().chain(&given).collect(),
                    TagChange::Remove => known.iter().filter(|tag| !given.contains(tag)).collect(),
                };
                let definition = rule.definition.with("tags", &tags.into_iter().cloned().collect())?;
                let triggered = rule.status.state.lock().triggered;
                controller.write(vec![records::rule_write(&definition, &rule.origin, triggered)]).await?;
                controller
                    .core
                    .rules
                    .insert(id, Arc::new(Rule { definition, origin: Origin::Api, status: rule.status.clone() }));
                Ok(())
            })
        })
        .await
    }
}

impl Controller {
    async fn trigger(&mut self, ids: Vec<Text>, triggered: bool) -> Result<Vec<(Text, Result<()>)>> {
        let mut outcomes = Vec::new();
        let mut rules = Vec::new();
        for id in ids {
            // A restart that would fail leaves the rule running as it is.
            let checked = self.core.rule(&id).and_then(|rule| match triggered && self.runs.contains_key(&id) {
                true => self.prepare_to_run(&rule).map(|_| rule),
                false => Ok(rule),
            });
            match checked {
                Ok(rule) => rules.push((id, rule)),
                Err(error) => outcomes.push((id, Err(error))),
            }
        }
        let leaving: Vec<_> = rules.iter().filter(|_| !triggered).map(|(id, _)| id.clone()).collect();
        self.make_durable(leaving.clone()).await;
        let record = |(_, rule): &(_, Arc<Rule>)| records::rule_write(&rule.definition, &rule.origin, Some(triggered));
        self.write(rules.iter().map(record).collect()).await?;
        self.cancel(leaving).await;

        let now = self.core.settings.clock.now();
        for (id, rule) in rules {
            {
                let mut state = rule.status.state.lock();
                (state.triggered, state.since, state.failures_in_a_row) = (Some(triggered), now, 0);
            }
            self.reconcile(&id, true).await;
            let state = rule.status.state.lock();
            let failure = (state.phase == Phase::Failed).then(|| EngineError::Invalid(state.message.clone()));
            outcomes.push((id, failure.map_or(Ok(()), Err)));
        }
        Ok(outcomes)
    }
}
