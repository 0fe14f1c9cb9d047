//! JSON, base64, escaping, checksums and random values.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::process_property;
use sha2::Digest as _;

use super::printf::print;
use super::{Answer, Call, Function, MANY, hex, pure, text_of};
use crate::json::{parse_value, write_value};

pub const ALL: &[Function] = &[
    pure("json", 1..=1, to_json),
    pure("toJson", 1..=1, to_json),
    pure("toRawJson", 1..=1, |call| Ok(call.args[0].to_json().to_string().into())),
    pure("toPrettyJson", 1..=1, to_pretty_json),
    pure("fromJson", 1..=1, |call| Ok(parse_value(&call.text(0)?, call.limits).unwrap_or_default())),
    pure("mustFromJson", 1..=1, |call| parse_value(&call.text(0)?, call.limits).map_err(RowError::new)),
    pure("base64", 1..=1, to_base64),
    pure("b64enc", 1..=1, to_base64),
    pure("b64dec", 1..=1, |call| match BASE64_STANDARD.decode(call.text(0)?.as_ref()) {
        Ok(bytes) => Ok(String::from_utf8(bytes).map_or_else(|error| error.into_bytes().into(), Value::from)),
        Err(_) => Err(call.mismatch(0, "base64")),
    }),
    pure("urlquery", 0..=MANY, |call| {
        Ok(form_urlencoded::byte_serialize(print(call.args, false).as_bytes()).collect::<String>().into())
    }),
    pure("html", 0..=MANY, html),
    pure("sha1sum", 1..=1, |call| Ok(hex(&sha1::Sha1::digest(bytes(call)?)).into())),
    pure("sha256sum", 1..=1, |call| Ok(hex(&sha2::Sha256::digest(bytes(call)?)).into())),
    pure("sha512sum", 1..=1, |call| Ok(hex(&sha2::Sha512::digest(bytes(call)?)).into())),
    pure("js", 0..=MANY, js),
    pure("prop", 1..=1, |call| Ok(process_property(&call.text(0)?, call.now).unwrap_or_default().into())),
    pure("randAlphaNum", 1..=1, |call| random_text(call, fastrand::alphanumeric)),
    pure("randAlpha", 1..=1, |call| random_text(call, fastrand::alphabetic)),
    pure("randNumeric", 1..=1, |call| random_text(call, || fastrand::digit(10))),
    pure("uuidv4", 0..=0, |_| Ok(uuid::Uuid::new_v4().to_string().into())),
    pure("randInt", 2..=2, |call| match call.integer(0)?..call.integer(1)? {
        range if range.is_empty() => Err(call.mismatch(1, "above argument 1")),
        range => Ok(fastrand::i64(range).into()),
    }),
];

fn json_bytes(value: &Value) -> Result<Vec<u8>, RowError> {
    let mut out = Vec::with_capacity(128);
    write_value(value, &mut out).map(|()| out).map_err(RowError::new)
}

fn to_json(call: &Call<'_>) -> Answer {
    Ok(String::from_utf8(json_bytes(&call.args[0])?).map_err(RowError::new)?.into())
}

fn to_pretty_json(call: &Call<'_>) -> Answer {
    fn margins(value: &Value, depth: usize) -> usize {
        let children = match value {
            Value::Array(items) => items,
            Value::Object(row) => row.view().values,
            _ => &[],
        };
        depth + children.iter().map(|child| margins(child, depth + 1)).sum::<usize>()
    }
    call.make_room(margins(&call.args[0], 0), 2)?;
    Ok(format!("{:#}", call.args[0].to_json()).into())
}

/// A list or a dict serves as its JSON.
fn bytes(call: &Call<'_>) -> Result<Vec<u8>, RowError> {
    match &call.args[0] {
        Value::Null => Err(call.mismatch(0, "a string")),
        Value::Bytes(bytes) => Ok(bytes.to_vec()),
        nested @ (Value::Array(_) | Value::Object(_)) => json_bytes(nested),
        scalar => Ok(text_of(scalar).into_owned().into_bytes()),
    }
}

fn to_base64(call: &Call<'_>) -> Answer {
    Ok(BASE64_STANDARD.encode(bytes(call)?).into())
}

fn random_text(call: &Call<'_>, character: fn() -> char) -> Answer {
    let length = call.count(0)?;
    call.make_room(length, 1)?;
    Ok(std::iter::repeat_with(character).take(length).collect::<String>().into())
}

fn js(call: &Call<'_>) -> Answer {
    let escape = |character: char| match character {
        '\\' | '\'' | '"' => format!("\\{character}"),
        '<' | '>' | '&' | '=' | '\0'..' ' | '\u{2028}' | '\u{2029}' => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    };
    Ok(print(call.args, false).chars().map(escape).collect::<String>().into())
}

fn html(call: &Call<'_>) -> Answer {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    Ok(entities.into_iter().fold(print(call.args, false), |text, (plain, entity)| text.replace(plain, entity)).into())
}
