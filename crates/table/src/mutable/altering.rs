//! Moves a mutable stream's rows to a successor that has other columns, while rules go on writing.
//!
//! Invariant: from the start of the copy each write reaches both streams within one turn, and the copy reads each row
//! within a turn too. So the successor never has an older row, and the stream itself is whole if the change is given up.

use std::sync::Arc;

use brooklet_core::data::{RowError, RowRef, Shape, Value};

use super::storage::Verdict;
use super::{MutableStream, StreamLayout};
use crate::{Change, KeyedTable};

impl MutableStream {
    /// Makes `successor`, which is a mutable stream with the same key, hold this one's rows from now on. Blocking.
    pub fn hand_over(&self, successor: &Arc<KeyedTable>) -> Result<(), RowError> {
        let Some(stream) = successor.as_stream() else { return Ok(()) };
        // An earlier version may have had these very columns, and left rows behind.
        stream.modify(&[], |_| Ok(Change::Delete))?;
        {
            let _turn = self.transaction.lock();
            *self.successor.lock() = Arc::downgrade(successor);
        }
        let mut outcome = Ok(());
        self.storage.scan(&[], &mut |piece| {
            outcome = self.copy_to(stream, piece);
            outcome.is_ok()
        })?;
        outcome
    }

    /// Copies the rows that now have the keys of those in `piece`, which may have been changed since they were read.
    fn copy_to(&self, successor: &Self, piece: &[Value]) -> Result<(), RowError> {
        let _turn = self.transaction.lock();
        let mut writes = Vec::new();
        self.storage.write(false, &mut |writer| {
            for row in piece.chunks_exact(self.layout.stride()) {
                writer.change(row, &mut |current| {
                    writes.extend(current.map(|current| (Verdict::Put, current.to_vec())));
                    Verdict::Keep
                })?;
            }
            Ok(())
        })?;
        successor.take_over(&self.layout, &writes)
    }

    /// Makes the `writes` of a predecessor, whose rows are laid out as `from`. They are no changes for its readers.
    pub(super) fn take_over(&self, from: &StreamLayout, writes: &[(Verdict, Vec<Value>)]) -> Result<(), RowError> {
        let mut typing = self.transaction.lock();
        let shape = Shape::of(from.fields.iter().map(|field| field.name.clone()));
        let now = self.clock.now();
        let mut stored = Vec::new();
        self.storage.write(false, &mut |writer| {
            for (verdict, values) in writes {
                let (columns, written) = values.split_at(from.fields.len());
                typing.store(RowRef { shape: &shape, values: columns }, false, None, now, &mut stored)?;
                // Each row keeps what is left of its time to live.
                stored[self.layout.fields.len()..].clone_from_slice(written);
                writer.change(&stored, &mut |old| match old {
                    None if *verdict == Verdict::Remove => Verdict::Keep,
                    _ => *verdict,
                })?;
                self.schedule.note(self.layout.expiry(&stored));
            }
            Ok(())
        })
    }
}
