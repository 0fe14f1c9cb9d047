//! Drafts changes to the scripts, and finds the rules that call them.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_expr::Script;
use brooklet_plan::Catalog as _;

use super::{Draft, OnConflict};
use crate::catalog::Origin;
use crate::error::Result;
use crate::planner::Planner;
use crate::refusal::{RelationRefusal, ResourceRefusal};
use crate::rule::{RuleDefinition, prepare};
use crate::scripts::unknown_script;

impl Draft {
    pub fn put_script(&mut self, script: Arc<Script>, on_conflict: OnConflict) -> Result<()> {
        let scripts = self.scripts();
        if let Some(old) = scripts.get(&script.id) {
            admit(old, script.owner.as_ref())?;
            // Names that differ only in case are two scripts to eKuiper, and one function to SQL.
            if on_conflict == OnConflict::Refuse || (old.id != script.id && script.owner.is_none()) {
                return Err(ResourceRefusal::ScriptExists(old.id.clone()).into());
            }
        }
        // The rule files are all drafted again at each edit of one, and loading a script runs it.
        let is_stored = |old: &Arc<Script>| old.id == script.id && old.source == script.source;
        if !self.base.scripts().get(&script.id).is_some_and(is_stored) {
            scripts.check(&script).map_err(ResourceRefusal::Script)?;
        }
        self.changes.scripts = Some(scripts.with(script));
        Ok(())
    }

    /// For a request through REST, which can drop neither the script of a rule file nor one that a rule calls.
    pub fn drop_script(&mut self, name: &str) -> Result<()> {
        let scripts = self.scripts();
        let old = scripts.get(name).ok_or_else(|| unknown_script(name, &scripts))?;
        admit(old, None)?;
        let rules = self.callers_of(&old.id);
        if !rules.is_empty() {
            return Err(ResourceRefusal::ScriptInUse { name: old.id.clone(), rules }.into());
        }
        self.drop_scripts(|script| script.id == old.id);
        Ok(())
    }

    pub fn drop_scripts(&mut self, is_dropped: impl Fn(&Script) -> bool) {
        let old = self.scripts();
        let dropped = old.iter().filter(|script| is_dropped(script));
        self.changes.scripts = Some(dropped.fold(old.clone(), |scripts, script| scripts.without(&script.id)));
    }

    /// The rules that would call the script `id` after the draft.
    pub fn callers_of(&self, id: &str) -> Vec<Text> {
        let drafted = self.changes.rules.values().flatten().map(|rule| &rule.definition);
        let rules = self.undrafted_rules().chain(drafted);
        rules.filter(|rule| self.scripts_called_by(rule).contains(id)).map(|rule| Text::from(&rule.id)).collect()
    }

    /// Refuses a new version of the script `id` that would break a rule which the draft leaves alone. Only becoming an
    /// aggregate, or ceasing to be one, can do that.
    pub fn check_callers(&self, id: &str) -> Result<()> {
        let was_aggregate = self.base.scripts().get(id).map(|old| old.is_aggregate);
        if was_aggregate.is_none() || was_aggregate == self.scripts().get(id).map(|new| new.is_aggregate) {
            return Ok(());
        }
        for rule in self.undrafted_rules() {
            if let Err(error) = prepare(&self.planner, rule, self)
                && prepare(&self.planner, rule, &*self.base).is_ok()
            {
                return Err(
                    RelationRefusal::BreaksRule { rule: Text::from(&rule.id), cause: Box::new(error.into()) }.into()
                );
            }
        }
        Ok(())
    }

    fn undrafted_rules(&self) -> impl Iterator<Item = &RuleDefinition> {
        let definitions = self.base.rules().map(|rule| &rule.definition);
        definitions.filter(|definition| !self.changes.rules.contains_key(definition.id.as_str()))
    }

    /// Plans the rule, and notes what the planner asks for. That sees through views and graphs.
    fn scripts_called_by(&self, rule: &RuleDefinition) -> BTreeSet<Text> {
        self.called_scripts.lock().clear();
        _ = prepare(&self.planner, rule, self);
        std::mem::take(&mut *self.called_scripts.lock())
    }
}

impl Planner {
    /// The ids of the scripts that a rule calls.
    pub fn scripts_called_by(&self, rule: &RuleDefinition) -> BTreeSet<Text> {
        Draft::new(Arc::new(self.clone())).scripts_called_by(rule)
    }
}

/// Refuses a change by anyone but the rule file that the script comes from.
fn admit(old: &Script, changer: Option<&Text>) -> Result<(), ResourceRefusal> {
    let origin = |owner: Option<&Text>| owner.cloned().map_or(Origin::Api, Origin::File);
    origin(old.owner.as_ref()).admit(&origin(changer), &old.id).map_err(ResourceRefusal::OwnedByFile)
}
