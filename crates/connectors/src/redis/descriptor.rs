//! What is known of the redis, redisSub and redisPub types in any build.

use brooklet_connector::PropertyType::{Any, Count, Text, TextList};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&KEYS, &SUBSCRIBER, &PUBLISHER];

pub const KEYS: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Sink], properties: OF_KEYS },
    ],
    dictionary_kinds: &[&["REDIS"]],
    server_properties: &["addr", "address", "db"],
    target_properties: &["key"],
    main_properties: &["addr", "key", "field"],
    ..Descriptor::new("redis", &[Role::Sink, Role::Lookup, Role::Connection], Medium::Database)
};

pub const SUBSCRIBER: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source], properties: OF_SUBSCRIBER },
    ],
    metadata_keys: &["channel"],
    ..Descriptor::new("redisSub", &[Role::Source, Role::Connection], Medium::Network)
};

pub const PUBLISHER: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Sink], properties: OF_PUBLISHER },
    ],
    server_properties: &["addr", "address", "db"],
    target_properties: &["channel"],
    main_properties: &["addr", "channel"],
    ..Descriptor::new("redisPub", &[Role::Sink, Role::Connection], Medium::Network)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("addr", Text, "The server's host and port").with_default("127.0.0.1:6379"),
    Property::new("address", Text, "Another name for `addr`").with_default("127.0.0.1:6379"),
    Property::new("username", Text, "The name to log in with"),
    Property::new("password", Text, "The password to log in with").secret(),
    Property::new("db", Count, "The database's number").with_default("0"),
];

const OF_KEYS: &[Property] = &[
    Property::new("key", Text, "The key, which may be a template"),
    Property::new("field", Text, "The column that holds the key"),
    Property::new("keyType", Text, "With multiple, each column is a key").with_default("single"),
    Property::new("dataType", Text, "string or list").with_default("string"),
    Property::new("expiration", Any, "How long a string is kept"),
    Property::new("rowkindField", Text, "The column that says whether to write or to delete"),
];

const OF_SUBSCRIBER: &[Property] = &[Property::new("channels", TextList, "The patterns of the channels to read")];

const OF_PUBLISHER: &[Property] = &[Property::new("channel", Text, "The channel, which may be a template")];
