//! The panes that overlapping windows share.
//!
//! Invariant: `members` has one entry for each pane of each lane, in the order pushed. So evicting
//! costs by what leaves, and a window's result by its groups, whatever the number of its rows.

use std::collections::VecDeque;
use std::mem::replace;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, Key, StateError, StateReader, StateWriter, Value};
use brooklet_expr::aggregates::{Accumulator, Aggregate, Moving};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Bounds, Fold, Pane, key_bytes};

/// What one group, or one kept row, had in one pane.
#[derive(Debug)]
struct Member {
    /// The pane's place: a time, or a number of rows.
    position: i64,
    key: Key,
    first: Event,
}

/// One group across the panes.
#[derive(Debug)]
struct Lane {
    /// The serial numbers of its members.
    members: VecDeque<usize>,
    totals: Vec<Moving>,
}

#[derive(Debug, Default)]
pub struct PaneQueue {
    members: VecDeque<Member>,
    /// The serial number of the first member.
    evicted: usize,
    lanes: HashMap<Key, Lane>,
    bytes: usize,
}

impl Member {
    fn bytes(&self) -> usize {
        size_of::<Self>() + key_bytes(&self.key) + self.first.row.view().bytes()
    }
}

impl Lane {
    fn bytes(&self) -> usize {
        size_of::<(Key, Self)>() + self.totals.iter().map(Moving::bytes).sum::<usize>()
    }
}

impl PaneQueue {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        // The smallest table has four slots, which matters where each partition has a queue.
        self.bytes + if self.lanes.is_empty() { 0 } else { 3 * size_of::<(Key, Lane)>() }
    }

    pub(super) fn extreme(&self, fold: &Fold, aggregate: usize) -> Option<&Value> {
        self.lanes.get(&fold.key)?.totals[aggregate].extreme()
    }

    /// Takes what `pane` holds. Positions never fall.
    pub fn push(&mut self, fold: &mut Fold, position: i64, pane: &mut Pane) {
        pane.drain(fold, |fold, group, accumulators| {
            self.add_member(fold, Member { position, key: group.key, first: group.first }, |totals| {
                for ((total, aggregate), accumulator) in totals.iter_mut().zip(&fold.aggregates).zip(accumulators) {
                    total.push(aggregate, replace(accumulator, Accumulator::Count(0)));
                }
            });
        });
    }

    fn add_member(&mut self, fold: &Fold, member: Member, update: impl FnOnce(&mut [Moving])) {
        if !fold.keeps_rows() {
            let lane = self.lanes.entry(member.key.clone()).and_modify(|lane| self.bytes -= lane.bytes());
            let lane = lane.or_insert_with(|| Lane {
                members: VecDeque::new(),
                totals: fold.aggregates.iter().map(Moving::new).collect(),
            });
            lane.members.push_back(self.evicted + self.members.len());
            update(&mut lane.totals);
            self.bytes += lane.bytes();
        }
        self.bytes += member.bytes();
        if self.members.capacity() == 0 {
            self.members.reserve_exact(1);
        }
        self.members.push_back(member);
    }

    /// Gives each pane a new position. `moved` keeps their order.
    pub fn move_positions(&mut self, moved: impl Fn(i64) -> i64) {
        self.members.iter_mut().for_each(|member| member.position = moved(member.position));
    }

    /// Moves the times of the rows. Positions, which need not be times, stay.
    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.members.iter_mut().for_each(|member| step.apply(&mut member.first.time));
    }

    pub fn evict_before(&mut self, fold: &Fold, position: i64) {
        while let Some(member) = self.members.pop_front_if(|member| member.position < position) {
            self.evicted += 1;
            self.bytes -= member.bytes();
            let Some(lane) = self.lanes.get_mut(&member.key) else { continue };
            self.bytes -= lane.bytes();
            lane.members.pop_front();
            if lane.members.is_empty() {
                self.lanes.remove(&member.key);
            } else {
                lane.totals.iter_mut().zip(&fold.aggregates).for_each(|(total, aggregate)| total.pop(aggregate));
                self.bytes += lane.bytes();
            }
        }
    }

    /// Gives the groups of all the panes as one result.
    pub fn emit(&self, fold: &mut Fold, bounds: Bounds, out: &mut Batch) {
        if self.is_empty() {
            return fold.emit_empty(bounds, out);
        }
        out.begin_result();
        if fold.keeps_rows() {
            for member in &self.members {
                fold.emit(member.first.view(), |_, _| Default::default(), bounds, out);
            }
        }
        for (first, lane) in self.lanes_in_order() {
            let first = self.members[first - self.evicted].first.view();
            fold.emit(first, |position, aggregate| lane.totals[position].finish(aggregate), bounds, out);
        }
    }

    /// Each with the serial number of its first member.
    fn lanes_in_order(&self) -> SmallVec<[(usize, &Lane); 4]> {
        let mut lanes: SmallVec<_> = self.lanes.values().map(|lane| (lane.members[0], lane)).collect();
        lanes.sort_unstable_by_key(|&(first, _)| first);
        lanes
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.members.len());
        for member in &self.members {
            into.put(&member.position);
            into.put(&member.key);
            into.put(&member.first);
        }
        self.lanes_in_order().iter().flat_map(|(_, lane)| &lane.totals).for_each(|total| total.snapshot(into));
    }

    pub fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut queue = Self::default();
        for _ in 0..from.get::<usize>()? {
            queue.add_member(fold, Member { position: from.get()?, key: from.get()?, first: from.get()? }, |_| {});
        }
        let mut lanes: Vec<_> = queue.lanes.values_mut().collect();
        lanes.sort_unstable_by_key(|lane| lane.members[0]);
        for lane in lanes {
            queue.bytes -= lane.bytes();
            let of_empty_panes = |aggregate: &Aggregate| {
                let mut total = Moving::new(aggregate);
                lane.members.iter().for_each(|_| total.push(aggregate, aggregate.start()));
                total
            };
            lane.totals = fold.restore_group(|aggregate| Moving::restore(aggregate, from), of_empty_panes)?;
            queue.bytes += lane.bytes();
        }
        Ok(queue)
    }
}
