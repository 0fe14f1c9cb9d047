//! What is known of the httppush and websocket types in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&PUSH, &SOCKET];

pub const PUSH: Descriptor = Descriptor {
    sample_datasource: "/",
    ..Descriptor::new("httppush", &[Role::Source, Role::Connection], Medium::Network)
};

pub const SOCKET: Descriptor = Descriptor {
    sample_datasource: "/",
    ..Descriptor::new("websocket", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};
