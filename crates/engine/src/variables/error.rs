//! Why the variables of a definition cannot be filled in.

use brooklet_core::secrets::UnknownSecret;

/// A reference to a variable, or a mask, for which there is no usable value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VariableError {
    #[error("`${{` must start ${{NAME}} or ${{NAME:-default}}; write `$${{` for the characters themselves")]
    BadName,
    #[error("a `${{` lacks its `}}`")]
    Unclosed,
    #[error("the variable {0} is not set; set it, or write ${{{0}:-default}}")]
    Unset(String),
    /// The value cannot be written as text where the reference stands.
    #[error("the variable {name} {flaw}")]
    UnfitValue { name: String, flaw: &'static str },
    #[error(
        "the import lacks the value of ${{{0}}}; export with `--secrets`, or if the text itself is meant, create this \
         definition by itself"
    )]
    NotExported(String),
    #[error(
        "put the real secret in the place of ${{{0}}}; variables are filled in only in files, and no earlier \
         definition here has this one"
    )]
    OutsideFile(String),
    #[error(transparent)]
    UnknownSecret(#[from] UnknownSecret),
}
