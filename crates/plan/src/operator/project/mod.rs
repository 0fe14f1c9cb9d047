//! The last step of every rule: the select list and `LIMIT`, with the filter before them fused in,
//! so that a plain rule reads its input and writes its output with no batch between.
//!
//! Invariant: no hidden column gets past here, and a watermark does only for another query that needs it.

mod handover;
mod layout;
mod spread;

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, Entry, EventRef, RowError, ShapeCache, ShapeMemo, StateError, StateReader, StateWriter, Timestamp, Value,
};
use brooklet_expr::{Context, Environment, Expr, Hits};

use self::layout::{Cell, Layout};
use self::spread::Spreading;
use super::RowCost;
use super::filter::Condition;
use super::meter::Meter;
use super::results::{OutputLimit, written_bytes};
use super::window::TimeDomain;

pub use self::handover::{Handover, ResultTime};
pub use self::layout::{Columns, IfNull, Star};
pub use self::spread::Spread;

pub struct Projection {
    pub columns: Columns,
    pub spreads: Vec<Spread>,
    /// Whether the rows that `unnest` makes stay in their result, or are each one of their own.
    pub keeps_results: bool,
    /// Rows for each result of the input.
    pub limit: Option<u64>,
}

pub struct Project {
    filter: Option<(Condition, Meter)>,
    list: SelectList,
    limit: u64,
    /// `None` where the rows go to the sinks.
    handover: Option<Box<Handover>>,
    meter: Meter,
    environment: Arc<Environment>,
}

struct SelectList {
    columns: Columns,
    layouts: ShapeMemo<Layout>,
    /// The cells of the staged row that were left out for being null.
    omitted: Vec<usize>,
    /// The shapes of rows that differ from their layout.
    shapes: ShapeCache,
    spreading: Option<Box<Spreading>>,
    hits: Hits,
    row_cost: RowCost,
    output_limit: OutputLimit,
}

impl Project {
    /// The parts of its state: the hits of its filter, those of its list, and then each call of `changed_cols`.
    pub const FILTER_HITS: usize = 0;
    pub const LIST_HITS: usize = 1;
    pub const FIRST_CHANGED_COLUMNS: usize = 2;

    pub fn new(filter: Option<Expr>, projection: Projection, environment: Arc<Environment>) -> Self {
        let Projection { columns, spreads, keeps_results, limit } = projection;
        let spreading = (!spreads.is_empty()).then(|| Box::new(Spreading::new(spreads, keeps_results)));
        let computing = RowCost::of(columns.computed.iter().map(|(_, expr, _)| expr));
        let limits = &environment.limits;
        let list = SelectList {
            row_cost: spreading.iter().map(|spreading| spreading.row_cost()).fold(computing, RowCost::max),
            output_limit: if keeps_results { OutputLimit::of_result(limits) } else { OutputLimit::of_event(limits) },
            columns,
            layouts: ShapeMemo::default(),
            omitted: Vec::new(),
            shapes: ShapeCache::default(),
            spreading,
            hits: Hits::default(),
        };
        let filter = filter.map(|condition| (Condition::new(condition), Meter::default()));
        Self { filter, list, limit: limit.unwrap_or(u64::MAX), handover: None, meter: Meter::default(), environment }
    }

    pub fn handing_over(self, handover: Option<Handover>) -> Self {
        Self { handover: handover.map(Box::new), ..self }
    }

