//! Takes rows apart into columns as they pass.

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::{
    Column, Entry, EventRef, Meta, Persist, RowError, RowKind, RowRef, Shape, StateWriter, Timestamp, Value,
};
use foldhash::HashMap;

use super::dates::Dates;
use super::{Layout, POWERS_OF_TEN, fixed, head, tag};
use crate::history::part::{Extent, Part, TimeRange};

/// A part ends at either of these. Larger ones compress little better, and a query must expand all of one.
const PART_ROWS: usize = 8192;
const PART_BYTES: usize = 256 << 10;
/// How many times those bounds a part may grow to keep one result whole.
const RESULT_ALLOWANCE: usize = 4;
/// Roughly the memory of a value without its text, and that of a column with no values.
const VALUE_BYTES: usize = 3;
const COLUMN_BYTES: usize = 200;
/// Smaller integers are not times, in any unit, so their range is not worth keeping.
const MIN_TIME_LIKE: i64 = 100_000_000;
/// Up to this, a float is rounded to an integer without passing another.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;
const MAX_RANGES: usize = 8;

/// The rows of one part, while more are added.
pub struct Encoder {
    heads: Vec<u8>,
    columns: Vec<ColumnWriter>,
    layouts: Vec<Layout>,
    /// Both are by the column that holds the object.
    layout_numbers: HashMap<(usize, Arc<Shape>), usize>,
    member_columns: HashMap<(usize, Column), usize>,
    last_meta: Option<Arc<Meta>>,
    bytes: usize,
}

/// The values of one column so far.
#[derive(Default)]
struct ColumnWriter {
    tags: Vec<u8>,
    data: Vec<u8>,
    last_integer: i64,
    /// The least and the greatest integer.
    integers: Option<(i64, i64)>,
    /// The same for floats.
    floats: Option<(f64, f64)>,
    dates: Dates,
    last_digits: i64,
    decimal_places: usize,
    /// The tag of the last text, and where that is in `data`.
    last_text: Option<(u8, Range<usize>)>,
    last_layout: Option<usize>,
    /// The column that holds the items of its arrays.
    items: Option<usize>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            heads: Vec::new(),
            columns: (0..fixed::COUNT).map(|_| ColumnWriter::default()).collect(),
            layouts: Vec::new(),
            layout_numbers: HashMap::default(),
            member_columns: HashMap::default(),
            last_meta: None,
            bytes: 0,
        }
    }
}

impl Encoder {
    /// The number of rows and faults.
    pub fn rows(&self) -> u64 {
        self.heads.len() as u64
    }

    /// Whether `next` should begin another part.
    #[inline]
    pub fn is_full_before(&self, next: Entry<'_>) -> bool {
        let allowance = if matches!(next, Entry::Row { starts_result: false, .. }) { RESULT_ALLOWANCE } else { 1 };
        self.heads.len() >= PART_ROWS * allowance || self.bytes >= PART_BYTES * allowance
    }

    /// Adds a row or a fault, with `time` in place of its own. Other entries are passed over.
    pub fn push(&mut self, entry: Entry<'_>, time: Timestamp) {
        let head = match entry {
            Entry::Row { event, starts_result: true } => self.put_event(event),
            Entry::Row { event, starts_result: false } => self.put_event(event) | head::CONTINUES_RESULT,
            Entry::Fault(error) => self.put_fault(error),
            Entry::Watermark(_) | Entry::EmptyResult => return,
        };
        self.heads.push(head);
        self.columns[fixed::TIME].put_integer(time);
    }

    /// The rows so far, as the part of a series that starts at `position`.
    pub fn to_part(&self, series: u64, position: u64) -> Part {
        let mut body = StateWriter::default();
        body.put(&self.layouts);
        body.put_bytes(&self.heads);
        body.put(&self.columns.len());
        for column in &self.columns {
            body.put(&column.items);
            body.put_bytes(&column.tags);
            body.put_bytes(&column.data);
        }
        let mut columns = body.into_bytes();
        columns.shrink_to_fit();
        let (first, last) = self.columns[fixed::TIME].integers.unwrap_or_default();
        let rows = self.rows();
        let extent = Extent { series, position, end: position + rows, rows, first, last, bytes: columns.len() as u64 };
        Part { extent, ranges: self.time_ranges(), columns }
    }

