//! What is known of the simulator type in any build.

use brooklet_connector::PropertyType::{Any, Duration, Flag};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&SIMULATOR];

pub const SIMULATOR: Descriptor = Descriptor {
    property_groups: &[PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE }],
    ..Descriptor::new("simulator", &[Role::Source, Role::Lookup], Medium::Local)
};

const OF_SOURCE: &[Property] = &[
    Property::new("data", Any, "The rows to play"),
    Property::new("interval", Duration, "The time between two rows").with_default("1s"),
    Property::new("loop", Flag, "Start again after the last row").with_default("true"),
];
