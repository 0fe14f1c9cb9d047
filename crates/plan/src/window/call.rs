//! A window call: its checks, what it asks of the steps around it, and its operator.
//!
//! Invariant: a checked size is a century at most, so no arithmetic on times overflows.

use brooklet_expr::Expr;
use brooklet_expr::aggregates::Spanning;
use brooklet_sql::{self as sql, Span, TimeUnit, WindowKind};

use super::describe;
use crate::builder::{Builder, KeptRows, Port, State as SavedState, Step};
use crate::operator::aggregate::Grouping;
use crate::operator::watermark::Order;
use crate::operator::window::{
    Cadence, Count, Fill, Grid, Keyed, Period, Schedule, Series, Session, Sliding, State, TimeDomain, Window,
};
use crate::state_keys::WindowForm;
use crate::{PlanError, PlanOptions};

/// In milliseconds.
pub(super) const CENTURY: i64 = sql::MAX_WINDOW as i64;

enum Kind {
    Grid(Cadence),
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
    linear_fill: Option<Span>,
    /// Whether its windows follow each other without a gap or an overlap, as those of a series must.
    tiles_time: bool,
    is_streamsql: bool,
}

impl WindowCall {
    pub fn check(window: sql::Window<Expr>, options: &PlanOptions) -> Result<Self, PlanError> {
        let sql::Window { kind, filter, mut when, partition_by, linear_fill, is_streamsql, span } = window;
        let tiles_time = matches!(kind, WindowKind::Tumbling { .. } | WindowKind::Calendar(_));
        let domain = if options.is_event_time { TimeDomain::Event } else { TimeDomain::Processing };
        let (kind, title) = check_kind(kind, &mut when, domain).map_err(|error| PlanError::at(&span, error))?;
        if when.is_some() {
            let message = "OVER (WHEN …) picks the triggers of a SLIDINGWINDOW, and this window has none; to choose \
                           its rows, write FILTER(WHERE …)";
            return Err(PlanError::at(&span, message));
        }
        if matches!(kind, Kind::Grid(_)) && !partition_by.is_empty() {
            let name =
                if matches!(kind, Kind::Grid(Cadence::Calendar(_))) { "calendar" } else { "tumbling or hopping" };
            let message = format!(
                "a {name} window is the same for every key, so it takes no OVER (PARTITION BY …); add the keys to GROUP BY"
            );
            return Err(PlanError::at(&span, message));
        }
        Ok(Self { kind, title, filter, partition_by, domain, linear_fill, tiles_time, is_streamsql })
    }

    pub fn tiles_time(&self) -> bool {
        self.tiles_time
    }

    /// Refuses a `FILL LINEAR` that would change nothing.
    pub fn check_fill(&self, grouping: &Grouping) -> Result<(), PlanError> {
        let mut spanning = grouping.aggregates.iter().filter_map(|(aggregate, _)| aggregate.spanning());
        match &self.linear_fill {
            Some(span) if !spanning.any(Spanning::can_interpolate) => Err(PlanError::at(
                span,
                "FILL LINEAR applies to increase(), time_weighted_avg() and integral(), and the query has none; remove it",
            )),
            _ => Ok(()),
        }
    }

    pub fn take_filter(&mut self) -> Option<Expr> {
        self.filter.take()
    }

    /// The order in which the window itself needs its events.
    pub fn order(&self) -> Order {
        match &self.kind {
            Kind::Grid(cadence) if cadence.has_fixed_ticks() => Order::Any,
            Kind::Grid(_) => Order::EarliestFirst,
            _ => Order::Sorted,
        }
    }

    pub fn is_sliding(&self) -> bool {
        matches!(self.kind, Kind::Sliding(_))
    }

    /// Whether a row that `WHERE` rejects is no event to this window.
    pub fn follows_where(&self, is_joined: bool) -> bool {
        let does_in_ekuiper =
            self.domain == TimeDomain::Processing && matches!(self.kind, Kind::Session(_) | Kind::State(_));
        self.is_streamsql || (does_in_ekuiper && !is_joined)
    }

    /// Whether a window without rows gives a result. In event time, eKuiper's `WHERE` drops it.
    pub fn keeps_empty(&self, has_where: bool) -> bool {
        matches!(self.kind, Kind::Grid(_))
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
        let fill = if self.linear_fill.is_some() { Fill::Linear } else { Fill::Hold };
        let max_gap = Some(builder.options().max_gap.as_millis().min(CENTURY as u128) as i64).filter(|&it| it > 0);
        let stage = Stage { builder, grouping, form, info, domain: self.domain, joined, from };
        match self.kind {
            Kind::Grid(cadence) if stage.grouping.spans_windows() => {
                stage.add(move |grouping| Series::new(cadence.clone(), grouping, fill, max_gap, ttl))
            }
            Kind::Grid(cadence) => stage.add(move |_| Grid::new(cadence.clone())),
            Kind::Sliding(frame) => stage.add(move |_| Keyed::new((*frame).clone(), keys.clone(), ttl)),
            Kind::Session(frame) => stage.add(move |_| Keyed::new(frame.clone(), keys.clone(), ttl)),
            Kind::Count(frame) => stage.add(move |_| Keyed::new(frame.clone(), keys.clone(), ttl)),
            Kind::State(frame) => stage.add(move |_| Keyed::new((*frame).clone(), keys.clone(), ttl)),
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
    fn add<S: Schedule + 'static>(self, schedule: impl Fn(&Grouping) -> S + Send + 'static) -> Port {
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
        let Self { builder, mut grouping, domain, joined, .. } = self;
        // An empty result would not say which key it is of.
        grouping.keeps_empty &= builder.time_key.is_none();
        let environment = builder.environment().clone();
        let window = builder.following_time(move || {
            Window::new(schedule(&grouping), grouping.clone(), environment.clone(), domain, joined)
        });
        builder.add(Step::boxed("window", ("Window", self.info), window).keeping([state]), &[self.from])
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
            (Kind::Grid(Cadence::Regular { length: hop.millis, hop }), format!("tumbling, {} ms", hop.millis))
        }
        WindowKind::Hopping { unit, length, hop } => {
            let length = period("length", length, unit)?.millis;
            let hop = period("hop", hop, unit)?;
            (Kind::Grid(Cadence::Regular { length, hop }), format!("hopping, {length} ms every {} ms", hop.millis))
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
        WindowKind::Calendar(calendar) => {
            let title = format!("calendar, {calendar}");
            (Kind::Grid(Cadence::Calendar(calendar)), title)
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
