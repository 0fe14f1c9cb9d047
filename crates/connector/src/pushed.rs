//! The handle of a stream whose rows are pushed to it, with or without an [`InputLog`].

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::input_log::InputLog;
use super::{BoxFuture, OpenSource, Outlet, SourceOffset};

/// An open stream that one task reads, and whose senders retain no messages.
pub struct OpenPushed {
    /// Dropped before the task is told to stop, so that nothing more arrives.
    registration: Option<Box<dyn Send + Sync>>,
    stop: DropGuard,
    input: Option<Arc<InputLog>>,
    task: JoinHandle<Option<SourceOffset>>,
}

impl OpenPushed {
    /// A stream without a log. `task` must end once `stop` is cancelled, and gives the offset to resume from, if any.
    pub fn new(stop: CancellationToken, task: JoinHandle<Option<SourceOffset>>) -> Self {
        Self { registration: None, stop: stop.drop_guard(), input: None, task }
    }

    /// A stream whose `task` logs its rows in `input`. The task must end once `input.closed` is cancelled.
    pub fn durable(input: Arc<InputLog>, task: JoinHandle<Option<SourceOffset>>) -> Self {
        let stop = input.closed.clone();
        Self { input: Some(input), ..Self::new(stop, task) }
    }

    /// Keeps the stream's registration with its senders until the stream is closed.
    pub fn holding(self, registration: impl Send + Sync + 'static) -> Self {
        Self { registration: Some(Box::new(registration)), ..self }
    }
}

impl OpenSource for OpenPushed {
    fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        late_subscriber.caught_up();
    }

    fn committed(&self, offset: &SourceOffset) {
        if let Some(input) = &self.input {
            input.committed(offset);
        }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        let Self { registration, stop, task, .. } = *self;
        drop(registration);
        drop(stop);
        Box::pin(async { task.await.ok().flatten() })
    }
}
