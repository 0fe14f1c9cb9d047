//! `ALERT`: keeps a state for each device, and passes on only the rows at which it changes.
//!
//! Invariant: a device's alerts take turns: one that is raised is cleared or withdrawn before the next is
//! raised. Whatever is due by a row's time happens before that row, so a late timer changes no result.

mod devices;
mod roster;

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, CLOCK_IS_SET_FROM, Entry, Envelope, Event, EventRef, Key, Mark, Row, RowError, Shape, ShapeMemo, StateError,
    StateReader, StateWriter, Timestamp, Value,
};
use brooklet_expr::{Context, Environment, Expr, eval_key};
use brooklet_sql::Lasting;

use self::devices::{Device, Devices, Streak};
pub use self::roster::{Listing, Roster};
use super::compute::with_hidden;
use super::slots::Fate;
use super::window::{CLOCK_STEP, TimeDomain};
use super::{Halt, Operator, Side};

/// The hidden columns that `alert_state()` and `alert_since()` read.
pub const STATE: &str = "alert_state";
pub const SINCE: &str = "alert_since";

/// How often a roster is read in each span of silence, which keeps its cost near that of the readings.
const ROLL_CALLS: i64 = 20;
const MIN_ROLL_PERIOD: i64 = 100;

const YEAR: i64 = 365 * 86_400_000;

/// A condition, of which a row may also say nothing, because it lacks the columns.
#[derive(Clone)]
pub struct Trigger {
    pub holds: Expr,
    pub fails: Expr,
    pub lasting: Lasting,
}

impl Trigger {
    /// The trigger that every row speaks against.
    pub fn never() -> Self {
        Self { holds: Expr::literal(false.into()), fails: Expr::literal(true.into()), lasting: Lasting::AT_ONCE }
    }
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "an alert has one, which is read for every row")]
pub enum Watch {
    /// A device that sends nothing for `clear_silence` milliseconds is well again.
    Threshold {
        raise: Trigger,
        clear: Trigger,
        clear_silence: Option<i64>,
    },
    Silence {
        millis: i64,
    },
}

/// When a device has something due. Durations are in milliseconds, and far from overflowing.
#[derive(Clone, Copy, Default)]
struct Timing {
    silence: Option<i64>,
    raise: Lasting,
    clear: Lasting,
    clear_silence: Option<i64>,
    ttl: Option<i64>,
    /// The time before this, when the rule was not running, is nobody's silence.
    listening_since: Timestamp,
}

impl Timing {
    fn lasting(&self, device: &Device) -> Lasting {
        if device.raised.is_some() { self.clear } else { self.raise }
    }

    fn silent_at(&self, device: &Device) -> Timestamp {
        device.heard.max(self.listening_since).saturating_add(self.silence.unwrap_or(0))
    }

    fn change(&self, device: &Device) -> Option<Timestamp> {
        match self.silence {
            Some(_) => device.raised.is_none().then(|| self.silent_at(device)),
            None => {
                let streak = device.streak.filter(|streak| !streak.awaits_confirmation())?;
                Some(streak.since.saturating_add(self.lasting(device).millis?))
            }
        }
    }

    /// When `CLEAR WHEN SILENT` ends the device's alert, or its run towards one.
    fn recovery(&self, device: &Device) -> Option<Timestamp> {
        self.clear_silence.map(|millis| device.heard.max(self.listening_since).saturating_add(millis))
    }

    fn expiry(&self, device: &Device) -> Option<Timestamp> {
        self.ttl.map(|ttl| self.silent_at(device).saturating_add(ttl))
    }

    /// Under a threshold, a device that is well needs no state.
    fn fate(&self, device: &Device) -> Fate {
        match self.silence.is_some() || device.raised.is_some() || device.streak.is_some() {
            true => Fate::Keep(
                [self.change(device), self.recovery(device), self.expiry(device)].into_iter().flatten().min(),
            ),
            false => Fate::Forget,
        }
    }
}

