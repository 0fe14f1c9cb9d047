//! Lists and dicts.

use brooklet_core::data::{Row, RowError, RowRef, Value};
use foldhash::HashSet;
use indexmap::{IndexMap, IndexSet};

use super::{Answer, Body, Call, Function, MANY, is_true, list_of, pure, text_of};

pub const ALL: &[Function] = &[
    Function { name: "index", arguments: 1..=MANY, body: Body::Index },
    Function { name: "len", arguments: 1..=1, body: Body::Len },
    pure("list", 0..=MANY, |call| Ok(copied(call.args))),
    pure("tuple", 0..=MANY, |call| Ok(copied(call.args))),
    pure("first", 1..=1, |call| Ok(call.list(0)?.first().cloned().into())),
    pure("last", 1..=1, |call| Ok(call.list(0)?.last().cloned().into())),
    pure("rest", 1..=1, |call| Ok(copied(call.list(0)?.iter().skip(1)))),
    pure("initial", 1..=1, |call| Ok(copied(call.list(0)?.iter().rev().skip(1).rev()))),
    pure("reverse", 1..=1, |call| Ok(copied(call.list(0)?.iter().rev()))),
    pure("append", 2..=2, append),
    pure("push", 2..=2, append),
    pure("chunk", 2..=2, |call| match call.count(0)? {
        0 => Err(call.mismatch(0, "1 or more")),
        size => Ok(list_of(call.list(1)?.chunks(size).map(copied))),
    }),
    pure("prepend", 2..=2, |call| Ok(copied(call.args[1..].iter().chain(call.list(0)?)))),
    pure("concat", 0..=MANY, |call| Ok(copied(each(call, Call::list)?.into_iter().flatten()))),
    pure("compact", 1..=1, |call| Ok(copied(call.list(0)?.iter().filter(|item| is_true(item))))),
    pure("uniq", 1..=1, |call| Ok(copied(call.list(0)?.iter().collect::<IndexSet<_>>()))),
    pure("without", 1..=MANY, without),
    pure("has", 2..=2, |call| Ok(call.list(1)?.contains(&call.args[0]).into())),
    pure("slice", 1..=3, slice),
    pure("toStrings", 1..=1, |call| Ok(list_of(texts(call)?))),
    pure("sortAlpha", 1..=1, sort_alpha),
    pure("dict", 0..=MANY, dict),
    pure("get", 2..=2, |call| Ok(call.dict(0)?.get(&call.text(1)?).cloned().unwrap_or_else(|| "".into()))),
    pure("hasKey", 2..=2, |call| Ok(call.dict(0)?.get(&call.text(1)?).is_some().into())),
    pure("keys", 1..=MANY, |call| {
        Ok(list_of(each(call, Call::dict)?.into_iter().flat_map(RowRef::sorted).map(|(name, _)| name)))
    }),
    pure("values", 1..=1, |call| Ok(copied(call.dict(0)?.sorted().map(|(_, value)| value)))),
    pure("pick", 1..=MANY, |call| sift(call, true)),
    pure("omit", 1..=MANY, |call| sift(call, false)),
    pure("pluck", 1..=MANY, pluck),
    pure("dig", 3..=MANY, dig),
    pure("deepCopy", 1..=1, |call| Ok(call.args[0].clone())),
    Function { name: "set", arguments: 3..=3, body: Body::Updating(set) },
    Function { name: "unset", arguments: 2..=2, body: Body::Updating(|call| sift(call, false)) },
    Function { name: "merge", arguments: 1..=MANY, body: Body::Updating(|call| merge(call, false)) },
    Function { name: "mergeOverwrite", arguments: 1..=MANY, body: Body::Updating(|call| merge(call, true)) },
];

fn copied<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    list_of(items.into_iter().cloned())
}

fn dict_of<'a>(members: impl Iterator<Item = (&'a str, &'a Value)>) -> Value {
    Row::from_pairs(members.map(|(name, value)| (name, value.clone()))).into()
}

fn each<'a, T>(call: &Call<'a>, read: fn(&Call<'a>, usize) -> Result<T, RowError>) -> Result<Vec<T>, RowError> {
    (0..call.args.len()).map(|position| read(call, position)).collect()
}

