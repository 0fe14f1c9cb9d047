//! Takes checkpoints, and deletes the records that no rule has a use for.
//!
//! Invariant: a checkpoint that fails loses nothing. Its writes and its hooks wait for the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brooklet_connector::BoxFuture;
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_store::{Section, Store, StoreError};

use super::cadence::Intervals;
use super::scope::{Demand, Scope};
use super::{Checkpoints, PausedRules};
use crate::blocking;
use crate::catalog::CurrentCatalog;
use crate::error::{EngineError, Result};
use crate::history::History;
use crate::queues::Queues;
use crate::records::Write;
use crate::run::{OpenSources, rule_of_queue, rule_of_source};
use crate::tables::Tables;

const HOOK_TIMEOUT: Duration = Duration::from_secs(2);

/// Knows what checkpoints cover, and commits them.
pub struct Checkpointer {
    checkpoints: Arc<Checkpoints>,
    store: Store,
    tables: Arc<Tables>,
    queues: Arc<Queues>,
    history: History,
    catalog: CurrentCatalog,
    clock: Clock,
    scope: Scope,
    /// Set where the scope may have changed since the last checkpoint.
    has_new_scope: bool,
    /// Set where the disk may hold offsets, logs or queues that no rule has a use for.
    has_obsolete_records: bool,
}

impl Checkpointer {
    pub fn new(
        checkpoints: Arc<Checkpoints>,
        store: Store,
        tables: Arc<Tables>,
        queues: Arc<Queues>,
        history: History,
        catalog: CurrentCatalog,
        clock: Clock,
    ) -> Self {
        let scope = Scope::default();
        Self {
            checkpoints,
            store,
            tables,
            queues,
            history,
            catalog,
            clock,
            scope,
            has_new_scope: false,
            has_obsolete_records: true,
        }
    }

    /// Whether the rule is to run as a durable one.
    pub fn covers(&self, rule: &str) -> bool {
        self.scope.rules.contains(rule)
    }

    pub fn has_new_scope(&self) -> bool {
        self.has_new_scope
    }

    /// Whether something is staged that must be on disk before the transaction is answered.
    pub fn has_news(&self) -> bool {
        self.checkpoints.pending_writes().has_news
    }

    /// Whether the latest checkpoint committed.
    pub fn is_healthy(&self) -> bool {
        self.checkpoints.health.lock().failure.is_none()
    }

    /// To be called after the catalog has changed, and before rules are started. Tables that are no
    /// longer covered stay reserved until [`Checkpointer::narrow_to_scope`].
    pub fn refresh_scope(&mut self) {
        let catalog = self.catalog.get();
        // With no disk, the default would cost a rule time and keep nothing.
        let scope = Scope::of(&catalog, if self.store.is_in_memory() { Demand::Needed } else { Demand::Default });
        self.refresh_strictness(&scope, &Scope::of(&catalog, Demand::Strict));
        self.checkpoints.table_writers.lock().clone_from(&scope.table_writers);
        self.tables.keyed().reserve(&scope.tables);
        self.checkpoints.topics.lock().extend(scope.topics.iter().cloned());
        self.has_new_scope |= !(scope.rules.is_empty() && self.scope.rules.is_empty());
        self.has_obsolete_records |= !self.scope.sources.is_subset(&scope.sources);
        self.scope = scope;
    }

    fn refresh_strictness(&self, scope: &Scope, strict: &Scope) {
        self.checkpoints.strictness.lock().retain(|source, strictness| {
            strictness.set_strict(strict.sources.contains(source));
            scope.sources.contains(source)
        });
        strict.sources.iter().for_each(|source| self.checkpoints.strictness_of(source).set_strict(true));
    }

    /// Lets go of the tables and topics that have left the scope. A checkpoint must have committed since.
    pub fn narrow_to_scope(&mut self) {
        if std::mem::take(&mut self.has_new_scope) {
            self.tables.keyed().reserve_only(&self.scope.tables);
            self.checkpoints.topics.lock().clone_from(&self.scope.topics);
        }
    }

