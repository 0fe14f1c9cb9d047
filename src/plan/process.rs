//! `SELECT process('name', key…)`: a rule whose output comes from a function of the embedding program.
//!
//! Invariant: the function's state is the rule's own joins, so it is fetched as for any other rule.
//! The rest of the planner sees `SELECT *` and one more step.

use indexmap::IndexMap;

use super::builder::Step;
use super::lower::{Lowering, Place};
use super::{PlanError, PlanOptions};
use crate::data::{Shape, Text, Value, did_you_mean};
use crate::operator::process::{Parts, Process};
use crate::sql::{self, Call, ExprKind, Select, SelectItem};

const USAGE: &str = "write SELECT process('name', key_column, …) FROM …";

/// If the rule calls a function: the select list that stands in for the call, and the call's step.
pub fn lower(
    lowering: &mut Lowering,
    select: &Select,
    options: &PlanOptions,
) -> Result<Option<([SelectItem; 1], Step)>, PlanError> {
    let Some((item, call)) = select.items.iter().find_map(as_process) else { return Ok(None) };
    let refuse = |problem: &str| PlanError::at(&item.expr.span, format!("process() {problem}"));
    if select.items.len() > 1 || item.alias.is_some() || item.invisible || call.over.is_some() {
        return Err(refuse(&format!("emits whole rows, so it must stand alone; {USAGE}")));
    }
    if select.window.is_some() || !select.group_by.is_empty() || select.having.is_some() {
        return Err(refuse("takes one message at a time; group the rows in an earlier or a later rule"));
    }
    let Some(Value::Str(name)) = call.arguments.first().and_then(sql::Expr::as_literal) else {
        return Err(refuse(&format!("needs a function's name in quotes; {USAGE}")));
    };
    let processor = options.processors.make(name);
    let processor = processor.ok_or_else(|| PlanError::at(&call.arguments[0].span, unknown(name, options)))?;

    let mut key = IndexMap::new();
    for argument in &call.arguments[1..] {
        let column = match &argument.kind {
            ExprKind::Name(column) | ExprKind::Member { name: column, .. } if !key.contains_key(column) => column,
            _ => return Err(PlanError::at(&argument.span, "a key is made of columns, each with a name of its own")),
        };
        key.insert(column.clone(), lowering.lower_in(Place::per_row("a key"), argument)?.0);
    }
    let scope = &lowering.scope;
    let message = scope.sources[scope.driver].part;
    let states = scope.sources.iter().filter(|source| source.part != message);
    let operator = Process {
        name: name.clone(),
        processor,
        key_shape: Shape::of(key.keys().map(Text::as_str)),
        key: key.into_values().collect(),
        parts: Parts { message, states: states.map(|source| (source.label.text.clone(), source.part)).collect() },
        environment: lowering.environment.clone(),
    };
    let mut everything = item.clone();
    everything.expr.kind = ExprKind::Wildcard(Box::default());
    Ok(Some(([everything], Step::new("process", ("Process", item.expr.to_string()), operator))))
}

fn as_process(item: &SelectItem) -> Option<(&SelectItem, &Call)> {
    match &item.expr.kind {
        ExprKind::Call(call) if call.function == "process" => Some((item, call)),
        _ => None,
    }
}

fn unknown(name: &str, options: &PlanOptions) -> String {
    let names = options.processors.names();
    let known = match names.is_empty() {
        true => "none is registered, which only a Rust program that embeds an Engine can do".to_owned(),
        false => format!("the known ones are {}{}", names.join(", "), did_you_mean(name, names.iter().map(|it| &**it))),
    };
    format!("there is no process function `{name}`: {known}")
}
