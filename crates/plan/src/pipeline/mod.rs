//! Runs a rule's operators back to back.
//!
//! Invariant: between calls no rows are in flight, but for those that wait for a remote lookup or a long join. The
//! buffers hold little memory, since most of a gateway's rules are idle most of the time.

mod format_1;
mod losses;
mod network;
mod pieces;
mod playback;
mod shared_inputs;
mod state;
mod waiting;
mod wholes;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, Row, RowError, Text, Timestamp, Value};
use brooklet_table::Fetch;

pub use self::losses::StateLoss;
pub(crate) use self::losses::name_calls;
use self::network::{EXIT, FORK};
pub(super) use self::network::{Network, OutputPort, Projecting};
pub use self::network::{Successor, split_by_action};
pub(super) use self::pieces::Pieces;
pub use self::pieces::Wait;
pub use self::playback::Playback;
use self::waiting::Waiting;
pub(super) use self::wholes::Wholes;
use super::digest::Digest;
use super::format_1::Layout;
use super::pieces::Piece;
use crate::operator::insight::Insight;
use crate::operator::meter::Meter;
use crate::operator::probing::Prober;
use crate::operator::project::Project;
use crate::operator::window::TimeDomain;
use crate::operator::{Halt, Operator, RowCost, Side};

/// A buffer that has held more values or entries than this is freed after use.
const KEPT_BUFFER_SIZE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Route {
    /// Past the last stage stands the projection.
    pub stage: usize,
    pub side: Side,
}

impl Route {
    pub const END: Self = Self { stage: usize::MAX, side: 0 };
}

pub(super) struct Stage {
    pub operator: Box<dyn Operator>,
    pub kind: &'static str,
    pub table: Option<Text>,
    /// What names it, if rows may have to wait in front of it for a lookup.
    pub lookup: Option<Digest>,
    pub is_stateful: bool,
    /// Which of the rule's queries it belongs to.
    pub query: usize,
    pub next: Route,
    pub meter: Meter,
}

pub struct Pipeline {
    inputs: Box<[Route]>,
    stages: Box<[Stage]>,
    project: Project,
    /// Where rows go several ways: in a graph rule, or from a stream that several queries read.
    forks: Box<[Box<[Route]>]>,
    /// Whether its results say which action they are for, as those of a graph rule do.
    has_exits: bool,
    /// Each input with each way by which its rows enter a union.
    listeners: Box<[(usize, Route)]>,
    /// What the state is made of.
    pieces: Box<[Piece]>,
    /// One for each of its queries, if it is planned to read state of that format.
    format_1: Vec<Layout>,
    /// A rule that only filters and projects never needs them.
    buffers: Option<Box<Buffers>>,
    /// While there is one, later input queues behind it and no deadline passes.
    waiting: Option<Box<Waiting>>,
    state_limit: usize,
    /// Unset where the driver asks [`Pipeline::check_state_bytes`] between its own steps.
    halts_at_state_limit: bool,
    /// For a rule that would otherwise multiply a whole batch by a whole table or window.
    event_by_event: bool,
}

#[derive(Default)]
struct Buffers {
    /// What the next stage reads.
    front: Batch,
    /// What a stage writes.
    back: Batch,
    are_large: bool,
}

