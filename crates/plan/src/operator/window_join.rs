//! Joins of streams within a window.
//!
//! [`Merge`] makes one stream of several, a window gathers its rows into results, and [`WindowJoin`]
//! takes each result apart again and pairs the rows, by hashing on the equalities of `ON`.
//!
//! Invariant: pairs come in the order of their left rows, then of their right rows, and unmatched
//! right rows come last. A side that has no match adds no columns. Where a join pauses changes nothing that it writes.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{
    Batch, Column, Entry, EventRef, Key, Part, RowRef, Shape, ShapeMemo, Text, Timestamp, Value,
};
use brooklet_expr::{Context, Environment, Expr, eval_key};
use brooklet_sql::JoinKind;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::aggregate::extended;
use super::results::{OutputLimit, Piece, pieces};
use super::{Halt, Operator, Side, Stopwatch};

/// The hidden column that holds the side by which a row entered a [`Merge`].
pub const ORIGIN: &str = "origin";

/// A join that may pause does so after this many pairs, for each `ROWS_PER_CALL` rows of its batch.
const PAIRS_AT_ONCE: u64 = 1 << 16;
const ROWS_PER_CALL: u64 = 1 << 11;
/// Where pairs are slow to try, it pauses after this long, or so many times what it took to get going.
const TIME_AT_ONCE: Duration = Duration::from_millis(20);
const TIMES_THE_SETUP: u32 = 8;

#[derive(Default)]
pub struct Merge {
    shapes: ShapeMemo<Arc<Shape>>,
}

impl Operator for Merge {
    fn on_batch(&mut self, side: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        batch.map_rows(out, |event, out| {
            let tagged = |shape: &Arc<Shape>| extended(shape, &[Column { name: ORIGIN.into(), part: Part::HIDDEN }]);
            out.stage_all(event.row.values);
            out.stage(Value::Int(side as i64));
            out.commit(self.shapes.get(event.row.shape, tagged), event.envelope);
            Ok(())
        });
        Ok(())
    }
}

/// Tells by which side a merged row came in.
#[derive(Default)]
pub struct Origins(ShapeMemo<Option<usize>>);

impl Origins {
    pub fn of(&mut self, row: RowRef<'_>) -> Side {
        let slot = *self.0.get(row.shape, |shape| shape.find_in(Part::HIDDEN, ORIGIN));
        slot.and_then(|slot| row.values[slot].as_i64()).unwrap_or(0) as Side
    }
}

/// A left row's columns, then those of a right row that it lacks.
struct Layout {
    shape: Arc<Shape>,
    right_slots: Vec<usize>,
    /// The left and the right slot of each hidden column in which the right row's value counts.
    overridden: Vec<(usize, usize)>,
}

impl Layout {
    fn new(left: &Shape, right: &Shape, right_owns: &[Text]) -> Self {
        let new_columns = right.columns().iter().cloned().enumerate();
        let (right_slots, columns): (_, Vec<_>) =
            new_columns.filter(|(_, column)| left.find_in(column.part, &column.name).is_none()).unzip();
        let slots = |name: &Text| left.find_in(Part::HIDDEN, name).zip(right.find_in(Part::HIDDEN, name));
        Self { shape: extended(left, &columns), right_slots, overridden: right_owns.iter().filter_map(slots).collect() }
    }
}

/// Joins one more stream to those before it.
pub struct JoinStep {
    kind: JoinKind,
    left_keys: Vec<Expr>,
    right_keys: Vec<Expr>,
    /// What `ON` asks beyond equal keys.
    residual: Option<Expr>,
    own_columns: Vec<Text>,
    layouts: ShapeMemo<ShapeMemo<Layout>>,
}

impl JoinStep {
    pub fn new(kind: JoinKind, left_keys: Vec<Expr>, right_keys: Vec<Expr>, residual: Option<Expr>) -> Self {
        Self { kind, left_keys, right_keys, residual, own_columns: Vec::new(), layouts: ShapeMemo::default() }
    }

    /// Names the hidden columns that are computed from the joined stream. The other streams' rows have them too, as
    /// computed from nulls, which is right only where they find no partner.
    pub fn owning(self, own_columns: Vec<Text>) -> Self {
        Self { own_columns, ..self }
    }

