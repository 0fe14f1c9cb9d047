//! Takes up a snapshot of format 1, whose pieces are known only by their order.

use brooklet_core::data::{StateError, StateReader, StateWriter, Text};

use super::{Pipeline, Route, Stage};
use crate::format_1::{Layout, SavedValue};

const MISFIT: StateError = StateError("it is not that of its rule's query");

impl Pipeline {
    pub(crate) fn expect_format_1(&mut self, layout: Option<Layout>) {
        self.format_1 = Vec::from_iter(layout);
    }

    /// For a new pipeline of the very query that took the snapshot, planned with `reads_format_1`.
    pub fn restore_format_1(&mut self, snapshot: &[u8]) -> Result<(), StateError> {
        let mut from = StateReader::new(snapshot);
        let mut pieces = Vec::new();
        for _ in 0..from.get::<usize>()? {
            // The digest and the columns told only whether another query could use the piece.
            from.get::<(u128, Vec<Text>)>()?;
            pieces.push(from.get_bytes()?);
        }
        let mut pieces = pieces.into_iter();
        let layouts = std::mem::take(&mut self.format_1);
        for layout in &layouts {
            self.restore_query(layout, &mut pieces)?;
        }
        if let Some((layout, held)) = layouts.iter().find(|layout| layout.can_wait).zip(pieces.next()) {
            let mut held = StateReader::renaming(held, &layout.names);
            self.restore_held_with(&mut held, |pipeline, from| pipeline.route_of_format_1(from.get()?))?;
        }
        if pieces.next().is_some() { Err(MISFIT) } else { Ok(()) }
    }

    fn restore_query<'a>(
        &mut self,
        layout: &Layout,
        pieces: &mut impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), StateError> {
        let mut piece = StateReader::new(&[]);
        for SavedValue { holders, aggregates } in &layout.values {
            if let Some(aggregates) = aggregates {
                // A window now starts by naming its aggregates.
                let mut header = StateWriter::default();
                header.put(aggregates);
                let window = [header.as_bytes(), pieces.next().ok_or(MISFIT)?].concat();
                self.restore_piece(holders[0], &mut StateReader::renaming(&window, &layout.names))?;
                continue;
            }
            if piece.is_finished() {
                piece = StateReader::renaming(pieces.next().ok_or(MISFIT)?, &layout.names);
            }
            let start = piece.clone();
            for &holder in holders {
                piece = start.clone();
                self.restore_piece(holder, &mut piece)?;
            }
        }
        if piece.is_finished() { Ok(()) } else { Err(MISFIT) }
    }

    /// Rows waited at the start of a line of stages, or in front of a lookup. Today's plan may have more stages
    /// before that lookup.
    fn route_of_format_1(&self, (stage, side): (usize, usize)) -> Result<Route, StateError> {
        let route = Route { stage, side };
        if self.inputs.iter().chain(self.forks.iter().flatten()).any(|start| *start == route) {
            return Ok(route);
        }
        let is_window_join = |stage: &Stage| stage.kind == "join" && stage.table.is_none();
        let is_lookup = |stage: &Stage| stage.lookup.is_some() && !is_window_join(stage);
        let lookup = (stage..self.stages.len()).find(|&stage| is_lookup(&self.stages[stage]));
        lookup.map(|stage| Route { stage, side }).ok_or(MISFIT)
    }
}
