//! Conditions on time in a query over history: how they are lowered, and what they say about the rows to read.

use brooklet_core::data::{DateTime, Envelope, EventRef, Row, Shape, Text, Timestamp, Value};
use brooklet_expr::{Expr, Function, TimeReader};
use brooklet_sql::{BinaryOp, JoinKind};

use crate::logical::{self, LogicalPlan, Node, Operator, Phase};
use crate::lower::Lowering;
use crate::{Relation, TimestampPath};

/// The functions that read the clock.
const CLOCKS: [&str; 4] = ["now", "tstamp", "cur_date", "cur_time"];

/// A term of `WHERE` that sets one limit.
#[derive(Clone)]
pub struct Comparison {
    pub subject: Subject,
    pub direction: Direction,
    pub constant: Value,
}

/// What a [`Comparison`] limits.
#[derive(Clone)]
pub enum Subject {
    Arrival,
    EventTime,
    Column(Text),
}

/// How the subject must stand to the constant. `>` counts as `>=`, which admits more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    AtLeast,
    AtMost,
    Below,
}

impl Comparison {
    /// The same term about the stream that `relation` is made of, if it is an inner query that copies the column.
    pub fn through(&self, relation: &Relation) -> Option<Self> {
        let subject = match &self.subject {
            Subject::Column(column) => Subject::Column(relation.first_original(column.clone())?),
            time => time.clone(),
        };
        Some(Self { subject, ..self.clone() })
    }
}

