//! The task of one rule: take what is ready, run the operators back to back, hand on the results.
//!
//! Invariant: between any two awaits, every row is in the inbox, in `unread`, in the operators'
//! state or with an output. So the work can be cut off at any await, for a stop or a checkpoint,
//! and taken up again with nothing lost.
//!
//! Every rule pays for the largest state of its task, so futures that most rules seldom wait on are boxed.

mod clock_steps;
mod pace;
mod round;
mod set_aside;
mod slices;
mod warm_up;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Timestamp};
use brooklet_core::memory::{Account, MemoryBudget, OutOfMemory};
use brooklet_plan::operator::{Halt, RowCost};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::clock_steps::ClockSetting;
use self::pace::{Pace, Placement};
pub use self::pace::{RoundLock, aside};
use self::set_aside::RecentInput;
use self::warm_up::Warming;
use super::durable::{self, Durable, SnapshotRequest};
use super::fetching::{Fetched, Fetching, GATHERED_BATCHES};
use super::recovery::{Panics, Replan, guarded_async};
use super::{GRACE, Launch, Output, RuleInputs, RuleMetrics};
use crate::bus::{Delivery, Inbox, Item, PendingBackpressure};
use crate::checkpoint::OutputSnapshot;
use crate::history::Recorder;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Stopped,
    /// Every stream has ended.
    Done,
    Failed(String),
    /// It was the largest user of a spent budget. Its state is sound, and is kept as after a stop.
    OutOfMemory(OutOfMemory),
    /// Its state has outgrown `limits.state_bytes`, and is kept in the same way.
    StateTooLarge(String),
}

pub struct UnprocessedInput {
    pub exit_reason: ExitReason,
    pub unread: VecDeque<Delivery>,
    /// Of a durable rule.
    pub outputs: Vec<OutputSnapshot>,
}

pub struct Worker {
    metrics: Arc<RuleMetrics>,
    inbox: Arc<Inbox>,
    table_inbox: Option<Arc<Inbox>>,
    loading_tables: usize,
    open_streams: usize,
    /// The streams that the rule reads by itself and has not yet caught up with.
    backlogs: Vec<usize>,
    outputs: Box<[Output]>,
    unread: VecDeque<Delivery>,
    results: Batch,
    results_recorder: Option<Arc<Recorder>>,
    recent_input: RecentInput,
    pending: PendingBackpressure,
    clock: Clock,
    clock_setting: ClockSetting,
    pace: Pace,
    row_cost: RowCost,
    /// What the operators held after the last round.
    state_bytes: usize,
    /// When the last row that was processed had arrived.
    reached: Timestamp,
    is_on_cycle: bool,
    /// Set where each action has results of its own.
    is_branched: bool,
    /// Set where each row must see what the one before it wrote to a table.
    is_row_by_row: bool,
    /// Whether the pipeline holds rows that wait for a dictionary, and how many rules they have passed.
    is_waiting: bool,
    held_hops: u8,
    /// Whether the last rows needed a fetch, in which case the next are gathered to share one.
    has_fetched: bool,
    fetching: Option<Box<Fetching>>,
    durable: Option<Arc<Durable>>,
    /// Until these are cancelled, input from before a crash may still come.
    replays: Vec<CancellationToken>,
    booted: CancellationToken,
    /// Of the shared tables that have yet to catch up.
    awaited: Vec<CancellationToken>,
    /// Set for a rule that fills its state from history.
    warming: Option<Box<Warming>>,
    replan: Replan,
    panics: Panics,
    /// When the rule goes on after a panic.
    paused_until: Option<tokio::time::Instant>,
    memory: Account,
    /// Tells the rule to give way to other users of memory. The task takes it.
    shortage: Option<oneshot::Receiver<OutOfMemory>>,
}

type SnapshotRequests = Option<durable::SnapshotRequests>;

async fn next_snapshot_request(snapshot_requests: &mut SnapshotRequests) -> Option<SnapshotRequest> {
    Some(snapshot_requests.as_mut()?.recv().await)
}

