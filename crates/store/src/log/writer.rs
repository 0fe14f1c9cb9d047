//! All that changes a log's files.
//!
//! Invariant: a group is begun only once all before it is synced, names included. So only the last
//! group of the last segment can be torn, and damage anywhere else is corruption.

use std::mem::{swap, take};
use std::sync::atomic::Ordering;

use super::entry::{Frame, frame_each, frame_packed};
use super::{SEGMENT_BYTES, Shared, State};
use crate::disk::DiskFile;
use crate::error::Context;
use crate::segments::Segments;
use crate::{StoreError, record};

/// A buffer that has grown past this gives its memory back.
const KEPT_CAPACITY: usize = 512 << 10;
/// So much at a time is a flood, in which the processor has no time to spare for compression.
const FLOOD_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Writer {
    /// The last segment, with what is synced and `written` bytes more. A failure closes it.
    file: Option<Box<dyn DiskFile>>,
    /// The frames since the last sync, which are kept in case that fails.
    group: Vec<u8>,
    written: usize,
    /// The position after the group, and what its records took in the buffer.
    group_end: u64,
    buffered_bytes: usize,
    /// Takes the buffer's place while that is framed.
    spare: Vec<u8>,
}

impl Shared {
    /// Room returns a segment at a time, so a small quota needs small segments.
    fn full_size(&self) -> u64 {
        SEGMENT_BYTES.min(self.quota.load(Ordering::Relaxed) / 8).max(1)
    }

    pub(super) fn has_spent_segment(&self, state: &State) -> bool {
        let Some(oldest) = state.segments.front() else { return false };
        match state.segments.get(1) {
            Some(next) => next.first <= state.trimmed,
            None => oldest.bytes >= self.full_size() && state.end <= state.trimmed && state.unsynced_bytes == 0,
        }
    }

    /// Writes and syncs all that has been appended.
    pub(super) fn flush(&self, writer: &mut Writer) -> Result<(), StoreError> {
        if self.state.lock().unsynced_bytes == 0 {
            return Ok(());
        }
        self.note(self.write(writer).and_then(|()| self.sync_group(writer)))
    }

    /// Adds all that has been appended to the group, and writes what the file lacks of that.
    pub(super) fn write(&self, writer: &mut Writer) -> Result<(), StoreError> {
        self.frame_buffer(writer);
        if writer.group.is_empty() {
            return Ok(());
        }
        if self.state.lock().segments.back().is_none_or(|last| last.bytes >= self.full_size()) {
            self.begin_segment(writer, self.synced.load(Ordering::Acquire))?;
        }
        let (first, length) = self.state.lock().segments.back().map_or((0, 0), |last| (last.first, last.bytes));
        let written = take(&mut writer.written);
        let (file, written) = match writer.file.take() {
            Some(file) => (file, written),
            None => (open_truncated(&self.files, first, length)?, 0),
        };
        file.write(length + written as u64, &writer.group[written..]).doing("write", &self.files.path(first))?;
        writer.file = Some(file);
        writer.written = writer.group.len();
        Ok(())
    }

    fn frame_buffer(&self, writer: &mut Writer) {
        let first = if writer.group.is_empty() { self.synced.load(Ordering::Acquire) } else { writer.group_end };
        let mut state = self.state.lock();
        swap(&mut state.buffer, &mut writer.spare);
        writer.group_end = state.end;
        state.schedule.note_write();
        drop(state);

        let run = &writer.spare;
        let may_pack = self.is_compressed.load(Ordering::Relaxed) && !self.files.disk().is_memory();
        if may_pack && run.len() < FLOOD_BYTES {
            frame_packed(run, first, &mut writer.group);
        } else {
            frame_each(run, first, &mut writer.group);
        }
        writer.buffered_bytes += run.len();
        writer.spare.clear();
        writer.spare.shrink_to(KEPT_CAPACITY);
    }

    /// The group must have been written.
    fn sync_group(&self, writer: &mut Writer) -> Result<(), StoreError> {
        let Some(file) = writer.file.take() else { return Ok(()) };
        let path = self.files.path(self.state.lock().segments.back().map_or(0, |last| last.first));
        writer.written = 0;
        file.sync().doing("write", &path)?;
        writer.file = Some(file);

        let mut state = self.state.lock();
        state.unsynced_bytes -= take(&mut writer.buffered_bytes);
        if let Some(last) = state.segments.back_mut() {
            last.bytes += writer.group.len() as u64;
        }
        state.schedule.note_sync();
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
    pub(super) fn delete_trimmed(&self, writer: &mut Writer) -> Result<(), StoreError> {
        loop {
            let state = self.state.lock();
            if !self.has_spent_segment(&state) {
                return Ok(());
            }
            let oldest = state.segments[0].first;
            let is_only = state.segments.len() == 1;
            let end = state.end;
            drop(state);
            if is_only {
                // The new segment's name is then all that remembers the position.
                self.begin_segment(writer, end)?;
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
                let kept = records(&contents).take_while(|(it, _)| it.is_none_or(|it| it.record.end() <= position));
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
        state.promised = 0;
        self.synced.store(position, Ordering::Release);
        Ok(())
    }

    /// Reports a failure, unless it is the same as the last.
    pub(super) fn note(&self, outcome: Result<(), StoreError>) -> Result<(), StoreError> {
        outcome.inspect_err(|error| {
            let mut state = self.state.lock();
            let previous = state.failure.replace(error.clone());
            if previous.is_none() {
                state.failing_since = Some(tokio::time::Instant::now());
            }
            drop(state);
            if previous.as_ref() != Some(error) {
                tracing::error!(
                    "{error}. Until then, rules with `qos` 1 or 2 take no input, and others run from memory"
                );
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

/// Each frame, or `None` for damage; and the offset at which it ends.
fn records(contents: &[u8]) -> impl Iterator<Item = (Option<Frame<'_>>, u64)> {
    let mut rest = contents;
    std::iter::from_fn(move || {
        let found = record::next(&mut rest)?.ok().and_then(Frame::parse);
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
        is_torn = found.is_none_or(|frame| frame.record.first < end || is_torn && !frame.opens_group);
        if let Some(Frame { record, .. }) = found.filter(|_| !is_torn) {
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
