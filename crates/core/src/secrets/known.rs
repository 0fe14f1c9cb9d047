//! Secrets that are known by their values, for text that somebody else has worded.
//!
//! A server may repeat a password or a key in its error, in a form that no pattern can recognise.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use serde_json::Value as Json;

use super::forms::forms_of;
use super::props::{Kind, secrets_in};
use super::text::{Datasource, find_in_statement, hide_secrets};
use super::{HIDDEN, urls};

/// A shorter value cannot be told from ordinary text. Values are also indexed by this many bytes.
const MIN_BYTES: usize = 3;
/// A shorter value is removed only where it stands as a word.
const DISTINCT_BYTES: usize = 8;
/// A shorter part of a URL or a header is not taken for a key.
const MIN_KEY_BYTES: usize = 5;
/// An excerpt that starts a secret with this many bytes, and is then cut off, loses its end.
const CUT_PREFIX_BYTES: usize = 6;
/// Text before a `…` that is shorter than this is a message's own, as in `FILE(…)`, and no excerpt.
const MIN_EXCERPT_BYTES: usize = 30;
/// Beyond this size, the values that were learnt first are forgotten.
const MAX_BYTES: usize = 8 << 20;
/// What the index spends on a value, besides its text.
const ENTRY_BYTES: usize = 96;

/// A set of secrets. Its clones share it.
#[derive(Clone, Default)]
pub struct KnownSecrets(Arc<RwLock<Values>>);

impl std::fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(HIDDEN)
    }
}

#[derive(Default)]
struct Values {
    by_prefix: HashMap<[u8; MIN_BYTES], Vec<Entry>>,
    oldest_first: VecDeque<Arc<str>>,
    bytes: usize,
}

struct Entry {
    value: Arc<str>,
    /// The name of the variable that has this value, if one has.
    variable: Option<Arc<str>>,
    /// False for a value that is known only as a variable's.
    is_secret: bool,
}

impl KnownSecrets {
    /// Learns a secret, in each of the forms in which it is usually repeated.
    pub fn add(&self, secret: &str) {
        self.add_forms(secret, None);
    }

    /// Learns a value that may be a secret, unless it is a plain word or too short for a key.
    pub fn add_if_key(&self, value: &str) {
        if looks_like_key(value) {
            self.add(value);
        }
    }

    /// Learns a value that is to be shown as `${name}`.
    pub fn add_variable(&self, name: &str, value: &str) {
        // Switches, ports and thresholds would be found in every count and date.
        let is_setting =
            value.parse::<bool>().is_ok() || (value.len() < CUT_PREFIX_BYTES && value.parse::<f64>().is_ok());
        if value.len() > MIN_BYTES && !is_setting {
            self.add_forms(value, Some(name.into()));
        }
        if value.contains("://") {
            self.add_url(value);
        }
    }

    /// Learns the secrets of any JSON that holds connectors' properties.
    pub fn add_props(&self, props: &Json) {
        for (kind, label, secret) in secrets_in(props) {
            match kind {
                // Most headers hold a plain word, which would be lost from every message.
                Kind::Header => secret.split(' ').for_each(|word| self.add_if_key(word)),
                _ => self.add_found(&label, &secret),
            }
        }
    }

    pub fn add_statement(&self, text: &str, datasource: Datasource) {
        for found in find_in_statement(text, datasource) {
            let secret = &text[found.span];
            self.add_found(found.label, secret);
            self.add_found(found.label, &secret.replace("''", "'").replace("\\'", "'").replace("\\\\", "\\"));
        }
    }

    pub fn add_url(&self, url: &str) {
        for found in urls::find_in_url(url) {
            self.add_found(found.label, &url[found.span]);
        }
    }

    fn add_found(&self, label: &str, secret: &str) {
        match label {
            urls::LOGIN => {
                let (user, password) = secret.split_once(':').unwrap_or((secret, ""));
                self.add(password);
                if password.is_empty() || looks_like_key(user) {
                    self.add(user);
                }
            }
            urls::PATH => {
                // A key of plain letters cannot be told from a word, except within the rest of its path.
                if secret.len() >= DISTINCT_BYTES && secret.trim_matches('/').contains(['/', '=']) {
                    self.add(secret);
                }
                let parts = secret.split(['/', '?', '&', '=', '#']);
                parts.for_each(|part| self.add_if_key(part));
            }
            _ => {
                self.add(secret);
                // The token after `Bearer` may be repeated alone.
                secret.split(' ').skip(1).for_each(|word| self.add_if_key(word));
            }
        }
    }

    fn add_forms(&self, value: &str, variable: Option<Arc<str>>) {
        let forms = forms_of(value);
        let mut values = self.0.write();
        forms.iter().for_each(|form| values.insert(form, variable.clone()));
    }

    /// The message without these secrets, and without any other that looks like one.
    pub fn redact(&self, message: &str) -> String {
        hide_secrets(&self.remove_from(message)).into_owned()
    }

