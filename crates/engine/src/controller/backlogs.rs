//! Keeps each backlog with its destination through changes to rules, and counts those that are left without an action.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;

use super::Controller;
use crate::blocking;
use crate::catalog::Catalog;
use crate::checkpoint::Checkpoints;
use crate::draft::Changes;
use crate::error::Result;
use crate::planner::connectors::{SinkKind, SinkPlan};
use crate::records::Write;
use crate::rule::{RuleDefinition, RuleOptions};
use crate::set_aside::{
    ClosedBacklog, Destination, Dropped, FormerTemplatesUpdate, OrphanedBacklog, Ownership, ownership_write, queue_name,
};

/// Starts the type of a dead-letter action, as its backlog is named.
const DEAD_LETTER: &str = "deadLetter_";

/// The ownership of backlogs that a change gives some rules.
pub(super) struct Reassignment {
    /// `None` for a rule whose backlogs are numbered by position.
    ownerships: Vec<(Text, Option<Ownership>)>,
    former_templates: Vec<FormerTemplatesUpdate>,
    /// To be written together with the definitions.
    pub writes: Vec<Write>,
}

impl Controller {
    pub(crate) fn checkpoints(&self) -> &Arc<Checkpoints> {
        self.set_aside.checkpoints()
    }

    /// What the latest change has deleted together with the rules that it dropped.
    pub fn last_dropped(&self) -> Dropped {
        self.last_dropped
    }

    /// Works out which backlog each action has after `changes`. A rule that leaves keeps its last actions' backlogs.
    pub(super) fn reassign_backlogs(&self, changes: &Changes, catalog: &Catalog, deleted: &[Text]) -> Reassignment {
        let former_templates = self.former_templates_after(changes, catalog, deleted);
        let writes = former_templates.iter().map(FormerTemplatesUpdate::write).collect();
        let mut reassignment = Reassignment { ownerships: Vec::new(), former_templates, writes };
        for (id, new) in &changes.rules {
            let old = catalog.find_rule(id).map(|rule| &rule.definition);
            let stored = self.set_aside.ownership(id);
            let by_position = || old.map(|old| Ownership::by_position(&self.destinations(old)));
            let Some(before) = stored.clone().or_else(by_position) else { continue };
            let after = match new {
                None => Some(before),
                Some(new) => {
                    let destinations = self.destinations(&new.definition);
                    Some(before.edited(&destinations)).filter(|after| *after != Ownership::by_position(&destinations))
                }
            };
            let is_temp = new.as_ref().map(|new| &new.definition).or(old).is_some_and(|it| it.is_temp);
            if after != stored && !is_temp {
                reassignment.writes.push(ownership_write(id, after.as_ref()));
            }
            reassignment.ownerships.push((id.clone(), after));
        }
        reassignment
    }

    /// A rule's messages outlive the templates that made them, unless the rule is among the `deleted`.
    fn former_templates_after(
        &self,
        changes: &Changes,
        catalog: &Catalog,
        deleted: &[Text],
    ) -> Vec<FormerTemplatesUpdate> {
        let former = self.set_aside.former_templates();
        let mut updates = Vec::from_iter(deleted.iter().filter_map(|id| former.after_deletion(id)));
        let deleted: BTreeSet<&Text> = deleted.iter().collect_set();
        for (id, new) in &changes.rules {
            let Some(old) = catalog.find_rule(id).filter(|_| !deleted.contains(id)) else { continue };
            let new = new.as_ref().map(|new| &new.definition);
            updates.extend(former.after_edit(&old.definition, new));
        }
        updates
    }

    /// Once the reassignment's writes are on disk.
    pub(super) fn adopt_backlogs(&self, reassignment: Reassignment) {
        reassignment.former_templates.into_iter().for_each(|update| self.set_aside.former_templates().adopt(update));
        reassignment.ownerships.into_iter().for_each(|(id, ownership)| self.set_aside.set_ownership(&id, ownership));
    }

    fn destinations(&self, definition: &RuleDefinition) -> Vec<Destination> {
        let Ok(body) = definition.body() else { return Vec::new() };
        let mut props = self.planner.presets().options_under(&body.options);
        let dead_letter =
            RuleOptions::read(&definition.id, &mut props, &self.planner).ok().and_then(|it| it.dead_letter);
        let dead_letter = dead_letter.map(|(sink_type, members)| (format!("{DEAD_LETTER}{sink_type}"), members));
        let holds_rows = |sink_type: &str, members| {
            let sink_type = sink_type.trim_start_matches(DEAD_LETTER);
            let planner = &*self.planner;
            let sink = planner.sink(&definition.id, sink_type, members, false, (planner, &self.catalog().schemas()));
            matches!(sink, Ok((SinkPlan { kind: SinkKind::Connector { sink, .. }, .. }, _)) if sink.stores_rows())
        };
        let actions = body.actions.iter().chain(&dead_letter);
        actions
            .map(|(sink_type, members)| {
                let connector = self.planner.connectors().get(sink_type.trim_start_matches(DEAD_LETTER));
                let descriptor = connector.map(|connector| connector.descriptor());
                Destination::of(sink_type, descriptor, members, holds_rows(sink_type, members))
            })
            .collect()
    }

    /// Counts the backlogs that have lost their actions since the last call, and forgets the empty ones.
    pub(super) async fn count_orphans(&mut self) {
        for (rule, ownership) in self.set_aside.uncounted() {
            if let Err(error) = self.count_orphans_of(&rule, ownership).await {
                tracing::error!(%rule, "the backlog of a removed action cannot be read: {error}");
                self.set_aside.set_orphaned(&rule, Vec::new());
            }
        }
    }

