//! The column names that many rows share.
//!
//! Work that depends only on names (finding a column, ordering keys, laying out a join) is done
//! once per shape and remembered in a [`ShapeMemo`]. Every cache here is bounded, because some
//! devices use ids as keys and so never repeat a shape.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::Text;

/// Which source of a join a column came from, counted from 0 in the order of `FROM`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part(pub u8);

impl Part {
    /// The only part of a row that is not joined.
    pub const FIRST: Self = Self(0);
    /// Columns that one operator computes for a later one. Users can neither name nor see them.
    pub const HIDDEN: Self = Self(u8::MAX);
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column {
    pub name: Text,
    pub part: Part,
}

#[derive(Debug)]
pub struct Shape {
    columns: Box<[Column]>,
    /// Slots in the order of their columns' names, then parts.
    sorted: Box<[u32]>,
    fingerprint: u64,
}

impl Shape {
    /// The caller makes sure that no column appears twice; see [`Shape::has_duplicates`].
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Arc<Self> {
        Self::of_columns(columns.into_iter().collect())
    }

    // Not generic, and out of line, so that the sort is compiled once.
    #[inline(never)]
    fn of_columns(columns: Box<[Column]>) -> Arc<Self> {
        let mut sorted: Box<[u32]> = (0..columns.len() as u32).collect();
        #[expect(clippy::disallowed_methods, reason = "it may run for every message")]
        sorted.sort_by_key(|&slot| &columns[slot as usize]);
        let fingerprint = fingerprint(columns.iter().map(|column| (column.name.as_str(), column.part)));
        Arc::new(Self { columns, sorted, fingerprint })
    }

    /// The shape of a row that is not joined.
    pub fn of<N: Into<Text>>(names: impl IntoIterator<Item = N>) -> Arc<Self> {
        Self::new(names.into_iter().map(|name| Column { name: name.into(), part: Part::FIRST }))
    }

    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Slots in the order of their names, which is the order of output.
    #[inline]
    pub fn sorted_slots(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        self.sorted.iter().map(|&slot| slot as usize)
    }

    pub fn has_duplicates(&self) -> bool {
        self.sorted.windows(2).any(|pair| self.columns[pair[0] as usize] == self.columns[pair[1] as usize])
    }

    /// The slot of an unqualified name: the earliest source that has it wins.
    pub fn find(&self, name: &str) -> Option<usize> {
        // Most names differ in length, so among a few columns this beats a binary search.
        const FEW_COLUMNS: usize = 16;
        if self.len() <= FEW_COLUMNS {
            let is_it = |column: &Column| column.name.as_str() == name && column.part != Part::HIDDEN;
            return self.sorted_slots().find(|&slot| is_it(&self.columns[slot]));
        }
        self.at_or_after(name, Part::FIRST).filter(|&slot| self.columns[slot].part != Part::HIDDEN)
    }

    pub fn find_in(&self, part: Part, name: &str) -> Option<usize> {
        self.at_or_after(name, part).filter(|&slot| self.columns[slot].part == part)
    }

    fn at_or_after(&self, name: &str, part: Part) -> Option<usize> {
        let position = self.sorted.partition_point(|&slot| {
            let column = &self.columns[slot as usize];
            (column.name.as_str(), column.part) < (name, part)
        });
        let slot = *self.sorted.get(position)? as usize;
        (self.columns[slot].name == name).then_some(slot)
    }
}

fn fingerprint<'a>(columns: impl Iterator<Item = (&'a str, Part)>) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    columns.for_each(|column| column.hash(&mut hasher));
    hasher.finish()
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.fingerprint == other.fingerprint && self.columns == other.columns)
    }
}

impl Eq for Shape {}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

/// Remembers one `T` for each of the shapes seen lately.
#[derive(Clone, Debug)]
pub struct ShapeMemo<T> {
    entries: Vec<(Arc<Shape>, T)>,
    latest: usize,
}

impl<T> Default for ShapeMemo<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), latest: 0 }
    }
}

