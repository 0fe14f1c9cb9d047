//! Secrets in the properties of connectors, which are known by their names.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value as Json};

use super::spans::{Found, find_whole, mask, restore};
use super::text::{Datasource, find_labelled, is_secret_in_body};
use super::urls::{find_in_path, find_in_url};
use super::{HIDDEN, UnknownSecret};
use crate::compact::CompactCollect;

type Members = Map<String, Json>;

const SECRET_PARTS: [&str; 5] = ["passw", "pasw", "passphrase", "secret", "credential"];
const SECRET_ENDINGS: [&str; 7] =
    ["token", "apikey", "accesskey", "privatekey", "privatekeyraw", "keypemblock", "authorization"];
/// Any other header may carry a key, under a name of its service's choosing.
const HARMLESS_HEADERS: [&str; 5] = ["contenttype", "contentencoding", "accept", "acceptencoding", "useragent"];
/// The properties that say whom a secret is given to.
const RECIPIENT: [&str; 10] =
    ["server", "brokers", "host", "port", "url", "dburl", "addr", "address", "username", "saslUserName"];

/// What a property is, by its name and by what it lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    OAuth,
    Header,
    /// A request's body that is written as an object.
    Body,
    /// The fields of a form, which are named as those of a URL's query are.
    Form,
    Secret,
    Url,
    UrlPath,
    /// The properties of a graph's node whose `datasource` is the path of a URL.
    CallingNode,
    /// More properties, which may be written as JSON in a string.
    Extra,
}

impl Kind {
    fn enter(self, name: &str) -> Self {
        let name = name.replace(['_', '-'], "").to_ascii_lowercase();
        match (self, name.as_str()) {
            (Self::Header, name) if HARMLESS_HEADERS.contains(&name) => Self::Plain,
            (Self::Secret, _) | (Self::OAuth, "body") | (_, "pass" | "pwd") => Self::Secret,
            _ if SECRET_PARTS.iter().any(|part| name.contains(part)) => Self::Secret,
            _ if SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)) => Self::Secret,
            (Self::Form, _) if name.ends_with("key") || ["sig", "signature", "auth"].contains(&name.as_str()) => {
                Self::Secret
            }
            (Self::Body | Self::Form, name) if is_secret_in_body(name) => Self::Secret,
            (Self::Header, _) | (_, "headers" | "requestheader") => Self::Header,
            (_, "oauth") => Self::OAuth,
            (_, "server" | "addr" | "address" | "endpoint") => Self::Url,
            _ if name.ends_with("url") => Self::Url,
            (Self::CallingNode, "datasource" | "path") => Self::UrlPath,
            (_, "extra") => Self::Extra,
            (Self::OAuth, _) => Self::OAuth,
            (_, "formdata") => Self::Form,
            (Self::Body, _) | (_, "body") => Self::Body,
            _ => Self::Plain,
        }
    }

    /// As [`Kind::enter`], with the other members to tell the path of a URL from that of a file.
    fn of_member(self, name: &str, members: &Members) -> Self {
        let member = |name: &str| members.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1);
        let text = |name: &str| member(name).and_then(Json::as_str).unwrap_or_default();
        let has = |name: &str| !text(name).is_empty();
        let is_path = text(name).starts_with(['/', '?']);
        match (self.enter(name), name.to_ascii_lowercase().as_str()) {
            (Self::Plain, "props") if Datasource::of_type(&text("nodeType").to_lowercase()) == Datasource::UrlPath => {
                Self::CallingNode
            }
            (Self::Plain, "path") if is_path && (has("addr") || has("connectionSelector")) => Self::UrlPath,
            (Self::Plain, "datasource") if is_path && (has("addr") || has("url")) => Self::UrlPath,
            (kind, _) => kind,
        }
    }

    fn is_wholly_secret(self) -> bool {
        matches!(self, Self::Header | Self::Secret)
    }

    fn find(self, text: &str) -> Vec<Found<'_>> {
        match self {
            Self::Header | Self::Secret => find_whole(text),
            Self::Url => find_in_url(text),
            Self::UrlPath => find_in_path(text),
            _ => find_labelled(text),
        }
    }

    fn nested_props(self, text: &str) -> Option<Json> {
        (self == Self::Extra).then(|| serde_json::from_str(text).ok()).flatten().filter(Json::is_object)
    }
}

/// Whether the value of an HTTP header of this name is no secret.
pub fn shows_header(name: &str) -> bool {
    Kind::Header.enter(name) == Kind::Plain
}

/// A connector's properties as they may be shown.
pub fn hide_props(members: &Members) -> Members {
    hide_members(members, Kind::Plain)
}

