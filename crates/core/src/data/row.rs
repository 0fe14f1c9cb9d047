//! A shape and its values: borrowed from a batch, or owned by whatever keeps it.
//!
//! Invariant: a row has exactly one value for each column of its shape. A column that is absent
//! from the shape is missing, which is not the same as holding null.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Shape, Text, Value, ValueList};

#[derive(Clone, Debug)]
pub struct Row {
    shape: Arc<Shape>,
    values: Box<[Value]>,
}

#[derive(Clone, Copy, Debug)]
pub struct RowRef<'a> {
    pub shape: &'a Arc<Shape>,
    pub values: &'a [Value],
}

impl Row {
    #[inline]
    pub fn new(shape: Arc<Shape>, values: impl Into<Box<[Value]>>) -> Self {
        let values = values.into();
        debug_assert_eq!(shape.len(), values.len());
        Self { shape, values }
    }

    /// Makes a new shape each time, so it is not for a hot path. Of a repeated name the last wins.
    pub fn from_pairs<N: Into<Text>>(pairs: impl IntoIterator<Item = (N, Value)>) -> Self {
        let members: IndexMap<Text, Value> = pairs.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let (names, values): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        Self::new(Shape::of(names), values)
    }

    #[inline]
    pub fn view(&self) -> RowRef<'_> {
        RowRef { shape: &self.shape, values: &self.values }
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.view().get(name)
    }
}

impl<'a> RowRef<'a> {
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a Value> {
        self.shape.find(name).map(|slot| &self.values[slot])
    }

    /// Names and values, in the order of the slots.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, &'a Value)> + Clone {
        self.shape.columns().iter().map(|column| column.name.as_str()).zip(self.values)
    }

    /// Names and values, in the order of the names.
    pub fn sorted(self) -> impl ExactSizeIterator<Item = (&'a str, &'a Value)> + Clone {
        self.shape.sorted_slots().map(move |slot| (self.shape.columns()[slot].name.as_str(), &self.values[slot]))
    }

    pub fn to_row(self) -> Row {
        let mut values = ValueList::with_capacity(self.values.len());
        values.extend_from_slice(self.values);
        Row { shape: self.shape.clone(), values: values.into_vec().into() }
    }

    /// Roughly the memory that keeping this row takes, for state limits.
    #[inline]
    pub fn bytes(self) -> usize {
        size_of::<Row>() + size_of_val(self.values) + Value::heap_bytes_of(self.values)
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.view().sorted().eq(other.view().sorted())
    }
}
