//! Finds the place in a file that a message is about.
//!
//! An error in SQL knows its place in the SQL, which may stand in a JSON string, in another, with
//! variables filled in. Other messages name their subject in backticks, and that is looked for. At
//! worst the caret is at the start of the definition.

use std::collections::BTreeMap;

use brooklet_core::data::Text;
use brooklet_sql::SqlError;
use serde_json::value::RawValue;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::Diagnostic;
use crate::engine::variables::Syntax;

pub struct File {
    pub name: Text,
    pub syntax: Syntax,
    /// This is what is shown, so the value of a variable never is.
    pub saved: String,
    /// With its variables filled in, or the place of one that cannot be.
    pub filled: Result<String, usize>,
}

#[derive(PartialEq)]
pub enum Item {
    Rule(Text),
    Relation(Text),
    Unknown,
}

/// Some of a file's text, perhaps with its escapes undone.
#[derive(Clone)]
struct TextFragment {
    text: String,
    /// For each byte, and for the end, its offset in the file.
    origins: Vec<usize>,
}

impl TextFragment {
    /// `part` is a part of `file`.
    fn of(file: &str, part: &str) -> Self {
        let start = offset_in(file, part);
        Self { text: part.to_owned(), origins: (start..=start + part.len()).collect() }
    }

    fn part(&self, value: &RawValue) -> Self {
        let (text, start) = (value.get(), offset_in(&self.text, value.get()));
        Self { text: text.to_owned(), origins: self.origins[start..=start + text.len()].to_vec() }
    }

    /// What a JSON string holds. Other JSON stays as it is.
    fn unquoted(self) -> Self {
        let Some(mut rest) = self.text.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else { return self };
        let (mut text, mut origins) = (String::new(), Vec::new());
        while let Some(first) = rest.chars().next() {
            let escape = |&length: &usize| {
                let decoded = serde_json::from_str::<String>(&format!("\"{}\"", rest.get(..length)?)).ok()?;
                Some((decoded.chars().next()?, length))
            };
            let escaped = (first == '\\').then(|| [2, 6, 12].iter().find_map(escape)).flatten();
            let (character, length) = escaped.unwrap_or((first, first.len_utf8()));
            text.push(character);
            origins.resize(text.len(), self.origins[offset_in(&self.text, rest)]);
            rest = &rest[length..];
        }
        origins.push(self.origins[self.text.len() - 1]);
        Self { text, origins }
    }

    fn member(&self, name: &str) -> Option<Self> {
        let found = members(&self.text).into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| self.part(value))
    }

    /// From 1, as messages count them.
    fn action(&self, number: usize) -> Option<Self> {
        let actions = self.member("actions")?;
        let list: Vec<&RawValue> = serde_json::from_str(&actions.text).ok()?;
        let mut sinks = list.into_iter().flat_map(|action| members(action.get()).into_keys().map(move |_| action));
        sinks.nth(number.checked_sub(1)?).map(|action| actions.part(action))
    }

    fn find(&self, word: &str) -> Option<usize> {
        find_word(&self.text, word).map(|at| self.origins[at])
    }

    fn find_exactly(&self, text: &str) -> Option<usize> {
        self.text.to_ascii_lowercase().find(&text.to_ascii_lowercase()).map(|at| self.origins[at])
    }

    fn at(&self, line: usize, column: usize) -> usize {
        let line = line_of(&self.text, line);
        self.origins[offset_in(&self.text, line) + line.char_indices().nth(column - 1).map_or(line.len(), |it| it.0)]
    }
}