    /// After messages have left an orphaned backlog, and its queue is staged.
    pub(crate) async fn recount_orphans(&mut self, rule: &Text) -> Result<()> {
        // This deletes the segments that were read, which forgetting the queue would leave behind.
        self.checkpoint().await?;
        match self.set_aside.ownership(rule) {
            Some(ownership) => self.count_orphans_of(rule, ownership).await,
            None => Ok(()),
        }
    }

    async fn count_orphans_of(&mut self, rule: &Text, mut ownership: Ownership) -> Result<()> {
        let definition = self.catalog().find_rule(rule).map(|it| it.definition.clone());
        let of_gone_rule = ownership.of_actions.iter().filter(|_| definition.is_none());
        let mut orphaned = Vec::new();
        let mut empty = Vec::new();
        for backlog in ownership.orphans.iter().chain(of_gone_rule) {
            let Some(closed) = self.open_closed(rule, &backlog.name).await? else { continue };
            let name = backlog.name.clone();
            match closed.messages() {
                0 => empty.push(name),
                messages => {
                    let destination = self.planner.secrets().redact(&backlog.destination.describe());
                    tracing::warn!(%rule, messages, destination, "a backlog is set aside, since its action is gone");
                    orphaned.push(OrphanedBacklog {
                        name,
                        destination,
                        messages,
                        holds_rows: backlog.destination.holds_rows,
                    });
                }
            }
        }

        // An entry names its action's backlog, so that name must not pass to another destination.
        let before = ownership.clone();
        if !self.set_aside.has_entries(rule) {
            ownership.orphans.retain(|backlog| !empty.contains(&backlog.name));
            if definition.is_none() && orphaned.is_empty() {
                ownership = Ownership::default();
            }
        }
        if ownership != before {
            let kept = Vec::from_iter(ownership.of_actions.iter().chain(&ownership.orphans).map(|it| &it.name));
            let queues = Vec::from_iter(empty.iter().filter(|it| !kept.contains(it)).map(|it| queue_name(rule, it)));
            let is_of_queue = |record: &str| queues.iter().any(|queue| record.split('#').next() == Some(queue));
            self.checkpoints().pending_writes().discard(is_of_queue)?;
            let ownership = Some(ownership).filter(|it| *it != Ownership::default());
            if !definition.is_some_and(|it| it.is_temp) {
                self.write(vec![ownership_write(rule, ownership.as_ref())]).await?;
            }
            self.set_aside.set_ownership(rule, ownership);
        }
        self.set_aside.set_orphaned(rule, orphaned);
        Ok(())
    }

    /// `None` where the backlog is no orphan any more.
    pub(crate) async fn open_orphan(&self, rule: &Text, backlog: &Text) -> Result<Option<ClosedBacklog>> {
        match self.set_aside.orphaned_backlogs(rule).iter().any(|orphan| orphan.name == *backlog) {
            true => self.open_closed(rule, backlog).await,
            false => Ok(None),
        }
    }

    /// `None` where a run has the backlog open.
    async fn open_closed(&self, rule: &Text, backlog: &Text) -> Result<Option<ClosedBacklog>> {
        if self.supervisor.run_of(rule).is_some_and(|run| run.metrics.set_aside.backlogs().contains(backlog)) {
            return Ok(None);
        }
        let set_aside = self.set_aside.clone();
        let checkpoints = self.checkpoints().clone();
        let rule = rule.clone();
        let backlog = backlog.clone();
        blocking(move || ClosedBacklog::open(&set_aside, &checkpoints, &rule, &backlog).map(Some)).await
    }

    /// Counts what rules that have left the catalog still hold, and deletes what they have set aside. Their queues
    /// are the caller's to delete.
    pub(super) async fn delete_set_aside(&mut self, rules: &[Text]) -> Result<Dropped> {
        let mut all = Dropped::default();
        for rule in rules {
            all += self.delete_set_aside_of(rule).await?;
        }
        Ok(all)
    }

    async fn delete_set_aside_of(&mut self, rule: &Text) -> Result<Dropped> {
        let totals = self.set_aside.totals(rule);
        let mut dropped = Dropped { messages: totals.refused, rows: totals.failed + totals.late };
        let ownership = self.set_aside.ownership(rule).unwrap_or_default();
        for backlog in ownership.of_actions.iter().chain(&ownership.orphans) {
            // A queue that cannot be read must not stand in the way of its deletion.
            if let Ok(Some(closed)) = self.open_closed(rule, &backlog.name).await {
                dropped.messages += closed.messages();
            }
        }
        let set_aside = self.set_aside.clone();
        let id = rule.clone();
        blocking(move || set_aside.clear(&id)).await?;
        let mut pending_writes = self.checkpoints().pending_writes();
        let (section, name, _) = ownership_write(rule, None);
        pending_writes.read(section, &name)?;
        pending_writes.stage((section, name, None));
        pending_writes.has_news |= totals.bytes > 0;
        self.set_aside.set_ownership(rule, None);
        if dropped.messages > 0 {
            tracing::warn!(%rule, messages = dropped.messages, "undelivered messages are deleted with their rule");
        }
        Ok(dropped)
    }

    /// Deletes what temporary rules had set aside before the last stop.
    pub(super) async fn delete_unowned_lists(&self) -> Result<()> {
        let catalog = self.catalog();
        let is_unowned = |rule: &Text| catalog.find_rule(rule).is_none() && self.set_aside.ownership(rule).is_none();
        let unowned = self.set_aside.rules_with_lists().into_iter().filter(is_unowned).collect_set();
        let set_aside = self.set_aside.clone();
        blocking(move || unowned.iter().try_for_each(|rule| set_aside.clear(rule))).await
    }
}
