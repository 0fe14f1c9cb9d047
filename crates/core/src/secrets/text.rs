//! Secrets in text: statements, URLs, errors and log lines.
//!
//! This goes by the look of the text and not by its grammar, because it must also work on a
//! statement that does not parse. It would sooner hide too much.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::props::secret_spans;
use super::spans::{Found, blank, mask, restore};
use super::urls::{find_in_path, find_in_quoted_urls, find_in_url};
use super::{HIDDEN, UnknownSecret};
use crate::compact::CompactSort;

/// How the name of a secret ends in a body of JSON or XML. It stands for `NAME` in the patterns.
const SECRET_NAME: &str = "[a-z0-9_.-]*(?:password|passwd|passphrase|pwd|secret|token|privatekeyraw|authorization|credentials?\
    |(?:api|access|secret|private|routing|integration|service|app|application|auth|license|subscription|account|write)[_-]?key)";

/// Each alternative captures the secret.
const PATTERNS: [&str; 11] = [
    r#"\\"NAME\\"\s*:\s*\\"((?:\\\\\\"|\\[^"]|[^"\\])*)"#,
    r#""NAME"\s*:\s*"((?:[^"\\]|\\+.)*)"#,
    r#"<(?:[a-z0-9_.-]+:)?NAME(?:\s[^<>]*)?>(?:<!\[CDATA\[(.*?)(?:\]\]>|…)|([^<…]*)(?:<\\*/|<?…))"#,
    r#"(?:(?-u:\b)(?:passw[a-z0-9_]*|pasw[a-z0-9_]*|pass|pwd)`?(?:[\s=]|/\*.*?\*/|--[^\n]*\n)+|['"]password['"][\s=]*|[\s(,]password)(?:'((?:[^'\\]|\\.|'')*)|"((?:[^"\\]|\\.|"")*))"#,
    r#"(?-u:\b)password(?:[\s=]+([0-9][^\s),]*)|=([^\s'"&\\]+))"#,
    r#"\sNAME=\\*"([^"\\]*)"#,
    r#"://[^/:@\s'"]*:((?:[^'"\\\n]|\\.|'')*)@"#,
    r#"^[a-z0-9_.-]+:([^/\s]\S*)@"#,
    r#"(?:[?&;]|^)[a-z0-9_-]*(?:token|key|secret|password|pwd|sig)[a-z0-9_-]*=([^&\s'"\\]+)"#,
    r#"(?-u:\b)authorization:\s*(?:bearer|basic)\s+([^\s'"\\]+)"#,
    r#"(?-u:\b)headers\s*\((?<headers>(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^)])*)"#,
];

/// Every pattern needs one of these, so most text is passed without the patterns being compiled.
const CLUES: [&str; 10] =
    ["@", "pas", "pwd", "secret", "token", "key", "sig", "authorization", "credential", "headers"];

fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?is){pattern}")).expect("it is fixed")
}

static BODY_SECRET: LazyLock<Regex> = LazyLock::new(|| compiled(&format!("^{SECRET_NAME}$")));

/// Whether a member of a body that has this name holds a secret.
pub(super) fn is_secret_in_body(name: &str) -> bool {
    BODY_SECRET.is_match(name)
}

static SECRET: LazyLock<Regex> = LazyLock::new(|| compiled(&PATTERNS.join("|").replace("NAME", SECRET_NAME)));

/// A name and its value, inside `HEADERS(…)`.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r#"(?:'[^']*'|"[^"]*"|[^\s'",=]+)[\s=]*(?:'((?:[^'\\]|\\.|'')*)'?|"((?:[^"\\]|\\.|"")*)"?|([^\s'",]+))"#)
});

