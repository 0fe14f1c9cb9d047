//! What is known of the kafka type in any build.

use brooklet_connector::PropertyType::{Any, Count, Duration, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&KAFKA];

pub const KAFKA: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: tls::PROPERTIES },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    metadata_keys: &["topic", "partition", "offset", "timestamp", "key", "headers"],
    server_properties: &["brokers"],
    target_properties: &["topic"],
    ..Descriptor::new("kafka", &[Role::Source, Role::Sink, Role::Connection], Medium::Network)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("brokers", Text, "The addresses of some brokers, with commas between").with_default("127.0.0.1:9092"),
    Property::new("saslAuthType", Text, "How to log in: none, plain, scram, scram-sha-256 or scram-sha-512")
        .with_default("none"),
    Property::new("saslUserName", Text, "The name to log in with"),
    Property::new("password", Text, "The password to log in with").secret(),
    Property::new("saslPassword", Text, "An older name of `password`").secret(),
    Property::new("tls", Text, "With `default` or `true`, use TLS and trust this machine's authorities"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("groupID", Text, "The consumer group to join"),
    Property::new("partition", Count, "The one partition to read. Without it, all are read"),
    Property::new("startAt", Text, "Where a new reader starts: all or new"),
    Property::new("maxBytes", Count, "How much to fetch at once").with_default("1000000"),
];

const OF_SINK: &[Property] = &[
    Property::new("topic", Text, "The topic, which may be a template"),
    Property::new("key", Text, "The records' key, which may be a template"),
    Property::new("headers", Any, "An object whose values may be templates, or a template that gives such an object"),
    Property::new("requiredACKs", Text, "Who must have a record: -1 for all replicas in sync, 1 for the leader, or 0")
        .with_default("-1"),
    Property::new("batchSize", Count, "The most records in one request").with_default("10000"),
    Property::new("batchBytes", Count, "The most bytes in one request").with_default("1048576"),
    Property::new("lingerInterval", Duration, "The longest that a record may wait for others"),
    Property::new("compression", Text, "How batches are compressed: none, gzip, snappy, lz4 or zstd")
        .with_default("none"),
];
