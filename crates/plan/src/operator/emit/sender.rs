//! What `EMIT` remembers of one key, and how it judges that key's next row.

use brooklet_core::data::{Batch, Envelope, Event, EventRef, Number, Timestamp, Value};

use crate::operator::slots::{Fate, KeyState};

/// When a key's rows may and must be sent. Durations are in milliseconds.
#[derive(Clone, Copy)]
pub struct Pace {
    pub at_least: Option<i64>,
    /// 0 where the clause has no `AT MOST EVERY`.
    pub at_most: i64,
    pub ttl: Option<i64>,
}

/// What one row says of one watched value.
#[derive(Clone, Default)]
pub struct Observation {
    /// Null where the row lacks it.
    pub value: Value,
    pub has_changed: bool,
}

impl Observation {
    /// `amount` is the dead band. It applies where both values are numbers.
    pub fn of(value: Value, sent: Option<&Value>, amount: Option<f64>) -> Self {
        let has_changed = match (value.as_number(), sent.and_then(Value::as_number), amount) {
            _ if value.is_null() => false,
            (Some(new), Some(old), Some(amount)) => exceeds(new, old, amount),
            _ => sent != Some(&value),
        };
        Self { value, has_changed }
    }
}

fn exceeds(new: Number, old: Number, amount: f64) -> bool {
    if let (Number::Integer(new), Number::Integer(old)) = (new, old) {
        return new.abs_diff(old) as f64 > amount;
    }
    let new = new.to_f64();
    let old = old.to_f64();
    // In floats 20.3 − 20 is a little over 0.3, and must not count as more.
    let rounding = 2.0 * f64::EPSILON * new.abs().max(old.abs());
    (new - old).abs() > amount + rounding
}

/// Without `ON CHANGE` nothing is watched, and every row differs.
fn differs(observations: &[Observation]) -> bool {
    observations.is_empty() || observations.iter().any(|it| it.has_changed)
}

/// The row that a timer would send.
pub struct Unsent {
    pub event: Event,
    pub observations: Vec<Observation>,
}

impl Unsent {
    /// A change that waits to be sent is not displaced by a row that says nothing of it.
    fn gives_way_to(&self, later: &[Observation]) -> bool {
        let is_answered = |(own, later): (&Observation, &Observation)| !own.has_changed || !later.value.is_null();
        differs(later) || self.observations.iter().zip(later).all(is_answered)
    }
}

/// The state of one key.
#[derive(Default)]
pub struct Sender {
    /// For each watched value, the last that a sent row had.
    pub sent: Vec<Value>,
    /// `None` before the key's first row.
    pub sent_at: Option<Timestamp>,
    pub heard: Timestamp,
    pub unsent: Option<Unsent>,
}

impl Sender {
    /// Says whether the row is to be sent now. If not, it is kept where a timer might send it.
    pub fn offer(&mut self, event: EventRef<'_>, observations: &[Observation], time: Timestamp, pace: Pace) -> bool {
        self.heard = time;
        let due = self.due_with(observations, pace);
        if self.sent_at.is_none() || due.is_some_and(|due| due <= time) {
            self.note_sent(observations, time);
            return true;
        }
        if self.unsent.as_ref().is_none_or(|unsent| unsent.gives_way_to(observations)) {
            self.unsent = due.map(|_| Unsent { event: event.to_event(), observations: observations.to_vec() });
        }
        false
    }

    fn note_sent(&mut self, observations: &[Observation], time: Timestamp) {
        self.sent.resize(observations.len(), Value::Null);
        for (sent, observation) in self.sent.iter_mut().zip(observations).filter(|(_, it)| !it.value.is_null()) {
            sent.clone_from(&observation.value);
        }
        self.sent_at = Some(time);
        self.unsent = None;
    }

    /// From when on a row with these observations is to be sent, if ever.
    fn due_with(&self, observations: &[Observation], pace: Pace) -> Option<Timestamp> {
        let wait = if differs(observations) { pace.at_most } else { pace.at_least? };
        Some(self.sent_at?.saturating_add(wait))
    }

    /// When the unsent row is to be sent.
    pub fn due(&self, pace: Pace) -> Option<Timestamp> {
        self.due_with(&self.unsent.as_ref()?.observations, pace)
    }

    /// Whether the unsent row differs, and so only waits for `AT MOST EVERY`.
    pub fn is_throttled(&self) -> bool {
        self.unsent.as_ref().is_some_and(|unsent| differs(&unsent.observations))
    }

    /// Sends the unsent row as a result of its own.
    pub fn release(&mut self, time: Timestamp, out: &mut Batch) {
        let Some(Unsent { event, observations }) = self.unsent.take() else { return };
        let EventRef { row, envelope } = event.view();
        out.begin_result();
        out.push(EventRef { row, envelope: Envelope { time, ..envelope } });
        self.note_sent(&observations, time);
    }

    /// When the key can be forgotten. One that watches no values has nothing to remember once its pause is over.
    pub fn expiry(&self, pace: Pace) -> Option<Timestamp> {
        let pause_ends = self.sent_at.unwrap_or(self.heard).saturating_add(pace.at_most);
        if self.sent.is_empty() {
            return Some(pause_ends);
        }
        pace.ttl.map(|ttl| self.heard.saturating_add(ttl).max(pause_ends))
    }

    pub fn fate(&self, pace: Pace) -> Fate {
        Fate::Keep(self.due(pace).or_else(|| self.expiry(pace)))
    }
}

impl KeyState for Sender {
    fn heap_bytes(&self) -> usize {
        let sent: usize = self.sent.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum();
        let unsent = self.unsent.as_ref().map_or(0, |unsent| {
            let observed = unsent.observations.iter().map(|it| size_of::<Observation>() + it.value.heap_bytes());
            unsent.event.row.view().bytes() + observed.sum::<usize>()
        });
        sent + unsent
    }
}
