//! Gives each left row the latest version of its key, among right rows that are not later than it.
//!
//! Invariant: a version is dropped only once a newer one serves every left row that is not late.
//! A row whose version may have been dropped is late: it is counted, and never gets a wrong one.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{
    Batch, Entry, Event, EventRef, Key, Row, RowError, StateError, StateReader, StateWriter, Text, Timestamp,
};
use brooklet_expr::{Context, Environment};
use foldhash::HashMap;

use super::interval_join::{
    Inlet, Joined, LEFT, NEVER, Outlet, Progress, RIGHT, SideMetrics, Traffic, WaitPolicy, in_range, is_known,
    key_bytes,
};
use super::late::LateRows;
use super::window::TimeDomain;
use super::{Halt, Operator, Side};

/// A key keeps its newest few versions whatever the watermark says, for left rows that straggle.
const MIN_VERSIONS: usize = 3;
/// Every key is looked over after this many rows, or as many as there are keys.
const MIN_SWEEP: usize = 1024;
/// With its node, roughly.
const KEY_BYTES: usize = size_of::<(Key, Versions)>() + 11 * size_of::<(Timestamp, Row)>();

pub struct Design {
    pub keeps_unmatched: bool,
    /// How many milliseconds older than a row its version must be: 0, unless `ON` says otherwise.
    pub gap: i64,
    /// Whether a row waits until the right side's watermark shows that its version has come.
    pub waits: bool,
    pub inlets: [Inlet; 2],
    pub wait_policy: WaitPolicy,
    /// See [`Outlet::new`].
    pub stamp: Option<Text>,
}

struct Versions {
    by_time: BTreeMap<Timestamp, Row>,
    /// Versions before this time have been dropped.
    complete_from: Timestamp,
    /// When a row of either side last had this key.
    used: Timestamp,
}

impl Versions {
    /// Drops what no row from `horizon` on can need, and gives the bytes that it held.
    fn prune(&mut self, horizon: Timestamp) -> usize {
        let mut freed = 0;
        while self.by_time.len() > MIN_VERSIONS
            && let Some(&second) = self.by_time.keys().nth(1).filter(|&&second| second <= horizon)
        {
            freed += self.by_time.pop_first().map_or(0, |(_, row)| row.view().bytes());
            self.complete_from = second;
        }
        freed
    }

    fn bytes(&self) -> usize {
        self.by_time.values().map(|row| row.view().bytes()).sum()
    }
}

pub struct AsofJoin {
    environment: Arc<Environment>,
    keeps_unmatched: bool,
    gap: i64,
    waits: bool,
    inlets: [Inlet; 2],
    outlet: Outlet,
    progress: Progress,
    versions: HashMap<Key, Versions>,
    /// Left rows by time, then by arrival, with their keys if they can match.
    waiting: BTreeMap<(Timestamp, u64), (Event, Option<Key>)>,
    bytes: usize,
    until_sweep: usize,
    traffic: [Traffic; 2],
    events: [u64; 2],
    matches: u64,
    unmatched: u64,
    late: u64,
    late_rows: LateRows,
}

fn waiting_bytes(event: &Event) -> usize {
    size_of::<(Event, Option<Key>)>() + event.row.view().bytes()
}

impl AsofJoin {
    pub fn new(design: Design, environment: Arc<Environment>) -> Self {
        let Design { keeps_unmatched, gap, waits, inlets, wait_policy, stamp } = design;
        Self {
            progress: Progress::new(inlets.each_ref().map(|inlet| inlet.timing), wait_policy),
            outlet: Outlet::new(stamp),
            versions: HashMap::default(),
            waiting: BTreeMap::new(),
            traffic: Default::default(),
            until_sweep: MIN_SWEEP,
            events: [0; 2],
            bytes: 0,
            matches: 0,
            unmatched: 0,
            late: 0,
            late_rows: LateRows::default(),
            environment,
            keeps_unmatched,
            gap,
            waits,
            inlets,
        }
    }

