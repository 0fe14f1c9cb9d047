//! Outside systems, all of one shape: properties, then a checked [`Source`] or [`Sink`], then an
//! open one. Checking touches nothing, so a rule can be validated without connecting.

mod bucket;
mod connectivity;
#[cfg(feature = "databases")]
mod database;
mod document;
pub mod file;
#[cfg(any(feature = "http", feature = "server"))]
mod headers;
#[cfg(feature = "http")]
pub mod http;
mod input_log;
pub mod log;
pub mod mqtt;
#[cfg(feature = "nats")]
pub mod nats;
pub mod nop;
mod offset;
mod polling;
pub mod queue;
#[cfg(feature = "redis")]
mod redis;
pub mod remote;
mod rows;
pub mod simulator;
mod sink;
mod source;
mod tls;
#[cfg_attr(not(feature = "server"), path = "web/absent.rs")]
pub mod web;

pub use bucket::{Bucket, LocalCopy};
pub use connectivity::{Connectivity, ConnectivityState, ConnectivityStatus};
pub use rows::{Action, row_in};
pub use sink::{Addressing, DeliveryProgress, Participant, Sink, Transport};
pub use source::{Capabilities, OpenSource, Outlet, Source, SourceOffset};
pub use tls::Tls;

pub use brooklet_table::BoxFuture;

/// What a connector that renders templates of its own takes from its engine.
#[derive(Clone, Copy)]
pub struct ConnectorContext<'a> {
    pub limits: &'a brooklet_core::settings::Limits,
    pub zone: &'a jiff::tz::TimeZone,
    pub clock: brooklet_core::clock::Clock,
}

/// Calls a constructor that exists only with a cargo feature.
macro_rules! with_feature {
    ($feature:literal, $kind:expr, $call:expr) => {{
        #[cfg(feature = $feature)]
        let built = $call;
        #[cfg(not(feature = $feature))]
        let built = Err(brooklet_core::settings::SettingError::unsupported($kind, $feature));
        built
    }};
}
pub(crate) use with_feature;