/// What a rule's state takes of the machine. Operators count their entries, but not the spare room in their tables
/// and vectors, nor what the allocator rounds up.
fn resident_bytes(state_bytes: usize) -> usize {
    state_bytes + state_bytes / 2
}

async fn next_shortage(shortage: &mut Option<oneshot::Receiver<OutOfMemory>>) -> Option<OutOfMemory> {
    shortage.as_mut()?.await.ok()
}

impl From<Halt> for ExitReason {
    fn from(Halt(reason): Halt) -> Self {
        Self::Failed(reason)
    }
}

impl Worker {
    pub(super) fn new(
        metrics: Arc<RuleMetrics>,
        rule_inputs: &RuleInputs,
        outputs: Box<[Output]>,
        (clock, budget): (Clock, &MemoryBudget),
        how: &Launch,
        is_row_by_row: bool,
        (durable, replan): (Option<Arc<Durable>>, Replan),
    ) -> Self {
        let mut pipeline = metrics.pipeline.lock();
        pipeline.allow_pauses(pace::stopwatch());
        pipeline.leave_state_limit_to_driver();
        // Operators keep their late rows from the first call on.
        pipeline.take_late_rows();
        let is_waiting = pipeline.is_waiting();
        let is_branched = pipeline.is_branched();
        let row_cost = pipeline.row_cost();
        let state_bytes = pipeline.state_bytes();
        drop(pipeline);
        let (give_way, shortage) = oneshot::channel();
        let memory = budget.stoppable_account(move |reason| _ = give_way.send(reason));
        let replay_bytes = durable.as_ref().map_or(0, |durable| durable.replay_bytes());
        memory.start_with(resident_bytes(state_bytes) + replay_bytes);
        Self {
            metrics,
            inbox: rule_inputs.inbox.clone(),
            table_inbox: rule_inputs.table_inbox.clone(),
            loading_tables: rule_inputs
                .subscriptions
                .iter()
                .filter(|subscription| subscription.is_table && !subscription.is_shared())
                .count(),
            open_streams: rule_inputs.subscriptions.iter().filter(|subscription| !subscription.is_table).count(),
            backlogs: (0..rule_inputs.subscriptions.len())
                .filter(|&at| !rule_inputs.subscriptions[at].is_table && !rule_inputs.subscriptions[at].is_shared())
                .collect(),
            outputs,
            unread: VecDeque::new(),
            results: how.withdrawals.clone(),
            results_recorder: rule_inputs.results_recorder.clone(),
            pending: PendingBackpressure::default(),
            recent_input: RecentInput::default(),
            clock,
            clock_setting: clock.read().into(),
            pace: Pace::new(),
            row_cost,
            state_bytes,
            reached: Timestamp::MIN,
            is_on_cycle: how.is_on_cycle,
            is_branched,
            is_row_by_row,
            is_waiting,
            held_hops: 0,
            has_fetched: false,
            fetching: None,
            durable,
            replays: rule_inputs
                .subscriptions
                .iter()
                .filter_map(|subscription| subscription.channel.replay())
                .collect(),
            booted: how.booted.clone(),
            awaited: how.awaited.clone(),
            warming: None,
            replan,
            panics: Panics::default(),
            paused_until: None,
            memory,
            shortage: Some(shortage),
        }
    }

