//! Keeps rules right where several nodes divide a stream among them.
//!
//! Invariant: no rule puts rows together unless its node has all the rows that belong together. The
//! planner sees to that within one query; here it is followed through groups and memory topics.

use brooklet_core::data::{Assignment, Text};
use brooklet_plan::{Plan, RelationKind};
use brooklet_store::{Section, Store};
use foldhash::HashSet;

use super::catalog::Catalog;
use super::dependencies::{Address, Edges, Graph};
use super::error::{EngineError, Result};
use super::planner::connectors::SourcePlan;

const ASSIGNMENT_RECORD: &str = "partition";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitioning {
    /// Whether each node has only some of the rule's input.
    pub is_divided: bool,
    /// What it puts together, where it takes its streams to be whole.
    pub gathers: Option<Text>,
}

impl Partitioning {
    pub fn of(plan: &Plan, sources: &[SourcePlan]) -> Result<Self> {
        let mut is_divided = false;
        for (relation, source) in plan.inputs.iter().map(|input| &input.relation).zip(sources) {
            let name = &relation.name;
            let is_keyed = relation.options.partition_key.is_some();
            is_divided |= is_keyed || source.capabilities.is_load_shared;
            let problem = match &plan.gathers {
                _ if is_keyed && source.sampling.is_some() => {
                    let problem = "has a PARTITION_KEY, but `interval` keeps one row of all keys; remove either";
                    return Err(EngineError::invalid(format!("`{name}` {problem}")));
                }
                _ if !source.capabilities.is_load_shared => continue,
                _ if is_keyed => {
                    "a row would miss the node of its key; remove the group or the PARTITION_KEY".to_owned()
                }
                _ if relation.kind != RelationKind::Stream => "a table needs all its rows; remove the group".to_owned(),
                Some(what) => format!("{what} would have only some of the rows; give it a PARTITION_KEY instead"),
                None => continue,
            };
            return Err(EngineError::invalid(format!(
                "`{name}` sends each message to any one node of a group, so {problem}"
            )));
        }
        Ok(Self { is_divided, gathers: plan.gathers.as_deref().filter(|_| !is_divided).map(Text::from) })
    }
}

/// Refuses a rule that puts together what divided rules have made, or that is to feed one which does.
pub fn refuse_partial_input(graph: &Graph) -> Result<()> {
    let mut unvisited: Vec<_> = graph.divided_writers().map(|rule| (rule, rule)).collect();
    let mut seen: HashSet<_> = graph.divided_writers().collect();
    while let Some((rule, origin)) = unvisited.pop() {
        for next in graph.successors(rule, Edges::Possible).into_iter().filter(|next| seen.insert(*next)) {
            let Some((dependencies, what)) =
                graph.get(next).and_then(|it| Some((it, it.partitioning.gathers.as_ref()?)))
            else {
                unvisited.push((next, origin));
                continue;
            };
            let topics: Vec<_> = dependencies.reads.iter().map(|(_, filter): &Address| filter.as_str()).collect();
            return Err(EngineError::invalid(format!(
                "each node has only a part of what the rule `{origin}` reads, and so of `{}`, but {what} of the rule \
                 `{next}` takes that to be whole; give its stream a PARTITION_KEY, or send the rows to one node",
                topics.join("`, `")
            )));
        }
    }
    Ok(())
}

/// Blocking. State and positions are those of one share, and would be wrong for another.
pub fn claim_assignment(store: &Store, assignment: Assignment, catalog: &Catalog) -> Result<()> {
    let stored = store.get(Section::Settings, ASSIGNMENT_RECORD)?;
    let stored: Assignment = stored.and_then(|text| String::from_utf8(text).ok()?.parse().ok()).unwrap_or_default();
    if stored == assignment {
        return Ok(());
    }
    if catalog.relations().any(|it| it.declaration.relation.options.partition_key.is_some()) {
        return Err(EngineError::invalid(format!(
            "the data folder holds the state of the share {stored}, not {assignment}; start with `--partition {stored}`, \
             or with an empty data folder, whose state is rebuilt by replay"
        )));
    }
    let record = assignment.to_string().into_bytes();
    Ok(store.write([(Section::Settings, ASSIGNMENT_RECORD.to_owned(), Some(record))])?)
}
