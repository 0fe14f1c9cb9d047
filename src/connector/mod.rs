//! Outside systems, all of one shape: properties, then a checked [`Source`] or [`Sink`], then an
//! open one. Checking touches nothing, so a rule can be validated without connecting.

pub mod file;
mod link;
pub mod log;
pub mod mqtt;
pub mod nop;
mod polling;
pub mod simulator;
mod sink;
mod source;
mod tls;

use std::pin::Pin;

pub use link::{Link, LinkState, LinkStatus};
pub use sink::{Addressing, Receipt, Sink, Transport};
pub use source::{Bookmark, OpenSource, Outlet, Source};

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
