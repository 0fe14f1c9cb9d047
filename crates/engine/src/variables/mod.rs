//! `${VAR}` in rule files, `init.json` and YAML files.
//!
//! Invariant: a variable's value is text wherever it stands in a string. A definition runs with its
//! variables filled in, and is shown as it was written.

mod error;
mod position;
mod resend;
mod role;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::secrets::{KnownSecrets, references};
pub use error::VariableError;
pub use position::{Position, Syntax};
pub use resend::{Form, Version};
pub use role::Neighbours;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// Gives the value of a variable that is set.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A definition that names variables, as it was written. The data folder keeps this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub text: String,
    /// Those of its variables that were set.
    pub values: BTreeMap<String, String>,
}

impl Written {
    /// `None` where `text` names no variable.
    pub fn new(text: String, variable: Lookup<'_>) -> Option<Arc<Self>> {
        references(&text).next()?;
        let values = references(&text).filter_map(|name| Some((name.to_owned(), variable(name)?))).collect_map();
        Some(Arc::new(Self { text, values }))
    }

    /// The same values, for another spelling of the text.
    pub fn with_text(&self, text: String) -> Arc<Self> {
        Arc::new(Self { text, values: self.values.clone() })
    }

    /// Has messages name these variables in the place of their values.
    pub fn add_to(&self, known: &KnownSecrets) {
        self.values.iter().for_each(|(name, value)| known.add_variable(name, value));
    }
}

/// A document with its variables filled in.
#[derive(Default)]
pub struct Filled {
    pub text: String,
    /// The document as it was. Where JSON has a variable outside a string this has the value, and so still parses.
    written: String,
    /// Where the two texts differ, in order.
    differences: Vec<Difference>,
    pub values: BTreeMap<String, String>,
}

struct Difference {
    filled: Range<usize>,
    written: Range<usize>,
}

impl Filled {
    /// How the definition at `span` of the text was written, if it names variables.
    pub fn written_at(&self, span: Range<usize>) -> Option<Arc<Written>> {
        let rest = &self.differences[self.differences.partition_point(|it| it.filled.end <= span.start)..];
        let within = &rest[..rest.partition_point(|it| it.filled.start < span.end)];
        let first = within.first()?;
        let last = within.last()?;
        let start = first.written.start - first.filled.start.saturating_sub(span.start);
        let end = last.written.end + span.end.saturating_sub(last.filled.end);
        Written::new(self.written[start..end].to_owned(), &|name| self.values.get(name).cloned())
    }

    /// For a document that is one definition.
    pub fn written(&self) -> Option<Arc<Written>> {
        Written::new(self.written.clone(), &|name| self.values.get(name).cloned())
    }

    fn push(&mut self, filled: &str, written: &str) {
        if filled != written {
            self.differences.push(Difference {
                filled: self.text.len()..self.text.len() + filled.len(),
                written: self.written.len()..self.written.len() + written.len(),
            });
        }
        self.text += filled;
        self.written += written;
    }

    /// `reference` is what stands between `${` and `}`.
    fn push_variable(
        &mut self,
        reference: &str,
        position: &mut Position,
        neighbours: Neighbours<'_>,
        variable: Lookup<'_>,
    ) -> Result<(), VariableError> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
            return Err(VariableError::BadName);
        }
        let is_bare_json = position.is_bare_json();
        let filled = match (variable(name), default) {
            (Some(value), _) if !(value.is_empty() && default.is_some()) => {
                let escaped = position
                    .escape(&value, neighbours)
                    .map_err(|flaw| VariableError::UnfitValue { name: name.to_owned(), flaw })?;
                self.values.insert(name.to_owned(), value);
                position.pass_value();
                escaped
            }
            (_, Some(default)) => {
                position.advance(default);
                default.to_owned()
            }
            (_, None) => return Err(VariableError::Unset(name.to_owned())),
        };
        let written = if is_bare_json { filled.clone() } else { format!("${{{reference}}}") };
        self.push(&filled, &written);
        Ok(())
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`; `$${` stands for `${`. An error gives its place as an offset into `text`.
pub fn fill_in(text: &str, syntax: Syntax, variable: Lookup<'_>) -> Result<Filled, (usize, VariableError)> {
    let mut filled = Filled::default();
    let mut position = Position::new(syntax);
    let mut rest = text;
    while let Some(dollar) = rest.find('$') {
        let plain;
        (plain, rest) = rest.split_at(dollar);
        filled.push(plain, plain);
        position.advance(plain);
        let is_live = !position.is_inert();
        if let Some(after) = rest.strip_prefix("$${").filter(|_| is_live) {
            filled.push("${", "$${");
            position.advance("${");
            rest = after;
        } else if let Some(opened) = rest.strip_prefix("${").filter(|_| is_live) {
            let place = text.len() - rest.len();
            let (reference, after) = opened.split_once('}').unwrap_or_default();
            let neighbours = Neighbours { before: &text[..place], after };
            filled.push_variable(reference, &mut position, neighbours, variable).map_err(|error| (place, error))?;
            rest = after;
        } else {
            filled.push("$", "$");
            position.advance("$");
            rest = &rest[1..];
        }
    }
    filled.push(rest, rest);
    Ok(filled)
}

/// Fills in the variables in a document's strings.
pub fn fill_in_json(document: &Json, variable: Lookup<'_>) -> Result<Json, VariableError> {
    let filled = fill_in(&document.to_string(), Syntax::Json, variable).map_err(|(_, reason)| reason)?;
    serde_json::from_str(&filled.text).map_err(|_| VariableError::Unclosed)
}