    fn on_row(&mut self, side: Side, event: EventRef<'_>, cx: &Context<'_>, out: &mut Batch) -> Result<(), RowError> {
        if self.progress.observe(event.envelope.time) {
            self.release(out);
        }
        self.events[side] += 1;
        self.traffic[side].record(self.progress.clock());
        let (time, key) = self.inlets[side].read(event, self.progress.highest(side), cx)?;
        self.progress.hear(side, time);
        match (side, key) {
            (LEFT, key) if self.waits => self.wait(Event { time, ..event.to_event() }, key),
            (LEFT, key) => self.answer(event, time, key.as_ref(), out),
            (_, Some(key)) => self.add_version(key, time, event.row.to_row()),
            (_, None) => {}
        }
        self.release(out);
        self.until_sweep -= 1;
        if self.until_sweep == 0 {
            self.sweep();
        }
        Ok(())
    }

    fn wait(&mut self, event: Event, key: Option<Key>) {
        self.bytes += waiting_bytes(&event);
        self.waiting.insert((event.time, self.events[LEFT]), (event, key));
    }

    /// The earliest time for which a version may still be sought.
    fn horizon(&self) -> Timestamp {
        let waiting = self.waiting.keys().next().map_or(Timestamp::MAX, |place| place.0);
        self.progress.watermark(LEFT).min(waiting) - self.gap
    }

    /// Keys that were last used before this have outlived `stateTtl`.
    fn expiry(&self) -> Timestamp {
        self.environment.state_ttl.map_or(NEVER, |ttl| self.progress.clock().saturating_sub(ttl))
    }

    fn add_version(&mut self, key: Key, time: Timestamp, row: Row) {
        let horizon = self.horizon();
        let expiry = self.expiry();
        let used = self.progress.clock();
        let fresh = || Versions { by_time: BTreeMap::new(), complete_from: NEVER, used };
        let versions = self.versions.entry(key).or_insert_with_key(|key| {
            self.bytes += KEY_BYTES + key_bytes(key);
            fresh()
        });
        if versions.used < expiry {
            self.bytes -= std::mem::replace(versions, fresh()).bytes();
        }
        versions.used = used;
        if time >= versions.complete_from {
            self.bytes += row.view().bytes();
            self.bytes -= versions.by_time.insert(time, row).map_or(0, |replaced| replaced.view().bytes());
            self.bytes -= versions.prune(horizon);
        }
    }

    fn answer(&mut self, event: EventRef<'_>, time: Timestamp, key: Option<&Key>, out: &mut Batch) {
        let expiry = self.expiry();
        let clock = self.progress.clock();
        let sought = time - self.gap;
        let versions = key.and_then(|key| self.versions.get_mut(key)).filter(|versions| versions.used >= expiry);
        let version = match versions {
            Some(versions) if sought < versions.complete_from => {
                self.late += 1;
                return self.late_rows.note(event.row, time, versions.complete_from.saturating_add(self.gap));
            }
            Some(versions) => {
                versions.used = clock;
                versions.by_time.range(..=sought).next_back()
            }
            None => None,
        };
        if let Some(version) = version.map(|(_, row)| row.view()) {
            self.matches += 1;
            out.stage_all(event.row.values);
            out.stage_all(version.values);
            let shapes = (event.row.shape, Some(version.shape));
            self.outlet.commit(Joined { shapes, meta: event.envelope.meta, time, clock }, out);
        } else if self.keeps_unmatched {
            self.unmatched += 1;
            self.outlet.commit_alone(event, time, clock, out);
        }
    }

    fn release(&mut self, out: &mut Batch) {
        let settled = if self.waits { self.progress.watermark(RIGHT) + self.gap } else { Timestamp::MAX };
        self.answer_before(settled, out);
        if self.outlet.is_followed() {
            self.outlet.pass_on(self.progress.watermark(LEFT).min(settled), out);
        }
    }

    fn answer_before(&mut self, time: Timestamp, out: &mut Batch) {
        while let Some(entry) = self.waiting.first_entry().filter(|entry| entry.key().0 < time) {
            let (event, key) = entry.remove();
            self.bytes -= waiting_bytes(&event);
            self.answer(event.view(), event.time, key.as_ref(), out);
        }
    }

    /// For the keys that get no new version, which would prune them.
    fn sweep(&mut self) {
        let horizon = self.horizon();
        let expiry = self.expiry();
        self.versions.retain(|key, versions| {
            let stays = versions.used >= expiry;
            self.bytes -= if stays { versions.prune(horizon) } else { versions.bytes() + KEY_BYTES + key_bytes(key) };
            stays
        });
        self.versions.shrink_to(2 * self.versions.len());
        self.until_sweep = self.versions.len().max(MIN_SWEEP);
    }

