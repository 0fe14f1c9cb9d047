//! Saving a pipeline's state piece by piece, and taking up the pieces that fit.

use brooklet_core::data::{StateError, StateReader, StateWriter};

use super::Pipeline;
use crate::digest::Digest;
use crate::operator::Kept;
use crate::pieces::Holder;

struct SavedPiece<'a> {
    key: Digest,
    has: Vec<Digest>,
    state: StateReader<'a>,
}

impl Pipeline {
    /// If false, a new pipeline behaves as a restored one would.
    pub fn is_stateful(&self) -> bool {
        self.pieces.iter().any(|piece| piece.holder != Holder::Waiting) || self.is_waiting()
    }

    /// Takes over from a pipeline of the same plan that has panicked: its counters, and the tables
    /// that were loaded at the start, which no snapshot holds.
    pub fn inherit(&mut self, poisoned: &mut Self) {
        for (stage, old) in self.stages.iter_mut().zip(&mut poisoned.stages) {
            std::mem::swap(&mut stage.meter, &mut old.meter);
            if !stage.is_stateful && stage.kind == "join" && stage.table.is_none() {
                std::mem::swap(&mut stage.operator, &mut old.operator);
            }
        }
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.pieces.len());
        for piece in &self.pieces {
            into.put(&piece.key.digest);
            into.put_all(piece.needs.iter().map(|part| &part.digest));
            into.put_apart(|into| match piece.holder {
                Holder::Stage { stage, part } => self.stages[stage].operator.snapshot_part(part, into),
                Holder::Project { part } => self.project.snapshot_part(part, into),
                Holder::Waiting => self.snapshot_held(into),
            });
        }
    }

    /// Takes up each saved piece whose key this pipeline has. The same query can use any rows that it saved, even where
    /// another release computes its hidden columns at other steps.
    ///
    /// It is for a new pipeline. After an error that is partly restored: plan it again.
    pub fn restore(&mut self, from: &mut StateReader<'_>, is_same_query: bool) -> Result<Kept, StateError> {
        let mut saved = Vec::new();
        for _ in 0..from.get::<usize>()? {
            saved.push(SavedPiece { key: from.get()?, has: from.get()?, state: from.get_apart()? });
        }
        let mut verdicts = Vec::new();
        for index in 0..self.pieces.len() {
            let piece = &self.pieces[index];
            let fits = |saved: &SavedPiece<'_>| {
                saved.key == piece.key.digest && (is_same_query || piece.can_use_rows_with(&saved.has))
            };
            let has_its_time = piece.after.iter().all(|&earlier| verdicts[earlier] != Kept::Nothing);
            let Some(position) = saved.iter().position(fits).filter(|_| has_its_time) else {
                verdicts.push(Kept::Nothing);
                continue;
            };
            let mut state = saved.remove(position).state;
            let kept = self.restore_piece(piece.holder, &mut state)?;
            if kept != Kept::Nothing && !state.is_finished() {
                return Err(StateError("an operator's state is longer than it should be"));
            }
            verdicts.push(kept);
        }
        let of_operators = verdicts.into_iter().zip(&self.pieces).filter(|(_, piece)| piece.holder != Holder::Waiting);
        Ok(of_operators.map(|(kept, _)| kept).reduce(Kept::and).unwrap_or_default())
    }

    pub(super) fn restore_piece(&mut self, holder: Holder, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        match holder {
            Holder::Stage { stage, part } => self.stages[stage].operator.restore_part(part, from),
            Holder::Project { part } => self.project.restore_part(part, from).map(|()| Kept::All),
            Holder::Waiting => self.restore_held(from).map(|()| Kept::All),
        }
    }
}
