//! A list of values that is cheap to fill, to measure and to empty.
//!
//! Invariant: unless `may_own_memory` is set, every value lies wholly in its own 24 bytes.
//!
//! A value is written in small pieces and moved in large ones, and a processor stalls when it moves what it has only
//! just written. So the values here are written straight into their places, and never built on the stack first.

use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

use super::Value;

/// A vector of values that knows whether any of them needs to be dropped.
#[derive(Debug, Default)]
pub struct ValueList {
    values: Vec<Value>,
    may_own_memory: bool,
}

impl ValueList {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { values: Vec::with_capacity(capacity), may_own_memory: false }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.values.capacity()
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        if value.owns_memory() {
            self.may_own_memory = true;
        }
        self.write(value);
    }

    #[inline(always)]
    fn write(&mut self, value: Value) {
        // A value that must be dropped if growing fails would have to wait on the stack.
        let value = ManuallyDrop::new(value);
        while self.values.len() == self.values.capacity() {
            self.grow();
        }
        self.values.push(ManuallyDrop::into_inner(value));
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.values.reserve(1);
    }

    #[inline(always)]
    fn write_copy(&mut self, value: &Value) {
        match *value {
            Value::Whole(whole) => self.write(Value::Whole(whole)),
            Value::Float(float) => self.write(Value::Float(float)),
            Value::Str(ref text) if !text.is_heap_allocated() => self.write(Value::Str(text.clone())),
            _ => self.write_rarer_copy(value),
        }
    }

    #[inline(never)]
    fn write_rarer_copy(&mut self, value: &Value) {
        match *value {
            Value::Null => self.write(Value::Null),
            Value::Bool(flag) => self.write(Value::Bool(flag)),
            Value::Int(integer) => self.write(Value::Int(integer)),
            Value::Object(ref row) => self.push(Value::Object(row.clone())),
            _ => self.push(value.clone()),
        }
    }

    pub fn push_copy(&mut self, value: &Value) {
        self.write_copy(value);
    }

    pub fn extend_from_slice(&mut self, values: &[Value]) {
        self.values.reserve(values.len());
        for value in values {
            self.write_copy(value);
        }
    }

    /// Adds a copy of the value in each of `slots`.
    pub fn extend_from_slots(&mut self, values: &[Value], slots: &[usize]) {
        for &slot in slots {
            self.write_copy(&values[slot]);
        }
    }

    /// Moves some values of `other` here. They leave nulls behind.
    pub fn take_from(&mut self, other: &mut Self, range: std::ops::Range<usize>) {
        self.may_own_memory |= other.may_own_memory;
        self.values.extend(other.values[range].iter_mut().map(mem::take));
    }

    pub fn into_vec(mut self) -> Vec<Value> {
        mem::take(&mut self.values)
    }

    /// Moves all the values to a vector of just their size, and keeps its own memory.
    pub fn take_all(&mut self) -> Vec<Value> {
        let mut values = Vec::with_capacity(self.values.len());
        values.append(&mut self.values);
        self.may_own_memory = false;
        values
    }

    #[inline]
    pub fn truncate(&mut self, length: usize) {
        if length < self.values.len() {
            self.drop_from(length);
        }
    }

    fn drop_from(&mut self, first: usize) {
        if self.may_own_memory {
            self.values[first..].iter_mut().filter(|value| value.owns_memory()).for_each(|value| *value = Value::Null);
        }
        self.values.drain(first..).for_each(mem::forget);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
        self.may_own_memory = false;
    }

    /// The memory that the values hold beyond their own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if self.may_own_memory { Value::heap_bytes_of(&self.values) } else { 0 }
    }
}

impl Deref for ValueList {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.values
    }
}

impl DerefMut for ValueList {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Value] {
        self.may_own_memory = true;
        &mut self.values
    }
}

impl Clone for ValueList {
    fn clone(&self) -> Self {
        let mut copy = Self::with_capacity(self.len());
        copy.extend_from_slice(self);
        copy
    }
}

impl Drop for ValueList {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::data::Row;

    #[test]
    fn shared_values_are_counted_and_dropped_however_they_came_in() {
        let ways: [fn(&mut ValueList, &Value); 6] = [
            |list, value| list.push(value.clone()),
            |list, value| list.push_copy(value),
            |list, value| list.extend_from_slice(std::slice::from_ref(value)),
            |list, value| list.extend_from_slots(&[Value::Null, value.clone()], &[1]),
            |list, value| list[1] = value.clone(),
            |list, value| {
                let mut other = ValueList::default();
                other.push_copy(value);
                list.take_from(&mut other, 0..1);
            },
        ];
        let row = Arc::new(Row::from_pairs([("a", Value::Int(1))]));
        let bytes: Arc<[u8]> = Arc::new([1, 2]);
        for value in [Value::Object(row.clone()), Value::Bytes(bytes.clone()), "long".repeat(10).into()] {
            let owners = || Arc::strong_count(&row) + Arc::strong_count(&bytes);
            let owners_before = owners();
            for add in ways {
                let mut list = ValueList::default();
                list.extend_from_slice(&["short".into(), Value::Float(1.5)]);
                assert_eq!(list.heap_bytes(), 0);
                add(&mut list, &value);
                assert_eq!(list.last(), Some(&value));
                assert_eq!(list.clone().heap_bytes(), value.heap_bytes());
                assert_eq!(list.heap_bytes(), value.heap_bytes());
                list.truncate(1);
                assert_eq!(list[..], ["short".into()]);
                assert_eq!(owners(), owners_before);
            }
        }
    }
}
