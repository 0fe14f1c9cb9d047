//! Joins two streams on a key, within a span of time.
//!
//! Invariant: a row is kept until the *other* side's watermark is strictly past its last possible
//! partner. So a row that was reported as unmatched never matches, and nothing is retracted.

mod ends;
mod keys;
mod metrics_snapshot;
mod progress;
mod retime;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, Entry, Envelope, Event, EventRef, Key, RowError, RowRef, StateError, StateReader, StateWriter, Text,
    Timestamp,
};
use brooklet_expr::{Context, Environment, Expr};
use brooklet_sql::JoinKind;

pub use self::ends::{Inlet, Joined, Outlet, TimeColumn, check_output};
pub use self::keys::key_bytes;
use self::keys::{KeyId, Keys};
pub use self::metrics_snapshot::{Counts, SideMetrics, Traffic};
use self::progress::CENTURY;
pub use self::progress::{IDLE_TIMEOUT, NEVER, Progress, Timing, WaitPolicy, in_range, is_known, millis};
pub use self::retime::Retime;
pub use self::rows::Encoding;
use self::rows::{RowId, RowPosition, Rows};
use super::late::LateRows;
use super::window::TimeDomain;
use super::{Halt, Operator, Side};

pub const LEFT: Side = 0;
pub const RIGHT: Side = 1;

/// A right row's time less a left row's lies from `lower` to `upper`, both included. In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub lower: i64,
    pub upper: i64,
}

impl Bounds {
    pub fn new(lower: i128, upper: i128) -> Result<Self, &'static str> {
        if lower > upper {
            return Err("no two rows can meet this join's time bound; put its earlier end first");
        }
        if lower < -i128::from(CENTURY) || upper > CENTURY.into() {
            return Err("the time bound of a join can be 100 years at most");
        }
        Ok(Self { lower: lower as i64, upper: upper as i64 })
    }

    /// The first and the last time of a partner for a row of `side`.
    #[inline]
    fn partners(self, side: Side, time: Timestamp) -> (Timestamp, Timestamp) {
        if side == LEFT { (time + self.lower, time + self.upper) } else { (time - self.upper, time - self.lower) }
    }
}

/// When a side's row comes out by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Solo {
    Never,
    OnFirstMatch,
    IfUnmatched,
}

pub struct Design {
    /// Of those that pair rows by time: not `CROSS` or `ASOF`.
    pub kind: JoinKind,
    pub bounds: Bounds,
    pub inlets: [Inlet; 2],
    /// The terms of `ON` that read both sides, beyond the keys and the bounds.
    pub residual: Option<Expr>,
    pub wait_policy: WaitPolicy,
    pub encoding: Encoding,
    pub keeps_meta: bool,
    /// See [`Outlet::new`].
    pub stamp: Option<Text>,
}

pub struct IntervalJoin {
    environment: Arc<Environment>,
    state: State,
}

/// Apart from the environment, which each call borrows.
struct State {
    emits_pairs: bool,
    solos: [Solo; 2],
    bounds: Bounds,
    inlets: [Inlet; 2],
    residual: Option<Expr>,
    outlet: Outlet,
    encoding: Encoding,
    progress: Progress,
    rows: [Rows; 2],
    keys: Keys,
    /// The latest time of a row that each side has let go of.
    forgotten: [Timestamp; 2],
    counts: Counts,
    late_rows: LateRows,
    traffic: [Traffic; 2],
}

/// A row that has just come.
#[derive(Clone, Copy)]
struct NewRow<'a> {
    side: Side,
    event: EventRef<'a>,
    time: Timestamp,
}

impl IntervalJoin {
    pub fn new(design: Design, environment: Arc<Environment>) -> Self {
        use Solo::{IfUnmatched, Never, OnFirstMatch};
        let Design { kind, bounds, inlets, residual, wait_policy, encoding, keeps_meta, stamp } = design;
        let (emits_pairs, solos) = match kind {
            JoinKind::Inner | JoinKind::Cross | JoinKind::Asof => (true, [Never, Never]),
            JoinKind::Left | JoinKind::LeftAsof => (true, [IfUnmatched, Never]),
            JoinKind::Right => (true, [Never, IfUnmatched]),
            JoinKind::Full => (true, [IfUnmatched, IfUnmatched]),
            JoinKind::LeftSemi => (false, [OnFirstMatch, Never]),
            JoinKind::RightSemi => (false, [Never, OnFirstMatch]),
            JoinKind::LeftAnti => (false, [IfUnmatched, Never]),
            JoinKind::RightAnti => (false, [Never, IfUnmatched]),
        };
        let state = State {
            progress: Progress::new(inlets.each_ref().map(|inlet| inlet.timing), wait_policy),
            rows: [LEFT, RIGHT].map(|side| Rows::new(encoding, keeps_meta && (side == LEFT || solos[side] != Never))),
            outlet: Outlet::new(stamp),
            keys: Keys::default(),
            forgotten: [NEVER; 2],
            counts: Counts::default(),
            late_rows: LateRows::default(),
            traffic: Default::default(),
            emits_pairs,
            solos,
            bounds,
            inlets,
            residual,
            encoding,
        };
        Self { environment, state }
    }

