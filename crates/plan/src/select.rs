//! Plans a `SELECT`: resolves and lowers every clause, then lays out the steps in the order in which they run.
//!
//! down-sampling → conform → watermark → analytic functions → window → joins → `WHERE` → grouping or `ALERT` →
//! `HAVING` → `row_number()` → `ORDER BY` → select list, `DISTINCT` and `LIMIT`
//!
//! Resolving comes first because what a source must keep and check depends on all the clauses.

use std::fmt::Display;
use std::mem::take;

use brooklet_core::data::{self, Text, Value};
use brooklet_core::diagnostic::{Diagnostic, Focus};
use brooklet_expr::{Expr, Strictness};
use brooklet_sql::{self as sql, Select, Window};
use indexmap::IndexSet;

use super::builder::{Builder, Explain, FinalStep, KeptRows, Port, State, Step};
use super::clauses::Clauses;
use super::compose::{self, Demand, Derived, Nesting};
use super::emit::EmitPlan;
use super::grouped::{Grouped, StreamPort};
use super::hidden::{Hidden, Pending, RowNumber, hidden_reads, window_column};
use super::history::{self, Comparison};
use super::joins::{Join, table_join};
use super::logical::{LogicalPlan, Phase, WindowValue};
use super::lower::{Lowering, all_of, equality};
use super::part::{Equalities, Part, Reads};
use super::partition::Division;
use super::pieces::{InputConversion, RowPart};
use super::scope::{Scope, Source};
use super::select_list::SelectList;
use super::settings::QuerySettings;
use super::state_keys::{Counted, StateKeys};
use super::waits::Waits;
use super::{
    Bounds, Catalog, Input, PlanError, PlanOptions, RelationKind, format_1, interval, partition, time_key, timing,
    whole_results, window,
};
use crate::operator::conform::{Conform, Demands};
use crate::operator::distinct::{self, Distinct};
use crate::operator::filter::{Filter, Verdict};
use crate::operator::hold::Hold;
use crate::operator::order::Order;
use crate::operator::project::{Columns, Handover, Project, Projection};
use crate::operator::sample::Sample;
use crate::operator::table_join::UNMATCHED;
use crate::operator::watermark::Order as RowOrder;
use crate::operator::whole::{WholeDistinct, WholeLimit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Rule,
    /// One run over the rows of a keyed table.
    TableQuery,
}

struct Planner<'a> {
    logical: &'a LogicalPlan<'a>,
    select: &'a Select,
    catalog: &'a dyn Catalog,
    purpose: Purpose,
    scope: Scope,
    hidden: Hidden,
    builder: Builder<'a>,
    clauses: Clauses,
    nesting: Nesting,
    /// The terms of `WHERE` by which history need not be read, each with the position of its source.
    comparisons: Vec<(usize, Comparison)>,
}

