//! Joins the pipelines of several queries into one that branches and has several ends.
//!
//! Invariant: the results of such a pipeline say which action they are for. A result has no use for
//! a watermark, so there one holds the number of the action that the entries after it go to.

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, StateError, StateReader, StateWriter, Timestamp};

use super::{Pipeline, Route, Stage};
use crate::digest::Digest;
use crate::format_1::Layout;
use crate::operator::meter::Meter;
use crate::operator::project::Project;
use crate::operator::window::TimeDomain;
use crate::operator::{Halt, Kept, Operator, RowCost, Side};
use crate::pieces::{Holder, Piece};
use crate::state_keys::{StateKey, StateKind};

/// A route to this stage leads to every route of the fork that its side numbers.
pub(super) const FORK: usize = usize::MAX - 1;
/// A route to this stage leads to the action that its side numbers.
pub(super) const EXIT: usize = usize::MAX - 2;

/// Rows that any number of queries and actions may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputPort(usize);

#[derive(Default)]
pub struct Network {
    inputs: Vec<OutputPort>,
    /// For each tap, its readers, and a digest of how its rows are made.
    ports: Vec<(Vec<Route>, Digest)>,
    stages: Vec<Stage>,
    pieces: Vec<Piece>,
    format_1: Vec<Layout>,
    can_wait: bool,
    event_by_event: bool,
}

/// Where rows go from an input or a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    Stage(usize),
    Action(usize),
}

/// A query's select list, in the middle of a pipeline.
pub struct Projecting(pub Project);

impl Projecting {
    /// Its kind of stage. One that also filters is counted as the filter.
    pub fn kind(&self) -> &'static str {
        if self.0.meters().0.is_some() { "filter" } else { "project" }
    }
}

impl Operator for Projecting {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.0.run(batch, now, out);
        Ok(())
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        self.0.on_clock_step(step, rows);
    }

    fn row_cost(&self) -> RowCost {
        self.0.row_cost()
    }

    fn state_bytes(&self) -> usize {
        self.0.state_bytes()
    }

    fn snapshot_part(&self, part: usize, into: &mut StateWriter) {
        self.0.snapshot_part(part, into);
    }

    fn restore_part(&mut self, part: usize, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        self.0.restore_part(part, from).map(|()| Kept::All)
    }
}

impl Network {
    fn add_port(&mut self, history: Digest) -> OutputPort {
        self.ports.push((Vec::new(), history));
        OutputPort(self.ports.len() - 1)
    }

    /// `origin` is the meaning of where its rows come from.
    pub fn add_input(&mut self, origin: Digest) -> OutputPort {
        let port = self.add_port(origin);
        self.inputs.push(port);
        port
    }

    pub fn is_input(&self, port: OutputPort) -> bool {
        self.inputs.contains(&port)
    }

    /// Input `n` of the query reads all of `feeds[n]`. Its state is kept for as long as they are made
    /// as they were.
    pub fn add_query(&mut self, meaning: Digest, query: Pipeline, feeds: &[Vec<OutputPort>]) -> OutputPort {
        let first = self.stages.len();
        let last = self.stages.len() + query.stages.len();
        let moved = |Route { stage, side }| Route { stage: first.saturating_add(stage).min(last), side };
        let histories: Vec<_> = feeds.iter().flatten().map(|port| self.ports[port.0].1).collect();
        for (route, ports) in query.inputs.iter().zip(feeds) {
            ports.iter().for_each(|port| self.ports[port.0].0.push(moved(*route)));
        }
        let in_graph = |digest: Digest| Digest::of("in a graph").with(&digest).with(&histories).finish();
        let port = self.add_port(in_graph(meaning));
        let moved_holder = |holder| match holder {
            Holder::Stage { stage, part } => Holder::Stage { stage: first + stage, part },
            Holder::Project { part } => Holder::Stage { stage: last, part },
            Holder::Waiting => Holder::Waiting,
        };
        let earlier = self.pieces.len();
        for mut piece in query.pieces {
            if piece.holder == Holder::Waiting {
                self.can_wait = true;
                continue;
            }
            piece.holder = moved_holder(piece.holder);
            piece.key.digest = in_graph(piece.key.digest);
            piece.after.iter_mut().for_each(|position| *position += earlier);
            self.pieces.push(piece);
        }
        for mut layout in query.format_1 {
            let holders = layout.values.iter_mut().flat_map(|value| &mut value.holders);
            holders.for_each(|holder| *holder = moved_holder(*holder));
            self.format_1.push(layout);
        }
        for stage in query.stages {
            let lookup =
                stage.lookup.map(|lookup| Digest::of("lookup in a graph").with(&lookup).with(&port.0).finish());
            self.stages.push(Stage { next: moved(stage.next), lookup, ..stage });
        }
        let projecting = Projecting(query.project);
        self.stages.push(Stage {
            kind: projecting.kind(),
            query: 0,
            table: None,
            lookup: None,
            is_stateful: projecting.0.is_stateful(),
            next: Route { stage: FORK, side: port.0 },
            meter: Meter::default(),
            operator: Box::new(projecting),
        });
        self.event_by_event |= query.event_by_event;
        port
    }

