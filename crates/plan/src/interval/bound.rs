//! Finds the terms of `ON` that bound the difference between a left and a right time.
//!
//! Invariant: a term is taken only if the bounds say exactly what it says, for times in whole
//! milliseconds. Any other stays a condition on the pair.

use std::time::Duration;

use brooklet_core::data::{DataType, Part, Text};
use brooklet_expr::Expr;
use brooklet_sql::{self as sql, BinaryOp, ExprKind as K};

use crate::joins::parts_of;
use crate::logical::{self, Node, Operator, WITHIN_FUNCTION};
use crate::lower::Lowering;
use crate::scope::Scope;
use crate::{PlanError, TimestampPath};

/// What gives a side's rows their times.
#[derive(Clone)]
pub enum Time {
    Arrival,
    /// The time that the join before gave its rows.
    Inherited,
    Read {
        part: Part,
        expr: Expr,
        written: String,
    },
}

/// The hidden column that takes the event time of an inner query's rows.
fn time_of_query(part: Part) -> Text {
    compact_str::format_compact!("time of query {}", part.0)
}

impl Time {
    /// Its hidden column, if it is the event time that an inner query has given its rows.
    pub fn column_of_query(&self) -> Option<Text> {
        let Self::Read { part, expr, .. } = self else { return None };
        Some(time_of_query(*part)).filter(|name| expr.as_column() == Some((Some(Part::HIDDEN), name.as_str())))
    }

    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Read { expr, .. } => expr.as_column().map(|(_, name)| name),
            _ => None,
        }
    }

    /// Whether it is its stream's `TIMESTAMP`.
    pub fn is_timestamp(&self, scope: &Scope) -> bool {
        let Self::Read { part, written, .. } = self else { return false };
        let source = &scope.sources[usize::from(part.0)];
        let unqualified = written.strip_prefix(&format!("{}.", source.label.text)).unwrap_or(written);
        TimestampPath::of(&source.relation).is_some_and(|path| path.is_named_by(self.column().unwrap_or(unqualified)))
    }

    /// Its stream's `TIMESTAMP_UNIT`, if it is a column that this option is for.
    pub fn declared_unit(&self, scope: &Scope) -> Option<Duration> {
        let Self::Read { part, .. } = self else { return None };
        let relation = &scope.sources[usize::from(part.0)].relation;
        let field = self.column().and_then(|column| relation.schema.field(column));
        let is_datetime = field.is_some_and(|field| field.data_type == DataType::DateTime);
        relation.options.timestamp_unit.filter(|_| is_datetime || self.is_timestamp(scope))
    }
}

impl PartialEq for Time {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Read { part, written, .. }, Self::Read { part: other_part, written: other_written, .. }) => {
                part == other_part
                    && (written == other_written || (self.column().is_some() && self.column() == other.column()))
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// What some terms say of the right time less the left.
#[derive(Clone)]
pub struct Bound {
    pub times: [Time; 2],
    pub lower: Option<i128>,
    pub upper: Option<i128>,
    /// Whether it is written with a span of time, and so cannot be about anything but time.
    pub is_explicit: bool,
    /// The positions of its terms.
    pub terms: Vec<usize>,
}

impl Bound {
    fn between(times: [Time; 2], lower: Option<i128>, upper: Option<i128>) -> Self {
        Self { times, lower, upper, is_explicit: false, terms: Vec::new() }
    }

    /// `None` if the two are about different times.
    pub fn and(&self, other: &Self) -> Option<Self> {
        (self.times == other.times).then(|| Self {
            times: self.times.clone(),
            lower: self.lower.max(other.lower),
            upper: self.upper.into_iter().chain(other.upper).min(),
            is_explicit: self.is_explicit || other.is_explicit,
            terms: [&self.terms[..], &other.terms].concat(),
        })
    }
}

pub fn names_a_span(expr: &sql::Expr) -> bool {
    matches!(expr.kind, K::Interval(_)) || expr.children().into_iter().any(names_a_span)
}

/// Operands that are added up, with their signs, and a constant.
#[derive(Default)]
struct Sum<'a> {
    operands: Vec<(i128, &'a logical::Expr<'a>)>,
    constant: i128,
}

pub struct Finder<'a, 'l> {
    pub lowering: &'a mut Lowering<'l>,
    pub earlier: &'a [Part],
    pub joined: Part,
}

