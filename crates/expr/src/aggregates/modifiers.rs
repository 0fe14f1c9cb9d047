//! `FILTER` and `DISTINCT`, which choose the rows that an aggregate sees.

use brooklet_core::data::Value;

use super::accumulator::Entries;
use super::{Aggregate, Kind};
use crate::{Expr, ExprError};

/// The name under which the state of every aggregate with `DISTINCT` is saved, since they all keep a set of values.
pub(super) const DISTINCT_STATE: &str = "distinct";

impl Aggregate {
    /// Skips the rows for which `condition` does not hold.
    pub fn filtered(self, condition: Option<Expr>) -> Self {
        Self { filter: condition.map(Box::new), ..self }
    }

    /// Counts each value once.
    pub fn of_distinct_values(self) -> Result<Self, ExprError> {
        match self.kind {
            Kind::Extreme(_) => Ok(self),
            Kind::Count
            | Kind::Sum
            | Kind::Mean
            | Kind::Variance { .. }
            | Kind::Deviation { .. }
            | Kind::Percentile(_)
            | Kind::Collect => Ok(Self { is_distinct: true, ..self }),
            _ => Err(ExprError(format!("{}() cannot have DISTINCT; remove it", self.name))),
        }
    }

    /// What [`Aggregate::stand_in`] takes to read this one's saved state.
    pub fn state_name(&self) -> &'static str {
        if self.is_distinct { DISTINCT_STATE } else { self.name }
    }

    /// All that it evaluates on each row.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        [&self.argument].into_iter().chain(self.row.as_deref()).chain(self.filter.as_deref())
    }

    /// The result over each of `values` once.
    pub(super) fn finish_distinct(&self, values: &Entries<Value>) -> Value {
        let mut accumulator = self.start_plain();
        values.map.keys().for_each(|value| accumulator.add(value));
        self.finish(&mut accumulator)
    }
}
