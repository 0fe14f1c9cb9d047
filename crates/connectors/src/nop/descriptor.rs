//! What is known of the nop type in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&NOP];

pub const NOP: Descriptor = Descriptor::new("nop", &[Role::Sink], Medium::Local);
