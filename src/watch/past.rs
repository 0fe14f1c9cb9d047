//! A query over history, whose answer goes to a watcher as it is found.
//!
//! Invariant: the query waits for its watcher, so no row is missed. It ends when the watcher goes.

use std::sync::Arc;

use brooklet_core::tasks;
use brooklet_engine::past::{HistoryRequest, Period, Update};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use serde::Deserialize;
use tokio::runtime::Handle;

use super::buffer::{Watch, WatchBuffer, WatchEvent, WatchPermit};

/// A time in a request: text as a person types it, or a count since 1970.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a time such as \"7d\" or \"2026-03-14 14:30\", or milliseconds since 1970")]
pub enum TypedTime {
    Text(String),
    Count(i64),
}

/// The period between two times of a request, by the server's clock and zone.
pub fn period_of(engine: &Engine, since: Option<&TypedTime>, until: Option<&TypedTime>) -> Result<Period> {
    let text_of = |time: &TypedTime| match time {
        TypedTime::Text(text) => text.clone(),
        TypedTime::Count(count) => count.to_string(),
    };
    let now = engine.settings().clock.now();
    Ok(Period::parse(since.map(text_of).as_deref(), until.map(text_of).as_deref(), now, &engine.planner().zone())?)
}

/// Returns once the query is planned.
pub(super) async fn watch_history(engine: &Engine, permit: WatchPermit, request: HistoryRequest) -> Result<Watch> {
    let planner = engine.planner().clone();
    let mut query = blocking(move || request.plan(&planner)).await?;
    let (mut watch, buffer) = Watch::new(permit);
    watch.is_live = false;
    watch.columns = query.columns.take().unwrap_or_default();
    watch.warnings = std::mem::take(&mut query.warnings);

    let cancel = engine.drained().child_token();
    let cancelled = cancel.clone();
    let receiver = buffer.clone();
    let answering = blocking(move || {
        query.run(&cancelled, &mut |update| {
            let room = Handle::current().block_on(cancelled.run_until_cancelled(receiver.room()));
            room.map(|()| offer(&receiver, update)).ok_or(EngineError::ShuttingDown)
        })
    });
    tasks::spawn(async move {
        let _cancel = cancel.drop_guard();
        if let Some(outcome) = buffer.deserted.run_until_cancelled(answering).await {
            buffer.offer(WatchEvent::End(outcome.map_err(Into::into)));
        }
    });
    Ok(watch)
}

fn offer(buffer: &WatchBuffer, update: Update) {
    buffer.offer(match update {
        Update::Rows(batch) => WatchEvent::Rows(Arc::new(batch)),
        Update::Warning(warning) => WatchEvent::Notice(warning),
        Update::Progress(progress) => WatchEvent::Progress(progress),
    });
}
