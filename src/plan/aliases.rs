//! Aliases that other expressions reuse.
//!
//! Invariant: reading an alias gives what computing it once would give, and fails only where it is
//! read. A small alias of plain operators is copied to each use. Any other goes in a hidden column,
//! so no function runs twice and a chain of aliases cannot blow up.

use foldhash::{HashMap, HashSet};

use super::PlanError;
use super::calls::function_of;
use super::hidden::{Pending, Phase, Work, hidden_reads};
use super::lower::{Facts, Lowering, Place};
use crate::data::Text;
use crate::expr::{Expr, Role};
use crate::operator::compute::Computation;
use crate::sql::{self, ExprKind as K, Name, Select, Span};

/// Up to this size, computing an alias again costs less than a hidden column.
const CHEAP_SIZE: usize = 24;

pub struct Alias {
    pub expr: Expr,
    pub facts: Facts,
    /// Whether it is computed from a column of its own name.
    pub shadows: bool,
}

struct Definition<'a> {
    name: &'a Name,
    expr: &'a sql::Expr,
}

impl Lowering {
    /// Lowers every alias, each after those that it reads.
    pub fn define_aliases(&mut self, select: &Select) -> Result<(), PlanError> {
        let definitions = definitions(select)?;
        let positions: HashMap<&str, usize> =
            definitions.iter().zip(0..).map(|(it, at)| (&*it.name.text, at)).collect();
        let mentioned = |expr| -> Vec<usize> {
            self.names_in(expr).into_iter().filter_map(|name| positions.get(name).copied()).collect()
        };
        let mut reads: Vec<_> = definitions.iter().map(|definition| mentioned(definition.expr)).collect();
        let shadows: Vec<_> = reads.iter().zip(0..).map(|(reads, own)| reads.contains(&own)).collect();
        reads.iter_mut().zip(0..).for_each(|(reads, own)| reads.retain(|&other| other != own));
        let reused: HashSet<usize> = other_expressions(select).flat_map(mentioned).chain(reads.concat()).collect();

        for position in in_order(&reads).map_err(|position| cycle(definitions[position].name))? {
            let definition = &definitions[position];
            let (expr, facts) = self.within(Place::SELECT, |this| this.lower_value(definition.expr))?;
            let mut alias = Alias { expr, facts, shadows: shadows[position] };
            if reused.contains(&position) && !self.is_better_copied(&alias, definition.name)? {
                alias = self.hoist(alias, definition);
            }
            self.aliases.insert(definition.name.text.clone(), alias);
        }
        Ok(())
    }

    fn is_better_copied(&self, Alias { expr, facts, .. }: &Alias, name: &Name) -> Result<bool, PlanError> {
        let fits = facts.size <= self.environment.limits.sql_depth;
        if expr.is_stateful() && !fits {
            let message =
                format!("`{}` counts hits and is too long to reuse (limits.sql_depth); shorten it", name.text);
            return Err(PlanError::at(&name.span, message));
        }
        // Hits belong to the clause that reads them. Groups are few, and WHERE can read their values only in place.
        let belongs_in_place = expr.is_stateful() || (facts.phase == Phase::Grouped && expr.is_deterministic());
        Ok((belongs_in_place && fits) || (facts.size <= CHEAP_SIZE && !facts.calls_function))
    }

    fn hoist(&mut self, Alias { expr, facts, shadows }: Alias, definition: &Definition<'_>) -> Alias {
        let name = self.hidden.new_name("alias");
        let read = Computation::read_alias(&name);
        let (reads, written) = (hidden_reads([&expr]), format!("{} AS {}", definition.expr, definition.name.text));
        self.hidden.pending.push(Pending {
            name,
            work: Work::Compute(Computation::Alias(expr)),
            phase: facts.phase,
            reads,
            written,
        });
        // Being computed for an earlier clause, it may have to travel on a group's first row.
        let reads_row = facts.reads_row || facts.phase < Phase::Grouped;
        Alias { expr: read, facts: Facts { size: 4, calls_function: false, reads_row, ..facts }, shadows }
    }

    /// What `name` stands for here, if that is an alias and not a column.
    pub fn alias(&mut self, name: &str, span: &Span) -> Result<Option<Expr>, PlanError> {
        let Some(alias) = self.aliases.get(name) else { return Ok(None) };
        let Facts { phase, aggregates, .. } = alias.facts;
        if self.place == Place::ON && phase > Phase::Event {
            return Ok(None);
        }
        if phase > self.place.latest || (aggregates && !self.place.takes_aggregates()) {
            let message =
                format!("`{name}` is known only once rows are grouped, so it cannot stand in {}", self.place.name);
            return if alias.shadows { Ok(None) } else { Err(PlanError::at(span, message)) };
        }
        if self.place == Place::WHERE && aggregates && alias.shadows {
            let warning = format!("`{name}` in WHERE is the alias of an aggregate; for the column, rename the alias");
            self.warnings.insert(warning);
        }
        self.copied += alias.facts.size;
        if self.copied > self.environment.limits.sql_bytes {
            return Err(PlanError::at(span, "with its aliases written out, the rule is larger than limits.sql_bytes"));
        }
        self.facts.add(alias.facts);
        Ok(Some(alias.expr.clone().behind_alias()))
    }

    /// The bare names in `expr`, but for qualifiers and keys of the metadata.
    fn names_in<'a>(&self, expr: &'a sql::Expr) -> Vec<&'a str> {
        let (mut names, mut unvisited) = (Vec::new(), vec![expr]);
        while let Some(expr) = unvisited.pop() {
            match &expr.kind {
                K::Name(name) => names.push(name.as_str()),
                K::Member { .. } if self.qualified(expr).is_some() => {}
                _ if role_of(expr) == Some(Role::Meta) => {}
                _ => unvisited.extend(expr.children()),
            }
        }
        names
    }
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
        match role_of(expr) {
            // Rows are unnested last, so until then the alias is the array, as in eKuiper.
            Some(Role::Unnest) => definitions.extend(expr.children().first().map(|expr| Definition { name, expr })),
            Some(Role::ChangedColumns | Role::Extract) => {}
            _ => definitions.push(Definition { name, expr }),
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
