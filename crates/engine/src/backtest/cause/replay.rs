//! Plays chosen rows through a rule, and looks for one result among what comes out.

use std::sync::Arc;

use brooklet_core::data::{Batch, EventRef, Row, RowRef, Text, Timestamp, Value};
use brooklet_sql::Select;

use super::InputRow;
use crate::backtest::blueprint::Blueprint;
use crate::backtest::job::Job;
use crate::backtest::player::{Pause, Player};
use crate::backtest::results::RecordedResult;
use crate::error::Result;

/// A live rule usually sends a result within this many milliseconds of its cause.
const USUAL_DELAY: u64 = 5000;
/// How many rows may have arrived between the last of a window that counts rows and its result.
const MAX_LATER_ROWS: usize = 256;

/// Plays one rule from a fresh start, as often as it is asked.
pub struct Replayer {
    pub blueprint: Arc<Blueprint>,
    pub pauses: Vec<Pause>,
    /// The start of the time whose rows were read.
    pub earliest: Timestamp,
    /// A query to play in place of the rule's own.
    pub variant: Option<Arc<Select>>,
}

/// A result of a replay, which later replays of fewer rows must give too.
#[derive(Clone)]
pub struct Target {
    pub row: Row,
    /// When it came out.
    pub sent: Timestamp,
    /// The time of its row, or of its window.
    about: Timestamp,
    /// The position of the row at which it came out, unless a timer sent it.
    pub trigger: Option<usize>,
    /// The columns that differ from run to run, such as a random id.
    unstable: Vec<Text>,
    /// Whether it is the recorded result, and not only the one that is most like it.
    pub is_exact: bool,
}

/// A result as it comes out of a replay.
#[derive(Clone, Copy)]
struct Sent<'a> {
    event: EventRef<'a>,
    time: Timestamp,
    trigger: Option<usize>,
}

/// One run of a rule.
struct Run<'a> {
    rows: &'a [&'a InputRow],
    start: Timestamp,
    /// The last instant.
    end: Timestamp,
    /// Whether the windows that are still open then are closed.
    closes_windows: bool,
}

impl Target {
    fn of(sent: Sent<'_>) -> Self {
        Self {
            row: sent.event.row.to_row(),
            sent: sent.time,
            about: sent.event.envelope.time,
            trigger: sent.trigger,
            unstable: Vec::new(),
            is_exact: false,
        }
    }

    pub fn is_on_time(&self, result: &RecordedResult) -> bool {
        self.sent.abs_diff(result.time) <= USUAL_DELAY
    }

    fn has_values_of(&self, row: RowRef<'_>) -> bool {
        let mut stable = self.row.view().iter().filter(|(name, _)| !self.unstable.iter().any(|it| it == name));
        stable.all(|(name, value)| row.get(name) == Some(value))
    }

    fn is(&self, sent: Sent<'_>) -> bool {
        sent.time == self.sent && sent.event.envelope.time == self.about && self.has_values_of(sent.event.row)
    }
}

/// In how many columns `row` differs from `result`, apart from the `unstable` ones.
fn distance(row: RowRef<'_>, result: &RecordedResult, unstable: &[Text]) -> usize {
    // A live rule's `now()` is a little later than the arrival of its row.
    let is_now = |value: &Value| match value {
        Value::Time(time) => time.millis().abs_diff(result.time) <= USUAL_DELAY,
        Value::Int(millis) => millis.abs_diff(result.time) <= USUAL_DELAY,
        _ => false,
    };
    let differs = |&(name, recorded): &(&str, &Value)| {
        let is_alike = |value: &Value| value == recorded || (is_now(value) && is_now(recorded));
        !row.get(name).is_some_and(is_alike) && !unstable.iter().any(|it| it == name)
    };
    let extra = row.iter().filter(|(name, _)| result.row.get(name).is_none());
    result.row.view().iter().filter(differs).count() + extra.count()
}

impl Replayer {
    pub fn new(blueprint: Arc<Blueprint>, pauses: Vec<Pause>, earliest: Timestamp) -> Self {
        Self { blueprint, pauses, earliest, variant: None }
    }

    /// When the rule starts for rows of which this is the first.
    pub fn start_for(&self, first: Option<&InputRow>) -> Timestamp {
        first.map_or(self.earliest, |row| row.event.time)
    }

