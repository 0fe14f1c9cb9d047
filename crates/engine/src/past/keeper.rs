//! Where the past of a stream is kept: in its own history, in its queue, or in the results of the rules that feed it.

use brooklet_connector::queue::Scan;
use brooklet_connector::{MEMORY, QUEUE};
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Text, Timestamp};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Bounds, HistoryOption, Relation};
use brooklet_sql::results_rule;
use foldhash::HashSet;

use super::tape::{HistoryTape, MemoryTape, Tape};
use super::{Period, show_time};
use crate::dependencies::Space;
use crate::error::{EngineError, Result};
use crate::history::{Selection, Series};
use crate::planner::Planner;
use crate::planner::connectors::{SinkKind, SinkPlan};
use crate::queues::queue_reading;

/// One place that holds rows of a stream.
pub(super) enum Keeper {
    History(Series),
    /// The results of a rule, which its actions send to the topics of a memory stream.
    Feeder {
        rule: Text,
        topics: TopicFilter,
    },
    /// What callers have published on a memory stream, beside the rules that feed it.
    Published(Series),
    Queue(Text),
}

/// Whether any of these sources is, or reads through views, the results of a rule that only an admin may see.
pub fn reads_restricted_results(planner: &Planner, mut sources: Vec<Text>) -> bool {
    let catalog = planner.catalog();
    let mut visited = HashSet::default();
    while let Some(name) = sources.pop() {
        if results_rule(&name).is_some_and(|rule| planner.history().is_restricted(&Series::Results(rule.into()))) {
            return true;
        }
        let view = catalog.relation(&name).and_then(|relation| relation.view.clone());
        if let Some(view) = view.filter(|_| visited.insert(name)) {
            sources.extend(view.select.outside_sources().iter().map(|read| read.source.name.text.clone()));
        }
    }
    false
}

impl Keeper {
    /// Only a memory stream can have several, or none.
    pub fn all_of(planner: &Planner, stream: &Relation) -> Result<Vec<Self>> {
        if let Some(rule) = results_rule(&stream.name) {
            planner.catalog().rule(rule)?;
            return Ok(vec![Self::History(Series::Results(rule.into()))]);
        }
        let own = Series::Stream(stream.name.clone());
        match stream.options.source_type.as_str() {
            QUEUE => Ok(vec![Self::Queue(queue_reading(planner, stream).map_err(EngineError::statement)?.queue)]),
            MEMORY if stream.options.history == HistoryOption::Unset => {
                let topics = TopicFilter::parse(&stream.options.datasource).map_err(EngineError::statement)?;
                let mut keepers = Self::feeders_of(planner, &topics);
                let keeper = if keepers.is_empty() { Self::History } else { Self::Published };
                keepers.extend(planner.history().published_on(stream).map(keeper));
                Ok(keepers)
            }
            _ => Ok(vec![Self::History(own)]),
        }
    }

    fn feeders_of(planner: &Planner, topics: &TopicFilter) -> Vec<Self> {
        let catalog = planner.catalog();
        let feeds = |(space, written): &(Space, TopicFilter)| *space == Space::Memory && written.overlaps(topics);
        let feeders = catalog.graph().rules().filter(|(_, dependencies)| dependencies.writes.iter().any(feeds));
        let mut rules: Vec<_> = feeders.map(|(rule, _)| rule.clone()).collect();
        rules.compact_sort();
        rules.into_iter().map(|rule| Self::Feeder { rule, topics: topics.clone() }).collect()
    }

    /// `None` for a queue.
    pub fn series(&self) -> Option<Series> {
        match self {
            Self::History(series) | Self::Published(series) => Some(series.clone()),
            Self::Feeder { rule, .. } => Some(Series::Results(rule.clone())),
            Self::Queue(_) => None,
        }
    }

    /// Blocking. The rows that were recorded by now and are in `selection`, less some that `bounds` rule out.
    pub fn open(&self, planner: &Planner, selection: Selection, bounds: &Bounds) -> Result<Vec<Box<dyn Tape>>> {
        let tape_of = |series: &Series| {
            let (Series::Stream(name) | Series::Results(name)) = series;
            HistoryTape { name: name.clone(), reader: planner.history().read(series, selection), zone: planner.zone() }
        };
        match self {
            Self::History(series) | Self::Published(series) => {
                let mut tape = tape_of(series);
                for column in bounds.columns() {
                    let bounds = bounds.clone();
                    let name = column.clone();
                    tape.reader.skip_unless(column.clone(), move |range| bounds.may_match(&name, range));
                }
                Ok(vec![Box::new(tape)])
            }
            Self::Feeder { rule, topics } => {
                let prepared = planner.replan(rule)?;
                if prepared.plan.pipeline.is_branched() {
                    return Err(EngineError::statement(format!(
                        "the graph `{rule}` feeds this stream, and its history does not say which rows went there; \
                         give the stream HISTORY=\"7d\", or query results('{rule}')"
                    )));
                }
                let mut tapes: Vec<Box<dyn Tape>> = Vec::new();
                let feeds =
                    |sink: &&SinkPlan| !sink.is_dead_letter && sink.topics().is_some_and(|it| it.overlaps(topics));
                for sink in prepared.sinks.iter().filter(feeds) {
                    if let SinkKind::Memory { topic, .. } = &sink.kind {
                        let results = tape_of(&Series::Results(rule.clone()));
                        tapes.push(Box::new(MemoryTape::new(
                            results,
                            sink.encoding.rows(),
                            topic.clone(),
                            topics.clone(),
                        )));
                    }
                }
                Ok(tapes)
            }
            Self::Queue(name) => match planner.queues().find(name) {
                Some(queue) => Ok(vec![Box::new(Scan::new(queue, selection.since, selection.until)?)]),
                None => Ok(Vec::new()),
            },
        }
    }

    /// Blocking. When the oldest row that it holds arrived.
    pub fn oldest(&self, planner: &Planner) -> Option<Timestamp> {
        match self {
            Self::Queue(name) => {
                let queue = planner.queues().find(name)?;
                queue.log().find(queue.first(), Timestamp::MIN).ok()?.map(|(_, time)| time)
            }
            _ => planner.history().coverage(&self.series()?, Selection::default()).first,
        }
    }

    /// Blocking. Says what it lacks of the period that was `asked` for.
    pub fn warnings(&self, planner: &Planner, asked: Period) -> Vec<String> {
        // The feeders' warnings tell of the times when the server was down.
        if matches!(self, Self::Published(_)) {
            return Vec::new();
        }
        let zone = planner.zone();
        let Self::Queue(name) = self else {
            let selection = Selection { since: asked.since, until: asked.until, before: None };
            return self.series().map_or_else(Vec::new, |series| planner.history().warnings(&series, selection, &zone));
        };
        match self.oldest(planner) {
            None => vec![format!("the queue `{name}` holds no rows")],
            Some(oldest) if asked.since.is_some_and(|since| since < oldest) => {
                vec![format!("the queue `{name}` reaches back only to {}", show_time(oldest, &zone))]
            }
            Some(_) => Vec::new(),
        }
    }
}
