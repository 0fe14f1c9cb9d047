//! Secrets in text: statements, URLs, errors and log lines.
//!
//! This goes by the look of the text and not by its grammar, because it must also work on a
//! statement that does not parse. It would sooner hide too much.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::props::secret_spans;
use super::{HIDDEN, UnknownSecret};

/// Each alternative captures the secret.
const PATTERNS: [&str; 9] = [
    r#"\\"[a-z_-]*(?:password|secret|token|api_?key|privatekeyraw|authorization)\\"\s*:\s*\\"((?:\\\\\\"|\\[^"]|[^"\\])*)"#,
    r#""[a-z_-]*(?:password|secret|token|api_?key|privatekeyraw|authorization)"\s*:\s*"((?:[^"\\]|\\+.)*)"#,
    r#"(?:(?-u:\b)(?:passw[a-z0-9_]*|pasw[a-z0-9_]*|pass|pwd)`?(?:[\s=]|/\*.*?\*/|--[^\n]*\n)+|['"]password['"][\s=]*|[\s(,]password)(?:'((?:[^'\\]|\\.|'')*)|"((?:[^"\\]|\\.|"")*))"#,
    r#"(?-u:\b)password(?:[\s=]+([0-9][^\s),]*)|=([^\s'"&\\]+))"#,
    r#"://[^/:@\s'"]*:((?:[^'"\\\n]|\\.|'')*)@"#,
    r#"^[a-z0-9_.-]+:([^/\s]\S*)@"#,
    r#"(?:[?&;]|^)[a-z0-9_-]*(?:token|key|secret|password|pwd|sig)[a-z0-9_-]*=([^&\s'"\\]+)"#,
    r#"(?-u:\b)authorization:\s*(?:bearer|basic)\s+([^\s'"\\]+)"#,
    r#"(?-u:\b)headers\s*\((?<headers>(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^)])*)"#,
];

/// Every pattern needs one of these, so most text is passed without the patterns being compiled.
const CLUES: [&str; 9] = ["@", "pas", "pwd", "secret", "token", "key", "sig", "authorization", "headers"];

fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?is){pattern}")).expect("it is fixed")
}

static SECRET: LazyLock<Regex> = LazyLock::new(|| compiled(&PATTERNS.join("|")));

/// A name and its value, inside `HEADERS(…)`.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r#"(?:'[^']*'|"[^"]*"|[^\s'",=]+)[\s=]*(?:'((?:[^'\\]|\\.|'')*)'?|"((?:[^"\\]|\\.|"")*)"?|([^\s'",]+))"#)
});

/// A password that lacks its quotes. Only an error can hold one, and elsewhere this is a column and its type.
static UNQUOTED: LazyLock<Regex> = LazyLock::new(|| compiled(r#"\bsource\s*\(.*?\bpassword[\s=]+([^\s'")]+)"#));

struct Found<'a> {
    /// What gave it away, such as `PASSWORD '`. It tells one secret of a text from another.
    label: &'a str,
    span: Range<usize>,
}

fn captured<'a>(text: &'a str, offset: usize, captures: &Captures<'_>) -> Option<Found<'a>> {
    let secret = captures.iter().skip(1).flatten().find(|secret| !secret.is_empty())?;
    let span = offset + secret.start()..offset + secret.end();
    Some(Found { label: &text[offset + captures.get_match().start()..span.start], span })
}

fn find(text: &str) -> Vec<Found<'_>> {
    let (lower, mut found) = (text.to_ascii_lowercase(), Vec::new());
    if !CLUES.iter().any(|clue| lower.contains(clue)) {
        return found;
    }
    for captures in SECRET.captures_iter(text) {
        match captures.name("headers") {
            Some(list) => found
                .extend(HEADER.captures_iter(list.as_str()).filter_map(|header| captured(text, list.start(), &header))),
            None => found.extend(captured(text, 0, &captures)),
        }
    }
    found.retain(|it| !reveals_nothing(&text[it.span.clone()]));
    found
}

/// What has been blanked already, or is one action of a template and so only says where a secret comes from.
pub(super) fn reveals_nothing(secret: &str) -> bool {
    let action = secret.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    secret.bytes().all(|byte| byte == b'*') || action.is_some_and(|inner| !inner.contains(['}', '"', '`']))
}

fn replace<'a, 'b>(text: &'a str, changes: impl IntoIterator<Item = (Range<usize>, Cow<'b, str>)>) -> Cow<'a, str> {
    let (mut changed, mut done) = (String::new(), 0);
    for (span, replacement) in changes {
        changed.extend([&text[done..span.start], &*replacement]);
        done = span.end;
    }
    if done == 0 { text.into() } else { (changed + &text[done..]).into() }
}

pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    replace(text, find(text).into_iter().map(|found| (found.span, HIDDEN.into())))
}

/// For an excerpt, in which every offset and line must stay where it is.
pub fn blank_secrets(text: &str) -> String {
    let stars = |secret: &str| secret.bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
    let without_props = replace(text, secret_spans(text).into_iter().map(|span| (span.clone(), stars(&text[span]))));
    [&*SECRET, &*UNQUOTED].into_iter().fold(without_props.into_owned(), |text, pattern| {
        let found = pattern.captures_iter(&text).filter_map(|captures| captured(&text, 0, &captures));
        replace(&text, found.map(|it| (it.span.clone(), stars(&text[it.span])))).into_owned()
    })
}

/// Gives each mask in `new` the secret that has the same label in `old`.
pub fn restore_text<'a>(new: &'a str, old: &str) -> Result<Cow<'a, str>, UnknownSecret> {
    if !new.contains(HIDDEN) {
        return Ok(new.into());
    }
    let (places, secrets) = (find(new), find(old));
    let restore = |(index, place): (usize, &Found<'_>)| {
        let is_alike = |other: &&Found<'_>| without_spaces(other.label).eq(without_spaces(place.label));
        let candidates: Vec<_> = secrets.iter().filter(is_alike).map(|it| &old[it.span.clone()]).collect();
        let secret = if candidates.len() == places.iter().filter(is_alike).count() {
            candidates.get(places[..index].iter().filter(is_alike).count())
        } else {
            candidates.first().filter(|first| candidates.iter().all(|other| other == *first))
        };
        // Text that merely holds the mask was edited around it, and what was meant cannot be known.
        let secret = secret.filter(|_| &new[place.span.clone()] == HIDDEN).ok_or(UnknownSecret)?;
        Ok((place.span.clone(), Cow::from(*secret)))
    };
    let masked = places.iter().enumerate().filter(|(_, place)| new[place.span.clone()].contains(HIDDEN));
    Ok(replace(new, masked.map(restore).collect::<Result<Vec<_>, _>>()?))
}

fn without_spaces(label: &str) -> impl Iterator<Item = u8> {
    label.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| byte.to_ascii_lowercase())
}