fn offset_in(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

fn members(json: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(json).unwrap_or_default()
}

/// From 1. Past the end there are empty lines.
fn line_of(text: &str, line: usize) -> &str {
    text.split('\n').nth(line.saturating_sub(1)).unwrap_or(&text[text.len()..])
}

/// Where `phrase` stands as whole words, in any case and with any spacing.
pub fn find_word(text: &str, phrase: &str) -> Option<usize> {
    let is_wordy = |it: char| it.is_alphanumeric() || it == '_';
    let wanted: Vec<_> = phrase.chars().filter(|it| !it.is_whitespace()).collect();
    let (first, last) = (*wanted.first()?, *wanted.last()?);
    let fits = |start: usize| {
        let (mut found, mut end) = (text[start..].char_indices().filter(|(_, it)| !it.is_whitespace()), start);
        let is_spelt = wanted.iter().all(|wanted| {
            found
                .next()
                .inspect(|(at, it)| end = start + at + it.len_utf8())
                .is_some_and(|it| it.1.eq_ignore_ascii_case(wanted))
        });
        let runs_on =
            is_wordy(first) && text[..start].ends_with(is_wordy) || is_wordy(last) && text[end..].starts_with(is_wordy);
        is_spelt && !runs_on
    };
    text.char_indices().filter(|(_, it)| it.eq_ignore_ascii_case(&first)).map(|(at, _)| at).find(|&at| fits(at))
}

/// The things that a message names, without those that it only suggests, or gives as the context.
fn subjects(message: &str) -> Vec<&str> {
    let cause = message.split("; ").next().unwrap_or_default();
    let mut names: Vec<_> = cause.split('`').skip(1).step_by(2).collect();
    if cause.starts_with("in `") && !names.is_empty() {
        names.rotate_left(1);
    }
    names
}

impl File {
    /// Gives `diagnostic` its column and excerpt, and its exact line.
    pub fn point(&self, diagnostic: &mut Diagnostic, item: &Item) {
        let Some(line) = diagnostic.line else { return };
        let offset = match &self.filled {
            Ok(filled) => self.in_saved(filled, self.find(filled, line, &mut diagnostic.message, item)),
            Err(offset) => *offset,
        };
        let SqlError { line, column, excerpt, .. } = SqlError::at(&self.saved, offset, "");
        (diagnostic.line, diagnostic.column, diagnostic.excerpt) = (Some(line), Some(column), Some(excerpt));
        if let Item::Rule(id) = item {
            diagnostic.message = format!("rule `{id}`: {}", diagnostic.message);
        }
    }

    /// Takes the place out of `message`, if it gives one.
    fn find(&self, text: &str, line: usize, message: &mut String, item: &Item) -> usize {
        let first_line = line_of(text, line).trim_start();
        let start = offset_in(text, first_line);
        let (definition, sql) = match self.syntax {
            Syntax::Sql | Syntax::DatabaseSql => {
                (TextFragment::of(text, &text[start..]), Some(TextFragment::of(text, text)))
            }
            Syntax::Json => {
                let Some(definition) = json_item(text, first_line, item) else {
                    return take_json_place(text, message).unwrap_or(start);
                };
                let is_rule = definition.text.trim_start().starts_with('{');
                let sql = if is_rule {
                    definition.member("sql").map(TextFragment::unquoted)
                } else {
                    Some(definition.clone())
                };
                (definition, sql)
            }
        };
        if let (Some((line, column, cause)), Some(sql)) = (SqlError::split(message), &sql) {
            *message = cause.to_owned();
            return sql.at(line, column);
        }
        let number = message.strip_prefix("in action ").and_then(|rest| rest.split(' ').next()?.parse().ok());
        let action = number.and_then(|number| definition.action(number));
        let in_sql = sql.filter(|_| action.is_none() && self.syntax == Syntax::Json);
        let scope = action.unwrap_or(definition);
        let find = |name: &&str| {
            let in_template = message.contains("template").then(|| scope.find(&format!(".{name}"))).flatten();
            let as_string = || scope.find_exactly(&format!("\"{name}\""));
            let is_about_options =
                message.contains("has no effect") || message.contains("is unknown") || message.starts_with("in ");
            let as_option = || is_about_options.then(as_string).flatten();
            in_template.or_else(as_option).or_else(|| in_sql.as_ref()?.find(name)).or_else(|| scope.find(name))
        };
        subjects(message).iter().find_map(find).unwrap_or(scope.origins[0])
    }

    /// From an offset in the filled text. One in a variable's value goes to the variable.
    fn in_saved(&self, filled: &str, offset: usize) -> usize {
        let line = filled.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
        let (old, new) = (line_of(&self.saved, line), line_of(filled, line));
        let column = offset - offset_in(filled, new);
        let changes = capture_diff_slices(Algorithm::Myers, old.as_bytes(), new.as_bytes());
        let within = match changes.iter().find(|change| change.new_range().contains(&column)) {
            Some(&DiffOp::Equal { old_index, new_index, .. }) => old_index + column - new_index,
            Some(change) => change.old_range().start,
            None => old.len(),
        };
        offset_in(&self.saved, old) + within
    }
}

/// The rule or definition that starts in `line`. Of several, the one that has the item's name.
fn json_item(text: &str, line: &str, item: &Item) -> Option<TextFragment> {
    let whole: &RawValue = serde_json::from_str(text).ok()?;
    let parts = members(text);
    let sections = ["streams", "tables", "dictionaries", "rules"].into_iter().filter_map(|name| parts.get(name));
    let mut items: Vec<_> = sections.flat_map(|section| members(section.get())).collect();
    if items.is_empty() {
        let rules = serde_json::from_str(text).unwrap_or_else(|_| vec![whole]);
        items.extend(rules.into_iter().map(|rule| (String::new(), rule)));
    }
    let range = offset_in(text, line)..offset_in(text, line) + line.len();
    items.retain(|(_, value)| range.contains(&offset_in(text, value.get())));
    let is_named = |(key, value): &&(String, &RawValue)| match item {
        Item::Rule(name) | Item::Relation(name) => {
            key == name || members(value.get()).get("id").is_some_and(|id| id.get().trim_matches('"') == name)
        }
        Item::Unknown => false,
    };
    let (_, value) = items.iter().find(is_named).or(items.first())?;
    Some(TextFragment::of(text, value.get()).unquoted())
}

/// `serde_json` ends a message with its line and its column in bytes.
fn take_json_place(text: &str, message: &mut String) -> Option<usize> {
    let (cause, location) = message.rsplit_once(" at line ")?;
    let (line, column) = location.split_once(" column ")?;
    let (line, column) = (line_of(text, line.parse().ok()?), column.parse::<usize>().ok()?);
    message.truncate(cause.len());
    Some(offset_in(text, line) + column.saturating_sub(1).min(line.len()))
}
