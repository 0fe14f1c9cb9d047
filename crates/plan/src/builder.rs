//! Wires operators into a [`Pipeline`], and keeps what `EXPLAIN` says of each.
//!
//! Invariant: the stages form a tree whose root is the projection, and each is added after those
//! that feed it.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::{Environment, Expr};

use super::digest::Digest;
use super::pieces::{Holder, Piece, RowPart};
use super::pipeline::{Route, Stage};
use super::state_keys::{Counted, StateKey, StateKeys};
use super::{Pipeline, PlanOptions};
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
    /// One for each part of the operator's state.
    pub state: Vec<State>,
    /// The columns that it adds to its rows.
    pub adds: Vec<RowPart>,
    /// The lookup table that it joins.
    pub table: Option<Text>,
    /// What names it, if rows may have to wait in front of it for a lookup.
    pub lookup: Option<Digest>,
    /// What feeds its side 1.
    pub second_input: Option<Port>,
}

/// A piece of state that a step keeps.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub key: StateKey,
    pub rows: KeptRows,
}

/// What a piece asks of the rows in a saved one.
#[derive(Clone, Copy)]
pub(super) enum KeptRows {
    /// Nothing: it keeps no rows, or to lose them would be worse than that they lack a column which an edit has added.
    Any,
    /// They must have all that the query reads.
    Complete,
    /// The same, for rows that have the metadata of their envelopes only where the query reads that.
    Joinable { has_meta: bool },
}

impl State {
    pub fn without_rows(key: StateKey) -> Self {
        Self { key, rows: KeptRows::Any }
    }

    pub fn with_rows(key: StateKey) -> Self {
        Self { key, rows: KeptRows::Complete }
    }
}

impl Step {
    /// Without state or a table.
    pub fn new(kind: &'static str, explain: Explain, operator: impl Operator + 'static) -> Self {
        Self::boxed(kind, explain, Box::new(operator))
    }

    pub fn boxed(kind: &'static str, explain: Explain, operator: Box<dyn Operator>) -> Self {
        Self {
            kind,
            explain,
            operator,
            state: Vec::new(),
            adds: Vec::new(),
            table: None,
            lookup: None,
            second_input: None,
        }
    }

    pub fn keeping(self, state: impl IntoIterator<Item = State>) -> Self {
        Self { state: state.into_iter().collect(), ..self }
    }
}

/// The last step of a rule.
pub(super) struct FinalStep {
    pub project: Project,
    /// What `EXPLAIN` says of it, from the root down.
    pub explained: Vec<Explain>,
    /// The key of each part of its state that the query uses.
    pub state: Vec<(usize, StateKey)>,
}

struct Node {
    explain: Explain,
    from: Vec<Port>,
    /// `None` for an input.
    stage: Option<Stage>,
    /// What the rows that leave it carry. It is handed on to the one stage that they feed.
    carried: Vec<RowPart>,
    /// The nearest pieces up to here that tell how far time has come.
    timekeepers: Vec<usize>,
}

pub(super) struct Builder<'a> {
    options: &'a PlanOptions,
    environment: Arc<Environment>,
    keys: StateKeys,
    nodes: Vec<Node>,
    stages: usize,
    pieces: Vec<Piece>,
    /// Whether the window, if there is one, folds its rows into groups.
    pub window_has_groups: bool,
    /// What reads a row's `WATERMARK_KEY`, if each key has its own event time.
    pub time_key: Option<Expr>,
    pub warnings: Vec<Diagnostic>,
}

impl<'a> Builder<'a> {
    pub fn new(
        options: &'a PlanOptions,
        environment: Arc<Environment>,
        keys: StateKeys,
        warnings: Vec<Diagnostic>,
    ) -> Self {
        Self {
            options,
            environment,
            keys,
            nodes: Vec::new(),
            stages: 0,
            pieces: Vec::new(),
            window_has_groups: false,
            time_key: None,
            warnings,
        }
    }