    /// A row or a pair for which `ON` fails becomes a fault, and its rows do not count as unmatched.
    ///
    /// It goes on from `cursor`, and stops between two left rows once the cursor has no pairs or time left.
    fn join(
        &mut self,
        (left, right): (&Batch, &[EventRef<'_>]),
        cursor: &mut Cursor,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<Outcome, Halt> {
        let is_new = cursor.left_rows == 0;
        let is_settled = &mut cursor.is_settled;
        is_settled.resize(right.len(), false);
        let mut key = Key::new();
        let mut index: HashMap<Key, SmallVec<[usize; 2]>> = HashMap::default();
        for (position, &event) in right.iter().enumerate() {
            match eval_key(&mut self.right_keys, event, cx, &mut key) {
                Ok(()) if key.iter().any(Value::is_null) => {}
                Ok(()) => index.entry(key.clone()).or_default().push(position),
                Err(error) if is_new => {
                    is_settled[position] = true;
                    out.push_fault(error.of(event.row));
                }
                Err(_) => {}
            }
        }
        if is_new {
            left.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
            out.begin_result();
        }
        let first_row = cursor.left_rows;
        let pause_at = cursor.call.map(|(stopwatch, started)| {
            let now = stopwatch();
            (stopwatch, now + TIME_AT_ONCE.max((now - started) * TIMES_THE_SETUP))
        });
        let is_time_up = || pause_at.is_some_and(|(stopwatch, time)| stopwatch() > time);
        for event in left.events().skip(first_row) {
            if cursor.left_rows > first_row && (cursor.pairs_left == 0 || is_time_up()) {
                return Ok(Outcome::Paused);
            }
            cursor.left_rows += 1;
            if let Err(error) = eval_key(&mut self.left_keys, event, cx, &mut key) {
                out.push_fault(error.of(event.row));
                continue;
            }
            let partners = index.get(&key).map_or(&[][..], |partners| partners);
            cursor.pairs_left = cursor.pairs_left.saturating_sub(partners.len() as u64);
            let mut is_matched = false;
            for &position in partners {
                if self.pair(event, right[position].row, cx, out) {
                    is_matched = true;
                    is_settled[position] = true;
                }
            }
            if !is_matched && matches!(self.kind, JoinKind::Left | JoinKind::Full) {
                out.push(event);
            }
            check_output(out, cx)?;
        }
        if matches!(self.kind, JoinKind::Right | JoinKind::Full) {
            let unmatched = right.iter().zip(&*is_settled).filter(|(_, is_settled)| !**is_settled);
            unmatched.for_each(|(&event, _)| out.push(event));
        }
        is_settled.clear();
        cursor.left_rows = 0;
        Ok(Outcome::Done)
    }

    /// Adds the joined row or its fault, and says so, unless the residual rejects it.
    fn pair(&mut self, left: EventRef<'_>, right: RowRef<'_>, cx: &Context<'_>, out: &mut Batch) -> bool {
        let layouts = self.layouts.get(left.row.shape, |_| ShapeMemo::default());
        let layout = layouts.get(right.shape, |right| Layout::new(left.row.shape, right, &self.own_columns));
        out.stage_all(left.row.values);
        layout.right_slots.iter().for_each(|&slot| out.stage(right.values[slot].clone()));
        for &(left_slot, right_slot) in &layout.overridden {
            out.staged()[left_slot] = right.values[right_slot].clone();
        }
        let joined = EventRef { row: RowRef { shape: &layout.shape, values: out.staged() }, ..left };
        match self.residual.as_mut().map_or(Ok(true), |residual| residual.test(joined, cx)) {
            Ok(true) => out.commit(&layout.shape, left.envelope),
            Err(error) => out.push_fault(error.of(left.row)),
            Ok(false) => {
                out.unstage();
                return false;
            }
        }
        true
    }
}

fn check_output(out: &Batch, cx: &Context<'_>) -> Result<(), Halt> {
    let limit = OutputLimit::of_result(&cx.env.limits);
    if !limit.is_passed_by(out) {
        return Ok(());
    }
    let OutputLimit { bytes, setting } = limit;
    Err(Halt(format!(
        "the pairs of a window hold more than {bytes} bytes; narrow the join's ON or the window, or raise {setting}"
    )))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done,
    Paused,
}

/// How far one [`JoinStep`] has got with one result.
#[derive(Default)]
struct Cursor {
    /// Those that have been joined.
    left_rows: usize,
    /// For each right row, whether it is known not to be unmatched.
    is_settled: Vec<bool>,
    /// How many more pairs it may try before it pauses.
    pairs_left: u64,
    /// The stopwatch, and what it showed when this call began.
    call: Option<(Stopwatch, Duration)>,
}

/// How far a [`WindowJoin`] has got with one batch.
#[derive(Default)]
struct Progress {
    /// How many pieces of the batch have been dealt with.
    pieces: usize,
    /// How many steps have been taken for the result under way.
    steps: usize,
    cursor: Cursor,
    /// What those steps gave, and what the next has given so far unless it is the last.
    left: Batch,
    joined: Batch,
    /// What has been written, while the join is paused.
    written: Batch,
}

/// Keeps nothing between results. One that has no joined rows vanishes.
pub struct WindowJoin {
    environment: Arc<Environment>,
    /// Step `n` joins side `n + 1`.
    steps: Vec<JoinStep>,
    origins: Origins,
    /// How many pairs one call tries. `None` where it may not pause.
    pairs_at_once: Option<u64>,
    stopwatch: Option<Stopwatch>,
    paused: Option<Box<Progress>>,
}

impl WindowJoin {
    pub fn new(environment: Arc<Environment>, steps: Vec<JoinStep>) -> Self {
        Self { environment, steps, origins: Origins::default(), pairs_at_once: None, stopwatch: None, paused: None }
    }

    fn join_batch(
        &mut self,
        batch: &Batch,
        progress: &mut Progress,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<Outcome, Halt> {
        let mut sides = vec![Vec::new(); self.steps.len() + 1];
        for (position, piece) in pieces(batch).enumerate() {
            let is_new = position >= progress.pieces;
            match piece {
                Piece::Entry(Entry::Row { event, .. }) => sides[self.origins.of(event.row)].push(event),
                Piece::EndOfResult | Piece::Entry(Entry::EmptyResult) => {
                    if is_new && self.join_result(&sides, progress, cx, out)? == Outcome::Paused {
                        progress.pieces = position;
                        return Ok(Outcome::Paused);
                    }
                    sides.iter_mut().for_each(Vec::clear);
                }
                Piece::Entry(other) if is_new => out.push_entry(other),
                Piece::Entry(_) => {}
            }
        }
        Ok(Outcome::Done)
    }

    fn join_result(
        &mut self,
        sides: &[Vec<EventRef<'_>>],
        Progress { steps, cursor, left, joined, .. }: &mut Progress,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<Outcome, Halt> {
        if *steps == 0 && cursor.left_rows == 0 {
            left.clear();
            sides[0].iter().for_each(|&event| left.push(event));
        }
        while *steps < self.steps.len() {
            let into = if *steps + 1 == self.steps.len() { &mut *out } else { &mut *joined };
            if self.steps[*steps].join((left, &sides[*steps + 1]), cursor, cx, into)? == Outcome::Paused {
                return Ok(Outcome::Paused);
            }
            std::mem::swap(left, joined);
            joined.clear();
            *steps += 1;
        }
        *steps = 0;
        Ok(Outcome::Done)
    }
}

impl Operator for WindowJoin {
    /// Where it may pause, `out` must be empty.
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let mut progress = match self.paused.take() {
            Some(mut progress) => {
                std::mem::swap(out, &mut progress.written);
                *progress
            }
            None => Progress::default(),
        };
        // Each call reads the batch and hashes its rows again, which must stay a small part of its work.
        let rereading = batch.len() as u64 / ROWS_PER_CALL + 1;
        progress.cursor.pairs_left = self.pairs_at_once.map_or(u64::MAX, |pairs| pairs * rereading);
        progress.cursor.call = self.stopwatch.map(|stopwatch| (stopwatch, stopwatch()));
        let environment = self.environment.clone();
        if self.join_batch(batch, &mut progress, &environment.at(now), out)? == Outcome::Paused {
            std::mem::swap(out, &mut progress.written);
            self.paused = Some(Box::new(progress));
        }
        Ok(())
    }

    fn allow_pauses(&mut self, stopwatch: Option<Stopwatch>) {
        self.stopwatch = stopwatch;
        self.pairs_at_once = Some(PAIRS_AT_ONCE);
    }

    fn is_paused(&self) -> bool {
        self.paused.is_some()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use brooklet_core::data::{Envelope, Row};
    use brooklet_expr::BinaryOp;

    #[derive(Clone, Copy)]
    struct Input {
        id: i64,
        key: Option<i64>,
        size: i64,
    }

    /// How a stream is joined to the one before it.
    #[derive(Clone, Copy)]
    struct On {
        kind: JoinKind,
        equal_keys: bool,
        rising_size: bool,
    }

    type Tuple = [Option<Input>; 3];

    fn nested_loops(streams: &[Vec<Input>; 3], joins: [On; 2]) -> Vec<Tuple> {
        let mut tuples: Vec<Tuple> = streams[0].iter().map(|&input| [Some(input), None, None]).collect();
        for (side, on) in (1..).zip(joins) {
            let matches = |tuple: &Tuple, right: &Input| {
                (!on.equal_keys || tuple[side - 1].is_some_and(|left| left.key.is_some() && left.key == right.key))
                    && (!on.rising_size || tuple[side - 1].is_some_and(|left| left.size < right.size))
            };
            let with = |mut tuple: Tuple, right: &Input| {
                tuple[side] = Some(*right);
                tuple
            };
            let mut joined = Vec::new();
            for tuple in &tuples {
                let before = joined.len();
                joined.extend(
                    streams[side].iter().filter(|right| matches(tuple, right)).map(|right| with(*tuple, right)),
                );
                if joined.len() == before && matches!(on.kind, JoinKind::Left | JoinKind::Full) {
                    joined.push(*tuple);
                }
            }
            if matches!(on.kind, JoinKind::Right | JoinKind::Full) {
                let unmatched = streams[side].iter().filter(|right| !tuples.iter().any(|tuple| matches(tuple, right)));
                joined.extend(unmatched.map(|right| with([None; 3], right)));
            }
            tuples = joined;
        }
        tuples
    }

    /// Joins two windows that both have the rows of `streams`.
    fn hashed(streams: &[Vec<Input>; 3], joins: [On; 2], pairs_at_once: Option<u64>) -> Batch {
        let mut window = Batch::default();
        for (side, inputs) in streams.iter().enumerate() {
            let shape =
                Shape::new(["id", "key", "size"].map(|name| Column { name: name.into(), part: Part(side as u8) }));
            let mut batch = Batch::default();
            for input in inputs {
                let row = Row::new(shape.clone(), [input.id.into(), input.key.into(), input.size.into()]);
                batch.push(EventRef { row: row.view(), envelope: Envelope::at(0) });
            }
            let mut merged = Batch::default();
            Merge::default().on_batch(side, &batch, 0, &mut merged).unwrap();
            merged.events().for_each(|event| window.push(event));
        }
        let step = |(side, on): (u8, On)| {
            let keys = |side| on.equal_keys.then(|| Expr::column_of(Part(side), "key")).into_iter().collect();
            let size = |side| Expr::column_of(Part(side), "size");
            let residual = on.rising_size.then(|| Expr::binary(BinaryOp::Less, size(side - 1), size(side)));
            JoinStep::new(on.kind, keys(side - 1), keys(side), residual)
        };
        let mut out = Batch::default();
        let mut join = WindowJoin::new(Arc::default(), (1..).zip(joins).map(step).collect());
        join.pairs_at_once = pairs_at_once;
        let rows = window.clone();
        rows.entries().for_each(|entry| window.push_entry(entry));
        join.on_batch(0, &window, 0, &mut out).unwrap();
        while join.is_paused() {
            assert!(out.is_empty());
            join.on_batch(0, &window, 0, &mut out).unwrap();
        }
        out
    }

    #[test]
    fn chained_joins_of_every_kind_match_nested_loops_wherever_they_pause() {
        let kinds = [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full, JoinKind::Cross];
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let streams = [(); 3].map(|()| {
                let ids = 0..rng.i64(0..6);
                ids.map(|id| Input { id, key: (rng.u8(..4) > 0).then(|| rng.i64(0..3)), size: rng.i64(0..4) }).collect()
            });
            let joins = [(); 2].map(|()| {
                let kind = kinds[rng.usize(..kinds.len())];
                let has_on = kind != JoinKind::Cross;
                On { kind, equal_keys: has_on && rng.u8(..4) > 0, rising_size: has_on && rng.bool() }
            });
            let ids = |event: EventRef<'_>| {
                [0, 1, 2].map(|part| event.row.values[event.row.shape.find_in(Part(part), "id")?].as_i64())
            };
            let want: Vec<_> = nested_loops(&streams, joins).iter().map(|tuple| tuple.map(|it| Some(it?.id))).collect();
            for pairs_at_once in [None, Some(1), Some(4)] {
                let got: Vec<_> = hashed(&streams, joins, pairs_at_once).events().map(ids).collect();
                assert_eq!(got, want.repeat(2), "seed {seed}, {pairs_at_once:?} pairs at once");
            }
        }
    }
}
