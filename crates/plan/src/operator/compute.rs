//! Adds hidden columns to each row: the values of analytic functions, and of reused aliases.
//!
//! Invariant: each column sees those before it. An alias that fails does not fail the row here: its
//! error is kept beside it and raised where it is read, as if it had been computed there.

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, Column, EventRef, Part, RowRef, Shape, ShapeMemo, StateError, StateReader, StateWriter, Text, Timestamp,
    Value,
};
use brooklet_expr::{Analytic, Environment, Expr};

use super::results::{OutputLimit, written_bytes};
use super::window::TimeDomain;
use super::{Halt, Kept, Operator, RowCost, Side};

pub enum Computation {
    Analytic(Box<Analytic>),
    /// Fills two columns: the value, then the error or null.
    Alias(Expr),
}

pub struct Compute {
    computations: Vec<Computation>,
    columns: Vec<Text>,
    /// A row that fails it passes unseen, and gets none of the columns.
    gate: Option<Expr>,
    shapes: ShapeMemo<Arc<Shape>>,
    environment: Arc<Environment>,
    row_cost: RowCost,
}

impl Computation {
    /// What reads the alias that is computed under `name`.
    pub fn read_alias(name: &str) -> Expr {
        let error = || Expr::hidden(error_column(name));
        Expr::case(None, vec![(error().null_test(false), Expr::hidden(name))], Some(Expr::failure(error())))
    }
}

pub fn error_column(name: &str) -> Text {
    compact_str::format_compact!("{name} error")
}

/// `shape` with hidden columns after its own.
pub fn with_hidden(shape: &Shape, names: &[Text]) -> Arc<Shape> {
    let hidden = names.iter().map(|name| Column { name: name.clone(), part: Part::HIDDEN });
    Shape::new(shape.columns().iter().cloned().chain(hidden))
}

impl Compute {
    pub fn new(named: Vec<(Text, Computation)>, gate: Option<Expr>, environment: Arc<Environment>) -> Self {
        let mut columns = Vec::new();
        let mut computations = Vec::new();
        for (name, computation) in named {
            let error = matches!(computation, Computation::Alias(_)).then(|| error_column(&name));
            columns.extend([name].into_iter().chain(error));
            computations.push(computation);
        }
        let aliases = computations.iter().filter_map(|computation| match computation {
            Computation::Analytic(_) => None,
            Computation::Alias(expr) => Some(expr),
        });
        let row_cost = RowCost::of(aliases.chain(&gate));
        Self { computations, columns, gate, shapes: ShapeMemo::default(), environment, row_cost }
    }

    fn analytics(&self) -> impl Iterator<Item = &Analytic> {
        self.computations.iter().filter_map(|computation| match computation {
            Computation::Analytic(analytic) => Some(&**analytic),
            Computation::Alias(_) => None,
        })
    }
}

impl Operator for Compute {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { computations, columns, gate, shapes, environment, row_cost } = self;
        let cx = environment.at(now);
        let limit = OutputLimit::of_result(&environment.limits);
        let mut computed_bytes = 0;
        batch.map_rows(out, |event, out| {
            if computed_bytes > limit.bytes {
                return Ok(());
            }
            if !gate.as_mut().map_or(Ok(true), |gate| gate.test(event, &cx))? {
                out.push(event);
                return Ok(());
            }
            let shape = shapes.get(event.row.shape, |shape| with_hidden(shape, columns));
            out.stage_all(event.row.values);
            columns.iter().for_each(|_| out.stage(Value::Null));
            let values = out.staged();
            let mut slot = event.row.values.len();
            // The row fails only at the end, so that one bad value does not hide it from the other functions.
            let mut failure = None;
            for computation in computations.iter_mut() {
                let event = EventRef { row: RowRef { shape, values }, envelope: event.envelope };
                match computation {
                    Computation::Analytic(analytic) => match analytic.eval(event, &cx) {
                        Ok(value) => values[slot] = value,
                        Err(error) => failure = failure.or(Some(error)),
                    },
                    Computation::Alias(expr) => {
                        match expr.value(event, &cx) {
                            Ok(value) => values[slot] = value,
                            Err(error) => values[slot + 1] = error.reason().into(),
                        }
                        slot += 1;
                    }
                }
                slot += 1;
            }
            if let Some(error) = failure {
                return Err(error);
            }
            if *row_cost > RowCost::Small {
                computed_bytes += written_bytes(&values[event.row.values.len()..]);
            }
            out.commit(shape, event.envelope);
            Ok(())
        });
        if computed_bytes > limit.bytes {
            let OutputLimit { setting, .. } = limit;
            return Err(Halt(format!("the values computed for one result outgrew {setting}; make less, or raise it")));
        }
        Ok(())
    }

    fn row_cost(&self) -> RowCost {
        self.row_cost
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        for computation in &mut self.computations {
            if let (Computation::Analytic(analytic), TimeDomain::Processing) = (computation, rows) {
                analytic.on_clock_step(step);
            }
        }
    }

    fn state_bytes(&self) -> usize {
        self.analytics().map(Analytic::state_bytes).sum()
    }

    /// Each analytic function is a part of its own.
    fn snapshot_part(&self, part: usize, into: &mut StateWriter) {
        self.analytics().nth(part).into_iter().for_each(|analytic| analytic.snapshot(into));
    }

    fn restore_part(&mut self, part: usize, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        let mut analytics = self.computations.iter_mut().filter_map(|computation| match computation {
            Computation::Analytic(analytic) => Some(analytic),
            Computation::Alias(_) => None,
        });
        analytics.nth(part).map_or(Ok(Kept::Nothing), |analytic| analytic.restore(from).map(|()| Kept::All))
    }
}
