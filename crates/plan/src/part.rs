//! A query whose steps are laid out. It becomes a plan of its own, or is grafted onto the query that reads it.

use std::sync::Arc;

use brooklet_core::data::{Text, Value};
use brooklet_core::diagnostic::Diagnostic;

use super::builder::Wiring;
use super::compose::{Demand, Derived, PlannedQuery};
use super::{Bounds, Digest, Input, Mention, Plan, Relation, RelationKind};

/// Most of its fields become those of a [`Plan`], and are explained there.
pub struct Part {
    pub wiring: Wiring,
    pub reads: Reads,
    pub warnings: Vec<Diagnostic>,
    pub output_columns: Option<Vec<Text>>,
    pub mentions: Vec<Mention>,
    pub meaning: Digest,
    pub equalities: Equalities,
    pub limit: Option<u64>,
    /// What a reader would know of it, if that was asked for.
    pub output: Option<Derived>,
    /// What it needs of each of its sources.
    pub demands: Vec<Demand>,
    /// Whether it gives what it makes of each row at once, in the order in which they came.
    pub is_row_by_row: bool,
    /// Whether it and all within it take each row by itself, so that a row which its reader drops need not be read.
    pub is_transparent: bool,
    pub queries: Vec<PlannedQuery>,
    pub views: Vec<Text>,
}

/// What a query reads, the queries within it included.
#[derive(Default)]
pub struct Reads {
    pub inputs: Vec<Input>,
    pub lookups: Vec<Arc<Relation>>,
    pub gathers: Option<String>,
}

/// The terms of `WHERE` by which an index can keep rows from a query. Each equates a column of its input with a constant.
#[derive(Clone, Default)]
pub struct Equalities {
    /// See [`Plan::equality`].
    pub first: Option<(Text, Value)>,
    pub all: Vec<(Text, Value)>,
    /// Whether a row leaves no trace but its output, so that a reader's terms serve as well.
    pub admits_those_of_reader: bool,
}

impl Reads {
    pub fn append(&mut self, mut other: Self) {
        self.inputs.append(&mut other.inputs);
        self.lookups.append(&mut other.lookups);
        self.gathers = self.gathers.take().or(other.gathers);
    }
}

impl Equalities {
    /// Turns those of a query that reads `relation` into ones about the input of `inner`, which is planned for that.
    pub fn through(self, relation: &Relation, inner: Option<&Part>) -> Self {
        let Some(inner) = inner.map(|inner| &inner.equalities) else { return Self::default() };
        let own = self.first.filter(|_| inner.admits_those_of_reader);
        let own = own.and_then(|(column, value)| Some((relation.first_original(column)?, value)));
        Self {
            first: own.or_else(|| inner.first.clone()),
            all: inner.all.clone(),
            admits_those_of_reader: self.admits_those_of_reader && inner.admits_those_of_reader,
        }
    }
}

impl Part {
    pub fn into_plan(self) -> Plan {
        let (mut pipeline, explain) = self.wiring.into_pipeline();
        let Reads { mut inputs, lookups, gathers } = self.reads;
        if self.queries.len() > 1 {
            pipeline.share_inputs(&merge_equal_inputs(&mut inputs));
        }
        Plan {
            equality: self.equalities.first.filter(|_| inputs.len() == 1),
            inputs,
            lookups,
            own_streams: Vec::new(),
            warnings: self.warnings,
            explain,
            output_columns: self.output_columns,
            mentions: self.mentions,
            gathers,
            meaning: self.meaning,
            queries: self.queries,
            views: self.views,
            pipeline,
        }
    }
}

/// Leaves one input for each stream, so that all of a rule's queries see its rows at the same time. Gives, for each input
/// that is left, the positions of those that it stands for.
fn merge_equal_inputs(inputs: &mut Vec<Input>) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (position, input) in std::mem::take(inputs).into_iter().enumerate() {
        let Input { relation, used_columns, .. } = &input;
        let is_same = |known: &Input| known.relation.name == relation.name && relation.kind != RelationKind::ScanTable;
        let Some(earlier) = inputs.iter().position(is_same) else {
            inputs.push(input);
            groups.push(vec![position]);
            continue;
        };
        groups[earlier].push(position);
        // One query may need the rows that another rules out.
        inputs[earlier].bounds = Bounds::default();
        match (&mut inputs[earlier].used_columns, used_columns) {
            (Some(known), Some(more)) => {
                let new: Vec<_> = more.iter().filter(|column| !known.contains(column)).cloned().collect();
                known.extend(new);
            }
            (known, _) => *known = None,
        }
    }
    groups
}
