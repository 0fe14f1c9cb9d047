//! How words and payloads are written in a test file.
//!
//! Invariant: whatever is written here is one line with no control character, and reads back as it was.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use brooklet_core::diagnostic::Diagnostic;

const TEXT: &str = "text:";
const BASE64: &str = "base64:";

/// A topic or a name. It is written as a JSON string where it would otherwise be taken for something else.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word(pub String);

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = !self.0.is_empty()
            && !self.0.starts_with(['"', '#', '{', '['])
            && !self.0.contains(|it: char| it.is_whitespace() || it.is_control());
        if is_plain { f.write_str(&self.0) } else { f.write_str(&quoted(&self.0)) }
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The first word, and what follows it.
pub fn split_word(text: &str) -> Option<(Word, &str)> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let (word, rest) = match strings.next() {
        Some(Ok(word)) => (word, &text[strings.byte_offset()..]),
        _ if text.is_empty() => return None,
        _ => text.split_once(char::is_whitespace).map_or((text.to_owned(), ""), |(word, rest)| (word.to_owned(), rest)),
    };
    Some((Word(word), rest.trim_start()))
}

pub fn payload_bytes(written: &str) -> Result<Vec<u8>, Diagnostic> {
    if let Some(string) = written.strip_prefix(TEXT) {
        let text = serde_json::from_str::<String>(string);
        text.map(String::into_bytes)
            .map_err(|error| Diagnostic::new(format!("after `{TEXT}` comes a JSON string: {error}")))
    } else if let Some(encoded) = written.strip_prefix(BASE64) {
        STANDARD
            .decode(encoded)
            .map_err(|error| Diagnostic::new(format!("what follows `{BASE64}` is not Base64: {error}")))
    } else {
        Ok(written.as_bytes().to_vec())
    }
}

pub fn write_payload(payload: &[u8]) -> String {
    let Ok(text) = str::from_utf8(payload) else { return format!("{BASE64}{}", STANDARD.encode(payload)) };
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.contains(char::is_control)
        && !text.starts_with(TEXT)
        && !text.starts_with(BASE64);
    if is_plain { text.to_owned() } else { format!("{TEXT}{}", quoted(text)) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_line_reads_back_as_it_was(word in "(?s).{0,6}", text in "(?s)(text:|base64:)?.{0,6}", bytes: Vec<u8>) {
            for payload in [text.as_bytes(), &bytes] {
                let line = format!("{} {}", Word(word.clone()), write_payload(payload));
                prop_assert!(!line.contains(['\n', '\r']) && line.trim() == line && !line.starts_with('#'));
                let (read, rest) = split_word(&line).unwrap();
                prop_assert_eq!((&read.0, &payload_bytes(rest).unwrap()[..]), (&word, payload));
            }
        }
    }
}
