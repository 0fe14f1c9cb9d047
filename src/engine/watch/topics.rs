//! A watcher of memory and MQTT topics.

use std::sync::Arc;

use brooklet_codec::Decoding;
use brooklet_core::data::{Batch, Schema};
use brooklet_core::settings::Props;
use brooklet_core::topic::TopicFilter;
use tokio_util::sync::CancellationToken;

use super::TopicKind;
use super::live::is_private;
use super::spool::{Seat, Sighting, Siphon, Spool, Watch};
use crate::bus::FullPolicy;
use crate::connector::{BoxFuture, Link, Outlet};
use crate::engine::error::{EngineError, Result};
use crate::engine::{Engine, SUBSCRIBE_PATIENCE};

/// Takes an MQTT subscription's messages, each as a row of its bytes.
struct Listener {
    spool: Arc<Spool>,
    subscribed: CancellationToken,
}

impl Outlet for Listener {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        self.spool.offer(Sighting::Rows(Arc::new(batch)));
        Box::pin(std::future::ready(()))
    }

    fn caught_up(&self) {
        self.subscribed.cancel();
    }

    fn end(&self, outcome: Result<(), String>) {
        self.spool.offer(Sighting::End(outcome));
    }
}

impl Engine {
    /// Watches the topics of one kind, or of both. Whatever is published once this has returned is seen.
    pub async fn watch_topics(&self, seat: Seat, filter: TopicFilter, kind: Option<TopicKind>) -> Result<Watch> {
        let (core, (mut watch, spool)) = (&self.core, Watch::new(seat));
        let closed = core.watchers.closed.clone();
        if closed.is_cancelled() {
            return Err(EngineError::ShuttingDown);
        }
        if is_private(filter.as_str()) {
            return Err(EngineError::Invalid(format!("{filter} is the server's own; watch another topic")));
        }
        let (subscribed, mut links, mut subscription) = (CancellationToken::new(), Vec::new(), None);
        if kind == Some(TopicKind::Memory) {
            subscribed.cancel();
        } else {
            let mut visit = core.visit(&filter).map_err(EngineError::invalid)?;
            watch.warnings.extend(visit.detour.map(|broker| format!("watching {broker}, where the streams read this")));
            let unseen = |name| format!("`{name}` reads from another broker, which is not watched; query that stream");
            watch.warnings.extend(visit.elsewhere.iter().map(unseen));
            let bytes = Decoding::new("binary", None, &Schema::default(), &mut Props::default(), self.limits());
            let source = bytes.and_then(|bytes| core.mqtt.watcher(&filter, bytes, &mut visit.props));
            let (listener, link) = (Listener { spool: spool.clone(), subscribed: subscribed.clone() }, Link::default());
            links.push(("the MQTT broker".into(), Arc::new(link)));
            subscription =
                Some(source.map_err(EngineError::invalid)?.open(Arc::new(listener), links[0].1.clone(), None));
        }
        let mut siphon =
            (kind != Some(TopicKind::Mqtt)).then(|| Siphon::new(&core.topics, filter, FullPolicy::DropOldest));
        tokio::spawn(async move {
            tokio::select! {
                () = spool.deserted.cancelled() => {}
                () = closed.cancelled() => {}
                () = keep_pouring(&mut siphon, &spool) => {}
                _ = spool.report_links(&links) => {}
            }
            while siphon.as_mut().is_some_and(|siphon| closed.is_cancelled() && siphon.pour(&spool)) {}
            drop(siphon);
            if let Some(subscription) = subscription {
                subscription.close().await;
            }
            spool.offer(Sighting::End(Err(EngineError::ShuttingDown.to_string())));
        });
        _ = tokio::time::timeout(SUBSCRIBE_PATIENCE, subscribed.cancelled()).await;
        Ok(watch)
    }
}

async fn keep_pouring(siphon: &mut Option<Siphon>, spool: &Spool) {
    let Some(siphon) = siphon else { return std::future::pending().await };
    loop {
        siphon.ready().await;
        siphon.pour(spool);
    }
}
