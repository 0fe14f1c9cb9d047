//! Rows on the move.
//!
//! A batch holds whatever was ready, in order: rows, the faults of rows that failed, watermarks,
//! and results that have no rows. All values lie in one vector, so a row costs no allocation and
//! no reference count.
//!
//! Invariant: a batch's boundaries mean nothing. What does mean something travels inside it,
//! including where one *result* (the rows that a sink sends as one array) ends and the next begins.

use std::sync::Arc;

use super::{Meta, Row, RowError, RowRef, Shape, Timestamp, Value, ValueList};

/// How many rows a source aims to put in one batch, when that many are ready.
pub const BATCH_ROWS: usize = 256;

/// What a row asks of a keyed table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowKind {
    #[default]
    Upsert,
    Delete,
}

/// What travels with a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    /// When the row arrived or, past a watermark operator, its event time.
    pub time: Timestamp,
    pub kind: RowKind,
    pub meta: Option<&'a Arc<Meta>>,
}

impl Envelope<'_> {
    pub fn at(time: Timestamp) -> Self {
        Self { time, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct EventRef<'a> {
    pub row: RowRef<'a>,
    pub envelope: Envelope<'a>,
}

/// A row and its envelope, kept beyond the life of their batch.
#[derive(Clone, Debug)]
pub struct Event {
    pub row: Row,
    pub time: Timestamp,
    pub kind: RowKind,
    pub meta: Option<Arc<Meta>>,
}

impl EventRef<'_> {
    #[inline]
    pub fn to_event(self) -> Event {
        let Envelope { time, kind, meta } = self.envelope;
        Event { row: self.row.to_row(), time, kind, meta: meta.cloned() }
    }
}

impl Event {
    #[inline]
    pub fn view(&self) -> EventRef<'_> {
        let envelope = Envelope { time: self.time, kind: self.kind, meta: self.meta.as_ref() };
        EventRef { row: self.row.view(), envelope }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    Row {
        event: EventRef<'a>,
        /// False where the row belongs to the same result as the row before it.
        starts_result: bool,
    },
    Fault(&'a RowError),
    Watermark(Mark<'a>),
    /// A result without rows, such as an empty window.
    EmptyResult,
}

/// A watermark: no later row has an event time before `time`.
#[derive(Clone, Copy, Debug)]
pub struct Mark<'a> {
    pub time: Timestamp,
    /// Where each key has its own event time, the key whose rows it speaks of.
    pub key: Option<&'a Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tag {
    FirstRow,
    FurtherRow,
    Fault,
    Watermark,
    /// Its key is the one value at `first_value`.
    KeyWatermark,
    EmptyResult,
}

#[derive(Clone, Copy, Debug)]
struct Head {
    time: Timestamp,
    first_value: u32,
    /// Into `shapes` or `faults`, by the tag.
    index: u32,
    /// Into `metas`, and past its end for a row that has none.
    meta: u32,
    tag: Tag,
    kind: RowKind,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    heads: Vec<Head>,
    values: ValueList,
    /// Values from here on belong to a row that is still being built.
    committed: usize,
    shapes: Vec<Arc<Shape>>,
    metas: Vec<Arc<Meta>>,
    faults: Vec<RowError>,
    rows: usize,
    result_has_rows: bool,
    /// Where the batch ends in its source's log, if the source has one.
    pub position: Option<u64>,
    /// How many rules these rows have passed through, so that a run-time cycle ends.
    pub hops: u8,
    /// How many payloads gave these rows although they were not valid JSON.
    pub repaired: u32,
}

impl Batch {
    pub fn with_capacity(rows: usize, values: usize) -> Self {
        Self { heads: Vec::with_capacity(rows), values: ValueList::with_capacity(values), ..Self::default() }
    }

    /// A batch in which each row is a result of its own.
    pub fn of_rows<'a>(rows: impl IntoIterator<Item = &'a Row>, envelope: Envelope<'_>) -> Self {
        let mut batch = Self::default();
        for row in rows {
            batch.begin_result();
            batch.push(EventRef { row: row.view(), envelope });
        }
        batch
    }

    /// The number of entries of every kind.
    #[inline]
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn value_count(&self) -> usize {
        self.committed
    }

    #[inline]
    pub fn faults(&self) -> &[RowError] {
        &self.faults
    }

    /// For a source that can say where each fault lies.
    #[inline]
    pub fn faults_mut(&mut self) -> &mut [RowError] {
        &mut self.faults
    }

