//! A watch as server-sent events.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use brooklet_codec::json::{write_row, write_string, write_value};
use brooklet_core::data::{Entry, EventRef, Row, RowError, RowRef};
use brooklet_core::secrets::{KnownSecrets, hide_secrets};
use brooklet_engine::Engine;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::Api;
use super::reply::{ApiError, Reply};
use crate::watch::{Watch, WatchEvent, WatchPermit};

/// A comment this often keeps proxies from closing the connection, and shows up a client that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
const PIECE_BYTES: usize = 32 << 10;

/// Writes a row as JSON, on one line.
pub type RowFormatter = fn(EventRef<'_>, &mut Vec<u8>) -> Result<(), RowError>;

/// The order of a row's members in a reply, as the parameter `columns` asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnOrder {
    /// As a sink writes them.
    ByName,
    /// As the query gives them. In a live query, a row that continues a result is then the event `continued`.
    AsSelected,
}

impl ColumnOrder {
    /// Uses the engine's own encoder, so that a value reads as it does from a sink.
    pub fn encode(self, row: &Row) -> Result<Box<RawValue>, RowError> {
        let mut json = Vec::new();
        match self {
            Self::ByName => write_row(row.view(), &mut json)?,
            Self::AsSelected => write_as_selected(row.view(), &mut json)?,
        }
        RawValue::from_string(String::from_utf8_lossy(&json).into_owned()).map_err(RowError::new)
    }
}

impl FromRequestParts<Api> for ColumnOrder {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &Api) -> Reply<Self> {
        let mut parameters = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        match parameters.find(|(name, _)| name == "columns").as_ref().map(|(_, value)| &**value) {
            None | Some("sorted") => Ok(Self::ByName),
            Some("selected") => Ok(Self::AsSelected),
            Some(other) => Err(ApiError::bad(format!("`columns` must be sorted or selected, not {other:?}"))),
        }
    }
}

fn write_as_selected(row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
    out.push(b'{');
    for (position, (name, value)) in row.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write_string(name, out);
        out.push(b':');
        write_value(value, out).map_err(|error| RowError::new(format!("`{name}`: {error}")))?;
    }
    out.push(b'}');
    Ok(())
}

/// How a watch's rows become events.
#[derive(Clone, Copy)]
struct RowEvents {
    formatter: RowFormatter,
    /// Whether the later rows of a result have an event name of their own.
    marks_results: bool,
}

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
    respond_with(engine, watch, RowEvents { formatter, marks_results: false })
}

pub fn respond_to_query(engine: &Engine, watch: Watch, order: ColumnOrder) -> Response {
    let formatter: RowFormatter = match order {
        ColumnOrder::ByName => |event, out| write_row(event.row, out),
        ColumnOrder::AsSelected => |event, out| write_as_selected(event.row, out),
    };
    let marks_results = order == ColumnOrder::AsSelected && watch.is_live;
    respond_with(engine, watch, RowEvents { formatter, marks_results })
}

fn respond_with(engine: &Engine, watch: Watch, rows: RowEvents) -> Response {
    let secrets = engine.secrets().clone();
    let warnings: Vec<_> = watch.warnings.iter().map(|warning| secrets.redact(warning)).collect();
    let mut ready = Vec::new();
    write_event("ready", &json!({"live": watch.is_live, "columns": watch.columns, "warnings": warnings}), &mut ready);
    stream(ready, watch, move |watch_event, out| write_watch_event(watch_event, rows, &secrets, out))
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

fn write_watch_event(watch_event: &WatchEvent, rows: RowEvents, secrets: &KnownSecrets, out: &mut Vec<u8>) {
    let notice =
        |message: &str, out: &mut Vec<u8>| write_event("notice", &json!({"message": hide_secrets(message)}), out);
    match watch_event {
        WatchEvent::Rows(batch) => batch.entries().for_each(|entry| match entry {
            Entry::Row { event, starts_result } => {
                let start = out.len();
                if rows.marks_results && !starts_result {
                    out.extend(b"event: continued\n");
                }
                out.extend(b"data: ");
                match (rows.formatter)(event, out) {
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
        WatchEvent::Progress(progress) => {
            write_event("progress", &json!({"done": progress.done, "total": progress.total}), out);
        }
        WatchEvent::End(Ok(())) => write_event("end", &json!({}), out),
        WatchEvent::End(Err(reason)) => write_event("end", &json!({"error": secrets.redact(&reason.to_string())}), out),
    }
}
