//! A watcher of memory and MQTT topics.

use std::sync::Arc;

use brooklet_codec::Decoding;
use brooklet_connector::{BoxFuture, Connectivity, Outlet, SourceError};
use brooklet_core::data::{Batch, Schema};
use brooklet_core::settings::Props;
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::bus::FullPolicy;
use brooklet_engine::{Engine, EngineError, Result, SUBSCRIBE_TIMEOUT};
use tokio_util::sync::CancellationToken;

use super::TopicKind;
use super::buffer::{TopicSubscriber, Watch, WatchBuffer, WatchEvent, WatchPermit};
use super::live::is_private;
use super::observer::observer;

/// Takes an MQTT subscription's messages, each as a row of its bytes.
struct Listener {
    buffer: Arc<WatchBuffer>,
    subscribed: CancellationToken,
}

impl Outlet for Listener {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        self.buffer.offer(WatchEvent::Rows(Arc::new(batch)));
        Box::pin(std::future::ready(()))
    }

    fn caught_up(&self) {
        self.subscribed.cancel();
    }

    fn end(&self, outcome: Result<(), SourceError>) {
        self.buffer.offer(WatchEvent::End(outcome.map_err(Into::into)));
    }
}

/// Watches the topics of one kind, or of both. Whatever is published once this has returned is seen.
pub async fn watch_topics(
    engine: &Engine,
    permit: WatchPermit,
    filter: TopicFilter,
    kind: Option<TopicKind>,
) -> Result<Watch> {
    let (mut watch, buffer) = Watch::new(permit);
    let closed = engine.drained();
    if closed.is_cancelled() {
        return Err(EngineError::ShuttingDown);
    }
    if is_private(filter.as_str()) {
        return Err(EngineError::invalid(format!("{filter} is the server's own; watch another topic")));
    }
    let subscribed = CancellationToken::new();
    let mut connectivities = Vec::new();
    let mut subscription = None;
    if kind == Some(TopicKind::Memory) {
        subscribed.cancel();
    } else {
        let mut observer = observer(engine.planner(), &filter).map_err(EngineError::invalid)?;
        watch.warnings.extend(observer.detour.map(|broker| format!("watching {broker}, where the streams read this")));
        let unseen = |name| format!("`{name}` reads from another broker, which is not watched; query that stream");
        watch.warnings.extend(observer.elsewhere.iter().map(unseen));
        let bytes = Decoding::new("binary", None, &Schema::default(), &mut Props::default(), engine.limits());
        let source = bytes
            .and_then(|bytes| engine.planner().connectors().broker()?.1.watcher(&filter, bytes, &mut observer.props));
        let listener = Listener { buffer: buffer.clone(), subscribed: subscribed.clone() };
        let connectivity = Connectivity::default();
        connectivities.push(("the MQTT broker".into(), Arc::new(connectivity)));
        subscription =
            Some(source.map_err(EngineError::invalid)?.open(Arc::new(listener), connectivities[0].1.clone(), None));
    }
    let mut subscriber =
        (kind != Some(TopicKind::Mqtt)).then(|| TopicSubscriber::new(engine.topics(), filter, FullPolicy::DropOldest));
    tasks::spawn(async move {
        tokio::select! {
            () = buffer.deserted.cancelled() => {}
            () = closed.cancelled() => {}
            () = keep_pouring(&mut subscriber, &buffer) => {}
            _ = buffer.report_connectivity(&connectivities) => {}
        }
        while subscriber.as_mut().is_some_and(|subscriber| closed.is_cancelled() && subscriber.pour(&buffer)) {}
        drop(subscriber);
        if let Some(subscription) = subscription {
            subscription.close().await;
        }
        buffer.offer(WatchEvent::End(Err(EngineError::ShuttingDown.into())));
    });
    _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed.cancelled()).await;
    Ok(watch)
}

async fn keep_pouring(subscriber: &mut Option<TopicSubscriber>, buffer: &WatchBuffer) {
    let Some(subscriber) = subscriber else { return std::future::pending().await };
    loop {
        subscriber.ready().await;
        subscriber.pour(buffer);
    }
}
