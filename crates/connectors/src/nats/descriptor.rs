//! What is known of the nats type in any build.

use brooklet_connector::PropertyType::{Duration, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&NATS];

pub const NATS: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: tls::PROPERTIES },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    metadata_keys: &["subject", "topic", "offset", "timestamp"],
    has_positions: true,
    server_properties: &["server"],
    target_properties: &["topic", "subject", "stream", "table"],
    main_properties: &["server", "subject", "stream"],
    ..Descriptor::new("nats", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("server", Text, "The servers' addresses, with commas between").with_default("nats://127.0.0.1:4222"),
    Property::new("username", Text, "The name to log in with"),
    Property::new("password", Text, "The password to log in with").secret(),
    Property::new("token", Text, "A token to log in with").secret(),
    Property::new("credentialsPath", Text, "A file of credentials to log in with"),
    Property::new("stream", Text, "A JetStream stream. Without it, core NATS is used"),
    Property::new("domain", Text, "JetStream's domain"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("startAt", Text, "Where a new reader starts in a stream: all or new").with_default("all"),
    Property::new("group", Text, "Nodes that name the same group share the messages"),
    Property::new("ackWait", Duration, "When a group's unacknowledged message goes to another node")
        .with_default("30s"),
];

const OF_SINK: &[Property] = &[
    Property::new("subject", Text, "The subject, which may be a template"),
    Property::new("topic", Text, "The subject, written as an MQTT topic"),
    Property::new("messageId", Text, "A template for each message's id"),
    Property::new("table", Text, "A shared table to write, in place of a subject"),
    Property::new("rowkindField", Text, "The column that says what to do with a row of that table"),
];
