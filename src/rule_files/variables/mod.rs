//! Where `${NAME}` gets its value: from a site's files of variables, and else from the environment.
//!
//! Invariant: no message from here shows a value, or a line that may hold one.

mod env_file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use brooklet_core::compact::CompactCollect;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;

use super::read_text;

/// The variables of one site, laid over those of the environment.
#[derive(Clone, Default)]
pub struct SiteVariables {
    given: BTreeMap<String, String>,
}

/// Why a file of variables cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error("cannot read the variables in {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: Diagnostic },
    #[error("{}:{}: {}", .path.display(), .error.line, .error.fault)]
    Malformed { path: PathBuf, error: env_file::SyntaxError },
}

impl SiteVariables {
    /// Each file overrides those before it.
    pub fn read(paths: &[PathBuf]) -> Result<Self, EnvFileError> {
        let mut variables = Self::default();
        for path in paths {
            let text = read_text(path, Limits::default().document_bytes)
                .map_err(|cause| EnvFileError::Unreadable { path: path.clone(), cause })?;
            env_file::read_into(&text, &mut variables)
                .map_err(|error| EnvFileError::Malformed { path: path.clone(), error })?;
        }
        Ok(variables)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.given.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.given.insert(name.to_owned(), value);
    }

    /// Every variable that is set, by its name.
    pub fn all(&self) -> BTreeMap<String, String> {
        let inherited = std::env::vars_os();
        let inherited = inherited.filter_map(|(name, text)| Some((name.into_string().ok()?, text.into_string().ok()?)));
        inherited.chain(self.given.clone()).collect_map()
    }

    /// The names of the variables that have another value here than in the environment.
    pub fn overriding(&self) -> impl Iterator<Item = &str> {
        let differing = self.given.iter().filter(|(name, value)| std::env::var(name).unwrap_or_default() != **value);
        differing.map(|(name, _)| name.as_str())
    }
}

impl fmt::Debug for SiteVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}
