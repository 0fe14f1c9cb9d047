//! History: the rows that rules have read and the results that they have given, kept for questions about the past.
//!
//! The store keeps it. This module decides what is recorded, ties history to the checkpoints, and has it tidied.
//!
//! Invariant: a stream is recorded where its source hands a batch to the rules, so history has exactly the rows, times
//! and metadata that they saw.

mod recorder;
mod settings;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{MEMORY, Participant, QUEUE};
use brooklet_core::clock::Clock;
use brooklet_core::secrets::KnownSecrets;
use brooklet_plan::{HistoryOption, Relation, RelationKind};
use brooklet_store::history::{Bounds, HistoryStore, Overlap};
pub use brooklet_store::history::{
    Coverage, Damage, Erasure, Gap, HistoryReader, Position, Progress, Selection, Series, Usage,
};
use brooklet_store::{Store, StoreError, Transaction};
use jiff::tz::TimeZone;
pub use recorder::Recorder;
pub use settings::HistorySettings;
use tokio::sync::Notify;
use warnings::Availability;
pub use warnings::duration_text;

use crate::blocking;
use crate::checkpoint::{Checkpoints, Urgency};
use crate::error::Result;
use crate::planner::connectors::{SourceKind, SourcePlan};
use crate::rule::Prepared;

/// What has expired is removed this many times within the shortest retention, but within these bounds.
const TIDYINGS_PER_RETENTION: u32 = 8;
const MIN_TIDY_INTERVAL: Duration = Duration::from_secs(10);
const MAX_TIDY_INTERVAL: Duration = Duration::from_secs(3600);

/// Follows the name of a memory stream, in that of the series of its published rows.
const PUBLISHED_SUFFIX: &str = " (published)";

/// The rows that callers publish on a memory stream without a `HISTORY`. Its other rows are the results of rules.
pub fn published_series(stream: &str) -> Series {
    Series::Stream(format!("{stream}{PUBLISHED_SUFFIX}").into())
}

pub fn is_of_published_rows(series: &Series) -> bool {
    matches!(series, Series::Stream(name) if name.ends_with(PUBLISHED_SUFFIX))
}

/// Whether the stream's past is the results of rules, and its [`published_series`].
pub(crate) fn is_rebuilt_from_results(stream: &Relation) -> bool {
    stream.connector() == MEMORY && stream.options.history == HistoryOption::Unset
}

/// A handle on an engine's history, which is cheap to clone.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    stored: HistoryStore,
    settings: HistorySettings,
    availability: Availability,
    secrets: KnownSecrets,
    /// Tells the task that tidies that a series has begun, or has another retention.
    stirred: Notify,
}

/// What is recorded of one rule.
#[derive(Default)]
pub(crate) struct RecordingPlan {
    /// One for each input, unless nothing is recorded.
    pub inputs: Vec<Option<SeriesPlan>>,
    pub results: Option<SeriesPlan>,
}

/// A series that is to be recorded.
#[derive(Clone)]
pub(crate) struct SeriesPlan {
    pub series: Series,
    retention: Option<Duration>,
    overlap: Overlap,
}

impl History {
    pub(crate) fn open(
        store: &Store,
        settings: HistorySettings,
        clock: Clock,
        secrets: KnownSecrets,
    ) -> Result<Self, StoreError> {
        let bounds = Bounds { retention: settings.retention, max_bytes: settings.max_bytes };
        let stored = HistoryStore::open(store, clock, bounds)?;
        let availability = match settings.enabled {
            _ if store.is_in_memory() => Availability::NoDataFolder,
            true => Availability::Enabled,
            false => Availability::Disabled,
        };
        Ok(Self(Arc::new(Shared { stored, settings, availability, secrets, stirred: Notify::new() })))
    }

    /// Whether there is any history, or rules would make some.
    pub fn is_enabled(&self) -> bool {
        matches!(self.0.availability, Availability::Enabled) || self.0.stored.shortest_retention().is_some()
    }

