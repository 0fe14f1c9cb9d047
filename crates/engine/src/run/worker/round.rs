//! One round of a rule's work. Nothing here waits.

use std::sync::Arc;
use std::time::Instant;

use brooklet_core::data::{Batch, RowError, Timestamp};
use brooklet_plan::operator::Halt;
use brooklet_plan::{Pipeline, split_by_action};

use super::slices::Effort;
use super::{ExitReason, Worker, resident_bytes};
use crate::bus::{Delivery, Item};
use crate::run::fetching::gather;
use crate::run::recovery::{Step, given_up, guarded};
use crate::run::{Output, RuleMetrics};

/// How often rows may go round a cycle of rules.
const MAX_HOPS: u8 = 32;

impl Worker {
    /// Processes what was taken, and whatever is due. Returns when there is next something to do.
    pub(super) fn round(&mut self, started: Instant) -> Result<Option<Timestamp>, ExitReason> {
        let now = self.follow_clock();
        self.take_resent(now);
        let bytes_before = self.state_bytes;
        let outcome = self.process(now, Effort::since(started)).and_then(|()| self.fire_deadline(now));
        self.clock_setting.settled_deliveries = self.unread.len();
        let replay_bytes = self.durable.as_ref().map_or(0, |durable| durable.replay_bytes());
        self.memory.set(resident_bytes(self.state_bytes) + replay_bytes);
        self.emit(now, true);
        if self.backlogs.len() > 1 {
            self.align_backlogs();
        }
        let deadline = outcome?;
        // State that was restored past the limit may wait for its window to close, as long as it does not grow.
        if self.state_bytes > bytes_before {
            let checked = self.metrics.pipeline.lock().check_state_bytes(self.state_bytes);
            checked.map_err(|Halt(reason)| ExitReason::StateTooLarge(reason))?;
        }
        Ok(self.outputs.iter().filter_map(Output::deadline).chain(deadline).min())
    }

    /// Reads several files at one pace in event time, since a join must hold whatever one is ahead by.
    fn align_backlogs(&self) {
        let pipeline = self.metrics.pipeline.lock();
        let times = self.backlogs.iter().filter_map(|&input| Some((input, pipeline.reached(input)?)));
        let slowest = times.clone().map(|(_, time)| time).min();
        self.inbox.hold_back(times.filter(|&(_, time)| Some(time) > slowest).map(|(input, _)| input).collect());
    }

    fn process(&mut self, now: Timestamp, mut effort: Effort) -> Result<(), ExitReason> {
        while let Some(Delivery { input, item }) = self.unread.pop_front_if(|_| !self.is_waiting) {
            let is_table = self.metrics.is_table(input);
            match item {
                Item::Rows(mut batch) => {
                    self.drop_repeats(&mut batch, now);
                    if self.has_fetched && !self.is_row_by_row {
                        gather(input, &mut batch, &mut self.unread);
                    } else if self.slice(input, &batch) {
                        continue;
                    }
                    let first_result = self.results.len();
                    self.push(input, &batch, now)?;
                    if self.is_spent(&mut effort, batch.len(), first_result) {
                        break;
                    }
                }
                Item::CaughtUp if self.metrics.is_own_table(input) => self.loading_tables -= 1,
                Item::End(Err(failure)) => return Err(ExitReason::Failed(failure.to_string())),
                Item::End(Ok(())) if !is_table && self.open_streams > 1 => self.open_streams -= 1,
                Item::End(Ok(())) if !is_table => {
                    let mut pipeline = self.metrics.pipeline.lock();
                    pipeline.on_end(now, &mut self.results)?;
                    self.is_waiting = pipeline.is_waiting();
                    if !self.is_waiting {
                        return Err(ExitReason::Done);
                    }
                    self.unread.push_front(Delivery { input, item });
                }
                Item::CaughtUp => {
                    self.backlogs.retain(|&behind| behind != input);
                    self.align_backlogs();
                }
                Item::End(Ok(())) => {}
            }
        }
        Ok(())
    }

