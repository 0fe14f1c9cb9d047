//! All that changes a log's files.
//!
//! Invariant: a group is begun only once all before it is synced, names included. So only the last
//! group of the last segment can be torn, and damage anywhere else is corruption.

use std::mem::{swap, take};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use tokio::runtime::Handle;

use super::{Log, Record, SEGMENT_BYTES, Shared, State};
use crate::disk::DiskFile;
use crate::error::Context;
use crate::segments::Segments;
use crate::{StoreError, record};

const RETRY: Duration = Duration::from_millis(500);
/// A buffer that has grown past this gives its memory back.
const KEPT_CAPACITY: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Writer {
    /// The last segment, cut to what is synced. A failure closes it.
    file: Option<Box<dyn DiskFile>>,
    /// Empty, unless it has failed.
    group: Vec<u8>,
    group_end: u64,
}

impl Log {
    /// Has the work done that `state` calls for.
    pub(super) fn tend(&self, mut state: MutexGuard<'_, State>) {
        if state.is_tended || !self.0.has_work(&state) {
            return;
        }
        state.is_tended = true;
        drop(state);
        let log = self.clone();
        match Handle::try_current() {
            Ok(runtime) if !self.0.files.disk().is_memory() => drop(runtime.spawn_blocking(move || log.work())),
            _ => log.work(),
        }
    }

    fn work(&self) {
        let mut state = self.0.state.lock();
        while self.0.has_work(&state) {
            let due = state.last_sync.zip(self.0.files.disk().sync_interval()).map(|(last, pause)| last + pause);
            if let Some(due) = due.filter(|_| state.awaited <= self.synced()) {
                self.0.hurry.wait_until(&mut state, due);
            }
            let outcome = MutexGuard::unlocked(&mut state, || {
                let mut writer = self.0.writer.lock();
                // Deleting comes first, because it may make the room that writing needs.
                self.0.note(self.0.delete_trimmed(&mut writer)).and(self.0.flush(&mut writer))
            });
            if outcome.is_err() {
                state.is_tended = self.retry_later();
                return;
            }
        }
        state.is_tended = false;
        state.failure = None;
    }

    /// False where there is no runtime to keep the time.
    fn retry_later(&self) -> bool {
        let shared = Arc::downgrade(&self.0);
        let retry = async move {
            tokio::time::sleep(RETRY).await;
            if let Some(log) = shared.upgrade().map(Log) {
                let mut state = log.0.state.lock();
                state.is_tended = false;
                log.tend(state);
            }
        };
        Handle::try_current().map(|runtime| runtime.spawn(retry)).is_ok()
    }
}

impl Shared {
    /// Room returns a segment at a time, so a small quota needs small segments.
    fn full_size(&self) -> u64 {
        SEGMENT_BYTES.min(self.quota.load(Ordering::Relaxed) / 8).max(1)
    }

    fn has_work(&self, state: &State) -> bool {
        state.unsynced_bytes > 0 || self.has_spent_segment(state)
    }

    fn has_spent_segment(&self, state: &State) -> bool {
        let Some(oldest) = state.segments.front() else { return false };
        match state.segments.get(1) {
            Some(next) => next.first <= state.trimmed,
            None => oldest.bytes >= self.full_size() && state.end <= state.trimmed,
        }
    }

    pub(super) fn flush(&self, writer: &mut Writer) -> Result<(), StoreError> {
        let end = self.state.lock().end;
        while self.synced.load(Ordering::Acquire) < end {
            if writer.group.is_empty() {
                let mut state = self.state.lock();
                swap(&mut state.buffer, &mut writer.group);
                writer.group_end = state.end;
            }
            self.note(self.write_group(writer))?;
        }
        Ok(())
    }

    fn write_group(&self, writer: &mut Writer) -> Result<(), StoreError> {
        if self.state.lock().segments.back().is_none_or(|last| last.bytes >= self.full_size()) {
            self.begin_segment(writer, self.synced.load(Ordering::Acquire))?;
        }
        let (first, length) = self.state.lock().segments.back().map_or((0, 0), |last| (last.first, last.bytes));
        let path = self.files.path(first);
        let file = writer.file.take().map_or_else(|| open_truncated(&self.files, first, length), Ok)?;
        file.write(length, &writer.group).and_then(|()| file.sync()).doing("write", &path)?;
        writer.file = Some(file);

        let mut state = self.state.lock();
        state.unsynced_bytes -= writer.group.len();
        if let Some(last) = state.segments.back_mut() {
            last.bytes += writer.group.len() as u64;
        }
        state.last_sync = Some(Instant::now());
        self.synced.store(writer.group_end, Ordering::Release);
        if take(&mut state.failure).is_some() {
            tracing::info!("{} can be written again", path.display());
        }
        drop(state);
        self.progress.notify_waiters();
        writer.group.clear();
        writer.group.shrink_to(KEPT_CAPACITY);
        Ok(())
    }

