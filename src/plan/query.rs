//! A `SELECT` over a keyed table, which runs once.

use std::sync::Arc;

use super::change::indexable;
use super::select::{self, Purpose};
use super::{Catalog, Pipeline, PlanError, PlanOptions, Relation};
use crate::data::{Batch, Row, RowError, Text, Timestamp, Value};
use crate::sql::Select;
use crate::table::{Fetch, Lookup};

pub struct Query {
    pub table: Arc<Relation>,
    /// The other tables that it reads.
    pub lookups: Vec<Arc<Relation>>,
    equalities: Vec<(Text, Value)>,
    pipeline: Pipeline,
    most_rows: usize,
}

pub fn plan_query(select: &Select, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Query, PlanError> {
    let (mut plan, equalities) = select::plan(select, catalog, options, Purpose::TableQuery)?;
    let table = plan.inputs.remove(0).relation;
    let equalities = indexable(equalities, &table);
    Ok(Query {
        table,
        lookups: plan.lookups,
        equalities,
        pipeline: plan.pipeline,
        most_rows: options.limits.query_rows,
    })
}

impl Query {
    /// Only rows that have these values can be in the answer, so an index may find them.
    pub fn equalities(&self) -> &[(Text, Value)] {
        &self.equalities
    }

    /// `rows` is one result. The first row that fails is the query's error. `wait` sees a
    /// dictionary's fetch to its end.
    pub fn run(
        mut self,
        rows: &Batch,
        now: Timestamp,
        mut wait: impl FnMut(Fetch) -> Result<Option<Box<dyn Lookup>>, RowError>,
    ) -> Result<Vec<Row>, PlanError> {
        let (mut nothing, mut out) = (Batch::default(), Batch::default());
        nothing.push_empty_result();
        let rows = if rows.is_empty() { &nothing } else { rows };
        self.pipeline.push_results(0, rows, now, &mut out).map_err(PlanError::new)?;
        while let Some(fetch) = self.pipeline.take_fetch() {
            self.pipeline.resume(wait(fetch).map_err(PlanError::new)?, &mut out).map_err(PlanError::new)?;
        }
        match (out.faults().first(), out.row_count()) {
            (Some(fault), _) => Err(PlanError::new(fault)),
            (None, count) if count > self.most_rows => Err(PlanError::new(format!(
                "the answer has {count} rows, more than limits.query_rows ({}); add WHERE or LIMIT",
                self.most_rows
            ))),
            (None, _) => Ok(out.events().map(|event| event.row.to_row()).collect()),
        }
    }
}
