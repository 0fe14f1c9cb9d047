//! Reads the state that rules saved in format 1, which knew each piece and each hidden column only by its position.
//!
//! Invariant: this module repeats the order in which that format's planner met the calls and aliases of a query. It is
//! frozen with the format, and nothing else depends on that order.

use brooklet_core::data::Text;
use foldhash::{HashMap, HashSet};

use super::calls::aggregate_name;
use super::hidden::Hidden;
use super::logical::{Alias, DEDUP_TRIGGER, DELAY, Expr, LogicalPlan, Node, Operator, Phase};
use super::pieces::{Holder, Piece};
use super::state_keys::StateKind;
use crate::operator::compute::error_column;
use crate::operator::project::Project;

/// What one query's state consists of in format 1.
pub struct Layout {
    /// In the order in which they were written. Several may share one saved piece.
    pub values: Vec<SavedValue>,
    /// Today's name of each hidden column.
    pub names: HashMap<Text, Text>,
    pub can_wait: bool,
}

pub struct SavedValue {
    /// Each of these takes it up.
    pub holders: Vec<Holder>,
    /// For a window: the hidden column and the function of each aggregate that it holds.
    pub aggregates: Option<Vec<(Text, Text)>>,
}

/// Numbers hidden columns as format 1 did: in the order of the clauses, and each after its operands.
struct Numbering<'a> {
    hidden: &'a Hidden,
    count: usize,
    names: HashMap<Text, Text>,
    calls: Vec<&'a Expr<'a>>,
    aggregates: Vec<(Text, Text)>,
    /// Aggregates were told apart by their text, and by whether they stand in `WHERE`.
    known_aggregates: HashSet<(String, bool)>,
}

impl Layout {
    /// `window_has_groups` is false where the query's window keeps rows.
    pub fn of(
        plan: &LogicalPlan<'_>,
        hidden: &Hidden,
        pieces: &[Piece],
        project: &Project,
        window_has_groups: bool,
    ) -> Self {
        let mut numbering = Numbering {
            hidden,
            count: 0,
            names: HashMap::default(),
            calls: Vec::new(),
            aggregates: Vec::new(),
            known_aggregates: HashSet::default(),
        };
        numbering.visit_clauses(plan);
        let Numbering { names, calls, mut aggregates, .. } = numbering;
        aggregates.retain(|_| window_has_groups);

        let value_of = |call: &Expr<'_>| {
            let columns = hidden.columns.values().filter(|column| column.meaning == call.meaning);
            let keys: Vec<_> = columns.map(|column| hidden.keys.call(column)).collect();
            let holders = pieces.iter().filter(|piece| keys.contains(&piece.key)).map(|piece| piece.holder);
            SavedValue { holders: holders.collect(), aggregates: None }
        };
        // The calls of one phase stood together: those of the streams straight after the watermark, and the others
        // where the first of them stands today.
        let calls_of = |phases: std::ops::RangeInclusive<Phase>| -> Vec<SavedValue> {
            calls.iter().filter(|call| phases.contains(&call.facts.phase)).map(|call| value_of(call)).collect()
        };
        let mut early_calls = calls_of(Phase::Event..=Phase::Streams);
        let mut later_calls = [calls_of(Phase::Joined..=Phase::Joined), calls_of(Phase::Numbered..=Phase::Numbered)];
        let mut values = Vec::new();
        for piece in pieces.iter().filter(|piece| matches!(piece.holder, Holder::Stage { .. })) {
            let kind = piece.key.kind;
            if !(kind == StateKind::Sampling || kind.carries_time()) {
                values.append(&mut early_calls);
            }
            if kind != StateKind::Call {
                let aggregates = (kind == StateKind::Window).then(|| aggregates.clone());
                values.push(SavedValue { holders: vec![piece.holder], aggregates });
            }
            for calls in &mut later_calls {
                if calls.iter().any(|call| call.holders.contains(&piece.holder)) {
                    values.append(calls);
                }
            }
        }
        let parts = project.parts().filter(|_| project.is_stateful());
        values.extend(parts.map(|part| SavedValue { holders: vec![Holder::Project { part }], aggregates: None }));
        Self { values, names, can_wait: pieces.iter().any(|piece| piece.holder == Holder::Waiting) }
    }
}