    /// The ranges of the rows' own columns that hold nothing but nulls and what may be times.
    fn time_ranges(&self) -> Vec<TimeRange> {
        let members = self.member_columns.iter().filter(|((parent, _), _)| *parent == fixed::ROW);
        let members = members.map(|((_, member), &column)| (&member.name, &self.columns[column]));
        let time_like = members.clone().filter_map(|(name, column)| {
            let [least, greatest] = column.number_range().or_else(|| column.text_range())?;
            Some(TimeRange { column: name.clone(), least, greatest })
        });
        // A name in a query may also find a column that differs from it in case.
        let is_unambiguous = |range: &TimeRange| {
            members.clone().filter(|(name, _)| name.eq_ignore_ascii_case(&range.column)).count() == 1
        };
        time_like.take(MAX_RANGES).filter(is_unambiguous).collect()
    }

    /// Returns the bits of the row's head.
    fn put_event(&mut self, event: EventRef<'_>) -> u8 {
        self.put_members(fixed::ROW, event.row);
        let kind = if event.envelope.kind == RowKind::Delete { head::DELETES } else { 0 };
        let meta = event.envelope.meta;
        if meta.map(Arc::as_ptr) == self.last_meta.as_ref().map(Arc::as_ptr) {
            return kind;
        }
        self.last_meta = meta.cloned();
        let Some(Meta::Mqtt { topic, qos, message_id, properties, retained }) = meta.map(Arc::as_ref) else {
            self.put_text(fixed::OTHER_META, tag::PERSISTED, persisted(&meta.cloned()).as_bytes());
            return kind | head::HAS_OTHER_META;
        };
        self.put_text(fixed::TOPIC, tag::TEXT, topic.as_bytes());
        self.columns[fixed::DELIVERY].put_integer(i64::from(*message_id) << 2 | i64::from(*qos & 3));
        self.put_optional_row(fixed::PROPERTIES, properties.as_ref().map(|row| row.view()));
        self.put_value(fixed::RETAINED, &retained.map_or(Value::Null, Value::Big));
        kind | head::HAS_MQTT_META
    }

    fn put_fault(&mut self, error: &RowError) -> u8 {
        self.put_text(fixed::FAULT, tag::TEXT, error.reason().as_bytes());
        self.put_optional_row(fixed::FAULT, error.row());
        head::IS_FAULT
    }

    fn put_optional_row(&mut self, column: usize, row: Option<RowRef<'_>>) {
        self.columns[column].tags.push(if row.is_some() { tag::OBJECT } else { tag::NULL });
        if let Some(row) = row {
            self.put_members(column, row);
        }
    }

    fn put_members(&mut self, column: usize, row: RowRef<'_>) {
        let last = self.columns[column].last_layout.filter(|&last| Arc::ptr_eq(&self.layouts[last].shape, row.shape));
        let layout = last.unwrap_or_else(|| self.switch_layout(column, row.shape));
        put_varint(&mut self.columns[column].data, layout as u64);
        self.bytes += VALUE_BYTES * row.values.len();
        for (slot, value) in row.values.iter().enumerate() {
            self.put_value(self.layouts[layout].columns[slot], value);
        }
    }

    #[inline]
    fn put_value(&mut self, column: usize, value: &Value) {
        let writer = &mut self.columns[column];
        match value {
            Value::Null => writer.tags.push(tag::NULL),
            Value::Bool(flag) => writer.tags.push(if *flag { tag::TRUE } else { tag::FALSE }),
            Value::Int(integer) => {
                writer.tags.push(tag::INT);
                writer.put_integer(*integer);
            }
            Value::Whole(integer) => {
                writer.tags.push(tag::WHOLE);
                writer.put_integer(*integer);
            }
            Value::Float(float) => writer.put_float(*float),
            Value::Str(text) => self.put_text(column, tag::TEXT, text.as_bytes()),
            Value::Array(items) => self.put_array(column, items),
            Value::Object(row) => self.put_optional_row(column, Some(row.view())),
            other => self.put_text(column, tag::PERSISTED, persisted(other).as_bytes()),
        }
    }

    #[inline]
    fn put_text(&mut self, column: usize, text_tag: u8, text: &[u8]) {
        let writer = &mut self.columns[column];
        if writer.last_text.clone().is_some_and(|(last_tag, at)| last_tag == text_tag && writer.data[at] == *text) {
            writer.tags.push(tag::REPEATED);
            return;
        }
        writer.tags.push(text_tag);
        put_varint(&mut writer.data, text.len() as u64);
        let start = writer.data.len();
        writer.data.extend_from_slice(text);
        writer.dates.note(&writer.data, start..writer.data.len());
        writer.last_text = Some((text_tag, start..writer.data.len()));
        self.bytes += text.len();
    }

