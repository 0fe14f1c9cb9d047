//! Putting expressions together. What can be worked out without a row is worked out here.
//!
//! Invariant: folding never changes a result. A constant operation that fails is left in place,
//! and fails on the rows that reach it.

use std::sync::Arc;

use brooklet_core::data::{Part, Text, Value};

use super::access::{ColumnRef, WholeRow};
use super::arithmetic::{Arithmetic, negate};
use super::compare::Comparison;
use super::node::{Among, Case, Condition, Expr, Like, Membership, Node, Operation, Slice};
use super::recent::Recent;

/// Up to this many constants, comparing each is faster than hashing.
const MAX_SCANNED_LIST_LENGTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
}

impl Expr {
    pub fn literal(value: Value) -> Self {
        Self(Node::Literal(value))
    }

    /// The column of whichever source has it first. A missing column is null.
    pub fn column(name: impl Into<Text>) -> Self {
        Self(Node::Column(ColumnRef::new(None, name.into())))
    }

    pub fn column_of(part: Part, name: impl Into<Text>) -> Self {
        Self(Node::Column(ColumnRef::new(Some(part), name.into())))
    }

    pub fn hidden(name: impl Into<Text>) -> Self {
        Self::column_of(Part::HIDDEN, name)
    }

    /// `*` as an argument: the row, or one source's part of it, as an object.
    pub fn row(part: Option<Part>) -> Self {
        Self(Node::Row(WholeRow::new(part)))
    }

    /// One key of the event's metadata, or all of it as an object.
    pub fn meta(key: Option<&str>) -> Self {
        Self(Node::Meta(key.map(Text::from)))
    }

    /// Fails every row that reaches it, with the text of `reason`.
    pub fn failure(reason: Self) -> Self {
        Self(Node::Failure(Box::new(reason)))
    }

    /// The expression as an alias stands for it: a literal there is not held to a parameter's type.
    pub fn behind_alias(self) -> Self {
        match self.0 {
            Node::Literal(value) => Self(Node::Folded(value)),
            _ => self,
        }
    }

    /// The first of `operands` that is not null.
    pub fn coalesce(operands: Vec<Self>) -> Self {
        Self(Node::Coalesce(operands))
    }

    pub fn member(self, name: impl Into<Text>) -> Self {
        Self(Node::Member(Box::new(self), ColumnRef::new(None, name.into())))
    }

    pub fn index(self, index: Self) -> Self {
        Self(Node::Index(Box::new([self, index.used_as_number()])))
    }

    pub fn slice(self, from: Option<Self>, to: Option<Self>) -> Self {
        Self(Node::Slice(Box::new(Slice { array: self, from, to })))
    }

    pub fn binary(operator: BinaryOp, left: Self, right: Self) -> Self {
        match operator {
            BinaryOp::Add => left.calculate(Arithmetic::Add, right),
            BinaryOp::Subtract => left.calculate(Arithmetic::Subtract, right),
            BinaryOp::Multiply => left.calculate(Arithmetic::Multiply, right),
            BinaryOp::Divide => left.calculate(Arithmetic::Divide, right),
            BinaryOp::Remainder => left.calculate(Arithmetic::Remainder, right),
            BinaryOp::BitAnd => left.calculate(Arithmetic::BitAnd, right),
            BinaryOp::BitOr => left.calculate(Arithmetic::BitOr, right),
            BinaryOp::BitXor => left.calculate(Arithmetic::BitXor, right),
            BinaryOp::ShiftLeft => left.calculate(Arithmetic::ShiftLeft, right),
            BinaryOp::ShiftRight => left.calculate(Arithmetic::ShiftRight, right),
            BinaryOp::Equal => left.compare(Comparison::Equal, right),
            BinaryOp::NotEqual => left.compare(Comparison::NotEqual, right),
            BinaryOp::Less => left.compare(Comparison::Less, right),
            BinaryOp::LessOrEqual => left.compare(Comparison::LessOrEqual, right),
            BinaryOp::Greater => left.compare(Comparison::Greater, right),
            BinaryOp::GreaterOrEqual => left.compare(Comparison::GreaterOrEqual, right),
            BinaryOp::And => match left.0 {
                Node::Condition(Condition::All(terms)) => Condition::All(appended(terms, right)).into(),
                _ => Condition::All(vec![left, right]).into(),
            },
            BinaryOp::Or => match left.0 {
                Node::Condition(Condition::Any(terms)) => Condition::Any(appended(terms, right)).into(),
                _ => Condition::Any(vec![left, right]).into(),
            },
        }
    }

