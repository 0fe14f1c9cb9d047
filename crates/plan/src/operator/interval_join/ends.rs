//! The two ends of a join by time: reading a row's time and key, and writing joined rows.
//!
//! Invariant: a joined row is flat, and a result of its own. A side that has no match adds no
//! columns. Its envelope holds the clock, so a later window in processing time works as ever.

use std::sync::Arc;

use brooklet_core::data::{
    Batch, CLOCK_IS_SET_FROM, Column, Envelope, EventRef, Key, Meta, Part, RowError, RowRef, Shape, ShapeMemo, Text,
    Timestamp, Value,
};
use brooklet_expr::{Context, Expr, TimeReader, eval_key};

use super::progress::{NEVER, Timing, in_range, is_known};
use crate::operator::Halt;
use crate::operator::results::OutputLimit;

pub struct TimeColumn {
    pub expr: Expr,
    pub reader: TimeReader,
    /// As the query has it, for errors.
    pub written: String,
    pub max_future: Option<i64>,
    /// The time that an earlier join gave the row, for one that lacks the side which `expr` reads.
    pub inherited: Option<Expr>,
}

pub struct Inlet {
    /// `None` for arrival time.
    pub time: Option<TimeColumn>,
    pub timing: Timing,
    pub keys: Vec<Expr>,
    /// The terms of `ON` that read only this side.
    pub filter: Option<Expr>,
}

impl Inlet {
    /// The row's time, and its key if it can match anything. `highest` is the highest time of its side so far.
    #[inline]
    pub fn read(
        &mut self,
        event: EventRef<'_>,
        highest: Timestamp,
        cx: &Context<'_>,
    ) -> Result<(Timestamp, Option<Key>), RowError> {
        let time = match &mut self.time {
            None => in_range(event.envelope.time),
            Some(column) => match column.read(event, highest, cx)? {
                Some(time) => time,
                None => return column.stand_in(event, cx).map(|time| (time, None)),
            },
        };
        if !self.filter.as_mut().map_or(Ok(true), |filter| filter.test(event, cx))? {
            return Ok((time, None));
        }
        let mut key = Key::new();
        eval_key(&mut self.keys, event, cx, &mut key)?;
        Ok((time, Some(key).filter(|key| !key.iter().any(Value::is_null))))
    }
}

impl TimeColumn {
    #[cold]
    fn fault(&self, what: std::fmt::Arguments<'_>) -> RowError {
        RowError::new(format_args!("the join's time `{}` {what}", self.written))
    }

    fn stand_in(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Result<Timestamp, RowError> {
        let time = self.inherited.as_mut().map(|inherited| inherited.value(event, cx)).transpose()?;
        time.and_then(|time| time.as_i64()).ok_or_else(|| self.fault(format_args!("is missing")))
    }

    #[inline]
    fn read(
        &mut self,
        event: EventRef<'_>,
        highest: Timestamp,
        cx: &Context<'_>,
    ) -> Result<Option<Timestamp>, RowError> {
        let time = match &*self.expr.eval(event, cx)? {
            Value::Null => return Ok(None),
            value => self.reader.event_time(value, event.envelope.time, Some(highest)),
        };
        let time = time.map_err(|error| self.fault(format_args!("cannot be read: {error}")))?;
        let arrival = in_range(event.envelope.time);
        match self.max_future {
            Some(limit) if time > arrival + limit && arrival >= CLOCK_IS_SET_FROM => Err(self.fault(format_args!(
                "({time}) is {} s ahead of the clock; set the sender's clock, or raise the rule's maxFuture",
                (time - arrival) / 1000
            ))),
            _ => Ok(Some(time)),
        }
    }
}

/// What goes with the values of a joined row.
#[derive(Clone, Copy)]
pub struct Joined<'a> {
    /// In the order in which their values were staged.
    pub shapes: (&'a Arc<Shape>, Option<&'a Arc<Shape>>),
    pub meta: Option<&'a Arc<Meta>>,
    pub time: Timestamp,
    pub clock: Timestamp,
}

pub struct Outlet {
    /// The hidden column for the row's event time, if a later step goes by it. Then watermarks go out too.
    stamp: Option<Column>,
    singles: ShapeMemo<Arc<Shape>>,
    pairs: ShapeMemo<ShapeMemo<Arc<Shape>>>,
    mark: Timestamp,
}

impl Outlet {
    pub fn new(stamp: Option<Text>) -> Self {
        let stamp = stamp.map(|name| Column { name, part: Part::HIDDEN });
        Self { stamp, singles: ShapeMemo::default(), pairs: ShapeMemo::default(), mark: NEVER }
    }

    pub fn is_followed(&self) -> bool {
        self.stamp.is_some()
    }

    #[inline]
    fn shape_of(&mut self, (first, second): (&Arc<Shape>, Option<&Arc<Shape>>)) -> &Arc<Shape> {
        let stamp = &self.stamp;
        let make = |_: &Arc<Shape>| {
            let second = second.into_iter().flat_map(|shape| shape.columns());
            Shape::new(first.columns().iter().chain(second).chain(stamp).cloned())
        };
        match second {
            Some(second) => self.pairs.get(first, |_| ShapeMemo::default()).get(second, make),
            None => self.singles.get(first, make),
        }
    }

    /// Completes the staged row, and gives its shape.
    #[inline]
    fn complete(&mut self, joined: Joined<'_>, out: &mut Batch) -> &Arc<Shape> {
        let shape = self.shape_of(joined.shapes);
        if out.staged().len() < shape.len() {
            out.stage(Value::Int(joined.time));
        }
        shape
    }

    /// Whether the staged values meet `condition`. They stay staged.
    #[inline]
    pub fn test(
        &mut self,
        joined: Joined<'_>,
        condition: &mut Expr,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<bool, RowError> {
        let row = RowRef { shape: self.complete(joined, out), values: out.staged() };
        condition.test(EventRef { row, envelope: Envelope { meta: joined.meta, ..Envelope::at(joined.time) } }, cx)
    }

    /// Makes a row of the staged values.
    #[inline]
    pub fn commit(&mut self, joined: Joined<'_>, out: &mut Batch) {
        let shape = self.complete(joined, out);
        out.begin_result();
        out.commit(shape, Envelope { meta: joined.meta, ..Envelope::at(joined.clock) });
    }

    #[inline]
    pub fn commit_alone(&mut self, event: EventRef<'_>, time: Timestamp, clock: Timestamp, out: &mut Batch) {
        out.stage_all(event.row.values);
        self.commit(Joined { shapes: (event.row.shape, None), meta: event.envelope.meta, time, clock }, out);
    }

    #[inline]
    pub fn pass_on(&mut self, mark: Timestamp, out: &mut Batch) {
        if mark > self.mark && is_known(mark) {
            self.mark = mark;
            out.push_watermark(mark);
        }
    }
}

/// A join can make far more rows than it keeps, so what it writes at once is bounded too.
#[inline]
pub fn check_output(out: &Batch, cx: &Context<'_>) -> Result<(), Halt> {
    let limit = OutputLimit::of_result(&cx.env.limits);
    if !limit.is_passed_by(out) {
        return Ok(());
    }
    let OutputLimit { bytes, setting } = limit;
    Err(Halt(format!(
        "the pairs that were found at once hold more than {bytes} bytes; \
         narrow the join's keys or time bound, or raise {setting}"
    )))
}