fn append(call: &Call<'_>) -> Answer {
    Ok(copied(call.list(0)?.iter().chain(&call.args[1..])))
}

fn without(call: &Call<'_>) -> Answer {
    let unwanted: HashSet<_> = call.args[1..].iter().collect();
    Ok(copied(call.list(0)?.iter().filter(|item| !unwanted.contains(item))))
}

fn slice(call: &Call<'_>) -> Answer {
    let bounds = |length: usize| {
        let bound = |position, default| if position < call.args.len() { call.count(position) } else { Ok(default) };
        match (bound(1, 0)?, bound(2, length)?) {
            (start, end) if start <= end && end <= length => Ok(start..end),
            (start, end) => Err(RowError::new(format!("{start} to {end} is not within a length of {length}"))),
        }
    };
    if let Value::Str(text) = &call.args[0] {
        let characters: Vec<_> = text.chars().collect();
        return Ok(String::from_iter(&characters[bounds(characters.len())?]).into());
    }
    let items = call.list(0)?;
    Ok(copied(&items[bounds(items.len())?]))
}

fn texts(call: &Call<'_>) -> Result<Vec<String>, RowError> {
    Ok(call.list(0)?.iter().filter(|item| !item.is_null()).map(|item| text_of(item).into_owned()).collect())
}

fn sort_alpha(call: &Call<'_>) -> Answer {
    let mut texts = texts(call)?;
    texts.sort_unstable();
    Ok(list_of(texts))
}

/// A last key with no value gets an empty string.
fn dict(call: &Call<'_>) -> Answer {
    let member = |pair: &[Value]| (text_of(&pair[0]).into_owned(), pair.get(1).cloned().unwrap_or_else(|| "".into()));
    Ok(Row::from_pairs(call.args.chunks(2).map(member)).into())
}

fn set(call: &Call<'_>) -> Answer {
    Ok(dict_of(call.dict(0)?.iter().chain([(call.text(1)?.as_ref(), &call.args[2])])))
}

fn sift(call: &Call<'_>, keep_named: bool) -> Answer {
    let names: HashSet<_> = call.args[1..].iter().map(text_of).collect();
    Ok(dict_of(call.dict(0)?.iter().filter(|(name, _)| names.contains(*name) == keep_named)))
}

fn pluck(call: &Call<'_>) -> Answer {
    let name = call.text(0)?;
    let found = (1..call.args.len()).map(|position| Ok(call.dict(position)?.get(&name)));
    Ok(copied(found.collect::<Result<Vec<_>, RowError>>()?.into_iter().flatten()))
}

/// The keys come first, then the default, then the dict.
fn dig(call: &Call<'_>) -> Answer {
    let (keys, tail) = call.args.split_at(call.args.len() - 2);
    let found = keys.iter().try_fold(&tail[1], |value, key| match value {
        Value::Object(row) => row.get(&text_of(key)),
        _ => None,
    });
    Ok(found.unwrap_or(&tail[0]).clone())
}

fn merge(call: &Call<'_>, overwrite: bool) -> Answer {
    Ok(merged(&each(call, Call::dict)?, overwrite))
}

fn merged(dicts: &[RowRef<'_>], overwrite: bool) -> Value {
    let mut candidates = IndexMap::<&str, Vec<&Value>>::new();
    for (name, value) in dicts.iter().flat_map(|dict| dict.iter()) {
        candidates.entry(name).or_default().push(value);
    }
    let choose = |values: &[&Value]| {
        let first_set = values.iter().find(|value| is_true(value)).filter(|_| !overwrite);
        match *first_set.unwrap_or(&values[values.len() - 1]) {
            Value::Object(_) if values.len() > 1 => {
                let dicts =
                    values.iter().filter_map(|it| if let Value::Object(row) = it { Some(row.view()) } else { None });
                merged(&dicts.collect::<Vec<_>>(), overwrite)
            }
            chosen => chosen.clone(),
        }
    };
    Row::from_pairs(candidates.iter().map(|(name, values)| (*name, choose(values)))).into()
}