    fn push(&mut self, input: usize, batch: &Arc<Batch>, now: Timestamp) -> Result<(), Halt> {
        if batch.hops != self.results.hops {
            self.emit(now, false);
        }
        self.metrics.note_input(input, batch, now);
        self.recent_input.note_batch(input, batch);
        self.note_change(true);
        self.reached = batch.last_time().unwrap_or(self.reached);
        if self.is_row_by_row { self.push_each(input, batch, now) } else { self.push_now(input, batch, now) }
    }

    fn push_each(&mut self, input: usize, batch: &Batch, now: Timestamp) -> Result<(), Halt> {
        let mut shared = Arc::<Batch>::default();
        let mut entries = batch.entries();
        while let Some(entry) = (!self.is_waiting).then(|| entries.next()).flatten() {
            let single = Arc::make_mut(&mut shared);
            single.clear();
            single.push_entry(entry);
            single.hops = batch.hops;
            self.push_now(input, &shared, now)?;
            self.emit(now, false);
        }
        if entries.len() > 0 {
            let mut rest = Batch::default();
            rest.hops = batch.hops;
            entries.for_each(|entry| rest.push_entry(entry));
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(rest)) });
        }
        Ok(())
    }

    #[inline]
    fn push_now(&mut self, input: usize, batch: &Arc<Batch>, now: Timestamp) -> Result<(), Halt> {
        self.results.hops = batch.hops;
        self.held_hops = batch.hops;
        let mut pipeline = self.metrics.pipeline.lock();
        let sound = self.results.len();
        match guarded(|| pipeline.push(input, batch, now, &mut self.results)) {
            Ok(outcome) => outcome?,
            Err(panic) => {
                drop(pipeline);
                return self.isolate(&panic.0, (input, batch), sound, now);
            }
        }
        self.is_waiting = pipeline.is_waiting();
        self.has_fetched = false;
        self.note_step(|| Step::Push { input, batch: batch.clone(), now }, &pipeline);
        Ok(())
    }

    pub(super) fn note_step(&self, step: impl FnOnce() -> Step, pipeline: &Pipeline) {
        if let Some(replay_log) = self.durable.as_ref().and_then(|durable| durable.replay_log.as_ref()) {
            replay_log.lock().add(step(), pipeline);
        }
    }

    /// After a panic over `batch`: keeps the first `sound` results, and goes through the batch again
    /// row by row, so that only the rows that cause it are skipped.
    #[cold]
    fn isolate(
        &mut self,
        panic: &str,
        (input, batch): (usize, &Batch),
        sound: usize,
        now: Timestamp,
    ) -> Result<(), Halt> {
        let poisoned = std::mem::take(&mut self.results);
        poisoned.entries().take(sound).for_each(|entry| self.results.push_entry(entry));
        self.results.hops = poisoned.hops;
        if batch.len() > 1 {
            self.rebuild(panic)?;
            return self.push_each(input, batch, now);
        }
        self.recover(panic, true)
    }

    /// After a panic for which no row of input is to blame. Results that were on their way out are lost.
    #[cold]
    pub(super) fn recover_blindly(&mut self, panic: &str) -> Result<(), Halt> {
        self.results = Batch::default();
        self.recover(panic, false)
    }

    fn recover(&mut self, panic: &str, has_culprit: bool) -> Result<(), Halt> {
        let now = self.clock.now();
        let cost = if has_culprit { " and skipped the row that caused it" } else { "" };
        let reason = format!("the rule restarted after an internal error{cost} ({panic}); please report it");
        self.metrics.status.errors.record(&self.metrics.rule, &[RowError::new(reason)], "rule", now);
        let pause = self.panics.note(has_culprit, now).ok_or_else(|| given_up(panic))?;
        self.paused_until = Some(tokio::time::Instant::now() + pause);
        self.rebuild(panic)
    }

    pub(super) fn rebuild(&mut self, panic: &str) -> Result<(), Halt> {
        let mut pipeline = (self.replan)().ok_or_else(|| given_up(panic))?;
        if let Some(replay_log) = self.durable.as_ref().and_then(|durable| durable.replay_log.as_ref()) {
            guarded(|| replay_log.lock().replay(&mut pipeline)).map_err(|panic| given_up(&panic.0))??;
        }
        pipeline.allow_pauses(super::pace::stopwatch());
        pipeline.leave_state_limit_to_driver();
        let mut poisoned = self.metrics.pipeline.lock();
        pipeline.inherit(&mut poisoned);
        self.is_waiting = pipeline.is_waiting();
        self.fetching = None;
        *poisoned = pipeline;
        Ok(())
    }

    /// While input waits or is being replayed, time has passed only as far as the rows that were processed.
    fn fire_deadline(&mut self, now: Timestamp) -> Result<Option<Timestamp>, ExitReason> {
        let mut pipeline = self.metrics.pipeline.lock();
        self.state_bytes = pipeline.state_bytes();
        // While its tables load, a rule that is to warm up has its time still before it.
        let Some(deadline) = pipeline.deadline().filter(|_| !self.is_warming_up()) else { return Ok(None) };
        self.replays.retain(|caught_up| !caught_up.is_cancelled());
        let is_live = self.replays.is_empty();
        let has_caught_up = || is_live && self.unread.is_empty() && self.inbox.is_empty();
        let time = if deadline > now || has_caught_up() { now } else { self.reached.min(now) };
        if deadline <= time {
            self.recent_input.note_deadline(deadline);
            let before = (self.state_bytes, self.results.row_count());
            pipeline.on_deadline(time, &mut self.results)?;
            self.is_waiting = pipeline.is_waiting();
            self.note_step(|| Step::Deadline(time), &pipeline);
            self.state_bytes = pipeline.state_bytes();
            // An empty window that closes must not keep an idle gateway writing.
            self.note_change(before != (self.state_bytes, self.results.row_count()));
        }
        Ok(pipeline.deadline().filter(|_| is_live))
    }

    /// For a run whose state goes with it. Operators that have failed may fail again, which changes nothing.
    pub(super) fn withdraw_alerts(&mut self, now: Timestamp) {
        _ = guarded(|| self.metrics.pipeline.lock().withdraw_alerts(now, &mut self.results));
        self.emit(now, false);
    }

    pub(super) fn emit(&mut self, now: Timestamp, ends_round: bool) {
        self.before_emit(now, ends_round);
        let results = &mut self.results;
        if self.is_on_cycle && results.row_count() > 0 {
            results.hops = results.hops.saturating_add(1);
            if results.hops > MAX_HOPS {
                self.metrics.note_dropped(&went_round(), results.row_count(), now);
                results.clear();
            }
        }
        if !results.is_empty() {
            if let Some(durable) = self.durable.as_ref().filter(|_| results.row_count() > 0) {
                durable.checkpoints.note_change();
            }
            self.results_recorder.iter().for_each(|recorder| recorder.record_results(results, now));
            self.metrics.redact_source_errors(results.faults_mut());
            self.metrics.note_failed(results.faults(), "source", now);
            let last = self.outputs.len() - 1 - usize::from(self.metrics.dead_letters.is_some());
            let mut shares = if self.is_branched { split_by_action(results, last + 1) } else { Vec::new() };
            for (index, output) in self.outputs[..=last].iter_mut().enumerate() {
                match shares.get_mut(index) {
                    None => output.accept(results, index == last, now, &mut self.pending),
                    Some(share) if share.is_empty() => {}
                    Some(share) => output.accept(share, true, now, &mut self.pending),
                }
            }
        }
        results.clear();
        self.send_dead_letters(now);
        if ends_round {
            self.results.trim();
            let due = self.outputs.iter_mut().filter(|output| output.deadline().is_some_and(|it| it <= now));
            due.for_each(|output| output.flush(now));
        }
    }

    /// They count as a further hop of the input, so that a rule which reads its own comes to an end.
    #[inline]
    pub(super) fn send_dead_letters(&mut self, now: Timestamp) {
        let RuleMetrics { rule, dead_letters: Some(waiting), .. } = &*self.metrics else { return };
        let (Some(mut letters), Some(output)) = (waiting.take(rule, now), self.outputs.last_mut()) else { return };
        letters.hops = self.held_hops.saturating_add(self.is_on_cycle.into());
        match letters.hops > MAX_HOPS {
            true => self.metrics.note_dropped(&went_round(), letters.row_count(), now),
            false => output.accept(&mut letters, true, now, &mut self.pending),
        }
        self.note_change(true);
    }
}

fn went_round() -> RowError {
    RowError::new(format!("a row went round a cycle of rules {MAX_HOPS} times and is dropped; break the cycle"))
}
