//! The arithmetic of the numeric aggregates.
//!
//! Invariant: totals only ever grow by adding and merging. Nothing is subtracted, so a huge value
//! that has left a window leaves no rounding error behind.

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Value};

/// The loosest kind of number that a sum has met, which decides the kind of its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Arithmetic {
    #[default]
    Int,
    Whole,
    Float,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    /// Apart from the floats, so that counters stay exact beyond 2^53.
    integers: i128,
    floats: f64,
    count: u64,
    arithmetic: Arithmetic,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, value: &Value) {
        let (integers, floats, arithmetic) = match *value {
            Value::Int(integer) => (integer.into(), 0.0, Arithmetic::Int),
            Value::Whole(integer) => (integer.into(), 0.0, Arithmetic::Whole),
            Value::Big(integer) => (integer.into(), 0.0, Arithmetic::Whole),
            Value::Float(float) => (0, float, Arithmetic::Float),
            _ => return,
        };
        self.merge(&Self { integers, floats, count: 1, arithmetic });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.integers = self.integers.wrapping_add(other.integers);
        self.floats += other.floats;
        self.count += other.count;
        self.arithmetic = self.arithmetic.max(other.arithmetic);
    }

    pub fn total(&self) -> Value {
        match (self.arithmetic, i64::try_from(self.integers), u64::try_from(self.integers)) {
            _ if self.count == 0 => Value::Null,
            (Arithmetic::Int, Ok(total), _) => Value::Int(total),
            (Arithmetic::Whole, Ok(total), _) => Value::Whole(total),
            (Arithmetic::Int | Arithmetic::Whole, _, Ok(total)) => Value::Big(total),
            _ => finite(self.as_float()),
        }
    }

    pub fn mean(&self) -> Value {
        if self.count == 0 {
            return Value::Null;
        }
        finite(self.as_float() / self.count as f64)
    }

    fn as_float(&self) -> f64 {
        // Converting an i128 is a library call.
        i64::try_from(self.integers).map_or_else(|_| self.integers as f64, |integers| integers as f64) + self.floats
    }
}

impl Persist for Sum {
    fn save(&self, into: &mut StateWriter) {
        into.put(&((self.integers, self.floats), (self.count, self.arithmetic as u8)));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let ((integers, floats), (count, arithmetic)) = from.get::<(_, (_, u8))>()?;
        let kinds = [Arithmetic::Int, Arithmetic::Whole, Arithmetic::Float];
        let arithmetic = *kinds.get(usize::from(arithmetic)).ok_or(StateError("a sum is of no known kind"))?;
        Ok(Self { integers, floats, count, arithmetic })
    }
}

/// A mean and the squared distances from it, which stay accurate where a sum of squares would not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    count: u64,
    mean: f64,
    squares: f64,
}

impl Spread {
    #[inline]
    pub fn add(&mut self, number: f64) {
        self.merge(&Self { count: 1, mean: number, squares: 0.0 });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if self.count == 0 {
            *self = *other;
        } else if other.count > 0 {
            let share = other.count as f64 / (self.count + other.count) as f64;
            let distance = other.mean - self.mean;
            self.mean += distance * share;
            self.squares += other.squares + distance * distance * self.count as f64 * share;
            self.count += other.count;
        }
    }

    pub fn variance(&self, of_sample: bool) -> Option<f64> {
        let degrees = self.count.saturating_sub(of_sample.into());
        (degrees > 0).then(|| self.squares / degrees as f64)
    }
}

impl Persist for Spread {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.count, (self.mean, self.squares)));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(|(count, (mean, squares))| Self { count, mean, squares })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Percentile {
    /// From 0 to 1.
    pub fraction: f64,
    pub interpolates: bool,
}

impl Percentile {
    pub fn of(self, sorted: &[f64]) -> Value {
        let Some(last) = sorted.len().checked_sub(1) else { return Value::Null };
        if self.interpolates {
            let rank = self.fraction * last as f64;
            let below = sorted[rank as usize];
            let above = sorted[rank.ceil() as usize];
            return finite(below + (above - below) * rank.fract());
        }
        // 0.07 × 100 is a little over 7 in floats, and must not round up to rank 8.
        let rank = (self.fraction * sorted.len() as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil() as usize;
        finite(sorted[rank.saturating_sub(1)])
    }
}

/// JSON has no infinity, so a result too large for a float is null.
pub fn finite(number: f64) -> Value {
    number.is_finite().then_some(number).into()
}
