//! What one aggregate remembers of one group from window to window, and what it adds to each window.
//!
//! Invariant: each millisecond and each step of a counter is added to exactly one window, so the windows add up
//! to the total.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Number, Persist, StateError, StateReader, StateWriter, Timestamp, Value};
use brooklet_expr::aggregates::Spanning;

use super::counter::{self, CounterStep, Dropout, Reading};
use crate::operator::aggregate::Bounds;

/// One call of an aggregate that spans windows.
#[derive(Clone, Copy, Debug)]
pub struct Measure {
    /// Its place among all the aggregates of the window.
    pub position: usize,
    pub kind: Spanning,
    pub interpolates: bool,
}

impl Measure {
    fn is_counter(self) -> bool {
        matches!(self.kind, Spanning::Increase { .. })
    }
}

/// What an aggregate has gathered in one window.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    pub bounds: Bounds,
    /// Whether the aggregate had had a reading by the end of the window. Until then it has no result.
    has_begun: bool,
    /// The whole steps of a counter, apart from the floats so that they stay exact.
    integers: i128,
    /// A counter's other steps, or a value times its milliseconds.
    floats: f64,
    /// For how long a value was known.
    millis: i64,
}

impl Total {
    pub fn result(&self, kind: Spanning) -> Value {
        let number = match kind {
            _ if !self.has_begun => return Value::Null,
            Spanning::Increase { .. } => match (i64::try_from(self.integers), u64::try_from(self.integers)) {
                (Ok(whole), _) if self.floats == 0.0 => return Value::Whole(whole),
                (_, Ok(big)) if self.floats == 0.0 => return Value::Big(big),
                _ => self.integers as f64 + self.floats,
            },
            Spanning::Duration => return Value::Whole(self.floats as i64),
            Spanning::TimeWeightedAverage => self.floats / self.millis as f64,
            Spanning::Integral { unit_millis } => self.floats / unit_millis as f64,
        };
        // An average over no time is null, and so is what is too large for JSON.
        number.is_finite().then_some(number).into()
    }
}

/// The state of one aggregate for one group.
#[derive(Debug, Default)]
pub struct Tracker {
    last: Option<Reading>,
    /// The value has been added to the windows up to this time.
    settled: Timestamp,
    /// False once the group has been silent for `maxGap`, until the next reading.
    holds: bool,
    /// Whether the windows have stopped waiting for the next reading, though they would interpolate.
    has_given_up: bool,
    dropout: Option<Dropout>,
    /// One for each of the group's unsent windows, in order.
    totals: VecDeque<Total>,
}

impl Tracker {
    /// A tracker that an edit has added to a group which has these unsent windows.
    pub fn starting_in(windows: impl Iterator<Item = Bounds>) -> Self {
        let mut tracker = Self::default();
        windows.for_each(|bounds| tracker.open(bounds));
        tracker
    }

    pub fn has_reading(&self) -> bool {
        self.last.is_some()
    }

    /// Whether a value is still being counted.
    pub fn holds(&self) -> bool {
        self.holds
    }

    /// The time of the last reading, if the windows after it must wait for the next.
    #[inline]
    pub fn waits_since(&self, measure: Measure) -> Option<Timestamp> {
        let waits = measure.interpolates && !self.has_given_up && (self.holds || measure.is_counter());
        self.last.filter(|_| waits).map(|last| last.time)
    }

    pub fn give_up(&mut self) {
        self.has_given_up = true;
    }

    pub fn open(&mut self, bounds: Bounds) {
        self.totals.push_back(Total { bounds, has_begun: self.has_reading(), integers: 0, floats: 0.0, millis: 0 });
    }

    /// Takes the first unsent window, and gives its result.
    pub fn close(&mut self, measure: Measure) -> Value {
        if let Some(first) = self.totals.front().filter(|_| self.waits_since(measure).is_none()) {
            self.hold_until(first.bounds.end);
        }
        self.totals.pop_front().map_or(Value::Null, |total| total.result(measure.kind))
    }

    /// Takes a reading. The unsent windows must reach as far as its time.
    #[inline]
    pub fn read(&mut self, measure: Measure, new: Reading) {
        let interpolates = self.waits_since(measure).is_some();
        match (self.last, measure.kind) {
            (None, _) => {
                let from_here_on = self.totals.iter_mut().rev().take_while(|total| new.time < total.bounds.end);
                from_here_on.for_each(|total| total.has_begun = true);
            }
            (Some(last), Spanning::Increase { modulus }) => {
                let Some(step) = counter::step(last, new.value, modulus, &mut self.dropout) else { return };
                self.add_step(CounterStep { from: if interpolates { step.from } else { new.time }, ..step }, new.time);
            }
            (Some(last), _) if interpolates => self.slope(last, new),
            (Some(_), _) => self.hold_until(new.time),
        }
        self.last = Some(new);
        self.settled = new.time;
        self.holds = !measure.is_counter();
        self.has_given_up = false;
    }

