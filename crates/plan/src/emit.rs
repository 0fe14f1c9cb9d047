//! Plans the `EMIT` clause: the last step before the select list.

use brooklet_expr::Expr;
use brooklet_sql::Watched;

use super::PlanError;
use super::builder::{Builder, KeptRows, State, Step};
use super::logical::{LogicalPlan, WindowValue};
use super::lower::Lowering;
use super::state_keys::StateKey;
use crate::operator::emit::{Emit, EmitClause};

pub struct EmitPlan {
    clause: EmitClause,
    state: StateKey,
    written: String,
}

impl EmitPlan {
    pub fn lower(lowering: &mut Lowering<'_>, plan: &LogicalPlan<'_>) -> Result<Option<Self>, PlanError> {
        let (Some(emit), Some(syntax)) = (&plan.emit, &plan.syntax.emit) else { return Ok(None) };
        if plan.process.is_some() {
            let message = "EMIT cannot see the rows that process() makes; write it in a rule that reads them";
            return Err(PlanError::at(&emit.span, message));
        }
        let mut watched = Vec::new();
        for Watched { value, amount } in &emit.watched {
            let value = match value.behind_aliases(&plan.aliases).is_condition() {
                true => lowering.truth_or_null(value)?,
                false => lowering.lower(value)?,
            };
            watched.push(Watched { value, amount: lowering.lower_all(amount)?.pop() });
        }
        let clause = EmitClause {
            keys: lowering.lower_all(&emit.keys)?,
            watched,
            meanings: emit.watched.iter().map(|watched| watched.value.meaning).collect(),
            at_least: emit.at_least,
            at_most: emit.at_most,
            window_end: plan.window.as_ref().map(|_| lowering.hidden.window_value(WindowValue::End)),
            limit: plan.syntax.limit,
        };
        let plan = Self { clause, state: lowering.hidden.keys.emit(&emit.keys), written: syntax.to_string() };
        if plan.expressions().any(Expr::is_stateful) {
            return Err(PlanError::at(&emit.span, "EMIT counts no hits; pace the rows with AT MOST EVERY instead"));
        }
        Ok(Some(plan))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let watched = self.clause.watched.iter().flat_map(|it| [&it.value].into_iter().chain(&it.amount));
        self.clause.keys.iter().chain(watched)
    }

    pub fn step(self, builder: &Builder<'_>) -> Step {
        let domain = builder.time_domain();
        let environment = builder.environment().clone();
        let operator = builder.following_time(move || Emit::new(self.clause.clone(), domain, environment.clone()));
        // A waiting row may lack a column that an edit has added, which is better than every key sent anew.
        let state = State { key: self.state, rows: KeptRows::Any };
        Step::boxed("emit", ("Emit", self.written), operator).keeping([state])
    }
}
