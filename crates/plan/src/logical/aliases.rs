//! The aliases of the select list, which every clause can read.
//!
//! Invariant: reading an alias gives what computing it once would give, and fails only where it is read. A small alias
//! of plain operators is copied to each use. Any other is computed once, so no function runs twice and a chain of
//! aliases cannot blow up.

use brooklet_core::data::Text;
use brooklet_expr::Role;
use brooklet_sql::{self as sql, ExprKind as K, Name, Select};
use foldhash::{HashMap, HashSet};

use super::calls::function_of;
use super::expr::{Expr, Facts, Node, Phase};
use super::resolver::{Place, Resolver};
use crate::PlanError;
use crate::digest::Digest;

/// Up to this size, computing an alias again costs less than a hidden column.
const CHEAP_SIZE: usize = 24;

/// What reading a hidden column counts as, in [`Facts::size`].
pub(super) const HIDDEN_READ_SIZE: usize = 4;

/// A position among the aliases of a plan.
pub type AliasId = usize;

pub struct Alias<'q> {
    pub name: &'q Name,
    pub expr: Expr<'q>,
    /// Whether it is read more than once, and costs too much to be copied to each use.
    pub is_computed_once: bool,
    pub meaning: Digest,
    /// Whether it is computed from a column of its own name. Where it cannot stand, the name is that column.
    pub(super) shadows: bool,
}

struct Definition<'q> {
    name: &'q Name,
    expr: &'q sql::Expr,
    /// The call of `unnest`, where `expr` is its array.
    unnest: Option<&'q sql::Expr>,
}

impl Alias<'_> {
    /// Whether `read` is the item of the select list that gives it its name.
    pub(super) fn is_defined_by(&self, read: &Expr<'_>) -> bool {
        read.span().start <= self.expr.span().start && self.expr.span().end <= read.span().end
    }

    /// The facts of reading it.
    fn facts(&self) -> Facts {
        if !self.is_computed_once {
            return self.expr.facts;
        }
        let mut facts = self.expr.facts.computed_earlier(HIDDEN_READ_SIZE);
        // Being computed for an earlier clause, it may have to travel on a group's first row.
        facts.reads_row |= facts.phase < Phase::Grouped;
        facts.calls.read_event_time = self.expr.facts.calls.read_event_time;
        facts
    }
}

