//! The places of secrets in a text, and masking or restoring them.
//!
//! Invariant: a `${VAR}` is never masked, because it says only where a secret comes from.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{HIDDEN, UnknownSecret};

/// `${NAME}`, or `${NAME:-default}` with the default captured.
pub(super) static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{[A-Za-z0-9_]+(?::-([^}]*))?\}").expect("it is fixed"));

/// The name of each variable that `text` refers to.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    let found = text.contains("${").then(|| REFERENCE.find_iter(text));
    found.into_iter().flatten().filter_map(|reference| reference.as_str()[2..].split([':', '}']).next())
}

/// A variable that stands where `hide` would mask a secret.
pub fn secret_reference(text: &str, hide: fn(&str) -> String) -> Option<&str> {
    let marker = |name: &str| format!("0variable0{name}0");
    references(text).next()?;
    let marked =
        REFERENCE.replace_all(text, |found: &Captures<'_>| references(&found[0]).map(marker).collect::<String>());
    let shown = hide(&marked);
    references(text).find(|name| shown.matches(&marker(name)).count() < marked.matches(&marker(name)).count())
}

/// The punctuation that is shown beside a `${VAR}`.
const SEPARATORS: [char; 7] = ['/', '?', '&', '=', ':', '@', ' '];

pub(super) struct Found<'a> {
    /// What gave the secret away, such as `PASSWORD '`. It tells one secret of a text from another.
    pub label: &'a str,
    pub span: Range<usize>,
}

impl<'a> Found<'a> {
    pub fn shifted(self, offset: usize) -> Self {
        Self { label: self.label, span: self.span.start + offset..self.span.end + offset }
    }

    /// The parts of this secret that `text` spells out, without its references to variables.
    pub fn literal_parts(self, text: &str) -> Vec<Found<'a>> {
        let secret = &text[self.span.clone()];
        let mut parts = Vec::new();
        let mut done = 0;
        if secret.contains("${") {
            for reference in REFERENCE.captures_iter(secret) {
                let whole = reference.get_match();
                parts.push(without_separators(secret, done..whole.start()));
                parts.extend(reference.get(1).map(|default| default.range()));
                done = whole.end();
            }
        }
        if done == 0 {
            parts.push(0..secret.len());
        } else {
            parts.push(without_separators(secret, done..secret.len()));
            parts.retain(|part| !["Bearer", "Basic", "Token"].contains(&&secret[part.clone()]));
        }
        parts.retain(|part| !reveals_nothing(&secret[part.clone()]));
        parts.into_iter().map(|span| Found { label: self.label, span }.shifted(self.span.start)).collect()
    }
}

fn without_separators(text: &str, span: Range<usize>) -> Range<usize> {
    let rest = text[span.clone()].trim_start_matches(SEPARATORS);
    let start = span.end - rest.len();
    start..start + rest.trim_end_matches(SEPARATORS).len()
}

/// Whether `secret` is blanked already, or is one action of a template and so only says where a secret comes from.
pub(super) fn reveals_nothing(secret: &str) -> bool {
    let action = secret.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    secret.bytes().all(|byte| byte == b'*') || action.is_some_and(|inner| !inner.contains(['}', '"', '`']))
}

/// For a text that is a secret from its start to its end.
pub(super) fn find_whole(text: &str) -> Vec<Found<'static>> {
    Found { label: "", span: 0..text.len() }.literal_parts(text)
}

/// The changes are in order, and do not overlap.
fn replace<'a, 'b>(text: &'a str, changes: impl IntoIterator<Item = (Range<usize>, Cow<'b, str>)>) -> Cow<'a, str> {
    let mut changed = String::new();
    let mut done = 0;
    for (span, replacement) in changes {
        changed.extend([&text[done..span.start], &*replacement]);
        done = span.end;
    }
    if done == 0 { text.into() } else { (changed + &text[done..]).into() }
}

pub(super) fn mask<'a>(text: &'a str, found: Vec<Found<'_>>) -> Cow<'a, str> {
    replace(text, found.into_iter().map(|it| (it.span, HIDDEN.into())))
}

/// Writes a star for each byte, so that every offset and line stays where it is.
pub(super) fn blank(text: &str, spans: impl IntoIterator<Item = Range<usize>>) -> String {
    let stars = |secret: &str| secret.bytes().map(|byte| if byte == b'\n' { '\n' } else { '*' }).collect();
    replace(text, spans.into_iter().map(|span| (span.clone(), stars(&text[span])))).into_owned()
}

/// Gives each mask among the `places` of `new` the one of the `secrets` of `old` that has the same label.
pub(super) fn restore<'a>(
    new: &'a str,
    places: &[Found<'_>],
    old: &str,
    secrets: &[Found<'_>],
) -> Result<Cow<'a, str>, UnknownSecret> {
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
