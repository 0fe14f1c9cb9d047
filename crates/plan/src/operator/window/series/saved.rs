//! The saved state of a series.
//!
//! Invariant: it is the state of a plain [`Grid`](crate::operator::window::Grid), followed by what the groups carry.
//! So the other aggregates keep their open window when an edit adds the first that spans windows, or removes the last.

use std::collections::BTreeMap;

use brooklet_core::data::{Key, StateError, StateReader, StateWriter, Timestamp};
use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::group::{Gap, Group};
use super::{MAX_WINDOWS_PER_GAP, Series};
use crate::operator::aggregate::{Bounds, Fold, Pane, PaneQueue, Tally};

pub fn write(series: &Series, into: &mut StateWriter) {
    let mut panes: BTreeMap<Bounds, Vec<(&Key, &Tally)>> = BTreeMap::new();
    for (key, group) in &series.groups {
        group.tallies().for_each(|(bounds, tally)| panes.entry(*bounds).or_default().push((key, tally)));
    }
    let next_end = panes.keys().next().copied().or(series.current).map(|bounds| bounds.end);
    let is_in_gap = false;
    into.put(&(next_end, is_in_gap));
    into.put(&panes.len());
    for (bounds, tallies) in &panes {
        into.put(bounds);
        Tally::snapshot_as_pane(tallies, into);
    }
    PaneQueue::default().snapshot(into);

    into.put_apart(|into| {
        into.put(&(series.current, (series.last_row, series.held_since)));
        into.put(&series.groups.len());
        for (key, group) in &series.groups {
            into.put(key);
            group.snapshot(into);
        }
    });
}

pub fn read(series: &mut Series, fold: &Fold, zone: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError> {
    let (next_end, _is_in_gap): (Option<Timestamp>, bool) = from.get()?;
    let mut tallies = Vec::new();
    for _ in 0..from.get::<usize>()? {
        let bounds: Bounds = from.get()?;
        let groups = Tally::of_pane(Pane::restore(fold, from)?, fold);
        tallies.extend(groups.into_iter().map(|(key, tally)| ((bounds, key), tally)));
    }
    PaneQueue::restore(fold, from)?;
    if !fold.restores_series() {
        next_end.into_iter().for_each(|end| adopt(series, end, std::mem::take(&mut tallies), fold, zone));
        return Ok(());
    }

    let mut tallies: HashMap<_, _> = tallies.into_iter().collect();
    let from = &mut from.get_apart()?;
    (series.current, (series.last_row, series.held_since)) = from.get()?;
    for _ in 0..from.get::<usize>()? {
        let key: Key = from.get()?;
        let group = Group::restore(from, &series.carry, fold, |bounds| tallies.remove(&(bounds, key.clone())))?;
        series.groups.insert(key, group);
    }
    Ok(())
}

/// Goes on from a plain window, whose first open one ends at `end`. `tallies` are in the order of their windows.
fn adopt(series: &mut Series, end: Timestamp, tallies: Vec<((Bounds, Key), Tally)>, fold: &Fold, zone: &TimeZone) {
    let gap = Gap { ends: series.cadence.ends(Some(end), end, zone), most: MAX_WINDOWS_PER_GAP };
    let start = gap.ends.start_of(end);
    series.current = Some(Bounds { start, end });
    series.last_row = start;
    for ((bounds, key), tally) in tallies {
        let group = series.groups.entry(key).or_insert_with(|| Group::new(start, bounds.start, &series.carry));
        group.open_through(bounds, &gap, fold);
        group.adopt(tally);
    }
}
