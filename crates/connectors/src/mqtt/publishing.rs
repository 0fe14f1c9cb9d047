//! What a sink publishes: its topic, QoS, retain flag and user properties.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_broker::{Message, Properties};
use brooklet_core::data::{EncodedMessage, RowError};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::check_topic;
use serde_json::{Map, Value as Json};

use super::config::take_in_range;
use super::take_qos;
use brooklet_connector::Addressing;

/// MQTT has no more packet ids than this.
const MAX_IN_FLIGHT: usize = u16::MAX as usize;

/// The properties of a sink that are not its connection's.
pub struct Publishing {
    topic: String,
    topic_is_template: bool,
    pub qos: u8,
    pub retain: bool,
    /// `maxInflight`.
    pub max_in_flight: Option<usize>,
    /// As the user wrote them, so perhaps templates.
    properties: Option<Arc<Properties>>,
}

impl Publishing {
    pub fn take(props: &mut Props, default_qos: u8) -> Result<Self, SettingError> {
        let topic: String = props.require("topic")?;
        let topic_is_template = topic.contains("{{");
        if !topic_is_template {
            check_fixed_topic("topic", &topic)?;
        }
        let pairs =
            props.take::<Map<String, Json>>("properties")?.unwrap_or_default().into_iter().map(|pair| match pair {
                (name, Json::String(text)) => Ok((name, text)),
                (name, value @ (Json::Number(_) | Json::Bool(_))) => Ok((name, value.to_string())),
                (name, other) => Err(SettingError::about(
                    &format!("properties.{name}"),
                    format!("`properties.{name}` must be a string, not {other}"),
                )),
            });
        let properties = user_properties(pairs.collect::<Result<_, _>>()?);
        Ok(Self {
            topic,
            topic_is_template,
            qos: take_qos(props, "qos")?.unwrap_or(default_qos),
            max_in_flight: take_in_range(props, "maxInflight", 1, MAX_IN_FLIGHT)?,
            retain: props.take_or("retained", false)?,
            properties,
        })
    }

    /// Returns whether there were any.
    pub fn drop_properties(&mut self) -> bool {
        self.properties.take().is_some()
    }

    pub fn addressing(&self) -> Addressing {
        let attributes = self.properties.as_ref().map(|properties| properties.user.clone()).unwrap_or_default();
        Addressing { destination: Some(self.topic.clone()), attributes }
    }

    /// The encoded message's own properties, where the sink's are templates.
    pub fn rendered(encoded: EncodedMessage<'_>) -> Result<Option<Arc<Properties>>, RowError> {
        if encoded.attributes.is_empty() {
            return Ok(None);
        }
        let pairs: BTreeMap<String, String> = serde_json::from_str(encoded.attributes)
            .map_err(|error| RowError::new(format!("the rendered `properties` cannot be read: {error}")))?;
        Ok(user_properties(pairs.into_iter().collect()))
    }

    /// The topic is not checked yet: a template may have rendered anything, or nothing.
    #[inline]
    pub fn message<'a>(&'a self, encoded: EncodedMessage<'a>, rendered: Option<&'a Arc<Properties>>) -> Message<'a> {
        let is_rendered = self.topic_is_template || !encoded.destination.is_empty();
        Message {
            topic: if is_rendered { encoded.destination } else { &self.topic },
            payload: encoded.payload,
            qos: self.qos,
            retain: self.retain,
            properties: rendered.or(self.properties.as_ref()),
            ..Message::default()
        }
    }
}

/// Checks a topic that is no template. `name` is that of its property.
pub fn check_fixed_topic(name: &str, topic: &str) -> Result<(), SettingError> {
    let refusal = |error: &dyn std::fmt::Display| SettingError::about(name, format!("`{name}`: {error}"));
    check_topic(topic).map_err(|error| refusal(&error))?;
    Message { topic, ..Message::default() }.check_characters().map_err(|error| refusal(&error))
}

fn user_properties(user: Vec<(String, String)>) -> Option<Arc<Properties>> {
    (!user.is_empty()).then(|| Arc::new(Properties { user, ..Properties::default() }))
}
