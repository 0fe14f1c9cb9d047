//! The edgex sink, which turns each result into a message for the sink that carries the bus.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_codec::{Packing, RESULT_COLUMN, RESULT_ID_ATTRIBUTE, json};
use brooklet_connector::rows::let_through;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, SinkContext, Transport, row_in,
};
use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::check_topic;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::event::{EventWriter, Names, Stamp};
use super::{CORRELATION_HEADER, MessageType};

/// The version of envelopes and requests, in EdgeX 3 and 4.
const API_VERSION: &str = "v3";
const JSON_TYPE: &str = "application/json";
const CBOR_TYPE: &str = "application/cbor";
/// EdgeX's own switch for envelopes as version 3 had them.
const BASE64_VARIABLE: &str = "EDGEX_MSG_BASE64_PAYLOAD";
/// The attribute that holds when a result was made, in milliseconds.
const MADE_ATTRIBUTE: &str = "made";

/// How an event travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packaging {
    /// In an envelope.
    Mqtt,
    NatsEnvelope,
    NatsHeaders,
}

enum Topic {
    /// It may be a template.
    Whole(String),
    /// The profile, the device and the source follow it.
    Prefix(String),
}

struct Config {
    topic: Topic,
    names: Names,
    metadata_column: Option<String>,
    message_type: MessageType,
    content_type: &'static str,
    wants_base64: bool,
    packaging: Packaging,
    clock: Clock,
}

/// A checked sink.
pub struct EdgexSink {
    config: Arc<Config>,
    carrier: Box<dyn Sink>,
}

impl EdgexSink {
    pub fn take(
        context: &SinkContext<'_>,
        carrier: Box<dyn Sink>,
        packaging: Packaging,
        props: &mut Props,
    ) -> Result<Self, SettingError> {
        let names = Names {
            profile: props.take_or("profileName", "ekuiperProfile".to_owned())?,
            device: props.take_or("deviceName", "ekuiper".to_owned())?,
            source: props.take_or("sourceName", context.rule.to_owned())?,
        };
        let metadata_column = props.take::<String>("metadata")?;
        let_through(props, &metadata_column)?;
        let topic = match (props.take::<String>("topic")?, props.take::<String>("topicPrefix")?) {
            (topic, None) => Topic::Whole(checked("topic", topic.unwrap_or_else(|| "application".to_owned()))?),
            (None, Some(prefix)) if prefix.contains("{{") => {
                return Err(SettingError::about("topicPrefix", "`topicPrefix` cannot be a template; use `topic`"));
            }
            (None, Some(prefix)) if metadata_column.is_some() => Topic::Prefix(checked("topicPrefix", prefix)?),
            (None, Some(prefix)) => Topic::Whole(checked("topicPrefix", topic_under(&prefix, &names))?),
            (Some(_), Some(_)) => {
                return Err(SettingError::about("topicPrefix", "set `topic` or `topicPrefix`, not both"));
            }
        };
        for name in ["batchSize", "lingerInterval"] {
            props.disregard(name, "each result is one event");
        }
        let content_type = props.take_choice("contentType", &[(JSON_TYPE, JSON_TYPE), (CBOR_TYPE, CBOR_TYPE)])?;
        let is_base64_usual = std::env::var(BASE64_VARIABLE).is_ok_and(|value| value == "true");
        let config = Config {
            topic,
            names,
            metadata_column,
            message_type: MessageType::take(props)?,
            content_type: content_type.unwrap_or(JSON_TYPE),
            wants_base64: props.take_or("base64Payload", is_base64_usual)?,
            packaging,
            clock: context.engine.clock,
        };
        Ok(Self { config: Arc::new(config), carrier })
    }
}

fn checked(property: &str, topic: String) -> Result<String, SettingError> {
    if !topic.contains("{{") {
        check_topic(&topic).map_err(|error| SettingError::about(property, format!("`{property}`: {error}")))?;
    }
    Ok(topic)
}

fn topic_under(prefix: &str, names: &Names) -> String {
    format!("{prefix}/{}/{}/{}", names.profile, names.device, names.source)
}

impl Sink for EdgexSink {
    fn addressing(&self) -> Addressing {
        let (Topic::Whole(topic) | Topic::Prefix(topic)) = &self.config.topic;
        let attributes = [(RESULT_ID_ATTRIBUTE, "{{uuidv4}}"), (MADE_ATTRIBUTE, r#"{{prop "et"}}"#)];
        let attributes = attributes.map(|(name, template)| (name.to_owned(), template.to_owned()));
        Addressing { destination: Some(topic.clone()), attributes: attributes.into() }
    }

    /// Even on the built-in broker it has an outbox, so rules that feed each other over the bus cannot lock.
    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        let config = self.config.clone();
        let events = EventWriter::new(config.names.clone(), config.metadata_column.clone());
        Box::new(Publisher { config, events, carrier: self.carrier.open(connectivity) })
    }
}

/// An open sink.
struct Publisher {
    config: Arc<Config>,
    events: EventWriter,
    carrier: Box<dyn Transport>,
}

/// A message for the carrier.
struct Packaged {
    topic: String,
    attributes: String,
    payload: Vec<u8>,
}

impl Publisher {
    fn stamp_of(&self, message: EncodedMessage<'_>) -> Stamp {
        let attributes: Json = serde_json::from_str(message.attributes).unwrap_or_default();
        let id = attributes[RESULT_ID_ATTRIBUTE].as_str().and_then(|id| id.parse().ok());
        let made = attributes[MADE_ATTRIBUTE].as_str().and_then(|millis| millis.parse().ok());
        let made: i64 = made.unwrap_or_else(|| self.config.clock.now());
        Stamp { id: id.unwrap_or_else(Uuid::new_v4), origin: made.saturating_mul(1_000_000) }
    }

