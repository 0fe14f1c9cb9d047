//! Cuts a JSON file into the elements of its array, or into values that follow one another.
//!
//! It only finds where an element ends, and leaves judging it to the decoder. So a file of any
//! size is streamed, and an element that is wrong but has its brackets costs no other.

use std::borrow::Cow;
use std::io;

use super::contents::invalid;
use super::input::Input;

/// The fewest digits that a whole number beyond 64 bits has.
const LONG_ID_DIGITS: usize = 20;

pub struct Elements {
    input: Input,
    in_array: bool,
    has_had_array: bool,
    largest: usize,
}

impl Elements {
    pub fn new(input: Input, largest: usize) -> Self {
        Self { input, in_array: false, has_had_array: false, largest }
    }

    /// After an error: whether an element or an array had begun.
    pub fn has_unfinished_value(&self) -> bool {
        self.in_array || self.input.has_unended_line()
    }

    /// An array grows by overwriting its closing bracket, which may have been read already.
    pub fn can_resume(&self) -> bool {
        self.in_array || !self.has_had_array
    }

    /// An element, and the line on which it starts.
    pub fn next_element(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            let byte = self.input.peek(0)?.filter(|_| self.input.lines_read < self.input.last_line);
            match (byte, self.in_array) {
                (None, false) => return Ok(None),
                (None, true) => return Err(invalid("it ends before the `]` of its array, so it may be cut short")),
                (Some(b' ' | b'\t' | b'\r' | b'\n' | b','), _) => {}
                (Some(b'['), false) | (Some(b']'), true) => {
                    self.in_array = !self.in_array;
                    self.has_had_array = true;
                }
                _ => break,
            }
            self.input.take(1);
        }
        let line = self.input.lines_read + 1;
        let length = self.measure()?;
        Ok(Some((line, self.input.take(length))))
    }

    fn measure(&mut self) -> io::Result<usize> {
        let mut length = 0;
        let mut depth = 0usize;
        let mut in_string = false;
        let mut is_escaped = false;
        while let Some(byte) = self.input.peek(length)? {
            match byte {
                // No string holds a line end, so a missing quote does its harm on one line only.
                b'\n' | b'\r' if depth == 0 => break,
                b'\n' | b'\r' => (in_string, is_escaped) = (false, false),
                _ if is_escaped => is_escaped = false,
                b'\\' if in_string => is_escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(length + 1),
                b',' | b']' if depth == 0 && self.in_array => break,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            length += 1;
            if length > self.largest {
                let line = self.input.lines_read + 1;
                let largest = self.largest;
                let remedy = "look for a missing bracket, or raise limits.document_bytes";
                return Err(invalid(format!("the value at line {line} is larger than {largest} bytes; {remedy}")));
            }
        }
        Ok(length)
    }
}

/// Makes a string of each whole number whose digits neither an integer nor a float can hold, such as that of a SIM card.
#[inline]
pub fn quote_long_ids(json: &[u8]) -> Cow<'_, [u8]> {
    // Any such number covers one of these blocks, so most text is passed after a look at every tenth byte.
    const BLOCK: usize = LONG_ID_DIGITS / 2;
    let is_in_long_number = |start: usize| {
        let after = json[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        after >= BLOCK
            && after + json[..start].iter().rev().take_while(|byte| byte.is_ascii_digit()).count() >= LONG_ID_DIGITS
    };
    if (0..json.len()).step_by(BLOCK).any(is_in_long_number) { with_long_ids_quoted(json) } else { json.into() }
}

/// False where [`quote_long_ids`] would change no part of `text`. It is much quicker on many records at once.
pub fn may_have_long_ids(text: &[u8]) -> bool {
    // A long id covers two blocks in a row, and a time in milliseconds never does.
    const BLOCK: usize = LONG_ID_DIGITS.div_ceil(3);
    const EACH: u64 = u64::MAX / 255;
    const HIGH_HALVES: u64 = (EACH * 0xf0) >> (64 - 8 * BLOCK);
    let mut rest = text;
    let mut earlier = HIGH_HALVES;
    while let Some(&word) = rest.first_chunk() {
        // This makes each digit its value, and only those bytes stay below 16 when 6 is added.
        let values = u64::from_le_bytes(word) ^ (EACH * 0x30);
        let others = (values | values.wrapping_add(EACH * 6)) & HIGH_HALVES;
        if (others | earlier) == 0 {
            return true;
        }
        earlier = others;
        rest = &rest[BLOCK..];
    }
    earlier == 0
}

fn with_long_ids_quoted(json: &[u8]) -> Cow<'_, [u8]> {
    let is_of_number = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
    let mut quoted = Vec::new();
    let mut copied = 0;
    let mut at = 0;
    let mut in_string = false;
    while let Some(byte) = json.get(at) {
        let length = match byte {
            b'\\' if in_string => 2,
            b'0'..=b'9' | b'-' if !in_string => json[at..].iter().take_while(|byte| is_of_number(byte)).count(),
            _ => 1,
        };
        in_string ^= *byte == b'"';
        if length >= LONG_ID_DIGITS && loses_digits(&json[at..at + length]) {
            quoted.extend([&json[copied..at], b"\"", &json[at..at + length], b"\""].concat());
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { json.into() } else { [&quoted, &json[copied..]].concat().into() }
}

fn loses_digits(number: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(number) else { return false };
    number.iter().all(u8::is_ascii_digit)
        && text.parse::<u64>().is_err()
        && text.parse::<f64>().is_ok_and(|float| float.to_string() != text)
}

#[cfg(test)]
mod tests {
    use super::{may_have_long_ids, quote_long_ids};

    #[test]
    fn only_whole_numbers_that_would_lose_digits_are_quoted() {
        let others = r#""\" 89445012345678901234",18446744073709551615,0.89445012345678901234,1000000000000000000000"#;
        for padding in (0..12).map(|count| " ".repeat(count)) {
            let json = format!("[{padding}89445012345678901234]");
            assert_eq!(*quote_long_ids(json.as_bytes()), *format!("[{padding}\"89445012345678901234\"]").as_bytes());
            let json = format!("[{padding}{others}]");
            assert_eq!(*quote_long_ids(json.as_bytes()), *json.as_bytes());
        }
    }

    #[test]
    fn the_quick_look_misses_no_long_id_and_passes_times() {
        for before in 0..16 {
            for after in 0..16 {
                let text = |number: &str| format!("{}{number}{}", " ".repeat(before), " ".repeat(after));
                assert!(may_have_long_ids(text("89445012345678901234").as_bytes()));
                assert!(after < 8 || !may_have_long_ids(text(":1700000000000").as_bytes()));
            }
        }
    }
}
