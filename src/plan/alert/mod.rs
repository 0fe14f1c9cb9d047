//! Plans the `ALERT` clause: a step after the joins and `WHERE`, and before `HAVING` and the select list.

mod roster;
#[cfg(test)]
mod tests;

use self::roster::RosterPlan;
use super::builder::{Builder, Step};
use super::hidden::Phase;
use super::joins::Join;
use super::lineage::{Traits, without_thresholds};
use super::lower::{Facts, Lowering, Place, all_of};
use super::scope::Scope;
use super::{Catalog, PlanError, PlanOptions, RelationKind};
use crate::data::Value;
use crate::expr::{BinaryOp, Expr, Function};
use crate::operator::alert::{Alert, STATE, Trigger, Watch};
use crate::operator::window::TimeDomain;
use crate::sql::{self, AlertKind, Call, ExprKind as K, Lasting, Logic, Select, Span};

const ALERT: Place = Place::per_row("ALERT");

pub struct AlertPlan {
    keys: Vec<Expr>,
    /// Without its roster.
    watch: Watch,
    roster: Option<RosterPlan>,
    /// What determines its state. An edit of a threshold or a duration keeps the alerts that are raised.
    essence: String,
    written: String,
}

impl AlertPlan {
    /// `terms` are those of `WHERE`.
    pub fn lower(
        lowering: &mut Lowering,
        select: &Select,
        (joins, terms): (&[Join], &[Expr]),
        options: &PlanOptions,
    ) -> Result<Option<Self>, PlanError> {
        let Some(alert) = &select.alert else { return Ok(None) };
        check_sources(select, &lowering.scope, &alert.span)?;
        let mut keys = lowering.within(ALERT, |this| this.lower_all(&alert.keys))?.0;
        let roster = RosterPlan::lower(lowering, select, (joins, terms), &mut keys, options.share)?;
        let watches_silence = !matches!(alert.kind, AlertKind::Threshold { clear_silence: None, .. });
        if watches_silence && options.is_event_time && options.idle_timeout.is_none_or(|timeout| timeout.is_zero()) {
            let warning = "in event time, silence is noticed only while other rows arrive; set idleTimeout";
            lowering.warnings.insert(warning.to_owned());
        }
        let (watch, essence) = match &alert.kind {
            &AlertKind::Silence { millis } => (Watch::Silence { millis, roster: None }, "silent".to_owned()),
            AlertKind::Threshold { raise, raise_after, clear, clear_after, clear_silence } => {
                let essence = without_thresholds(Some(raise));
                let raise = lowering.trigger(raise, *raise_after)?;
                let clear = match clear {
                    Some(clear) => lowering.trigger(clear, *clear_after)?,
                    None if clear_silence.is_some() => Trigger::never(),
                    None => Trigger { holds: raise.fails.clone(), fails: raise.holds.clone(), lasting: *clear_after },
                };
                (Watch::Threshold { raise, clear, clear_silence: *clear_silence }, essence)
            }
        };
        let by: Vec<_> = alert.keys.iter().map(ToString::to_string).collect();
        let (essence, written) = (format!("{by:?} {essence}"), alert.to_string());
        let plan = Self { keys, watch, roster, essence, written };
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
        let traits = Some(Traits { own: self.essence, keeps_no_rows: true, ..Traits::default() });
        Ok(Step { is_stateful: true, traits, ..Step::new("alert", ("Alert", self.written), operator) })
    }
}

fn check_sources(select: &Select, scope: &Scope, span: &Span) -> Result<(), PlanError> {
    let streams = scope.sources.iter().filter(|source| source.relation.kind == RelationKind::Stream).count();
    let problem = match streams {
        0 => "watches a stream, and this query reads a table",
        1 if select.window.is_none() => return Ok(()),
        1 => "takes no window; send the windows to a memory topic, and raise the alert in a rule that reads it",
        _ => "watches one stream; send the join to a memory topic, and raise the alert in a rule that reads it",
    };
    Err(PlanError::at(span, format!("ALERT {problem}")))
}

/// `late_terms` are those of `WHERE` that cannot be judged row by row.
pub fn check_order(alert: &sql::Alert, lowering: &Lowering, late_terms: &[Expr]) -> Result<(), PlanError> {
    let message = match (lowering.hidden.aggregates.is_empty(), late_terms.is_empty()) {
        (false, _) => "ALERT takes no aggregates; compute them in an earlier rule",
        (_, false) => "WHERE comes before ALERT, so it cannot read the alert's state; move that term to HAVING",
        _ => return Ok(()),
    };
    Err(PlanError::at(&alert.span, message))
}

impl Lowering {
    /// `alert_state()` or `alert_since()`, whose hidden columns have their names.
    pub fn alert_value(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        self.check_count(function, call, span)?;
        if !self.has_alert {
            self.warnings.insert(format!("`{call}` is always null, because the rule has no ALERT"));
            return Ok(Expr::literal(Value::Null));
        }
        if self.place.latest < Phase::Grouped {
            return Err(self.misplaced(call, span));
        }
        self.facts.add(Facts { phase: Phase::Grouped, ..Facts::default() });
        self.reads_alert_state |= function.name == STATE && self.place == Place::SELECT;
        Ok(Expr::hidden(function.name))
    }

    fn trigger(&mut self, condition: &sql::Expr, lasting: Lasting) -> Result<Trigger, PlanError> {
        let lower =
            |this: &mut Self| Ok(Trigger { holds: this.lower(condition)?, fails: this.refuted(condition)?, lasting });
        self.within(ALERT, lower).map(|(trigger, _)| trigger)
    }

    /// True where standard SQL has the condition false, and not unknown. In this dialect a comparison
    /// with null is false, by which a message that lacks the temperature would clear its alert.
    fn refuted(&mut self, condition: &sql::Expr) -> Result<Expr, PlanError> {
        let condition = condition.bare();
        let operands = match &condition.kind {
            K::Logic { op, terms } => {
                let op = if *op == Logic::And { BinaryOp::Or } else { BinaryOp::And };
                let terms = terms.iter().map(|term| self.refuted(term)).collect::<Result<Vec<_>, _>>()?;
                let whole = terms.into_iter().reduce(|left, right| Expr::binary(op, left, right));
                return Ok(whole.unwrap_or_else(|| Expr::literal(Value::Null)));
            }
            K::Not(inner) => return self.lower(inner),
            K::InList { operand, .. } => vec![&**operand],
            K::Binary { .. } | K::Between { .. } | K::InArray { .. } | K::Like { .. } => condition.children(),
            _ => Vec::new(),
        };
        let opposite = self.lower(condition)?.inverted();
        let known = self.lower_all(operands)?.into_iter().map(|operand| operand.null_test(true));
        Ok(all_of(known.chain([opposite.clone()])).unwrap_or(opposite))
    }
}
