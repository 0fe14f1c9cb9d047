//! The format `auto`: rows where a payload has them, and otherwise the payload as one value.
//!
//! Invariant: no payload fails. Whatever is not understood is kept, as text or as bytes.

use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, Shape, Value};

use super::without_byte_order_mark;
use crate::json;

#[derive(Debug)]
pub struct AutoReader {
    parser: json::Parser,
    /// That of a row with the one column `value`.
    bare: Arc<Shape>,
}

impl AutoReader {
    pub fn new(parser: json::Parser) -> Self {
        Self { parser, bare: Shape::of(["value"]) }
    }

    pub fn read(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) {
        let unmarked = without_byte_order_mark(payload);
        let before = out.len();
        let repaired = out.repaired;
        match unmarked.trim_ascii_start().first() {
            None => return,
            Some(b'{' | b'[') if self.parser.rows_of(unmarked, envelope, out).is_ok() => return,
            // An array may have given rows before an element that is none.
            Some(_) => out.retract_rows(before),
        }
        out.repaired = repaired;
        let value = reading_in(unmarked).map_or_else(|| Value::Bytes(payload.into()), |text| self.value_of(text));
        out.stage(value);
        out.begin_result();
        out.commit(&self.bare, envelope);
    }

    fn value_of(&mut self, text: &str) -> Value {
        // Python prints `True`.
        if let Some(flag) = [true, false].into_iter().find(|&flag| text.eq_ignore_ascii_case(word_for(flag))) {
            return flag.into();
        }
        if !may_be_json(text) {
            return text.into();
        }
        match self.parser.value_of(text) {
            // So many digits are an id, which a float would round.
            Ok(Value::Float(_)) if text.bytes().all(|byte| byte.is_ascii_digit()) => text.into(),
            Ok(value) => value,
            Err(_) => text.into(),
        }
    }
}

fn word_for(flag: bool) -> &'static str {
    if flag { "true" } else { "false" }
}

/// The text of a payload, without the line end or the NULs that a device sends after it. `None` if it is binary.
fn reading_in(payload: &[u8]) -> Option<&str> {
    let text = str::from_utf8(payload).ok()?.trim_end_matches('\0').trim_ascii();
    let is_binary = text.is_empty() || text.contains(|it: char| it.is_control() && !it.is_ascii_whitespace());
    (!is_binary).then_some(text)
}

/// Spares a word such as `ON` the making of an error, and keeps a code such as `007` or `+4930123` from being a number.
fn may_be_json(text: &str) -> bool {
    match text.as_bytes() {
        [b'+', ..] | [b'0', b'0'..=b'9', ..] => text.contains('.'),
        [first, ..] if first.is_ascii_alphabetic() => {
            ["null", "nan", "inf", "infinity"].iter().any(|word| text.eq_ignore_ascii_case(word))
        }
        _ => true,
    }
}