    /// The text without these secrets.
    pub fn remove_from<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.remove(text, true)
    }

    /// As [`KnownSecrets::remove_from`], for data: a variable's value stays unless it is also used as a secret.
    pub fn remove_from_data<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.remove(text, false)
    }

    /// As [`KnownSecrets::remove_from_data`], for each string of a row.
    pub fn remove_from_row(&self, row: &mut Json) {
        match row {
            Json::String(text) => *text = self.remove_from_data(text).into_owned(),
            Json::Array(items) => items.iter_mut().for_each(|item| self.remove_from_row(item)),
            Json::Object(members) => members.values_mut().for_each(|value| self.remove_from_row(value)),
            _ => {}
        }
    }

    fn remove<'a>(&self, text: &'a str, with_variables: bool) -> Cow<'a, str> {
        let values = self.0.read();
        let mut shown = String::new();
        let mut done = 0;
        let may_hide_cuts = with_variables && !values.oldest_first.is_empty();
        for (at, character) in text.char_indices() {
            if character == '…'
                && may_hide_cuts
                && at > done
                && let Some(tail) = tail_of_excerpt(text, at)
            {
                shown += text[done..tail.max(done)].trim_end();
                shown += " ";
                done = at;
            }
            let Some((length, entry)) = (at >= done).then(|| values.longest_at(text, at)).flatten() else { continue };
            if !(entry.is_secret || with_variables) {
                continue;
            }
            shown += &text[done..at];
            match &entry.variable {
                Some(name) => shown.extend(["${", name, "}"]),
                None => shown += HIDDEN,
            }
            done = at + length;
        }
        if done == 0 { text.into() } else { (shown + &text[done..]).into() }
    }
}

/// Where the last bytes start of an excerpt that is cut off at `cut`. They are too few to be recognised as
/// the start of a secret. They go whatever they are, or their going would tell whether a guess is right.
fn tail_of_excerpt(text: &str, cut: usize) -> Option<usize> {
    let (before, rest) = text.split_at(cut);
    let excerpt = before.rsplit('`').next()?;
    let is_excerpt = excerpt.len() >= MIN_EXCERPT_BYTES && (rest.starts_with("…`") || rest.starts_with("…)"));
    let is_shortened = excerpt.ends_with(' ') || excerpt.ends_with(HIDDEN) || excerpt.ends_with('}');
    (is_excerpt && !is_shortened).then(|| text.floor_char_boundary(cut - (CUT_PREFIX_BYTES - 1)))
}

/// Tells `T0B0x9Qk` from `readings`.
fn looks_like_key(word: &str) -> bool {
    let is_plain_word = word.len() < 20 && word.chars().skip(1).all(|it| it.is_ascii_lowercase());
    word.len() >= MIN_KEY_BYTES && !is_plain_word && !word.contains("{{")
}

fn prefix_of(text: &str) -> Option<[u8; MIN_BYTES]> {
    text.as_bytes().first_chunk().copied()
}

impl Values {
    fn insert(&mut self, value: &str, variable: Option<Arc<str>>) {
        let Some(prefix) = prefix_of(value).filter(|_| !value.trim().is_empty() && !HIDDEN.contains(value)) else {
            return;
        };
        let alike = self.by_prefix.entry(prefix).or_default();
        if let Some(known) = alike.iter_mut().find(|known| *known.value == *value) {
            known.is_secret |= variable.is_none();
            known.variable = variable.or(known.variable.take());
            return;
        }
        let value = Arc::<str>::from(value);
        self.bytes += value.len() + ENTRY_BYTES;
        self.oldest_first.push_back(value.clone());
        alike.push(Entry { value, is_secret: variable.is_none(), variable });
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.forget(&oldest);
        }
    }

    fn forget(&mut self, value: &str) {
        self.bytes -= value.len() + ENTRY_BYTES;
        let Some(prefix) = prefix_of(value) else { return };
        let alike = self.by_prefix.entry(prefix).or_default();
        alike.retain(|known| *known.value != *value);
        if alike.is_empty() {
            self.by_prefix.remove(&prefix);
        }
    }

    /// The secret that starts at the byte `at`, with the number of bytes that it takes there.
    fn longest_at(&self, text: &str, at: usize) -> Option<(usize, &Entry)> {
        let (before, rest) = text.split_at(at);
        let alike = self.by_prefix.get(&prefix_of(rest)?)?;
        let matches = alike.iter().filter_map(|entry| Some((matched_bytes(&entry.value, before, rest)?, entry)));
        matches.max_by_key(|(length, _)| *length)
    }
}

fn matched_bytes(secret: &str, before: &str, rest: &str) -> Option<usize> {
    if let Some(after) = rest.strip_prefix(secret) {
        let is_word = !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
        return (is_word || secret.len() >= DISTINCT_BYTES).then_some(secret.len());
    }
    // The bytes after the prefix are not compared, or whoever can word an error could guess them one at a time.
    let prefix = secret.as_bytes().get(..CUT_PREFIX_BYTES)?;
    if !rest.as_bytes().starts_with(prefix) {
        return None;
    }
    rest[..rest.ceil_char_boundary(secret.len())].find('…').filter(|&cut| cut >= CUT_PREFIX_BYTES)
}