    fn begin_segment(&self, writer: &mut Writer, first: u64) -> Result<(), StoreError> {
        let is_oldest = self.state.lock().segments.is_empty();
        let file = self.files.create(first)?;
        if is_oldest { self.files.sync([].into_iter()) } else { self.files.sync_names() }?;
        writer.file = Some(file);
        self.state.lock().push_segment(first, 0);
        Ok(())
    }

    /// One at a time and durably, so that an old one cannot come back without those after it.
    fn delete_trimmed(&self, writer: &mut Writer) -> Result<(), StoreError> {
        loop {
            let state = self.state.lock();
            if !self.has_spent_segment(&state) {
                return Ok(());
            }
            let oldest = state.segments[0].first;
            let is_only = state.segments.len() == 1;
            let end = state.end;
            let is_synced = state.unsynced_bytes == 0;
            drop(state);
            match (is_only, is_synced) {
                (true, false) => return Ok(()),
                // Its name is then all that remembers the position.
                (true, true) => self.begin_segment(writer, end)?,
                (false, _) => {}
            }
            self.files.delete(oldest).and_then(|()| self.files.sync_names())?;
            self.state.lock().segments.pop_front();
        }
    }

    pub(super) fn set_end(&self, position: u64) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        self.flush(&mut writer)?;
        let mut end = self.synced.load(Ordering::Acquire);
        if position == end {
            return Ok(());
        }
        writer.file = None;
        while let Some(last) = { self.state.lock().segments.back().copied() } {
            if last.first > position || last.bytes == 0 {
                self.files.delete(last.first).and_then(|()| self.files.sync_names())?;
                self.state.lock().segments.pop_back();
                end = last.first;
                continue;
            }
            if position < end {
                let contents = self.files.read(last.first)?;
                let kept = records(&contents).take_while(|(it, _)| it.is_none_or(|(it, _)| it.end() <= position));
                let bytes = kept.last().map_or(0, |(_, until)| until);
                open_truncated(&self.files, last.first, bytes)?.sync().doing("write", &self.files.path(last.first))?;
                self.state.lock().segments.back_mut().into_iter().for_each(|last| last.bytes = bytes);
            }
            break;
        }
        if self.state.lock().segments.back().is_none_or(|last| last.first < position) {
            self.begin_segment(&mut writer, position)?;
        }
        let mut state = self.state.lock();
        state.end = position;
        state.trimmed = state.trimmed.min(position);
        state.awaited = 0;
        self.synced.store(position, Ordering::Release);
        Ok(())
    }

    /// Reports a failure, unless it is the same as the last.
    fn note(&self, outcome: Result<(), StoreError>) -> Result<(), StoreError> {
        outcome.inspect_err(|error| {
            if self.state.lock().failure.replace(error.clone()).as_ref() != Some(error) {
                tracing::error!("{error}. Until then, what must be stored there waits and is not acknowledged");
            }
            self.progress.notify_waiters();
        })
    }
}

fn open_truncated(files: &Segments, first: u64, length: u64) -> Result<Box<dyn DiskFile>, StoreError> {
    let file = files.open(first)?;
    let cut = file.length().and_then(|found| if found == length { Ok(()) } else { file.set_length(length) });
    cut.doing("write", &files.path(first)).map(|()| file)
}

/// Each record with whether it opens a group, or `None` for damage; and the offset at which it ends.
fn records(contents: &[u8]) -> impl Iterator<Item = (Option<(Record<'_>, bool)>, u64)> {
    let mut rest = contents;
    std::iter::from_fn(move || {
        let found = record::next(&mut rest)?.ok().and_then(Record::parse);
        Some((found, (contents.len() - rest.len()) as u64))
    })
}

/// Finds the end of a log. A torn last group is cut at its first damage, because what follows that
/// was never acknowledged and may depend on what was lost.
pub(super) fn recover(files: &Segments) -> Result<State, StoreError> {
    let mut state = State::default();
    let numbers = files.list()?;
    let Some((&last, older)) = numbers.split_last() else { return Ok(state) };
    for &first in older {
        state.push_segment(first, files.open(first)?.length().doing("read", &files.path(first))?);
    }
    let contents = files.read(last)?;
    let mut end = last;
    let mut bytes = 0;
    let mut is_torn = false;
    for (found, until) in records(&contents) {
        is_torn = found.is_none_or(|(record, opens_group)| record.first < end || is_torn && !opens_group);
        if let Some((record, _)) = found.filter(|_| !is_torn) {
            end = record.end();
            bytes = until;
        }
    }
    if let lost @ 1.. = contents.len() as u64 - bytes {
        tracing::warn!("{} ends in {lost} torn or corrupt bytes, which are dropped", files.path(last).display());
    }
    // A process that was killed may have left these written and not synced.
    open_truncated(files, last, bytes)?.sync().doing("write", &files.path(last))?;
    files.create(last).and_then(|_| files.sync([].into_iter()))?;
    state.push_segment(last, bytes);
    state.end = end;
    Ok(state)
}
