//! Values as databases print and read them.
//!
//! They cross the wire as text, which has no precision to lose and exists for every type.

use brooklet_codec::json::{parse_value, text_of};
use brooklet_core::data::{DataType, DateTime, Number, Refined, RowError, Value, hex};
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

use super::time::{Moment, instant_value, local_text};

/// What reading a cell depends on, besides its kind.
#[derive(Clone, Copy)]
pub(super) struct ReadContext<'a> {
    pub limits: &'a Limits,
    /// The gateway's zone, in which a date starts.
    pub zone: &'a TimeZone,
}

/// The families of column types that are read and written alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float32,
    Float64,
    Decimal,
    Text,
    Bytes,
    Date,
    /// A time without a zone.
    Timestamp,
    /// PostgreSQL's `timestamptz`, and MySQL's `TIMESTAMP`.
    Instant,
    Uuid,
    Json,
    /// Read and compared as the text that the database prints.
    Other,
}

impl Kind {
    /// How to read a column of this kind, so that it reaches its declared type with nothing lost.
    pub fn read_as(self, declared: &DataType) -> Self {
        match (self, declared) {
            (Self::Decimal | Self::Json | Self::Date, DataType::String) => Self::Text,
            // MariaDB and SQLite keep JSON as text.
            (Self::Text, DataType::Refined(Refined::Json)) => Self::Json,
            _ => self,
        }
    }

    /// A float that is not finite is null. Whatever else has no value of its kind stays text.
    pub fn read(self, bytes: &[u8], context: &ReadContext<'_>) -> Result<Value, RowError> {
        let (Ok(text), false) = (str::from_utf8(bytes), self == Self::Bytes) else {
            return Ok(Value::Bytes(bytes.into()));
        };
        let value = match self {
            Self::Bool => Some(Value::Bool(!matches!(text, "0" | "false"))),
            Self::Signed | Self::Unsigned => integer(text),
            Self::Float32 => Some(text.parse().ok().and_then(widen).into()),
            Self::Float64 => Some(text.parse().ok().filter(|float: &f64| float.is_finite()).into()),
            Self::Decimal => decimal(text),
            // MySQL's way to say that there is no date.
            Self::Date | Self::Timestamp | Self::Instant if text.starts_with("0000-00-00") => Some(Value::Null),
            Self::Date | Self::Timestamp | Self::Instant => read_time(text, self, context.zone),
            Self::Json => Some(parse_value(text, context.limits)?),
            Self::Text | Self::Bytes | Self::Uuid | Self::Other => None,
        };
        Ok(value.unwrap_or_else(|| text.into()))
    }

    /// A probe as it is sent. `None` where no column of this kind could hold it.
    pub fn probe(self, probe: &Value, zone: &TimeZone) -> Option<Value> {
        if !matches!(self, Self::Date | Self::Timestamp | Self::Instant) {
            return self.write(probe).map(Value::from);
        }
        let is_held = |moment: &Moment| {
            let local = moment.local(&TimeZone::UTC);
            local.year() > 0 && local.subsec_nanosecond() % 1000 == 0
        };
        let moment = Moment::of(probe).filter(is_held)?;
        // Only its midnight finds a day.
        if self == Self::Date { Some(local_text(moment.local(zone)).into()) } else { self.time(moment, zone) }
    }

    /// A time as it is sent to a column of this kind.
    fn time(self, moment: Moment, zone: &TimeZone) -> Option<Value> {
        match (self, moment) {
            (Self::Date, _) => Some(moment.local(zone).date().to_string().into()),
            (Self::Timestamp, Moment::Local(local)) => Some(local_text(local).into()),
            _ => moment.instant(zone).map(instant_value),
        }
    }