/// Lays out one `SELECT`. The queries that it reads have been laid out already, and come in `nesting`.
pub fn lay_out(
    select: &Select,
    catalog: &dyn Catalog,
    options: &PlanOptions,
    purpose: Purpose,
    nesting: Nesting,
) -> Result<Part, PlanError> {
    let is_rule = purpose == Purpose::Rule;
    let settings = QuerySettings::of(select)?;
    let mut scope = Scope::of(select, catalog, is_rule, &nesting.relations())?;
    scope.reads_meta = nesting.demand.as_ref().is_some_and(|demand| demand.reads_meta);
    for (source, written) in scope.sources.iter_mut().zip(select.sources()) {
        source.is_snapshot = is_rule && written.is_bounded && !settings.is_direct;
    }
    scope.is_whole = history::is_whole(select, &scope, options);
    let windowed = (scope.is_whole && scope.streams().len() == 1).then(|| history::over_whole_series(select)).flatten();
    let select = windowed.as_ref().unwrap_or(select);
    let mut options = timing::apply(&select.with, options, &mut scope)?;
    check_sources(select, &scope, purpose, &nesting)?;
    scope.joins_by_time = interval::goes_by_time(select, &scope)?;
    // Event time passes through an inner query. A join by time takes it from each side by itself.
    options.is_event_time |= !scope.joins_by_time && scope.sources.iter().any(|it| it.relation.is_in_event_time());
    let options = &options;
    timing::check_unit(&select.with, &scope)?;
    let mut warnings: IndexSet<Diagnostic> = IndexSet::new();
    for source in &scope.sources {
        warnings.extend(
            source.relation.warnings().map(|warning| Diagnostic::at(&source.label.span, warning).into_warning()),
        );
    }
    warnings.extend(settings.warnings);
    use_event_time(&mut scope, select, options, &mut warnings)?;
    let logical = LogicalPlan::resolve(select, &mut scope, catalog, options.limits, &mut warnings)?;
    scope.sources.iter_mut().for_each(|source| partition::use_key(source, options));
    let time_key = time_key::of(&logical, &mut scope, options)?;

    let keys = StateKeys::new(&logical, &scope, options);
    let mut lowering = Lowering::new(scope, options);
    lowering.warnings = warnings;
    lowering.catalog = Some(catalog);
    lowering.asked_at = options.asked_at.filter(|_| lowering.scope.is_whole);
    lowering.hidden.keys = keys.clone();
    let mut clauses = Clauses::lower(&mut lowering, &logical, options)?;
    clauses.reads_row |= nesting.demand.as_ref().is_some_and(|demand| demand.reads_meta);
    let output =
        nesting.is_described.then(|| Derived::of(&logical, &lowering, is_rule && options.is_event_time)).transpose()?;
    let gathers = if is_rule { partition::check(&logical, &lowering.scope, Division::Nodes)? } else { None };
    whole_results::check(&logical, &lowering.scope, options.is_event_time)?;
    let terms = logical.condition.iter();
    let mut equalities: Vec<_> = terms.map(|term| equality(term, &logical.aliases, &lowering.scope)).collect();
    // These see the rows that WHERE drops, so no index may skip any.
    let has_analytic = lowering.hidden.pending.iter().any(Pending::is_analytic);
    if has_analytic || clauses.aggregate_condition.is_some() {
        equalities.clear();
    }

    let comparisons = lowering.comparisons(&logical, options.is_event_time);

    let Lowering { scope, hidden, environment, warnings, dictionaries: lookups, .. } = lowering;
    let mut builder = Builder::new(options, environment, keys, warnings.into_iter().collect());
    builder.time_key = time_key;
    builder.query = nesting.number;
    builder.is_whole = scope.is_whole;
    let planner =
        Planner { logical: &logical, select, catalog, purpose, scope, hidden, builder, clauses, nesting, comparisons };
    let equalities = planner.equalities(equalities);
    let part = planner.build(Reads { inputs: Vec::new(), lookups, gathers })?;
    Ok(Part { equalities, output, ..part })
}

fn check_sources(select: &Select, scope: &Scope, purpose: Purpose, nesting: &Nesting) -> Result<(), PlanError> {
    for (index, Source { relation, label, .. }) in scope.sources.iter().enumerate() {
        let problem = match (purpose, relation.kind, index == scope.driver) {
            (Purpose::Rule, RelationKind::ScanTable | RelationKind::LookupTable, true) if nesting.is_inner => {
                "is a table, and a rule cannot read one through a view or subquery; \
                 JOIN the table itself to a stream, and choose its rows in ON"
            }
            (Purpose::Rule, RelationKind::ScanTable | RelationKind::LookupTable, true) => {
                "is a table, and a rule must start from a stream; name a stream in FROM and JOIN the table"
            }
            (Purpose::TableQuery, _, false) if relation.derived.is_some() => {
                "is a query, and a query over a table joins only tables; put it after FROM, and join the table"
            }
            (Purpose::TableQuery, RelationKind::Stream | RelationKind::ScanTable, _) => {
                "keeps no rows to query; create a rule that reads it, or query a table that has a KEY"
            }
            _ => continue,
        };
        return Err(PlanError::at(&label.span, format!("`{}` {problem}", relation.name)));
    }
    if let (Purpose::TableQuery, Some(option)) = (purpose, select.with.first()) {
        return Err(PlanError::at(&option.name.span, "a query over a table does not go by time; remove its WITH"));
    }
    if let (Purpose::TableQuery, Some(emit)) = (purpose, &select.emit) {
        return Err(PlanError::at(&emit.span, "a query over a table gives its rows once; remove its EMIT"));
    }
    match (purpose, &select.window, select.group_by.first()) {
        (Purpose::Rule, None, Some(key)) if !scope.reads_results() && !scope.is_whole => {
            Err(PlanError::at(&key.span, "GROUP BY needs a window among its items, such as TUMBLINGWINDOW(ss, 10)"))
        }
        (Purpose::TableQuery, Some(window), _) => {
            Err(PlanError::at(&window.span, "a query over a table cannot have a window; remove it"))
        }
        _ => Ok(()),
    }
}

