//! Finds the passwords in a statement, so that it can be shown without them.
//!
//! This goes by the look of the text and not by its grammar, because it must also work on a
//! statement that does not parse. It would sooner hide too much.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const HIDDEN: &str = "[HIDDEN]";

/// Each alternative captures the secret.
const PATTERNS: [&str; 6] = [
    r#"\\?"password\\?"\s*:\s*\\?"([^"]*?)\\?""#,
    r#"\b(?:passw\w*|pasw\w*|pass|pwd)`?[\s=]+(?:'((?:[^'\\]|\\.|'')*)|"((?:[^"\\]|\\.|"")*))"#,
    r"\bpassword[\s=]+(\d[^\s),]*)",
    r#"://[^/:@\s'"]*:([^\s'"]*)@"#,
    r#"[?&][\w-]*(?:token|key|secret|password|sig)[\w-]*=([^&\s'"\\]+)"#,
    r#"\bheaders\s*\(((?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^)])*)"#,
];

static SECRET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?is){}", PATTERNS.join("|"))).expect("it is fixed"));

fn replace<'a>(text: &'a str, mask: impl Fn(&str) -> String) -> Cow<'a, str> {
    SECRET.replace_all(text, |found: &Captures<'_>| {
        let whole = found.get_match();
        match found.iter().skip(1).flatten().find(|secret| !secret.is_empty()) {
            Some(it) => [&text[whole.start()..it.start()], &mask(it.as_str()), &text[it.end()..whole.end()]].concat(),
            None => whole.as_str().to_owned(),
        }
    })
}

pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    replace(text, |_| HIDDEN.to_owned())
}

/// For an excerpt, in which every offset and line must stay where it is.
pub(super) fn blank_secrets(text: &str) -> Cow<'_, str> {
    replace(text, |secret| secret.bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_they_stand() {
        for (text, expected) in [
            (r"USER 'a' PASSWORD 'it''s \' )' DB 'b'", "USER 'a' PASSWORD '[HIDDEN]' DB 'b'"),
            ("passwrod = \"never closed", "passwrod = \"[HIDDEN]"),
            ("PASSWORD 1234)", "PASSWORD [HIDDEN])"),
            ("PASSWORD '' PATH 'p'", "PASSWORD '' PATH 'p'"),
            ("'mysql://a:p@ss/w@host/db'", "'mysql://a:[HIDDEN]@host/db'"),
            ("'http://host:80/p?page=2&api_key=abc'", "'http://host:80/p?page=2&api_key=[HIDDEN]'"),
            ("HEADERS(Authorization 'Bearer )') FORMAT 'CSV'", "HEADERS([HIDDEN]) FORMAT 'CSV'"),
            (r#"EXTRA="{\"password\": \"x\"}""#, r#"EXTRA="{\"password\": \"[HIDDEN]\"}""#),
        ] {
            assert_eq!(hide_secrets(text), expected);
            assert_eq!(blank_secrets(text).len(), text.len());
        }
    }
}
