//! What is known of the file type in any build.

use brooklet_codec::TargetKind;
use brooklet_connector::{Descriptor, Medium, Role};

pub const ALL: &[&Descriptor] = &[&FILE];

pub const FILE: Descriptor = Descriptor {
    dictionary_kinds: &[&["FILE"]],
    metadata_keys: &["file"],
    target_kind: TargetKind::Path,
    intrusive_properties: &["actionAfterRead", "moveTo"],
    ..Descriptor::new("file", &[Role::Source, Role::Sink], Medium::Local)
};
