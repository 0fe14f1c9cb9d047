//! The built program, run as a user runs it.

mod backup;
mod client;
mod dictionaries;
mod fixture;
mod kills;
mod library;
mod mosquitto;
mod pipeline;
mod publisher;
mod queues;
mod serve;
mod server;
mod servers;
