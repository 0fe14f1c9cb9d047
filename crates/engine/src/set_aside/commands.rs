//! What a person can do with what is set aside: list it, export it, send it again, or drop it.
//!
//! Invariant: what is sent again leaves the store only after a checkpoint holds it in its new place.

use std::sync::Arc;

use brooklet_codec::RESULT_COLUMN;
use brooklet_connector::delivery::{TimedMessage, TimedMessages};
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, Envelope, EventRef, Row, StateReader, Text, Timestamp, Value};
use brooklet_core::tasks;
use brooklet_store::StoreError;

use super::lists::is_full_page;
use super::{ClosedBacklog, Content, OrphanedBacklog, Resent, RuleSetAside, SetAside, SetAsideEntry, SetAsideKind};
use crate::error::{EngineError, Result};
use crate::rule::MetricsSource;
use crate::run::RuleMetrics;
use crate::{Controller, Engine, blocking};

/// An entry, with the id by which a person names it.
pub struct SetAsideItem {
    pub id: u64,
    pub kind: SetAsideKind,
    pub entry: SetAsideEntry,
}

/// Which of the things that a rule has set aside a command is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    Kind(SetAsideKind),
    Entry(u64),
    /// The orphaned backlog of this name, and the entries of its action.
    Backlog(Text),
}

/// What came of sending again.
#[derive(Clone, Debug, Default, serde::Serialize, schemars::JsonSchema)]
pub struct Retried {
    /// The messages and rows that are on their way again.
    pub retried: u64,
    /// Those that stay set aside.
    pub left: u64,
    /// Why they stay.
    pub reasons: Vec<String>,
}

/// What a drop has deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub struct Dropped {
    pub messages: u64,
    pub rows: u64,
}

impl std::ops::AddAssign for Dropped {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.rows += more.rows;
    }
}

/// Why something cannot be sent again.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Obstacle {
    #[error("an unreadable payload, or a row that the rule made of others, cannot be sent again; export or drop it")]
    NotAnInput,
    #[error("the rule no longer reads the stream that a row came from")]
    StreamGone,
    #[error("the action is gone; put it back, or name another of its type with `to`")]
    ActionGone,
    #[error("the action that `to` names is of another type")]
    OtherType,
    #[error("a message is older than its action's `expiry`, and must not come late; export or drop it")]
    Expired,
    #[error("the rule has no room for more just now; try again once its backlog has shrunk")]
    NoRoom,
}

impl Retried {
    fn leave(&mut self, count: u64, obstacle: Obstacle) {
        let reason = obstacle.to_string();
        self.left += count;
        if count > 0 && !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }
}

impl Selection {
    fn takes(&self, item: &SetAsideItem) -> bool {
        match (self, &item.entry.content) {
            (Self::All, _) => true,
            (Self::Kind(kind), _) => *kind == item.kind,
            (Self::Entry(id), _) => *id == item.id,
            (Self::Backlog(name), Content::Message { backlog, .. } | Content::Result { backlog, .. }) => {
                name == backlog
            }
            (Self::Backlog(_), _) => false,
        }
    }

    fn takes_backlog(&self, backlog: &str) -> bool {
        matches!(self, Self::All) || matches!(self, Self::Backlog(name) if name == backlog)
    }
}

/// Reads the selected entries of a rule, oldest first. It ends at those that were there when it began.
pub struct Pages {
    store: Arc<SetAside>,
    rule: Text,
    selection: Selection,
    from: u64,
    end: u64,
}

impl Pages {
    /// `None` at the end. A page may be empty. It blocks.
    pub fn next_page(&mut self) -> Result<Option<Vec<SetAsideItem>>, StoreError> {
        let lists = &self.store.lists;
        let mut items = Vec::new();
        // Past the end of any one list's full page, that list may have entries that were not read.
        let mut end = self.end;
        for kind in SetAsideKind::ALL {
            let page = lists.read(&kind.list(&self.rule), self.from)?;
            end = page.last().filter(|_| is_full_page(&page)).map_or(end, |(last, _)| end.min(last + 1));
            for (id, bytes) in page {
                let entry = StateReader::new(&bytes).get().map_err(|damage| lists.damaged(&damage))?;
                items.push(SetAsideItem { id, kind, entry });
            }
        }
        items.retain(|item| item.id < end);
        if items.is_empty() {
            return Ok(None);
        }
        self.from = end;
        items.retain(|item| self.selection.takes(item));
        items.compact_sort_by_key(|item| item.id);
        Ok(Some(items))
    }

