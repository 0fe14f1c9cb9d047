//! Digests of what the parts of a query mean.
//!
//! Invariant: these digests are part of the data format, since saved state is found by them. They are made only of
//! tags and values that are written out here or by the caller, never of text that is meant for people.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Persist, StateError, StateReader, StateWriter};
use sha2::{Digest as _, Sha256};

/// Equal for two things that mean the same, however they are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u128);

/// Gathers the values that a digest is made of. Their order matters.
pub struct Digester(StateWriter);

impl Digest {
    /// Starts a digest. `tag` says what kind of thing it is of.
    pub fn of(tag: &str) -> Digester {
        Digester(StateWriter::default()).text(tag)
    }
}

impl Digester {
    pub fn text(mut self, text: &str) -> Self {
        self.0.put_bytes(text.as_bytes());
        self
    }

    pub fn with(mut self, value: &impl Persist) -> Self {
        self.0.put(value);
        self
    }

    pub fn list<T: Persist>(self, values: impl IntoIterator<Item = T>) -> Self {
        self.with(&Vec::from_iter(values))
    }

    /// Adds values whose order does not matter.
    pub fn set<T: Persist + Ord>(self, values: impl IntoIterator<Item = T>) -> Self {
        let mut values = Vec::from_iter(values);
        values.compact_sort();
        self.with(&values)
    }

    pub fn finish(self) -> Digest {
        let hash = Sha256::digest(self.0.as_bytes());
        Digest(hash.iter().take(16).fold(0, |digest, &byte| digest << 8 | u128::from(byte)))
    }
}

impl Persist for Digest {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.0);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(Self)
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
