//! The binary form of rows and operator state on disk.
//!
//! Invariant: these bytes are part of the data format. A tag keeps its meaning for ever, and
//! reading damaged bytes gives an error, never a panic or a huge allocation.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Batch, Column, DateTime, Entry, Event, EventRef, Meta, Part, Row, RowError, RowKind, RowRef, Shape, Text, Value,
};

/// Deeper than any value that the nesting limits let in, and shallow enough for the stack.
const MAX_DEPTH: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("stored state is damaged: {0}")]
pub struct StateError(pub &'static str);

pub trait Persist: Sized {
    fn save(&self, into: &mut StateWriter);
    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError>;
}

#[derive(Debug, Default)]
pub struct StateWriter {
    bytes: Vec<u8>,
    /// A shape is written once, and by its number after that.
    shapes: HashMap<Arc<Shape>, u64>,
    /// The shape last written, with its number. Most rows repeat it.
    latest_shape: Option<(Arc<Shape>, u64)>,
}

impl StateWriter {
    pub fn put<T: Persist>(&mut self, item: &T) {
        item.save(self);
    }

    /// Writes what reads back as a `Vec` or `VecDeque`.
    pub fn put_all<'a, T: Persist + 'a>(&mut self, items: impl ExactSizeIterator<Item = &'a T>) {
        self.put(&items.len());
        items.for_each(|item| self.put(item));
    }

    #[inline]
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.put(&bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes a part that can be read, or passed over, without the rest.
    pub fn put_apart(&mut self, write: impl FnOnce(&mut Self)) {
        let mut part = Self::default();
        write(&mut part);
        self.put_bytes(&part.bytes);
    }

    /// Writes what reads back as a [`Row`].
    pub fn put_row(&mut self, row: RowRef<'_>) {
        self.put(row.shape);
        row.values.iter().for_each(|value| self.put(value));
    }

    /// Writes what reads back as an [`Event`].
    pub fn put_event(&mut self, event: EventRef<'_>) {
        self.put_row(event.row);
        self.put(&event.envelope.time);
        self.put(&(event.envelope.kind == RowKind::Delete));
        self.put(&event.envelope.meta.is_some());
        event.envelope.meta.into_iter().for_each(|meta| self.put(meta));
    }

    /// Writes the same bytes as a `u128` of that value does, without its wide arithmetic.
    #[inline]
    fn put_unsigned(&mut self, number: u64) {
        if number < 0x80 { self.bytes.push(number as u8) } else { self.put_long(number) }
    }

    #[inline(never)]
    fn put_long(&mut self, number: u64) {
        const MORE_FOLLOWS: u64 = u64::from_le_bytes([0x80; 8]);
        if number >> 56 != 0 {
            return self.put(&u128::from(number));
        }
        // Each step halves all the groups of bits at once, until every byte has seven.
        let halves = (number & 0x0fff_ffff) | (number >> 28) << 32;
        let quarters = (halves & 0x0000_3fff_0000_3fff) | (halves & 0x0fff_c000_0fff_c000) << 2;
        let septets = (quarters & 0x007f_007f_007f_007f) | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
        let unused_bytes = septets.leading_zeros() / 8;
        self.bytes.extend_from_slice(&(septets | MORE_FOLLOWS >> 8 >> (8 * unused_bytes)).to_le_bytes());
        self.bytes.truncate(self.bytes.len() - unused_bytes as usize);
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_unsigned(((number << 1) ^ (number >> 63)) as u64);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Starts another record, which can be read without the earlier ones.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.shapes.clear();
        self.latest_shape = None;
    }
}

#[derive(Clone, Debug)]
pub struct StateReader<'a> {
    rest: &'a [u8],
    shapes: Vec<Arc<Shape>>,
    depth: usize,
    /// New names for the hidden columns of the rows that it reads.
    new_names: Option<&'a HashMap<Text, Text>>,
}

impl<'a> StateReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, shapes: Vec::new(), depth: 0, new_names: None }
    }

    /// For state of an earlier format, which named its hidden columns otherwise.
    pub fn renaming(bytes: &'a [u8], new_names: &'a HashMap<Text, Text>) -> Self {
        Self { new_names: Some(new_names), ..Self::new(bytes) }
    }

    pub fn get<T: Persist>(&mut self) -> Result<T, StateError> {
        T::load(self)
    }

    pub fn get_bytes(&mut self) -> Result<&'a [u8], StateError> {
        let length = self.get()?;
        self.take(length)
    }

    pub fn get_apart(&mut self) -> Result<Self, StateError> {
        self.get_bytes().map(Self::new)
    }

    pub fn get_str(&mut self) -> Result<&'a str, StateError> {
        str::from_utf8(self.get_bytes()?).map_err(|_| StateError("text is not UTF-8"))
    }

    pub fn unread(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], StateError> {
        self.rest.split_off(..length).ok_or(StateError("it ends early"))
    }

    fn get_many<T: Persist, C: FromIterator<T>>(&mut self, count: usize) -> Result<C, StateError> {
        if self.depth == MAX_DEPTH {
            return Err(StateError("a value is nested too deeply"));
        }
        self.depth += 1;
        let items = (0..count).map(|_| self.get()).collect();
        self.depth -= 1;
        items
    }

    fn get_list<T: Persist, C: FromIterator<T>>(&mut self) -> Result<C, StateError> {
        let count = self.get()?;
        self.get_many(count)
    }
}

