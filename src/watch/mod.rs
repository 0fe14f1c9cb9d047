//! Looking in on a running engine: which topics have traffic, what goes over them, and what a query
//! makes of it. Also publishing by hand.
//!
//! Invariant: no rule and no shared source ever waits for a watcher. One that falls behind misses
//! rows, and is told how many.

mod buffer;
mod live;
mod observer;
mod past;
mod publish;
mod topics;
mod traffic;
mod trial;

use std::sync::Arc;

use brooklet_core::settings::Limits;
pub use buffer::{Watch, WatchEvent, WatchPermit};
pub use live::{LiveQuery, watch_query};
pub use past::{TypedTime, period_of};
pub use publish::{PublishOutcome, PublishRequest, post};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
pub use topics::watch_topics;
pub use traffic::{TopicTraffic, topic_traffic};
pub use trial::{TrialRequest, Trials};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

/// The permits of all who watch one engine, of which there are `limits.watchers`.
#[derive(Clone)]
pub struct Watchers(Arc<Semaphore>);

impl Watchers {
    pub fn new(limits: &Limits) -> Self {
        Self(Arc::new(Semaphore::new(limits.watchers.min(Semaphore::MAX_PERMITS))))
    }

    /// `None` while all the permits are taken.
    pub fn permit(&self) -> Option<WatchPermit> {
        self.0.clone().try_acquire_owned().ok()
    }
}
