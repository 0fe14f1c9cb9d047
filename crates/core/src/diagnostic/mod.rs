//! What is wrong with a definition, or doubtful about it, and where.
//!
//! The parser, the planner and the readers of properties all report a [`Diagnostic`]. Each caller on the way out adds
//! what it knows of the location, and only the edge turns that into a line and a column of a file.
//!
//! Invariant: the message is for people alone. Code goes by the kind and the location.

mod excerpt;
mod location;

use std::fmt::{self, Display};
use std::ops::Range;

use serde::Serialize;

pub use self::excerpt::Excerpt;
pub use self::location::{Focus, Location, Step};
use crate::data::{FaultCause, RowError, nearest};

/// Whether a diagnostic turns its definition down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// The cases that callers tell apart. Add one when a caller needs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The text is not SQL, or not JSON.
    Syntax,
    /// A string, a quoted name or a comment runs to the end of the text, so more text may complete it.
    Unclosed,
    /// There is no function of this name.
    UnknownFunction(Box<str>),
    /// The definition needs a stream, a table, a schema or a connection of this name, and there is none.
    Missing(Box<str>),
    /// The rule would do better with the option `idleTimeout`.
    NeedsIdleTimeout,
    /// The statement may be right, but the disk has failed it.
    DiskFailure,
    Other,
}

/// An error or a warning about a definition, with its location.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub severity: Severity,
    pub kind: Kind,
    /// The cause. It ends with the remedy where there is no `help`.
    pub message: String,
    /// The remedy.
    pub help: Option<Box<str>>,
    /// Boxed, because the planner recurses with a diagnostic in each frame's result.
    pub location: Box<Location>,
}

impl Diagnostic {
    /// An error about the definition as a whole.
    pub fn new(message: impl Display) -> Self {
        Self::saying(&message)
    }

    // Not generic, and out of line, since hundreds of places make an error.
    #[cold]
    #[inline(never)]
    fn saying(message: &dyn Display) -> Self {
        Self {
            severity: Severity::Error,
            kind: Kind::Other,
            message: message.to_string(),
            help: None,
            location: Box::default(),
        }
    }

    /// An error at these bytes of the SQL.
    pub fn at(span: &Range<usize>, message: impl Display) -> Self {
        Self::new(message).with_focus(Focus::Span(span.clone()))
    }

    /// An error about a property, or about an option of a CREATE statement. `name` may be a path with dots.
    pub fn about(name: &str, message: impl Display) -> Self {
        Self::new(message).under_members(name)
    }

    #[cold]
    #[inline(never)]
    fn under_members(self, name: &str) -> Self {
        self.under(Step::members(name))
    }

    /// The error of a statement that fails because one of its rows has.
    pub fn of_row(error: &RowError) -> Self {
        let kind = if error.cause() == FaultCause::Disk { Kind::DiskFailure } else { Kind::Other };
        Self::new(error).with_kind(kind)
    }

    /// The refusal of what a cargo feature would bring.
    pub fn unsupported(what: impl Display, feature: &str) -> Self {
        Self::new(format!("this build lacks {what}")).with_help(format!("build with the cargo feature `{feature}`"))
    }

    pub fn into_warning(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }

    #[cold]
    pub fn with_help(mut self, help: impl Display) -> Self {
        self.help = Some(help.to_string().into());
        self
    }

    /// Offers as help the one of `candidates` that `name` may be a slip for.
    pub fn suggesting<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(name, candidates) {
            Some(near) => self.with_help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    pub fn with_focus(mut self, focus: Focus) -> Self {
        self.location.focus = focus;
        self
    }

    /// Keeps the line of `sql` that the span is in, for a reader who has only the message.
    pub fn located(mut self, sql: &str) -> Self {
        if let (Focus::Span(span), None) = (&self.location.focus, &self.location.excerpt) {
            self.location.excerpt = Some(Excerpt::at(sql, span.clone()));
        }
        self
    }

    /// Says that the location so far lies within what `path` leads to.
    pub fn under(mut self, path: impl IntoIterator<Item = Step>) -> Self {
        if self.location.relation.is_none() {
            self.location.path.splice(..0, path);
        }
        self
    }

    /// Starts the message with `context`, such as "in action 1 (mqtt)".
    pub fn in_context(self, context: impl Display) -> Self {
        let mut diagnostic = self.without_span();
        diagnostic.message = format!("{context}, {}", diagnostic.message);
        diagnostic
    }

    /// Says that this is about the members of the property `name`, which may be a path with dots.
    pub fn in_property(self, name: &str) -> Self {
        self.in_context(format_args!("in `{name}`")).under(Step::members(name))
    }

    /// Says that this is about the statement of the stream or table `name`, where it must be mended.
    pub fn in_relation(self, name: &str) -> Self {
        let mut diagnostic = self.in_context(format_args!("in `{name}`"));
        diagnostic.location.relation = Some(name.into());
        diagnostic
    }

    /// For SQL that is not the definition's own text, such as a graph's query. Its excerpt moves into the message.
    pub fn without_span(mut self) -> Self {
        if self.location.excerpt.is_some() {
            self.message = self.to_string();
            self.help = None;
            self.location.excerpt = None;
        }
        if let Focus::Span(_) = self.location.focus {
            self.location.focus = Focus::Whole;
        }
        self
    }

    /// The cause and the remedy, without the location.
    pub fn text(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {help}", self.message),
            None => self.message.clone(),
        }
    }
}

/// The form for a reply or a log, where there is no file to point into.
impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location.excerpt {
            Some(excerpt) => write!(f, "line {}, column {}: {}\n{excerpt}", excerpt.line, excerpt.column, self.text()),
            None => f.write_str(&self.text()),
        }
    }
}

impl std::error::Error for Diagnostic {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_adds_to_the_path() {
        let error = Diagnostic::about("url", "it is wrong").with_help("mend it").in_property("oauth.access");
        let error = error.under([Step::member("actions"), Step::Index(1)]);
        assert_eq!(error.to_string(), "in `oauth.access`, it is wrong; mend it");
        let inner = Step::members("oauth.access.url");
        assert_eq!(error.location.path, [vec![Step::member("actions"), Step::Index(1)], inner].concat());
    }

    #[test]
    fn a_streams_fault_stays_with_the_stream() {
        let error = Diagnostic::about("qos", "it is wrong").in_relation("s").under([Step::member("sql")]);
        assert_eq!(error.location.relation.as_deref(), Some("s"));
        assert_eq!(error.location.path, [Step::member("qos")]);
    }

    #[test]
    fn inner_sql_keeps_its_excerpt_and_loses_its_span() {
        let error = Diagnostic::at(&(7..8), "no such column").located("SELECT x").in_property("QUERY");
        assert_eq!(error.to_string(), "in `QUERY`, line 1, column 8: no such column\nSELECT x\n       ^");
        assert_eq!(error.location.focus, Focus::Whole);
    }
}
