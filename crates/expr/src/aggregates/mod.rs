//! The aggregate functions.
//!
//! Invariant: only [`Aggregate::read`] can fail, and it changes nothing. So a bad value is left out
//! of its aggregate and leaves no trace there.

mod accumulator;
mod declarations;
mod modifiers;
mod moving;
mod numeric;
pub(super) mod picking;
pub(super) mod spanning;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::sync::Arc;

pub use accumulator::Accumulator;
use brooklet_core::data::{EventRef, Row, RowError, StateError, StateReader, Timestamp, Value};
pub(super) use declarations::FUNCTIONS;
pub use moving::Moving;
pub use spanning::Spanning;

use self::accumulator::is_number;
use self::numeric::{Percentile, finite};
use super::node::Node;
use super::{Context, Expr, ExprError, Function, TimeReader};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Count,
    Sum,
    Mean,
    Extreme(Ordering),
    Variance {
        of_sample: bool,
    },
    Deviation {
        of_sample: bool,
    },
    Percentile(Percentile),
    Collect,
    Last {
        skips_null: bool,
    },
    First {
        skips_null: bool,
    },
    /// The value at the least or greatest key.
    Best(Ordering),
    Merge,
    Deduplicate {
        all: bool,
    },
    Spanning(Spanning),
}

/// One call of an aggregate function. Its state is in [`Accumulator`]s, one for each group.
#[derive(Clone, Debug)]
pub struct Aggregate {
    name: &'static str,
    kind: Kind,
    argument: Expr,
    /// What goes with each value: the whole row for `deduplicate`, and the key of `arg_min` or `arg_max`.
    row: Option<Box<Expr>>,
    filter: Option<Box<Expr>>,
    is_distinct: bool,
    /// Set for the `min` or `max` of a `DATETIME`. Its accumulators hold pairs of a time and the value
    /// as it came, so that they are ordered by the one and give the other.
    time_reader: Option<Box<TimeReader>>,
}

impl Aggregate {
    pub fn new(function: &'static Function, args: Vec<Expr>) -> Result<Self, ExprError> {
        function.check(&args)?;
        let name = function.name;
        let setting = args.get(1).and_then(Expr::as_constant);
        let refusal = |wanted: &str| ExprError(format!("the second argument of {name} must be {wanted}"));
        let flag = || match setting {
            Some(&Value::Bool(flag)) => Ok(flag),
            _ if args.len() == 1 => Ok(false),
            _ => Err(refusal("TRUE or FALSE")),
        };
        let percentile = |interpolates| match setting.and_then(Value::as_f64) {
            Some(fraction @ 0.0..=1.0) => Ok(Kind::Percentile(Percentile { fraction, interpolates })),
            _ => Err(refusal("a constant from 0 to 1, such as 0.95")),
        };
        let kind = match name {
            "count" => Kind::Count,
            "sum" => Kind::Sum,
            "avg" => Kind::Mean,
            "min" => Kind::Extreme(Ordering::Less),
            "max" => Kind::Extreme(Ordering::Greater),
            "var" | "vars" => Kind::Variance { of_sample: name == "vars" },
            "stddev" | "stddevs" => Kind::Deviation { of_sample: name == "stddevs" },
            "median" => Kind::Percentile(Percentile { fraction: 0.5, interpolates: true }),
            "percentile_cont" => percentile(true)?,
            "percentile_disc" => percentile(false)?,
            "collect" => Kind::Collect,
            "last_value" => Kind::Last { skips_null: flag()? },
            "first_value" => Kind::First { skips_null: flag()? },
            "arg_min" => Kind::Best(Ordering::Less),
            "arg_max" => Kind::Best(Ordering::Greater),
            "merge_agg" => Kind::Merge,
            "deduplicate" => Kind::Deduplicate { all: flag()? },
            _ if let Some(spanning) = Spanning::of(name, args.get(1))? => Kind::Spanning(spanning),
            _ => return Err(ExprError(format!("{name} is not an aggregate"))),
        };
        let mut args = args.into_iter();
        let argument = args.next().ok_or_else(|| ExprError(format!("{name} needs an argument")))?;
        let row = match kind {
            Kind::Deduplicate { .. } => Some(Box::new(Expr::row(None))),
            Kind::Best(_) => args.next().map(Box::new),
            _ => None,
        };
        let (argument, time_reader) = match (kind, argument) {
            (Kind::Extreme(_), Expr(Node::ReadTime(read))) => (read.operand, Some(Box::new(read.reader))),
            (_, argument) => (argument, None),
        };
        Ok(Self { name, kind, argument, row, filter: None, is_distinct: false, time_reader })
    }

