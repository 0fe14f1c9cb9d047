//! What an expression means, as a digest that no spelling changes: `s.temp`, `temp` and an alias of it are one.
//!
//! Invariant: every tag here is part of the data format, and keeps its meaning for ever.

use brooklet_core::data::{DataType, Text};
use brooklet_sql::{BinaryOp, Logic};

use super::calls::LookupForm;
use super::expr::{Expr, Node, Operator, WindowValue};
use super::resolver::Resolver;
use crate::digest::{Digest, Digester};
use crate::scope::{Scope, SourceSet};

pub(super) fn meaning_of(node: &Node, operands: &[Expr<'_>], resolver: &Resolver<'_, '_>) -> Digest {
    let head = match node {
        Node::Alias(id) => return resolver.aliases[*id].meaning,
        Node::Literal(value) => Digest::of("literal").with(value),
        Node::Column { holders, name } => column_head(resolver.scope, *holders, name),
        Node::Member(name) => Digest::of("member").with(name),
        Node::Row { source, except, replaced } => Digest::of("row").with(source).with(except).with(replaced),
        Node::Meta { source, key } => Digest::of("meta").with(source).with(key),
        Node::Element => Digest::of("element"),
        Node::Operator(operator) => return applied(*operator, operands.iter().map(|it| Some(it.meaning)).collect()),
        Node::Scalar(function) => Digest::of("scalar").text(function.name),
        Node::CatalogCall(name, _) => Digest::of("catalog call").with(name),
        Node::Analytic { function, arguments, has_when } => {
            Digest::of("analytic").text(function.name).with(arguments).with(has_when)
        }
        Node::Aggregate { function, in_where, is_distinct: false, has_filter: false } => {
            Digest::of("aggregate").text(function.name).with(in_where)
        }
        Node::Aggregate { function, in_where, is_distinct, has_filter } => {
            Digest::of("aggregate of some rows").text(function.name).with(in_where).with(is_distinct).with(has_filter)
        }
        Node::RowNumber { descending } => Digest::of("row number").with(descending),
        Node::WindowValue(WindowValue::Start) => Digest::of("window start"),
        Node::WindowValue(WindowValue::End) => Digest::of("window end"),
        Node::WindowValue(WindowValue::Trigger) => Digest::of("window trigger"),
        Node::AlertValue(function) => Digest::of("alert value").text(function.name),
        Node::Dictionary(call) => {
            let tag = match call.form {
                LookupForm::Get => "dictionary get",
                LookupForm::OrDefault => "dictionary get or default",
                LookupForm::OrNull => "dictionary get or null",
                LookupForm::Has => "dictionary has",
            };
            Digest::of(tag).with(&call.dictionary.text).list(call.attributes.iter().map(|name| name.text.clone()))
        }
        Node::Within => Digest::of("within"),
    };
    head.list(operands.iter().map(|operand| operand.meaning)).finish()
}

/// The meaning of reading a column of one source.
pub fn column_meaning(scope: &Scope, source: usize, name: &Text) -> Digest {
    column_head(scope, SourceSet::only(source), name).list(Vec::<Digest>::new()).finish()
}

fn column_head(scope: &Scope, holders: SourceSet, name: &Text) -> Digester {
    let definitions = holders.iter().map(|holder| definition_of(scope, holder, name));
    Digest::of("column").list(holders.iter()).with(name).list(definitions)
}

/// What decides a column's value besides the message: how an inner query computes it, or else its type.
fn definition_of(scope: &Scope, source: usize, column: &str) -> Option<Text> {
    match &scope.sources[source].relation.derived {
        Some(derived) => derived.meaning_of(column).map(|meaning| meaning.to_string().into()),
        None => declared_type(scope, source, column),
    }
}

/// The type as SQL spells it, since the same message gives another value under another type.
/// A number is equal to itself as a bigint, as a float and undeclared, so a total outlasts a change among those.
fn declared_type(scope: &Scope, source: usize, column: &str) -> Option<Text> {
    match &scope.sources[source].relation.schema.field(column)?.data_type {
        DataType::BigInt | DataType::Float => None,
        other => Some(other.name().into()),
    }
}

/// `a > b` is `b < a`, and the operands of `=`, `!=`, `AND` and `OR` may stand in any order.
fn applied(operator: Operator, operands: Vec<Option<Digest>>) -> Digest {
    let mirrored = |mirror| head_of(Operator::Binary(mirror)).list(operands.iter().rev().copied());
    let digester = match operator {
        Operator::Binary(BinaryOp::Greater) => mirrored(BinaryOp::Less),
        Operator::Binary(BinaryOp::GreaterOrEqual) => mirrored(BinaryOp::LessOrEqual),
        Operator::Binary(BinaryOp::Equal | BinaryOp::NotEqual) | Operator::Logic(_) => head_of(operator).set(operands),
        _ => head_of(operator).list(operands),
    };
    digester.finish()
}

fn head_of(operator: Operator) -> Digester {
    match operator {
        Operator::Index => Digest::of("index"),
        Operator::Slice { has_from, has_to } => Digest::of("slice").with(&(has_from, has_to)),
        Operator::Negate => Digest::of("negate"),
        Operator::Not => Digest::of("not"),
        Operator::Binary(operator) => Digest::of("binary").text(operator.symbol()),
        Operator::Logic(Logic::And) => Digest::of("and"),
        Operator::Logic(Logic::Or) => Digest::of("or"),
        Operator::IsNull { negated } => Digest::of("is null").with(&negated),
        Operator::Between { negated } => Digest::of("between").with(&negated),
        Operator::InList { negated } => Digest::of("in list").with(&negated),
        Operator::InArray { negated } => Digest::of("in array").with(&negated),
        Operator::Like { negated } => Digest::of("like").with(&negated),
        Operator::Case { has_subject, branches } => Digest::of("case").with(&(has_subject, branches)),
        Operator::AsNumber => Digest::of("as number"),
    }
}

impl Expr<'_> {
    /// The meaning of a condition without the numbers that it compares by size, so that state outlasts a new threshold.
    pub fn meaning_without_thresholds(&self) -> Digest {
        use BinaryOp::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let Node::Operator(
            operator @ (Operator::Binary(Less | LessOrEqual | Greater | GreaterOrEqual)
            | Operator::Between { .. }
            | Operator::Logic(_)
            | Operator::Not),
        ) = self.node
        else {
            return self.meaning;
        };
        let masked = |operand: &Self| (!operand.is_number()).then(|| operand.meaning_without_thresholds());
        applied(operator, self.operands.iter().map(masked).collect())
    }

    fn is_number(&self) -> bool {
        match &self.node {
            Node::Operator(Operator::Negate) => self.operands[0].is_number(),
            Node::Literal(value) => value.as_number().is_some(),
            _ => false,
        }
    }
}
