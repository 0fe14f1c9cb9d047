//! Expands a query into the tree of all the queries that it reads, and describes each from the inside out.
//!
//! Invariant: a view or a named query is expanded afresh wherever it is read, and the whole tree is bounded.

use std::sync::Arc;

use brooklet_core::data::{Text, Value, counted};
use brooklet_core::diagnostic::{Diagnostic, Excerpt, Focus};
use brooklet_expr::SharedFunction;
use brooklet_sql::{self as sql, Name, NamedQuery, Select, ViewBody};
use brooklet_table::{Lookup, Matches};

use super::derived::Derived;
use super::{Demand, InnerSource, Nesting};
use crate::mutable::no_rows_for_table;
use crate::scope::Scope;
use crate::select::{self, Purpose};
use crate::{Catalog, PlanError, PlanOptions, Relation, RelationKind, interval};

/// The most queries that one rule can be made of.
const MAX_QUERIES: usize = 256;

/// How deep queries can read each other.
const MAX_DEPTH: usize = 32;

/// A query, with the queries that it reads.
pub struct Node {
    pub select: Arc<Select>,
    pub place: Place,
    pub options: PlanOptions,
    /// One for each source of `select`. That of a stream or table is `None`.
    pub sources: Vec<Option<Branches>>,
}

/// What one source of a query stands for: a single query, or those of a `UNION ALL`.
pub struct Branches {
    pub queries: Vec<Branch>,
    pub relation: Arc<Relation>,
    pub warnings: Vec<Diagnostic>,
}

pub struct Branch {
    pub node: Node,
    pub output: Derived,
    /// What it needs of each of its sources, whatever its own reader needs.
    pub demands: Vec<Demand>,
    /// The names that a union gives its columns, where those are not its own.
    pub renamed: Option<Vec<Text>>,
    /// Whether its columns go to a union by name, and not by position.
    has_wildcard: bool,
    /// Whether it takes each row by itself, and all its streams have a `TIMESTAMP`.
    can_take_event_time: bool,
}

/// The views through which a query was reached, the outermost first, each with the name by which it was read.
#[derive(Clone, Default)]
pub struct Place(Vec<(Name, Arc<ViewBody>)>);

impl Place {
    /// Moves a diagnostic about a view's text to where the outermost query names a view, and says where in it the cause is.
    pub fn locate(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let (Some((read, _)), Some((view, body))) = (self.0.first(), self.0.last()) else { return diagnostic };
        let mut context = format!("in the view `{}`", view.text);
        if let Focus::Span(span) = &diagnostic.location.focus {
            let start = span.start.saturating_sub(body.offset);
            let Excerpt { line, column, .. } = Excerpt::at(&body.statement, start..start);
            context += &format!(" (its line {line}, column {column})");
        }
        diagnostic.message = format!("{context}, {}", diagnostic.message);
        diagnostic.with_focus(Focus::Span(read.span.clone()))
    }
}

/// Builds the tree of one statement.
pub struct Expander<'a> {
    catalog: Describing<'a>,
    purpose: Purpose,
    queries: usize,
    /// The views that the tree reads.
    pub views: Vec<Text>,
}

/// Where a query stands, which decides what its names mean.
#[derive(Clone, Copy)]
struct Context<'a> {
    /// The queries that an enclosing `WITH` names.
    named: &'a [&'a NamedQuery],
    place: &'a Place,
    options: &'a PlanOptions,
    depth: usize,
}

impl<'a> Expander<'a> {
    pub fn new(catalog: &'a dyn Catalog, purpose: Purpose) -> Self {
        Self { catalog: Describing(catalog), purpose, queries: 0, views: Vec::new() }
    }

    /// The tree of a whole statement.
    pub fn root(&mut self, select: &Select, options: &PlanOptions) -> Result<Branch, PlanError> {
        self.query(select, Context { named: &[], place: &Place::default(), options, depth: 0 })
    }