    pub async fn run(
        mut self: Box<Self>,
        stop: CancellationToken,
        mut snapshot_requests: SnapshotRequests,
    ) -> UnprocessedInput {
        let out_of_grace = async {
            stop.cancelled().await;
            Box::pin(tokio::time::sleep(GRACE)).await;
        };
        let mut out_of_grace = std::pin::pin!(out_of_grace);
        let mut shortage = self.shortage.take();
        let (exit_reason, has_grace) = loop {
            tokio::select! {
                biased;
                Some(reason) = next_shortage(&mut shortage) => break (ExitReason::OutOfMemory(reason), true),
                Some(request) = next_snapshot_request(&mut snapshot_requests) => Box::pin(self.stand_still(request)).await,
                outcome = guarded_async(self.work(&stop)) => {
                    if let Some(exit_reason) = outcome.map_or_else(|panic| self.recover_blindly(&panic.0).err().map(ExitReason::from), Some) {
                        break (exit_reason, true);
                    }
                }
                () = &mut out_of_grace => break (ExitReason::Stopped, false),
            }
        };
        // Nobody has been told of the alerts that a warm-up has raised.
        let is_warming_up = self.is_warming_up();
        self.warming = None;
        self.fetching = None;
        self.inbox.release_senders();
        self.follow_clock();
        for (input, batch) in self.metrics.pipeline.lock().give_back() {
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(batch)) });
        }
        let now = self.clock.now();
        if !is_warming_up && (self.metrics.withdraws_alerts() || matches!(exit_reason, ExitReason::Failed(_))) {
            self.withdraw_alerts(now);
        }
        self.send_dead_letters(now);
        self.outputs.iter_mut().for_each(|output| output.flush(now));
        // A rule that has finished its input has all the time that its links need.
        let waits_for_delivery = exit_reason == ExitReason::Done;
        let given_up = tokio::time::Instant::now() + GRACE;
        let mut is_draining = has_grace;
        self.note_change(false);
        while is_draining {
            tokio::select! {
                biased;
                Some(request) = next_snapshot_request(&mut snapshot_requests) => Box::pin(self.stand_still(request)).await,
                () = Box::pin(drain(&mut self.outputs, &stop, waits_for_delivery)) => is_draining = false,
                () = &mut out_of_grace => is_draining = false,
                () = Box::pin(tokio::time::sleep_until(given_up)), if !waits_for_delivery => is_draining = false,
            }
        }
        drop(snapshot_requests);
        let mut outputs = Vec::new();
        for output in self.outputs {
            outputs.extend(Box::pin(output.close()).await);
        }
        UnprocessedInput { exit_reason, unread: self.unread, outputs }
    }

    async fn stand_still(&mut self, request: SnapshotRequest) {
        if let Some(durable) = &self.durable {
            durable.stand_still(request, &self.unread, &mut self.outputs).await;
        }
    }

    /// The operators have been used. Where that `matters`, a checkpoint is to follow.
    fn note_change(&self, matters: bool) {
        if let Some(durable) = &self.durable {
            durable.note_step(matters);
        }
    }

    async fn wait_for_capacity(&mut self) {
        for output in &mut self.outputs {
            output.wait_for_capacity().await;
        }
        self.pending.wait_for_capacity(&self.metrics.blocked_on).await;
    }

    async fn work(&mut self, stop: &CancellationToken) -> ExitReason {
        // Saved rows and windows must not flow before the rules that they feed are attached.
        Box::pin(stop.run_until_cancelled(self.booted.cancelled())).await;
        while let Some(table) = self.awaited.last() {
            self.inbox.set_stalled(true);
            if Box::pin(stop.run_until_cancelled(table.cancelled())).await.is_none() {
                return ExitReason::Stopped;
            }
            self.inbox.set_stalled(false);
            self.awaited.pop();
        }
        self.wait_for_capacity().await;
        let mut deadline = None;
        loop {
            if let Some(until) = self.paused_until {
                self.inbox.set_stalled(true);
                Box::pin(stop.run_until_cancelled(tokio::time::sleep_until(until))).await;
                self.inbox.set_stalled(false);
                self.paused_until = None;
            }
            if self.loading_tables == 0
                && self.is_warming_up()
                && let Err(exit_reason) = Box::pin(self.warm_up(stop)).await
            {
                return exit_reason;
            }
            self.take();
            let placement = match self.expects_long_round(deadline) {
                true => Box::pin(self.pace.place_aside()).await,
                false => Placement::InPlace,
            };
            let started = Instant::now();
            let is_idle = self.unread.is_empty();
            deadline = match placement.run(|| self.round(started)) {
                Ok(deadline) => deadline,
                Err(exit_reason) => return exit_reason,
            };
            self.pace.note_round(started.elapsed());
            self.wait_for_capacity().await;
            if !is_idle {
                self.metrics.note_round(started, self.reached);
            }
            let was_waiting = self.is_waiting;
            if was_waiting && let Err(exit_reason) = Box::pin(self.fetch(stop)).await {
                return exit_reason;
            }
            let can_warm_up = self.loading_tables == 0 && self.is_warming_up();
            if was_waiting || can_warm_up || self.has_input() || self.paused_until.is_some() {
                self.pace.give_way().await;
            } else if stop.is_cancelled() {
                return ExitReason::Stopped;
            } else {
                self.wait(deadline, stop).await;
            }
        }
    }

    /// Waits for what the pipeline is waiting for, and lets it go on. Results that linger still leave on time.
    async fn fetch(&mut self, stop: &CancellationToken) -> Result<(), ExitReason> {
        if let Some(fetch) = self.metrics.pipeline.lock().take_fetch() {
            self.fetching = Some(Box::new(Fetching::new(fetch, self.metrics.clone(), self.inbox.clone())));
        }
        let answers = loop {
            let Some(fetching) = &mut self.fetching else { break None };
            let due = self.outputs.iter().filter_map(Output::deadline).min();
            tokio::select! {
                biased;
                fetched = fetching.end(stop) => match fetched {
                    Fetched::Answers(answers) => break answers,
                    Fetched::Abandoned => return Err(ExitReason::Stopped),
                },
                () = self.clock.sleep_until(due.unwrap_or_default()), if due.is_some() => {}
            }
            self.emit(self.clock.now(), true);
            for output in &mut self.outputs {
                output.wait_for_capacity().await;
            }
        };
        self.has_fetched = self.fetching.take().is_some();
        // With nothing to fetch, the pipeline has paused in a long join. Rules that share its input need not wait.
        let placement = match self.has_fetched {
            true => Placement::InPlace,
            false => {
                self.inbox.set_stalled(true);
                self.pace.place_aside().await
            }
        };
        self.results.hops = self.held_hops;
        self.note_change(true);
        let started = Instant::now();
        let outcome = placement.run(|| {
            let outcome = self.metrics.pipeline.lock().resume(answers, &mut self.results);
            self.emit(self.clock.now(), false);
            outcome
        });
        self.pace.note_round(started.elapsed());
        self.is_waiting = self.metrics.pipeline.lock().is_waiting();
        if !self.has_fetched {
            self.inbox.set_stalled(false);
        }
        Ok(outcome?)
    }

    fn take(&mut self) {
        if self.is_waiting || !self.has_input() {
            return;
        }
        self.durable.iter().for_each(|durable| durable.touch());
        self.table_inbox.iter().for_each(|inbox| inbox.take(&mut self.unread));
        if self.unread.is_empty() && self.loading_tables == 0 {
            let batches = match self.row_cost {
                _ if self.has_fetched => GATHERED_BATCHES,
                RowCost::Small => slices::CHEAP_BATCHES,
                RowCost::Large | RowCost::Expanding => 1,
            };
            (0..batches).for_each(|_| self.inbox.take(&mut self.unread));
        }
    }

    fn has_input(&self) -> bool {
        !self.unread.is_empty()
            || self.table_inbox.as_ref().is_some_and(|inbox| !inbox.is_empty())
            || (self.loading_tables == 0 && !self.inbox.is_empty())
    }

    async fn wait(&mut self, deadline: Option<Timestamp>, stop: &CancellationToken) {
        let table_rows = async {
            match &self.table_inbox {
                Some(inbox) => inbox.ready().await,
                None => std::future::pending().await,
            }
        };
        let dead_letters = async {
            match &self.metrics.dead_letters {
                Some(letters) => Box::pin(letters.ready()).await,
                None => std::future::pending().await,
            }
        };
        let due = async {
            match deadline {
                Some(deadline) => Box::pin(self.clock.sleep_unless_set(deadline, self.clock_setting.stepped)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.inbox.ready(), if self.loading_tables == 0 => {}
            () = table_rows => {}
            () = dead_letters => {}
            () = self.metrics.set_aside.mailbox.ready() => {}
            () = stop.cancelled() => {}
            () = due => {}
        }
    }
}

async fn drain(outputs: &mut [Output], stop: &CancellationToken, waits_for_delivery: bool) {
    for output in outputs {
        output.drain(|| waits_for_delivery && !stop.is_cancelled()).await;
    }
}
