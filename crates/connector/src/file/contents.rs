//! Tells what a file holds by its first bytes, whatever its name, and opens it as text.

use std::io::{self, BufRead, BufReader, Read};

use brooklet_codec::compression::Compression;
use brooklet_codec::text::{self, Guess, Reader};
use encoding_rs::Encoding;

use super::FileType;
use super::input::Input;

/// The error for a file whose contents cannot be used.
pub fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

pub fn compression_of(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Compression::Zstd),
        _ => None,
    }
}

/// An .xlsx workbook is one.
pub fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
}

/// Reads all of `reader`, unless that is more than `limits.document_bytes`.
pub fn read_document(reader: impl Read, document_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take((document_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() > document_bytes {
        return Err(too_large(document_bytes));
    }
    Ok(bytes)
}

pub fn too_large(document_bytes: usize) -> io::Error {
    invalid(format!("it holds over {document_bytes} bytes; split it, or raise limits.document_bytes"))
}

/// Opens a file as lines of text, and says what it is if it is something else.
pub fn open_text(
    raw: Reader,
    encoding: Option<&'static Encoding>,
    guess: &Guess,
    max_line_length: usize,
) -> io::Result<Input> {
    let mut raw = BufReader::new(raw);
    let start = raw.fill_buf()?;
    if let Some(method) = compression_of(start) {
        return Err(invalid(format!("it is compressed; set `decompression` to {}", method.name())));
    }
    if is_zip(start) {
        return Err(invalid("it is a spreadsheet or a zip archive; export it as CSV"));
    }
    if start.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(invalid("it is an old .xls workbook, or one with a password; save it as .xlsx or CSV"));
    }
    let mut input = Input::new(text::decode(Box::new(raw), encoding, guess)?, max_line_length);
    input.peek(0)?;
    let start = input.at_hand().get(..4).unwrap_or_default();
    if start.contains(&0) && start != [0; 4] {
        let setting = guess.setting();
        return Err(invalid(format!(
            "it starts with zero bytes; save it as UTF-8 or, if it is UTF-16 with no byte order mark, \
             set {setting} to utf-16le or utf-16be"
        )));
    }
    Ok(input)
}

/// Tells CSV, JSON and JSON Lines apart by the first line. `None` for a blank file. Lines are preferred to JSON,
/// since there a missing bracket costs only its own.
pub fn type_of(input: &mut Input) -> io::Result<Option<FileType>> {
    let mut start = Vec::new();
    let mut last = None;
    for offset in 0..input.max_line_length {
        match input.peek(offset)? {
            Some(b'\n' | b'\r') if last.is_some() => break,
            Some(byte) if byte.is_ascii_whitespace() => {}
            Some(byte) => {
                start.extend((start.len() < 2).then_some(byte));
                last = Some(byte);
            }
            None => break,
        }
    }
    Ok(match (&start[..], last) {
        ([], _) => None,
        // A header such as `[id],[name]`.
        ([b'[', second], _) if second.is_ascii_alphabetic() => Some(FileType::Csv),
        ([b'[', ..], _) | ([b'{', ..], Some(b'{' | b'[' | b',')) => Some(FileType::Json),
        ([b'{', ..], _) => Some(FileType::Lines),
        _ => Some(FileType::Csv),
    })
}
