//! What is known of the nop type in any build.

use brooklet_connector::PropertyType::Flag;
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&NOP];

pub const NOP: Descriptor = Descriptor {
    property_groups: &[PropertyGroup { roles: &[Role::Sink], properties: OF_SINK }],
    ..Descriptor::new("nop", &[Role::Sink], Medium::Local)
};

const OF_SINK: &[Property] = &[Property::new("log", Flag, "Log each message too").with_default("false")];
