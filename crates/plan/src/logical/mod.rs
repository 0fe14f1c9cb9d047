//! The logical plan: a query with every name resolved, before any operator is chosen.
//!
//! Invariant: names are resolved here and nowhere else, so a name means the same in every clause. The operators, the
//! keys of saved state and the partition check are all made from this plan.

mod aliases;
mod calls;
mod clauses;
mod expr;
mod items;
mod meaning;
mod resolver;

use brooklet_core::data::Text;
use brooklet_sql::{self as sql, JoinKind, Select};

pub use self::aliases::{Alias, AliasId, role_of};
pub use self::calls::{DEDUP_TRIGGER, DELAY, DictionaryCall, LookupForm, WITHIN_FUNCTION};
pub use self::expr::{Expr, Facts, Node, Operator, Phase, WindowValue};
pub use self::items::{Item, SpreadCall};
pub use self::meaning::column_meaning;
pub use self::resolver::{Place, Resolver};
use super::scope::SourceSet;

/// A `SELECT` whose expressions are resolved.
pub struct LogicalPlan<'q> {
    pub syntax: &'q Select,
    /// Each comes after those that it reads. An [`AliasId`] is a position here.
    pub aliases: Vec<Alias<'q>>,
    pub items: Vec<Item<'q>>,
    pub process: Option<ProcessCall<'q>>,
    /// In the order in which they run: those of streams, then those of tables.
    pub joins: Vec<Join<'q>>,
    /// The terms of `WHERE`, which must all hold.
    pub condition: Vec<Expr<'q>>,
    pub alert: Option<Alert<'q>>,
    pub window: Option<sql::Window<Expr<'q>>>,
    pub group_by: Vec<Expr<'q>>,
    pub having: Option<Expr<'q>>,
    pub order_by: Vec<SortKey<'q>>,
    pub emit: Option<sql::Emit<Expr<'q>>>,
    /// Whether the select list calls `alert_state()`.
    pub shows_alert_state: bool,
}

/// `SELECT process('name', key…)`, whose select list stands as `*`.
pub struct ProcessCall<'q> {
    pub syntax: &'q sql::Expr,
    pub function: sql::Name,
    pub key: Vec<(Text, Expr<'q>)>,
}

pub struct Join<'q> {
    pub syntax: &'q sql::Join,
    /// The position of the joined source.
    pub source: usize,
    /// The kind as it runs, with the rule's driving stream on the left.
    pub kind: JoinKind,
    /// The terms of `ON`, which must all hold.
    pub terms: Vec<Expr<'q>>,
    /// The sources that are joined before this one.
    pub earlier: SourceSet,
}

pub struct Alert<'q> {
    pub syntax: &'q sql::Alert,
    pub keys: Vec<Expr<'q>>,
    /// `None` for an alert of silence.
    pub raise: Option<Expr<'q>>,
    pub clear: Option<Expr<'q>>,
}

pub struct SortKey<'q> {
    pub expr: Expr<'q>,
    pub descending: bool,
}

impl<'q> LogicalPlan<'q> {
    /// The expressions that are evaluated after the grouping.
    fn output_expressions(&self) -> impl Iterator<Item = &Expr<'q>> {
        let sort_keys = self.order_by.iter().map(|key| &key.expr);
        let emitted_by = self.emit.iter().flat_map(sql::Emit::expressions);
        self.items.iter().flat_map(Item::expressions).chain(sort_keys).chain(emitted_by)
    }

    /// Every expression of every clause. An alias's definition is reached through the item that names it.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr<'q>> {
        let alert = self.alert.iter().flat_map(|alert| alert.keys.iter().chain(&alert.raise).chain(&alert.clear));
        self.output_expressions()
            .chain(self.process.iter().flat_map(|process| &process.key).map(|(_, key)| key))
            .chain(self.joins.iter().flat_map(|join| &join.terms))
            .chain(&self.condition)
            .chain(alert)
            .chain(self.window.iter().flat_map(sql::Window::expressions))
            .chain(&self.group_by)
            .chain(&self.having)
    }

    /// The expressions of the select list as they are written there: for an item with an alias, its definition.
    pub fn written_items(&self) -> impl Iterator<Item = &Expr<'q>> {
        self.items.iter().flat_map(Item::expressions).map(|expr| match expr.node {
            Node::Alias(id) if self.aliases[id].is_defined_by(expr) => &self.aliases[id].expr,
            _ => expr,
        })
    }

    /// Whether a group gives one row. If not, every row of a window goes on.
    pub fn has_one_row_per_group(&self) -> bool {
        !self.group_by.is_empty() || self.output_expressions().any(|expr| expr.facts.aggregates)
    }

    /// Whether anything after the grouping reads a group's first row.
    pub fn reads_first_row(&self) -> bool {
        self.output_expressions().chain(&self.having).any(|expr| expr.facts.reads_row)
            || self.condition.iter().any(|term| term.facts.phase >= Phase::Grouped)
    }
}
