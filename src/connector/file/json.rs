//! Cuts a JSON file into the elements of its array, or into values that follow one another.
//!
//! It only finds where an element ends, and leaves judging it to the decoder. So a file of any
//! size is streamed, and an element that is wrong but has its brackets costs no other.

use std::io;

use super::input::Input;
use super::text::invalid;

pub struct Elements {
    input: Input,
    in_array: bool,
    largest: usize,
}

impl Elements {
    pub fn new(input: Input, largest: usize) -> Self {
        Self { input, in_array: false, largest }
    }

    /// An element, and the line on which it starts.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            let byte = self.input.peek(0)?.filter(|_| self.input.lines_read < self.input.last_line);
            match (byte, self.in_array) {
                (None, false) => return Ok(None),
                (None, true) => return Err(invalid("it ends before the `]` of its array, so it may be cut short")),
                (Some(b' ' | b'\t' | b'\r' | b'\n' | b','), _) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                _ => break,
            }
            self.input.take(1);
        }
        let (line, length) = (self.input.lines_read + 1, self.measure()?);
        Ok(Some((line, self.input.take(length))))
    }

    fn measure(&mut self) -> io::Result<usize> {
        let (mut length, mut depth, mut in_string, mut is_escaped) = (0, 0usize, false, false);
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
                let (line, largest) = (self.input.lines_read + 1, self.largest);
                let remedy = "look for a missing bracket, or raise limits.document_bytes";
                return Err(invalid(format!("the value at line {line} is larger than {largest} bytes; {remedy}")));
            }
        }
        Ok(length)
    }
}
