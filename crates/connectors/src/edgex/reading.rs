//! A reading's value, which EdgeX writes as text beside the name of its type.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::data::Value;
use serde_json::Value as Json;

use super::member;

/// What one value, or each item of an array, is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    String,
    Integer { least: i64, most: u64 },
    Float32,
    Float64,
    Binary,
    Object,
}

/// One of EdgeX's `valueType`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType {
    name: &'static str,
    pub kind: Kind,
    is_array: bool,
}

const KINDS: [(&str, Kind); 14] = [
    ("Bool", Kind::Bool),
    ("String", Kind::String),
    ("Int8", Kind::Integer { least: i8::MIN as i64, most: i8::MAX as u64 }),
    ("Int16", Kind::Integer { least: i16::MIN as i64, most: i16::MAX as u64 }),
    ("Int32", Kind::Integer { least: i32::MIN as i64, most: i32::MAX as u64 }),
    ("Int64", Kind::Integer { least: i64::MIN, most: i64::MAX as u64 }),
    ("Uint8", Kind::Integer { least: 0, most: u8::MAX as u64 }),
    ("Uint16", Kind::Integer { least: 0, most: u16::MAX as u64 }),
    ("Uint32", Kind::Integer { least: 0, most: u32::MAX as u64 }),
    ("Uint64", Kind::Integer { least: 0, most: u64::MAX }),
    ("Float32", Kind::Float32),
    ("Float64", Kind::Float64),
    ("Binary", Kind::Binary),
    ("Object", Kind::Object),
];
const ARRAY: &str = "Array";

impl ValueType {
    const OBJECT: Self = Self { name: "Object", kind: Kind::Object, is_array: false };

    pub fn parse(written: &str) -> Option<Self> {
        KINDS.iter().find_map(|&(name, kind)| {
            let (start, rest) = written.split_at_checked(name.len())?;
            let is_array = rest.eq_ignore_ascii_case(ARRAY);
            (start.eq_ignore_ascii_case(name) && (is_array || rest.is_empty())).then_some(Self { name, kind, is_array })
        })
    }

    pub fn name(self) -> String {
        format!("{}{}", self.name, if self.is_array { ARRAY } else { "" })
    }

    /// The member of a reading that holds its value.
    pub fn member(self) -> &'static str {
        match self.kind {
            Kind::Binary => "binaryValue",
            Kind::Object => "objectValue",
            _ => "value",
        }
    }

    /// The value of `reading`. `None` where that is not of this type.
    pub fn read(self, reading: &Value) -> Option<Value> {
        let Some(written) = member(reading, self.member()) else { return Some(Value::Null) };
        match written {
            _ if !self.is_array || self.kind == Kind::Object => self.kind.read(written),
            Value::Array(items) => {
                items.iter().map(|item| self.kind.read(item)).collect::<Option<_>>().map(Value::Array)
            }
            // CBOR writes an array of bytes as a string of them.
            Value::Bytes(bytes) => Some(Value::Array(bytes.iter().map(|&byte| Value::Int(byte.into())).collect())),
            _ => items_in(written.as_str()?)?
                .iter()
                .map(|it| self.kind.read(it))
                .collect::<Option<_>>()
                .map(Value::Array),
        }
    }

    /// The type in which `value` is written, and what its member then holds. That type is `wanted` if it can hold the
    /// value as it is.
    pub fn write(value: &Value, wanted: Option<Self>) -> (Self, Value) {
        let mut candidates = wanted.into_iter().chain(Self::candidates_for(value));
        let written = candidates.find_map(|candidate| Some((candidate, candidate.write_as(value)?)));
        written.unwrap_or_else(|| (Self::OBJECT, value.clone()))
    }

    /// As in eKuiper, a number from untyped JSON is a float, and an array goes by its first item.
    fn candidates_for(value: &Value) -> impl Iterator<Item = Self> {
        let (sample, is_array) = match value {
            Value::Array(items) => (items.first(), true),
            other => (Some(other), false),
        };
        let names: &'static [&'static str] = match sample {
            Some(Value::Bool(_)) => &["Bool"],
            Some(Value::Int(_)) => &["Int64", "Float64"],
            Some(Value::Whole(_) | Value::Float(_)) => &["Float64", "Int64"],
            Some(Value::Big(_)) => &["Uint64"],
            Some(Value::Str(_) | Value::Time(_)) | None => &["String"],
            Some(Value::Bytes(_)) if !is_array => &["Binary"],
            Some(_) => &[],
        };
        names.iter().filter_map(|name| Self::parse(name)).map(move |scalar| Self { is_array, ..scalar })
    }

    fn write_as(self, value: &Value) -> Option<Value> {
        match (self.kind, value) {
            (Kind::Object, _) => Some(value.clone()),
            (Kind::Binary, _) => Kind::Binary.read(value),
            (kind, Value::Array(items)) if self.is_array => {
                let texts = items.iter().map(|item| kind.text_of(item)).collect::<Option<Vec<_>>>()?;
                let text = if kind == Kind::String {
                    Json::from(texts).to_string()
                } else {
                    format!("[{}]", texts.join(", "))
                };
                Some(text.into())
            }
            (kind, _) if !self.is_array => kind.text_of(value).map(Value::from),
            _ => None,
        }
    }
}

