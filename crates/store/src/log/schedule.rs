//! When a log writes, syncs and deletes.
//!
//! Invariant: while there is work, either a thread is at it or a timer is set for the earliest of it. An idle log has
//! neither. Each delay counts from the last time that the work was done, so a quiet log does it at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{BUFFER_BYTES, Log, State};

/// The least time between writes, and between syncs for acknowledgements that nobody is waiting on.
const GATHER: Duration = Duration::from_millis(250);
pub(super) const RETRY: Duration = Duration::from_millis(500);

/// The moments from which a log's next work is reckoned.
#[derive(Default)]
pub(super) struct Schedule {
    last_write: Option<Instant>,
    last_sync: Option<Instant>,
    last_failure: Option<Instant>,
    timer: Option<Instant>,
    /// Set while a thread is at work, to when it began its present task.
    pub busy_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Sync,
    /// Hands the records to the operating system, which makes them safe from a kill.
    Write,
    Delete,
}

impl Log {
    /// Has the work done that `state` calls for, now or when it is due.
    pub(super) fn tend(&self, mut state: MutexGuard<'_, State>) {
        if state.schedule.busy_since.is_some() {
            return;
        }
        let now = Instant::now();
        let Some((due, _)) = self.next_task(&state, now) else { return };
        let runtime = Handle::try_current().ok().filter(|_| !self.0.files.disk().is_memory());
        if let Some(runtime) = runtime.as_ref().filter(|_| due > now) {
            return self.set_timer(&mut state, due, runtime);
        }
        state.schedule.busy_since = Some(now);
        drop(state);
        let log = self.clone();
        match runtime {
            Some(runtime) => drop(runtime.spawn_blocking(move || log.work())),
            // With nothing to keep the time, all is done at once.
            None => {
                _ = self.perform(Task::Sync);
                self.0.state.lock().schedule.busy_since = None;
            }
        }
    }

    /// The task that is due first. Of those that are due by `now`, it is the one that does the most.
    fn next_task(&self, state: &State, now: Instant) -> Option<(Instant, Task)> {
        let schedule = &state.schedule;
        let after = |last: Option<Instant>, pause| last.map_or(now, |last| now.max(last + pause));
        let sync_interval = self.0.files.disk().sync_interval().unwrap_or_default();
        let gather = GATHER.min(sync_interval);
        let sync_pause = match self.synced() {
            synced if state.awaited > synced || state.unsynced_bytes >= BUFFER_BYTES / 4 => Duration::ZERO,
            synced if state.promised > synced => gather,
            _ => sync_interval,
        };
        let tasks = [
            (state.unsynced_bytes > 0).then(|| (after(schedule.last_sync, sync_pause), Task::Sync)),
            (!state.buffer.is_empty()).then(|| (after(schedule.last_write, gather), Task::Write)),
            self.0.has_spent_segment(state).then_some((now, Task::Delete)),
        ];
        let retry = after(schedule.last_failure, RETRY);
        tasks.into_iter().flatten().map(|(due, task)| (due.max(retry), task)).min()
    }

    fn set_timer(&self, state: &mut State, due: Instant, runtime: &Handle) {
        if state.schedule.timer.is_some_and(|timer| timer <= due) {
            return;
        }
        state.schedule.timer = Some(due);
        let shared = Arc::downgrade(&self.0);
        runtime.spawn(async move {
            tokio::time::sleep_until(due).await;
            let Some(log) = shared.upgrade().map(Log) else { return };
            let mut state = log.0.state.lock();
            if state.schedule.timer.take_if(|timer| *timer == due).is_some() {
                log.tend(state);
            }
        });
    }

    fn work(&self) {
        let mut state = self.0.state.lock();
        loop {
            let now = Instant::now();
            let Some((_, task)) = self.next_task(&state, now).filter(|(due, _)| *due <= now) else { break };
            state.schedule.busy_since = Some(now);
            let has_worked = MutexGuard::unlocked(&mut state, || self.perform(task));
            state.schedule.last_failure = (!has_worked).then(Instant::now);
        }
        state.schedule.busy_since = None;
        self.tend(state);
    }

    /// Returns whether it worked. A failure has been reported.
    fn perform(&self, task: Task) -> bool {
        let mut writer = self.0.writer.lock();
        // Deleting comes first, because it may make the room that writing needs.
        let deleted = self.0.note(self.0.delete_trimmed(&mut writer));
        let written = match task {
            // Only a sync shows that a disk which has failed works again.
            Task::Write if self.failure().is_none() => self.0.note(self.0.write(&mut writer)),
            Task::Write | Task::Sync => self.0.flush(&mut writer),
            Task::Delete => Ok(()),
        };
        let has_worked = deleted.and(written).is_ok();
        let mut state = self.0.state.lock();
        if has_worked && state.unsynced_bytes == 0 {
            state.failure = None;
        }
        has_worked
    }
}

impl Schedule {
    pub fn note_write(&mut self) {
        self.last_write = Some(Instant::now());
    }

    pub fn note_sync(&mut self) {
        self.last_sync = Some(Instant::now());
        self.last_failure = None;
    }
}
