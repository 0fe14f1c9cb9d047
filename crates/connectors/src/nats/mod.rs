//! NATS: core subjects, JetStream, and key-value buckets as shared tables.
//!
//! Invariant: a connection that has failed is dropped and made anew, never resumed. So nothing that
//! was buffered for it is sent late, and each reader starts again from a place that it knows.

mod admin;
mod bucket;
mod choice;
mod connection;
mod connector;
mod consumer;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod error;
mod publishing;
mod reading;
mod sink;
mod stream;
mod subject;
mod subscription;

use std::time::Duration;

use brooklet_core::backoff::Backoff;
use brooklet_core::settings::{Props, SettingError};

pub(crate) use self::choice::StreamChoice;
pub(crate) use self::connector::register;
#[cfg(feature = "edgex")]
pub(crate) use self::{choice::NewStream, connector::source, reading::Metadata, sink::sink};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

/// `None` stands for core NATS.
fn take_stream(props: &mut Props) -> Result<Option<StreamChoice>, SettingError> {
    let stream = take_name(props, "stream")?;
    if stream.is_none() {
        props.take_unhonoured("domain", "only JetStream has domains; name its stream in `stream`");
    }
    Ok(stream.map(StreamChoice::Named))
}

fn take_name(props: &mut Props, property: &'static str) -> Result<Option<String>, SettingError> {
    props.take::<String>(property)?.map(|name| check_name(&format!("`{property}`"), name)).transpose()
}

/// A name goes into the subjects of JetStream's interface, so it must be one plain token.
fn check_name(what: &str, name: String) -> Result<String, SettingError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_plain && (1..=128).contains(&name.len()) {
        return Ok(name);
    }
    Err(SettingError::new(format!("{what} cannot be {name:?}; use up to 128 ASCII letters, digits, `_` and `-`")))
}
