//! What reading a set of properties has found that is not an invalid value.
//!
//! Invariant: a warning is for a property whose lack of effect changes no result. Any other that is not
//! honoured is a refusal, for which a new definition is turned down. A definition that is already stored runs
//! on with its refusals as warnings, because a change to the configuration must not stop an unattended gateway.

use super::SettingError;
use crate::diagnostic::{Diagnostic, Step};

/// The warnings and refusals of a set of properties.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Review {
    pub warnings: Vec<Diagnostic>,
    pub refusals: Vec<Refusal>,
}

/// A property that asks for a result which it will not get.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub subject: Subject,
    pub diagnostic: Diagnostic,
}

/// What is refused. Without it, the definition says what it really does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A real property that cannot have its effect, by its path of names.
    Property(Vec<String>),
    /// A near miss of a real property, by its path of names.
    Misspelling(Vec<String>),
    /// An option in the query of a URL.
    UrlOption(String),
    /// The lack of a property, for which a definition that is already stored gets the `assumed` value.
    Missing { property: &'static str, assumed: &'static str },
    /// A stream's `CONF_KEY`.
    ConfKey,
}

impl Refusal {
    pub fn new(subject: Subject, message: String) -> Self {
        let path = match &subject {
            Subject::Property(names) | Subject::Misspelling(names) => {
                names.iter().map(|name| Step::member(name)).collect()
            }
            Subject::UrlOption(_) => Step::members("dburl"),
            Subject::Missing { .. } => Vec::new(),
            Subject::ConfKey => Step::members("CONF_KEY"),
        };
        Self { subject, diagnostic: Diagnostic::new(message).under(path) }
    }
}

impl Review {
    pub fn extend(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.refusals.extend(other.refusals);
    }

    /// Changes each diagnostic, as a caller does to add its part of the location.
    pub fn map(self, change: impl Fn(Diagnostic) -> Diagnostic) -> Self {
        let change_refusal = |Refusal { subject, diagnostic }| Refusal { subject, diagnostic: change(diagnostic) };
        let refusals = self.refusals.into_iter().map(change_refusal).collect();
        Self { warnings: self.warnings.into_iter().map(change).collect(), refusals }
    }

    /// The review of an object that is the value of the property `name`, as part of its owner's.
    pub fn nested_in(mut self, name: &str) -> Self {
        for refusal in &mut self.refusals {
            if let Subject::Property(path) | Subject::Misspelling(path) = &mut refusal.subject {
                path.splice(..0, name.split('.').map(str::to_owned));
            }
        }
        self.map(|diagnostic| diagnostic.in_property(name))
    }

    /// For a new definition: fails with the first refusal.
    pub fn check(&self) -> Result<(), SettingError> {
        self.refusals.first().map_or(Ok(()), |refusal| Err(refusal.diagnostic.clone()))
    }

    /// The warnings, and then the refusals, which are errors.
    pub fn diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        self.warnings.iter().chain(self.refusals.iter().map(|refusal| &refusal.diagnostic))
    }

    /// For a definition that runs whatever is found.
    pub fn messages(&self) -> Vec<String> {
        self.diagnostics().map(Diagnostic::to_string).collect()
    }
}
