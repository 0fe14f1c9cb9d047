//! The rows of a mutable stream whose rule file is away.
//!
//! Rows are stored by their layout. So the last definition is kept too, for a stream that returns with other columns.

use brooklet_store::Section;

use super::{Relations, Rows, Tables};
use crate::catalog::{Catalog, Declaration, Declared, Origin};
use crate::error::Result;
use crate::records::Write;

fn record_name(stream: &str) -> String {
    format!("absent_stream/{stream}")
}

/// Keeps the definition of each mutable stream that a file leaves behind with rows, and forgets it on its return.
pub(crate) fn absent_stream_writes(changes: &Relations<Declaration>, catalog: &Catalog) -> Vec<Write> {
    let mut writes = Vec::new();
    for (name, new) in changes {
        let has_rows = || catalog.table_with_rows(name).is_some_and(|table| table.mutable.is_some());
        match (catalog.declaration(name), new) {
            (Some(old), None) if old.origin != Origin::Api && has_rows() => {
                writes.push((Section::Settings, record_name(name), Some(old.sql.as_bytes().to_vec())));
            }
            (None, Some(new)) if new.relation.mutable.is_some() => {
                writes.push((Section::Settings, record_name(name), None));
            }
            _ => {}
        }
    }
    writes
}

/// An absent mutable stream whose rows have been copied to the one that now has its name.
pub(crate) struct Predecessor {
    declared: Declared,
    /// What becomes of its own rows, once the new definition is stored.
    rows: Rows,
}

impl Tables {
    /// As [`Tables::prepare`], and gives each mutable stream that returns with other columns the rows that it had.
    /// The predecessors must be given to [`Tables::retire_predecessors`] or [`Tables::abandon_predecessors`].
    pub(crate) fn prepare_returning(
        &self,
        relations: Relations<Declaration>,
    ) -> Result<(Relations<Declared>, Vec<Predecessor>)> {
        let prepared = self.prepare(relations)?;
        let mut predecessors = Vec::new();
        let copied = prepared.values().flatten().try_for_each(|new| self.inherit_rows(new, &mut predecessors));
        if let Err(error) = copied {
            self.abandon_predecessors(predecessors);
            self.abandon(prepared);
            return Err(error);
        }
        Ok((prepared, predecessors))
    }

    fn inherit_rows(&self, new: &Declared, predecessors: &mut Vec<Predecessor>) -> Result<()> {
        let name = &new.declaration.relation.name;
        let Some(layout) = &new.declaration.relation.mutable else { return Ok(()) };
        if self.catalog.get().find(name).is_some() {
            return Ok(());
        }
        let Some(sql) = self.store.get(Section::Settings, &record_name(name))? else { return Ok(()) };
        let old = Declaration::parse(&String::from_utf8_lossy(&sql), name, Origin::Api, &self.limits)?;
        let Some(old_layout) = old.relation.mutable.as_ref().filter(|it| it.identity() != layout.identity()) else {
            return Ok(());
        };
        let Some(edit) = old_layout.edit_to(layout) else {
            tracing::warn!(
                "`{name}` has come back with other types, keys, indexes, TTL or storage, so it starts empty; \
                 its earlier rows are there again if it is removed and then declared as it was"
            );
            return Ok(());
        };

        // A column that was forgotten in the new file must not cost its values.
        let rows = if edit.dropped.is_empty() { Rows::HandedOver } else { Rows::Kept };
        let declared = self.acquire(old)?;
        predecessors.push(Predecessor { declared: declared.clone(), rows });
        if let Some(stream) = declared.keyed_table()?.as_stream() {
            stream.hand_over(new.keyed_table()?)?;
        }
        Ok(self.keyed.commit()?)
    }

    pub(crate) fn retire_predecessors(&self, predecessors: Vec<Predecessor>) {
        for Predecessor { declared, rows } in predecessors {
            let Some((_, table)) = &declared.table else { continue };
            match rows {
                Rows::HandedOver => self.keyed.retire(table),
                Rows::Erased | Rows::Kept => self.keyed.release(table, rows == Rows::Erased),
            }
        }
    }

    /// For a change that will not take effect.
    pub(crate) fn abandon_predecessors(&self, mut predecessors: Vec<Predecessor>) {
        predecessors.iter_mut().for_each(|predecessor| predecessor.rows = Rows::Kept);
        self.retire_predecessors(predecessors);
    }
}
