//! Resolves the clauses of a `SELECT`.

use brooklet_core::compact::CompactSort;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use brooklet_sql::{self as sql, AlertKind, ExprKind as K, JoinKind, Select};
use indexmap::IndexSet;

use super::expr::{Expr, Facts, Node, Phase};
use super::resolver::{Place, Resolver};
use super::{Alert, Join, LogicalPlan, SortKey};
use crate::scope::{Path, Scope, SourceSet};
use crate::{Catalog, PlanError, RelationKind};

impl<'q> LogicalPlan<'q> {
    /// Notes in `scope` the columns that the query uses, and adds to `warnings`.
    pub fn resolve(
        select: &'q Select,
        scope: &mut Scope,
        catalog: &dyn Catalog,
        limits: Limits,
        warnings: &mut IndexSet<Diagnostic>,
    ) -> Result<Self, PlanError> {
        let mut resolver = Resolver::new(scope, limits);
        resolver.catalog = Some(catalog);
        resolver.has_window = select.window.is_some();
        resolver.has_alert = select.alert.is_some();
        let (process, everything) = resolver.process(select)?.unzip();
        resolver.define_aliases(select)?;
        let items = match everything {
            Some(everything) => vec![everything],
            None => resolver.items(&select.items)?,
        };
        let shows_alert_state = resolver.shows_alert_state;
        let joins = resolver.joins(select)?;
        let condition = resolver.resolve_all(select.condition.iter().flat_map(sql::Expr::conjuncts), Place::WHERE)?;
        let alert = select.alert.as_deref().map(|alert| resolver.alert(alert, select)).transpose()?;
        let window = select.window.as_ref().map(|window| resolver.window(window)).transpose()?;
        let group_by = resolver.group_keys(&select.group_by)?;
        let having = resolver.resolve_all(&select.having, Place::HAVING)?.pop();
        let order_by = resolver.sort_keys(&select.order_by, Place::SELECT)?;
        let emit = select.emit.as_deref().map(|emit| resolver.emit(emit)).transpose()?;
        warnings.extend(resolver.warnings);
        let aliases = resolver.aliases;
        let plan = Self {
            syntax: select,
            aliases,
            items,
            process,
            joins,
            condition,
            alert,
            window,
            group_by,
            having,
            order_by,
            emit,
            shows_alert_state,
        };
        plan.check_alert_order().map(|()| plan)
    }

    /// Refuses what would have to run before the alert and after it.
    fn check_alert_order(&self) -> Result<(), PlanError> {
        let Some(alert) = &self.alert else { return Ok(()) };
        let nodes = Expr::nodes(self.expressions(), &self.aliases);
        let message = if nodes.iter().any(|expr| matches!(expr.node, Node::Aggregate { .. })) {
            "ALERT takes no aggregates; compute them in a subquery or a view"
        } else if self.condition.iter().any(|term| term.facts.phase >= Phase::Grouped) {
            "WHERE comes before ALERT, so it cannot read the alert's state; move that term to HAVING"
        } else {
            return Ok(());
        };
        Err(PlanError::at(&alert.syntax.span, message))
    }
}

