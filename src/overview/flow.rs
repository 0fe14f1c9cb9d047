//! What feeds what.
//!
//! Invariant: an edge has a count only if all that was counted goes along it.

use std::sync::Arc;

use brooklet_connector::QUEUE;
use brooklet_core::data::Text;
use brooklet_core::settings::Props;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::{
    Engine, EngineError, Health, HealthState, MetricsSnapshot, Planner, Prepared, Result, Role, Rule, SinkPlan, Space,
    blocking,
};
use brooklet_plan::{Relation, RelationKind};
use brooklet_sql::Object;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::tables::{TableSummary, table_summary};

/// More cannot be read as a drawing.
const MAX_RULES: usize = 200;

/// The graph of sources, topics, tables, rules and sinks.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    omitted_rules: usize,
    /// The `server` of the topics of the gateway's own broker. Null for the built-in one.
    own_broker: Option<String>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "FlowNodeKind")]
enum Kind {
    Source,
    Topic,
    Queue,
    Table,
    Rule,
    Sink,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FlowNode")]
struct Node {
    id: String,
    kind: Kind,
    label: String,
    /// A connector's type, or a rule's status.
    detail: String,
    /// The outside broker that a topic is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<usize>,
    /// Of a rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    health: Option<HealthState>,
    /// Rows that wait for a rule, or messages in a sink's outbox.
    backlog: u64,
    errors: u64,
    #[serde(skip)]
    topics: Vec<Topics>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FlowEdge")]
struct Edge {
    from: String,
    to: String,
    /// The rows that a rule has read, or the messages that its receiver has taken, since it started.
    /// A lookup has no count, and nor has the edge from some topics to a part of them.
    rows: Option<u64>,
    /// The same a second, at present.
    rate: Option<f64>,
}

/// Some topics, and where they are.
#[derive(Clone)]
struct Topics {
    connector: Text,
    /// `None` for the built-in broker, and for memory topics.
    server: Option<String>,
    filter: TopicFilter,
}

/// The topics that a sink writes.
struct Written {
    /// If each value in its template stays within one level.
    usual: Topics,
    possible: Topics,
}

/// A rule that is drawn with its inputs, and not yet with its sinks.
struct DrawnRule {
    node: String,
    rule: Arc<Rule>,
    run: MetricsSnapshot,
    sinks: Vec<SinkPlan>,
    /// The properties of each sink, as they are written.
    actions: Vec<Map<String, Json>>,
}

struct Drawing<'a> {
    engine: &'a Engine,
    tables: Vec<Arc<Relation>>,
    nodes: IndexMap<String, Node>,
    edges: Vec<Edge>,
}

/// The rules whose ids contain `text` in any case, with all that they read and write.
pub async fn flow(engine: &Engine, text: String) -> Result<Flow> {
    let engine = engine.clone();
    blocking(move || {
        let catalog = engine.catalog();
        let text = text.trim().to_lowercase();
        let mut rules = catalog.rules().filter(|rule| rule.definition.id.to_lowercase().contains(&text));
        let tables = catalog.declarations(Object::Table).into_iter().map(|it| it.relation).collect();
        let mut drawing = Drawing { engine: &engine, tables, nodes: IndexMap::new(), edges: Vec::new() };
        let drawn: Vec<_> = rules.by_ref().take(MAX_RULES).filter_map(|rule| drawing.add_rule(rule)).collect();
        // Sinks come second, so that they can point at the topics that rules read.
        drawn.iter().for_each(|rule| drawing.add_sinks(rule));
        Ok::<_, EngineError>(drawing.finish(rules.count()))
    })
    .await
}

impl Node {
    fn new(kind: Kind, label: &str, detail: &str) -> Self {
        let id = match kind {
            Kind::Topic | Kind::Source | Kind::Queue | Kind::Sink => format!("{detail} {label}"),
            Kind::Table => format!("table {label}"),
            Kind::Rule => format!("rule {label}"),
        };
        Self {
            id,
            kind,
            label: label.into(),
            detail: detail.into(),
            server: None,
            rows: None,
            health: None,
            backlog: 0,
            errors: 0,
            topics: vec![],
        }
    }

