//! Plans a query that reads other queries: views, those of a `WITH`, subqueries and the branches of a `UNION ALL`.
//!
//! It takes two passes. The first ([`tree`]) goes from the inside out, and learns what each query gives and what it needs
//! of its sources. The second hands those needs inwards, plans each query for them, and grafts its steps onto its reader's.
//!
//! Invariant: all the queries run in one pipeline, and none does work that its reader has no use for. So an inner query
//! computes no column that is not read, and sorts rows only if some later step needs them in order.

mod derived;
mod feed;
mod tree;

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_sql::{self as sql, Select, ViewBody};

pub use self::derived::{Derived, PassedKey};
pub use self::feed::{add_feed, align_for_join, handover};
pub use self::tree::NeverProbed;
use self::tree::{Branch, Branches, Expander};
use super::history::{WithHistory, reads_history};
use super::part::Part;
use super::select::{self, Purpose};
use super::{Catalog, Mention, PlanError, PlanOptions, Relation, RelationKind};
use crate::operator::interval_join::IDLE_TIMEOUT;
use crate::operator::watermark::Order;

/// What a query needs of an inner query that it reads.
#[derive(Clone, Default)]
pub struct Demand {
    /// `None` for all.
    pub columns: Option<Vec<Text>>,
    /// Set where some later step goes by event time: the order in which it needs its rows.
    pub order: Option<Order>,
    /// Whether each row is an event of its own, as it is to a window, and not part of a result.
    pub takes_single_rows: bool,
    /// Whether it would not notice columns besides those that it needs.
    pub ignores_other_columns: bool,
    pub reads_meta: bool,
    pub is_joined_by_time: bool,
}

/// Where a query stands among the others of its statement. The default is that of one which stands alone.
#[derive(Default)]
pub struct Nesting {
    /// For each source that is an inner query, by its position.
    pub sources: Vec<Option<InnerSource>>,
    /// What its reader needs. The outermost query has none.
    pub demand: Option<Demand>,
    /// The names that a union gives its columns, each after its own.
    pub renamed: Vec<(Text, Text)>,
    /// Whether it is planned only to learn its output and its demands.
    pub is_described: bool,
    /// Whether another query reads it.
    pub is_inner: bool,
    /// Its position in [`Plan::queries`](crate::Plan::queries).
    pub number: usize,
}

/// A source that is an inner query.
pub struct InnerSource {
    pub relation: Arc<Relation>,
    /// `None` while its reader is only described.
    pub feed: Option<Feed>,
}

/// The planned queries of one source, and what they were planned for.
pub struct Feed {
    branches: Vec<Part>,
    demand: Demand,
}

impl Feed {
    /// See [`Part::is_transparent`].
    pub fn is_transparent(&self) -> bool {
        matches!(&self.branches[..], [only] if only.is_transparent)
    }
}

impl Nesting {
    pub fn relations(&self) -> Vec<Option<Arc<Relation>>> {
        self.sources.iter().map(|source| Some(source.as_ref()?.relation.clone())).collect()
    }

