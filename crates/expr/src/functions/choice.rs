//! One of several values, by a condition or by size.

use brooklet_core::data::Value;

use super::call::{Call, Outcome};
use super::declare::OnNull;
use super::{Function, Param};
use crate::compare::Comparison;

const VALUES: &[Param] = &[Param::any("v").repeated()];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::branching("if", &[Param::boolean("condition"), Param::any("then"), Param::any("else").optional()])
        .doc("`then` where the condition is true, and otherwise `else` or null. The other one is not evaluated.")
        .given(r#"{"n":0}"#)
        .example("if(n > 0, 100 / n, -1)", "-1"),
    Function::scalar("nullif", &[Param::any("v"), Param::any("other")], nullif)
        .on_null(OnNull::Run)
        .doc("Null where `v` equals `other`, and otherwise `v`. Values of different kinds are not equal.")
        .given(r#"{"temp":-127} {"temp":21}"#)
        .example("nullif(temp, -127)", "null, then 21"),
    Function::scalar("least", VALUES, |call| extreme(call, Comparison::Less))
        .on_null(OnNull::Run)
        .doc("The least of some numbers, strings or datetimes. Nulls are skipped.")
        .given(r#"{"level":104}"#)
        .example("least(level, missing, 100)", "100"),
    Function::scalar("greatest", VALUES, |call| extreme(call, Comparison::Greater))
        .on_null(OnNull::Run)
        .doc("The greatest of some numbers, strings or datetimes. Nulls are skipped.")
        .given(r#"{"level":-3}"#)
        .example("greatest(level, 0)", "0"),
];

fn nullif(call: &mut Call<'_>) -> Outcome {
    let is_equal = Comparison::Equal.test(call.get(0), call.get(1), call.cx).unwrap_or(false);
    Ok(if is_equal { Value::Null } else { call.get(0).clone() })
}

fn extreme(call: &Call<'_>, beats: Comparison) -> Outcome {
    let mut best = &Value::Null;
    for value in call.all() {
        if best.is_null() || beats.test(value, best, call.cx).map_err(|error| call.error(error.reason()))? {
            best = value;
        }
    }
    Ok(best.clone())
}
