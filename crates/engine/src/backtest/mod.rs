//! Rules run again over history: to try an edit, and to find the rows behind a result.
//!
//! Invariant: nothing here opens a sink or writes to a table, a topic or the disk. Operators are planned afresh, and
//! their results only go to other such operators.

mod blueprint;
mod broker_links;
mod cause;
mod channel;
mod comparison;
mod definitions;
mod job;
mod player;
mod recorded_stream;
mod recording;
mod results;
mod scan_tables;
mod simulation;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::{CLOCK_IS_SET_FROM, Row, Text, Timestamp};
use brooklet_expr::Scripts;
use brooklet_plan::Relation;

pub use self::cause::{Explanation, InputRow, explain};
pub use self::comparison::{Difference, RuleOutcome, Side, TIMELINE_STEPS};
pub use self::job::Job;
use self::recording::Recording;
pub use self::results::{RecordedResult, ResultQuery, latest_results};
use self::simulation::Simulation;
use self::wiring::Wiring;
use crate::error::Result;
use crate::history::{Selection, Series};
use crate::past::Period;
use crate::{Engine, RuleDefinition};

/// The definitions that are to be tried in place of the server's. It holds only those that differ.
#[derive(Default)]
pub struct Edit {
    pub relations: BTreeMap<Text, Arc<Relation>>,
    /// `None` removes the rule.
    pub rules: BTreeMap<Text, Option<RuleDefinition>>,
    /// All of them, if any differs. So for the scripts.
    pub schemas: Option<Schemas>,
    pub scripts: Option<Scripts>,
    /// The rows that are to be inserted into keyed tables, which may be new.
    pub new_rows: BTreeMap<Text, Vec<Row>>,
}

/// Which rules a backtest runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    AllRules,
    /// The rules that the edit changes, those that they feed, and those that feed either.
    ChangedRules,
}

/// What becomes of the rules whose results may show the server's variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestrictedRules {
    Included,
    LeftOut,
}

/// Whether the results of the rule `id` may show the server's variables, which are for admins alone.
pub fn is_restricted(engine: &Engine, id: &str) -> bool {
    engine.history().is_restricted(&Series::Results(id.into()))
        || engine.catalog().find_rule(id).is_some_and(|rule| rule.definition.query_reads_environment())
}

/// An edit, and the part of history to try it on.
pub struct Backtest {
    pub edit: Edit,
    pub period: Period,
    pub scope: Scope,
    pub restricted_rules: RestrictedRules,
    /// How many of each rule's differences are kept.
    pub max_differences: usize,
}

/// What a backtest has found.
pub struct Outcome {
    /// The time that was played.
    pub range: Range<Timestamp>,
    /// The recorded rows that were read.
    pub readings: u64,
    pub rules: BTreeMap<Text, RuleOutcome>,
    /// Whatever may make the results other than they were, or would have been.
    pub notes: Vec<String>,
}

impl Backtest {
    /// Blocking.
    pub fn run(self, engine: &Engine, job: &mut Job) -> Result<Outcome> {
        let Wiring { rules, streams, mut notes } = Wiring::of(engine, &self)?;
        let series: Vec<_> = streams.iter().cloned().map(Series::Stream).collect();
        let range = playable_range(engine, &series, self.period);
        let asked = Selection { since: self.period.since, until: self.period.until, ..Selection::default() };
        let zone = engine.planner().zone();
        notes.extend(series.iter().flat_map(|series| engine.history().warnings(series, asked, &zone)));

        let mut recording = Recording::open(engine.history(), &series, &range);
        let mut simulation = Simulation::new(engine.history(), rules, &streams, &range, self.max_differences)?;
        let mut readings = 0;
        while let Some(instant) = recording.next_instant() {
            readings += instant.rows.row_count() as u64;
            simulation.advance(instant.time, job)?;
            simulation.feed(instant.source, instant.rows, job)?;
        }
        if !range.is_empty() {
            simulation.advance(range.end - 1, job)?;
        }
        notes.extend(recording.damage_notes());
        let rules = simulation.finish(&mut notes);
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        Ok(Outcome { range, readings, rules, notes })
    }
}

/// The part of `period` that history reaches. Timers must not run through a time of which nothing is known.
fn playable_range(engine: &Engine, series: &[Series], period: Period) -> Range<Timestamp> {
    let history = engine.history();
    let next_instant = engine.settings().clock.now() + 1;
    let end = period.until.map_or(next_instant, |until| until.min(next_instant));
    let reach = series.iter().filter_map(|series| history.coverage(series, Selection::default()).since).min();
    let mut start = reach.unwrap_or(end).max(period.since.unwrap_or(Timestamp::MIN));
    // A gateway that booted in 1970 did not run through the years until its clock was set.
    if start < CLOCK_IS_SET_FROM && CLOCK_IS_SET_FROM < end {
        let mut later = Recording::open(history, series, &(CLOCK_IS_SET_FROM..end));
        start = later.next_instant().map_or(end, |instant| instant.time);
    }
    start.min(end)..end
}
