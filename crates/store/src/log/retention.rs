//! What a log needs whose items go by size and by age, and not because they have been read.

use std::sync::atomic::Ordering;

use brooklet_core::data::Timestamp;

use super::Log;
use crate::StoreError;

impl Log {
    pub fn set_quota(&self, quota: u64) {
        self.0.quota.store(self.0.files.bound(quota), Ordering::Relaxed);
    }

    /// Of its files.
    pub fn bytes(&self) -> u64 {
        self.0.state.lock().segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Where to trim, for the files to fit the quota. The last segment always stays.
    pub fn start_within_quota(&self) -> u64 {
        let state = self.0.state.lock();
        let Some(last) = state.segments.back() else { return 0 };
        let excess = (last.bytes_before + last.bytes).saturating_sub(self.quota());
        state.segments.iter().find(|segment| segment.bytes_before >= excess).unwrap_or(last).first
    }

    /// The position and time of the first synced record, from the one that holds `from` on, that is no
    /// older than `time`. Where the clock was set back, it may be a later one. It blocks.
    pub fn find(&self, from: u64, time: Timestamp) -> Result<Option<(u64, Timestamp)>, StoreError> {
        let starts: Vec<_> = self.0.state.lock().segments.iter().map(|it| it.first).filter(|it| *it > from).collect();
        let older = starts.partition_point(|&start| {
            let records = self.reader(start).read().unwrap_or_default();
            records.iter().flatten().next().is_some_and(|record| record.time < time)
        });
        let mut reader = self.reader(starts[..older].last().copied().unwrap_or(from));
        loop {
            let records = reader.read()?;
            let found = records.iter().flatten().find(|record| record.time >= time);
            if found.is_some() || records.is_empty() {
                return Ok(found.map(|record| (record.first, record.time)));
            }
        }
    }
}
