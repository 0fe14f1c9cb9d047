//! The values that one step of a rule computes for later ones, in hidden columns.
//!
//! Invariant: a value is declared after those that it reads, and is computed exactly once. Its column is named by its
//! meaning, so rows that were saved with it still fit after an edit or an upgrade.

use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Column, Part, Text, Value};
use brooklet_expr::{Analytic, BinaryOp, Environment, Expr};
use compact_str::format_compact;
use foldhash::HashSet;
use indexmap::IndexMap;

use super::builder::{State, Step};
use super::digest::Digest;
use super::grouped::AggregateCall;
use super::logical::{Phase, WindowValue};
use super::pieces::RowPart;
use super::state_keys::StateKeys;
use crate::operator::compute::{Computation, Compute};
use crate::operator::order::SortKey;
use crate::operator::table_join::UNMATCHED;
use crate::operator::window_join::ORIGIN;

pub struct RowNumber {
    pub column: Text,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub written: String,
}

/// A hidden column that holds an alias, an analytic function's result, a lookup's answer or an element.
pub struct HiddenColumn {
    pub name: Text,
    /// The meaning of the expression. Several views of one expression have a column each.
    pub meaning: Digest,
    pub meaning_in_view: Digest,
    /// The earliest phase in which it can be computed.
    pub phase: Phase,
    /// Where streams are joined in a window and it reads only one of them: that stream.
    pub stream: Option<usize>,
    /// Whether it is an element of `unnest`, or is computed from one.
    pub follows_unnest: bool,
}

/// What fills a hidden column. `inputs` are the expressions that it evaluates.
pub enum Work {
    Alias(Expr),
    Analytic {
        call: Box<Analytic>,
        inputs: Vec<Expr>,
    },
    /// A lookup or an `unnest`, which takes a step of its own.
    Step {
        step: Step,
        inputs: Vec<Expr>,
    },
}

/// A hidden column that no step fills yet.
pub struct Pending {
    pub name: Text,
    work: Work,
    /// The hidden columns that it reads.
    reads: Vec<Text>,
    pub written: String,
}

/// The rows that an analytic function must not see.
#[derive(Clone, Copy, PartialEq)]
enum Skipped {
    None,
    /// Those that a window's other streams brought. It holds the side of the function's own stream.
    OtherSides(usize),
    /// Those that an inner join passed on without a match, only so that a window can count them.
    Unmatched,
}

#[derive(Default)]
pub struct Hidden {
    pub columns: IndexMap<Text, HiddenColumn>,
    pub pending: Vec<Pending>,
    pub aggregates: Vec<AggregateCall>,
    pub window_values: Vec<(WindowValue, Column)>,
    pub row_numbers: Vec<RowNumber>,
    pub keys: StateKeys,
    /// The streams that are joined in a window, in the order of their sides.
    pub sides: Vec<usize>,
    /// Whether joins pass their misses on, marked.
    pub has_marked_rows: bool,
}

pub fn hidden_name(stem: &str, meaning: Digest) -> Text {
    format_compact!("{stem} {meaning}")
}

/// The hidden column in which a window gives one of its values.
pub fn window_column(value: WindowValue) -> &'static str {
    match value {
        WindowValue::Start => "window_start",
        WindowValue::End => "window_end",
        WindowValue::Trigger => "window_trigger",
    }
}

pub fn hidden_reads<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Text> {
    let columns = exprs.into_iter().flat_map(|expr| expr.reads().columns);
    columns.filter(|(part, _)| *part == Some(Part::HIDDEN)).map(|(_, name)| name).collect()
}

impl Pending {
    pub fn is_analytic(&self) -> bool {
        matches!(self.work, Work::Analytic { .. })
    }
}