    fn of_topic(label: &str, topics: &Topics) -> Self {
        let mut node = Self::new(Kind::Topic, label, &topics.connector);
        if let Some(server) = &topics.server {
            node.id = format!("{} on {server}", node.id);
        }
        Self { server: topics.server.clone(), ..node }
    }
}

impl Edge {
    fn uncounted(from: &str, to: &str) -> Self {
        Self { from: from.to_owned(), to: to.to_owned(), rows: None, rate: None }
    }
}

/// The outside broker that `props` lead a connector to.
fn server_of(planner: &Planner, connector: &str, props: Props) -> Option<String> {
    if planner.topic_space(connector)? == Space::Memory {
        return None;
    }
    let (_, access) = planner.connectors().broker().ok()?;
    access.address(props).ok()?
}

impl Topics {
    fn read_by(planner: &Planner, relation: &Relation) -> Vec<Self> {
        let Some((_, filters)) = planner.topics_read_by(relation) else { return Vec::new() };
        let connector = &relation.options.source_type;
        let server = planner.source_props(relation).ok().and_then(|props| server_of(planner, connector, props));
        filters
            .into_iter()
            .map(|filter| Self { connector: connector.clone(), server: server.clone(), filter })
            .collect()
    }

    fn is_beside(&self, other: &Self) -> bool {
        self.connector == other.connector && self.server == other.server
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.is_beside(other) && self.filter.overlaps(&other.filter)
    }

    fn covers(&self, other: &Self) -> bool {
        self.is_beside(other) && self.filter.covers(&other.filter)
    }
}

impl Written {
    fn by(planner: &Planner, sink: &SinkPlan, members: &Map<String, Json>) -> Option<Self> {
        let connector = &sink.sink_type;
        planner.topic_space(connector)?;
        let mut props = Props::new(&planner.presets().sink);
        props.overlay(members);
        planner.overlay_connection(connector, &mut props).ok()?;
        let server = server_of(planner, connector, props);
        let topics = |filter| Topics { connector: connector.clone(), server: server.clone(), filter };
        let usual = TopicFilter::parse(&sink.encoding.usual_destination_pattern()?).ok()?;
        Some(Self { usual: topics(usual), possible: topics(sink.topics()?) })
    }
}

impl Drawing<'_> {
    fn add(&mut self, node: Node) -> String {
        self.nodes.entry(node.id.clone()).or_insert(node).id.clone()
    }

    /// `None` if the rule no longer has a plan. It is then drawn by itself.
    fn add_rule(&mut self, rule: &Arc<Rule>) -> Option<DrawnRule> {
        let id = &rule.definition.id;
        let status = rule.status.state().phase.name();
        let metrics_source = rule.status.state().metrics_source.clone();
        let run = metrics_source.metrics_snapshot().unwrap_or_default();
        let node = self.add(Node {
            errors: rule.status.errors.total(),
            health: Some(Health::of(rule, self.engine).state),
            backlog: run.waiting_rows as u64,
            ..Node::new(Kind::Rule, id, status)
        });
        let Prepared { plan, sinks, options, .. } = self.engine.planner().replan(id).ok()?;
        for relation in plan.inputs.iter().map(|input| &input.relation) {
            let from = self.add_relation(relation);
            let source = run.of(Role::Source).find(|source| source.kind == relation.name);
            self.edges.push(Edge {
                rows: Some(source.map_or(0, |source| source.counts.records_in)),
                rate: Some(rule.status.throughput().rate(Role::Source, &relation.name)),
                ..Edge::uncounted(&from, &node)
            });
        }
        for relation in &plan.lookups {
            let from = self.add_relation(relation);
            self.edges.push(Edge::uncounted(&from, &node));
        }
        let actions = rule.definition.body().ok()?.actions.into_iter().chain(options.dead_letter);
        Some(DrawnRule { node, rule: rule.clone(), run, sinks, actions: actions.map(|(_, members)| members).collect() })
    }

