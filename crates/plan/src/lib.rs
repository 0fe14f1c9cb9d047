//! Turns statements into operators.
//!
//! Invariant: whatever can be refused is refused here, with its place in the text, and every name
//! is resolved here. Planning does no I/O: it knows the world only through [`Catalog`].

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod alert;
mod analytic;
mod builder;
mod calls;
mod change;
mod clauses;
mod compose;
mod datetimes;
mod describe;
mod dict_get;
mod dictionary;
mod digest;
mod emit;
mod error;
mod format_1;
#[cfg(test)]
mod function_examples;
mod graph;
mod grouped;
mod hidden;
mod history;
mod import;
mod interval;
mod joins;
mod keyed_state;
mod logical;
mod lower;
mod mutable;
#[allow(clippy::disallowed_methods, reason = "they run for every row")]
pub mod operator;
mod options;
mod part;
mod partition;
mod pieces;
mod pipeline;
mod process;
mod query;
mod relation;
mod scope;
mod select;
mod select_list;
mod settings;
mod shared;
mod source_traits;
mod state_keys;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod time_key;
mod timestamp;
mod timing;
mod topic_levels;
mod truth;
mod view;
mod waits;
mod whole_results;
mod window;

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_core::data::{Assignment, Text, Timestamp, Value};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_expr::{Environment, Scripts, SharedFunction};
use brooklet_sql::{self as sql, Parsed, Select, Statement};
use brooklet_table::Lookup;
use jiff::tz::TimeZone;

use crate::operator::interval_join::Encoding;
use crate::operator::process::Processors;

pub use self::change::{TableChange, plan_delete, plan_update, rows_of_insert, rows_of_insert_select};
pub use self::compose::{NeverProbed, PlannedQuery, check_view, starts_from_table};
pub use self::describe::{ColumnSchema, RelationDescription};
pub use self::dictionary::{DictionarySpec, LayoutSpec};
pub use self::digest::Digest;
pub use self::error::PlanError;
pub use self::graph::{Graph, plan_graph};
pub use self::history::{
    Bounds, EventTimes, HistoryPlan, Timing, bound_sources, over_whole_series, plan_history, reads_history,
    spanning_calls,
};
pub use self::import::RowFitter;
pub use self::keyed_state::KeyedState;
pub use self::options::{BufferFullPolicy, HistoryOption, RelationOptions};
pub use self::pipeline::{Pipeline, Playback, StageReport, StateLoss, Successor, Wait, split_by_action};
pub use self::query::{Query, plan_query};
pub use self::relation::{Relation, RelationKind};
pub use self::scope::Mention;
pub use self::timestamp::TimestampPath;
pub use self::topic_levels::TopicLevels;
pub use crate::operator::Kept;

pub trait Catalog {
    fn relation(&self, name: &str) -> Option<Arc<Relation>>;

    /// Every stream and table, for suggesting the nearest.
    fn names(&self) -> Vec<String>;

    /// Finds the rows of a lookup table by these columns. With none, a probe is answered once,
    /// with every row.
    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError>;

    /// As `lookup`, in the table as it is now. A catalog that cannot copy a table gives the table itself.
    fn snapshot(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.lookup(table, columns)
    }

    /// A function that is not built in, by its name in lower case.
    fn function(&self, name: &str) -> Option<SharedFunction> {
        self.scripts().function(name)
    }

    /// The functions that are written in JavaScript.
    fn scripts(&self) -> Scripts {
        Scripts::default()
    }

    /// What `SCHEMAID` and a sink's `schemaId` may name.
    fn schemas(&self) -> Schemas {
        Schemas::default()
    }