/// The value of the property `name`, or any JSON that holds properties, as it may be shown.
pub fn hide_value(name: &str, value: &Json) -> Json {
    hide(value, Kind::Plain.enter(name))
}

fn hide_members(members: &Members, kind: Kind) -> Members {
    members.iter().map(|(name, value)| (name.clone(), hide(value, kind.of_member(name, members)))).collect_members()
}

fn hide(value: &Json, kind: Kind) -> Json {
    match value {
        Json::Object(members) => hide_members(members, kind).into(),
        Json::Array(items) => items.iter().map(|item| hide(item, kind)).collect(),
        Json::String(text) if let Some(props) = kind.nested_props(text) => match hide(&props, Kind::Plain) {
            shown if shown == props => value.clone(),
            shown => shown.to_string().into(),
        },
        Json::String(text) => mask(text, kind.find(text)).into(),
        Json::Number(_) if kind.is_wholly_secret() => HIDDEN.into(),
        other => other.clone(),
    }
}

/// Each secret that [`hide_value`] would mask, after the kind of its property and its label.
pub(super) fn secrets_in(props: &Json) -> Vec<(Kind, String, String)> {
    let mut secrets = Vec::new();
    collect(props, Kind::Plain, &mut secrets);
    secrets
}

fn collect(value: &Json, kind: Kind, secrets: &mut Vec<(Kind, String, String)>) {
    match value {
        Json::Object(members) => {
            members.iter().for_each(|(name, value)| collect(value, kind.of_member(name, members), secrets));
        }
        Json::Array(items) => items.iter().for_each(|item| collect(item, kind, secrets)),
        Json::String(text) if let Some(props) = kind.nested_props(text) => collect(&props, Kind::Plain, secrets),
        Json::String(text) => {
            // A login's body is hidden whole, and a server repeats only the secret within it.
            let inner = if kind == Kind::Secret { find_labelled(text) } else { Vec::new() };
            let found = kind.find(text).into_iter().chain(inner);
            secrets.extend(found.map(|it| (kind, it.label.to_owned(), text[it.span].to_owned())));
        }
        Json::Number(number) if kind.is_wholly_secret() => secrets.push((kind, String::new(), number.to_string())),
        _ => {}
    }
}

/// A brace, or a member's name with the backslashes that tell how deep in strings it lies.
static LANDMARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[{}]|"([A-Za-z0-9_.-]+)(\\*)"\s*:\s*"#).expect("it is fixed"));

/// Where [`hide_props`] would put masks in JSON as it is written, which may lie in a string or be broken.
pub(super) fn secret_spans(text: &str) -> Vec<Range<usize>> {
    let mut open = Vec::new();
    let mut spans = Vec::new();
    let mut at = 0;
    while let Some(found) = LANDMARK.captures_at(text, at) {
        at = found.get_match().end();
        let outer = open.last().copied().unwrap_or(Kind::Plain);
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
        } else if within.is_wholly_secret() || within == Kind::Url {
            let value = scalar(&text[at..], escape.as_str());
            let span = at + value.start..at + value.end;
            at = span.end;
            spans.extend(within.find(&text[span.clone()]).into_iter().map(|it| it.shifted(span.start).span));
        }
    }
    spans
}

/// The number at the start of `text`, or the inside of the string whose quotes have `escape` before them.
fn scalar(text: &str, escape: &str) -> Range<usize> {
    let Some(rest) = text.strip_prefix(escape).and_then(|rest| rest.strip_prefix('"')) else {
        return 0..text.bytes().take_while(u8::is_ascii_digit).count();
    };
    let start = escape.len() + 1;
    let mut backslashes = 0;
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
    restore_members(new, old, Kind::Plain)
}

/// As [`restore_props`], for any JSON that holds properties.
pub fn restore_value(new: &mut Json, old: &Json) -> Result<(), UnknownSecret> {
    restore_any(new, old, Kind::Plain)
}

fn restore_members(new: &mut Members, old: &Members, kind: Kind) -> Result<(), UnknownSecret> {
    let kinds: Vec<_> = new.keys().map(|name| kind.of_member(name, new)).collect();
    new.iter_mut().zip(kinds).try_for_each(|((name, value), kind)| {
        let in_any_case = || old.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        restore_any(value, old.get(name).or_else(in_any_case).unwrap_or(&Json::Null), kind)
    })
}

