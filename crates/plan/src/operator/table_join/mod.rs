//! Joins each row with the rows that a table holds at that moment.
//!
//! Invariant: a joined row is flat: the left row's columns, then the table's, tagged with the
//! table's part. A side that has no match adds no columns. A row's matches stay in its result.

mod lookup;
mod misses;
mod scan;

use std::sync::Arc;

use brooklet_core::data::{Batch, Column, EventRef, Part, RowError, RowRef, Shape, ShapeMemo, Text, Value};
use brooklet_expr::{Context, Expr};

use self::misses::Misses;
use super::Halt;
use super::compute::with_hidden;
use super::insight::Insight;
use super::results::{OutputLimit, copied_bytes};

pub use self::lookup::LookupJoin;
pub use self::scan::{Retention, ScanJoin};

/// The hidden column of a row that an inner join passed on without a match.
pub const UNMATCHED: &str = "unmatched";

/// `ON`, split so that a join can hash. Equal positions of the two key lists must be equal.
#[derive(Clone, Debug, Default)]
pub struct JoinCondition {
    /// These read only the sources before the joined one.
    pub left_keys: Vec<Expr>,
    /// These read only the joined source.
    pub right_keys: Vec<Expr>,
    /// The other terms, which read the joined row.
    pub residual: Option<Expr>,
}

/// What becomes of a row that matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMiss {
    Drop,
    Keep,
    /// It goes on with [`UNMATCHED`] set, because a window must count it before it is dropped.
    Mark,
}

/// Writes the joined rows of one left row after another.
pub struct Pairing {
    part: Part,
    /// The table's columns that the rule reads; `None` for all.
    wanted: Option<Vec<Text>>,
    residual: Option<Expr>,
    on_miss: OnMiss,
    lefts: ShapeMemo<LeftLayout>,
    /// What has been written for the current result.
    result_bytes: usize,
    misses: Misses,
}

struct LeftLayout {
    /// With [`UNMATCHED`] added. `None` for rows that an earlier join has already marked.
    marked: Option<Arc<Shape>>,
    rights: ShapeMemo<PairLayout>,
}

struct PairLayout {
    shape: Arc<Shape>,
    right_slots: Box<[usize]>,
}

impl Pairing {
    pub fn new(part: Part, wanted: Option<Vec<Text>>, residual: Option<Expr>, on_miss: OnMiss) -> Self {
        Self {
            part,
            wanted,
            residual,
            on_miss,
            lefts: ShapeMemo::default(),
            result_bytes: 0,
            misses: Misses::default(),
        }
    }

    fn insight(&self, left_keys: &mut [Expr], cx: &Context<'_>) -> Insight {
        self.misses.insight(self.part, self.on_miss == OnMiss::Keep, left_keys, cx)
    }

    #[inline]
    fn begin_result(&mut self, out: &mut Batch) {
        self.result_bytes = 0;
        out.begin_result();
    }

    /// Pairs `left` with each candidate that meets the residual, and tells `on_match` its position.
    /// Where there are no candidates because finding them failed, the row becomes that fault.
    #[inline(always)]
    fn join<'a>(
        &mut self,
        left: EventRef<'_>,
        candidates: Result<impl Iterator<Item = (usize, RowRef<'a>)>, RowError>,
        cx: &Context<'_>,
        out: &mut Batch,
        mut on_match: impl FnMut(usize),
    ) -> Result<(), Halt> {
        let Self { part, wanted, residual, on_miss, lefts, result_bytes, misses } = self;
        let LeftLayout { marked, rights } = lefts.get(left.row.shape, LeftLayout::new);
        let Some(marked) = marked else {
            out.push(left);
            return Ok(());
        };
        let mut has_matched = false;
        let mut failure = candidates.as_ref().err().cloned();
        for (position, right) in candidates.into_iter().flatten() {
            let PairLayout { shape, right_slots } =
                rights.get(right.shape, |right| PairLayout::new(left.row.shape, right, *part, wanted.as_deref()));
            out.stage_all(left.row.values);
            out.stage_slots(right.values, right_slots);
            let pair = EventRef { row: RowRef { shape, values: out.view_staged() }, envelope: left.envelope };
            let verdict = residual.as_mut().map_or(Ok(true), |residual| residual.test(pair, cx));
            if verdict != Ok(true) {
                failure = failure.or(verdict.err());
                out.unstage();
                continue;
            }
            // Only a second match makes more rows than came in.
            if has_matched {
                *result_bytes += copied_bytes(pair.row.values);
                let limit = OutputLimit::of_result(&cx.env.limits);
                if *result_bytes > limit.bytes {
                    return Err(too_many_matches(limit));
                }
            }
            out.commit(shape, left.envelope);
            has_matched = true;
            on_match(position);
        }

        if !has_matched && failure.is_none() {
            misses.note(left, cx.now);
        }
        match *on_miss {
            _ if has_matched => {}
            OnMiss::Keep if failure.is_none() => out.push(left),
            OnMiss::Keep | OnMiss::Drop => {}
            OnMiss::Mark => {
                out.stage_all(left.row.values);
                out.stage(Value::Bool(true));
                out.commit(marked, left.envelope);
            }
        }
        failure.into_iter().for_each(|error| out.push_fault(error.of(left.row)));
        Ok(())
    }
}

#[cold]
fn too_many_matches(OutputLimit { setting, .. }: OutputLimit) -> Halt {
    Halt(format!("the rows of one join result outgrew {setting}; narrow the join's ON, or raise the limit"))
}

impl LeftLayout {
    fn new(shape: &Arc<Shape>) -> Self {
        let marked = shape.find_in(Part::HIDDEN, UNMATCHED).is_none().then(|| with_hidden(shape, &[UNMATCHED.into()]));
        Self { marked, rights: ShapeMemo::default() }
    }
}

impl PairLayout {
    fn new(left: &Shape, right: &Shape, part: Part, wanted: Option<&[Text]>) -> Self {
        let (right_slots, added): (Vec<_>, Vec<_>) = (right.columns().iter().enumerate())
            .filter_map(|(slot, column)| match column.part {
                Part::HIDDEN => Some((slot, column.clone())),
                _ if wanted.is_some_and(|wanted| !wanted.contains(&column.name)) => None,
                _ => Some((slot, Column { name: column.name.clone(), part })),
            })
            .unzip();
        Self { shape: Shape::new(left.columns().iter().cloned().chain(added)), right_slots: right_slots.into() }
    }
}