    /// The planned query that the first source is, unless that is a union or no query.
    pub fn first_query(&self) -> Option<&Part> {
        match &self.sources.first()?.as_ref()?.feed.as_ref()?.branches[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn take_feed(&mut self, source: usize) -> Option<Feed> {
        self.sources.get_mut(source)?.as_mut()?.feed.take()
    }
}

/// One of the queries that a rule is made of, for explaining what its stages do.
pub struct PlannedQuery {
    pub select: Arc<Select>,
    /// Their spans are of the text that `select` was parsed from.
    pub mentions: Vec<Mention>,
}

/// Lays out the steps of `select` and of every query that it reads.
pub fn lay_out(
    select: &Select,
    catalog: &dyn Catalog,
    options: &PlanOptions,
    purpose: Purpose,
) -> Result<Part, PlanError> {
    let is_query = |source: &sql::Source| !source.branches.is_empty() || view_named(source, catalog).is_some();
    if select.named_queries.is_empty() && !select.sources().any(is_query) {
        return select::lay_out(select, catalog, options, purpose, Nesting::default());
    }
    let mut expander = Expander::new(catalog, purpose);
    let root = expander.root(select, options)?;
    let mut composer = Composer { catalog, purpose, queries: Vec::new(), warnings: Vec::new() };
    let mut part = composer.plan(&root, None)?;
    part.mentions = composer.queries.iter().flat_map(|query| query.mentions.clone()).collect();
    part.queries = composer.queries;
    part.warnings = composer.warnings;
    part.views = expander.views;
    Ok(part)
}

/// Refuses a view that no rule or query could read. The error's span is of the text that `view` was parsed from.
pub fn check_view(view: &ViewBody, catalog: &dyn Catalog, options: &PlanOptions) -> Result<(), PlanError> {
    if reads_history(&view.select, catalog) {
        let catalog = WithHistory { catalog, keeps_watermark_keys: false };
        let describe = |is_event_time| {
            let options = PlanOptions { is_event_time, asked_at: Some(options.started), ..options.clone() };
            Expander::new(&catalog, Purpose::Rule).root(&view.select, &options).map(drop)
        };
        return describe(false).or_else(|error| describe(true).map_err(|_| error));
    }
    let describe =
        |purpose, options: &PlanOptions| Expander::new(catalog, purpose).root(&view.select, options).map(drop);
    // It is for each rule that reads the view to choose event time.
    let in_event_time = PlanOptions { is_event_time: true, ..options.clone() };
    let in_a_rule =
        || describe(Purpose::Rule, options).or_else(|error| describe(Purpose::Rule, &in_event_time).map_err(|_| error));
    if !starts_from_table(&view.select, catalog) {
        return in_a_rule();
    }
    // A mutable stream is a table to a query, and the stream of its changes to a rule.
    let goes_by_time = |query: &&Select| query.window.is_some() || query.alert.is_some() || query.emit.is_some();
    let is_for_rules = view.select.with_inner_queries().iter().any(goes_by_time);
    describe(Purpose::TableQuery, options)
        .or_else(|of_query| in_a_rule().map_err(|of_rule| if is_for_rules { of_rule } else { of_query }))
}

/// Whether the query reads the rows that a table holds, and so ends by itself.
pub fn starts_from_table(select: &Select, catalog: &dyn Catalog) -> bool {
    let mut visited = Vec::new();
    let mut source = select.outside_sources()[0].source.clone();
    while let Some(view) = view_named(&source, catalog).filter(|_| !source.is_bounded) {
        if visited.contains(&source.name.text) {
            return false;
        }
        visited.push(source.name.text);
        source = view.select.outside_sources()[0].source.clone();
    }
    source.is_bounded || catalog.relation(&source.name.text).is_some_and(|it| it.kind != RelationKind::Stream)
}

fn view_named(source: &sql::Source, catalog: &dyn Catalog) -> Option<Arc<ViewBody>> {
    catalog.relation(&source.name.text)?.view.clone()
}

/// The second pass.
struct Composer<'a> {
    catalog: &'a dyn Catalog,
    purpose: Purpose,
    queries: Vec<PlannedQuery>,
    warnings: Vec<Diagnostic>,
}

impl Composer<'_> {
    /// `demand` is `None` for the outermost query.
    fn plan(&mut self, branch: &Branch, mut demand: Option<Demand>) -> Result<Part, PlanError> {
        let node = &branch.node;
        let number = self.queries.len();
        self.queries.push(PlannedQuery { select: node.select.clone(), mentions: Vec::new() });
        let mut options = node.options.clone();
        let mut renamed = Vec::new();
        if let Some(demand) = &mut demand {
            renamed = branch.output.columns.keys().cloned().zip(branch.renamed.iter().flatten().cloned()).collect();
            demand.columns.iter_mut().flatten().for_each(|column| restore_name(column, &renamed));
            options.send_meta_to_sink = false;
            options.idle_timeout = options.idle_timeout.or(demand.is_joined_by_time.then_some(IDLE_TIMEOUT));
        }

        let mut sources = Vec::new();
        for (branches, own) in node.sources.iter().zip(&branch.demands) {
            let demand = own.and_that_of_reader(demand.as_ref());
            sources.push(branches.as_ref().map(|branches| self.source(branches, demand)).transpose()?);
        }
        let is_inner = demand.is_some();
        let nesting = Nesting { sources, demand, renamed, is_described: false, is_inner, number };
        let mut part = select::lay_out(&node.select, self.catalog, &options, self.purpose, nesting)
            .map_err(|error| node.place.locate(error))?;
        self.queries[number].mentions = std::mem::take(&mut part.mentions);
        let of_unions = node.sources.iter().flatten().flat_map(|branches| branches.warnings.clone());
        for warning in part.warnings.drain(..).chain(of_unions).map(|warning| node.place.locate(warning)) {
            if self.warnings.iter().all(|known| known.text() != warning.text()) {
                self.warnings.push(warning);
            }
        }
        Ok(part)
    }

    fn source(&mut self, branches: &Branches, demand: Demand) -> Result<InnerSource, PlanError> {
        // A union sorts for all of its queries.
        let order = demand.order.map(|order| if branches.queries.len() > 1 { Order::Any } else { order });
        let mut parts = Vec::new();
        for branch in &branches.queries {
            parts.push(self.plan(branch, Some(Demand { order, ..demand.clone() }))?);
        }
        Ok(InnerSource { relation: branches.relation.clone(), feed: Some(Feed { branches: parts, demand }) })
    }
}

/// Turns a name that a union gives into the query's own.
fn restore_name(column: &mut Text, renamed: &[(Text, Text)]) {
    if let Some((own, _)) = renamed.iter().find(|(_, given)| given == column) {
        *column = own.clone();
    }
}

impl Demand {
    /// Adds to what a query needs for itself whatever it only passes on for its reader.
    fn and_that_of_reader(&self, reader: Option<&Self>) -> Self {
        let Some(reader) = reader else { return self.clone() };
        Self {
            order: self.order.or(reader.order),
            reads_meta: self.reads_meta || reader.reads_meta,
            is_joined_by_time: self.is_joined_by_time || reader.is_joined_by_time,
            ..self.clone()
        }
    }
}
