//! A rule's task while its state is filled from history.
//!
//! Invariant: the task takes no row of a stream until the warm-up is over, but still answers checkpoints. Its inbox
//! spills meanwhile, so nobody waits for it.

use std::sync::Arc;

use brooklet_core::data::{Batch, RowError, Timestamp};
use brooklet_core::tasks;
use brooklet_plan::operator::Halt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{ExitReason, Worker, aside};
use crate::bus::{Delivery, Item};
use crate::error::{EngineError, Result};
use crate::past::warm_up::{LatestMessages, WarmUp, WarmedUp};
use crate::planner::Planner;

/// How long after a warm-up a broker's retained messages are still looked out for.
const RETAINED_MILLIS: i64 = 60_000;

/// How far a rule is with its warm-up.
pub enum Warming {
    /// It waits for the rule's tables to load.
    Due {
        warm_up: WarmUp,
        planner: Arc<Planner>,
    },
    Reading {
        task: tasks::BlockingHandle<Result<Option<WarmedUp>>>,
        _cancel: DropGuard,
    },
    /// It is over, and until `until` the retained messages that it has covered are dropped.
    Over {
        latest_messages: LatestMessages,
        until: Timestamp,
    },
}

impl Worker {
    /// Has the rule read this history before its input.
    pub(in crate::run) fn start_with(&mut self, warm_up: WarmUp, planner: Arc<Planner>) {
        self.warming = Some(Box::new(Warming::Due { warm_up, planner }));
    }

    /// Whether the operators hold, or are about to hold, a part of their history.
    pub(super) fn is_warming_up(&self) -> bool {
        matches!(self.warming.as_deref(), Some(Warming::Due { .. } | Warming::Reading { .. }))
    }

    /// Cancel-safe. A warm-up that fails leaves the rule to start empty, and says so.
    pub(super) async fn warm_up(&mut self, stop: &CancellationToken) -> Result<(), ExitReason> {
        if let Some(Warming::Due { warm_up, planner }) =
            self.warming.take_if(|it| matches!(**it, Warming::Due { .. })).map(|it| *it)
        {
            self.begin_warm_up(warm_up, planner);
        }
        let Some(Warming::Reading { task, .. }) = self.warming.as_deref_mut() else { return Ok(()) };
        let outcome = stop.run_until_cancelled(task).await.ok_or(ExitReason::Stopped)?;
        let now = self.clock.now();
        let outcome = outcome.unwrap_or_else(|panic| Err(EngineError::Panic(panic.to_string())));
        let WarmedUp { loss, latest_messages } = match outcome {
            Ok(warmed_up) => warmed_up.unwrap_or_default(),
            Err(error) => self.give_up_warm_up(&error)?,
        };
        self.warming = Some(Box::new(Warming::Over { latest_messages, until: now + RETAINED_MILLIS }));
        self.metrics.pipeline.lock().end_warm_up();
        *self.metrics.seam.lock() = None;
        aside(|| self.durable.iter().for_each(|durable| durable.start_replay_log_afresh()));
        self.note_change(true);
        self.inbox.set_stalled(false);
        if let Some(loss) = loss {
            let error = RowError::new(format!("the warm-up is incomplete: {loss}"));
            self.metrics.status.errors.record(&self.metrics.rule, &[error], "rule", now);
        }
        Ok(())
    }

    fn begin_warm_up(&mut self, warm_up: WarmUp, planner: Arc<Planner>) {
        self.inbox.set_stalled(true);
        let until = warm_up.seam.has_leftover.then(|| self.first_arrival()).flatten();
        let cancel = CancellationToken::new();
        let cancelled = cancel.clone();
        let rule = self.metrics.clone();
        let task = tasks::spawn_blocking(move || warm_up.run(&planner, &rule, until, &cancelled));
        self.warming = Some(Box::new(Warming::Reading { task, _cancel: cancel.drop_guard() }));
    }

    /// When the first row that waits for the rule arrived.
    fn first_arrival(&mut self) -> Option<Timestamp> {
        self.durable.iter().for_each(|durable| durable.touch());
        self.inbox.take(&mut self.unread);
        self.unread.iter().find_map(|Delivery { item, .. }| match item {
            Item::Rows(batch) => batch.events().next().map(|event| event.envelope.time),
            _ => None,
        })
    }

    fn give_up_warm_up(&mut self, error: &EngineError) -> Result<WarmedUp, Halt> {
        let reason = format!("the rule starts empty, because {error}");
        self.rebuild(&reason)?;
        Ok(WarmedUp { loss: Some(reason), ..WarmedUp::default() })
    }

    /// Takes the retained messages out of `batch` that the rule has had from history.
    #[inline]
    pub(super) fn drop_repeats(&mut self, batch: &mut Arc<Batch>, now: Timestamp) {
        let Some(Warming::Over { latest_messages, until }) = self.warming.as_deref() else { return };
        if let Some(rest) = latest_messages.without_repeats(batch) {
            *batch = Arc::new(rest);
        }
        if now > *until && batch.last_time() > Some(*until) {
            self.warming = None;
        }
    }
}
