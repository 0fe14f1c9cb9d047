//! A `SELECT` over a keyed table, which runs once.

use std::sync::Arc;

use brooklet_core::data::{Batch, Row, Text, Timestamp, Value};
use brooklet_sql::Select;

use super::change::indexable;
use super::compose;
use super::pipeline::{Pieces, Wait, Wholes};
use super::select::Purpose;
use super::{Catalog, Mention, PlanError, PlanOptions, Relation};

pub struct Query {
    /// The table whose rows [`Query::push`] takes now.
    pub table: Arc<Relation>,
    /// All those whose rows it takes, in turn. Only a union has several.
    pub tables: Vec<Arc<Relation>>,
    /// The other tables that it reads.
    pub lookups: Vec<Arc<Relation>>,
    pub mentions: Vec<Mention>,
    /// `None` where the data decides.
    pub output_columns: Option<Vec<Text>>,
    /// The position of `table` in `tables`.
    turn: usize,
    equalities: Vec<(Text, Value)>,
    runner: Runner,
    answer: Answer,
}

enum Runner {
    Pieces(Pieces),
    Wholes(Wholes),
}

struct Answer {
    rows: Vec<Row>,
    limit: usize,
    max_rows: usize,
    /// How many more bytes the rows may take, where that is their bound.
    room: Option<usize>,
}

pub fn plan_query(select: &Select, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Query, PlanError> {
    let mut part = compose::lay_out(select, catalog, options, Purpose::TableQuery)?;
    let equalities = std::mem::take(&mut part.equalities.all);
    let limit = part.limit.and_then(|limit| usize::try_from(limit).ok());
    let plan = part.into_plan();
    let tables: Vec<_> = plan.inputs.into_iter().map(|input| input.relation).collect();
    let max_rows = options.limits.query_rows;
    Ok(Query {
        table: tables[0].clone(),
        equalities: indexable(equalities, &tables[0]),
        tables,
        lookups: plan.lookups,
        mentions: plan.mentions,
        output_columns: plan.output_columns,
        turn: 0,
        runner: match plan.pipeline.needs_whole_tables() {
            true => Runner::Wholes(Wholes::new(plan.pipeline)),
            false => Runner::Pieces(Pieces::new(plan.pipeline, limit)),
        },
        answer: Answer { rows: Vec::new(), limit: limit.unwrap_or(usize::MAX), max_rows, room: None },
    })
}

impl Query {
    /// Only rows that have these values can be in the answer, so an index may find them.
    pub fn equalities(&self) -> &[(Text, Value)] {
        &self.equalities
    }

    /// Bounds the answer by its size, and not by its rows. It is for an answer that is stored, and not sent.
    pub fn bounded_by_bytes(mut self, bytes: usize) -> Self {
        self.answer.max_rows = usize::MAX;
        self.answer.room = Some(bytes);
        self
    }

    /// Takes some of the table's rows, and says whether more are wanted. The first row that fails is
    /// the query's error.
    pub fn push(&mut self, rows: &Batch, now: Timestamp, wait: Wait) -> Result<bool, PlanError> {
        let mut out = Batch::default();
        match &mut self.runner {
            Runner::Pieces(pieces) => pieces.push(rows, now, wait, &mut out),
            Runner::Wholes(wholes) => wholes.push(self.turn, rows),
        }
        .map_err(PlanError::new)?;
        self.answer.add(&out).map(|()| self.answer.rows.len() < self.answer.limit)
    }

    /// Goes on to the next of its tables, and says whether there is one.
    pub fn next_table(&mut self) -> bool {
        let Some(next) = self.tables.get(self.turn + 1) else { return false };
        self.table = next.clone();
        self.turn += 1;
        true
    }

    pub fn finish(mut self, now: Timestamp, wait: Wait) -> Result<Vec<Row>, PlanError> {
        let mut out = Batch::default();
        match self.runner {
            Runner::Pieces(pieces) => pieces.finish(now, wait, &mut out),
            Runner::Wholes(wholes) => wholes.finish(now, wait, &mut out),
        }
        .map_err(PlanError::new)?;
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
        if let Some(bytes) = &mut self.room {
            let too_large =
                || PlanError::new("the rows take more than limits.state_bytes; copy some at a time, by WHERE");
            *bytes = bytes.checked_sub(out.bytes()).ok_or_else(too_large)?;
        }
        self.rows.extend(out.events().take(room).map(|event| event.row.to_row()));
        Ok(())
    }
}
