//! What the tests of the modbus connector share.

pub mod device;
mod maps;
mod reading;
mod writing;

use std::path::Path;

use brooklet_connector::ConnectorContext;
use brooklet_connector::file::FileRoots;
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Limits, Props, SettingError};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::map::RegisterMap;
use super::point::Point;

fn props(members: Json) -> Props {
    Props::new(members.as_object().unwrap())
}

/// `folder` is the data folder.
fn with_engine<T>(folder: &Path, make: impl FnOnce(ConnectorContext<'_>) -> T) -> T {
    make(ConnectorContext {
        limits: &Limits::default(),
        zone: &TimeZone::UTC,
        clock: Clock::Wall,
        roots: &FileRoots::new(folder, []),
        assignment: Default::default(),
    })
}

fn points(listed: Json) -> Result<Vec<Point>, SettingError> {
    let taken = with_engine(Path::new("."), |engine| RegisterMap::take(&mut props(json!({"points": listed})), engine));
    taken.map(|map| map.points)
}
