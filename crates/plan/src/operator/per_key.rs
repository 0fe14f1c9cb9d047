//! `WATERMARK_KEY`: runs an operator that goes by time once for each key, so that each key has its own event time.
//!
//! Invariant: an instance sees the rows and watermarks of one key and nothing else, and each watermark that it
//! gives leaves with that key. The planner has proved that no result needs the rows of two keys.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, Key, Mark, StateError, StateReader, StateWriter, Timestamp, Value};
use brooklet_expr::{Environment, Expr};

use super::insight::Insight;
use super::slots::{Fate, KeyState, Slots};
use super::window::TimeDomain;
use super::{Halt, Kept, Operator, Side};

/// The time of the watermark which tells later steps that a key has expired.
const END_OF_KEY: Timestamp = Timestamp::MAX;

/// Roughly what an instance holds before it has any state: its expressions, and their caches.
const INSTANCE_BYTES: usize = 2048;

/// What a [`PerKey`] has to do with event time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeRole {
    /// It reads the rows' times, and decides when a key has expired. Its rows come with their arrival times.
    Keeper,
    /// It is told of both by watermarks.
    Follower,
}

struct Instance {
    operator: Box<dyn Operator>,
    /// When the key's last row arrived. Only a keeper knows.
    heard: Timestamp,
}

impl KeyState for Instance {
    fn heap_bytes(&self) -> usize {
        INSTANCE_BYTES + self.operator.state_bytes()
    }
}

pub struct PerKey {
    make: Box<dyn Fn() -> Box<dyn Operator> + Send>,
    reads_key: Expr,
    role: TimeRole,
    environment: Arc<Environment>,
    /// When the rule started, by the clock as it is set now.
    started: Timestamp,
    instances: Slots<Instance>,
    /// The key of the latest entry.
    key: Key,
    /// The side by which the latest batch came.
    side: Side,
    /// The result or watermark that is on its way to the instance of `key`.
    in_transit: Batch,
    /// The totals that expired instances had counted.
    retired_totals: BTreeMap<&'static str, u64>,
}

impl PerKey {
    pub fn new<O: Operator + 'static>(
        make: impl Fn() -> O + Send + 'static,
        reads_key: Expr,
        role: TimeRole,
        environment: Arc<Environment>,
    ) -> Self {
        Self {
            make: Box::new(move || Box::new(make())),
            reads_key,
            role,
            started: environment.rule_start,
            environment,
            instances: Slots::default(),
            key: Key::from_buf([Value::Null]),
            side: 0,
            in_transit: Batch::default(),
            retired_totals: BTreeMap::new(),
        }
    }

    /// Runs `call` on the instance of `key`, which is made if there is none.
    fn run<T>(&mut self, key: &Key, out: &mut Batch, call: impl FnOnce(&mut Instance, &mut Batch) -> T) -> T {
        let first = out.len();
        let expiry = self.expiry();
        let mut outcome = None;
        let start = || Instance { operator: (self.make)(), heard: 0 };
        self.instances.update(key, start, |instance| {
            outcome = Some(call(instance, out));
            Fate::Keep(instance.operator.deadline().into_iter().chain(expiry(instance)).min())
        });
        out.key_watermarks_from(first, &key[0]);
        outcome.expect("an update runs its change")
    }

    /// Gives the time at which an instance has been silent for `stateTtl`. Time spent stopped is no silence.
    fn expiry(&self) -> impl Fn(&Instance) -> Option<Timestamp> + use<> {
        let ttl = self.environment.state_ttl.filter(|_| self.role == TimeRole::Keeper);
        let started = self.started;
        move |instance| ttl.map(|ttl| instance.heard.max(started).saturating_add(ttl))
    }

    fn deliver(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if self.in_transit.is_empty() {
            return Ok(());
        }
        let side = self.side;
        let key = take(&mut self.key);
        let mut in_transit = take(&mut self.in_transit);
        let outcome = self.run(&key, out, |instance, out| {
            instance.heard = in_transit.last_time().unwrap_or(instance.heard);
            instance.operator.on_batch(side, &in_transit, now, out)
        });
        in_transit.clear();
        self.in_transit = in_transit;
        self.key = key;
        outcome
    }

    fn on_watermark(&mut self, time: Timestamp, key: &Value, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let own = Key::from_buf([key.clone()]);
        if self.instances.get(&own).is_none() {
            out.push_key_watermark(time, key);
            return Ok(());
        }
        if time == END_OF_KEY {
            return self.retire_key(&own, now, out);
        }
        self.key = own;
        self.in_transit.push_watermark(time);
        self.deliver(now, out)
    }

    fn retire_key(&mut self, key: &Key, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.run(key, out, |instance, out| {
            instance.operator.withdraw_alerts(now, out);
            instance.operator.flush(now, out)
        })?;
        out.push_key_watermark(END_OF_KEY, &key[0]);
        let start = || Instance { operator: (self.make)(), heard: 0 };
        self.instances.update(key, start, |instance| {
            instance.operator.report(&mut |name, count| {
                if name.ends_with("_total") {
                    *self.retired_totals.entry(name).or_default() += count;
                }
            });
            Fate::Forget
        });
        Ok(())
    }

    fn run_timers(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let expiry = self.expiry();
        // Each key has one turn, so that one which stays due cannot hold the rule here.
        let due: Vec<_> = std::iter::from_fn(|| self.instances.take_timer(now)).collect();
        for (_, key) in due {
            let expires = self.instances.get(&key).and_then(&expiry).filter(|&expires| expires <= now);
            self.run(&key, out, |instance, out| instance.operator.on_deadline(expires.unwrap_or(now), out))?;
            if expires.is_some() {
                self.retire_key(&key, now, out)?;
            }
        }
        Ok(())
    }
}

