//! Lowers calls of analytic functions, such as `lag`.
//!
//! Invariant: a call sees every event of the stream whose columns it reads, and so runs before the joins. One that
//! reads a table, or several streams, sees the joined rows.
//!
//! Without a schema, only the rows can tell whose column a bare name is. Such a call is computed in each place where it
//! may belong, and a joined row takes the result from the place that had its columns.

use brooklet_core::data::{Text, Value};
use brooklet_expr::{Analytic, BinaryOp, Expr, Function, Over};

use super::PlanError;
use super::digest::Digest;
use super::hidden::Work;
use super::logical::{self, Node};
use super::lower::{Lowering, all_of};
use super::scope::SourceSet;
use super::view::View;

impl Lowering<'_> {
    pub fn analytic(&mut self, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let whole = View::whole(&self.scope);
        let mut early = View::early_ones(&self.scope, &expr.facts);
        early.retain(|_| !expr.facts.reads_element);
        let covers_all = |view: &View| expr.facts.sources.without(view.sources).is_empty();
        let view = match early.first() {
            None => whole,
            Some(first) if covers_all(first) => *first,
            Some(_) => return self.analytic_in_doubt(expr, early),
        };
        let read = self.analytic_in(view, expr)?;
        self.if_computed(read, expr)
    }

    /// Declares the call's hidden column as it is in `view`, and reads it.
    fn analytic_in(&mut self, view: View, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let outer = std::mem::replace(&mut self.view, view);
        let read = self.lower_all(&expr.operands).and_then(|operands| self.declare_call(expr, operands));
        self.view = outer;
        read
    }

    fn declare_call(&mut self, expr: &logical::Expr<'_>, mut operands: Vec<Expr>) -> Result<Expr, PlanError> {
        let Node::Analytic { function, arguments, has_when } = expr.node else { unreachable!("the node is analytic") };
        let when = operands.pop_if(|_| has_when);
        let over = Over { partition_by: operands.split_off(arguments), when };
        let work = self.analytic_work(function, operands, over, expr)?;
        let column = self.column_for(function.name, expr.meaning, &expr.facts);
        Ok(Expr::hidden(self.hidden.declare(column, work, expr.syntax.to_string())))
    }

    fn analytic_work(
        &self,
        function: &'static Function,
        arguments: Vec<Expr>,
        over: Over,
        expr: &logical::Expr<'_>,
    ) -> Result<Work, PlanError> {
        let inputs = arguments.iter().chain(&over.partition_by).chain(&over.when).cloned().collect();
        let call = Analytic::new(function, arguments, over, &self.environment);
        Ok(Work::Analytic { call: Box::new(call.map_err(|error| PlanError::at(expr.span(), error))?), inputs })
    }

    /// For a call whose columns may be those of each of `early`, or else of the joined row.
    fn analytic_in_doubt(&mut self, expr: &logical::Expr<'_>, mut early: Vec<View>) -> Result<Expr, PlanError> {
        let mut doubtful: Vec<(SourceSet, Text)> = Vec::new();
        for node in logical::Expr::nodes([expr], self.aliases) {
            if let Node::Column { holders, name } = &node.node
                && self.scope.is_in_doubt(*holders, name)
                && doubtful.iter().all(|(_, known)| known != name)
            {
                doubtful.push((*holders, name.clone()));
            }
        }
        // A wildcard leaves no doubt, since it stands for the event. Nor does a declared column.
        if doubtful.is_empty() {
            early.truncate(1);
        }
        early.retain(|view| self.view.includes(*view));
        let mut results = early.iter().map(|view| self.analytic_in(*view, expr)).collect::<Result<Vec<_>, _>>()?;
        if results.is_empty() {
            return Err(self.too_early(expr));
        }
        if doubtful.is_empty() || !self.sees_whole(&expr.facts) {
            // A row that is not joined yet has only the result of its own stream.
            return if results.len() == 1 { Ok(results.remove(0)) } else { self.first_of(results, expr) };
        }
        results.push(self.analytic_in(View::whole(&self.scope), expr)?);
        let choice = self.choice_among(&early, &doubtful, expr)?;
        let first = results.remove(0);
        let arms = results.into_iter().zip(1..).map(|(result, position)| (number(position), result));
        Ok(Expr::case(Some(choice), arms.collect(), Some(first)))
    }

    fn first_of(&self, results: Vec<Expr>, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        self.call_by_name("coalesce", results, expr.span())
    }

    /// The position in `early` of the first view that has the joined row's `doubtful` columns, or else their number.
    /// A row that lacks some of the columns cannot tell, and goes as the last row that could.
    fn choice_among(
        &mut self,
        early: &[View],
        doubtful: &[(SourceSet, Text)],
        expr: &logical::Expr<'_>,
    ) -> Result<Expr, PlanError> {
        let has_all = all_of(doubtful.iter().map(|(_, name)| Expr::column(name.clone()).null_test(true)));
        let has_all = has_all.unwrap_or_else(|| Expr::literal(Value::Bool(true)));
        let mut shown = Vec::new();
        let mut unshown = Vec::new();
        for (position, &view) in early.iter().enumerate() {
            let mut is_proven = has_all.clone();
            if early.len() > 1 {
                // Rows that found no partner may have shown whose the columns are.
                let proof = Expr::case(None, vec![(has_all.clone(), Expr::literal(Value::Bool(true)))], None);
                let earlier_proof = self.in_view(view, |this| this.latest("proof", vec![proof], doubtful, expr))?;
                is_proven = Expr::binary(BinaryOp::Or, is_proven, earlier_proof);
            }
            let fits = all_of(doubtful.iter().map(|(holders, name)| self.is_null_or_of(*holders & view.sources, name)));
            shown.extend(all_of(fits.clone().into_iter().chain([is_proven])).map(|it| (it, number(position))));
            unshown.extend(fits.map(|fits| (fits, Expr::literal(Value::Null))));
        }
        let choice = Expr::case(None, [shown, unshown].concat(), Some(number(early.len())));
        // Where every event gets through the joins, the joined rows are as good as the events for a stream's column.
        let at_first = number(if self.scope.keeps_every_event { early.len() } else { 0 });
        self.in_view(View::whole(&self.scope), |this| this.latest("place", vec![choice, at_first], doubtful, expr))
    }

    /// True where a joined row's column is null, or is that of one of `sources`.
    fn is_null_or_of(&self, sources: SourceSet, column: &Text) -> Expr {
        let parts = sources.iter().map(|source| self.scope.sources[source].part);
        let is_theirs = parts.map(|part| Expr::column_of(part, column.clone()).null_test(true));
        is_theirs
            .fold(Expr::column(column.clone()).null_test(false), |one, other| Expr::binary(BinaryOp::Or, one, other))
    }

    /// Declares a call of `latest` that helps `expr` to find the source of its `doubtful` columns, and reads it.
    fn latest(
        &mut self,
        purpose: &str,
        arguments: Vec<Expr>,
        doubtful: &[(SourceSet, Text)],
        expr: &logical::Expr<'_>,
    ) -> Result<Expr, PlanError> {
        let work =
            self.analytic_work(Function::find("latest").map_err(PlanError::new)?, arguments, Over::default(), expr)?;
        let column = self.column_for(purpose, Digest::of(purpose).with(&expr.meaning).finish(), &expr.facts);
        let names: Vec<_> = doubtful.iter().map(|(_, name)| name.as_str()).collect();
        Ok(Expr::hidden(self.hidden.declare(column, work, format!("the source of {}", names.join(" and ")))))
    }
}

fn number(position: usize) -> Expr {
    Expr::literal(Value::Int(position as i64))
}
