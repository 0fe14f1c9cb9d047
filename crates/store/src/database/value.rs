//! A value as the redb file holds it. The large ones that checkpoints write are compressed.

use std::borrow::Cow;

use super::Section;
use crate::compression;

/// Starts a compressed value. No saved state or queue starts so, since as a number it is too long for 64 bits.
const COMPRESSED: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xffz";
const MIN_COMPRESSED_BYTES: usize = 4 << 10;

pub fn pack(section: Section, value: &[u8]) -> Cow<'_, [u8]> {
    let is_worth_it =
        matches!(section, Section::RuleState | Section::Checkpoint) && value.len() >= MIN_COMPRESSED_BYTES;
    match is_worth_it.then(|| compression::compress(value)).flatten() {
        Some(compressed) => [COMPRESSED, &compressed].concat().into(),
        None => value.into(),
    }
}

/// Bytes that cannot be expanded are given as they are, for their owner to refuse.
pub fn unpack(stored: &[u8]) -> Vec<u8> {
    stored.strip_prefix(COMPRESSED).and_then(compression::expand).unwrap_or_else(|| stored.into())
}
