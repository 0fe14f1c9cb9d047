//! What is known of the httppull and rest types in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&PULL, &REST];

pub const PULL: Descriptor = Descriptor {
    dictionary_kinds: &[&["HTTP"], &["TIMEPLUS", "BROOKLET"]],
    sample_datasource: "/",
    depends_on_zone: true,
    ..Descriptor::new("httppull", &[Role::Source, Role::Lookup, Role::Connection], Medium::Network)
};

pub const REST: Descriptor = Descriptor {
    target_kind: TargetKind::Url,
    ..Descriptor::new("rest", &[Role::Sink, Role::Connection], Medium::Network)
};
