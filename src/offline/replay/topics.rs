//! Gives recorded rows their topics, for `meta(topic)`.
//!
//! A row's topic is its column `_topic` or `topic`. A row that is only a topic and a payload, with what recorders add to those,
//! stands for the rows in that payload.

use std::sync::Arc;

use brooklet_codec::json::parse_value;
use brooklet_core::data::{Batch, Entry, Envelope, EventRef, Meta, RowRef, Value};
use brooklet_core::settings::Limits;

const TOPIC: &str = "topic";
/// As `brooklet export` names it.
const EXPORTED_TOPIC: &str = "_topic";
pub const PAYLOAD: &str = "payload";
/// What `brooklet tail --json` and `mosquitto_sub -F %j` write beside the two.
const OTHER_MEMBERS: [&str; 10] =
    ["kind", "time", "retained", "deleted", "tst", "qos", "retain", "payloadlen", "mid", "properties"];

/// How the rows of a recording get their topics.
#[derive(Clone, Copy)]
pub struct Topics {
    /// False where the query reads the column `payload` itself.
    pub opens_payloads: bool,
    pub limits: Limits,
}

fn meta_of(row: RowRef<'_>) -> Option<Meta> {
    let topic = row.get(EXPORTED_TOPIC).or(row.get(TOPIC))?.as_str()?.into();
    let number = |name| row.get(name).and_then(Value::as_i64).unwrap_or(0);
    let qos = number("qos").try_into().unwrap_or(0);
    let message_id = number("mid").try_into().unwrap_or(0);
    Some(Meta::Mqtt { topic, qos, message_id, properties: None, retained: None })
}

impl Topics {
    pub fn apply(self, batch: Batch) -> Batch {
        if batch.events().all(|event| event.row.get(TOPIC).is_none() && event.row.get(EXPORTED_TOPIC).is_none()) {
            return batch;
        }
        let mut out = Batch::default();
        for entry in batch.entries() {
            let Entry::Row { event, .. } = entry else {
                out.push_entry(entry);
                continue;
            };
            let meta = meta_of(event.row).map(Arc::new);
            let envelope = Envelope { meta: meta.as_ref().or(event.envelope.meta), ..event.envelope };
            let objects = meta.as_ref().and_then(|_| self.objects_in(event.row));
            let rows = objects.iter().flatten().filter_map(|object| match object {
                Value::Object(row) => Some(row.view()),
                _ => None,
            });
            for row in rows.chain(objects.is_none().then_some(event.row)) {
                out.begin_result();
                out.push(EventRef { row, envelope });
            }
        }
        out
    }

    /// `None` unless `row` is a recorded message whose payload is an object, or a list of them.
    fn objects_in(self, row: RowRef<'_>) -> Option<Vec<Value>> {
        let is_of_message = |name: &str| name == TOPIC || name == PAYLOAD || OTHER_MEMBERS.contains(&name);
        if !self.opens_payloads || !row.iter().all(|(name, _)| is_of_message(name)) {
            return None;
        }
        let payload = match row.get(PAYLOAD)? {
            Value::Str(text) => parse_value(text, &self.limits).ok()?,
            other => other.clone(),
        };
        let objects = match payload {
            Value::Array(items) => items.to_vec(),
            other => vec![other],
        };
        objects.iter().all(|object| matches!(object, Value::Object(_))).then_some(objects)
    }
}
