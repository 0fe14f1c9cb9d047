//! The last will: a message that the broker publishes when a connection ends without a goodbye.

use brooklet_broker::Message;
use brooklet_core::settings::{Props, SettingError};
use serde_json::Value as Json;

use super::publishing::check_fixed_topic;
use super::take_qos;

/// A connection's last will.
#[derive(Clone, PartialEq, Eq)]
pub struct Will {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
}

impl Will {
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        let topic = props.take::<String>("willTopic")?;
        let payload = props.take::<Json>("willPayload")?;
        let qos = take_qos(props, "willQos")?;
        let retain = props.take::<bool>("willRetained")?;
        let Some(topic) = topic else {
            if payload.is_some() || qos.is_some() || retain.is_some() {
                return Err(SettingError::about("willTopic", "a last will needs a topic; set `willTopic`"));
            }
            return Ok(None);
        };
        if topic.contains("{{") {
            let message = "`willTopic` cannot be a template: it is sent when connecting, before there is a row";
            return Err(SettingError::about("willTopic", message));
        }
        check_fixed_topic("willTopic", &topic)?;
        let payload = match payload {
            None => String::new(),
            Some(Json::String(text)) => text,
            Some(other) => other.to_string(),
        };
        if payload.len() > usize::from(u16::MAX) {
            return Err(SettingError::about("willPayload", "`willPayload` is too long; the most is 65535 bytes"));
        }
        Ok(Some(Self { topic, payload: payload.into(), qos: qos.unwrap_or(1), retain: retain.unwrap_or(false) }))
    }

    /// The will as a message that its own client publishes.
    pub fn message(&self) -> Message<'_> {
        Message { topic: &self.topic, payload: &self.payload, qos: self.qos, retain: self.retain, ..Message::default() }
    }
}