    pub fn run(&mut self, batch: &Batch, now: Timestamp, out: &mut Batch) {
        let cx = self.environment.at(now);
        let rows_before = out.row_count();
        let mut passed = 0;
        let mut room = self.limit;
        let mut result_bytes = 0;
        for entry in batch.entries() {
            match entry {
                Entry::Row { mut event, starts_result } => {
                    if starts_result {
                        out.begin_result();
                        room = self.limit;
                        result_bytes = 0;
                    }
                    if let Some((condition, meter)) = &mut self.filter {
                        match condition.passes(&event, cx) {
                            Ok(true) => {}
                            Ok(false) => continue,
                            Err(error) => {
                                out.push_fault(meter.note(error.of(event.row), "filter", now));
                                continue;
                            }
                        }
                    }
                    passed += 1;
                    if room > 0 && result_bytes > self.list.output_limit.bytes {
                        room = 0;
                        out.push_fault(self.meter.note(self.list.cut_short().of(event.row), "project", now));
                    }
                    if let Some(Handover { splits_results, time, .. }) = self.handover.as_deref_mut() {
                        if *splits_results {
                            out.begin_result();
                        }
                        event.envelope.time = time.as_mut().map_or(event.envelope.time, |time| time.of(event, &cx));
                    }
                    if room > 0 {
                        let written = out.len();
                        match self.list.write(&event, &cx, room, out) {
                            Ok(rows) => room -= rows,
                            Err(error) => out.push_fault(self.meter.note(error.of(event.row), "project", now)),
                        }
                        if self.list.row_cost > RowCost::Small {
                            result_bytes += bytes_from(written, out);
                        }
                    }
                }
                Entry::Watermark(_) if self.handover.as_ref().is_none_or(|it| !it.keeps_watermarks) => {}
                Entry::EmptyResult if self.handover.as_ref().is_some_and(|it| it.splits_results) => {}
                other => out.push_entry(other),
            }
        }
        if let Some((_, meter)) = &mut self.filter {
            meter.count(batch.row_count(), passed);
        }
        self.meter.count(passed, out.row_count() - rows_before);
    }

    pub fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        if rows == TimeDomain::Processing {
            self.filter.iter_mut().for_each(|(condition, _)| condition.on_clock_step(step));
            self.list.hits.on_clock_step(step);
        }
    }

    pub fn row_cost(&self) -> RowCost {
        self.filter.iter().map(|(condition, _)| condition.row_cost()).fold(self.list.row_cost, RowCost::max)
    }

    pub fn reset_meters(&mut self) {
        self.filter.iter_mut().for_each(|(_, meter)| *meter = Meter::default());
        self.meter = Meter::default();
    }

    /// The meters of the filter, if there is one, and of the select list.
    pub fn meters(&self) -> (Option<&Meter>, &Meter) {
        (self.filter.as_ref().map(|(_, meter)| meter), &self.meter)
    }

    /// Whether each row that comes in is one row that goes out, up to the limit.
    pub fn is_one_to_one(&self) -> bool {
        self.filter.is_none() && self.list.spreading.is_none()
    }

    pub fn is_stateful(&self) -> bool {
        self.filter.as_ref().is_some_and(|(condition, _)| condition.is_stateful())
            || self.list.columns.computed.iter().any(|(_, expr, _)| expr.is_stateful())
            || self.list.spreading.as_ref().is_some_and(|spreading| spreading.is_stateful())
    }

    pub fn state_bytes(&self) -> usize {
        self.list.spreading.as_ref().map_or(0, |spreading| spreading.state_bytes())
    }

    /// The numbers of the parts of its state.
    pub fn parts(&self) -> std::ops::Range<usize> {
        let first = if self.filter.is_some() { Self::FILTER_HITS } else { Self::LIST_HITS };
        let changed = self.list.spreading.as_ref().map_or(0, |spreading| spreading.changed().count());
        first..Self::FIRST_CHANGED_COLUMNS + changed
    }

    pub fn snapshot_part(&self, part: usize, into: &mut StateWriter) {
        match part {
            Self::FILTER_HITS => self.filter.iter().for_each(|(condition, _)| condition.snapshot(into)),
            Self::LIST_HITS => into.put(&self.list.hits),
            _ => {
                let mut calls = self.list.spreading.iter().flat_map(|spreading| spreading.changed());
                calls.nth(part - Self::FIRST_CHANGED_COLUMNS).into_iter().for_each(|call| call.snapshot(into));
            }
        }
    }

    pub fn restore_part(&mut self, part: usize, from: &mut StateReader<'_>) -> Result<(), StateError> {
        match part {
            Self::FILTER_HITS => self.filter.iter_mut().try_for_each(|(condition, _)| condition.restore(from)),
            Self::LIST_HITS => from.get().map(|hits| self.list.hits = hits),
            _ => {
                let mut calls = self.list.spreading.iter_mut().flat_map(|spreading| spreading.changed_mut());
                calls.nth(part - Self::FIRST_CHANGED_COLUMNS).map_or(Ok(()), |call| call.restore(from))
            }
        }
    }
}