impl Persist for u128 {
    fn save(&self, into: &mut StateWriter) {
        let mut left = *self;
        while left >= 0x80 {
            into.bytes.push(left as u8 | 0x80);
            left >>= 7;
        }
        into.bytes.push(left as u8);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut number = 0;
        for shift in (0..128).step_by(7) {
            let byte = from.take(1)?[0];
            number |= Self::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(StateError("a number is too long"))
    }
}

impl Persist for i128 {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(((self << 1) ^ (self >> 127)) as u128));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(|zigzag: u128| (zigzag >> 1) as Self ^ -((zigzag & 1) as Self))
    }
}

macro_rules! persist_integers {
    ($wide:ty, $put:ident($word:ty): $($narrow:ty),*) => {$(
        impl Persist for $narrow {
            #[inline]
            fn save(&self, into: &mut StateWriter) {
                into.$put(*self as $word);
            }

            fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
                from.get::<$wide>()?.try_into().map_err(|_| StateError("a number is out of range"))
            }
        }
    )*};
}

persist_integers!(u128, put_unsigned(u64): u8, u16, u32, u64, usize);
persist_integers!(i128, put_signed(i64): i32, i64);

impl Persist for bool {
    #[inline]
    fn save(&self, into: &mut StateWriter) {
        into.put(&u8::from(*self));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(from.get::<u8>()? != 0)
    }
}

impl Persist for f64 {
    #[inline]
    fn save(&self, into: &mut StateWriter) {
        into.bytes.extend_from_slice(&self.to_le_bytes());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self::from_le_bytes(from.take(8)?.try_into().unwrap_or_default()))
    }
}

impl Persist for Text {
    fn save(&self, into: &mut StateWriter) {
        into.put_bytes(self.as_bytes());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get_str().map(Self::from)
    }
}

impl<T: Persist> Persist for Option<T> {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.is_some());
        self.iter().for_each(|item| into.put(item));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get::<bool>()?.then(|| from.get()).transpose()
    }
}

impl<A: Persist, B: Persist> Persist for (A, B) {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.0);
        into.put(&self.1);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok((from.get()?, from.get()?))
    }
}

macro_rules! persist_lists {
    ($($list:ty),*) => {$(
        impl<T: Persist> Persist for $list {
            fn save(&self, into: &mut StateWriter) {
                into.put_all(self.iter());
            }

            fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
                from.get_list::<T, _>()
            }
        }
    )*};
}

persist_lists!(Vec<T>, VecDeque<T>, Box<[T]>, SmallVec<[T; 1]>);

