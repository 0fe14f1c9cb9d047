//! Arrays. Elements compare by value, so 7 is 7.0 and is not "7", and an empty array is a value.

use brooklet_core::data::{Text, Value};
use brooklet_core::settings::Limits;
use foldhash::HashSet;

use super::call::{Call, Outcome};
use super::declare::{Compile, Depends, Kind, OnNull};
use super::string::{count, position};
use super::{Function, Param, Role};
use crate::ExprError;
use crate::access::element;
use crate::convert::cast_to_text;

const A: Param = Param::array("a");
const A_AND_B: &[Param] = &[A, Param::array("b")];
const A_AND_V: &[Param] = &[A, Param::any("v")];
const ONE: &str = r#"{"a":[10,9,null,10]}"#;
const TWO: &str = r#"{"a":[3,1,1],"b":[2,3]}"#;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("cardinality", &[Param::any("a")], |call| {
        Ok(count(match call.get(0) {
            Value::Array(items) => items.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        }))
    })
    .on_null(OnNull::Integer(0))
    .doc("The number of elements, and 0 for anything but an array.")
    .given(ONE)
    .example("cardinality(a)", "4"),
    Function::scalar("array_cardinality", &[A], |call| Ok(count(present(call.array(0)?).count())))
        .on_null(OnNull::Integer(0))
        .doc("The number of elements that are not null. Null gives 0.")
        .given(ONE)
        .example("array_cardinality(a)", "3"),
    Function::scalar("array_create", &[Param::any("v").optional().repeated()], |call| {
        let items: Vec<_> = call.all().filter(|value| !value.is_null()).cloned().collect();
        Ok((!items.is_empty()).then_some(items).into())
    })
    .on_null(OnNull::Run)
    .doc("An array of the values that are not null, or null if there are none.")
    .example(r#"array_create(1, missing, "x")"#, r#"[1,"x"]"#),
    Function::scalar("element_at", &[Param::any("a"), Param::any("i")], |call| {
        element(call.get(0), call.get(1)).map(|found| found.into_owned()).map_err(|why| call.error(why))
    })
    .doc(
        "`a[i]`: an element, counted from the end if `i` is negative, or an object's member. Out of range is an error.",
    )
    .given(ONE)
    .example("element_at(a, 1)", "9"),
    Function::scalar("array_position", A_AND_V, |call| {
        Ok(position(call.array(0)?.iter().position(|item| item == call.get(1))))
    })
    .on_null(OnNull::Run)
    .doc("Where `v`, which may be null, first occurs, or -1.")
    .given(ONE)
    .example("array_position(a, 10)", "0"),
    Function::scalar("array_last_position", A_AND_V, |call| {
        Ok(position(call.array(0)?.iter().rposition(|item| item == call.get(1))))
    })
    .on_null(OnNull::Run)
    .doc("Where `v`, which may be null, last occurs, or -1.")
    .given(ONE)
    .example("array_last_position(a, 10)", "3"),
    Function::scalar("array_contains", A_AND_V, |call| Ok(call.array(0)?.contains(call.get(1)).into()))
        .on_null(OnNull::Run)
        .doc("Whether `v` occurs. A null array gives false.")
        .given(ONE)
        .example("array_contains(a, 9)", "true"),
    Function::scalar("array_contains_any", A_AND_B, |call| {
        let in_a = set(call.array(0)?);
        Ok(call.array(1)?.iter().any(|item| in_a.contains(item)).into())
    })
    .on_null(OnNull::False)
    .doc("Whether the arrays share an element. Null gives false.")
    .given(TWO)
    .example("array_contains_any(a, b)", "true"),
    Function::scalar("array_remove", A_AND_V, |call| {
        Ok(unless_null(call.get(0), array(call.array(0)?.iter().filter(|item| *item != call.get(1)))))
    })
    .on_null(OnNull::Run)
    .doc("Without the elements that equal `v`, which may be null.")
    .given(ONE)
    .example("array_remove(a, 10)", "[9,null]"),
    Function::scalar("array_distinct", &[A], |call| Ok(distinct(call.array(0)?, &[])))
        .doc("The first occurrence of each element.")
        .given(ONE)
        .example("array_distinct(a)", "[10,9,null]"),
    Function::scalar("array_union", A_AND_B, |call| Ok(distinct(call.array(0)?.iter().chain(call.array(1)?), &[])))
        .on_null(OnNull::Run)
        .doc("The distinct elements of both. Null counts as empty.")
        .given(TWO)
        .example("array_union(a, b)", "[3,1,2]"),
    Function::scalar("array_except", A_AND_B, |call| {
        Ok(unless_null(call.get(0), distinct(call.array(0)?, call.array(1)?)))
    })
    .on_null(OnNull::Run)
    .doc("The distinct elements of `a` that are not in `b`. A null `b` counts as empty.")
    .given(TWO)
    .example("array_except(a, b)", "[1]"),
    Function::scalar("array_intersect", A_AND_B, |call| {
        let mut unmatched = set(call.array(0)?);
        Ok(array(call.array(1)?.iter().filter(|item| unmatched.remove(item))))
    })
    .doc("The distinct elements that both have, in the order of `b`.")
    .given(TWO)
    .example("array_intersect(a, b)", "[3]"),
    Function::scalar("array_min", &[A], |call| extreme(call, Ord::min))
        .doc("The least element that is not null. Mixed types are an error.")
        .given(ONE)
        .example("array_min(a)", "9"),
    Function::scalar("array_max", &[A], |call| extreme(call, Ord::max))
        .doc("The greatest element that is not null. Mixed types are an error.")
        .given(ONE)
        .example("array_max(a)", "10"),
    Function::scalar("array_concat", &[A.repeated()], concat)
        .on_null(OnNull::Run)
        .doc("The arrays end to end. Nulls are skipped, and only nulls give null.")
        .given(TWO)
        .example("array_concat(a, b)", "[3,1,1,2,3]"),
    Function::scalar("array_flatten", &[A], |call| {
        Ok(array(call.array(0)?.iter().flat_map(|item| match item {
            Value::Array(inner) => inner,
            other => std::slice::from_ref(other),
        })))
    })
    .doc("Replaces each element that is an array by its elements.")
    .given(r#"{"a":[1,[2,[3]]]}"#)
    .example("array_flatten(a)", "[1,2,[3]]"),
    #[expect(clippy::disallowed_methods, reason = "it runs for every row")]
    Function::scalar("array_sort", &[A], |call| reordered(call, <[Value]>::sort))
        .doc("In ascending order: booleans, numbers, strings, other values, and nulls last.")
        .given(ONE)
        .example("array_sort(a)", "[9,10,10,null]"),
    Function::scalar("array_shuffle", &[A], |call| reordered(call, fastrand::shuffle))
        .depends_on(Depends::Moment)
        .doc("In random order.")
        .given(TWO)
        .example("array_sort(array_shuffle(a))", "[1,1,3]"),
    Function::scalar("array_map", &[Param::compiled::<Mapper>("function"), A], map)
        .doc("Applies the named scalar function of one argument to each element.")
        .given(r#"{"a":[-1,2.5]}"#)
        .example(r#"array_map("abs", a)"#, "[1,2.5]"),
    Function::scalar("array_join", &[A, Param::text("separator"), Param::text("for_null").optional()], join)
        .doc("The elements as text. Nulls are skipped, unless `for_null` is given and is not empty.")
        .given(ONE)
        .example(r#"array_join(a, "/", "-")"#, r#""10/9/-/10""#),
    Function::scalar("repeat", &[Param::any("v"), Param::integer("n")], |call| {
        let copies = call.size(1)?;
        call.reserve((call.measure(call.get(0), 1, 1)?).saturating_mul(copies))?;
        Ok(Value::Array(std::iter::repeat_n(call.get(0).clone(), copies).collect()))
    })
    .doc("An array of `n` copies.")
    .example("repeat(0, 3)", "[0,0,0]"),
    Function::scalar(
        "sequence",
        &[Param::integer("from"), Param::integer("to"), Param::integer("step").optional()],
        sequence,
    )
    .doc("The integers from `from` through `to`. The step is 1 or -1 unless it is given.")
    .example("sequence(1, 7, 3)", "[1,4,7]"),
];

pub(super) fn array<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    Value::Array(items.into_iter().cloned().collect())
}

fn present(items: &[Value]) -> impl Iterator<Item = &Value> {
    items.iter().filter(|item| !item.is_null())
}

fn set(items: &[Value]) -> HashSet<&Value> {
    items.iter().collect()
}

fn distinct<'a>(items: impl IntoIterator<Item = &'a Value>, except: &'a [Value]) -> Value {
    let mut seen = set(except);
    array(items.into_iter().filter(|item| seen.insert(item)))
}

fn unless_null(argument: &Value, result: Value) -> Value {
    if argument.is_null() { Value::Null } else { result }
}

fn reordered(call: &Call<'_>, reorder: fn(&mut [Value])) -> Outcome {
    let mut items = call.array(0)?.to_vec();
    reorder(&mut items);
    Ok(items.into())
}

fn extreme<'a>(call: &Call<'a>, choose: fn(&'a Value, &'a Value) -> &'a Value) -> Outcome {
    let mut items = present(call.array(0)?);
    let Some(mut best) = items.next() else { return Ok(Value::Null) };
    for item in items {
        if item.kind() != best.kind() {
            return Err(call.error(format_args!("cannot compare {} with {}", best.describe(), item.describe())));
        }
        best = choose(best, item);
    }
    Ok(best.clone())
}

pub(super) fn concat(call: &mut Call<'_>) -> Outcome {
    let mut items = Vec::new();
    for position in 0..call.count() {
        items.extend_from_slice(call.array(position)?);
        call.reserve(items.len())?;
    }
    Ok(call.all().any(|value| !value.is_null()).then_some(items).into())
}

/// A function that `array_map` can apply.
struct Mapper(&'static Function);

impl Compile for Mapper {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        let function = Function::find(source)?;
        let takes_a_value = function.takes(1) && !matches!(function.params[0].kind, Kind::Compiled(_));
        if function.role() != Role::Scalar || !takes_a_value || function.depends != Depends::Nothing {
            return Err(ExprError(format!("{} is not a function of one value alone", function.signature())));
        }
        Ok(Self(function))
    }
}

fn map(call: &mut Call<'_>) -> Outcome {
    let Mapper(function) = call.compiled();
    let mut mapped = Vec::new();
    let mut bytes = 0;
    for item in call.array(1)? {
        let result = call.apply(function, item)?;
        bytes = call.measure(&result, bytes, 1)?;
        mapped.push(result);
    }
    Ok(mapped.into())
}

fn join(call: &mut Call<'_>) -> Outcome {
    let separator = call.text(1);
    let for_null = call.text(2);
    let mut joined = Text::default();
    for (position, item) in call.array(0)?.iter().filter(|item| !(item.is_null() && for_null.is_empty())).enumerate() {
        joined.push_str(if position > 0 { &separator } else { "" });
        match item {
            Value::Null => joined.push_str(&for_null),
            _ => joined.push_str(&cast_to_text(item)),
        }
        call.reserve(joined.len())?;
    }
    Ok(joined.into())
}

fn sequence(call: &mut Call<'_>) -> Outcome {
    let (from, to) = (i128::from(call.integer(0)?), i128::from(call.integer(1)?));
    let step = match call.count() {
        3 => call.integer(2)?.into(),
        _ if from <= to => 1,
        _ => -1,
    };
    let length = match (to - from).checked_div(step) {
        None => return Err(call.error("`step` cannot be 0")),
        Some(_) if (to - from).signum() == -step.signum() => 0,
        Some(steps) => steps + 1,
    };
    call.reserve((2 * length).try_into().unwrap_or(usize::MAX))?;
    Ok(Value::Array((0..length).map(|steps| Value::Int((from + steps * step) as i64)).collect()))
}
