//! The rows that one side keeps, in the order of their arrival.
//!
//! They lie in chunks, so a row costs no allocation of its own, and a chunk is freed with its last row.
//!
//! Invariant: every row that is kept stands exactly once in `in_order` or `stragglers`.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, EventRef, Meta, Shape, StateReader, StateWriter, Timestamp, Value};

use super::keys::KeyId;

/// So that a byte can number a chunk's shapes.
const CHUNK_ROWS: u64 = 256;

/// Counts a side's rows.
pub type RowId = u64;

/// Orders rows by time, then by arrival.
pub type RowPosition = (Timestamp, RowId);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// Values as the engine holds them.
    #[default]
    CpuFriendly,
    /// Values as they are written to disk.
    Compact,
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// Where its values or bytes start.
    start: usize,
    /// `None` for a row that can match nothing, or nothing more.
    pub key: Option<KeyId>,
    shape: u8,
    /// Whether it has yet to find a partner.
    pub is_alone: bool,
}

#[derive(Default)]
struct Chunk {
    slots: Vec<Slot>,
    shapes: Vec<Arc<Shape>>,
    /// One of these two is empty.
    values: Vec<Value>,
    encoded: Vec<u8>,
    /// Empty unless the rule reads metadata.
    metas: Vec<Option<Arc<Meta>>>,
    kept: usize,
    bytes: usize,
}

#[derive(Default)]
pub struct Rows {
    encoding: Encoding,
    keeps_meta: bool,
    chunks: VecDeque<Chunk>,
    /// The number of the first of `chunks`.
    first_chunk: u64,
    next: RowId,
    in_order: VecDeque<RowPosition>,
    stragglers: BinaryHeap<Reverse<RowPosition>>,
    bytes: usize,
    encoder: StateWriter,
}