    /// Empties the batch and keeps its memory.
    pub fn clear(&mut self) {
        self.heads.clear();
        self.values.clear();
        self.shapes.clear();
        self.metas.clear();
        self.faults.clear();
        self.committed = 0;
        self.rows = 0;
        self.result_has_rows = false;
        self.position = None;
        self.hops = 0;
        self.repaired = 0;
    }

    /// Gives back the memory of an empty batch that once held an unusually large result.
    pub fn trim(&mut self) {
        if self.is_empty() && self.values.capacity() + self.heads.capacity() > 64 * BATCH_ROWS {
            *self = Self::default();
        }
    }

    /// Takes the entries, and leaves room for as many again.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_capacity(self.len(), self.value_count()))
    }

    /// The time of the last row.
    pub fn last_time(&self) -> Option<Timestamp> {
        self.heads.iter().rfind(|head| matches!(head.tag, Tag::FirstRow | Tag::FurtherRow)).map(|head| head.time)
    }

    #[inline(always)]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        self.read(&self.heads[index])
    }

    #[inline]
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        Entries { batch: self, heads: self.heads.iter() }
    }

    /// The rows alone.
    #[inline]
    pub fn events(&self) -> impl Iterator<Item = EventRef<'_>> + Clone {
        self.entries().filter_map(|entry| match entry {
            Entry::Row { event, .. } => Some(event),
            _ => None,
        })
    }

    #[inline(always)]
    fn read(&self, head: &Head) -> Entry<'_> {
        match head.tag {
            Tag::FirstRow | Tag::FurtherRow => {
                let shape = &self.shapes[head.index as usize];
                let row = RowRef { shape, values: &self.values[head.first_value as usize..][..shape.len()] };
                let envelope = Envelope { time: head.time, kind: head.kind, meta: self.metas.get(head.meta as usize) };
                Entry::Row { event: EventRef { row, envelope }, starts_result: head.tag == Tag::FirstRow }
            }
            Tag::Fault => Entry::Fault(&self.faults[head.index as usize]),
            Tag::Watermark => Entry::Watermark(Mark { time: head.time, key: None }),
            Tag::KeyWatermark => {
                Entry::Watermark(Mark { time: head.time, key: self.values.get(head.first_value as usize) })
            }
            Tag::EmptyResult => Entry::EmptyResult,
        }
    }

    /// Calls `step` on each row, keeping results, faults and watermarks in their places in `out`.
    /// A row for which `step` fails becomes a fault.
    #[inline]
    pub fn map_rows<'a>(
        &'a self,
        out: &mut Batch,
        mut step: impl FnMut(EventRef<'a>, &mut Batch) -> Result<(), RowError>,
    ) {
        for entry in self.entries() {
            match entry {
                Entry::Row { event, starts_result } => {
                    if starts_result {
                        out.begin_result();
                    }
                    if let Err(error) = step(event, out) {
                        out.push_fault(error.of(event.row));
                    }
                }
                other => out.push_entry(other),
            }
        }
    }

    /// Makes the rows those of a new message: each a result of its own, from `meta`, arriving at
    /// `time`. Every other entry is dropped.
    pub fn restamp(&mut self, time: Timestamp, meta: Arc<Meta>) {
        self.heads.retain_mut(|head| {
            let is_row = matches!(head.tag, Tag::FirstRow | Tag::FurtherRow);
            head.tag = Tag::FirstRow;
            head.time = time;
            head.meta = 0;
            is_row
        });
        self.faults.clear();
        self.metas.clear();
        self.metas.push(meta);
    }

    /// Gives each row the time that `moved` makes of its own.
    pub fn move_times(&mut self, moved: impl Fn(Timestamp) -> Timestamp) {
        let rows = self.heads.iter_mut().filter(|head| matches!(head.tag, Tag::FirstRow | Tag::FurtherRow));
        rows.for_each(|head| head.time = moved(head.time));
    }

    /// A copy of some of the entries. It has the batch's position only if it ends where the batch does.
    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        let values = self.value_count() / self.len().max(1) * range.len();
        let mut slice = Self::with_capacity(range.len(), values);
        slice.hops = self.hops;
        slice.position = self.position.filter(|_| range.end == self.len());
        self.heads[range].iter().for_each(|head| slice.push_entry(self.read(head)));
        slice
    }

    /// Roughly the memory that the rows take, for the limits of queues.
    pub fn bytes(&self) -> usize {
        let failed: usize = self.faults.iter().filter_map(RowError::row).map(RowRef::bytes).sum();
        size_of_val(self.heads.as_slice()) + size_of_val(&self.values[..]) + self.values.heap_bytes() + failed
    }

    /// The next row starts a result. Without this call it joins the result of the row before it.
    #[inline]
    pub fn begin_result(&mut self) {
        self.result_has_rows = false;
    }

    #[inline(always)]
    pub fn push(&mut self, event: EventRef<'_>) {
        self.values.extend_from_slice(event.row.values);
        self.commit(event.row.shape, event.envelope);
    }

    /// Moves the row at `index` of `other` here, as a result of its own. That row is left with nulls.
    pub fn take_row(&mut self, other: &mut Self, index: usize) {
        let head = other.heads[index];
        debug_assert!(matches!(head.tag, Tag::FirstRow | Tag::FurtherRow));
        let shape = &other.shapes[head.index as usize];
        let first = head.first_value as usize;
        self.values.take_from(&mut other.values, first..first + shape.len());
        self.begin_result();
        self.push_head(shape, head.time, head.kind, other.metas.get(head.meta as usize));
    }

    /// Copies an entry of another batch. It is always inlined, so that the caller's entry can stay in registers.
    #[inline(always)]
    pub fn push_entry(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Row { event, starts_result } => {
                self.result_has_rows &= !starts_result;
                self.push(event);
            }
            Entry::Fault(error) => self.push_fault(error.clone()),
            Entry::Watermark(Mark { time, key: None }) => self.push_watermark(time),
            Entry::Watermark(Mark { time, key: Some(key) }) => self.push_key_watermark(time, key),
            Entry::EmptyResult => self.push_empty_result(),
        }
    }

    /// Adds a value to the row being built, which [`Batch::commit`] completes.
    #[inline(always)]
    pub fn stage(&mut self, value: Value) {
        self.values.push(value);
    }

    /// As staging a clone of `value`, but quicker.
    #[inline]
    pub fn stage_copy(&mut self, value: &Value) {
        self.values.push_copy(value);
    }

    /// Stages the value in each of `slots`.
    #[inline]
    pub fn stage_slots(&mut self, values: &[Value], slots: &[usize]) {
        self.values.extend_from_slots(values, slots);
    }

    #[inline]
    pub fn stage_all(&mut self, values: &[Value]) {
        self.values.extend_from_slice(values);
    }

    /// As [`Batch::staged`], for reading. It spares the batch a look at each value when it is measured or dropped.
    #[inline]
    pub fn view_staged(&self) -> &[Value] {
        &self.values[self.committed..]
    }

    #[inline]
    pub fn staged(&mut self) -> &mut [Value] {
        &mut self.values[self.committed..]
    }

    /// Abandons the row being built.
    #[inline]
    pub fn unstage(&mut self) {
        self.values.truncate(self.committed);
    }

    /// Makes a row of the staged values, which must be one for each column of `shape`.
    #[inline(always)]
    pub fn commit(&mut self, shape: &Arc<Shape>, envelope: Envelope<'_>) {
        self.push_head(shape, envelope.time, envelope.kind, envelope.meta);
    }

    /// Takes the parts of an envelope, since they are passed in registers and a whole one is copied.
    #[inline(never)]
    fn push_head(&mut self, shape: &Arc<Shape>, time: Timestamp, kind: RowKind, meta: Option<&Arc<Meta>>) {
        debug_assert_eq!(self.values.len() - self.committed, shape.len());
        self.heads.push(Head {
            time,
            first_value: self.committed as u32,
            index: index_of(&mut self.shapes, shape),
            meta: meta.map_or(u32::MAX, |meta| index_of(&mut self.metas, meta)),
            tag: if self.result_has_rows { Tag::FurtherRow } else { Tag::FirstRow },
            kind,
        });
        self.committed = self.values.len();
        self.rows += 1;
        self.result_has_rows = true;
    }

    /// Takes back the entries past the first `len`, which must all be rows, and whatever is staged.
    pub fn retract_rows(&mut self, len: usize) {
        if let Some(first) = self.heads.get(len) {
            self.committed = first.first_value as usize;
            self.rows -= self.heads.len() - len;
            self.heads.truncate(len);
            self.begin_result();
        }
        self.unstage();
    }

    /// Records a failed row, and abandons whatever was staged for it.
    pub fn push_fault(&mut self, error: RowError) {
        self.unstage();
        self.push_mark(Tag::Fault, 0, self.faults.len() as u32);
        self.faults.push(error);
    }

    #[inline]
    pub fn push_watermark(&mut self, mark: Timestamp) {
        self.push_mark(Tag::Watermark, mark, 0);
    }

    /// Adds a watermark that speaks only of the rows of `key`.
    pub fn push_key_watermark(&mut self, mark: Timestamp, key: &Value) {
        self.push_watermark(mark);
        self.key_watermarks_from(self.len() - 1, key);
    }

    /// Makes each watermark from the entry at `first` on speak only of the rows of `key`.
    pub fn key_watermarks_from(&mut self, first: usize, key: &Value) {
        self.unstage();
        for head in self.heads[first..].iter_mut().filter(|head| head.tag == Tag::Watermark) {
            head.tag = Tag::KeyWatermark;
            head.first_value = self.values.len() as u32;
            self.values.push_copy(key);
        }
        self.committed = self.values.len();
    }

    pub fn push_empty_result(&mut self) {
        self.push_mark(Tag::EmptyResult, 0, 0);
        self.begin_result();
    }

    #[inline]
    fn push_mark(&mut self, tag: Tag, time: Timestamp, index: u32) {
        self.heads.push(Head { time, first_value: 0, index, meta: u32::MAX, tag, kind: RowKind::Upsert });
    }
}