fn use_event_time(
    scope: &mut Scope,
    select: &Select,
    options: &PlanOptions,
    warnings: &mut IndexSet<Diagnostic>,
) -> Result<(), PlanError> {
    // A join by time reads its own times, with or without the option. A window after it needs the option.
    let is_all_timed = scope.joins_by_time && select.window.is_none();
    for source in scope.sources.iter_mut().filter(|source| source.relation.kind == RelationKind::Stream) {
        let relation = source.relation.clone();
        let (name, Some(column)) = (&relation.name, &relation.options.timestamp) else { continue };
        if !options.is_event_time && !is_all_timed {
            // A query over history goes by arrival only where that makes no difference, or where it was told to.
            if options.asked_at.is_some() {
                continue;
            }
            let remedy = "set the rule option isEventTime to use it";
            let warning = format!("`{name}` has TIMESTAMP=\"{column}\", but the rule goes by arrival time");
            warnings.insert(Diagnostic::at(&source.label.span, warning).with_help(remedy).into_warning());
        } else if let Some(path) = super::TimestampPath::of(&relation)
            && (path.is_among(|column| relation.may_have(column)) || !relation.is_decoded())
        {
            path.mark_used(source);
        } else {
            let message =
                format!("the TIMESTAMP of `{name}` is `{column}`, which is not among its columns; declare it");
            return Err(PlanError::at(&source.label.span, message));
        }
    }
    Ok(())
}

fn listed(label: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("{label}:[ {} ]", items.join(", "))
}

fn condition_of(name: &'static str, written: Option<&sql::Expr>) -> Explain {
    (name, written.map_or_else(String::new, |condition| format!("Condition:{{ {condition} }}")))
}

