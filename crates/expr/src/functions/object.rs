//! Objects. Arrays made from one are in the order of its keys, and an empty object is a value.

use std::collections::BTreeMap;

use brooklet_core::data::{Row, RowError, RowRef, Shape, Value};
use foldhash::HashSet;

use super::call::{Call, Members, Outcome};
use super::declare::OnNull;
use super::string::count;
use super::{Function, Param};
use crate::Expr;
use crate::ExprError;

const O: Param = Param::object("o");
const O_AND_KEYS: &[Param] = &[O, Param::any("keys").repeated()];
const MOTOR: &str = r#"{"o":{"on":true,"rpm":900}}"#;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("keys", &[O], |call| each_member(call, |name, _| name.into()))
        .doc("The keys.")
        .given(MOTOR)
        .example("keys(o)", r#"["on","rpm"]"#),
    Function::scalar("values", &[O], |call| each_member(call, |_, value| value.clone()))
        .doc("The values.")
        .given(MOTOR)
        .example("values(o)", "[true,900]"),
    Function::scalar("items", &[O], |call| {
        each_member(call, |name, value| Value::Array([name.into(), value.clone()].into()))
    })
    .doc("The members as `[key, value]` pairs.")
    .given(MOTOR)
    .example("items(o)", r#"[["on",true],["rpm",900]]"#),
    Function::scalar("object_size", &[O], |call| Ok(count(call.object(0)?.values.len())))
        .on_null(OnNull::Integer(0))
        .doc("The number of members. Null gives 0.")
        .given(MOTOR)
        .example("object_size(o)", "2"),
    Function::scalar("object", &[Param::array("keys"), Param::array("values")], |call| {
        let keys = call.array(0)?;
        let values = call.array(1)?;
        if keys.len() != values.len() {
            return Err(call.error(format_args!("there are {} keys but {} values", keys.len(), values.len())));
        }
        build(call, keys.iter().zip(values))
    })
    .doc("Pairs up two arrays of the same length.")
    .given(r#"{"k":["l1","l2"],"v":[230,231]}"#)
    .example("object(k, v)", r#"{"l1":230,"l2":231}"#),
    Function::scalar("zip", &[Param::array("pairs")], |call| {
        from_items(call, "a [key, value] pair", |item| match item {
            Value::Array(pair) if pair.len() == 2 => Some((&pair[0], &pair[1])),
            _ => None,
        })
    })
    .doc("An object of `[key, value]` pairs. Nulls are skipped.")
    .given(r#"{"pairs":[["rpm",900]]}"#)
    .example("zip(pairs)", r#"{"rpm":900}"#),
    Function::scalar("object_construct", &[Param::any("key, value").optional().repeated()], |call| {
        let keys = call.all().step_by(2);
        let values = call.all().skip(1).step_by(2);
        build(call, keys.zip(values))
    })
    .on_null(OnNull::Run)
    .checked_by(check_pairs)
    .doc("An object of these members. A null key is skipped, and a null value is kept.")
    .example(r#"object_construct("id", 7, "v", missing)"#, r#"{"id":7,"v":null}"#),
    Function::scalar("object_concat", &[O, O.repeated()], |call| {
        let mut members = Members::default();
        for position in (0..call.count()).filter(|&position| !call.get(position).is_null()) {
            members.extend(call.object(position)?.iter().map(|(name, value)| (name, value.clone())));
        }
        Ok(call.build_object(members))
    })
    .on_null(OnNull::Run)
    .doc("Merges the top level of objects. The later value of a key wins, and nulls are skipped.")
    .given(r#"{"a":{"x":1,"y":2},"b":{"y":3}}"#)
    .example("object_concat(a, b)", r#"{"x":1,"y":3}"#),
    Function::scalar("erase", O_AND_KEYS, |call| {
        let erased: HashSet<_> = listed_keys(call)?.into_iter().collect();
        let kept = call.object(0)?.iter().filter(|(name, _)| !erased.contains(name));
        Ok(call.build_object(kept.map(|(name, value)| (name, value.clone())).collect()))
    })
    .doc("Without these keys, given singly or in arrays.")
    .given(MOTOR)
    .example(r#"erase(o, "on")"#, r#"{"rpm":900}"#),
    Function::scalar("object_pick", O_AND_KEYS, |call| {
        if call.get(0).is_null() {
            return Ok(Value::Null);
        }
        let members = pick(call.object(0)?, &listed_keys(call)?);
        Ok(call.build_object(members))
    })
    .on_null(OnNull::Run)
    .doc("With only these keys, given singly or in arrays. A key may be a dotted path.")
    .given(r#"{"o":{"id":1,"pos":{"lat":5,"lon":6}}}"#)
    .example(r#"object_pick(o, "pos.lat")"#, r#"{"pos":{"lat":5}}"#),
    Function::scalar("obj_to_kvpair_array", &[O], |call| {
        let shape = Shape::of(["key", "value"]);
        each_member(call, |name, value| Row::new(shape.clone(), [name.into(), value.clone()]).into())
    })
    .doc("The members as objects of `key` and `value`.")
    .given(r#"{"o":{"rpm":900}}"#)
    .example("obj_to_kvpair_array(o)", r#"[{"key":"rpm","value":900}]"#),
    Function::scalar("kvpair_array_to_obj", &[Param::array("a")], |call| {
        from_items(call, "an object of just `key` and `value`", |item| match item {
            Value::Object(pair) if pair.view().values.len() == 2 => pair.get("key").zip(pair.get("value")),
            _ => None,
        })
    })
    .doc("An object of items that each have just `key` and `value`. Nulls are skipped.")
    .given(r#"{"a":[{"key":"rpm","value":900}]}"#)
    .example("kvpair_array_to_obj(a)", r#"{"rpm":900}"#),
];

fn each_member(call: &Call<'_>, item: impl Fn(&str, &Value) -> Value) -> Outcome {
    Ok(Value::Array(call.object(0)?.sorted().map(|(name, value)| item(name, value)).collect()))
}

fn key<'a>(call: &Call<'_>, key: &'a Value) -> Result<&'a str, RowError> {
    key.as_text().ok_or_else(|| call.error(not_a_key(key)))
}

fn not_a_key(key: &Value) -> String {
    format!("a key must be a string, not {}", key.describe())
}

fn build<'a>(call: &mut Call<'_>, pairs: impl IntoIterator<Item = (&'a Value, &'a Value)>) -> Outcome {
    let mut members = Members::default();
    for (name, value) in pairs.into_iter().filter(|(name, _)| !name.is_null()) {
        members.insert(key(call, name)?, value.clone());
    }
    Ok(call.build_object(members))
}

fn from_items(call: &mut Call<'_>, wanted: &str, split: fn(&Value) -> Option<(&Value, &Value)>) -> Outcome {
    let pair = |item| split(item).ok_or_else(|| call.error(format_args!("{} is not {wanted}", item.describe())));
    let pairs: Vec<_> = call.array(0)?.iter().filter(|item| !item.is_null()).map(pair).collect::<Result<_, _>>()?;
    build(call, pairs)
}

fn check_pairs(args: &[Expr]) -> Result<(), ExprError> {
    if !args.len().is_multiple_of(2) {
        return Err(ExprError("the last key has no value".to_owned()));
    }
    let mut keys = args.iter().step_by(2).filter_map(Expr::as_constant);
    keys.find(|key| !key.is_null() && key.as_str().is_none()).map_or(Ok(()), |key| Err(ExprError(not_a_key(key))))
}

/// The strings after the first argument, with arrays spread and nulls skipped.
fn listed_keys<'a>(call: &Call<'a>) -> Result<Vec<&'a str>, RowError> {
    let listed = call.all().skip(1).flat_map(|argument| match argument {
        Value::Array(keys) => keys,
        single => std::slice::from_ref(single),
    });
    listed.filter(|name| !name.is_null()).map(|name| key(call, name)).collect()
}

/// A key that the object has as it stands is not taken for a path.
fn pick<'a>(object: RowRef<'a>, paths: &[&'a str]) -> Members<'a> {
    let mut members = Members::default();
    let mut deeper: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for &path in paths {
        match (object.get(path), path.split_once('.')) {
            (Some(value), _) => _ = members.insert(path, value.clone()),
            (None, Some((name, rest))) => deeper.entry(name).or_default().push(rest),
            (None, None) => {}
        }
    }
    for (name, paths) in deeper {
        if let Some(Value::Object(inner)) = object.get(name)
            && let picked = pick(inner.view(), &paths)
            && !picked.is_empty()
        {
            members.entry(name).or_insert_with(|| Row::from_pairs(picked).into());
        }
    }
    members
}