    pub fn counts(&self) -> Counts {
        self.state.counts
    }

    pub fn set_counts(&mut self, counts: Counts) {
        self.state.counts = counts;
    }

    pub fn key_count(&self) -> usize {
        self.state.keys.len()
    }

    /// Sets the clock, without taking the time since it was last set for silence.
    pub fn resume_at(&mut self, now: Timestamp) {
        self.state.progress.resume_at(now);
    }

    pub fn side(&self, side: Side) -> SideMetrics {
        let State { progress, traffic, rows, .. } = &self.state;
        let watermark = Some(progress.watermark(side)).filter(|&mark| is_known(mark));
        SideMetrics { traffic: traffic[side], is_idle: progress.is_idle(side), watermark, rows: rows[side].len() }
    }
}

impl State {
    #[inline]
    fn on_row(&mut self, side: Side, event: EventRef<'_>, cx: &Context<'_>, out: &mut Batch) -> Result<(), RowError> {
        if self.progress.observe(event.envelope.time) {
            self.release(out);
        }
        let clock = self.progress.clock();
        let other = 1 - side;
        self.counts.events[side] += 1;
        self.traffic[side].record(clock);
        let (time, key) = self.inlets[side].read(event, self.progress.highest(side), cx)?;
        let is_late = self.progress.is_late(side, time);
        self.progress.hear(side, time);
        if is_late {
            self.counts.late += 1;
            self.late_rows.note(event.row, time, self.progress.watermark(side));
            return Ok(());
        }

        let released = self.counts.released;
        self.join(NewRow { side, event, time }, key, cx, out);
        self.release(out);
        self.counts.idle_skips += u64::from(self.counts.released == released && self.progress.is_idle(other));
        Ok(())
    }

    #[inline]
    fn join(&mut self, new_row: NewRow<'_>, key: Option<Key>, cx: &Context<'_>, out: &mut Batch) {
        let NewRow { side, event, time } = new_row;
        let (first, last) = self.bounds.partners(side, time);
        let key = key.map(|key| (self.keys.hash(&key), key));
        let mut id = key.as_ref().and_then(|(hash, key)| self.keys.find(key, *hash));
        let mut is_alone = self.probe(new_row, &mut id, cx, out);
        if !is_alone && self.is_done_once_matched(side) {
            return;
        }
        // Its side was taken for idle, and what was let go meanwhile may have been its partner.
        if first <= self.forgotten[1 - side] && key.is_some() && self.progress.timing(side) != Timing::Arrival {
            self.counts.late += 1;
            is_alone = false;
        }
        if last < self.progress.watermark(1 - side) {
            self.counts.pruned += 1;
            self.forgotten[side] = self.forgotten[side].max(time);
            if is_alone {
                self.report_unmatched(new_row, out);
            }
        } else if key.is_some() || self.solos[side] == Solo::IfUnmatched {
            let id = id.or_else(|| key.map(|(hash, key)| self.keys.add(key, hash)));
            self.keep(side, time, event, id, is_alone);
            self.counts.stored += 1;
        }
    }

    #[inline]
    fn keep(&mut self, side: Side, time: Timestamp, event: EventRef<'_>, id: Option<KeyId>, is_alone: bool) {
        let place = self.rows[side].add(time, event, id, is_alone);
        id.into_iter().for_each(|id| self.keys.link(id, side, place));
    }

    /// True of the side that a semi or anti join is about. Dropping such rows keeps a hot key linear.
    #[inline]
    fn is_done_once_matched(&self, side: Side) -> bool {
        !self.emits_pairs && self.solos[side] != Solo::Never
    }

