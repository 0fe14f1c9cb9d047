//! The panes that overlapping windows share.
//!
//! Invariant: `members` has one entry for each pane of each lane, in the order pushed. So evicting
//! costs by what leaves, and a window's result by its groups, whatever the number of its rows.

use std::collections::VecDeque;
use std::mem::replace;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, Key, StateError, StateReader, StateWriter, Value};
use brooklet_expr::aggregates::{Accumulator, Aggregate, Moving};

use super::first_row::FirstRow;
use super::lanes::{Lane, Lanes};
use super::{Bounds, Fold, Pane, key_bytes};

/// What one group, or one kept row, had in one pane.
#[derive(Debug)]
struct Member {
    /// The pane's place: a time, or a number of rows.
    position: i64,
    key: Key,
    first: FirstRow,
    /// The serial number of the next member of its lane, once there is one.
    next: usize,
}

#[derive(Debug, Default)]
pub struct PaneQueue {
    members: VecDeque<Member>,
    /// The serial number of the first member.
    evicted: usize,
    lanes: Lanes,
    bytes: usize,
}

impl Member {
    fn new(position: i64, key: Key, first: Event) -> Self {
        Self { position, key, first: first.into(), next: 0 }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + key_bytes(&self.key) + self.first.heap_bytes()
    }
}

impl PaneQueue {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.lanes.bytes()
    }

    pub(super) fn extreme(&self, fold: &Fold, aggregate: usize) -> Option<&Value> {
        self.lanes.get(&fold.key)?.totals[aggregate].extreme()
    }

    /// Takes what `pane` holds. Positions never fall.
    pub fn push(&mut self, fold: &mut Fold, position: i64, pane: &mut Pane) {
        pane.drain(fold, |fold, group, accumulators| {
            self.add_member(fold, Member::new(position, group.key, group.first), |totals| {
                for ((total, aggregate), accumulator) in totals.iter_mut().zip(&fold.aggregates).zip(accumulators) {
                    total.push(aggregate, replace(accumulator, Accumulator::Count(0)));
                }
            });
        });
    }

    fn add_member(&mut self, fold: &Fold, member: Member, update: impl FnOnce(&mut [Moving])) {
        if !fold.keeps_rows() {
            let serial = self.evicted + self.members.len();
            if let Some(lane) = self.lanes.get_mut(&member.key) {
                self.members[lane.last - self.evicted].next = serial;
                lane.last = serial;
                lane.members += 1;
                self.bytes -= lane.bytes();
                update(&mut lane.totals[..]);
                self.bytes += lane.bytes();
            } else {
                let totals = fold.aggregates.iter().map(Moving::new).collect();
                let mut lane = Lane { first: serial, last: serial, members: 1, totals };
                update(&mut lane.totals[..]);
                self.bytes += lane.bytes();
                self.lanes.insert(member.key.clone(), lane);
            }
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
            lane.first = member.next;
            lane.members -= 1;
            if lane.members == 0 {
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
        self.lanes.visit_in_order(|lane| {
            let first = self.members[lane.first - self.evicted].first.view();
            fold.emit(first, |position, aggregate| lane.totals[position].finish(aggregate), bounds, out);
        });
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.members.len());
        for member in &self.members {
            into.put(&member.position);
            into.put(&member.key);
            into.put_event(member.first.view());
        }
        self.lanes.visit_in_order(|lane| lane.totals.iter().for_each(|total| total.snapshot(into)));
    }

    pub fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut queue = Self::default();
        for _ in 0..from.get::<usize>()? {
            queue.add_member(fold, Member::new(from.get()?, from.get()?, from.get()?), |_| {});
        }
        for lane in queue.lanes.in_order_mut() {
            queue.bytes -= lane.bytes();
            let of_empty_panes = |aggregate: &Aggregate| {
                let mut total = Moving::new(aggregate);
                (0..lane.members).for_each(|_| total.push(aggregate, aggregate.start()));
                total
            };
            let totals = fold.restore_group(|aggregate| Moving::restore(aggregate, from), of_empty_panes)?;
            lane.totals = totals.into_iter().collect();
            queue.bytes += lane.bytes();
        }
        Ok(queue)
    }
}
