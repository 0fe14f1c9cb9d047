//! The names of a rule's nodes, and the edges between them.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_plan::{Plan, Successor};
use schemars::JsonSchema;
use serde::Serialize;

use super::metrics_snapshot::Role;
use crate::planner::connectors::SinkPlan;

/// The graph of a rule's nodes.
#[derive(Serialize, JsonSchema)]
pub struct Topology {
    /// The successors of each node that has any.
    edges: BTreeMap<String, Vec<String>>,
    sources: Vec<String>,
}

/// The source counts as the first step.
pub(super) fn stage_name(index: usize, kind: &str, table: Option<&str>) -> String {
    table.map_or_else(|| format!("{}_{kind}", index + 2), str::to_owned)
}

pub(super) fn sink_name(index: usize, sink_type: &str) -> String {
    format!("{sink_type}_{index}")
}

/// The nodes that a run of `plan` reports, and the edges between them.
pub fn topology(plan: &Plan, sinks: &[SinkPlan]) -> Topology {
    let sources: Vec<_> = plan.inputs.iter().map(|input| Role::Source.full_name(&input.relation.name)).collect();
    let stages = plan
        .pipeline
        .stages()
        .enumerate()
        .map(|(index, stage)| vec![Role::Operator.full_name(&stage_name(index, stage.kind, stage.table))]);
    let sinks = sinks
        .iter()
        .enumerate()
        .map(|(index, sink)| Role::Sink.full_name(&sink_name(index, &sink.sink_type)))
        .collect();
    let layers: Vec<Vec<String>> = [sources.clone()].into_iter().chain(stages).chain([sinks]).collect();
    if plan.pipeline.is_branched() {
        let stages = &layers[1..layers.len() - 1];
        let sinks = &layers[layers.len() - 1];
        let name = |next| match next {
            Successor::Stage(stage) => stages[stage][0].clone(),
            Successor::Action(action) => sinks[action].clone(),
        };
        let onward = plan.pipeline.successors().map(|all| all.into_iter().map(name).collect());
        return Topology { edges: layers.concat().into_iter().zip(onward).collect_map(), sources };
    }
    let edges = layers.windows(2).flat_map(|pair| pair[0].iter().map(|node| (node.clone(), pair[1].clone())));
    Topology { edges: edges.collect_map(), sources }
}
