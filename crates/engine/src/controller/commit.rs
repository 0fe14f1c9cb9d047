//! Puts checked changes on disk, and then into effect.

use std::collections::{BTreeMap, BTreeSet};

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_expr::Script;
use brooklet_plan::Kept;
use brooklet_store::Section;

use super::Controller;
use super::departures::{Departures, absence_writes, state_deletions};
use crate::catalog::{Catalog, Declared, Origin};
use crate::draft::{Changes, Draft, NewRule};
use crate::error::Result;
use crate::history::Series;
use crate::records::{self, Write};
use crate::run::queue_prefix;
use crate::tables::{Relations, Rows, absent_stream_writes};
use crate::{blocking, conf_keys, schemas, scripts};

impl Controller {
    /// Returns how much state each rule took over from its earlier version.
    pub async fn commit(&mut self, changes: Changes) -> Result<BTreeMap<Text, Kept>> {
        let touched = self.install(changes).await?;
        self.announce_change();
        Ok(self.restart(touched).await)
    }

    /// Wakes whoever waits in [`crate::Engine::redefined`].
    pub fn announce_change(&self) {
        self.redefined.notify_one();
    }

    /// The first half of a commit. Returns the rules to hand to [`Controller::restart`], which is the second.
    pub async fn install(&mut self, changes: Changes) -> Result<BTreeSet<Text>> {
        let changed_rules: Vec<_> = changes.rules.keys().cloned().collect();
        self.checkpoint_before_stopping(&changed_rules).await;
        let old = self.catalog();
        let Departures { absent_rules, deleted } = self.departures(&changes, &old);
        let mut writes = writes_of(&changes, &old);
        writes.extend(absence_writes(old.absent_rules(), &absent_rules));
        writes.extend(absent_stream_writes(&changes.relations, &old));
        writes.extend(deleted.iter().flat_map(|id| state_deletions(id)));
        let mut reassignment = self.reassign_backlogs(&changes, &old, &deleted);
        writes.append(&mut reassignment.writes);
        let Changes { relations, rules, schemas, scripts, sets } = changes;
        let tables = self.tables.clone();
        let (relations, predecessors) = blocking(move || tables.prepare_returning(relations)).await?;
        if let Err(error) = self.checkpointer.write_now(writes).await {
            self.tables.abandon_predecessors(predecessors);
            self.tables.abandon(relations);
            return Err(error);
        }
        self.tables.retire_predecessors(predecessors);

        self.adopt_backlogs(reassignment);
        let dropped: Vec<_> = rules.iter().filter(|(_, rule)| rule.is_none()).map(|(id, _)| id.clone()).collect();
        let mut touched = changed_rules.into_iter().filter(|id| rules[id].is_some()).collect_set();
        self.supervisor.forget(&dropped, &deleted).await;
        self.tables.connect(&relations);
        self.catalog.publish(|mut catalog| {
            if let Some(schemas) = schemas {
                catalog = catalog.with_schemas(schemas);
            }
            if let Some(scripts) = scripts {
                catalog = catalog.with_scripts(scripts);
            }
            if let Some(sets) = &sets {
                catalog = catalog.with_conf_keys(old.conf_keys().with(sets));
            }
            for (name, declared) in &relations {
                catalog = catalog.with_relation(name, declared.clone());
            }
            for (id, rule) in rules {
                catalog = match rule {
                    Some(rule) => self.with_new_rule(catalog, rule),
                    None => catalog.without_rule(&id),
                };
            }
            catalog.with_absent_rules(absent_rules)
        });

        touched.extend(self.follow_in_history(&old, &relations, &deleted));
        let has_erased = self.release_replaced(&old, &relations);
        if !relations.is_empty() || sets.is_some() {
            touched.extend(self.follow_catalog());
        }
        touched.extend(self.users_of_replaced(&old, &relations));
        touched.extend(self.callers_of_edited_scripts(&old));
        self.checkpointer.refresh_scope();
        self.delete_rule_data(deleted).await?;
        if has_erased {
            self.checkpoint().await?;
        }
        Ok(touched)
    }

