//! What a write to a mutable stream means, whichever way it comes and wherever the rows are kept.
//!
//! Invariant: writers take turns, and a write's changes are queued within its turn. So readers of
//! the changes get them in the order in which they took effect. An expired row counts as absent.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use brooklet_core::data::{
    Batch, Envelope, EventRef, Key, Row, RowError, RowKind, RowRef, Shape, ShapeCache, Text, Timestamp, Value,
};
use foldhash::HashSet;

use super::storage::{Verdict, Writer};
use super::typing::Typing;
use super::{MutableStream, StreamLayout};
use crate::merge::overlaid;
use crate::{Change, KeyedTable};

/// One writer's turn.
struct WriteTransaction<'a> {
    layout: &'a StreamLayout,
    typing: &'a mut Typing,
    now: Timestamp,
    /// The time by which rows age, where that is not `now`.
    ttl_now: Option<Timestamp>,
    stored: Vec<Value>,
    /// `None` while nothing reads them.
    changes: Option<Changes<'a>>,
    /// What it has put and removed, where a successor must do the same.
    mirrored: Option<Vec<(Verdict, Vec<Value>)>>,
    first_expiry: Timestamp,
    changed: usize,
}

struct Changes<'a> {
    batch: Batch,
    shape: &'a Arc<Shape>,
    bytes: usize,
}

impl MutableStream {
    /// Upserts or deletes each row. One that fails, fails alone.
    pub fn apply(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        self.write_each(batch, errors, |transaction, writer, event| {
            transaction.write(writer, event.row, event.envelope.kind == RowKind::Delete, delete_key)
        });
    }

    /// As [`MutableStream::apply`], but an upsert keeps the stored columns that its row lacks.
    pub fn merge(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        let mut shapes = ShapeCache::default();
        self.write_each(batch, errors, |transaction, writer, EventRef { row, envelope }| {
            let now = transaction.now;
            let is_delete = envelope.kind == RowKind::Delete;
            if transaction.typing.store(row, is_delete, delete_key, now, &mut transaction.stored)? {
                return transaction.settle(writer, Verdict::Remove, true);
            }
            let aged_to = transaction.ttl_now.unwrap_or(now);
            let mut merged = None;
            writer.change(&transaction.stored, &mut |old| {
                let live = old.filter(|old| self.layout.expiry(old) > aged_to);
                merged = live.map(|old| overlaid(self.visible(old), row, &mut shapes));
                Verdict::Keep
            })?;
            // A row that gives no version takes the stored one, and must not lose to that.
            let has_version = self.layout.version.is_some_and(|at| row.get(&self.layout.fields[at].name).is_some());
            transaction.typing.store(
                merged.as_ref().map_or(row, Row::view),
                false,
                None,
                now,
                &mut transaction.stored,
            )?;
            transaction.settle(writer, Verdict::Put, !(has_version && self.layout.keeps_first_of_version))
        });
    }

    fn write_each(
        &self,
        batch: &Batch,
        errors: &mut Vec<RowError>,
        mut write: impl FnMut(&mut WriteTransaction<'_>, &mut dyn Writer, EventRef<'_>) -> Result<(), RowError>,
    ) {
        let before = errors.len();
        let outcome = self.take_turn(false, batch.hops, |transaction, writer| {
            for event in batch.events() {
                errors.extend(write(transaction, writer, event).err().map(|it| it.of(event.row)));
            }
            Ok(())
        });
        if let Err(error) = outcome {
            errors.truncate(before);
            errors.resize(before + batch.row_count(), error);
        }
    }

    /// Upserts all the rows or none, and says how many did not lose to a higher version.
    pub fn insert_all(&self, rows: &[Row]) -> Result<usize, RowError> {
        self.take_turn(true, 0, |transaction, writer| {
            rows.iter().try_for_each(|row| transaction.write(writer, row.view(), false, None))
        })
    }

