//! What a sink publishes: its topic, QoS, retain flag and user properties.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_broker::{Message, Properties};
use brooklet_core::data::{EncodedMessage, RowError};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::check_topic;
use serde_json::{Map, Value as Json};

use super::take_qos;
use brooklet_connector::Addressing;

pub struct Publishing {
    topic: String,
    topic_is_template: bool,
    pub qos: u8,
    retain: bool,
    /// As the user wrote them, so perhaps templates.
    properties: Option<Arc<Properties>>,
}

impl Publishing {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let topic: String = props.require("topic")?;
        let topic_is_template = topic.contains("{{");
        if !topic_is_template {
            check_topic(&topic).map_err(|error| SettingError::about("topic", format!("`topic`: {error}")))?;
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
            qos: take_qos(props, 0)?,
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

fn user_properties(user: Vec<(String, String)>) -> Option<Arc<Properties>> {
    (!user.is_empty()).then(|| Arc::new(Properties { user, ..Properties::default() }))
}
