//! The built program, run as a user runs it.

mod backup;
mod browser;
mod client;
mod console;
mod dictionaries;
mod fixture;
mod kills;
mod kuiper;
mod library;
mod mosquitto;
mod nats;
mod offline;
mod pipeline;
mod publisher;
mod push;
mod queues;
mod readme;
mod remote;
mod security;
mod serve;
mod server;
mod servers;
mod stores;
mod switching;
mod transfer;
mod why;
