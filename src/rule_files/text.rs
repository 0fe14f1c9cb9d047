//! A rule file's text, however an editor saved it.

use std::io::Read;
use std::path::Path;

use brooklet_codec::text::decode_unicode;
use brooklet_core::diagnostic::Diagnostic;

/// Reads UTF-8, or UTF-16 with a byte order mark. Every line then ends in a line feed alone.
pub fn read_text(path: &Path, limit: usize) -> Result<String, Diagnostic> {
    // Opening a pipe would wait for ever.
    if !std::fs::metadata(path).map_err(Diagnostic::new)?.is_file() {
        return Err(Diagnostic::new("it is not a plain file"));
    }
    read_text_from(std::fs::File::open(path).map_err(Diagnostic::new)?, limit)
}

/// As [`read_text`], up to the end of `source`.
pub fn read_text_from(source: impl Read, limit: usize) -> Result<String, Diagnostic> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(Diagnostic::new)?;
    if bytes.len() > limit {
        return Err(Diagnostic::new(format!("it is larger than `limits.document_bytes` ({limit})"))
            .with_help("split it, or raise the limit"));
    }
    Ok(decode_unicode(&bytes).map_err(Diagnostic::new)?.replace("\r\n", "\n").replace('\r', "\n"))
}
