//! The aggregates that pick the value of one row: `first_value`, `arg_min` and `arg_max`.

use std::cmp::Ordering;

use brooklet_core::data::Value;

use super::accumulator::beats;
use crate::{Function, Param};

const VALUE_AND_KEY: &[Param] = &[Param::any("e"), Param::any("key")];
const ROOMS: &str = r#"{"room":"a","t":21} {"room":"b","t":24} {"room":"c","t":19}"#;

pub const FUNCTIONS: &[Function] = &[
    Function::aggregate("first_value", &[Param::any("e"), Param::boolean("skipNull").optional()])
        .doc("The first value or, with `skipNull`, the first one that is not null.")
        .given(r#"{"v":null} {"v":2} {"v":3}"#)
        .example("first_value(v, true)", "2"),
    Function::aggregate("arg_min", VALUE_AND_KEY)
        .doc("`e` in the row with the least `key`, and of several the first. A row in which either is null is skipped.")
        .given(ROOMS)
        .example("arg_min(room, t)", r#""c""#),
    Function::aggregate("arg_max", VALUE_AND_KEY)
        .doc("`e` in the row with the greatest `key`, and of several the first. A row in which either is null is skipped.")
        .given(ROOMS)
        .example("arg_max(room, t)", r#""b""#),
];

/// Keeps whichever of two pairs `[value, key]` has the better key. `best` is null before the first.
pub(super) fn keep_better(best: &mut Value, pair: &Value, side: Ordering) {
    if beats(key_of(pair), key_of(best), side) {
        *best = pair.clone();
    }
}

fn key_of(pair: &Value) -> &Value {
    match pair {
        Value::Array(pair) => pair.last().unwrap_or(&Value::Null),
        _ => &Value::Null,
    }
}
