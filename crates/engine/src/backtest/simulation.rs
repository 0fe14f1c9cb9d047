//! Many rules on one virtual clock, each feeding the next.
//!
//! Invariant: the clock moves only in [`Simulation::advance`], and stops at every deadline. A row has run through all
//! rules before the next is fed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Batch, RowError, Text, Timestamp, counted};
use brooklet_plan::split_by_action;

use super::channel::{Channel, Publisher};
use super::comparison::{Comparison, RuleOutcome, Side};
use super::job::Job;
use super::player::{Player, pauses_of};
use super::recorded_stream::RecordedStream;
use super::wiring::WiredRule;
use crate::error::{EngineError, Result};
use crate::history::History;

/// How many rules a row may pass through, which ends a cycle.
const MAX_DEPTH: usize = 64;
/// What all comparisons together may hold of the results that wait for their match.
const COMPARISON_BYTES: usize = 16 << 20;

/// The rules of both sides of a backtest, while they run.
pub struct Simulation {
    rules: Vec<SimulatedRule>,
    /// For each recorded stream, the inputs that read it.
    stream_readers: Vec<Arc<[Reader<RecordedStream>]>>,
    comparisons: Vec<(Text, Comparison)>,
    /// When each rule is next due, with its position.
    timers: BTreeSet<(Timestamp, usize)>,
    now: Timestamp,
    /// How many rules the rows in hand have passed through.
    depth: usize,
}

struct SimulatedRule {
    player: Player,
    side: Option<Side>,
    /// The position of its comparison.
    comparison: usize,
    /// Only those that some rule reads.
    outputs: Vec<SimulatedOutput>,
    action_count: usize,
    due: Option<Timestamp>,
    /// Empty between steps, and kept for its memory.
    results: Batch,
    failed_rows: u64,
    first_failure: Option<RowError>,
    /// Why it has stopped for good.
    halt: Option<EngineError>,
}

struct SimulatedOutput {
    action: usize,
    publisher: Publisher,
    readers: Arc<[Reader<Channel>]>,
}

/// One input of one rule, and what it reads.
struct Reader<T> {
    rule: usize,
    input: usize,
    of: T,
}

fn stream_readers(rules: &[WiredRule], name: &Text) -> Arc<[Reader<RecordedStream>]> {
    let mut readers = Vec::new();
    for (rule, wired) in rules.iter().enumerate() {
        let inputs = wired.recorded.iter().filter(|(_, stream)| stream.name == *name);
        readers.extend(inputs.map(|(input, stream)| Reader { rule, input: *input, of: stream.clone() }));
    }
    readers.into()
}

fn outputs_of(writer: &WiredRule, rules: &[WiredRule]) -> Vec<SimulatedOutput> {
    let mut outputs = Vec::new();
    for output in &writer.blueprint.outputs {
        let mut readers = Vec::new();
        for (rule, reader) in rules.iter().enumerate().filter(|(_, reader)| writer.reaches(reader)) {
            let inputs = reader.channels.iter().filter(|(_, channel)| channel.overlaps(&output.channel));
            readers.extend(inputs.map(|(input, channel)| Reader { rule, input: *input, of: channel.clone() }));
        }
        if !readers.is_empty() {
            outputs.push(SimulatedOutput {
                action: output.action,
                publisher: output.publisher(),
                readers: readers.into(),
            });
        }
    }
    outputs
}

impl Simulation {
    pub fn new(
        history: &History,
        wired: Vec<WiredRule>,
        streams: &[Text],
        range: &Range<Timestamp>,
        max_differences: usize,
    ) -> Result<Self> {
        let ids = Vec::from_iter(wired.iter().map(|rule| &rule.blueprint.id).collect_set());
        let max_bytes = COMPARISON_BYTES / wired.iter().filter(|rule| rule.side == Some(Side::After)).count().max(1);
        let comparison = |id: &&Text| ((*id).clone(), Comparison::new(range.clone(), max_differences, max_bytes));
        let mut simulation = Self {
            rules: Vec::new(),
            stream_readers: streams.iter().map(|name| stream_readers(&wired, name)).collect(),
            comparisons: ids.iter().map(comparison).collect(),
            timers: BTreeSet::new(),
            now: range.start,
            depth: 0,
        };
        for (position, rule) in wired.iter().enumerate() {
            let blueprint = &rule.blueprint;
            simulation.rules.push(SimulatedRule {
                player: Player::start(blueprint, None, &pauses_of(blueprint, history, range), range.start)?,
                side: rule.side,
                comparison: ids.partition_point(|id| **id < blueprint.id),
                outputs: outputs_of(rule, &wired),
                action_count: blueprint.action_count,
                due: None,
                results: Batch::default(),
                failed_rows: 0,
                first_failure: None,
                halt: None,
            });
            simulation.set_timer(position);
        }
        Ok(simulation)
    }

