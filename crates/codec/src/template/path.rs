//! Values in a file's path.
//!
//! Invariant: a printed value stays within the one file or folder name in which the template puts it.

use std::fmt::Write as _;

use brooklet_core::data::RowError;

const SEPARATORS: [char; 2] = ['/', '\\'];

/// Escapes the value that `path` has from `start` on.
pub(super) fn escape(path: &mut String, start: usize) -> Result<(), RowError> {
    let is_escaped = |character: char| SEPARATORS.contains(&character) || character.is_ascii_control();
    if !path[start..].contains(is_escaped) {
        return Ok(());
    }
    let value = path.split_off(start);
    if value.split(SEPARATORS).any(|part| part == "..") {
        return Err(RowError::new(format!("{:?} leaves its folder", &value[..value.floor_char_boundary(64)])));
    }
    for character in value.chars() {
        match is_escaped(character) {
            true => _ = write!(path, "%{:02X}", u32::from(character)),
            false => path.push(character),
        }
    }
    Ok(())
}
