//! What is known of the httppush and websocket types in any build.

use brooklet_connector::PropertyType::{Any, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&PUSH, &SOCKET];

pub const PUSH: Descriptor = Descriptor {
    property_groups: &[PropertyGroup { roles: &[Role::Source, Role::Connection], properties: OF_PUSH }],
    sample_datasource: "/",
    ..Descriptor::new("httppush", &[Role::Source, Role::Connection], Medium::Network)
};

pub const SOCKET: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_SOCKET },
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: tls::PROPERTIES },
    ],
    sample_datasource: "/",
    server_properties: &["addr"],
    target_properties: &["path"],
    ..Descriptor::new("websocket", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};

const OF_PUSH: &[Property] = &[Property::new("method", Text, "POST or PUT").with_default("POST")];

const OF_SOCKET: &[Property] = &[
    Property::new("path", Text, "The path to serve or to ask for"),
    Property::new("addr", Text, "The server's host and port. Without it, Brooklet is the server"),
    Property::new("scheme", Text, "ws or wss").with_default("ws"),
    Property::new("requestHeader", Any, "Headers for the handshake"),
];