    fn end_call(&mut self) {
        let awaited = self.waiting.keys().next().map(|place| place.0 - self.gap + 1);
        self.progress.schedule([None, awaited], self.outlet.is_followed());
    }
}

impl Operator for AsofJoin {
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let environment = self.environment.clone();
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    self.on_row(side, event, &environment.at(now), out)
                        .unwrap_or_else(|error| out.push_fault(error.of(event.row)));
                }
                Entry::Watermark(mark) => {
                    self.progress.raise(side, mark.time);
                    self.release(out);
                }
                other => out.push_entry(other),
            }
        }
        self.end_call();
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.progress.observe_deadline(now);
        self.release(out);
        self.end_call();
        Ok(())
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.on_end(out);
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        self.answer_before(Timestamp::MAX, out);
    }

    fn reached(&self, side: Side) -> Option<Timestamp> {
        Some(self.progress.highest(side))
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        if rows == TimeDomain::Event {
            return;
        }
        self.progress.on_clock_step(step);
        for versions in self.versions.values_mut() {
            step.apply(&mut versions.used);
            if self.progress.goes_by_arrival(RIGHT) {
                step.apply(&mut versions.complete_from);
                let by_time = std::mem::take(&mut versions.by_time).into_iter();
                versions.by_time = by_time.map(|(time, row)| (time + step.by, row)).collect_map();
            }
        }
        if self.progress.goes_by_arrival(LEFT) {
            for ((_, serial), (mut event, key)) in std::mem::take(&mut self.waiting) {
                step.apply(&mut event.time);
                self.waiting.insert((event.time, serial), (event, key));
            }
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.progress.due()
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        self.progress.snapshot(into);
        into.put(&((self.events[LEFT], self.events[RIGHT]), (self.matches, (self.unmatched, self.late))));
        into.put(&(self.until_sweep, self.versions.len()));
        for (key, Versions { by_time, complete_from, used }) in &self.versions {
            into.put(key);
            into.put(&(*complete_from, (*used, by_time.len())));
            for (time, row) in by_time {
                into.put(time);
                into.put(row);
            }
        }
        into.put(&self.waiting.len());
        for ((_, serial), waiter) in &self.waiting {
            into.put(serial);
            into.put(waiter);
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.progress.restore(from)?;
        ((self.events[LEFT], self.events[RIGHT]), (self.matches, (self.unmatched, self.late))) = from.get()?;
        self.until_sweep = from.get::<usize>()?.max(1);
        for _ in 0..from.get::<usize>()? {
            let (key, (complete_from, used)) = from.get()?;
            let rows: Vec<(Timestamp, Row)> = from.get()?;
            let versions = Versions { by_time: rows.into_iter().collect_map(), complete_from, used };
            self.bytes += KEY_BYTES + key_bytes(&key) + versions.bytes();
            self.versions.insert(key, versions);
        }
        for (serial, (event, key)) in from.get::<Vec<(u64, (Event, Option<Key>))>>()? {
            let event = Event { time: in_range(event.time), ..event };
            self.bytes += waiting_bytes(&event);
            self.waiting.insert((event.time, serial), (event, key));
        }
        Ok(())
    }

    fn late_rows(&mut self) -> Option<&mut LateRows> {
        Some(&mut self.late_rows)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("left_events", self.events[LEFT]);
        metric("right_events", self.events[RIGHT]);
        metric("matches", self.matches);
        metric("unmatched_left", self.unmatched);
        metric("late_events", self.late);
        metric("tracked_keys", self.versions.len() as u64);
        metric("state_bytes", self.bytes as u64);
        let rows = [self.waiting.len(), self.versions.values().map(|versions| versions.by_time.len()).sum()];
        for (side, rows) in rows.into_iter().enumerate() {
            let watermark = Some(self.progress.watermark(side)).filter(|&mark| is_known(mark));
            let traffic = self.traffic[side];
            let is_idle = self.progress.is_idle(side);
            SideMetrics { traffic, is_idle, watermark, rows }.report(side, metric);
        }
    }
}
