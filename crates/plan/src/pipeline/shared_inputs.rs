//! The inputs of a rule that is made of several queries, of which more than one may read a stream.
//!
//! Invariant: each row goes through all the queries that read it before the next row goes through any. So where their
//! rows meet again, none is ahead by however many rows a batch happened to hold.

use brooklet_core::data::Timestamp;

use super::network::FORK;
use super::{Pipeline, Route};
use crate::operator::union;

impl Pipeline {
    /// Makes one input of each group of its present ones.
    pub(crate) fn share_inputs(&mut self, groups: &[Vec<usize>]) {
        let mut inputs = Vec::new();
        let mut forks: Vec<Box<[Route]>> = Vec::new();
        let mut listeners = Vec::new();
        for (input, group) in groups.iter().enumerate() {
            let routes: Box<[Route]> = group.iter().map(|&old| self.inputs[old]).collect();
            listeners.extend(routes.iter().flat_map(|&route| self.unions_after(route)).map(|union| (input, union)));
            if let [only] = routes[..] {
                inputs.push(only);
            } else {
                inputs.push(Route { stage: FORK, side: forks.len() });
                forks.push(routes);
            }
        }
        self.event_by_event |= !forks.is_empty();
        self.inputs = inputs.into();
        self.forks = forks.into();
        self.listeners = listeners.into();
    }

    /// The ways into each union that rows pass from `start` on.
    fn unions_after(&self, start: Route) -> impl Iterator<Item = Route> {
        let onward = std::iter::successors(Some(start), |route| Some(self.stages.get(route.stage)?.next));
        onward.filter(|route| self.stages.get(route.stage).is_some_and(|stage| stage.kind == union::KIND))
    }

    /// Tells each union that `input` is not idle, since a filter may keep all its rows from getting there.
    #[inline]
    pub(super) fn note_input(&mut self, input: usize, now: Timestamp) {
        for (_, union) in self.listeners.iter().filter(|(heard, _)| *heard == input) {
            self.stages[union.stage].operator.on_input(union.side, now);
        }
    }
}
