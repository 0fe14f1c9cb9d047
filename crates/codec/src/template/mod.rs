//! Go's `text/template`, with the common sprig helpers, run directly on rows.
//!
//! Invariant: a template that parses has every function, argument count and variable resolved, and
//! one run of it is bounded in output, work and depth, whatever the template and the row hold.

mod ast;
mod datum;
mod functions;
mod json;
mod lex;
mod parse;
mod path;
mod reads;
mod run;
#[cfg(test)]
mod tests;
mod url;

pub use datum::Input;
pub use json::starts_as_json;
pub use reads::Reads;
pub use url::url_flaw;

use std::fmt::Display;

use brooklet_core::data::Timestamp;
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;

use self::ast::Node;

#[derive(Debug)]
pub struct Template {
    source: String,
    nodes: Vec<Node>,
    /// How many variables and dots a run keeps.
    slots: usize,
    limits: Limits,
    /// What the time functions take for local.
    zone: TimeZone,
    /// The kind of address that it renders, if it renders one.
    place: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Url,
    Path,
    /// A topic, subject, channel, key or table.
    Name,
}

/// Why a template does not parse or fails on a row, and where in it. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {reason}")]
pub struct TemplateError {
    pub line: usize,
    pub column: usize,
    pub reason: String,
}

/// What went wrong, and at which byte of the template.
#[derive(Debug)]
struct Problem {
    at: usize,
    reason: String,
}

impl Problem {
    #[cold]
    fn new(at: usize, reason: impl Display) -> Box<Self> {
        Box::new(Self { at, reason: reason.to_string() })
    }

    #[cold]
    fn explain(&self, source: &str) -> TemplateError {
        let before = source.get(..self.at).unwrap_or(source);
        let (line, column) = before.split('\n').fold((0, 0), |(line, _), text| (line + 1, text.chars().count() + 1));
        TemplateError { line, column, reason: self.reason.clone() }
    }
}

type Outcome<T> = Result<T, Box<Problem>>;

impl Template {
    pub fn parse(source: &str, limits: &Limits, zone: &TimeZone) -> Result<Self, TemplateError> {
        let (mut nodes, slots) = parse::parse(source, limits).map_err(|problem| problem.explain(source))?;
        json::escape_strings(&mut nodes);
        Ok(Self { source: source.to_owned(), nodes, slots, limits: *limits, zone: zone.clone(), place: None })
    }

    /// Has it escape each value that it prints, to suit that value's place in a URL.
    pub fn for_url(self) -> Self {
        Self { place: Some(Place::Url), ..self }
    }

    /// Has it keep each value that it prints within one name of a path.
    pub fn for_path(self) -> Self {
        Self { place: Some(Place::Path), ..self }
    }

    /// Has it fail on a missing value, as it does for a URL or a path.
    pub fn for_name(self) -> Self {
        Self { place: Some(Place::Name), ..self }
    }

    /// Replaces the contents of `out`, and says how often it printed `<no value>`.
    #[inline]
    pub fn render(&self, input: Input<'_>, now: Timestamp, out: &mut String) -> Result<u64, TemplateError> {
        out.clear();
        run::run(self, input, now, out).map_err(|problem| problem.explain(&self.source))
    }

    pub fn reads(&self) -> Reads {
        Reads::of(&self.nodes, self.slots)
    }

    /// The text before the first action, which all output starts with.
    pub fn fixed_start(&self) -> &str {
        match self.nodes.first() {
            Some(Node::Text(text)) => text,
            _ => "",
        }
    }

    /// The text that lies outside every action and block.
    pub fn fixed_texts(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }
}