    async fn next(mut self) -> Result<Option<(Vec<SetAsideItem>, Self)>> {
        blocking(move || self.next_page().map(|page| page.map(|page| (page, self)))).await
    }
}

impl SetAside {
    /// The selected entries whose ids are greater than `after`.
    pub fn pages(self: &Arc<Self>, rule: &str, selection: Selection, after: u64) -> Pages {
        let mut from = after.saturating_add(1);
        let mut end = self.lists.next_id();
        if let Selection::Entry(id) = selection {
            from = from.max(id);
            end = end.min(id.saturating_add(1));
        }
        Pages { store: self.clone(), rule: rule.into(), selection, from, end }
    }

    fn remove(&self, rule: &str, items: &[SetAsideItem]) -> Result<Dropped, StoreError> {
        let mut dropped = Dropped::default();
        for kind in SetAsideKind::ALL {
            let ids = Vec::from_iter(items.iter().filter(|item| item.kind == kind).map(|item| item.id));
            let count = if kind == SetAsideKind::Refused { &mut dropped.messages } else { &mut dropped.rows };
            *count += self.lists.remove(&kind.list(rule), &ids)?.entries;
        }
        Ok(dropped)
    }

    fn selected_backlogs(&self, rule: &str, selection: &Selection) -> Vec<OrphanedBacklog> {
        self.orphaned_backlogs(rule).into_iter().filter(|backlog| selection.takes_backlog(&backlog.name)).collect()
    }
}

/// The running rule that things are sent to again.
struct Target {
    metrics: Arc<RuleMetrics>,
    /// The sink that takes what belongs to actions that are gone.
    heir: Option<usize>,
}

impl Target {
    fn run(&self) -> &RuleSetAside {
        &self.metrics.set_aside
    }

    fn sink_of(&self, backlog: &str) -> Result<usize, Obstacle> {
        let backlogs = self.run().backlogs();
        if let Some(own) = backlogs.iter().position(|name| name == backlog) {
            return Ok(own);
        }
        let heir = self.heir.ok_or(Obstacle::ActionGone)?;
        let is_same_type = backlog.split_once('-').map(|it| it.1) == backlogs[heir].split_once('-').map(|it| it.1);
        if is_same_type { Ok(heir) } else { Err(Obstacle::OtherType) }
    }

    /// The sink of `backlog`, if that would still send a message whose input arrived at `arrival`.
    fn sink_in_time(&self, backlog: &str, arrival: Timestamp) -> Result<usize, Obstacle> {
        let sink = self.sink_of(backlog)?;
        if self.run().has_expired(sink, arrival) { Err(Obstacle::Expired) } else { Ok(sink) }
    }

    fn part_for(&self, entry: &SetAsideEntry) -> Result<Resent, Obstacle> {
        match &entry.content {
            Content::Message { backlog, message } => Ok(Resent::Messages {
                sink: self.sink_in_time(backlog, message.get().arrival)?,
                messages: TimedMessages::from_iter([message.get()]),
            }),
            Content::Result { backlog, row } => {
                Ok(Resent::Results { sink: self.sink_in_time(backlog, entry.time)?, rows: result_of(row, entry.time) })
            }
            Content::Input { stream, event } => {
                let input = self.run().streams().iter().position(|name| name == stream).ok_or(Obstacle::StreamGone)?;
                let mut rows = Batch::default();
                rows.begin_result();
                rows.push(event.view());
                Ok(Resent::Input { input, rows })
            }
            Content::Row(_) => Err(Obstacle::NotAnInput),
        }
    }

    async fn send_messages(&self, sink: usize, messages: TimedMessages) -> bool {
        self.run().mailbox.send(vec![Resent::Messages { sink, messages }]).await
    }
}

