//! Outside systems, all of one shape: properties, then a checked [`Source`] or [`Sink`], then an
//! open one. Checking touches nothing, so a rule can be validated without connecting.

#[cfg(feature = "databases")]
mod database;
mod document;
pub mod file;
#[cfg(feature = "http")]
mod http;
mod link;
pub mod log;
pub mod mqtt;
pub mod nop;
mod polling;
pub mod queue;
#[cfg(feature = "redis")]
mod redis;
pub mod remote;
pub mod simulator;
mod sink;
mod source;
mod tls;

pub use link::{Link, LinkState};
pub use sink::{Addressing, Participant, Receipt, Sink, Transport};
pub use source::{Bookmark, OpenSource, Outlet, Source};
pub use tls::Tls;

pub use crate::table::BoxFuture;