    pub fn settings(&self) -> &HistorySettings {
        &self.0.settings
    }

    /// Reads the rows that have been recorded by now. This call does not use the disk, but the reader blocks.
    pub fn read(&self, series: &Series, selection: Selection) -> HistoryReader {
        self.0.stored.read(series, selection)
    }

    /// The position after the last row that has been recorded.
    pub(crate) fn end(&self, series: &Series) -> Position {
        self.read(series, Selection::default()).end()
    }

    pub fn coverage(&self, series: &Series, selection: Selection) -> Coverage {
        self.0.stored.coverage(series, selection)
    }

    /// The stream's [`published_series`], if that is part of its past and has rows.
    pub(crate) fn published_on(&self, stream: &Relation) -> Option<Series> {
        let series = is_rebuilt_from_results(stream).then(|| published_series(&stream.name))?;
        (self.coverage(&series, Selection::default()).rows > 0).then_some(series)
    }

    /// A sentence for each way in which history falls short of what `selection` asks for.
    pub fn warnings(&self, series: &Series, selection: Selection, zone: &TimeZone) -> Vec<String> {
        warnings::of(series, &self.coverage(series, selection), selection, self.0.availability, zone)
    }

    /// Whether the series is for admins alone, because its rule's query has used `props()` or a variable.
    pub fn is_restricted(&self, series: &Series) -> bool {
        self.0.stored.is_restricted(series)
    }

    /// The streams by name, and then the rules.
    pub fn series(&self) -> Vec<Series> {
        self.0.stored.series()
    }

    pub fn usage(&self) -> Usage {
        self.0.stored.usage()
    }

    /// Decides what is recorded of a durable rule, whose sources have not been taken yet.
    pub(crate) fn plan(&self, rule: &str, prepared: &Prepared) -> RecordingPlan {
        if prepared.options.is_opted_out || matches!(self.0.availability, Availability::NoDataFolder) {
            return RecordingPlan::default();
        }
        let sources = prepared.plan.inputs.iter().map(|input| &input.relation).zip(&prepared.sources);
        let mut inputs = Vec::new();
        let mut retentions = Vec::new();
        let mut reads_unrecorded = false;
        for (relation, source) in sources {
            let is_stream = relation.kind == RelationKind::Stream;
            // A graph's own source has no name by which it could be asked for.
            let has_name = is_stream && !prepared.plan.own_streams.contains(&relation.name);
            let recorded = self.plan_stream(relation, source).filter(|_| is_stream);
            let is_of_other_rules = matches!(source.kind, SourceKind::Memory(_)) || relation.connector() == QUEUE;
            match &recorded {
                Some(plan) => retentions.push(plan.retention),
                None if is_stream && is_of_other_rules && self.0.settings.enabled => retentions.push(None),
                None => {}
            }
            reads_unrecorded |= relation.options.history == HistoryOption::Off;
            inputs.push(recorded.filter(|_| has_name));
        }

        // Results show what the input was, so they are kept no longer than any of that.
        let shortest = retentions.into_iter().min_by_key(|it| it.unwrap_or(self.0.settings.retention));
        let series = Series::Results(rule.into());
        let results = shortest.map(|retention| SeriesPlan { series, retention, overlap: Overlap::Never });
        RecordingPlan { inputs, results: results.filter(|_| !reads_unrecorded) }
    }

    /// Whether the stream is recorded while a durable rule reads it.
    pub(crate) fn records(&self, stream: &Relation, source: &SourcePlan) -> bool {
        self.plan_stream(stream, source).is_some()
    }

