//! Truth, comparison, defaults and kinds.

use std::cmp::Ordering;

use brooklet_core::data::{RowError, Value};

use super::{Body, Call, Function, MANY, pure};

pub const ALL: &[Function] = &[
    Function { name: "and", arguments: 1..=MANY, body: Body::FirstThatIs(false) },
    Function { name: "or", arguments: 1..=MANY, body: Body::FirstThatIs(true) },
    pure("not", 1..=1, |call| Ok((!is_true(&call.args[0])).into())),
    pure("eq", 2..=MANY, |call| Ok(equals_any(call)?.into())),
    pure("ne", 2..=2, |call| Ok((!equals_any(call)?).into())),
    pure("lt", 2..=2, |call| Ok(order(call)?.is_lt().into())),
    pure("le", 2..=2, |call| Ok(order(call)?.is_le().into())),
    pure("gt", 2..=2, |call| Ok(order(call)?.is_gt().into())),
    pure("ge", 2..=2, |call| Ok(order(call)?.is_ge().into())),
    pure("deepEqual", 2..=2, |call| Ok((call.args[0] == call.args[1]).into())),
    pure("empty", 1..=1, |call| Ok((!is_true(&call.args[0])).into())),
    pure("default", 1..=2, |call| Ok(call.args.get(1).filter(|it| is_true(it)).unwrap_or(&call.args[0]).clone())),
    pure("coalesce", 0..=MANY, |call| Ok(call.args.iter().find(|it| is_true(it)).cloned().into())),
    pure("all", 0..=MANY, |call| Ok(call.args.iter().all(is_true).into())),
    pure("any", 0..=MANY, |call| Ok(call.args.iter().any(is_true).into())),
    pure("ternary", 3..=3, |call| Ok(call.args[usize::from(!is_true(&call.args[2]))].clone())),
    pure("fail", 1..=1, |call| Err(RowError::new(call.text(0)?))),
    pure("kindOf", 1..=1, |call| Ok(go_names(&call.args[0]).kind.into())),
    pure("kindIs", 2..=2, |call| Ok((call.text(0)? == go_names(&call.args[1]).kind).into())),
    pure("typeOf", 1..=1, |call| Ok(go_names(&call.args[0]).full.into())),
    pure("typeIs", 2..=2, |call| Ok((call.text(0)? == go_names(&call.args[1]).full).into())),
];

/// Null, false, zero and whatever is empty are false.
pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Str(text) => !text.is_empty(),
        Value::Bytes(bytes) => !bytes.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(row) => !row.view().values.is_empty(),
        other => other.as_f64() != Some(0.0),
    }
}

fn equals_any(call: &Call<'_>) -> Result<bool, RowError> {
    let first = &call.args[0];
    for other in &call.args[1..] {
        if first == other {
            return Ok(true);
        }
        if first.kind() != other.kind() && !first.is_null() && !other.is_null() {
            return Err(incomparable(first, other));
        }
    }
    Ok(false)
}

fn order(call: &Call<'_>) -> Result<Ordering, RowError> {
    let left = &call.args[0];
    let right = &call.args[1];
    let has_order = left.as_number().is_some() || matches!(left, Value::Str(_) | Value::Time(_));
    if has_order && left.kind() == right.kind() { Ok(left.cmp(right)) } else { Err(incomparable(left, right)) }
}

fn incomparable(left: &Value, right: &Value) -> RowError {
    RowError::new(format!("cannot compare {} with {}", left.describe(), right.describe()))
}

pub struct GoNames {
    kind: &'static str,
    pub full: &'static str,
}

/// What Go calls the value's type. An untyped number is a float there.
pub fn go_names(value: &Value) -> GoNames {
    let (kind, full) = match value {
        Value::Null => ("invalid", "<nil>"),
        Value::Bool(_) => ("bool", "bool"),
        Value::Int(_) => ("int64", "int64"),
        Value::Whole(_) | Value::Big(_) | Value::Float(_) => ("float64", "float64"),
        Value::Str(_) => ("string", "string"),
        Value::Bytes(_) => ("slice", "[]uint8"),
        Value::Time(_) => ("struct", "time.Time"),
        Value::Array(_) => ("slice", "[]interface {}"),
        Value::Object(_) => ("map", "map[string]interface {}"),
    };
    GoNames { kind, full }
}
