//! Keys and rows as a disk table's file holds them. This is part of the data format.
//!
//! Invariant: equal values have equal bytes, and no value's bytes start another's. So the rows
//! that share some first columns are exactly those whose keys share a prefix.

use brooklet_core::data::{StateError, StateReader, StateWriter, Value};

/// Begins the key of an entry in one order: 0 for the rows themselves, and from 1 for the indexes.
pub fn start_key(key: &mut Vec<u8>, order: usize) {
    key.clear();
    key.push(order as u8);
}

/// Integers, text and times keep their order, so that rows that come in order fill pages in order.
pub fn extend_key<'a>(key: &mut Vec<u8>, values: impl IntoIterator<Item = &'a Value>) {
    for value in values {
        match (value, value.as_number().and_then(|number| number.to_integer())) {
            (_, Some(integer)) => put_integer(key, integer),
            (Value::Float(float), None) => {
                key.push(1);
                key.extend(if float.is_nan() { f64::NAN } else { *float }.to_be_bytes());
            }
            (Value::Bool(flag), _) => key.extend([2, u8::from(*flag)]),
            (Value::Str(text), _) => put_bytes(key, 3, text.as_bytes()),
            (Value::Bytes(bytes), _) => put_bytes(key, 4, bytes),
            (Value::Time(time), _) => {
                key.push(5);
                put_integer(key, time.instant().as_nanosecond());
            }
            // Null, in an index. No key or index has a column of arrays or objects.
            _ => key.push(0),
        }
    }
}

/// The first byte tells the sign and the length.
fn put_integer(key: &mut Vec<u8>, integer: i128) {
    let size = if integer < 0 { !integer } else { integer };
    let length = (128 - size.leading_zeros()).div_ceil(8) as u8;
    key.push(if integer < 0 { 0x7f - length } else { 0x80 + length });
    key.extend_from_slice(&integer.to_be_bytes()[16 - usize::from(length)..]);
}

fn put_bytes(key: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    key.push(tag);
    for &byte in bytes {
        // Ends in 0, so 0 and 1 take two bytes.
        if byte <= 1 { key.extend([1, byte + 1]) } else { key.push(byte) }
    }
    key.push(0);
}

pub fn write_row<'a>(into: &'a mut StateWriter, row: &[Value]) -> &'a [u8] {
    into.clear();
    row.iter().for_each(|value| into.put(value));
    into.as_bytes()
}

/// Appends `stride` values.
pub fn read_row(bytes: &[u8], stride: usize, into: &mut Vec<Value>) -> Result<(), StateError> {
    let mut reader = StateReader::new(bytes);
    (0..stride).try_for_each(|_| reader.get().map(|value| into.push(value)))
}
