//! Where in a definition a diagnostic belongs.

use std::ops::Range;

use super::Excerpt;
use crate::data::Text;

/// A path into a definition's JSON, a span of its SQL, or a path that leads to the SQL and then a span.
///
/// A path may lead to something that is not written, such as a missing property. The edge follows it as far as it can.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The stream or table whose statement is meant. With `None`, it is the definition that was being read.
    pub relation: Option<Text>,
    /// In a CREATE statement, the first step names an option or a property.
    pub path: Vec<Step>,
    pub focus: Focus,
    /// The line of the focus, once the text is known.
    pub excerpt: Option<Excerpt>,
}

/// One step of a path into JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A member of an object. Its name matches in any case.
    Member(Text),
    /// An element of a list, from 0.
    Index(usize),
}

/// The part that is meant of what a path leads to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Focus {
    /// All of it. A member is shown by its name.
    #[default]
    Whole,
    /// These bytes of its text, with the escapes of a JSON string undone.
    Span(Range<usize>),
    /// The first place where this is written, for what keeps no spans, such as a template's field.
    Word(Text),
}

impl Step {
    pub fn member(name: &str) -> Self {
        Self::Member(name.into())
    }

    /// The steps of a path with dots, such as `oauth.access`.
    pub fn members(path: &str) -> Vec<Self> {
        path.split('.').map(Self::member).collect()
    }
}
