//! What is known of the simulator type in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&SIMULATOR];

pub const SIMULATOR: Descriptor = Descriptor::new("simulator", &[Role::Source, Role::Lookup], Medium::Local);
