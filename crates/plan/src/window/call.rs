//! A window call: its checks, what it asks of the steps around it, and its operator.
//!
//! Invariant: a checked size is a century at most, so no arithmetic on times overflows.

use brooklet_expr::Expr;
use brooklet_sql::{self as sql, TimeUnit, WindowKind};

use super::describe;
use crate::builder::{Builder, KeptRows, Port, State as SavedState, Step};
use crate::operator::aggregate::Grouping;
use crate::operator::watermark::Order;
use crate::operator::window::{Count, Grid, Keyed, Period, Schedule, Session, Sliding, State, TimeDomain, Window};
use crate::state_keys::WindowForm;
use crate::{PlanError, PlanOptions};

/// In milliseconds.
pub(super) const CENTURY: i64 = sql::MAX_WINDOW as i64;

enum Kind {
    Grid { length: i64, hop: Period },
    Sliding(Box<Sliding>),
    Session(Session),
    Count(Count),
    State(Box<State>),
}

pub(super) struct WindowCall {
    kind: Kind,
    title: String,
    filter: Option<Expr>,
    partition_by: Vec<Expr>,
    domain: TimeDomain,
    is_streamsql: bool,
}

impl WindowCall {
    pub fn check(window: sql::Window<Expr>, options: &PlanOptions) -> Result<Self, PlanError> {
        let sql::Window { kind, filter, mut when, partition_by, is_streamsql, span } = window;
        let domain = if options.is_event_time { TimeDomain::Event } else { TimeDomain::Processing };
        let (kind, title) = check_kind(kind, &mut when, domain).map_err(|error| PlanError::at(&span, error))?;
        if when.is_some() {
            let message = "OVER (WHEN …) picks the triggers of a SLIDINGWINDOW, and this window has none; to choose \
                           its rows, write FILTER(WHERE …)";
            return Err(PlanError::at(&span, message));
        }
        if matches!(kind, Kind::Grid { .. }) && !partition_by.is_empty() {
            let message = "a tumbling or hopping window is the same for every key, so it takes no OVER (PARTITION BY …); \
                           add the keys to GROUP BY";
            return Err(PlanError::at(&span, message));
        }
        Ok(Self { kind, title, filter, partition_by, domain, is_streamsql })
    }

    pub fn take_filter(&mut self) -> Option<Expr> {
        self.filter.take()
    }

    /// The order in which the window itself needs its events.
    pub fn order(&self) -> Order {
        match self.kind {
            Kind::Grid { hop, .. } if hop.has_fixed_ticks() => Order::Any,
            Kind::Grid { .. } => Order::EarliestFirst,
            _ => Order::Sorted,
        }
    }

    /// Whether a row that `WHERE` rejects is no event to this window.
    pub fn follows_where(&self, is_joined: bool) -> bool {
        let does_in_ekuiper =
            self.domain == TimeDomain::Processing && matches!(self.kind, Kind::Session(_) | Kind::State(_));
        self.is_streamsql || (does_in_ekuiper && !is_joined)
    }

    /// Whether a window without rows gives a result. In event time, eKuiper's `WHERE` drops it.
    pub fn keeps_empty(&self, has_where: bool) -> bool {
        matches!(self.kind, Kind::Grid { .. })
            && !self.is_streamsql
            && (self.domain == TimeDomain::Processing || !has_where)
    }

    pub fn add(
        self,
        builder: &mut Builder<'_>,
        grouping: Grouping,
        form: WindowForm,
        joined: bool,
        from: Port,
    ) -> Port {
        let keys = self.partition_by;
        let ttl = builder.environment().state_ttl;
        let info = format!("{}, {}", self.title, describe(&grouping));
        let stage = Stage { builder, grouping, form, info, domain: self.domain, joined, from };
        match self.kind {
            Kind::Grid { length, hop } => stage.add(Grid::new(length, hop)),
            Kind::Sliding(frame) => stage.add(Keyed::new(*frame, keys, ttl)),
            Kind::Session(frame) => stage.add(Keyed::new(frame, keys, ttl)),
            Kind::Count(frame) => stage.add(Keyed::new(frame, keys, ttl)),
            Kind::State(frame) => stage.add(Keyed::new(*frame, keys, ttl)),
        }
    }
}