    /// An aggregate that keeps its state in the same form as any call of `function`.
    pub fn stand_in(function: &str) -> Option<Self> {
        if function == modifiers::DISTINCT_STATE {
            return Self::stand_in("count")?.of_distinct_values().ok();
        }
        let function = Function::find(function).ok()?;
        // Each takes nothing more than its argument, or a flag, a fraction or a unit. None changes the form of the state.
        [None, Some(Value::Bool(true)), Some(Value::Float(0.5)), Some("ss".into())].into_iter().find_map(|setting| {
            Self::new(function, [Expr::column("")].into_iter().chain(setting.map(Expr::literal)).collect()).ok()
        })
    }

    /// What kind of aggregate it is, if it is one that spans windows.
    pub fn spanning(&self) -> Option<Spanning> {
        if let Kind::Spanning(spanning) = self.kind { Some(spanning) } else { None }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn argument(&self) -> &Expr {
        &self.argument
    }

    /// Whether the result changes if the same rows come in another order.
    pub fn depends_on_order(&self) -> bool {
        self.lists_rows() || matches!(self.kind, Kind::Last { .. } | Kind::First { .. } | Kind::Best(_))
    }

    fn gathers_rows(&self) -> bool {
        self.is_distinct || self.lists_rows()
    }

    fn lists_rows(&self) -> bool {
        matches!(self.kind, Kind::Collect | Kind::Merge | Kind::Deduplicate { .. })
    }

    /// Puts what [`Aggregate::read`] gives into `input`, which an error leaves empty.
    #[inline(always)]
    pub fn read_into(
        &mut self,
        event: &EventRef<'_>,
        cx: &Context<'_>,
        input: &mut Option<Value>,
    ) -> Result<(), RowError> {
        // Most aggregates take a number straight from a column, and it then overwrites that of the row before.
        if self.filter.is_none()
            && self.row.is_none()
            && self.time_reader.is_none()
            && let Some(earlier) = input
            && let Some(value) = self.argument.in_place(event.row)
            && match self.kind {
                Kind::Count => !value.is_null(),
                Kind::Merge => false,
                _ => is_number(value),
            }
        {
            earlier.copy_from(value);
            return Ok(());
        }
        self.evaluate_into(event, cx, input)
    }

    #[inline(never)]
    fn evaluate_into(
        &mut self,
        event: &EventRef<'_>,
        cx: &Context<'_>,
        input: &mut Option<Value>,
    ) -> Result<(), RowError> {
        *input = None;
        *input = self.read(*event, cx)?;
        Ok(())
    }

    /// What the row gives to this aggregate, if anything.
    #[inline]
    pub fn read(&mut self, event: EventRef<'_>, cx: &Context<'_>) -> Result<Option<Value>, RowError> {
        if let Some(filter) = &mut self.filter
            && !filter.test(event, cx)?
        {
            return Ok(None);
        }
        let value = self.argument.value(event, cx)?;
        if let Some(row) = &mut self.row {
            let pair = [value, row.value(event, cx)?];
            let is_skipped = matches!(self.kind, Kind::Best(_)) && pair.iter().any(Value::is_null);
            return Ok((!is_skipped).then(|| Value::Array(Arc::new(pair))));
        }
        if let Some(reader) = self.time_reader.as_ref().filter(|_| !value.is_null()) {
            return with_its_time(value, reader, event.envelope.time).map(Some);
        }
        match (self.kind, &value) {
            (Kind::Collect | Kind::Last { skips_null: false } | Kind::First { skips_null: false }, _)
            | (Kind::Merge, Value::Object(_)) => Ok(Some(value)),
            (Kind::Merge, _) | (_, Value::Null) => Ok(None),
            (Kind::Count | Kind::Last { .. } | Kind::First { .. }, _)
            | (Kind::Extreme(_), Value::Str(_) | Value::Time(_)) => Ok(Some(value)),
            _ if is_number(&value) => Ok(Some(value)),
            (Kind::Spanning(Spanning::Duration), &Value::Bool(holds)) => Ok(Some(Value::Int(holds.into()))),
            (Kind::Extreme(_), Value::Bytes(_)) if let Some(text) = value.as_text() => Ok(Some(text.into())),
            _ => Err(self.refuse(&value)),
        }
    }

    /// Whether what [`Aggregate::read`] gave might clash with an accumulator.
    #[inline]
    pub fn may_clash(&self, value: &Value) -> bool {
        matches!(self.kind, Kind::Extreme(_)) && !is_number(value)
    }

    #[cold]
    pub fn refuse(&self, value: &Value) -> RowError {
        let column = self.argument.as_column().map_or("…", |(_, name)| name);
        RowError::new(format_args!("{}({column}) needs a number, and got {}", self.name, value.describe()))
    }

    #[inline]
    pub fn start(&self) -> Accumulator {
        if self.is_distinct { Accumulator::Values(Box::default()) } else { self.start_plain() }
    }

    #[inline]
    fn start_plain(&self) -> Accumulator {
        match self.kind {
            Kind::Count | Kind::Spanning(_) => Accumulator::Count(0),
            Kind::Sum | Kind::Mean => Accumulator::Sum(Default::default()),
            Kind::Extreme(side) => Accumulator::Extreme(side, Value::Null),
            Kind::Variance { .. } | Kind::Deviation { .. } => Accumulator::Spread(Default::default()),
            Kind::Percentile(_) => Accumulator::Numbers(Vec::new()),
            Kind::Collect => Accumulator::Items { items: Vec::new(), bytes: 0 },
            Kind::Last { .. } => Accumulator::Last(None),
            Kind::First { .. } => Accumulator::First(None),
            Kind::Best(side) => Accumulator::Best(side, Value::Null),
            Kind::Merge => Accumulator::Members(Box::default()),
            Kind::Deduplicate { .. } => Accumulator::Distinct { rows: Box::default(), newest_is_new: false },
        }
    }

    /// Reads what [`Accumulator::snapshot`] wrote.
    pub fn restore(&self, from: &mut StateReader<'_>) -> Result<Accumulator, StateError> {
        let mut accumulator = self.start().restored(from)?;
        // Data folders of format 1 hold the value alone.
        if let (Some(reader), Accumulator::Extreme(_, best)) = (&self.time_reader, &mut accumulator)
            && !matches!(best, Value::Array(_))
        {
            *best = with_its_time(std::mem::take(best), reader, 0).unwrap_or_default();
        }
        Ok(accumulator)
    }

    /// The result. What is left in the accumulator is of no further use.
    pub fn finish(&self, accumulator: &mut Accumulator) -> Value {
        let list = |items: Vec<Value>| if items.is_empty() { Value::Null } else { items.into() };
        match (self.kind, accumulator) {
            (_, Accumulator::Values(values)) => self.finish_distinct(values),
            (_, Accumulator::First(first)) => first.take().into(),
            (_, Accumulator::Best(_, Value::Array(pair))) => pair.first().cloned().into(),
            (_, Accumulator::Count(count)) => Value::Int(*count as i64),
            (Kind::Mean, Accumulator::Sum(sum)) => sum.mean(),
            (_, Accumulator::Sum(sum)) => sum.total(),
            (Kind::Variance { of_sample }, Accumulator::Spread(spread)) => {
                spread.variance(of_sample).map_or(Value::Null, finite)
            }
            (Kind::Deviation { of_sample }, Accumulator::Spread(spread)) => {
                spread.variance(of_sample).map(f64::sqrt).map_or(Value::Null, finite)
            }
            (_, Accumulator::Extreme(_, Value::Array(pair))) => pair.last().cloned().into(),
            (_, Accumulator::Extreme(_, value) | Accumulator::Last(Some(value))) => std::mem::take(value),
            (Kind::Percentile(percentile), Accumulator::Numbers(numbers)) => {
                numbers.sort_unstable_by(f64::total_cmp);
                percentile.of(numbers)
            }
            (_, Accumulator::Items { items, .. }) => list(std::mem::take(items)),
            (_, Accumulator::Members(members)) if !members.map.is_empty() => {
                Row::from_pairs(members.map.drain(..)).into()
            }
            (Kind::Deduplicate { all: true }, Accumulator::Distinct { rows, .. }) => {
                list(rows.map.drain(..).map(|(_, row)| row).collect())
            }
            (_, Accumulator::Distinct { rows, newest_is_new: true }) => rows.map.pop().map(|(_, row)| row).into(),
            _ => Value::Null,
        }
    }
}

fn with_its_time(value: Value, reader: &TimeReader, arrival: Timestamp) -> Result<Value, RowError> {
    let time = reader.read_near(&value, arrival)?;
    Ok(Value::Array(Arc::new([time.into(), value])))
}
