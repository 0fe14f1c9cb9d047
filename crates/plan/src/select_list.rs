//! The items of `SELECT`, lowered: which columns a result has, and how each is sent.

use brooklet_core::data::Text;
use brooklet_expr::{ChangedColumns, Expr, Role};
use brooklet_sql::{ExprKind, Name, Span};
use indexmap::IndexSet;

use super::logical::{self, Item, LogicalPlan, Node, SpreadCall};
use super::lower::Lowering;
use super::state_keys::{Counted, StateKey};
use super::{PlanError, PlanOptions};
use crate::operator::alert;
use crate::operator::project::{Columns, IfNull, Project, Spread, Star};

#[derive(Default)]
pub struct SelectList {
    pub columns: Columns,
    pub spreads: Vec<Spread>,
    /// Every expression of the list, for finding the hidden columns that it needs.
    pub expressions: Vec<Expr>,
    /// The parts of the projection's state that the list uses.
    pub state: Vec<(usize, StateKey)>,
    /// The names of the output, in order.
    names: IndexSet<Text>,
    /// Those of `names` that an item claims for itself, as a wildcard does not.
    claimed: IndexSet<Text>,
    /// Whether the data can add columns to `names`.
    is_open: bool,
}

impl SelectList {
    pub fn lower(
        lowering: &mut Lowering<'_>,
        plan: &LogicalPlan<'_>,
        options: &PlanOptions,
    ) -> Result<Self, PlanError> {
        let mut list = Self::default();
        list.columns.sends_missing = options.send_nil_field;
        plan.items.iter().try_for_each(|item| list.add(lowering, item))?;
        if list.expressions.iter().any(Expr::is_stateful) {
            list.state.push((Project::LIST_HITS, lowering.hidden.keys.hits(Counted::SelectList)));
        }
        // Otherwise a row that clears would look like one that raises.
        if plan.alert.is_some() && !plan.shows_alert_state && !list.claimed.contains("alert") {
            list.compute(&"alert".into(), Expr::hidden(alert::STATE), IfNull::Omit, &(0..0))?;
        }
        if options.send_meta_to_sink && !list.claimed.contains("__meta") {
            list.compute(&"__meta".into(), Expr::meta(None), IfNull::Omit, &(0..0))?;
        }
        Ok(list)
    }

    pub fn output_columns(&self) -> Option<Vec<Text>> {
        (!self.is_open).then(|| self.names.iter().cloned().collect())
    }

    fn add(&mut self, lowering: &mut Lowering<'_>, item: &Item<'_>) -> Result<(), PlanError> {
        match item {
            Item::Wildcard(row) => self.add_wildcard(lowering, row),
            Item::Column { name, expr } => {
                let part = lowering.lower(expr)?.as_column().and_then(|(part, _)| part);
                self.columns.plain.push((part, name.text.clone()));
                self.claim(&name.text, &name.span)
            }
            Item::Aliased { name, expr } => {
                let if_null = if self.columns.sends_missing { IfNull::Send } else { IfNull::Omit };
                self.compute(&name.text, lowering.lower_item(expr)?, if_null, &name.span)
            }
            Item::Unnamed { name, expr } => self.compute(&name.text, lowering.lower(expr)?, IfNull::Omit, &name.span),
            Item::Invisible(expr) => lowering.lower_item(expr).map(drop),
            Item::Element { name, expr } => {
                let element = lowering.lower_item(expr)?;
                self.expressions.push(element.clone());
                self.add_unnest(Spread::Element { element, column: name.text.clone() }, name)
            }
            Item::Spread(call) => self.add_spread(lowering, call),
        }
    }

    fn claim(&mut self, name: &Text, span: &Span) -> Result<(), PlanError> {
        if !self.claimed.insert(name.clone()) {
            return Err(PlanError::at(span, format!("two columns would be named `{name}`; give one an alias with AS")));
        }
        self.names.insert(name.clone());
        Ok(())
    }

    fn compute(&mut self, name: &Text, expr: Expr, if_null: IfNull, span: &Span) -> Result<(), PlanError> {
        self.claim(name, span)?;
        self.expressions.push(expr.clone());
        self.columns.computed.push((name.clone(), expr, if_null));
        Ok(())
    }

    fn add_wildcard(&mut self, lowering: &mut Lowering<'_>, row: &logical::Expr<'_>) -> Result<(), PlanError> {
        let Node::Row { source, except, replaced } = &row.node else { unreachable!("a wildcard is a row") };
        let part = source.map(|source| lowering.scope.sources[source].part);
        for source in lowering.scope.sources.iter().filter(|source| part.is_none_or(|part| part == source.part)) {
            self.is_open |= source.relation.has_unknown_columns();
            self.names.extend(source.relation.column_names().map(Text::from).filter(|name| !except.contains(name)));
        }
        self.columns.stars.push(Star { part, except: except.clone() });
        let if_null = if self.columns.sends_missing { IfNull::Send } else { IfNull::Replace };
        for (position, (name, value)) in replaced.iter().zip(&row.operands).enumerate() {
            let span = match &row.syntax.kind {
                ExprKind::Wildcard(wildcard) => &wildcard.replace[position].0.span,
                _ => row.span(),
            };
            self.compute(name, lowering.lower(value)?, if_null, span)?;
        }
        Ok(())
    }

    fn add_spread(&mut self, lowering: &mut Lowering<'_>, call: &SpreadCall<'_>) -> Result<(), PlanError> {
        let refuse = |error| PlanError::at(&call.name.span, error);
        let mut arguments = lowering.lower_all(&call.arguments)?;
        call.function.check(&arguments).map_err(refuse)?;
        self.expressions.extend(arguments.iter().cloned());
        self.is_open = true;
        match call.function.role() {
            Role::Unnest => {
                let unnest = Spread::Unnest { array: arguments.remove(0), column: call.name.text.clone() };
                return self.add_unnest(unnest, &call.name);
            }
            Role::Extract => self.spreads.push(Spread::Extract(arguments.remove(0))),
            _ => {
                let changed = ChangedColumns::new(call.argument_names.iter().cloned().zip(arguments).collect());
                let earlier = self.spreads.iter().filter(|spread| matches!(spread, Spread::Changed(_))).count();
                self.state.push((Project::FIRST_CHANGED_COLUMNS + earlier, lowering.hidden.keys.changed_columns(call)));
                self.spreads.push(Spread::Changed(changed.map_err(refuse)?));
            }
        }
        Ok(())
    }

    fn add_unnest(&mut self, unnest: Spread, name: &Name) -> Result<(), PlanError> {
        self.is_open = true;
        self.spreads.push(unnest);
        self.claim(&name.text, &name.span)
    }
}