impl<'q> Resolver<'_, 'q> {
    /// Resolves every alias, each after those that it reads.
    pub(super) fn define_aliases(&mut self, select: &'q Select) -> Result<(), PlanError> {
        let definitions = definitions(select)?;
        let positions: HashMap<&str, usize> = definitions.iter().map(|it| it.name.text.as_str()).zip(0..).collect();
        let mentioned = |expr| -> Vec<usize> {
            self.names_in(expr).bare.into_iter().filter_map(|name| positions.get(name).copied()).collect()
        };
        let mut reads: Vec<_> = definitions.iter().map(|definition| mentioned(definition.expr)).collect();
        for (own, reads) in reads.iter_mut().enumerate() {
            reads.retain(|&other| other != own);
        }
        let reused: HashSet<usize> = other_expressions(select).flat_map(mentioned).chain(reads.concat()).collect();

        for position in in_order(&reads).map_err(|position| cycle(definitions[position].name))? {
            let alias = self.define(&definitions[position], reused.contains(&position))?;
            self.alias_ids.insert(alias.name.text.clone(), self.aliases.len());
            self.aliases.push(alias);
        }
        Ok(())
    }

    fn define(&mut self, definition: &Definition<'q>, is_reused: bool) -> Result<Alias<'q>, PlanError> {
        let name = definition.name;
        let expr = self.resolve(definition.expr, Place::SELECT)?;
        let mut expr = self.as_value(expr);
        // Where nothing else reads the elements, the select list unnests the array itself.
        if let Some(unnest) = definition.unnest.filter(|_| is_reused) {
            let facts = Facts { reads_element: true, ..expr.facts.computed_earlier(0) };
            let facts = Facts { reads_row: facts.reads_row || facts.phase < Phase::Grouped, ..facts };
            expr = self.node(Node::Element, vec![expr], unnest, facts);
        }
        let meaning = match expr.facts.calls.are_volatile {
            // Two aliases of `newuuid()` are two values.
            true => Digest::of("volatile alias").with(&name.text).with(&expr.meaning).finish(),
            false => expr.meaning,
        };
        let names = self.names_in(definition.expr);
        Ok(Alias {
            is_computed_once: is_reused && !self.is_better_copied(expr.facts, name)?,
            shadows: names.bare.iter().chain(&names.qualified).any(|read| *read == name.text),
            name,
            expr,
            meaning,
        })
    }

    fn is_better_copied(&self, facts: Facts, name: &Name) -> Result<bool, PlanError> {
        let fits = facts.size <= self.limits.sql_depth;
        if facts.calls.count_hits && !fits {
            let message =
                format!("`{}` counts hits and is too long to reuse (limits.sql_depth); shorten it", name.text);
            return Err(PlanError::at(&name.span, message));
        }
        // Hits belong to the clause that reads them. Groups are few, and WHERE can read their values only in place.
        let belongs_in_place = facts.calls.count_hits || (facts.phase == Phase::Grouped && !facts.calls.are_volatile);
        Ok((belongs_in_place && fits) || (facts.size <= CHEAP_SIZE && !facts.calls.any))
    }

    /// What `name` stands for in `place`, if that is an alias and not a column.
    pub(super) fn alias(
        &mut self,
        name: &str,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Option<Expr<'q>>, PlanError> {
        let Some(&id) = self.alias_ids.get(name) else { return Ok(None) };
        let Alias { shadows, expr, .. } = &self.aliases[id];
        let Facts { phase, aggregates, sources, .. } = expr.facts;
        if phase > place.latest || (aggregates && !place.takes_aggregates()) {
            let message = format!("`{name}` is known only once rows are grouped, so it cannot stand in {}", place.name);
            return if *shadows { Ok(None) } else { Err(PlanError::at(&syntax.span, message)) };
        }
        let is_joined_later = !sources.is_empty() && (sources & self.visible).is_empty();
        if *shadows && is_joined_later {
            return Ok(None);
        }
        if *shadows && aggregates && place == Place::WHERE {
            let warning = format!("`{name}` in WHERE is the alias of an aggregate; for the column, rename the alias");
            self.warn(syntax, warning);
        }
        Ok(Some(self.read_alias(id, syntax)))
    }

    /// The name, if `expr` is the alias in `unnest(a) AS a`. A function that takes an array reads the column by it.
    pub(super) fn unnested_column(&self, expr: &'q sql::Expr) -> Option<&'q Text> {
        let K::Name(name) = &expr.kind else { return None };
        let alias = &self.aliases[*self.alias_ids.get(name)?];
        (alias.shadows && matches!(alias.expr.node, Node::Element)).then_some(name)
    }

    pub(super) fn read_alias(&self, id: AliasId, syntax: &'q sql::Expr) -> Expr<'q> {
        self.node(Node::Alias(id), Vec::new(), syntax, self.aliases[id].facts())
    }

    /// The names in `expr` that can be columns or aliases, which leaves out qualifiers and keys of the metadata.
    fn names_in(&self, expr: &'q sql::Expr) -> Names<'q> {
        let mut names = Names::default();
        let mut unvisited = vec![expr];
        while let Some(expr) = unvisited.pop() {
            match (&expr.kind, self.qualified(expr)) {
                (K::Name(name), _) => names.bare.push(name),
                (_, Some((_, column))) => names.qualified.push(column),
                _ if role_of(expr) == Some(Role::Meta) => {}
                _ => unvisited.extend(expr.children()),
            }
        }
        names
    }
}

#[derive(Default)]
struct Names<'q> {
    bare: Vec<&'q str>,
    /// The columns that are written with their source.
    qualified: Vec<&'q str>,
}

/// The role of the function, if `expr` is a call of a known one.
pub fn role_of(expr: &sql::Expr) -> Option<Role> {
    let K::Call(call) = &expr.kind else { return None };
    function_of(call, &expr.span).ok().map(|function| function.role())
}

fn definitions(select: &Select) -> Result<Vec<Definition<'_>>, PlanError> {
    let mut seen: HashSet<&Text> = HashSet::default();
    let mut definitions = Vec::new();
    for (name, expr) in select.items.iter().filter_map(|item| Some((item.alias.as_ref()?, &item.expr))) {
        if !seen.insert(&name.text) {
            return Err(PlanError::at(&name.span, format!("`{}` is the alias of two items; rename one", name.text)));
        }
        match (role_of(expr), &expr.children()[..]) {
            (Some(Role::Unnest), [array]) => definitions.push(Definition { name, expr: array, unnest: Some(expr) }),
            (Some(Role::Unnest | Role::ChangedColumns | Role::Extract), _) => {}
            _ => definitions.push(Definition { name, expr, unnest: None }),
        }
    }
    Ok(definitions)
}

/// Every expression of the query that does not define an alias.
fn other_expressions(select: &Select) -> impl Iterator<Item = &sql::Expr> {
    let is_other = |item: &&sql::SelectItem| {
        item.alias.is_none() || matches!(role_of(&item.expr), Some(Role::ChangedColumns | Role::Extract))
    };
    (select.items.iter().filter(is_other).map(|item| &item.expr))
        .chain(select.joins.iter().flat_map(|join| &join.on))
        .chain(select.condition.iter().chain(&select.group_by).chain(&select.having))
        .chain(select.alert.iter().flat_map(|alert| alert.expressions()))
        .chain(select.window.iter().flat_map(sql::Window::expressions))
        .chain(select.emit.iter().flat_map(|emit| emit.expressions()))
        .chain(select.order_by.iter().map(|key| &key.expr))
}

/// An order in which each comes after those that it reads, or else one that is in a cycle.
fn in_order(reads: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    let mut readers = vec![Vec::new(); reads.len()];
    reads.iter().enumerate().for_each(|(reader, reads)| reads.iter().for_each(|&read| readers[read].push(reader)));
    let mut waits: Vec<_> = reads.iter().map(Vec::len).collect();
    let mut order: Vec<_> = (0..reads.len()).filter(|&position| waits[position] == 0).collect();
    let mut done = 0;
    while let Some(&ready) = order.get(done) {
        done += 1;
        for &reader in &readers[ready] {
            waits[reader] -= 1;
            order.extend((waits[reader] == 0).then_some(reader));
        }
    }
    let Some(mut stuck) = waits.iter().position(|&waits| waits > 0) else { return Ok(order) };
    // It may only read from a cycle. Following what it waits for leads into one.
    let mut is_visited = vec![false; reads.len()];
    while !std::mem::replace(&mut is_visited[stuck], true) {
        stuck = reads[stuck].iter().copied().find(|&read| waits[read] > 0).unwrap_or(stuck);
    }
    Err(stuck)
}

fn cycle(name: &Name) -> PlanError {
    let message = "depends on itself through other aliases; rename one, or write the column as stream.column";
    PlanError::at(&name.span, format!("the alias `{}` {message}", name.text))
}