    /// For each rule that would lose state by the draft, a warning that says what.
    pub fn foresee_losses(&self, draft: &Draft) -> BTreeMap<Text, String> {
        let warning = |id: Text| {
            let warning = self.supervisor.foresee_losses(&id, || draft.plan_of(&id))?;
            Some((id, warning))
        };
        draft.affected_rules().into_iter().filter_map(warning).collect_map()
    }

    /// The running rules that need a schema of which `changes` has another text.
    pub fn users_of_changed_schemas(&self, changes: &Changes) -> Vec<Text> {
        let old = self.catalog().schemas();
        let Some(new) = changes.schemas.as_ref().filter(|new| old.differences(new).next().is_some()) else {
            return Vec::new();
        };
        let is_changed = |name: &String| new.get(name).zip(old.get(name)).is_some_and(|(a, b)| a.content != b.content);
        let is_affected = |id: &&Text| self.planner.replan(id).is_ok_and(|it| it.schemas.iter().any(is_changed));
        self.supervisor.runs().map(|(id, _)| id).filter(is_affected).cloned().collect()
    }

    /// The running rules that call a script which is no longer as it was `before`.
    fn callers_of_edited_scripts(&self, before: &Catalog) -> Vec<Text> {
        let catalog = self.catalog();
        let old = before.scripts();
        let is_edited = |new: &Script| {
            old.get(&new.id).is_some_and(|old| old.source != new.source || old.is_aggregate != new.is_aggregate)
        };
        let scripts = catalog.scripts();
        let edited = scripts.iter().filter(|new| is_edited(new)).map(|new| new.id.clone()).collect_set();
        if edited.is_empty() {
            return Vec::new();
        }
        let calls_edited = |id: &&Text| {
            catalog
                .find_rule(id)
                .is_some_and(|rule| !self.planner.scripts_called_by(&rule.definition).is_disjoint(&edited))
        };
        self.supervisor.runs().map(|(id, _)| id).filter(calls_edited).cloned().collect()
    }

    /// Brings queues, shared tables, dictionaries and links in line with the catalog. Returns the rules that must
    /// restart for it.
    pub(super) fn follow_catalog(&self) -> Vec<Text> {
        self.queues.refresh(&self.planner);
        let interrupted = self.tables.refresh(&self.planner, self.supervisor.booted());
        let catalog = self.catalog();
        interrupted.iter().flat_map(|name| catalog.graph().users(name)).collect()
    }

    fn with_new_rule(&self, catalog: Catalog, new: NewRule) -> Catalog {
        let triggered = surviving_trigger(&catalog, &new);
        let NewRule { definition, origin, dependencies, warnings } = new;
        let id = Text::from(&definition.id);
        let rule = self.supervisor.adopt(definition, origin, triggered, warnings);
        catalog.with_rule(rule).with_dependencies(&id, dependencies)
    }

    /// Deletes the history of dropped streams and deleted rules, and applies each new `HISTORY`. A rule file's stream
    /// keeps its history, since the file may be back. Returns the rules that must restart, to be recorded otherwise.
    fn follow_in_history(&self, before: &Catalog, relations: &Relations<Declared>, deleted: &[Text]) -> Vec<Text> {
        let history = self.planner.history();
        let mut ended: Vec<_> = deleted.iter().cloned().map(Series::Results).collect();
        let mut users = Vec::new();
        for (name, new) in relations {
            let Some(old) = before.find(name) else { continue };
            match new.as_ref().map(|new| &new.declaration.relation) {
                None if is_of_file(old) => {}
                None => ended.push(Series::Stream(name.clone())),
                Some(new) if new.options.history == old.declaration.relation.options.history => {}
                Some(new) => {
                    history.redefine(new);
                    users.extend(self.catalog().graph().users(name));
                }
            }
        }
        for series in ended {
            if history.delete(&series) {
                self.checkpointer.note_news();
            }
        }
        users
    }