    /// Returns false, and changes nothing, if a row has the key already.
    pub fn insert_new(&self, row: &Row) -> Result<bool, RowError> {
        let written = self.take_turn(true, 0, |transaction, writer| {
            transaction.typing.store(row.view(), false, None, transaction.now, &mut transaction.stored)?;
            let now = transaction.ttl_now.unwrap_or(transaction.now);
            let mut is_taken = false;
            writer.change(&transaction.stored, &mut |old| {
                is_taken = old.is_some_and(|old| self.layout.expiry(old) > now);
                Verdict::Keep
            })?;
            if is_taken { Ok(()) } else { transaction.write(writer, row.view(), false, None) }
        })?;
        Ok(written > 0)
    }

    /// As `insert_all`, and deletes every other row. Also says how many those were.
    pub fn replace_all(&self, rows: &[Row]) -> Result<(usize, usize), RowError> {
        let key_of = |stored: &[Value]| self.layout.key.iter().map(|&at| stored[at].clone()).collect::<Key>();
        let mut deleted = 0;
        let changed = self.take_turn(true, 0, |transaction, writer| {
            let mut kept = HashSet::default();
            for row in rows {
                transaction.typing.store(row.view(), false, None, transaction.now, &mut transaction.stored)?;
                kept.insert(key_of(&transaction.stored));
            }
            writer.for_each(&[], &mut |writer, old| {
                if !kept.contains(&key_of(old)) {
                    old.clone_into(&mut transaction.stored);
                    transaction.settle(writer, Verdict::Remove, true)?;
                }
                transaction.check_changes(self.change_bytes)
            })?;
            deleted = transaction.changed;
            rows.iter().try_for_each(|row| transaction.write(writer, row.view(), false, None))
        })?;
        Ok((changed - deleted, deleted))
    }

