//! What is known of the sql type in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&SQL];

pub const SQL: Descriptor = Descriptor {
    dictionary_kinds: &[&["MYSQL", "MARIADB"], &["POSTGRESQL", "POSTGRES"], &["SQLITE"]],
    has_positions: true,
    ..Descriptor::new("sql", &[Role::Source, Role::Sink, Role::Lookup, Role::Connection], Medium::Database)
};
