//! A `SELECT` over a keyed table, which runs once.

use std::sync::Arc;

use brooklet_core::data::{Batch, Row, Text, Timestamp, Value};
use brooklet_sql::Select;

use super::change::indexable;
use super::pipeline::{Pieces, Wait};
use super::select::{self, Purpose};
use super::{Catalog, Mention, PlanError, PlanOptions, Relation};

pub struct Query {
    pub table: Arc<Relation>,
    /// The other tables that it reads.
    pub lookups: Vec<Arc<Relation>>,
    pub mentions: Vec<Mention>,
    equalities: Vec<(Text, Value)>,
    pieces: Pieces,
    answer: Answer,
}

struct Answer {
    rows: Vec<Row>,
    limit: usize,
    max_rows: usize,
}

pub fn plan_query(select: &Select, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Query, PlanError> {
    let (mut plan, equalities) = select::plan(select, catalog, options, Purpose::TableQuery)?;
    let table = plan.inputs.remove(0).relation;
    let equalities = indexable(equalities, &table);
    let limit = select.limit.and_then(|limit| usize::try_from(limit).ok());
    let answer = Answer { rows: Vec::new(), limit: limit.unwrap_or(usize::MAX), max_rows: options.limits.query_rows };
    let pieces = Pieces::new(plan.pipeline, limit);
    Ok(Query { table, lookups: plan.lookups, mentions: plan.mentions, equalities, pieces, answer })
}

impl Query {
    /// Only rows that have these values can be in the answer, so an index may find them.
    pub fn equalities(&self) -> &[(Text, Value)] {
        &self.equalities
    }

    /// Takes some of the table's rows, and says whether more are wanted. The first row that fails is
    /// the query's error.
    pub fn push(&mut self, rows: &Batch, now: Timestamp, wait: Wait) -> Result<bool, PlanError> {
        let mut out = Batch::default();
        self.pieces.push(rows, now, wait, &mut out).map_err(PlanError::new)?;
        self.answer.add(&out).map(|()| self.answer.rows.len() < self.answer.limit)
    }

    pub fn finish(mut self, now: Timestamp, wait: Wait) -> Result<Vec<Row>, PlanError> {
        let mut out = Batch::default();
        self.pieces.finish(now, wait, &mut out).map_err(PlanError::new)?;
        self.answer.add(&out).map(|()| self.answer.rows)
    }

    /// For a table whose rows are all at hand.
    pub fn run(mut self, rows: &Batch, now: Timestamp, wait: Wait) -> Result<Vec<Row>, PlanError> {
        self.push(rows, now, wait)?;
        self.finish(now, wait)
    }
}

impl Answer {
    fn add(&mut self, out: &Batch) -> Result<(), PlanError> {
        let room = self.limit - self.rows.len();
        if let Some(fault) = out.faults().first() {
            return Err(PlanError::of_row(fault));
        }
        if self.rows.len() + out.row_count().min(room) > self.max_rows {
            let most = self.max_rows;
            return Err(PlanError::new(format!(
                "the answer has more rows than limits.query_rows ({most}); add WHERE or LIMIT"
            )));
        }
        self.rows.extend(out.events().take(room).map(|event| event.row.to_row()));
        Ok(())
    }
}
