//! The steps of a counter that may roll over, be reset, jitter or drop out.

use brooklet_core::data::{Number, Persist, StateError, StateReader, StateWriter, Timestamp};

/// A value, and the time at which it was read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub time: Timestamp,
    pub value: Number,
}

/// How far a counter has moved on since `from`.
pub struct CounterStep {
    pub size: Number,
    pub from: Timestamp,
}

/// While a counter reads 0: what is needed in case that proves to be a glitch.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// The last reading before the 0.
    pub before: Reading,
    /// The step that the 0 was given, where it looked like a rollover.
    counted: Number,
}

const ZERO: Number = Number::Integer(0);

/// The step from `last` to `new`, or `None` for jitter. Keeps `dropout` up to date.
#[inline]
pub fn step(last: Reading, new: Number, modulus: Option<Number>, dropout: &mut Option<Dropout>) -> Option<CounterStep> {
    if let Some(Dropout { before, counted }) = dropout.take_if(|_| new.compare(ZERO).is_ne())
        && new.compare(before.value).is_ge()
    {
        return Some(CounterStep { size: minus(minus(new, before.value), counted), from: before.time });
    }
    if new.compare(last.value).is_ge() {
        return Some(CounterStep { size: minus(new, last.value), from: last.time });
    }
    let fall = minus(last.value, new);
    let rollover = modulus.map(|modulus| (minus(modulus, fall), modulus));
    let size = match rollover {
        Some((size, modulus)) if size.compare(ZERO).is_ge() && is_under_a_tenth(size, modulus) => size,
        _ if is_under_a_tenth(fall, last.value) => return None,
        _ => new,
    };
    if new.compare(ZERO).is_eq() {
        *dropout = Some(Dropout { before: last, counted: size });
    }
    Some(CounterStep { size, from: last.time })
}

/// Whole numbers stay exact beyond 2^53.
#[inline]
fn minus(left: Number, right: Number) -> Number {
    match (left, right) {
        (Number::Integer(left), Number::Integer(right)) => Number::Integer(left.saturating_sub(right)),
        _ => Number::Float(left.to_f64() - right.to_f64()),
    }
}

fn is_under_a_tenth(part: Number, whole: Number) -> bool {
    let tenfold = match part {
        Number::Integer(part) => Number::Integer(part.saturating_mul(10)),
        Number::Float(part) => Number::Float(part * 10.0),
    };
    tenfold.compare(whole).is_lt()
}

fn save_number(number: Number, into: &mut StateWriter) {
    match number {
        Number::Integer(integer) => into.put(&(true, integer)),
        Number::Float(float) => into.put(&(false, float)),
    }
}

fn load_number(from: &mut StateReader<'_>) -> Result<Number, StateError> {
    let is_integer: bool = from.get()?;
    if is_integer { from.get().map(Number::Integer) } else { from.get().map(Number::Float) }
}

impl Persist for Reading {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.time);
        save_number(self.value, into);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { time: from.get()?, value: load_number(from)? })
    }
}

impl Persist for Dropout {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.before);
        save_number(self.counted, into);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { before: from.get()?, counted: load_number(from)? })
    }
}
