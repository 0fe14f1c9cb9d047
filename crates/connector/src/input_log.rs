//! The log of its own in which a durable stream keeps pushed rows, a batch to a record, until a
//! checkpoint covers them.
//!
//! Invariant: the rules get rows before those are synced, and only the acknowledgement waits. A checkpoint syncs the
//! log first, so it never counts a row that a crash can take back.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, RowError, StateReader, StateWriter};
use brooklet_core::tasks;
use brooklet_store::{Log, Record, StoreError, Strictness};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::offset::LogKind;
use super::{BoxFuture, Connectivity, ConnectivityState, Outlet, SourceError, SourceOffset};

const RETRY: Duration = Duration::from_secs(1);

pub struct InputLog {
    pub outlet: Arc<dyn Outlet>,
    pub connectivity: Arc<Connectivity>,
    /// Ends the waits for a disk that fails or is full.
    pub closed: CancellationToken,
    strictness: Strictness,
    /// The position that the stream starts from.
    after: u64,
    /// The log once it is open, and the position that the latest checkpoint holds.
    kept: Mutex<(Option<Log>, u64)>,
    /// Set where the link was up, and is reported as down only for the disk.
    is_down_for_disk: Mutex<bool>,
}

impl InputLog {
    pub fn new(outlet: Arc<dyn Outlet>, connectivity: Arc<Connectivity>, offset: Option<SourceOffset>) -> Self {
        Self {
            strictness: outlet.strictness(),
            outlet,
            connectivity,
            closed: CancellationToken::new(),
            after: offset.and_then(|offset| LogKind::Own.position(&offset)).unwrap_or(0),
            kept: Mutex::default(),
            is_down_for_disk: Mutex::default(),
        }
    }