    fn put_array(&mut self, column: usize, items: &[Value]) {
        let known = self.columns[column].items;
        let item_column = known.unwrap_or_else(|| self.add_column());
        let writer = &mut self.columns[column];
        writer.items = Some(item_column);
        writer.tags.push(tag::ARRAY);
        put_varint(&mut writer.data, items.len() as u64);
        self.bytes += VALUE_BYTES * items.len();
        for item in items {
            self.put_value(item_column, item);
        }
    }

    #[inline(never)]
    fn switch_layout(&mut self, column: usize, shape: &Arc<Shape>) -> usize {
        let next = self.layouts.len();
        let layout = *self.layout_numbers.entry((column, shape.clone())).or_insert(next);
        if layout == next {
            let columns = shape.columns().iter().map(|member| self.column_of(column, member)).collect();
            self.layouts.push(Layout { shape: shape.clone(), columns });
        }
        // An equal shape from another origin takes over, so that its next row is known by its address.
        self.layouts[layout].shape = shape.clone();
        self.columns[column].last_layout = Some(layout);
        layout
    }

    fn column_of(&mut self, parent: usize, member: &Column) -> usize {
        self.bytes += size_of::<Column>() + member.name.len();
        let next = self.columns.len();
        let column = *self.member_columns.entry((parent, member.clone())).or_insert(next);
        if column == next { self.add_column() } else { column }
    }

    fn add_column(&mut self) -> usize {
        self.bytes += COLUMN_BYTES;
        self.columns.push(ColumnWriter::default());
        self.columns.len() - 1
    }
}

impl ColumnWriter {
    /// Integers between which all its values lie, if those are numbers that may be times.
    fn number_range(&self) -> Option<[Value; 2]> {
        let is_exact = |float: f64| float.abs() < MAX_EXACT_FLOAT;
        if self.floats.is_some_and(|(least, greatest)| !is_exact(least) || !is_exact(greatest)) {
            return None;
        }
        let floats = self.floats.map(|(least, greatest)| (least.floor() as i64, greatest.ceil() as i64));
        let ranges = self.integers.into_iter().chain(floats);
        let least = ranges.clone().map(|(least, _)| least).min()?;
        let greatest = ranges.map(|(_, greatest)| greatest).max().filter(|greatest| *greatest >= MIN_TIME_LIKE)?;
        let is_number = |it: &u8| matches!(*it, tag::NULL | tag::INT | tag::WHOLE | tag::FLOAT | tag::DECIMAL..);
        self.tags.iter().all(is_number).then_some([Value::Int(least), Value::Int(greatest)])
    }

    fn text_range(&self) -> Option<[Value; 2]> {
        let is_text = |it: &u8| matches!(*it, tag::NULL | tag::TEXT | tag::REPEATED);
        self.dates.range(&self.data).filter(|_| self.tags.iter().all(is_text))
    }

    #[inline]
    fn put_integer(&mut self, integer: i64) {
        put_difference(&mut self.data, &mut self.last_integer, integer);
        let (least, greatest) = self.integers.unwrap_or((integer, integer));
        self.integers = Some((least.min(integer), greatest.max(integer)));
    }

    /// A column's decimal places only grow, so that 21.5 and 21.25 are neighbours.
    #[inline]
    fn put_float(&mut self, float: f64) {
        let (least, greatest) = self.floats.unwrap_or((float, float));
        self.floats = Some((least.min(float), greatest.max(float)));
        for (places, power) in POWERS_OF_TEN.into_iter().enumerate().skip(self.decimal_places) {
            let digits = (float * power + 0.5_f64.copysign(float)) as i64;
            if (digits as f64 / power).to_bits() == float.to_bits() {
                self.decimal_places = places;
                self.tags.push(tag::DECIMAL + places as u8);
                put_difference(&mut self.data, &mut self.last_digits, digits);
                return;
            }
        }
        self.tags.push(tag::FLOAT);
        self.data.extend_from_slice(&float.to_le_bytes());
    }
}

fn persisted(item: &impl Persist) -> StateWriter {
    let mut writer = StateWriter::default();
    writer.put(item);
    writer
}

/// The lowest bit is the sign, so that a small difference is short either way.
#[inline]
fn put_difference(data: &mut Vec<u8>, last: &mut i64, next: i64) {
    let difference = next.wrapping_sub(std::mem::replace(last, next));
    put_varint(data, ((difference << 1) ^ (difference >> 63)) as u64);
}

#[inline]
fn put_varint(data: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        data.push(number as u8 | 0x80);
        number >>= 7;
    }
    data.push(number as u8);
}
