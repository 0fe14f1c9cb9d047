//! Timeplus's mutable stream: a keyed table with fixed, typed columns, and a stream of its changes.
//!
//! Invariant: every stored row has exactly the declared columns and types, and no row is returned
//! once it has expired. Storage in memory and on disk differ in nothing else but speed and order.

mod altering;
mod encoding;
mod expiry;
mod in_memory;
mod layout;
mod on_disk;
mod storage;
#[cfg(test)]
mod tests;
mod typing;
mod writing;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Column, Part, RowError, RowRef, Shape, Text, Value};
use brooklet_core::settings::Limits;
use brooklet_store::Tree;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::expiry::{Schedule, Unexpired};
use self::in_memory::InMemory;
pub use self::layout::{ColumnEdit, DELTA, JoinError, StreamLayout};
use self::on_disk::OnDisk;
use self::storage::Storage;
pub(super) use self::typing::Typing;
use super::memory::MemoryTable;
use super::{KeyedTable, Lookup};

/// Where a table's rows are.
#[derive(Clone)]
pub(super) enum StorageLocation {
    Memory(Arc<MemoryTable>),
    Disk(Arc<Tree>),
}

/// What the mutable streams of one engine have in common.
pub(super) struct StreamContext<'a> {
    pub clock: Clock,
    pub ttl_clock: Option<Clock>,
    pub zone: &'a TimeZone,
    pub limits: &'a Limits,
    pub dirtied: &'a Arc<Notify>,
    pub expiring: &'a Arc<Notify>,
}

pub struct MutableStream {
    layout: Arc<StreamLayout>,
    storage: Arc<dyn Storage>,
    shape: Arc<Shape>,
    change_shape: Arc<Shape>,
    clock: Clock,
    /// By which its rows age, where that is not `clock`.
    ttl_clock: Option<Clock>,
    /// Held by each writer from start to end.
    transaction: Mutex<Typing>,
    /// While its columns are being changed, the stream that has the new ones.
    successor: Mutex<Weak<KeyedTable>>,
    schedule: Schedule,
    is_watched: AtomicBool,
    unsent: Mutex<Vec<Batch>>,
    /// Bounds the changes of one statement.
    change_bytes: usize,
    dirtied: Arc<Notify>,
}

fn stored_shape(layout: &StreamLayout) -> Arc<Shape> {
    let columns = layout.fields.iter().map(|field| Column { name: field.name.clone(), part: Part::FIRST });
    Shape::new(columns.chain(layout.ttl.map(|_| Column { name: "written".into(), part: Part::HIDDEN })))
}

impl MutableStream {
    pub(super) fn new(layout: Arc<StreamLayout>, location: StorageLocation, around: &StreamContext<'_>) -> Self {
        let dirtied = around.dirtied.clone();
        let bytes = around.limits.state_bytes;
        let names = layout.fields.iter().map(|field| field.name.as_str());
        Self {
            storage: match location {
                StorageLocation::Memory(table) => Arc::new(InMemory::new(table, &layout)),
                StorageLocation::Disk(tree) => Arc::new(OnDisk::new(tree, layout.clone(), bytes, dirtied.clone())),
            },
            shape: Shape::of(names.clone()),
            change_shape: Shape::of(names.chain([DELTA])),
            clock: around.clock,
            ttl_clock: around.ttl_clock,
            transaction: Mutex::new(Typing::new(layout.clone(), around.zone)),
            successor: Mutex::default(),
            schedule: Schedule::new(around.expiring.clone()),
            is_watched: AtomicBool::new(false),
            unsent: Mutex::default(),
            change_bytes: bytes,
            dirtied,
            layout,
        }
    }

    fn aging_clock(&self) -> Clock {
        self.ttl_clock.unwrap_or(self.clock)
    }

    pub fn layout(&self) -> &Arc<StreamLayout> {
        &self.layout
    }

    /// Sets the zone of the times without one that are written from now on.
    pub fn set_zone(&self, zone: &TimeZone) {
        *self.transaction.lock() = Typing::new(self.layout.clone(), zone);
    }

    /// It counts the expired rows that have yet to be collected.
    pub(super) fn len(&self) -> usize {
        self.storage.len()
    }

    /// Whether changes are to be kept for [`MutableStream::send_changes`].
    pub fn watch(&self, is_watched: bool) {
        self.is_watched.store(is_watched, Ordering::Release);
    }

    /// Hands over the changes that have not been sent. Callers take turns, so the order holds.
    pub fn send_changes(&self, send: impl FnMut(Batch)) {
        self.unsent.lock().drain(..).for_each(send);
    }

    pub(super) fn lookup(&self, columns: &[Text]) -> Arc<dyn Lookup> {
        self.unexpired(self.storage.clone().lookup(columns))
    }

    fn unexpired(&self, stored: Arc<dyn Lookup>) -> Arc<dyn Lookup> {
        match self.layout.ttl {
            None => stored,
            Some(_) => Arc::new(Unexpired {
                stored,
                layout: self.layout.clone(),
                shape: self.shape.clone(),
                clock: self.aging_clock(),
            }),
        }
    }

    /// Copies the rows into `copy`, and finds them there. They expire as they would have here.
    pub(super) fn snapshot(&self, copy: &Arc<MemoryTable>, columns: &[Text]) -> Result<Arc<dyn Lookup>, RowError> {
        let _turn = self.transaction.lock();
        let shape = stored_shape(&self.layout);
        let mut copied = Ok(());
        self.storage.scan(&[], &mut |piece| {
            let mut rows = piece.chunks_exact(shape.len()).map(|values| RowRef { shape: &shape, values });
            copied = copy.write(|copy| rows.try_for_each(|row| copy.upsert(row)));
            copied.is_ok()
        })?;
        copied.map_err(|_| super::keyed::too_large_to_copy())?;
        Ok(self.unexpired(copy.lookup(columns)))
    }

    /// Hands over the rows that meet the equalities, a piece at a time, while `take` says so.
    pub(super) fn scan(
        &self,
        equalities: &[(Text, Value)],
        mut take: impl FnMut(&mut dyn Iterator<Item = RowRef<'_>>) -> bool,
    ) -> Result<(), RowError> {
        let (Some(equalities), now) = (self.by_position(equalities), self.aging_clock().now()) else { return Ok(()) };
        self.storage.scan(&equalities, &mut |piece| {
            let live = piece.chunks_exact(self.layout.stride()).filter(|row| self.layout.expiry(row) > now);
            take(&mut live.map(|row| self.visible(row)))
        })
    }

    fn visible<'a>(&'a self, stored: &'a [Value]) -> RowRef<'a> {
        RowRef { shape: &self.shape, values: &stored[..self.shape.len()] }
    }

    /// `None` where no row can meet them.
    fn by_position(&self, equalities: &[(Text, Value)]) -> Option<Vec<(usize, Value)>> {
        let pair =
            |(name, value): &(Text, Value)| self.layout.position(name).zip((!value.is_null()).then(|| value.clone()));
        equalities.iter().map(pair).collect()
    }
}
