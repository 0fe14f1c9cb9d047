//! Expressions whose names are resolved.

use std::ops::Deref;
use std::rc::Rc;

use brooklet_core::data::{Text, Value};
use brooklet_expr::{Function, SharedFunction};
use brooklet_sql::{self as sql, BinaryOp, Logic};

use super::aliases::{Alias, AliasId};
use super::calls::DictionaryCall;
use crate::digest::Digest;
use crate::scope::SourceSet;

/// How far a row must have come for an expression to be evaluated on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Event,
    /// It reads a joined stream.
    Streams,
    /// It reads a table.
    Joined,
    /// It reads an aggregate, or the bounds of its window.
    Grouped,
    /// It reads `row_number()`.
    Numbered,
}

/// A resolved expression, which is cheap to clone. `'q` is the lifetime of the syntax tree.
#[derive(Clone)]
pub struct Expr<'q>(pub(super) Rc<Resolved<'q>>);

#[derive(Clone)]
pub struct Resolved<'q> {
    pub node: Node,
    pub operands: Vec<Expr<'q>>,
    /// How it was written, for messages.
    pub syntax: &'q sql::Expr,
    pub facts: Facts,
    pub meaning: Digest,
}

#[derive(Clone)]
pub enum Node {
    Literal(Value),
    /// Of several `holders`, each row's own columns decide: the earliest source that has it wins.
    Column {
        holders: SourceSet,
        name: Text,
    },
    Member(Text),
    /// A wildcard as an argument: the row as an object. The operands are the values of `replaced`.
    Row {
        source: Option<usize>,
        except: Vec<Text>,
        replaced: Vec<Text>,
    },
    /// One key of a row's metadata, or all of it.
    Meta {
        source: Option<usize>,
        key: Option<Text>,
    },
    Alias(AliasId),
    /// One element of the operand, which is the array of `unnest`.
    Element,
    Operator(Operator),
    Scalar(&'static Function),
    /// A call of a function that the catalog defines under this name.
    CatalogCall(Text, SharedFunction),
    /// The operands are the arguments, then the keys of `PARTITION BY`, then any `WHEN`.
    Analytic {
        function: &'static Function,
        arguments: usize,
        has_when: bool,
    },
    /// `count(*)` has no operands. In `WHERE` an aggregate covers the rows before that filter, and elsewhere those after.
    Aggregate {
        function: &'static Function,
        in_where: bool,
        is_distinct: bool,
        /// Whether the last operand is the condition of a `FILTER`.
        has_filter: bool,
    },
    /// The operands are the keys of `PARTITION BY`, then one key of `ORDER BY` for each of `descending`.
    RowNumber {
        descending: Vec<bool>,
    },
    WindowValue(WindowValue),
    /// `alert_state()` or `alert_since()`.
    AlertValue(&'static Function),
    /// The operands are the parts of the key, then the defaults.
    Dictionary(Rc<DictionaryCall>),
    /// `date_diff_within`, which only bounds a join by time. The operands are its arguments.
    Within,
}

/// The operands are in the order in which they are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Index,
    Slice {
        has_from: bool,
        has_to: bool,
    },
    Negate,
    Not,
    Binary(BinaryOp),
    Logic(Logic),
    IsNull {
        negated: bool,
    },
    Between {
        negated: bool,
    },
    InList {
        negated: bool,
    },
    InArray {
        negated: bool,
    },
    Like {
        negated: bool,
    },
    Case {
        has_subject: bool,
        branches: usize,
    },
    /// A condition as 1 or 0.
    AsNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowValue {
    Start,
    End,
    Trigger,
}

/// What resolving an expression found out about it, the aliases that it reads included.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The earliest phase in which all of its columns can be at hand.
    pub phase: Phase,
    /// Every source whose columns it may read, other than through an aggregate.
    pub sources: SourceSet,
    /// The sources that cannot have all of those columns.
    pub lacking: SourceSet,
    /// Nodes, with long strings counted as several.
    pub size: usize,
    pub aggregates: bool,
    /// Whether it reads a row, other than through an aggregate.
    pub reads_row: bool,
    pub reads_element: bool,
    pub calls: Calls,
}

/// The scalar functions that are called wherever an expression is evaluated.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub any: bool,
    pub count_hits: bool,
    pub read_event_time: bool,
    /// Whether one reads the clock or goes by chance.
    pub are_volatile: bool,
}

impl Facts {
    pub fn of_all<'a, 'q: 'a>(exprs: impl IntoIterator<Item = &'a Expr<'q>>) -> Self {
        let mut facts = Self::default();
        for expr in exprs {
            facts.add(expr.facts);
        }
        facts
    }

    pub fn add(&mut self, other: Self) {
        self.phase = self.phase.max(other.phase);
        self.sources = self.sources | other.sources;
        self.lacking = self.lacking | other.lacking;
        self.size += other.size;
        self.aggregates |= other.aggregates;
        self.reads_row |= other.reads_row;
        self.reads_element |= other.reads_element;
        self.calls.any |= other.calls.any;
        self.calls.count_hits |= other.calls.count_hits;
        self.calls.read_event_time |= other.calls.read_event_time;
        self.calls.are_volatile |= other.calls.are_volatile;
    }

    /// The facts of reading this value from a hidden column, which an earlier step has filled.
    pub fn computed_earlier(self, size: usize) -> Self {
        Self { size, calls: Calls::default(), ..self }
    }
}

impl<'q> Deref for Expr<'q> {
    type Target = Resolved<'q>;

    fn deref(&self) -> &Resolved<'q> {
        &self.0
    }
}

impl<'q> Expr<'q> {
    pub fn span(&self) -> &'q sql::Span {
        &self.syntax.span
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Node::Literal(value) = &self.node { Some(value) } else { None }
    }

    /// The two sides, if this is `left = right`.
    pub fn as_equality(&self) -> Option<[&Self; 2]> {
        match (&self.node, &self.operands[..]) {
            (Node::Operator(Operator::Binary(BinaryOp::Equal)), [left, right]) => Some([left, right]),
            _ => None,
        }
    }

    /// The operands that make this comparison false by being null.
    pub fn compared(&self) -> &[Self] {
        match self.node {
            Node::Operator(Operator::InList { .. }) => &self.operands[..1],
            Node::Operator(
                Operator::Binary(_) | Operator::Between { .. } | Operator::InArray { .. } | Operator::Like { .. },
            ) => &self.operands,
            _ => &[],
        }
    }

    /// What it stands for, if it is an alias or an alias of one.
    pub fn behind_aliases<'a>(&'a self, aliases: &'a [Alias<'q>]) -> &'a Self {
        let mut expr = self;
        while let Node::Alias(id) = expr.node {
            expr = &aliases[id].expr;
        }
        expr
    }

    /// Every node of `roots` and of the aliases that they read. An alias's nodes are given once.
    pub fn nodes<'a>(roots: impl IntoIterator<Item = &'a Self>, aliases: &'a [Alias<'q>]) -> Vec<&'a Self> {
        let mut is_visited = vec![false; aliases.len()];
        let mut unvisited = Vec::from_iter(roots);
        unvisited.reverse();
        let mut nodes = Vec::new();
        while let Some(expr) = unvisited.pop() {
            if let Node::Alias(id) = expr.node
                && !std::mem::replace(&mut is_visited[id], true)
            {
                unvisited.push(&aliases[id].expr);
            }
            unvisited.extend(expr.operands.iter().rev());
            nodes.push(expr);
        }
        nodes
    }
}
