//! The clauses for time series as they were written: calendar windows, and `EMIT`.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::{Expr, Span};

/// Where the windows of a `CALENDARWINDOW` start, on the local clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Calendar {
    Hour,
    Day,
    /// From Monday on.
    Week,
    Month,
    Year,
    /// Seconds since midnight: at least one, in order, and each once.
    TimesOfDay(Arc<[u32]>),
    /// One window that ends with the rows. SQL has no word for it: a query over a whole recording is given it.
    Recording,
}

impl Calendar {
    pub(crate) const UNITS: [(&'static str, Self); 5] =
        [("hour", Self::Hour), ("day", Self::Day), ("week", Self::Week), ("month", Self::Month), ("year", Self::Year)];

    pub(crate) fn of_unit(text: &str) -> Option<Self> {
        Self::UNITS.into_iter().find(|(name, _)| text.eq_ignore_ascii_case(name)).map(|(_, unit)| unit)
    }

    /// The seconds since midnight of `6:00`, `06:00` or `06:00:30`.
    pub(crate) fn time_of_day(text: &str) -> Option<u32> {
        let number = |digits: &str, fewest_digits: usize, below: u32| {
            let is_plain = (fewest_digits..=2).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit());
            digits.parse().ok().filter(|&number| is_plain && number < below)
        };
        let mut parts = text.splitn(3, ':');
        let hour = number(parts.next()?, 1, 24)?;
        let minute = number(parts.next()?, 2, 60)?;
        let second = parts.next().map_or(Some(0), |digits| number(digits, 2, 60))?;
        Some(hour * 3600 + minute * 60 + second)
    }
}

impl Display for Calendar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self::TimesOfDay(times) = self else {
            let unit = Self::UNITS.into_iter().find(|(_, unit)| unit == self);
            return f.write_str(unit.map_or("recording", |(name, _)| name));
        };
        let text = |&time: &u32| format!("{:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60);
        f.write_str(&times.iter().map(text).collect::<Vec<_>>().join(" "))
    }
}

/// The `EMIT` clause. `E` is the form of its expressions: as written, or as the planner resolved them.
#[derive(Clone, Debug, PartialEq)]
pub struct Emit<E = Expr> {
    pub keys: Vec<E>,
    /// Empty without `ON CHANGE`, and then every row differs from the last.
    pub watched: Vec<Watched<E>>,
    /// The milliseconds of `AT LEAST EVERY`.
    pub at_least: Option<i64>,
    /// The milliseconds of `AT MOST EVERY`.
    pub at_most: Option<i64>,
    pub span: Span,
}

/// One item of `ON CHANGE OF`.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched<E = Expr> {
    pub value: E,
    /// The dead band: a change by this much or less is none.
    pub amount: Option<E>,
}

impl<E> Emit<E> {
    pub fn expressions(&self) -> impl Iterator<Item = &E> {
        let watched = self.watched.iter().flat_map(|watched| [&watched.value].into_iter().chain(&watched.amount));
        self.keys.iter().chain(watched)
    }

    pub fn try_map<'a, T, X>(&'a self, mut map: impl FnMut(&'a E) -> Result<T, X>) -> Result<Emit<T>, X> {
        let keys = self.keys.iter().map(&mut map).collect::<Result<_, _>>()?;
        let mut watched = Vec::new();
        for Watched { value, amount } in &self.watched {
            watched.push(Watched { value: map(value)?, amount: amount.as_ref().map(&mut map).transpose()? });
        }
        Ok(Emit { keys, watched, at_least: self.at_least, at_most: self.at_most, span: self.span.clone() })
    }
}

impl Display for Emit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("EMIT")?;
        for (position, key) in self.keys.iter().enumerate() {
            write!(f, "{} {key}", if position == 0 { " BY" } else { "," })?;
        }
        for (position, Watched { value, amount }) in self.watched.iter().enumerate() {
            write!(f, "{} {value}", if position == 0 { " ON CHANGE OF" } else { "," })?;
            amount.iter().try_for_each(|amount| write!(f, " > {amount}"))?;
        }
        self.at_least.iter().try_for_each(|millis| write!(f, " AT LEAST EVERY {millis}ms"))?;
        self.at_most.iter().try_for_each(|millis| write!(f, " AT MOST EVERY {millis}ms"))
    }
}
