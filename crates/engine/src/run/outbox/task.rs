//! The delivery task, which runs the attempts that the policy asks for.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::Transport;
use brooklet_connector::delivery::{Attempt, Outcome, Policy, Step, Waiting};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::storage::OutboxStorage;
use crate::run::metrics::SinkProbe;

/// How often the backlog of a rule without checkpoints is made safe from a power cut.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// What a rule's task and its delivery task share.
pub struct Shared {
    pub state: Mutex<State>,
    pub filled: Notify,
    pub emptied: Notify,
    pub booted: CancellationToken,
    pub closing: CancellationToken,
    pub is_durable: bool,
    pub probe: SinkProbe,
}

/// All of an outbox's messages, but for the newest.
pub struct State {
    pub policy: Policy,
    pub storage: OutboxStorage,
}

impl State {
    pub fn waiting(&self) -> Waiting {
        self.policy.waiting(self.storage.messages())
    }

    /// Brings the sink's metrics up to date.
    pub fn report(&mut self) {
        let waiting = self.waiting();
        self.storage.report(waiting);
    }

    /// Leaves every message with the storage, or with `discards` drops them all.
    pub fn close(&mut self, discards: bool) {
        let waiting = self.waiting();
        self.policy.give_back(&mut self.storage);
        if discards {
            self.storage.discard();
        }
        self.storage.close();
        self.storage.report(if discards { Waiting::default() } else { waiting });
    }
}

impl Shared {
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.storage.messages() == 0 && state.policy.front().is_empty()
    }

    /// Lets the policy act, and passes on what follows from that.
    fn with_policy<T>(&self, transport: &mut dyn Transport, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = act(&mut state);
        state.report();
        if state.policy.take_withdrawal() {
            transport.withdraw();
        }
        self.emptied.notify_one();
        outcome
    }

    fn finish(&self, attempt: Attempt, outcome: Outcome, transport: &mut dyn Transport) {
        let has_failed = matches!(outcome, Outcome::Failed(_));
        self.with_policy(transport, |state| {
            state.policy.finish(attempt, outcome, &mut state.storage);
            match state.waiting().cause {
                Some(cause) if has_failed || state.policy.is_held_up() => self.probe.connectivity().down(cause),
                // The message was to blame, and the link is well.
                None if has_failed => self.probe.connectivity().up(),
                _ => {}
            }
        });
    }

    /// `current` holds the attempt that is under way, which must be finished even if this is cancelled.
    async fn deliver(&self, current: &mut Option<Attempt>, transport: &mut dyn Transport) {
        self.booted.cancelled().await;
        let mut next_sync = Instant::now() + SYNC_INTERVAL;
        let mut has_failed = false;
        loop {
            match self.with_policy(transport, |state| state.policy.next_step(&mut state.storage)) {
                Step::Deliver(attempt) => {
                    let outcome = self.syncing(&mut next_sync, current.insert(attempt).run(transport)).await;
                    has_failed = match outcome {
                        Outcome::Done => false,
                        Outcome::Failed(_) => true,
                        Outcome::Expired | Outcome::Interrupted => has_failed,
                    };
                    if let Some(attempt) = current.take() {
                        self.finish(attempt, outcome, transport);
                    }
                    // A local sink never waits, and a long backlog must not keep the core to itself.
                    tokio::task::coop::consume_budget().await;
                }
                Step::Wait(None) => {
                    // The messages that failed have expired, and no attempt is left to find that the link is back.
                    if std::mem::take(&mut has_failed) {
                        self.probe.connectivity().forget_failure();
                    }
                    self.filled.notified().await;
                }
                Step::Wait(Some(until)) if until <= Instant::now() => tokio::task::yield_now().await,
                Step::Wait(Some(until)) => {
                    _ = self.syncing(&mut next_sync, tokio::time::timeout_at(until, self.filled.notified())).await;
                }
            }
        }
    }

    /// Waits for `work`, and meanwhile syncs a backlog that no checkpoint does.
    async fn syncing<T>(&self, next_sync: &mut Instant, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(*next_sync), if !self.is_durable => {
                    self.state.lock().storage.sync();
                    *next_sync = Instant::now() + SYNC_INTERVAL;
                }
                outcome = &mut work => return outcome,
            }
        }
    }
}

pub async fn delivery_task(shared: Arc<Shared>, mut transport: Box<dyn Transport>) -> Box<dyn Transport> {
    let mut current = None;
    shared.closing.run_until_cancelled(shared.deliver(&mut current, transport.as_mut())).await;
    if let Some(attempt) = current {
        shared.finish(attempt, Outcome::Interrupted, transport.as_mut());
    }
    transport
}
