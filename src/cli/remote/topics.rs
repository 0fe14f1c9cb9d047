//! `brooklet topics`, `tail` and `pub`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::data::counted;
use brooklet_core::settings::Limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::client::{Remote, escaped};
use super::events::Events;
use super::server_zone;
use crate::cli::Failure;
use crate::cli::output::{self, cell, harmless};

/// The lines of standard input that are at hand go in one request, up to about this much.
const REQUEST_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
struct Kind {
    /// Memory topics only
    #[arg(long, conflicts_with = "mqtt")]
    memory: bool,
    /// MQTT topics only
    #[arg(long)]
    mqtt: bool,
}

impl Kind {
    fn name(&self) -> Option<&'static str> {
        self.memory.then_some("memory").or(self.mqtt.then_some("mqtt"))
    }

    fn query(&self, filter: &str) -> String {
        format!("filter={}&kind={}", escaped(filter), self.name().unwrap_or_default())
    }
}

#[derive(clap::Args)]
pub struct List {
    /// Only the topics that match, as in 'plant/#'
    filter: Option<String>,
    #[command(flatten)]
    kind: Kind,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Tail {
    /// A topic, or a filter such as 'plant/+/temp' or '#'
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    filter: String,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    kind: Kind,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Publish {
    topic: String,
    /// The payload [default: each line of standard input]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// Send this whole file as one message
    #[arg(short, long, conflicts_with = "message")]
    file: Option<PathBuf>,
    /// For MQTT [default: 1]
    #[arg(short, long, value_parser = clap::value_parser!(u8).range(..=2))]
    qos: Option<u8>,
    /// Have the broker keep it for later subscribers
    #[arg(short, long)]
    retain: bool,
    #[command(flatten)]
    kind: Kind,
    #[command(flatten)]
    remote: Remote,
}

pub fn list(List { filter, kind, remote }: &List) -> Result<(), Failure> {
    let reply = remote.client()?.get(&format!("/topics?{}", kind.query(filter.as_deref().unwrap_or_default())))?;
    if remote.json {
        return output::line(reply.text()?);
    }
    let zone = server_zone(&reply);
    let traffic: Json = reply.json()?;
    let row = |topic: &Json| {
        let kind = format!("{} {}", cell(&topic["kind"]), cell(&topic["server"])).trim_end().to_owned();
        vec![
            cell(&topic["topic"]),
            kind,
            cell(&topic["messages"]),
            output::time(&zone, topic["lastSeen"].as_i64().unwrap_or(0)),
        ]
    };
    let rows: Vec<_> = traffic["topics"].as_array().into_iter().flatten().map(row).collect();
    output::table(&["TOPIC", "KIND", "MESSAGES", "LAST SEEN"], &rows)?;
    if traffic["unlisted"] != 0 {
        output::note(format!("{} messages were on topics that the list has no room for", traffic["unlisted"]));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Message<'a> {
    kind: String,
    topic: String,
    time: i64,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    text: Option<String>,
    base64: Option<String>,
    #[serde(default)]
    deleted: bool,
}

pub fn tail(Tail { filter, count, kind, remote }: &Tail) -> Result<(), Failure> {
    let reply = remote.client()?.get(&format!("/topics/watch?{}", kind.query(filter)))?;
    let zone = server_zone(&reply);
    let events = Events::open(reply)?;
    output::note(format!("watching {filter}; press Ctrl-C to stop"));
    events.each(*count, |json| {
        if remote.json {
            return output::line(json);
        }
        let Message { kind, topic, time, payload, text, base64, deleted } = serde_json::from_str(json)?;
        let shown = payload.map(|json| json.get().to_owned()).or(text).or(base64.map(|it| format!("(base64) {it}")));
        let shown = shown.as_deref().unwrap_or("null");
        let deleted = if deleted { "(deleted) " } else { "" };
        let time = jiff::Timestamp::from_millisecond(time)?.to_zoned_datetime(zone.clone()).strftime("%H:%M:%S%.3f");
        output::line(format!("{time}  {kind:6}  {}  {deleted}{}", harmless(&topic), harmless(shown)))
    })
}

pub fn publish(Publish { topic, message, file, qos, retain, kind, remote }: &Publish) -> Result<(), Failure> {
    let client = remote.client()?;
    let mut published = 0;
    let mut last = Json::Null;
    let mut send = |payloads: Vec<Vec<u8>>| -> Result<(), Failure> {
        let encoded: Vec<_> = payloads.iter().map(|payload| BASE64_STANDARD.encode(payload)).collect();
        let body = json!({
            "topic": topic, "kind": kind.name(), "qos": qos, "retain": retain, "encoding": "base64", "payloads": encoded,
        });
        let reply = client.call("POST /topics/publish", body.to_string()).map_err(|failure| {
            let cause = failure.to_string();
            if published == 0 { cause } else { format!("after {}: {cause}", counted(published, "message")) }
        })?;
        last = reply.json()?;
        published += payloads.len();
        Ok(())
    };
    match (message, file) {
        (Some(message), _) => send(vec![message.as_encoded_bytes().to_vec()])?,
        (None, Some(path)) => {
            let mut payload = Vec::new();
            let read = File::open(path).and_then(|file| file.take(max_payload_length()).read_to_end(&mut payload));
            read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            send(vec![payload])?;
        }
        (None, None) => {
            if std::io::stdin().is_terminal() {
                output::note("type a message on each line, and press Ctrl-D to end");
            }
            send_lines(std::io::stdin(), &mut send)?;
        }
    }
    last["published"] = published.into();
    if remote.json {
        return output::line(last);
    }
    let streams: Vec<_> = last["streams"].as_array().into_iter().flatten().map(cell).collect();
    let readers = if streams.is_empty() { "no stream".to_owned() } else { streams.join(", ") };
    let messages = counted(published, "message");
    let kind = cell(&last["kind"]);
    output::line(format!("published {messages} on the {kind} topic {topic}, read by {readers}"))
}

/// Anything this long makes a request that the server refuses, so nothing is sent cut short.
fn max_payload_length() -> u64 {
    Limits::default().document_bytes as u64
}

/// Sends each line that is not blank, without waiting for more. It sends at least once.
fn send_lines(input: impl Read, send: &mut impl FnMut(Vec<Vec<u8>>) -> Result<(), Failure>) -> Result<(), Failure> {
    let mut input = BufReader::with_capacity(REQUEST_BYTES, input);
    let mut lines = Vec::new();
    let mut has_sent = false;
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(max_payload_length()).read_until(b'\n', &mut line)? == 0 {
            return if has_sent && lines.is_empty() { Ok(()) } else { send(lines) };
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
            return Err("the input is UTF-16; convert it to UTF-8, or send its bytes with `--file`".into());
        }
        let parts = line.split(|byte| b"\r\n".contains(byte));
        lines.extend(parts.filter(|part| !part.trim_ascii().is_empty()).map(<[u8]>::to_vec));
        if !(lines.is_empty() || input.buffer().contains(&b'\n')) {
            send(std::mem::take(&mut lines))?;
            has_sent = true;
        }
    }
}
