//! A streaming SQL rule engine for MQTT edge gateways.
//!
//! Besides the `brooklet` server, it can be embedded in a program in two ways:
//!
//! - A [`Query`] is one `SELECT` that runs as rows are pushed. It is synchronous, and needs no runtime.
//! - An [`Engine`] runs streams, tables and rules on the program's tokio runtime, in memory or on a data
//!   folder. Its rules can call functions written in Rust.
//!
//! The join of two streams by time can also be used by itself: see [`interval_join`].
//!
//! A row goes in as anything that serializes as a JSON object, and comes out as a [`Row`].

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]
#![warn(missing_docs)]
// Much of the engine is called only by REST or by one connector. The linker drops it, and the full build finds what is
// truly dead.
#![cfg_attr(
    not(all(feature = "server", feature = "http", feature = "databases", feature = "redis", feature = "nats")),
    allow(dead_code, unused_imports)
)]

#[cfg(feature = "server")]
mod api;
mod backtest;
mod cli;
mod documents;
mod ekuiper;
mod embed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json_habits;
mod offline;
mod overview;
mod rule_files;
mod rule_schema;
mod table_rows;
mod transfer;
mod watch;
mod why;

#[doc(hidden)]
pub use cli::main;
pub use embed::{
    BoxError, Engine, EngineBuilder, Error, Lookup, Message, Output, Query, QueryBuilder, Row, Subscription, Table,
    interval_join,
};
