//! The items of `SELECT`: their names, and how each is sent.

use compact_str::format_compact;
use indexmap::IndexSet;

use super::aliases::role_of;
use super::calls::function_of;
use super::lower::Lowering;
use super::{PlanError, PlanOptions};
use crate::data::{Part, Text};
use crate::expr::{ChangedColumns, Expr, Role};
use crate::operator::alert;
use crate::operator::project::{Columns, IfNull, Spread, Star};
use crate::sql::{self, Call, ExprKind as K, SelectItem, Span, Wildcard};

#[derive(Default)]
pub struct SelectList {
    pub columns: Columns,
    pub spreads: Vec<Spread>,
    /// Every expression of the list, for finding the hidden columns that it needs.
    pub expressions: Vec<Expr>,
    /// The names of the output, in order.
    names: IndexSet<Text>,
    /// Those of `names` that an item claims for itself, as a wildcard does not.
    claimed: IndexSet<Text>,
    /// Whether the data can add columns to `names`.
    is_open: bool,
    /// How many items have been given a `kuiper_field_N` name.
    unnamed: usize,
}

impl SelectList {
    pub fn lower(lowering: &mut Lowering, items: &[SelectItem], options: &PlanOptions) -> Result<Self, PlanError> {
        let mut list = Self::default();
        list.columns.sends_missing = options.send_nil_field;
        items.iter().try_for_each(|item| list.add(lowering, item))?;
        // Otherwise a row that clears would look like one that raises.
        if lowering.has_alert && !lowering.reads_alert_state && !list.claimed.contains("alert") {
            list.compute("alert".into(), Expr::hidden(alert::STATE), IfNull::Omit, &(0..0))?;
        }
        if options.send_meta_to_sink && !list.claimed.contains("__meta") {
            lowering.facts.reads_row = true;
            list.compute("__meta".into(), Expr::meta(None), IfNull::Omit, &(0..0))?;
        }
        Ok(list)
    }

    pub fn output_columns(&self) -> Option<Vec<Text>> {
        (!self.is_open).then(|| self.names.iter().cloned().collect())
    }

    fn add(&mut self, lowering: &mut Lowering, item: &SelectItem) -> Result<(), PlanError> {
        let SelectItem { expr, alias, invisible } = item;
        let (name, span) = match alias {
            Some(alias) => (alias.text.clone(), &alias.span),
            None => (self.default_name(lowering, expr), &expr.span),
        };
        let named = if self.columns.sends_missing { IfNull::Send } else { IfNull::Omit };
        match (&expr.kind, role_of(expr)) {
            (K::Wildcard(_), _) | (_, Some(Role::Unnest | Role::Extract | Role::ChangedColumns)) if *invisible => {
                Err(PlanError::at(&expr.span, "only an item that gives one value can be INVISIBLE; remove this one"))
            }
            (K::Wildcard(wildcard), _) => self.add_wildcard(lowering, wildcard),
            (K::Call(call), Some(Role::Unnest | Role::Extract | Role::ChangedColumns)) => {
                self.add_spread(lowering, call, item, name)
            }
            _ => {
                let lowered = lowering.lower_item(item)?;
                match lowered.as_column().filter(|_| alias.is_none() && is_column(lowering, expr)) {
                    _ if *invisible => Ok(()),
                    Some((part, _)) => self.add_plain(part, name, span),
                    None => self.compute(name, lowered, if alias.is_some() { named } else { IfNull::Omit }, span),
                }
            }
        }
    }

    fn default_name(&mut self, lowering: &Lowering, expr: &sql::Expr) -> Text {
        own_name(lowering, expr).unwrap_or_else(|| {
            self.unnamed += 1;
            format_compact!("kuiper_field_{}", self.unnamed - 1)
        })
    }

    fn claim(&mut self, name: &Text, span: &Span) -> Result<(), PlanError> {
        if !self.claimed.insert(name.clone()) {
            return Err(PlanError::at(span, format!("two columns would be named `{name}`; give one an alias with AS")));
        }
        self.names.insert(name.clone());
        Ok(())
    }

