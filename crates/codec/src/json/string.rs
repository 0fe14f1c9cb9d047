//! Reads JSON strings.

use super::problem::{Problem, Step, expected};

/// Reads the string whose opening quote is just before `start`, and says where the text goes on.
/// One with escapes is built in `scratch`.
#[inline(always)]
pub fn scan<'a>(text: &'a str, start: usize, scratch: &'a mut String) -> Result<(&'a str, usize), Box<Problem>> {
    let stop = plain_end(text.as_bytes(), start);
    if text.as_bytes().get(stop) == Some(&b'"') {
        return Ok((&text[start..stop], stop + 1));
    }
    let end = unescape(text, start, scratch)?;
    Ok((scratch, end))
}

/// Where the first quote, backslash or control character is, or else the end.
#[inline(always)]
fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `bound`, and perhaps of later ones.
    let below = |word: u64, bound: u8| word.wrapping_sub(EACH * u64::from(bound)) & !word;
    while let Some(&chunk) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(chunk);
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let stops = (below(word, b' ') | equal(b'"') | equal(b'\\')) & (EACH << 7);
        if stops != 0 {
            return at + stops.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}

#[inline(never)]
fn unescape(text: &str, mut at: usize, out: &mut String) -> Step {
    let bytes = text.as_bytes();
    out.clear();
    loop {
        let stop = plain_end(bytes, at);
        out.push_str(&text[at..stop]);
        match bytes.get(stop) {
            Some(b'"') => return Ok(stop + 1),
            Some(b'\\') => at = escape(bytes, stop + 1, out)?,
            Some(_) => return Err(expected("a control character to be escaped", stop)),
            None => return Err(expected("a closing quote", stop)),
        }
    }
}

/// As [`scan`], for a string with raw control characters. A tab or a line break stays, and any other is noise.
pub fn scan_with_controls(text: &str, mut at: usize) -> Option<(String, usize)> {
    let bytes = text.as_bytes();
    let mut out = String::new();
    loop {
        let stop = plain_end(bytes, at);
        out.push_str(&text[at..stop]);
        at = stop + 1;
        match *bytes.get(stop)? {
            b'"' => return Some((out, at)),
            b'\\' => at = escape(bytes, at, &mut out).ok()?,
            blank @ (b'\t' | b'\n' | b'\r') => out.push(blank.into()),
            _ => out.push(char::REPLACEMENT_CHARACTER),
        }
    }
}

/// Appends the character that the escape at the start of `text` stands for, and returns the text after it.
/// The backslash is already taken off. `None` if JSON has no such escape.
pub fn read_escape<'a>(text: &'a str, out: &mut String) -> Option<&'a str> {
    escape(text.as_bytes(), 0, out).ok().map(|end| &text[end..])
}

/// Reads what follows a backslash.
fn escape(bytes: &[u8], at: usize, out: &mut String) -> Step {
    out.push(match bytes.get(at) {
        Some(&literal @ (b'"' | b'\\' | b'/')) => literal.into(),
        Some(b'b') => '\x08',
        Some(b'f') => '\x0c',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'u') => return unicode_escape(bytes, at + 1, out),
        _ => return Err(expected(r#"an escape (one of " \ / b f n r t u)"#, at)),
    });
    Ok(at + 1)
}

/// Half of a surrogate pair is valid JSON but no character, and becomes U+FFFD.
fn unicode_escape(bytes: &[u8], at: usize, out: &mut String) -> Step {
    let unit = |at: usize| {
        bytes.get(at..at + 4)?.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    };
    let first = unit(at).ok_or_else(|| expected("four hexadecimal digits", at))?;
    let (code, end) = match (first, bytes.get(at + 4..at + 6), unit(at + 6)) {
        (0xD800..=0xDBFF, Some(b"\\u"), Some(second @ 0xDC00..=0xDFFF)) => {
            (0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00), at + 10)
        }
        _ => (first, at + 4),
    };
    out.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
    Ok(end)
}
