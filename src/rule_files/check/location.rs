//! Turns a diagnostic's location into a place in its file.
//!
//! A path is followed as far as it is written, so at worst the place is the start of the definition.

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Excerpt, Focus, Location, Step};
use brooklet_core::settings::Limits;
use brooklet_engine::variables::Syntax;
use brooklet_sql::{self as sql, Create, Parsed, Statement};
use serde_json::value::RawValue;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::fragment::{Entry, Fragment, members, span_in};

/// A rule file's text, before and after its variables were filled in.
pub struct File {
    pub name: Text,
    pub syntax: Syntax,
    /// This is what is shown, so the value of a variable never is.
    pub saved: String,
    /// With its variables filled in, or the place of one that cannot be.
    pub filled: Result<String, usize>,
}

/// What a location starts from.
#[derive(PartialEq)]
pub enum Item {
    Rule(Text),
    Relation {
        name: Text,
        statement: Arc<str>,
    },
    /// The file itself, for what could not be read as a definition.
    File,
}

impl File {
    /// The line that `location` leads to from `item`, which starts in `line`.
    pub fn excerpt(&self, item: &Item, line: usize, location: &Location) -> Excerpt {
        let span = match &self.filled {
            Ok(filled) => {
                let span = self.find(filled, item, line, location);
                self.in_saved(filled, span.start)..self.in_saved(filled, span.end)
            }
            Err(offset) => *offset..*offset,
        };
        Excerpt::at(&self.saved, span)
    }

    fn find(&self, text: &str, item: &Item, line: usize, location: &Location) -> Range<usize> {
        let line = span_in(text, line_of(text, line).trim_start());
        let line_start = line.start..line.start;
        let found = match (self.syntax, item, &location.focus) {
            (Syntax::Json, Item::File, _) => Some(follow(
                Entry { label: line_start.clone(), value: Fragment::of(text, 0..text.len()) },
                &location.path,
                &location.focus,
            )),
            (Syntax::Json, Item::Rule(id), _) => {
                json_item(text, &line, id).map(|rule| follow(rule, &location.path, &location.focus))
            }
            (Syntax::Json, Item::Relation { name, .. }, _) => {
                json_item(text, &line, name).and_then(|entry| in_statement(&entry.value.json_unquoted(), location))
            }
            // A file of SQL is parsed whole, so its spans are the file's.
            (_, _, Focus::Span(span)) => Some(span.start.min(text.len())..span.end.min(text.len())),
            (_, Item::Relation { statement, .. }, _) => text[line.start..].find(&**statement).and_then(|offset| {
                let start = line.start + offset;
                in_statement(&Fragment::of(text, start..start + statement.len()), location)
            }),
            _ => in_statement(&Fragment::of(text, line.start..text.len()), location),
        };
        found.unwrap_or(line_start)
    }

    /// From an offset in the filled text. One in a variable's value goes to the variable.
    fn in_saved(&self, filled: &str, offset: usize) -> usize {
        let line = filled.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
        let old = line_of(&self.saved, line);
        let new = line_of(filled, line);
        let column = offset - span_in(filled, new).start;
        let changes = capture_diff_slices(Algorithm::Myers, old.as_bytes(), new.as_bytes());
        let within = match changes.iter().find(|change| change.new_range().contains(&column)) {
            Some(&DiffOp::Equal { old_index, new_index, .. }) => old_index + column - new_index,
            Some(change) => change.old_range().start,
            None => old.len(),
        };
        span_in(&self.saved, old).start + within
    }
}

/// From 1. Past the end there are empty lines.
fn line_of(text: &str, line: usize) -> &str {
    text.split('\n').nth(line.saturating_sub(1)).unwrap_or(&text[text.len()..])
}

/// Follows `path` into JSON, through any strings that hold more of it.
fn follow(mut entry: Entry, path: &[Step], focus: &Focus) -> Range<usize> {
    for step in path {
        match entry.value.json_unquoted().entry(step) {
            Some(inner) => entry = inner,
            None => return entry.label,
        }
    }
    match focus {
        Focus::Whole => entry.label,
        Focus::Span(span) => entry.value.json_unquoted().in_file(span.clone()),
        Focus::Word(word) => entry.value.json_unquoted().find(word).unwrap_or(entry.label),
    }
}

/// The place of `location` in the CREATE statement with which `text` starts.
fn in_statement(text: &Fragment, location: &Location) -> Option<Range<usize>> {
    let limits = Limits { sql_bytes: usize::MAX, ..Limits::default() };
    let parsed = sql::parse(&text.text, &limits).ok()?.into_iter().next()?;
    let Parsed { statement: Statement::Create(create), span } = parsed else { return None };
    let after_name = text.slice(create.name.span.end..span.end);
    let found = match (&location.path[..], &location.focus) {
        ([], Focus::Word(word)) => after_name.find(word),
        // A dictionary's clauses keep no spans.
        ([.., Step::Member(name)], _) if create.options.is_none() => after_name.find(name),
        ([Step::Member(name), rest @ ..], focus) => {
            let extra = || option(text, &create, "EXTRA")?.value.entry(&location.path[0]);
            match option(text, &create, name).or_else(extra) {
                Some(property) => Some(follow(property, rest, focus)),
                // A property that the statement does not have came from its set.
                None => option(text, &create, "CONF_KEY").map(|option| option.label),
            }
        }
        _ => None,
    };
    Some(found.unwrap_or_else(|| text.in_file(create.name.span.clone())))
}

/// The option `name` of `create`, which was parsed from `text`. The last of a name wins.
fn option(text: &Fragment, create: &Create, name: &str) -> Option<Entry> {
    let option = create.options.iter().flatten().rfind(|option| option.name.text.eq_ignore_ascii_case(name))?;
    let tokens = sql::tokens(&text.text).ok()?;
    let value = tokens.iter().find(|token| token.span.start >= option.name.span.end && token.text != "=")?;
    Some(Entry { label: text.in_file(option.name.span.clone()), value: text.slice(value.span.clone()).sql_unquoted() })
}

/// The rule or definition that starts in `line`. Of several, the one that is called `name`.
fn json_item(text: &str, line: &Range<usize>, name: &str) -> Option<Entry> {
    let whole: &RawValue = serde_json::from_str(text).ok()?;
    let parts = members(text);
    let sections = ["streams", "tables", "dictionaries", "rules"].into_iter().filter_map(|name| parts.get(name));
    let mut items: Vec<_> = sections.flat_map(|section| members(section.get())).collect();
    if items.is_empty() {
        let rules = serde_json::from_str(text).unwrap_or_else(|_| vec![whole]);
        items.extend(rules.into_iter().map(|rule| (String::new(), rule)));
    }
    items.retain(|(_, value)| line.contains(&span_in(text, value.get()).start));
    let is_named = |(key, value): &&(String, &RawValue)| {
        key == name || members(value.get()).get("id").is_some_and(|id| id.get().trim_matches('"') == name)
    };
    let (_, value) = items.iter().find(is_named).or(items.first())?;
    let span = span_in(text, value.get());
    Some(Entry { label: span.start..span.start, value: Fragment::of(text, span) })
}
