//! Text in whatever encoding it was saved, as UTF-8.
//!
//! Invariant: an encoding is guessed only where the bytes leave little doubt.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::codec::compression::Compression;
use crate::settings::{Props, SettingError};

pub type Bytes = Box<dyn Read + Send>;

pub fn take_encoding(props: &mut Props) -> Result<Option<&'static Encoding>, SettingError> {
    let named = |label: String| {
        let unknown = || format!("`encoding` must be a name such as utf-8, windows-1251 or gbk, not {label:?}");
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| SettingError(unknown()))
    };
    props.take("encoding")?.map(named).transpose()
}

/// Drops a byte order mark, which outranks `declared`. UTF-8 passes through unchecked and uncopied.
pub fn to_utf8(mut raw: Bytes, declared: Option<&'static Encoding>) -> io::Result<Bytes> {
    let mut start = Vec::new();
    raw.by_ref().take(4).read_to_end(&mut start)?;
    let refuse = |reason: &str| Err(invalid(reason));
    if let Some(method) = compression_of(&start) {
        return refuse(&format!("it is compressed; set `decompression` to {}", method.name()));
    }
    let unmarked = match start[..] {
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return refuse("it is UTF-32 text; save it as UTF-8"),
        [b'P', b'K', 3, 4] => return refuse("it is a spreadsheet or a zip archive; export it as CSV"),
        [1..=127, 0, 1..=127, 0] => UTF_16LE,
        [0, 1..=127, 0, 1..=127] => UTF_16BE,
        _ => UTF_8,
    };
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((declared.unwrap_or(unmarked), 0));
    let raw = Box::new(Cursor::new(start.split_off(mark)).chain(raw));
    if encoding == UTF_8 {
        return Ok(raw);
    }
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Transcoder { raw: BufReader::new(raw), decoder, ready: Cursor::default() }))
}

/// UTF-8, or else Windows-1252 if the bytes look like Western text, in which accents stand among
/// plain letters. Other legacy encodings make long runs of high bytes.
pub fn utf8_or_western(line: &[u8]) -> Option<Cow<'_, str>> {
    if let Ok(text) = str::from_utf8(line) {
        return Some(text.into());
    }
    let is_unassigned = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    let has_long_run = line.windows(3).any(|run| run.iter().all(|byte| !byte.is_ascii()));
    let has_utf8 = line.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    let is_western = !has_long_run && !has_utf8 && !line.iter().any(is_unassigned);
    is_western.then(|| WINDOWS_1252.decode_without_bom_handling(line).0)
}

/// By a file's first bytes.
pub fn compression_of(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Compression::Zstd),
        _ => None,
    }
}

/// The error for a file whose contents cannot be used.
pub fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

struct Transcoder {
    raw: BufReader<Bytes>,
    /// `None` after the end.
    decoder: Option<Decoder>,
    ready: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let raw = self.raw.fill_buf()?;
            let is_last = raw.is_empty();
            let mut text = vec![0; 3 * raw.len() + 16];
            let (outcome, read, written) = decoder.decode_to_utf8_without_replacement(raw, &mut text, is_last);
            text.truncate(written);
            match outcome {
                // Bytes that no reader takes for text, so that the line fails and no other does.
                DecoderResult::Malformed(..) => text.extend([0xff; 3]),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            self.raw.consume(read);
            self.ready = Cursor::new(text);
        }
        self.ready.read(out)
    }
}
