//! The influx and influx2 sinks, which write each row as a point of InfluxDB's line protocol.
//!
//! Invariant: a row that is sent again gives the same point, which the server stores over the first.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod server;
mod sink;
#[cfg(test)]
mod tests;

pub(crate) use self::connector::register;
