//! The built program, run as a user runs it.

mod client;
mod dictionaries;
mod kills;
mod library;
mod mosquitto;
mod pipeline;
mod publisher;
mod serve;
mod server;
mod servers;
