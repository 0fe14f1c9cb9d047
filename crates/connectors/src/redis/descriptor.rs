//! What is known of the redis, redisSub and redisPub types in any build.

use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&KEYS, &SUBSCRIBER, &PUBLISHER];

pub const KEYS: Descriptor = Descriptor {
    dictionary_kinds: &[&["REDIS"]],
    ..Descriptor::new("redis", &[Role::Sink, Role::Lookup, Role::Connection], Medium::Database)
};

pub const SUBSCRIBER: Descriptor = Descriptor {
    metadata_keys: &["channel"],
    ..Descriptor::new("redisSub", &[Role::Source, Role::Connection], Medium::Network)
};

pub const PUBLISHER: Descriptor = Descriptor::new("redisPub", &[Role::Sink, Role::Connection], Medium::Network);
