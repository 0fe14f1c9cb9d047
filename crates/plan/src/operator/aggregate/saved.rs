//! Matches the aggregates of a snapshot with those of a rule that may have been edited since.
//!
//! Invariant: an aggregate is known by its hidden column, which is named by its meaning. So it keeps its state when
//! others are added, removed or put in another order.

use brooklet_core::data::{StateError, StateReader, StateWriter, Text};
use brooklet_expr::aggregates::Aggregate;

use super::Fold;
use crate::operator::Kept;

#[derive(Debug)]
pub(super) enum SavedAggregate {
    /// Its position among the fold's aggregates.
    Kept(usize),
    /// The rule has it no more. This one is of its kind, and serves to read past its state.
    Removed(Aggregate),
}

impl Fold {
    /// Writes the column and the function of each aggregate.
    pub fn name_aggregates(&self, into: &mut StateWriter) {
        let names = self.added_columns.iter().zip(&self.aggregates);
        into.put(&Vec::from_iter(
            names.map(|(column, aggregate)| (column.name.clone(), Text::from(aggregate.state_name()))),
        ));
    }

    /// Reads what [`Fold::name_aggregates`] wrote. Groups in which no aggregate could go on are of no use.
    pub fn match_aggregates(&mut self, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        let columns = &self.added_columns[..self.aggregates.len()];
        let saved: Vec<(Text, Text)> = from.get()?;
        self.saved.clear();
        for (name, function) in &saved {
            let kept = columns.iter().position(|column| column.name == *name).map(SavedAggregate::Kept);
            let known = kept.or_else(|| Aggregate::stand_in(function).map(SavedAggregate::Removed));
            self.saved.push(known.ok_or(StateError("an aggregate is of no known kind"))?);
        }
        let verdicts = columns.iter().map(|column| match saved.iter().any(|(name, _)| *name == column.name) {
            true => Kept::All,
            false => Kept::Nothing,
        });
        Ok(verdicts.reduce(Kept::and).unwrap_or(Kept::All))
    }

    /// Whether the snapshot that is being restored has an aggregate that spans windows.
    pub fn restores_series(&self) -> bool {
        self.saved.iter().any(|saved| match saved {
            SavedAggregate::Kept(position) => self.aggregates[*position].spanning().is_some(),
            SavedAggregate::Removed(aggregate) => aggregate.spanning().is_some(),
        })
    }

    /// The state of each aggregate for one group. `read` reads a saved one, and `start` makes one that is new.
    pub fn restore_group<T>(
        &self,
        mut read: impl FnMut(&Aggregate) -> Result<T, StateError>,
        start: impl Fn(&Aggregate) -> T,
    ) -> Result<Vec<T>, StateError> {
        let mut states: Vec<Option<T>> = self.aggregates.iter().map(|_| None).collect();
        for saved in &self.saved {
            match saved {
                SavedAggregate::Kept(position) => states[*position] = Some(read(&self.aggregates[*position])?),
                SavedAggregate::Removed(aggregate) => _ = read(aggregate)?,
            }
        }
        let states = states.into_iter().zip(&self.aggregates);
        Ok(states.map(|(state, aggregate)| state.unwrap_or_else(|| start(aggregate))).collect())
    }
}
