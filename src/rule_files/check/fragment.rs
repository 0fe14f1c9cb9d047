//! A part of a file that remembers where each of its bytes came from.
//!
//! SQL may stand in a JSON string, that JSON in another string, and JSON in an SQL string. A fragment undoes the
//! escapes of each in turn, so that an offset in the innermost text still leads to a place in the file.

use std::collections::BTreeMap;
use std::ops::Range;

use brooklet_core::diagnostic::Step;
use serde_json::value::RawValue;

/// Some of a file's text, perhaps with its escapes undone.
#[derive(Clone)]
pub struct Fragment {
    pub text: String,
    /// For each byte, and for the end, its offset in the file.
    origins: Vec<usize>,
}

/// A member of a JSON object, an element of a list, or an option of a statement.
pub struct Entry {
    /// The bytes of the file that stand for it: its name, if it has one.
    pub label: Range<usize>,
    pub value: Fragment,
}

impl Fragment {
    pub fn of(file: &str, span: Range<usize>) -> Self {
        Self { text: file[span.clone()].to_owned(), origins: (span.start..=span.end).collect() }
    }

    pub fn slice(&self, span: Range<usize>) -> Self {
        Self { text: self.text[span.clone()].to_owned(), origins: self.origins[span.start..=span.end].to_vec() }
    }

    /// The bytes of the file that `span` of this text came from.
    pub fn in_file(&self, span: Range<usize>) -> Range<usize> {
        let origin = |offset: usize| self.origins[offset.min(self.text.len())];
        origin(span.start)..origin(span.end)
    }

    /// What a JSON string holds. Other JSON stays as it is.
    pub fn json_unquoted(self) -> Self {
        let is_string = self.text.len() >= 2 && self.text.starts_with('"') && self.text.ends_with('"');
        if is_string { self.unquoted(|literal| serde_json::from_str(literal).ok()) } else { self }
    }

    /// What an SQL string holds. Any other token stays as it is.
    pub fn sql_unquoted(self) -> Self {
        if brooklet_sql::unquote(&self.text).is_some() { self.unquoted(brooklet_sql::unquote) } else { self }
    }

    /// `decode` reads a whole literal, and is given each escape by itself between the literal's quotes.
    fn unquoted(&self, decode: impl Fn(&str) -> Option<String>) -> Self {
        /// From `\n` to a pair of surrogates.
        const ESCAPE_LENGTHS: [usize; 5] = [2, 4, 6, 10, 12];
        let quote = &self.text[..1];
        let end = self.text.len() - 1;
        let mut text = String::new();
        let mut origins = Vec::new();
        let mut offset = 1;
        while let Some(first) = self.text[offset..end].chars().next() {
            let rest = &self.text[offset..end];
            let escape = |length: usize| {
                let decoded = decode(&format!("{quote}{}{quote}", rest.get(..length)?))?;
                Some((decoded.chars().next()?, length))
            };
            let is_escape = first == '\\' || rest.starts_with(quote);
            let escaped = is_escape.then(|| ESCAPE_LENGTHS.into_iter().find_map(escape)).flatten();
            let (character, length) = escaped.unwrap_or((first, first.len_utf8()));
            text.push(character);
            origins.resize(text.len(), self.origins[offset]);
            offset += length;
        }
        origins.push(self.origins[end]);
        Self { text, origins }
    }

    /// Takes one step into this JSON.
    pub fn entry(&self, step: &Step) -> Option<Entry> {
        match step {
            Step::Index(index) => {
                let span = span_in(&self.text, elements(&self.text).get(*index)?.get());
                Some(Entry { label: self.in_file(span.start..span.start), value: self.slice(span) })
            }
            Step::Member(name) => {
                // A reader of a list of objects names the member, and not which object has it.
                let mut objects = elements(&self.text).into_iter().map(RawValue::get).chain([self.text.as_str()]);
                let value = span_in(&self.text, objects.find_map(|object| member(object, name))?);
                let closing_quote = self.text[..value.start].rfind('"')?;
                let opening_quote = self.text[..closing_quote].rfind('"')?;
                Some(Entry { label: self.in_file(opening_quote..closing_quote + 1), value: self.slice(value) })
            }
        }
    }

    /// The bytes of the file where `phrase` first stands in this text.
    pub fn find(&self, phrase: &str) -> Option<Range<usize>> {
        find_word(&self.text, phrase).map(|span| self.in_file(span))
    }
}

/// `part` is a slice of `whole`.
pub fn span_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// Empty unless `json` is an object.
pub fn members(json: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(json).unwrap_or_default()
}

/// Empty unless `json` is a list.
fn elements(json: &str) -> Vec<&RawValue> {
    serde_json::from_str(json).unwrap_or_default()
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let members = members(object);
    let in_any_case = || members.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    members.get(name).or_else(in_any_case).copied().map(RawValue::get)
}

/// Where `phrase` stands as whole words, in any case and with any spacing.
pub fn find_word(text: &str, phrase: &str) -> Option<Range<usize>> {
    let is_wordy = |character: char| character.is_alphanumeric() || character == '_';
    let wanted: Vec<_> = phrase.chars().filter(|it| !it.is_whitespace()).collect();
    let first = *wanted.first()?;
    let last = *wanted.last()?;
    let match_at = |start: usize| {
        let mut written = text[start..].char_indices().filter(|(_, it)| !it.is_whitespace());
        let mut end = start;
        for wanted in &wanted {
            let (offset, character) = written.next().filter(|(_, it)| it.eq_ignore_ascii_case(wanted))?;
            end = start + offset + character.len_utf8();
        }
        let runs_on =
            is_wordy(first) && text[..start].ends_with(is_wordy) || is_wordy(last) && text[end..].starts_with(is_wordy);
        (!runs_on).then_some(start..end)
    };
    text.char_indices().filter(|(_, it)| it.eq_ignore_ascii_case(&first)).find_map(|(start, _)| match_at(start))
}
