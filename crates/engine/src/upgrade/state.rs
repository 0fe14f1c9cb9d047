//! Converts the state that a rule saved in format 1.
//!
//! Invariant: a record is converted when its rule next starts, since only then is the rule sure to have a plan. Until
//! a checkpoint or a stop replaces it, the record stays as it is.
//!
//! A record of format 1 starts with the rule's `isEventTime`, its SQL or graph, and the description of each input.

use brooklet_connector::SourceOffset;
use brooklet_core::data::{StateReader, StateWriter};
use brooklet_plan::{PlanOptions, plan_graph, plan_rule};
use brooklet_store::{Section, Store};

use super::definitions::rewrite_select;
use crate::error::Result;
use crate::planner::Planner;
use crate::records::{self, Write};
use crate::rule::{Prepared, RuleDefinition};
use crate::run::saved;

/// Gives the record in today's format. One that cannot be converted is dropped, as that of another query would be.
pub fn rule_state(
    planner: &Planner,
    definition: &RuleDefinition,
    prepared: &Prepared,
    record: Vec<u8>,
) -> Option<Vec<u8>> {
    if StateReader::new(&record)
        .get_bytes()
        .is_ok_and(|start| start.starts_with(b"true ") || start.starts_with(b"false "))
    {
        let converted = convert(planner, definition, prepared, &record);
        return converted.unwrap_or_else(|error| {
            tracing::warn!(rule = %definition.id, "it starts without the state that an earlier release saved: {error}");
            None
        });
    }
    Some(record)
}

/// The rule may have been edited since it saved the record, so this plans the record's own query.
fn convert(
    planner: &Planner,
    definition: &RuleDefinition,
    prepared: &Prepared,
    record: &[u8],
) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error>> {
    let mut from = StateReader::new(record);
    let (is_event_time, logic) = logic_of(from.get_str()?);
    let offsets: Vec<Option<SourceOffset>> = from.get()?;
    let snapshot = from.get_bytes()?;

    let options = PlanOptions { is_event_time, reads_format_1: true, ..prepared.options.plan.clone() };
    let mut plan = match &definition.body()?.graph {
        Some(graph) if graph.describe() == logic => plan_graph(graph, planner, &options)?,
        Some(_) => return Err("its graph has been changed since".into()),
        None => plan_rule(&rewrite_select(logic, planner, &options).text, planner, &options)?,
    };
    if !snapshot.is_empty() {
        plan.pipeline.restore_format_1(snapshot)?;
    }
    Ok(saved::record(plan.meaning, &offsets, &[], saved::snapshot(&plan.pipeline).as_deref()))
}

/// The rule's `isEventTime`, and its SQL or the description of its graph.
fn logic_of(heading: &str) -> (bool, &str) {
    let (is_event_time, rest) = heading.split_once(' ').unwrap_or_default();
    let first_input = rest.find(&format!("Fields\n{}\n", "-".repeat(80)));
    (is_event_time == "true", &rest[..first_input.unwrap_or(rest.len())])
}

/// Where `writes` rewrite a graph, adds a write that makes the rule's record name the new graph. A graph cannot be
/// planned from its description, so a record is converted only while it names the graph that its rule has.
pub fn follow_rewritten_graphs(store: &Store, writes: &mut Vec<Write>) -> Result<()> {
    let describe = |id: &str, stored: &[u8]| {
        let stored: serde_json::Value = records::decode(id, stored).ok()?;
        let definition = RuleDefinition::parse(stored["json"].as_str()?, Some(id)).ok()?;
        Some(definition.body().ok()?.graph?.describe())
    };
    let mut restamped = Vec::new();
    for (_, id, rewritten) in writes.iter().filter(|(section, ..)| *section == Section::Rules) {
        let old = store.get(Section::Rules, id)?.and_then(|stored| describe(id, &stored));
        let new = rewritten.as_ref().and_then(|stored| describe(id, stored));
        let Some(((old, new), record)) = old.zip(new).zip(store.get(Section::RuleState, id)?) else { continue };
        let mut from = StateReader::new(&record);
        let Ok(heading) = from.get_str() else { continue };
        let mut into = StateWriter::default();
        into.put_bytes(heading.replacen(&old, &new, 1).as_bytes());
        restamped.push((Section::RuleState, id.clone(), Some([into.as_bytes(), from.unread()].concat())));
    }
    writes.append(&mut restamped);
    Ok(())
}
