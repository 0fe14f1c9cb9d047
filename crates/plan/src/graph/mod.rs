//! Plans a graph rule. Each run of nodes becomes a `SELECT`, which is planned as a rule's SQL is, and
//! their pipelines are joined into one.
//!
//! A node that works on single rows is a query of its own. The nodes after a window or a join go into
//! its query for as long as they fit, so that they see its groups, bounds and sources.

mod query;
mod review;
mod script;
mod shape;
mod source;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::diagnostic::{self, Diagnostic};
use brooklet_core::settings::Props;
use brooklet_expr::{Script, SharedFunction};
use brooklet_sql::{self as sql, ExprKind, Parsed, Statement};
use brooklet_table::Lookup;
use query::Query;
use script::Mapping;
pub use shape::Graph;
use shape::{Node, Role};
use step::Step;

use super::compose;
use super::part::Part;
use super::pipeline::{Network, OutputPort};
use super::select::Purpose;
use super::state_keys::{origin_meaning, with_definitions};
use super::{Catalog, Input, Mention, Plan, PlanError, PlanOptions, Relation, RelationKind, TimestampPath};

const MAX_MERGED: usize = 64;

/// The rows of one source, after some nodes.
#[derive(Clone)]
struct Strand {
    source: Arc<Relation>,
    port: OutputPort,
    /// `None` where the data decides.
    columns: Option<Vec<Text>>,
}

/// What an edge carries: some strands, and the query over them that is still to be planned.
#[derive(Clone, Default)]
struct Flow {
    strands: Vec<Strand>,
    query: Query,
    /// The nodes that are in the query.
    nodes: Vec<String>,
    /// Whether the rows of the strands come in results, from a window or a join.
    reads_results: bool,
    /// Whether those rows stand for groups.
    reads_groups: bool,
    /// Whether the query must put its rows in the order of their event times.
    is_timed: bool,
}

impl Flow {
    fn is_collection(&self) -> bool {
        self.reads_results || self.query.window.is_some() || self.query.join.is_some()
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    catalog: &'a dyn Catalog,
    options: &'a PlanOptions,
    network: Network,
    /// The queries so far, by their texts and taps, so that branches share what they have in common.
    planned: BTreeMap<String, (OutputPort, Option<Vec<Text>>)>,
    /// The names that may stand before a column.
    sources: Vec<Text>,
    /// The `exec` of each script node, by the name under which its query calls it.
    scripts: BTreeMap<String, SharedFunction>,
    /// All of it but the pipeline, which is that of the last step.
    plan: Plan,
}

/// The catalog as a query in a graph sees it: its strands hide the streams that they come from.
struct Inner<'a> {
    strands: Vec<Arc<Relation>>,
    scripts: BTreeMap<String, SharedFunction>,
    outer: &'a dyn Catalog,
}

impl Catalog for Inner<'_> {
    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        let table = || self.outer.relation(name).filter(|it| it.kind != RelationKind::Stream);
        self.strands.iter().find(|it| it.name == name).cloned().or_else(table)
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.strands.iter().map(|it| it.name.to_string()).chain(self.outer.names()).collect();
        names.retain(|name| self.relation(name).is_some());
        names
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        self.outer.lookup(table, columns)
    }

    fn function(&self, name: &str) -> Option<SharedFunction> {
        self.scripts.get(name).cloned().or_else(|| self.outer.function(name))
    }
}

fn plan_text(text: &str, catalog: &Inner<'_>, options: &PlanOptions, purpose: Purpose) -> Result<Plan, PlanError> {
    let Some(Parsed { statement: Statement::Select(select), .. }) = sql::parse(text, &options.limits)?.pop() else {
        unreachable!("the statement is a SELECT")
    };
    compose::lay_out(&select, catalog, options, purpose).map(Part::into_plan).map_err(|error| error.located(text))
}

pub fn plan_graph(graph: &Graph, catalog: &dyn Catalog, options: &PlanOptions) -> Result<Plan, PlanError> {
    let results = Inner {
        strands: vec![Arc::new(source::schemaless("results", Vec::new())?)],
        scripts: BTreeMap::new(),
        outer: catalog,
    };
    let untimed = PlanOptions { is_event_time: false, ..options.clone() };
    let mut plan = plan_text("SELECT * FROM results", &results, &untimed, Purpose::Rule)?;
    (plan.inputs, plan.explain) = Default::default();
    let (network, planned, sources) = Default::default();
    let mut planner = Planner { graph, catalog, options, network, planned, sources, scripts: BTreeMap::new(), plan };

    // For each node, the flows of each of its outputs.
    let mut outputs: Vec<Vec<Vec<Flow>>> = Vec::new();
    for node in &graph.nodes {
        let mut props = Props::new(&node.props);

        let flows = planner.add_node(node, &mut props, &outputs);
        outputs.push(flows.map_err(|error| {
            error.in_context(format!("in the node `{}`", node.name)).under(Graph::path_of(&node.name))
        })?);
    }
    let Planner { network, mut plan, .. } = planner;
    plan.meaning = with_definitions(network.meaning(), &plan);
    plan.pipeline = network.finish(plan.pipeline);
    Ok(plan)
}

