//! The task of a source that fetches its own input.

use std::time::Duration;

use brooklet_core::tasks;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{BoxFuture, OpenSource, SourceOffset};

/// The offset of the latest checkpoint.
pub type Commits = watch::Receiver<SourceOffset>;

/// The moments at which a source polls: one at once, and then one for each interval until it is stopped.
pub struct Ticks {
    interval: Interval,
    stop: CancellationToken,
}

impl Ticks {
    /// `when_late` says where the next tick falls after a poll that took longer than `interval`.
    pub fn new(interval: Duration, when_late: MissedTickBehavior, stop: CancellationToken) -> Self {
        let mut interval = tokio::time::interval(interval);
        interval.set_missed_tick_behavior(when_late);
        Self { interval, stop }
    }

    /// Waits for the next tick. False once the source is to stop, even if a tick is due.
    pub async fn wait(&mut self) -> bool {
        !self.stop.is_cancelled() && self.stop.run_until_cancelled(self.interval.tick()).await.is_some()
    }

    /// Puts the next tick `pause` from now.
    pub fn retry_after(&mut self, pause: Duration) {
        self.interval.reset_after(pause);
    }
}

/// The task of an open source.
struct Polling {
    commits: watch::Sender<SourceOffset>,
    task: JoinHandle<Option<SourceOffset>>,
    stop: DropGuard,
}

/// Runs `read`, which is to return soon after its token is cancelled.
pub fn spawn<F>(read: impl FnOnce(CancellationToken) -> F) -> Box<dyn OpenSource>
where
    F: Future<Output = Option<SourceOffset>> + Send + 'static,
{
    spawn_durable(|stop, _| read(stop))
}

pub fn spawn_durable<F>(read: impl FnOnce(CancellationToken, Commits) -> F) -> Box<dyn OpenSource>
where
    F: Future<Output = Option<SourceOffset>> + Send + 'static,
{
    let stop = CancellationToken::new();
    let (commits, heard) = watch::channel(SourceOffset::new());
    Box::new(Polling { commits, task: tasks::spawn(read(stop.clone(), heard)), stop: stop.drop_guard() })
}

impl OpenSource for Polling {
    fn committed(&self, offset: &SourceOffset) {
        self.commits.send_replace(offset.clone());
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        let Self { task, stop, .. } = *self;
        drop(stop);
        Box::pin(async { task.await.ok().flatten() })
    }
}

#[cfg(any(test, feature = "testing"))]
pub mod testing {
    use std::sync::Arc;

    use tokio::sync::mpsc;

    use super::*;
    use crate::{Outlet, Source, SourceError};
    use brooklet_core::data::{Batch, Entry};

    /// Writes down what a source does: `time row`, `!fault`, `caught up` and `end`.
    pub struct Transcript {
        lines: mpsc::Receiver<String>,
        source: Box<dyn OpenSource>,
    }

    struct Recorder(mpsc::Sender<String>, std::sync::Once);

    impl Outlet for Recorder {
        fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
            Box::pin(async move {
                for entry in batch.entries() {
                    let line = match entry {
                        Entry::Row { event, .. } => {
                            format!("{} {}", event.envelope.time, serde_json::Value::from(event.row.to_json()))
                        }
                        other => format!("!{}", fault_of(other)),
                    };
                    // Room is left for the two calls that cannot wait.
                    drop(self.0.reserve_many(3).await);
                    let _ = self.0.try_send(line);
                }
            })
        }

        fn caught_up(&self) {
            self.1.call_once(|| drop(self.0.try_send("caught up".to_owned())));
        }

        fn end(&self, outcome: Result<(), SourceError>) {
            let _ = self.0.try_send(outcome.map_or_else(|error| format!("end: {error}"), |()| "end".to_owned()));
        }
    }

    fn fault_of(entry: Entry<'_>) -> String {
        match entry {
            Entry::Fault(error) => error.to_string(),
            other => panic!("a source sent {other:?}"),
        }
    }

    impl Transcript {
        pub fn of(source: &dyn Source, offset: Option<SourceOffset>) -> Self {
            let (sender, lines) = mpsc::channel(8);
            let recorder = Recorder(sender, std::sync::Once::new());
            Self { lines, source: source.open(Arc::new(recorder), Arc::default(), offset) }
        }

        /// Fewer where the source ends first.
        pub async fn take(&mut self, count: usize) -> Vec<String> {
            let mut lines = Vec::new();
            while lines.len() < count
                && let Some(line) = self.lines.recv().await
            {
                lines.push(line);
            }
            lines
        }

        /// Also gives the lines that had not been taken.
        pub async fn close(mut self) -> (Option<SourceOffset>, Vec<String>) {
            let closing = self.source.close();
            let mut rest = Vec::new();
            while let Some(line) = self.lines.recv().await {
                rest.push(line);
            }
            (closing.await, rest)
        }
    }
}