impl<T> ShapeMemo<T> {
    const CAPACITY: usize = 64;

    /// One pointer comparison when `shape` is that of the previous call.
    #[inline]
    pub fn get(&mut self, shape: &Arc<Shape>, make: impl FnOnce(&Arc<Shape>) -> T) -> &mut T {
        if !self.entries.get(self.latest).is_some_and(|(known, _)| Arc::ptr_eq(known, shape)) {
            self.switch_to(shape, make);
        }
        &mut self.entries[self.latest].1
    }

    #[inline(never)]
    fn switch_to(&mut self, shape: &Arc<Shape>, make: impl FnOnce(&Arc<Shape>) -> T) {
        match self.entries.iter().position(|(known, _)| known == shape) {
            Some(position) => {
                // An equal shape from another origin takes over, so that its next row hits at once.
                if !Arc::ptr_eq(&self.entries[position].0, shape) {
                    self.entries[position].0 = shape.clone();
                }
                self.latest = position;
            }
            None => self.insert(shape.clone(), make(shape)),
        }
    }

    fn insert(&mut self, shape: Arc<Shape>, value: T) {
        if self.entries.len() < Self::CAPACITY {
            self.latest = self.entries.len();
            // Most memos only ever see one shape, and there are several in every rule.
            self.entries.reserve_exact(1);
            self.entries.push((shape, value));
        } else {
            self.latest = shape.fingerprint as usize % Self::CAPACITY;
            self.entries[self.latest] = (shape, value);
        }
    }
}

/// Gives rows that have the same names the same [`Shape`], without allocating for a known one.
#[derive(Clone, Debug, Default)]
pub struct ShapeCache(ShapeMemo<()>);

impl ShapeCache {
    pub fn get<'a>(&mut self, names: impl Iterator<Item = &'a str> + Clone) -> &Arc<Shape> {
        let is_it = |shape: &Shape| {
            let mut names = names.clone();
            shape.columns.iter().all(|column| names.next() == Some(&column.name)) && names.next().is_none()
        };
        let memo = &mut self.0;
        if !memo.entries.get(memo.latest).is_some_and(|(shape, ())| is_it(shape)) {
            let fingerprint = fingerprint(names.clone().map(|name| (name, Part::FIRST)));
            match memo.entries.iter().position(|(shape, ())| shape.fingerprint == fingerprint && is_it(shape)) {
                Some(position) => memo.latest = position,
                None => memo.insert(Shape::of(names), ()),
            }
        }
        &memo.entries[memo.latest].0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earlier_source_wins_and_hidden_columns_have_no_name() {
        let column = |name: &str, part| Column { name: name.into(), part };
        let shape = Shape::new([column("id", Part(1)), column("id", Part(0)), column("sum", Part::HIDDEN)]);
        assert_eq!(shape.find("id"), Some(1));
        assert_eq!(shape.find_in(Part(1), "id"), Some(0));
        assert_eq!(shape.find_in(Part(2), "id"), None);
        assert_eq!(shape.find("sum"), None);
        assert_eq!(shape.find_in(Part::HIDDEN, "sum"), Some(2));
    }

    #[test]
    fn ids_used_as_keys_do_not_grow_the_cache() {
        let mut cache = ShapeCache::default();
        for id in 0..1000 {
            let name = format!("sensor{id}");
            assert_eq!(cache.get([name.as_str()].into_iter()).columns()[0].name, name);
        }
        assert_eq!(cache.0.entries.len(), ShapeMemo::<()>::CAPACITY);
    }

    #[test]
    fn equal_shapes_share_a_memo_entry() {
        let mut memo = ShapeMemo::default();
        assert_eq!(*memo.get(&Shape::of(["a", "b"]), |_| 1), 1);
        assert_eq!(*memo.get(&Shape::of(["b", "a"]), |_| 2), 2);
        assert_eq!(*memo.get(&Shape::of(["a", "b"]), |_| 3), 1);
    }
}
