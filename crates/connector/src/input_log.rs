//! The log of its own in which a durable stream keeps pushed rows, a batch to a record, until a
//! checkpoint covers them.
//!
//! Invariant: the rules get rows only once those are synced, so a replay gives all that they have seen.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, RowError, StateReader, StateWriter};
use brooklet_store::{Log, Record, StoreError};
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
    /// The position that the stream starts from.
    after: u64,
    /// The log once it is open, and the position that the latest checkpoint holds.
    kept: Mutex<(Option<Log>, u64)>,
}

impl InputLog {
    pub fn new(outlet: Arc<dyn Outlet>, connectivity: Arc<Connectivity>, offset: Option<SourceOffset>) -> Self {
        let after = offset.and_then(|offset| LogKind::Own.position(&offset)).unwrap_or(0);
        Self { outlet, connectivity, closed: CancellationToken::new(), after, kept: Mutex::default() }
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
            match tokio::task::spawn_blocking(open).await.ok()? {
                Ok(opened) => break opened,
                Err(error) => self.report(error),
            }
            self.closed.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
        };
        let (kept, committed) = &mut *self.kept.lock();
        log.trim(*committed);
        *kept = Some(log.clone());
        Some((Staging { log, staged: Mutex::default() }, more))
    }

    /// False if the stream is closed while the disk fails.
    pub async fn replay(&self, log: &Log) -> Result<bool, StoreError> {
        if !self.stored(log).await {
            return Ok(false);
        }
        let mut reader = log.reader(self.after);
        while reader.position() < log.end() {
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

    /// A stream that is closing logs what it has taken even past the quota.
    pub async fn wait_for_room(&self, log: &Log) {
        if !log.has_room() {
            self.outlet.ask_for_checkpoint();
            let was_up = self.connectivity.state() == ConnectivityState::Up;
            let mut waiting = std::pin::pin!(self.closed.run_until_cancelled(log.room()));
            if tokio::time::timeout(RETRY, &mut waiting).await.is_err() {
                self.connectivity
                    .down("input waits for a checkpoint to free the stream's log; raise `limits.log_bytes`");
                waiting.await;
                if was_up {
                    self.connectivity.up();
                }
            }
        }
    }

    /// Waits until all that is in the log is synced. False if the stream is closed while the disk fails.
    pub async fn stored(&self, log: &Log) -> bool {
        let mut was_up = false;
        let on_failure = |error| {
            was_up = self.connectivity.state() == ConnectivityState::Up;
            self.report(error);
        };
        let is_stored = log.reach_unless(log.end(), on_failure, self.closed.cancelled()).await;
        if was_up && is_stored {
            self.connectivity.up();
        }
        is_stored
    }

    /// Empties `staging`, and if its rows are stored gives them to the rules.
    pub async fn release(&self, staging: &Staging, are_stored: bool) {
        let (entries, catches_up) = take(&mut *staging.staged.lock());
        for (batch, after) in entries.into_iter().filter(|_| are_stored) {
            self.send(batch, after).await;
        }
        if catches_up {
            self.outlet.caught_up();
        }
        if staging.log.bytes_from(self.kept.lock().1) > staging.log.quota() / 4 {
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
}

/// Logs what it is sent, and keeps it until that is synced.
pub struct Staging {
    pub log: Log,
    /// With whether the stream has caught up after them.
    staged: Mutex<(Vec<Entry>, bool)>,
}

/// A batch or the end, and the position after it.
type Entry = (Option<Batch>, u64);

impl Staging {
    fn stage(&self, batch: Option<Batch>) {
        let mut record = StateWriter::default();
        record.put(&batch);
        let after = self.log.append(batch.as_ref().and_then(Batch::last_time).unwrap_or(0), 1, record.as_bytes());
        self.staged.lock().0.push((batch, after));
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