    /// Meets the newcomer's partners, and says whether it is still alone. Clears `id` if the key goes.
    #[inline]
    fn probe(&mut self, new_row: NewRow<'_>, id: &mut Option<KeyId>, cx: &Context<'_>, out: &mut Batch) -> bool {
        let side = new_row.side;
        let other = 1 - new_row.side;
        let (first, last) = self.bounds.partners(side, new_row.time);
        let mut is_alone = true;
        let mut place = (first - 1, RowId::MAX);
        while let Some(next) = id.and_then(|id| self.keys.next(id, other, place, last)) {
            place = next;
            match self.pair(new_row, place, cx, out) {
                Ok(true) => self.counts.matches += 1,
                Ok(false) => continue,
                Err(error) => {
                    out.push_fault(error.of(new_row.event.row));
                    // Neither row is known to be unmatched now, nor to be matched.
                    if self.solos.contains(&Solo::OnFirstMatch) {
                        continue;
                    }
                }
            }
            is_alone = false;
            self.rows[other].slot_mut(place.1).is_alone = false;
            if self.is_done_once_matched(side) {
                if self.solos[side] == Solo::OnFirstMatch {
                    self.outlet.commit_alone(new_row.event, new_row.time, self.progress.clock(), out);
                }
                break;
            }
            if self.is_done_once_matched(other) {
                if self.solos[other] == Solo::OnFirstMatch {
                    self.emit_kept(other, place, out);
                }
                *id = id.filter(|_| !self.unlink(other, place));
            }
        }
        is_alone
    }

