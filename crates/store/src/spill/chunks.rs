//! A backlog of numbered chunks, for an owner that keeps its own record of which chunks there are.
//!
//! Invariant: a chunk is written whole or not at all, and is safe from a power cut when the write returns.

use super::packing;
use crate::segments::Segments;
use crate::{StoreError, record};

/// Compressed chunks of items, which count against the disk's budget. Every method blocks.
pub struct Chunks(pub(crate) Segments);

impl Chunks {
    /// Replaces any chunk of that number.
    pub fn write(&self, number: u64, items: &[Vec<u8>]) -> Result<(), StoreError> {
        let mut contents = Vec::new();
        items.iter().for_each(|item| record::frame(item, &mut contents));
        self.0.replace(number, &packing::pack(&contents).unwrap_or(contents))?;
        self.0.sync([].into_iter())
    }

    /// The items that are intact. A chunk that is not there has none.
    pub fn read(&self, number: u64) -> Result<Vec<Vec<u8>>, StoreError> {
        let contents = match self.0.read(number) {
            Ok(stored) => packing::unpack(stored),
            Err(error) if self.0.list()?.contains(&number) => return Err(error),
            Err(_) => Vec::new(),
        };
        let mut rest = contents.as_slice();
        Ok(std::iter::from_fn(|| record::next(&mut rest)).flatten().map(Vec::from).collect())
    }

    pub fn delete(&self, number: u64) -> Result<(), StoreError> {
        self.0.delete(number)
    }

    pub fn delete_all(&self) -> Result<(), StoreError> {
        self.0.delete_all()
    }
}
