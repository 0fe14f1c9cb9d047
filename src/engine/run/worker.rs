//! The task of one rule: take what is ready, run the operators back to back, hand on the results.
//!
//! Invariant: between any two awaits, every row is in the inbox, in `unread`, in the operators'
//! state or with an output. So the work can be cut off at any await, and nothing is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::fetching::{Fetched, Fetching, gather};
use super::{GRACE, Gauges, Intake, Output};
use crate::bus::{Debts, Delivery, Inbox, Item};
use crate::clock::Clock;
use crate::data::{Batch, RowError, Timestamp};
use crate::operator::Halt;

/// How often rows may go round a cycle of rules.
const MOST_HOPS: u8 = 32;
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
}

pub struct Worker {
    gauges: Arc<Gauges>,
    inbox: Arc<Inbox>,
    table_inbox: Option<Arc<Inbox>>,
    loading_tables: usize,
    open_streams: usize,
    outputs: Vec<Output>,
    unread: VecDeque<Delivery>,
    results: Batch,
    debts: Debts,
    clock: Clock,
    /// When the last row that was processed had arrived.
    reached: Timestamp,
    is_on_cycle: bool,
    /// Set where each row must see what the one before it wrote to a table.
    is_row_by_row: bool,
    /// Whether the pipeline holds rows that wait for a dictionary, and how many rules they have passed.
    is_waiting: bool,
    held_hops: u8,
    has_fetched: bool,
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
        is_on_cycle: bool,
        is_row_by_row: bool,
    ) -> Self {
        let is_waiting = gauges.pipeline.lock().is_waiting();
        Self {
            gauges,
            inbox: intake.inbox.clone(),
            table_inbox: intake.table_inbox.clone(),
            loading_tables: intake.taps.iter().filter(|tap| tap.is_table && !tap.is_shared()).count(),
            open_streams: intake.taps.iter().filter(|tap| !tap.is_table).count(),
            outputs,
            unread: VecDeque::new(),
            results: Batch::default(),
            debts: Debts::default(),
            clock,
            reached: Timestamp::MIN,
            is_on_cycle,
            is_row_by_row,
            is_waiting,
            held_hops: 0,
            has_fetched: false,
        }
    }

    pub async fn run(mut self: Box<Self>, stop: CancellationToken) -> Leftovers {
        let out_of_grace = async {
            stop.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let mut out_of_grace = std::pin::pin!(out_of_grace);
        let (ending, has_grace) = tokio::select! {
            biased;
            ending = self.work(&stop) => (ending, true),
            () = &mut out_of_grace => (Ending::Stopped, false),
        };
        self.inbox.release_senders();
        for (input, batch) in self.gauges.pipeline.lock().give_back() {
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(batch)) });
        }
        let now = self.clock.now();
        self.outputs.iter_mut().for_each(|output| output.flush(now));
        // A rule that has finished its input has all the time that its links need.
        let is_patient = ending == Ending::Done;
        if has_grace {
            tokio::select! {
                biased;
                () = Box::pin(drain(&mut self.outputs, &stop, is_patient)) => {}
                () = out_of_grace => {}
                () = tokio::time::sleep(GRACE), if !is_patient => {}
            }
        }
        for output in self.outputs {
            Box::pin(output.close()).await;
        }
        Leftovers { ending, unread: self.unread }
    }

    async fn work(&mut self, stop: &CancellationToken) -> Ending {
        let mut busy = Duration::ZERO;
        loop {
            self.take();
            let started = Instant::now();
            let is_idle = self.unread.is_empty();
            let deadline = match self.round() {
                Ok(deadline) => deadline,
                Err(ending) => return ending,
            };
            for output in &mut self.outputs {
                output.settle().await;
            }
            self.debts.settle(&self.gauges.blame).await;
            if !is_idle {
                busy += self.gauges.note_round(started, self.reached);
            }
            let was_waiting = self.is_waiting;
            if was_waiting && let Err(ending) = Box::pin(self.fetch(stop)).await {
                return ending;
            }
            if was_waiting || self.has_input() {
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
        let fetch = self.gauges.pipeline.lock().take_fetch();
        let mut fetching = fetch.map(|fetch| Fetching::new(fetch, self.gauges.clone(), self.inbox.clone()));
        let answers = loop {
            let Some(fetching) = &mut fetching else { break None };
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
        (self.results.hops, self.has_fetched) = (self.held_hops, true);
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
            self.inbox.take(&mut self.unread);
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
        tokio::select! {
            biased;
            () = self.inbox.ready(), if self.loading_tables == 0 => {}
            () = table_rows => {}
            () = stop.cancelled() => {}
            () = self.clock.sleep_until(deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
    }

    /// Processes what was taken, and whatever is due. Returns when there is next something to do.
    fn round(&mut self) -> Result<Option<Timestamp>, Ending> {
        let now = self.clock.now();
        let outcome = self.process(now).and_then(|()| self.fire_deadline(now));
        self.emit(now, true);
        let deadline = outcome?;
        Ok(self.outputs.iter().filter_map(Output::deadline).chain(deadline).min())
    }

    fn process(&mut self, now: Timestamp) -> Result<(), Ending> {
        while let Some(Delivery { input, item }) = self.unread.pop_front_if(|_| !self.is_waiting) {
            let is_table = self.gauges.is_table(input);
            match item {
                Item::Rows(mut batch) => {
                    if self.has_fetched && !self.is_row_by_row {
                        gather(input, &mut batch, &mut self.unread);
                    }
                    self.push(input, &batch, now)?;
                }
                Item::CaughtUp if self.gauges.is_own_table(input) => self.loading_tables -= 1,
                Item::End(Err(failure)) => return Err(Ending::Failed(failure)),
                Item::End(Ok(())) if !is_table && self.open_streams > 1 => self.open_streams -= 1,
                Item::End(Ok(())) if !is_table => {
                    let mut pipeline = self.gauges.pipeline.lock();
                    pipeline.on_end(now, &mut self.results)?;
                    self.is_waiting = pipeline.is_waiting();
                    if !self.is_waiting {
                        return Err(Ending::Done);
                    }
                    self.unread.push_front(Delivery { input, item });
                }
                Item::CaughtUp | Item::End(Ok(())) => {}
            }
        }
        Ok(())
    }

    fn push(&mut self, input: usize, batch: &Batch, now: Timestamp) -> Result<(), Halt> {
        if batch.hops != self.results.hops {
            self.emit(now, false);
        }
        self.gauges.note_input(input, batch, now);
        self.reached = batch.last_time().unwrap_or(self.reached);
        if !self.is_row_by_row {
            return self.push_now(input, batch, now);
        }
        let (mut single, mut entries) = (Batch::default(), batch.entries());
        while let Some(entry) = (!self.is_waiting).then(|| entries.next()).flatten() {
            single.clear();
            single.push_entry(entry);
            single.hops = batch.hops;
            self.push_now(input, &single, now)?;
            self.emit(now, false);
        }
        if entries.len() > 0 {
            single.clear();
            single.hops = batch.hops;
            entries.for_each(|entry| single.push_entry(entry));
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(single)) });
        }
        Ok(())
    }

    #[inline]
    fn push_now(&mut self, input: usize, batch: &Batch, now: Timestamp) -> Result<(), Halt> {
        (self.results.hops, self.held_hops) = (batch.hops, batch.hops);
        let mut pipeline = self.gauges.pipeline.lock();
        pipeline.push(input, batch, now, &mut self.results)?;
        self.is_waiting = pipeline.is_waiting();
        Ok(())
    }

    /// While input waits, time has passed only as far as the rows that were processed.
    fn fire_deadline(&mut self, now: Timestamp) -> Result<Option<Timestamp>, Ending> {
        let mut pipeline = self.gauges.pipeline.lock();
        let Some(deadline) = pipeline.deadline() else { return Ok(None) };
        let time = if deadline > now || self.inbox.is_empty() { now } else { self.reached.min(now) };
        if deadline <= time {
            pipeline.on_deadline(time, &mut self.results)?;
            self.is_waiting = pipeline.is_waiting();
        }
        Ok(pipeline.deadline())
    }

    fn emit(&mut self, now: Timestamp, ends_round: bool) {
        let results = &mut self.results;
        if self.is_on_cycle && results.row_count() > 0 {
            results.hops = results.hops.saturating_add(1);
            if results.hops > MOST_HOPS {
                let reason =
                    format!("a row went round a cycle of rules {MOST_HOPS} times and is dropped; break the cycle");
                self.gauges.note_dropped(&RowError::new(reason), results.row_count(), now);
                results.clear();
            }
        }
        if !results.is_empty() {
            self.gauges.life.errors.record(&self.gauges.rule, results.faults(), now);
            let last = self.outputs.len() - 1;
            for (index, output) in self.outputs.iter_mut().enumerate() {
                output.accept(results, index == last, now, &mut self.debts);
            }
        }
        results.clear();
        if ends_round {
            results.trim();
            let due = self.outputs.iter_mut().filter(|output| output.deadline().is_some_and(|it| it <= now));
            due.for_each(|output| output.flush(now));
        }
    }
}

async fn drain(outputs: &mut [Output], stop: &CancellationToken, is_patient: bool) {
    for output in outputs {
        output.drain(|| is_patient && !stop.is_cancelled()).await;
    }
}