    /// Moves the clock to `time`, unless it is past that already.
    pub fn advance(&mut self, time: Timestamp, job: &mut Job) -> Result<()> {
        while let Some(&(due, rule)) = self.timers.first().filter(|(due, _)| *due <= time) {
            self.now = self.now.max(due);
            self.step(rule, None, job)?;
        }
        self.now = self.now.max(time);
        Ok(())
    }

    /// Hands the rows of one instant to the readers of the recorded stream at position `stream`.
    pub fn feed(&mut self, stream: usize, rows: &Batch, job: &mut Job) -> Result<()> {
        for reader in self.stream_readers[stream].clone().iter() {
            let narrowed = reader.of.narrowed(rows);
            self.step(reader.rule, Some((reader.input, narrowed.as_ref().unwrap_or(rows))), job)?;
        }
        Ok(())
    }

    /// Gives one rule the time, and any rows for one of its inputs. Its results go on to their readers.
    fn step(&mut self, position: usize, input: Option<(usize, &Batch)>, job: &mut Job) -> Result<()> {
        if job.step(input.map_or(0, |(_, rows)| rows.len())) {
            job.check(self.held_bytes())?;
        }
        let rule = &mut self.rules[position];
        if rule.halt.is_some() {
            return Ok(());
        }
        let outcome = match input {
            Some((input, rows)) => rule.player.push(input, rows, self.now, &mut rule.results),
            None => rule.player.advance(self.now, &mut rule.results),
        };
        rule.halt = outcome.err();
        self.set_timer(position);
        if self.rules[position].results.is_empty() { Ok(()) } else { self.emit(position, job) }
    }

    fn set_timer(&mut self, position: usize) {
        let rule = &mut self.rules[position];
        let due = rule.player.due().filter(|_| rule.halt.is_none());
        if due != rule.due {
            if let Some(old) = std::mem::replace(&mut rule.due, due) {
                self.timers.remove(&(old, position));
            }
            self.timers.extend(due.map(|due| (due, position)));
        }
    }

    fn emit(&mut self, position: usize, job: &mut Job) -> Result<()> {
        let rule = &mut self.rules[position];
        self.comparisons[rule.comparison].1.add(rule.side, &rule.results, self.now);
        rule.failed_rows += rule.results.faults().len() as u64;
        if rule.first_failure.is_none() {
            rule.first_failure = rule.results.faults().first().cloned();
        }
        let mut deliveries = Vec::new();
        if !rule.outputs.is_empty() && self.depth < MAX_DEPTH {
            let shares = rule.player.is_branched().then(|| split_by_action(&rule.results, rule.action_count));
            for output in &mut rule.outputs {
                let results = shares.as_ref().map_or(&rule.results, |shares| &shares[output.action]);
                deliveries.push((output.readers.clone(), output.publisher.publish(results, self.now)));
            }
        }
        rule.results.clear();
        rule.results.trim();

        self.depth += 1;
        for (readers, messages) in deliveries {
            for message in messages.iter().filter(|message| !message.rows.is_empty()) {
                for reader in readers.iter().filter(|reader| reader.of.carries(message)) {
                    self.step(reader.rule, Some((reader.input, &message.rows)), job)?;
                }
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let state = self.rules.iter().map(|rule| rule.player.state_bytes());
        state.chain(self.comparisons.iter().map(|(_, comparison)| comparison.bytes())).sum()
    }

    /// Adds to `notes` the rules that have stopped, and those in which the edit makes more rows fail.
    pub fn finish(self, notes: &mut Vec<String>) -> BTreeMap<Text, RuleOutcome> {
        let mut failed_before = vec![0; self.comparisons.len()];
        for rule in self.rules.iter().filter(|rule| rule.side == Some(Side::Before)) {
            failed_before[rule.comparison] = rule.failed_rows;
        }
        for rule in &self.rules {
            let id = &self.comparisons[rule.comparison].0;
            let is_edited = rule.side == Some(Side::After);
            if let Some(halt) = &rule.halt {
                let version = if is_edited { "with the edit" } else { "as it is" };
                notes.push(format!("`{id}` {version} stops, and gives no later results: {halt}"));
            }
            let before = failed_before[rule.comparison];
            if let Some(first) = rule.first_failure.as_ref().filter(|_| is_edited && rule.failed_rows > before) {
                let rows = counted(rule.failed_rows, "row");
                notes.push(format!("in `{id}`, {rows} would have failed, where {before} did; the first: {first}"));
            }
        }
        self.comparisons.into_iter().map(|(id, comparison)| (id, comparison.finish())).collect_map()
    }
}