impl<'l> Finder<'_, 'l> {
    pub fn bound_in(&mut self, term: &logical::Expr<'_>) -> Result<Option<Bound>, PlanError> {
        let bound = match (&term.node, &term.operands[..]) {
            (Node::Operator(Operator::Binary(operator)), [left, right]) => match operator {
                BinaryOp::Less => self.at_most(left, right, 1)?,
                BinaryOp::LessOrEqual => self.at_most(left, right, 0)?,
                BinaryOp::Greater => self.at_most(right, left, 1)?,
                BinaryOp::GreaterOrEqual => self.at_most(right, left, 0)?,
                _ => None,
            },
            (Node::Operator(Operator::Between { negated: false }), [operand, low, high]) => {
                let ends = self.at_most(low, operand, 0)?.zip(self.at_most(operand, high, 0)?);
                ends.and_then(|(low, high)| low.and(&high))
            }
            (Node::Within, [span]) => Some(self.within(span.syntax, None)?),
            (Node::Within, [span, first, second]) => Some(self.within(span.syntax, Some([first, second]))?),
            (Node::Within, _) => {
                let message = format!("{WITHIN_FUNCTION}() takes a span of time, then two times or none");
                return Err(PlanError::at(term.span(), message));
            }
            _ => None,
        };
        Ok(bound.map(|bound| Bound { is_explicit: names_a_span(term.syntax), ..bound }))
    }

    /// The symmetric bound, on `times` or else on each side's own.
    pub fn within(&mut self, span: &sql::Expr, times: Option<[&logical::Expr<'_>; 2]>) -> Result<Bound, PlanError> {
        let K::Interval(millis @ 0..) = span.kind else {
            return Err(PlanError::at(&span.span, "this span of time cannot be negative"));
        };
        let times = match times {
            None => self.own_times(),
            Some([first, second]) => self.sides_of(first, second)?.map(|(times, _)| times).ok_or_else(|| {
                PlanError::at(first.span(), "one time must be of each side; qualify them, as in `a.ts, b.ts`")
            })?,
        };
        Ok(Bound { is_explicit: true, ..Bound::between(times, Some((-millis).into()), Some(millis.into())) })
    }

    /// Each stream's `TIMESTAMP`, or else its arrival time.
    pub fn own_times(&mut self) -> [Time; 2] {
        let left = if let [only] = *self.earlier { self.own_time(only) } else { Time::Inherited };
        [left, self.own_time(self.joined)]
    }

    fn own_time(&mut self, part: Part) -> Time {
        let source = &mut self.lowering.scope.sources[usize::from(part.0)];
        if source.relation.is_in_event_time() {
            let written = format!("the time of {}", source.label.text);
            return Time::Read { part, written, expr: Expr::hidden(time_of_query(part)) };
        }
        let Some(path) = TimestampPath::of(&source.relation) else { return Time::Arrival };
        path.mark_used(source);
        Time::Read { part, written: format!("{}.{}", source.label.text, path.written()), expr: path.expr(part) }
    }

    /// What `smaller + margin <= larger` says.
    fn at_most(
        &mut self,
        smaller: &logical::Expr<'_>,
        larger: &logical::Expr<'_>,
        margin: i128,
    ) -> Result<Option<Bound>, PlanError> {
        let mut sum = Sum { constant: margin, ..Sum::default() };
        self.add_to(&mut sum, 1, smaller)?;
        self.add_to(&mut sum, -1, larger)?;
        match sum.operands[..] {
            [(1, call)] if matches!(call.node, Node::Scalar(it) if it.name == "abs") && call.operands.len() == 1 => {
                let mut forward = Sum::default();
                let mut backward = Sum::default();
                forward.constant = sum.constant;
                backward.constant = sum.constant;
                self.add_to(&mut forward, 1, &call.operands[0])?;
                self.add_to(&mut backward, -1, &call.operands[0])?;
                let ends = self.not_positive(&forward)?.zip(self.not_positive(&backward)?);
                Ok(ends.and_then(|(forward, backward)| forward.and(&backward)))
            }
            _ => self.not_positive(&sum),
        }
    }

    fn not_positive(&mut self, sum: &Sum<'_>) -> Result<Option<Bound>, PlanError> {
        let ([(1, added), (-1, taken)] | [(-1, taken), (1, added)]) = sum.operands[..] else { return Ok(None) };
        Ok(self.sides_of(added, taken)?.map(|(times, left_is_added)| match left_is_added {
            true => Bound::between(times, Some(sum.constant), None),
            false => Bound::between(times, None, Some(-sum.constant)),
        }))
    }

    fn add_to<'e>(&mut self, sum: &mut Sum<'e>, sign: i128, expr: &'e logical::Expr<'e>) -> Result<(), PlanError>
    where
        'l: 'e,
    {
        // An alias that is copied to its uses is small, so it can be searched as if it were written out.
        let expr = match expr.node {
            Node::Alias(id) if !self.lowering.aliases[id].is_computed_once => {
                expr.behind_aliases(self.lowering.aliases)
            }
            _ => expr,
        };
        match (&expr.node, &expr.operands[..]) {
            (Node::Operator(Operator::Negate), [operand]) => self.add_to(sum, -sign, operand)?,
            (Node::Operator(Operator::Binary(operator @ (BinaryOp::Add | BinaryOp::Subtract))), [left, right]) => {
                self.add_to(sum, sign, left)?;
                self.add_to(sum, if *operator == BinaryOp::Add { sign } else { -sign }, right)?;
            }
            _ => match self.lowering.lower(expr)?.as_constant().and_then(|it| it.as_i64()) {
                Some(constant) => sum.constant += sign * i128::from(constant),
                None => sum.operands.push((sign, expr)),
            },
        }
        Ok(())
    }

    /// The two as the left and the right time, and whether they were in that order.
    fn sides_of(
        &mut self,
        first: &logical::Expr<'_>,
        second: &logical::Expr<'_>,
    ) -> Result<Option<([Time; 2], bool)>, PlanError> {
        let Some(((a, first), (b, second))) = self.time_of(first)?.zip(self.time_of(second)?) else { return Ok(None) };
        Ok(match () {
            () if self.earlier.contains(&a) && b == self.joined => Some(([first, second], true)),
            () if self.earlier.contains(&b) && a == self.joined => Some(([second, first], false)),
            () => None,
        })
    }

    /// `None` unless it is a function of one source's columns.
    fn time_of(&mut self, time: &logical::Expr<'_>) -> Result<Option<(Part, Time)>, PlanError> {
        let expr = self.lowering.lower(time)?;
        let mut parts = parts_of(&expr, self.lowering);
        parts.dedup();
        Ok(match parts[..] {
            [Some(part)] if expr.is_deterministic() => {
                Some((part, Time::Read { part, expr, written: time.syntax.to_string() }))
            }
            _ => None,
        })
    }
}
