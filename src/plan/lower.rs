//! Lowers expressions as written to their compiled form, and resolves their names.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::PlanError;
use super::aliases::Alias;
use super::dict_get::as_operand;
use super::hidden::{Hidden, Phase};
use super::scope::{Mention, Path, Scope};
use crate::data::{Text, Value};
use crate::expr::{BinaryOp, Environment, Expr};
use crate::sql::{self, ExprKind as K, Logic, Span};

/// Where an expression stands, which decides what it may read.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    /// For errors: "… cannot stand in GROUP BY".
    pub name: &'static str,
    pub latest: Phase,
}

impl Place {
    pub const SELECT: Self = Self { name: "SELECT", latest: Phase::Numbered };
    pub const ON: Self = Self::per_row("ON");
    pub const WHERE: Self = Self { name: "WHERE", latest: Phase::Grouped };
    pub const HAVING: Self = Self { name: "HAVING", latest: Phase::Grouped };

    pub const fn per_row(name: &'static str) -> Self {
        Self { name, latest: Phase::Joined }
    }
}

/// What lowering an expression found out about it.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub phase: Phase,
    /// Nodes, with long strings counted as several.
    pub size: usize,
    pub calls_function: bool,
    pub aggregates: bool,
    /// Whether it reads a row, other than through an aggregate.
    pub reads_row: bool,
}

impl Facts {
    pub fn add(&mut self, other: Self) {
        self.phase = self.phase.max(other.phase);
        self.size += other.size;
        self.calls_function |= other.calls_function;
        self.aggregates |= other.aggregates;
        self.reads_row |= other.reads_row;
    }

    pub fn of_row(phase: Phase) -> Self {
        Self { phase, reads_row: true, ..Self::default() }
    }
}

pub struct Lowering {
    pub scope: Scope,
    pub hidden: Hidden,
    pub environment: Arc<Environment>,
    pub warnings: IndexSet<String>,
    pub has_window: bool,
    pub has_alert: bool,
    pub keyed_state: super::KeyedState,
    /// Whether the select list calls `alert_state()`.
    pub reads_alert_state: bool,
    /// An alias is added once its own expression is lowered, so within that its name is a column.
    pub aliases: HashMap<Text, Alias>,
    /// The nodes that have been copied in place of aliases.
    pub copied: usize,
    /// The hidden columns of aggregate calls, by their text and whether they stand in `WHERE`.
    pub known_aggregates: HashMap<(String, bool), Text>,
    pub place: Place,
    pub facts: Facts,
}

impl Lowering {
    pub fn new(scope: Scope, environment: Arc<Environment>, has_window: bool) -> Self {
        Self {
            scope,
            hidden: Hidden::default(),
            environment,
            warnings: IndexSet::new(),
            has_window,
            has_alert: false,
            keyed_state: Default::default(),
            reads_alert_state: false,
            aliases: HashMap::default(),
            copied: 0,
            known_aggregates: HashMap::default(),
            place: Place::SELECT,
            facts: Facts::default(),
        }
    }

    /// Runs `lower` in `place`, and keeps what it finds apart from the facts gathered so far.
    pub fn within<T>(
        &mut self,
        place: Place,
        lower: impl FnOnce(&mut Self) -> Result<T, PlanError>,
    ) -> Result<(T, Facts), PlanError> {
        let outer = (std::mem::replace(&mut self.place, place), std::mem::take(&mut self.facts));
        let lowered = lower(self)?;
        let facts = self.facts;
        (self.place, self.facts) = outer;
        Ok((lowered, facts))
    }

    pub fn lower_in(&mut self, place: Place, expr: &sql::Expr) -> Result<(Expr, Facts), PlanError> {
        self.within(place, |this| this.lower(expr))
    }

