//! Reads the rows that a rule had before a result: from its streams' history, and from that of the rules that feed it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, Text, Timestamp};
use brooklet_plan::Relation;

use super::InputRow;
use super::outline::Outline;
use crate::backtest::blueprint::{Blueprint, Feed};
use crate::backtest::channel::Channel;
use crate::backtest::job::Job;
use crate::backtest::recording::{Recording, selection_of};
use crate::backtest::results::Numbering;
use crate::error::Result;
use crate::history::{History, Selection, Series};
use crate::{Engine, Space};

/// Past this, the oldest rows are left out.
const MAX_BYTES: usize = 32 << 20;
/// How many of the latest rows of other keys are kept, since one of them may have moved event time on.
const OTHER_ROWS: usize = 1024;

/// The histories that hold the input of one rule.
pub struct Sources {
    series: Vec<Series>,
    /// One for each series.
    sources: Vec<Source>,
}

struct Source {
    stream: Arc<Relation>,
    inputs: Arc<[usize]>,
    /// Set where the series holds the results of another rule, of which the stream reads those on this channel.
    sender: Option<(Arc<Blueprint>, Channel)>,
}

/// The rows among which the causes of a result are.
pub struct Candidates {
    pub rows: Vec<InputRow>,
    /// Whether there were too many, and the oldest are left out.
    pub is_cut: bool,
    pub notes: Vec<String>,
}

/// The rules that may write to `channel`.
fn writers(reader: &Blueprint, channel: &Channel) -> Vec<Arc<Blueprint>> {
    let catalog = reader.definitions.engine().catalog();
    let may_write = |id: &str, text: &str| match channel {
        Channel::Broker(_) => false,
        Channel::Queue(name) => text.contains(name.as_str()),
        Channel::Memory(filter) => catalog.graph().get(id).is_some_and(|dependencies| {
            dependencies.writes.iter().any(|(space, written)| *space == Space::Memory && written.overlaps(filter))
        }),
    };
    let definitions = catalog.rules().map(|rule| &rule.definition).filter(|it| may_write(&it.id, &it.text));
    let blueprints = definitions.filter_map(|definition| Blueprint::of(definition, &reader.definitions).ok());
    blueprints.filter(|writer| writer.writes_to(channel)).map(Arc::new).collect()
}

impl Sources {
    pub fn of(blueprint: &Blueprint) -> Self {
        let mut all = Self { series: Vec::new(), sources: Vec::new() };
        for (position, input) in blueprint.inputs.iter().enumerate() {
            let stream = &input.relation;
            let is_same = |other: &usize| blueprint.inputs[*other].relation.name == stream.name;
            let inputs: Arc<[usize]> = (0..blueprint.inputs.len()).filter(is_same).collect();
            if inputs[0] != position {
                continue;
            }
            let mut add = |series, sender| {
                all.series.push(series);
                all.sources.push(Source { stream: stream.clone(), inputs: inputs.clone(), sender });
            };
            match &input.feed {
                Feed::Table(_) => {}
                Feed::Outside(recorded) => add(Series::Stream(recorded.name.clone()), None),
                Feed::Inside(channel) => {
                    let writers = writers(blueprint, channel);
                    match blueprint.definitions.engine().history().published_on(stream) {
                        Some(published) => add(published, None),
                        None if writers.is_empty() => add(Series::Stream(stream.name.clone()), None),
                        None => {}
                    }
                    for writer in writers {
                        add(Series::Results(writer.id.clone()), Some((writer, channel.clone())));
                    }
                }
            }
        }
        all
    }

    /// How far back any of them reaches.
    pub fn reach(&self, history: &History) -> Option<Timestamp> {
        self.series.iter().filter_map(|series| history.coverage(series, Selection::default()).since).min()
    }

    /// What they lack of `range`.
    pub fn warnings(&self, engine: &Engine, range: &Range<Timestamp>) -> Vec<String> {
        let zone = engine.planner().zone();
        self.series.iter().flat_map(|series| engine.history().warnings(series, selection_of(range), &zone)).collect()
    }

    /// Blocking. The rows of `range` that may matter to the result which `outline` is of, in order.
    pub fn read(
        &self,
        history: &History,
        range: &Range<Timestamp>,
        outline: &Outline,
        job: &mut Job,
    ) -> Result<Candidates> {
        let mut recording = Recording::open(history, &self.series, range);
        let mut collector = Collector::default();
        let mut numberings = vec![Numbering::default(); self.sources.len()];
        while let Some(instant) = recording.next_instant() {
            if job.step(instant.rows.len()) {
                job.check(collector.bytes)?;
            }
            let source = &self.sources[instant.source];
            let Some((sender, channel)) = &source.sender else {
                source.rows_of(instant.rows, None, 0).for_each(|row| collector.add(row, outline));
                continue;
            };
            for result in instant.rows.events() {
                let index = numberings[instant.source].next(instant.time);
                let mut single = Batch::default();
                single.push(result);
                let outputs = sender.outputs.iter().filter(|output| output.channel.overlaps(channel));
                let messages = outputs.flat_map(|output| output.publisher().publish(&single, instant.time));
                for message in messages.filter(|message| channel.carries(message)) {
                    source.rows_of(&message.rows, Some(&sender.id), index).for_each(|row| collector.add(row, outline));
                }
            }
        }
        let is_cut = collector.is_cut;
        Ok(Candidates { rows: collector.into_rows(), is_cut, notes: recording.damage_notes() })
    }
}

impl Source {
    fn rows_of(&self, batch: &Batch, sender: Option<&Text>, result_index: usize) -> impl Iterator<Item = InputRow> {
        batch.events().map(move |event| InputRow {
            stream: self.stream.clone(),
            event: event.to_event(),
            sender: sender.cloned(),
            is_cause: true,
            inputs: self.inputs.clone(),
            result_index,
        })
    }
}

/// Keeps the latest rows, each with its place in the order.
#[derive(Default)]
struct Collector {
    rows: VecDeque<(u64, InputRow)>,
    others: VecDeque<(u64, InputRow)>,
    count: u64,
    bytes: usize,
    is_cut: bool,
}

fn bytes_of(row: &InputRow) -> usize {
    2 * size_of::<InputRow>() + row.event.row.view().bytes()
}

impl Collector {
    fn add(&mut self, row: InputRow, outline: &Outline) {
        self.count += 1;
        if !outline.are_keys_apart || outline.is_of_key(&row) {
            self.bytes += bytes_of(&row);
            self.rows.push_back((self.count, row));
        } else if outline.is_in_event_time {
            self.bytes += bytes_of(&row);
            self.others.push_back((self.count, row));
        }
        while self.others.len() > OTHER_ROWS || (self.bytes > MAX_BYTES && self.others.len() > self.rows.len()) {
            self.bytes -= self.others.pop_front().map_or(0, |(_, row)| bytes_of(&row));
        }
        while let Some((_, oldest)) = self.rows.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= bytes_of(&oldest);
            self.is_cut = true;
        }
    }

    fn into_rows(self) -> Vec<InputRow> {
        let mut all = Vec::from(self.rows);
        all.extend(self.others);
        all.compact_sort_by_key(|(place, _)| *place);
        all.into_iter().map(|(_, row)| row).collect()
    }
}