    /// Returns whether any table may have lost its rows. A rule file's table keeps them, since the file may be back.
    fn release_replaced(&self, before: &Catalog, relations: &Relations<Declared>) -> bool {
        let mut has_erased = false;
        for (name, new) in relations {
            let Some(old) = before.find(name) else { continue };
            let rows = match new {
                Some(new) if new.succeeds(old) => Rows::HandedOver,
                _ if is_of_file(new.as_ref().unwrap_or(old)) => Rows::Kept,
                _ => Rows::Erased,
            };
            has_erased |= rows != Rows::Kept && old.table.is_some();
            self.tables.release(old, rows);
        }
        has_erased
    }

    /// A rule goes on with the definition that it started with, as in eKuiper. These are the rules that do not:
    /// where a file says otherwise, where a view is edited, or where nothing writes to their table any more.
    fn users_of_replaced(&self, before: &Catalog, relations: &Relations<Declared>) -> Vec<Text> {
        let catalog = self.catalog();
        let is_link = |it: Option<&Declared>| it.is_some_and(|it| it.declaration.relation.link.is_some());
        let mut users = Vec::new();
        for (name, new) in relations {
            let old = before.find(name);
            if is_link(old) && is_link(new.as_ref()) {
                // A rule that now writes to the table that it joins must start afresh, to go row by row.
                let feeds_itself = |id: &Text| self.planner.replan(id).is_ok_and(|it| it.feeds_its_own_lookup());
                users.extend(catalog.graph().users(name).into_iter().filter(feeds_itself));
            } else if new.as_ref().or(old).is_some_and(is_of_file)
                || old.is_some_and(|old| old.table.is_some())
                || new.as_ref().is_some_and(|new| new.declaration.relation.view.is_some())
            {
                users.extend(catalog.graph().users(name));
            }
        }
        users
    }

    /// Deletes the offsets and the undelivered messages of rules that have been dropped.
    async fn delete_rule_data(&mut self, ids: Vec<Text>) -> Result<()> {
        self.last_dropped = self.delete_set_aside(&ids).await?;
        if ids.is_empty() {
            return Ok(());
        }
        self.checkpointer.discard_rules(&ids)?;
        let store = self.store.clone();
        blocking(move || ids.iter().try_for_each(|id| store.remove_spill_queues(&queue_prefix(id)))).await
    }
}

fn is_of_file(declared: &Declared) -> bool {
    declared.declaration.origin != Origin::Api
}

/// The records that turn the stored `catalog` into the changed one.
fn writes_of(changes: &Changes, catalog: &Catalog) -> Vec<Write> {
    let mut writes: Vec<_> = changes.sets.iter().flat_map(conf_keys::writes).collect();
    writes.extend(changes.relations.iter().map(|(name, it)| records::relation_write(name, it.as_ref())));
    for (id, rule) in &changes.rules {
        match rule {
            Some(rule) => {
                writes.push(records::rule_write(&rule.definition, &rule.origin, surviving_trigger(catalog, rule)));
            }
            None => writes.push((Section::Rules, id.to_string(), None)),
        }
    }
    writes.extend(changes.schemas.iter().flat_map(|new| schemas::writes(&catalog.schemas(), new)));
    writes.extend(changes.scripts.iter().flat_map(|new| scripts::writes(&catalog.scripts(), new)));
    writes
}

/// An edit of a file does not undo a start or stop through REST, unless it is an edit of `triggered`.
fn surviving_trigger(catalog: &Catalog, new: &NewRule) -> Option<bool> {
    let id = new.definition.id.as_str();
    let (declared, asked) = match (catalog.find_rule(id), catalog.absent_rules().get(id)) {
        (Some(old), _) => (old.definition.triggered, old.status.state().triggered),
        (None, Some(absent)) => (absent.declared_triggered, absent.triggered),
        (None, None) => return None,
    };
    asked.filter(|_| new.origin != Origin::Api && declared == new.definition.triggered)
}