    /// `None` for a result that has no readings.
    fn package(&mut self, message: EncodedMessage<'_>) -> Result<Option<Packaged>, RowError> {
        let config = self.config.clone();
        let stamp = self.stamp_of(message);
        let result = row_in(message)?;
        let Some(event) = self.events.event_of(&rows_of(&result), stamp) else { return Ok(None) };
        let topic = match &config.topic {
            _ if !message.destination.is_empty() => message.destination.to_owned(),
            Topic::Whole(topic) => topic.clone(),
            Topic::Prefix(prefix) => topic_under(prefix, &event.names),
        };
        let id = stamp.id_number(0);
        let content = match config.message_type {
            MessageType::Event => event.value,
            MessageType::Request => {
                let members =
                    vec![("apiVersion", API_VERSION.into()), ("requestId", id.clone()), ("event", event.value)];
                self.events.object(members)
            }
        };
        let id = id.to_string();
        let attributes = match config.packaging {
            Packaging::Mqtt => String::new(),
            Packaging::NatsEnvelope => json!({"messageId": id}).to_string(),
            Packaging::NatsHeaders => json!({
                "messageId": id,
                "ApiVersion": API_VERSION,
                "Content-Type": config.content_type,
                "ErrorCode": "0",
                CORRELATION_HEADER: id,
            })
            .to_string(),
        };
        let payload = match config.packaging {
            Packaging::NatsHeaders => encode(&content, config.content_type)?,
            Packaging::Mqtt | Packaging::NatsEnvelope => self.envelope(content, &id)?,
        };
        Ok(Some(Packaged { topic, attributes, payload }))
    }

    fn envelope(&mut self, content: Value, correlation_id: &str) -> Result<Vec<u8>, RowError> {
        let content_type = self.config.content_type;
        let payload = match self.config.wants_base64 || content_type == CBOR_TYPE {
            true => BASE64_STANDARD.encode(encode(&content, content_type)?).into(),
            false => content,
        };
        let envelope = self.events.object(vec![
            ("apiVersion", API_VERSION.into()),
            ("receivedTopic", "".into()),
            ("correlationID", correlation_id.into()),
            ("requestID", "".into()),
            ("errorCode", Value::Int(0)),
            ("payload", payload),
            ("contentType", content_type.into()),
        ]);
        encode(&envelope, JSON_TYPE)
    }
}

/// The rows of a result, which the encoder packs into one where there are several.
fn rows_of(result: &Row) -> Vec<&Row> {
    match result.get(RESULT_COLUMN) {
        Some(Value::Array(rows)) if result.view().values.len() == 1 => {
            rows.iter().filter_map(|row| if let Value::Object(row) = row { Some(&**row) } else { None }).collect()
        }
        _ => vec![result],
    }
}

fn encode(value: &Value, content_type: &str) -> Result<Vec<u8>, RowError> {
    let mut bytes = Vec::new();
    match content_type {
        CBOR_TYPE => Packing::CBOR.write_value(value, &mut bytes).map_err(RowError::new)?,
        _ => json::write_value(value, &mut bytes)?,
    }
    Ok(bytes)
}

impl Transport for Publisher {
    /// Hands the carrier the messages up to the next that gives no event. They keep their positions, so that it can
    /// write to `progress` itself.
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let mut packaged = EncodedMessages::default();
            packaged.hops = messages.hops;
            for index in 0..messages.len() {
                if index < progress.settled {
                    packaged.push(EncodedMessage::default());
                    continue;
                }
                match self.package(messages.get(index)) {
                    Ok(Some(Packaged { topic, attributes, payload })) => {
                        packaged.push(EncodedMessage {
                            destination: &topic,
                            attributes: &attributes,
                            payload: &payload,
                        });
                    }
                    _ if index > progress.settled => break,
                    unsendable => {
                        progress.settle(unsendable.err());
                        packaged.push(EncodedMessage::default());
                    }
                }
            }
            if progress.settled == packaged.len() {
                return Ok(());
            }
            self.carrier.deliver(&packaged, progress).await
        })
    }

    fn withdraw(&mut self) {
        self.carrier.withdraw();
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.carrier.close()
    }
}