impl Planner<'_> {
    fn is_grouped(&self) -> bool {
        self.clauses.window.is_some() || !self.clauses.keys.is_empty() || !self.hidden.aggregates.is_empty()
    }

    /// Whether a row that `WHERE` drops has passed no check, sampling, join, watermark or window before.
    fn starts_with_where(&self) -> bool {
        let is_as_it_came = |source: &Source| !is_typed(source) && source.relation.options.topic_levels.is_empty();
        self.builder.options().sampled.is_empty()
            && matches!(&self.scope.sources[..], [only] if is_as_it_came(only))
            && !(self.is_grouped() || self.builder.options().is_event_time)
    }

    /// Whether what it makes of a row depends on the rows before it, without any grouping.
    fn depends_on_order(&self) -> bool {
        let Clauses { list, condition, having, alert, emit, process, .. } = &self.clauses;
        self.hidden.pending.iter().any(Pending::is_analytic)
            || !list.state.is_empty()
            || condition.iter().chain(having).any(Expr::is_stateful)
            || (alert.is_some() || emit.is_some() || process.is_some())
    }

    /// See [`Part::is_row_by_row`].
    fn is_row_by_row(&self) -> bool {
        let Clauses { alert, emit, process, waits, order_by, .. } = &self.clauses;
        let holds_rows = alert.is_some() || emit.is_some() || process.is_some() || !waits.terms.is_empty();
        let needs_results = self.select.limit.is_some() || self.select.distinct.is_some() || !order_by.is_empty();
        !(self.is_grouped() || self.scope.joins_by_time || holds_rows || needs_results)
            && self.hidden.row_numbers.is_empty()
    }

    /// `terms` has, for each term of `WHERE`, the column of the first source and the constant that it equates.
    fn equalities(&self, terms: Vec<Option<(Text, Value)>>) -> Equalities {
        let own = Equalities {
            // A later term may be reached only through one that can fail, so only the first will do.
            first: terms.first().cloned().flatten().filter(|_| self.starts_with_where()),
            all: terms.into_iter().flatten().collect(),
            admits_those_of_reader: self.starts_with_where() && self.is_row_by_row() && !self.depends_on_order(),
        };
        let relation = &self.scope.sources[0].relation;
        if relation.derived.is_some() { own.through(relation, self.nesting.first_query()) } else { own }
    }

    /// `reads` has what is known before any step is added, such as the tables that functions read.
    fn build(mut self, mut reads: Reads) -> Result<Part, PlanError> {
        let is_row_by_row = self.is_row_by_row();
        let mut feeds = self.nesting.sources.iter().flatten().filter_map(|inner| inner.feed.as_ref());
        let is_transparent = is_row_by_row
            && !self.depends_on_order()
            && self.clauses.list.spreads.is_empty()
            && self.select.with.is_empty()
            && self.scope.streams().len() == 1
            && feeds.all(compose::Feed::is_transparent);
        let ports = self.add_sources(&mut reads)?;
        let has_elements = self.hidden.columns.values().any(|column| column.follows_unnest);
        let event_by_event = self.clauses.multiplies_events();
        let has_results = self.select.window.is_some()
            || self.scope.reads_results()
            || self.scope.is_whole
            || self.purpose == Purpose::TableQuery;
        if !has_results && self.clauses.joins.is_empty() && !has_elements {
            let warning = "ORDER BY has no effect without a window or join, since each result is one row";
            let warning = Diagnostic::new(warning).with_focus(Focus::Word("ORDER BY".into())).into_warning();
            self.builder.warnings.extend(self.clauses.order_by.first().map(|_| warning));
            let warning = "DISTINCT drops the repeats within one result, and without a window each is one row";
            let repeats = self.select.distinct.iter().filter(|_| self.clauses.list.spreads.is_empty());
            let remedy = "add a window, or send only changes with EMIT ON CHANGE";
            self.builder
                .warnings
                .extend(repeats.map(|span| Diagnostic::at(span, warning).with_help(remedy).into_warning()));
        }
        let handover = self.nesting.demand.as_ref().map(|it| compose::handover(self.select, it, &mut self.hidden));

        self.builder.skips_select_list = is_row_by_row && !has_results && self.could_pass_rows_as_they_are();
        let mut port = self.add_rows(&ports)?;
        port = self.add_alert(port)?;
        let output_columns = self.clauses.list.output_columns().filter(|_| self.clauses.process.is_none());
        let (port, ending) = self.add_output(port, has_results, handover);

        let mut warnings = take(&mut self.builder.warnings);
        // What is doubtful in several places is said once, at the first.
        let mut said = IndexSet::new();
        warnings.retain(|warning| said.insert(warning.text()));
        let demands = self.scope.sources.iter().map(|source| self.demand_of(source)).collect();
        let meaning = self.builder.keys().whole(self.logical, &self.scope);
        let reads_format_1 = self.builder.options().reads_format_1;
        let window_has_groups = self.builder.window_has_groups;
        let mut wiring = self.builder.finish(port, ending, event_by_event);
        wiring.name_calls(self.logical, &self.hidden);
        if reads_format_1 {
            wiring.expect_format_1(|pieces, project| {
                format_1::Layout::of(self.logical, &self.hidden, pieces, project, window_has_groups)
            });
        }
        Ok(Part {
            wiring,
            reads,
            warnings,
            output_columns,
            mentions: self.scope.mentions,
            meaning,
            equalities: Equalities::default(),
            limit: self.select.limit,
            output: None,
            demands,
            is_row_by_row,
            is_transparent,
            queries: Vec::new(),
            views: Vec::new(),
        })
    }

    /// Gives the port of each source. A table that is looked up has none.
    fn add_sources(&mut self, reads: &mut Reads) -> Result<Vec<Option<Port>>, PlanError> {
        let Self { scope, builder, nesting, comparisons, select, .. } = self;
        let mut ports = Vec::new();
        for (index, source) in scope.sources.iter().enumerate() {
            let first_input = reads.inputs.len();
            let mut sees_input = true;
            if let Some(feed) = nesting.take_feed(index) {
                sees_input = feed.is_transparent() && select.with.is_empty();
                let port = compose::add_feed(builder, source, feed, reads);
                ports.push(Some(add_conform(builder, source, scope.joins_by_time, port)?));
            } else if source.relation.kind == RelationKind::LookupTable && index != scope.driver {
                reads.lookups.push(source.relation.clone());
                ports.push(None);
            } else {
                let input = Input {
                    relation: source.relation.clone(),
                    used_columns: source.used_columns(),
                    bounds: Bounds::default(),
                };
                reads.inputs.extend(source.relation.derived.is_none().then_some(input));
                let port = add_input(builder, source, scope.joins_by_time)?;
                ports.push(Some(partition::add_filter(builder, source, port)?));
            }
            let stream = reads.inputs[first_input..].iter_mut().find(|it| it.relation.kind == RelationKind::Stream);
            if let Some(Input { relation, bounds, .. }) = stream.filter(|_| sees_input) {
                let own = comparisons.iter().filter(|(position, _)| *position == index);
                for comparison in own.filter_map(|(_, comparison)| comparison.through(&source.relation)) {
                    bounds.add(&comparison, relation, builder.options());
                }
            }
        }
        Ok(ports)
    }

    /// What it needs of `source`, if that is an inner query.
    fn demand_of(&self, source: &Source) -> Demand {
        let joins_streams = self.scope.streams().len() > 1;
        let order = if joins_streams { Some(RowOrder::Any) } else { self.builder.asked_order };
        let LogicalPlan { window, alert, process, .. } = self.logical;
        Demand {
            columns: source.used_columns(),
            order: order.filter(|_| source.relation.is_in_event_time()),
            takes_single_rows: joins_streams || window.is_some() || alert.is_some() || process.is_some(),
            ignores_other_columns: self.scope.sources.len() == 1 && !source.has_wildcard && process.is_none(),
            reads_meta: self.scope.reads_meta || source.uses_meta || self.builder.options().send_meta_to_sink,
            is_joined_by_time: self.scope.joins_by_time,
        }
    }

    /// Whether its reader could take the rows that reach its select list, if that only copies columns.
    fn could_pass_rows_as_they_are(&self) -> bool {
        let Some(demand) = &self.nesting.demand else { return false };
        let has_unwanted_watermarks = self.builder.options().is_event_time && demand.order.is_none();
        demand.ignores_other_columns
            && matches!(&self.scope.sources[..], [only] if !only.uses_meta)
            && self.hidden.columns.is_empty()
            && self.clauses.list.state.is_empty()
            && !has_unwanted_watermarks
    }

    /// Adds what is left of `WHERE` and the steps after it, and gives the last select list with what feeds it.
    fn add_output(&mut self, mut port: Port, has_results: bool, mut handover: Option<Handover>) -> (Port, FinalStep) {
        let steps = self.output_steps();
        let mut explained = vec![("Project", listed("Fields", self.select.items.iter().map(item_text)))];
        let mut fused = None;
        if let Some(condition) = self.clauses.condition.take() {
            let explain = condition_of("Filter", self.select.condition.as_ref());
            if steps.is_empty() {
                explained.push(explain);
                if condition.is_stateful() {
                    self.clauses.list.state.push((Project::FILTER_HITS, self.builder.keys().hits(Counted::Where)));
                }
                fused = Some(condition);
            } else {
                let filter = self.builder.filter(Counted::Where, explain, condition);
                port = self.builder.add_steps([filter], port);
            }
        }
        port = self.builder.add_steps(steps, port);

        let SelectList { mut columns, spreads, state, .. } = take(&mut self.clauses.list);
        let wanted = self.nesting.demand.as_ref().and_then(|demand| demand.columns.as_ref());
        wanted.filter(|_| self.select.distinct.is_none()).into_iter().for_each(|wanted| columns.retain(wanted));
        columns.rename(&self.nesting.renamed);
        let environment = self.builder.environment().clone();
        let limit = self.select.limit;
        let whole_limit = limit.filter(|_| self.scope.is_whole);
        if self.select.distinct.is_none() && whole_limit.is_none() {
            let only_copies = spreads.is_empty() && wanted.is_some_and(|wanted| columns.only_copies(wanted));
            self.builder.skips_select_list &= fused.is_none() && only_copies;
            let keeps_results = has_results && handover.as_ref().is_none_or(|it| !it.splits_results);
            let project = Project::new(fused, Projection { columns, spreads, keeps_results, limit }, environment);
            return (port, FinalStep { project: project.handing_over(handover), explained, state });
        }

        // Repeats are known once the columns are computed, and do not count towards the limit.
        let time = handover.as_mut().and_then(|handover| handover.time.take());
        let projection = Projection { columns, spreads, keeps_results: true, limit: None };
        let project = Project::new(fused, projection, environment.clone()).handing_over(Some(Handover {
            keeps_watermarks: true,
            splits_results: false,
            time,
        }));
        port = self.builder.add_projection(FinalStep { project, explained, state }, port);
        let explain = ("Distinct", String::new());
        let distinct = self.select.distinct.as_ref().map(|_| match self.scope.is_whole {
            true => Step::new(distinct::KIND, explain, WholeDistinct::new(environment.limits.state_bytes)),
            false => Step::new(distinct::KIND, explain, Distinct),
        });
        let limiting =
            whole_limit.map(|rows| Step::new("limit", ("Limit", rows.to_string()), WholeLimit { rows_left: rows }));
        port = self.builder.add_steps(distinct.into_iter().chain(limiting), port);
        let projection = Projection { columns: Columns::all(), spreads: Vec::new(), keeps_results: true, limit };
        let project = Project::new(None, projection, environment).handing_over(handover);
        (port, FinalStep { project, explained: vec![("Project", listed("Fields", ["*"]))], state: Vec::new() })
    }

    /// Adds the steps from the inputs to the groups, or up to `WHERE` if there are no groups.
    fn add_rows(&mut self, ports: &[Option<Port>]) -> Result<Port, PlanError> {
        let is_grouped = self.is_grouped();
        let readers_order = self.nesting.demand.as_ref().and_then(|demand| demand.order);
        let order = if self.depends_on_order() { Some(RowOrder::Sorted) } else { readers_order };
        let environment = self.builder.environment().clone();
        let Self { scope, hidden, builder, clauses, .. } = self;
        let is_of_table = self.purpose == Purpose::TableQuery;
        let over_table = is_of_table || (scope.is_whole && clauses.window.is_none());

        let (mut stream_joins, joins): (Vec<_>, Vec<_>) =
            take(&mut clauses.joins).into_iter().partition(|join| scope.phase(join.source) == Phase::Streams);
        let streams =
            [scope.driver].into_iter().chain(stream_joins.iter().map(|join| join.source)).filter_map(|index| {
                let Source { relation, part, .. } = &scope.sources[index];
                Some(StreamPort {
                    port: ports[index]?,
                    part: *part,
                    relation: relation.clone(),
                    has_event_time: relation.is_in_event_time(),
                })
            });
        let mut streams: Vec<_> = streams.collect();
        if scope.joins_by_time {
            let sorts = clauses.window.is_some() || readers_order.is_some();
            streams = vec![interval::add(builder, scope, streams, take(&mut stream_joins), sorts)?];
        }

        let joins_after_window = joins.iter().any(Join::keeps_unmatched_right);
        // Where tables are joined first, the window's clauses may read them, so their aliases wait for that.
        let window_is_first = joins.is_empty() || joins_after_window || !stream_joins.is_empty();
        let early = stream_joins.iter().flat_map(Join::expressions);
        let early = early.chain(clauses.window.iter().filter(|_| window_is_first).flat_map(Window::expressions));
        let mut table_joins = Vec::new();
        let analytic = if scope.joins_in_window() {
            hidden.sides = [scope.driver].into_iter().chain(stream_joins.iter().map(|join| join.source)).collect();
            let of_single_streams = hidden.step(Phase::Event, early, &environment);
            table_joins = hidden.step(Phase::Streams, [], &environment);
            of_single_streams
        } else {
            hidden.step(Phase::Streams, early, &environment)
        };

        let marks_misses = clauses.window.is_some() || (over_table && is_grouped);
        hidden.has_marked_rows = marks_misses && joins.iter().any(Join::drops_misses);
        if hidden.has_marked_rows {
            clauses.condition =
                all_of([Expr::hidden(UNMATCHED).null_test(false)].into_iter().chain(clauses.condition.take()));
        }
        for join in joins {
            table_joins.extend(hidden.step(Phase::Streams, join.expressions(), &environment));
            let source = &scope.sources[join.source];
            let input = ports[join.source];
            table_joins.push(table_join(builder, self.catalog, source, input, join, marks_misses)?);
        }
        let readers = (clauses.condition.iter().chain(&clauses.aggregate_condition).chain(&clauses.keys))
            .chain(clauses.window.iter().flat_map(Window::expressions))
            .chain(hidden.aggregates.iter().flat_map(|call| call.arguments.iter().chain(&call.filter)));
        let readers: Vec<_> = readers.cloned().collect();
        table_joins.extend(hidden.step(Phase::Joined, &readers, &environment));

        if !is_grouped {
            let is_event_time = builder.options().is_event_time && !is_of_table;
            let port = match is_event_time && (order.is_some() || !streams[0].has_event_time) {
                true => window::input(builder, &streams, order.unwrap_or(RowOrder::Sorted))?,
                false => streams[0].port,
            };
            return Ok(builder.add_steps(analytic.into_iter().chain(table_joins), port));
        }

        let read_early = hidden_reads(&readers);
        if let Some(late) = hidden.pending.iter().find(|pending| read_early.contains(&pending.name)) {
            let remedy = "cannot be computed in time for WHERE or an aggregate; write its expression out there";
            return Err(PlanError::new(format!("`{}` {remedy}", late.written)));
        }
        let read_by_where = hidden_reads(&clauses.aggregate_condition);
        let mut aggregates = take(&mut hidden.aggregates);
        aggregates.iter_mut().for_each(|call| call.in_where = read_by_where.contains(&call.column.name));
        let used_columns = match &scope.sources[..] {
            [only] if !only.has_wildcard && clauses.process.is_none() => only.used_columns(),
            _ => None,
        };
        let grouped = Grouped {
            streams,
            stream_joins: stream_joins.into_iter().map(|join| join.in_window(hidden)).collect(),
            analytic,
            table_joins,
            joins_after_window,
            window: clauses.window.take(),
            condition: clauses.condition.take(),
            aggregate_condition: clauses.aggregate_condition.take(),
            keys: take(&mut clauses.keys),
            aggregates,
            window_values: take(&mut hidden.window_values),
            one_row_per_group: clauses.one_row_per_group,
            reads_only_hidden: !clauses.reads_row,
            used_columns,
            over_table,
        };
        window::plan(builder, grouped)
    }

    /// Adds `WHERE` and the alert, if there is one.
    fn add_alert(&mut self, port: Port) -> Result<Port, PlanError> {
        let Self { select, catalog, scope, hidden, builder, clauses, .. } = self;
        let Some(alert) = clauses.alert.take() else { return Ok(port) };
        let explain = condition_of("Filter", select.condition.as_ref());
        let filter = clauses.condition.take().map(|it| builder.filter(Counted::Where, explain, it));
        let needed = hidden.step(Phase::Joined, alert.expressions(), builder.environment());
        let alert = alert.step(builder, scope, *catalog)?;
        Ok(builder.add_steps(filter.into_iter().chain(needed).chain([alert]), port))
    }

    /// The steps after `WHERE` and the grouping, and before the select list.
    fn output_steps(&mut self) -> Vec<Step> {
        let Self { select, hidden, builder, clauses, .. } = self;
        let environment = builder.environment();
        let mut steps = Vec::new();
        if let Some(condition) = clauses.element_condition.take() {
            steps.extend(hidden.step(Phase::Grouped, [&condition], environment));
            steps.push(builder.filter(Counted::Where, condition_of("Filter", select.condition.as_ref()), condition));
        }
        if let Some(having) = clauses.having.take() {
            let is_ungrouped_window = !clauses.one_row_per_group && select.window.is_some();
            let judges_elements = self.logical.having.as_ref().is_some_and(|having| having.facts.reads_element);
            let verdict =
                if is_ungrouped_window && !judges_elements { Verdict::WholeResult } else { Verdict::EachGroup };
            steps.extend(hidden.step(Phase::Grouped, [&having], environment));
            let is_stateful = having.is_stateful();
            let explain = condition_of("Having", select.having.as_ref());
            let window_end =
                (is_stateful && is_ungrouped_window).then(|| Expr::hidden(window_column(WindowValue::End)));
            let filter = Filter::new(having, verdict, environment.clone()).timed_by(window_end);
            let hits = is_stateful.then(|| State::without_rows(builder.keys().hits(Counted::Having)));
            steps.push(Step::new("having", explain, filter).keeping(hits));
        }
        let Waits { terms, by_range } = take(&mut clauses.waits);
        if !terms.is_empty() {
            steps.extend(hidden.step(Phase::Grouped, &terms, environment));
            let explain = ("Hold", String::new());
            let hold = Hold::new(terms, !by_range, environment.clone());
            steps.push(Step::new("hold", explain, hold).keeping([State::with_rows(builder.keys().hold())]));
        }
        for RowNumber { column, partition_by, order_by, written } in take(&mut hidden.row_numbers) {
            let readers = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
            steps.extend(hidden.step(Phase::Grouped, readers, environment));
            let numbering = Order::numbering(column, partition_by, order_by, environment.clone());
            steps.push(builder.over_all_rows(Step::new("windowFunc", ("WindowFunc", written), numbering), None));
        }
        let order_by = take(&mut clauses.order_by);
        let readers = order_by.iter().map(|key| &key.expr).chain(&clauses.list.expressions);
        let readers = readers.chain(clauses.emit.iter().flat_map(EmitPlan::expressions));
        steps.extend(hidden.step(Phase::Numbered, readers, environment));
        if !order_by.is_empty() {
            let explain = ("Order", listed("SortFields", &select.order_by));
            let sort = Step::new("order", explain, Order::sorting(order_by, environment.clone()));
            let is_last = clauses.emit.is_none() && clauses.process.is_none() && select.distinct.is_none();
            let top = select.limit.filter(|_| is_last && clauses.list.spreads.is_empty());
            steps.push(builder.over_all_rows(sort, top.and_then(|rows| rows.try_into().ok())));
        }
        steps.extend(clauses.emit.take().map(|emit| emit.step(builder)));
        steps.extend(clauses.process.take());
        steps
    }
}

