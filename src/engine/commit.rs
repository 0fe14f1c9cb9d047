//! Puts checked changes on disk, and then into effect.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_plan::Kept;
use brooklet_store::{Section, StoreError};

use super::catalog::{Declaration, Declared, DryRunCatalog, Origin};
use super::draft::{Changes, NewRule};
use super::error::Result;
use super::records::{self, Write};
use super::rule::{Rule, prepare};
use super::run::queue_prefix;
use super::{Controller, Core, blocking};

impl Controller {
    /// Fills the catalog from the data folder.
    /// `pending` holds the definitions that an upgrade has rewritten and not yet stored.
    pub(super) async fn load(&mut self, pending: Vec<Write>) -> Result<()> {
        let core = self.core.clone();
        let rules = blocking(move || {
            for declaration in records::load_relations(&core.store, &pending, &core.settings.limits)? {
                declaration.add_secrets_to(core.secrets());
                let name = declaration.relation.name.clone();
                core.install(&name, Some(core.acquire(declaration)?), false);
            }
            core.claim_assignment()?;
            core.queues.load()?;
            core.refresh_queues();
            core.queues.sweep(core.settings.clock.now());
            records::load_rules(&core.store, &pending)
        });
        let rules = rules.await?;
        self.refresh_shared_tables();
        self.refresh_dictionaries();
        for rule in rules {
            let id = Text::from(&rule.definition.id);
            rule.definition.add_secrets_to(self.core.secrets());
            // A rule that no longer plans says why when it is started.
            let dependencies =
                prepare(&self.core, &rule.definition, &DryRunCatalog(&self.core)).ok().map(|it| it.dependencies());
            rule.status.state.lock().writes = dependencies.as_ref().map(|it| it.writes.clone()).unwrap_or_default();
            self.graph.set(&id, dependencies);
            self.core.rules.insert(id, Arc::new(rule));
        }
        self.refresh_scope();
        Ok(())
    }

    /// Returns how much state each rule took over from its earlier version.
    pub(super) async fn commit(&mut self, changes: Changes) -> Result<BTreeMap<Text, Kept>> {
        let touched = self.install(changes).await?;
        self.core.redefined.notify_one();
        Ok(self.restart(touched).await)
    }

    /// The second half of a commit.
    pub(super) async fn restart(&mut self, touched: BTreeSet<Text>) -> BTreeMap<Text, Kept> {
        let mut kept_state = BTreeMap::new();
        for id in touched {
            kept_state.insert(id.clone(), self.reconcile(&id, true).await);
        }
        kept_state
    }

    /// The first half of a commit. Returns the rules that are to be started, stopped or restarted.
    pub(super) async fn install(&mut self, changes: Changes) -> Result<BTreeSet<Text>> {
        let Changes { relations, rules, schemas, records: mut writes } = changes;
        self.make_durable(rules.keys().cloned().collect()).await;
        writes.extend(relations.iter().map(|(name, it)| records::relation_write(name, it.as_ref())));
        for (id, rule) in &rules {
            writes.extend(self.rule_writes(id, rule.as_ref()));
        }
        writes.extend(schemas.iter().flat_map(|new| super::schemas::writes(&self.core.schemas.lock(), new)));
        let core = self.core.clone();
        let relations = blocking(move || core.acquire_and_write(relations, writes)).await?;
        if let Some(schemas) = schemas {
            *self.core.schemas.lock() = schemas;
        }

        let (dropped, put): (Vec<_>, Vec<_>) = rules.into_iter().partition(|(_, rule)| rule.is_none());
        self.remove_rules(dropped.into_iter().map(|(id, _)| id).collect()).await?;
        let (mut restarted, mut switched, mut has_erased) = (BTreeSet::new(), Vec::new(), false);
        let has_relations = !relations.is_empty();
        for (name, new) in relations {
            let old = self.core.relations.get(&name).map(|old| old.clone());
            // A rule goes on with the definition that it started with, as in eKuiper. But not where
            // a file says otherwise, and not with a table that nothing writes to any more.
            let is_by_file = new.as_ref().or(old.as_ref()).is_some_and(|it| it.declaration.origin != Origin::Api);
            let is_switch =
                [&old, &new].iter().all(|it| it.as_ref().is_some_and(|it| it.declaration.relation.link.is_some()));
            if is_switch {
                switched.push(name.clone());
            } else if is_by_file || old.as_ref().is_some_and(|old| old.table.is_some()) {
                restarted.extend(self.graph.users(&name));
            }
            has_erased |= !is_by_file && old.is_some_and(|old| old.table.is_some());
            self.core.install(&name, new, !is_by_file);
        }
        if has_relations {
            self.core.refresh_queues();
            self.refresh_shared_tables();
            restarted.extend(self.refresh_dictionaries());
        }
        restarted.extend(switched.iter().flat_map(|link| self.feeders_of_own_lookup(link)));
        for (id, rule) in put {
            if let Some(rule) = rule {
                self.install_rule(&id, rule);
                restarted.insert(id);
            }
        }
        self.refresh_scope();
        if has_erased {
            self.checkpoint().await?;
        }
        Ok(restarted)
    }

