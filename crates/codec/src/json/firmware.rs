//! Values that are not JSON, but that firmware prints: `nan`, `07`, `21.`, a control character in a string.
//!
//! The parser comes here only after its own grammar has failed, so valid JSON pays nothing for it.

use super::number::{self, Scanned};
use super::string;

/// `printf` and its relatives print these, in any case. `infinity` comes before its own prefix.
const NOT_FINITE: [&str; 3] = ["infinity", "inf", "nan"];

pub enum Repaired {
    /// NaN or an infinity, which is read as null.
    NotFinite,
    Number(Scanned),
    String(String),
}

/// Reads the value that starts at `start`, and says where it ends.
pub fn scan(text: &str, start: usize) -> Option<(Repaired, usize)> {
    let rest = text.get(start..)?;
    if rest.starts_with('"') {
        let (string, end) = string::scan_with_controls(text, start + 1)?;
        return Some((Repaired::String(string), end));
    }
    let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
    let (repaired, after) = match after_not_finite(unsigned) {
        Some(after) => (Repaired::NotFinite, after),
        None => {
            let sign = if rest.starts_with('-') { "-" } else { "" };
            let (number, after) = loose_number(sign, unsigned)?;
            (Repaired::Number(number), after)
        }
    };
    Some((repaired, text.len() - after.len()))
}

/// Whether `rest` holds only the terminator of a C string, or the unused part of its buffer.
pub fn is_padding(rest: &str) -> bool {
    rest.bytes().all(|byte| byte == 0 || byte.is_ascii_whitespace())
}

fn after_not_finite(text: &str) -> Option<&str> {
    NOT_FINITE.iter().find_map(|word| {
        let (head, after) = text.split_at_checked(word.len())?;
        head.eq_ignore_ascii_case(word).then_some(after)
    })
}

/// Respells the number at the start of `text` as JSON, reads that, and returns the text after it.
fn loose_number<'a>(sign: &str, text: &'a str) -> Option<(Scanned, &'a str)> {
    let length = text.find(|next: char| !next.is_ascii_digit() && !".eE+-".contains(next)).unwrap_or(text.len());
    let (written, after) = text.split_at(length);
    let (mantissa, exponent) = written.split_at(written.find(['e', 'E']).unwrap_or(length));
    if !mantissa.contains(|next: char| next.is_ascii_digit()) {
        return None;
    }
    let mantissa = mantissa.trim_start_matches('0');
    let zero_before = if mantissa.is_empty() || mantissa.starts_with('.') { "0" } else { "" };
    let zero_after = if mantissa.ends_with('.') { "0" } else { "" };
    // A second sign must not become the number's only one.
    if mantissa.starts_with(['+', '-']) {
        return None;
    }
    let json = format!("{sign}{zero_before}{mantissa}{zero_after}{exponent}");
    let (number, end) = number::scan(&json, 0).ok()?;
    (end == json.len()).then_some((number, after))
}