/// Writes a device's changes of state, each as a result of its own.
#[derive(Default)]
struct Announcer(ShapeMemo<Arc<Shape>>);

impl Announcer {
    /// Raises the device's alert for a trouble that began at `since`, or clears the one that is raised.
    fn flip(&mut self, device: &mut Device, since: Timestamp, time: Timestamp, out: &mut Batch) {
        self.send(if device.raised.is_some() { "cleared" } else { "raised" }, device, since, time, out);
        device.raised = device.raised.is_none().then_some(since);
        device.streak = None;
    }

    fn withdraw(&mut self, device: &Device, time: Timestamp, out: &mut Batch) -> Fate {
        if let Some(since) = device.raised {
            self.send("withdrawn", device, since, time, out);
        }
        Fate::Forget
    }

    fn send(&mut self, state: &str, device: &Device, since: Timestamp, time: Timestamp, out: &mut Batch) {
        let nothing = Row::new(Shape::new([]), []);
        let unheard = EventRef { row: nothing.view(), envelope: Envelope::default() };
        let EventRef { row, envelope } = device.latest.as_ref().map_or(unheard, Event::view);
        out.begin_result();
        out.stage_all(row.values);
        out.stage_all(&[state.into(), Value::Int(device.raised.unwrap_or(since))]);
        let shape = self.0.get(row.shape, |shape| with_hidden(shape, &[STATE.into(), SINCE.into()]));
        out.commit(shape, Envelope { meta: envelope.meta, ..Envelope::at(time) });
    }
}

pub struct Alert {
    keys: Vec<Expr>,
    key: Key,
    watch: Watch,
    /// The table of the devices that are expected, under a watch for silence.
    roster: Option<Roster>,
    timing: Timing,
    devices: Devices,
    announcer: Announcer,
    domain: TimeDomain,
    environment: Arc<Environment>,
    /// The latest time seen.
    clock: Option<Timestamp>,
    /// Whether it has been told the time since it was made.
    has_started: bool,
    last_roll_call: Option<Timestamp>,
}

impl Alert {
    pub fn new(keys: Vec<Expr>, watch: Watch, domain: TimeDomain, environment: Arc<Environment>) -> Self {
        let ttl = environment.state_ttl.filter(|_| !keys.is_empty());
        let listening_since = if domain == TimeDomain::Processing { environment.rule_start } else { Timestamp::MIN };
        let usual = Timing { ttl, listening_since, ..Timing::default() };
        let timing = match &watch {
            Watch::Threshold { raise, clear, clear_silence } => {
                Timing { raise: raise.lasting, clear: clear.lasting, clear_silence: *clear_silence, ..usual }
            }
            Watch::Silence { millis } => Timing { silence: Some(*millis), ..usual },
        };
        let (key, devices, announcer, clock, last_roll_call) = Default::default();
        Self {
            keys,
            key,
            watch,
            roster: None,
            timing,
            devices,
            announcer,
            domain,
            environment,
            clock,
            has_started: false,
            last_roll_call,
        }
    }

    /// A roster says for itself when a device is gone, so none expires.
    pub fn expecting(self, roster: Roster) -> Self {
        Self { roster: Some(roster), timing: Timing { ttl: None, ..self.timing }, ..self }
    }

