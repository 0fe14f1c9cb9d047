//! A `SELECT` that is being put together from a run of nodes.
//!
//! Invariant: a node joins the query only where SQL's fixed order of clauses, and its aliases that
//! every clause can read, give what the nodes would give one after another.

use std::collections::BTreeSet;
use std::fmt::{Display, Write as _};

use brooklet_core::data::Text;
use brooklet_expr::Role;
use brooklet_sql::{Expr, ExprKind, OrderKey, SelectItem};

use super::step::Join;
use crate::Catalog;
use crate::logical::role_of;

#[derive(Clone, Default)]
pub struct Query {
    pub window: Option<String>,
    pub join: Option<Join>,
    conditions: Vec<String>,
    keys: Vec<String>,
    having: Vec<String>,
    order: Vec<String>,
    /// The columns that functions have added, each with its expression.
    added: Vec<(Text, String)>,
    /// The select list, once a node has picked one.
    picked: Option<Vec<String>>,
    /// Columns that go by a name of ours, because a clause reads their own as the input's.
    renamed: Vec<(String, Text)>,
    names: BTreeSet<Text>,
    /// The names that stand before a dot.
    pub qualifiers: BTreeSet<Text>,
    pub is_grouped: bool,
}

fn nodes(expr: &Expr) -> Vec<&Expr> {
    let mut found = vec![expr];
    let mut done = 0;
    while let Some(next) = found.get(done) {
        found.extend(next.children());
        done += 1;
    }
    found
}

fn name_of(expr: &Expr) -> Option<&Text> {
    if let ExprKind::Name(name) = &expr.kind { Some(name) } else { None }
}

