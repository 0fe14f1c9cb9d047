//! Checksummed records: a marker, a CRC-32, a length, and the payload. Numbers are little-endian.
//!
//! Invariant: damage costs only the records that it touches, because the marker lets a reader find
//! the next intact one.

use memchr::memmem;

const MARKER: [u8; 4] = [0xb7, b'R', b'e', 0x01];
pub const HEADER_BYTES: usize = 16;

pub fn frame(payload: &[u8], out: &mut Vec<u8>) {
    frame_parts(&[payload], out);
}

/// Frames a payload that is in pieces.
pub fn frame_parts(parts: &[&[u8]], out: &mut Vec<u8>) {
    let start = out.len();
    let length = parts.iter().map(|part| part.len()).sum::<usize>();
    out.reserve(HEADER_BYTES + length);
    out.extend_from_slice(&MARKER);
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(&(length as u64).to_le_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    let checksum = checksum(&out[start + HEADER_BYTES..]);
    out[start + MARKER.len()..][..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The payload of the record that `bytes` starts with, if it is whole.
pub fn intact(bytes: &[u8]) -> Option<&[u8]> {
    let (expected, rest) = bytes.strip_prefix(&MARKER)?.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..u64::from_le_bytes(*length).try_into().ok()?)?;
    (checksum(payload) == u32::from_le_bytes(*expected)).then_some(payload)
}

/// The whole length of the record that `bytes` starts with, by its header alone.
pub fn length(bytes: &[u8]) -> Option<u64> {
    let (length, _) = bytes.strip_prefix(&MARKER)?.get(4..)?.split_first_chunk()?;
    u64::from_le_bytes(*length).checked_add(HEADER_BYTES as u64)
}

/// Seeded with the length, so that a header that is zeroed after its marker is not an empty record.
fn checksum(payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(payload.len() as u64).to_le_bytes());
    hasher.update(payload);
    hasher.finalize()
}

/// Takes one record from `rest`. A damaged stretch is taken whole, and gives its length as the error.
pub fn next<'a>(rest: &mut &'a [u8]) -> Option<Result<&'a [u8], usize>> {
    let bytes = *rest;
    if bytes.is_empty() {
        return None;
    }
    if let Some(payload) = intact(bytes) {
        *rest = &bytes[HEADER_BYTES + payload.len()..];
        return Some(Ok(payload));
    }
    let resume = memmem::find_iter(bytes, &MARKER).find(|&at| intact(&bytes[at..]).is_some()).unwrap_or(bytes.len());
    *rest = &bytes[resume..];
    Some(Err(resume))
}

/// How many times [`next`] gives something.
pub fn count(mut bytes: &[u8]) -> usize {
    std::iter::from_fn(|| next(&mut bytes)).count()
}