impl Engine {
    /// Fails for a rule that does not exist and has left nothing behind, and for a selection of nothing.
    pub async fn check_set_aside(&self, rule: &str, selection: &Selection) -> Result<()> {
        let totals = self.set_aside().totals(rule);
        if totals.bytes + totals.orphaned + totals.not_kept == 0 {
            self.catalog().rule(rule)?;
        }
        let what = match selection {
            Selection::All | Selection::Kind(_) => return Ok(()),
            Selection::Entry(id) => format!("entry {id}"),
            Selection::Backlog(name) => format!("backlog `{name}`"),
        };
        if !self.set_aside().selected_backlogs(rule, selection).is_empty() {
            return Ok(());
        }
        let mut pages = self.set_aside().pages(rule, selection.clone(), 0);
        while let Some((page, rest)) = pages.next().await? {
            if !page.is_empty() {
                return Ok(());
            }
            pages = rest;
        }
        Err(EngineError::NotFound(format!("the rule `{rule}` has no {what} set aside; its errors list what it has")))
    }

    /// Sends the selected things again. `to` is the position, from 1, of the action that is to take what belongs to
    /// actions that are gone. It runs to its end even if this call is dropped.
    pub async fn retry(&self, rule: &str, selection: Selection, to: Option<usize>) -> Result<Retried> {
        self.check_set_aside(rule, &selection).await?;
        let engine = self.clone();
        let rule = Text::from(rule);
        let work = async move {
            let _command = engine.set_aside().command.lock().await;
            let mut retried = engine.retry_entries(&rule, selection.clone(), to).await?;
            for backlog in engine.set_aside().selected_backlogs(&rule, &selection) {
                let target = engine.target(&rule, to)?;
                match target.sink_of(&backlog.name) {
                    Err(obstacle) => retried.leave(backlog.messages, obstacle),
                    Ok(sink) => {
                        let moved = engine.move_backlog(&rule, backlog.name, target, sink).await?;
                        retried.retried += moved;
                        retried.leave(backlog.messages.saturating_sub(moved), Obstacle::NoRoom);
                    }
                }
            }
            Ok(retried)
        };
        tasks::spawn(work).await.map_err(crate::internal_error)?
    }

    /// Deletes the selected things. It runs to its end even if this call is dropped.
    pub async fn drop_set_aside(&self, rule: &str, selection: Selection) -> Result<Dropped> {
        self.check_set_aside(rule, &selection).await?;
        let engine = self.clone();
        let rule = Text::from(rule);
        let work = async move {
            let store = engine.set_aside().clone();
            let _command = engine.set_aside().command.lock().await;
            let backlogs = store.selected_backlogs(&rule, &selection);
            let id = rule.clone();
            let mut dropped = blocking(move || drop_entries(&store, &id, selection)).await?;
            for backlog in backlogs {
                dropped.messages += engine.clear_backlog(&rule, backlog.name).await?;
            }
            engine.checkpoint().await.map(|()| dropped)
        };
        tasks::spawn(work).await.map_err(crate::internal_error)?
    }

    /// Visits the messages of the selected orphaned backlogs, on a thread that may block, until `visit` fails.
    pub async fn visit_orphaned(
        &self,
        rule: &str,
        selection: &Selection,
        visit: impl Fn(&OrphanedBacklog, TimedMessage<'_>) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        for backlog in self.set_aside().selected_backlogs(rule, selection) {
            let rule = Text::from(rule);
            let name = backlog.name.clone();
            let opened = self.in_transaction(|it| Box::pin(async move { it.open_orphan(&rule, &name).await })).await?;
            let Some(opened) = opened else { continue };
            let visit = visit.clone();
            blocking(move || opened.visit(|message| visit(&backlog, message))).await?;
        }
        Ok(())
    }

    fn target(&self, rule: &str, to: Option<usize>) -> Result<Target> {
        let source = self.catalog().find_rule(rule).map(|rule| rule.status.state().metrics_source.clone());
        if source.is_none() {
            return Err(EngineError::invalid(format!(
                "the rule `{rule}` is gone; put its file back to have its messages sent, or export or drop them"
            )));
        }
        let Some(MetricsSource::Live(metrics)) = source else {
            return Err(EngineError::invalid(format!("the rule `{rule}` is not running; start it, and then retry")));
        };
        let actions = metrics.set_aside.backlogs().len();
        if let Some(to) = to.filter(|to| !(1..=actions).contains(to)) {
            return Err(EngineError::invalid(format!(
                "`to` must be an action's position from 1 to {actions}, not {to}"
            )));
        }
        Ok(Target { metrics, heir: to.map(|to| to - 1) })
    }

