//! The compressed form of a spill queue's segment, which replaces it once it has stopped growing.
//!
//! Invariant: expanding gives the bytes that were packed, at their offsets, so whatever refers to a place in the
//! segment holds for both forms. Damage costs the blocks that it touches, which then read as damage too.

use crate::{compression, record};

/// Starts a packed segment. A plain one starts with the marker of a record.
const MAGIC: &[u8] = b"\xb7Pk\x01";
const BLOCK_BYTES: usize = 64 << 10;

/// Returns `None` for a segment that is packed already, or would not be much smaller.
pub fn pack(contents: &[u8]) -> Option<Vec<u8>> {
    if contents.starts_with(MAGIC) {
        return None;
    }
    let mut packed = MAGIC.to_vec();
    for (index, block) in (0u32..).zip(contents.chunks(BLOCK_BYTES)) {
        let compressed = compression::compress(block);
        let is_compressed = [u8::from(compressed.is_some())];
        record::frame_parts(
            &[&index.to_le_bytes(), &is_compressed, compressed.as_deref().unwrap_or(block)],
            &mut packed,
        );
    }
    (packed.len() < contents.len() - contents.len() / 8).then_some(packed)
}

/// The contents of a segment in either form.
pub fn unpack(stored: Vec<u8>) -> Vec<u8> {
    let Some(mut rest) = stored.strip_prefix(MAGIC) else { return stored };
    let mut contents = Vec::new();
    for (index, block) in std::iter::from_fn(|| record::next(&mut rest)).flatten().filter_map(read_block) {
        // Each block that was lost took some of the file, so a larger index is damage.
        if index <= stored.len() / record::HEADER_BYTES {
            contents.resize(index * BLOCK_BYTES, 0);
            contents.extend_from_slice(&block);
        }
    }
    contents
}

fn read_block(payload: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (index, rest) = payload.split_first_chunk()?;
    let block = match rest.split_first()? {
        (0, plain) => plain.into(),
        (_, compressed) => compression::expand(compressed)?,
    };
    Some((u32::from_le_bytes(*index) as usize, block))
}
