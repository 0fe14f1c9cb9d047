//! `EMIT`: passes on a key's row only if it has changed enough, and neither too often nor too seldom.
//!
//! Invariant: no row is sent twice, and a key's rows leave in their order. Whatever is due before a row's
//! time is sent before that row is judged, so a late timer changes no result.

mod sender;

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{
    Batch, Entry, Event, EventRef, Key, Mark, RowError, StateError, StateReader, StateWriter, Timestamp, Value,
};
use brooklet_expr::{Context, Environment, Expr, eval_key};
use brooklet_sql::Watched;

use self::sender::{Observation, Pace, Sender, Unsent};
use super::slots::{Fate, Slots};
use super::window::{CLOCK_STEP, TimeDomain};
use super::{Halt, Operator, Side};
use crate::Digest;

/// An `EMIT` clause, lowered. Durations are in milliseconds.
#[derive(Clone)]
pub struct EmitClause {
    pub keys: Vec<Expr>,
    pub watched: Vec<Watched<Expr>>,
    /// What each of `watched` means, by which an edited rule finds what was last sent of it.
    pub meanings: Vec<Digest>,
    pub at_least: Option<i64>,
    pub at_most: Option<i64>,
    /// After a window, reads the window's end, which is the time of its result.
    pub window_end: Option<Expr>,
    /// The query's `LIMIT`. A row that it will cut must not count as sent.
    pub limit: Option<u64>,
}

pub struct Emit {
    clause: EmitClause,
    pace: Pace,
    senders: Slots<Sender>,
    /// The key and the observations of the row last read.
    key: Key,
    observations: Vec<Observation>,
    domain: TimeDomain,
    environment: Arc<Environment>,
    /// The latest time seen.
    clock: Timestamp,
}

impl Emit {
    pub fn new(clause: EmitClause, domain: TimeDomain, environment: Arc<Environment>) -> Self {
        let ttl = environment.state_ttl.filter(|_| !clause.keys.is_empty());
        Self {
            pace: Pace { at_least: clause.at_least, at_most: clause.at_most.unwrap_or(0), ttl },
            clause,
            senders: Slots::default(),
            key: Key::new(),
            observations: Vec::new(),
            domain,
            environment,
            clock: Timestamp::MIN,
        }
    }

    fn begin_result(&mut self, first: EventRef<'_>, cx: &Context<'_>, out: &mut Batch) {
        let window_end = self.clause.window_end.as_mut().and_then(|end| end.value(first, cx).ok()?.as_i64());
        self.set_clock(window_end.unwrap_or(first.envelope.time), cx.now);
        // A window that ends just as a period does has the latest row, so it goes before that period's timer.
        self.run_timers(self.clock.saturating_sub(window_end.is_some().into()), cx.now, out);
        out.begin_result();
    }

    fn on_row(&mut self, event: EventRef<'_>, cx: &Context<'_>, out: &mut Batch) -> Result<(), RowError> {
        eval_key(&mut self.clause.keys, event, cx, &mut self.key)?;
        let sent = self.senders.get(&self.key).map_or(&[][..], |sender| &sender.sent);
        self.observations.clear();
        for (position, Watched { value, amount }) in self.clause.watched.iter_mut().enumerate() {
            let amount = match amount {
                Some(amount) => dead_band(&amount.value(event, cx)?)?,
                None => None,
            };
            self.observations.push(Observation::of(value.value(event, cx)?, sent.get(position), amount));
        }
        self.senders.update(&self.key, Sender::default, |sender| {
            if sender.offer(event, &self.observations, self.clock, self.pace) {
                out.push(event);
            }
            sender.fate(self.pace)
        });
        Ok(())
    }

    /// Time never runs backwards, unless the gateway's clock has been set back. Then every period starts afresh.
    fn set_clock(&mut self, time: Timestamp, now: Timestamp) {
        if self.domain == TimeDomain::Processing && time.max(now).saturating_add(CLOCK_STEP) < self.clock {
            self.clock = time;
            for key in self.senders.keys() {
                self.senders.update(&key, Sender::default, |sender| {
                    sender.sent_at = Some(time);
                    sender.heard = time;
                    sender.fate(self.pace)
                });
            }
        }
        self.clock = self.clock.max(time);
    }

    fn run_timers(&mut self, time: Timestamp, now: Timestamp, out: &mut Batch) {
        // What fell due while the rule was stopped is sent as it starts, and the next period counts from then.
        let started = self.environment.rule_start;
        let earliest = if self.domain == TimeDomain::Processing && started <= now { started } else { Timestamp::MIN };
        let pace = self.pace;
        while let Some((timer, key)) = self.senders.take_timer(time) {
            self.senders.update(&key, Sender::default, |sender| {
                match sender.due(pace) {
                    Some(due) if due <= timer => sender.release(timer.max(sender.heard).max(earliest), out),
                    None if sender.expiry(pace).is_some_and(|expiry| expiry <= timer) => return Fate::Forget,
                    _ => {}
                }
                sender.fate(pace)
            });
        }
    }