    /// Makes all the changes or none, and returns their number.
    pub fn modify(
        &self,
        equalities: &[(Text, Value)],
        mut decide: impl FnMut(RowRef<'_>) -> Result<Change, RowError>,
    ) -> Result<usize, RowError> {
        let Some(equalities) = self.by_position(equalities) else { return Ok(0) };
        self.take_turn(true, 0, |transaction, writer| {
            writer.for_each(&equalities, &mut |writer, old| {
                if self.layout.expiry(old) <= transaction.ttl_now.unwrap_or(transaction.now) {
                    return Ok(());
                }
                match decide(self.visible(old))? {
                    Change::Keep => return Ok(()),
                    Change::Delete => {
                        old.clone_into(&mut transaction.stored);
                        transaction.settle(writer, Verdict::Remove, true)?;
                    }
                    Change::Replace(row) => transaction.update(writer, old, row.view())?,
                }
                transaction.check_changes(self.change_bytes)
            })
        })
    }

    fn take_turn(
        &self,
        is_atomic: bool,
        hops: u8,
        mut work: impl FnMut(&mut WriteTransaction<'_>, &mut dyn Writer) -> Result<(), RowError>,
    ) -> Result<usize, RowError> {
        let mut typing = self.transaction.lock();
        let successor = self.successor.lock().upgrade();
        let changes = Changes { batch: Batch::default(), shape: &self.change_shape, bytes: 0 };
        let mut transaction = WriteTransaction {
            layout: &self.layout,
            typing: &mut typing,
            now: self.clock.now(),
            ttl_now: self.layout.ttl.and(self.ttl_clock).map(|clock| clock.now()),
            stored: Vec::with_capacity(self.layout.stride()),
            changes: self.is_watched.load(Ordering::Acquire).then_some(changes),
            mirrored: successor.as_ref().map(|_| Vec::new()),
            first_expiry: Timestamp::MAX,
            changed: 0,
        };
        self.storage.write(is_atomic, &mut |writer| work(&mut transaction, writer))?;
        if let Some((successor, writes)) =
            successor.as_deref().and_then(KeyedTable::as_stream).zip(transaction.mirrored)
        {
            successor.take_over(&self.layout, &writes)?;
        }
        self.schedule.note(transaction.first_expiry);
        if let Some(Changes { mut batch, .. }) = transaction.changes.filter(|changes| !changes.batch.is_empty()) {
            batch.hops = hops;
            self.unsent.lock().push(batch);
            self.dirtied.notify_one();
        }
        Ok(transaction.changed)
    }
}

impl WriteTransaction<'_> {
    fn write(
        &mut self,
        writer: &mut dyn Writer,
        row: RowRef<'_>,
        is_delete: bool,
        delete_key: Option<&str>,
    ) -> Result<(), RowError> {
        match self.typing.store(row, is_delete, delete_key, self.now, &mut self.stored)? {
            true => self.settle(writer, Verdict::Remove, true),
            false => self.settle(writer, Verdict::Put, !self.layout.keeps_first_of_version),
        }
    }

    fn update(&mut self, writer: &mut dyn Writer, old: &[Value], new: RowRef<'_>) -> Result<(), RowError> {
        self.typing.store(new, false, None, self.now, &mut self.stored)?;
        if let Some(&position) = self.layout.key.iter().find(|&&position| old[position] != self.stored[position]) {
            let column = &self.layout.fields[position].name;
            let remedy = "delete the row and insert another";
            return Err(RowError::new(format!("`{column}` is in the primary key, which cannot change; {remedy}")));
        }
        self.settle(writer, Verdict::Put, true)
    }

    /// Puts or removes `self.stored`, unless the row that is there has a higher version.
    fn settle(&mut self, writer: &mut dyn Writer, wish: Verdict, wins_ties: bool) -> Result<(), RowError> {
        let Self { layout, now, ttl_now, stored, changes, .. } = self;
        if let (Some(ttl_now), Some(written)) = (*ttl_now, stored.last_mut()) {
            *written = ttl_now.into();
        }
        let aged_to = ttl_now.unwrap_or(*now);
        fn version<'a>(layout: &StreamLayout, row: &'a [Value]) -> Option<&'a Value> {
            layout.version.map(|position| &row[position]).filter(|version| !version.is_null())
        }
        let mut removed = None;
        let own = version(layout, stored);
        let is_contested = layout.version.is_some() && (wish == Verdict::Put || own.is_some());
        let verdict = writer.change(stored, &mut |old| match old.filter(|old| layout.expiry(old) > aged_to) {
            None if wish == Verdict::Remove => Verdict::Keep,
            Some(old) if is_contested && (own, wins_ties) <= (version(layout, old), false) => Verdict::Keep,
            old => {
                removed = old.filter(|_| wish == Verdict::Remove && changes.is_some()).map(<[Value]>::to_vec);
                wish
            }
        })?;
        if verdict == Verdict::Keep {
            return Ok(());
        }
        if let Some(Changes { batch, shape, bytes }) = changes {
            let values = &removed.as_ref().unwrap_or(stored)[..layout.fields.len()];
            let (delta, kind) = if removed.is_some() { (-1, RowKind::Delete) } else { (1, RowKind::Upsert) };
            *bytes += size_of_val(values) + values.iter().map(Value::heap_bytes).sum::<usize>();
            batch.begin_result();
            batch.stage_all(values);
            batch.stage(Value::Int(delta));
            batch.commit(shape, Envelope { kind, ..Envelope::at(*now) });
        }
        if verdict == Verdict::Put {
            self.first_expiry = self.first_expiry.min(self.layout.expiry(&self.stored));
        }
        self.mirrored.iter_mut().for_each(|writes| writes.push((verdict, self.stored.clone())));
        self.changed += 1;
        Ok(())
    }

    fn check_changes(&self, limit: usize) -> Result<(), RowError> {
        if self.changes.as_ref().is_none_or(|changes| changes.bytes <= limit) {
            return Ok(());
        }
        Err(RowError::new(format!(
            "rules read the changes of `{}`, and these would take more than {limit} bytes; \
             change fewer rows at a time, or raise `limits.state_bytes`",
            self.layout.name
        )))
    }
}
