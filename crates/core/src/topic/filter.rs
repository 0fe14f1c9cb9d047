//! What makes a topic name or a filter valid, and what a filter matches.

use std::fmt;

use crate::data::Text;

/// MQTT writes a string's length in two bytes.
const MAX_LENGTH: usize = u16::MAX as usize;
/// How many characters of a bad topic its error repeats.
const QUOTED: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("a topic cannot be empty; give it at least one character")]
    Empty,
    #[error("a topic of {0} bytes is too long; the most is 65535")]
    TooLong(usize),
    #[error("the topic {0:?} holds a NUL character; remove it")]
    Nul(String),
    #[error("cannot publish to the topic {0:?}: the wildcards `+` and `#` are only for subscribing")]
    Wildcard(String),
    #[error("invalid topic filter {0:?}: the wildcard `+` must fill a whole level, as in `plant/+/temperature`")]
    MisplacedPlus(String),
    #[error("invalid topic filter {0:?}: the wildcard `#` must fill the last level, as in `plant/#`")]
    MisplacedHash(String),
}

fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn check_text(text: &str) -> Result<(), TopicError> {
    match text.len() {
        0 => Err(TopicError::Empty),
        length if length > MAX_LENGTH => Err(TopicError::TooLong(length)),
        _ if text.as_bytes().contains(&0) => Err(TopicError::Nul(quoted(text))),
        _ => Ok(()),
    }
}

fn holds_wildcard(text: &str) -> bool {
    memchr::memchr2(b'+', b'#', text.as_bytes()).is_some()
}

/// Checks a name that is to be published to.
pub fn check_topic(topic: &str) -> Result<(), TopicError> {
    check_text(topic)?;
    if holds_wildcard(topic) { Err(TopicError::Wildcard(quoted(topic))) } else { Ok(()) }
}

/// A valid filter: `+` stands for one level, and a final `#` for any number, none included.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicFilter(Text);

impl TopicFilter {
    pub fn parse(text: &str) -> Result<Self, TopicError> {
        check_text(text)?;
        let mut levels = text.split('/').peekable();
        while let Some(level) = levels.next() {
            if level.contains('#') && (level != "#" || levels.peek().is_some()) {
                return Err(TopicError::MisplacedHash(quoted(text)));
            }
            if level.contains('+') && level != "+" {
                return Err(TopicError::MisplacedPlus(quoted(text)));
            }
        }
        Ok(Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn has_wildcards(&self) -> bool {
        holds_wildcard(&self.0)
    }

    pub fn matches(&self, topic: &str) -> bool {
        if self.hides(topic) {
            return false;
        }
        let mut names = topic.split('/');
        for level in self.levels() {
            match (level, names.next()) {
                ("#", _) => return true,
                (level, Some(name)) if level == "+" || level == name => {}
                _ => return false,
            }
        }
        names.next().is_none()
    }

    /// Whether every topic that `other` matches is matched by this one too.
    pub fn covers(&self, other: &Self) -> bool {
        let mut theirs = other.levels();
        for level in self.levels() {
            match (level, theirs.next()) {
                ("#", _) => return !self.hides(&other.0),
                ("+", Some(name)) if name != "#" => {}
                (level, Some(name)) if level == name => {}
                _ => return false,
            }
        }
        theirs.next().is_none() && !self.hides(&other.0)
    }

    /// Whether some topic matches both filters.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.hides(&other.0) || other.hides(&self.0) {
            return false;
        }
        let mut ours = self.levels();
        let mut theirs = other.levels();
        // One empty level is the empty string, which is not a topic.
        let mut is_empty = self.0.starts_with('/') || other.0.starts_with('/');
        let mut depth = 0;
        loop {
            match (ours.next(), theirs.next()) {
                (None | Some("#"), None) | (None, Some("#")) => return !is_empty,
                (Some("#"), _) | (_, Some("#")) => return true,
                (Some(a), Some(b)) if a == b || a == "+" || b == "+" => depth += 1,
                _ => return false,
            }
            is_empty &= depth == 1;
        }
    }

    pub(super) fn levels(&self) -> impl Iterator<Item = &str> {
        self.0.split('/')
    }

    fn hides(&self, topic: &str) -> bool {
        topic.starts_with('$') && self.0.starts_with(['+', '#'])
    }
}

impl fmt::Display for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