    /// A rule that fails gives no further results, which is no failure of the search.
    fn play(&self, run: &Run<'_>, job: &mut Job, visit: &mut dyn FnMut(Sent<'_>)) -> Result<()> {
        let Ok(mut player) = Player::start(&self.blueprint, self.variant.as_ref(), &self.pauses, run.start) else {
            return Ok(());
        };
        let mut results = Batch::default();
        let mut single = Batch::default();
        let mut next = 0;
        let mut now = run.start;
        loop {
            if job.step(1) {
                job.check(player.state_bytes())?;
            }
            let row = run.rows.get(next);
            let horizon = row.map_or(run.end, |row| row.event.time);
            let mut trigger = None;
            let outcome = match (player.due().filter(|due| *due <= horizon), row) {
                (Some(due), _) => {
                    now = due;
                    player.advance(due, &mut results)
                }
                (None, Some(row)) => {
                    now = now.max(horizon);
                    trigger = Some(next);
                    next += 1;
                    single.clear();
                    single.push(row.event.view());
                    row.inputs.iter().try_for_each(|&input| player.push(input, &single, now, &mut results))
                }
                (None, None) => break,
            };
            results.events().for_each(|event| visit(Sent { event, time: now, trigger }));
            results.clear();
            if outcome.is_err() {
                return Ok(());
            }
        }
        if run.closes_windows && player.finish(&mut results).is_ok() {
            results.events().for_each(|event| visit(Sent { event, time: run.end, trigger: None }));
        }
        Ok(())
    }

    /// Of what `rows` give, the result that is most like the recorded one. Of several, it is the last.
    fn nearest(
        &self,
        rows: &[&InputRow],
        start: Timestamp,
        result: &RecordedResult,
        job: &mut Job,
    ) -> Result<Option<Target>> {
        let mut best = None;
        let mut least = None;
        self.play(&Run { rows, start, end: result.time, closes_windows: false }, job, &mut |sent| {
            let distance = distance(sent.event.row, result, &[]);
            let is_early = sent.time.abs_diff(result.time) > USUAL_DELAY;
            // A rule that was behind sent its results late. But one that is early and differs is some other result.
            let rank = (is_early, distance, !sent.event.row.sorted().eq(result.row.view().sorted()));
            if (distance == 0 || !is_early) && least.is_none_or(|least| rank <= least) {
                least = Some(rank);
                best = Some(Target { is_exact: distance == 0, ..Target::of(sent) });
            }
        })?;
        Ok(best)
    }

    /// Finds `result` among what `rows` give, and drops the rows that came after it.
    pub fn find_target(
        &self,
        rows: &mut Vec<InputRow>,
        result: &RecordedResult,
        counted_rows: Option<usize>,
        job: &mut Job,
    ) -> Result<Option<Target>> {
        // A window that counts rows gives the result only if it starts at the right row.
        let lengths = counted_rows.into_iter().flat_map(|size| size..size.saturating_add(MAX_LATER_ROWS));
        let all = Vec::from_iter(rows.iter());
        let mut skipped = 0;
        let mut found = None;
        for first in lengths.map_while(|length| all.len().checked_sub(length)) {
            let start = self.start_for(all.get(first).copied());
            found = self.nearest(&all[first..], start, result, job)?.filter(|it| it.is_exact);
            if found.is_some() {
                skipped = first;
                break;
            }
        }
        if found.is_none() {
            found = self.nearest(&all, self.earliest, result, job)?;
        }
        let Some(mut target) = found else { return Ok(None) };
        if !target.is_exact {
            target.unstable = self.unstable_columns(&all, &target, job)?;
            target.is_exact = distance(target.row.view(), result, &target.unstable) == 0;
        }
        rows.drain(..skipped);
        let by_time = || rows.iter().rposition(|row| row.event.time < target.sent).map_or(0, |last| last + 1);
        let length = target.trigger.map_or_else(by_time, |trigger| trigger + 1);
        rows.truncate(length);
        Ok(Some(target))
    }

    /// The columns of `target` that come out otherwise in a second run.
    fn unstable_columns(&self, rows: &[&InputRow], target: &Target, job: &mut Job) -> Result<Vec<Text>> {
        let mut fewest: Option<Vec<Text>> = None;
        let run = Run { rows, start: self.earliest - 1, end: target.sent, closes_windows: false };
        self.play(&run, job, &mut |sent| {
            if sent.time == target.sent && sent.trigger == target.trigger {
                let differing =
                    target.row.view().iter().filter(|(name, value)| sent.event.row.get(name) != Some(value));
                let differing: Vec<_> = differing.map(|(name, _)| Text::from(name)).collect();
                if fewest.as_ref().is_none_or(|fewest| differing.len() < fewest.len()) {
                    fewest = Some(differing);
                }
            }
        })?;
        Ok(fewest.unwrap_or_default())
    }

    /// `target` as it comes out of `rows`, if it does. A variant may have added columns.
    pub fn gives(&self, target: &Target, rows: &[&InputRow], job: &mut Job) -> Result<Option<Target>> {
        let mut found = None;
        let run = Run { rows, start: self.start_for(rows.first().copied()), end: target.sent, closes_windows: false };
        self.play(&run, job, &mut |sent| {
            if target.is(sent) {
                found = Some(Target { row: sent.event.row.to_row(), ..target.clone() });
            }
        })?;
        Ok(found)
    }

    /// Whether `rows` give `target` once the windows that they have opened are closed.
    pub fn gives_when_closed(&self, target: &Target, rows: &[&InputRow], job: &mut Job) -> Result<bool> {
        let mut is_given = false;
        let run = Run { rows, start: self.start_for(rows.first().copied()), end: target.sent, closes_windows: true };
        self.play(&run, job, &mut |sent| is_given |= target.is(sent))?;
        Ok(is_given)
    }
}
