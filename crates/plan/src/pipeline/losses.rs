//! What an edit of a rule costs of its state, worked out from the two plans alone.

use std::fmt;

use brooklet_core::data::{Batch, Text, Timestamp};
use foldhash::HashMap;

use super::Pipeline;
use crate::digest::Digest;
use crate::hidden::Hidden;
use crate::logical::{Expr, LogicalPlan, Node};
use crate::operator::{Halt, Operator};
use crate::pieces::{NamedCall, Piece};
use crate::state_keys::StateKind;

/// State that an edited rule cannot take over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateLoss {
    Alerts,
    Windows,
    /// That of an analytic function or an aggregate, with the call as it was written.
    Call(Text),
    StreamJoin,
    ScanTable,
    DelayedRows,
    HitCounts,
    ChangedColumns,
    SentValues,
}

impl fmt::Display for StateLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alerts => f.write_str("its alerts (those that are raised are withdrawn)"),
            Self::Windows => f.write_str("its open windows"),
            Self::Call(call) => write!(f, "the state of `{call}`"),
            Self::StreamJoin => f.write_str("the rows that wait in its join of streams"),
            Self::ScanTable => f.write_str("the rows that it keeps of a scan table"),
            Self::DelayedRows => f.write_str("the rows that it holds back"),
            Self::SentValues => f.write_str("what its EMIT has last sent"),
            Self::HitCounts => f.write_str("its counts of hits"),
            Self::ChangedColumns => f.write_str("the values that `changed_cols` compares with"),
        }
    }
}

impl Pipeline {
    /// The state of this pipeline that `successor` would not [restore](Pipeline::restore).
    pub fn losses_in(&self, successor: &Self) -> Vec<StateLoss> {
        let mut unclaimed: Vec<_> = self.pieces.iter().collect();
        let mut is_kept: Vec<bool> = Vec::new();
        let mut losses = Vec::new();
        for new in &successor.pieces {
            let fits = |old: &&Piece| old.key == new.key && new.can_use_rows_with(&old.row_parts());
            let has_its_time = new.after.iter().all(|&earlier| is_kept[earlier]);
            let position = unclaimed.iter().position(fits).filter(|_| has_its_time);
            is_kept.push(position.is_some());
            if let Some(position) = position {
                let old = unclaimed.remove(position);
                let removed = old.calls.iter().filter(|call| new.calls.iter().all(|it| it.meaning != call.meaning));
                losses.extend(removed.map(|call| StateLoss::Call(call.written.clone())));
            }
        }
        for loss in unclaimed.into_iter().filter_map(loss_of) {
            if !losses.contains(&loss) {
                losses.push(loss);
            }
        }
        losses
    }

    /// Appends a `withdrawn` result for each alert that is raised, and forgets those alerts.
    pub fn withdraw_alerts(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if self.pieces.iter().all(|piece| piece.key.kind != StateKind::Alert) {
            return Ok(());
        }
        let withdraw = |operator: &mut dyn Operator, out: &mut Batch| {
            operator.withdraw_alerts(now, out);
            Ok(())
        };
        self.prompt(|_| true, withdraw, now, out)?;
        // No later row will push them through a step that delays its rows.
        self.flush(now, out)
    }
}

/// Tells each piece which calls of the query it keeps the state of.
pub fn name_calls(pieces: &mut [Piece], plan: &LogicalPlan<'_>, hidden: &Hidden) {
    if pieces.is_empty() {
        return;
    }
    let mut calls = Calls::default();
    plan.expressions().chain(plan.aliases.iter().map(|alias| &alias.expr)).for_each(|expr| calls.add(expr));
    let named = |meaning: Digest| Some(NamedCall { meaning, written: calls.analytic.get(&meaning)?.clone() });
    for piece in pieces {
        piece.calls = match piece.key.kind {
            StateKind::Call => {
                let column = hidden.columns.values().find(|column| hidden.keys.call(column) == piece.key);
                column.and_then(|column| named(column.meaning)).into_iter().collect()
            }
            StateKind::Window if piece.needs.is_empty() => calls.aggregates.clone(),
            _ => Vec::new(),
        };
    }
}

/// `None` for state that is rebuilt from the next rows, at no cost to a result.
fn loss_of(piece: &Piece) -> Option<StateLoss> {
    match piece.key.kind {
        StateKind::Alert => Some(StateLoss::Alerts),
        StateKind::Window | StateKind::Aggregate => Some(StateLoss::Windows),
        StateKind::Call => piece.calls.first().map(|call| StateLoss::Call(call.written.clone())),
        StateKind::TimeJoin => Some(StateLoss::StreamJoin),
        StateKind::ScanTable => Some(StateLoss::ScanTable),
        StateKind::Emit => Some(StateLoss::SentValues),
        StateKind::Hits => Some(StateLoss::HitCounts),
        StateKind::ChangedColumns => Some(StateLoss::ChangedColumns),
        StateKind::Sampling | StateKind::Watermark | StateKind::Waiting => None,
        _ => Some(StateLoss::DelayedRows),
    }
}

/// The calls of a query that keep state.
#[derive(Default)]
struct Calls {
    analytic: HashMap<Digest, Text>,
    aggregates: Vec<NamedCall>,
}

impl Calls {
    fn add(&mut self, expr: &Expr<'_>) {
        let meaning = expr.meaning;
        let written = || Text::from(expr.syntax.to_string());
        match expr.node {
            Node::Analytic { .. } => _ = self.analytic.entry(meaning).or_insert_with(written),
            Node::Aggregate { .. } if self.aggregates.iter().all(|call| call.meaning != meaning) => {
                self.aggregates.push(NamedCall { meaning, written: written() });
            }
            _ => {}
        }
        expr.operands.iter().for_each(|operand| self.add(operand));
    }
}
