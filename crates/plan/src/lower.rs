//! Lowers resolved expressions to the form that operators evaluate.

use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp, Value};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::{BinaryOp, Environment, Expr, Function};
use brooklet_sql::{self as sql, Logic};
use indexmap::IndexSet;

use super::datetimes::{Declared, is_spelled_time};
use super::hidden::{Hidden, Work};
use super::logical::{self, Alias, AliasId, Node, Operator};
use super::scope::{Scope, SourceSet};
use super::view::View;
use super::{Catalog, KeyedState, PlanError, PlanOptions, Relation};
use crate::operator::compute::Computation;

/// Lowers the expressions of one statement, and gathers the hidden columns that they need.
pub struct Lowering<'a> {
    pub scope: Scope,
    pub hidden: Hidden,
    pub environment: Arc<Environment>,
    pub warnings: IndexSet<Diagnostic>,
    /// `None` for a statement that cannot read a dictionary.
    pub catalog: Option<&'a dyn Catalog>,
    /// The tables that calls of `dict_get` read.
    pub dictionaries: Vec<Arc<Relation>>,
    pub keyed_state: KeyedState,
    pub has_window: bool,
    /// Whether a window or an alert gives rows other times than they came with.
    pub retimes_rows: bool,
    /// Set in a whole query over history: when it was asked.
    pub asked_at: Option<Timestamp>,
    /// The view of the clause in hand.
    pub view: View,
    /// The view in which the array of `unnest` is read.
    pub unnest_view: View,
    pub aliases: &'a [Alias<'a>],
    /// What reads each of `aliases` in the whole view.
    lowered_aliases: Vec<Expr>,
    /// The declared type of each of `aliases` that has one.
    pub declared_aliases: Vec<Option<Declared>>,
    /// The nodes that have been copied in place of aliases.
    copied: usize,
    /// The height of the aliases that are being written out, one within another.
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(scope: Scope, options: &PlanOptions) -> Self {
        Self {
            view: View::whole(&scope),
            unnest_view: View::whole(&scope),
            scope,
            hidden: Hidden::default(),
            environment: options.environment(),
            warnings: IndexSet::new(),
            catalog: None,
            dictionaries: Vec::new(),
            keyed_state: options.keyed_state.clone(),
            has_window: false,
            retimes_rows: false,
            asked_at: None,
            aliases: &[],
            lowered_aliases: Vec::new(),
            declared_aliases: Vec::new(),
            copied: 0,
            depth: 0,
        }
    }

    /// Lowers every alias. Each comes after those that it reads, so a long chain needs no deep recursion.
    pub fn define_aliases(&mut self, aliases: &'a [Alias<'a>]) -> Result<(), PlanError> {
        self.aliases = aliases;
        for alias in aliases {
            let mut lowered = self.lower(&alias.expr)?;
            // `event_time()` must give a window's end after the grouping, even if WHERE has read it for each row.
            let moves_in_time = self.retimes_rows && alias.expr.facts.calls.read_event_time;
            let is_short = alias.expr.facts.size <= self.environment.limits.sql_depth;
            if alias.is_computed_once && !(moves_in_time && is_short && !alias.expr.facts.calls.are_volatile) {
                let written = format!("{} AS {}", alias.expr.syntax, alias.name.text);
                let column = self.column_for("alias", alias.meaning, &alias.expr.facts);
                lowered = Computation::read_alias(&self.hidden.declare(column, Work::Alias(lowered), written));
            }
            self.lowered_aliases.push(lowered);
            self.declared_aliases.push(self.declared(&alias.expr));
        }
        Ok(())
    }

    /// Runs `lower` for a clause that has another view than the one in hand.
    pub fn in_view<T>(&mut self, view: View, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.view, view);
        let lowered = lower(self);
        self.view = outer;
        lowered
    }

    pub fn lower_all<'e, 'q: 'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e logical::Expr<'q>>,
    ) -> Result<Vec<Expr>, PlanError> {
        let mut lowered = Vec::new();
        for expr in exprs {
            lowered.push(self.lower(expr)?);
        }
        Ok(lowered)
    }

    pub fn lower(&mut self, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        match &expr.node {
            Node::Alias(id) => self.alias(*id, expr),
            Node::Analytic { .. } => self.analytic(expr),
            Node::Aggregate { .. } => self.aggregate(expr),
            Node::Dictionary(call) => self.dictionary(call, expr),
            Node::Element => self.element(expr),
            Node::Scalar(function) if self.reads_keyed_state(function) => self.stored_value(expr),
            _ => self.lower_all(&expr.operands).and_then(|operands| self.combine(expr, operands)),
        }
    }

    /// The value of a select item, which is its alias's own expression and no copy of it.
    pub fn lower_item(&mut self, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        match expr.node {
            Node::Alias(id) => Ok(self.lowered_aliases[id].clone()),
            _ => self.lower(expr),
        }
    }

    /// Builds a node from its lowered operands. It is apart from `lower`, whose frames pile up.
    fn combine(&mut self, expr: &logical::Expr<'_>, operands: Vec<Expr>) -> Result<Expr, PlanError> {
        let mut operands = self.read_times(expr, operands);
        self.compare_recorded_times(expr, &mut operands);
        Ok(match &expr.node {
            Node::Literal(value) => Expr::literal(value.clone()),
            Node::Column { holders, name } => self.column(*holders, name),
            Node::Member(name) => operands.remove(0).member(name.clone()),
            Node::Row { source, except, replaced } => self.row(*source, except, replaced, operands, expr.span())?,
            Node::Meta { source: None, key } => Expr::meta(key.as_deref()),
            Node::Meta { source: Some(source), key } => {
                key.iter().cloned().fold(Expr::hidden(self.scope.sources[*source].meta_column()), Expr::member)
            }
            Node::Operator(Operator::Binary(sql::BinaryOp::Concat)) => {
                Expr::concatenation(operands, &self.environment).map_err(|error| PlanError::at(expr.span(), error))?
            }
            Node::Operator(operator) => apply(*operator, operands),
            Node::Scalar(function) => self.scalar(function, operands, expr.span())?,
            Node::CatalogCall(_, function) => {
                let call = Expr::catalog_call(function.clone(), operands, &self.environment);
                call.map_err(|error| PlanError::at(expr.span(), error))?
            }
            Node::RowNumber { descending } => self.row_number(expr, operands, descending)?,
            Node::WindowValue(value) => self.hidden.window_value(*value),
            Node::AlertValue(function) => Expr::hidden(function.name),
            Node::Within => {
                let message = "can only be a whole term of the ON that joins two streams by time";
                return Err(PlanError::at(expr.span(), format!("{}() {message}", logical::WITHIN_FUNCTION)));
            }
            Node::Alias(_) | Node::Analytic { .. } | Node::Aggregate { .. } | Node::Dictionary(_) | Node::Element => {
                unreachable!("`lower` does not combine these")
            }
        })
    }

    /// Reads a column of whichever of `holders` the view has.
    pub fn column(&self, holders: SourceSet, name: &Text) -> Expr {
        let in_view = Some(holders & self.view.sources).filter(|in_view| !in_view.is_empty());
        match in_view.unwrap_or(holders).single() {
            Some(only) if self.scope.sources.len() > 1 => Expr::column_of(self.scope.sources[only].part, name.clone()),
            _ => Expr::column(name.clone()),
        }
    }

    fn alias(&mut self, id: AliasId, read: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let definition = &self.aliases[id].expr;
        let lowered = &self.lowered_aliases[id];
        let is_in_view = definition.facts.sources.without(self.view.sources).is_empty()
            && self.hidden.latest_phase_in([lowered]) <= self.view.computed;
        if !is_in_view {
            // The clause runs before the alias's hidden column is filled, so it computes the value for itself.
            return self.written_out(id, read, |this| this.lower(definition)).map(Expr::behind_alias);
        }
        self.count_copy(read.facts.size, read)?;
        Ok(self.lowered_aliases[id].clone().behind_alias())
    }

    /// Runs `lower` on an alias's definition in place of `read`. A chain of aliases can stand for a huge tree, so
    /// both the size and the depth are bounded.
    pub fn written_out(
        &mut self,
        id: AliasId,
        read: &logical::Expr<'_>,
        lower: impl FnOnce(&mut Self) -> Result<Expr, PlanError>,
    ) -> Result<Expr, PlanError> {
        let definition = &self.aliases[id].expr;
        self.count_copy(definition.facts.size, read)?;
        self.depth += definition.syntax.height();
        if self.depth > self.environment.limits.sql_depth {
            let message = "with its aliases written out, this nests deeper than limits.sql_depth";
            return Err(PlanError::at(read.span(), message));
        }
        let lowered = lower(self);
        self.depth -= definition.syntax.height();
        lowered
    }

    fn count_copy(&mut self, size: usize, read: &logical::Expr<'_>) -> Result<(), PlanError> {
        self.copied += size;
        if self.copied > self.environment.limits.sql_bytes {
            let message = "with its aliases written out, the rule is larger than limits.sql_bytes";
            return Err(PlanError::at(read.span(), message));
        }
        Ok(())
    }

    /// The row as an object. `values` are those of `replaced`.
    fn row(
        &mut self,
        source: Option<usize>,
        except: &[Text],
        replaced: &[Text],
        values: Vec<Expr>,
        span: &sql::Span,
    ) -> Result<Expr, PlanError> {
        let mut row = Expr::row(source.map(|source| self.scope.sources[source].part));
        if !except.is_empty() {
            let names = Expr::literal(Value::Array(except.iter().cloned().map(Value::Str).collect()));
            row = self.call_by_name("erase", vec![row, names], span)?;
        }
        if !replaced.is_empty() {
            let members =
                replaced.iter().zip(values).flat_map(|(name, value)| [Expr::literal(name.clone().into()), value]);
            let replacements = self.call_by_name("object_construct", members.collect(), span)?;
            row = self.call_by_name("object_concat", vec![row, replacements], span)?;
        }
        Ok(row)
    }

    pub fn call_by_name(&self, function: &str, arguments: Vec<Expr>, span: &sql::Span) -> Result<Expr, PlanError> {
        let call = Function::find(function).and_then(|function| Expr::call(function, arguments, &self.environment));
        call.map_err(|error| PlanError::at(span, error))
    }
}