    /// Calls `add` on each unsent window that overlaps the span, with the start and the end of the overlap.
    #[inline]
    fn each_overlap(&mut self, from: Timestamp, to: Timestamp, mut add: impl FnMut(&mut Total, Timestamp, Timestamp)) {
        for total in self.totals.iter_mut().rev().take_while(|total| from < total.bounds.end) {
            let start = from.max(total.bounds.start);
            let end = to.min(total.bounds.end);
            if start < end {
                add(total, start, end);
            }
        }
    }

    /// Spreads a step evenly over the time that it took, as far as that lies in unsent windows.
    #[inline]
    fn add_step(&mut self, step: CounterStep, to: Timestamp) {
        let from = self.totals.front().map_or(to, |first| step.from.max(first.bounds.start));
        let Some(own) = self.totals.iter_mut().rfind(|total| total.bounds.start <= to) else { return };
        match step.size {
            Number::Integer(size) if own.bounds.start <= from => own.integers = own.integers.saturating_add(size),
            Number::Float(size) if own.bounds.start <= from => own.floats += size,
            size => self.each_overlap(from, to, |total, start, end| {
                total.floats += size.to_f64() * (end - start) as f64 / (to - from) as f64;
            }),
        }
    }

    /// Counts the last value as unchanged up to `time`.
    #[inline]
    fn hold_until(&mut self, time: Timestamp) {
        let Some(last) = self.last.filter(|_| self.holds && self.settled < time) else { return };
        let value = as_float(last.value);
        self.each_overlap(self.settled, time, |total, start, end| {
            total.floats += value * (end - start) as f64;
            total.millis += end - start;
        });
        self.settled = time;
    }

    /// Counts a value that goes from one reading to the next in a straight line.
    fn slope(&mut self, last: Reading, new: Reading) {
        let first_value = as_float(last.value);
        let rise = as_float(new.value) - first_value;
        self.each_overlap(self.settled, new.time, |total, start, end| {
            let middle = ((start - last.time) + (end - last.time)) as f64 / 2.0;
            let mean = first_value + rise * middle / (new.time - last.time) as f64;
            total.floats += mean * (end - start) as f64;
            total.millis += end - start;
        });
    }

    /// Ends the value at `time`. A counter's reading stays.
    pub fn lapse(&mut self, time: Timestamp) {
        self.hold_until(time);
        self.holds = false;
    }

    /// Makes the next reading a first one. Any value must have lapsed.
    pub fn forget(&mut self) {
        self.last = None;
        self.dropout = None;
    }

    /// Takes the last reading to be of `time`, from which the clock starts again.
    pub fn restart_at(&mut self, time: Timestamp) {
        self.last.iter_mut().for_each(|last| last.time = time);
        self.settled = time;
    }

    /// Moves its times with the wall clock. `windows` are the new bounds of the unsent ones.
    pub fn on_clock_step(&mut self, step: ClockStep, windows: impl Iterator<Item = Bounds>) {
        self.last.iter_mut().for_each(|last| step.apply(&mut last.time));
        self.dropout.iter_mut().for_each(|dropout| step.apply(&mut dropout.before.time));
        step.apply(&mut self.settled);
        self.totals.iter_mut().zip(windows).for_each(|(total, bounds)| total.bounds = bounds);
    }

    /// Gives the last unsent window another end.
    pub fn move_end(&mut self, end: Timestamp) {
        self.totals.back_mut().into_iter().for_each(|last| last.bounds.end = end);
    }
}

/// Converting an `i128` is a library call, and nearly every integer fits an `i64`.
#[inline]
fn as_float(number: Number) -> f64 {
    match number {
        Number::Integer(integer) if let Ok(small) = i64::try_from(integer) => small as f64,
        _ => number.to_f64(),
    }
}

impl Persist for Total {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.bounds, self.has_begun));
        into.put(&(self.integers, (self.floats, self.millis)));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (bounds, has_begun) = from.get()?;
        let (integers, (floats, millis)) = from.get()?;
        Ok(Self { bounds, has_begun, integers, floats, millis })
    }
}

impl Persist for Tracker {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.last, self.settled));
        into.put(&(self.holds, self.has_given_up));
        into.put(&self.dropout);
        into.put(&self.totals);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (last, settled) = from.get()?;
        let (holds, has_given_up) = from.get()?;
        Ok(Self { last, settled, holds, has_given_up, dropout: from.get()?, totals: from.get()? })
    }
}
