//! The input rows behind one result.
//!
//! Live rules trace nothing. The rows before the result are played through the rule again, further and further back,
//! until it comes out. Then rows are left out for as long as it still does. So this knows no operator, and what it
//! shows has been seen to give the result.

mod candidates;
mod narrowing;
mod outline;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Event, Row, Text, Timestamp, counted};
use brooklet_plan::Relation;

use self::candidates::Sources;
use self::outline::Outline;
use self::replay::{Replayer, Target};
use super::blueprint::{Blueprint, Feed};
use super::definitions::{Definitions, TableRows};
use super::job::Job;
use super::player::pauses_of;
use super::results::{Found, RecordedResult, ResultQuery};
use crate::Engine;
use crate::error::Result;

/// How much further back each attempt reads than the one before.
const WIDENING: i64 = 16;
/// How many rules up a pipeline an explanation follows.
const MAX_UPSTREAM_RULES: usize = 8;
/// How many rows are shown where none could be proved to be behind the result.
const GUESSED_ROWS: usize = 20;
/// How many rows of a scan table are listed.
const MAX_TABLE_ROWS: usize = 1000;

/// A row that a rule has read.
#[derive(Clone)]
pub struct InputRow {
    pub stream: Arc<Relation>,
    pub event: Event,
    /// Set where it is a result of another rule.
    pub sender: Option<Text>,
    /// Whether it went into the result. If not, it only moved the time on, or filled a window of all keys.
    pub is_cause: bool,
    /// The inputs of the pipeline that took it. A stream that is joined with itself has two.
    inputs: Arc<[usize]>,
    /// For a result of another rule, its index there.
    result_index: usize,
}

impl InputRow {
    pub fn topic(&self) -> Option<Text> {
        self.event.meta.as_ref()?.get("topic")?.as_str().map(Text::from)
    }
}

/// A result, and what led to it.
pub struct Explanation {
    pub rule: Text,
    pub result: RecordedResult,
    /// The columns by which the rule keeps rows apart, with their values.
    pub key: Row,
    /// All that the rule needs to give the result, in order.
    pub rows: Vec<InputRow>,
    /// The rows of tables that those were joined with.
    pub tables: TableRows,
    /// The rule gives the result if it starts at the start of this time, and runs through its last instant.
    pub played: Range<Timestamp>,
    /// When the rule stood still within that time.
    pub pauses: Vec<Range<Timestamp>>,
    /// Whether the rule, as it is now, gives just this result from `rows`.
    pub is_reproduced: bool,
    /// What it gives instead, if it does not.
    pub replayed: Option<Row>,
    pub notes: Vec<String>,
    /// Where the last cause is a result of another rule, what led to that.
    pub upstream: Option<Box<Explanation>>,
}

impl Explanation {
    /// The rules whose results it shows.
    pub fn rules(&self) -> BTreeSet<Text> {
        let senders = self.rows.iter().filter_map(|row| row.sender.clone());
        let upstream = self.upstream.iter().flat_map(|upstream| upstream.rules());
        senders.chain(upstream).chain([self.rule.clone()]).collect_set()
    }
}

/// Blocking.
pub fn explain(engine: &Engine, query: &ResultQuery, job: &mut Job) -> Result<Explanation> {
    explain_through(engine, query, MAX_UPSTREAM_RULES, job)
}