    pub fn add_exit(&mut self, port: OutputPort, action: usize) {
        self.ports[port.0].0.push(Route { stage: EXIT, side: action });
    }

    /// The meaning of all of its queries, and of where their rows go.
    pub fn meaning(&self) -> Digest {
        let port_meaning = |(routes, history): &(Vec<Route>, Digest)| {
            let readers = routes.iter().map(|route| (route.stage == EXIT, route.side));
            Digest::of("tap").with(history).list(readers).finish()
        };
        Digest::of("graph").list(self.ports.iter().map(port_meaning)).finish()
    }

    /// Every result leaves through the select list of `last`, which has no stages.
    pub fn finish(mut self, last: Pipeline) -> Pipeline {
        let route = |port: usize| match self.ports[port].0[..] {
            [only] if only.stage != EXIT => only,
            _ => Route { stage: FORK, side: port },
        };
        let at_forks = self.stages.iter_mut().filter(|stage| stage.next.stage == FORK);
        at_forks.for_each(|stage| stage.next = route(stage.next.side));
        let inputs = self.inputs.iter().map(|port| route(port.0)).collect();
        if self.can_wait {
            // Rows that wait are known by the branches that they are on, so any change to those lets go of them.
            let key =
                StateKey { kind: StateKind::Waiting, digest: StateKind::Waiting.key().with(&self.meaning()).finish() };
            self.pieces.push(Piece::new(Holder::Waiting, key, Vec::new(), Vec::new()));
        }
        Pipeline {
            inputs,
            stages: self.stages.into(),
            pieces: self.pieces.into(),
            format_1: self.format_1,
            forks: self.ports.into_iter().map(|(routes, _)| routes.into()).collect(),
            has_exits: true,
            event_by_event: self.event_by_event,
            ..last
        }
    }
}

impl Pipeline {
    /// Whether its results must be [split](split_by_action).
    #[inline]
    pub fn is_branched(&self) -> bool {
        self.has_exits
    }

    /// Takes `batch` on from a route that leads to no stage.
    pub(super) fn branch(&mut self, route: Route, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        match route.stage {
            _ if batch.is_empty() => {}
            EXIT => {
                out.push_watermark(route.side as Timestamp);
                self.project.run(batch, now, out);
            }
            _ => {
                for position in 0..self.forks[route.side].len() {
                    let onward = self.forks[route.side][position];
                    match &mut self.waiting {
                        Some(waiting) => waiting.queue_branch(onward, batch, now),
                        None => self.enter(onward, batch, None, now, out)?,
                    }
                }
            }
        }
        Ok(())
    }

    /// Of a branched pipeline: those of each input, and then those of each stage.
    pub fn successors(&self) -> impl Iterator<Item = Vec<Successor>> {
        let one = |route: &Route| match route.stage {
            EXIT => Successor::Action(route.side),
            stage => Successor::Stage(stage),
        };
        self.inputs.iter().chain(self.stages.iter().map(|stage| &stage.next)).map(move |route| match route.stage {
            FORK => self.forks[route.side].iter().map(one).collect(),
            _ => vec![one(route)],
        })
    }
}

/// The results of a branched pipeline, for each of its actions.
pub fn split_by_action(results: &Batch, actions: usize) -> Vec<Batch> {
    let mut shares = vec![Batch::default(); actions];
    let mut action = 0;
    for entry in results.entries() {
        match entry {
            Entry::Watermark(next) => action = next.time as usize,
            other => shares[action].push_entry(other),
        }
    }
    shares.iter_mut().for_each(|share| share.hops = results.hops);
    shares
}
