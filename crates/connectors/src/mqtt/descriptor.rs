//! What is known of the mqtt type in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::PropertyType::{Any, Count, Flag, Object, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&MQTT];

pub const MQTT: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: tls::PROPERTIES },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    metadata_keys: &["topic", "qos", "messageId", "properties", "retain"],
    target_kind: TargetKind::Topic,
    intrusive_properties: &[
        "clientid",
        "enableClientSession",
        "sessionExpiryIntervalSeconds",
        "willTopic",
        "willPayload",
        "willQos",
        "willRetained",
    ],
    server_properties: &["server"],
    target_properties: &["topic"],
    ..Descriptor::new("mqtt", &[Role::Source, Role::Sink, Role::Connection], Medium::Broker)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("server", Text, "The broker's address. Without one, the gateway's own broker"),
    Property::new("protocolVersion", Text, "The version of MQTT to speak").with_default("3.1.1"),
    Property::new("clientid", Text, "The client's id, which is otherwise random"),
    Property::new("username", Text, "The name to log in with"),
    Property::new("password", Text, "The password to log in with").secret(),
    Property::new("enableClientSession", Flag, "Have the broker keep the session while the client is away")
        .with_default("false"),
    Property::new("sessionExpiryIntervalSeconds", Count, "How long a version 5 broker keeps the session"),
    Property::new("keepAliveSeconds", Count, "The longest silence on a sound connection").with_default("30"),
    Property::new("alpn", Any, "The protocols to offer in the TLS handshake: a name, or a list"),
    Property::new("willTopic", Text, "The topic of the message that the broker publishes if the connection is lost"),
    Property::new("willPayload", Any, "That message: text, or JSON"),
    Property::new("willQos", Count, "The QoS of that message").with_default("1"),
    Property::new("willRetained", Flag, "Have the broker retain that message").with_default("false"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("qos", Count, "The QoS of the subscription").with_default("1"),
    Property::new("eofMessage", Text, "A payload, in base64, that ends the stream"),
];

const OF_SINK: &[Property] = &[
    Property::new("topic", Text, "The topic, which may be a template"),
    Property::new(
        "qos",
        Count,
        "The QoS of each message: by default 1 to an outside broker, and 0 to the built-in one",
    ),
    Property::new("maxInflight", Count, "The most messages that may be unacknowledged"),
    Property::new("retained", Flag, "Have the broker retain each message").with_default("false"),
    Property::new("properties", Object, "User properties, whose values may be templates"),
];
