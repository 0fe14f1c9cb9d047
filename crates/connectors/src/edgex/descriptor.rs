//! What is known of the edgex type in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::PropertyType::{Count, Flag, Object, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&EDGEX];

pub const EDGEX: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source, Role::Sink], properties: OF_MESSAGES },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    metadata_keys: &["id", "deviceName", "profileName", "sourceName", "origin", "tags", "correlationid"],
    target_kind: TargetKind::Topic,
    server_properties: &["type", "host", "server", "port"],
    target_properties: &["topic", "topicPrefix"],
    sample_datasource: "",
    main_properties: &["type", "server", "port", "topic"],
    ..Descriptor::new("edgex", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("type", Text, "What carries the bus: mqtt, nats-core or nats-jetstream").with_default("mqtt"),
    Property::new("protocol", Text, "The scheme of the bus's address").with_default("tcp"),
    Property::new("server", Text, "The bus's host").with_default("localhost"),
    Property::new("host", Text, "Another name for `server`, which wins over it"),
    Property::new("port", Count, "The bus's port: by default 1883 for MQTT, and 4222 for NATS"),
    Property::new("optional", Object, "The login, certificates and other options of EdgeX's client"),
];

const OF_MESSAGES: &[Property] = &[
    Property::new("topic", Text, "The topic: by default edgex/rules-events to read, and application to write"),
    Property::new("messageType", Text, "Whether a message is an event, or a request that holds one")
        .with_default("event"),
];

const OF_SINK: &[Property] = &[
    Property::new("topicPrefix", Text, "The start of a topic that goes on with the profile, device and source"),
    Property::new("contentType", Text, "How an event is encoded: application/json or application/cbor")
        .with_default("application/json"),
    Property::new("deviceName", Text, "The events' device").with_default("ekuiper"),
    Property::new("profileName", Text, "The events' profile").with_default("ekuiperProfile"),
    Property::new("sourceName", Text, "The events' source, which is otherwise the rule's id"),
    Property::new("metadata", Text, "A column that holds metadata, as `meta(*)` gives it"),
    Property::new("base64Payload", Flag, "Put the event into its envelope as base64, which EdgeX before 4 needs"),
];
