//! What is known of the mqtt type in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&MQTT];

pub const MQTT: Descriptor = Descriptor {
    metadata_keys: &["topic", "qos", "messageId", "properties"],
    target_kind: TargetKind::Topic,
    intrusive_properties: &["clientid", "enableClientSession", "sessionExpiryIntervalSeconds"],
    ..Descriptor::new("mqtt", &[Role::Source, Role::Sink, Role::Connection], Medium::Broker)
};
