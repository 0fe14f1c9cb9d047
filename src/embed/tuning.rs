//! The settings that a query and an engine share. They are checked when either is built.

use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;

use super::{Error, Row};

#[derive(Debug, Default)]
pub(super) struct Tuning {
    pub zone: Option<String>,
    /// By their names in a server's `[limits]`, so that a new limit needs no new method.
    pub limits: Row,
}

impl Tuning {
    pub fn resolve(self) -> Result<(TimeZone, Limits), Error> {
        let zone = self.zone.map_or(Ok(TimeZone::UTC), |name| {
            let unknown = |_| Error::new(format_args!("the time zone {name:?} is unknown; use one like Europe/Oslo"));
            TimeZone::get(&name).map_err(unknown)
        })?;
        let limits: Limits = serde_json::from_value(self.limits.into())
            .map_err(|error| Error::new(format_args!("a limit cannot be set: {error}")))?;
        limits.check().map_err(Error::new)?;
        Ok((zone, limits))
    }
}
