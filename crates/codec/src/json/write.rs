//! Writes JSON as Go does: keys in order, no `.0` on whole floats, and `<`, `>` and `&` escaped.

use std::io::Write as _;

use brooklet_core::data::{RowError, RowRef, Shape, ShapeMemo, Value, write_json_float, write_json_integer};

/// For each byte, the letter that follows the backslash of its escape, or 0 if it needs none.
const ESCAPES: [u8; 256] = {
    let mut escapes = [0; 256];
    let mut byte = 0;
    while byte < 128 {
        escapes[byte] = match byte as u8 {
            b'"' | b'\\' => byte as u8,
            0x08 => b'b',
            0x0c => b'f',
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            0..0x20 | b'<' | b'>' | b'&' => b'u',
            _ => 0,
        };
        byte += 1;
    }
    escapes
};

/// Writes rows with their keys sorted and escaped once for each shape.
#[derive(Debug, Default)]
pub struct RowWriter(ShapeMemo<Box<[Member]>>);

#[derive(Debug)]
struct Member {
    slot: usize,
    /// The text before the value, such as `,"temp":`, padded to whole chunks: copying a fixed size
    /// and cutting it back is much faster than copying a few bytes.
    lead: Box<[[u8; CHUNK]]>,
    padding: usize,
}

const CHUNK: usize = 16;

impl RowWriter {
    #[inline]
    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        out.push(b'{');
        for Member { slot, lead, padding } in self.0.get(row.shape, |shape| members(shape)).iter() {
            lead.iter().for_each(|chunk| out.extend_from_slice(chunk));
            out.truncate(out.len() - padding);
            // The usual kinds are spared a call of the general function, which is recursive.
            match &row.values[*slot] {
                Value::Int(whole) | Value::Whole(whole) => write_json_integer(out, *whole),
                Value::Float(float) if float.is_finite() => write_json_float(out, *float),
                Value::Str(text) => write_string(text, out),
                other => write_value(other, out).map_err(|error| within(&row.shape.columns()[*slot].name, &error))?,
            }
        }
        out.push(b'}');
        Ok(())
    }
}

fn members(shape: &Shape) -> Box<[Member]> {
    let member = |(position, slot): (usize, usize)| {
        let mut lead = Vec::new();
        write_lead(position, &shape.columns()[slot].name, &mut lead);
        let padding = lead.len().next_multiple_of(CHUNK) - lead.len();
        lead.resize(lead.len() + padding, 0);
        Member { slot, lead: lead.as_chunks().0.into(), padding }
    };
    shape.sorted_slots().enumerate().map(member).collect()
}

fn write_lead(position: usize, name: &str, out: &mut Vec<u8>) {
    if position > 0 {
        out.push(b',');
    }
    write_string(name, out);
    out.push(b':');
}

#[cold]
fn within(name: &str, error: &RowError) -> RowError {
    RowError::new(format!("`{name}`: {error}"))
}

/// Fails on a float that is not finite, and leaves what it had written by then.
pub fn write_row(row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
    out.push(b'{');
    for (position, (name, value)) in row.sorted().enumerate() {
        write_lead(position, name, out);
        write_value(value, out).map_err(|error| within(name, &error))?;
    }
    out.push(b'}');
    Ok(())
}

/// Fails on a float that is not finite, and leaves what it had written by then.
pub fn write_value(value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Int(whole) | Value::Whole(whole) => write_json_integer(out, *whole),
        Value::Big(big) => out.extend_from_slice(itoa::Buffer::new().format(*big).as_bytes()),
        Value::Float(float) if float.is_finite() => write_json_float(out, *float),
        Value::Float(_) => return Err(RowError::new(format!("{value} cannot be written as JSON"))),
        Value::Str(text) => write_string(text, out),
        Value::Bytes(_) | Value::Time(_) => write!(out, "\"{value}\"").map_err(RowError::new)?,
        Value::Array(items) => {
            out.push(b'[');
            for (position, item) in items.iter().enumerate() {
                if position > 0 {
                    out.push(b',');
                }
                write_value(item, out)?;
            }
            out.push(b']');
        }
        Value::Object(row) => write_row(row.view(), out)?,
    }
    Ok(())
}

#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    out.push(b'"');
    while let Some(stop) = rest.iter().position(|&byte| ESCAPES[usize::from(byte)] != 0) {
        out.extend_from_slice(&rest[..stop]);
        write_escape(rest[stop], out);
        rest = &rest[stop + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

fn write_escape(byte: u8, out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match ESCAPES[usize::from(byte)] {
        b'u' => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        letter => out.extend_from_slice(&[b'\\', letter]),
    }
}