pub struct StageReport<'a> {
    /// One of eKuiper's kinds of operator.
    pub kind: &'static str,
    /// The table of a lookup join.
    pub table: Option<&'a str>,
    pub records_in: u64,
    pub records_out: u64,
    /// The rows that have come in since one last went out.
    pub dry: u64,
    pub exceptions: u64,
    pub last_exception: Option<(&'a RowError, Timestamp)>,
    pub metrics_snapshot: Vec<(&'static str, u64)>,
}

impl Buffers {
    /// Makes what was written the next to be read.
    fn turn(&mut self) {
        self.are_large |= self.back.len().max(self.back.value_count()) > KEPT_BUFFER_SIZE;
        std::mem::swap(&mut self.front, &mut self.back);
        self.back.clear();
    }
}

impl Stage {
    /// Returns what must be waited for, if the batch could not be processed yet.
    fn run(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<Option<Fetch>, Halt> {
        self.operator.on_batch(side, batch, now, out)?;
        if let Some(fetch) = self.operator.prober().and_then(Prober::take_fetch) {
            return Ok(Some(fetch));
        }
        if self.operator.is_paused() {
            return Ok(None);
        }
        self.meter.count(batch.row_count(), out.row_count());
        self.meter.note_new(batch.faults(), out.faults_mut(), self.kind, now);
        Ok(None)
    }
}

impl Pipeline {
    pub(super) fn new(
        inputs: Vec<Route>,
        stages: Vec<Stage>,
        project: Project,
        pieces: Vec<Piece>,
        state_limit: usize,
        event_by_event: bool,
    ) -> Self {
        Self {
            inputs: inputs.into(),
            stages: stages.into(),
            project,
            forks: Box::default(),
            has_exits: false,
            listeners: Box::default(),
            pieces: pieces.into(),
            format_1: Vec::new(),
            buffers: None,
            waiting: None,
            state_limit,
            halts_at_state_limit: true,
            event_by_event,
        }
    }

    /// Lets a long join stop halfway, which leaves the pipeline waiting with nothing to fetch. Without a
    /// stopwatch it goes by its count of pairs alone.
    pub fn allow_pauses(&mut self, stopwatch: Option<crate::operator::Stopwatch>) {
        self.stages.iter_mut().for_each(|stage| stage.operator.allow_pauses(stopwatch));
    }

    /// What one small row of input can cost, by which a driver decides how many to push at once.
    pub fn row_cost(&self) -> RowCost {
        let least = if self.event_by_event { RowCost::Large } else { RowCost::Small };
        self.stages.iter().map(|stage| stage.operator.row_cost()).fold(least.max(self.project.row_cost()), RowCost::max)
    }

    /// Appends to `out` what the rule makes of `batch`. Each row is an event of its own, whatever
    /// result it was part of in the rule that sent it.
    pub fn push(&mut self, input: usize, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let is_plain = |entry| matches!(entry, Entry::Row { starts_result: true, .. } | Entry::Fault(_));
        if !self.event_by_event && batch.entries().all(is_plain) {
            return self.push_results(input, batch, now, out);
        }
        let mut events = Batch::default();
        events.hops = batch.hops;
        for entry in batch.entries().filter(|entry| matches!(entry, Entry::Row { .. } | Entry::Fault(_))) {
            events.begin_result();
            events.push_entry(entry);
            if self.event_by_event {
                self.push_results(input, &events, now, out)?;
                events.clear();
                if out.value_count() * size_of::<Value>() > self.state_limit {
                    let remedy = "give fewer rows for each event, or raise the limit";
                    return Err(Halt(format!("the rule's unsent output outgrew limits.state_bytes; {remedy}")));
                }
            }
        }
        self.push_results(input, &events, now, out)
    }

    pub(super) fn push_results(
        &mut self,
        input: usize,
        batch: &Batch,
        now: Timestamp,
        out: &mut Batch,
    ) -> Result<(), Halt> {
        self.note_input(input, now);
        match &mut self.waiting {
            Some(waiting) => waiting.queue(input, self.inputs[input], batch, now),
            None => self.enter(self.inputs[input], batch, Some((input, batch)), now, out)?,
        }
        Ok(())
    }

    /// Takes `batch` from `route` to the end. `origin` is the input that it was made of.
    fn enter(
        &mut self,
        route: Route,
        batch: &Batch,
        origin: Option<(usize, &Batch)>,
        now: Timestamp,
        out: &mut Batch,
    ) -> Result<(), Halt> {
        let Some(stage) = self.stages.get_mut(route.stage) else {
            return self.leave(route, batch, now, out);
        };
        let mut buffers = self.buffers.take().unwrap_or_default();
        if batch.value_count() > KEPT_BUFFER_SIZE {
            // One allocation each is cheaper than growing, and leaves room for a join's columns.
            let sized = || Batch::with_capacity(batch.len(), 2 * batch.value_count());
            *buffers = Buffers { front: sized(), back: sized(), are_large: true };
        }
        let fetch = stage.run(route.side, batch, now, &mut buffers.back)?;
        if fetch.is_some() || stage.operator.is_paused() {
            return self.hold(fetch, route, batch.clone(), origin, now);
        }
        let next = stage.next;
        self.flow(next, buffers, origin, now, out)
    }

    /// Takes what a stage has just written from `route` to the end.
    fn flow(
        &mut self,
        mut route: Route,
        mut buffers: Box<Buffers>,
        origin: Option<(usize, &Batch)>,
        now: Timestamp,
        out: &mut Batch,
    ) -> Result<(), Halt> {
        buffers.turn();
        while let Some(stage) = self.stages.get_mut(route.stage).filter(|_| !buffers.front.is_empty()) {
            let fetch = stage.run(route.side, &buffers.front, now, &mut buffers.back)?;
            if fetch.is_some() || stage.operator.is_paused() {
                return self.hold(fetch, route, buffers.front, origin, now);
            }
            route = stage.next;
            buffers.turn();
        }
        let outcome = self.leave(route, &buffers.front, now, out);
        buffers.front.clear();
        self.buffers = (!buffers.are_large).then_some(buffers);
        outcome
    }

    /// Takes `batch` on from the end of a line of stages.
    #[inline]
    fn leave(&mut self, route: Route, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        match route.stage {
            FORK | EXIT => self.branch(route, batch, now, out)?,
            _ => self.project.run(batch, now, out),
        }
        self.check_state()
    }

    /// Harmless if called early.
    pub fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let is_due = |operator: &dyn Operator| operator.deadline().is_some_and(|deadline| deadline <= now);
        self.prompt(is_due, |operator, out| operator.on_deadline(now, out), now, out)
    }

    /// For when every stream has ended. If it is left waiting, call this again once it has resumed.
    pub fn on_end(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let end = |operator: &mut dyn Operator, out: &mut Batch| {
            operator.on_end(out);
            Ok(())
        };
        self.prompt(|_| true, end, now, out)
    }

    /// Lets each stage that is due write without input, and takes what it writes to the end.
    fn prompt(
        &mut self,
        is_due: impl Fn(&dyn Operator) -> bool,
        call: impl Fn(&mut dyn Operator, &mut Batch) -> Result<(), Halt>,
        now: Timestamp,
        out: &mut Batch,
    ) -> Result<(), Halt> {
        for index in 0..self.stages.len() {
            let stage = &mut self.stages[index];
            if self.waiting.is_none() && is_due(&*stage.operator) {
                let mut buffers = self.buffers.take().unwrap_or_default();
                call(&mut *stage.operator, &mut buffers.back)?;
                stage.meter.count(0, buffers.back.row_count());
                stage.meter.note_new(&[], buffers.back.faults_mut(), stage.kind, now);
                let next = stage.next;
                self.flow(next, buffers, None, now, out)?;
            }
        }
        Ok(())
    }

    /// Emits whatever only waits for time to pass, from each stage in turn. Not while it waits for a fetch.
    pub fn flush(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.prompt(|_| true, |operator, out| operator.flush(now, out), now, out)
    }

    /// The wall clock has been set. Later calls must be given times, and rows, that go by the new setting.
    pub fn on_clock_step(&mut self, step: ClockStep) {
        // The time that the rows carry into each stage, and then into the select list.
        let mut domains = vec![TimeDomain::Processing; self.stages.len() + 1];
        let last = self.stages.len();
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let rows = domains[index];
            self.waiting.iter_mut().for_each(|waiting| waiting.on_clock_step(index, step, rows));
            stage.operator.on_clock_step(step, rows);
            if stage.operator.sets_event_time() || (rows == TimeDomain::Event && !stage.operator.sets_arrival_time()) {
                let onward = if stage.next.stage == FORK { &self.forks[stage.next.side] } else { &[stage.next][..] };
                onward.iter().for_each(|route| domains[route.stage.min(last)] = TimeDomain::Event);
            }
        }
        self.project.on_clock_step(step, domains[last]);
    }

    /// When `on_deadline` next has work. Ask again after every call that takes `&mut self`.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.stages.iter().filter_map(|stage| stage.operator.deadline()).min().filter(|_| self.waiting.is_none())
    }

    /// How far in time `input` has got, where the rule holds whatever one input is ahead by.
    pub fn reached(&self, input: usize) -> Option<Timestamp> {
        let Route { mut stage, mut side } = match self.inputs[input] {
            Route { stage: FORK, side } if !self.has_exits => self.forks[side][0],
            route => route,
        };
        loop {
            let Stage { operator, next, .. } = self.stages.get(stage)?;
            if let Some(time) = operator.reached(side) {
                return Some(time);
            }
            // Merged streams are still known by the sides on which they came in.
            stage = next.stage;
            side = side.max(next.side);
        }
    }

    /// The rows that a join keeps of `input`, which is a scan table.
    pub fn table_rows(&self, input: usize) -> Vec<Row> {
        let onward = |route: &Route| Some(self.stages.get(route.stage)?.next);
        let join = std::iter::successors(Some(self.inputs[input]), onward).find(|route| route.side == 1);
        join.and_then(|route| self.stages.get(route.stage)).map_or_else(Vec::new, |stage| stage.operator.table_rows())
    }

    /// The rows that have come late since the last call, each as an error with its stage. None is kept before the first.
    pub fn take_late_rows(&mut self) -> Vec<RowError> {
        let mut all = Vec::new();
        for Stage { operator, kind, .. } in &mut self.stages {
            if let Some(late) = operator.late_rows() {
                all.extend(late.take().into_iter().map(|error| error.at(kind)));
            }
        }
        all
    }

    pub fn state_bytes(&self) -> usize {
        self.stages.iter().map(|stage| stage.operator.state_bytes()).sum::<usize>() + self.project.state_bytes()
    }

    /// For a driver that keeps the state of a rule which has outgrown its limit, and so must not stop in mid-batch.
    pub fn leave_state_limit_to_driver(&mut self) {
        self.halts_at_state_limit = false;
    }

    #[inline]
    fn check_state(&self) -> Result<(), Halt> {
        if self.halts_at_state_limit { self.check_state_bytes(self.state_bytes()) } else { Ok(()) }
    }

    /// Fails if state of this size is past the limit.
    pub fn check_state_bytes(&self, state_bytes: usize) -> Result<(), Halt> {
        match state_bytes {
            bytes if bytes > self.state_limit => Err(Halt(format!(
                "the rule's state has grown to {bytes} bytes, past limits.state_bytes ({}); \
                 keep fewer rows or keys, set the rule option stateTtl, or raise the limit",
                self.state_limit
            ))),
            _ => Ok(()),
        }
    }

    /// One for each of the first of [`Pipeline::stages`].
    pub fn insights(&mut self, now: Timestamp) -> Vec<Option<Insight>> {
        self.stages.iter_mut().map(|stage| stage.operator.insight(now)).collect()
    }

    /// For each of [`Pipeline::stages`] in turn, its position in [`Plan::queries`](crate::Plan::queries).
    pub fn queries_of_stages(&self) -> Vec<usize> {
        // The last select list, and the filter that is fused with it, are those of the outermost query.
        self.stages.iter().map(|stage| stage.query).chain([0, 0]).collect()
    }

    /// In the order in which rows pass through them.
    pub fn stages(&self) -> impl Iterator<Item = StageReport<'_>> {
        let stages = self.stages.iter().map(|stage| {
            let mut report = StageReport { table: stage.table.as_deref(), ..StageReport::of(stage.kind, &stage.meter) };
            stage.operator.report(&mut |name, metric| report.metrics_snapshot.push((name, metric)));
            report
        });
        let (filter, project) = self.project.meters();
        stages.chain(filter.map(|meter| StageReport::of("filter", meter))).chain([StageReport::of("project", project)])
    }
}

impl<'a> StageReport<'a> {
    fn of(kind: &'static str, meter: &'a Meter) -> Self {
        let Meter { records_in, records_out, dry, exceptions, .. } = *meter;
        let last_exception = meter.last_exception.as_ref().map(|(error, time)| (error, *time));
        Self {
            kind,
            table: None,
            records_in,
            records_out,
            dry,
            exceptions,
            last_exception,
            metrics_snapshot: Vec::new(),
        }
    }
}
