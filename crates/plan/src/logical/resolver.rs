//! Resolves the names in an expression: each is an alias, or else a column of the sources that may have it.

use std::rc::Rc;

use brooklet_core::data::{Text, Value};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_sql::{self as sql, BinaryOp, ExprKind as K, Wildcard};
use foldhash::HashMap;
use indexmap::IndexSet;

use super::aliases::{Alias, AliasId};
use super::calls::LookupForm;
use super::expr::{Expr, Facts, Node, Operator, Phase, Resolved};
use super::meaning::meaning_of;
use crate::scope::{Mention, Path, Scope, SourceSet};
use crate::{Catalog, PlanError};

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
    pub const AGGREGATE_ARGUMENT: Self = Self { name: "the argument of an aggregate", latest: Phase::Grouped };

    pub const fn per_row(name: &'static str) -> Self {
        Self { name, latest: Phase::Joined }
    }

    /// Whether an aggregate may stand here. The bounds of a window may stand in more places.
    pub fn takes_aggregates(self) -> bool {
        self.latest >= Phase::Grouped && self != Self::AGGREGATE_ARGUMENT
    }
}

/// Resolves the expressions of one statement, and notes in its scope the columns that they use.
pub struct Resolver<'s, 'q> {
    pub(super) scope: &'s mut Scope,
    /// Where functions that are not built in are found.
    pub(super) catalog: Option<&'s dyn Catalog>,
    pub(super) limits: Limits,
    pub(super) has_window: bool,
    pub(super) has_alert: bool,
    /// An alias is added once its own expression is resolved, so within that its name is a column.
    pub(super) aliases: Vec<Alias<'q>>,
    pub(super) alias_ids: HashMap<Text, AliasId>,
    /// The sources that the clause in hand can read. Only an `ON` has fewer than all.
    pub(super) visible: SourceSet,
    pub(super) shows_alert_state: bool,
    pub(super) warnings: IndexSet<Diagnostic>,
}

impl<'s, 'q> Resolver<'s, 'q> {
    pub fn new(scope: &'s mut Scope, limits: Limits) -> Self {
        Self {
            visible: scope.all(),
            scope,
            catalog: None,
            limits,
            has_window: false,
            has_alert: false,
            aliases: Vec::new(),
            alias_ids: HashMap::default(),
            shows_alert_state: false,
            warnings: IndexSet::new(),
        }
    }

    pub fn resolve(&mut self, syntax: &'q sql::Expr, place: Place) -> Result<Expr<'q>, PlanError> {
        match &syntax.kind {
            K::Name(_) | K::Member { .. } => self.path(syntax, place),
            K::Wildcard(wildcard) => self.whole_row(wildcard, syntax, place),
            K::Call(call) => self.call(call, syntax, place),
            _ => self.resolve_all(syntax.children(), place).map(|operands| self.combine(syntax, operands)),
        }
    }

    pub(super) fn resolve_all(
        &mut self,
        exprs: impl IntoIterator<Item = &'q sql::Expr>,
        place: Place,
    ) -> Result<Vec<Expr<'q>>, PlanError> {
        let mut resolved = Vec::new();
        for expr in exprs {
            resolved.push(self.resolve(expr, place)?);
        }
        Ok(resolved)
    }

