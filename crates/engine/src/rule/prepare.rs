//! Turns a definition into everything that a run needs, touching nothing. So whatever is wrong
//! with a rule is found before the rule that it replaces is disturbed.

use std::collections::BTreeSet;

use brooklet_connector::QUEUE;
use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Diagnostic, Focus, Severity, Step};
use brooklet_core::settings::Props;
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Catalog, Graph, Plan, RelationKind, plan_graph, plan_rule};

use super::{Endpoint, Endpoints, RuleDefinition, RuleOptions, warm_up};
use crate::checkpoint::{Demand, Durability, OUTPUT_INTERVAL};
use crate::dependencies::{Dependencies, Space};
use crate::error::{EngineError, Result};
use crate::partitioning::Partitioning;
use crate::planner::Planner;
use crate::planner::connectors::{SinkKind, SinkPlan, SourceKind, SourcePlan};
use crate::run::{Determinism, Numbering};

/// A rule that is planned and checked, and not yet connected to anything.
pub struct Prepared {
    is_temp: bool,
    pub plan: Plan,
    pub options: RuleOptions,
    /// One for each of the plan's inputs.
    pub sources: Vec<SourcePlan>,
    pub sinks: Vec<SinkPlan>,
    partitioning: Partitioning,
    pub(crate) endpoints: Endpoints,
    pub warnings: Vec<String>,
    /// The warnings with their locations. What the rule asks for and will not get is an error here.
    pub diagnostics: Vec<Diagnostic>,
    /// The protobuf schemas that its sources and sinks need.
    pub schemas: BTreeSet<String>,
}

/// For a definition that is not stored yet, which is refused unless all that it asks for is honoured.
pub fn prepare_new(planner: &Planner, definition: &RuleDefinition, catalog: &dyn Catalog) -> Result<Prepared> {
    let prepared = prepare(planner, definition, catalog)?;
    match prepared.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error) {
        Some(refusal) => Err(EngineError::InvalidRule(refusal.clone())),
        None => Ok(prepared),
    }
}

