//! Keeps the digits of numbers that a declared decimal column can hold, and a float cannot.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{DataType, Field, Refined, Schema};
use serde_json::value::RawValue;

type Members<'a> = HashMap<String, &'a RawValue>;

/// Whether a column is a decimal with more digits than a float has.
pub(crate) fn has_wide_decimals(schema: &Schema) -> bool {
    let is_wide = |field: &Field| match field.data_type {
        DataType::Refined(Refined::Decimal { precision, .. }) => u32::from(precision) > f64::DIGITS,
        _ => false,
    };
    schema.fields.iter().any(is_wide)
}

/// Makes a string of each number that its decimal column holds more exactly than a float.
/// `json` is an object, or an array of objects. Anything else is left for the parser to judge.
pub fn quote_long_decimals<'a>(json: &'a [u8], schema: &Schema) -> Cow<'a, [u8]> {
    if !has_wide_decimals(schema) {
        return json.into();
    }
    let ranges = long_decimals_in(json, schema);
    if ranges.is_empty() {
        return json.into();
    }
    let mut quoted = Vec::with_capacity(json.len() + 2 * ranges.len());
    let mut copied = 0;
    for range in ranges {
        quoted.extend_from_slice(&json[copied..range.start]);
        copied = range.end;
        quoted.push(b'"');
        quoted.extend_from_slice(&json[range]);
        quoted.push(b'"');
    }
    quoted.extend_from_slice(&json[copied..]);
    quoted.into()
}

/// Where those numbers are, in order.
fn long_decimals_in(json: &[u8], schema: &Schema) -> Vec<Range<usize>> {
    let objects: Vec<Members<'_>> = match json.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(json).unwrap_or_default(),
        _ => serde_json::from_slice::<Members<'_>>(json).into_iter().collect(),
    };
    let mut ranges = Vec::new();
    for members in &objects {
        for field in &schema.fields {
            if let DataType::Refined(refined) = &field.data_type
                && let Some(number) = members.get(field.name.as_str()).map(|raw| raw.get())
                && refined.outgrows_float(number)
            {
                let start = number.as_ptr().addr() - json.as_ptr().addr();
                ranges.push(start..start + number.len());
            }
        }
    }
    ranges.compact_sort_by_key(|range| range.start);
    ranges
}
