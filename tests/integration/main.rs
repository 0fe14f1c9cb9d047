//! The built program, run as a user runs it.

mod client;
mod dictionaries;
mod library;
mod mosquitto;
mod pipeline;
mod serve;
mod server;
mod servers;
