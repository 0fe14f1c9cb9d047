//! YAML, which eKuiper's configuration and its second form of export are written in.

use serde_json::{Map, Value as Json};

/// A document whose top is a mapping; an empty one has no members. An error gives its line, but
/// never quotes it, since it may hold a password.
pub fn parse_yaml(text: &str) -> Result<Map<String, Json>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
    };
    match serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options) {
        Ok(Json::Object(members)) => Ok(members),
        Ok(Json::Null) => Ok(Map::new()),
        Ok(_) => Err("it must be a mapping, with lines such as `name: value`".to_owned()),
        Err(error) => Err(format!("it is not valid YAML: {error}")),
    }
}

pub fn write_yaml(members: &Map<String, Json>) -> Result<String, String> {
    serde_saphyr::to_string(members).map_err(|error| format!("it cannot be written as YAML: {error}"))
}

#[cfg(test)]
mod tests {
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
    fn an_error_gives_the_line_without_its_text() {
        let error = parse_yaml("default:\n  password: s3cret\n qos: [1\n").unwrap_err();
        assert!(error.contains("line 3") && !error.contains("s3cret"), "{error}");
    }
}