    /// A probe as text that a database casts to this kind without fail; bytes are in hex. `None`
    /// where no column of this kind could hold it, and for times, which [`Kind::probe`] takes.
    pub fn write(self, probe: &Value) -> Option<String> {
        let number = || probe.as_number().or_else(|| number(probe.as_str()?));
        match (self, probe) {
            (Self::Bool | Self::Signed | Self::Unsigned, Value::Bool(flag)) => Some(u8::from(*flag).to_string()),
            (Self::Bool, _) => number()?.to_integer().filter(|it| matches!(it, 0 | 1)).map(|it| it.to_string()),
            (Self::Signed, _) => Some(i64::try_from(number()?.to_integer()?).ok()?.to_string()),
            (Self::Unsigned, _) => Some(u64::try_from(number()?.to_integer()?).ok()?.to_string()),
            (Self::Float32 | Self::Float64, _) => {
                let (number, float) = number().map(|number| (number, number.to_f64()))?;
                let is_held = Number::Float(float).compare(number).is_eq() && (float.is_normal() || float == 0.0);
                (is_held && (self == Self::Float64 || widen(float as f32) == Some(float))).then(|| format!("{float:e}"))
            }
            (Self::Decimal, Value::Str(text)) => is_decimal(text).then(|| text.to_string()),
            (Self::Decimal, Value::Float(float)) => Some(float.to_string()).filter(|text| is_decimal(text)),
            (Self::Decimal, _) => Some(number()?.to_integer()?.to_string()),
            (Self::Bytes, Value::Bytes(bytes)) => Some(hex(bytes)),
            (Self::Bytes, _) => Some(hex(probe.as_str()?.as_bytes())),
            (Self::Date | Self::Timestamp | Self::Instant, _) => None,
            (Self::Uuid, _) => Some(uuid::Uuid::try_parse(probe.as_str()?).ok()?.to_string()),
            (_, Value::Null | Value::Bytes(_) | Value::Array(_) | Value::Object(_)) => None,
            (Self::Text | Self::Json | Self::Other, _) => Some(probe.to_string()),
        }
    }

    /// A value for a column of this kind: null, an integer, bytes, an instant, or text for the database to judge.
    pub fn store(self, value: &Value, zone: &TimeZone) -> Result<Value, RowError> {
        let wrong = |needed| RowError::new(format_args!("{} is not {needed}", value.describe()));
        let number = || {
            let flag = if let Value::Bool(flag) = value { Some(Number::Integer((*flag).into())) } else { None };
            value.as_number().or(flag).or_else(|| number(value.as_str()?.trim())).ok_or_else(|| wrong("a number"))
        };
        Ok(match (self, value) {
            (_, Value::Null) | (Self::Bytes, Value::Bytes(_)) => value.clone(),
            (Self::Signed | Self::Unsigned, _) => {
                let whole = match number()? {
                    Number::Float(float) if float.fract() != 0.0 => {
                        return Err(wrong("a whole number; round it in the query, or change the column's type"));
                    }
                    number => number.to_integer().ok_or_else(|| wrong("within the range of an integer"))?,
                };
                i64::try_from(whole).map_or_else(|_| whole.to_string().into(), Value::Int)
            }
            // Text may have more digits than a number holds.
            (Self::Float32 | Self::Float64 | Self::Decimal, Value::Str(text)) => number().map(|_| text.trim())?.into(),
            (Self::Float32 | Self::Float64 | Self::Decimal, _) => match number()? {
                Number::Integer(integer) => integer.to_string().into(),
                Number::Float(float) => float.to_string().into(),
            },
            (Self::Date | Self::Timestamp | Self::Instant, _) => {
                let sent = Moment::of(value).and_then(|moment| self.time(moment, zone));
                sent.or_else(|| value.as_str().map(Value::from)).ok_or_else(|| wrong("a time"))?
            }
            (Self::Json, Value::Str(text)) if serde_json::from_str::<IgnoredAny>(text).is_ok() => value.clone(),
            (Self::Json, _) | (_, Value::Array(_) | Value::Object(_)) => text_of(value)?.into(),
            (_, Value::Str(_)) => value.clone(),
            _ => value.to_string().into(),
        })
    }
}

/// A driver selects a time with its offset, or else in UTC. A bare date starts in the gateway's zone.
fn read_time(text: &str, kind: Kind, zone: &TimeZone) -> Option<Value> {
    let is_bare_date = kind == Kind::Date && text.len() == "2024-02-29".len();
    match text {
        "infinity" => Some(instant_value(jiff::Timestamp::MAX)),
        "-infinity" => Some(instant_value(jiff::Timestamp::MIN)),
        _ if is_bare_date => Some(DateTime::in_zone(Moment::parse(text)?.instant(zone)?, zone).into()),
        _ => Moment::parse(text)?.instant(&TimeZone::UTC).map(instant_value),
    }
}

fn integer(text: &str) -> Option<Value> {
    text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Big)).ok()
}

fn number(text: &str) -> Option<Number> {
    text.parse().map(Number::Integer).or_else(|_| text.parse().map(Number::Float)).ok()
}

