//! JSON text, and JSONPath queries of values.

use std::borrow::Cow;

use brooklet_codec::json::{parse_value, write_value};
use brooklet_core::data::{RowError, Value};

use super::array::array;
use super::call::{Call, Outcome};
use super::declare::OnNull;
use super::json_path::JsonPath;
use super::{Function, Param};

const QUERY: &[Param] = &[Param::any("v"), Param::compiled::<JsonPath>("path")];
const SLOTS: &str = r#"{"slots":[{"id":"a","load":35},{"id":"b","load":80}]}"#;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("to_json", &[Param::any("v")], to_json)
        .doc("As JSON text, with keys in order.")
        .given(r#"{"b":[1],"a":"x"}"#)
        .example("to_json(*)", r#""{\"a\":\"x\",\"b\":[1]}""#),
    Function::scalar("parse_json", &[Param::text("s")], |call| match call.get(0) {
        Value::Bytes(_) => parse(call, &call.text(0)),
        _ => parse(call, call.string(0)?),
    })
    .doc("The value that JSON text stands for.")
    .example(r#"parse_json("[1, 2.5]")[1]"#, "2.5"),
    Function::scalar("json_path_query", QUERY, |call| {
        query(call, &*document(call)?, |found| match found {
            Found::One(value) => value.cloned().into(),
            Found::Many(values) => array(values),
        })
    })
    .doc(
        "What a [path](#json-paths) leads to in a value or in JSON text: one value or null, or an array of \
         all matches.",
    )
    .given(SLOTS)
    .example(r#"json_path_query(slots, "$[*].id")"#, r#"["a","b"]"#),
    Function::scalar("json_path_query_first", QUERY, |call| {
        query(call, &*document(call)?, |found| found.first().cloned().into())
    })
    .doc("The first match, or the first element where the path leads to one array. Null if there is none.")
    .given(SLOTS)
    .example(r#"json_path_query_first(slots, "$[? @.load > 70].id")"#, r#""b""#),
    Function::scalar("json_path_exists", QUERY, |call| {
        let Ok(document) = document(call) else { return Ok(false.into()) };
        query(call, &document, |found| {
            (!matches!(found, Found::One(Some(Value::Null))) && found.first().is_some()).into()
        })
    })
    .on_null(OnNull::False)
    .doc("Whether the path leads to anything but null or an empty array.")
    .given(SLOTS)
    .example(r#"json_path_exists(slots, "$[? @.load > 90]")"#, "false"),
];

/// eKuiper's text, byte for byte, so that digests of it agree: it escapes what HTML would read.
fn to_json(call: &mut Call<'_>) -> Outcome {
    let mut json = Vec::new();
    write_value(call.get(0), &mut json).map_err(|why| call.error(why))?;
    call.reserve(json.len())?;
    let mut text = String::with_capacity(json.len());
    for character in String::from_utf8_lossy(&json).chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    Ok(text.into())
}

fn parse(call: &Call<'_>, text: &str) -> Outcome {
    parse_value(text, &call.cx.env.limits).map_err(|why| call.error(why))
}

fn document<'a>(call: &Call<'a>) -> Result<Cow<'a, Value>, RowError> {
    match call.get(0) {
        value if let Some(text) = value.as_text() => parse(call, text).map(Cow::Owned),
        other => Ok(Cow::Borrowed(other)),
    }
}

enum Found<'a> {
    /// By a path that can match at most once.
    One(Option<&'a Value>),
    Many(Vec<&'a Value>),
}

impl<'a> Found<'a> {
    fn first(&self) -> Option<&'a Value> {
        match self {
            Self::One(Some(Value::Array(items))) => items.first(),
            Self::One(value) => *value,
            Self::Many(values) => values.first().copied(),
        }
    }
}

fn query(call: &Call<'_>, document: &Value, finish: impl FnOnce(Found<'_>) -> Value) -> Outcome {
    let path = call.compiled::<JsonPath>();
    let steps = call.cx.env.limits.payload_bytes.saturating_mul(4);
    let matches = path.select(document, steps).ok_or_else(|| {
        call.error(format_args!("the query takes more than {steps} steps; raise limits.payload_bytes"))
    })?;
    if path.is_singular() {
        return Ok(finish(Found::One(matches.first().copied())));
    }
    // Long strings are copied, and one may match many times.
    call.reserve(matches.iter().filter_map(|found| found.as_str()).map(str::len).fold(0, usize::saturating_add))?;
    Ok(finish(Found::Many(matches)))
}
