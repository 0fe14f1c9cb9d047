//! Looking in on a running engine: which topics have traffic, what goes over them, and what a query
//! makes of it. Also publishing by hand.
//!
//! Invariant: no rule and no shared source ever waits for a watcher. One that falls behind misses
//! rows, and is told how many.

mod buffer;
mod live;
mod observer;
mod publish;
mod topics;
mod traffic;
mod trial;

use std::sync::Arc;

use brooklet_core::settings::Limits;
pub use buffer::{Watch, WatchEvent, WatchPermit};
pub(super) use live::LiveQueries;
pub use live::LiveQuery;
pub use publish::PublishRequest;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
pub use trial::TrialRequest;

use super::Engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TopicKind {
    Memory,
    Mqtt,
}

impl TopicKind {
    /// Also the TYPE of the streams that read such topics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Mqtt => "mqtt",
        }
    }
}

pub(super) struct Watchers {
    permits: Arc<Semaphore>,
    trials: trial::Trials,
    /// Cancelled once the rules have drained, so that watchers see their last rows.
    pub closed: CancellationToken,
}

impl Watchers {
    pub fn new(limits: &Limits) -> Self {
        let permits = Arc::new(Semaphore::new(limits.watchers.min(Semaphore::MAX_PERMITS)));
        Self { permits, trials: Default::default(), closed: CancellationToken::new() }
    }
}

impl Engine {
    /// `None` while `limits.watchers` are watching.
    pub fn watcher_permit(&self) -> Option<WatchPermit> {
        self.core.watchers.permits.clone().try_acquire_owned().ok()
    }
}