    fn rule_writes(&self, id: &str, rule: Option<&NewRule>) -> Vec<Write> {
        match rule {
            Some(rule) => vec![records::rule_write(&rule.definition, &rule.origin, self.surviving_trigger(id, rule))],
            None => [Section::Rules, Section::RuleState].map(|section| (section, id.to_owned(), None)).into(),
        }
    }

    /// An edit of a file does not undo a start or stop through REST, unless it is an edit of `triggered`.
    fn surviving_trigger(&self, id: &str, new: &NewRule) -> Option<bool> {
        let old = self.core.rules.get(id)?;
        let survives = new.origin != Origin::Api && old.definition.triggered == new.definition.triggered;
        old.status.state.lock().triggered.filter(|_| survives)
    }

    fn install_rule(&mut self, id: &Text, rule: NewRule) {
        let triggered = self.surviving_trigger(id, &rule);
        let NewRule { definition, origin, dependencies, warnings } = rule;
        let status = self.core.rules.get(id).map(|old| old.status.clone()).unwrap_or_default();
        for warning in &warnings {
            tracing::warn!(rule = %id, "{}", warning.escape_debug());
        }
        {
            let mut state = status.state.lock();
            (state.triggered, state.warnings, state.writes) = (triggered, warnings, dependencies.writes.clone());
            (state.since, state.failures_in_a_row) = (self.core.settings.clock.now(), 0);
        }
        self.graph.set(id, Some(dependencies));
        self.core.rules.insert(id.clone(), Arc::new(Rule { definition, origin, status }));
    }

    async fn remove_rules(&mut self, ids: Vec<Text>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.halt(&ids).await;
        for id in &ids {
            self.timers.remove(id);
            self.graph.set(id, None);
            self.core.rules.remove(id);
            self.core.checkpoints.pending_writes.lock().overtaken(Section::RuleState, id.to_string());
        }
        self.discard_queues(&ids)?;
        let store = self.core.store.clone();
        blocking(move || ids.iter().try_for_each(|id| store.remove_spill_queues(&queue_prefix(id)))).await
    }
}

type Relations<T> = BTreeMap<Text, Option<T>>;

impl Core {
    /// Blocking. What is staged under the same names is out of date from then on.
    pub(super) fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let names: Vec<_> = writes.iter().map(|(section, name, _)| (*section, name.clone())).collect();
        self.store.write(writes)?;
        let mut pending_writes = self.checkpoints.pending_writes.lock();
        names.into_iter().for_each(|(section, name)| pending_writes.overtaken(section, name));
        Ok(())
    }

    /// Loads a keyed table's rows. Blocking.
    fn acquire(&self, declaration: Declaration) -> Result<Declared> {
        let options = &declaration.relation.options;
        let acquire = |topic| {
            let table = match &declaration.relation.mutable {
                Some(layout) => self.tables.acquire_stream(layout, self.settings.clock, &self.zone()),
                None => self.tables.acquire(&options.datasource, &options.key, options.persist && !options.temp),
            };
            table.map(|table| (topic, table))
        };
        let table = declaration.keyed_topic()?.map(acquire).transpose()?;
        Ok(Declared { declaration, table })
    }

    /// The part of a commit that can fail. A failure changes nothing.
    fn acquire_and_write(&self, relations: Relations<Declaration>, writes: Vec<Write>) -> Result<Relations<Declared>> {
        let mut acquired = Relations::new();
        let outcome = relations.into_iter().try_for_each(|(name, declaration)| -> Result<()> {
            acquired.insert(name, declaration.map(|declaration| self.acquire(declaration)).transpose()?);
            Ok(())
        });
        if let Err(error) = outcome.and_then(|()| Ok(self.write(writes)?)) {
            let tables = acquired.into_values().flatten().filter_map(|declared| declared.table);
            tables.for_each(|(_, table)| self.tables.release(&table, false));
            return Err(error);
        }
        Ok(acquired)
    }

    /// With `erases`, the rows of a table go with its last definition.
    fn install(&self, name: &Text, new: Option<Declared>, erases: bool) {
        if let Some((topic, table)) = new.as_ref().and_then(|new| new.table.as_ref()) {
            self.topics.add_table(topic, table);
        }
        if new.as_ref().is_none_or(|new| new.declaration.relation.link.is_none()) {
            self.links.remove(name);
        }
        let old = match new {
            Some(new) => self.relations.insert(name.clone(), new),
            None => self.relations.remove(name).map(|(_, old)| old),
        };
        // A mutable stream may have come with rows that have expired.
        self.tables.expiring().notify_one();
        if let Some((topic, table)) = old.and_then(|old| old.table) {
            self.topics.remove_table(&topic, &table);
            self.tables.release(&table, erases);
        }
    }
}
