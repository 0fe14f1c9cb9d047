//! What a stream has lately had on each topic, so that a broker's retained copy of it is not taken for news.
//!
//! A broker sends its retained messages again whenever a reconnect finds no session. It does not say which live
//! messages it has retained, so the last one on each topic is remembered too.

use std::hash::BuildHasher;

use brooklet_connector::{BoxFuture, Outlet, SourceError};
use brooklet_core::data::Batch;
use foldhash::HashMap;
use tokio::sync::Notify;

use super::wire::Publish;
use crate::mqtt::reading::fingerprint;

/// Takes about 6 MB when it is full. Further topics are not remembered.
const MAX_TOPICS: usize = 100_000;

/// The fingerprints of a stream's latest messages, by a hash of their topics.
#[derive(Default)]
pub struct Recent(HashMap<u64, Latest>);

/// 0 stands for none.
#[derive(Default)]
struct Latest {
    live: u64,
    retained: u64,
}

impl Recent {
    /// Notes a message for the stream. True if it is a retained one that the stream has had.
    pub fn note(&mut self, publish: &Publish) -> bool {
        let Ok(message) = publish.view() else { return false };
        let topic = self.0.hasher().hash_one(message.topic);
        if self.0.len() >= MAX_TOPICS && !self.0.contains_key(&topic) {
            return false;
        }
        let latest = self.0.entry(topic).or_default();
        let fingerprint = fingerprint(&message);
        if !message.retain {
            latest.live = fingerprint;
            return false;
        }
        let is_repeat = latest.live == fingerprint || latest.retained == fingerprint;
        *latest = Latest { live: 0, retained: fingerprint };
        is_repeat
    }

    pub fn retained(&self) -> impl Iterator<Item = u64> {
        self.0.values().map(|latest| latest.retained).filter(|&fingerprint| fingerprint != 0)
    }

    pub fn live(&self) -> impl Iterator<Item = u64> {
        self.0.values().map(|latest| latest.live).filter(|&fingerprint| fingerprint != 0)
    }
}

/// A late reader that wants no rows, and only waits until the broker has sent its retained messages.
#[derive(Default)]
pub struct RoundEnd(Notify);

impl RoundEnd {
    pub async fn reached(&self) {
        self.0.notified().await;
    }
}

impl Outlet for RoundEnd {
    fn send(&self, _: Batch) -> BoxFuture<'_, ()> {
        Box::pin(std::future::ready(()))
    }

    fn caught_up(&self) {
        self.0.notify_one();
    }

    fn end(&self, _: Result<(), SourceError>) {}
}