    fn pass_to(&mut self, time: Timestamp, now: Timestamp, out: &mut Batch) {
        self.set_clock(time, now);
        self.run_timers(time, now, out);
    }
}

/// A missing amount is none, so that any change counts.
fn dead_band(amount: &Value) -> Result<Option<f64>, RowError> {
    match amount.as_f64() {
        Some(number) if number >= 0.0 => Ok(Some(number)),
        None if amount.is_null() => Ok(None),
        _ => Err(RowError::new(format_args!(
            "the amount in ON CHANGE OF must be a number, 0 or more, and is {}",
            amount.describe()
        ))),
    }
}

impl Operator for Emit {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let environment = self.environment.clone();
        let cx = environment.at(now);
        let limit = self.clause.limit.unwrap_or(u64::MAX);
        let mut room = limit;
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, starts_result } => {
                    if starts_result {
                        self.begin_result(event, &cx, out);
                        room = limit;
                    }
                    if room > 0 {
                        room -= 1;
                        self.on_row(event, &cx, out).unwrap_or_else(|error| out.push_fault(error.of(event.row)));
                    }
                }
                Entry::Watermark(Mark { time, key: None }) if self.domain == TimeDomain::Event => {
                    self.pass_to(time, now, out);
                    out.push_entry(entry);
                }
                Entry::Fault(_) => out.push_entry(entry),
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if self.deadline().is_some_and(|due| due <= now) {
            self.pass_to(now, now, out);
        }
        Ok(())
    }

    /// Sends the changes that only wait for `AT MOST EVERY`. An unchanged row would say that its device is still alive.
    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let pace = self.pace;
        let throttled = self.senders.in_order().into_iter().filter(|(_, sender)| sender.is_throttled());
        let mut throttled: Vec<_> = throttled.map(|(key, sender)| (sender.due(pace), key.clone())).collect();
        throttled.compact_sort_by_key(|(due, _)| *due);
        for (_, key) in throttled {
            self.senders.update(&key, Sender::default, |sender| {
                sender.release(self.clock, out);
                sender.fate(pace)
            });
        }
        Ok(())
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        if self.domain == TimeDomain::Processing {
            step.apply(&mut self.clock);
            self.senders.on_clock_step(step, |sender| {
                sender.sent_at.iter_mut().for_each(|time| step.apply(time));
                step.apply(&mut sender.heard);
            });
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.senders.first_timer().filter(|_| self.domain == TimeDomain::Processing)
    }

    fn state_bytes(&self) -> usize {
        self.senders.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.clause.meanings);
        into.put(&(self.clock, self.senders.len()));
        for (key, sender) in self.senders.in_order() {
            into.put(key);
            into.put(&(sender.sent_at, sender.heard));
            into.put(&sender.sent);
            into.put(&sender.unsent.is_some());
            if let Some(Unsent { event, observations }) = &sender.unsent {
                into.put(event);
                into.put(&Vec::from_iter(observations.iter().map(|it| (it.value.clone(), it.has_changed))));
            }
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        let saved: Vec<Digest> = from.get()?;
        let find = |meaning| saved.iter().position(|saved| saved == meaning);
        let positions: Vec<Option<usize>> = self.clause.meanings.iter().map(find).collect();
        let count: usize;
        (self.clock, count) = from.get()?;
        for _ in 0..count {
            let key: Key = from.get()?;
            let (sent_at, heard) = from.get()?;
            let sent = rearranged(&from.get::<Vec<Value>>()?, &positions);
            let unsent = from.get::<Option<(Event, Vec<(Value, bool)>)>>()?.map(|(event, observed)| {
                let observed = rearranged(&observed, &positions).into_iter();
                let observations = observed.map(|(value, has_changed)| Observation { value, has_changed }).collect();
                Unsent { event, observations }
            });
            self.senders.update(&key, || Sender { sent, sent_at, heard, unsent }, |sender| sender.fate(self.pace));
        }
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("keys", self.senders.len() as u64);
        metric("throttled_rows", self.senders.states().filter(|sender| sender.is_throttled()).count() as u64);
    }
}

/// The saved items at `positions`, with a blank one for each value that the saved rule did not watch.
fn rearranged<T: Clone + Default>(saved: &[T], positions: &[Option<usize>]) -> Vec<T> {
    positions.iter().map(|position| position.and_then(|it| saved.get(it)).cloned().unwrap_or_default()).collect()
}