pub fn prepare(planner: &Planner, definition: &RuleDefinition, catalog: &dyn Catalog) -> Result<Prepared> {
    let body = definition.body()?;
    let mut review = body.review;
    let mut props = planner.presets().options_under(&body.options);
    let in_options = |diagnostic: Diagnostic| diagnostic.under(Step::members("options"));
    let mut options = RuleOptions::read(&definition.id, &mut props, planner)
        .map_err(|error| EngineError::InvalidRule(in_options(error.in_context("in the rule's options"))))?;
    review.extend(props.review().map(in_options));

    // The planner gives a graph's diagnostics their whole paths.
    let in_query = |diagnostic: Diagnostic| diagnostic.under(body.graph.is_none().then(|| Step::member("sql")));
    let planned = match &body.graph {
        Some(graph) => plan_graph(graph, catalog, &options.plan),
        None => plan_rule(&body.sql, catalog, &options.plan),
    };
    let mut plan = planned.map_err(in_query).map_err(EngineError::InvalidRule)?;
    review.warnings.extend(plan.warnings.drain(..).map(in_query));
    review.warnings.extend(definition.version().unfilled_variable().map(|it| Diagnostic::new(it).into_warning()));
    for node in body.graph.iter().flat_map(|graph| graph.review_nodes(catalog, &options.plan.limits)) {
        let place = format!("in the node `{}`", node.name);
        review.extend(node.review.map(|note| note.in_context(&place).under(Graph::path_of(&node.name))));
    }
    let mut sources = Vec::new();
    let schemas = catalog.schemas().noting_use();
    for relation in plan.inputs.iter().map(|input| &input.relation) {
        let name = &relation.name;
        if relation.options.temp && !definition.is_temp {
            let error = Diagnostic::new(format!("`{name}` is TEMP, so a rule that reads it needs \"temp\": true"));
            return Err(EngineError::InvalidRule(in_query(error.with_focus(Focus::Word(name.clone())))));
        }
        let in_stream = |diagnostic: Diagnostic| match plan.own_streams.contains(name) {
            true => diagnostic.in_context(format!("in `{name}`")).under(Graph::path_of(name)),
            false => diagnostic.in_relation(name),
        };
        let (source, notes) =
            planner.source(relation, &schemas).map_err(in_stream).map_err(EngineError::InvalidRule)?;
        review.extend(notes.map(in_stream));
        if let Some(period) = source.sampling {
            options.plan.sampled.push((name.clone(), period));
        }
        sources.push(source);
    }
    // Which sources a rule has is known only from its plan.
    if let Some((name, _)) = options.plan.sampled.first() {
        if body.graph.is_some() {
            let problem = "is down-sampled by `interval`, which a graph cannot be; write the rule in SQL";
            return Err(EngineError::invalid(format!("`{name}` {problem}")));
        }
        plan = plan_rule(&body.sql, catalog, &options.plan).map_err(in_query).map_err(EngineError::InvalidRule)?;
        plan.gathers.get_or_insert_with(|| format!("the `interval` of `{name}`"));
    }

    review.warnings.extend(warm_up::review(planner, &plan, &sources, &options, definition.is_temp));

    // A log is acknowledged by checkpoints.
    if !definition.is_temp && sources.iter().any(|source| source.capabilities.is_log) {
        options.qos = options.qos.max(1);
    }

    for table in plan.lookups.iter().filter(|table| table.bucket.is_some()) {
        let (_, notes) = planner.bucket(table).map_err(|it| EngineError::InvalidRule(it.in_relation(&table.name)))?;
        review.extend(notes.map(|note| note.in_relation(&table.name)));
    }
    for name in plan.lookups.iter().map(|table| &table.name) {
        review.warnings.extend(planner.dictionary_warnings(name).into_iter().map(|note| note.in_relation(name)));
    }

    let mut sinks = Vec::new();
    for ((sink_type, members), path) in body.actions.iter().zip(&body.action_paths) {
        let place = format!("in action {} ({sink_type})", sinks.len() + 1);
        let in_action = |diagnostic: Diagnostic| diagnostic.in_context(&place).under(path.clone());
        let (mut sink, mut notes) = planner
            .sink(&definition.id, sink_type, members, options.send_error, (catalog, &schemas))
            .map_err(|error| EngineError::InvalidRule(in_action(error)))?;
        if let Some(selected) = &plan.output_columns {
            sink.encoding.order_columns(selected);
            let missing =
                sink.encoding.template_fields().into_iter().filter(|it| !selected.iter().any(|column| column == it));
            for field in missing {
                let warning = Diagnostic::new(format!("a template reads `{field}`, which the rule does not select"));
                notes.warnings.push(warning.with_focus(Focus::Word(format!(".{field}").into())).into_warning());
            }
        }
        review.extend(notes.map(in_action));
        sinks.push(sink);
    }
    if let Some((sink_type, members)) = &options.dead_letter {
        let in_dead_letter =
            |diagnostic: Diagnostic| in_options(diagnostic.under([Step::member(sink_type)]).in_property("deadLetter"));
        let (sink, notes) = planner
            .sink(&definition.id, sink_type, members, false, (catalog, &schemas))
            .map_err(|error| EngineError::InvalidRule(in_dead_letter(error)))?;
        review.extend(notes.map(in_dead_letter));
        // Under a type of its own, so that no action ever takes over its outbox.
        sinks.push(SinkPlan { sink_type: format!("deadLetter_{sink_type}").into(), is_dead_letter: true, ..sink });
    }
    if definition.is_temp && sinks.iter().any(|sink| sink.queue().is_some()) {
        return Err(EngineError::invalid("a temporary rule has no checkpoints, which a queue sink needs"));
    }
    if definition.is_temp && options.qos > 0 {
        let warning = "a temporary rule ends with the server, so `qos` only keeps its outboxes from shedding";
        review.warnings.push(Diagnostic::about("options.qos", warning).into_warning());
    }
    let inputs =
        plan.inputs.iter().map(|it| Endpoint::new(it.relation.connector(), &planner.own_source_props(&it.relation)));
    let actions = body.actions.iter().chain(&options.dead_letter);
    let actions = actions.map(|(connector, members)| Endpoint::new(connector, &Props::new(members)));
    Ok(Prepared {
        endpoints: Endpoints { nodes: inputs.chain(actions).collect(), lookups: plan.lookups.clone() },
        schemas: schemas.used(),
        is_temp: definition.is_temp,
        partitioning: Partitioning::of(&plan, &sources)?,
        plan,
        options,
        sources,
        sinks,
        warnings: review.messages(),
        diagnostics: review.diagnostics().cloned().collect(),
    })
}

impl Prepared {
    /// For each input, the name of its offset and log while the rule is durable. A memory stream
    /// has none, and nor has a table that the rule loads afresh at each start.
    pub fn source_names(&self) -> Vec<Option<String>> {
        let mut names = Vec::new();
        for (index, (input, source)) in self.plan.inputs.iter().zip(&self.sources).enumerate() {
            let relation = &input.relation;
            // Many graphs have a node called `source`.
            let owner =
                self.plan.own_streams.contains(&relation.name).then(|| format!("{}.", self.options.plan.rule_id));
            let stream = format!("{}/{}{}", relation.options.source_type, owner.unwrap_or_default(), relation.name);
            let earlier = self.plan.inputs[..index].iter().filter(|it| it.relation.name == relation.name).count();
            names.push(match (&source.kind, &source.sharing) {
                (SourceKind::Connector(_), Some(_)) => Some(format!("stream/{stream}")),
                (SourceKind::Connector(_), None) if relation.kind == RelationKind::Stream => {
                    Some(format!("rule/{}/source/{earlier}/{stream}", self.options.plan.rule_id))
                }
                _ => None,
            });
        }
        names
    }

