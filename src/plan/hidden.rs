//! The values that one step of a rule computes for later ones, in hidden columns.
//!
//! Invariant: a value is declared after those that it reads, and is computed exactly once.

use std::sync::Arc;

use compact_str::format_compact;
use foldhash::HashSet;

use super::builder::Step;
use super::grouped::{AggregateCall, WindowValue};
use crate::data::{Column, Part, Text};
use crate::expr::{Environment, Expr};
use crate::operator::compute::{Computation, Compute};
use crate::operator::order::SortKey;

/// How far a row must have come for an expression to be evaluated on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Event,
    /// It reads a joined stream.
    Streams,
    /// It reads a table.
    Joined,
    /// It reads an aggregate, or the bounds of its window.
    Grouped,
    /// It reads `row_number()`.
    Numbered,
}

pub struct RowNumber {
    pub column: Text,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub written: String,
}

pub struct Pending {
    pub name: Text,
    pub computation: Computation,
    pub phase: Phase,
    /// The hidden columns that it reads.
    pub reads: Vec<Text>,
    pub written: String,
}

#[derive(Default)]
pub struct Hidden {
    pub pending: Vec<Pending>,
    pub aggregates: Vec<AggregateCall>,
    pub window_values: Vec<(WindowValue, Column)>,
    pub row_numbers: Vec<RowNumber>,
    named: usize,
}

pub fn hidden_reads<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Text> {
    let columns = exprs.into_iter().flat_map(|expr| expr.reads().columns);
    columns.filter(|(part, _)| *part == Some(Part::HIDDEN)).map(|(_, name)| name).collect()
}

impl Hidden {
    pub fn new_name(&mut self, stem: &str) -> Text {
        self.named += 1;
        format_compact!("{stem} {}", self.named)
    }

    /// The step that computes what is due by `phase`: every analytic function, since each must see
    /// every row, and the aliases that they or `readers` read. Other aliases wait, as the row may
    /// yet be dropped.
    pub fn step<'a>(
        &mut self,
        phase: Phase,
        readers: impl IntoIterator<Item = &'a Expr>,
        environment: &Arc<Environment>,
    ) -> Option<Step> {
        if self.pending.is_empty() {
            return None;
        }
        let mut needed: HashSet<Text> = hidden_reads(readers).into_iter().collect();
        for pending in self.pending.iter().rev().filter(|pending| pending.phase <= phase) {
            if matches!(pending.computation, Computation::Analytic(_)) || needed.contains(&pending.name) {
                needed.extend(pending.reads.iter().chain([&pending.name]).cloned());
            }
        }
        let due = self.pending.extract_if(.., |pending| pending.phase <= phase && needed.contains(&pending.name));
        let (written, named): (Vec<_>, Vec<_>) = due.map(|it| (it.written, (it.name, it.computation))).unzip();
        if named.is_empty() {
            return None;
        }
        let compute = Compute::new(named, environment.clone());
        let explain = ("AnalyticFuncs", format!("Funcs:[ {} ]", written.join(", ")));
        Some(Step { is_stateful: compute.is_stateful(), ..Step::new("analytic", explain, compute) })
    }
}
