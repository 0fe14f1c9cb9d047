//! A definition that was read with masks and `${VAR}`, and is sent back.
//!
//! Invariant: a `${VAR}` that arrives through REST gets only the value that it had in the definition
//! that is replaced. The server's environment is not read, and a reference is never stored as a secret.

use std::sync::Arc;

use brooklet_core::secrets::{HIDDEN, UnknownSecret, references, secret_reference};

use super::{Syntax, VariableError, Written, fill_in};

/// One version of a definition.
#[derive(Clone, Copy, Default)]
pub struct Version<'a> {
    pub text: &'a str,
    pub written: Option<&'a Written>,
}

impl<'a> Version<'a> {
    pub fn as_written(self) -> &'a str {
        self.written.map_or(self.text, |written| &written.text)
    }

    fn value(self, name: &str) -> Option<String> {
        self.written?.values.get(name).cloned()
    }

    fn mentions(self, name: &str) -> bool {
        references(self.as_written()).any(|known| known == name)
    }

    /// The names that look like variables, and were not filled in. `${1}` is more likely a part of a pattern.
    fn unfilled(self) -> impl Iterator<Item = &'a str> {
        let text = if self.written.is_none() { self.text } else { "" };
        references(text).filter(|name| name.starts_with(|first: char| first.is_ascii_uppercase()))
    }

    /// A warning for a definition that seems to expect a variable to be filled in.
    pub fn unfilled_variable(self) -> Option<String> {
        let name = self.unfilled().next()?;
        Some(format!("`${{{name}}}` is taken as it stands: variables are filled in only in files"))
    }

    /// Refuses an imported item that comes from a masked export of another gateway, and so lacks a value.
    pub fn check_imported(self, old: Self) -> Result<(), VariableError> {
        let Some(name) = self.unfilled().find(|name| !old.mentions(name)) else { return Ok(()) };
        Err(VariableError::NotExported(name.to_string()))
    }
}

/// How the secrets of one kind of definition are masked and restored.
pub struct Form {
    pub syntax: Syntax,
    pub hide: fn(&str) -> String,
    /// Takes the new text, and the old.
    pub restore: fn(&str, &str) -> Result<String, UnknownSecret>,
}

/// A definition with its secrets and the values of its variables.
pub struct Completed {
    pub text: String,
    pub written: Option<Arc<Written>>,
}

impl Form {
    /// Gives `new` what its masks and variables stand for in `old`. `None` where it is complete as it is.
    pub fn complete(&self, new: Version<'_>, old: Version<'_>) -> Result<Option<Completed>, VariableError> {
        let sent = new.as_written();
        let restored = sent.contains(HIDDEN).then(|| (self.restore)(sent, old.as_written()));
        let restored = restored.transpose()?;
        let text = restored.as_deref().unwrap_or(sent);
        let has_variables = match new.written {
            Some(_) if restored.is_none() => return Ok(None),
            Some(_) => true,
            None => old.written.is_some() && references(text).any(|name| old.mentions(name)),
        };
        if has_variables {
            let variable = |name: &str| new.value(name).or_else(|| old.value(name));
            let filled = fill_in(text, self.syntax, &variable).map_err(|(_, reason)| reason)?;
            return Ok(Some(Completed { written: filled.written(), text: filled.text }));
        }
        if let Some(name) = secret_reference(text, self.hide).filter(|name| !old.mentions(name)) {
            return Err(VariableError::OutsideFile(name.to_string()));
        }
        Ok(restored.map(|text| Completed { text, written: None }))
    }
}
