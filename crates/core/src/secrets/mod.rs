//! Finds the secrets in definitions and messages, so that they can be shown without them.
//!
//! Invariant: the mask is never stored. A definition that comes back with [`HIDDEN`] in it gets the
//! secret of the definition that it replaces, or is refused.

mod forms;
mod known;
mod props;
mod spans;
#[cfg(test)]
mod tests;
mod text;
mod urls;

pub use known::KnownSecrets;
pub use props::{hide_props, hide_value, restore_props, restore_value, shows_header};
pub use spans::{references, secret_reference};
pub use text::{Datasource, blank_secrets, hide_in_statement, hide_secrets, restore_statement};

pub const HIDDEN: &str = "[HIDDEN]";

/// Whether a definition is handed out with its secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    Hidden,
    Shown,
}

/// A mask for which the earlier definition has no secret, or no single one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("put the real secret in the place of {HIDDEN}; there is no earlier one here that it clearly stands for")]
pub struct UnknownSecret;
