//! A checked rule, from which any number of pipelines can be made, each with its own time of start.

use std::sync::Arc;

use brooklet_connector::QUEUE;
use brooklet_core::data::{Batch, Envelope, Row, Text, Timestamp};
use brooklet_plan::{Graph, Pipeline, PlanOptions, Relation, RelationKind, plan_graph, plan_rule, plan_select};
use brooklet_sql::Select;

use super::channel::{Channel, Output};
use super::definitions::Definitions;
use super::recorded_stream::RecordedStream;
use crate::error::{EngineError, Result};
use crate::rule::{Prepared, RuleDefinition, RuleOptions, prepare};
use crate::{Dependencies, SourceKind};

/// A rule that can be played over history.
pub struct Blueprint {
    pub id: Text,
    pub definitions: Arc<Definitions>,
    /// Empty for a graph rule.
    pub sql: String,
    graph: Option<Graph>,
    pub options: RuleOptions,
    /// One for each input of its pipeline.
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub action_count: usize,
    pub dependencies: Dependencies,
    /// The lookup tables and scan tables that it reads.
    pub tables: Vec<Text>,
}

/// A stream or scan table that a rule reads.
pub struct Input {
    pub relation: Arc<Relation>,
    pub feed: Feed,
    /// Its topics on the built-in broker, where other rules may publish too.
    pub broker_topics: Option<Channel>,
}

/// Where the rows of an input come from.
pub enum Feed {
    /// A connector, whose rows only history has.
    Outside(RecordedStream),
    /// Other rules.
    Inside(Channel),
    Table(Arc<[Row]>),
}

impl Blueprint {
    pub fn of(definition: &RuleDefinition, definitions: &Arc<Definitions>) -> Result<Self> {
        Self::of_prepared(definition, prepare(definitions.engine().planner(), definition, &**definitions)?, definitions)
    }

    pub fn of_prepared(
        definition: &RuleDefinition,
        prepared: Prepared,
        definitions: &Arc<Definitions>,
    ) -> Result<Self> {
        let dependencies = prepared.dependencies();
        let Prepared { plan, options, sources, mut sinks, .. } = prepared;
        let mut tables: Vec<_> = plan.lookups.iter().map(|table| table.name.clone()).collect();
        let mut inputs = Vec::new();
        for (input, source) in plan.inputs.into_iter().zip(sources) {
            let relation = input.relation;
            let broker_topics = Channel::on_broker(&source.kind).filter(|_| relation.kind == RelationKind::Stream);
            let feed = match source.kind {
                _ if relation.kind == RelationKind::ScanTable => {
                    tables.push(relation.name.clone());
                    Feed::Table(definitions.scan_table(&relation)?)
                }
                SourceKind::Memory(filter) => Feed::Inside(Channel::Memory(filter)),
                _ if relation.options.source_type == QUEUE => {
                    Feed::Inside(Channel::Queue(relation.options.datasource.clone()))
                }
                _ => Feed::Outside(RecordedStream::standing_for(&relation, definitions.engine())),
            };
            inputs.push(Input { relation, feed, broker_topics });
        }
        sinks.retain(|sink| !sink.is_dead_letter);
        let body = definition.body()?;
        let limits = options.plan.limits;
        Ok(Self {
            id: definition.id.as_str().into(),
            definitions: definitions.clone(),
            sql: body.sql,
            graph: body.graph,
            options,
            inputs,
            action_count: sinks.len(),
            outputs: sinks.iter().enumerate().filter_map(|(action, sink)| Output::of(action, sink, &limits)).collect(),
            dependencies,
            tables,
        })
    }

    /// New operators with no state, of the rule's own query or else of `variant`, which reads the same inputs.
    pub fn pipeline(&self, started: Timestamp, variant: Option<&Select>) -> Result<Pipeline> {
        let options = PlanOptions { started, ..self.options.plan.clone() };
        let catalog = &*self.definitions;
        let plan = match (variant, &self.graph) {
            (Some(select), _) => plan_select(select, catalog, &options),
            (None, Some(graph)) => plan_graph(graph, catalog, &options),
            (None, None) => plan_rule(&self.sql, catalog, &options),
        };
        plan.map(|plan| plan.pipeline).map_err(EngineError::InvalidRule)
    }

    /// Gives `pipeline` the rows of the scan tables that its state does not hold.
    pub fn fill_tables(&self, pipeline: &mut Pipeline, now: Timestamp) -> Result<()> {
        for (position, input) in self.inputs.iter().enumerate() {
            if let Feed::Table(rows) = &input.feed
                && pipeline.table_rows(position).is_empty()
            {
                let batch = Batch::of_rows(rows.iter(), Envelope::at(now));
                pipeline.push(position, &batch, now, &mut Batch::default()).map_err(EngineError::invalid)?;
            }
        }
        Ok(())
    }

    pub fn writes_to(&self, channel: &Channel) -> bool {
        self.outputs.iter().any(|output| output.channel.overlaps(channel))
    }
}