    pub fn options(&self) -> &'a PlanOptions {
        self.options
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }

    pub fn keys(&self) -> &StateKeys {
        &self.keys
    }

    /// Inputs are numbered in the order in which they are added.
    pub fn add_input(&mut self, description: String, carried: Vec<RowPart>) -> Port {
        let explain = ("DataSource", description);
        self.add_node(Node { explain, from: Vec::new(), stage: None, carried, timekeepers: Vec::new() })
    }

    pub fn add_stateless(
        &mut self,
        kind: &'static str,
        explain: Explain,
        operator: impl Operator + 'static,
        from: &[Port],
    ) -> Port {
        self.add(Step::new(kind, explain, operator), from)
    }

    pub fn add_steps(&mut self, steps: impl IntoIterator<Item = Step>, from: Port) -> Port {
        steps.into_iter().fold(from, |port, step| self.add(step, &[port]))
    }

    /// Adds a filter whose line in `EXPLAIN` has no details.
    pub fn add_filter(&mut self, counted: Counted, condition: Expr, from: Port) -> Port {
        let step = self.filter(counted, ("Filter", String::new()), condition);
        self.add(step, &[from])
    }

    pub fn filter(&self, counted: Counted, explain: Explain, condition: Expr) -> Step {
        let kind = if matches!(counted, Counted::WindowFilter) { "windowFilter" } else { "filter" };
        let hits = condition.is_stateful().then(|| State::without_rows(self.keys.hits(counted)));
        Step::new(kind, explain, Filter::new(condition, Verdict::EachRow, self.environment.clone())).keeping(hits)
    }

    /// The step's side `n` is `from[n]`.
    pub fn add(&mut self, step: Step, from: &[Port]) -> Port {
        let Step { kind, explain, operator, state, adds, table, lookup, second_input } = step;
        let from: Vec<_> = from.iter().copied().chain(second_input).collect();
        let mut carried = Vec::new();
        let mut timekeepers = Vec::new();
        for port in &from {
            let node = &mut self.nodes[port.0];
            // A scan table's join keeps only the table's rows.
            if second_input.is_none_or(|second| second.0 == port.0) {
                carried.append(&mut node.carried);
            }
            timekeepers.extend(&node.timekeepers);
        }
        for (part, state) in state.iter().enumerate() {
            let after = if state.key.kind.follows_time() { timekeepers.clone() } else { Vec::new() };
            if state.key.kind.carries_time() {
                timekeepers = vec![self.pieces.len()];
            }
            self.pieces.push(piece(Holder::Stage { stage: self.stages, part }, *state, &carried, after));
        }
        carried.append(&mut self.nodes[from[0].0].carried);
        carried.extend(adds);
        let is_stateful = !state.is_empty();
        let stage = Stage { operator, kind, table, lookup, is_stateful, next: Route::END, meter: Meter::default() };
        self.stages += 1;
        self.add_node(Node { explain, from, stage: Some(stage), carried, timekeepers })
    }

    fn add_node(&mut self, node: Node) -> Port {
        self.nodes.push(node);
        Port(self.nodes.len() - 1)
    }

    /// Ends the rule, and also gives the text of `EXPLAIN`.
    pub fn finish(mut self, last: Port, ending: FinalStep, event_by_event: bool) -> (Pipeline, String) {
        for (part, key) in ending.state {
            self.pieces.push(piece(Holder::Project { part }, State::without_rows(key), &[], Vec::new()));
        }
        let lookups: Vec<_> = self.nodes.iter().filter_map(|node| node.stage.as_ref()?.lookup).collect();
        if !lookups.is_empty() {
            // To send a waiting row without a new column is better than to lose it.
            let state = State { key: self.keys.waiting(lookups), rows: KeptRows::Any };
            self.pieces.push(piece(Holder::Waiting, state, &[], Vec::new()));
        }
        let explain = self.explain(last, ending.explained);
        let mut routes = vec![Route::END; self.nodes.len()];
        for (stage, node) in self.nodes.iter().filter(|node| node.stage.is_some()).enumerate() {
            node.from.iter().enumerate().for_each(|(side, port)| routes[port.0] = Route { stage, side });
        }
        let mut inputs = Vec::new();
        let mut stages = Vec::new();
        for (node, next) in self.nodes.into_iter().zip(routes) {
            match node.stage {
                Some(stage) => stages.push(Stage { next, ..stage }),
                None => inputs.push(next),
            }
        }
        let state_limit = self.options.limits.state_bytes;
        (Pipeline::new(inputs, stages, ending.project, self.pieces, state_limit, event_by_event), explain)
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

/// `carried` is what the rows have that reach the piece's step.
fn piece(holder: Holder, State { key, rows }: State, carried: &[RowPart], after: Vec<usize>) -> Piece {
    let needs = match rows {
        KeptRows::Any => Vec::new(),
        KeptRows::Complete | KeptRows::Joinable { has_meta: false } => carried.to_vec(),
        KeptRows::Joinable { has_meta: true } => [carried, &[RowPart::envelope_meta()]].concat(),
    };
    Piece::new(holder, key, needs, after)
}
