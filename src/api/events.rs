//! A watch as server-sent events.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::response::{IntoResponse, Response};
use brooklet_core::data::{Entry, EventRef, RowError};
use brooklet_core::secrets::{KnownSecrets, hide_secrets};
use brooklet_engine::Engine;
use futures_util::{StreamExt, stream};
use serde_json::{Value as Json, json};

use super::Api;
use super::reply::{ApiError, Reply};
use crate::watch::{Watch, WatchEvent, WatchPermit};

/// A comment this often keeps proxies from closing the connection, and shows up a client that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
const PIECE_BYTES: usize = 32 << 10;

/// Writes a row as JSON, on one line.
type RowFormatter = fn(EventRef<'_>, &mut Vec<u8>) -> Result<(), RowError>;

pub fn permit(api: &Api) -> Reply<WatchPermit> {
    api.watchers.permit().ok_or_else(|| {
        let most = api.engine.limits().watchers;
        ApiError::bad(format!(
            "there are {most} watchers and live queries already; end one, or raise `limits.watchers`"
        ))
        .with_status(StatusCode::TOO_MANY_REQUESTS)
    })
}

pub fn respond(engine: &Engine, watch: Watch, formatter: RowFormatter) -> Response {
    let secrets = engine.secrets().clone();
    let warnings: Vec<_> = watch.warnings.iter().map(|warning| secrets.redact(warning)).collect();
    let mut ready = Vec::new();
    write_event("ready", &json!({"live": watch.is_live, "columns": watch.columns, "warnings": warnings}), &mut ready);
    stream(ready, watch, move |watch_event, out| write_watch_event(watch_event, formatter, &secrets, out))
}

/// Sends `ready` at once, and then each watch event as `write` has it.
pub fn stream(ready: Vec<u8>, watch: Watch, write: impl Fn(&WatchEvent, &mut Vec<u8>) + Send + 'static) -> Response {
    let rest = stream::unfold(Some((watch, write)), |state| async move {
        let (watch, write) = state?;
        let mut piece = Vec::new();
        // Wording a flood must not keep a core from the rules.
        tokio::task::yield_now().await;
        let Ok(mut watch_event) = tokio::time::timeout(HEARTBEAT, watch.next()).await else {
            return Some((b":\n\n".to_vec(), Some((watch, write))));
        };
        loop {
            write(&watch_event, &mut piece);
            if matches!(watch_event, WatchEvent::End(_)) {
                return Some((piece, None));
            }
            match (piece.len() < PIECE_BYTES).then(|| watch.try_next()).flatten() {
                Some(next) => watch_event = next,
                None => return Some((piece, Some((watch, write)))),
            }
        }
    });
    let pieces = stream::once(std::future::ready(ready)).chain(rest).map(Ok::<_, Infallible>);
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store"), unbuffered], Body::from_stream(pieces))
        .into_response()
}

fn write_event(name: &str, data: &Json, out: &mut Vec<u8>) {
    _ = write!(out, "event: {name}\ndata: {data}\n\n");
}

/// One event, whatever lines the payload has.
pub fn write_message(payload: &[u8], out: &mut Vec<u8>) {
    for line in String::from_utf8_lossy(payload).replace("\r\n", "\n").split(['\r', '\n']) {
        _ = writeln!(out, "data: {line}");
    }
    out.push(b'\n');
}

fn write_watch_event(watch_event: &WatchEvent, formatter: RowFormatter, secrets: &KnownSecrets, out: &mut Vec<u8>) {
    let notice =
        |message: &str, out: &mut Vec<u8>| write_event("notice", &json!({"message": hide_secrets(message)}), out);
    match watch_event {
        WatchEvent::Rows(batch) => batch.entries().for_each(|entry| match entry {
            Entry::Row { event, .. } => {
                let start = out.len();
                out.extend(b"data: ");
                match formatter(event, out) {
                    Ok(()) => out.extend(b"\n\n"),
                    Err(error) => {
                        out.truncate(start);
                        notice(&format!("a row cannot be shown: {error}"), out);
                    }
                }
            }
            // A query words its own errors, and could use a mask in one to test a guess at a secret.
            Entry::Fault(error) if error.stage().is_some() => notice(error.reason(), out),
            Entry::Fault(error) => notice(&secrets.remove_from(error.reason()), out),
            Entry::Watermark(_) | Entry::EmptyResult => {}
        }),
        WatchEvent::Message(payload) => write_message(payload, out),
        WatchEvent::Missed(count) => write_event("missed", &json!({"count": count}), out),
        WatchEvent::Notice(message) => notice(&secrets.remove_from(message), out),
        WatchEvent::End(Ok(())) => write_event("end", &json!({}), out),
        WatchEvent::End(Err(reason)) => write_event("end", &json!({"error": secrets.redact(reason)}), out),
    }
}
