//! The groups of a [`PaneQueue`](super::PaneQueue), by key.
//!
//! Invariant: a key has at most one lane, either inline or in the table.

use brooklet_core::data::Key;
use brooklet_expr::aggregates::Moving;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::is_same_key;

/// One group across the panes.
#[derive(Debug)]
pub struct Lane {
    /// The serial numbers of its oldest and newest members. Each member names the next.
    pub first: usize,
    pub last: usize,
    pub members: usize,
    pub totals: SmallVec<[Moving; 1]>,
}

impl Lane {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.totals.iter().map(Moving::bytes).sum()
    }
}

#[derive(Debug, Default)]
pub struct Lanes {
    /// Most partitions of a window have one group. Keeping it here spares them a table, and its cache misses.
    inline: Option<(Key, Lane)>,
    table: HashMap<Key, Lane>,
}

impl Lanes {
    /// The memory of the table, without that of the lanes' totals.
    pub fn bytes(&self) -> usize {
        let lanes = self.table.len() + usize::from(self.inline.is_some());
        lanes.saturating_sub(1) * size_of::<(Key, Lane)>()
    }

    /// The lane that is kept outside the table, which in most partitions is the only one.
    #[inline]
    pub fn inline(&self) -> Option<&Lane> {
        self.inline.as_ref().map(|(_, lane)| lane)
    }

    pub fn get(&self, key: &Key) -> Option<&Lane> {
        match &self.inline {
            Some((known, lane)) if known == key => Some(lane),
            _ => self.table.get(key),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &Key) -> Option<&mut Lane> {
        match &mut self.inline {
            Some((known, lane)) if is_same_key(known, key) => Some(lane),
            _ => self.table.get_mut(key),
        }
    }

    /// `key` must have no lane yet.
    pub fn insert(&mut self, key: Key, lane: Lane) {
        match self.inline {
            None => self.inline = Some((key, lane)),
            Some(_) => _ = self.table.insert(key, lane),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        if self.inline.take_if(|(known, _)| *known == *key).is_none() {
            self.table.remove(key);
        }
    }

    /// Visits the lanes in the order of their first members.
    #[inline]
    pub fn visit_in_order(&self, visit: impl FnMut(&Lane)) {
        let inline = self.inline.iter().map(|(_, lane)| lane);
        if self.table.is_empty() {
            return inline.for_each(visit);
        }
        let mut lanes: Vec<_> = inline.chain(self.table.values()).map(|lane| (lane.first, lane)).collect();
        lanes.sort_unstable_by_key(|&(first, _)| first);
        lanes.into_iter().map(|(_, lane)| lane).for_each(visit);
    }

    /// The lanes in the order of their first members.
    pub fn in_order_mut(&mut self) -> Vec<&mut Lane> {
        let inline = self.inline.iter_mut().map(|(_, lane)| lane);
        let mut lanes: Vec<_> = inline.chain(self.table.values_mut()).collect();
        lanes.sort_unstable_by_key(|lane| lane.first);
        lanes
    }
}
