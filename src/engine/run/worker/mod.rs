//! The task of one rule: take what is ready, run the operators back to back, hand on the results.
//!
//! Invariant: between any two awaits, every row is in the inbox, in `unread`, in the operators'
//! state or with an output. So the work can be cut off at any await, for a stop or a checkpoint,
//! and taken up again with nothing lost.

mod round;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Timestamp};
use brooklet_plan::operator::Halt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::durable::{Durable, Question, Standstill};
use super::fetching::{Fetched, Fetching, GATHERED_BATCHES};
use super::recovery::{Panics, Replan, guarded_async};
use super::{GRACE, Gauges, Intake, Launch, Output};
use crate::bus::{Debts, Delivery, Inbox, Item};
use crate::engine::checkpoint::OutputCut;

/// How long a rule keeps a core before others get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// Every stream has ended.
    Done,
    Failed(String),
}

pub struct Leftovers {
    pub ending: Ending,
    pub unread: VecDeque<Delivery>,
    /// Of a durable rule.
    pub outputs: Vec<OutputCut>,
}

pub struct Worker {
    gauges: Arc<Gauges>,
    inbox: Arc<Inbox>,
    table_inbox: Option<Arc<Inbox>>,
    loading_tables: usize,
    open_streams: usize,
    /// The streams that the rule reads by itself and has not yet caught up with.
    backlogs: Vec<usize>,
    outputs: Vec<Output>,
    unread: VecDeque<Delivery>,
    results: Batch,
    debts: Debts,
    clock: Clock,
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
    replan: Replan,
    panics: Panics,
    /// When the rule goes on after a panic.
    paused_until: Option<tokio::time::Instant>,
}

type Questions = Option<mpsc::UnboundedReceiver<Question>>;

async fn next_question(questions: &mut Questions) -> Option<Question> {
    questions.as_mut()?.recv().await
}

impl From<Halt> for Ending {
    fn from(Halt(reason): Halt) -> Self {
        Self::Failed(reason)
    }
}

impl Worker {
    pub(super) fn new(
        gauges: Arc<Gauges>,
        intake: &Intake,
        outputs: Vec<Output>,
        clock: Clock,
        how: &Launch,
        is_row_by_row: bool,
        (durable, replan): (Option<Arc<Durable>>, Replan),
    ) -> Self {
        let is_waiting = gauges.pipeline.lock().is_waiting();
        let is_branched = gauges.pipeline.lock().is_branched();
        Self {
            gauges,
            inbox: intake.inbox.clone(),
            table_inbox: intake.table_inbox.clone(),
            loading_tables: intake.taps.iter().filter(|tap| tap.is_table && !tap.is_shared()).count(),
            open_streams: intake.taps.iter().filter(|tap| !tap.is_table).count(),
            backlogs: (0..intake.taps.len())
                .filter(|&at| !intake.taps[at].is_table && !intake.taps[at].is_shared())
                .collect(),
            outputs,
            unread: VecDeque::new(),
            results: Batch::default(),
            debts: Debts::default(),
            clock,
            reached: Timestamp::MIN,
            is_on_cycle: how.is_on_cycle,
            is_branched,
            is_row_by_row,
            is_waiting,
            held_hops: 0,
            has_fetched: false,
            fetching: None,
            durable,
            replays: intake.taps.iter().filter_map(|tap| tap.channel.replay()).collect(),
            booted: how.booted.clone(),
            awaited: how.awaited.clone(),
            replan,
            panics: Panics::default(),
            paused_until: None,
        }
    }

