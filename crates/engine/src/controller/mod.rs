//! Carries out changes, one at a time.
//!
//! Every change takes the same steps: validate (a [`Draft`]), persist, publish the catalog, apply the difference to
//! tables and queues, reconcile the rules, and take a checkpoint.

mod backlogs;
mod commit;
mod definitions;
mod departures;
mod load;
mod reposition;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::tasks;
use brooklet_plan::Kept;
use brooklet_store::Store;
pub use definitions::IfInUse;
use jiff::tz::TimeZone;
pub use rules::{Accepted, TagChange};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::catalog::{Catalog, CurrentCatalog};
use super::checkpoint::Checkpointer;
use super::draft::Draft;
use super::error::Result;
use super::planner::Planner;
use super::queues::Queues;
use super::records::Write;
use super::rule::{Prepared, RuleDefinition};
use super::run::Event;
use super::set_aside::{Dropped, SetAside};
use super::supervisor::{LiveQueryError, LiveRun, Stage, Supervisor};
use super::tables::Tables;

/// The components that a change touches. Whoever has it holds the transaction.
pub struct Controller {
    catalog: CurrentCatalog,
    store: Store,
    planner: Arc<Planner>,
    tables: Arc<Tables>,
    queues: Arc<Queues>,
    set_aside: Arc<SetAside>,
    supervisor: Supervisor,
    checkpointer: Checkpointer,
    /// Told of each change to a definition or a setting that did not come from a rule file.
    redefined: Arc<Notify>,
    background_tasks: JoinSet<()>,
    /// What the latest change deleted together with the rules that it dropped.
    last_dropped: Dropped,
}

/// What a [`Controller`] is made of.
pub(crate) struct Components {
    pub catalog: CurrentCatalog,
    pub store: Store,
    pub planner: Arc<Planner>,
    pub tables: Arc<Tables>,
    pub queues: Arc<Queues>,
    pub set_aside: Arc<SetAside>,
    pub supervisor: Supervisor,
    pub checkpointer: Checkpointer,
    pub redefined: Arc<Notify>,
}

/// How a transaction ended.
pub(crate) struct Finished {
    /// Whether what it changed has reached the disk.
    pub committed: Result<()>,
    /// Each is cancelled once a source that it opened has subscribed.
    pub subscribing: Vec<CancellationToken>,
}

impl Controller {
    pub(crate) fn new(components: Components) -> Self {
        let Components { catalog, store, planner, tables, queues, set_aside, supervisor, checkpointer, redefined } =
            components;
        let background_tasks = JoinSet::new();
        Self {
            catalog,
            store,
            planner,
            tables,
            queues,
            set_aside,
            supervisor,
            checkpointer,
            redefined,
            background_tasks,
            last_dropped: Dropped::default(),
        }
    }