/// By way of its shortest digits, so that 0.1 stays 0.1.
fn widen(float: f32) -> Option<f64> {
    float.is_finite().then(|| ryu::Buffer::new().format_finite(float).parse().ok())?
}

/// A number, if one holds every digit.
fn decimal(text: &str) -> Option<Value> {
    let digits = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    let whole = digits.parse().map(Value::Whole).or_else(|_| digits.parse().map(Value::Big)).ok();
    whole
        .or_else(|| digits.parse().ok().filter(|it: &f64| it.is_finite() && it.to_string() == digits).map(Value::Float))
}

/// Within DECIMAL(65, 30), the widest that MySQL has.
fn is_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_run = |part: &str, most| (1..=most).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
    is_run(whole, 35) && is_run(fraction, 30)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_is_rounded_on_the_way_in() {
        for (kind, text, expected) in [
            (Kind::Decimal, "12.50", json!(12.5)),
            (Kind::Decimal, "100.00", json!(100)),
            (Kind::Decimal, "9007199254740993", json!(9_007_199_254_740_993_u64)),
            (Kind::Decimal, "0.12345678901234567890", json!("0.12345678901234567890")),
            (Kind::Decimal, "NaN", json!("NaN")),
            (Kind::Unsigned, "18446744073709551615", json!(u64::MAX)),
            (Kind::Float32, "0.10000000149011612", json!(0.1)),
            (Kind::Timestamp, "2024-02-29 10:00:00.000001+02", json!("2024-02-29T08:00:00.000001Z")),
            (Kind::Date, "1969-07-20", json!("1969-07-20T00:00:00Z")),
            (Kind::Date, "0000-00-00", json!(null)),
            (Kind::Timestamp, "infinity", json!(jiff::Timestamp::MAX.to_string())),
            (Kind::Float64, "NaN", json!(null)),
        ] {
            let context = ReadContext { limits: &Limits::default(), zone: &TimeZone::UTC };
            assert_eq!(kind.read(text.as_bytes(), &context).unwrap().to_json(), expected, "{text}");
        }
    }

    #[test]
    fn a_probe_that_the_column_cannot_hold_is_not_sent() {
        for (kind, probe, expected) in [
            (Kind::Signed, json!("7"), Some("7")),
            (Kind::Signed, json!(7.0), Some("7")),
            (Kind::Signed, json!(7.5), None),
            (Kind::Signed, json!("7 pumps"), None),
            (Kind::Signed, json!(u64::MAX), None),
            (Kind::Unsigned, json!(-1), None),
            (Kind::Float32, json!(1e300), None),
            (Kind::Float64, json!("inf"), None),
            (Kind::Decimal, json!(1e300), None),
            (Kind::Decimal, json!("-1.50"), Some("-1.50")),
            (Kind::Uuid, json!("pump"), None),
            (Kind::Timestamp, json!(1500), Some("1970-01-01T00:00:01.5Z")),
            (Kind::Timestamp, json!("2023-02-29"), None),
            (Kind::Text, json!(7), Some("7")),
            (Kind::Text, json!([7]), None),
        ] {
            let sent = kind.probe(&Value::from_json(&probe), &TimeZone::UTC).map(|sent| sent.to_json());
            assert_eq!(sent, expected.map(serde_json::Value::from), "{probe}");
        }
    }

    #[test]
    fn a_fraction_is_not_stored_as_an_integer() {
        let store = |value| Kind::Signed.store(&Value::from_json(&value), &TimeZone::UTC);
        assert_eq!([store(json!(22.0)).unwrap(), store(json!(" 22 ")).unwrap()], [Value::Int(22), Value::Int(22)]);
        for fraction in [json!(21.6), json!("21.6"), json!(-0.001)] {
            assert!(store(fraction).unwrap_err().to_string().contains("not a whole number"));
        }
    }

    #[test]
    fn a_day_that_is_read_is_stored_as_the_same_day() {
        for name in ["America/New_York", "Pacific/Auckland"] {
            let zone = &TimeZone::get(name).unwrap();
            let day = Kind::Date.read(b"2024-02-29", &ReadContext { limits: &Limits::default(), zone }).unwrap();
            assert_eq!(Kind::Date.store(&day, zone).unwrap().as_str(), Some("2024-02-29"), "{name}");
        }
    }
}
