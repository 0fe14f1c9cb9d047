//! The settings of a join that stands by itself.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Part};
use brooklet_core::settings::Limits;
use brooklet_expr::{Environment, Expr, TimeReader};
use brooklet_plan::operator::interval_join::{
    self, Bounds, Design, Encoding, IDLE_TIMEOUT, Inlet, LEFT, RIGHT, TimeColumn, Timing, WaitPolicy,
};
use brooklet_sql as sql;
use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};

use super::{IntervalJoin, STAMP};
use crate::embed::Error;

/// Which rows a join gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// Pairs.
    #[default]
    Inner,
    /// Pairs, and unmatched left rows.
    Left,
    /// Pairs, and unmatched right rows.
    Right,
    /// Pairs, and the unmatched rows of both sides.
    Full,
    /// Each left row that has a match, once.
    LeftSemi,
    /// Each right row that has a match, once.
    RightSemi,
    /// Unmatched left rows.
    LeftAnti,
    /// Unmatched right rows.
    RightAnti,
}

impl JoinKind {
    fn in_sql(self) -> sql::JoinKind {
        macro_rules! same_names {
            ($($name:ident)*) => { match self { $(Self::$name => sql::JoinKind::$name,)* } };
        }
        same_names!(Inner Left Right Full LeftSemi RightSemi LeftAnti RightAnti)
    }
}

/// How a join keeps its rows. The output is the same with either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RowEncoding {
    /// Ready to use, at 24 bytes a value.
    #[default]
    CpuFriendly,
    /// Packed into bytes, and unpacked for each match.
    Compact,
}

/// The settings of an [`IntervalJoin`]. The time columns and a bound are required.
#[derive(Clone, Debug)]
#[must_use]
pub struct IntervalJoinBuilder {
    kind: JoinKind,
    keys: Vec<[String; 2]>,
    time_columns: Option<[String; 2]>,
    bounds: Option<(i64, i64)>,
    late_tolerance: Duration,
    idle_timeout: Option<Duration>,
    pub(super) row_encoding: RowEncoding,
    state_limit: usize,
}

impl Default for IntervalJoinBuilder {
    fn default() -> Self {
        Self {
            kind: JoinKind::Inner,
            keys: Vec::new(),
            time_columns: None,
            bounds: None,
            late_tolerance: Duration::from_secs(1),
            idle_timeout: Some(IDLE_TIMEOUT),
            row_encoding: RowEncoding::CpuFriendly,
            state_limit: Limits::default().state_bytes,
        }
    }
}

impl IntervalJoinBuilder {
    /// The default is [`JoinKind::Inner`].
    pub fn kind(self, kind: JoinKind) -> Self {
        Self { kind, ..self }
    }

    /// Adds a pair of columns that must be equal. 7 equals 7.0, and is not "7".
    pub fn key(mut self, left: impl Into<String>, right: impl Into<String>) -> Self {
        self.keys.push([left.into(), right.into()]);
        self
    }

    /// The columns of event time. They hold epoch milliseconds, or ISO 8601 text (UTC if it has no offset).
    pub fn time_columns(self, left: impl Into<String>, right: impl Into<String>) -> Self {
        Self { time_columns: Some([left.into(), right.into()]), ..self }
    }

    /// Rows match if their times differ by `bound` at most, either way.
    pub fn within(self, bound: Duration) -> Self {
        let bound = bound.as_millis().try_into().unwrap_or(i64::MAX);
        self.between_millis(-bound, bound)
    }

    /// Rows match if the right time less the left is from `lower` to `upper`, both included.
    pub fn between_millis(self, lower: i64, upper: i64) -> Self {
        Self { bounds: Some((lower, upper)), ..self }
    }

    /// How far a side's watermark stays behind its highest time. The default is one second.
    pub fn late_tolerance(self, late_tolerance: Duration) -> Self {
        Self { late_tolerance, ..self }
    }