    pub async fn run(mut self: Box<Self>, stop: CancellationToken, mut questions: Questions) -> Leftovers {
        let out_of_grace = async {
            stop.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let mut out_of_grace = std::pin::pin!(out_of_grace);
        let (ending, has_grace) = loop {
            tokio::select! {
                biased;
                Some(question) = next_question(&mut questions) => Box::pin(self.stand_still(question)).await,
                outcome = guarded_async(self.work(&stop)) => {
                    if let Some(ending) = outcome.map_or_else(|panic| self.recover_blindly(&panic).err().map(Ending::from), Some) {
                        break (ending, true);
                    }
                }
                () = &mut out_of_grace => break (Ending::Stopped, false),
            }
        };
        self.fetching = None;
        self.inbox.release_senders();
        for (input, batch) in self.gauges.pipeline.lock().give_back() {
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(batch)) });
        }
        let now = self.clock.now();
        self.send_dead_letters(now);
        self.outputs.iter_mut().for_each(|output| output.flush(now));
        // A rule that has finished its input has all the time that its links need.
        let is_patient = ending == Ending::Done;
        let given_up = tokio::time::Instant::now() + GRACE;
        let mut is_draining = has_grace;
        self.durable.iter().for_each(|durable| durable.is_touched.store(true, Ordering::Release));
        while is_draining {
            tokio::select! {
                biased;
                Some(question) = next_question(&mut questions) => Box::pin(self.stand_still(question)).await,
                () = Box::pin(drain(&mut self.outputs, &stop, is_patient)) => is_draining = false,
                () = &mut out_of_grace => is_draining = false,
                () = tokio::time::sleep_until(given_up), if !is_patient => is_draining = false,
            }
        }
        drop(questions);
        let mut outputs = Vec::new();
        for output in self.outputs {
            outputs.extend(Box::pin(output.close()).await);
        }
        Leftovers { ending, unread: self.unread, outputs }
    }

    async fn stand_still(&mut self, question: Question) {
        let Some(rule) = self.durable.clone() else { return };
        let (gate, outputs) =
            (rule.checkpoints.gate.clone(), self.outputs.iter_mut().filter_map(Output::cut).collect());
        _ = question.send(Standstill { rule, unread: self.unread.clone(), outputs });
        drop(gate.read().await);
    }

    /// The operators have been used. Where that `matters`, a checkpoint is to follow.
    fn note_change(&self, matters: bool) {
        if let Some(durable) = &self.durable {
            durable.is_touched.store(true, Ordering::Release);
            if matters {
                durable.checkpoints.note_change();
            }
        }
    }

    async fn settle(&mut self) {
        for output in &mut self.outputs {
            output.settle().await;
        }
        self.debts.settle(&self.gauges.blame).await;
    }

    async fn work(&mut self, stop: &CancellationToken) -> Ending {
        // Saved rows and windows must not flow before the rules that they feed are attached.
        stop.run_until_cancelled(self.booted.cancelled()).await;
        while let Some(table) = self.awaited.last() {
            self.inbox.set_stalled(true);
            if Box::pin(stop.run_until_cancelled(table.cancelled())).await.is_none() {
                return Ending::Stopped;
            }
            self.inbox.set_stalled(false);
            self.awaited.pop();
        }
        self.settle().await;
        let mut busy = Duration::ZERO;
        loop {
            if let Some(until) = self.paused_until {
                self.inbox.set_stalled(true);
                Box::pin(stop.run_until_cancelled(tokio::time::sleep_until(until))).await;
                self.inbox.set_stalled(false);
                self.paused_until = None;
            }
            self.take();
            let started = Instant::now();
            let is_idle = self.unread.is_empty();
            let deadline = match self.round() {
                Ok(deadline) => deadline,
                Err(ending) => return ending,
            };
            self.settle().await;
            if !is_idle {
                busy += self.gauges.note_round(started, self.reached);
            }
            let was_waiting = self.is_waiting;
            if was_waiting && let Err(ending) = Box::pin(self.fetch(stop)).await {
                return ending;
            }
            if was_waiting || self.has_input() || self.paused_until.is_some() {
                if busy > TIME_SLICE {
                    busy = Duration::ZERO;
                    tokio::task::yield_now().await;
                }
            } else if stop.is_cancelled() {
                return Ending::Stopped;
            } else {
                self.wait(deadline, stop).await;
            }
        }
    }

    /// Waits for what the pipeline is waiting for, and lets it go on. Results that linger still leave on time.
    async fn fetch(&mut self, stop: &CancellationToken) -> Result<(), Ending> {
        if let Some(fetch) = self.gauges.pipeline.lock().take_fetch() {
            self.fetching = Some(Box::new(Fetching::new(fetch, self.gauges.clone(), self.inbox.clone())));
        }
        let answers = loop {
            let Some(fetching) = &mut self.fetching else { break None };
            let due = self.outputs.iter().filter_map(Output::deadline).min();
            tokio::select! {
                biased;
                fetched = fetching.end(stop) => match fetched {
                    Fetched::Answers(answers) => break answers,
                    Fetched::Abandoned => return Err(Ending::Stopped),
                },
                () = self.clock.sleep_until(due.unwrap_or_default()), if due.is_some() => {}
            }
            self.emit(self.clock.now(), true);
            for output in &mut self.outputs {
                output.settle().await;
            }
        };
        (self.results.hops, self.has_fetched, self.fetching) = (self.held_hops, true, None);
        self.note_change(true);
        let outcome = self.gauges.pipeline.lock().resume(answers, &mut self.results);
        self.is_waiting = self.gauges.pipeline.lock().is_waiting();
        self.emit(self.clock.now(), false);
        Ok(outcome?)
    }

    fn take(&mut self) {
        if self.is_waiting {
            return;
        }
        self.table_inbox.iter().for_each(|inbox| inbox.take(&mut self.unread));
        if self.unread.is_empty() && self.loading_tables == 0 {
            let batches = if self.has_fetched { GATHERED_BATCHES } else { 1 };
            (0..batches).for_each(|_| self.inbox.take(&mut self.unread));
        }
    }

    fn has_input(&self) -> bool {
        self.table_inbox.as_ref().is_some_and(|inbox| !inbox.is_empty())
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
            match &self.gauges.dead_letters {
                Some(letters) => Box::pin(letters.ready()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.inbox.ready(), if self.loading_tables == 0 => {}
            () = table_rows => {}
            () = dead_letters => {}
            () = stop.cancelled() => {}
            () = self.clock.sleep_until(deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
    }
}

async fn drain(outputs: &mut [Output], stop: &CancellationToken, is_patient: bool) {
    for output in outputs {
        output.drain(|| is_patient && !stop.is_cancelled()).await;
    }
}
