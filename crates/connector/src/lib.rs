//! What the engine and the connectors agree on: the traits, the [`Registry`], and the kit that connectors are built from.
//!
//! Every outside system has one shape: properties, then a checked [`Source`] or [`Sink`], then an open one. Checking
//! touches nothing, so a rule can be validated without connecting.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod broker;
mod bucket;
mod connectivity;
mod connector;
mod context;
#[cfg(feature = "testing")]
pub mod contract;
pub mod delivery;
mod descriptor;
pub mod dial;
pub mod file;
pub mod input_log;
pub mod lookup;
pub mod offset;
pub mod polling;
mod property;
pub mod pushed;
pub mod queue;
pub mod reconnect;
mod registry;
pub mod rows;
mod sharing;
mod sink;
mod source;
pub mod tls;
pub mod unsupported;

pub use broker::{BrokerAccess, BrokerStatistics};
pub use brooklet_table::BoxFuture;
pub use bucket::{Bucket, BucketDefinition, BucketError, LocalCopy};
pub use connectivity::{Connectivity, ConnectivityState, ConnectivityStatus};
pub use connector::{Connector, Probe};
pub use context::{ConnectorContext, SinkContext, SourceContext, StreamDefinition};
pub use descriptor::{Descriptor, Medium, Role};
pub use property::{Property, PropertyGroup, PropertyType};
pub use registry::{MEMORY, QUEUE, Registry};
pub use rows::{Action, row_in};
pub use sharing::{Sharing, SharingKey};
pub use sink::{
    Addressing, DeliveryError, DeliveryErrorKind, DeliveryProgress, Participant, Rejection, Sink, Transport,
};
pub use source::{Capabilities, OpenSource, Outlet, Source, SourceError, SourceOffset, Takeover};
pub use tls::Tls;