impl<'q> Resolver<'_, 'q> {
    fn joins(&mut self, select: &'q Select) -> Result<Vec<Join<'q>>, PlanError> {
        let driver = self.scope.driver;
        let has_silence_alert = select.alert.as_ref().is_some_and(|alert| alert.is_of_silence());
        let mut joins = Vec::new();
        for (syntax, position) in select.joins.iter().zip(1..) {
            let (source, kind) = match (position == driver, syntax.kind) {
                // The alert itself stands for the table's rows that nothing matches.
                (false, JoinKind::Right) if has_silence_alert => (position, JoinKind::Inner),
                (false, kind) => (position, kind),
                // `FROM table JOIN stream` runs as `FROM stream JOIN table`.
                (true, JoinKind::Left) => (0, JoinKind::Right),
                (true, JoinKind::Right) => (0, JoinKind::Left),
                (true, kind) => (0, kind),
            };
            joins.push(Join { syntax, source, kind, terms: Vec::new(), earlier: SourceSet::default() });
        }
        joins.compact_sort_by_key(|join| self.scope.sources[join.source].relation.kind != RelationKind::Stream);

        self.visible = SourceSet::only(driver);
        for join in &mut joins {
            // Under an alert of silence, the alert's own checks say what its table's join must be.
            if !has_silence_alert {
                self.check_kind(join)?;
            }
            join.earlier = self.visible;
            self.visible = self.visible | SourceSet::only(join.source);
            let terms = self.resolve_all(join.syntax.on.iter().flat_map(sql::Expr::conjuncts), Place::ON)?;
            let has_link = terms.iter().any(|term| is_link(term, join.source));
            for term in terms {
                let term = self.without_tautology(term, join, has_link)?;
                join.terms.push(term);
            }
        }
        self.visible = self.scope.all();
        self.scope.keeps_every_event = joins.iter().all(|join| {
            matches!(join.kind, JoinKind::Left | JoinKind::Full) && !self.scope.streams().contains(join.source)
        });
        Ok(joins)
    }

    fn check_kind(&self, join: &Join<'q>) -> Result<(), PlanError> {
        let table = &self.scope.sources[join.source].relation;
        if table.kind != RelationKind::LookupTable || !matches!(join.kind, JoinKind::Right | JoinKind::Full) {
            return Ok(());
        }
        let message = format!(
            "{} JOIN cannot keep the unmatched rows of `{}`, which is asked for one key at a time; write JOIN or LEFT \
             JOIN, or find the devices that do not report with ALERT … WHEN SILENT",
            join.kind.keyword(),
            table.name
        );
        Err(PlanError::at(&join.syntax.source.name.span, message))
    }

    /// In `SELECT t.id AS id … JOIN t ON id = t.id`, the alias would equate the table with itself and so join every
    /// pair of rows. There the bare name is the column of an earlier source. `has_link` says whether another term ties
    /// the two sides together, in which case that holds only for an alias that is named after its column.
    fn without_tautology(&mut self, term: Expr<'q>, join: &Join<'q>, has_link: bool) -> Result<Expr<'q>, PlanError> {
        let joined = SourceSet::only(join.source);
        let Some(sides) = term.as_equality().filter(|sides| sides.iter().all(|side| side.facts.sources == joined))
        else {
            return Ok(term);
        };
        for (position, side) in sides.into_iter().enumerate() {
            let (&Node::Alias(id), K::Name(name)) = (&side.node, &side.syntax.kind) else { continue };
            let may_be_column = join.earlier.iter().any(|source| self.scope.sources[source].relation.may_have(name));
            if may_be_column && (self.aliases[id].shadows || !has_link) {
                let mut operands = term.operands.clone();
                operands[position] = self.column(None, name, &Path::new(), side.syntax)?;
                let facts = Facts::of_all(&operands);
                return Ok(self.node(term.node.clone(), operands, term.syntax, facts));
            }
        }
        Ok(term)
    }

    fn alert(&mut self, syntax: &'q sql::Alert, select: &Select) -> Result<Alert<'q>, PlanError> {
        let problem = match self.scope.streams().len() {
            0 => Some("watches a stream, and this query reads a table"),
            1 if select.window.is_none() => None,
            1 => Some("takes no window; put the window in a subquery or a view, and raise the alert on its rows"),
            _ => Some("watches one stream; put the join in a subquery or a view, and raise the alert on its rows"),
        };
        if let Some(problem) = problem {
            return Err(PlanError::at(&syntax.span, format!("ALERT {problem}")));
        }
        check_keys("ALERT BY", &syntax.keys)?;
        let place = Place::per_row("ALERT");
        let mut alert = Alert { syntax, keys: self.resolve_all(&syntax.keys, place)?, raise: None, clear: None };
        if let AlertKind::Threshold { raise, clear, .. } = &syntax.kind {
            alert.raise = Some(self.resolve(raise, place)?);
            alert.clear = self.resolve_all(clear, place)?.pop();
        }
        Ok(alert)
    }

    fn window(&mut self, window: &'q sql::Window) -> Result<sql::Window<Expr<'q>>, PlanError> {
        check_keys("PARTITION BY", &window.partition_by)?;
        window.try_map(|expr| self.resolve(expr, Place::per_row("a window")))
    }

    fn emit(&mut self, emit: &'q sql::Emit) -> Result<sql::Emit<Expr<'q>>, PlanError> {
        check_keys("EMIT BY", &emit.keys)?;
        if let Some(constant) = emit.watched.iter().map(|it| &it.value).find(|value| value.as_literal().is_some()) {
            let remedy = "write the name of a column or alias, in backticks if it needs quotes";
            return Err(PlanError::at(&constant.span, format!("{constant} never changes; {remedy}")));
        }
        emit.try_map(|expr| self.resolve(expr, Place { name: "EMIT", latest: Phase::Numbered }))
    }

    fn group_keys(&mut self, keys: &'q [sql::Expr]) -> Result<Vec<Expr<'q>>, PlanError> {
        check_keys("GROUP BY", keys)?;
        self.resolve_all(keys, Place::per_row("GROUP BY"))
    }

    pub(super) fn sort_keys(&mut self, keys: &'q [sql::OrderKey], place: Place) -> Result<Vec<SortKey<'q>>, PlanError> {
        let sort_key = |key: &'q sql::OrderKey| match key.expr.as_literal() {
            Some(_) => {
                Err(PlanError::at(&key.expr.span, "ORDER BY takes a column or alias, not a position or a string"))
            }
            None => Ok(SortKey { expr: self.resolve(&key.expr, place)?, descending: key.descending }),
        };
        keys.iter().map(sort_key).collect()
    }
}

/// Whether `term` equates something of the joined source with something of another.
fn is_link(term: &Expr<'_>, joined: usize) -> bool {
    term.as_equality().is_some() && term.facts.sources.contains(joined) && term.facts.sources.len() > 1
}

/// Refuses a literal, which is the same key for every row.
pub(super) fn check_keys(clause: &str, keys: &[sql::Expr]) -> Result<(), PlanError> {
    let Some(key) = keys.iter().find(|key| key.as_literal().is_some()) else { return Ok(()) };
    let remedy = "write the name of a column or alias, in backticks if it needs quotes";
    Err(PlanError::at(&key.span, format!("{clause} {key} would put all rows in one group; {remedy}")))
}
