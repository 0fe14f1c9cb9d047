//! What is known of the sparkplug type in any build.

use brooklet_connector::PropertyType::{Any, Count, Duration, Flag, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&SPARKPLUG];

pub const SPARKPLUG: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Source, Role::Sink], properties: OF_BOTH },
        PropertyGroup { roles: &[Role::Source, Role::Sink], properties: tls::PROPERTIES },
    ],
    metadata_keys: METADATA_KEYS,
    server_properties: &["server"],
    target_properties: &["group", "node", "device"],
    sample_datasource: "group",
    intrusive_properties: &["clientid", "hostId"],
    ..Descriptor::new("sparkplug", &[Role::Source, Role::Sink], Medium::Network)
};

pub const METADATA_KEYS: &[&str] = &["group", "node", "device", "type", "seq", "historical", "timestamp", "topic"];

const OF_BOTH: &[Property] = &[
    Property::new("server", Text, "The broker's address"),
    Property::new("protocolVersion", Text, "The version of MQTT to speak").with_default("3.1.1"),
    Property::new("clientid", Text, "The client's id, which is otherwise random"),
    Property::new("username", Text, "The name to log in with"),
    Property::new("password", Text, "The password to log in with").secret(),
    Property::new("keepAliveSeconds", Count, "The longest silence on a sound connection").with_default("30"),
    Property::new("alpn", Any, "The protocols to offer in the TLS handshake: a name, or a list"),
    Property::new("tsFieldName", Text, "The column that holds the time of a row's metrics"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("births", Flag, "Give a row for each birth").with_default("true"),
    Property::new("deaths", Flag, "Give a row for each death").with_default("false"),
    Property::new("rebirth", Flag, "Ask a node for its births when they, or a message, were missed")
        .with_default("true"),
    Property::new("rebirthInterval", Duration, "The least time between two such requests to one node")
        .with_default("5s"),
    Property::new("hostId", Text, "Announce this host, so that nodes can have it as their primary one"),
];

const OF_SINK: &[Property] = &[
    Property::new("group", Text, "The node's group"),
    Property::new("node", Text, "The edge node's id"),
    Property::new("device", Text, "The device that a row belongs to, which may be a template"),
    Property::new("primaryHost", Text, "Publish only while the host of this id is online"),
];
