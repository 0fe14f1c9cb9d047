//! A checked rule, from which any number of pipelines can be made, each with its own time of start.

use std::sync::Arc;

use brooklet_codec::{RowEncoder, SinkEncoding};
use brooklet_connector::QUEUE;
use brooklet_core::data::{Batch, Envelope, Meta, Row, Text, Timestamp};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Graph, Pipeline, PlanOptions, Relation, RelationKind, plan_graph, plan_rule, plan_select};
use brooklet_sql::Select;

use super::definitions::Definitions;
use crate::error::{EngineError, Result};
use crate::rule::{Prepared, RuleDefinition, RuleOptions, prepare};
use crate::{Dependencies, Engine, SinkKind, SinkPlan, SourceKind};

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
}

/// Where the rows of an input come from.
pub enum Feed {
    /// A connector, whose rows only history has.
    Outside(RecordedStream),
    /// Other rules.
    Inside(Channel),
    Table(Arc<[Row]>),
}

/// The part of a stream's history that an input reads.
#[derive(Clone)]
pub struct RecordedStream {
    pub name: Text,
    /// With none, it reads all rows.
    pub topics: Vec<TopicFilter>,
    /// False where an edit has the stream read something that history may not have, or may have decoded otherwise.
    pub is_faithful: bool,
}

/// A way from rule to rule.
#[derive(Clone)]
pub enum Channel {
    Memory(TopicFilter),
    Queue(Text),
}

/// An action whose results other rules can read.
pub struct Output {
    /// Its position among the rule's actions.
    pub action: usize,
    pub channel: Channel,
    encoding: SinkEncoding,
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
            inputs.push(Input { relation, feed });
        }
        sinks.retain(|sink| !sink.is_dead_letter);
        let body = definition.body()?;
        Ok(Self {
            id: definition.id.as_str().into(),
            definitions: definitions.clone(),
            sql: body.sql,
            graph: body.graph,
            options,
            inputs,
            action_count: sinks.len(),
            outputs: sinks.iter().enumerate().filter_map(|(action, sink)| Output::of(action, sink)).collect(),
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

    pub fn feeds(&self, reader: &Self) -> bool {
        reader.inputs.iter().any(|input| matches!(&input.feed, Feed::Inside(channel) if self.writes_to(channel)))
    }
}

impl RecordedStream {
    pub fn whole(name: &Text) -> Self {
        Self { name: name.clone(), topics: Vec::new(), is_faithful: true }
    }

    /// History goes by the names of the server's streams. A stream that is new or edited reads that of one which has
    /// had the same messages.
    fn standing_for(stream: &Relation, engine: &Engine) -> Self {
        let topics_of = |it: &Relation| engine.planner().topics_read_by(it).map(|(_, topics)| topics);
        let wanted = topics_of(stream).unwrap_or_default();
        let catalog = engine.catalog();
        let is_alike = |other: &&Arc<Relation>| other.kind == RelationKind::Stream && decodes_alike(other, stream);
        let namesake = catalog.declaration(&stream.name).map(|declaration| &declaration.relation);
        let others = catalog.relations().map(|declared| &declared.declaration.relation);
        let others = others.filter(|other| !catalog.graph().users(&other.name).is_empty());
        for other in namesake.into_iter().chain(others).filter(is_alike) {
            if other.options.datasource == stream.options.datasource {
                return Self::whole(&other.name);
            }
            let read = topics_of(other).unwrap_or_default();
            if !wanted.is_empty() && wanted.iter().all(|wanted| read.iter().any(|read| read.covers(wanted))) {
                return Self { name: other.name.clone(), topics: wanted, is_faithful: true };
            }
        }
        Self { name: stream.name.clone(), topics: wanted, is_faithful: namesake.is_none() }
    }

    /// The rows that the input reads, or `None` where that is all of them.
    pub fn narrowed(&self, rows: &Batch) -> Option<Batch> {
        if self.topics.is_empty() {
            return None;
        }
        let mut narrowed = Batch::default();
        for event in rows.events() {
            let topic = event.envelope.meta.and_then(|meta| meta.get("topic"));
            let topic = topic.as_ref().and_then(|topic| topic.as_str()).unwrap_or_default();
            if self.topics.iter().any(|filter| filter.matches(topic)) {
                narrowed.begin_result();
                narrowed.push(event);
            }
        }
        Some(narrowed)
    }
}

/// Whether two streams would make the same rows of one message from one place.
fn decodes_alike(one: &Relation, other: &Relation) -> bool {
    let [one, other] = [one, other].map(|stream| {
        let options = &stream.options;
        (
            &options.source_type,
            &options.format,
            &options.delimiter,
            &options.schema_id,
            &options.conf_key,
            &options.extra,
        )
    });
    one == other
}

impl Channel {
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Memory(one), Self::Memory(other)) => one.overlaps(other),
            (Self::Queue(one), Self::Queue(other)) => one == other,
            _ => false,
        }
    }

    /// Whether a reader of this channel gets `message`.
    pub fn carries(&self, message: &Message) -> bool {
        match (self, &*message.origin) {
            (Self::Memory(filter), Meta::Memory { topic }) => filter.matches(topic),
            (Self::Queue(name), Meta::Queue { queue, .. }) => name == queue,
            _ => false,
        }
    }
}

impl Output {
    fn of(action: usize, sink: &SinkPlan) -> Option<Self> {
        let channel = match &sink.kind {
            SinkKind::Memory { .. } => Channel::Memory(sink.topics()?),
            SinkKind::Queue(name) => Channel::Queue(name.clone()),
            SinkKind::Connector { .. } => return None,
        };
        Some(Self { action, channel, encoding: sink.encoding.clone() })
    }

    pub fn publisher(&self) -> Publisher {
        Publisher { channel: self.channel.clone(), encoder: self.encoding.rows(), offset: 0 }
    }
}

/// Rows on their way to other rules.
pub struct Message {
    origin: Arc<Meta>,
    pub rows: Batch,
}

/// Turns results into what the readers of one action get.
pub struct Publisher {
    channel: Channel,
    encoder: RowEncoder,
    /// How many rows it has published.
    offset: u64,
}

impl Publisher {
    pub fn publish(&mut self, results: &Batch, now: Timestamp) -> Vec<Message> {
        let mut by_topic = Vec::new();
        match &self.channel {
            Channel::Memory(topic) if self.encoder.is_identity() => {
                by_topic.push((Text::from(topic.as_str()), results.clone()));
            }
            Channel::Queue(name) if self.encoder.is_identity() => by_topic.push((name.clone(), results.clone())),
            _ => self.encoder.shape(results, now, &mut by_topic, &mut Vec::new()),
        }
        let mut messages = Vec::new();
        for (topic, mut rows) in by_topic {
            let origin = Arc::new(match &self.channel {
                Channel::Memory(_) => Meta::Memory { topic },
                Channel::Queue(name) => Meta::Queue { queue: name.clone(), offset: self.offset, time: now },
            });
            self.offset += rows.row_count() as u64;
            rows.restamp(now, origin.clone());
            messages.push(Message { origin, rows });
        }
        messages
    }
}
