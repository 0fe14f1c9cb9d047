//! A row as a bucket holds it: JSON, under a key that is made of the row's own.

use std::fmt::Write;

use brooklet_codec::json::write_row;
use brooklet_core::data::{RowError, RowKind, RowRef, Value};
use brooklet_table::{RowNormalizer, Settled};

const MAX_KEY_LENGTH: usize = 1024;

pub struct Entry {
    pub key: String,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

impl Entry {
    pub fn of(settler: &mut RowNormalizer, row: RowRef<'_>, kind: RowKind) -> Result<Self, RowError> {
        let Settled { row, key, kind } = settler.settle(row, kind)?;
        let key = key_text(&key.view());
        if key.len() > MAX_KEY_LENGTH {
            return Err(RowError::new(format!("a key of a shared table can have at most {MAX_KEY_LENGTH} bytes")));
        }
        let mut json = Vec::new();
        write_row(row.view(), &mut json)?;
        Ok(Self { key, value: (kind == RowKind::Upsert).then_some(json) })
    }
}

/// The values with dots between. A byte that NATS does not allow in a key is `=` and two digits, and
/// an empty value is `=`.
pub fn key_text(key: &RowRef<'_>) -> String {
    let escaped = |value: &Value| {
        let text = value.key_text();
        let keeps_dots = key.values.len() == 1 && !text.split('.').any(str::is_empty);
        text.bytes().fold(if text.is_empty() { "=".to_owned() } else { String::new() }, |mut escaped, byte| {
            match byte.is_ascii_alphanumeric() || b"-_/".contains(&byte) || (byte == b'.' && keeps_dots) {
                true => escaped.push(byte.into()),
                false => _ = write!(escaped, "={byte:02X}"),
            }
            escaped
        })
    };
    key.values.iter().map(escaped).collect::<Vec<_>>().join(".")
}

/// The values that [`key_text`] made `name` of, as text.
pub fn key_values(name: &str, columns: usize) -> Option<Vec<Value>> {
    let unescaped = |part: &str| {
        let mut pieces = part.strip_suffix('=').unwrap_or(part).split('=');
        let mut bytes = pieces.next()?.as_bytes().to_vec();
        for piece in pieces {
            let (digits, rest) = piece.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        Some(str::from_utf8(&bytes).ok()?.into())
    };
    name.splitn(columns, '.').map(unescaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use brooklet_core::data::Row;

    #[test]
    fn keys_are_plain_and_stay_apart() {
        let key = |values: &[Value]| key_text(&Row::from_pairs(["a", "b"].into_iter().zip(values.to_vec())).view());
        assert_eq!(key(&["hall-1.pump/2".into()]), "hall-1.pump/2");
        assert_eq!(key(&[Value::Float(7e6)]), key(&[Value::Int(7_000_000)]));
        assert_eq!(key(&["a b\r\n*>=é".into()]), "a=20b=0D=0A=2A=3E=3D=C3=A9");
        assert_eq!([key(&["".into()]), key(&["a..".into()])], ["=", "a=2E=2E"]);
        assert_eq!([key(&["a.b".into(), "c".into()]), key(&["a".into(), "b.c".into()])], ["a=2Eb.c", "a.b=2Ec"]);
    }

    #[test]
    fn a_key_gives_its_values_back() {
        assert_eq!(key_values("a=20b.c=C3=A9", 1), Some(vec!["a b.cé".into()]));
        assert_eq!(key_values("a=2Eb.=", 2), Some(vec!["a.b".into(), "".into()]));
        assert_eq!(["a=b", "=FF", "=é1"].map(|name| key_values(name, 1)), [None, None, None]);
    }
}