    fn query(&mut self, select: &Select, outer: Context<'_>) -> Result<Branch, PlanError> {
        self.queries += 1;
        if self.queries > MAX_QUERIES || outer.depth > MAX_DEPTH {
            let message = format!(
                "with its views written out, this has more than {MAX_QUERIES} queries or {MAX_DEPTH} levels of them; \
                 split it at a memory topic"
            );
            return Err(outer.place.locate(PlanError::at(&select.span, message)));
        }
        let named: Vec<_> = outer.named.iter().copied().chain(&select.named_queries).collect();
        let context = Context { named: &named, depth: outer.depth + 1, ..outer };
        let mut sources = Vec::new();
        for source in select.sources() {
            sources.push(self.source(source, context)?);
        }

        let has_wildcard = select.items.iter().any(|item| matches!(item.expr.kind, sql::ExprKind::Wildcard(_)));
        if select.only_passes_on()
            && let Some(Some(branches)) = sources.first_mut()
            && branches.queries.len() == 1
        {
            return Ok(Branch { has_wildcard, ..branches.queries.remove(0) });
        }
        let mut node = Node {
            select: Arc::new(select.clone()),
            place: outer.place.clone(),
            options: outer.options.clone(),
            sources,
        };
        self.time_joined_queries(&mut node, context)?;
        self.describe(node, has_wildcard, outer).map_err(|error| outer.place.locate(error))
    }

    /// A join by time reads its streams' `TIMESTAMP` with or without `isEventTime`, so it does that through a view too.
    fn time_joined_queries(&mut self, node: &mut Node, context: Context<'_>) -> Result<(), PlanError> {
        let scope = Scope::of(&node.select, &self.catalog, self.purpose == Purpose::Rule, &node.relations());
        let joins_by_time = scope.and_then(|scope| interval::goes_by_time(&node.select, &scope));
        if context.options.is_event_time || !joins_by_time.unwrap_or(false) {
            return Ok(());
        }
        let options = PlanOptions { is_event_time: true, ..context.options.clone() };
        for (source, branches) in node.select.sources().zip(&mut node.sources) {
            if branches.as_ref().is_some_and(Branches::can_take_event_time) {
                *branches = self.source(source, Context { options: &options, ..context })?;
            }
        }
        Ok(())
    }

    /// Plans the query only to learn what it gives and needs.
    fn describe(&self, node: Node, has_wildcard: bool, context: Context<'_>) -> Result<Branch, PlanError> {
        let sources =
            node.relations().into_iter().map(|relation| Some(InnerSource { relation: relation?, feed: None }));
        let is_inner = context.depth > 0;
        let nesting = Nesting { sources: sources.collect(), is_described: true, is_inner, ..Nesting::default() };
        let part = select::lay_out(&node.select, &self.catalog, &node.options, self.purpose, nesting)?;
        let is_timed = |input: &crate::Input| {
            input.relation.kind != RelationKind::Stream || input.relation.options.timestamp.is_some()
        };
        let can_take_event_time = part.is_row_by_row
            && part.reads.inputs.iter().all(is_timed)
            && node.sources.iter().flatten().all(Branches::can_take_event_time);
        let output = part.output.expect("a query that is described has an output");
        Ok(Branch { node, output, demands: part.demands, renamed: None, has_wildcard, can_take_event_time })
    }

    /// `None` for a stream or table.
    fn source(&mut self, source: &sql::Source, context: Context<'_>) -> Result<Option<Branches>, PlanError> {
        let name = &source.name;
        let queries = if !source.branches.is_empty() {
            source.branches.iter().map(|select| self.query(select, context)).collect::<Result<_, _>>()?
        } else if let Some(position) = source.position_among(context.named) {
            let earlier = Context { named: &context.named[..position], ..context };
            vec![self.query(&context.named[position].select, earlier)?]
        } else if let Some(body) = self.catalog.relation(&name.text).and_then(|relation| relation.view.clone()) {
            vec![self.view(name, body, context)?]
        } else {
            return Ok(None);
        };
        if source.is_bounded && self.purpose == Purpose::Rule && !self.catalog.has_history() {
            return Err(context.place.locate(no_rows_for_table(&name.text, &name.span)));
        }
        let kind = if self.purpose == Purpose::Rule { RelationKind::Stream } else { RelationKind::LookupTable };
        Branches::new(source, queries, kind).map(Some).map_err(|error| context.place.locate(error))
    }