    /// How long a side may be silent before [`IntervalJoin::advance_clock`] moves it on. The
    /// default is one minute; `None` or zero waits for ever.
    pub fn idle_timeout(self, idle_timeout: Option<Duration>) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The default is [`RowEncoding::CpuFriendly`].
    pub fn row_encoding(self, row_encoding: RowEncoding) -> Self {
        Self { row_encoding, ..self }
    }

    /// The bytes of state at which [`IntervalJoin::push`] refuses rows, until a watermark or the
    /// clock frees some. The default is 512 MiB.
    pub fn state_limit(self, state_limit: usize) -> Self {
        Self { state_limit, ..self }
    }

    /// Makes an empty join.
    ///
    /// # Errors
    ///
    /// If the time columns or the bound are missing, a column's name is empty, or the bound is empty
    /// or reaches further than 100 years.
    pub fn build(&self) -> Result<IntervalJoin, Error> {
        let times = self.time_columns.as_ref().ok_or_else(|| Error::new("the join has no times; call time_columns"))?;
        let (lower, upper) =
            self.bounds.ok_or_else(|| Error::new("the join has no time bound; call within or between_millis"))?;
        let bounds = Bounds::new(lower.into(), upper.into()).map_err(Error::new)?;
        if self.keys.iter().flatten().chain(times).any(String::is_empty) {
            return Err(Error::new("the name of a key or time column is empty"));
        }
        let inlet = |side: usize| {
            let column = |name: &String| Expr::column_of(Part(side as u8), name);
            let reader = TimeReader::in_zone(&TimeZone::UTC).counting_millis();
            let written = times[side].clone();
            let time = TimeColumn { expr: column(&times[side]), reader, written, max_future: None, inherited: None };
            let keys = self.keys.iter().map(|names| column(&names[side])).collect();
            Inlet { time: Some(time), timing: Timing::Own, keys, filter: None }
        };
        let design = Design {
            kind: self.kind.in_sql(),
            bounds,
            inlets: [LEFT, RIGHT].map(inlet),
            residual: None,
            wait_policy: WaitPolicy {
                discounts_waits: false,
                follows_clock: false,
                ..WaitPolicy::new(self.late_tolerance, self.idle_timeout)
            },
            encoding: if self.row_encoding == RowEncoding::Compact { Encoding::Compact } else { Encoding::CpuFriendly },
            keeps_meta: false,
            stamp: Some(STAMP.into()),
        };
        // One row's pairs are bounded by the state, which `admit` bounds.
        let limits = Limits { state_bytes: usize::MAX, ..Limits::default() };
        Ok(IntervalJoin {
            config: self.clone(),
            operator: interval_join::IntervalJoin::new(design, Arc::new(Environment { limits, ..Default::default() })),
            clock: None,
            shapes: Default::default(),
            input: Batch::default(),
            output: Batch::default(),
        })
    }

    pub(super) fn admit(&self, row: &Map<String, Json>, state_bytes: usize) -> Result<(), Error> {
        let deepest = Limits::default().json_depth;
        if !row.values().all(|value| nests_within(value, deepest - 1)) {
            return Err(Error::new(format_args!("the row nests more than {deepest} levels deep")));
        }
        if state_bytes > self.state_limit {
            return Err(Error::new(format_args!(
                "the join's state has grown to {state_bytes} bytes, past its state_limit; \
                 advance a watermark or the clock, narrow the bound, or raise the limit"
            )));
        }
        Ok(())
    }

    /// What a checkpoint must have in common with the join that takes it, after the format's version.
    pub(super) fn identity(&self) -> String {
        serde_json::json!([1, self.kind.in_sql().keyword(), self.keys, self.time_columns, self.bounds]).to_string()
    }
}

fn nests_within(value: &Json, levels: usize) -> bool {
    match value {
        Json::Array(items) => levels > 0 && items.iter().all(|item| nests_within(item, levels - 1)),
        Json::Object(members) => levels > 0 && members.values().all(|member| nests_within(member, levels - 1)),
        _ => true,
    }
}
