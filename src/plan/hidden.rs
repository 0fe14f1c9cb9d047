//! The values that one step of a rule computes for later ones, in hidden columns.
//!
//! Invariant: a value is declared after those that it reads, and is computed exactly once.

use std::sync::Arc;

use compact_str::format_compact;
use foldhash::HashSet;

use super::builder::Step;
use super::dict_get::LookupCall;
use super::grouped::{AggregateCall, WindowValue};
use super::lineage::Traits;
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

pub enum Work {
    Compute(Computation),
    /// A call such as `dict_get`, by its place among the lookups. It takes a step of its own.
    Lookup(usize),
}

pub struct Pending {
    pub name: Text,
    pub work: Work,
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
    /// As they were written, and then as the steps that they became.
    pub lookup_calls: Vec<LookupCall>,
    pub lookup_steps: Vec<Option<Step>>,
    named: usize,
}

pub fn hidden_reads<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Text> {
    let columns = exprs.into_iter().flat_map(|expr| expr.reads().columns);
    columns.filter(|(part, _)| *part == Some(Part::HIDDEN)).map(|(_, name)| name).collect()
}

impl Pending {
    pub fn is_analytic(&self) -> bool {
        matches!(self.work, Work::Compute(Computation::Analytic(_)))
    }
}

impl Hidden {
    pub fn new_name(&mut self, stem: &str) -> Text {
        self.named += 1;
        format_compact!("{stem} {}", self.named)
    }

    /// The steps that compute what is due by `phase`: every analytic function, since each must see
    /// every row, and the aliases and lookups that they or `readers` read. Others wait, as the row
    /// may yet be dropped.
    pub fn step<'a>(
        &mut self,
        phase: Phase,
        readers: impl IntoIterator<Item = &'a Expr>,
        environment: &Arc<Environment>,
    ) -> Vec<Step> {
        if self.pending.is_empty() {
            return Vec::new();
        }
        let mut needed: HashSet<Text> = hidden_reads(readers).into_iter().collect();
        for pending in self.pending.iter().rev().filter(|pending| pending.phase <= phase) {
            if pending.is_analytic() || needed.contains(&pending.name) {
                needed.extend(pending.reads.iter().chain([&pending.name]).cloned());
            }
        }
        let due = self.pending.extract_if(.., |pending| pending.phase <= phase && needed.contains(&pending.name));
        let (mut steps, mut computations) = (Vec::new(), Vec::new());
        for Pending { name, work, written, .. } in due {
            match work {
                Work::Compute(computation) => computations.push((written, (name, computation))),
                Work::Lookup(position) => {
                    steps.extend(compute_step(std::mem::take(&mut computations), environment));
                    steps.extend(self.lookup_steps[position].take());
                }
            }
        }
        steps.extend(compute_step(computations, environment));
        steps
    }
}

fn compute_step(computations: Vec<(String, (Text, Computation))>, environment: &Arc<Environment>) -> Option<Step> {
    let (written, named): (Vec<_>, Vec<_>) = computations.into_iter().unzip();
    if named.is_empty() {
        return None;
    }
    let calls = written.iter().zip(&named).filter(|(_, (_, it))| matches!(it, Computation::Analytic(_)));
    let own = calls.map(|(written, _)| format!("{written};")).collect();
    let onward = written.iter().zip(&named).map(|(written, (name, _))| format!("{written}:{name};")).collect();
    let traits = Some(Traits { own, onward, keeps_no_rows: true, ..Traits::default() });
    let compute = Compute::new(named, environment.clone());
    let explain = ("AnalyticFuncs", format!("Funcs:[ {} ]", written.join(", ")));
    Some(Step { is_stateful: compute.is_stateful(), traits, ..Step::new("analytic", explain, compute) })
}
