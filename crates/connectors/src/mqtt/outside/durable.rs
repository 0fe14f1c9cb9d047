//! A durable stream of an outside broker. Its rows go through a log of its own, a batch to a record.
//!
//! Invariant: the broker hears that a message was received only once its rows are synced, or the disk has failed and
//! no rule asks to wait for it. Until then the session at the broker has it. The rules get the rows at once.

use std::sync::Arc;

use brooklet_core::tasks;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::connection::Command;
use super::owed::OwedAcks;
use super::pool::Member;
use super::sessions::Persistence;
use super::source::{OutsideSource, Runs, hand_on};
use brooklet_connector::input_log::{InputLog, Staging};
use brooklet_connector::{BoxFuture, Connectivity, OpenSource, Outlet, SourceError, SourceOffset};

/// The most messages that share one sync.
const RUN_MESSAGES: usize = 4096;

pub struct OpenDurable {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    input: InputLog,
    /// Set once the log is open.
    member: Mutex<Option<Member>>,
}

impl OpenDurable {
    pub fn new(
        source: OutsideSource,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        after: Option<SourceOffset>,
    ) -> Self {
        let shared = Arc::new(Shared { input: InputLog::new(outlet, connectivity, after), member: Mutex::default() });
        Self { task: tasks::spawn(shared.clone().run(source, name.into())), shared }
    }

    fn stop(&self) {
        self.shared.input.closed.cancel();
        self.shared.member.lock().iter().for_each(Member::leave);
    }
}

impl Shared {
    async fn run(self: Arc<Self>, source: OutsideSource, name: Arc<str>) {
        let Some((staging, mut runs)) = self.start(&source, name).await else { return };
        let mut reader = source.reading.reader();
        let mut run = Vec::new();
        let input = &self.input;
        let log = &staging.log;
        let is_working = input.replay(log).await.unwrap_or_else(|error| {
            self.member.lock().iter().for_each(Member::leave);
            input.outlet.end(Err(SourceError::new(error)));
            false
        });
        let mut owed = OwedAcks::new(log.clone());
        loop {
            tokio::select! {
                biased;
                () = owed.settle_next(input), if !owed.is_empty() => {}
                has_more = runs.next(&mut run, RUN_MESSAGES) => {
                    if !has_more {
                        break;
                    }
                    if is_working {
                        input.wait_for_room(log).await;
                        hand_on(&run, &mut reader, &staging).await;
                        owed.add(&mut run);
                        input.release(&staging).await;
                    }
                    run.drain(..).for_each(|delivery| delivery.disown());
                }
            }
        }
        log.hurry(log.end());
        while !owed.is_empty() {
            owed.settle_next(input).await;
        }
    }

    /// Opens the log, and only then takes a place on a connection. `None` if it is closed first.
    async fn start(&self, source: &OutsideSource, name: Arc<str>) -> Option<(Staging, Runs)> {
        let own = source.clone();
        // A rule with `qos` 1 or 2 must miss nothing, whatever its stream says.
        let qos = source.reading.qos.max(self.input.outlet.strictness().is_strict().into());
        let persistence = if qos == 0 { Persistence::AsConfigured } else { Persistence::Persistent };
        let open = move || own.sessions.open(&name, &own.config, &own.reading.filters, persistence);
        let (staging, session) = self.input.open(open).await?;
        let mut place = self.member.lock();
        if self.input.closed.is_cancelled() {
            return None;
        }
        let connectivity = self.input.connectivity.clone();
        let resumed = match session.filters_before_edit {
            _ if staging.log.end() == 0 => Vec::new(),
            None => source.reading.filters.clone(),
            Some(_) if self.input.outlet.wants_all_retained() => Vec::new(),
            Some(earlier) => earlier,
        };
        let (member, runs) = source.join(&session.config, connectivity, qos, resumed);
        if !session.former_filters.is_empty() {
            member.send(Command::Retire(session.former_filters));
        }
        *place = Some(member);
        Some((staging, runs))
    }
}

impl OpenSource for OpenDurable {
    fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        match &*self.shared.member.lock() {
            Some(member) => member.send(Command::SendRetained(member.id, late_subscriber)),
            None => late_subscriber.caught_up(),
        }
    }

    fn retained(&self) -> BoxFuture<'static, Vec<u64>> {
        match &*self.shared.member.lock() {
            Some(member) => member.list_retained(),
            None => Box::pin(std::future::ready(Vec::new())),
        }
    }

    fn committed(&self, offset: &SourceOffset) {
        self.shared.input.committed(offset);
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        self.stop();
        Box::pin(async move {
            (&mut self.task).await.ok();
            let member = self.shared.member.lock().take();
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