impl Operator for PerKey {
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.side = side;
        let environment = self.environment.clone();
        let cx = environment.at(now);
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, starts_result } => {
                    if starts_result {
                        self.deliver(now, out)?;
                        self.run_timers(event.envelope.time, out)?;
                        self.key[0] = self.reads_key.value(event, &cx).unwrap_or_default();
                    }
                    self.in_transit.push(event);
                }
                // A fault may stand between two rows of one result.
                Entry::Fault(_) if !self.in_transit.is_empty() => self.in_transit.push_entry(entry),
                Entry::Fault(_) => out.push_entry(entry),
                Entry::Watermark(Mark { time, key: Some(key) }) => {
                    self.deliver(now, out)?;
                    self.on_watermark(time, key, now, out)?;
                }
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
        self.deliver(now, out)
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.run_timers(now, out)
    }

    fn flush(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for key in self.instances.keys() {
            self.run(&key, out, |instance, out| instance.operator.flush(now, out))?;
        }
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        for key in self.instances.keys() {
            self.run(&key, out, |instance, out| instance.operator.on_end(out));
        }
    }

    fn withdraw_alerts(&mut self, now: Timestamp, out: &mut Batch) {
        for key in self.instances.keys() {
            self.run(&key, out, |instance, out| instance.operator.withdraw_alerts(now, out));
        }
    }

    fn end_warm_up(&mut self) {
        for key in self.instances.keys() {
            self.run(&key, &mut Batch::default(), |instance, _| instance.operator.end_warm_up());
        }
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        step.apply(&mut self.started);
        self.instances.on_clock_step(step, |instance| {
            step.apply(&mut instance.heard);
            instance.operator.on_clock_step(step, rows);
        });
        // A deadline may be a time of the rows, which has not moved.
        for key in self.instances.keys() {
            self.run(&key, &mut Batch::default(), |_, _| {});
        }
    }

    fn sets_event_time(&self) -> bool {
        self.role == TimeRole::Keeper
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.instances.first_timer()
    }

    fn state_bytes(&self) -> usize {
        self.instances.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.instances.len());
        for (key, instance) in self.instances.in_order() {
            into.put(&key[0]);
            into.put(&instance.heard);
            into.put_apart(|into| instance.operator.snapshot_part(0, into));
        }
    }

    fn restore_part(&mut self, _: usize, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        let mut kept = Kept::All;
        for _ in 0..from.get::<usize>()? {
            let key = Key::from_buf([from.get()?]);
            let heard = from.get()?;
            let mut state = from.get_apart()?;
            // Every instance was saved by one plan, so each keeps as much as the others.
            kept = self.run(&key, &mut Batch::default(), |instance, _| {
                instance.heard = heard;
                instance.operator.restore_part(0, &mut state)
            })?;
        }
        Ok(kept)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        let mut totals = self.retired_totals.clone();
        let mut add = |name: &'static str, count: u64| *totals.entry(name).or_default() += count;
        // A blank instance gives every metric its 0 before there is any key.
        (self.make)().report(&mut add);
        self.instances.states().for_each(|instance| instance.operator.report(&mut add));
        totals.into_iter().for_each(|(name, count)| metric(name, count));
        if self.role == TimeRole::Keeper {
            metric("watermark_keys", self.instances.len() as u64);
        }
    }

    /// That of the key whose row came last.
    fn insight(&mut self, now: Timestamp) -> Option<Insight> {
        let key = self.key.clone();
        if self.instances.get(&key).is_none() {
            return (self.make)().insight(now);
        }
        let mut insight = self.run(&key, &mut Batch::default(), |instance, _| instance.operator.insight(now));
        if let Some(Insight::Watermark(watermark)) = &mut insight {
            watermark.key = Some(key[0].clone());
        }
        insight
    }
}