impl Persist for Value {
    fn save(&self, into: &mut StateWriter) {
        fn tagged(into: &mut StateWriter, tag: u8) -> &mut StateWriter {
            into.bytes.push(tag);
            into
        }
        match self {
            Self::Null => into.bytes.push(0),
            Self::Bool(flag) => tagged(into, 1).put(flag),
            Self::Int(integer) => tagged(into, 2).put(integer),
            Self::Whole(integer) => tagged(into, 3).put(integer),
            Self::Big(integer) => tagged(into, 4).put(integer),
            Self::Float(float) => tagged(into, 5).put(float),
            Self::Str(text) => tagged(into, 6).put(text),
            Self::Bytes(bytes) => tagged(into, 7).put_bytes(bytes),
            Self::Time(time) => {
                let instant = time.instant();
                tagged(into, 8).put(&((instant.as_second(), instant.subsec_nanosecond()), time.offset().seconds()));
            }
            Self::Array(items) => tagged(into, 9).put_all(items.iter()),
            Self::Object(row) => tagged(into, 10).put_row(row.view()),
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(match from.take(1)?[0] {
            0 => Self::Null,
            1 => Self::Bool(from.get()?),
            2 => Self::Int(from.get()?),
            3 => Self::Whole(from.get()?),
            4 => Self::Big(from.get()?),
            5 => Self::Float(from.get()?),
            6 => Self::Str(from.get()?),
            7 => Self::Bytes(from.get_bytes()?.into()),
            8 => {
                let ((second, nanosecond), offset) = from.get()?;
                match (jiff::Timestamp::new(second, nanosecond), jiff::tz::Offset::from_seconds(offset)) {
                    (Ok(instant), Ok(offset)) => Self::Time(DateTime::new(instant, offset)),
                    _ => return Err(StateError("a time is out of range")),
                }
            }
            9 => Self::Array(from.get_list::<Self, _>()?),
            10 => Self::Object(Arc::new(from.get()?)),
            _ => return Err(StateError("a value is of no known kind")),
        })
    }
}

impl Persist for Column {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.name);
        into.put(&self.part.0);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let name: Text = from.get()?;
        let part = Part(from.get()?);
        let new_name = from.new_names.filter(|_| part == Part::HIDDEN).and_then(|names| names.get(&name));
        Ok(Self { name: new_name.cloned().unwrap_or(name), part })
    }
}

impl Persist for Arc<Shape> {
    fn save(&self, into: &mut StateWriter) {
        if let Some((latest, number)) = &into.latest_shape
            && Arc::ptr_eq(latest, self)
        {
            let number = *number;
            return into.put(&number);
        }
        let next = into.shapes.len() as u64;
        let number = into.shapes.get(self).copied().unwrap_or(next);
        into.latest_shape = Some((self.clone(), number));
        into.put(&number);
        if number == next {
            into.shapes.insert(self.clone(), next);
            into.put_all(self.columns().iter());
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let number: usize = from.get()?;
        if number == from.shapes.len() {
            let columns: Vec<Column> = from.get()?;
            from.shapes.push(Shape::new(columns));
        }
        from.shapes.get(number).cloned().ok_or(StateError("a row has an unknown shape"))
    }
}

impl Persist for Row {
    fn save(&self, into: &mut StateWriter) {
        into.put_row(self.view());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let shape: Arc<Shape> = from.get()?;
        let values: Box<[Value]> = from.get_many::<Value, _>(shape.len())?;
        Ok(Self::new(shape, values))
    }
}

impl Persist for Arc<Meta> {
    fn save(&self, into: &mut StateWriter) {
        fn named<'a>(into: &'a mut StateWriter, kind: u8, name: &str) -> &'a mut StateWriter {
            into.put(&kind);
            into.put_bytes(name.as_bytes());
            into
        }
        match &**self {
            Meta::Mqtt { topic, qos, message_id, properties, retained } => {
                into.put(&if retained.is_some() { 10u8 } else { 0 });
                into.put(topic);
                into.put(&(*qos, *message_id));
                into.put(properties);
                retained.iter().for_each(|fingerprint| into.put(fingerprint));
            }
            Meta::Memory { topic } => _ = named(into, 1, topic),
            Meta::File { path } => _ = named(into, 2, path),
            Meta::Queue { queue, offset, time } => named(into, 3, queue).put(&(*offset, *time)),
            Meta::Redis { channel } => _ = named(into, 8, channel),
            Meta::Nats { subject, stored } => named(into, 9, subject).put(stored),
            Meta::Fields(row) => named(into, 11, "").put(row),
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self::new(match from.get::<(u8, Text)>()? {
            (kind @ (0 | 10), topic) => Meta::Mqtt {
                topic,
                qos: from.get()?,
                message_id: from.get()?,
                properties: from.get()?,
                retained: (kind == 10).then(|| from.get()).transpose()?,
            },
            (1, topic) => Meta::Memory { topic },
            (2, path) => Meta::File { path },
            (3, queue) => Meta::Queue { queue, offset: from.get()?, time: from.get()? },
            (8, channel) => Meta::Redis { channel },
            (9, subject) => Meta::Nats { subject, stored: from.get()? },
            (11, _) => Meta::Fields(from.get()?),
            _ => return Err(StateError("a row's origin is of no known kind")),
        }))
    }
}

impl Persist for Event {
    fn save(&self, into: &mut StateWriter) {
        into.put_event(self.view());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (row, time) = from.get()?;
        let kind = if from.get()? { RowKind::Delete } else { RowKind::Upsert };
        Ok(Self { row, time, kind, meta: from.get()? })
    }
}