    /// The queues that the rule reads or writes.
    pub fn queues(&self) -> impl Iterator<Item = Text> {
        let read = self.plan.inputs.iter().map(|input| &input.relation.options).filter(|it| it.source_type == QUEUE);
        read.map(|options| &options.datasource).chain(self.sinks.iter().filter_map(SinkPlan::queue)).cloned()
    }

    /// Checkpoints commit a queue's rows and its readers' positions, so its rules have them at any `qos`.
    fn durability(&self) -> Option<Durability> {
        let demand = match self.options.qos {
            1.. => Demand::Strict,
            0 if self.queues().next().is_some() => Demand::Needed,
            0 if self.options.is_opted_out => return None,
            0 => Demand::Default,
        };
        let for_queue = self.sinks.iter().any(|sink| sink.queue().is_some()).then_some(OUTPUT_INTERVAL);
        Some(Durability { demand, interval: self.options.checkpoint_interval.into_iter().chain(for_queue).min() })
    }

    /// `has_offsets` says whether each of its sources has an offset.
    pub(crate) fn determinism(&self, has_offsets: bool) -> Determinism {
        let reads_only_streams = self.plan.inputs.iter().all(|input| input.relation.kind == RelationKind::Stream);
        if !reads_only_streams || !self.plan.lookups.is_empty() {
            Determinism::None
        } else if has_offsets && self.plan.inputs.len() == 1 {
            Determinism::OfSource
        } else {
            Determinism::OfSteps
        }
    }

    pub fn dependencies(&self) -> Dependencies {
        let relations = self.plan.inputs.iter().map(|input| &input.relation).chain(&self.plan.lookups);
        let relations = relations.filter(|relation| !self.plan.own_streams.contains(&relation.name));
        let columns =
            self.plan.inputs.iter().filter_map(|it| Some((it.relation.name.clone(), it.used_columns.clone()?)));
        let mut dependencies = Dependencies {
            relations: relations.map(|it| &it.name).chain(&self.plan.views).cloned().collect(),
            columns: columns.collect(),
            durability: self.durability(),
            is_temp: self.is_temp,
            partitioning: self.partitioning.clone(),
            sources: self.source_names().into_iter().flatten().collect(),
            ..Dependencies::default()
        };
        for source in &self.sources {
            match &source.kind {
                SourceKind::Memory(filter) => dependencies.reads.push((Space::Memory, filter.clone())),
                SourceKind::Connector(source) => {
                    let filters = source.broker_filters().iter().filter_map(|it| TopicFilter::parse(it).ok());
                    dependencies.reads.extend(filters.map(|filter| (Space::Broker, filter)));
                }
            }
        }
        for sink in &self.sinks {
            let space = match &sink.kind {
                SinkKind::Memory { .. } => Space::Memory,
                SinkKind::Connector { sink, .. } if sink.writes_to_broker() => Space::Broker,
                SinkKind::Queue(_) | SinkKind::Connector { .. } => continue,
            };
            dependencies.writes.extend(sink.topics().map(|topics| (space, topics)));
        }
        dependencies.shrink_to_fit();
        dependencies
    }

    /// To be asked before its sources are taken.
    pub fn numbering(&self) -> Numbering {
        let inputs = self.plan.inputs.iter().zip(&self.sources);
        let streams = inputs.filter(|(input, _)| input.relation.kind == RelationKind::Stream);
        let mut all_capabilities = streams.map(|(_, source)| source.capabilities);
        match (all_capabilities.clone().all(|it| it.is_log), self.options.plan.is_event_time) {
            (true, false) if self.plan.gathers.is_none() && all_capabilities.clone().count() == 1 => Numbering::Origin,
            (true, true) if all_capabilities.clone().all(|it| !it.is_load_shared) => Numbering::Time,
            _ if all_capabilities.any(|it| it.is_not_replayable || it.is_load_shared) => Numbering::Run,
            _ => Numbering::Count,
        }
    }

    /// True where the rule may write to a table that it joins.
    pub fn feeds_its_own_lookup(&self) -> bool {
        let tables = self.plan.lookups.iter().filter(|table| table.options.source_type == "memory");
        tables.filter_map(|table| TopicFilter::parse(&table.options.datasource).ok()).any(|table| {
            let memory_sinks = self.sinks.iter().filter(|sink| matches!(sink.kind, SinkKind::Memory { .. }));
            memory_sinks.filter_map(SinkPlan::topics).any(|topics| topics.overlaps(&table))
        })
    }
}
