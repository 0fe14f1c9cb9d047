//! One rule on recorded time, which stands still and starts again whenever the live rule did.
//!
//! Invariant: a start is as on a server. The operators are new and take up the old ones' state, so the time before it
//! is nobody's silence, and has no empty windows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, StateReader, StateWriter, Timestamp};
use brooklet_plan::{Pipeline, Playback};
use brooklet_sql::Select;

use super::blueprint::{Blueprint, Feed};
use super::recording::selection_of;
use crate::error::{EngineError, Result};
use crate::history::{Gap, History, Series};
use crate::past::wait_for_fetch;
use crate::rule::Verdict;

/// A time during which a rule did not run. That of a restart may be empty.
pub type Pause = Range<Timestamp>;

/// A rule's operators, with the clock that drives them.
pub struct Player {
    blueprint: Arc<Blueprint>,
    /// A query to play in place of the rule's own.
    variant: Option<Arc<Select>>,
    pipeline: Pipeline,
    playback: Playback,
    first_start: Timestamp,
    /// Those that have not begun yet, in order.
    pauses: VecDeque<Pause>,
    phase: Phase,
    now: Timestamp,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Until its schedule is to be asked again.
    Running {
        until: Timestamp,
    },
    Paused {
        since: Timestamp,
        until: Timestamp,
    },
}

/// When the rule was stopped within `range`, and when nobody listened to its only stream.
pub fn pauses_of(blueprint: &Blueprint, history: &History, range: &Range<Timestamp>) -> Vec<Pause> {
    let runs = history.coverage(&Series::Results(blueprint.id.clone()), selection_of(range));
    let mut pauses: Vec<_> = runs.starts.iter().map(|&start| start..start).collect();
    // A rule that is still stopped is played all the same, since an edit may be what it waits for.
    let has_ended = |gap: &&Gap| gap.until < range.end - 1 || runs.starts.contains(&gap.until);
    pauses.extend(runs.gaps.iter().filter(has_ended).map(|gap| gap.since..gap.until));
    let mut streams = blueprint.inputs.iter().filter(|input| !matches!(input.feed, Feed::Table(_)));
    if let (Some(only), None) = (streams.next(), streams.next())
        && let Feed::Outside(stream) = &only.feed
    {
        let gaps = history.coverage(&Series::Stream(stream.name.clone()), selection_of(range)).gaps;
        pauses.extend(gaps.iter().map(|gap| gap.since..gap.until));
    }
    pauses.compact_sort_by_key(|pause| pause.start);
    pauses.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    pauses
}

impl Player {
    pub fn start(
        blueprint: &Arc<Blueprint>,
        variant: Option<&Arc<Select>>,
        pauses: &[Pause],
        now: Timestamp,
    ) -> Result<Self> {
        let mut pipeline = blueprint.pipeline(now, variant.map(Arc::as_ref))?;
        blueprint.fill_tables(&mut pipeline, now)?;
        let mut player = Self {
            blueprint: blueprint.clone(),
            variant: variant.cloned(),
            pipeline,
            playback: Playback::new(wait_for_fetch),
            first_start: now,
            pauses: pauses.iter().filter(|pause| pause.end > now).cloned().collect(),
            phase: Phase::Running { until: now },
            now,
        };
        player.phase = player.scheduled_phase();
        player.advance(now, &mut Batch::default())?;
        Ok(player)
    }

    fn scheduled_phase(&self) -> Phase {
        let since = self.now - 1;
        match self.blueprint.options.schedule.verdict(self.now, self.first_start) {
            Verdict::Run { until } => Phase::Running { until: until.unwrap_or(Timestamp::MAX) },
            Verdict::Wait { until } => Phase::Paused { since, until },
            Verdict::Over(_) => Phase::Paused { since, until: Timestamp::MAX },
        }
    }

    /// When it next stops or starts.
    #[inline]
    fn next_change(&self) -> Timestamp {
        match self.phase {
            Phase::Running { until } => self.pauses.front().map_or(until, |pause| pause.start.min(until)),
            Phase::Paused { until, .. } => until,
        }
    }

    /// When [`Player::advance`] next has work, which is later than the time that it was last given.
    pub fn due(&self) -> Option<Timestamp> {
        let deadline = self.pipeline.deadline().filter(|_| matches!(self.phase, Phase::Running { .. }));
        let due = deadline.unwrap_or(Timestamp::MAX).min(self.next_change());
        (due < Timestamp::MAX).then(|| due.max(self.now + 1))
    }

    /// Lets the time pass up to `time`, and appends to `out` what falls due.
    pub fn advance(&mut self, time: Timestamp, out: &mut Batch) -> Result<()> {
        while self.next_change() <= time {
            self.run_until(self.next_change(), out)?;
            self.change_phase()?;
        }
        self.run_until(time, out)
    }

    fn run_until(&mut self, time: Timestamp, out: &mut Batch) -> Result<()> {
        self.now = self.now.max(time);
        match self.phase {
            Phase::Running { .. } => {
                self.playback.advance(&mut self.pipeline, self.now, out).map_err(EngineError::invalid)
            }
            Phase::Paused { .. } => Ok(()),
        }
    }

    fn change_phase(&mut self) -> Result<()> {
        let was_paused = matches!(self.phase, Phase::Paused { .. });
        self.phase = match self.pauses.pop_front_if(|pause| pause.start <= self.now) {
            Some(pause) => Phase::Paused { since: pause.start, until: pause.end },
            None => self.scheduled_phase(),
        };
        if was_paused && matches!(self.phase, Phase::Running { .. }) { self.restart() } else { Ok(()) }
    }

    fn restart(&mut self) -> Result<()> {
        let mut state = StateWriter::default();
        self.pipeline.snapshot(&mut state);
        self.pipeline = self.blueprint.pipeline(self.now, self.variant.as_deref())?;
        self.pipeline.restore(&mut StateReader::new(state.as_bytes()), true).map_err(EngineError::invalid)?;
        self.playback = Playback::new(wait_for_fetch);
        self.blueprint.fill_tables(&mut self.pipeline, self.now)
    }

    /// Appends to `out` what comes of `rows`, which all arrived at `time`.
    pub fn push(&mut self, input: usize, rows: &Batch, time: Timestamp, out: &mut Batch) -> Result<()> {
        if self.next_change() <= time {
            self.advance(time, out)?;
        }
        // Rows of the instant at which it stopped came before that.
        if matches!(self.phase, Phase::Paused { since, .. } if since < time) {
            return Ok(());
        }
        self.playback.push(&mut self.pipeline, input, rows, out).map_err(EngineError::invalid)?;
        self.run_until(time, out)
    }

    /// Closes the windows that are open, as if the input had ended.
    pub fn finish(&mut self, out: &mut Batch) -> Result<()> {
        self.playback.finish(&mut self.pipeline, out).map_err(EngineError::invalid)
    }

    pub fn is_branched(&self) -> bool {
        self.pipeline.is_branched()
    }

    pub fn state_bytes(&self) -> usize {
        self.pipeline.state_bytes()
    }
}
