//! Plans the `ALERT` clause: a step after the joins and `WHERE`, and before `HAVING` and the select list.

mod roster;
#[cfg(test)]
mod tests;

use brooklet_core::data::Value;
use brooklet_core::diagnostic::{Diagnostic, Kind};
use brooklet_expr::{BinaryOp, Expr};
use brooklet_sql::{AlertKind, Lasting, Logic};

use self::roster::RosterPlan;
use super::builder::{Builder, KeptRows, State, Step};
use super::joins::Join;
use super::logical::{self, LogicalPlan, Node, Operator};
use super::lower::{Lowering, all_of};
use super::scope::Scope;
use super::{Catalog, PlanError, PlanOptions};
use crate::operator::alert::{Alert, Trigger, Watch};
use crate::operator::window::TimeDomain;

pub struct AlertPlan {
    keys: Vec<Expr>,
    /// Without its roster.
    watch: Watch,
    roster: Option<RosterPlan>,
    written: String,
}

impl AlertPlan {
    /// `terms` are those of `WHERE`.
    pub fn lower(
        lowering: &mut Lowering<'_>,
        plan: &LogicalPlan<'_>,
        joins: &[Join],
        terms: &[Expr],
        options: &PlanOptions,
    ) -> Result<Option<Self>, PlanError> {
        let Some(logical::Alert { syntax: alert, keys, raise, clear }) = &plan.alert else { return Ok(None) };
        let mut keys = lowering.lower_all(keys)?;
        let roster = RosterPlan::lower(lowering, plan.syntax, (joins, terms), &mut keys, options.assignment)?;
        let watches_silence = !matches!(alert.kind, AlertKind::Threshold { clear_silence: None, .. });
        if watches_silence && options.is_event_time && options.idle_timeout.is_none_or(|timeout| timeout.is_zero()) {
            let warning = "in event time, silence is noticed only while other rows arrive; set idleTimeout";
            let warning = Diagnostic::at(&alert.span, warning).with_kind(Kind::NeedsIdleTimeout);
            lowering.warnings.insert(warning.into_warning());
        }
        let watch = match (&alert.kind, raise) {
            (&AlertKind::Threshold { raise_after, clear_after, clear_silence, .. }, Some(raise)) => {
                let raise = lowering.trigger(raise, raise_after)?;
                let clear = match clear {
                    Some(clear) => lowering.trigger(clear, clear_after)?,
                    None if clear_silence.is_some() => Trigger::never(),
                    None => Trigger { holds: raise.fails.clone(), fails: raise.holds.clone(), lasting: clear_after },
                };
                Watch::Threshold { raise, clear, clear_silence }
            }
            (&AlertKind::Silence { millis }, _) => Watch::Silence { millis, roster: None },
            (AlertKind::Threshold { .. }, None) => unreachable!("a threshold has its condition"),
        };
        let plan = Self { keys, watch, roster, written: alert.to_string() };
        if plan.expressions().any(Expr::is_stateful) {
            return Err(PlanError::at(&alert.span, "ALERT counts no hits; count rows with FOR 3 ROWS instead"));
        }
        Ok(Some(plan))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let triggers = match &self.watch {
            Watch::Threshold { raise, clear, .. } => Some([&raise.holds, &raise.fails, &clear.holds, &clear.fails]),
            Watch::Silence { .. } => None,
        };
        self.keys.iter().chain(triggers.into_iter().flatten())
    }

    pub fn step(mut self, builder: &Builder<'_>, scope: &Scope, catalog: &dyn Catalog) -> Result<Step, PlanError> {
        if let Watch::Silence { roster, .. } = &mut self.watch {
            *roster = self.roster.map(|roster| roster.open(scope, catalog)).transpose()?;
        }
        let domain = if builder.options().is_event_time { TimeDomain::Event } else { TimeDomain::Processing };
        let operator = Alert::new(self.keys, self.watch, domain, builder.environment().clone());
        // A kept row may lack a column that an edit has added, which is better than every alert raised twice.
        let state = State { key: builder.keys().alert(), rows: KeptRows::Any };
        Ok(Step::new("alert", ("Alert", self.written), operator).keeping([state]))
    }
}

impl Lowering<'_> {
    fn trigger(&mut self, condition: &logical::Expr<'_>, lasting: Lasting) -> Result<Trigger, PlanError> {
        Ok(Trigger { holds: self.lower(condition)?, fails: self.refuted(condition)?, lasting })
    }

    /// True where standard SQL has the condition false, and not unknown. In this dialect a comparison
    /// with null is false, by which a message that lacks the temperature would clear its alert.
    fn refuted(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let condition = match condition.node {
            Node::Alias(id) if !self.aliases[id].expr.facts.calls.are_volatile => {
                condition.behind_aliases(self.aliases)
            }
            _ => condition,
        };
        match condition.node {
            Node::Operator(Operator::Logic(logic)) => {
                let operator = if logic == Logic::And { BinaryOp::Or } else { BinaryOp::And };
                let terms = condition.operands.iter().map(|term| self.refuted_term(term));
                let terms = terms.collect::<Result<Vec<_>, _>>()?;
                let whole = terms.into_iter().reduce(|left, right| Expr::binary(operator, left, right));
                Ok(whole.unwrap_or_else(|| Expr::literal(Value::Null)))
            }
            Node::Operator(Operator::Not) => self.lower(&condition.operands[0]),
            _ => self.refuted_comparison(condition),
        }
    }

    fn refuted_term(&mut self, term: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        match term.node {
            Node::Alias(id) => self.written_out(id, term, |this| this.refuted(term)),
            _ => self.refuted(term),
        }
    }

    fn refuted_comparison(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let opposite = self.lower(condition)?.inverted();
        let known = self.lower_all(condition.compared())?.into_iter().map(|operand| operand.null_test(true));
        Ok(all_of(known.chain([opposite.clone()])).unwrap_or(opposite))
    }
}
