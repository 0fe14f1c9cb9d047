//! The `[history]` section of the configuration.

use std::time::Duration;

use brooklet_core::settings::{SettingError, parse_duration};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A smaller quota could not hold one block.
const MIN_MAX_BYTES: u64 = 1 << 20;

/// How much history an engine keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    /// Whether a stream has a history without asking for one with `HISTORY`.
    pub enabled: bool,
    #[serde(deserialize_with = "retention")]
    pub retention: Duration,
    /// `None` is a tenth of the disk, and at most 1 GiB.
    pub max_bytes: Option<u64>,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { enabled: true, retention: Duration::from_secs(7 * 24 * 3600), max_bytes: None }
    }
}

impl HistorySettings {
    /// Refuses settings under which nothing could be kept.
    pub fn check(&self) -> Result<(), SettingError> {
        const TURN_OFF: &str = "to keep no history, set `history.enabled` to false";
        if self.retention.is_zero() {
            return Err(SettingError::new(format!("`history.retention` must be longer than 0; {TURN_OFF}")));
        }
        if self.max_bytes.is_some_and(|bytes| bytes < MIN_MAX_BYTES) {
            let problem = format!("`history.max_bytes` must be at least {MIN_MAX_BYTES}");
            return Err(SettingError::new(format!("{problem}; {TURN_OFF}")));
        }
        Ok(())
    }
}

fn retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    let parsed = written.as_str().and_then(parse_duration).and_then(|it| Duration::try_from(it).ok());
    parsed.ok_or_else(|| D::Error::custom(format!("expected a duration such as \"7d\" or \"12h\", not {written}")))
}