    /// Makes the interval the shortest that a running rule asks for.
    pub fn refresh_interval(&self, is_running: impl Fn(&str) -> bool) {
        let catalog = self.catalog.get();
        let mut intervals = Intervals::default();
        for (id, durability) in catalog.graph().rules().filter_map(|(id, it)| Some((id, it.durability?))) {
            let is_news = durability.interval.is_some() || !intervals.has_automatic;
            if is_news && self.covers(id) && is_running(id) {
                intervals.chosen = intervals.chosen.into_iter().chain(durability.interval).min();
                intervals.has_automatic |= durability.interval.is_none();
            }
        }
        self.checkpoints.cadence.set_intervals(intervals);
    }

    /// Has the transaction end with a checkpoint.
    pub fn note_news(&self) {
        self.checkpoints.pending_writes().has_news = true;
    }

    /// Whether nothing has changed since the last checkpoint began.
    pub fn is_quiet(&self) -> bool {
        self.checkpoints.cadence.is_quiet()
    }

    /// The task that removes from history what has expired.
    pub fn keep_history_tidy(&self) -> impl Future<Output = ()> + Send + use<> {
        self.history.clone().keep_tidy(self.checkpoints.clone())
    }

    /// Has the next checkpoint write this.
    pub fn stage(&self, write: Write) {
        self.checkpoints.pending_writes().stage(write);
    }

    /// Writes past the pending writes. What is staged under the same names is out of date from then on.
    pub async fn write_now(&self, writes: Vec<Write>) -> Result<()> {
        let names: Vec<_> = writes.iter().map(|(section, name, _)| (*section, name.clone())).collect();
        let store = self.store.clone();
        blocking(move || store.write(writes)).await?;
        let mut pending_writes = self.checkpoints.pending_writes();
        names.into_iter().for_each(|(section, name)| pending_writes.overtaken(section, name));
        Ok(())
    }

    /// Commits how the paused rules, their sources, the queues and the tables now stand.
    pub async fn commit(&mut self, paused: PausedRules, sources: &OpenSources) -> Result<()> {
        self.checkpoints.cadence.reset();
        let offsets = sources.snapshot();
        // A hook that comes later concerns input that this checkpoint does not cover.
        let covered_hooks = self.checkpoints.after_commit_hooks.lock().len();
        let checkpoints = self.checkpoints.clone();
        let tables = self.tables.clone();
        let queues = self.queues.clone();
        let history = self.history.clone();
        history.participant().into_iter().for_each(|participant| checkpoints.pending_writes().enlist(participant));
        let commit = move || {
            let outcome = commit_snapshot(paused, &checkpoints, &tables, &queues);
            checkpoints.release_memory_if_quiet();
            outcome.inspect_err(|_| history.give_way())
        };
        if let Err(error) = blocking(commit).await {
            return Err(self.note_failure(&error));
        }
        let hooks = self.checkpoints.after_commit_hooks.lock().drain(..covered_hooks).collect();
        run_hooks(hooks).await;

        let mut health = self.checkpoints.health.lock();
        if health.failure.take().is_some() {
            tracing::info!("checkpoints reach the disk again");
        }
        health.last_commit = self.clock.now();
        self.checkpoints.is_failing.store(false, Ordering::Relaxed);
        sources.committed(offsets);
        Ok(())
    }

    fn note_failure(&self, error: &EngineError) -> EngineError {
        let failure = format!("a checkpoint failed, so the one before it stands: {error}");
        if self.checkpoints.health.lock().failure.replace(failure.clone()).is_none() {
            tracing::error!("{failure}");
        }
        self.checkpoints.is_failing.store(true, Ordering::Relaxed);
        self.checkpoints.hurry();
        EngineError::invalid(failure)
    }

    /// Stages the deletion of all that is kept for rules that are deleted.
    pub fn discard_rules(&self, rules: &[Text]) -> Result<(), StoreError> {
        let mut pending_writes = self.checkpoints.pending_writes();
        for id in rules {
            pending_writes.overtaken(Section::RuleState, id.to_string());
        }
        pending_writes.discard(|name| {
            let owner = rule_of_queue(name).or(rule_of_source(name).map(|(rule, _)| rule));
            owner.is_some_and(|rule| rules.iter().any(|id| id == rule))
        })
    }

