//! Leaves out rows for as long as the rest still give a result.
//!
//! Rows go only by whole keys, and from either end of the time. So a reading that changed nothing is still shown,
//! if it is of the same key and lies between others that did.

use foldhash::HashMap;

use super::InputRow;
use super::outline::Outline;
use super::replay::{Replayer, Target};
use crate::backtest::job::Job;
use crate::error::Result;

/// How many rows may be played in all. After that, the rows that are left stay.
const MAX_PLAYED_ROWS: usize = 20_000_000;
/// What planning the rule for one run costs, as a number of rows.
const RUN_COST: usize = 5000;

/// Tries selections of rows. Each is a list of positions, in order.
struct Trials<'a> {
    replayer: &'a Replayer,
    target: &'a Target,
    rows: &'a [InputRow],
    /// The row at which the result came out, which follows every selection.
    trigger: Option<&'a InputRow>,
    played_rows: usize,
    job: &'a mut Job,
}

/// `rows` give `target`, and end with its trigger if it has one.
pub fn narrow(
    replayer: &mut Replayer,
    outline: &Outline,
    target: &Target,
    mut rows: Vec<InputRow>,
    job: &mut Job,
) -> Result<Vec<InputRow>> {
    let mut counted = None;
    if outline.counting.is_some() {
        replayer.variant = outline.counting.clone();
        counted = replayer.gives(target, &Vec::from_iter(&rows), job)?;
        replayer.variant.take_if(|_| counted.is_none());
    }
    let target = counted.as_ref().unwrap_or(target);
    let mut trigger = rows.pop_if(|_| target.trigger.is_some());
    let mut trials = Trials { replayer, target, rows: &rows, trigger: trigger.as_ref(), played_rows: 0, job };

    let all = Vec::from_iter(0..rows.len());
    let mut kept = trials.shortest(&all, End::Last)?;
    kept = trials.without_other_keys(kept, outline)?;
    kept = trials.shortest(&kept, End::Last)?;
    if outline.is_in_event_time {
        kept = trials.shortest(&kept, End::First)?;
    }
    // A first row counts as a change, but what explains a change is the row before it.
    if let Some(trigger) = trigger.as_ref().filter(|_| kept.is_empty() && outline.looks_back) {
        let key = outline.key_of(trigger);
        let previous = Vec::from_iter(rows.iter().rposition(|row| outline.key_of(row) == key));
        if trials.suffices(&previous)? {
            kept = previous;
        }
    }

    let mut rows: Vec<_> = kept.into_iter().map(|position| rows[position].clone()).collect();
    rows.iter_mut().for_each(|row| row.is_cause = outline.is_of_key(row));
    if let Some(trigger) = &mut trigger {
        let only_closes =
            outline.is_in_event_time && replayer.gives_when_closed(target, &Vec::from_iter(&rows), job)?;
        trigger.is_cause = outline.is_of_key(trigger) && !only_closes;
    }
    replayer.variant = None;
    rows.extend(trigger);
    Ok(rows)
}

/// The end of a selection that is kept.
#[derive(Clone, Copy)]
enum End {
    First,
    Last,
}

impl Trials<'_> {
    fn is_spent(&self) -> bool {
        self.played_rows > MAX_PLAYED_ROWS
    }

    fn suffices(&mut self, selection: &[usize]) -> Result<bool> {
        if self.is_spent() {
            return Ok(false);
        }
        self.played_rows += RUN_COST + selection.len();
        let rows: Vec<_> = selection.iter().map(|&position| &self.rows[position]).chain(self.trigger).collect();
        Ok(self.replayer.gives(self.target, &rows, self.job)?.is_some())
    }

    /// The fewest rows at one end of `selection` that suffice.
    fn shortest(&mut self, selection: &[usize], end: End) -> Result<Vec<usize>> {
        let part = |length: usize| match end {
            End::First => &selection[..length],
            End::Last => &selection[selection.len() - length..],
        };
        // Most results need few rows, so the length is doubled before it is bisected.
        let mut low: usize = 0;
        let mut enough: usize = 0;
        while enough < selection.len() && !self.suffices(part(enough))? {
            low = enough + 1;
            enough = (2 * enough).clamp(1, selection.len());
        }
        while low < enough {
            let middle = low.midpoint(enough);
            if self.suffices(part(middle))? {
                enough = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(part(enough).to_vec())
    }

    /// Drops ranges of keys, and halves each range that cannot go as a whole.
    fn without_other_keys(&mut self, mut kept: Vec<usize>, outline: &Outline) -> Result<Vec<usize>> {
        let mut numbers = HashMap::default();
        let mut number_of = vec![0; self.rows.len()];
        for &position in &kept {
            let row = &self.rows[position];
            let next = numbers.len();
            number_of[position] = *numbers.entry((row.inputs[0], outline.key_of(row))).or_insert(next);
        }
        let mut untried = Vec::from_iter((!kept.is_empty()).then_some(0..numbers.len()));
        while let Some(keys) = untried.pop().filter(|_| !self.is_spent()) {
            let rest: Vec<_> = kept.iter().copied().filter(|&position| !keys.contains(&number_of[position])).collect();
            if self.suffices(&rest)? {
                kept = rest;
            } else if keys.len() > 1 {
                let middle = keys.start.midpoint(keys.end);
                untried.extend([keys.start..middle, middle..keys.end]);
            }
        }
        Ok(kept)
    }
}
