//! Secrets in the properties of connectors, which are known by their names.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value as Json};

use super::text::{hide_secrets, restore_text, reveals_nothing};
use super::{HIDDEN, UnknownSecret};

type Members = Map<String, Json>;

const SECRET_PARTS: [&str; 5] = ["passw", "pasw", "passphrase", "secret", "credential"];
const SECRET_ENDINGS: [&str; 6] = ["token", "apikey", "accesskey", "privatekey", "privatekeyraw", "authorization"];
/// Any other header may carry a key, under a name of its service's choosing.
const HARMLESS_HEADERS: [&str; 5] = ["contenttype", "contentencoding", "accept", "acceptencoding", "useragent"];
/// The properties that say whom a secret is given to.
const RECIPIENT: [&str; 6] = ["server", "url", "dburl", "addr", "address", "username"];

/// What a property lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Plain,
    OAuth,
    Headers,
    Secret,
}

impl Within {
    fn enter(self, name: &str) -> Self {
        let name = name.replace(['_', '-'], "").to_ascii_lowercase();
        match (self, name.as_str()) {
            (Self::Headers, name) if HARMLESS_HEADERS.contains(&name) => Self::Plain,
            (Self::Headers | Self::Secret, _) | (Self::OAuth, "body") | (_, "pass" | "pwd") => Self::Secret,
            (_, "headers" | "requestheader") => Self::Headers,
            (_, "oauth") => Self::OAuth,
            _ if SECRET_PARTS.iter().any(|part| name.contains(part)) => Self::Secret,
            _ if SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)) => Self::Secret,
            _ => self,
        }
    }
}

/// A connector's properties as they may be shown.
pub fn hide_props(members: &Members) -> Members {
    hide_members(members, Within::Plain)
}

/// The value of the property `name`, or any JSON that holds properties, as it may be shown.
pub fn hide_value(name: &str, value: &Json) -> Json {
    hide(value, Within::Plain.enter(name))
}

fn hide_members(members: &Members, within: Within) -> Members {
    members.iter().map(|(name, value)| (name.clone(), hide(value, within.enter(name)))).collect()
}

fn hide(value: &Json, within: Within) -> Json {
    let is_secret = matches!(within, Within::Headers | Within::Secret);
    match value {
        Json::Object(members) => hide_members(members, within).into(),
        Json::Array(items) => items.iter().map(|item| hide(item, within)).collect(),
        Json::String(text) if is_secret && !reveals_nothing(text) => HIDDEN.into(),
        Json::String(text) => hide_secrets(text).into(),
        Json::Number(_) if is_secret => HIDDEN.into(),
        other => other.clone(),
    }
}

/// A brace, or a member's name with the backslashes that tell how deep in strings it lies.
static LANDMARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[{}]|"([A-Za-z0-9_.-]+)(\\*)"\s*:\s*"#).expect("it is fixed"));

/// Where [`hide_props`] would put masks in JSON as it is written, which may lie in a string or be broken.
pub(super) fn secret_spans(text: &str) -> Vec<Range<usize>> {
    let (mut open, mut spans, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(found) = LANDMARK.captures_at(text, at) {
        at = found.get_match().end();
        let outer = open.last().copied().unwrap_or(Within::Plain);
        let (Some(name), Some(escape)) = (found.get(1), found.get(2)) else {
            match &found[0] {
                "{" => open.push(outer),
                _ => _ = open.pop(),
            }
            continue;
        };
        let within = outer.enter(name.as_str());
        if text[at..].starts_with('{') {
            open.push(within);
            at += 1;
        } else if matches!(within, Within::Headers | Within::Secret) {
            let value = scalar(&text[at..], escape.as_str());
            let span = at + value.start..at + value.end;
            at = span.end;
            spans.extend(Some(span).filter(|span| !reveals_nothing(&text[span.clone()])));
        }
    }
    spans
}

/// The number at the start of `text`, or the inside of the string whose quotes have `escape` before them.
fn scalar(text: &str, escape: &str) -> Range<usize> {
    let Some(rest) = text.strip_prefix(escape).and_then(|rest| rest.strip_prefix('"')) else {
        return 0..text.bytes().take_while(u8::is_ascii_digit).count();
    };
    let (start, mut backslashes) = (escape.len() + 1, 0);
    for (at, byte) in rest.bytes().enumerate() {
        match byte {
            b'"' if backslashes % (2 * start) == escape.len() => return start..start + at - escape.len(),
            b'\n' => return start..start + at,
            b'\\' => backslashes += 1,
            _ => backslashes = 0,
        }
    }
    start..text.len()
}

/// Gives each mask in `new` the secret that stands in its place in `old`, which is empty if `new` replaces nothing.
pub fn restore_props(new: &mut Members, old: &Members) -> Result<(), UnknownSecret> {
    new.iter_mut().try_for_each(|(name, value)| {
        let in_any_case = || old.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        restore_value(value, old.get(name).or_else(in_any_case).unwrap_or(&Json::Null))
    })
}

/// As [`restore_props`], for any JSON that holds properties.
pub fn restore_value(new: &mut Json, old: &Json) -> Result<(), UnknownSecret> {
    match new {
        Json::Object(members) => restore_props(members, old.as_object().unwrap_or(&Members::new()))?,
        Json::Array(items) => restore_items(items, old.as_array().map_or(&[], Vec::as_slice))?,
        Json::String(text) if text == HIDDEN && (old.is_string() || old.is_number()) => *new = old.clone(),
        Json::String(text) if text == HIDDEN => return Err(UnknownSecret),
        Json::String(text) => *text = restore_text(text, old.as_str().unwrap_or_default())?.into_owned(),
        _ => {}
    }
    Ok(())
}

/// The actions of a rule may have been moved, added or removed, and one server must never be given
/// the password of another.
fn restore_items(new: &mut [Json], old: &[Json]) -> Result<(), UnknownSecret> {
    let is_masked = |item: &Json| restore_value(&mut item.clone(), &Json::Null).is_err();
    let masked: Vec<usize> = (0..new.len()).filter(|&index| is_masked(&new[index])).collect();
    let shown: Vec<Json> = old.iter().map(|item| hide(item, Within::Plain)).collect();
    let is_in_place = new.len() == old.len();
    for &index in &masked {
        let (item, addressee) = (&new[index], recipient(&new[index]));
        let tests: [&dyn Fn(usize) -> bool; 4] = [
            &|at| is_in_place && at == index && (shown[at] == *item || item == HIDDEN),
            &|at| shown[at] == *item,
            &|at| recipient(&shown[at]) == addressee,
            &|_| masked.len() == 1,
        ];
        let restored = |at: usize| {
            let mut item = item.clone();
            restore_value(&mut item, &old[at]).ok().map(|()| item)
        };
        let candidates = |test: &dyn Fn(usize) -> bool| -> Vec<Json> {
            (0..old.len()).filter(|&at| test(at)).filter_map(restored).collect()
        };
        let mut best = tests.into_iter().map(candidates).find(|found| !found.is_empty()).unwrap_or_default();
        new[index] = best.pop().filter(|last| best.iter().all(|other| other == last)).ok_or(UnknownSecret)?;
    }
    Ok(())
}

fn recipient(value: &Json) -> Vec<Json> {
    let part = |(name, value): (&String, &Json)| match RECIPIENT.iter().any(|it| it.eq_ignore_ascii_case(name)) {
        true => vec![hide(value, Within::Plain)],
        false => recipient(value),
    };
    value.as_object().into_iter().flatten().flat_map(part).collect()
}
