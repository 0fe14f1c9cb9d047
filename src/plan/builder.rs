//! Wires operators into a [`Pipeline`], and keeps what `EXPLAIN` says of each.
//!
//! Invariant: the stages form a tree whose root is the projection, and each is added after those
//! that feed it.

use std::sync::Arc;

use super::lineage::{Determinants, Outline, Traits};
use super::pipeline::{Route, Stage};
use super::{Pipeline, PlanOptions};
use crate::data::Text;
use crate::expr::{Environment, Expr};
use crate::operator::Operator;
use crate::operator::filter::{Filter, Verdict};
use crate::operator::meter::Meter;
use crate::operator::project::Project;

/// eKuiper's name for a kind of plan node, and a description of this one.
pub(super) type Explain = (&'static str, String);

/// An input of the rule, or the output of a stage. Each feeds exactly one stage.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port(usize);

/// An operator that has yet to be given its place.
pub(super) struct Step {
    pub kind: &'static str,
    pub explain: Explain,
    pub operator: Box<dyn Operator>,
    pub is_stateful: bool,
    /// The lookup table that it reads.
    pub table: Option<Text>,
    /// What feeds its side 1.
    pub second_input: Option<Port>,
    pub traits: Option<Traits>,
}

impl Step {
    /// Without state or a table.
    pub fn new(kind: &'static str, explain: Explain, operator: impl Operator + 'static) -> Self {
        Self {
            kind,
            explain,
            operator: Box::new(operator),
            is_stateful: false,
            table: None,
            second_input: None,
            traits: None,
        }
    }
}

struct Node {
    explain: Explain,
    traits: Option<Traits>,
    from: Vec<Port>,
    /// `None` for an input.
    stage: Option<Stage>,
}

impl Node {
    fn outline(&self) -> Outline<'_> {
        let stage = self.stage.as_ref();
        Outline {
            kind: stage.map(|stage| stage.kind),
            info: &self.explain.1,
            traits: self.traits.as_ref(),
            is_stateful: stage.is_some_and(|stage| stage.is_stateful),
            reads_table: stage.is_some_and(|stage| stage.table.is_some() || stage.kind == "lookup"),
            from: self.from.iter().map(|port| port.0).collect(),
        }
    }
}

pub(super) struct Builder<'a> {
    options: &'a PlanOptions,
    environment: Arc<Environment>,
    nodes: Vec<Node>,
    pub warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    pub fn new(options: &'a PlanOptions, environment: Arc<Environment>, warnings: Vec<String>) -> Self {
        Self { options, environment, nodes: Vec::new(), warnings }
    }

    pub fn options(&self) -> &'a PlanOptions {
        self.options
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Inputs are numbered in the order in which they are added.
    pub fn add_input(&mut self, description: String) -> Port {
        self.add_node(Node { explain: ("DataSource", description), traits: None, from: Vec::new(), stage: None })
    }

    /// Adds an operator that has state. Its side `n` is `from[n]`.
    pub fn add(
        &mut self,
        kind: &'static str,
        explain: Explain,
        operator: impl Operator + 'static,
        from: &[Port],
    ) -> Port {
        self.add_step(Step { is_stateful: true, ..Step::new(kind, explain, operator) }, from)
    }

    pub fn add_stateless(
        &mut self,
        kind: &'static str,
        explain: Explain,
        operator: impl Operator + 'static,
        from: &[Port],
    ) -> Port {
        self.add_step(Step::new(kind, explain, operator), from)
    }

    /// Says what determines the state of the stage that `port` leaves.
    pub fn with_traits(&mut self, port: Port, traits: Traits) -> Port {
        self.nodes[port.0].traits = Some(traits);
        port
    }

    pub fn add_steps(&mut self, steps: impl IntoIterator<Item = Step>, from: Port) -> Port {
        steps.into_iter().fold(from, |port, step| self.add_step(step, &[port]))
    }

    pub fn add_filter(&mut self, kind: &'static str, condition: Expr, from: Port) -> Port {
        let step = self.filter(kind, ("Filter", String::new()), condition, Verdict::EachRow);
        self.add_step(step, &[from])
    }

    pub fn filter(&self, kind: &'static str, explain: Explain, condition: Expr, verdict: Verdict) -> Step {
        let is_stateful = condition.is_stateful();
        Step { is_stateful, ..Step::new(kind, explain, Filter::new(condition, verdict, self.environment.clone())) }
    }

    fn add_step(&mut self, step: Step, from: &[Port]) -> Port {
        let Step { kind, explain, operator, is_stateful, table, second_input, traits } = step;
        let stage = Stage { operator, kind, table, is_stateful, next: Route::END, meter: Meter::default() };
        self.add_node(Node {
            explain,
            traits,
            from: from.iter().copied().chain(second_input).collect(),
            stage: Some(stage),
        })
    }

    fn add_node(&mut self, node: Node) -> Port {
        self.nodes.push(node);
        Port(self.nodes.len() - 1)
    }

    /// Ends the rule with `project`, which `explained` describes from the root down. Also gives the
    /// text of `EXPLAIN`.
    pub fn finish(
        self,
        last: Port,
        project: Project,
        explained: Vec<Explain>,
        determinants: &Determinants<'_>,
        event_by_event: bool,
    ) -> (Pipeline, String) {
        let outlines: Vec<_> = self.nodes.iter().map(Node::outline).collect();
        let lineages = determinants.trace(&outlines, last.0, project.is_stateful());
        let explain = self.explain(last, explained);
        let mut routes = vec![Route::END; self.nodes.len()];
        for (stage, node) in self.nodes.iter().filter(|node| node.stage.is_some()).enumerate() {
            node.from.iter().enumerate().for_each(|(side, port)| routes[port.0] = Route { stage, side });
        }
        let (mut inputs, mut stages) = (Vec::new(), Vec::new());
        for (node, next) in self.nodes.into_iter().zip(routes) {
            match node.stage {
                Some(stage) => stages.push(Stage { next, ..stage }),
                None => inputs.push(next),
            }
        }
        (Pipeline::new(inputs, stages, project, lineages, self.options.limits.state_bytes, event_by_event), explain)
    }

    /// One line for each node, the root first, indented by its depth.
    fn explain(&self, last: Port, top: Vec<Explain>) -> String {
        let mut lines: Vec<_> = top.iter().enumerate().collect();
        let mut unvisited = vec![(top.len(), last)];
        while let Some((depth, port)) = unvisited.pop() {
            let node = &self.nodes[port.0];
            lines.push((depth, &node.explain));
            unvisited.extend(node.from.iter().rev().map(|&port| (depth + 1, port)));
        }
        let line = |(number, (depth, (name, info))): (usize, (usize, &Explain))| {
            let info = serde_json::Value::from(info.as_str());
            format!("{}{{\"op\":\"{name}Plan_{number}\",\"info\":{info}}}", "\t".repeat(depth))
        };
        lines.into_iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
    }
}
