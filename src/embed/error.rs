//! The one error of the public interface.

use std::fmt;

/// Why a call failed. Its text names the cause and the remedy; it is for people, and may be reworded.
#[derive(Clone, Debug)]
pub struct Error(Box<str>);

impl Error {
    pub(crate) fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string().into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// What a program's own [`Lookup`](crate::Lookup) or process function fails with: any error, or a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