impl Planner<'_> {
    fn add_node(
        &mut self,
        node: &Node,
        props: &mut Props,
        outputs: &[Vec<Vec<Flow>>],
    ) -> Result<Vec<Vec<Flow>>, PlanError> {
        let mut flows = Vec::new();
        for &(feeder, output) in &node.feeders {
            let feeder_name = &self.graph.nodes[feeder].name;
            let missing =
                || PlanError::new(format!("an edge is from case {} of `{feeder_name}`, which it lacks", output + 1));
            flows.extend_from_slice(outputs[feeder].get(output).ok_or_else(missing)?);
        }
        if flows.len() > MAX_MERGED {
            return Err(PlanError::new(format!("more than {MAX_MERGED} paths meet; split the rule at a memory topic")));
        }
        match node.role {
            Role::Source => Ok(vec![self.add_source(node, props)?.into_iter().collect()]),
            _ if flows.is_empty() => Err(PlanError::new("only a table leads here; join it to a stream first")),
            Role::Operator => {
                let step = Step::read(&node.node_type, props, &self.options.limits)?;
                self.add_step(&node.name, &step, flows)
            }
            Role::Sink => {
                let action = self.graph.sinks().iter().take_while(|sink| sink.name != node.name).count();
                for flow in flows {
                    self.close(flow)?.strands.iter().for_each(|strand| self.network.add_exit(strand.port, action));
                }
                Ok(Vec::new())
            }
        }
    }

    fn add_input(&mut self, relation: Arc<Relation>) -> OutputPort {
        let port = self.network.add_input(origin_meaning(&relation));
        self.plan.inputs.push(Input { relation, used_columns: None, bounds: Default::default() });
        port
    }

    /// A table has no flow: a join finds it by its name.
    fn add_source(&mut self, node: &Node, props: &mut Props) -> Result<Option<Flow>, PlanError> {
        let (source, is_own) = source::relation(node, props, self.catalog)?;
        self.sources.push(source.name.clone());
        self.plan.own_streams.extend(is_own.then(|| source.name.clone()));
        if source.kind != RelationKind::Stream {
            return Ok(None);
        }
        if source.view.is_some() {
            return Err(PlanError::new("a graph cannot read a view; write the rule in SQL"));
        }
        if source.options.partition_key.is_some() {
            return Err(PlanError::new("a graph cannot read a stream that has a PARTITION_KEY; write the rule in SQL"));
        }
        if source.options.watermark_key.is_some() && self.options.is_event_time {
            return Err(PlanError::new("a graph cannot give each WATERMARK_KEY its own time; write the rule in SQL"));
        }
        self.plan
            .warnings
            .extend(source.warnings().map(|it| Diagnostic::new(it).under(Graph::path_of(&node.name)).into_warning()));
        let mut strand = Strand { port: self.add_input(source.clone()), source, columns: None };
        if !strand.source.schema.is_schemaless() || !strand.source.options.topic_levels.is_empty() {
            let mut typed = Relation::clone(&strand.source);
            typed.options.timestamp = None;
            let text = Query::default().text(&typed.name);
            (strand.port, strand.columns) =
                self.add_query(&text, vec![(typed, vec![strand.port])], false, Purpose::Rule)?;
        }
        Ok(Some(Flow { strands: vec![strand], ..Flow::default() }))
    }

    fn add_step(&mut self, name: &str, step: &Step, flows: Vec<Flow>) -> Result<Vec<Vec<Flow>>, PlanError> {
        let outputs = if let Step::Switch(cases) = step { cases.len() } else { 1 };
        let flows = if let Step::Window(_) = step { vec![self.merge(flows)?] } else { flows };
        let output = |case| flows.iter().map(|flow| self.extend(flow.clone(), name, step, case)).collect();
        (0..outputs).map(output).collect()
    }

    /// For a window, which goes by event time itself.
    fn merge(&mut self, flows: Vec<Flow>) -> Result<Flow, PlanError> {
        if flows.iter().any(Flow::is_collection) {
            return Err(PlanError::new("a window takes single rows, so it must come before any other window or join"));
        }
        let strands = flows.into_iter().flat_map(|flow| flow.strands).collect();
        Ok(Flow { strands, is_timed: true, ..Flow::default() })
    }

    /// A script sees the rows as the nodes before it have left them, so it has a query of its own.
    fn add_script(&mut self, flow: Flow, name: &str, script: &Script) -> Result<Flow, PlanError> {
        let mut flow = if flow.is_collection() { self.close(flow)? } else { flow };
        let mapping = match flow.is_collection() {
            false => Mapping::RowToRow,
            true if script.is_aggregate => Mapping::RowsToRow,
            true => Mapping::RowsToRows,
        };
        let function = format!("script_node_{}", self.scripts.len() + 1);
        let item = step::item(&mapping.item(&function), &self.options.limits)?;
        self.scripts.insert(function, script::compile(script, mapping, &self.catalog.scripts())?);
        flow.query.pick(&[item], false, self.catalog);
        flow.nodes.push(name.to_owned());
        // The rows that a script returns stand for no groups, and one that stands alone is no longer a window's.
        Ok(Flow { reads_results: mapping == Mapping::RowsToRows, reads_groups: false, ..self.close(flow)? })
    }

    fn extend(&mut self, mut flow: Flow, name: &str, step: &Step, case: usize) -> Result<Flow, PlanError> {
        let catalog = self.catalog;
        let has_aggregate = |expr: &sql::Expr| query::has_aggregate(expr, catalog);
        let aggregates = match step {
            Step::Function { item, aggregates } => *aggregates || has_aggregate(&item.expr),
            Step::Pick { items, aggregates } => *aggregates || items.iter().any(|it| has_aggregate(&it.expr)),
            _ => matches!(step, Step::Group(_)),
        };
        let fits = match step {
            Step::Join(_) => flow.query.is_bare(),
            Step::Filter(_) | Step::Group(_) => flow.query.takes_row_steps(),
            _ => !flow.query.is_complete(),
        };
        if !fits || (aggregates && !flow.query.takes_grouping()) {
            flow = self.close(flow)?;
        }
        let reads_aggregate = match step {
            Step::Filter(condition) => has_aggregate(condition),
            Step::Switch(cases) => has_aggregate(&cases[case]),
            Step::Order(keys) => keys.iter().any(|key| has_aggregate(&key.expr)),
            _ => aggregates,
        };
        if (reads_aggregate && flow.reads_groups) || (matches!(step, Step::Group(_)) && flow.query.is_grouped) {
            return Err(PlanError::new(
                "the rows of each group are gone by now; move this node before the one that ends them",
            ));
        }
        let is_collection = flow.is_collection();
        let query = &mut flow.query;
        match step {
            Step::Function { aggregates: true, .. } | Step::Group(_) | Step::Order(_) if !is_collection => {
                return Err(PlanError::new("it takes the rows of a window or a join; put one before it"));
            }
            Step::Watermark if is_collection => return Err(PlanError::new("it must come before any window or join")),
            Step::Watermark => flow.is_timed = self.options.is_event_time,
            Step::Filter(condition) => query.filter(condition),
            Step::Switch(cases) if is_collection && (query.window.is_some() || reads_aggregate) => {
                query.judge(&cases[case])
            }
            Step::Switch(cases) => query.filter(&cases[case]),
            Step::Function { item, .. } => match (&item.alias, &item.expr.kind) {
                (Some(alias), _) => query.add_column(&alias.text, &item.expr, catalog),
                (None, ExprKind::Call(call)) => query.add_column(&call.function, &item.expr, catalog),
                _ => return Err(PlanError::new("`expr` needs a name for its column; add AS and one")),
            },
            Step::Pick { items, aggregates } => query.pick(items, *aggregates && is_collection, catalog),
            Step::Window(window) => query.window = Some(window.clone()),
            Step::Join(join) => query.set_join(join),
            Step::Group(keys) => query.group(keys),
            Step::Order(keys) => query.sort(keys),
            Step::Script(script) => return self.add_script(flow, name, script),
        }
        flow.nodes.push(name.to_owned());
        if flow.is_collection() || matches!(step, Step::Watermark) { Ok(flow) } else { self.close(flow) }
    }

    /// The streams of the flow's query, each with the taps that feed it. Without a join they are one.
    fn feeds(&self, flow: &Flow) -> Result<Vec<(Relation, Vec<OutputPort>)>, PlanError> {
        let mut feeds: Vec<(Relation, Vec<OutputPort>)> = Vec::new();
        for Strand { source, port, columns } in &flow.strands {
            let name = &source.name;
            let time = source.options.timestamp.clone().filter(|_| flow.is_timed);
            let is_timed = flow.is_timed && self.options.is_event_time;
            if let (true, Some(time), Some(path), Some(columns)) = (is_timed, &time, TimestampPath::of(source), columns)
                && !path.is_among(|name| columns.iter().any(|column| column == name))
            {
                return Err(PlanError::new(format!("the rows of `{name}` have lost their TIMESTAMP; keep `{time}`")));
            }
            let mut stream = source::schemaless(name, Vec::new())?;
            stream.options.timestamp = time;
            stream.options.timestamp_format = source.options.timestamp_format.clone();
            stream.options.timestamp_unit = source.options.timestamp_unit;
            stream.upstream_schema = source.schema.clone();
            if flow.reads_results {
                stream.kind = RelationKind::LookupTable;
            }
            match feeds.iter_mut().find(|(known, _)| known.name == *name || flow.query.join.is_none()) {
                Some((known, _)) if is_timed && known.options != stream.options => {
                    return Err(PlanError::new(format!(
                        "`{name}` and `{}` need the same TIMESTAMP, or a join",
                        known.name
                    )));
                }
                Some((_, ports)) => ports.push(*port),
                None => feeds.push((stream, vec![*port])),
            }
        }
        Ok(feeds)
    }

    /// Plans the flow's query, and gives the flow of its results.
    fn close(&mut self, flow: Flow) -> Result<Flow, PlanError> {
        let Flow { query, nodes, .. } = &flow;
        if query.is_empty() && !query.is_complete() && !flow.is_timed {
            return Ok(flow);
        }
        let feeds = self.feeds(&flow)?;
        let joined = query.join.iter().flat_map(|join| join.others.iter().map(|it| &it.1).chain([&join.from]));
        let mut known: Vec<Text> = joined.map(Text::from).collect();
        known.extend(known.is_empty().then(|| feeds[0].0.name.clone()));
        if let Some((stream, _)) = feeds.iter().find(|(stream, _)| !known.contains(&stream.name)) {
            return Err(PlanError::new(format!("`{}` leads to a join that does not name it", stream.name)));
        }
        if let Some(lost) = query.qualifiers.iter().find(|it| self.sources.contains(it) && !known.contains(it)) {
            let nodes = nodes.join("`, `");
            return Err(PlanError::new(format!("at `{nodes}` the rows do not know `{lost}`; name its column alone")));
        }
        let purpose = if flow.reads_results { Purpose::TableQuery } else { Purpose::Rule };
        let text = query.text(&feeds[0].0.name);
        let (port, columns) =
            self.add_query(&text, feeds, flow.is_timed, purpose).map_err(|error| match &nodes[..] {
                [_] if !flow.is_collection() => error,
                _ => {
                    let mut error = error.without_span();
                    error.message = format!("from `{}`: {}", nodes.join("`, `"), error.message);
                    error
                }
            })?;
        let results = Flow {
            strands: vec![Strand { port, columns, source: flow.strands[0].source.clone() }],
            reads_results: flow.is_collection(),
            reads_groups: flow.reads_groups || query.is_grouped,
            ..Flow::default()
        };
        match query.renaming() {
            Some(query) => self.close(Flow { query, nodes: nodes.clone(), ..results }),
            None => Ok(results),
        }
    }

    fn add_query(
        &mut self,
        text: &str,
        feeds: Vec<(Relation, Vec<OutputPort>)>,
        is_timed: bool,
        purpose: Purpose,
    ) -> Result<(OutputPort, Option<Vec<Text>>), PlanError> {
        let (streams, ports): (Vec<_>, Vec<_>) = feeds.into_iter().map(|(it, ports)| (Arc::new(it), ports)).unzip();
        let key = format!("{text} {ports:?}");
        if let Some(planned) = self.planned.get(&key) {
            return Ok(planned.clone());
        }
        let is_event_time = is_timed && self.options.is_event_time;
        let options = PlanOptions { is_event_time, send_meta_to_sink: false, ..self.options.clone() };
        let catalog = Inner { strands: streams, scripts: self.scripts.clone(), outer: self.catalog };
        let plan = plan_text(text, &catalog, &options, purpose)?;
        let feed = |input: Input| match catalog.strands.iter().position(|it| it.name == input.relation.name) {
            Some(position) => ports[position].clone(),
            None => vec![self.add_input(input.relation)],
        };
        let feeds: Vec<_> = plan.inputs.into_iter().map(feed).collect();
        self.plan.lookups.extend(plan.lookups);
        self.plan.gathers = self.plan.gathers.take().or(plan.gathers);
        // Further on, a column may be one that a node has added.
        if feeds.iter().flatten().all(|&port| self.network.is_input(port)) {
            self.plan.mentions.extend(plan.mentions.into_iter().map(|mention| Mention { span: 0..0, ..mention }));
        }
        for warning in plan.warnings {
            let warning = warning.without_span().under([diagnostic::Step::member("graph")]);
            self.plan.warnings.extend((!self.plan.warnings.contains(&warning)).then_some(warning));
        }
        self.plan.explain += &format!("{}{text}\n{}", if self.planned.is_empty() { "" } else { "\n\n" }, plan.explain);
        let planned = (self.network.add_query(plan.meaning, plan.pipeline, &feeds), plan.output_columns);
        self.planned.insert(key, planned.clone());
        Ok(planned)
    }
}
