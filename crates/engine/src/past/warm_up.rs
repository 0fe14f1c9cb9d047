//! Fills the state of a new or reset rule from history.
//!
//! Invariant: history is read up to the very position from which the rule's inbox was filled, so no row is missed or
//! repeated. Until that is done, the rule saves those positions in place of its state, and after a crash it starts over.

use std::hash::BuildHasher;
use std::time::Duration;

use brooklet_core::data::{
    Batch, Entry, EventRef, Meta, Persist, StateError, StateReader, StateWriter, Text, Timestamp,
};
use brooklet_plan::operator::Halt;
use brooklet_plan::{Bounds, Input, Pipeline, Playback, RelationKind};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use tokio_util::sync::CancellationToken;

use super::keeper::Keeper;
use super::tape::{Merge, Piece};
use super::turns::on_a_spare_core;
use super::{Period, wait_for_fetch};
use crate::error::{EngineError, Result};
use crate::history::{Position, Selection, Series};
use crate::planner::Planner;
use crate::run::RuleMetrics;

/// How many steps a warm-up takes before it lets go of the pipeline.
const STEPS_IN_A_TURN: usize = 256;
/// Of more topics than this, a retained message may count twice.
const MAX_TOPICS: usize = 100_000;

/// Where history ends and a rule's own input begins.
#[derive(Clone, Debug, Default)]
pub struct Seam {
    /// When the rule was attached to its sources.
    pub time: Timestamp,
    /// For each history that it reads, by [`key_of`], the position of the first row that it gets live.
    ends: Vec<(Text, Position)>,
    /// Whether its inbox starts with input that an earlier run left, which history has too.
    pub has_leftover: bool,
}

impl Persist for Seam {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.time, self.has_leftover));
        into.put_all(self.ends.iter());
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (time, has_leftover) = from.get()?;
        Ok(Self { time, ends: from.get()?, has_leftover })
    }
}

fn key_of(series: &Series) -> Text {
    match series {
        Series::Stream(name) => name.clone(),
        Series::Results(rule) => brooklet_sql::results_name(rule),
    }
}

impl Seam {
    fn end_of(&self, series: &Series) -> Option<Position> {
        let key = key_of(series);
        self.ends.iter().find(|(known, _)| *known == key).map(|(_, end)| *end)
    }
}

/// The history that a rule is to read before its input.
pub struct WarmUp {
    pub seam: Seam,
    length: i64,
    /// Each with the position of the input that it is for.
    keepers: Vec<(usize, Keeper)>,
}

/// What a warm-up leaves besides the state.
#[derive(Default)]
pub struct WarmedUp {
    /// The first damage that it has passed over, in words.
    pub loss: Option<String>,
    pub latest_messages: LatestMessages,
}

impl WarmUp {
    /// For a rule that has just been attached. `positions` has, for each input, where its history then ended. The rules
    /// that feed its memory streams must stand still from before it was attached until this returns.
    pub fn new(
        planner: &Planner,
        length: Duration,
        inputs: &[Input],
        positions: impl Iterator<Item = Option<Position>>,
    ) -> Self {
        let mut seam = Seam { time: planner.settings().clock.now(), ..Seam::default() };
        let mut keepers = Vec::new();
        for (index, (Input { relation, .. }, position)) in inputs.iter().zip(positions).enumerate() {
            if relation.kind != RelationKind::Stream {
                continue;
            }
            for keeper in Keeper::all_of(planner, relation).unwrap_or_default() {
                let Some(series) = keeper.series() else { continue };
                let end = match &keeper {
                    Keeper::Feeder { .. } => Some(planner.history().end(&series)),
                    _ => position,
                };
                if let Some(end) = end {
                    seam.ends.push((key_of(&series), end));
                    keepers.push((index, keeper));
                }
            }
        }
        Self { seam, length: length.as_millis().try_into().unwrap_or(i64::MAX), keepers }
    }

    /// Takes up a warm-up that was broken off. The inbox has kept what came after `earlier`.
    pub fn resume(&mut self, mut earlier: Seam) {
        // The first of a name counts, so these serve only for a stream that an edit has added.
        earlier.ends.append(&mut self.seam.ends);
        let mut known = foldhash::HashSet::default();
        earlier.ends.retain(|(key, _)| known.insert(key.clone()));
        self.seam = earlier;
    }

    fn since(&self) -> Timestamp {
        self.seam.time.saturating_sub(self.length)
    }

    /// Says what history lacks of the time that the rule asks for.
    pub fn warnings(&self, planner: &Planner) -> Vec<String> {
        let asked = Period { since: Some(self.since()), until: Some(self.seam.time) };
        let mut lacks: Vec<_> = self.keepers.iter().flat_map(|(_, keeper)| keeper.warnings(planner, asked)).collect();
        lacks.extend(self.keepers.is_empty().then(|| "nothing of its streams is recorded".to_owned()));
        lacks.into_iter().map(|lack| format!("the rule has less than its `warmUp` to start from: {lack}")).collect()
    }

