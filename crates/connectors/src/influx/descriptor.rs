//! What is known of the influx and influx2 types in any build.

use brooklet_connector::PropertyType::{Count, Duration, Flag, Object, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role, tls};

pub const ALL: &[&Descriptor] = &[&INFLUX, &INFLUX2];

pub const INFLUX: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink], properties: OF_BOTH },
        PropertyGroup { roles: &[Role::Sink], properties: OF_VERSION_1 },
        PropertyGroup { roles: &[Role::Sink], properties: tls::PROPERTIES },
    ],
    server_properties: &["addr"],
    target_properties: &["database", "measurement"],
    ..Descriptor::new("influx", &[Role::Sink], Medium::Network)
};

pub const INFLUX2: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink], properties: OF_BOTH },
        PropertyGroup { roles: &[Role::Sink], properties: OF_VERSION_2 },
        PropertyGroup { roles: &[Role::Sink], properties: tls::PROPERTIES },
    ],
    server_properties: &["addr"],
    target_properties: &["org", "bucket", "measurement"],
    main_properties: &["addr", "org", "bucket", "token", "measurement"],
    ..Descriptor::new("influx2", &[Role::Sink], Medium::Network)
};

const OF_BOTH: &[Property] = &[
    Property::new("addr", Text, "The server's URL"),
    Property::new("measurement", Text, "The measurement of every point"),
    Property::new("tags", Object, "Each tag's name and value, which may be a template"),
    Property::new("tsFieldName", Text, "The column that holds a point's time"),
    Property::new("precision", Text, "The unit of a point's time: s, ms, us or ns"),
    Property::new("batchSize", Count, "The most points in one request").with_default("5000"),
    Property::new("timeout", Duration, "How long a whole request may take").with_default("20s"),
];

const OF_VERSION_1: &[Property] = &[
    Property::new("database", Text, "The database, which must exist"),
    Property::new("username", Text, "The user to log in as"),
    Property::new("password", Text, "That user's password").secret(),
];

const OF_VERSION_2: &[Property] = &[
    Property::new("org", Text, "The organization that owns the bucket"),
    Property::new("bucket", Text, "The bucket, which must exist"),
    Property::new("token", Text, "An API token that may write to the bucket").secret(),
    Property::new("useLineProtocol", Flag, "Write integers as floats too").with_default("false"),
];
