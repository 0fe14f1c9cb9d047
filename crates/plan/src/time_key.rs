//! `WATERMARK_KEY`: a stream in which each device has its own event time.
//!
//! Invariant: under such a key, every step that goes by time runs once for each key, and the query has been proved
//! to keep all its state by that key.

use brooklet_core::data::did_you_mean;
use brooklet_expr::Expr;

use super::builder::Builder;
use super::logical::LogicalPlan;
use super::partition::{self, Division};
use super::scope::{Path, Scope};
use super::{PlanError, PlanOptions, Relation, RelationKind};
use crate::operator::Operator;
use crate::operator::per_key::{PerKey, TimeRole};
use crate::operator::window::TimeDomain;

pub fn check_option(relation: &Relation) -> Result<(), PlanError> {
    let Some(column) = &relation.options.watermark_key else { return Ok(()) };
    if relation.kind != RelationKind::Stream {
        return Err(PlanError::new("only a stream has event time; remove WATERMARK_KEY"));
    }
    if column.contains(',') || column.contains("->") || !relation.may_have(column) {
        let hint = did_you_mean(column, relation.column_names());
        return Err(PlanError::new(format!("WATERMARK_KEY must be one column of the stream{hint}")));
    }
    Ok(())
}

/// What reads a row's key, if the query's event time passes for each key by itself.
pub fn of(plan: &LogicalPlan<'_>, scope: &mut Scope, options: &PlanOptions) -> Result<Option<Expr>, PlanError> {
    let Some(keyed) = scope.sources.iter().find(|source| source.relation.options.watermark_key.is_some()) else {
        return Ok(None);
    };
    if scope.joins_by_time {
        let message = format!(
            "`{}` has a WATERMARK_KEY, but a join by time has one watermark for each side; join in a window, or read \
             the topic as a stream without that option",
            keyed.relation.name
        );
        return Err(PlanError::at(&keyed.label.span, message));
    }
    if !options.is_event_time {
        return Ok(None);
    }
    partition::check(plan, scope, Division::EventTimes)?;
    let goes_by_time = plan.window.is_some() || plan.alert.is_some() || plan.emit.is_some();
    if let Some(key) = Division::EventTimes.lost_key(keyed).filter(|_| goes_by_time) {
        let name = &keyed.relation.name;
        let message =
            format!("each `{key}` has its own event time, but `{name}` does not give that column; select it there");
        return Err(PlanError::at(&keyed.label.span, message));
    }
    let mut columns = Vec::new();
    for source in &mut scope.sources {
        if let Some(key) = source.relation.options.watermark_key.clone() {
            source.use_column(&key, Path::new());
            columns.push(Expr::column_of(source.part, key));
        }
    }
    // Before their join, the rows of several streams each have the key in their own column.
    Ok(Some(if columns.len() == 1 { columns.remove(0) } else { Expr::coalesce(columns) }))
}

impl Builder<'_> {
    pub fn time_domain(&self) -> TimeDomain {
        if self.options().is_event_time { TimeDomain::Event } else { TimeDomain::Processing }
    }

    /// The operator of a step that gives rows their event time.
    pub fn keeping_time<O: Operator + 'static>(&self, make: impl Fn() -> O + Send + 'static) -> Box<dyn Operator> {
        self.for_each_time_key(TimeRole::Keeper, make)
    }

    /// The operator of a step that goes by the rule's time.
    pub fn following_time<O: Operator + 'static>(&self, make: impl Fn() -> O + Send + 'static) -> Box<dyn Operator> {
        self.for_each_time_key(TimeRole::Follower, make)
    }

    /// The operator of a step that goes by the time of each value of `key`.
    pub fn following_time_of<O>(&self, key: Expr, make: impl Fn() -> O + Send + 'static) -> Box<dyn Operator>
    where
        O: Operator + 'static,
    {
        Box::new(PerKey::new(make, key, TimeRole::Follower, self.environment().clone()))
    }

    fn for_each_time_key<O>(&self, role: TimeRole, make: impl Fn() -> O + Send + 'static) -> Box<dyn Operator>
    where
        O: Operator + 'static,
    {
        match &self.time_key {
            Some(key) => Box::new(PerKey::new(make, key.clone(), role, self.environment().clone())),
            None => Box::new(make()),
        }
    }
}