    /// Blocking. Runs the history through the rule's operators, and drops what they give. It leaves out what arrived
    /// from `until` on, and returns `None` if it is cancelled.
    pub fn run(
        &self,
        planner: &Planner,
        rule: &RuleMetrics,
        until: Option<Timestamp>,
        cancel: &CancellationToken,
    ) -> Result<Option<WarmedUp>> {
        let mut warmed_up = WarmedUp::default();
        let mut rows = Merge::default();
        for (input, keeper) in &self.keepers {
            let before = keeper.series().and_then(|series| self.seam.end_of(&series));
            let tapes =
                keeper.open(planner, Selection { since: Some(self.since()), until, before }, &Bounds::default())?;
            tapes.into_iter().for_each(|tape| rows.add(*input, tape));
        }

        let mut playback = Playback::new(wait_for_fetch);
        while let Some((input, piece)) = on_a_spare_core(|| rows.next()) {
            let batch = match piece {
                Piece::Rows(batch) => batch,
                Piece::Loss(sentence) => {
                    warmed_up.loss.get_or_insert(sentence);
                    continue;
                }
            };
            warmed_up.latest_messages.note(&batch);
            let mut next = 0;
            let goes_on = repeat(planner, rule, cancel, &mut |pipeline, out| {
                if next < batch.len() {
                    next = playback.play(pipeline, input, &batch, next, out)?;
                }
                Ok(next == batch.len())
            })?;
            if !goes_on {
                return Ok(None);
            }
        }
        let end = until.unwrap_or(self.seam.time);
        let goes_on =
            repeat(planner, rule, cancel, &mut |pipeline, out| Ok(playback.step(pipeline, end, out)?.is_none()))?;
        Ok(goes_on.then_some(warmed_up))
    }
}

/// Repeats `step` on the rule's operators until it says that it is done, and drops what they give. Returns false if it is
/// cancelled first.
fn repeat(
    planner: &Planner,
    rule: &RuleMetrics,
    cancel: &CancellationToken,
    step: &mut dyn FnMut(&mut Pipeline, &mut Batch) -> Result<bool, Halt>,
) -> Result<bool> {
    let mut dropped = Batch::default();
    let mut is_done = false;
    while !is_done {
        let turn = on_a_spare_core(|| {
            let mut pipeline = rule.pipeline.lock();
            for _ in 0..STEPS_IN_A_TURN {
                dropped.clear();
                is_done = cancel.is_cancelled() || step(&mut pipeline, &mut dropped)?;
                if is_done {
                    break;
                }
            }
            let bytes = pipeline.state_bytes();
            pipeline.check_state_bytes(bytes).map(|()| bytes)
        });
        planner.memory().admit(turn.map_err(EngineError::invalid)?).map_err(EngineError::invalid)?;
    }
    Ok(!cancel.is_cancelled())
}

/// The last message of each MQTT topic in the history that a rule has read. Its broker may send that again, as retained.
#[derive(Default)]
pub struct LatestMessages {
    by_topic: HashMap<Text, LatestMessage>,
}

#[derive(Default)]
struct LatestMessage {
    arrival: Timestamp,
    /// A hash of each of its rows.
    rows: Vec<u64>,
}

fn topic_of(event: EventRef<'_>) -> Option<&Text> {
    match &**event.envelope.meta? {
        Meta::Mqtt { topic, .. } => Some(topic),
        _ => None,
    }
}

/// It does not depend on the order of the columns.
fn hash_of(event: EventRef<'_>) -> u64 {
    event.row.iter().map(|column| FixedState::default().hash_one(column)).fold(0, u64::wrapping_add)
}

impl LatestMessages {
    fn note(&mut self, batch: &Batch) {
        for (topic, event) in batch.events().filter_map(|event| Some((topic_of(event)?, event))) {
            if self.by_topic.len() < MAX_TOPICS && !self.by_topic.contains_key(topic) {
                self.by_topic.insert(topic.clone(), LatestMessage::default());
            }
            let Some(latest) = self.by_topic.get_mut(topic) else { continue };
            if std::mem::replace(&mut latest.arrival, event.envelope.time) != event.envelope.time {
                latest.rows.clear();
            }
            latest.rows.push(hash_of(event));
        }
    }

    /// The batch without the retained messages that the rule has had from history. `None` where it has none of those.
    pub fn without_repeats(&self, batch: &Batch) -> Option<Batch> {
        let is_repeat = |event: EventRef<'_>| {
            let latest = topic_of(event).and_then(|topic| self.by_topic.get(topic));
            event.envelope.meta.is_some_and(|meta| meta.retained().is_some())
                && latest.is_some_and(|latest| latest.rows.contains(&hash_of(event)))
        };
        if !batch.events().any(is_repeat) {
            return None;
        }
        let mut rest = Batch::default();
        rest.hops = batch.hops;
        let is_new = |entry: &Entry<'_>| !matches!(entry, Entry::Row { event, .. } if is_repeat(*event));
        batch.entries().filter(is_new).for_each(|entry| rest.push_entry(entry));
        Some(rest)
    }
}
