//! The whole gateway in one process, on a virtual clock.

mod access;
mod alerts;
mod alter;
mod apply;
mod backtest;
mod bundles;
mod cases;
mod clock_steps;
mod dictionaries;
mod durable;
mod edits;
mod failed_rows;
mod faults;
mod files;
mod flow;
mod gateway;
mod graphs;
mod health;
mod history;
mod init_files;
mod lifecycle;
mod links;
mod memory;
mod monitoring;
mod mutable;
mod openapi;
mod overview;
mod own_files;
mod past;
mod power;
mod queues;
mod refusals;
mod routes;
mod rule_files;
mod safe_by_default;
#[cfg(feature = "protobuf")]
mod schemas;
#[cfg(feature = "javascript")]
mod scripts;
mod secrets;
mod set_aside;
mod table_rows;
mod text;
mod time_series;
mod transfer;
mod trials;
mod upgrade;
mod variables;
mod views;
mod warm_up;
mod watch;
#[cfg(feature = "http")]
mod web;
mod why;
mod zones;
