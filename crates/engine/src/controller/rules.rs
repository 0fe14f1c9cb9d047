//! Changes to rules: create, update, delete, start, stop and tag.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_plan::Kept;
use indexmap::IndexSet;

use super::Controller;
use crate::catalog::Origin;
use crate::draft::{Draft, OnConflict};
use crate::error::Result;
use crate::records;
use crate::refusal::RuleRefusal;
use crate::rule::{Rule, RuleDefinition};
use crate::set_aside::Dropped;

/// A rule that passed its checks.
pub struct Accepted {
    pub id: String,
    /// The streams and tables that it reads.
    pub sources: Vec<Text>,
    pub warnings: Vec<String>,
    /// Warnings that hold only while no other rule, or program, writes what this one reads.
    pub unwritten: Vec<String>,
    /// Says what state it loses, or would lose, of its earlier version.
    pub state_loss: Option<String>,
    /// How much of its state it has from its earlier version.
    pub kept_state: Kept,
}

impl Accepted {
    /// All that a person is warned of.
    pub fn diagnostics(&self) -> Vec<String> {
        [self.state_loss.as_slice(), &self.warnings, &self.unwritten].concat()
    }
}

/// What to do with the tags that a request gives.
#[derive(Clone, Copy)]
pub enum TagChange {
    Replace,
    Add,
    Remove,
}

impl Controller {
    pub(crate) async fn put_rule(&mut self, definition: RuleDefinition, on_conflict: OnConflict) -> Result<Accepted> {
        let mut draft = self.draft();
        let accepted = self.draft_rule(&mut draft, definition, on_conflict)?;
        let mut kept = self.commit(draft.finish()).await?;
        Ok(Accepted { kept_state: kept.remove(accepted.id.as_str()).unwrap_or_default(), ..accepted })
    }

    /// Checks the rule itself, whoever owns its id and whatever its version.
    pub(crate) fn validate_rule(&self, definition: RuleDefinition) -> Result<Accepted> {
        let mut draft = self.draft();
        if let Some(incumbent) = self.catalog().find_rule(&definition.id) {
            draft.drop_rule(&definition.id, &incumbent.origin)?;
        }
        self.draft_rule(&mut draft, definition, OnConflict::Replace)
    }

    fn draft_rule(&self, draft: &mut Draft, definition: RuleDefinition, on_conflict: OnConflict) -> Result<Accepted> {
        let rule = draft.put_rule(definition, Origin::Api, on_conflict)?;
        let unwritten = self.planner.unwritten(&rule.dependencies, &self.planner.written());
        let accepted = Accepted {
            id: rule.definition.id.clone(),
            sources: rule.dependencies.relations.clone(),
            warnings: rule.warnings.clone(),
            unwritten: unwritten.iter().map(ToString::to_string).collect(),
            state_loss: None,
            kept_state: Kept::default(),
        };
        Ok(Accepted { state_loss: self.foresee_losses(draft).remove(accepted.id.as_str()), ..accepted })
    }

    pub(crate) async fn delete_rule(&mut self, id: Text) -> Result<Dropped> {
        let mut draft = self.draft();
        draft.drop_rule(&id, &Origin::Api)?;
        self.commit(draft.finish()).await?;
        Ok(self.last_dropped)
    }

    pub(crate) async fn change_tags(&mut self, id: Text, change: TagChange, given: Vec<String>) -> Result<()> {
        let rule = self.catalog().rule(&id)?;
        rule.origin.admit(&Origin::Api, &id).map_err(RuleRefusal::OwnedByFile)?;
        let known = &rule.definition.tags;
        let tags: IndexSet<_> = match change {
            TagChange::Replace => given.iter().collect(),
            TagChange::Add => known.iter().chain(&given).collect(),
            TagChange::Remove => known.iter().filter(|tag| !given.contains(tag)).collect(),
        };
        let definition = rule.definition.with("tags", &tags.into_iter().cloned().collect())?;
        let triggered = rule.status.state().triggered;
        self.write(vec![records::rule_write(&definition, &rule.origin, triggered)]).await?;
        let tagged = Rule { definition, origin: Origin::Api, status: rule.status.clone() };
        self.catalog.publish(|catalog| catalog.with_rule(tagged));
        Ok(())
    }

    /// Starts the rules or, without `triggered`, stops them. Returns what became of each.
    pub(crate) async fn trigger(&mut self, ids: Vec<Text>, triggered: bool) -> Result<Vec<(Text, Result<()>)>> {
        let mut outcomes = Vec::new();
        let mut rules = Vec::new();
        for id in ids {
            match self.check_trigger(&id, triggered) {
                Ok(rule) => rules.push((id, rule)),
                Err(error) => outcomes.push((id, Err(error))),
            }
        }
        let leaving: Vec<_> = rules.iter().filter(|_| !triggered).map(|(id, _)| id.clone()).collect();
        self.checkpoint_before_stopping(&leaving).await;
        let record = |(_, rule): &(_, Arc<Rule>)| records::rule_write(&rule.definition, &rule.origin, Some(triggered));
        self.write(rules.iter().map(record).collect()).await?;
        self.supervisor.cancel(leaving).await;
        for (id, rule) in rules {
            outcomes.push((id, self.supervisor.trigger(&rule, triggered, &mut self.checkpointer).await));
        }
        Ok(outcomes)
    }

    /// A restart that would fail leaves the rule running as it is.
    fn check_trigger(&mut self, id: &str, triggered: bool) -> Result<Arc<Rule>> {
        let rule = self.catalog().rule(id)?;
        if triggered && self.is_running(id) {
            self.supervisor.prepare_to_run(&rule, &mut self.checkpointer)?;
        }
        Ok(rule)
    }
}
