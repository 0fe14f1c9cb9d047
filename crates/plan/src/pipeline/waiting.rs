//! Pauses a pipeline in front of a stage whose lookup must fetch, or whose work is long, and takes it up again.
//!
//! Invariant: held batches go on in the order in which they came, each with the time at which it
//! came. So a rule's output is what it would have been had every answer been at hand.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, StateError, StateReader, StateWriter, Timestamp};
use brooklet_table::{Fetch, Lookup};

use super::{Pipeline, Route, Wait};
use crate::digest::Digest;
use crate::operator::Halt;
use crate::operator::window::TimeDomain;

pub(super) struct Waiting {
    /// Until the driver takes it. There is none for a stage that has only paused, or after a restore.
    fetch: Option<Fetch>,
    /// The first is the one that the fetch is for.
    held: VecDeque<Held>,
}

struct Held {
    route: Route,
    batch: Batch,
    now: Timestamp,
    /// The input that `batch` was made of, and its rows.
    origin: Option<(usize, Batch)>,
}

impl Waiting {
    /// Other branches may have had these rows already, so they can never go back to being input.
    pub fn queue_branch(&mut self, route: Route, batch: &Batch, now: Timestamp) {
        self.held.push_back(Held { route, batch: batch.clone(), now, origin: None });
    }

    /// Moves the times of what is held in front of one stage, whose `rows` carry that kind of time.
    pub fn on_clock_step(&mut self, stage: usize, step: ClockStep, rows: TimeDomain) {
        let moved = |time: Timestamp| time.saturating_add(step.by);
        for held in self.held.iter_mut().filter(|held| held.route.stage == stage) {
            step.apply(&mut held.now);
            held.origin.iter_mut().for_each(|(_, input)| input.move_times(moved));
            if rows == TimeDomain::Processing {
                held.batch.move_times(moved);
            }
        }
    }

    pub fn queue(&mut self, input: usize, route: Route, batch: &Batch, now: Timestamp) {
        self.held.push_back(Held { route, batch: batch.clone(), now, origin: Some((input, batch.clone())) });
    }
}

impl Pipeline {
    pub(super) fn hold(
        &mut self,
        fetch: Option<Fetch>,
        route: Route,
        batch: Batch,
        origin: Option<(usize, &Batch)>,
        now: Timestamp,
    ) -> Result<(), Halt> {
        let origin = origin.filter(|&(input, _)| self.is_stateless_between(self.inputs[input], route));
        let held = Held { route, batch, now, origin: origin.map(|(input, rows)| (input, rows.clone())) };
        self.waiting = Some(Box::new(Waiting { fetch, held: [held].into() }));
        self.check_state()
    }

    fn is_stateless_between(&self, from: Route, to: Route) -> bool {
        let onward = std::iter::successors(Some(from.stage), |&stage| Some(self.stages.get(stage)?.next.stage));
        onward.take_while(|&stage| stage != to.stage).all(|at| self.stages.get(at).is_some_and(|it| !it.is_stateful))
    }

    /// True from when a lookup must fetch until [`Pipeline::resume`] has got all held rows through.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// A waiting pipeline that has none is to be resumed without answers.
    pub fn take_fetch(&mut self) -> Option<Fetch> {
        self.waiting.as_mut()?.fetch.take()
    }

    /// Goes on with what the fetch gave. It may have to wait again.
    pub fn resume(&mut self, answers: Option<Box<dyn Lookup>>, out: &mut Batch) -> Result<(), Halt> {
        let mut held = self.waiting.take().map(|waiting| waiting.held).unwrap_or_default();
        if let Some(prober) = held.front().and_then(|it| self.stages.get_mut(it.route.stage)?.operator.prober()) {
            prober.supply(answers);
        }
        while let Some(Held { route, batch, now, origin }) = held.pop_front() {
            self.enter(route, &batch, origin.as_ref().map(|(input, rows)| (*input, rows)), now, out)?;
            if let Some(waiting) = &mut self.waiting {
                waiting.held.append(&mut held);
            }
        }
        Ok(())
    }

    /// Blocking. Resumes until nothing waits any more.
    pub(super) fn finish_fetches(&mut self, wait: Wait, out: &mut Batch) -> Result<(), Halt> {
        while self.is_waiting() {
            let answers = self.take_fetch().map(wait).transpose().map_err(|error| Halt(error.to_string()))?;
            self.resume(answers.flatten(), out)?;
        }
        Ok(())
    }

    /// For a rule that stops: the held input that has left no trace in any state, newest first. Kept
    /// as input, it outlasts even a change of the rule's SQL. What is left goes with the snapshot.
    pub fn give_back(&mut self) -> Vec<(usize, Batch)> {
        let Some(waiting) = &mut self.waiting else { return Vec::new() };
        let inputs = std::iter::from_fn(|| waiting.held.pop_back_if(|held| held.origin.is_some())?.origin).collect();
        self.waiting.take_if(|waiting| waiting.held.is_empty());
        inputs
    }

    /// Every place where rows can wait, each with a name that does not depend on how many stages the plan has.
    fn waiting_places(&self) -> impl Iterator<Item = (Digest, Route)> {
        let numbered = |tag, (number, route): (usize, &Route)| (Digest::of(tag).with(&number).finish(), *route);
        let inputs = self.inputs.iter().enumerate().map(move |input| numbered("input", input));
        let branches = self.forks.iter().flatten().enumerate().map(move |branch| numbered("branch", branch));
        let stages = self.stages.iter().enumerate();
        let lookups = stages.filter_map(|(stage, it)| Some((it.lookup?, Route { stage, side: 0 })));
        inputs.chain(branches).chain(lookups)
    }

    pub(super) fn snapshot_held(&self, into: &mut StateWriter) {
        into.put(&self.waiting.as_ref().map_or(0, |waiting| waiting.held.len()));
        for Held { route, batch, now, .. } in self.waiting.iter().flat_map(|waiting| &waiting.held) {
            let place = self.waiting_places().find(|(_, place)| place == route);
            into.put(&place.map(|(name, _)| name).unwrap_or_default());
            into.put(now);
            into.put(batch);
        }
    }

    pub(super) fn restore_held(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.restore_held_with(from, |pipeline, from| {
            let saved: Digest = from.get()?;
            let place = pipeline.waiting_places().find(|(name, _)| *name == saved);
            place.map(|(_, route)| route).ok_or(StateError("rows wait for a lookup that the rule does not make"))
        })
    }

    pub(super) fn restore_held_with(
        &mut self,
        from: &mut StateReader<'_>,
        read_route: impl Fn(&Self, &mut StateReader<'_>) -> Result<Route, StateError>,
    ) -> Result<(), StateError> {
        let mut held = VecDeque::new();
        for _ in 0..from.get::<usize>()? {
            held.push_back(Held { route: read_route(self, from)?, now: from.get()?, batch: from.get()?, origin: None });
        }
        self.waiting = (!held.is_empty()).then(|| Box::new(Waiting { fetch: None, held }));
        Ok(())
    }
}
