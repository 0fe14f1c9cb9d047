//! The client for outside brokers.
//!
//! It takes its packet codecs from rumqttc, but not the event loop, which cannot stop reading while
//! it goes on pinging, pass over a packet that is too large, or write many messages at once.
//!
//! Invariant: one task owns each connection and never waits for a stream or a sink, so pings and
//! acknowledgements flow whatever the rules are doing. `inbound`, `outbound` and `subscriptions`
//! are state machines that it drives, and they do no I/O.

#[cfg(feature = "sparkplug")]
mod client;
mod connection;
mod durable;
mod error;
mod inbound;
mod outbound;
mod owed;
mod pending_acks;
mod pool;
mod recent;
mod sessions;
mod sink;
mod socket;
mod source;
mod stream;
mod subscriptions;
mod unclaimed;
#[cfg(feature = "server")]
mod websocket;
mod wire;

pub use connection::random_client_id;
pub use pool::Pool;
pub use sessions::Sessions;
pub use sink::OutsideSink;
pub use source::OutsideSource;
#[cfg(feature = "sparkplug")]
pub use {client::OutsideClient, error::LinkError};