    /// Calls `open`, which may block, until it works. `None` if the stream is closed first.
    pub async fn open<T: Send + 'static>(
        &self,
        open: impl FnOnce() -> Result<(Log, T), StoreError> + Clone + Send + 'static,
    ) -> Option<(Staging, T)> {
        let (log, more) = loop {
            let open = open.clone();
            let after = self.after;
            let open = move || {
                let (log, more) = open()?;
                // The log has lost its end, and new rows must not get positions that a checkpoint covers.
                if after > log.end() { log.set_end(after) } else { Ok(()) }.map(|()| (log, more))
            };
            match tasks::spawn_blocking(open).await.ok()? {
                Ok(opened) => break opened,
                Err(error) => self.report(error),
            }
            self.closed.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
        };
        self.outlet.logs_to(&log);
        let (kept, committed) = &mut *self.kept.lock();
        log.trim(*committed);
        *kept = Some(log.clone());
        Some((Staging { log, strictness: self.strictness.clone(), staged: Mutex::default() }, more))
    }

    /// False if the stream is closed while the disk fails.
    pub async fn replay(&self, log: &Log) -> Result<bool, StoreError> {
        log.hurry(log.end());
        if !self.stored(log, log.end()).await {
            return Ok(false);
        }
        let mut reader = log.reader(self.after);
        while reader.position() < log.synced() {
            let records = reader.fetch().await?;
            let read = |record: Result<Record<'_>, &StoreError>| {
                let record = record.map_err(RowError::new)?;
                Ok((StateReader::new(record.payload).get().map_err(RowError::new)?, record.end()))
            };
            let entries: Vec<_> = records.iter().map(read).collect();
            for entry in entries {
                match entry {
                    Ok((batch, after)) => self.send(batch, after).await,
                    Err(loss) => {
                        let mut faults = Batch::default();
                        faults.push_fault(loss);
                        self.outlet.send(faults).await;
                    }
                }
            }
        }
        Ok(true)
    }

    /// Waits until more rows may be staged. A stream that is closing logs what it has taken even past the quota.
    pub async fn wait_for_room(&self, log: &Log) {
        while !log.has_room() && !self.strictness.skips(log) && !self.closed.is_cancelled() {
            self.outlet.ask_for_checkpoint();
            let waited = tokio::time::timeout(RETRY, self.closed.run_until_cancelled(log.room())).await;
            if waited.is_err() && !self.strictness.skips(log) {
                self.report_for_now("input waits for a checkpoint to free the stream's log; raise `limits.log_bytes`");
            }
        }
        if log.failure().is_none() {
            self.report_recovery();
        }
    }

    /// Waits until the input below `position` may be acknowledged: once it is synced, or for a stream that is not
    /// strict, once the log is out of order. False if the stream is closed while it waits for a disk that fails. Cancel-safe.
    pub async fn stored(&self, log: &Log, position: u64) -> bool {
        if let Err(error) = log.try_reach(position).await {
            // The checkpoint fails too, which is how the rules come to report it.
            self.outlet.ask_for_checkpoint();
            if !self.strictness.is_strict() {
                log.reach_while_in_order(position).await;
                return true;
            }
            self.report_for_now(error);
            self.outlet.caught_up();
            if self.closed.run_until_cancelled(log.reach(position)).await.is_none() {
                return false;
            }
        }
        self.report_recovery();
        true
    }

    /// Empties `staging`, and gives its rows to the rules.
    pub async fn release(&self, staging: &Staging) {
        let (entries, catches_up) = take(&mut *staging.staged.lock());
        for (batch, after) in entries {
            self.send(batch, after).await;
        }
        if catches_up {
            self.outlet.caught_up();
        }
        let holds_much = staging.log.bytes_from(self.kept.lock().1) > staging.log.quota() / 4;
        if holds_much || staging.log.failure().is_some() {
            self.outlet.ask_for_checkpoint();
        }
    }

    pub fn committed(&self, offset: &SourceOffset) {
        let Some(position) = LogKind::Own.position(offset) else { return };
        let (log, committed) = &mut *self.kept.lock();
        *committed = position;
        log.iter().for_each(|log| log.trim(position));
    }

    /// `None` is the end of the stream.
    async fn send(&self, batch: Option<Batch>, after: u64) {
        let ends = batch.is_none();
        self.outlet.send_marked(batch.unwrap_or_default(), LogKind::Own.offset(after)).await;
        if ends {
            self.outlet.end(Ok(()));
        }
    }

    fn report(&self, error: StoreError) {
        self.connectivity.down(error);
        self.outlet.caught_up();
    }

    /// Shows the link as down until [`InputLog::report_recovery`].
    fn report_for_now(&self, reason: impl std::fmt::Display) {
        *self.is_down_for_disk.lock() |= self.connectivity.state() == ConnectivityState::Up;
        self.connectivity.down(reason);
    }

    fn report_recovery(&self) {
        if take(&mut *self.is_down_for_disk.lock()) {
            self.connectivity.up();
        }
    }
}

/// Logs what it is sent, and keeps it until it is released to the rules.
pub struct Staging {
    pub log: Log,
    strictness: Strictness,
    /// With whether the stream has caught up after them.
    staged: Mutex<(Vec<Entry>, bool)>,
}

/// A batch or the end, and the position after it.
type Entry = (Option<Batch>, u64);

impl Staging {
    fn stage(&self, batch: Option<Batch>) {
        if !self.strictness.skips(&self.log) {
            let mut record = StateWriter::default();
            record.put(&batch);
            self.log.append(batch.as_ref().and_then(Batch::last_time).unwrap_or(0), 1, record.as_bytes());
        }
        self.staged.lock().0.push((batch, self.log.end()));
    }
}

impl Outlet for Staging {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        self.stage(Some(batch));
        Box::pin(std::future::ready(()))
    }

    fn caught_up(&self) {
        self.staged.lock().1 = true;
    }

    fn end(&self, _: Result<(), SourceError>) {
        self.stage(None);
    }
}