fn restore_any(new: &mut Json, old: &Json, kind: Kind) -> Result<(), UnknownSecret> {
    match new {
        Json::Object(members) => restore_members(members, old.as_object().unwrap_or(&Members::new()), kind)?,
        Json::Array(items) => restore_items(items, old.as_array().map_or(&[], Vec::as_slice), kind)?,
        Json::String(text) if text == HIDDEN && (old.is_string() || old.is_number()) => *new = old.clone(),
        Json::String(text) if text == HIDDEN => return Err(UnknownSecret),
        Json::String(text) if text.contains(HIDDEN) => {
            *text = restore_string(text, old.as_str().unwrap_or_default(), kind)?;
        }
        _ => {}
    }
    Ok(())
}

fn restore_string(new: &str, old: &str, kind: Kind) -> Result<String, UnknownSecret> {
    if let Some(mut props) = kind.nested_props(new) {
        restore_value(&mut props, &kind.nested_props(old).unwrap_or_default())?;
        return Ok(props.to_string());
    }
    // A path stays one though the `addr` beside it was edited away.
    let kind = if kind == Kind::Plain && new.strip_prefix('/') == Some(HIDDEN) { Kind::UrlPath } else { kind };
    let restored = restore(new, &kind.find(new), old, &kind.find(old)).or_else(|unknown| {
        // The admin may have written a URL out, and left the mask for its password or key alone.
        let restored = restore(new, &find_labelled(new), old, &find_labelled(old))?;
        if restored.contains(HIDDEN) { Err(unknown) } else { Ok(restored) }
    });
    restored.map(Into::into)
}

/// The actions of a rule may have been moved, added or removed, and one server must never be given
/// the password of another.
fn restore_items(new: &mut [Json], old: &[Json], kind: Kind) -> Result<(), UnknownSecret> {
    let is_masked = |item: &Json| restore_any(&mut item.clone(), &Json::Null, kind).is_err();
    let sent = new.to_vec();
    let masked: Vec<usize> = (0..sent.len()).filter(|&index| is_masked(&sent[index])).collect();
    let shown: Vec<Json> = old.iter().map(|item| hide(item, kind)).collect();
    let is_in_place = sent.len() == old.len();
    for &index in &masked {
        let item = &sent[index];
        let addressee = recipient(item);
        // Webhooks on one server look alike, and only their order tells them apart.
        let to_addressee = |items: &[Json]| -> Vec<usize> {
            (0..items.len()).filter(|&at| recipient(&items[at]) == addressee && is_masked(&items[at])).collect()
        };
        let sent_alike = to_addressee(&sent);
        let old_alike = to_addressee(&shown);
        let pairs = || sent_alike.iter().copied().zip(old_alike.iter().copied());
        let has_moved = |(from, at): (usize, usize)| sent[from] != shown[at] && shown.contains(&sent[from]);
        let is_in_order = sent_alike.len() == old_alike.len() && !pairs().any(has_moved);
        let tests: [&dyn Fn(usize) -> bool; 5] = [
            &|at| is_in_place && at == index && (shown[at] == *item || item == HIDDEN),
            &|at| is_in_order && pairs().any(|pair| pair == (index, at)) && is_nearest(item, &shown, at, &old_alike),
            &|at| shown[at] == *item,
            &|at| recipient(&shown[at]) == addressee,
            &|_| masked.len() == 1,
        ];
        let restored = |at: usize| {
            let mut item = item.clone();
            restore_any(&mut item, &old[at], kind).ok().map(|()| item)
        };
        let candidates = |test: &dyn Fn(usize) -> bool| -> Vec<Json> {
            (0..old.len()).filter(|&at| test(at)).filter_map(restored).collect()
        };
        let mut best = tests.into_iter().map(candidates).find(|found| !found.is_empty()).unwrap_or_default();
        new[index] = best.pop().filter(|last| best.iter().all(|other| other == last)).ok_or(UnknownSecret)?;
    }
    Ok(())
}

/// Whether none of the `rivals` in `shown` has more in common with `item` than the one at `at` has.
fn is_nearest(item: &Json, shown: &[Json], at: usize, rivals: &[usize]) -> bool {
    let own = common_values(item, &shown[at]);
    rivals.iter().all(|&rival| common_values(item, &shown[rival]) <= own)
}

fn common_values(left: &Json, right: &Json) -> usize {
    match left {
        Json::Object(members) => members.iter().map(|(name, value)| common_values(value, &right[name])).sum(),
        _ => usize::from(left == right),
    }
}

fn recipient(value: &Json) -> Vec<Json> {
    let part = |(name, value): (&String, &Json)| match RECIPIENT.iter().any(|it| it.eq_ignore_ascii_case(name)) {
        true => vec![hide_value(name, value)],
        false => recipient(value),
    };
    value.as_object().into_iter().flatten().flat_map(part).collect()
}