    /// `-x`.
    pub fn negated(self) -> Self {
        match (&self.0, self.as_constant().map(negate)) {
            (Node::Literal(_), Some(Ok(value))) => Self::literal(value),
            (_, Some(Ok(value))) => Self(Node::Folded(value)),
            _ => Self(Node::Negate(Box::new(self.used_as_number()))),
        }
    }

    /// `NOT x`, which is null where `x` is.
    pub fn inverted(self) -> Self {
        Condition::Not(Box::new(self)).into()
    }

    /// `x IS [NOT] NULL`.
    pub fn null_test(self, negated: bool) -> Self {
        Condition::IsNull { operand: Box::new(self), negated }.into()
    }

    pub fn between(self, low: Self, high: Self, negated: bool) -> Self {
        Condition::Between { operands: Box::new([self, low, high].map(Self::used_as_number)), negated }.into()
    }

    pub fn in_list(self, list: Vec<Self>, negated: bool) -> Self {
        let among = hashed(&list).unwrap_or(Among::List(list));
        Condition::In(Box::new(Membership { sought: self.used_as_number(), among, negated })).into()
    }

    pub fn in_array(self, array: Self, negated: bool) -> Self {
        Condition::In(Box::new(Membership { sought: self.used_as_number(), among: Among::Array(array), negated }))
            .into()
    }

    pub fn like(self, pattern: Self, negated: bool) -> Self {
        Condition::Like(Box::new(Like { text: self, pattern, compiled: Recent::default(), negated })).into()
    }

    pub fn case(subject: Option<Self>, arms: Vec<(Self, Self)>, otherwise: Option<Self>) -> Self {
        if subject.is_none()
            && let Some((column, arms)) = as_choice_by_value(&arms)
        {
            return Self::case(Some(column), arms, otherwise);
        }
        Self(Node::Case(Box::new(Case { subject: subject.map(Self::used_as_number), arms, otherwise })))
    }

    fn calculate(self, operator: Arithmetic, right: Self) -> Self {
        if let (Some(left), Some(right)) = (self.as_constant(), right.as_constant())
            && !left.is_null()
            && !right.is_null()
            && let Ok(value) = operator.apply(left, right)
        {
            return Self(Node::Folded(value));
        }
        let operands = [self, right].map(Self::used_as_number);
        Self(Node::Arithmetic(Box::new(Operation { operator, operands, null_is_false: operator.is_bitwise() })))
    }

    fn compare(self, comparison: Comparison, right: Self) -> Self {
        match (self.0, right.0) {
            (Node::Column(column), Node::Literal(constant) | Node::Folded(constant)) => {
                Condition::Threshold(Box::new((column, comparison, constant))).into()
            }
            (left, right @ Node::Literal(Value::Bool(_))) => {
                Condition::Compare(comparison, Box::new([Self(left), Self(right)])).into()
            }
            (left, right) => {
                Condition::Compare(comparison, Box::new([Self(left), Self(right)].map(Self::used_as_number))).into()
            }
        }
    }

    /// See [`Operation::null_is_false`].
    pub(super) fn used_as_number(mut self) -> Self {
        if let Node::Arithmetic(operation) = &mut self.0 {
            operation.null_is_false = false;
        }
        self
    }
}

impl From<Condition> for Expr {
    fn from(condition: Condition) -> Self {
        Self(Node::Condition(condition))
    }
}

fn appended(mut terms: Vec<Expr>, term: Expr) -> Vec<Expr> {
    terms.push(term);
    terms
}

/// Reads `WHEN id = 31 … WHEN id = "c7" …` as `CASE id WHEN 31 … WHEN "c7" …`, in which a constant
/// of another type is passed over. `None` unless each arm equates one and the same column with a constant.
fn as_choice_by_value(arms: &[(Expr, Expr)]) -> Option<(Expr, Vec<(Expr, Expr)>)> {
    let mut subject = None;
    let mut choices = Vec::new();
    for (when, then) in arms {
        let Node::Condition(Condition::Threshold(threshold)) = &when.0 else { return None };
        let (column, Comparison::Equal, constant) = &**threshold else { return None };
        let first = *subject.get_or_insert(column);
        if first.part != column.part || first.name != column.name {
            return None;
        }
        choices.push((Expr::literal(constant.clone()), then.clone()));
    }
    Some((Expr(Node::Column(subject?.clone())), choices))
}

fn hashed(list: &[Expr]) -> Option<Among> {
    let sample = list.get(MAX_SCANNED_LIST_LENGTH)?.as_constant()?;
    if sample.as_str().is_none() && sample.as_number().is_none() {
        return None;
    }
    let member = |item: &Expr| item.as_constant().filter(|value| value.kind() == sample.kind()).cloned();
    Some(Among::Set { members: Arc::new(list.iter().map(member).collect::<Option<_>>()?), sample: sample.clone() })
}