    fn on_row(
        &mut self,
        event: EventRef<'_>,
        time: Timestamp,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<(), RowError> {
        let Self { keys, key, watch, timing, devices, announcer, .. } = self;
        eval_key(keys, event, cx, key)?;
        if key.iter().any(Value::is_null) {
            return Err(RowError::new("the key of ALERT BY is null or missing; keep such rows out with WHERE"));
        }
        let Watch::Threshold { raise, clear, .. } = watch else {
            devices.update(key, |device| {
                device.heard = time;
                device.latest = Some(event.to_event());
                if device.raised.is_some() {
                    announcer.flip(device, time, time, out);
                }
                timing.fate(device)
            });
            return Ok(());
        };
        let is_raised = devices.get(key).map(|device| device.raised.is_some());
        let (is_for_change, is_against) = match (is_raised, raise.holds.test(event, cx)?) {
            (None, false) => return Ok(()),
            (Some(true), true) => (false, true),
            (Some(true), false) => (clear.holds.test(event, cx)?, clear.fails.test(event, cx)?),
            (_, holds) => (holds, !holds && raise.fails.test(event, cx)?),
        };
        devices.update(key, |device| {
            device.heard = time;
            if is_for_change || is_against {
                let is_confirmed = device.streak.is_some_and(Streak::awaits_confirmation);
                let Streak { since, rows } = device.streak.unwrap_or(Streak { since: time, rows: 0 });
                device.streak = is_for_change.then_some(Streak { since, rows: rows + 1 });
                device.latest = Some(event.to_event());
                let has_lasted = timing.lasting(device).rows.is_some_and(|wanted| rows + 1 >= wanted);
                if is_for_change && (has_lasted || is_confirmed) {
                    announcer.flip(device, since, time, out);
                }
            }
            timing.fate(device)
        });
        Ok(())
    }

    /// Does what is due by `time`, and gives the time to go by, which never runs backwards.
    #[inline]
    fn pass_to(&mut self, time: Timestamp, cx: &Context<'_>, out: &mut Batch) -> Timestamp {
        if self.domain == TimeDomain::Processing
            && let Some(clock) = self.clock
            && (time.max(cx.now) + CLOCK_STEP < clock
                || (clock + YEAR < CLOCK_IS_SET_FROM && CLOCK_IS_SET_FROM <= time))
        {
            self.count_afresh(time);
        }
        let time = self.clock.map_or(time, |clock| clock.max(time));
        self.clock = Some(time);
        if !std::mem::replace(&mut self.has_started, true) && self.keys.is_empty() && self.timing.silence.is_some() {
            self.expect(&Key::new(), time);
        }
        self.run_timers(time, cx, out);
        if let Some(period) = self.roll_period()
            && self.last_roll_call.is_none_or(|last| last + period <= time)
        {
            // A device that is new now may have been listed right after the last call.
            let since = self.last_roll_call.replace(time).map_or(time, |_| time - period);
            self.call_roll(since, time, cx, out);
            self.run_timers(time, cx, out);
        }
        time
    }

    /// The clock has been set, as on a gateway that boots in 1970, and what it skipped is no duration.
    #[cold]
    fn count_afresh(&mut self, time: Timestamp) {
        self.clock = None;
        self.timing.listening_since = time;
        self.last_roll_call = None;
        for key in &self.devices.keys() {
            self.devices.update(key, |device| {
                device.heard = time;
                device.streak.iter_mut().for_each(|streak| streak.since = time);
                self.timing.fate(device)
            });
        }
    }

    fn expect(&mut self, key: &Key, since: Timestamp) {
        if self.devices.get(key).is_none() {
            self.devices.update(key, |device| {
                device.heard = since;
                self.timing.fate(device)
            });
        }
    }

    fn run_timers(&mut self, time: Timestamp, cx: &Context<'_>, out: &mut Batch) {
        let Self { roster, timing, devices, announcer, .. } = self;
        while let Some((timer, key)) = devices.take_timer(time) {
            devices.update(&key, |device| {
                if timing.recovery(device).is_some_and(|due| due <= timer) {
                    if device.raised.is_some() {
                        announcer.flip(device, device.heard, timer, out);
                    }
                    return Fate::Forget;
                }
                if timing.change(device).is_some_and(|due| due <= timer) {
                    if let Some(roster) = roster {
                        let latest = device.latest.take();
                        let Some(row) = roster.row_of(&key, latest.as_ref().map(|it| it.row.view()), cx) else {
                            return Fate::Forget;
                        };
                        let meta = latest.and_then(|it| it.meta);
                        device.latest = Some(Event { row, time: timer, kind: Default::default(), meta });
                    }
                    announcer.flip(device, device.streak.map_or(device.heard, |streak| streak.since), timer, out);
                } else if timing.expiry(device).is_some_and(|due| due <= timer) {
                    return announcer.withdraw(device, timer, out);
                }
                timing.fate(device)
            });
        }
    }

    #[inline]
    fn roll_period(&self) -> Option<i64> {
        let millis = self.timing.silence.filter(|_| self.roster.is_some())?;
        Some((millis / ROLL_CALLS).max(MIN_ROLL_PERIOD.min(millis)))
    }

    fn call_roll(&mut self, since: Timestamp, time: Timestamp, cx: &Context<'_>, out: &mut Batch) {
        let Some(roster) = &mut self.roster else { return };
        let mut fault = None;
        let listed = roster.call(cx, &mut fault);
        fault.into_iter().for_each(|error| out.push_fault(error));
        let Some(listed) = listed else { return };
        listed.iter().for_each(|key| self.expect(key, since));
        if self.devices.len() > listed.len() {
            let known = self.devices.in_order().into_iter().map(|(key, _)| key);
            for key in known.filter(|key| !listed.contains(*key)).cloned().collect::<Vec<_>>() {
                self.devices.update(&key, |device| self.announcer.withdraw(device, time, out));
            }
        }
    }
}

impl Operator for Alert {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let environment = self.environment.clone();
        let cx = environment.at(now);
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    let time = self.pass_to(event.envelope.time, &cx, out);
                    self.on_row(event, time, &cx, out).unwrap_or_else(|error| out.push_fault(error));
                }
                Entry::Watermark(Mark { time, key: None }) if self.domain == TimeDomain::Event => {
                    self.pass_to(time, &cx, out);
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
            self.pass_to(now, &self.environment.clone().at(now), out);
        }
        Ok(())
    }

    fn withdraw_alerts(&mut self, now: Timestamp, out: &mut Batch) {
        let time = self.clock.filter(|_| self.domain == TimeDomain::Event).unwrap_or(now);
        for (_, device) in self.devices.in_order() {
            self.announcer.withdraw(device, time, out);
        }
        self.devices = Devices::default();
    }

    /// Nobody has been told of the alerts that history raised. Each is raised anew once live input confirms it.
    fn end_warm_up(&mut self) {
        for key in &self.devices.keys() {
            self.devices.update(key, |device| {
                if let Some(since) = device.raised.take() {
                    device.streak = self.timing.silence.is_none().then(|| Streak::unconfirmed(since));
                }
                self.timing.fate(device)
            });
        }
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        if self.domain == TimeDomain::Processing {
            step.apply(&mut self.timing.listening_since);
            self.clock.iter_mut().chain(&mut self.last_roll_call).for_each(|time| step.apply(time));
            self.devices.on_clock_step(step);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        let start = (!self.has_started && self.timing.silence.is_some()).then_some(self.timing.listening_since);
        let roll_call = self.last_roll_call.zip(self.roll_period()).map(|(last, period)| last + period);
        let first = [start, roll_call, self.devices.first_timer()].into_iter().flatten().min();
        first.filter(|_| self.domain == TimeDomain::Processing)
    }

    fn state_bytes(&self) -> usize {
        self.devices.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.clock, self.last_roll_call));
        into.put(&self.devices.len());
        for (key, device) in self.devices.in_order() {
            into.put(key);
            into.put(device);
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        (self.clock, self.last_roll_call) = from.get()?;
        for _ in 0..from.get::<usize>()? {
            let (key, restored): (Key, Device) = from.get()?;
            self.devices.update(&key, |device| {
                *device = restored;
                self.timing.fate(device)
            });
        }
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("devices", self.devices.len() as u64);
        metric("raised_alerts", self.devices.raised() as u64);
    }
}