    async fn retry_entries(&self, rule: &Text, selection: Selection, to: Option<usize>) -> Result<Retried> {
        let target = self.target(rule, to)?;
        let mut retried = Retried::default();
        let mut has_room = true;
        let mut pages = self.set_aside().pages(rule, selection, 0);
        while let Some((mut page, rest)) = pages.next().await? {
            pages = rest;
            let mut parts = Vec::new();
            page.retain(|item| {
                let part = target.part_for(&item.entry);
                part.map(|part| parts.push(part)).map_err(|obstacle| retried.leave(1, obstacle)).is_ok()
            });
            if page.is_empty() {
                continue;
            }
            has_room = has_room && target.run().mailbox.send(parts).await;
            if !has_room {
                retried.leave(page.len() as u64, Obstacle::NoRoom);
                continue;
            }
            retried.retried += page.len() as u64;
            self.checkpoint().await?;
            self.set_aside().remove(rule, &page)?;
        }
        self.checkpoint().await.map(|()| retried)
    }

    /// Moves an orphaned backlog into the outbox of `sink`. Returns how many messages that has taken.
    async fn move_backlog(&self, rule: &Text, backlog: Text, target: Target, sink: usize) -> Result<u64> {
        let rule = rule.clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let Some(mut orphan) = controller.open_orphan(&rule, &backlog).await? else { return Ok(0) };
                let moved = hand_over(&mut orphan, &target, sink, controller).await;
                orphan.stage(controller.checkpoints());
                controller.recount_orphans(&rule).await?;
                moved
            })
        })
        .await
    }

    async fn clear_backlog(&self, rule: &Text, backlog: Text) -> Result<u64> {
        let rule = rule.clone();
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let Some(mut orphan) = controller.open_orphan(&rule, &backlog).await? else { return Ok(0) };
                let (messages, mut orphan) = blocking(move || orphan.clear().map(|it| (it, orphan))).await?;
                orphan.stage(controller.checkpoints());
                controller.recount_orphans(&rule).await.map(|()| messages)
            })
        })
        .await
    }
}

/// The result that a failed row stands for: itself, or the rows that it holds.
fn result_of(row: &Row, time: Timestamp) -> Batch {
    let Some(Value::Array(rows)) = row.get(RESULT_COLUMN) else { return Batch::of_rows([row], Envelope::at(time)) };
    let mut result = Batch::default();
    result.begin_result();
    for value in rows.iter() {
        if let Value::Object(row) = value {
            result.push(EventRef { row: row.view(), envelope: Envelope::at(time) });
        }
    }
    result
}

/// It blocks.
fn drop_entries(store: &Arc<SetAside>, rule: &str, selection: Selection) -> Result<Dropped, StoreError> {
    let mut pages = store.pages(rule, selection, 0);
    let mut dropped = Dropped::default();
    while let Some(page) = pages.next_page()? {
        dropped += store.remove(rule, &page)?;
    }
    // The count of rows that were not kept goes with the last of their list, which may have been empty all along.
    store.remove(rule, &[])?;
    Ok(dropped)
}

/// Gives a sink the orphan's messages, for as long as it takes them. Returns how many it has.
async fn hand_over(
    orphan: &mut ClosedBacklog,
    target: &Target,
    sink: usize,
    controller: &mut Controller,
) -> Result<u64> {
    let mut moved = 0;
    for destination in orphan.parking.destinations() {
        loop {
            let page = orphan.parking.read(&destination, 0)?;
            if page.ids.is_empty() {
                break;
            }
            if !target.send_messages(sink, page.messages).await {
                return Ok(moved);
            }
            controller.checkpoint().await?;
            moved += orphan.parking.remove(&destination, &page.ids)?;
        }
    }
    while let Some(messages) = orphan.pop() {
        if !target.send_messages(sink, messages.clone()).await {
            orphan.push_front(messages);
            break;
        }
        moved += messages.len() as u64;
    }
    Ok(moved)
}
