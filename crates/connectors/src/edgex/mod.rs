//! EdgeX Foundry's message bus: its events as rows, and results as its events.
//!
//! Invariant: the mqtt and nats connectors carry every message, so their guarantees hold here too. This folder only
//! translates properties and payloads.

mod bus;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod event;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod reader;
mod reading;
mod sink;
#[cfg(test)]
mod tests;

use brooklet_core::data::{Row, ShapeCache, Value};
use brooklet_core::settings::{Props, SettingError};

pub(crate) use self::connector::register;

/// On NATS the payload travels bare, and this header takes the place of the envelope's member.
const CORRELATION_HEADER: &str = "X-Correlation-ID";

/// What an envelope's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MessageType {
    /// An event, as application services send it.
    Event,
    /// A request to add an event, as device services send it.
    Request,
}

impl MessageType {
    fn take(props: &mut Props) -> Result<Self, SettingError> {
        let choices = [("event", Self::Event), ("request", Self::Request)];
        Ok(props.take_choice("messageType", &choices)?.unwrap_or(Self::Event))
    }
}

/// A member of an object that is not null. As in Go, its name may be in any case.
fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Object(row) = object else { return None };
    let in_any_case = || row.view().iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    row.get(name).or_else(in_any_case).filter(|value| !value.is_null())
}

/// The same, where it is text that is not empty.
fn text_member<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    member(object, name)?.as_str().filter(|text| !text.is_empty())
}

/// A row of `members`, whose names must differ.
fn row_of(shapes: &mut ShapeCache, members: Vec<(&str, Value)>) -> Row {
    let shape = shapes.get(members.iter().map(|(name, _)| *name)).clone();
    Row::new(shape, Vec::from_iter(members.into_iter().map(|(_, value)| value)))
}