fn explain_through(engine: &Engine, query: &ResultQuery, upstream_rules: usize, job: &mut Job) -> Result<Explanation> {
    let rule = engine.catalog().rule(&query.rule)?;
    let Found { result, rivals } = query.find(engine, job)?;
    let blueprint = Arc::new(Blueprint::of(&rule.definition, &Arc::new(Definitions::of_server(engine)))?);
    let outline = Outline::of(&blueprint, &result.row);
    let mut notes = Vec::new();
    if rivals > 0 {
        let others = counted(rivals, "other result");
        notes.push(format!("the rule sent {others} at that time; name one by a value in it, with `--key`"));
    }

    let Search { mut replayer, mut rows, target } = search(&blueprint, &outline, &result, &mut notes, job)?;
    let mut played = replayer.earliest..result.time + 1;
    let mut tables = TableRows::new();
    match &target {
        Some(target) => {
            rows = narrowing::narrow(&mut replayer, &outline, target, rows, job)?;
            played = replayer.start_for(rows.first())..target.sent + 1;
            let noting = Arc::new(Definitions::of_server(engine).noting_rows());
            replayer.blueprint = Arc::new(Blueprint::of(&rule.definition, &noting)?);
            replayer.gives(target, &Vec::from_iter(&rows), job)?;
            tables = noting.found_rows();
            tables.extend(scan_tables(&blueprint));
        }
        None => {
            rows.retain(|row| outline.is_of_key(row));
            rows.drain(..rows.len().saturating_sub(GUESSED_ROWS));
            played.start = replayer.start_for(rows.first());
        }
    }
    let is_reproduced = target.as_ref().is_some_and(|target| target.is_exact);
    if !is_reproduced {
        notes.push(
            "the rule as it is now does not give just this result from history, so these rows are only the likely \
             ones; the rule or a table may have changed since, or the result rests on older rows"
                .to_owned(),
        );
    }
    if !tables.is_empty() {
        notes.push("tables are read as they are now, not as they were then".to_owned());
    }

    let mut upstream = None;
    if let Some(last) = rows.iter().rfind(|row| row.is_cause).filter(|_| upstream_rules > 0)
        && let Some(sender) = last.sender.clone()
    {
        let query = ResultQuery { rule: sender, at: last.event.time, index: Some(last.result_index), key: None };
        match explain_through(engine, &query, upstream_rules - 1, job) {
            Ok(explanation) => upstream = Some(Box::new(explanation)),
            Err(error) => notes.push(format!("the rows behind those of `{}` are not known: {error}", query.rule)),
        }
    }
    let pauses = replayer.pauses.into_iter().filter(|pause| played.start < pause.start && pause.end < played.end);
    Ok(Explanation {
        rule: query.rule.clone(),
        key: outline.common_key(&rows),
        pauses: pauses.collect(),
        replayed: target.filter(|target| !target.is_exact).map(|target| target.row),
        result,
        rows,
        tables,
        played,
        is_reproduced,
        notes,
        upstream,
    })
}

fn scan_tables(blueprint: &Blueprint) -> TableRows {
    let mut tables = BTreeMap::new();
    for input in &blueprint.inputs {
        if let Feed::Table(rows) = &input.feed {
            tables.insert(input.relation.name.clone(), rows.iter().take(MAX_TABLE_ROWS).cloned().collect());
        }
    }
    tables
}

/// Enough rows to give the result, and what the rule makes of them that is most like it.
struct Search {
    replayer: Replayer,
    rows: Vec<InputRow>,
    target: Option<Target>,
}

fn search(
    blueprint: &Arc<Blueprint>,
    outline: &Outline,
    result: &RecordedResult,
    notes: &mut Vec<String>,
    job: &mut Job,
) -> Result<Search> {
    let history = blueprint.definitions.engine().history();
    let sources = Sources::of(blueprint);
    let end = result.time + 1;
    let reach = sources.reach(history).unwrap_or(result.time).min(result.time);
    let mut lookback = outline.lookback;
    loop {
        let range = result.time.saturating_sub(lookback).max(reach)..end;
        let mut candidates = sources.read(history, &range, outline, job)?;
        let pauses = pauses_of(blueprint, history, &(range.start..Timestamp::MAX));
        let earliest = candidates.rows.first().filter(|_| candidates.is_cut).map_or(range.start, |row| row.event.time);
        let replayer = Replayer::new(blueprint.clone(), pauses, earliest);
        let target = replayer.find_target(&mut candidates.rows, result, outline.counted_rows, job)?;
        let is_certain = target.as_ref().is_some_and(|target| target.is_exact && target.is_on_time(result));
        if is_certain || candidates.is_cut || range.start == reach {
            notes.append(&mut candidates.notes);
            if !is_certain {
                notes.extend(sources.warnings(blueprint.definitions.engine(), &range));
            }
            return Ok(Search { replayer, rows: candidates.rows, target });
        }
        lookback = lookback.saturating_mul(WIDENING);
    }
}
