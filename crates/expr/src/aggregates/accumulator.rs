//! What an aggregate remembers of a run of rows.
//!
//! Invariant: merging the accumulators of two runs, earlier one first, gives the accumulator of both
//! runs together. Panes and moving windows rest on this.

use std::cmp::Ordering;
use std::hash::Hash;
use std::mem::discriminant;

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Text, Value};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::numeric::{Spread, Sum};

#[derive(Clone, Debug)]
pub enum Accumulator {
    Count(u64),
    Sum(Sum),
    Spread(Spread),
    /// The least or greatest value so far, or null.
    Extreme(Ordering, Value),
    Last(Option<Value>),
    First(Option<Value>),
    /// The pair `[value, key]` with the least or greatest key so far, or null.
    Best(Ordering, Value),
    /// The values of an aggregate with `DISTINCT`, as the keys.
    Values(Box<Entries<Value>>),
    Numbers(Vec<f64>),
    Items {
        items: Vec<Value>,
        bytes: usize,
    },
    Members(Box<Entries<Text>>),
    /// The first row for each value. Its input is the pair `[value, row]`.
    Distinct {
        rows: Box<Entries<Value>>,
        newest_is_new: bool,
    },
}

impl Accumulator {
    /// What a `min` or `max` has met, if anything.
    pub fn extreme(&self) -> Option<&Value> {
        match self {
            Self::Extreme(_, best) if !best.is_null() => Some(best),
            _ => None,
        }
    }

    /// Takes what [`Aggregate::read`](super::Aggregate::read) gave.
    #[inline(always)]
    pub fn add(&mut self, value: &Value) {
        match self {
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(value),
            Self::Extreme(side, best) => {
                if beats(value, best, *side) {
                    best.copy_from(value);
                }
            }
            _ => self.collect(value),
        }
    }

    fn collect(&mut self, value: &Value) {
        match (self, value) {
            (Self::Spread(spread), _) => value.as_f64().into_iter().for_each(|number| spread.add(number)),
            (Self::Last(last), _) => last.get_or_insert_default().copy_from(value),
            (Self::First(first @ None), _) => *first = Some(value.clone()),
            (Self::Best(side, best), _) => super::picking::keep_better(best, value, *side),
            (Self::Values(values), _) => _ = values.set_if_absent(value, &Value::Null),
            (Self::Numbers(numbers), _) => numbers.extend(value.as_f64()),
            (Self::Items { items, bytes }, _) => {
                *bytes += size_of::<Value>() + value.heap_bytes();
                items.push(value.clone());
            }
            (Self::Members(members), Value::Object(object)) => {
                object.view().iter().for_each(|(name, value)| members.set(name.into(), value.clone()));
            }
            (Self::Distinct { rows, newest_is_new }, Value::Array(pair)) => {
                if let [value, row] = &pair[..] {
                    *newest_is_new = rows.set_if_absent(value, row);
                }
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, later: &Self) {
        match (&mut *self, later) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (Self::Spread(spread), Self::Spread(more)) => spread.merge(more),
            (Self::Numbers(numbers), Self::Numbers(more)) => numbers.extend(more),
            (Self::Members(members), Self::Members(more)) => {
                more.map.iter().for_each(|(name, value)| members.set(name.clone(), value.clone()));
            }
            (Self::Distinct { rows, newest_is_new }, Self::Distinct { rows: more, newest_is_new: new_there }) => {
                for (value, row) in &more.map {
                    *newest_is_new = rows.set_if_absent(value, row) && *new_there;
                }
            }
            (_, Self::Extreme(_, value) | Self::Last(Some(value))) => self.add(value),
            (_, Self::First(Some(value)) | Self::Best(_, value)) => self.collect(value),
            (_, Self::Values(values)) => values.map.keys().for_each(|value| self.collect(value)),
            (_, Self::Items { items, .. }) => items.iter().for_each(|item| self.collect(item)),
            _ => {}
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) | Self::Sum(_) | Self::Extreme(_, Value::Float(_) | Value::Whole(_) | Value::Int(_)) => 0,
            _ => self.held_bytes(),
        }
    }

