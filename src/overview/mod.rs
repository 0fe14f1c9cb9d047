//! What the web console is told: the gateway at a glance, what feeds what, and all that its editor needs.
//!
//! Invariant: this reads only definitions, counters and the first rows of tables, so looking never slows a rule.

mod check;
mod flow;
mod gateway;
mod relations;
mod tables;
mod throughput;
mod vocabulary;

pub use check::{RuleCheck, check_rule};
pub use flow::{Flow, flow};
pub use gateway::{GatewaySummary, gateway};
pub use relations::{RelationSummary, relations};
pub use tables::{TableSummary, table_summaries};
pub use throughput::{RuleThroughput, throughput};
pub use vocabulary::{ConnectorForm, FunctionEntry, RuleFields, connectors, functions, rule_fields};