/// A password that lacks its quotes. Only an error can hold one, and elsewhere this is a column and its type.
static UNQUOTED: LazyLock<Regex> = LazyLock::new(|| compiled(r#"\bsource\s*\(.*?\bpassword[\s=]+([^\s'")]+)"#));

/// The value of a dictionary's `URL`, or of a stream's `DATASOURCE`.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let gap = r"`?(?:[\s=]|/\*.*?\*/|--[^\n]*\n)*";
    compiled(&format!(r#"(?-u:\b)(url|datasource){gap}(?:'((?:[^'\\]|\\.|'')*)|"((?:[^"\\]|\\.|"")*))"#))
});

static CALLING_TYPE: LazyLock<Regex> = LazyLock::new(|| compiled(r#"type`?\s*=\s*\\*['"]?(?:httppull|websocket)"#));

/// What the `DATASOURCE` of a statement is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datasource {
    /// A topic, a file or a table.
    Plain,
    /// The path of a URL that the source calls.
    UrlPath,
}

impl Datasource {
    pub fn of_type(source_type: &str) -> Self {
        if matches!(source_type, "httppull" | "websocket") { Self::UrlPath } else { Self::Plain }
    }

    pub fn of_statement(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        let may_call = lower.contains("httppull") || lower.contains("websocket");
        if may_call && CALLING_TYPE.is_match(text) { Self::UrlPath } else { Self::Plain }
    }
}

fn captured<'a>(text: &'a str, offset: usize, captures: &Captures<'_>) -> Option<Found<'a>> {
    let secret = captures.iter().skip(1).flatten().find(|secret| !secret.is_empty())?;
    let span = offset + secret.start()..offset + secret.end();
    Some(Found { label: &text[offset + captures.get_match().start()..span.start], span })
}

/// The secrets that a word before them gives away.
pub(super) fn find_labelled(text: &str) -> Vec<Found<'_>> {
    let lower = text.to_ascii_lowercase();
    let mut found = Vec::new();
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
    found.into_iter().flat_map(|it| it.literal_parts(text)).collect()
}

/// The place of each address in a statement, with its secrets.
fn find_in_addresses(text: &str, datasource: Datasource) -> Vec<(Range<usize>, Vec<Found<'static>>)> {
    if datasource == Datasource::Plain && !text.to_ascii_lowercase().contains("url") {
        return Vec::new();
    }
    let in_address = |captures: Captures<'_>| {
        let value = captures.get(2).or(captures.get(3))?;
        // A quote straight after the word closes a string, as in `"url": …`.
        if text[..captures.get_match().start()].ends_with(['"', '\'']) {
            return None;
        }
        let found = match datasource {
            _ if captures[1].eq_ignore_ascii_case("url") => find_in_url(value.as_str()),
            Datasource::UrlPath => find_in_path(value.as_str()),
            Datasource::Plain => return None,
        };
        Some((value.range(), found.into_iter().map(|it| it.shifted(value.start())).collect()))
    };
    ADDRESS.captures_iter(text).filter_map(in_address).collect()
}

pub(super) fn find_in_statement(text: &str, datasource: Datasource) -> Vec<Found<'_>> {
    let mut found = find_labelled(text);
    for (address, secrets) in find_in_addresses(text, datasource) {
        let overlaps = |other: &Found<'_>| other.span.start < address.end && address.start < other.span.end;
        // What looks like an address inside another secret, such as a header's value, is hidden with that.
        if found.iter().filter(|it| overlaps(it)).all(|it| address.start <= it.span.start && it.span.end <= address.end)
        {
            found.retain(|it| !overlaps(it));
            found.extend(secrets);
        }
    }
    found.compact_sort_by_key(|it| it.span.start);
    found
}

/// As [`find_labelled`], but a secret in an excerpt ends where that is cut off, though its quote stays open.
fn find_in_message(text: &str) -> Vec<Found<'_>> {
    let cuts = text.match_indices('…').filter(|(at, mark)| text[at + mark.len()..].starts_with(['`', ')']));
    let mut found = Vec::new();
    let mut start = 0;
    for (cut, mark) in cuts.chain([(text.len(), "")]) {
        let end = cut + mark.len();
        for mut secret in find_labelled(&text[start..end]).into_iter().map(|it| it.shifted(start)) {
            secret.span.end = secret.span.end.min(cut);
            found.extend((!secret.span.is_empty()).then_some(secret));
        }
        start = end;
    }
    found
}

/// An error or a line of the log, as it may be shown.
pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    let text = mask(text, find_in_message(text));
    let in_urls = find_in_quoted_urls(&text);
    if in_urls.is_empty() { text } else { mask(&text, in_urls).into_owned().into() }
}

/// A statement, or a part of one, as it may be shown.
pub fn hide_in_statement(text: &str, datasource: Datasource) -> Cow<'_, str> {
    mask(text, find_in_statement(text, datasource))
}

/// For an excerpt, in which every offset and line must stay where it is.
pub fn blank_secrets(text: &str) -> String {
    let spans = |found: Vec<Found<'_>>| found.into_iter().map(|it| it.span).collect::<Vec<_>>();
    let text = blank(text, secret_spans(text));
    let text = blank(&text, spans(find_in_statement(&text, Datasource::of_statement(&text))));
    let unquoted = UNQUOTED.captures_iter(&text).filter_map(|captures| captured(&text, 0, &captures));
    let text = blank(&text, spans(unquoted.collect()));
    blank(&text, spans(find_in_quoted_urls(&text)))
}

/// Gives each mask in `new` the secret that has the same label in `old`.
pub fn restore_statement<'a>(new: &'a str, old: &str, datasource: Datasource) -> Result<Cow<'a, str>, UnknownSecret> {
    if !new.contains(HIDDEN) {
        return Ok(new.into());
    }
    restore(new, &find_in_statement(new, datasource), old, &find_in_statement(old, datasource))
}