impl Hidden {
    pub fn has(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Adds a column, unless one of that meaning is known already, and gives its name.
    pub fn declare(&mut self, mut column: HiddenColumn, work: Work, written: String) -> Text {
        let name = column.name.clone();
        if self.has(&name) {
            return name;
        }
        let inputs = match &work {
            Work::Alias(expr) => std::slice::from_ref(expr),
            Work::Analytic { inputs, .. } | Work::Step { inputs, .. } => inputs,
        };
        column.phase = column.phase.max(self.latest_phase_in(inputs).unwrap_or_default());
        column.stream = column.stream.filter(|_| column.phase == Phase::Event);
        self.pending.push(Pending { name: name.clone(), reads: hidden_reads(inputs), work, written });
        self.columns.insert(name.clone(), column);
        name
    }

    /// The latest phase of the declared columns that `exprs` read, if they read any.
    pub fn latest_phase_in<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Option<Phase> {
        hidden_reads(exprs).iter().filter_map(|name| Some(self.columns.get(name)?.phase)).max()
    }

    /// Has the window put `value` on its rows, and gives what reads it.
    pub fn window_value(&mut self, value: WindowValue) -> Expr {
        if self.window_values.iter().all(|(known, _)| *known != value) {
            self.window_values.push((value, Column { name: window_column(value).into(), part: Part::HIDDEN }));
        }
        Expr::hidden(window_column(value))
    }

    /// The steps that compute what is due by `phase`: every analytic function, since each must see every row, and the
    /// other values that they or `readers` read. The rest wait, as the row may yet be dropped.
    pub fn step<'a>(
        &mut self,
        phase: Phase,
        readers: impl IntoIterator<Item = &'a Expr>,
        environment: &Arc<Environment>,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut run: Vec<Pending> = Vec::new();
        for pending in self.take_due(phase, readers) {
            let joins_run = |last: &Pending| self.skipped_by(last) == self.skipped_by(&pending);
            if matches!(pending.work, Work::Step { .. }) || !run.last().is_none_or(joins_run) {
                steps.extend(self.compute_step(std::mem::take(&mut run), environment));
            }
            match pending.work {
                Work::Step { step, .. } => steps.push(Step { adds: vec![RowPart::hidden(&pending.name)], ..step }),
                _ => run.push(pending),
            }
        }
        steps.extend(self.compute_step(run, environment));
        steps
    }

    fn take_due<'a>(&mut self, phase: Phase, readers: impl IntoIterator<Item = &'a Expr>) -> Vec<Pending> {
        if self.pending.is_empty() {
            return Vec::new();
        }
        let is_possible = |pending: &Pending| self.columns[&pending.name].phase <= phase;
        let mut needed: HashSet<Text> = hidden_reads(readers).into_iter().collect();
        for pending in self.pending.iter().rev().filter(|pending| is_possible(pending)) {
            if pending.is_analytic() || needed.contains(&pending.name) {
                needed.extend(pending.reads.iter().chain([&pending.name]).cloned());
            }
        }
        let mut due: Vec<_> = self.pending.extract_if(.., |it| is_possible(it) && needed.contains(&it.name)).collect();
        // What does not read the elements sees each event once.
        due.compact_sort_by_key(|pending| self.columns[&pending.name].follows_unnest);
        due
    }

    fn skipped_by(&self, pending: &Pending) -> Skipped {
        let column = &self.columns[&pending.name];
        match column.stream.and_then(|stream| self.sides.iter().position(|&side| side == stream)) {
            _ if !pending.is_analytic() => Skipped::None,
            Some(side) => Skipped::OtherSides(side),
            None if self.has_marked_rows && column.phase == Phase::Joined => Skipped::Unmatched,
            None => Skipped::None,
        }
    }

    /// One step for a run of aliases and calls that all see the same rows.
    fn compute_step(&self, run: Vec<Pending>, environment: &Arc<Environment>) -> Option<Step> {
        let gate = match self.skipped_by(run.first()?) {
            Skipped::None => None,
            Skipped::OtherSides(side) => {
                Some(Expr::binary(BinaryOp::Equal, Expr::hidden(ORIGIN), Expr::literal(Value::Int(side as i64))))
            }
            Skipped::Unmatched => Some(Expr::hidden(UNMATCHED).null_test(false)),
        };
        let written: Vec<_> = run.iter().map(|pending| pending.written.as_str()).collect();
        let explain = ("AnalyticFuncs", format!("Funcs:[ {} ]", written.join(", ")));
        let adds = run.iter().map(|pending| RowPart::hidden(&pending.name)).collect();
        let mut state = Vec::new();
        let mut computations = Vec::new();
        for Pending { name, work, .. } in run {
            let computation = match work {
                Work::Alias(expr) => Computation::Alias(expr),
                Work::Analytic { call, .. } => {
                    state.push(State::without_rows(self.keys.call(&self.columns[&name])));
                    Computation::Analytic(call)
                }
                Work::Step { .. } => continue,
            };
            computations.push((name, computation));
        }
        let compute = Compute::new(computations, gate, environment.clone());
        Some(Step { state, adds, ..Step::new("analytic", explain, compute) })
    }
}
