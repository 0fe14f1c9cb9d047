//! Live queries: runs that have no place in the catalog, and last as long as somebody watches them.

use std::sync::Arc;

use brooklet_connector::Connectivity;
use brooklet_core::data::{Batch, Text};
use tokio::sync::oneshot;

use super::Supervisor;
use crate::bus::Inbox;
use crate::catalog::Origin;
use crate::error::{EngineError, Result};
use crate::rule::{Prepared, Rule, RuleDefinition};
use crate::run::{ExitGuard, ExitReason, Launch, RuleInputs, Run};

/// Why a live query has ended before its input did.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LiveQueryError {
    /// With the reason that a rule's status would give.
    #[error("{0}")]
    Failed(String),
    #[error("the server's time zone has changed; run the query again")]
    ZoneChanged,
    #[error("{}", EngineError::ShuttingDown)]
    ShuttingDown,
}

/// A live query as the supervisor keeps it.
pub(super) struct LiveQuery {
    run: Run,
    /// Tells the watcher why it ended.
    end: oneshot::Sender<Result<(), LiveQueryError>>,
}

/// A live query as its watcher sees it. Dropping it ends the query.
pub struct LiveRun {
    input: Arc<Inbox>,
    connectivities: Vec<Arc<Connectivity>>,
    ended: oneshot::Receiver<Result<(), LiveQueryError>>,
    _exit_guard: ExitGuard,
}

impl LiveRun {
    /// Where its input waits, and is dropped if it falls behind.
    pub fn input(&self) -> &Arc<Inbox> {
        &self.input
    }

    /// One for each input.
    pub fn connectivities(&self) -> &[Arc<Connectivity>] {
        &self.connectivities
    }

    /// Waits until the query has run out of input, or has failed.
    pub async fn ended(&mut self) -> Result<(), LiveQueryError> {
        (&mut self.ended).await.unwrap_or(Err(LiveQueryError::ShuttingDown))
    }
}

impl Supervisor {
    pub async fn begin_live_query(&mut self, definition: RuleDefinition, mut prepared: Prepared) -> Result<LiveRun> {
        let id = Text::from(&definition.id);
        let rule_inputs = RuleInputs::attach(&id, &mut prepared, false, &mut self.sources, None);
        let input = rule_inputs.inbox().clone();
        let connectivities = rule_inputs.connectivities().collect();
        let serial = self.next_serial();
        let how = Launch {
            serial,
            saved: None,
            withdrawals: Batch::default(),
            is_on_cycle: false,
            is_durable: false,
            booted: self.booted.clone(),
            numbering: prepared.numbering(),
            awaited: Vec::new(),
            warm_up: None,
        };
        let rule = Arc::new(Rule { definition, origin: Origin::Api, status: Arc::default() });
        let (run, _) = self.launch(&rule, prepared, rule_inputs, how).await?;
        let (end, ended) = oneshot::channel();
        self.live_queries.insert(id.clone(), LiveQuery { run, end });
        Ok(LiveRun { input, connectivities, ended, _exit_guard: self.context.exit_guard(id, serial) })
    }

    /// Ends every query, and tells its watcher the `reason`.
    pub async fn fail_live_queries(&mut self, reason: &LiveQueryError) {
        for LiveQuery { run, end } in std::mem::take(&mut self.live_queries).into_values() {
            run.abandon(&mut self.sources).await;
            _ = end.send(Err(reason.clone()));
        }
    }

    /// For a query that has run out of input, has failed, or has lost its watcher.
    pub(super) async fn end_live_query(&mut self, id: &str) {
        let Some(LiveQuery { run, end }) = self.live_queries.remove(id) else { return };
        _ = end.send(match run.abandon(&mut self.sources).await {
            ExitReason::Done => Ok(()),
            ExitReason::Failed(reason) | ExitReason::StateTooLarge(reason) => Err(LiveQueryError::Failed(reason)),
            ExitReason::Stopped => Err(LiveQueryError::ShuttingDown),
            ExitReason::OutOfMemory(shortage) => Err(LiveQueryError::Failed(shortage.to_string())),
        });
    }

    pub(super) async fn end_live_queries(&mut self) {
        for id in self.live_queries.keys().cloned().collect::<Vec<_>>() {
            self.end_live_query(&id).await;
        }
    }
}
