//! What a few recent texts compiled to.
//!
//! Invariant: the cache is bounded, because a pattern may come from a column and never repeat.

use brooklet_core::data::Text;

use crate::ExprError;

const CAPACITY: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Recent<T> {
    /// Failures are kept too: finding that a pattern is too large costs more than compiling most.
    entries: Vec<(Text, Result<T, ExprError>)>,
    oldest: usize,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), oldest: 0 }
    }
}

impl<T> Recent<T> {
    #[inline]
    pub fn get(&mut self, source: &str, compile: impl FnOnce(&str) -> Result<T, ExprError>) -> Result<&T, &ExprError> {
        let position = match self.entries.iter().position(|(known, _)| known == source) {
            Some(position) => position,
            None => self.insert(source, compile(source)),
        };
        self.entries[position].1.as_ref()
    }

    #[cold]
    fn insert(&mut self, source: &str, compiled: Result<T, ExprError>) -> usize {
        if self.entries.len() < CAPACITY {
            // Nearly every pattern is a constant, and so the only entry.
            self.entries.reserve_exact(1);
            self.entries.push((source.into(), compiled));
            return self.entries.len() - 1;
        }
        let position = self.oldest;
        self.entries[position] = (source.into(), compiled);
        self.oldest = (position + 1) % CAPACITY;
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_compiles_once_and_the_cache_stays_small() {
        let mut recent = Recent::default();
        for number in 0..100 {
            assert_eq!(recent.get(&number.to_string(), |_| Ok(number)), Ok(&number));
            assert_eq!(recent.get(&number.to_string(), |_| Ok(-1)), Ok(&number));
        }
        assert_eq!(recent.entries.len(), CAPACITY);
    }
}
