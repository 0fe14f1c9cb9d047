//! Finds results in a rule's history.

use std::collections::VecDeque;
use std::ops::Range;

use brooklet_core::data::{Row, RowRef, Text, Timestamp};

use super::job::Job;
use super::recording::Recording;
use crate::Engine;
use crate::error::{EngineError, Result};
use crate::history::{Selection, Series};
use crate::past::{Period, show_time};

/// A search first looks this many milliseconds around its time, and then `WIDENING` times as far, again and again.
const FIRST_RADIUS: i64 = 1000;
const WIDENING: i64 = 16;

/// A result that a rule has sent.
#[derive(Clone)]
pub struct RecordedResult {
    pub time: Timestamp,
    /// Its position among the rule's results of that time.
    pub index: usize,
    pub row: Row,
}

/// Says which result is meant: of those that fit, the nearest to `at`.
#[derive(Clone)]
pub struct ResultQuery {
    pub rule: Text,
    pub at: Timestamp,
    pub index: Option<usize>,
    /// A value that the result has in some column, such as the name of its device.
    pub key: Option<Text>,
}

/// A result that was searched for.
pub(super) struct Found {
    pub result: RecordedResult,
    /// How many others fit as well.
    pub rivals: usize,
}

/// Gives each of a rule's results its index among those of the same time.
#[derive(Clone, Default)]
pub(super) struct Numbering {
    time: Option<Timestamp>,
    index: usize,
}

impl Numbering {
    pub fn next(&mut self, time: Timestamp) -> usize {
        self.index = if self.time.replace(time) == Some(time) { self.index + 1 } else { 0 };
        self.index
    }
}

/// Calls `visit` with the time, the index and the row of each result in `range`. Returns what was damaged.
fn scan(
    engine: &Engine,
    rule: &Text,
    range: Range<Timestamp>,
    job: &mut Job,
    visit: &mut dyn FnMut(Timestamp, usize, RowRef<'_>),
) -> Result<Vec<String>> {
    let mut recording = Recording::open(engine.history(), &[Series::Results(rule.clone())], &range);
    let mut numbering = Numbering::default();
    while let Some(instant) = recording.next_instant() {
        if job.step(instant.rows.len()) {
            job.check(0)?;
        }
        instant.rows.events().for_each(|event| visit(instant.time, numbering.next(instant.time), event.row));
    }
    Ok(recording.damage_notes())
}

/// From the first result that history has to just after the last.
fn extent(engine: &Engine, rule: &Text) -> Option<Range<Timestamp>> {
    let coverage = engine.history().coverage(&Series::Results(rule.clone()), Selection::default());
    Some(coverage.first?..coverage.last? + 1)
}

fn warnings(engine: &Engine, rule: &Text, period: Period) -> Vec<String> {
    let selection = Selection { since: period.since, until: period.until, ..Selection::default() };
    engine.history().warnings(&Series::Results(rule.clone()), selection, &engine.planner().zone())
}

/// Blocking. The last `limit` results of `period`, newest first, and notes on what history lacks.
pub fn latest_results(
    engine: &Engine,
    rule: &Text,
    period: Period,
    limit: usize,
    job: &mut Job,
) -> Result<(Vec<RecordedResult>, Vec<String>)> {
    engine.catalog().rule(rule)?;
    let mut notes = warnings(engine, rule, period);
    let Some(extent) = extent(engine, rule) else { return Ok((Vec::new(), notes)) };
    let first = extent.start.max(period.since.unwrap_or(Timestamp::MIN));
    let mut end = extent.end.min(period.until.unwrap_or(Timestamp::MAX));
    let mut results = Vec::new();
    let mut radius = FIRST_RADIUS;
    while results.len() < limit && first < end {
        let start = end.saturating_sub(radius).max(first);
        let wanted = limit - results.len();
        let mut latest = VecDeque::new();
        notes.extend(scan(engine, rule, start..end, job, &mut |time, index, row| {
            latest.push_front(RecordedResult { time, index, row: row.to_row() });
            latest.truncate(wanted);
        })?);
        results.extend(latest);
        end = start;
        radius = radius.saturating_mul(WIDENING);
    }
    Ok((results, notes))
}

impl ResultQuery {
    fn admits(&self, index: usize, row: RowRef<'_>) -> bool {
        let has_value = |key: &Text| row.values.iter().any(|value| value.key_text() == key.as_str());
        self.index.is_none_or(|wanted| wanted == index) && self.key.as_ref().is_none_or(has_value)
    }

    pub(super) fn find(&self, engine: &Engine, job: &mut Job) -> Result<Found> {
        let rule = &self.rule;
        let Some(extent) = extent(engine, rule) else {
            let reasons: String =
                warnings(engine, rule, Period::default()).iter().map(|it| format!("; {it}")).collect();
            return Err(EngineError::NotFound(format!("history has no result of `{rule}`{reasons}")));
        };
        let at = self.at.clamp(extent.start, extent.end.max(extent.start));
        let mut radius = FIRST_RADIUS;
        loop {
            let range = at.saturating_sub(radius)..at.saturating_add(radius).saturating_add(1);
            let mut nearest: Option<Found> = None;
            scan(engine, rule, range.clone(), job, &mut |time, index, row| match &mut nearest {
                _ if !self.admits(index, row) => {}
                Some(found) if found.result.time == time => found.rivals += 1,
                Some(found) if found.result.time.abs_diff(at) <= time.abs_diff(at) => {}
                _ => nearest = Some(Found { result: RecordedResult { time, index, row: row.to_row() }, rivals: 0 }),
            })?;
            if let Some(found) = nearest {
                return Ok(found);
            }
            if range.start <= extent.start && extent.end <= range.end {
                let since = show_time(extent.start, &engine.planner().zone());
                let wanted = self.key.as_ref().map_or("that index".to_owned(), |key| format!("the value `{key}`"));
                return Err(EngineError::NotFound(format!("no result of `{rule}` since {since} has {wanted}")));
            }
            radius = radius.saturating_mul(WIDENING);
        }
    }
}
