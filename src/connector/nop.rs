//! A sink that counts its messages as delivered and discards them.

use brooklet_core::settings::{Props, SettingError};

use super::Sink;
use super::log::Log;

pub fn sink(rule_id: &str, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
    Ok(Box::new(Log { rule_id: props.take_or("log", false)?.then(|| rule_id.into()) }))
}
