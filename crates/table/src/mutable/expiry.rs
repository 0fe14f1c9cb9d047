//! The TTL: hiding the rows that have expired, and collecting them.
//!
//! Invariant: readers never depend on collection. So it can be lazy: one sweep when the first row
//! is due, and no more than a few in one TTL, which costs a constant for each row written.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use brooklet_core::clock::Clock;
use brooklet_core::data::{RowError, RowRef, Shape, Timestamp, Value};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::storage::Verdict;
use super::{MutableStream, StreamLayout};
use crate::{Lookup, Matches};

const SWEEPS_PER_TTL: Timestamp = 4;
const MIN_PAUSE: Timestamp = 1000;

pub struct Schedule {
    /// No row expires before this. What was stored before a restart is unknown until the first sweep.
    first_expiry: AtomicI64,
    rests_until: AtomicI64,
    advanced: Arc<Notify>,
}

impl Schedule {
    pub fn new(advanced: Arc<Notify>) -> Self {
        Self { first_expiry: 0.into(), rests_until: 0.into(), advanced }
    }

    /// Called once the row can be read, so that a sweep either sees the row or keeps this.
    pub fn note(&self, expiry: Timestamp) {
        if self.first_expiry.fetch_min(expiry, Ordering::AcqRel) > expiry {
            self.advanced.notify_one();
        }
    }
}

impl MutableStream {
    /// By the wall clock. `None` while no row will expire.
    pub fn next_sweep(&self) -> Option<Timestamp> {
        let first = self.layout.ttl.map(|_| self.schedule.first_expiry.load(Ordering::Acquire));
        let due = first.filter(|&first| first < Timestamp::MAX)?.max(self.schedule.rests_until.load(Ordering::Acquire));
        Some(due.saturating_add(self.ttl_clock.map_or(0, |ttl_clock| self.clock.now() - ttl_clock.now())))
    }

    /// Removes the expired rows, a piece at a time, so that writers go on meanwhile.
    pub fn sweep(&self) -> Result<(), RowError> {
        let layout = &*self.layout;
        let now = self.aging_clock().now();
        let pause = (layout.ttl.unwrap_or(0) / SWEEPS_PER_TTL).max(MIN_PAUSE);
        self.schedule.rests_until.store(now.saturating_add(pause), Ordering::Release);
        self.schedule.first_expiry.store(Timestamp::MAX, Ordering::Release);

        let mut first = Timestamp::MAX;
        let mut removed = Ok(());
        let scanned = self.storage.scan(&[], &mut |piece| {
            let (expired, live): (Vec<_>, Vec<_>) =
                piece.chunks_exact(layout.stride()).partition(|row| layout.expiry(row) <= now);
            first = live.into_iter().map(|row| layout.expiry(row)).fold(first, Timestamp::min);
            // A row may have been written again since it was scanned.
            let mut decide = |old: Option<&[Value]>| match old {
                Some(old) if layout.expiry(old) <= now => Verdict::Remove,
                _ => Verdict::Keep,
            };
            if !expired.is_empty() {
                removed = self.storage.write(false, &mut |writer| {
                    expired.iter().try_for_each(|row| writer.change(row, &mut decide).map(drop))
                });
            }
            removed.is_ok()
        });
        let outcome = scanned.and(removed);
        self.schedule.note(if outcome.is_ok() { first } else { now });
        outcome
    }
}

/// Gives the stored rows that have not expired, without their times.
pub struct Unexpired {
    pub stored: Arc<dyn Lookup>,
    pub layout: Arc<StreamLayout>,
    pub shape: Arc<Shape>,
    pub clock: Clock,
}

impl Lookup for Unexpired {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let now = self.clock.now();
        let shape = &self.shape;
        self.stored.probe(keys, &mut |matches| {
            let Matches::Found(rows) = matches else { return answer(matches) };
            let live = rows.iter().filter(|row| self.layout.expiry(row.values) > now);
            let live: SmallVec<[_; 8]> = live.map(|row| RowRef { shape, values: &row.values[..shape.len()] }).collect();
            answer(if live.is_empty() { Matches::Absent } else { Matches::Found(&live) });
        });
    }
}
