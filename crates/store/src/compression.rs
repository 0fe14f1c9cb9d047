//! Compression with zstd, of bytes by themselves or as a patch against an earlier version.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

const LEVEL: i32 = 1;
/// Larger input is compressed only if that halves it, which spares memory.
const LARGE_BYTES: usize = 4 << 20;
/// The bounds of zstd's window, as powers of two. A decoder takes the upper one without being told.
const WINDOW_LOGS: (u32, u32) = (10, 27);

/// Returns `None` where compression would save nothing.
pub fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    patch(&[], bytes)
}

/// Returns `None` for bytes that [`compress`] did not make.
pub fn expand(compressed: &[u8]) -> Option<Vec<u8>> {
    apply_patch(&[], compressed)
}

/// Compresses `new` so that what it shares with `old` costs next to nothing. Returns `None` where that saves nothing.
pub fn patch(old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).ok()?;
    if !old.is_empty() {
        let window_log = (old.len() + new.len()).next_power_of_two().ilog2();
        context.set_parameter(CParameter::WindowLog(window_log.clamp(WINDOW_LOGS.0, WINDOW_LOGS.1))).ok()?;
        context.set_parameter(CParameter::EnableLongDistanceMatching(true)).ok()?;
        context.ref_prefix(old).ok()?;
    }
    let mut compressed = Vec::with_capacity(new.len().min(LARGE_BYTES).max(new.len() / 2));
    context.compress2(&mut compressed, new).ok()?;
    (compressed.len() < new.len()).then_some(compressed)
}

/// Undoes [`patch`], given the same `old`.
pub fn apply_patch(old: &[u8], patch: &[u8]) -> Option<Vec<u8>> {
    let length = zstd_safe::get_frame_content_size(patch).ok()??;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.try_into().ok()?).ok()?;
    let mut context = DCtx::create();
    context.ref_prefix(old).ok()?;
    context.decompress(&mut bytes, patch).ok()?;
    Some(bytes)
}
