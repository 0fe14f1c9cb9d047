//! The panes that overlapping windows share.
//!
//! Invariant: `members` has one entry for each pane of each lane, in the order pushed. So evicting
//! costs by what leaves, and a window's result by its groups, whatever the number of its rows.

use std::collections::VecDeque;
use std::hint::black_box;
use std::mem::replace;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, EventRef, Key, StateError, StateReader, StateWriter, Value};
use brooklet_expr::aggregates::{Accumulator, Aggregate, Moving};

use super::first_row::FirstRow;
use super::lanes::{Lane, Lanes};
use super::{Bounds, Extremes, Fold, Pane, key_bytes};

/// What one group, or one kept row, had in one pane.
#[derive(Debug)]
struct Member {
    /// The pane's place: a time, or a number of rows.
    position: i64,
    first: FirstRow,
}

/// Which lane a member is in.
#[derive(Debug)]
struct Link {
    key: Key,
    /// The serial number of the next member of its lane, once there is one.
    next: usize,
}

#[derive(Debug, Default)]
pub struct PaneQueue {
    members: VecDeque<Member>,
    /// One for each member. Without `GROUP BY` keys there are none, since all members are then of one lane.
    links: VecDeque<Link>,
    /// The serial number of the first member.
    evicted: usize,
    lanes: Lanes,
    bytes: usize,
}

impl Member {
    #[inline]
    fn prefetch(&self) {
        black_box(self.position);
        self.first.prefetch();
    }

    #[inline]
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.first.heap_bytes()
    }
}

impl Link {
    fn bytes(&self) -> usize {
        size_of::<Self>() + key_bytes(&self.key)
    }
}

impl Extremes for PaneQueue {
    fn extreme(&self, fold: &Fold, aggregate: usize) -> Option<&Value> {
        self.lanes.get(&fold.key)?.totals[aggregate].extreme()
    }
}

impl PaneQueue {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.lanes.bytes()
    }

    /// Reads what the next push and eviction will need, to bring that into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        self.members.iter().take(2).chain(self.members.back()).for_each(Member::prefetch);
        if let Some(lane) = self.lanes.inline() {
            lane.totals.iter().for_each(Moving::prefetch);
        }
    }

    /// As [`PaneQueue::prefetch`], for the start of a snapshot. The processor foresees the rest of a long queue itself.
    #[inline]
    pub fn prefetch_rows(&self) {
        const PREFETCHED_MEMBERS: usize = 16;
        self.members.iter().take(PREFETCHED_MEMBERS).for_each(Member::prefetch);
    }

    /// Takes the row that `fold` last read, as a pane of its own. Positions never fall.
    pub(super) fn push_row(&mut self, fold: &Fold, position: i64, event: &EventRef<'_>) {
        let member = Member { position, first: FirstRow::copy_of(fold.as_first_row(event)) };
        self.add_member(fold, &fold.key, member, |totals| {
            for ((total, aggregate), input) in totals.iter_mut().zip(&fold.aggregates).zip(&fold.inputs) {
                let mut accumulator = aggregate.start();
                input.iter().for_each(|value| accumulator.add(value));
                total.push(aggregate, accumulator);
            }
        });
    }

    /// Takes what `pane` holds. Positions never fall.
    pub fn push(&mut self, fold: &mut Fold, position: i64, pane: &mut Pane) {
        pane.drain(fold, |fold, group, accumulators| {
            self.add_member(fold, &group.key, Member { position, first: group.first.into() }, |totals| {
                for ((total, aggregate), accumulator) in totals.iter_mut().zip(&fold.aggregates).zip(accumulators) {
                    total.push(aggregate, replace(accumulator, Accumulator::Count(0)));
                }
            });
        });
    }

    fn add_member(&mut self, fold: &Fold, key: &Key, member: Member, update: impl FnOnce(&mut [Moving])) {
        let no_key = Key::new();
        let key = if fold.keys.is_empty() { &no_key } else { key };
        if !fold.keeps_rows() {
            let serial = self.evicted + self.members.len();
            if let Some(lane) = self.lanes.get_mut(key) {
                if let Some(link) = self.links.get_mut(lane.last - self.evicted) {
                    link.next = serial;
                }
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
                self.lanes.insert(key.clone(), lane);
            }
        }
        if !fold.keys.is_empty() {
            let link = Link { key: key.clone(), next: 0 };
            self.bytes += link.bytes();
            self.links.push_back(link);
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

    #[inline]
    pub fn evict_before(&mut self, fold: &Fold, position: i64) {
        while self.members.front().is_some_and(|member| member.position < position) {
            self.evict_first(fold);
        }
    }

    #[inline(never)]
    fn evict_first(&mut self, fold: &Fold) {
        let Some(member) = &self.members.pop_front() else { return };
        self.evicted += 1;
        self.bytes -= member.bytes();
        let link = self.links.pop_front().inspect(|link| self.bytes -= link.bytes());
        let link = link.unwrap_or_else(|| Link { key: Key::new(), next: self.evicted });
        let Some(lane) = self.lanes.get_mut(&link.key) else { return };
        self.bytes -= lane.bytes();
        lane.first = link.next;
        lane.members -= 1;
        if lane.members == 0 {
            self.lanes.remove(&link.key);
        } else {
            lane.totals.iter_mut().zip(&fold.aggregates).for_each(|(total, aggregate)| total.pop(aggregate));
            self.bytes += lane.bytes();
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
        let no_key = Key::new();
        for (index, member) in self.members.iter().enumerate() {
            into.put(&member.position);
            into.put(self.links.get(index).map_or(&no_key, |link| &link.key));
            into.put_event(member.first.view());
        }
        self.lanes.visit_in_order(|lane| lane.totals.iter().for_each(|total| total.snapshot(into)));
    }

    pub fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut queue = Self::default();
        for _ in 0..from.get::<usize>()? {
            let position = from.get()?;
            let key = from.get()?;
            let first = from.get::<Event>()?.into();
            queue.add_member(fold, &key, Member { position, first }, |_| {});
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
