//! The built program, run as a user runs it.

mod client;
mod library;
mod mosquitto;
mod pipeline;
mod serve;
mod server;
