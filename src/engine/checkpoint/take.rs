//! Taking a checkpoint, and ending a transaction with one.
//!
//! Invariant: a snapshot waits for nothing but the batches that are being processed. A rule answers at
//! whichever await it is, so one that is stuck on a link holds no checkpoint up.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use brooklet_core::data::Text;
use brooklet_store::{Section, StoreError};
use tokio::sync::OwnedRwLockWriteGuard;
use tokio_util::sync::CancellationToken;

use crate::engine::error::{EngineError, Result};
use crate::engine::run::{PausedRule, Run, rule_of_queue, rule_of_source};
use crate::engine::{Controller, Core, Stage, blocking};

const HOOK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

impl Controller {
    /// Brings the rules in line with the scope, opens the new sources, and commits what the transaction has
    /// changed. Also returns a signal for each subscription that is being made.
    pub(in crate::engine) async fn finish_transaction(&mut self) -> (Result<()>, Vec<CancellationToken>) {
        if self.stage == Stage::Running && (self.has_new_scope || self.open_sources.has_superseded()) {
            let is_outdated = |id: &Text, run: &Run| {
                run.is_durable() != self.scope.rules.contains(id) || self.open_sources.is_superseded(&run.rule_inputs)
            };
            let outdated = self.runs.iter().filter(|(id, run)| is_outdated(id, run)).map(|(id, _)| id.clone());
            self.restart(outdated.collect()).await;
            self.open_sources.close_superseded().await;
        }
        let subscribing = self.open_sources.open_new();
        if self.stage == Stage::Running {
            self.core.connectors.all().for_each(|connector| connector.begin());
        }
        let is_boot = self.stage == Stage::Running && !self.booted.is_cancelled();
        if is_boot {
            self.booted.cancel();
        }
        self.refresh_interval();
        // A rule that cannot be planned just now may yet want its input.
        let are_all_planned = || self.graph.rules().count() == self.core.rules.len();
        let sweeps = self.stage == Stage::Running && self.has_obsolete_records && are_all_planned();
        // What cannot be swept now is swept at the end of a later transaction.
        let sweeps = sweeps && self.discard_obsolete_records().is_ok();
        // A failure concerns only a transaction that has something to commit, and must not stop a boot.
        let (checkpoints, is_running) = (self.core.checkpoints.clone(), self.stage == Stage::Running);
        let is_healthy = || checkpoints.health.lock().failure.is_none();
        let has_news = checkpoints.pending_writes.lock().has_news;
        let is_due = has_news || (self.has_new_scope && is_running && is_healthy());
        let outcome = if is_due { self.checkpoint().await } else { Ok(()) };
        let outcome = if has_news && !is_boot { outcome } else { Ok(()) };
        if is_running && is_healthy() {
            if std::mem::take(&mut self.has_new_scope) {
                self.core.tables.reserve_only(&self.scope.tables);
                self.core.checkpoints.topics.lock().clone_from(&self.scope.topics);
            }
            if sweeps {
                self.has_obsolete_records = false;
                let (core, kept) = (self.core.clone(), self.sources_in_use());
                let cleanup_hooks: Vec<_> = checkpoints
                    .cleanup_hooks
                    .lock()
                    .extract_if(.., |name, _| !kept.contains(name))
                    .map(|it| it.1)
                    .collect();
                if !cleanup_hooks.is_empty() {
                    _ = tokio::time::timeout(HOOK_TIMEOUT, futures_util::future::join_all(cleanup_hooks)).await;
                }
                let sweep = move || {
                    let keep = |name: &str| kept.contains(name);
                    core.connectors.all().try_for_each(|connector| connector.retain_logs(&keep))
                };
                if let Err(error) = blocking(sweep).await {
                    tracing::warn!("the log of a stream that no durable rule reads was not deleted: {error}");
                    self.has_obsolete_records = true;
                }
            }
        }
        (outcome, subscribing)
    }

    fn sources_in_use(&self) -> BTreeSet<String> {
        self.scope.sources.iter().cloned().chain(self.open_sources.names()).collect()
    }

    fn discard_obsolete_records(&self) -> Result<(), StoreError> {
        let sources = self.sources_in_use();
        self.core.checkpoints.pending_writes.lock().discard(|name| match rule_of_queue(name) {
            Some(rule) => !self.core.rules.contains_key(rule),
            None => !sources.contains(name),
        })
    }

