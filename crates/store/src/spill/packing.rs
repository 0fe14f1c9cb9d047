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
    if is_packed(contents) {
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
    if !is_packed(&stored) {
        return stored;
    }
    let mut rest = stored.get(MAGIC.len()..).unwrap_or_default();
    let mut contents = Vec::new();
    let mut ends_in_damage = false;
    while let Some(record) = record::next(&mut rest) {
        // Each block that was lost took some of the file, so a larger index is damage.
        let block = record.ok().and_then(read_block).filter(|(index, _)| *index <= stored.len() / record::HEADER_BYTES);
        ends_in_damage = block.is_none();
        if let Some((index, block)) = block {
            contents.resize(index * BLOCK_BYTES, 0);
            contents.extend_from_slice(&block);
        }
    }
    if ends_in_damage {
        // No gap stands for a lost last block, so without this byte its loss would go unreported.
        contents.push(0);
    }
    contents
}

/// A segment whose start is damaged is known by its compressed blocks.
fn is_packed(stored: &[u8]) -> bool {
    if stored.starts_with(MAGIC) {
        return true;
    }
    if record::intact(stored).is_some() {
        return false;
    }
    let is_compressed = |payload: &[u8]| payload.get(size_of::<u32>()) == Some(&1) && read_block(payload).is_some();
    let mut rest = stored;
    std::iter::from_fn(|| record::next(&mut rest)).flatten().any(is_compressed)
}

fn read_block(payload: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (index, rest) = payload.split_first_chunk()?;
    let block = match rest.split_first()? {
        (0, plain) => plain.into(),
        (_, compressed) => compression::expand(compressed)?,
    };
    Some((u32::from_le_bytes(*index) as usize, block))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEM_BYTES: usize = 4000;

    fn segment(items: u8) -> Vec<u8> {
        let mut contents = Vec::new();
        (0..items).for_each(|item| record::frame(&[item; ITEM_BYTES], &mut contents));
        contents
    }

    #[test]
    fn a_corrupt_byte_costs_at_most_one_block_and_reads_as_damage() {
        for items in [2, 40] {
            let packed = pack(&segment(items)).unwrap();
            for place in 0..packed.len() {
                let mut damaged = packed.clone();
                damaged[place] ^= 0x10;
                let contents = unpack(damaged);
                let mut rest = contents.as_slice();
                let records = Vec::from_iter(std::iter::from_fn(|| record::next(&mut rest)));
                let lost = usize::from(items) - records.iter().flatten().count();
                // An item at either edge of the block goes with it.
                assert!(lost <= BLOCK_BYTES / ITEM_BYTES + 2, "byte {place} cost {lost} items");
                assert_eq!(records.iter().any(Result::is_err), lost > 0, "byte {place}");
            }
        }
    }

    #[test]
    fn a_plain_segment_with_a_damaged_start_stays_plain() {
        let mut contents = segment(3);
        contents[0] = 0;
        assert_eq!(unpack(contents.clone()), contents);
    }
}
