//! What is known of the log type in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&LOG];

pub const LOG: Descriptor = Descriptor::new("log", &[Role::Sink], Medium::Local);