fn apply(operator: Operator, operands: Vec<Expr>) -> Expr {
    let mut operands = operands.into_iter();
    let mut next = || operands.next().unwrap_or_else(|| Expr::literal(Value::Null));
    match operator {
        Operator::Index => next().index(next()),
        Operator::Slice { has_from, has_to } => next().slice(has_from.then(&mut next), has_to.then(&mut next)),
        Operator::Negate => next().negated(),
        Operator::Not => next().inverted(),
        Operator::Binary(operator) => Expr::binary(compiled(operator), next(), next()),
        Operator::Logic(logic) => {
            let operator = if logic == Logic::And { BinaryOp::And } else { BinaryOp::Or };
            let first = next();
            operands.fold(first, |left, right| Expr::binary(operator, left, right))
        }
        Operator::IsNull { negated } => next().null_test(negated),
        Operator::Between { negated } => next().between(next(), next(), negated),
        Operator::InList { negated } => next().in_list(operands.collect(), negated),
        Operator::InArray { negated } => next().in_array(next(), negated),
        Operator::Like { negated } => next().like(next(), negated),
        Operator::Case { has_subject, branches } => {
            let subject = has_subject.then(&mut next);
            let arms = (0..branches).map(|_| (next(), next())).collect();
            Expr::case(subject, arms, operands.next())
        }
        Operator::AsNumber => {
            Expr::case(None, vec![(next(), Expr::literal(Value::Int(1)))], Some(Expr::literal(Value::Int(0))))
        }
    }
}