fn item_text(item: &sql::SelectItem) -> String {
    item.alias.as_ref().map_or_else(|| item.expr.to_string(), |alias| format!("{} AS {}", item.expr, alias.text))
}

/// Whether the source's rows must be converted to its declared types.
fn is_typed(Source { relation, .. }: &Source) -> bool {
    let is_strict = relation.options.strict_validation && relation.kind != RelationKind::LookupTable;
    !relation.schema.is_schemaless() && (relation.is_decoded() || is_strict)
}

/// Rows that a join keeps are conformed even if untyped, to keep only the columns that the rule reads.
fn stays_whole(source: &Source, is_joined_by_time: bool) -> bool {
    let is_kept = is_joined_by_time || source.relation.kind == RelationKind::ScanTable;
    !is_typed(source) && source.part == data::Part::FIRST && !source.uses_meta && !is_kept
}

fn add_input(builder: &mut Builder<'_>, source: &Source, is_joined_by_time: bool) -> Result<Port, PlanError> {
    let relation = &source.relation;
    let used = source.used_columns();
    let fields = used.as_ref().map_or_else(String::new, |columns| format!(", {}", listed("StreamFields", columns)));
    let intake = match is_typed(source) {
        true => InputConversion::Typed,
        false if stays_whole(source, is_joined_by_time) => InputConversion::Whole,
        false => InputConversion::Narrowed,
    };
    let mut port = builder.add_input(format!("StreamName: {}{fields}", relation.name), RowPart::all_of(source, intake));
    port = super::topic_levels::add_step(builder, source, port)?;
    if let Some(&(_, period)) = builder.options().sampled.iter().find(|(name, _)| *name == relation.name) {
        let state = State { key: builder.keys().sampling(source.part.0.into()), rows: KeptRows::Any };
        let sample = Step::new("ratelimit", ("RateLimit", format!("{period:?}")), Sample::new(period));
        port = builder.add(sample.keeping([state]), &[port]);
    }
    add_conform(builder, source, is_joined_by_time, port)
}

/// Gives the rows of `source` the columns and types that the query expects, unless they may stay as they are.
fn add_conform(
    builder: &mut Builder<'_>,
    source: &Source,
    is_joined_by_time: bool,
    port: Port,
) -> Result<Port, PlanError> {
    if stays_whole(source, is_joined_by_time) {
        return Ok(port);
    }
    let relation = &source.relation;
    let strict = relation.options.strict_validation;
    let demands = Demands {
        fields: if is_typed(source) { source.used_fields() } else { Vec::new() },
        strict,
        others: source.used_columns(),
        part: source.part,
        meta_column: source.uses_meta.then(|| source.meta_column()),
    };
    let types = demands.fields.iter().map(|field| format!("{} {}", field.name, field.data_type));
    let explain = ("Preprocessor", if is_typed(source) { listed("Types", types) } else { "untyped".to_owned() });
    let converter =
        relation.converter(if strict { Strictness::Strict } else { Strictness::Declared }, &builder.options().zone)?;
    Ok(builder.add_stateless("preprocessor", explain, Conform::new(demands, converter), &[port]))
}
