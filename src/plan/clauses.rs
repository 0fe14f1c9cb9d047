//! The clauses of a `SELECT`, lowered.

use super::alert::{self, AlertPlan};
use super::builder::Step;
use super::hidden::Phase;
use super::joins::{Join, lower_joins};
use super::lower::{Facts, Lowering, Place, all_of};
use super::select_list::SelectList;
use super::waits::Waits;
use super::{PlanError, PlanOptions, process};
use crate::expr::Expr;
use crate::operator::order::SortKey;
use crate::sql::{self, Select, Window, WindowKind};

pub struct Clauses {
    pub list: SelectList,
    /// The call of a process function, which comes last.
    pub process: Option<Step>,
    pub joins: Vec<Join>,
    pub window: Option<Window<Expr>>,
    pub condition: Option<Expr>,
    pub aggregate_condition: Option<Expr>,
    pub alert: Option<AlertPlan>,
    pub keys: Vec<Expr>,
    pub having: Option<Expr>,
    pub order_by: Vec<SortKey>,
    pub waits: Waits,
    pub one_row_per_group: bool,
    /// Whether anything after the grouping reads a group's first row.
    pub reads_row: bool,
}

impl Clauses {
    pub fn lower(lowering: &mut Lowering, select: &Select, options: &PlanOptions) -> Result<Self, PlanError> {
        lowering.has_alert = select.alert.is_some();
        lowering.define_aliases(select)?;
        let (everything, process) = process::lower(lowering, select, options)?.unzip();
        let items = everything.as_ref().map_or(&select.items[..], |items| items);
        let (list, mut output) = lowering.within(Place::SELECT, |this| SelectList::lower(this, items, options))?;
        let waits = Waits::lower(lowering, items)?;
        let joins = lower_joins(lowering, select)?;

        let (mut row_terms, mut group_terms) = (Vec::new(), Vec::new());
        for term in select.condition.iter().flat_map(sql::Expr::conjuncts) {
            let (term, facts) = lowering.lower_in(Place::WHERE, term)?;
            if facts.phase < Phase::Grouped { row_terms.push(term) } else { group_terms.push(term) }
        }
        let alert = AlertPlan::lower(lowering, select, (&joins, &row_terms), options)?;
        let in_window = |expr: &sql::Expr| lowering.lower_in(Place::per_row("a window"), expr).map(|(expr, _)| expr);
        let window = select.window.as_ref().map(|window| window.try_map(in_window)).transpose()?;
        let (keys, _) = lowering.within(Place::per_row("GROUP BY"), |this| this.lower_all(&select.group_by))?;
        let (mut having, having_facts) = lowering.within(Place::HAVING, |this| this.lower_all(&select.having))?;
        let (order_by, order_facts) = lowering.within(Place::SELECT, |this| this.sort_keys(&select.order_by))?;
        output.add(order_facts);
        output.add(Facts { aggregates: false, ..having_facts });

        if let Some(alert) = &select.alert {
            alert::check_order(alert, lowering, &group_terms)?;
        }
        Ok(Self {
            one_row_per_group: output.aggregates || !keys.is_empty(),
            reads_row: output.reads_row || !group_terms.is_empty(),
            condition: all_of(row_terms),
            aggregate_condition: all_of(group_terms),
            having: having.pop(),
            alert,
            list,
            waits,
            process,
            joins,
            window,
            keys,
            order_by,
        })
    }

    /// Whether each event can give as many rows as a table or a window holds.
    pub fn multiplies_events(&self) -> bool {
        let overlaps = self.window.as_ref().is_some_and(|window| match window.kind {
            WindowKind::Sliding { .. } => true,
            WindowKind::Count { size, every } => every.is_some_and(|every| every < size),
            _ => false,
        });
        let is_one_row = self.one_row_per_group && self.keys.is_empty();
        let is_incremental = self.aggregate_condition.is_none() && self.joins.is_empty();
        (overlaps && !(is_one_row && is_incremental)) || self.joins.iter().any(|join| join.on.left_keys.is_empty())
    }
}