    fn add_relation(&mut self, relation: &Relation) -> String {
        let options = &relation.options;
        let topics = Topics::read_by(self.engine.planner(), relation);
        let node = if relation.kind != RelationKind::Stream || relation.mutable.is_some() {
            let TableSummary { kind, rows, .. } = table_summary(self.engine, relation);
            Node { rows, ..Node::new(Kind::Table, &relation.name, kind) }
        } else if options.source_type == QUEUE {
            Node::new(Kind::Queue, &options.datasource, QUEUE)
        } else if let Some(first) = topics.first() {
            Node::of_topic(&options.datasource, first)
        } else {
            Node::new(Kind::Source, &relation.name, &options.source_type)
        };
        self.add(Node { topics, ..node })
    }

    fn add_sinks(&mut self, drawn: &DrawnRule) {
        for (index, (sink, members)) in drawn.sinks.iter().zip(&drawn.actions).enumerate() {
            let mut parts = Vec::new();
            let targets = match (Written::by(self.engine.planner(), sink, members), sink.queue()) {
                (Some(written), _) => self.targets(&written, &mut parts),
                (None, Some(queue)) => vec![self.add(Node::new(Kind::Queue, queue, QUEUE))],
                (None, None) => {
                    let id = format!("sink {index} of {}", drawn.node);
                    vec![self.add(Node { id, ..Node::new(Kind::Sink, &sink.sink_type, "sink") })]
                }
            };
            let metrics = drawn.run.of(Role::Sink).nth(index);
            let rows = metrics.map_or(0, |sink| sink.counts.records_out);
            let rate = metrics.map_or(0.0, |sink| drawn.rule.status.throughput().rate(Role::Sink, &sink.name));
            if let (Some(first), Some(sink)) = (targets.first(), metrics) {
                self.nodes[first].backlog += sink.messages.waiting;
            }
            for to in targets {
                self.edges.push(Edge { rows: Some(rows), rate: Some(rate), ..Edge::uncounted(&drawn.node, &to) });
            }
            parts.retain(|part| !self.edges.iter().any(|edge| edge.from == part.from && edge.to == part.to));
            self.edges.append(&mut parts);
        }
    }

    /// The nodes that get all that a sink writes. A reader of only some of it is fed from a node for the sink's own
    /// topics, by an edge that is added to `parts`.
    fn targets(&mut self, written: &Written, parts: &mut Vec<Edge>) -> Vec<String> {
        let mut readers = self.readers(&written.usual);
        if readers.is_empty() {
            readers = self.readers(&written.possible);
        }
        let reads_all = |reader: &String| self.nodes[reader].topics.iter().any(|read| read.covers(&written.usual));
        let (mut targets, partial_readers): (Vec<_>, Vec<_>) = readers.into_iter().partition(reads_all);
        if targets.is_empty() || !partial_readers.is_empty() {
            let own = self.add(Node::of_topic(written.usual.filter.as_str(), &written.usual));
            parts.extend(partial_readers.iter().map(|reader| Edge::uncounted(&own, reader)));
            if !targets.contains(&own) {
                targets.push(own);
            }
        }
        targets
    }

    fn readers(&mut self, written: &Topics) -> Vec<String> {
        let is_read = |topics: &[Topics]| topics.iter().any(|read| read.overlaps(written));
        let planner = self.engine.planner();
        let tables = self.tables.iter().filter(|table| is_read(&Topics::read_by(planner, table)));
        let tables: Vec<_> = tables.cloned().collect();
        for table in &tables {
            self.add_relation(table);
        }
        self.nodes.values().filter(|node| is_read(&node.topics)).map(|node| node.id.clone()).collect()
    }

    fn finish(mut self, omitted_rules: usize) -> Flow {
        // A topic, a server or a queue may be named by a variable.
        let secrets = self.engine.secrets();
        let redact = |text: &mut String| *text = secrets.remove_from(text).into_owned();
        for node in self.nodes.values_mut() {
            redact(&mut node.id);
            node.server.iter_mut().for_each(redact);
            if matches!(node.kind, Kind::Topic | Kind::Queue) {
                redact(&mut node.label);
            }
        }
        self.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]).for_each(redact);
        let broker = self.engine.planner().connectors().broker().ok();
        let mut own_broker = broker.and_then(|(_, access)| access.address(Props::default()).ok().flatten());
        own_broker.iter_mut().for_each(redact);
        Flow { nodes: self.nodes.into_values().collect(), edges: self.edges, omitted_rules, own_broker }
    }
}
