//! The properties of queue streams and sinks.

use std::time::Duration;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::settings::{Props, SettingError};
use serde_json::Value as Json;

const MAX_NAME_LENGTH: usize = 255;
const MIN_RETENTION_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Without it, `limits.queue_bytes` applies.
    pub bytes: Option<u64>,
    pub millis: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Offset(u64),
    /// The first row that was written then or later.
    Time(Timestamp),
}

/// What a stream says of its queue.
#[derive(Clone, Debug)]
pub struct Reading {
    pub queue: Text,
    /// For a rule that has no position yet.
    pub start: Start,
    pub retention: Retention,
}

impl Retention {
    /// For a queue with several streams: of each limit that either sets, the greater.
    pub fn widest(self, other: Self) -> Self {
        Self { bytes: self.bytes.max(other.bytes), millis: self.millis.max(other.millis) }
    }
}

impl Start {
    /// From the properties that have these names.
    pub fn read(props: &mut Props, offset: &'static str, time: &'static str) -> Result<Option<Self>, SettingError> {
        let (value, name, start, expected) = match (props.take::<Json>(offset)?, props.take::<Json>(time)?) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(SettingError::about(offset, format!("`{offset}` and `{time}` exclude each other")));
            }
            (Some(value), None) => {
                let start = Self::of_offset(&plain(&value));
                (value, offset, start, r#"a whole number, "earliest" or "latest""#)
            }
            (None, Some(value)) => {
                let start = Self::of_time(&plain(&value));
                (value, time, start, r#"epoch milliseconds, or a time such as "2030-01-31T08:00:00Z""#)
            }
        };
        start.map(Some).ok_or_else(|| SettingError::about(name, format!("`{name}` must be {expected}, not {value}")))
    }

    fn of_offset(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            number => number.parse().ok().map(Self::Offset),
        }
    }

    fn of_time(text: &str) -> Option<Self> {
        let written = || text.parse().ok().map(jiff::Timestamp::as_millisecond);
        text.parse().ok().or_else(written).map(Self::Time)
    }
}

fn plain(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Reading {
    pub fn new(datasource: &str, props: &mut Props) -> Result<Self, SettingError> {
        let bytes = props.take("retentionBytes")?;
        if bytes.is_some_and(|bytes| bytes < MIN_RETENTION_BYTES) {
            return Err(SettingError::about(
                "retentionBytes",
                format!("`retentionBytes` must be at least {MIN_RETENTION_BYTES}"),
            ));
        }
        let millis = props.take::<Duration>("retentionTime")?.map(|age| age.as_millis() as Timestamp);
        if millis.is_some_and(|millis| millis < 1000) {
            return Err(SettingError::about(
                "retentionTime",
                "`retentionTime` must be at least 1 s; leave it out for no limit",
            ));
        }
        Ok(Self {
            queue: checked_name(datasource)?,
            start: Start::read(props, "startOffset", "startTime")?.unwrap_or(Start::Earliest),
            retention: Retention { bytes, millis },
        })
    }
}

/// The queue that a sink writes to.
pub fn sink_name(props: &mut Props) -> Result<Text, SettingError> {
    for name in ["retentionBytes", "retentionTime"] {
        props.refuse(name, "set it on a stream that reads the queue")?;
    }
    for name in ["enableCache", "memoryCacheThreshold", "maxDiskCache", "resendInterval", "cleanCacheAtStop"] {
        props.disregard(name, "rows go straight into the queue");
    }
    checked_name(&props.require::<String>("queue")?)
}

fn checked_name(name: &str) -> Result<Text, SettingError> {
    if name.is_empty() || name.len() > MAX_NAME_LENGTH {
        return Err(SettingError::new(format!("a queue's name must have 1 to {MAX_NAME_LENGTH} bytes")));
    }
    if name.contains("{{") {
        return Err(SettingError::new("a queue's name cannot be a template; use one rule for each queue"));
    }
    Ok(name.into())
}
