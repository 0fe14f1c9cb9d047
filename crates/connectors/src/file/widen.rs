//! Gives a CSV file more columns: names at the end of its header, and empty cells at the end of its rows.
//!
//! Invariant: every byte of the file stays, in its order. The new file is written aside and renamed, so
//! that a crash or a full disk leaves the old one.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use brooklet_codec::compression::Compression;
use brooklet_codec::csv::{Split, Syntax, UNCLOSED_QUOTE, formula, write_cell};
use brooklet_core::data::Text;

/// Copying more would hold the rule up for too long.
const MAX_BYTES: u64 = 64 << 20;
/// How much is compressed and written at a time.
const PIECE_BYTES: usize = 256 << 10;

/// The header has the first `named` of `names`.
pub fn widen(
    path: &Path,
    compression: Option<Compression>,
    delimiter: &str,
    names: &[Text],
    named: usize,
) -> io::Result<()> {
    let old = File::open(path)?;
    let metadata = old.metadata()?;
    if metadata.len() > MAX_BYTES {
        return Err(too_large());
    }
    let plain = match compression {
        Some(method) => method.reader(old)?,
        None => Box::new(old),
    };
    let draft_path = path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
    _ = fs::remove_file(&draft_path);
    let mut draft = File::create_new(&draft_path)?;
    let replace = || {
        draft.set_permissions(metadata.permissions())?;
        copy_widened(plain, delimiter, names, named, |piece| write_piece(&mut draft, piece, compression))?;
        draft.sync_data()?;
        if fs::metadata(path)?.len() != metadata.len() {
            return Err(io::Error::other("another program is writing to it"));
        }
        fs::rename(&draft_path, path)
    };
    replace().inspect_err(|_| _ = fs::remove_file(&draft_path))
}

fn too_large() -> io::Error {
    io::Error::other(format!("it holds over {} MiB; move it away, so that a new one is begun", MAX_BYTES >> 20))
}

fn write_piece(file: &mut File, piece: &[u8], compression: Option<Compression>) -> io::Result<()> {
    let Some(method) = compression else { return file.write_all(piece) };
    let mut packed = Vec::new();
    method.compress(piece, &mut packed).map_err(io::Error::other)?;
    file.write_all(&packed)
}

fn copy_widened(
    plain: impl Read,
    delimiter: &str,
    names: &[Text],
    named: usize,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let syntax = Syntax::exact(delimiter.into());
    let mut input = BufReader::new(plain.take(MAX_BYTES + 1));
    let mut line = Vec::new();
    let mut piece = Vec::new();
    let mut cells = Vec::new();
    let mut open_cell = None;
    let mut new_names = Some(&names[named..]);
    while input.read_until(b'\n', &mut line)? > 0 {
        let length = line.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n')).map_or(0, |last| last + 1);
        let (text, line_end) = line.split_at(length);
        piece.extend_from_slice(text);
        if open_cell.is_none() {
            cells.clear();
        }
        let decoded = String::from_utf8_lossy(text);
        match syntax.split_line(decoded.trim_start_matches('\u{feff}'), open_cell.take(), &mut cells) {
            Split::InsideQuotes(cell) => open_cell = Some(cell),
            Split::Done if text.contains(&b'\r') && cells.iter().any(|it| !it.is_quoted && it.text.contains('\r')) => {
                return Err(io::Error::other("its lines end in CR alone"));
            }
            Split::Done if let Some(names) = new_names.take() => {
                for name in names {
                    piece.extend_from_slice(delimiter.as_bytes());
                    write_cell(&formula::guard_unless_number(name), delimiter, false, &mut piece);
                }
            }
            Split::Done if !text.is_empty() => {
                piece.extend(delimiter.repeat(names.len().saturating_sub(cells.len())).bytes());
            }
            Split::Done | Split::Failed(_) => {}
        }
        piece.extend_from_slice(if line_end.is_empty() { b"\n" } else { line_end });
        line.clear();
        if piece.len() >= PIECE_BYTES {
            write(&piece)?;
            piece.clear();
        }
    }
    if input.get_ref().limit() == 0 {
        return Err(too_large());
    }
    if open_cell.is_some() {
        return Err(io::Error::other(UNCLOSED_QUOTE));
    }
    write(&piece)
}