    fn add_plain(&mut self, part: Option<Part>, name: Text, span: &Span) -> Result<(), PlanError> {
        self.claim(&name, span)?;
        self.columns.plain.push((part, name));
        Ok(())
    }

    fn compute(&mut self, name: Text, expr: Expr, if_null: IfNull, span: &Span) -> Result<(), PlanError> {
        self.claim(&name, span)?;
        self.expressions.push(expr.clone());
        self.columns.computed.push((name, expr, if_null));
        Ok(())
    }

    fn add_wildcard(&mut self, lowering: &mut Lowering, wildcard: &Wildcard) -> Result<(), PlanError> {
        let (part, except) = lowering.wildcard(wildcard)?;
        for source in lowering.scope.sources.iter().filter(|source| part.is_none_or(|part| part == source.part)) {
            let schema = &source.relation.schema;
            self.is_open |= schema.is_schemaless();
            self.names.extend(schema.names().map(Text::from).filter(|name| !except.contains(name)));
        }
        self.columns.stars.push(Star { part, except });
        let if_null = if self.columns.sends_missing { IfNull::Send } else { IfNull::Replace };
        (wildcard.replace.iter())
            .try_for_each(|(name, value)| self.compute(name.text.clone(), lowering.lower(value)?, if_null, &name.span))
    }

    fn add_spread(
        &mut self,
        lowering: &mut Lowering,
        call: &Call,
        item: &SelectItem,
        name: Text,
    ) -> Result<(), PlanError> {
        let span = &item.expr.span;
        let function = function_of(call, span)?;
        let mut arguments = match (function.role(), &item.alias, &call.arguments[..]) {
            (Role::Unnest, Some(_), [_]) => vec![lowering.lower_item(item)?],
            _ => lowering.lower_all(&call.arguments)?,
        };
        function.check(&arguments).map_err(|error| PlanError::at(span, error))?;
        self.expressions.extend(arguments.iter().cloned());
        self.is_open = true;
        let spread = match function.role() {
            Role::Unnest if self.spreads.iter().any(|spread| matches!(spread, Spread::Unnest { .. })) => {
                return Err(PlanError::at(span, "a query can have only one unnest(); use a second rule for the other"));
            }
            Role::Unnest => {
                self.claim(&name, span)?;
                Spread::Unnest { array: arguments.remove(0), column: name }
            }
            Role::Extract => Spread::Extract(arguments.remove(0)),
            _ => {
                let names = call.arguments.iter().enumerate().map(|(position, argument)| {
                    // The first two arguments are the prefix and the flag.
                    let unnamed = || format_compact!("kuiper_field_{}", position.saturating_sub(2));
                    own_name(lowering, argument).unwrap_or_else(unnamed)
                });
                let changed = ChangedColumns::new(names.zip(arguments).collect());
                Spread::Changed(changed.map_err(|error| PlanError::at(span, error))?)
            }
        };
        self.spreads.push(spread);
        Ok(())
    }
}

impl Lowering {
    fn lower_item(&mut self, item: &SelectItem) -> Result<Expr, PlanError> {
        match item.alias.as_ref().and_then(|alias| self.aliases.get(&alias.text)) {
            Some(alias) => {
                self.facts.add(alias.facts);
                Ok(alias.expr.clone())
            }
            None => self.lower_value(&item.expr),
        }
    }
}

/// Whether `expr` is a column of a source, as opposed to an alias or anything computed.
fn is_column(lowering: &Lowering, expr: &sql::Expr) -> bool {
    lowering.qualified(expr).is_some() || matches!(&expr.kind, K::Name(name) if !lowering.aliases.contains_key(name))
}

/// The name of a column or of a function.
fn own_name(lowering: &Lowering, expr: &sql::Expr) -> Option<Text> {
    match &expr.kind {
        K::Name(name) => Some(name.clone()),
        K::Call(call) => Some(call.function.clone()),
        K::Wildcard(_) => Some("*".into()),
        _ => lowering.qualified(expr).map(|(_, name)| name.clone()),
    }
}