    /// The general case of [`Accumulator::heap_bytes`], apart so that the usual ones cost no call.
    #[inline(never)]
    fn held_bytes(&self) -> usize {
        match self {
            Self::Count(_) | Self::Sum(_) | Self::Spread(_) | Self::Last(None) => 0,
            Self::Extreme(_, value) | Self::Last(Some(value)) => value.heap_bytes(),
            Self::First(first) => first.as_ref().map_or(0, Value::heap_bytes),
            Self::Best(_, pair) => pair.heap_bytes(),
            Self::Values(values) => values.bytes,
            Self::Numbers(numbers) => size_of_val(&numbers[..]),
            Self::Items { bytes, .. } => *bytes,
            Self::Members(members) => members.bytes,
            Self::Distinct { rows, .. } => rows.bytes,
        }
    }

    /// Writes no tag: the plan knows which aggregate this belongs to.
    pub fn snapshot(&self, into: &mut StateWriter) {
        match self {
            Self::Count(count) => into.put(count),
            Self::Sum(sum) => into.put(sum),
            Self::Spread(spread) => into.put(spread),
            Self::Extreme(_, best) | Self::Best(_, best) => into.put(best),
            Self::Last(value) | Self::First(value) => into.put(value),
            Self::Values(values) => into.put(&**values),
            Self::Numbers(numbers) => into.put(numbers),
            Self::Items { items, .. } => into.put(items),
            Self::Members(members) => into.put(&**members),
            Self::Distinct { rows, newest_is_new } => {
                into.put(&**rows);
                into.put(newest_is_new);
            }
        }
    }

    /// Fills a new accumulator of the aggregate that took the snapshot.
    pub(super) fn restored(mut self, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        match &mut self {
            Self::Count(count) => *count = from.get()?,
            Self::Sum(sum) => *sum = from.get()?,
            Self::Spread(spread) => *spread = from.get()?,
            Self::Extreme(_, best) | Self::Best(_, best) => *best = from.get()?,
            Self::Last(value) | Self::First(value) => *value = from.get()?,
            Self::Values(values) => **values = from.get()?,
            Self::Numbers(numbers) => *numbers = from.get()?,
            Self::Items { .. } => from.get::<Vec<Value>>()?.iter().for_each(|item| self.collect(item)),
            Self::Members(members) => **members = from.get()?,
            Self::Distinct { rows, newest_is_new } => (**rows, *newest_is_new) = from.get()?,
        }
        Ok(self)
    }
}

#[inline]
pub(super) fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::Whole(_) | Value::Big(_) | Value::Float(_))
}

/// Of two kinds, the one that sorts first wins on either side: a stray "offline" is never the
/// maximum of some readings, and any value beats null.
#[inline]
pub(super) fn beats(value: &Value, best: &Value, side: Ordering) -> bool {
    match (value, best) {
        (Value::Float(value), Value::Float(best)) => value.partial_cmp(best) == Some(side),
        (Value::Int(value) | Value::Whole(value), Value::Int(best) | Value::Whole(best)) => value.cmp(best) == side,
        _ => beats_other_kind(value, best, side),
    }
}

#[inline(never)]
fn beats_other_kind(value: &Value, best: &Value, side: Ordering) -> bool {
    let alike = discriminant(value) == discriminant(best) || (is_number(value) && is_number(best));
    value.cmp(best) == if alike { side } else { Ordering::Less }
}

/// A map in the order of first insertion, which knows its size.
#[derive(Clone, Debug, Default)]
pub struct Entries<K> {
    pub(super) map: IndexMap<K, Value, RandomState>,
    bytes: usize,
}

impl<K: Clone + Eq + Hash + Into<Value>> Entries<K> {
    fn set(&mut self, key: K, value: Value) {
        let entry_bytes = size_of::<(K, Value, u64, usize)>() + key.clone().into().heap_bytes();
        self.bytes += value.heap_bytes();
        match self.map.insert(key, value) {
            Some(replaced) => self.bytes -= replaced.heap_bytes(),
            None => self.bytes += entry_bytes,
        }
    }

    fn set_if_absent(&mut self, key: &K, value: &Value) -> bool {
        let is_absent = !self.map.contains_key(key);
        if is_absent {
            self.set(key.clone(), value.clone());
        }
        is_absent
    }
}

impl<K: Clone + Default + Eq + Hash + Into<Value> + Persist> Persist for Entries<K> {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.map.len());
        for (key, value) in &self.map {
            into.put(key);
            into.put(value);
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut entries = Self::default();
        from.get::<Vec<(K, Value)>>()?.into_iter().for_each(|(key, value)| entries.set(key, value));
        Ok(entries)
    }
}
