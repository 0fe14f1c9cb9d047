//! A streaming SQL rule engine for MQTT edge gateways.

mod api;
mod broker;
mod bus;
mod cli;
mod clock;
mod codec;
mod connector;
mod data;
mod embed;
mod engine;
mod expr;
mod operator;
mod plan;
mod settings;
mod sql;
mod store;
mod table;
mod topic;

#[doc(hidden)]
pub use cli::main;
pub use embed::Error;
pub use embed::interval_join;
