//! Expressions as they were written.

use brooklet_core::data::{Text, Value};

use super::{Name, Over, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// The number of nodes on the longest path down from here.
    height: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Value),
    /// A span of time, in milliseconds.
    Interval(i64),
    /// A column or an alias.
    Name(Text),
    /// `base->name`, or `base.name`, which is a column where `base` names a source.
    Member {
        base: Box<Expr>,
        name: Text,
        dotted: bool,
    },
    Index {
        base: Box<Expr>,
        index: Box<Expr>,
    },
    Slice {
        base: Box<Expr>,
        from: Option<Box<Expr>>,
        to: Option<Box<Expr>>,
    },
    /// Only ever a select item or an argument.
    Wildcard(Box<Wildcard>),
    /// Kept because `(temp)` has another default name than `temp`.
    Parenthesised(Box<Expr>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary {
        op: BinaryOp,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// Flat, so that a chain of any length is one level deep.
    Logic {
        op: Logic,
        terms: Vec<Expr>,
    },
    IsNull {
        operand: Box<Expr>,
        negated: bool,
    },
    Between {
        operand: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
        negated: bool,
    },
    InList {
        operand: Box<Expr>,
        list: Vec<Expr>,
        negated: bool,
    },
    InArray {
        operand: Box<Expr>,
        array: Box<Expr>,
        negated: bool,
    },
    Like {
        operand: Box<Expr>,
        pattern: Box<Expr>,
        negated: bool,
    },
    Case(Box<Case>),
    Call(Box<Call>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    BitOr,
    BitXor,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Concat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    And,
    Or,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wildcard {
    pub source: Option<Name>,
    pub except: Vec<Name>,
    pub replace: Vec<(Name, Expr)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub subject: Option<Expr>,
    pub branches: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// In lower case.
    pub function: Text,
    pub arguments: Vec<Expr>,
    /// Whether `DISTINCT` stands before the arguments.
    pub is_distinct: bool,
    /// The condition of `FILTER (WHERE …)`.
    pub filter: Option<Expr>,
    pub over: Option<Over>,
}

impl BinaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::BitAnd => "&",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
            Self::Concat => "||",
        }
    }
}

impl Expr {
    pub(super) fn new(kind: ExprKind, span: Span) -> Self {
        let mut expr = Self { kind, span, height: 0 };
        expr.height = 1 + expr.children().iter().map(|child| child.height).max().unwrap_or(0);
        expr
    }

    pub fn height(&self) -> usize {
        self.height
    }

    /// What is inside any parentheses.
    pub fn bare(&self) -> &Expr {
        match &self.kind {
            ExprKind::Parenthesised(inner) => inner.bare(),
            _ => self,
        }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.bare().kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// The terms that must all hold for this to hold, in order.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match &self.bare().kind {
            ExprKind::Logic { op: Logic::And, terms } => terms.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self.bare()],
        }
    }

    /// The two sides, if this is `left = right`.
    pub fn as_equality(&self) -> Option<[&Expr; 2]> {
        match &self.bare().kind {
            ExprKind::Binary { op: BinaryOp::Equal, left, right } => Some([left.bare(), right.bare()]),
            _ => None,
        }
    }

    pub fn children(&self) -> Vec<&Expr> {
        use ExprKind as K;
        match &self.kind {
            K::Literal(_) | K::Interval(_) | K::Name(_) => Vec::new(),
            K::Member { base: only, .. }
            | K::Parenthesised(only)
            | K::Negate(only)
            | K::Not(only)
            | K::IsNull { operand: only, .. } => vec![only],
            K::Index { base: left, index: right }
            | K::Binary { left, right, .. }
            | K::InArray { operand: left, array: right, .. }
            | K::Like { operand: left, pattern: right, .. } => vec![left, right],
            K::Slice { base, from, to } => {
                [Some(&**base), from.as_deref(), to.as_deref()].into_iter().flatten().collect()
            }
            K::Wildcard(wildcard) => wildcard.replace.iter().map(|(_, value)| value).collect(),
            K::Logic { terms, .. } => terms.iter().collect(),
            K::Between { operand, low, high, .. } => vec![operand, low, high],
            K::InList { operand, list, .. } => [&**operand].into_iter().chain(list).collect(),
            K::Case(case) => {
                let branches = case.branches.iter().flat_map(|(when, then)| [when, then]);
                case.subject.iter().chain(branches).chain(&case.otherwise).collect()
            }
            K::Call(call) => {
                let over = call.over.iter().flat_map(|over| {
                    over.partition_by.iter().chain(&over.when).chain(over.order_by.iter().map(|key| &key.expr))
                });
                call.arguments.iter().chain(&call.filter).chain(over).collect()
            }
        }
    }
}