    /// For rules that are deleted.
    pub(in crate::engine) fn discard_queues(&self, rules: &[Text]) -> Result<(), StoreError> {
        let is_theirs = |name: &str| {
            let owner = rule_of_queue(name).or(rule_of_source(name).map(|(rule, _)| rule));
            owner.is_some_and(|rule| rules.iter().any(|id| id == rule))
        };
        self.core.checkpoints.pending_writes.lock().discard(is_theirs)
    }

    /// For a change that takes these rules off their sources. Were it written first, a crash could
    /// lose what they had made of earlier input. A failure must not stand in the way of a delete.
    pub(in crate::engine) async fn make_durable(&mut self, leaving: Vec<Text>) {
        if leaving.iter().any(|id| self.runs.get(id).is_some_and(|run| run.is_durable())) {
            _ = self.checkpoint().await;
        }
    }

    /// After a failure the last one stands, and another is tried soon.
    pub(in crate::engine) async fn checkpoint(&mut self) -> Result<()> {
        let (gate, rules) = self.stand_still().await;
        let checkpoints = self.core.checkpoints.clone();
        checkpoints.has_changes.store(false, Ordering::SeqCst);
        checkpoints.is_urgent.store(false, Ordering::SeqCst);
        let (offsets, after_commit_hooks) =
            (self.open_sources.snapshot(), std::mem::take(&mut *checkpoints.after_commit_hooks.lock()));
        let core = self.core.clone();
        let outcome = blocking(move || core.commit_snapshot(gate, rules)).await;
        if outcome.is_ok() && !after_commit_hooks.is_empty() {
            _ = tokio::time::timeout(HOOK_TIMEOUT, futures_util::future::join_all(after_commit_hooks)).await;
        }

        let mut health = checkpoints.health.lock();
        if let Err(error) = outcome {
            let failure = format!("a checkpoint failed, so the one before it stands: {error}");
            if health.failure.replace(failure.clone()).is_none() {
                tracing::error!("{failure}");
            }
            checkpoints.hurry();
            return Err(EngineError::Invalid(failure));
        }
        if health.failure.take().is_some() {
            tracing::info!("checkpoints reach the disk again");
        }
        health.last_commit = self.core.settings.clock.now();
        self.open_sources.committed(offsets);
        Ok(())
    }

    /// The durable rules and their sources stand still until the guard is dropped.
    async fn stand_still(&mut self) -> (OwnedRwLockWriteGuard<()>, Vec<PausedRule>) {
        loop {
            let gate = self.core.checkpoints.gate.clone().write_owned().await;
            let asked: Vec<_> =
                self.runs.iter().filter_map(|(id, run)| Some((id.clone(), run.ask_to_stand()?))).collect();
            let (mut standing, mut ended) = (Vec::new(), Vec::new());
            for (id, answer) in asked {
                match answer.await {
                    Some(mut rule) => {
                        let mut pending_writes = self.core.checkpoints.pending_writes.lock();
                        rule.outputs.drain(..).for_each(|output| pending_writes.stage_output(output));
                        standing.push(rule);
                    }
                    None => ended.push(id),
                }
            }
            if ended.is_empty() {
                return (gate, standing);
            }
            // What a rule leaves behind is staged when it is reaped, which the others need not wait for.
            drop(gate);
            self.reap(&ended).await;
        }
    }
}

impl Core {
    /// Blocking. The rules go on once their state and tables are copied, and wait for no sync.
    fn commit_snapshot(&self, gate: OwnedRwLockWriteGuard<()>, rules: Vec<PausedRule>) -> Result<(), StoreError> {
        let mut pending_writes = self.checkpoints.pending_writes.lock();
        for rule in rules {
            pending_writes.stage_queue(rule.input());
            if let Some(state) = rule.changed_state() {
                pending_writes.stage((Section::RuleState, rule.id().to_owned(), state));
            }
        }
        if self.queues.have_changed() {
            pending_writes.enlist(self.queues.clone());
        }
        pending_writes.snapshot_participants();
        pending_writes.has_news = false;
        let outcome = self.tables.commit_with(pending_writes.has_work(), |transaction| {
            drop(gate);
            pending_writes.write(transaction)
        });
        if outcome.is_ok() {
            pending_writes.committed()
        } else {
            pending_writes.failed()
        }
        outcome
    }
}