    /// Stages the deletion of the offsets and queues that no rule has a use for. Returns whether it has, so that
    /// [`Checkpointer::clean_up_sources`] is due after the commit. Otherwise a later transaction tries again.
    pub fn discard_obsolete_records(&self, sources: &OpenSources) -> bool {
        let catalog = self.catalog.get();
        // A rule that cannot be planned just now may yet want its input.
        let has_work = self.has_obsolete_records || !self.checkpoints.abandoned_sources.lock().is_empty();
        if !has_work || catalog.graph().rule_count() != catalog.rule_count() {
            return false;
        }
        let in_use = self.sources_in_use(sources);
        let discarded = self.checkpoints.pending_writes().discard(|name| match rule_of_queue(name) {
            Some(rule) => catalog.find_rule(rule).is_none() && !catalog.absent_rules().contains_key(rule),
            None => !in_use.contains(name),
        });
        discarded.is_ok()
    }

    /// Runs the cleanup hooks of the sources whose offsets have gone. `retain_logs` is to delete the logs of all
    /// sources but those that its argument accepts, and may block.
    pub async fn clean_up_sources(
        &mut self,
        sources: &OpenSources,
        retain_logs: impl FnOnce(&dyn Fn(&str) -> bool) -> Result<(), StoreError> + Send + 'static,
    ) {
        let mut in_use = self.sources_in_use(sources);
        let hooks = {
            let mut hooks = self.checkpoints.cleanup_hooks.lock();
            hooks.extract_if(.., |name, _| !in_use.contains(name)).map(|(_, hook)| hook).collect()
        };
        run_hooks(hooks).await;
        let abandoned = self.checkpoints.abandoned_sources.lock().clone();
        in_use.retain(|name| !abandoned.contains(name));
        if let Err(error) = blocking(move || retain_logs(&|name| in_use.contains(name))).await {
            return tracing::warn!("the log of a stream that no durable rule reads was not deleted: {error}");
        }
        self.has_obsolete_records = false;
        // An offset goes after its log, or a crash between the two would have all of the log replayed.
        for name in abandoned {
            self.checkpoints.claim_source(&name);
            self.stage((Section::Checkpoint, name, None));
            self.checkpoints.note_change();
        }
    }

    fn sources_in_use(&self, sources: &OpenSources) -> BTreeSet<String> {
        self.scope.sources.iter().cloned().chain(sources.names()).collect_set()
    }
}

async fn run_hooks(hooks: Vec<BoxFuture<'static, ()>>) {
    if !hooks.is_empty() {
        _ = tokio::time::timeout(HOOK_TIMEOUT, futures_util::future::join_all(hooks)).await;
    }
}

/// Blocking. Sources and most rules go on once the queues are copied. A rule with large state goes on when that is
/// copied, and one that writes a table when the tables are. None waits for the commit.
fn commit_snapshot(
    PausedRules { gate, mut rules }: PausedRules,
    checkpoints: &Checkpoints,
    tables: &Tables,
    queues: &Queues,
) -> Result<(), StoreError> {
    let mut pending_writes = checkpoints.pending_writes();
    rules.iter_mut().for_each(|rule| rule.stage_queues(&mut pending_writes));
    if queues.logs().have_changed() {
        pending_writes.enlist(queues.logs().clone());
    }
    let enlisted = std::mem::take(&mut *checkpoints.enlisted.lock());
    enlisted.into_iter().for_each(|participant| pending_writes.enlist(participant));
    pending_writes.snapshot_participants();
    drop(gate);

    let table_writers = checkpoints.table_writers.lock().clone();
    let mut held = Vec::new();
    let mut states = Vec::new();
    for mut rule in rules {
        if rule.has_large_state() || table_writers.contains(rule.id()) {
            rule.hold();
            held.push(rule);
        } else {
            states.push(rule.take_state());
        }
    }
    held.retain_mut(|rule| {
        states.push(rule.take_state());
        table_writers.contains(rule.id())
    });
    let whole_state_bytes: usize = states.into_iter().map(|state| state.stage(&mut pending_writes)).sum();
    checkpoints.cadence.note_cost(whole_state_bytes as u64);

    pending_writes.has_news = false;
    let outcome = tables.keyed().commit_with(pending_writes.has_work(), |transaction| {
        drop(held);
        pending_writes.write(transaction)
    });
    match outcome {
        Ok(()) => pending_writes.committed(),
        Err(_) => pending_writes.failed(),
    }
    outcome
}
