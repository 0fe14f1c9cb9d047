//! What is known of the modbus type in any build.

use brooklet_connector::PropertyType::{Any, Count, Duration, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&MODBUS];

pub const MODBUS: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
        PropertyGroup { roles: &[Role::Source, Role::Sink], properties: OF_BOTH },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
    ],
    metadata_keys: &["server", "unit"],
    server_properties: &["server"],
    target_properties: &["unit"],
    // A stale set point is dangerous.
    default_expiry: Some(std::time::Duration::from_secs(10)),
    sample_datasource: "tcp://localhost:502",
    main_properties: &["server", "unit", "points"],
    ..Descriptor::new("modbus", &[Role::Source, Role::Sink], Medium::Network)
};

const OF_BOTH: &[Property] = &[
    Property::new("unit", Count, "The unit's id").with_default("1"),
    Property::new("points", Any, "The list of points, or the path of a CSV file that has them"),
    Property::new("order", Text, "The byte order of the points that name none").with_default("ABCD"),
    Property::new("timeout", Duration, "How long the unit may take to answer").with_default("1s"),
    Property::new("baudRate", Count, "The speed of a serial line").with_default("9600"),
    Property::new("parity", Text, "The parity of a serial line: none, even or odd").with_default("none"),
    Property::new("stopBits", Count, "The stop bits of a serial line: 1 or 2").with_default("1"),
];

const OF_SOURCE: &[Property] = &[Property::new("interval", Duration, "The time between polls").with_default("1s")];

const OF_SINK: &[Property] = &[Property::new("server", Text, "The address: tcp://host:502, or rtu:///dev/ttyUSB0")];
