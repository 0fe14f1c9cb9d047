//! The whole gateway in one process, on a virtual clock and without a socket.

mod cases;
mod dictionaries;
mod durable;
mod flow;
mod gateway;
mod lifecycle;
mod links;
mod mutable;
mod queues;
mod routes;
mod rule_files;
