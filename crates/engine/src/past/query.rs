//! A query over history: planning it, and finding the rows that it is to read.
//!
//! Invariant: it reads what had been recorded when it was asked, and shares nothing with a running rule but its tables.

use std::time::Duration;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::settings::Props;
use brooklet_plan::operator::Halt;
use brooklet_plan::{
    EventTimes, HistoryPlan, Input, Plan, PlanOptions, RelationKind, Timing, bound_sources, plan_history, reads_history,
};
use brooklet_sql::Select;
use serde_json::{Map, Value as Json};
use tokio::sync::OwnedSemaphorePermit;

use super::Period;
use super::keeper::Keeper;
use super::tape::Merge;
use crate::error::{EngineError, Result};
use crate::history::Selection;
use crate::planner::{Planner, located};
use crate::rule::RuleOptions;

/// Each holds a thread for as long as its reader takes.
pub(crate) const MAX_QUERIES: usize = 16;

/// The options of a rule that shape its results, and so apply to a query too. The others concern its life, or write
/// somewhere.
pub const QUERY_OPTIONS: [&str; 9] = [
    "isEventTime",
    "lateTolerance",
    "idleTimeout",
    "maxFuture",
    "maxGap",
    "stateTtl",
    "joinRowEncoding",
    "sendNilField",
    "sendMetaToSink",
];

/// A question about the past.
#[derive(Clone)]
pub struct HistoryRequest {
    select: Select,
    /// What `select` was parsed from.
    text: String,
    period: Period,
    options: Map<String, Json>,
}

/// A planned query over history, which [`HistoryQuery::run`] answers.
pub struct HistoryQuery {
    /// In the order of the `SELECT`. `None` where the data decides.
    pub columns: Option<Vec<Text>>,
    /// What is doubtful about the query, and what history lacks of the period.
    pub warnings: Vec<String>,
    pub(super) planner: Planner,
    pub(super) plan: Plan,
    pub(super) rows: Merge,
    /// A first pass over the same rows, which finds how long to wait for late ones.
    pub(super) survey: Option<Survey>,
    /// When the recorded clock starts. `None` where there are no rows.
    pub(super) start: Option<Timestamp>,
    /// When it stops.
    pub(super) end: Timestamp,
    request: HistoryRequest,
    options: PlanOptions,
    timing: Timing,
    _permit: OwnedSemaphorePermit,
}

pub(super) struct Survey {
    pub rows: Merge,
    /// One for each input.
    pub times: Vec<Option<EventTimes>>,
}

impl HistoryRequest {
    /// `None` unless the query is about the past. With a period it must be, and `FROM name` then means `table(name)`.
    pub fn of(planner: &Planner, select: &Select, text: &str, period: Period) -> Result<Option<Self>> {
        let mut select = select.clone();
        if !period.is_open() {
            bound_sources(&mut select);
        }
        if reads_history(&select, planner) {
            return Ok(Some(Self { select, text: text.to_owned(), period, options: Map::new() }));
        }
        if period.is_open() {
            return Ok(None);
        }
        let name = &select.outside_sources()[0].source.name.text;
        planner.catalog().declared(name, None)?;
        Err(EngineError::statement(format!(
            "`{name}` has only the rows that a table holds now, so `since` and `until` do not apply; leave them out"
        )))
    }

    /// Sets options as a rule has them, such as `isEventTime`.
    pub fn with_options(self, options: Map<String, Json>) -> Result<Self> {
        match options.keys().find(|name| !QUERY_OPTIONS.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            None => Ok(Self { options, ..self }),
            Some(name) => Err(EngineError::invalid(format!(
                "a query over history has no option `{name}`; it has {}",
                QUERY_OPTIONS.join(", ")
            ))),
        }
    }