    /// Makes a node with the given facts, and counts the node itself in their size.
    pub(super) fn node(&self, node: Node, operands: Vec<Expr<'q>>, syntax: &'q sql::Expr, facts: Facts) -> Expr<'q> {
        let meaning = meaning_of(&node, &operands, self);
        let facts = Facts { size: facts.size + 1, ..facts };
        Expr(Rc::new(Resolved { node, operands, syntax, facts, meaning }))
    }

    pub(super) fn literal(&self, value: Value, syntax: &'q sql::Expr) -> Expr<'q> {
        let facts = Facts { size: value.heap_bytes() / size_of::<Value>(), ..Facts::default() };
        self.node(Node::Literal(value), Vec::new(), syntax, facts)
    }

    /// Builds a node from its resolved children. It is apart from `resolve`, whose frames pile up.
    fn combine(&mut self, syntax: &'q sql::Expr, mut operands: Vec<Expr<'q>>) -> Expr<'q> {
        let operator = match &syntax.kind {
            K::Literal(value) => return self.literal(value.clone(), syntax),
            K::Interval(millis) => return self.literal(Value::Int(*millis), syntax),
            K::Parenthesised(_) | K::Name(_) | K::Member { .. } | K::Wildcard(_) | K::Call(_) => {
                let mut inner = operands.remove(0);
                Rc::make_mut(&mut inner.0).facts.size += 1;
                return inner;
            }
            K::Binary { op, .. } => {
                self.warn_of_slips(syntax, *op, &operands);
                if !operands.iter().any(|side| matches!(side.as_literal(), Some(Value::Bool(_)))) {
                    operands = operands.into_iter().map(|side| self.as_value(side)).collect();
                }
                Operator::Binary(*op)
            }
            K::Index { .. } => Operator::Index,
            K::Slice { from, to, .. } => Operator::Slice { has_from: from.is_some(), has_to: to.is_some() },
            K::Negate(_) => Operator::Negate,
            K::Not(_) => Operator::Not,
            K::Logic { op, .. } => Operator::Logic(*op),
            &K::IsNull { negated, .. } => Operator::IsNull { negated },
            &K::Between { negated, .. } => Operator::Between { negated },
            &K::InList { negated, .. } => Operator::InList { negated },
            &K::InArray { negated, .. } => Operator::InArray { negated },
            &K::Like { negated, .. } => Operator::Like { negated },
            K::Case(case) => Operator::Case { has_subject: case.subject.is_some(), branches: case.branches.len() },
        };
        let facts = Facts::of_all(&operands);
        self.node(Node::Operator(operator), operands, syntax, facts)
    }

    /// `dict_has` is true or false as a condition, and 1 or 0 as a value, as it is in Timeplus.
    pub(super) fn as_value(&self, expr: Expr<'q>) -> Expr<'q> {
        if !matches!(&expr.node, Node::Dictionary(call) if call.form == LookupForm::Has) {
            return expr;
        }
        let facts = Facts { size: expr.facts.size - 1, ..expr.facts };
        let syntax = expr.syntax;
        self.node(Node::Operator(Operator::AsNumber), vec![expr], syntax, facts)
    }

    /// The source and column of `source.column`.
    pub(super) fn qualified(&self, expr: &'q sql::Expr) -> Option<(usize, &'q Text)> {
        let K::Member { base, name, dotted: true } = &expr.kind else { return None };
        let K::Name(qualifier) = &base.kind else { return None };
        self.scope.find(qualifier).map(|source| (source, name))
    }

    /// Splits `a.b->c` into what it starts from and its members. A qualified column stays whole.
    pub(super) fn split_path(&self, mut root: &'q sql::Expr) -> (&'q sql::Expr, Path) {
        let mut members = Path::new();
        while let (K::Member { base, name, .. }, None) = (&root.kind, self.qualified(root)) {
            members.push(name.clone());
            root = base;
        }
        members.reverse();
        (root, members)
    }

    fn path(&mut self, syntax: &'q sql::Expr, place: Place) -> Result<Expr<'q>, PlanError> {
        let (root, members) = self.split_path(syntax);
        let base = match (&root.kind, self.qualified(root)) {
            (_, Some((source, name))) => self.column(Some(source), name, &members, root)?,
            (K::Name(name), _) => match self.alias(name, root, place)? {
                Some(alias) => alias,
                None => self.column(None, name, &members, root)?,
            },
            _ if matches!(root.as_literal(), Some(Value::Str(_))) => return Err(member_of_string(root)),
            _ => {
                let mut base = self.resolve(root, place)?;
                Rc::make_mut(&mut base.0).facts.size += 1;
                base
            }
        };
        Ok(self.members_of(base, members, syntax))
    }

    pub(super) fn members_of(&self, mut base: Expr<'q>, members: Path, syntax: &'q sql::Expr) -> Expr<'q> {
        for name in members {
            let facts = base.facts;
            base = self.node(Node::Member(name), vec![base], syntax, facts);
        }
        base
    }

    /// `members` are those of the column that are read.
    pub(super) fn column(
        &mut self,
        source: Option<usize>,
        name: &Text,
        members: &Path,
        syntax: &'q sql::Expr,
    ) -> Result<Expr<'q>, PlanError> {
        let holders = self.scope.holders(source, name, &syntax.span, self.alias_ids.keys().map(Text::as_str))?;
        for holder in holders.iter() {
            self.scope.sources[holder].use_column(name, members.clone());
        }
        self.scope.mentions.push(Mention {
            column: name.clone(),
            members: members.clone(),
            holders: holders.iter().map(|holder| self.scope.sources[holder].relation.holder_of(name).clone()).collect(),
            span: syntax.span.clone(),
        });
        Ok(self.node(Node::Column { holders, name: name.clone() }, Vec::new(), syntax, self.facts_of_reading(holders)))
    }

    /// The facts of reading a column that one of `holders` has.
    pub(super) fn facts_of_reading(&self, holders: SourceSet) -> Facts {
        Facts {
            phase: holders.iter().map(|holder| self.scope.phase(holder)).min().unwrap_or_default(),
            sources: holders,
            lacking: self.scope.all().without(holders),
            reads_row: true,
            ..Facts::default()
        }
    }

    fn whole_row(
        &mut self,
        wildcard: &'q Wildcard,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Expr<'q>, PlanError> {
        let mut row = self.wildcard(wildcard, syntax, place)?;
        Rc::make_mut(&mut row.0).facts.calls.any = true;
        Ok(row)
    }

    /// Gives a [`Node::Row`], and marks what it covers as used.
    pub(super) fn wildcard(
        &mut self,
        wildcard: &'q Wildcard,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Expr<'q>, PlanError> {
        let source = wildcard.source.as_ref().map(|name| self.scope.require(name)).transpose()?;
        for name in &wildcard.except {
            self.scope.holders(source, &name.text, &name.span, std::iter::empty())?;
        }
        let except: Vec<_> = wildcard.except.iter().map(|name| name.text.clone()).collect();
        let covered = source.map_or(self.scope.all(), SourceSet::only);
        for source in covered.iter() {
            self.scope.sources[source].use_all(&except);
        }
        let replaced = wildcard.replace.iter().map(|(name, _)| name.text.clone()).collect();
        let values = self.resolve_all(wildcard.replace.iter().map(|(_, value)| value), place)?;
        let mut facts = self.facts_of_reading(covered);
        facts.add(Facts::of_all(&values));
        Ok(self.node(Node::Row { source, except, replaced }, values, syntax, facts))
    }

    /// Warns of comparisons that are valid, but cannot mean what their author meant.
    fn warn_of_slips(&mut self, comparison: &sql::Expr, operator: BinaryOp, sides: &[Expr<'q>]) {
        let is_null = |side: &Expr<'_>| match &side.node {
            Node::Column { name, .. } => name.eq_ignore_ascii_case("nil"),
            other => matches!(other, Node::Literal(Value::Null)),
        };
        let warning = match operator {
            BinaryOp::Equal | BinaryOp::NotEqual if sides.iter().any(is_null) => {
                "is always false: nothing equals or differs from null, and `nil` is just a column that is missing; \
                 use IS NULL, IS NOT NULL or isNull()"
            }
            _ if matches!((sides[0].as_literal(), sides[1].as_literal()), (Some(Value::Str(_)), Some(_))) => {
                "reads no column: quotes of either kind make a string; put a column's name in backticks"
            }
            _ => return,
        };
        self.warn(comparison, format!("`{comparison}` {warning}"));
    }

    pub(super) fn warn(&mut self, about: &sql::Expr, warning: String) {
        self.warnings.insert(Diagnostic::at(&about.span, warning).into_warning());
    }
}

fn member_of_string(string: &sql::Expr) -> PlanError {
    let remedy = "quotes of either kind make a string, so put the name of a column or stream in backticks";
    PlanError::at(&string.span, format!("the string {string} has no members; {remedy}"))
}
