//! What reading a set of properties has found that is not an invalid value.
//!
//! Invariant: a warning is for a property whose lack of effect changes no result. Any other that is not
//! honoured is a refusal, for which a new definition is turned down. A definition that is already stored runs
//! on with its refusals as warnings, because a change to the configuration must not stop an unattended gateway.

use super::SettingError;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Review {
    pub warnings: Vec<String>,
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub subject: Subject,
    /// The cause and the remedy.
    pub message: String,
}

/// What is refused. Without it, the definition says what it really does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A real property that cannot have its effect, by its path of names.
    Property(Vec<String>),
    /// A near miss of a real property, by its path of names.
    Misspelling(Vec<String>),
    /// An option in the query of a URL.
    UrlOption(&'static str),
    /// A stream's `CONF_KEY`.
    ConfKey,
}

impl Review {
    pub fn extend(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.refusals.extend(other.refusals);
    }

    /// Starts each message with `place`, such as "in action 1 (mqtt)".
    pub fn at(mut self, place: &str) -> Self {
        let refusals = self.refusals.iter_mut().map(|refusal| &mut refusal.message);
        for message in self.warnings.iter_mut().chain(refusals) {
            *message = format!("{place}, {message}");
        }
        self
    }

    /// The review of an object that is the value of the property `name`, as part of its owner's.
    pub fn nested_in(mut self, name: &str) -> Self {
        for refusal in &mut self.refusals {
            if let Subject::Property(path) | Subject::Misspelling(path) = &mut refusal.subject {
                path.splice(..0, name.split('.').map(str::to_owned));
            }
        }
        self.at(&format!("in `{name}`"))
    }

    /// For a new definition: fails with the first refusal.
    pub fn check(&self) -> Result<(), SettingError> {
        self.refusals.first().map_or(Ok(()), |refusal| Err(SettingError(refusal.message.clone())))
    }

    /// For a definition that runs whatever is found.
    pub fn messages(&self) -> Vec<String> {
        let refusals = self.refusals.iter().map(|refusal| &refusal.message);
        self.warnings.iter().chain(refusals).cloned().collect()
    }
}
