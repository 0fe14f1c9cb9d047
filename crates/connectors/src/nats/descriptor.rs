//! What is known of the nats type in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&NATS];

pub const NATS: Descriptor = Descriptor {
    metadata_keys: &["subject", "topic", "offset", "timestamp"],
    has_positions: true,
    ..Descriptor::new("nats", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};