    /// The catalog as it is now. It does not follow later changes, even those of this transaction.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.get()
    }

    pub fn planner(&self) -> &Arc<Planner> {
        &self.planner
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn stage(&self) -> Stage {
        self.supervisor.stage()
    }

    pub fn is_running(&self, rule: &str) -> bool {
        self.supervisor.run_of(rule).is_some()
    }

    /// Begins a change. Nothing happens until [`Controller::commit`] is given its result.
    pub fn draft(&self) -> Draft {
        Draft::new(self.planner.clone())
    }

    /// Starts, stops or restarts each of the rules. Returns how much state each took over from its earlier run.
    pub async fn restart(&mut self, rules: BTreeSet<Text>) -> BTreeMap<Text, Kept> {
        self.supervisor.restart(rules, &mut self.checkpointer).await
    }

    /// Writes at once, where staging would leave it to the end of the transaction.
    pub async fn write(&self, writes: Vec<Write>) -> Result<()> {
        if writes.is_empty() { Ok(()) } else { self.checkpointer.write_now(writes).await }
    }

    /// After a failure the last one stands, and another is tried soon.
    pub async fn checkpoint(&mut self) -> Result<()> {
        let paused = self.supervisor.pause_durable_rules().await;
        self.supervisor.stage_running_counts();
        self.checkpointer.commit(paused, self.supervisor.sources()).await
    }

    /// For a checkpoint that has come due. The transaction that asked for it may have ended with one already.
    pub(crate) async fn checkpoint_unless_quiet(&mut self) -> Result<()> {
        if self.checkpointer.is_quiet() { Ok(()) } else { self.checkpoint().await }
    }

    /// Has the transaction end by writing the rules' counts of messages, if they have changed.
    pub(crate) async fn save_counts(&mut self) -> Result<()> {
        self.supervisor.stage_running_counts();
        Ok(())
    }

    /// For a change that takes these rules off their sources. Were it written first, a crash could
    /// lose what they had made of earlier input. A failure must not stand in the way of a delete.
    async fn checkpoint_before_stopping(&mut self, leaving: &[Text]) {
        if leaving.iter().any(|id| self.supervisor.run_of(id).is_some_and(|run| run.is_durable())) {
            _ = self.checkpoint().await;
        }
    }

    /// Runs a query that has no place in the catalog, until the result is dropped.
    pub async fn begin_live_query(&mut self, definition: RuleDefinition, prepared: Prepared) -> Result<LiveRun> {
        self.supervisor.begin_live_query(definition, prepared).await
    }

    /// Runs `task` until the engine shuts down.
    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.background_tasks.spawn(tasks::boxed(task));
    }

    pub(crate) async fn start(&mut self) {
        self.spawn(self.tables.clone().keep_committing());
        self.spawn(self.tables.clone().collect_expired());
        self.spawn(self.tables.ttl_clock().clone().keep_saved());
        self.spawn(self.planner.settings().clock.watch());
        self.spawn(self.queues.clone().keep_retention());
        self.spawn(self.checkpointer.keep_history_tidy());
        self.supervisor.start_all(&mut self.checkpointer).await;
    }

    /// `drained` is cancelled once the rules have stopped.
    pub(crate) async fn shutdown(&mut self, drained: &CancellationToken) -> Result<()> {
        self.planner.connectors().all().for_each(|connector| connector.stop_taking());
        self.tables.shared().close();
        self.supervisor.stop_all().await;
        drained.cancel();
        for connector in self.planner.connectors().all() {
            connector.finish().await;
        }
        self.background_tasks.shutdown().await;
        self.checkpoint().await
    }

    pub(crate) async fn handle(&mut self, event: Event) {
        self.supervisor.handle(event, &mut self.checkpointer).await;
    }

    pub(crate) async fn set_zone(&mut self, zone: TimeZone) {
        if *self.catalog().zone() == zone {
            return;
        }
        self.catalog.publish(|catalog| catalog.with_zone(zone));
        self.tables.follow_zone();
        // The rules that use a dictionary are among those that restart below.
        self.tables.refresh(&self.planner, self.supervisor.booted());
        self.supervisor.fail_live_queries(&LiveQueryError::ZoneChanged).await;
        self.restart(self.supervisor.running_or_waiting()).await;
    }

    /// Brings the rules in line with the scope of checkpoints, opens the new sources, and commits what the
    /// transaction has changed.
    pub(crate) async fn finish_transaction(&mut self) -> Finished {
        let is_running = self.stage() == Stage::Running;
        if is_running {
            self.supervisor.restart_outdated(&mut self.checkpointer).await;
        }
        self.count_orphans().await;
        let subscribing = self.supervisor.sources_mut().open_new();
        if is_running {
            self.planner.connectors().all().for_each(|connector| connector.begin());
        }
        let is_boot = is_running && self.supervisor.finish_boot();
        self.checkpointer.refresh_interval(|id| self.supervisor.run_of(id).is_some());
        let has_discarded = is_running && self.checkpointer.discard_obsolete_records(self.supervisor.sources());

        let must_commit = self.checkpointer.has_news();
        let should_commit = is_running && self.checkpointer.has_new_scope() && self.checkpointer.is_healthy();
        let mut committed = Ok(());
        if must_commit || should_commit {
            let outcome = self.checkpoint().await;
            // A failure concerns only a transaction that has something to commit, and must not stop a boot.
            if must_commit && !is_boot {
                committed = outcome;
            }
        }

        if is_running && self.checkpointer.is_healthy() {
            self.checkpointer.narrow_to_scope();
            if has_discarded {
                let planner = self.planner.clone();
                let retain_logs = move |keep: &dyn Fn(&str) -> bool| {
                    planner.connectors().all().try_for_each(|it| it.retain_logs(keep))
                };
                self.checkpointer.clean_up_sources(self.supervisor.sources(), retain_logs).await;
            }
        }
        Finished { committed, subscribing }
    }
}
