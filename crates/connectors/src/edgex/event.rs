//! A result as an event, with a reading for each value of each row.
//!
//! Invariant: an event is made only from its result and that result's stamp, so one that is sent again is the same,
//! and EdgeX can tell that by its id.

use brooklet_core::data::{Row, ShapeCache, Value};
use uuid::Uuid;

use super::reading::{Kind, ValueType, whole_number};
use super::{member, row_of, text_member};

/// What eKuiper writes, in an event and for bytes. EdgeX checks neither.
const EVENT_VERSION: &str = "v4";
const MEDIA_TYPE: &str = "application/text";

/// What was fixed when a result was made.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub id: Uuid,
    /// In nanoseconds since 1970.
    pub origin: i64,
}

impl Stamp {
    /// Another id for each `serial`, which is the result's own for 0.
    pub fn id_number(self, serial: u32) -> Value {
        Uuid::from_u128(self.id.as_u128() ^ u128::from(serial)).to_string().into()
    }
}

/// Whom an event is from.
#[derive(Clone)]
pub struct Names {
    pub profile: String,
    pub device: String,
    pub source: String,
}

/// Makes the events of one sink.
pub struct EventWriter {
    names: Names,
    /// The column that holds metadata, which wins over `names` and the stamp.
    metadata_column: Option<String>,
    shapes: ShapeCache,
}

/// An event, with the names that it has been given.
pub struct Event {
    pub value: Value,
    pub names: Names,
}

impl EventWriter {
    pub fn new(names: Names, metadata_column: Option<String>) -> Self {
        Self { names, metadata_column, shapes: ShapeCache::default() }
    }

    pub fn object(&mut self, members: Vec<(&str, Value)>) -> Value {
        row_of(&mut self.shapes, members).into()
    }

    /// `None` where all the values are null, since EdgeX refuses an event without readings.
    pub fn event_of(&mut self, rows: &[&Row], stamp: Stamp) -> Option<Event> {
        let column = self.metadata_column.clone();
        let mut candidates = rows.iter().filter_map(|row| row.get(column.as_deref()?));
        let metadata = candidates.find(|value| matches!(value, Value::Object(_))).cloned().unwrap_or_default();
        let name = |key: &str, own: &str| text_member(&metadata, key).unwrap_or(own).to_owned();
        let names = Names {
            profile: name("profileName", &self.names.profile),
            device: name("deviceName", &self.names.device),
            source: name("sourceName", &self.names.source),
        };

        let values = rows.iter().flat_map(|row| row.view().iter());
        let values = values.filter(|(name, value)| !value.is_null() && Some(*name) != column.as_deref());
        let mut readings = Vec::new();
        for (serial, (name, value)) in (1..).zip(values) {
            let own = if let Value::Object(all) = &metadata { all.get(name).cloned() } else { None };
            let own = own.unwrap_or_default();
            let wanted = text_member(&own, "valueType").and_then(ValueType::parse);
            let (value_type, written) = ValueType::write(value, wanted);
            let mut reading = vec![
                ("id", text_member(&own, "id").map_or_else(|| stamp.id_number(serial), Value::from)),
                ("origin", origin_in(&own, stamp)),
                ("deviceName", text_member(&own, "deviceName").unwrap_or(&names.device).into()),
                ("resourceName", name.into()),
                ("profileName", text_member(&own, "profileName").unwrap_or(&names.profile).into()),
                ("valueType", value_type.name().into()),
                (value_type.member(), written),
            ];
            if value_type.kind == Kind::Binary {
                reading.push(("mediaType", text_member(&own, "mediaType").unwrap_or(MEDIA_TYPE).into()));
            }
            reading.extend(text_member(&own, "units").map(|units| ("units", Value::from(units))));
            reading.extend(tags_in(&own));
            readings.push(self.object(reading));
        }
        if readings.is_empty() {
            return None;
        }

        let mut event = vec![
            ("apiVersion", EVENT_VERSION.into()),
            ("id", text_member(&metadata, "id").map_or_else(|| stamp.id_number(0), Value::from)),
            ("deviceName", names.device.as_str().into()),
            ("profileName", names.profile.as_str().into()),
            ("sourceName", names.source.as_str().into()),
            ("origin", origin_in(&metadata, stamp)),
            ("readings", Value::from(readings)),
        ];
        event.extend(tags_in(&metadata));
        Some(Event { value: self.object(event), names })
    }
}

fn origin_in(metadata: &Value, stamp: Stamp) -> Value {
    let given = member(metadata, "origin").and_then(whole_number).and_then(|origin| i64::try_from(origin).ok());
    Value::Int(given.filter(|&origin| origin > 0).unwrap_or(stamp.origin))
}

fn tags_in(metadata: &Value) -> Option<(&'static str, Value)> {
    member(metadata, "tags").filter(|tags| matches!(tags, Value::Object(_))).map(|tags| ("tags", tags.clone()))
}
