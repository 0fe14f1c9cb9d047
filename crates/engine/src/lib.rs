//! Brooklet's engine: the catalog of streams, tables and rules, and the tasks that run them.
//!
//! | component | owns |
//! |---|---|
//! | [`Catalog`] | The definitions, and what depends on what. It is an immutable value |
//! | [`Planner`] | Nothing that changes. It turns definitions into checked plans, sources and sinks |
//! | [`Tables`], [`Queues`] | Their stored rows and their tasks |
//! | [`set_aside::SetAside`] | What rules have given up, and which backlog belongs to which action |
//! | [`history::History`] | The recorded input and results of rules |
//! | `OpenSources` | The open sources, their sharing and their offsets |
//! | `Supervisor` | Runs, timers and each rule's status |
//! | `Checkpointer` | What checkpoints cover, the pending writes, and the hooks after a commit |
//! | [`Controller`] | The above, behind one lock |
//!
//! [`Engine`] is the handle on them all that REST, the command line and rule files use.
//!
//! Invariant: changes are serial transactions, and each runs to its end even if its caller goes away. Reads and
//! rows never wait for a transaction. When a change returns, it is on disk and has taken effect on the bus.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod backtest;
pub mod bus;
mod catalog;
mod checkpoint;
mod conf_keys;
mod controller;
mod dependencies;
mod draft;
mod error;
mod handle;
mod health;
pub mod history;
mod partitioning;
pub mod past;
mod planner;
mod queues;
mod records;
mod refusal;
mod rule;
mod run;
pub mod sandbox;
mod schemas;
mod scripts;
pub mod set_aside;
mod statements;
mod supervisor;
mod tables;
#[cfg(test)]
mod tests;
pub mod unsupported;
mod upgrade;
pub mod variables;

use std::path::PathBuf;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::Assignment;
use brooklet_core::settings::Limits;
use brooklet_core::tasks;
use brooklet_expr::Interpreter;
use brooklet_plan::operator::process::Processors;
pub use catalog::{Catalog, Declaration, Declared, Origin};
pub use conf_keys::{ConfKind, Presets, SetChanges, checked_path, without_connector};
pub use controller::{Controller, IfInUse, TagChange};
pub use dependencies::{Dependencies, Space};
pub use draft::{Changes, Draft, OnConflict};
pub use error::{EngineError, Result};
pub use handle::{Engine, PutRelation};
pub use health::{Health, HealthState, RatePoint, Throughput, Trouble, TroubleKind};
use jiff::tz::TimeZone;
pub use planner::connectors::{SinkKind, SinkPlan, SourceKind, stream_definition};
pub use planner::{INIT_FILE, KeyedStateStore, Planner, SCHEMA_FOLDER, located, tables_of};
pub use queues::{QueueMetrics, Queues};
pub use records::Write;
pub use refusal::{ResourceRefusal, RuleRefusal};
pub use rule::{
    Endpoint, FailedRow, MetricsSource, Phase, Prepared, Rule, RuleDefinition, RuleStatusState, check_id, check_name,
    hide_in_rule, prepare, prepare_new,
};
pub use run::{Counts, MetricsSnapshot, Node, Role, RuleMetrics, Topology, topology};
pub use schemas::{PROTOBUF, check_schema_name, unknown_schema};
pub use scripts::unknown_script;
pub use statements::Outcome;
pub use supervisor::{LiveRun, Stage};
pub use tables::Tables;
use tokio_util::sync::CancellationToken;

/// How long a change waits for a broker to confirm its subscriptions before it is answered anyway.
pub const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What an engine is opened with, and keeps for its life.
#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    pub zone: TimeZone,
    pub clock: Clock,
    /// Where relative file paths start.
    pub data: PathBuf,
    /// The other folders that file connectors may use.
    pub file_roots: Vec<PathBuf>,
    pub processors: Processors,
    /// What runs JavaScript. Without one, scripts are refused.
    pub interpreter: Option<&'static dyn Interpreter>,
    /// This node's part of each stream that has a `PARTITION_KEY`.
    pub assignment: Assignment,
    pub history: history::HistorySettings,
}

async fn subscribed(subscribing: Vec<CancellationToken>) {
    for subscription in subscribing {
        subscription.cancelled().await;
    }
}

/// Runs work that waits for the disk, or takes long, where it holds up no rule.
pub async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    E: Into<EngineError> + Send + 'static,
{
    tasks::spawn_blocking(work).await.map_err(internal_error)?.map_err(Into::into)
}

fn internal_error(panic: tokio::task::JoinError) -> EngineError {
    EngineError::Panic(panic.to_string())
}