impl Lowering<'_> {
    /// A reading of the clock in a whole query, which is the moment at which that was asked.
    pub fn frozen_clock(&self, function: &Function, call: &Expr) -> Option<Expr> {
        let asked_at = self.asked_at.filter(|_| CLOCKS.contains(&function.name))?;
        // As a datetime, so that an interval can be taken from it.
        let value = match function.name {
            "now" => Value::Time(DateTime::from_millis(asked_at, &self.environment.zone)?),
            _ => self.evaluate(call, asked_at)?,
        };
        Some(Expr::literal(value))
    }

    /// In a whole query, has a time of the rows compared as a time with text such as `'2026-03-14 14:30'`.
    pub fn compare_recorded_times(&self, expr: &logical::Expr<'_>, operands: &mut [Expr]) {
        if self.asked_at.is_none() || limits_of(expr).is_empty() {
            return;
        }
        let mut readers = expr.operands.iter().enumerate().filter_map(|(at, it)| Some((at, self.recorded_time(it)?)));
        let Some((position, reader)) = readers.next() else { return };
        let is_time = |operand: &Expr| match self.constant(operand) {
            Some(Value::Time(_)) => true,
            Some(text @ Value::Str(_)) => reader.read(&text).is_ok(),
            _ => false,
        };
        if !operands.iter().any(is_time) {
            return;
        }
        for (at, operand) in operands.iter_mut().enumerate() {
            if at == position {
                *operand = operand.clone().read_as_time(reader.clone());
            } else if let Some(constant) = self.constant(operand) {
                *operand = Expr::literal(constant).read_text_as_time(reader.clone());
            }
        }
    }

    /// How to read `expr`, if it is `event_time()`, a window's bound or a stream's `TIMESTAMP`.
    fn recorded_time(&self, expr: &logical::Expr<'_>) -> Option<TimeReader> {
        let zone = &self.environment.zone;
        match &expr.behind_aliases(self.aliases).node {
            Node::Scalar(function) if function.name == "event_time" => {
                Some(TimeReader::in_zone(zone).counting_millis())
            }
            Node::WindowValue(_) => Some(TimeReader::in_zone(zone).counting_millis()),
            Node::Column { holders, name } => {
                let mut relation = &self.scope.sources[holders.single()?].relation;
                let mut column = name.clone();
                while let Some(derived) = &relation.derived {
                    (relation, column) = derived.original_of(&column)?;
                }
                let is_timestamp = TimestampPath::of(relation)?.plain_column() == Some(&column);
                relation.time_reader(zone).ok().filter(|_| is_timestamp)
            }
            _ => None,
        }
    }

    /// The terms of `WHERE` that limit the rows of a source, each with that source's position.
    pub fn comparisons(&mut self, plan: &LogicalPlan<'_>, is_event_time: bool) -> Vec<(usize, Comparison)> {
        let mut found = Vec::new();
        // An aggregate in `WHERE` covers the rows that the other terms drop.
        if self.asked_at.is_none() || plan.condition.iter().any(|term| term.facts.aggregates) {
            return found;
        }
        for term in plan.condition.iter().filter(|term| term.facts.phase < Phase::Joined) {
            for (at_subject, direction, at_constant) in limits_of(term) {
                let Some((source, subject)) = self.subject(&term.operands[at_subject], is_event_time) else { continue };
                // Without some of its rows, such a join would take an older one.
                let is_asof = |join: &logical::Join<'_>| matches!(join.kind, JoinKind::Asof | JoinKind::LeftAsof);
                if plan.joins.iter().any(|join| join.source == source && is_asof(join)) {
                    continue;
                }
                let Some(constant) = self.constant_in(term, at_subject, at_constant) else { continue };
                found.push((source, Comparison { subject, direction, constant }));
            }
        }
        found
    }

    fn subject(&self, expr: &logical::Expr<'_>, is_event_time: bool) -> Option<(usize, Subject)> {
        match &expr.behind_aliases(self.aliases).node {
            Node::Scalar(function) if function.name == "event_time" && self.scope.streams().len() == 1 => {
                Some((self.scope.driver, if is_event_time { Subject::EventTime } else { Subject::Arrival }))
            }
            Node::Column { holders, name } => Some((holders.single()?, Subject::Column(name.clone()))),
            _ => None,
        }
    }

    /// The operand at `at_constant` as the comparison will have it, if it is the same for every row.
    fn constant_in(&mut self, term: &logical::Expr<'_>, at_subject: usize, at_constant: usize) -> Option<Value> {
        let is_fixed = |at: usize| at == at_subject || !term.operands[at].facts.reads_row;
        if !(0..term.operands.len()).all(is_fixed) {
            return None;
        }
        let operands = self.lower_all(&term.operands).ok()?;
        let mut operands = self.read_times(term, operands);
        self.compare_recorded_times(term, &mut operands);
        self.constant(&operands[at_constant])
    }

    fn constant(&self, expr: &Expr) -> Option<Value> {
        self.evaluate(expr, self.asked_at.filter(|_| expr.is_deterministic())?)
    }

    /// `None` for an expression that reads its row, or fails.
    fn evaluate(&self, expr: &Expr, now: Timestamp) -> Option<Value> {
        if expr.reads() != Default::default() {
            return None;
        }
        let nothing = Row::new(Shape::new([]), []);
        let event = EventRef { row: nothing.view(), envelope: Envelope::at(now) };
        expr.clone().value(event, &self.environment.at(now)).ok()
    }
}

/// Each way in which the comparison limits one operand by another: their positions, with the direction between.
fn limits_of(term: &logical::Expr<'_>) -> Vec<(usize, Direction, usize)> {
    use Direction::{AtLeast, AtMost, Below};
    match term.node {
        Node::Operator(Operator::Binary(BinaryOp::Less)) => vec![(0, Below, 1), (1, AtLeast, 0)],
        Node::Operator(Operator::Binary(BinaryOp::LessOrEqual)) => vec![(0, AtMost, 1), (1, AtLeast, 0)],
        Node::Operator(Operator::Binary(BinaryOp::Greater)) => vec![(0, AtLeast, 1), (1, Below, 0)],
        Node::Operator(Operator::Binary(BinaryOp::GreaterOrEqual)) => vec![(0, AtLeast, 1), (1, AtMost, 0)],
        Node::Operator(Operator::Binary(BinaryOp::Equal)) => {
            vec![(0, AtLeast, 1), (0, AtMost, 1), (1, AtLeast, 0), (1, AtMost, 0)]
        }
        Node::Operator(Operator::Between { negated: false }) => vec![(0, AtLeast, 1), (0, AtMost, 2)],
        _ => Vec::new(),
    }
}