    /// Whether `table()` can read the past of a stream.
    fn has_history(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct PlanOptions {
    pub rule_id: Text,
    pub is_event_time: bool,
    /// What a number in a stream's `TIMESTAMP` column counts, whatever the stream says.
    pub timestamp_unit: Option<Duration>,
    /// The rows were recorded at another time, so the clock says nothing about them.
    pub is_recording: bool,
    /// Set for a query over history: when it was asked.
    pub asked_at: Option<Timestamp>,
    pub late_tolerance: Duration,
    /// Zero is for ever. `None` is that too, but for a join by time, which has a default.
    pub idle_timeout: Option<Duration>,
    pub join_encoding: Encoding,
    pub state_ttl: Option<Duration>,
    pub max_future: Duration,
    /// The longest silence of a group through which its values hold. Zero is for ever.
    pub max_gap: Duration,
    pub send_nil_field: bool,
    pub send_meta_to_sink: bool,
    pub zone: TimeZone,
    pub started: Timestamp,
    pub limits: Limits,
    pub processors: Processors,
    pub assignment: Assignment,
    pub keyed_state: KeyedState,
    /// The sources that are down-sampled, each with its period.
    pub sampled: Vec<(Text, Duration)>,
    /// Whether the pipeline is to take up state that was saved in format 1.
    pub reads_format_1: bool,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            rule_id: Text::default(),
            is_event_time: false,
            timestamp_unit: None,
            is_recording: false,
            asked_at: None,
            late_tolerance: Duration::from_secs(1),
            idle_timeout: None,
            join_encoding: Encoding::default(),
            state_ttl: None,
            max_future: Duration::from_secs(3600),
            max_gap: Duration::from_secs(24 * 3600),
            send_nil_field: false,
            send_meta_to_sink: false,
            zone: TimeZone::UTC,
            started: 0,
            limits: Limits::default(),
            processors: Processors::default(),
            assignment: Assignment::default(),
            keyed_state: KeyedState::default(),
            sampled: Vec::new(),
            reads_format_1: false,
        }
    }
}

impl PlanOptions {
    fn environment(&self) -> Arc<Environment> {
        Arc::new(Environment {
            rule_id: self.rule_id.clone(),
            rule_start: self.started,
            zone: self.zone.clone(),
            limits: self.limits,
            state_ttl: self.state_ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(Timestamp::MAX)),
        })
    }
}

pub struct Plan {
    /// The streams and scan tables. A position here is what [`Pipeline::push`] takes.
    pub inputs: Vec<Input>,
    pub lookups: Vec<Arc<Relation>>,
    /// The inputs that a graph declares itself, and that are not in the catalog.
    pub own_streams: Vec<Text>,
    pub warnings: Vec<Diagnostic>,
    pub explain: String,
    /// `None` where the data decides, as under a schemaless `*`.
    pub output_columns: Option<Vec<Text>>,
    pub mentions: Vec<Mention>,
    /// A row of the one input causes no output, error or change of state if this column is missing,
    /// null, or a different value of the same kind as this number, string or boolean.
    pub equality: Option<(Text, Value)>,
    /// The first part of the query that puts several rows together, in words.
    pub gathers: Option<String>,
    /// Equal for two versions of a rule that give the same results, however they are written.
    pub meaning: Digest,
    /// The queries that it is made of, the outermost first. A rule that reads no other query lists none.
    pub queries: Vec<PlannedQuery>,
    /// The views that it reads, also through others.
    pub views: Vec<Text>,
    pub pipeline: Pipeline,
}

pub struct Input {
    pub relation: Arc<Relation>,
    /// `None` for all.
    pub used_columns: Option<Vec<Text>>,
    /// Which rows a query over history needs. A rule takes all.
    pub bounds: Bounds,
}

/// Plans the SQL of a rule. An error shows its place in `text`.
pub fn plan_rule(text: &str, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Plan, PlanError> {
    let planned = match &sql::parse(text, &options.limits)?[..] {
        [Parsed { statement: Statement::Select(select), .. }] => plan_select(select, catalog, options),
        [] => Err(PlanError::new("the rule's SQL is empty; it needs one SELECT")),
        [wrong] | [_, wrong, ..] => Err(PlanError::at(&wrong.span, "a rule's SQL must be exactly one SELECT")),
    };
    planned.map_err(|error| error.located(text))
}

pub fn plan_select(select: &Select, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Plan, PlanError> {
    let mut plan = compose::lay_out(select, catalog, options, select::Purpose::Rule)?.into_plan();
    plan.meaning = state_keys::with_definitions(plan.meaning, &plan);
    Ok(plan)
}
