//! `SELECT process('name', key…)`: a rule whose output comes from a function of the embedding program.
//!
//! Invariant: the function's state is the rule's own joins, so it is fetched as for any other rule.
//! The rest of the planner sees `SELECT *` and one more step.

use brooklet_core::data::{Shape, did_you_mean};
use brooklet_sql::Name;

use super::builder::Step;
use super::logical::ProcessCall;
use super::lower::Lowering;
use super::{PlanError, PlanOptions};
use crate::operator::process::{Parts, Process};

pub fn lower(lowering: &mut Lowering<'_>, call: &ProcessCall<'_>, options: &PlanOptions) -> Result<Step, PlanError> {
    let Name { text: name, span } = &call.function;
    let processor = options.processors.make(name).ok_or_else(|| PlanError::at(span, unknown(name, options)))?;
    let key = lowering.lower_all(call.key.iter().map(|(_, expr)| expr))?;
    let scope = &lowering.scope;
    let message = scope.sources[scope.driver].part;
    let states = scope.sources.iter().filter(|source| source.part != message);
    let operator = Process {
        name: name.clone(),
        processor,
        key_shape: Shape::of(call.key.iter().map(|(column, _)| column.as_str())),
        key,
        parts: Parts { message, states: states.map(|source| (source.label.text.clone(), source.part)).collect() },
        environment: lowering.environment.clone(),
    };
    Ok(Step::new("process", ("Process", call.syntax.to_string()), operator))
}

fn unknown(name: &str, options: &PlanOptions) -> String {
    let names = options.processors.names();
    let known = match names.is_empty() {
        true => "none is registered, which only a Rust program that embeds an Engine can do".to_owned(),
        false => format!("the known ones are {}{}", names.join(", "), did_you_mean(name, names.iter().map(|it| &**it))),
    };
    format!("there is no process function `{name}`: {known}")
}
