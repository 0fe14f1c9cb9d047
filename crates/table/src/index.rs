//! Finds the slots of the rows that have given values in some columns.
//!
//! The hash table holds the first slot for each key and no key of its own. Rows with the same key
//! form a ring in the order of their arrival, so adding or removing one takes constant time.
//!
//! Invariant: a row is removed from every index before the slab lets go of its values. A row that
//! lacks one of the columns, or has null there, is in no ring.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use brooklet_core::data::{RowRef, Shape, ShapeMemo, Text, Value};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::slab::{Slab, Slot};

/// Where an index's columns are in one shape. Empty where one is missing.
type Positions = SmallVec<[u32; 4]>;

#[derive(Clone, Copy)]
struct Head {
    slot: Slot,
    /// Kept so that growing the table, and passing over other keys, reads no row.
    hash: u32,
}

#[derive(Clone, Copy, Default)]
struct ListNode {
    previous: Slot,
    next: Slot,
}

pub struct Index {
    columns: Arc<[Text]>,
    hasher: RandomState,
    heads: HashTable<Head>,
    /// By slot. A unique index has none.
    links: Option<Vec<ListNode>>,
    /// By the slab's number for a shape; set whenever a row of that shape is added.
    stored: Vec<Positions>,
    incoming: ShapeMemo<Positions>,
}

/// Where a row that is not in the table belongs.
pub struct VacantSlot {
    hash: u32,
    positions: Positions,
    /// The first row that has the same key.
    pub taken_by: Option<Slot>,
}

impl Index {
    /// The caller adds no two rows with one key.
    pub fn unique(columns: Arc<[Text]>) -> Self {
        let heads = HashTable::new();
        let stored = Vec::new();
        Self { columns, hasher: RandomState::default(), heads, links: None, stored, incoming: ShapeMemo::default() }
    }

    pub fn shared(columns: Arc<[Text]>) -> Self {
        Self { links: Some(Vec::new()), ..Self::unique(columns) }
    }

    pub fn columns(&self) -> &Arc<[Text]> {
        &self.columns
    }

    /// `None` where the key holds a null.
    #[inline]
    pub fn hash<'a>(&self, key: impl Iterator<Item = &'a Value>) -> Option<u32> {
        let mut hasher = self.hasher.build_hasher();
        for value in key {
            if value.is_null() {
                return None;
            }
            value.hash(&mut hasher);
        }
        Some((hasher.finish() >> 32) as u32)
    }

    /// The slot that [`Index::find`] will nearly always give, found without reading a row.
    #[inline]
    pub fn guess(&self, hash: u32) -> Option<Slot> {
        self.heads.find(spread(hash), |head| head.hash == hash).map(|head| head.slot)
    }

    #[inline]
    pub fn find<'a>(&self, slab: &Slab, hash: u32, key: impl Iterator<Item = &'a Value> + Clone) -> Option<Slot> {
        let is_it = |head: &Head| head.hash == hash && self.has_key(slab, head.slot, key.clone());
        self.heads.find(spread(hash), is_it).map(|head| head.slot)
    }

    #[inline]
    pub fn has_key<'a>(&self, slab: &Slab, slot: Slot, key: impl Iterator<Item = &'a Value>) -> bool {
        let (shape, values) = slab.parts(slot);
        pick(&self.stored[shape as usize], values).zip(key).all(|(stored, wanted)| stored == wanted)
    }

    /// `first` and the later rows with its key.
    #[inline]
    pub fn ring(&self, first: Slot) -> impl Iterator<Item = Slot> {
        let next = move |&slot: &Slot| Some(self.links.as_ref()?[slot as usize].next).filter(|&next| next != first);
        std::iter::successors(Some(first), next)
    }

    /// `None` where the row has no key.
    #[inline]
    pub fn place(&mut self, slab: &Slab, row: RowRef<'_>) -> Option<VacantSlot> {
        let positions = self.incoming.get(row.shape, |shape| positions(&self.columns, shape)).clone();
        let hash = self.hash_row(&positions, row.values)?;
        let taken_by = self.find(slab, hash, pick(&positions, row.values));
        Some(VacantSlot { hash, positions, taken_by })
    }

    /// Adds the row that the slab now has in `slot`.
    pub fn add(&mut self, slab: &Slab, slot: Slot, place: Option<VacantSlot>) {
        let Some(VacantSlot { hash, positions, taken_by }) = place else { return };
        self.learn_shape(slab, slot, positions);
        if taken_by.is_none() {
            self.heads.insert_unique(spread(hash), Head { slot, hash }, |head| spread(head.hash));
        }
        if let Some(links) = &mut self.links {
            links.resize(links.len().max(slot as usize + 1), ListNode::default());
            let (previous, next) = taken_by.map_or((slot, slot), |first| (links[first as usize].previous, first));
            links[slot as usize] = ListNode { previous, next };
            links[previous as usize].next = slot;
            links[next as usize].previous = slot;
        }
    }

    /// Takes note that a row was replaced by one with the same key, and perhaps another shape.
    pub fn keep(&mut self, slab: &Slab, slot: Slot, place: VacantSlot) {
        self.learn_shape(slab, slot, place.positions);
    }

    /// Whether the row in `slot` has the key of `place`, so that it can stay where it is in its ring.
    pub fn is_at(&mut self, slab: &Slab, slot: Slot, place: &VacantSlot) -> bool {
        place.taken_by.is_some() && self.place_of(slab, slot).is_some_and(|own| own.taken_by == place.taken_by)
    }

    pub fn place_of(&mut self, slab: &Slab, slot: Slot) -> Option<VacantSlot> {
        self.place(slab, slab.get(slot)?)
    }

    pub fn remove(&mut self, slab: &Slab, slot: Slot) {
        let Some(place) = self.place_of(slab, slot) else { return };
        let mut heir = slot;
        if let Some(links) = &mut self.links {
            let ListNode { previous, next } = links[slot as usize];
            links[previous as usize].next = next;
            links[next as usize].previous = previous;
            heir = next;
        }
        match self.heads.find_entry(spread(place.hash), |head| head.slot == slot) {
            Ok(head) if heir == slot => drop(head.remove()),
            Ok(head) => head.into_mut().slot = heir,
            Err(_) => {}
        }
    }

    fn hash_row(&self, positions: &[u32], values: &[Value]) -> Option<u32> {
        (positions.len() == self.columns.len()).then(|| self.hash(pick(positions, values)))?
    }

    fn learn_shape(&mut self, slab: &Slab, slot: Slot, positions: Positions) {
        let shape = slab.parts(slot).0 as usize;
        self.stored.resize(self.stored.len().max(shape + 1), Positions::new());
        self.stored[shape] = positions;
    }
}

fn positions(columns: &[Text], shape: &Shape) -> Positions {
    columns.iter().map(|name| Some(shape.find(name)? as u32)).collect::<Option<_>>().unwrap_or_default()
}

#[inline]
fn pick<'a>(positions: &'a [u32], values: &'a [Value]) -> impl Iterator<Item = &'a Value> + Clone {
    positions.iter().map(|&position| &values[position as usize])
}

/// hashbrown takes a bucket from the low bits and a tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
