//! `/topics`: see what has traffic, watch it, and publish by hand.

use std::io::Write;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_codec::json::{write_row, write_string};
use brooklet_core::data::{Envelope, EventRef, Meta, RowError, RowKind, Value};
use brooklet_core::topic::TopicFilter;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::events::RowFormatter;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use super::{Api, events};
use crate::watch::{self, PublishOutcome, PublishRequest, TopicKind, TopicTraffic};

#[derive(Deserialize)]
struct Parameters {
    filter: Option<String>,
    kind: Option<String>,
}

/// How a watch gives its messages.
#[derive(Deserialize)]
struct WatchParameters {
    /// Asks for every payload as `text` or `base64`, byte for byte, and never as JSON.
    #[serde(default)]
    raw: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Publication {
    topic: String,
    kind: Option<TopicKind>,
    payload: Option<Box<RawValue>>,
    payloads: Option<Vec<Box<RawValue>>>,
    encoding: Option<Encoding>,
    qos: Option<u8>,
    #[serde(default)]
    retain: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Base64,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /topics", "List the topics that have had traffic", list)
        .asking(parameters::TOPICS)
        .ok(Content::json::<TopicTraffic>())
        .read("GET /topics/watch", "Watch topics, as server-sent events", watch)
        .asking(parameters::TOPICS)
        .asking(parameters::RAW)
        .ok(Content::EVENTS)
        .write("POST /topics/publish", "Publish on a memory or MQTT topic", publish)
        .ok(Content::json::<PublishOutcome>())
}

type Asked = Result<Query<Parameters>, QueryRejection>;

fn selection(asked: Asked) -> Reply<(Option<TopicFilter>, Option<TopicKind>)> {
    let Query(Parameters { filter, kind }) = asked.map_err(|error| ApiError::bad(error.body_text()))?;
    let filter = filter.filter(|it| !it.is_empty()).map(|text| TopicFilter::parse(&text)).transpose();
    let kind = match kind.as_deref() {
        None | Some("") => None,
        Some("memory") => Some(TopicKind::Memory),
        Some("mqtt") => Some(TopicKind::Mqtt),
        Some(other) => return Err(ApiError::bad(format!("`kind` must be memory or mqtt, not {other:?}"))),
    };
    Ok((filter.map_err(|error| ApiError::bad(error.to_string()))?, kind))
}

async fn list(State(api): State<Api>, asked: Asked) -> Reply {
    let (filter, kind) = selection(asked)?;
    let mut traffic = watch::topic_traffic(&api.engine);
    traffic.topics.retain(|it| kind.is_none_or(|kind| kind == it.kind));
    traffic.topics.retain(|it| filter.as_ref().is_none_or(|filter| filter.matches(&it.topic)));
    Ok(reply::json(&traffic))
}

async fn watch(State(api): State<Api>, asked: Asked, how: Result<Query<WatchParameters>, QueryRejection>) -> Reply {
    let Query(WatchParameters { raw }) = how.map_err(|error| ApiError::bad(error.body_text()))?;
    let (filter, kind) = selection(asked)?;
    let missing = || ApiError::bad("give the `filter` to watch; in a URL, `#` is written %23 and `+` %2B".to_owned());
    let watch = watch::watch_topics(&api.engine, events::permit(&api)?, filter.ok_or_else(missing)?, kind).await?;
    let formatter: RowFormatter = if raw { write_raw_message } else { write_message };
    Ok(events::respond(&api.engine, watch, formatter))
}

fn write_message(EventRef { row, envelope }: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
    match (write_envelope(envelope, out), row.values) {
        (TopicKind::Mqtt, [Value::Bytes(payload)]) => write_payload(payload, out),
        _ => {
            out.extend(br#","payload":"#);
            write_row(row, out)?;
        }
    }
    out.push(b'}');
    Ok(())
}

/// A row of a memory topic has no bytes of its own, so it is given as the text of its JSON.
fn write_raw_message(EventRef { row, envelope }: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
    let kind = write_envelope(envelope, out);
    if envelope.meta.is_some_and(|meta| meta.retained().is_some()) {
        out.extend(br#","retained":true"#);
    }
    match (kind, row.values) {
        (TopicKind::Mqtt, [Value::Bytes(payload)]) => write_raw_payload(payload, out),
        _ => {
            let mut json = Vec::new();
            write_row(row, &mut json)?;
            write_raw_payload(&json, out);
        }
    }
    out.push(b'}');
    Ok(())
}

/// Opens a message's object, with the members that say where and when it came.
fn write_envelope(envelope: Envelope<'_>, out: &mut Vec<u8>) -> TopicKind {
    let (kind, topic) = match envelope.meta.map(|meta| &**meta) {
        Some(Meta::Mqtt { topic, .. }) => (TopicKind::Mqtt, topic.as_str()),
        Some(Meta::Memory { topic }) => (TopicKind::Memory, topic.as_str()),
        _ => (TopicKind::Memory, ""),
    };
    _ = write!(out, r#"{{"kind":"{}","time":{},"topic":"#, kind.name(), envelope.time);
    write_string(topic, out);
    if envelope.kind == RowKind::Delete {
        out.extend(br#","deleted":true"#);
    }
    kind
}

fn write_payload(payload: &[u8], out: &mut Vec<u8>) {
    let json = std::str::from_utf8(payload).ok().and_then(|text| serde_json::from_str::<&RawValue>(text).ok());
    let Some(json) = json else { return write_raw_payload(payload, out) };
    out.extend(br#","payload":"#);
    // A line break would end the event. In JSON it can only stand between tokens.
    json.get().split(['\r', '\n']).for_each(|line| out.extend(line.trim_start_matches([' ', '\t']).bytes()));
}

fn write_raw_payload(payload: &[u8], out: &mut Vec<u8>) {
    match std::str::from_utf8(payload) {
        Ok(text) => {
            out.extend(br#","text":"#);
            write_string(text, out);
        }
        Err(_) => _ = write!(out, r#","base64":"{}""#, BASE64_STANDARD.encode(payload)),
    }
}

async fn publish(State(api): State<Api>, JsonBody(body): JsonBody<Publication>) -> Reply {
    let Publication { topic, kind, payload, payloads, encoding, qos, retain } = body;
    let given = match (payload, payloads) {
        (Some(payload), None) => vec![payload],
        (None, Some(payloads)) => payloads,
        _ => return Err(ApiError::bad("give either `payload`, or a list of `payloads`".to_owned())),
    };
    let bytes = |json: Box<RawValue>| {
        let text = serde_json::from_str::<String>(json.get()).unwrap_or_else(|_| json.get().to_owned());
        match encoding {
            None => Ok(text.into_bytes()),
            Some(Encoding::Base64) => {
                BASE64_STANDARD.decode(text).map_err(|error| ApiError::bad(format!("a payload is not base64: {error}")))
            }
        }
    };
    let payloads = given.into_iter().map(bytes).collect::<Reply<_>>()?;
    Ok(reply::json(&watch::post(&api.engine, PublishRequest { topic, kind, payloads, qos, retain }).await?))
}
