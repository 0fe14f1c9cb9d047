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
use futures_util::{StreamExt, stream};
use serde_json::{Value as Json, json};

use super::reply::{Refusal, Reply};
use crate::engine::{Engine, Seat, Sighting, Watch};

/// A comment this often keeps proxies from closing the connection, and shows up a client that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
const PIECE_BYTES: usize = 32 << 10;

/// Writes a row as JSON, on one line.
type Wording = fn(EventRef<'_>, &mut Vec<u8>) -> Result<(), RowError>;

pub fn seat(engine: &Engine) -> Reply<Seat> {
    engine.watcher_seat().ok_or_else(|| {
        let most = engine.limits().watchers;
        Refusal::bad(format!("there are {most} watchers and live queries already; end one, or raise `limits.watchers`"))
            .with_status(StatusCode::TOO_MANY_REQUESTS)
    })
}

pub fn respond(engine: &Engine, watch: Watch, wording: Wording) -> Response {
    let secrets = engine.secrets().clone();
    let warnings: Vec<_> = watch.warnings.iter().map(|warning| secrets.redact(warning)).collect();
    let mut ready = Vec::new();
    write_event("ready", &json!({"live": watch.is_live, "columns": watch.columns, "warnings": warnings}), &mut ready);
    stream(ready, watch, move |sighting, out| write_sighting(sighting, wording, &secrets, out))
}

/// Sends `ready` at once, and then each sighting as `write` has it.
pub fn stream(ready: Vec<u8>, watch: Watch, write: impl Fn(&Sighting, &mut Vec<u8>) + Send + 'static) -> Response {
    let rest = stream::unfold(Some((watch, write)), |state| async move {
        let (watch, write) = state?;
        let mut piece = Vec::new();
        // Wording a flood must not keep a core from the rules.
        tokio::task::yield_now().await;
        let Ok(mut sighting) = tokio::time::timeout(HEARTBEAT, watch.next()).await else {
            return Some((b":\n\n".to_vec(), Some((watch, write))));
        };
        loop {
            write(&sighting, &mut piece);
            if matches!(sighting, Sighting::End(_)) {
                return Some((piece, None));
            }
            match (piece.len() < PIECE_BYTES).then(|| watch.try_next()).flatten() {
                Some(next) => sighting = next,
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

fn write_sighting(sighting: &Sighting, wording: Wording, secrets: &KnownSecrets, out: &mut Vec<u8>) {
    let notice =
        |message: &str, out: &mut Vec<u8>| write_event("notice", &json!({"message": hide_secrets(message)}), out);
    match sighting {
        Sighting::Rows(batch) => batch.entries().for_each(|entry| match entry {
            Entry::Row { event, .. } => {
                let start = out.len();
                out.extend(b"data: ");
                match wording(event, out) {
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
        Sighting::Message(payload) => write_message(payload, out),
        Sighting::Missed(count) => write_event("missed", &json!({"count": count}), out),
        Sighting::Notice(message) => notice(&secrets.remove_from(message), out),
        Sighting::End(Ok(())) => write_event("end", &json!({}), out),
        Sighting::End(Err(reason)) => write_event("end", &json!({"error": secrets.redact(reason)}), out),
    }
}