/// What the rows of `batch` from the entry `first` on take when they are written out.
fn bytes_from(first: usize, batch: &Batch) -> usize {
    let size = |index| match batch.entry(index) {
        Entry::Row { event, .. } => written_bytes(event.row.values),
        _ => 0,
    };
    (first..batch.len()).map(size).sum()
}

impl SelectList {
    #[cold]
    fn cut_short(&self) -> RowError {
        let OutputLimit { bytes, setting } = self.output_limit;
        RowError::new(format!(
            "this row and the rest of its result are left out, as those before them take over {bytes} bytes; \
             select less, or raise {setting}"
        ))
    }

    /// Writes at most `room` rows, which is at least 1, and says how many.
    #[inline(always)]
    fn write(&mut self, event: &EventRef<'_>, cx: &Context<'_>, room: u64, out: &mut Batch) -> Result<u64, RowError> {
        if self.columns.computed.is_empty()
            && self.spreading.is_none()
            && let Layout { shape, slots: Some(slots), .. } =
                self.layouts.get(event.row.shape, |shape| self.columns.layout(shape))
        {
            out.stage_slots(event.row.values, slots);
            out.commit(shape, event.envelope);
            self.hits.record(event.envelope.time);
            return Ok(1);
        }
        self.compute(event, cx, room, out)
    }

    /// As [`SelectList::write`], for a list that does more than copy columns.
    #[inline(never)]
    fn compute(&mut self, event: &EventRef<'_>, cx: &Context<'_>, room: u64, out: &mut Batch) -> Result<u64, RowError> {
        let cx = cx.with_hits(self.hits);
        let layout = self.layouts.get(event.row.shape, |shape| self.columns.layout(shape));
        let values = event.row.values;
        self.omitted.clear();
        for (position, cell) in layout.cells.iter().enumerate() {
            match *cell {
                Cell::Slot(slot) => out.stage_copy(&values[slot]),
                Cell::Null => out.stage_copy(&Value::Null),
                Cell::Kept { item } | Cell::Optional { item, .. } => {
                    let expr = &mut self.columns.computed[item].1;
                    if let Some(value) = expr.in_place(event.row).filter(|value| !value.is_null()) {
                        out.stage_copy(value);
                        continue;
                    }
                    match (expr.value(*event, &cx)?, cell) {
                        (Value::Null, Cell::Optional { beneath: Some(slot), .. }) => out.stage_copy(&values[*slot]),
                        (Value::Null, Cell::Optional { beneath: None, .. }) => self.omitted.push(position),
                        (value, _) => out.stage(value),
                    }
                }
            }
        }

        let columns = layout.shape.columns().iter().enumerate();
        let names = columns.filter(|(position, _)| self.omitted.binary_search(position).is_err());
        let names = names.map(|(_, column)| column.name.as_str());
        let rows = match &mut self.spreading {
            Some(spreading) => spreading.write(names, *event, &cx, room, self.output_limit, out)?,
            None => {
                out.commit(
                    if self.omitted.is_empty() { &layout.shape } else { self.shapes.get(names) },
                    event.envelope,
                );
                1
            }
        };
        self.hits.record(event.envelope.time);
        Ok(rows)
    }
}
