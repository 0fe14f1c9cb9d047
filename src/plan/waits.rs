//! How long a row waits before the select list, for the calls of `delay` and `dedup_trigger` in it.
//!
//! Invariant: a call adds to the wait only where it would be evaluated, so one in a `CASE` delays
//! just the rows that take its branch.

use super::PlanError;
use super::hidden::Phase;
use super::lower::{Lowering, Place};
use crate::expr::{BinaryOp, Expr};
use crate::sql::{self, ExprKind as K, SelectItem};

pub const DELAY: &str = "delay";
pub const DEDUP_TRIGGER: &str = "dedup_trigger";

const WAIT: Place = Place { name: "what decides how long a row waits", latest: Phase::Grouped };

#[derive(Default)]
pub struct Waits {
    /// In milliseconds.
    pub terms: Vec<Expr>,
    /// Rows leave as their ranges end, and not in the order in which they came.
    pub by_range: bool,
}

impl Waits {
    pub fn lower(lowering: &mut Lowering, items: &[SelectItem]) -> Result<Self, PlanError> {
        let mut waits = Self::default();
        lowering.within(WAIT, |this| items.iter().try_for_each(|item| waits.add(this, &item.expr)))?;
        Ok(waits)
    }

    fn add(&mut self, lowering: &mut Lowering, expr: &sql::Expr) -> Result<(), PlanError> {
        match &expr.kind {
            K::Case(case) => return self.add_case(lowering, case),
            K::Call(call) => match (call.function.as_str(), &call.arguments[..]) {
                (DELAY, [millis, _]) => self.terms.push(lowering.lower(millis)?),
                (DEDUP_TRIGGER, [_, end, now, _]) => {
                    self.terms.push(Expr::binary(BinaryOp::Subtract, lowering.lower(end)?, lowering.lower(now)?));
                    self.by_range = true;
                }
                _ => {}
            },
            _ => {}
        }
        expr.children().into_iter().try_for_each(|child| self.add(lowering, child))
    }

    fn add_case(&mut self, lowering: &mut Lowering, case: &sql::Case) -> Result<(), PlanError> {
        let mut totals = Vec::new();
        for result in case.branches.iter().map(|(_, result)| result).chain(&case.otherwise) {
            let known = self.terms.len();
            self.add(lowering, result)?;
            totals.push(self.terms.drain(known..).reduce(|sum, term| Expr::binary(BinaryOp::Add, sum, term)));
        }
        if totals.iter().any(Option::is_some) {
            let mut totals = totals.into_iter().map(|total| total.unwrap_or_else(|| Expr::literal(0i64.into())));
            let subject = lowering.lower_all(&case.subject)?.pop();
            let conditions = lowering.lower_all(case.branches.iter().map(|(condition, _)| condition))?;
            let arms = conditions.into_iter().zip(totals.by_ref()).collect();
            self.terms.push(Expr::case(subject, arms, totals.next()));
        }
        Ok(())
    }
}