impl Persist for Batch {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.position, self.hops));
        into.put(&self.len());
        for entry in self.entries() {
            match entry {
                Entry::Row { event, starts_result } => {
                    into.put(&u8::from(starts_result));
                    into.put_event(event);
                }
                Entry::Fault(error) => match error.row() {
                    None => into.put(&(2u8, Text::from(error.reason()))),
                    Some(row) => into.put(&(5u8, (Text::from(error.reason()), row.to_row()))),
                },
                Entry::Watermark(mark) => match mark.key {
                    None => into.put(&(3u8, mark.time)),
                    Some(key) => into.put(&(6u8, (mark.time, key.clone()))),
                },
                Entry::EmptyResult => into.put(&4u8),
            }
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut batch = Self::default();
        (batch.position, batch.hops) = from.get()?;
        for _ in 0..from.get::<usize>()? {
            match from.get::<u8>()? {
                tag @ (0 | 1) => {
                    batch.push_entry(Entry::Row { event: from.get::<Event>()?.view(), starts_result: tag == 1 });
                }
                2 => batch.push_fault(RowError::new(from.get_str()?)),
                3 => batch.push_watermark(from.get()?),
                4 => batch.push_empty_result(),
                5 => {
                    let (reason, row): (Text, Row) = from.get()?;
                    batch.push_fault(RowError::new(reason).of(row.view()));
                }
                6 => batch.push_key_watermark(from.get()?, &from.get()?),
                _ => return Err(StateError("a batch entry is of no known kind")),
            }
        }
        Ok(batch)
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use serde_json::json;

    use super::*;
    use crate::data::Envelope;

    fn sample() -> Vec<u8> {
        let row = Row::from_pairs([
            ("tree", Value::from_json(&json!({"a": [null, true, -7, 2.5, "é"], "b": u64::MAX}))),
            ("declared", Value::Int(i64::MIN)),
            ("frame", vec![0u8, 255].into()),
            ("at", DateTime::from_millis(-1500, &TimeZone::fixed(jiff::tz::offset(2))).into()),
        ]);
        let meta =
            Arc::new(Meta::Mqtt { topic: "a/b".into(), qos: 1, message_id: 300, properties: None, retained: Some(7) });
        let mut batch = Batch::of_rows([&row, &row], Envelope { time: 5, kind: RowKind::Delete, meta: Some(&meta) });
        batch.push_fault(RowError::new("bad"));
        batch.push_fault(RowError::new("worse").of(row.view()));
        batch.push_watermark(-3);
        batch.push_empty_result();
        batch.hops = 2;
        let mut writer = StateWriter::default();
        writer.put(&batch);
        writer.into_bytes()
    }

    #[test]
    fn numbers_of_every_length_are_written_as_wide_ones_are() {
        for number in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits, 0xa5c3_96e1_7b2d_48f0 >> bits]) {
            let mut narrow = StateWriter::default();
            narrow.put(&number);
            let mut wide = StateWriter::default();
            wide.put(&u128::from(number));
            assert_eq!(narrow.as_bytes(), wide.as_bytes(), "{number}");
        }
    }

    #[test]
    fn a_batch_reads_back_as_it_was_written() {
        let bytes = sample();
        let batch: Batch = StateReader::new(&bytes).get().unwrap();
        let event = batch.events().last().unwrap();
        assert_eq!(event.row.get("at").unwrap().to_string(), "1970-01-01T01:59:58.5+02:00");
        assert_eq!(event.row.get("tree").unwrap().to_json(), json!({"a": [null, true, -7, 2.5, "é"], "b": u64::MAX}));
        let mut again = StateWriter::default();
        again.put(&batch);
        assert_eq!(again.as_bytes(), bytes);
    }

    #[test]
    fn cut_bytes_are_an_error_and_changed_bytes_never_panic() {
        let bytes = sample();
        for at in 0..bytes.len() {
            assert!(StateReader::new(&bytes[..at]).get::<Batch>().is_err());
            let mut changed = bytes.clone();
            changed[at] ^= 0xff;
            let _ = StateReader::new(&changed).get::<Batch>();
        }
    }

    #[test]
    fn a_number_has_the_same_bytes_at_every_width() {
        fn bytes_of(number: impl Persist) -> Vec<u8> {
            let mut into = StateWriter::default();
            into.put(&number);
            into.into_bytes()
        }
        for number in [0, 1, -1, 63, 64, -64, -65, 1 << 40, i64::MAX, i64::MIN] {
            assert_eq!(bytes_of(number), bytes_of(i128::from(number)));
            assert_eq!(bytes_of(number as u64), bytes_of(u128::from(number as u64)));
        }
    }
}
