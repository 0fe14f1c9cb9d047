//! Plans the `ALERT` clause: a step after the joins and `WHERE`, and before `HAVING` and the select list.

mod roster;
#[cfg(test)]
mod tests;

use brooklet_core::diagnostic::{Diagnostic, Kind};
use brooklet_expr::Expr;
use brooklet_sql::{AlertKind, Lasting, Span};

use self::roster::RosterPlan;
use super::builder::{Builder, KeptRows, State, Step};
use super::joins::Join;
use super::logical::{self, LogicalPlan};
use super::lower::Lowering;
use super::scope::Scope;
use super::{Catalog, PlanError, PlanOptions};
use crate::operator::alert::{Alert, Trigger, Watch};

pub struct AlertPlan {
    keys: Vec<Expr>,
    watch: Watch,
    roster: Option<RosterPlan>,
    written: String,
    span: Span,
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
            (&AlertKind::Silence { millis }, _) => Watch::Silence { millis },
            (AlertKind::Threshold { .. }, None) => unreachable!("a threshold has its condition"),
        };
        let plan = Self { keys, watch, roster, written: alert.to_string(), span: alert.span.clone() };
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

    pub fn step(self, builder: &Builder<'_>, scope: &Scope, catalog: &dyn Catalog) -> Result<Step, PlanError> {
        let Self { keys, watch, .. } = self;
        let domain = builder.time_domain();
        let environment = builder.environment().clone();
        let operator = match self.roster {
            None => {
                builder.following_time(move || Alert::new(keys.clone(), watch.clone(), domain, environment.clone()))
            }
            Some(_) if builder.time_key.is_some() => {
                let message = "under a WATERMARK_KEY, a listed device that never reports has no event time to be \
                               silent in; remove the rule's isEventTime";
                return Err(PlanError::at(&self.span, message));
            }
            Some(roster) => {
                Box::new(Alert::new(keys, watch, domain, environment).expecting(roster.open(scope, catalog)?))
            }
        };
        // A kept row may lack a column that an edit has added, which is better than every alert raised twice.
        let state = State { key: builder.keys().alert(), rows: KeptRows::Any };
        Ok(Step::boxed("alert", ("Alert", self.written), operator).keeping([state]))
    }
}

impl Lowering<'_> {
    fn trigger(&mut self, condition: &logical::Expr<'_>, lasting: Lasting) -> Result<Trigger, PlanError> {
        Ok(Trigger { holds: self.lower(condition)?, fails: self.refuted(condition)?, lasting })
    }
}
