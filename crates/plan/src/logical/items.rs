//! The items of the select list, and the names of their columns.

use brooklet_core::data::{Text, Value};
use brooklet_expr::{Function, Role};
use brooklet_sql::{self as sql, Call, ExprKind as K, Name, Select, SelectItem, Wildcard};
use compact_str::format_compact;

use super::ProcessCall;
use super::aliases::role_of;
use super::calls::function_of;
use super::expr::{Expr, Node};
use super::resolver::{Place, Resolver};
use crate::PlanError;

const PROCESS_USAGE: &str = "write SELECT process('name', key_column, …) FROM …";

static EVERYTHING: Wildcard = Wildcard { source: None, except: Vec::new(), replace: Vec::new() };

pub enum Item<'q> {
    /// Holds a [`Node::Row`].
    Wildcard(Expr<'q>),
    /// A column of a source, under its own name.
    Column {
        name: Name,
        expr: Expr<'q>,
    },
    /// An item with an alias, which `expr` reads.
    Aliased {
        name: Name,
        expr: Expr<'q>,
    },
    /// Any other value, under the name of its function or a made-up one.
    Unnamed {
        name: Name,
        expr: Expr<'q>,
    },
    Invisible(Expr<'q>),
    /// The alias of an `unnest` that other clauses read, so that each row already stands for one element.
    Element {
        name: Name,
        expr: Expr<'q>,
    },
    /// `unnest`, `extract` or `changed_cols`, whose columns depend on the data.
    Spread(SpreadCall<'q>),
}

pub struct SpreadCall<'q> {
    pub function: &'static Function,
    pub name: Name,
    pub arguments: Vec<Expr<'q>>,
    /// The name that each argument's column would have.
    pub argument_names: Vec<Text>,
}

impl<'q> Item<'q> {
    pub fn expressions(&self) -> &[Expr<'q>] {
        match self {
            Self::Spread(call) => &call.arguments,
            Self::Wildcard(expr)
            | Self::Column { expr, .. }
            | Self::Aliased { expr, .. }
            | Self::Unnamed { expr, .. }
            | Self::Invisible(expr)
            | Self::Element { expr, .. } => std::slice::from_ref(expr),
        }
    }
}

impl<'q> Resolver<'_, 'q> {
    pub(super) fn items(&mut self, written: &'q [SelectItem]) -> Result<Vec<Item<'q>>, PlanError> {
        if let Some(second) = written.iter().filter(|item| role_of(&item.expr) == Some(Role::Unnest)).nth(1) {
            let message = "a query can have only one unnest(); use a second rule for the other";
            return Err(PlanError::at(&second.expr.span, message));
        }
        let mut made_up_names = (0..).map(made_up_name);
        let mut items = Vec::new();
        for item in written {
            let name = item.alias.clone().unwrap_or_else(|| Name {
                text: self.own_name(&item.expr).or_else(|| made_up_names.next()).unwrap_or_default(),
                span: item.expr.span.clone(),
            });
            items.push(self.item(item, name)?);
        }
        Ok(items)
    }

    fn item(&mut self, item: &'q SelectItem, name: Name) -> Result<Item<'q>, PlanError> {
        let syntax = &item.expr;
        let alias = item.alias.as_ref().and_then(|alias| self.alias_ids.get(&alias.text).copied());
        let is_element = alias.is_some_and(|id| matches!(self.aliases[id].expr.node, Node::Element));
        let is_spread = matches!(role_of(syntax), Some(Role::Unnest | Role::Extract | Role::ChangedColumns));
        let aliased = alias.map(|id| self.read_alias(id, syntax));
        match (&syntax.kind, aliased) {
            (_, Some(expr)) if item.invisible && (is_element || !is_spread) => Ok(Item::Invisible(expr)),
            (_, Some(expr)) if is_element => Ok(Item::Element { name, expr }),
            (kind, _) if item.invisible && (is_spread || matches!(kind, K::Wildcard(_))) => {
                Err(PlanError::at(&syntax.span, "only an item that gives one value can be INVISIBLE; remove this one"))
            }
            (K::Wildcard(wildcard), _) => self.wildcard(wildcard, syntax, Place::SELECT).map(Item::Wildcard),
            (K::Call(call), aliased) if is_spread => self.spread(call, syntax, name.text, aliased).map(Item::Spread),
            (_, Some(expr)) => Ok(Item::Aliased { name, expr }),
            (kind, None) => {
                let expr = self.resolve(syntax, Place::SELECT)?;
                let is_column = matches!(expr.node, Node::Column { .. }) && !matches!(kind, K::Parenthesised(_));
                Ok(match self.as_value(expr) {
                    expr if item.invisible => Item::Invisible(expr),
                    expr if is_column => Item::Column { name, expr },
                    expr => Item::Unnamed { name, expr },
                })
            }
        }
    }

    /// `array` is that of an `unnest` with an alias, which has been resolved with the other aliases.
    fn spread(
        &mut self,
        call: &'q Call,
        syntax: &'q sql::Expr,
        name: Text,
        array: Option<Expr<'q>>,
    ) -> Result<SpreadCall<'q>, PlanError> {
        let arguments = match array {
            Some(array) => vec![array],
            None => self.resolve_all(&call.arguments, Place::SELECT)?,
        };
        // The first two arguments of `changed_cols` are its prefix and its flag.
        let name_of = |(position, argument): (usize, _)| {
            self.own_name(argument).unwrap_or_else(|| made_up_name(position.saturating_sub(2)))
        };
        Ok(SpreadCall {
            function: function_of(call, &syntax.span)?,
            name: Name { text: name, span: syntax.span.clone() },
            argument_names: call.arguments.iter().enumerate().map(name_of).collect(),
            arguments,
        })
    }

    /// The name of a column or of a function.
    fn own_name(&self, expr: &'q sql::Expr) -> Option<Text> {
        match &expr.kind {
            K::Name(name) => Some(name.clone()),
            K::Call(call) => {
                let defined = self.catalog_function(call).and_then(|function| function.name().map(Text::from));
                Some(defined.unwrap_or_else(|| call.function.clone()))
            }
            K::Wildcard(_) => Some("*".into()),
            _ => self.qualified(expr).map(|(_, name)| name.clone()),
        }
    }

    /// If the query calls `process`: the call, and the `*` that stands in for it in the select list.
    pub(super) fn process(&mut self, select: &'q Select) -> Result<Option<(ProcessCall<'q>, Item<'q>)>, PlanError> {
        let Some((item, call)) = select.items.iter().find_map(as_process) else { return Ok(None) };
        let refuse = |problem: &str| PlanError::at(&item.expr.span, format!("process() {problem}"));
        if select.items.len() > 1 || item.alias.is_some() || item.invisible || call.over.is_some() {
            return Err(refuse(&format!("emits whole rows, so it must stand alone; {PROCESS_USAGE}")));
        }
        if select.window.is_some() || !select.group_by.is_empty() || select.having.is_some() {
            return Err(refuse("takes one message at a time; group the rows in an earlier or a later rule"));
        }
        let Some(Value::Str(name)) = call.arguments.first().and_then(sql::Expr::as_literal) else {
            return Err(refuse(&format!("needs a function's name in quotes; {PROCESS_USAGE}")));
        };
        let mut key: Vec<(Text, Expr<'q>)> = Vec::new();
        for argument in &call.arguments[1..] {
            let column = match &argument.kind {
                K::Name(column) | K::Member { name: column, .. } if key.iter().all(|(known, _)| known != column) => {
                    column
                }
                _ => {
                    return Err(PlanError::at(&argument.span, "a key is made of columns, each with a name of its own"));
                }
            };
            key.push((column.clone(), self.resolve(argument, Place::per_row("a key"))?));
        }
        let function = Name { text: name.clone(), span: call.arguments[0].span.clone() };
        let everything = Item::Wildcard(self.wildcard(&EVERYTHING, &item.expr, Place::SELECT)?);
        Ok(Some((ProcessCall { syntax: &item.expr, function, key }, everything)))
    }
}

fn made_up_name(number: usize) -> Text {
    format_compact!("kuiper_field_{number}")
}

fn as_process(item: &SelectItem) -> Option<(&SelectItem, &Call)> {
    match &item.expr.kind {
        K::Call(call) if call.function == "process" => Some((item, call)),
        _ => None,
    }
}
