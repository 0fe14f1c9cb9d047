//! YAML, which eKuiper's configuration and its second form of export are written in.

use std::fmt;

use brooklet_core::data::no_break_space_hint;
use figment::value::Value as Typed;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value as Json};
use serde_saphyr::{NonFiniteFloatPolicy, Options};

/// The properties that hold values for rows, and so mean a number as a number.
const DATA_PROPERTIES: [&str; 2] = ["data", "indexValue"];

/// How the names of properties end whose text may be `True` or `FALSE`. For any other, these are booleans.
const TEXT_NAME_ENDS: [&str; 9] = ["password", "user", "name", "id", "token", "secret", "key", "topic", "path"];

fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    }
}

/// Why a YAML document cannot be read or written. Each text continues a sentence that names the document.
#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    #[error("it is not valid YAML{hint}: {cause}")]
    Invalid { hint: String, cause: Box<serde_saphyr::Error> },
    #[error("it must be a mapping, with lines such as `name: value`")]
    NotMapping,
    #[error("it cannot be written as YAML: {0}")]
    Unwritable(String),
}

/// A document whose top is a mapping; an empty one has no members. An error gives its line, but
/// never quotes it, since it may hold a password.
///
/// A number that would not be written back the same, such as `12345.60` or `0x1F`, stays text. So a
/// property that is a string gets its own text, and one that is a number reads that text.
pub fn parse_yaml(text: &str) -> Result<Map<String, Json>, YamlError> {
    let text = text.trim_start_matches('\u{feff}');
    let not_valid =
        |error: serde_saphyr::Error| YamlError::Invalid { hint: no_break_space_hint(text), cause: Box::new(error) };
    // Unlike JSON's, this value also holds a token that is all digits and too long for 64 bits.
    let typed: Typed = serde_saphyr::from_str_with_options(text, options()).map_err(not_valid)?;
    if matches!(typed, Typed::Empty(..)) {
        return Ok(Map::new());
    }
    let seed = OwnText { name: None, typed: Some(&typed) };
    match serde_saphyr::with_deserializer_from_str_with_options(text, options(), |it| seed.deserialize(it)) {
        Ok(Json::Object(members)) => Ok(members),
        Ok(_) => Err(YamlError::NotMapping),
        Err(error) => Err(not_valid(error)),
    }
}

/// Reads a value a second time. Knowing from the first reading where the scalars are, it can ask for their text.
struct OwnText<'a> {
    /// Of the property or section. `None` for the whole document.
    name: Option<&'a str>,
    typed: Option<&'a Typed>,
}

impl<'de> DeserializeSeed<'de> for OwnText<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        let name = self.name.unwrap_or_default().to_lowercase();
        let is_text = TEXT_NAME_ENDS.iter().any(|end| name.ends_with(end));
        match self.typed {
            _ if DATA_PROPERTIES.iter().any(|it| it.eq_ignore_ascii_case(&name)) => Json::deserialize(deserializer),
            Some(Typed::Dict(..)) => deserializer.deserialize_map(self),
            Some(Typed::Array(..)) => deserializer.deserialize_seq(self),
            Some(Typed::Bool(..)) if !is_text => Json::deserialize(deserializer),
            Some(scalar @ (Typed::Num(..) | Typed::Bool(..))) => {
                let written = String::deserialize(deserializer)?;
                let is_as_written = |value: &Json| serde_json::to_string(value).is_ok_and(|text| text == written);
                Ok(serde_json::to_value(scalar).ok().filter(is_as_written).unwrap_or_else(|| written.into()))
            }
            // The first reading respells what is too large for a float, such as `1e999`.
            Some(Typed::String(_, text)) if text.ends_with(".inf") || text == ".nan" => {
                String::deserialize(deserializer).map(Json::from)
            }
            _ => Json::deserialize(deserializer),
        }
    }
}

impl<'de> Visitor<'de> for OwnText<'_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Json, A::Error> {
        let mut members = Map::new();
        while let Some(name) = mapping.next_key::<String>()? {
            let typed = self.typed.and_then(|typed| typed.as_dict()?.get(&name));
            // A set of properties may be called `data` too.
            let is_set = self.name.is_none() && matches!(typed, Some(Typed::Dict(..)));
            let value = mapping.next_value_seed(OwnText { name: Some(if is_set { "" } else { &name }), typed })?;
            members.insert(name, value);
        }
        Ok(members.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let typed = self.typed.and_then(Typed::as_array).unwrap_or_default();
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(OwnText { name: self.name, typed: typed.get(items.len()) })? {
            items.push(item);
        }
        Ok(items.into())
    }
}

pub fn write_yaml(members: &Map<String, Json>) -> Result<String, YamlError> {
    serde_saphyr::to_string(members).map_err(|error| YamlError::Unwritable(error.to_string()))
}

#[cfg(test)]
mod tests {
    use brooklet_core::settings::Props;
    use serde_json::json;

    use super::*;

    #[test]
    fn text_that_looks_like_something_else_stays_text() {
        let read = parse_yaml("\u{feff}# a\r\nuser: no\r\npin: 0123\r\nversion: 3.1.1\r\nqos: 1\r\n").unwrap();
        assert_eq!(Json::from(read), json!({"user": "no", "pin": "0123", "version": "3.1.1", "qos": 1}));
        let long = "word  ".repeat(40);
        let odd = json!({"a": ["true", "1", "", "~", "${X}", "{{.a}}: #b", " two\nlines\n\n", long], "b": {}});
        assert_eq!(Json::from(parse_yaml(&write_yaml(odd.as_object().unwrap()).unwrap()).unwrap()), odd);
        assert!(parse_yaml("# nothing\n").unwrap().is_empty());
    }

    #[test]
    fn a_string_property_keeps_its_text_and_a_number_its_value() {
        let written = [
            "0x1F",
            "12345.60",
            "1e3",
            "1_000",
            "+7",
            "0o17",
            ".5",
            "True",
            "true",
            ".inf",
            "1e999",
            "123456789012345678901",
        ];
        for text in written {
            let read = parse_yaml(&format!("a: &a\n  password: {text} # c\nb:\n  <<: *a\n  user: [{text}]")).unwrap();
            let mut props = Props::new(read["b"].as_object().unwrap());
            assert_eq!(props.take::<String>("password"), Ok(Some(text.to_owned())));
            assert_eq!(props.take::<Vec<String>>("user"), Ok(Some(vec![text.to_owned()])));
        }
        for (text, number) in [("0x1F", 31), ("1e3", 1000), ("1_000", 1000), ("+7", 7), ("0o17", 15), ("2.00", 2)] {
            assert_eq!(Props::new(&parse_yaml(&format!("qos: {text}")).unwrap()).take::<u64>("qos"), Ok(Some(number)));
        }
        let read = parse_yaml("loop: False\ndata:\n  - temp: 20.50\nserver:\n").unwrap();
        assert_eq!(Json::from(read), json!({"loop": false, "data": [{"temp": 20.5}], "server": null}));
    }

    #[test]
    fn an_error_gives_the_line_without_its_text() {
        let error = parse_yaml("default:\n  password: s3cret\n qos: [1\n").unwrap_err().to_string();
        assert!(error.contains("line 3") && !error.contains("s3cret"), "{error}");
        let error = parse_yaml("a:\n  b:\u{a0}1\n  c: 2\n").unwrap_err().to_string();
        assert!(error.contains("line 2 has a no-break space"), "{error}");
    }
}
