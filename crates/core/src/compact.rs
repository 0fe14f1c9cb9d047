//! Sorting and collecting that add little code to the program.
//!
//! The standard sort compiles to some 6 kB for each closure that it is given. So does each `collect` into a `BTreeMap`, a
//! `BTreeSet` or a JSON object, because that sorts first. These methods give the same results from shared code, a little
//! more slowly, so they are for all but what runs for every message.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value as Json};
use smallvec::SmallVec;

/// The stable sorts of a slice, which all share one copy of the algorithm.
pub trait CompactSort<T> {
    fn compact_sort_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    /// Calls `key` once for each item.
    fn compact_sort_by_cached_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);

    fn compact_sort_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.compact_sort_by(|left, right| key(left).cmp(&key(right)));
    }

    fn compact_sort(&mut self)
    where
        T: Ord,
    {
        self.compact_sort_by(T::cmp);
    }
}

impl<T> CompactSort<T> for [T] {
    fn compact_sort_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let order = sorted_order(self.len(), &mut |left, right| compare(&self[left], &self[right]));
        rearrange(order, &mut |left, right| self.swap(left, right));
    }

    fn compact_sort_by_cached_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys: Vec<K> = self.iter().map(key).collect();
        let order = sorted_order(keys.len(), &mut |left, right| keys[left].cmp(&keys[right]));
        rearrange(order, &mut |left, right| self.swap(left, right));
    }
}

/// For each position of a sorted list, the position from which its item comes.
type Order = SmallVec<[usize; 16]>;

// Never inlined, since each copy of it would bring a copy of the sort.
#[inline(never)]
#[expect(clippy::disallowed_methods)]
fn sorted_order(length: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Order {
    let mut order: Order = (0..length).collect();
    order.sort_by(|&left, &right| compare(left, right));
    order
}

/// Follows each cycle of `order` once. A position that is settled points to itself.
#[inline(never)]
fn rearrange(mut order: Order, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..order.len() {
        let mut position = start;
        while order[position] != start {
            let source = order[position];
            swap(position, source);
            order[position] = position;
            position = source;
        }
        order[position] = position;
    }
}

/// Collects into the ordered collections by inserting. As with `collect`, the last value of a key wins.
pub trait CompactCollect: Iterator + Sized {
    fn collect_set(self) -> BTreeSet<Self::Item>
    where
        Self::Item: Ord,
    {
        let mut set = BTreeSet::new();
        set.extend(self);
        set
    }

    fn collect_map<K: Ord, V>(self) -> BTreeMap<K, V>
    where
        Self: Iterator<Item = (K, V)>,
    {
        let mut map = BTreeMap::new();
        map.extend(self);
        map
    }

    /// Stops at the first error.
    fn try_collect_map<K: Ord, V, E>(self) -> Result<BTreeMap<K, V>, E>
    where
        Self: Iterator<Item = Result<(K, V), E>>,
    {
        let mut map = BTreeMap::new();
        for entry in self {
            let (key, value) = entry?;
            map.insert(key, value);
        }
        Ok(map)
    }

    /// Gives the members of a JSON object.
    fn collect_members<K: Into<String>>(self) -> Map<String, Json>
    where
        Self: Iterator<Item = (K, Json)>,
    {
        let mut members = Map::new();
        for (name, value) in self {
            members.insert(name.into(), value);
        }
        members
    }
}

impl<I: Iterator> CompactCollect for I {}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key, which many items share, and a serial number.
    type Item = (u8, usize);

    fn lists() -> impl Iterator<Item = Vec<Item>> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..100).map(move |length| (0..length).map(|number| (random.u8(..12), number)).collect())
    }

    #[test]
    fn sorts_agree_with_the_standard_stable_sort() {
        let sorts: [fn(&mut [Item]); 4] = [
            |list| list.compact_sort(),
            |list| list.compact_sort_by(|left, right| left.0.cmp(&right.0)),
            |list| list.compact_sort_by_key(|item| item.0),
            |list| list.compact_sort_by_cached_key(|item| item.0),
        ];
        for list in lists() {
            let mut expected = list.clone();
            expected.sort_by_key(|item| item.0);
            for sort in sorts {
                let mut sorted = list.clone();
                sort(&mut sorted);
                assert_eq!(sorted, expected);
            }
        }
    }

    #[test]
    fn collections_agree_with_collect() {
        for list in lists() {
            let items = || list.iter().copied();
            let members = || items().map(|(key, number)| (key.to_string(), Json::from(number)));
            assert_eq!(items().collect_set(), items().collect());
            assert_eq!(items().collect_map(), items().collect());
            assert_eq!(items().map(Ok::<_, ()>).try_collect_map(), items().map(Ok).collect());
            assert_eq!(Json::Object(members().collect_members()), members().collect::<Json>());
        }
    }

    #[test]
    fn the_first_error_ends_a_map() {
        assert_eq!([Ok((1, 1)), Err("first"), Err("second")].into_iter().try_collect_map(), Err("first"));
    }
}
