//! A durable stream of an outside broker. Its rows go through a log of its own, a batch to a record.
//!
//! Invariant: the broker hears that a message was received, and the rules get its rows, only once
//! those are synced. Until then the session at the broker has it.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::connection::Command;
use super::pool::Member;
use super::source::{OutsideSource, Runs, hand_on};
use super::stream::Delivery;
use crate::connector::mqtt::bookmark::LogKind;
use crate::connector::{Bookmark, BoxFuture, Link, LinkState, OpenSource, Outlet};
use crate::data::{Batch, RowError, StateReader, StateWriter};
use crate::store::{Log, Record, StoreError};

/// The most messages that share one sync.
const RUN_MESSAGES: usize = 4096;
const RETRY: Duration = Duration::from_secs(1);

pub struct OpenDurable {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    outlet: Arc<dyn Outlet>,
    link: Arc<Link>,
    closed: CancellationToken,
    started: Mutex<Started>,
}

/// What the task has once the log is open.
#[derive(Default)]
struct Started {
    member: Option<Member>,
    log: Option<Log>,
    committed: u64,
}

impl OpenDurable {
    pub fn new(
        source: OutsideSource,
        name: &str,
        outlet: Arc<dyn Outlet>,
        link: Arc<Link>,
        after: Option<Bookmark>,
    ) -> Self {
        let after = after.and_then(|bookmark| LogKind::Own.position(&bookmark)).unwrap_or(0);
        let shared = Arc::new(Shared { outlet, link, closed: CancellationToken::new(), started: Mutex::default() });
        Self { task: tokio::spawn(shared.clone().run(source, name.into(), after)), shared }
    }

    fn stop(&self) {
        self.shared.closed.cancel();
        self.shared.started.lock().member.iter().for_each(Member::leave);
    }
}

impl Shared {
    async fn run(self: Arc<Self>, source: OutsideSource, name: Arc<str>, after: u64) {
        let Some((log, mut runs)) = self.start(&source, name, after).await else { return };
        let (mut reader, mut run) = (source.reading.reader(), Vec::new());
        let staging = Staging { log: log.clone(), staged: Mutex::default() };
        let mut is_working = self.replay(&log, after).await;
        while runs.next(&mut run, RUN_MESSAGES).await {
            if is_working {
                self.wait_for_room(&log).await;
                hand_on(&run, &mut reader, &staging).await;
                if run.iter().flat_map(|delivery| &delivery.messages).any(|message| message.qos > 0) {
                    log.hurry(log.end());
                }
                is_working = self.stored(&log).await;
            }
            if !is_working {
                run.iter().for_each(Delivery::disown);
            }
            // This lets go of the tickets, and so acknowledges the messages.
            run.clear();
            let (entries, catches_up) = take(&mut *staging.staged.lock());
            for (batch, after) in entries.into_iter().filter(|_| is_working) {
                self.send(batch, after).await;
            }
            if catches_up {
                self.outlet.caught_up();
            }
            if log.bytes_from(self.started.lock().committed) > log.quota() / 4 {
                self.outlet.ask_for_checkpoint();
            }
        }
    }

    /// Opens the log, and only then takes a place on a connection. `None` if it is closed first.
    async fn start(&self, source: &OutsideSource, name: Arc<str>, after: u64) -> Option<(Log, Runs)> {
        let (log, config) = loop {
            let (source, name) = (source.clone(), name.clone());
            let open = move || {
                let (log, config) = source.sessions.open(&name, &source.config, &source.reading.filters)?;
                // The log has lost its end, and new rows must not get positions that a checkpoint covers.
                if after > log.end() { log.set_end(after) } else { Ok(()) }.map(|()| (log, config))
            };
            match tokio::task::spawn_blocking(open).await.ok()? {
                Ok(opened) => break opened,
                Err(error) => self.report(error),
            }
            self.closed.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
        };
        let mut started = self.started.lock();
        if self.closed.is_cancelled() {
            return None;
        }
        log.trim(started.committed);
        let (member, runs) = source.join(&config, self.link.clone(), source.reading.qos.max(1), log.end() > 0);
        (started.member, started.log) = (Some(member), Some(log.clone()));
        Some((log, runs))
    }

    /// False if the log cannot be used.
    async fn replay(&self, log: &Log, after: u64) -> bool {
        if !self.stored(log).await {
            return false;
        }
        let mut reader = log.reader(after);
        while reader.position() < log.end() {
            let records = match reader.fetch().await {
                Ok(records) => records,
                Err(error) => {
                    self.started.lock().member.iter().for_each(Member::leave);
                    self.outlet.end(Err(error.to_string()));
                    return false;
                }
            };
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
        true
    }

    /// `None` is the end of the stream.
    async fn send(&self, batch: Option<Batch>, after: u64) {
        let ends = batch.is_none();
        self.outlet.send_marked(batch.unwrap_or_default(), LogKind::Own.bookmark(after)).await;
        if ends {
            self.outlet.end(Ok(()));
        }
    }

    /// A stream that is closing logs what it has taken even past the quota.
    async fn wait_for_room(&self, log: &Log) {
        if !log.has_room() {
            self.outlet.ask_for_checkpoint();
            let was_up = self.link.state() == LinkState::Up;
            let mut waiting = std::pin::pin!(self.closed.run_until_cancelled(log.room()));
            if tokio::time::timeout(RETRY, &mut waiting).await.is_err() {
                self.link.down("input waits for a checkpoint to free the stream's log; raise `limits.log_bytes`");
                waiting.await;
                if was_up {
                    self.link.up();
                }
            }
        }
    }

    /// Waits until all that is in the log is synced. False if the stream is closed while the disk fails.
    async fn stored(&self, log: &Log) -> bool {
        let mut was_up = false;
        let on_failure = |error| {
            was_up = self.link.state() == LinkState::Up;
            self.report(error);
        };
        let is_stored = log.reach_unless(log.end(), on_failure, self.closed.cancelled()).await;
        if was_up && is_stored {
            self.link.up();
        }
        is_stored
    }

    fn report(&self, error: StoreError) {
        self.link.down(error);
        self.outlet.caught_up();
    }
}

/// Logs what it is sent, and keeps it until that is synced.
struct Staging {
    log: Log,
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

    fn end(&self, _: Result<(), String>) {
        self.stage(None);
    }
}

impl OpenSource for OpenDurable {
    fn greet(&self, newcomer: Arc<dyn Outlet>) {
        match &self.shared.started.lock().member {
            Some(member) => member.send(Command::Greet(member.id, newcomer)),
            None => newcomer.caught_up(),
        }
    }

    fn committed(&self, bookmark: &Bookmark) {
        let Some(position) = LogKind::Own.position(bookmark) else { return };
        let mut started = self.shared.started.lock();
        started.committed = position;
        started.log.iter().for_each(|log| log.trim(position));
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, Option<Bookmark>> {
        self.stop();
        Box::pin(async move {
            (&mut self.task).await.ok();
            let member = self.shared.started.lock().member.take();
            if let Some(member) = member {
                member.close().await;
            }
            None
        })
    }
}

impl Drop for OpenDurable {
    fn drop(&mut self) {
        self.stop();
    }
}