    pub fn lower_all<'a>(&mut self, exprs: impl IntoIterator<Item = &'a sql::Expr>) -> Result<Vec<Expr>, PlanError> {
        let mut lowered = Vec::new();
        for expr in exprs {
            lowered.push(self.lower(expr)?);
        }
        Ok(lowered)
    }

    pub fn lower(&mut self, expr: &sql::Expr) -> Result<Expr, PlanError> {
        self.facts.size += 1;
        match &expr.kind {
            K::Name(_) | K::Member { .. } => self.path(expr),
            K::Wildcard(wildcard) => self.whole_row(wildcard, &expr.span),
            K::Call(call) => self.call(call, &expr.span),
            _ => self.lower_all(expr.children()).map(|operands| self.combine(expr, operands)),
        }
    }

    /// Builds a node from its lowered children. Apart from `lower`, whose frames pile up.
    fn combine(&mut self, expr: &sql::Expr, operands: Vec<Expr>) -> Expr {
        let mut operands = operands.into_iter();
        let mut next = || operands.next().unwrap_or_else(|| Expr::literal(Value::Null));
        match &expr.kind {
            K::Literal(value) => {
                self.facts.size += value.heap_bytes() / size_of::<Value>();
                Expr::literal(value.clone())
            }
            K::Interval(millis) => Expr::literal(Value::Int(*millis)),
            K::Index { .. } => next().index(next()),
            K::Slice { from, to, .. } => next().slice(from.as_ref().map(|_| next()), to.as_ref().map(|_| next())),
            K::Negate(_) => next().negated(),
            K::Not(_) => next().inverted(),
            K::Binary { op, left, right } => {
                self.warn_of_slips(expr, *op, [left, right]);
                Expr::binary(compiled(*op), as_operand(left, right, next()), as_operand(right, left, next()))
            }
            K::Logic { op, .. } => {
                let op = if *op == Logic::And { BinaryOp::And } else { BinaryOp::Or };
                let first = next();
                operands.fold(first, |left, right| Expr::binary(op, left, right))
            }
            K::IsNull { negated, .. } => next().null_test(*negated),
            K::Between { negated, .. } => next().between(next(), next(), *negated),
            K::InList { negated, .. } => next().in_list(operands.collect(), *negated),
            K::InArray { negated, .. } => next().in_array(next(), *negated),
            K::Like { negated, .. } => next().like(next(), *negated),
            K::Case(case) => {
                let subject = case.subject.as_ref().map(|_| next());
                let arms = case.branches.iter().map(|_| (next(), next())).collect();
                Expr::case(subject, arms, operands.next())
            }
            K::Parenthesised(_) | K::Name(_) | K::Member { .. } | K::Wildcard(_) | K::Call(_) => next(),
        }
    }

    /// The source and column of `source.column`.
    pub fn qualified<'a>(&self, expr: &'a sql::Expr) -> Option<(usize, &'a Text)> {
        let K::Member { base, name, dotted: true } = &expr.kind else { return None };
        let K::Name(qualifier) = &base.kind else { return None };
        self.scope.find(qualifier).map(|source| (source, name))
    }

    /// Splits `a.b->c` into what it starts from and its members. A qualified column stays whole.
    pub fn split_path<'a>(&self, mut root: &'a sql::Expr) -> (&'a sql::Expr, Path) {
        let mut members = Path::new();
        while let (K::Member { base, name, .. }, None) = (&root.kind, self.qualified(root)) {
            members.push(name.clone());
            root = base;
        }
        members.reverse();
        (root, members)
    }

    fn path(&mut self, expr: &sql::Expr) -> Result<Expr, PlanError> {
        let (root, members) = self.split_path(expr);
        self.facts.size += members.len();
        let base = match (&root.kind, self.qualified(root)) {
            (_, Some((source, name))) => self.column(Some(source), name, &members, &root.span),
            (K::Name(name), _) => match self.alias(name, &root.span).transpose() {
                Some(aliased) => aliased,
                None => self.column(None, name, &members, &root.span),
            },
            _ => self.lower(root),
        };
        base.map(|base| members.into_iter().fold(base, Expr::member))
    }

    fn column(&mut self, source: Option<usize>, name: &str, members: &Path, span: &Span) -> Result<Expr, PlanError> {
        let holders = self.scope.holders(source, name, span, self.aliases.keys().map(Text::as_str))?;
        holders.iter().for_each(|&holder| self.scope.sources[holder].use_column(name, members.clone()));
        let names = holders.iter().map(|&holder| self.scope.sources[holder].relation.name.clone()).collect();
        let mention = Mention { column: name.into(), members: members.clone(), holders: names, span: span.clone() };
        self.scope.mentions.push(mention);
        self.facts.add(Facts::of_row(holders.iter().map(|&holder| self.scope.phase(holder)).min().unwrap_or_default()));
        Ok(match holders[..] {
            [only] if self.scope.sources.len() > 1 => Expr::column_of(self.scope.sources[only].part, name),
            _ => Expr::column(name),
        })
    }

    /// Warns of comparisons that are valid, but cannot mean what their author meant.
    fn warn_of_slips(&mut self, comparison: &sql::Expr, op: sql::BinaryOp, sides: [&sql::Expr; 2]) {
        use sql::BinaryOp as B;
        let is_null = |side: &&sql::Expr| match &side.bare().kind {
            K::Name(name) => name.eq_ignore_ascii_case("nil") && !self.aliases.contains_key(name),
            other => matches!(other, K::Literal(Value::Null)),
        };
        let [left, right] = sides.map(sql::Expr::as_literal);
        let warning = match op {
            B::Equal | B::NotEqual if sides.iter().any(is_null) => {
                "is always false: nothing equals or differs from null, and `nil` is just a column that is missing; \
                 use IS NULL, IS NOT NULL or isNull()"
            }
            _ if matches!((left, right), (Some(Value::Str(_)), Some(_))) => {
                "reads no column: quotes of either kind make a string; put a column's name in backticks"
            }
            _ => return,
        };
        self.warnings.insert(format!("`{comparison}` {warning}"));
    }
}

/// `None` if there are no terms.
pub fn all_of(terms: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    terms.into_iter().reduce(|left, right| Expr::binary(BinaryOp::And, left, right))
}

/// The column and the value of `column = constant`, where the value is not null.
pub fn equality(lowering: &mut Lowering, term: &sql::Expr) -> Option<(Text, Value)> {
    let [left, right] = term.as_equality()?;
    let (column, value) = right.as_literal().map(|it| (left, it)).or(left.as_literal().map(|it| (right, it)))?;
    if value.is_null() || !(matches!(column.kind, K::Name(_)) || lowering.qualified(column).is_some()) {
        return None;
    }
    let (column, _) = lowering.lower_in(Place::WHERE, column).ok()?;
    let (part, name) = column.as_column()?;
    let is_drivers =
        part.map_or(lowering.scope.sources.len() == 1, |part| usize::from(part.0) == lowering.scope.driver);
    is_drivers.then(|| (name.into(), value.clone()))
}

fn compiled(op: sql::BinaryOp) -> BinaryOp {
    macro_rules! same_names {
        ($($name:ident)*) => { match op { $(sql::BinaryOp::$name => BinaryOp::$name,)* } };
    }
    same_names!(Equal NotEqual Less LessOrEqual Greater GreaterOrEqual Add Subtract Multiply Divide Remainder BitAnd BitOr BitXor)
}
