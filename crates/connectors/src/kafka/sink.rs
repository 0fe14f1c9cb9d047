//! The kafka sink: its properties, and the record that it makes of a message.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_connector::{Addressing, Connectivity, Sink, Transport};
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{EncodedMessage, RowError};
use brooklet_core::settings::{FromProp, Props, SettingError};
use bytes::Bytes;
use kafka_protocol::records::{Compression, Record};
use serde_json::{Map, Value as Json};

use super::brokers::Brokers;
use super::producer::Producer;
use super::records::new_record;
use super::{TOPIC_RULE, is_topic, text};

const KEY: &str = "key";
/// The attribute that holds all the headers as JSON. One by itself has its name after this and a dot.
const HEADERS: &str = "headers";
const DEFAULT_BATCH_SIZE: usize = 10_000;
const DEFAULT_BATCH_BYTES: usize = 1 << 20;
/// Within what a broker reads of one request by default.
const MAX_BATCH_BYTES: usize = 64 << 20;

/// The checked properties of a sink.
pub struct Config {
    pub brokers: Arc<Brokers>,
    topic: String,
    /// The key and the headers as the user wrote them, so perhaps templates.
    attributes: BTreeMap<String, String>,
    pub acks: i16,
    pub batch_size: usize,
    pub batch_bytes: usize,
    pub compression: Compression,
    pub clock: Clock,
}

struct KafkaSink(Arc<Config>);

pub fn sink(props: &mut Props, clock: Clock) -> Result<Box<dyn Sink>, SettingError> {
    let topic: String = props.require("topic")?;
    if !topic.contains("{{") && !is_topic(&topic) {
        return Err(SettingError::about("topic", format!("`topic` cannot be {topic:?}; {TOPIC_RULE}")));
    }
    let mut attributes = take_headers(props)?;
    attributes.extend(props.take::<String>(KEY)?.map(|key| (KEY.to_owned(), key)));
    let compressions = [
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ];
    // No record waits for others, which meets any interval. The encoder must see none of the properties of batches.
    props.take::<std::time::Duration>("lingerInterval")?;
    let batch_size = props.take::<usize>("batchSize")?.filter(|&size| size > 0);
    let batch_bytes = props.take::<usize>("batchBytes")?.filter(|&bytes| bytes > 0);
    Ok(Box::new(KafkaSink(Arc::new(Config {
        brokers: Arc::new(Brokers::take(props)?),
        topic,
        attributes,
        acks: props.take_choice("requiredACKs", &[("-1", -1), ("all", -1), ("1", 1), ("0", 0)])?.unwrap_or(-1),
        batch_size: batch_size.unwrap_or(DEFAULT_BATCH_SIZE),
        batch_bytes: batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES).min(MAX_BATCH_BYTES),
        compression: props.take_choice("compression", &compressions)?.unwrap_or(Compression::None),
        clock,
    }))))
}

fn take_headers(props: &mut Props) -> Result<BTreeMap<String, String>, SettingError> {
    let headers = match props.take::<Json>(HEADERS)? {
        None => return Ok(BTreeMap::new()),
        Some(Json::String(template)) if template.contains("{{") => {
            return Ok(BTreeMap::from([(HEADERS.to_owned(), template)]));
        }
        Some(Json::String(object)) => headers_in(&object),
        Some(other) => other.as_object().and_then(texts_of),
    };
    let headers = headers.ok_or_else(|| {
        SettingError::about(HEADERS, r#"`headers` must be an object of strings, such as {"site": "{{.site}}"}"#)
    })?;
    Ok(headers.into_iter().map(|(name, value)| (format!("{HEADERS}.{name}"), value)).collect_map())
}

fn headers_in(object: &str) -> Option<Vec<(String, String)>> {
    texts_of(&serde_json::from_str(object).ok()?)
}

fn texts_of(members: &Map<String, Json>) -> Option<Vec<(String, String)>> {
    members.iter().map(|(name, value)| Some((name.clone(), String::from_prop(value)?))).collect()
}

impl Config {
    pub fn topic_of<'a>(&'a self, message: EncodedMessage<'a>) -> Result<&'a str, RowError> {
        let topic = if message.destination.is_empty() { self.topic.as_str() } else { message.destination };
        if !is_topic(topic) {
            let start = &topic[..topic.floor_char_boundary(300)];
            return Err(RowError::new(format!("the topic cannot be {start:?}; {TOPIC_RULE}")));
        }
        Ok(topic)
    }

    pub fn record_of(&self, message: EncodedMessage<'_>, timestamp: i64) -> Result<Record, RowError> {
        let rendered = message.attributes.starts_with('{').then(|| serde_json::from_str(message.attributes));
        let rendered: Option<BTreeMap<String, String>> = rendered.transpose().map_err(RowError::new)?;
        let mut record = new_record(timestamp, None, Bytes::copy_from_slice(message.payload));
        for (name, value) in rendered.as_ref().unwrap_or(&self.attributes) {
            match name.split_once('.') {
                Some((HEADERS, header)) => _ = record.headers.insert(text(header), Some(value.clone().into())),
                None if name == KEY => record.key = Some(value.clone().into()),
                None if name == HEADERS => {
                    let headers = headers_in(value).ok_or_else(|| {
                        RowError::new("`headers` must give a JSON object of strings; quote values with `toJson`")
                    })?;
                    record.headers.extend(headers.into_iter().map(|(name, value)| (text(&name), Some(value.into()))));
                }
                _ => {}
            }
        }
        Ok(record)
    }
}

impl Sink for KafkaSink {
    fn addressing(&self) -> Addressing {
        Addressing {
            destination: Some(self.0.topic.clone()),
            attributes: self.0.attributes.clone().into_iter().collect(),
        }
    }

    fn is_local(&self) -> bool {
        false
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        Box::new(Producer::new(self.0.clone(), connectivity))
    }
}