/// The entries of a batch. Unlike a closure it is always inlined, so that an entry stays in registers.
#[derive(Clone)]
struct Entries<'a> {
    batch: &'a Batch,
    heads: std::slice::Iter<'a, Head>,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        Some(self.batch.read(self.heads.next()?))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.heads.size_hint()
    }
}

impl ExactSizeIterator for Entries<'_> {}

/// Where `item` is among the last few of `list`, to which it is added if it is not.
#[inline]
fn index_of<T>(list: &mut Vec<Arc<T>>, item: &Arc<T>) -> u32 {
    match list.last() {
        Some(last) if Arc::ptr_eq(last, item) => (list.len() - 1) as u32,
        _ => index_of_other(list, item),
    }
}

#[inline(never)]
fn index_of_other<T>(list: &mut Vec<Arc<T>>, item: &Arc<T>) -> u32 {
    let back = list.iter().rev().take(4).position(|known| Arc::ptr_eq(known, item)).unwrap_or_else(|| {
        list.push(item.clone());
        0
    });
    (list.len() - 1 - back) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(batch: &Batch) -> String {
        let line = |entry| match entry {
            Entry::Row { event, starts_result: true } => format!("|{}", event.row.values[0]),
            Entry::Row { event, .. } => format!(",{}", event.row.values[0]),
            Entry::Fault(error) => format!("!{error}"),
            Entry::Watermark(mark) => format!("@{}", mark.time),
            Entry::EmptyResult => "|-".to_owned(),
        };
        batch.entries().map(line).collect()
    }

    #[test]
    fn a_row_that_is_taken_keeps_its_envelope_and_its_size() {
        let meta = Arc::new(Meta::Memory { topic: "a".into() });
        let rows = ["first", &"long".repeat(10)].map(|text| Row::from_pairs([("text", Value::from(text))]));
        let envelope = Envelope { time: 7, kind: RowKind::Delete, meta: Some(&meta) };
        let mut batch = Batch::of_rows(&rows, envelope);
        let mut out = Batch::default();
        out.take_row(&mut batch, 1);
        let taken = out.events().next().unwrap().to_event();
        assert_eq!(taken.row, rows[1]);
        assert_eq!(out.bytes(), Batch::of_rows(&rows[1..], envelope).bytes());
        assert_eq!((taken.time, taken.kind, taken.meta), (7, RowKind::Delete, Some(meta)));
        assert_eq!(transcript(&batch), "|first|<nil>");
    }

    #[test]
    fn results_stay_apart_when_their_first_row_is_dropped() {
        let shape = Shape::of(["n"]);
        let mut batch = Batch::default();
        for result in [&[1, 2][..], &[0, 3, -1, 4]] {
            batch.begin_result();
            for &number in result {
                batch.stage(Value::Int(number));
                batch.commit(&shape, Envelope::at(0));
            }
        }
        batch.push_watermark(9);
        batch.push_empty_result();

        let mut out = Batch::default();
        batch.map_rows(&mut out, |event, out| {
            out.stage_all(event.row.values);
            match event.row.values[0].as_i64() {
                Some(0) => out.unstage(),
                Some(-1) => return Err(RowError::new("negative")),
                _ => out.commit(event.row.shape, event.envelope),
            }
            Ok(())
        });
        assert_eq!(transcript(&out), "|1,2|3!negative,4@9|-");
        assert_eq!(out.row_count(), 4);
    }
}