    fn view(&mut self, name: &Name, body: Arc<ViewBody>, context: Context<'_>) -> Result<Branch, PlanError> {
        if context.place.0.iter().any(|(outer, _)| outer.text == name.text) {
            let message = format!("the view `{}` would read itself; have it read a stream", name.text);
            return Err(context.place.locate(PlanError::at(&name.span, message)));
        }
        if !self.views.contains(&name.text) {
            self.views.push(name.text.clone());
        }
        let mut place = context.place.clone();
        place.0.push((name.clone(), body.clone()));
        self.query(&body.select, Context { named: &[], place: &place, ..context })
    }
}

impl Node {
    fn relations(&self) -> Vec<Option<Arc<Relation>>> {
        self.sources.iter().map(|branches| Some(branches.as_ref()?.relation.clone())).collect()
    }
}

impl Branches {
    fn new(source: &sql::Source, mut queries: Vec<Branch>, kind: RelationKind) -> Result<Self, PlanError> {
        let mut warnings = Vec::new();
        let output = match &queries[..] {
            [only] => only.output.clone(),
            _ => Derived::union(&match_columns(&mut queries, &source.branches, &mut warnings)?)?,
        };
        Ok(Self { queries, relation: Arc::new(output.into_relation(&source.name.text, kind)), warnings })
    }

    fn can_take_event_time(&self) -> bool {
        self.queries.iter().all(|branch| branch.can_take_event_time)
    }
}

/// Gives the columns of each query of a union the names that the first has at their positions. Where any has a
/// wildcard, or columns that the data decides, they all keep their names.
fn match_columns(
    queries: &mut [Branch],
    written: &[Select],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<(Derived, sql::Span)>, PlanError> {
    let goes_by_name = queries.iter().any(|branch| branch.has_wildcard || branch.output.others.is_some());
    let names: Vec<Text> = queries[0].output.columns.keys().cloned().collect();
    let mut outputs = Vec::new();
    for (branch, Select { span, .. }) in queries.iter_mut().zip(written) {
        let mut output = branch.output.clone();
        if !goes_by_name && output.columns.keys().ne(&names) {
            if output.columns.len() != names.len() {
                let message = format!(
                    "this query gives {}, and the first of its UNION ALL gives {}; select NULL AS name for one that it lacks",
                    counted(output.columns.len() as u64, "column"),
                    names.len()
                );
                return Err(PlanError::at(span, message));
            }
            let mut pairs = output.columns.keys().zip(&names);
            if let Some((own, given)) = pairs.find(|(own, given)| own != given && names.contains(own)) {
                let warning = format!("UNION ALL goes by position, so this query's `{own}` is sent as `{given}`");
                warnings.push(Diagnostic::at(span, warning).with_help("list the columns in one order").into_warning());
            }
            output.rename(&names);
            branch.renamed = Some(names.clone());
        }
        outputs.push((output, span.clone()));
    }
    Ok(outputs)
}

/// The catalog for a plan that is only described, which must not build an index or copy a table.
struct Describing<'a>(&'a dyn Catalog);

impl Catalog for Describing<'_> {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.0.relation(name)
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn lookup(&self, _: &str, _: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        Ok(Arc::new(NeverProbed))
    }

    fn function(&self, name: &str) -> Option<SharedFunction> {
        self.0.function(name)
    }

    fn has_history(&self) -> bool {
        self.0.has_history()
    }
}

/// Stands for a table in a plan that will not run.
pub struct NeverProbed;

impl Lookup for NeverProbed {
    fn probe(&self, _keys: &[Value], _answer: &mut dyn FnMut(Matches<'_>)) {}
}
