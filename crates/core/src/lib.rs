//! What every other crate of Brooklet builds on: values and rows, settings, diagnostics, secrets, topics and time.
//!
//! Invariant: it depends on no other crate of Brooklet.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod arrivals;
pub mod backoff;
pub mod clock;
pub mod compact;
pub mod data;
pub mod diagnostic;
pub mod memory;
pub mod secrets;
pub mod settings;
pub mod tasks;
pub mod topic;
