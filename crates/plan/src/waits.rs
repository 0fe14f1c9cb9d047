//! How long a row waits before the select list, for the calls of `delay` and `dedup_trigger` in it.
//!
//! Invariant: a call adds to the wait only where it would be evaluated, so one in a `CASE` delays
//! just the rows that take its branch.

use brooklet_expr::{BinaryOp, Expr};

use super::PlanError;
use super::logical::{self, DEDUP_TRIGGER, DELAY, LogicalPlan, Node, Operator, Phase};
use super::lower::Lowering;

#[derive(Default)]
pub struct Waits {
    /// In milliseconds.
    pub terms: Vec<Expr>,
    /// Rows leave as their ranges end, and not in the order in which they came.
    pub by_range: bool,
}

impl Waits {
    pub fn lower(lowering: &mut Lowering<'_>, plan: &LogicalPlan<'_>) -> Result<Self, PlanError> {
        let mut waits = Self::default();
        plan.written_items().try_for_each(|expr| waits.add(lowering, expr))?;
        Ok(waits)
    }

    fn add(&mut self, lowering: &mut Lowering<'_>, expr: &logical::Expr<'_>) -> Result<(), PlanError> {
        match (&expr.node, &expr.operands[..]) {
            (&Node::Operator(Operator::Case { has_subject, branches }), operands) => {
                return self.add_case(lowering, operands.split_at(usize::from(has_subject)), branches);
            }
            (Node::Scalar(function), [millis, _]) if function.name == DELAY => {
                self.terms.push(early(lowering, millis)?)
            }
            (Node::Analytic { function, arguments: 4, .. }, [_, end, now, ..]) if function.name == DEDUP_TRIGGER => {
                self.terms.push(Expr::binary(BinaryOp::Subtract, early(lowering, end)?, early(lowering, now)?));
                self.by_range = true;
            }
            _ => {}
        }
        expr.operands.iter().try_for_each(|operand| self.add(lowering, operand))
    }

    fn add_case(
        &mut self,
        lowering: &mut Lowering<'_>,
        (subject, rest): (&[logical::Expr<'_>], &[logical::Expr<'_>]),
        branches: usize,
    ) -> Result<(), PlanError> {
        let (arms, otherwise) = rest.split_at(2 * branches);
        let mut totals = Vec::new();
        for result in arms.iter().skip(1).step_by(2).chain(otherwise) {
            let known = self.terms.len();
            self.add(lowering, result)?;
            totals.push(self.terms.drain(known..).reduce(|sum, term| Expr::binary(BinaryOp::Add, sum, term)));
        }
        if totals.iter().any(Option::is_some) {
            let mut totals = totals.into_iter().map(|total| total.unwrap_or_else(|| Expr::literal(0i64.into())));
            let subject = subject.first().map(|subject| early(lowering, subject)).transpose()?;
            let conditions = arms.iter().step_by(2).map(|condition| early(lowering, condition));
            let arms = conditions.collect::<Result<Vec<_>, _>>()?.into_iter().zip(totals.by_ref()).collect();
            self.terms.push(Expr::case(subject, arms, totals.next()));
        }
        Ok(())
    }
}

/// Lowers what decides a wait, which comes before rows are numbered.
fn early(lowering: &mut Lowering<'_>, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
    if expr.facts.phase > Phase::Grouped {
        let message = format!("{} cannot stand in what decides how long a row waits", expr.syntax);
        return Err(PlanError::at(expr.span(), message));
    }
    lowering.lower(expr)
}