/// All that a window's stage needs but its schedule.
struct Stage<'a, 'b> {
    builder: &'a mut Builder<'b>,
    grouping: Grouping,
    form: WindowForm,
    info: String,
    domain: TimeDomain,
    joined: bool,
    from: Port,
}

impl Stage<'_, '_> {
    fn add(self, schedule: impl Schedule + 'static) -> Port {
        let Grouping { condition, keys, aggregates, .. } = &self.grouping;
        let has_groups = !(keys.is_empty() && aggregates.is_empty());
        let form = WindowForm {
            follows_where: self.form.follows_where || condition.is_some(),
            group_width: has_groups.then_some(keys.len()),
            ..self.form
        };
        let rows = if has_groups { KeptRows::Any } else { KeptRows::Complete };
        let state = SavedState { key: self.builder.keys().window(form), rows };
        self.builder.window_has_groups = has_groups;
        let window = Window::new(schedule, self.grouping, self.builder.environment().clone(), self.domain, self.joined);
        self.builder.add(Step::new("window", ("Window", self.info), window).keeping([state]), &[self.from])
    }
}

/// Takes `when` if the window has a use for it.
fn check_kind(
    kind: WindowKind<Expr>,
    when: &mut Option<Expr>,
    domain: TimeDomain,
) -> Result<(Kind, String), PlanError> {
    Ok(match kind {
        WindowKind::Tumbling { unit, length } => {
            let hop = period("length", length, unit)?;
            (Kind::Grid { length: hop.millis, hop }, format!("tumbling, {} ms", hop.millis))
        }
        WindowKind::Hopping { unit, length, hop } => {
            let length = period("length", length, unit)?.millis;
            let hop = period("hop", hop, unit)?;
            (Kind::Grid { length, hop }, format!("hopping, {length} ms every {} ms", hop.millis))
        }
        WindowKind::Sliding { unit, length, delay } => {
            let length = millis("length", length, unit)?;
            let delay = millis("delay", delay.unwrap_or(0), unit)?;
            let sliding = Sliding::new(length, delay, when.take());
            (Kind::Sliding(Box::new(sliding)), format!("sliding, {length} ms back and {delay} ms on"))
        }
        WindowKind::Session { unit, max, timeout } => {
            let max = period("maximum length", max, unit)?;
            let timeout = period("timeout", timeout, unit)?.millis;
            (
                Kind::Session(Session { max, timeout }),
                format!("session, timeout {timeout} ms, cut every {} ms", max.millis),
            )
        }
        WindowKind::Count { .. } if domain == TimeDomain::Event => {
            return Err(PlanError::new(
                "a COUNTWINDOW does not go by time; remove the rule's isEventTime, or use a time window",
            ));
        }
        WindowKind::Count { size, every } => {
            let every = every.unwrap_or(size);
            if !(1..=u32::MAX.into()).contains(&size) {
                return Err(PlanError::new(format!("the size of a COUNTWINDOW must be from 1 to {}", u32::MAX)));
            }
            if !(1..=size).contains(&every) {
                return Err(PlanError::new(format!(
                    "the interval of this COUNTWINDOW must be from 1 to its size, {size}"
                )));
            }
            (Kind::Count(Count { size: size as i64, every: every as i64 }), format!("count, {size} rows every {every}"))
        }
        WindowKind::State { open, close } => (Kind::State(Box::new(State { open, close })), "state".to_owned()),
    })
}

fn millis(what: &str, size: u64, unit: TimeUnit) -> Result<i64, PlanError> {
    let millis = i64::try_from(size.saturating_mul(unit.millis())).ok().filter(|&millis| millis <= CENTURY);
    millis.ok_or_else(|| PlanError::new(format!("the {what} of a window can be 100 years at most")))
}

fn period(what: &str, size: u64, unit: TimeUnit) -> Result<Period, PlanError> {
    match millis(what, size, unit)? {
        0 => Err(PlanError::new(format!("the {what} of a window must be at least 1"))),
        millis => Ok(Period { millis, unit }),
    }
}
