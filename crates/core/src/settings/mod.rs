//! What users configure, in the forms that every layer reads: limits, and property maps.

mod duration;
mod limits;
mod log;
mod props;
mod review;
mod url_part;

pub use duration::parse_duration;
pub use limits::Limits;
pub use log::{LogControl, level_name};
pub use props::{FromProp, Props, SettingError, choose, intended_name};
pub use review::{Refusal, Review, Subject};
pub use url_part::UrlPart;

/// Empty, or `Local`, is the system's.
pub fn time_zone(name: &str) -> Result<jiff::tz::TimeZone, SettingError> {
    use jiff::tz::TimeZone;
    if name.is_empty() || name.eq_ignore_ascii_case("local") {
        return Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC));
    }
    TimeZone::get(name).map_err(|_| {
        SettingError::about("timezone", format!("`timezone` {name:?} is unknown; use a name such as Europe/Oslo"))
    })
}

/// What `props` in SQL and `prop` in a template read. No other variable of the environment is open to rules.
pub fn process_property(name: &str, now: crate::data::Timestamp) -> Option<String> {
    match name {
        "et" => Some(now.to_string()),
        "snowflake" => {
            // The milliseconds since that scheme's epoch in 2010, above 22 bits that tell ids of one instant apart.
            const EPOCH: i64 = 1_288_834_974_657;
            let millis = now.saturating_sub(EPOCH).clamp(0, i64::MAX >> 22);
            Some(((millis << 22) | fastrand::i64(0..1 << 22)).to_string())
        }
        _ => std::env::var(format!("KUIPER_PROPS_{}", name.to_uppercase())).ok(),
    }
}