    fn plan_stream(&self, relation: &Relation, source: &SourcePlan) -> Option<SeriesPlan> {
        let is_fleeting = matches!(&source.kind, SourceKind::Connector(source) if !source.keeps_its_rows());
        let is_rebuilt = is_rebuilt_from_results(relation);
        let retention = match relation.options.history {
            HistoryOption::On(retention) => retention,
            HistoryOption::Unset if (is_fleeting || is_rebuilt) && self.0.settings.enabled => None,
            HistoryOption::Unset | HistoryOption::Off => return None,
        };
        // Rules that each poll a source for themselves get much the same rows.
        let overlap = if source.sharing.is_some() { Overlap::Never } else { Overlap::Possible };
        let series = if is_rebuilt { published_series(&relation.name) } else { Series::Stream(relation.name.clone()) };
        Some(SeriesPlan { series, retention, overlap })
    }

    pub(crate) fn recorder(&self, plan: SeriesPlan) -> Arc<Recorder> {
        let inner = self.0.stored.recorder(plan.series, plan.retention, plan.overlap);
        self.0.stirred.notify_one();
        Arc::new(Recorder::new(inner, self.0.secrets.clone()))
    }

    /// Gives what a stream has recorded the retention of its new definition.
    pub(crate) fn redefine(&self, relation: &Relation) {
        let retention = match relation.options.history {
            HistoryOption::On(retention) => retention,
            HistoryOption::Unset => None,
            HistoryOption::Off => return,
        };
        self.0.stored.set_retention(&Series::Stream(relation.name.as_str().into()), retention);
        self.0.stirred.notify_one();
    }

    /// Makes a series unreadable, which a checkpoint must then make durable. Returns whether there was one.
    pub(crate) fn delete(&self, series: &Series) -> bool {
        let had_published_rows = match series {
            Series::Stream(name) => self.0.stored.delete(&published_series(name)),
            Series::Results(_) => false,
        };
        self.0.stored.delete(series) || had_published_rows
    }

    /// Removes from the disk what has expired or has been deleted.
    pub(crate) async fn tidy(&self, erasure: Erasure) -> Result<()> {
        let stored = self.0.stored.clone();
        blocking(move || stored.tidy(erasure)).await
    }

    /// Frees room on a disk that is nearly full. It blocks.
    pub(crate) fn give_way(&self) {
        self.0.stored.give_way(0);
    }

    /// Its part in the next checkpoint, unless it has nothing to write.
    pub(crate) fn participant(&self) -> Option<Arc<dyn Participant>> {
        if self.0.stored.has_changed() { Some(self.0.clone()) } else { None }
    }

    /// The task that removes what has expired. While there is no history, it has no timer.
    pub(crate) async fn keep_tidy(self, checkpoints: Arc<Checkpoints>) {
        let mut last_tidied = tokio::time::Instant::now();
        loop {
            let Some(retention) = self.0.stored.shortest_retention() else {
                self.0.stirred.notified().await;
                last_tidied = tokio::time::Instant::now();
                continue;
            };
            let interval = (retention / TIDYINGS_PER_RETENTION).clamp(MIN_TIDY_INTERVAL, MAX_TIDY_INTERVAL);
            let due = last_tidied + interval;
            if tokio::time::Instant::now() < due
                && tokio::time::timeout_at(due, self.0.stirred.notified()).await.is_ok()
            {
                // Rules start by the thousand, and the retentions are not worth going through for each.
                tokio::time::sleep(MIN_TIDY_INTERVAL / 2).await;
                continue;
            }
            if let Err(error) = self.tidy(Erasure::WhenWorthwhile).await {
                tracing::warn!("history that has expired is not deleted yet: {error}");
            }
            last_tidied = tokio::time::Instant::now();
            if self.0.stored.has_changed() {
                checkpoints.note(Urgency::Replayable);
            }
        }
    }
}

impl Participant for Shared {
    fn snapshot(&self) {
        self.stored.snapshot();
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.stored.sync();
        Ok(())
    }

    fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        self.stored.write(transaction)
    }

    fn committed(&self) {
        self.stored.committed();
    }
}