impl<'a> Numbering<'a> {
    fn visit_clauses(&mut self, plan: &'a LogicalPlan<'a>) {
        for Alias { expr, is_computed_once, meaning, .. } in &plan.aliases {
            self.visit(expr);
            if *is_computed_once {
                self.number("alias", self.column_of(*meaning));
            }
        }
        plan.items.iter().flat_map(|item| item.expressions()).for_each(|expr| self.visit(expr));
        plan.written_items().for_each(|expr| _ = self.visit_waits(expr));
        plan.joins.iter().flat_map(|join| &join.terms).chain(&plan.condition).for_each(|expr| self.visit(expr));
        if let Some(alert) = &plan.alert {
            alert.keys.iter().for_each(|key| self.visit(key));
            for condition in alert.raise.iter().chain(&alert.clear) {
                self.visit(condition);
                self.visit_refutation(condition);
            }
        }
        let window = plan.window.iter().flat_map(|window| window.expressions());
        let rest = window.chain(&plan.group_by).chain(&plan.having).chain(plan.order_by.iter().map(|key| &key.expr));
        rest.for_each(|expr| self.visit(expr));
    }

    fn visit(&mut self, expr: &'a Expr<'a>) {
        if let Node::Aggregate { in_where, .. } = expr.node
            && !self.known_aggregates.insert((expr.syntax.to_string(), in_where))
        {
            return;
        }
        expr.operands.iter().for_each(|operand| self.visit(operand));
        match &expr.node {
            Node::Analytic { function, .. } => {
                self.number(function.name, self.column_of(expr.meaning));
                self.calls.push(expr);
            }
            Node::Aggregate { function, .. } => {
                let name = aggregate_name(function, expr.meaning);
                self.number(function.name, Some(name.clone()));
                self.aggregates.push((name, function.name.into()));
            }
            Node::Dictionary(_) => self.number("lookup", self.column_of(expr.meaning)),
            Node::RowNumber { .. } => self.number("row_number", None),
            _ => {}
        }
    }

    /// What decides a wait was lowered once more. Says whether `expr` makes a row wait.
    fn visit_waits(&mut self, expr: &'a Expr<'a>) -> bool {
        let decisive = match (&expr.node, &expr.operands[..]) {
            (&Node::Operator(Operator::Case { has_subject, branches }), operands) => {
                let (subject, rest) = operands.split_at(usize::from(has_subject));
                let (arms, otherwise) = rest.split_at(2 * branches);
                let results = arms.iter().skip(1).step_by(2).chain(otherwise);
                let waits = results.filter(|result| self.visit_waits(result)).count() > 0;
                subject.iter().chain(arms.iter().step_by(2)).filter(|_| waits).for_each(|expr| self.visit(expr));
                return waits;
            }
            (Node::Scalar(function), [_, _]) if function.name == DELAY => &expr.operands[..1],
            (Node::Analytic { function, arguments: 4, .. }, _) if function.name == DEDUP_TRIGGER => {
                &expr.operands[1..3]
            }
            _ => &[],
        };
        decisive.iter().for_each(|operand| self.visit(operand));
        expr.operands.iter().filter(|operand| self.visit_waits(operand)).count() + decisive.len() > 0
    }

    /// An alert's condition was lowered once more, to tell false from unknown.
    fn visit_refutation(&mut self, condition: &'a Expr<'a>) {
        if let Node::Operator(Operator::Logic(_)) = condition.node {
            return condition.operands.iter().for_each(|term| self.visit_refutation(term));
        }
        self.visit(condition);
        condition.compared().iter().for_each(|operand| self.visit(operand));
    }

    /// Of several columns for one expression, the first is the one that is computed earliest.
    fn column_of(&self, meaning: super::Digest) -> Option<Text> {
        self.hidden.columns.values().find(|column| column.meaning == meaning).map(|column| column.name.clone())
    }

    fn number(&mut self, stem: &str, name_today: Option<Text>) {
        self.count += 1;
        let Some(name_today) = name_today else { return };
        let name = compact_str::format_compact!("{stem} {}", self.count);
        self.names.insert(error_column(&name), error_column(&name_today));
        self.names.insert(name, name_today);
    }
}
