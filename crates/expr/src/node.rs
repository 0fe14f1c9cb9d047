//! The compiled form: a tree that knows nothing of SQL's text.

use std::sync::Arc;

use brooklet_core::data::{Text, Value};
use foldhash::HashSet;

use super::access::{ColumnRef, WholeRow};
use super::arithmetic::Arithmetic;
use super::compare::Comparison;
use super::functions::CallSite;
use super::like::LikePattern;
use super::read_time::ReadTime;
use super::recent::Recent;

#[derive(Clone, Debug)]
pub struct Expr(pub(super) Node);

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// A constant as the user wrote it. Only these have their type checked at creation.
    Literal(Value),
    /// A constant that was worked out.
    Folded(Value),
    Column(ColumnRef),
    Row(WholeRow),
    Meta(Option<Text>),
    Member(Box<Expr>, ColumnRef),
    Index(Box<[Expr; 2]>),
    Slice(Box<Slice>),
    Negate(Box<Expr>),
    Arithmetic(Box<Operation>),
    Case(Box<Case>),
    Coalesce(Vec<Expr>),
    Call(Box<CallSite>),
    Condition(Condition),
    ReadTime(Box<ReadTime>),
    Failure(Box<Expr>),
}

/// The nodes that can be tested without building a value. All but `Not` are always true or false.
#[derive(Clone, Debug)]
pub(super) enum Condition {
    /// The commonest test of all: a column against a constant.
    Threshold(Box<(ColumnRef, Comparison, Value)>),
    Compare(Comparison, Box<[Expr; 2]>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Not(Box<Expr>),
    IsNull {
        operand: Box<Expr>,
        negated: bool,
    },
    Between {
        operands: Box<[Expr; 3]>,
        negated: bool,
    },
    In(Box<Membership>),
    Like(Box<Like>),
}

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub array: Expr,
    pub from: Option<Expr>,
    pub to: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(super) struct Operation {
    pub operator: Arithmetic,
    pub operands: [Expr; 2],
    /// eKuiper's `null & 4` is false. Where the result is used as a number it is null instead, so
    /// that `flags & 4 = 4` does not fail on a row without `flags`.
    pub null_is_false: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub subject: Option<Expr>,
    pub arms: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(super) struct Membership {
    pub sought: Expr,
    pub among: Among,
    pub negated: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Among {
    List(Vec<Expr>),
    /// A long list of constants that are all numbers or all strings, as `sample` is.
    Set {
        members: Arc<HashSet<Value>>,
        sample: Value,
    },
    Array(Expr),
}

#[derive(Clone, Debug)]
pub(super) struct Like {
    pub text: Expr,
    pub pattern: Expr,
    pub compiled: Recent<LikePattern>,
    pub negated: bool,
}