/// Whether `expr` calls an aggregate that is built in, or one of the catalog's.
pub fn has_aggregate(expr: &Expr, catalog: &dyn Catalog) -> bool {
    nodes(expr).into_iter().any(|node| match (role_of(node), &node.kind) {
        (None, ExprKind::Call(call)) => catalog.function(&call.function).is_some_and(|it| it.is_aggregate()),
        (role, _) => role == Some(Role::Aggregate),
    })
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "'"))
}

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl Query {
    fn read(&mut self, expr: &Expr) -> String {
        for node in nodes(expr) {
            self.names.extend(name_of(node).cloned());
            if let ExprKind::Member { base, dotted: true, .. } = &node.kind {
                self.qualifiers.extend(name_of(base).cloned());
            }
        }
        expr.to_string()
    }

    /// Whether nothing but a window is in it.
    pub fn is_bare(&self) -> bool {
        self.join.is_none() && self.takes_row_steps() && self.takes_grouping() && self.names.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.window.is_none() && self.is_bare() && self.conditions.is_empty() && self.added.is_empty()
    }

    /// Whether no later node can join it.
    pub fn is_complete(&self) -> bool {
        self.picked.is_some() || !self.renamed.is_empty()
    }

    /// False once its rows have been judged as a whole, which must not see fewer of them.
    pub fn takes_row_steps(&self) -> bool {
        !self.is_complete() && (self.is_grouped || self.having.is_empty())
    }

    /// False once its rows have been sorted, which grouping would come before.
    pub fn takes_grouping(&self) -> bool {
        self.is_grouped || self.order.is_empty()
    }

    pub fn filter(&mut self, condition: &Expr) {
        let text = format!("({})", self.read(condition));
        if self.is_grouped { self.having.push(text) } else { self.conditions.push(text) }
    }

    /// Keeps or drops each window, or each group, as a whole.
    pub fn judge(&mut self, condition: &Expr) {
        let text = format!("({})", self.read(condition));
        self.having.push(text);
    }

    pub fn set_join(&mut self, join: &Join) {
        join.others.iter().flat_map(|(.., on)| on).for_each(|on| _ = self.read(on));
        self.join = Some(join.clone());
    }

    pub fn group(&mut self, keys: &[Expr]) {
        self.keys = keys.iter().map(|key| self.read(key)).collect();
        self.is_grouped = true;
    }

    /// An earlier order decides among the rows that this one finds equal.
    pub fn sort(&mut self, keys: &[OrderKey]) {
        keys.iter().for_each(|key| _ = self.read(&key.expr));
        self.order.splice(..0, keys.iter().map(OrderKey::to_string));
    }

    /// The name under which a column can be computed here without changing what a clause reads.
    fn safe_name(&mut self, name: &Text, is_read_elsewhere: bool) -> Text {
        if !(is_read_elsewhere || self.names.contains(name) || self.added.iter().any(|(known, _)| known == name)) {
            return name.clone();
        }
        let ours = format!("new {name}");
        self.renamed.push((quoted(&ours), name.clone()));
        ours.into()
    }

    pub fn add_column(&mut self, name: &Text, expr: &Expr, catalog: &dyn Catalog) {
        let name = self.safe_name(name, false);
        self.is_grouped |= has_aggregate(expr, catalog);
        let text = self.read(expr);
        self.added.push((name, text));
    }

    /// With `aggregates`, each window or group gives one row even if no item is an aggregate.
    pub fn pick(&mut self, items: &[SelectItem], aggregates: bool, catalog: &dyn Catalog) {
        let mut list = Vec::new();
        let mut shown = BTreeSet::new();
        let names: Vec<BTreeSet<_>> =
            items.iter().map(|item| nodes(&item.expr).into_iter().filter_map(name_of).collect()).collect();
        let mut aliases = Vec::new();
        for (position, item) in items.iter().enumerate() {
            let is_read =
                |name| names.iter().enumerate().any(|(other, names)| other != position && names.contains(name));
            aliases.push(item.alias.as_ref().map(|alias| self.safe_name(&alias.text, is_read(&alias.text))));
        }
        for (SelectItem { expr, invisible, .. }, alias) in items.iter().zip(aliases) {
            let added = self.added.iter().map(|(name, _)| name.clone());
            match (&expr.kind, &alias) {
                (ExprKind::Name(name), None) if added.clone().any(|it| it == *name) => {
                    shown.insert(name.clone());
                    continue;
                }
                (ExprKind::Wildcard(all), _) => {
                    shown.extend(added.filter(|it| !all.except.iter().any(|x| x.text == *it)))
                }
                _ => {}
            }
            self.is_grouped |= has_aggregate(expr, catalog);
            let alias = alias.map(|name| format!(" AS {}", quoted(&name))).unwrap_or_default();
            list.push(format!("{}{alias}{}", self.read(expr), if *invisible { " INVISIBLE" } else { "" }));
        }
        for (name, expr) in &self.added {
            list.push(format!("{expr} AS {}{}", quoted(name), if shown.contains(name) { "" } else { " INVISIBLE" }));
        }
        if aggregates && !std::mem::replace(&mut self.is_grouped, true) {
            list.push("count(*) AS `rows picked` INVISIBLE".to_owned());
        }
        self.picked = Some(list);
    }

    /// `from` is what it reads, unless it has a join.
    pub fn text(&self, from: &str) -> String {
        let added = self.added.iter().map(|(name, expr)| format!("{expr} AS {}", quoted(name)));
        let list = self.picked.clone().unwrap_or_else(|| ["*".to_owned()].into_iter().chain(added).collect());
        let from = self.join.as_ref().map_or(from, |join| &join.from);
        let mut text = format!("SELECT {} FROM {}", list.join(", "), quoted(from));
        for (kind, name, on) in self.join.iter().flat_map(|join| &join.others) {
            let on = on.as_ref().filter(|_| *kind != "cross").map(|on| format!(" ON {on}")).unwrap_or_default();
            _ = write!(text, " {} JOIN {}{on}", kind.to_uppercase(), quoted(name));
        }
        for (keyword, clause) in [
            ("WHERE", self.conditions.join(" AND ")),
            ("GROUP BY", joined(self.keys.iter().chain(&self.window), ", ")),
            ("HAVING", self.having.join(" AND ")),
            ("ORDER BY", self.order.join(", ")),
        ] {
            if !clause.is_empty() {
                _ = write!(text, " {keyword} {clause}");
            }
        }
        text
    }

    /// The query that gives its columns their own names, if any lacks it.
    pub fn renaming(&self) -> Option<Self> {
        let ours = joined(self.renamed.iter().map(|(ours, _)| ours), ", ");
        let own = self.renamed.iter().map(|(ours, own)| format!("{ours} AS {}", quoted(own)));
        let list = [format!("* EXCEPT({ours})")].into_iter().chain(own).collect();
        (!self.renamed.is_empty()).then(|| Self { picked: Some(list), ..Self::default() })
    }
}
