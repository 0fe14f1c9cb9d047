//! Sparkplug B over MQTT: a stream that is a host application, and a sink that is an edge node.
//!
//! Invariant: a stream's rows are logged with their metrics' names, so neither a replay nor the history needs a birth.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod edge;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
mod payload;
mod state;
#[cfg(test)]
mod tests;
mod topic;

use std::time::Duration;

use brooklet_core::backoff::Backoff;

pub(crate) use self::connector::register;

/// The metric by which a host asks a node for its births.
const REBIRTH: &str = "Node Control/Rebirth";
/// The metric that ties a node's death to the birth of the same connection.
const BD_SEQ: &str = "bdSeq";
/// A longer name is no metric's. It would be copied for each use of its alias.
const MAX_NAME_BYTES: usize = 1024;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
