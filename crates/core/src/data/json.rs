//! To and from `serde_json` trees, for the API and configuration. Payloads do not come this way.

use serde_json::{Map, Value as Json};

use super::{Row, RowRef, Value};

impl Value {
    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(integer), _) => Self::Whole(integer),
                (_, Some(integer)) => Self::Big(integer),
                _ => number.as_f64().into(),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::Array(items.iter().map(Self::from_json).collect()),
            Json::Object(members) => Row::from_json(members).into(),
        }
    }

    /// A float that is not finite becomes null.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(integer) | Self::Whole(integer) => (*integer).into(),
            Self::Big(integer) => (*integer).into(),
            Self::Float(float) if float.fract() == 0.0 && float.abs() < 1e15 => (*float as i64).into(),
            Self::Float(float) => (*float).into(),
            Self::Str(_) | Self::Bytes(_) | Self::Time(_) => self.to_string().into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Object(row) => row.view().to_json().into(),
        }
    }
}

impl Row {
    pub fn from_json(members: &Map<String, Json>) -> Self {
        Self::from_pairs(members.iter().map(|(name, value)| (name.as_str(), Value::from_json(value))))
    }
}

impl RowRef<'_> {
    pub fn to_json(self) -> Map<String, Json> {
        self.sorted().map(|(name, value)| (name.to_owned(), value.to_json())).collect()
    }
}
