//! The properties that hold HTTP headers, or other named texts.
//!
//! Invariant: no message from here quotes a value, which may be a secret.

use brooklet_core::data::RowError;
use brooklet_core::settings::{Props, SettingError};
use http::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use serde_json::Value as Json;

/// An object, or the JSON text of one. A name that has a list is repeated for each of its items.
pub fn take_pairs(props: &mut Props, property: &'static str) -> Result<Vec<(String, String)>, SettingError> {
    let given = match props.take::<Json>(property)? {
        None => return Ok(Vec::new()),
        Some(Json::String(text)) => serde_json::from_str(&text).unwrap_or_default(),
        Some(other) => other,
    };
    let Json::Object(members) = given else {
        return Err(SettingError::about(
            property,
            format!(r#"`{property}` must be an object, such as {{"X-Site": "north"}}"#),
        ));
    };
    let mut pairs = Vec::new();
    for (name, value) in members {
        for item in if let Json::Array(items) = value { items } else { vec![value] } {
            match item {
                Json::Null => {}
                Json::String(text) => pairs.push((name.clone(), text)),
                other => pairs.push((name.clone(), other.to_string())),
            }
        }
    }
    Ok(pairs)
}

/// The values are not checked yet, since they may be templates.
pub fn take_headers(props: &mut Props, property: &'static str) -> Result<Vec<(HeaderName, String)>, SettingError> {
    let mut headers = Vec::new();
    for (name, text) in take_pairs(props, property)? {
        match HeaderName::try_from(&name).map_err(|_| SettingError::new(not_allowed(&name)))? {
            CONTENT_LENGTH | TRANSFER_ENCODING => {
                props.warn(format!("the header `{name}` has no effect: it follows from each request's body"));
            }
            header => headers.push((header, text)),
        }
    }
    Ok(headers)
}

/// For headers that are not templates.
pub fn fixed_headers(written: Vec<(HeaderName, String)>) -> Result<HeaderMap, SettingError> {
    let mut headers = HeaderMap::new();
    for (name, text) in written {
        append(&mut headers, &name, &text).map_err(SettingError::new)?;
    }
    Ok(headers)
}

pub fn append(headers: &mut HeaderMap, name: &HeaderName, text: &str) -> Result<(), RowError> {
    let appended = headers.try_append(name, header_value(name, text)?);
    appended.map(drop).map_err(|_| RowError::new("there are too many headers"))
}

/// Text beyond ASCII is sent as UTF-8. A control character is refused, since it could end the header.
pub fn header_value(name: &HeaderName, text: &str) -> Result<HeaderValue, RowError> {
    HeaderValue::from_bytes(text.as_bytes()).map_err(|_| RowError::new(not_allowed(name.as_str())))
}

fn not_allowed(name: &str) -> String {
    format!("the header `{}` has a character that HTTP does not allow", name.escape_debug())
}
