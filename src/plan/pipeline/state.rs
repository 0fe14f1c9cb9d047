//! Saving a pipeline's state piece by piece, and taking up the pieces that fit.

use super::Pipeline;
use crate::data::{StateError, StateReader, StateWriter, Text};
use crate::plan::lineage::Holder;

/// How much of its state a pipeline has taken up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kept {
    #[default]
    Nothing,
    Part,
    All,
}

impl Pipeline {
    /// If false, a new pipeline behaves as a restored one would.
    pub fn is_stateful(&self) -> bool {
        self.lineages.iter().any(|piece| !matches!(piece.holder, Holder::Waiting)) || self.is_waiting()
    }

    /// Takes over from a pipeline of the same plan that has panicked: its counters, and the tables
    /// that were loaded at the start, which no snapshot holds.
    pub fn inherit(&mut self, spoilt: &mut Self) {
        for (stage, old) in self.stages.iter_mut().zip(&mut spoilt.stages) {
            std::mem::swap(&mut stage.meter, &mut old.meter);
            if !stage.is_stateful && stage.kind == "join" && stage.table.is_none() {
                std::mem::swap(&mut stage.operator, &mut old.operator);
            }
        }
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.lineages.len());
        for piece in &self.lineages {
            into.put(&piece.digest);
            into.put(&piece.needs);
            into.put_apart(|into| match piece.holder {
                Holder::Stage(stage) => self.stages[stage].operator.snapshot(into),
                Holder::Project => self.project.snapshot(into),
                Holder::Waiting => self.snapshot_held(into),
            });
        }
    }

    /// For a new pipeline. With `is_same_query` the pieces are taken in order, so that state outlasts
    /// a build that describes them otherwise. After an error it is partly restored: plan it again.
    pub fn restore(&mut self, from: &mut StateReader<'_>, is_same_query: bool) -> Result<Kept, StateError> {
        let count: usize = from.get()?;
        let saved = (0..count).map(|_| Ok((from.get::<(u128, Vec<Text>)>()?, from.get_apart()?)));
        let mut saved: Vec<_> = saved.collect::<Result<_, StateError>>()?;
        let is_in_order = is_same_query && count == self.lineages.len();
        let (mut is_kept, mut verdicts) = (Vec::new(), Vec::new());
        for index in 0..self.lineages.len() {
            let piece = &self.lineages[index];
            let found = saved.iter().position(|((digest, columns), _)| is_in_order || piece.accepts(*digest, columns));
            let found = found.filter(|_| piece.after.iter().all(|&earlier| is_kept[earlier]));
            is_kept.push(found.is_some());
            verdicts.extend((!matches!(piece.holder, Holder::Waiting)).then_some(found.is_some()));
            let Some((_, mut from)) = found.map(|position| saved.remove(position)) else { continue };
            match piece.holder {
                Holder::Stage(stage) => self.stages[stage].operator.restore(&mut from)?,
                Holder::Project => self.project.restore(&mut from)?,
                Holder::Waiting => self.restore_held(&mut from)?,
            }
            if !from.is_finished() {
                return Err(StateError("an operator's state is longer than it should be"));
            }
        }
        Ok(match (verdicts.contains(&true), verdicts.contains(&false)) {
            (false, _) => Kept::Nothing,
            (true, true) => Kept::Part,
            (true, false) => Kept::All,
        })
    }
}
