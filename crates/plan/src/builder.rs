//! Wires operators into a [`Pipeline`], and keeps what `EXPLAIN` says of each.
//!
//! Invariant: the stages form a tree whose root is the projection, and each is added after those
//! that feed it.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::{Environment, Expr};

use super::digest::Digest;
use super::format_1::Layout;
use super::hidden::Hidden;
use super::logical::LogicalPlan;
use super::pieces::{Holder, Piece, RowPart};
use super::pipeline::{Projecting, Route, Stage, name_calls};
use super::state_keys::{Counted, StateKey, StateKeys};
use super::{Pipeline, PlanOptions};
use crate::operator::Operator;
use crate::operator::filter::{Filter, Verdict};
use crate::operator::meter::Meter;
use crate::operator::project::Project;
use crate::operator::watermark::Order;
use crate::operator::whole::Whole;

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
    /// The order in which its steps need the rows of an inner query that is in event time, if they go by time.
    pub asked_order: Option<Order>,
    /// The position of the query among those of its rule.
    pub query: usize,
    /// Whether its reader takes the rows as they reach its select list, which would only copy them.
    pub skips_select_list: bool,
    /// Whether the query is over history, and treats all its rows as one result.
    pub is_whole: bool,
    /// Whether an inner query must be given one event at a time.
    has_multiplying_query: bool,
    /// How many pieces there were once the last inner query had been taken in.
    inner_pieces: usize,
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
            asked_order: None,
            query: 0,
            skips_select_list: false,
            is_whole: false,
            has_multiplying_query: false,
            inner_pieces: 0,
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

    /// In a whole query, has a step that works on one result wait for all the rows. `top` is how many of a sort's count.
    pub fn over_all_rows(&self, step: Step, top: Option<usize>) -> Step {
        if !self.is_whole {
            return step;
        }
        Step { operator: Box::new(Whole::new(step.operator, top, self.options.limits.state_bytes)), ..step }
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
        let stage = Stage {
            operator,
            kind,
            table,
            lookup,
            is_stateful,
            query: self.query,
            next: Route::END,
            meter: Meter::default(),
        };
        self.stages += 1;
        self.add_node(Node { explain, from, stage: Some(stage), carried, timekeepers })
    }

    fn add_node(&mut self, node: Node) -> Port {
        self.nodes.push(node);
        Port(self.nodes.len() - 1)
    }

    /// Adds a select list in the middle of the rule.
    pub fn add_projection(&mut self, ending: FinalStep, from: Port) -> Port {
        let FinalStep { project, explained, state } = ending;
        for (part, key) in state {
            let holder = Holder::Stage { stage: self.stages, part };
            self.pieces.push(piece(holder, State::without_rows(key), &[], Vec::new()));
        }
        self.add_projecting(project, explained, from)
    }

    fn add_projecting(&mut self, project: Project, explained: Vec<Explain>, from: Port) -> Port {
        let details: Vec<_> = explained.into_iter().map(|(_, details)| details).collect();
        let is_stateful = project.is_stateful();
        let projecting = Projecting(project);
        let port = self.add_stateless(projecting.kind(), ("Project", details.join(", ")), projecting, &[from]);
        self.nodes[port.0].stage.iter_mut().for_each(|stage| stage.is_stateful = is_stateful);
        port
    }

    /// Takes in the steps of an inner query, and gives the port of its rows. Its inputs follow those so far.
    pub fn graft(&mut self, inner: Wiring) -> Port {
        let first_node = self.nodes.len();
        let first_stage = self.stages;
        let first_piece = self.pieces.len();
        for mut node in inner.nodes {
            node.from.iter_mut().for_each(|port| port.0 += first_node);
            node.timekeepers.iter_mut().for_each(|position| *position += first_piece);
            if let Some(stage) = &mut node.stage {
                // Two queries may make the same lookup, and the rows that wait for it belong to one of them.
                stage.lookup = stage.lookup.map(|it| Digest::of("in a query").with(&it).with(&stage.query).finish());
                self.stages += 1;
            }
            self.nodes.push(node);
        }
        for mut piece in inner.pieces {
            piece.holder = match piece.holder {
                Holder::Stage { stage, part } => Holder::Stage { stage: first_stage + stage, part },
                Holder::Project { part } => Holder::Stage { stage: self.stages, part },
                // It is always the last piece, and the rule has one for all of its queries.
                Holder::Waiting => continue,
            };
            piece.after.iter_mut().for_each(|position| *position += first_piece);
            self.pieces.push(piece);
        }
        self.inner_pieces = self.pieces.len();
        self.has_multiplying_query |= inner.event_by_event;
        if inner.skips_select_list {
            return Port(first_node + inner.last.0);
        }
        let own = std::mem::replace(&mut self.query, inner.query);
        let port = self.add_projecting(inner.project, inner.explained, Port(first_node + inner.last.0));
        self.query = own;
        port
    }

    /// Says what the rows have that leave `port`.
    pub fn set_carried(&mut self, port: Port, carried: Vec<RowPart>) {
        self.nodes[port.0].carried = carried;
    }

    /// Ends the query.
    pub fn finish(mut self, last: Port, ending: FinalStep, event_by_event: bool) -> Wiring {
        for (part, key) in ending.state {
            self.pieces.push(piece(Holder::Project { part }, State::without_rows(key), &[], Vec::new()));
        }
        let lookups: Vec<_> = self.nodes.iter().filter_map(|node| node.stage.as_ref()?.lookup).collect();
        if !lookups.is_empty() {
            // To send a waiting row without a new column is better than to lose it.
            let state = State { key: self.keys.waiting(lookups), rows: KeptRows::Any };
            self.pieces.push(piece(Holder::Waiting, state, &[], Vec::new()));
        }
        Wiring {
            nodes: self.nodes,
            pieces: self.pieces,
            inner_pieces: self.inner_pieces,
            last,
            project: ending.project,
            explained: ending.explained,
            query: self.query,
            skips_select_list: self.skips_select_list,
            format_1: None,
            state_limit: self.options.limits.state_bytes,
            event_by_event: event_by_event || self.has_multiplying_query,
        }
    }
}

/// All the steps of a query, before they are made a pipeline or grafted onto those of its reader.
pub(super) struct Wiring {
    nodes: Vec<Node>,
    pieces: Vec<Piece>,
    inner_pieces: usize,
    /// What feeds `project`.
    last: Port,
    project: Project,
    explained: Vec<Explain>,
    query: usize,
    skips_select_list: bool,
    format_1: Option<Layout>,
    state_limit: usize,
    event_by_event: bool,
}

impl Wiring {
    /// Names the calls of this query, and leaves those of the queries within it as they are named.
    pub fn name_calls(&mut self, plan: &LogicalPlan<'_>, hidden: &Hidden) {
        name_calls(&mut self.pieces[self.inner_pieces..], plan, hidden);
    }

    pub fn expect_format_1(&mut self, lay_out: impl FnOnce(&[Piece], &Project) -> Layout) {
        self.format_1 = Some(lay_out(&self.pieces, &self.project));
    }

    /// Also gives the text of `EXPLAIN`.
    pub fn into_pipeline(self) -> (Pipeline, String) {
        let explain = self.explain();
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
        let mut pipeline =
            Pipeline::new(inputs, stages, self.project, self.pieces, self.state_limit, self.event_by_event);
        pipeline.expect_format_1(self.format_1);
        (pipeline, explain)
    }

    /// One line for each node, the root first, indented by its depth.
    fn explain(&self) -> String {
        let mut lines: Vec<_> = self.explained.iter().enumerate().collect();
        let mut unvisited = vec![(self.explained.len(), self.last)];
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
