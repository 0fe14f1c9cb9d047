//! Modbus TCP and RTU: a stream that polls a unit's points, and a sink that writes them.
//!
//! Invariant: a reply is only ever taken for the request that it answers, so no value goes to the wrong point.

mod address;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod error;
mod line;
mod map;
mod point;
mod poll;
mod rtu;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod vocabulary;

pub(crate) use self::connector::register;
