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
    r#"(?:\b(?:passw\w*|pasw\w*|pass|pwd)`?(?:[\s=]|/\*.*?\*/|--[^\n]*\n)+|['"]password['"][\s=]*|[\s(,]password)(?:'((?:[^'\\]|\\.|'')*)|"((?:[^"\\]|\\.|"")*))"#,
    r"\bpassword[\s=]+(\d[^\s),]*)",
    r#"://[^/:@\s'"]*:((?:[^'"\\\n]|\\.|'')*)@"#,
    r#"[?&][\w-]*(?:token|key|secret|password|sig)[\w-]*=([^&\s'"\\]+)"#,
    r#"\bheaders\s*\(((?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^)])*)"#,
];

static SECRET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?is){}", PATTERNS.join("|"))).expect("it is fixed"));

fn replace<'a>(pattern: &Regex, text: &'a str, mask: impl Fn(&str) -> String) -> Cow<'a, str> {
    pattern.replace_all(text, |found: &Captures<'_>| {
        let whole = found.get_match();
        match found.iter().skip(1).flatten().find(|secret| !secret.is_empty()) {
            Some(it) => [&text[whole.start()..it.start()], &mask(it.as_str()), &text[it.end()..whole.end()]].concat(),
            None => whole.as_str().to_owned(),
        }
    })
}

pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    replace(&SECRET, text, |_| HIDDEN.to_owned())
}

/// A password that lacks its quotes. Only an error can hold one, and elsewhere this is a column and its type.
static UNQUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?is)\bsource\s*\(.*?\bpassword[\s=]+([^\s'")]+)"#).expect("it is fixed"));

/// For an excerpt, in which every offset and line must stay where it is.
pub(super) fn blank_secrets(text: &str) -> Cow<'_, str> {
    let stars = |secret: &str| secret.bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
    replace(&UNQUOTED, &replace(&SECRET, text, stars), stars).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_they_stand() {
        for (text, expected) in [
            (r"USER 'a' PASSWORD 'it''s \' )' DB 'b'", "USER 'a' PASSWORD '[HIDDEN]' DB 'b'"),
            ("passwrod = \"never closed", "passwrod = \"[HIDDEN]"),
            ("(PASSWORD'x' password /* new */ 'y'", "(PASSWORD'[HIDDEN]' password /* new */ '[HIDDEN]'"),
            ("'password' 'x'", "'password' '[HIDDEN]'"),
            ("TABLE 'passwords' DB 'b'", "TABLE 'passwords' DB 'b'"),
            ("'mysql://a:two words, it''s@host' DB 'a@b'", "'mysql://a:[HIDDEN]@host' DB 'a@b'"),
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

    #[test]
    fn an_error_does_not_repeat_a_password_that_lacks_its_quotes() {
        let text = "CREATE DICTIONARY d (id int) PRIMARY KEY id SOURCE(MYSQL(PASSWORD s3cret)) LAYOUT(DIRECT)";
        let error = crate::sql::parse(text, &Default::default()).unwrap_err().to_string();
        assert!(error.contains("write the password in quotes") && !error.contains("s3cret"), "{error}");
    }
}
