//! Lowers calls. One that needs more than its own row becomes a hidden column, which an earlier step of the rule fills.

use brooklet_core::data::{Column, Part, Text, Value};
use brooklet_expr::{Expr, Function};
use brooklet_sql::Span;

use super::PlanError;
use super::builder::Step;
use super::digest::Digest;
use super::grouped::AggregateCall;
use super::hidden::{HiddenColumn, RowNumber, Work, hidden_name};
use super::logical::{self, Facts, Node, Phase, WindowValue};
use super::lower::Lowering;
use super::state_keys::StateKind;
use super::view::View;
use crate::operator::order::SortKey;
use crate::operator::unnest::Unnest;

/// Each is a step that sorts and copies every row.
const MAX_ROW_NUMBERS: usize = 64;

impl Lowering<'_> {
    /// Describes the hidden column of a value that is computed in the view in hand.
    pub fn column_for(&self, stem: &str, meaning: Digest, facts: &Facts) -> HiddenColumn {
        let sources = facts.sources & self.view.sources;
        let meaning_in_view = match sources == facts.sources {
            true => meaning,
            false => Digest::of("in a view").with(&meaning).list(sources.iter()).finish(),
        };
        let phase = if facts.phase >= Phase::Grouped { facts.phase } else { self.scope.phase_of_all(sources) };
        let is_of_one_stream = self.scope.joins_in_window() && phase == Phase::Event;
        HiddenColumn {
            name: hidden_name(stem, meaning_in_view),
            meaning,
            meaning_in_view,
            phase,
            stream: is_of_one_stream.then(|| sources.single().unwrap_or(self.scope.driver)),
            follows_unnest: facts.reads_element,
        }
    }

    /// Whether the clause in hand runs late enough to read what is computed after every join that `facts` needs.
    pub fn sees_whole(&self, facts: &Facts) -> bool {
        self.view.has(facts.sources, self.scope.phase_of_all(facts.sources))
    }

    /// The refusal of a value whose hidden column is filled only after the clause in hand has run.
    pub fn too_early(&self, expr: &logical::Expr<'_>) -> PlanError {
        let message = match self.view.computed {
            None => {
                "the ON of a join by time cannot read an analytic function, a dictionary or the elements of unnest; \
                     move the term to WHERE"
                    .to_owned()
            }
            Some(_) => format!(
                "`{}` is known only after a join that this clause comes before; move the term to WHERE, or compute \
                 it in an earlier rule",
                expr.syntax
            ),
        };
        PlanError::at(expr.span(), message)
    }

    /// Gives `read` back, if the clause in hand can read its hidden columns.
    pub fn if_computed(&self, read: Expr, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        if self.hidden.latest_phase_in([&read]) <= self.view.computed { Ok(read) } else { Err(self.too_early(expr)) }
    }

    pub fn scalar(
        &mut self,
        function: &'static Function,
        arguments: Vec<Expr>,
        span: &Span,
    ) -> Result<Expr, PlanError> {
        if self.has_window && function.counts_windows() {
            // The end of a window is the time of its hit.
            self.hidden.window_value(WindowValue::End);
        }
        let call = Expr::call(function, arguments, &self.environment).map_err(|error| PlanError::at(span, error))?;
        Ok(self.frozen_clock(function, &call).unwrap_or(call))
    }

    pub fn aggregate(&mut self, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let Node::Aggregate { function, is_distinct, has_filter, .. } = expr.node else {
            unreachable!("the node is an aggregate")
        };
        let name = aggregate_name(function, expr.meaning);
        if self.hidden.aggregates.iter().all(|call| call.column.name != name) {
            let arguments = self.lower_all(&expr.operands)?;
            let mut arguments = self.read_times(expr, arguments);
            let filter = arguments.pop_if(|_| has_filter);
            if function.name == "duration" {
                arguments[0] = self.truth_or_null(&expr.operands[0])?;
            }
            if arguments.is_empty() {
                // `count(*)` counts rows without building them.
                arguments.push(Expr::literal(Value::Bool(true)));
            }
            let column = Column { name: name.clone(), part: Part::HIDDEN };
            let span = expr.span().clone();
            self.hidden.aggregates.push(AggregateCall {
                function,
                arguments,
                filter,
                is_distinct,
                column,
                in_where: false,
                span,
            });
        }
        Ok(Expr::hidden(name))
    }

    /// `operands` are the keys of `PARTITION BY`, then one for each of `descending`.
    pub fn row_number(
        &mut self,
        expr: &logical::Expr<'_>,
        mut operands: Vec<Expr>,
        descending: &[bool],
    ) -> Result<Expr, PlanError> {
        let column = hidden_name("row_number", expr.meaning);
        if self.hidden.row_numbers.iter().any(|known| known.column == column) {
            return Ok(Expr::hidden(column));
        }
        if self.hidden.row_numbers.len() == MAX_ROW_NUMBERS {
            let message =
                format!("a query can call row_number() {MAX_ROW_NUMBERS} times at most; reuse it by an alias");
            return Err(PlanError::at(expr.span(), message));
        }
        let keys = operands.split_off(operands.len() - descending.len());
        self.hidden.row_numbers.push(RowNumber {
            column: column.clone(),
            partition_by: operands,
            order_by: keys
                .into_iter()
                .zip(descending)
                .map(|(expr, &descending)| SortKey { expr, descending })
                .collect(),
            written: expr.syntax.to_string(),
        });
        Ok(Expr::hidden(column))
    }

    /// An element of `unnest`. Its step makes a row of each, just before the first clause that reads them.
    pub fn element(&mut self, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let mut column = self.in_view(self.unnest_view, |this| this.column_for("element", expr.meaning, &expr.facts));
        if self.scope.joins_in_window() {
            // A window takes whole events, so they are split only once it has closed and they are joined.
            column.phase = column.phase.max(Phase::Streams);
            column.stream = None;
        }
        let read = Expr::hidden(column.name.clone());
        if !self.hidden.has(&column.name) {
            let array = self.in_view(self.unnest_view, |this| this.lower(&expr.operands[0]))?;
            let check = Function::find("unnest").and_then(|unnest| unnest.check(std::slice::from_ref(&array)));
            check.map_err(|error| PlanError::at(expr.span(), error))?;
            let operator = Unnest::new(array.clone(), column.name.clone(), self.environment.clone());
            let step = Step::new(Unnest::KIND, ("ProjectSet", expr.syntax.to_string()), operator);
            self.hidden.declare(column, Work::Step { step, inputs: vec![array] }, expr.syntax.to_string());
        }
        self.if_computed(read, expr)
    }

    /// The view in which to look up a key for the clause in hand.
    pub fn lookup_view(&self, expr: &logical::Expr<'_>, facts: &Facts) -> Result<View, PlanError> {
        if self.sees_whole(facts) {
            return Ok(self.view);
        }
        let early = View::early_ones(&self.scope, facts);
        early.into_iter().find(|early| self.view.includes(*early)).ok_or_else(|| self.too_early(expr))
    }
}

/// The hidden column of an aggregate, by which its saved state is found too.
pub fn aggregate_name(function: &Function, meaning: Digest) -> Text {
    hidden_name(function.name, StateKind::Aggregate.key().with(&meaning).finish())
}