impl Rows {
    pub fn new(encoding: Encoding, keeps_meta: bool) -> Self {
        Self { encoding, keeps_meta, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.stragglers.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.len() * size_of::<RowPosition>() + self.chunks.len() * size_of::<Chunk>()
    }

    #[inline]
    pub fn add(&mut self, time: Timestamp, event: EventRef<'_>, key: Option<KeyId>, is_alone: bool) -> RowPosition {
        let place = (time, self.next);
        if self.next.is_multiple_of(CHUNK_ROWS) {
            self.start_chunk();
        }
        self.next += 1;
        match self.in_order.back() {
            Some(last) if *last > place => self.stragglers.push(Reverse(place)),
            _ => self.in_order.push_back(place),
        }

        let last = self.chunks.len() - 1;
        let chunk = &mut self.chunks[last];
        let row = event.row;
        let mut bytes = size_of::<Slot>();
        let shape = chunk.shapes.iter().rposition(|shape| shape == row.shape).unwrap_or_else(|| {
            bytes += size_of_val(row.shape.columns());
            chunk.shapes.push(row.shape.clone());
            chunk.shapes.len() - 1
        });
        chunk.slots.push(Slot { start: chunk.values.len() + chunk.encoded.len(), key, shape: shape as u8, is_alone });
        match self.encoding {
            Encoding::CpuFriendly => {
                chunk.values.extend_from_slice(row.values);
                bytes += size_of_val(row.values) + row.values.iter().map(Value::heap_bytes).sum::<usize>();
            }
            Encoding::Compact => {
                self.encoder.clear();
                row.values.iter().for_each(|value| self.encoder.put(value));
                chunk.encoded.extend_from_slice(self.encoder.as_bytes());
                bytes += self.encoder.as_bytes().len();
            }
        }
        if self.keeps_meta {
            chunk.metas.push(event.envelope.meta.cloned());
            bytes += size_of::<Option<Arc<Meta>>>() + size_of::<Meta>();
        }
        chunk.kept += 1;
        chunk.bytes += bytes;
        self.bytes += bytes;
        place
    }

    /// Rows tend to be alike, so the new chunk gets the room that the last one needed.
    fn start_chunk(&mut self) {
        let mut chunk = Chunk::default();
        if let Some(full) = self.chunks.back_mut() {
            full.values.shrink_to_fit();
            full.encoded.shrink_to_fit();
            chunk.slots.reserve_exact(full.slots.len());
            chunk.values.reserve_exact(full.values.len());
            chunk.encoded.reserve_exact(full.encoded.len());
        }
        self.chunks.push_back(chunk);
    }

    #[inline]
    fn locate(&self, id: RowId) -> (usize, usize) {
        ((id / CHUNK_ROWS - self.first_chunk) as usize, (id % CHUNK_ROWS) as usize)
    }

    #[inline]
    pub fn slot(&self, id: RowId) -> Slot {
        let (chunk, slot) = self.locate(id);
        self.chunks[chunk].slots[slot]
    }

    #[inline]
    pub fn slot_mut(&mut self, id: RowId) -> &mut Slot {
        let (chunk, slot) = self.locate(id);
        &mut self.chunks[chunk].slots[slot]
    }

    /// Stages the row's values, and gives its shape and metadata.
    #[inline]
    pub fn stage(&self, id: RowId, out: &mut Batch) -> (&Arc<Shape>, Option<&Arc<Meta>>) {
        let (chunk, index) = self.locate(id);
        let chunk = &self.chunks[chunk];
        let Slot { start, shape, .. } = chunk.slots[index];
        let shape = &chunk.shapes[usize::from(shape)];
        match self.encoding {
            Encoding::CpuFriendly => out.stage_all(&chunk.values[start..][..shape.len()]),
            Encoding::Compact => {
                let mut reader = StateReader::new(&chunk.encoded[start..]);
                (0..shape.len()).for_each(|_| out.stage(reader.get().unwrap_or_default()));
            }
        }
        (shape, chunk.metas.get(index).and_then(Option::as_ref))
    }

    #[inline]
    pub fn earliest(&self) -> Option<RowPosition> {
        let straggler = self.stragglers.peek().map(|place| place.0);
        // A straggler is always earlier than the last row in order, so it is never alone.
        self.in_order.front().map(|&first| straggler.map_or(first, |straggler| straggler.min(first)))
    }

    /// Forgets the row that [`Rows::earliest`] gave.
    #[inline]
    pub fn remove_earliest(&mut self, place: RowPosition) {
        if self.in_order.pop_front_if(|first| *first == place).is_none() {
            self.stragglers.pop();
        }
        let (index, _) = self.locate(place.1);
        self.chunks[index].kept -= 1;
        if self.chunks[index].kept == 0 {
            self.free_chunk(index);
        }
    }

    fn free_chunk(&mut self, index: usize) {
        self.bytes -= std::mem::take(&mut self.chunks[index]).bytes;
        if index + 1 == self.chunks.len() {
            self.next = self.next.next_multiple_of(CHUNK_ROWS);
        }
        while self.chunks.pop_front_if(|chunk| chunk.kept == 0).is_some() {
            self.first_chunk += 1;
        }
        let room = 2 * self.len() + CHUNK_ROWS as usize;
        if self.in_order.capacity() + self.stragglers.capacity() > 4 * room {
            self.in_order.shrink_to(room);
            self.stragglers.shrink_to(room);
        }
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.in_order.iter_mut().for_each(|(time, _)| step.apply(time));
        let stragglers = std::mem::take(&mut self.stragglers).into_iter();
        self.stragglers = stragglers.map(|Reverse((time, id))| Reverse((time + step.by, id))).collect();
    }

    /// In the order of their arrival.
    pub fn places(&self) -> Vec<RowPosition> {
        let mut places: Vec<_> = self.in_order.iter().copied().chain(self.stragglers.iter().map(|it| it.0)).collect();
        places.compact_sort_by_key(|place| place.1);
        places
    }
}
