//! Text. Positions and lengths count characters, and a value that is not text is printed first.

use brooklet_core::data::{RowError, Text, Value};

use super::call::{Call, Outcome};
use super::declare::OnNull;
use super::locale::Locale;
use super::{Function, Param, array};
use crate::Expr;
use crate::ExprError;

const S: Param = Param::text("s");
const S_AND_PART: &[Param] = &[S, Param::text("part")];
const S_AND_N: &[Param] = &[S, Param::integer("n")];

/// The operator `||`.
pub(super) static CONCATENATION: Function = Function::scalar("||", &[Param::any("a"), Param::any("b")], concatenate);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("concat", &[S.repeated()], concat)
        .on_null(OnNull::Run)
        .doc("Joins text, or arrays if they all are. Nulls are skipped.")
        .given(r#"{"line":7}"#)
        .example(r#"concat("L", line, missing)"#, r#""L7""#),
    Function::scalar("length", &[Param::any("v")], length)
        .on_null(OnNull::Integer(0))
        .doc("The number of characters, elements, members or bytes. Null gives 0.")
        .example(r#"length("温度")"#, "2"),
    Function::scalar("numbytes", &[S], |call| Ok(count(call.bytes(0).len())))
        .on_null(OnNull::Integer(0))
        .doc("The number of bytes in UTF-8. Null gives 0.")
        .example(r#"numbytes("温度")"#, "6"),
    Function::scalar("lower", &[S], |call| Ok(recased(&call.text(0), char::to_lowercase)))
        .doc("In lower case.")
        .example(r#"lower("Pump-É")"#, r#""pump-é""#),
    Function::scalar("upper", &[S], |call| Ok(recased(&call.text(0), char::to_uppercase)))
        .doc("In upper case.")
        .example(r#"upper("pump-é")"#, r#""PUMP-É""#),
    Function::scalar("trim", &[S], |call| Ok(call.text(0).trim().into()))
        .doc("Without white space at either end.")
        .example(r#"trim(" on ")"#, r#""on""#),
    Function::scalar("ltrim", &[S], |call| Ok(call.text(0).trim_start().into()))
        .doc("Without white space at the start.")
        .example(r#"ltrim(" on ")"#, r#""on ""#),
    Function::scalar("rtrim", &[S], |call| Ok(call.text(0).trim_end().into()))
        .doc("Without white space at the end.")
        .example(r#"rtrim(" on ")"#, r#"" on""#),
    Function::scalar("reverse", &[S], |call| Ok(call.text(0).chars().rev().collect::<Text>().into()))
        .doc("The characters in reverse order.")
        .example(r#"reverse("abc")"#, r#""cba""#),
    Function::scalar("lpad", S_AND_N, |call| Ok((spaces(call)? + &call.text(0)).into()))
        .doc("Adds `n` spaces at the start.")
        .example(r#"lpad("on", 1)"#, r#"" on""#),
    Function::scalar("rpad", S_AND_N, |call| Ok((call.text(0).into_owned() + &spaces(call)?).into()))
        .doc("Adds `n` spaces at the end.")
        .example(r#"rpad("on", 1)"#, r#""on ""#),
    Function::scalar("startswith", S_AND_PART, |call| Ok(call.text(0).starts_with(&*call.text(1)).into()))
        .on_null(OnNull::False)
        .doc("Whether `s` starts with `part`. Null gives false.")
        .example(r#"startswith("th-01", "th")"#, "true"),
    Function::scalar("endswith", S_AND_PART, |call| Ok(call.text(0).ends_with(&*call.text(1)).into()))
        .on_null(OnNull::False)
        .doc("Whether `s` ends with `part`. Null gives false.")
        .example(r#"endswith("th-01", "02")"#, "false"),
    Function::scalar("indexof", S_AND_PART, |call| {
        let text = call.text(0);
        Ok(position(text.find(&*call.text(1)).map(|offset| text[..offset].chars().count())))
    })
    .on_null(OnNull::Integer(-1))
    .doc("Where `part` first occurs. It is -1 if it does not, and for null.")
    .example(r#"indexof("温度-01", "-")"#, "2"),
    Function::scalar("substring", &[S, Param::integer("from"), Param::integer("to").optional()], substring)
        .checked_by(check_substring)
        .doc("The characters from `from` up to, but not including, `to` or the end.")
        .example(r#"substring("SN-2024", 3, 5)"#, r#""20""#),
    Function::scalar("split", &[S, Param::text("separator")], split)
        .doc("An array of the pieces between the separators. An empty separator gives the characters.")
        .example(r#"split("plant/line1/temp", "/")"#, r#"["plant","line1","temp"]"#),
    Function::scalar("replace", &[S, Param::text("old"), Param::text("new")], replace)
        .doc("With `new` in place of each `old`. An empty `old` changes nothing.")
        .example(r#"replace("21,5", ",", ".")"#, r#""21.5""#),
    Function::scalar("split_value", &[S, Param::text("separator"), Param::integer("i")], split_value)
        .doc("Piece `i`, counted from the end if negative. Out of range is an error.")
        .example(r#"split_value("plant/line1/temp", "/", 1)"#, r#""line1""#),
    Function::scalar(
        "format",
        &[Param::number("x"), Param::integer("places"), Param::compiled::<Locale>("locale").optional()],
        format,
    )
    .doc("A number with a fixed number of decimal places. A locale, which needs a country, groups the digits.")
    .example(r#"format(1234.567, 2, "de_DE")"#, r#""1.234,57""#),
];

pub(super) fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

/// -1 where nothing was found.
pub(super) fn position(found: Option<usize>) -> Value {
    found.map_or(Value::Int(-1), count)
}

fn concat(call: &mut Call<'_>) -> Outcome {
    let mut present = call.all().filter(|value| !value.is_null()).peekable();
    if present.peek().is_some() && present.all(|value| matches!(value, Value::Array(_))) {
        return array::concat(call);
    }
    let mut joined = Text::default();
    for position in 0..call.count() {
        joined.push_str(&call.text(position));
        call.reserve(joined.len())?;
    }
    Ok(joined.into())
}

/// As `concat`, but bytes stay bytes.
fn concatenate(call: &mut Call<'_>) -> Outcome {
    match (call.get(0), call.get(1)) {
        (Value::Bytes(left), Value::Bytes(right)) => Ok([&left[..], &right[..]].concat().into()),
        _ => concat(call),
    }
}

fn length(call: &mut Call<'_>) -> Outcome {
    Ok(count(match call.get(0) {
        Value::Array(items) => items.len(),
        Value::Object(row) => row.view().values.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => call.text(0).chars().count(),
    }))
}

/// One character for one, as in Go: `ß` does not become `SS`.
fn recased<I: ExactSizeIterator<Item = char>>(text: &str, recase: impl Fn(char) -> I) -> Value {
    let one = |original| Some(recase(original)).filter(|new| new.len() == 1).and_then(|mut new| new.next());
    text.chars().map(|original| one(original).unwrap_or(original)).collect::<Text>().into()
}

fn spaces(call: &Call<'_>) -> Result<String, RowError> {
    let count = call.size(1)?;
    call.reserve(count).map(|()| " ".repeat(count))
}

fn substring(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0);
    let from = call.size(1)?;
    let to = if call.count() > 2 { call.size(2)? } else { usize::MAX };
    let length =
        to.checked_sub(from).ok_or_else(|| call.error(format_args!("`to` ({to}) is before `from` ({from})")))?;
    Ok(text.chars().skip(from).take(length).collect::<Text>().into())
}

fn check_substring(args: &[Expr]) -> Result<(), ExprError> {
    let bound = |position: usize| args.get(position)?.as_constant()?.as_i64();
    match (bound(1), bound(2)) {
        (Some(..0), _) | (_, Some(..0)) => Err(ExprError("positions count from 0, and cannot be negative".to_owned())),
        (Some(from), Some(to)) if to < from => Err(ExprError(format!("`to` ({to}) is before `from` ({from})"))),
        _ => Ok(()),
    }
}

/// An empty separator splits between characters, with no empty pieces at the ends.
fn pieces_of<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(separator).filter(move |piece| !(separator.is_empty() && piece.is_empty()))
}

fn split(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Array(pieces_of(&call.text(0), &call.text(1)).map(Value::from).collect()))
}

fn replace(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0);
    let old = call.text(1);
    let new = call.text(2);
    if old.is_empty() {
        return Ok(text.as_ref().into());
    }
    call.reserve(text.matches(&*old).count().saturating_mul(new.len()))?;
    Ok(text.replace(&*old, &new).into())
}

fn split_value(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0);
    let separator = call.text(1);
    let index = call.integer(2)?;
    let pieces = || pieces_of(&text, &separator);
    let from_start = if index < 0 { index + pieces().count() as i64 } else { index };
    usize::try_from(from_start).ok().and_then(|index| pieces().nth(index)).map(Value::from).ok_or_else(|| {
        call.error(format_args!(
            "there is no piece {index} among the {} of {}",
            pieces().count(),
            call.get(0).describe()
        ))
    })
}

fn format(call: &mut Call<'_>) -> Outcome {
    /// The last place in which a float can have a digit other than 0.
    const MAX_PLACES: usize = 1074;
    let number = call.number(0)?;
    let places = call.size(1)?;
    if places > MAX_PLACES {
        return Err(call.error(format_args!("`places` can be at most {MAX_PLACES}, not {places}")));
    }
    let plain = match call.get(0) {
        Value::Float(_) => format!("{number:.places$}"),
        whole if places == 0 => whole.to_string(),
        whole => format!("{whole}.{:0places$}", 0),
    };
    Ok(if call.count() > 2 { call.compiled::<Locale>().localize(&plain) } else { plain }.into())
}