    /// Tests the residual, and writes the pair if this join emits pairs.
    #[inline]
    fn pair(
        &mut self,
        new: NewRow<'_>,
        kept: RowPosition,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<bool, RowError> {
        if !self.emits_pairs && self.residual.is_none() {
            return Ok(true);
        }
        let EventRef { row, envelope } = new.event;
        let (shapes, meta) = if new.side == LEFT {
            out.stage_all(row.values);
            ((row.shape, Some(self.rows[RIGHT].stage(kept.1, out).0)), envelope.meta)
        } else {
            let (shape, meta) = self.rows[LEFT].stage(kept.1, out);
            out.stage_all(row.values);
            ((shape, Some(row.shape)), meta)
        };
        let joined = Joined { shapes, meta, time: new.time.max(kept.0), clock: self.progress.clock() };
        let holds = self.residual.as_mut().map_or(Ok(true), |residual| self.outlet.test(joined, residual, cx, out))?;
        if holds && self.emits_pairs {
            self.outlet.commit(joined, out);
        } else {
            out.unstage();
        }
        Ok(holds)
    }

    fn report_unmatched(&mut self, NewRow { side, event, time }: NewRow<'_>, out: &mut Batch) {
        if self.solos[side] == Solo::IfUnmatched {
            self.counts.unmatched[side] += 1;
            self.outlet.commit_alone(event, time, self.progress.clock(), out);
        }
    }

    fn emit_kept(&mut self, side: Side, (time, id): RowPosition, out: &mut Batch) {
        let (shape, meta) = self.rows[side].stage(id, out);
        self.outlet.commit(Joined { shapes: (shape, None), meta, time, clock: self.progress.clock() }, out);
    }

    /// Takes a row out of its key's timeline, and says whether the key went with it.
    #[inline]
    fn unlink(&mut self, side: Side, place: RowPosition) -> bool {
        let is_freed = self.rows[side].slot_mut(place.1).key.take().is_some_and(|id| self.keys.unlink(id, side, place));
        self.counts.freed_keys += u64::from(is_freed);
        is_freed
    }

    /// Lets go of the rows whose partners can no longer come, and passes the watermark on.
    #[inline]
    fn release(&mut self, out: &mut Batch) {
        let marks = [LEFT, RIGHT].map(|side| self.progress.watermark(side));
        let mut passed_on = marks[LEFT].min(marks[RIGHT]);
        for side in [LEFT, RIGHT] {
            let horizon = marks[1 - side] - self.bounds.partners(side, 0).1;
            self.release_before(side, horizon, out);
            if self.solos[side] != Solo::Never {
                passed_on = passed_on.min(horizon);
            }
        }
        if self.outlet.is_followed() {
            self.outlet.pass_on(passed_on, out);
        }
    }

    /// Costs one comparison where no row is that early.
    #[inline]
    fn release_before(&mut self, side: Side, horizon: Timestamp, out: &mut Batch) {
        while let Some(place) = self.rows[side].earliest().filter(|place| place.0 < horizon) {
            if self.solos[side] == Solo::IfUnmatched && self.rows[side].slot(place.1).is_alone {
                self.counts.unmatched[side] += 1;
                self.emit_kept(side, place, out);
            }
            self.unlink(side, place);
            self.rows[side].remove_earliest(place);
            self.forgotten[side] = self.forgotten[side].max(place.0);
            self.counts.released += 1;
        }
    }

    fn end_call(&mut self) {
        self.keys.shrink(|side, place, id| self.rows[side].slot_mut(place.1).key = Some(id));
        let awaited = |side: Side| Some(self.bounds.partners(1 - side, self.rows[1 - side].earliest()?.0).1 + 1);
        self.progress.schedule([awaited(LEFT), awaited(RIGHT)], self.outlet.is_followed());
    }
}

impl Operator for IntervalJoin {
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let state = &mut self.state;
        let cx = self.environment.at(now);
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    let matches = state.counts.matches;
                    state.on_row(side, event, &cx, out).unwrap_or_else(|error| out.push_fault(error.of(event.row)));
                    if state.emits_pairs && state.counts.matches > matches + 1 {
                        check_output(out, &cx)?;
                    }
                }
                Entry::Watermark(mark) => {
                    state.progress.raise(side, mark.time);
                    state.release(out);
                }
                Entry::Fault(_) => out.push_entry(entry),
                Entry::EmptyResult => {}
            }
        }
        state.end_call();
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.state.progress.observe_deadline(now);
        self.state.release(out);
        self.state.end_call();
        Ok(())
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.on_end(out);
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        [LEFT, RIGHT].into_iter().for_each(|side| self.state.release_before(side, Timestamp::MAX, out));
    }

    fn reached(&self, side: Side) -> Option<Timestamp> {
        Some(self.state.progress.highest(side))
    }

    fn on_clock_step(&mut self, step: ClockStep, arrivals: TimeDomain) {
        if arrivals == TimeDomain::Event {
            return;
        }
        let State { progress, rows, keys, forgotten, .. } = &mut self.state;
        progress.on_clock_step(step);
        for side in [LEFT, RIGHT].into_iter().filter(|&side| progress.goes_by_arrival(side)) {
            rows[side].on_clock_step(step);
            keys.on_clock_step(side, step);
            step.apply(&mut forgotten[side]);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.state.progress.due()
    }

    fn state_bytes(&self) -> usize {
        self.state.keys.bytes() + self.state.rows.iter().map(Rows::bytes).sum::<usize>()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        let State { progress, counts, forgotten, rows, keys, .. } = &self.state;
        progress.snapshot(into);
        counts.snapshot(into);
        let mut scratch = Batch::default();
        for (rows, forgotten) in rows.iter().zip(forgotten) {
            into.put(&(*forgotten, rows.len()));
            for (time, id) in rows.places() {
                let (shape, meta) = rows.stage(id, &mut scratch);
                let slot = rows.slot(id);
                let row = RowRef { shape, values: scratch.staged() };
                into.put_event(EventRef { row, envelope: Envelope { meta, ..Envelope::at(time) } });
                into.put(&(slot.is_alone, slot.key.map(|id| keys.key(id).clone())));
                scratch.unstage();
            }
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        let state = &mut self.state;
        state.progress.restore(from)?;
        state.counts.restore(from)?;
        for side in [LEFT, RIGHT] {
            state.forgotten[side] = from.get()?;
            for _ in 0..from.get::<usize>()? {
                let (event, (is_alone, key)): (Event, (bool, Option<Key>)) = from.get()?;
                let id = key.map(|key| {
                    let hash = state.keys.hash(&key);
                    state.keys.find(&key, hash).unwrap_or_else(|| state.keys.add(key, hash))
                });
                state.keep(side, in_range(event.time), event.view(), id, is_alone);
            }
        }
        Ok(())
    }

    fn late_rows(&mut self) -> Option<&mut LateRows> {
        Some(&mut self.state.late_rows)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        let State { counts, encoding, keys, .. } = &self.state;
        let encodes = |wanted| if *encoding == wanted { counts.stored } else { 0 };
        let metrics_snapshot = [
            ("left_events", counts.events[LEFT]),
            ("right_events", counts.events[RIGHT]),
            ("matches", counts.matches),
            ("unmatched_left", counts.unmatched[LEFT]),
            ("unmatched_right", counts.unmatched[RIGHT]),
            ("late_events", counts.late),
            ("state_cleanups", counts.released),
            ("cpu_friendly_encodes", encodes(Encoding::CpuFriendly)),
            ("compact_encodes", encodes(Encoding::Compact)),
            ("asymmetric_skips", counts.idle_skips),
            ("idle_key_cleanups", counts.freed_keys),
            ("build_side_prunes", counts.pruned),
            ("tracked_keys", keys.len() as u64),
            ("state_bytes", self.state_bytes() as u64),
        ];
        metrics_snapshot.into_iter().for_each(|(name, value)| metric(name, value));
        [LEFT, RIGHT].into_iter().for_each(|side| self.side(side).report(side, metric));
    }
}