/// The items of an array that is written as text. Before version 3, EdgeX did not quote those that are strings.
fn items_in(text: &str) -> Option<Vec<Value>> {
    if let Ok(texts) = serde_json::from_str::<Vec<String>>(text) {
        return Some(texts.into_iter().map(Value::from).collect());
    }
    let list = text.trim().strip_prefix('[')?.strip_suffix(']')?;
    Some(list.split(',').map(|item| Value::from(item.trim())).collect())
}

impl Kind {
    /// A number may also be written as one, as EdgeX can since version 4.1.
    fn read(self, written: &Value) -> Option<Value> {
        let text = || written.as_str().map(str::trim);
        match (self, written) {
            (Self::Object, _) | (Self::Bool, Value::Bool(_)) | (Self::String, Value::Str(_)) => Some(written.clone()),
            (Self::Binary, Value::Bytes(_)) => Some(written.clone()),
            (Self::Binary, _) => BASE64_STANDARD.decode(text()?).ok().map(Value::from),
            (Self::String, _) => Some(written.to_string().into()),
            (Self::Bool, _) => match text()?.to_ascii_lowercase().as_str() {
                "true" | "t" | "1" => Some(Value::Bool(true)),
                "false" | "f" | "0" => Some(Value::Bool(false)),
                _ => None,
            },
            (Self::Integer { .. }, _) => {
                let number = whole_number(written).or_else(|| text()?.parse().ok())?;
                i64::try_from(number).map(Value::Int).or_else(|_| u64::try_from(number).map(Value::Big)).ok()
            }
            (Self::Float32 | Self::Float64, Value::Str(_)) => text()?.parse().ok().map(Value::Float),
            (Self::Float32 | Self::Float64, _) => written.as_f64().map(Value::Float),
        }
    }

    /// `None` where this kind would lose something of the value, beyond the precision of a float.
    fn text_of(self, value: &Value) -> Option<String> {
        match (self, value) {
            (Self::Bool, Value::Bool(_)) | (Self::String, Value::Str(_) | Value::Time(_)) => Some(value.to_string()),
            (Self::Integer { least, most }, _) => {
                let range = i128::from(least)..=i128::from(most);
                whole_number(value).filter(|number| range.contains(number)).map(|number| number.to_string())
            }
            (Self::Float32, _) => {
                let number = exact_float(value)?;
                let narrowed = number as f32;
                (narrowed.is_finite() == number.is_finite()).then(|| as_go_writes(&format!("{narrowed:e}")))
            }
            (Self::Float64, _) => Some(as_go_writes(&format!("{:e}", exact_float(value)?))),
            _ => None,
        }
    }
}

pub fn whole_number(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(number) | Value::Whole(number) => Some(number.into()),
        Value::Big(number) => Some(number.into()),
        Value::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => None,
    }
}

/// `None` for an integer that has more digits than a float keeps.
fn exact_float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(number) => Some(number),
        _ => whole_number(value).filter(|&number| number as f64 as i128 == number).map(|number| number as f64),
    }
}

/// Go gives an exponent a sign and at least two digits.
fn as_go_writes(scientific: &str) -> String {
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if scientific == "inf" => "+Inf".to_owned(),
        None => scientific.replace("inf", "Inf"),
    }
}