    /// Blocking.
    pub fn plan(self, planner: &Planner) -> Result<HistoryQuery> {
        let permit = planner.history_query_permit().ok_or_else(|| {
            EngineError::statement(format!(
                "{MAX_QUERIES} queries over history are running; try again when one has ended"
            ))
        })?;
        // It may be planned twice, and both plans must have the same inputs.
        let planner = planner.against(planner.catalog().as_ref().clone());
        let mut props = Props::new(&self.options);
        let chooses_time = props.peek("isEventTime").is_some();
        let awaits_late_rows = props.peek("lateTolerance").is_none();
        let given = RuleOptions::read("history", &mut props, &planner).map_err(EngineError::invalid)?.plan;
        let asked_at = given.started;
        let timing = Timing { asked_at, is_event_time: chooses_time.then_some(given.is_event_time), awaits_late_rows };
        // Silence is no reason to stop waiting for a stream whose rows are all at hand.
        let idle_timeout = given.idle_timeout.or(Some(Duration::ZERO));
        let options = PlanOptions { is_recording: true, idle_timeout, ..given };
        let HistoryPlan { plan, may_drop_late_rows } =
            plan_history(&self.select, &planner, &options, timing).map_err(located(&self.text))?;

        let mut warnings: Vec<_> = plan.warnings.iter().map(ToString::to_string).collect();
        let mut rows = Merge::default();
        let mut survey = Survey { rows: Merge::default(), times: Vec::new() };
        let mut starts = Vec::new();
        let mut ends = Vec::new();
        for (position, input) in plan.inputs.iter().enumerate() {
            let is_stream = input.relation.kind == RelationKind::Stream;
            let needs_survey = is_stream && may_drop_late_rows && awaits_late_rows;
            survey.times.push(EventTimes::of(&input.relation, &options).filter(|_| needs_survey));
            if !is_stream {
                continue;
            }
            let selection = self.selection_of(input);
            let asked = Period {
                since: selection.since.max(input.bounds.earliest_event),
                until: selection.until.into_iter().chain(input.bounds.latest_event).min(),
            };
            let keepers = Keeper::all_of(&planner, &input.relation)?;
            if keepers.is_empty() {
                let name = &input.relation.name;
                warnings.push(format!(
                    "no rule feeds `{name}`, and history has no rows that were published on it while a rule read it"
                ));
            }
            for keeper in keepers {
                keeper.open(&planner, selection, &input.bounds)?.into_iter().for_each(|tape| rows.add(position, tape));
                if survey.times[position].is_some() {
                    let tapes = keeper.open(&planner, selection, &input.bounds)?;
                    tapes.into_iter().for_each(|tape| survey.rows.add(position, tape));
                }
                starts
                    .extend(keeper.oldest(&planner).map(|oldest| selection.since.map_or(oldest, |it| it.max(oldest))));
                let known = warnings.clone();
                warnings.extend(keeper.warnings(&planner, asked).into_iter().filter(|it| !known.contains(it)));
            }
            ends.push(selection.until.map_or(asked_at, |until| asked_at.min(until.saturating_sub(1))));
        }
        Ok(HistoryQuery {
            columns: plan.output_columns.clone(),
            warnings,
            planner,
            plan,
            rows,
            survey: Some(survey).filter(|survey| survey.times.iter().any(Option::is_some)),
            start: starts.into_iter().min(),
            end: ends.into_iter().max().unwrap_or(asked_at),
            request: self,
            options,
            timing,
            _permit: permit,
        })
    }

    /// The arrivals that both the period and the query's own conditions allow.
    fn selection_of(&self, Input { bounds, .. }: &Input) -> Selection {
        let until = self.period.until.into_iter().chain(bounds.until).min();
        Selection { since: self.period.since.max(bounds.since), until, before: None }
    }
}

impl HistoryQuery {
    /// The text of `EXPLAIN`.
    pub fn explain(&self) -> &str {
        &self.plan.explain
    }

    /// Names the wait for late rows as a likely cause, where that is long.
    pub(super) fn explain_halt(&self, halt: &Halt) -> EngineError {
        let minutes = self.options.late_tolerance.as_secs() / 60;
        if minutes == 0 || !self.timing.awaits_late_rows {
            return EngineError::statement(halt);
        }
        let remedy = "to leave such rows out, give the option lateTolerance";
        EngineError::statement(format!("{halt}. It also waits for rows that came {minutes} minutes late; {remedy}"))
    }

    /// How many rows the whole answer can have.
    pub(super) fn limit(&self) -> u64 {
        self.request.select.limit.unwrap_or(u64::MAX)
    }

    /// Plans it as a rule that began with its rows, and that waits for a row which is behind by `disorder`.
    pub(super) fn replan(&mut self, disorder: Duration) -> Result<()> {
        self.options.started = self.start.unwrap_or(self.end);
        self.options.late_tolerance = self.options.late_tolerance.max(disorder);
        let planned = plan_history(&self.request.select, &self.planner, &self.options, self.timing);
        self.plan = planned.map_err(located(&self.request.text))?.plan;
        Ok(())
    }
}