/// `None` if there are no terms.
pub fn all_of(terms: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    terms.into_iter().reduce(|left, right| Expr::binary(BinaryOp::And, left, right))
}

/// The column and the value of `column = constant`, where the column is the driving source's and the value is not null.
pub fn equality(term: &logical::Expr<'_>, aliases: &[Alias<'_>], scope: &Scope) -> Option<(Text, Value)> {
    let [left, right] = term.as_equality()?;
    let (column, value) = right.as_literal().map(|it| (left, it)).or(left.as_literal().map(|it| (right, it)))?;
    match &column.behind_aliases(aliases).node {
        Node::Column { holders, name } if holders.single() == Some(scope.driver) && !value.is_null() => {
            (!is_spelled_time(scope, scope.driver, name)).then(|| (name.clone(), value.clone()))
        }
        _ => None,
    }
}

fn compiled(op: sql::BinaryOp) -> BinaryOp {
    macro_rules! same_names {
        ($($name:ident)*) => {
            match op {
                $(sql::BinaryOp::$name => BinaryOp::$name,)*
                sql::BinaryOp::Concat => unreachable!("`||` is lowered as a call"),
            }
        };
    }
    same_names!(Equal NotEqual Less LessOrEqual Greater GreaterOrEqual Add Subtract Multiply Divide Remainder
        BitAnd BitOr BitXor ShiftLeft ShiftRight)
}
