//! The gateway at a glance: what feeds what, and what each table holds.
//!
//! Invariant: this reads definitions and counters only, so looking never slows a rule.

use std::sync::Arc;

use brooklet_connector::QUEUE;
use brooklet_core::data::Text;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::{Engine, EngineError, Health, HealthState, Planner, Prepared, Result, SinkPlan, blocking};
use brooklet_plan::{Relation, RelationKind};
use brooklet_sql::Object;
use foldhash::HashMap;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value as Json;

use crate::ekuiper::status::rule_status;

/// More cannot be read as a drawing.
const MAX_RULES: usize = 200;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    omitted_rules: usize,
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
    /// Since the rule started. A lookup has no count.
    rows: Option<u64>,
}

/// Some topics, and the type of connector that they belong to.
struct Topics(Text, TopicFilter);

#[derive(Serialize, JsonSchema)]
pub struct TableSummary {
    name: Text,
    kind: &'static str,
    key: Vec<Text>,
    /// Each declared column, and its type.
    columns: Vec<(Text, String)>,
    /// Only of a table whose rows are kept here.
    rows: Option<usize>,
}

/// A rule's metrics, by the names that its status gives them.
struct NamedMetrics(HashMap<String, Json>);

struct Drawing<'a> {
    engine: &'a Engine,
    nodes: IndexMap<String, Node>,
    edges: Vec<Edge>,
}

/// The rules whose ids contain `text`, with all that they read and write.
pub async fn flow(engine: &Engine, text: String) -> Result<Flow> {
    let engine = engine.clone();
    blocking(move || {
        let catalog = engine.catalog();
        let mut ids = catalog.rules().map(|rule| rule.definition.id.as_str()).filter(|id| id.contains(&text));
        let mut drawing = Drawing { engine: &engine, nodes: IndexMap::new(), edges: Vec::new() };
        let drawn: Vec<_> = ids.by_ref().take(MAX_RULES).filter_map(|id| drawing.add_rule(id)).collect();
        let tables: Vec<_> = engine.catalog().declarations(Object::Table).into_iter().map(|it| it.relation).collect();
        // Sinks come second, so that they can point at the topics that rules read.
        drawn.iter().for_each(|(id, sinks, metrics_snapshot)| drawing.add_sinks(id, sinks, metrics_snapshot, &tables));
        let Drawing { mut nodes, mut edges, .. } = drawing;
        // A topic or a queue may be named by a variable.
        let redact = |text: &mut String| *text = engine.secrets().remove_from(text).into_owned();
        for node in nodes.values_mut() {
            redact(&mut node.id);
            if matches!(node.kind, Kind::Topic | Kind::Queue) {
                redact(&mut node.label);
            }
        }
        edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]).for_each(redact);
        Ok::<_, EngineError>(Flow { nodes: nodes.into_values().collect(), edges, omitted_rules: ids.count() })
    })
    .await
}

pub fn table_summaries(engine: &Engine) -> Vec<TableSummary> {
    let declarations = [Object::Table, Object::Dictionary].into_iter().flat_map(|it| engine.catalog().declarations(it));
    declarations.map(|declaration| table_summary(engine, &declaration.relation)).collect()
}

fn table_summary(engine: &Engine, relation: &Relation) -> TableSummary {
    let target = engine.catalog().followed(&relation.name).ok();
    let table = target.as_ref().and_then(|target| target.keyed_table().ok());
    let described = target.as_ref().map_or(relation, |target| &target.declaration.relation);
    TableSummary {
        name: relation.name.clone(),
        kind: match relation {
            Relation { link: Some(_), .. } => "link",
            Relation { mutable: Some(_), .. } => "mutable stream",
            Relation { kind: RelationKind::ScanTable, .. } => "scan table",
            _ if relation.is_remote() => "dictionary",
            _ => "keyed table",
        },
        key: table.map_or_else(|| described.options.key.clone(), |table| table.key().to_vec()),
        columns: described.schema.fields.iter().map(|it| (it.name.clone(), it.data_type.to_string())).collect(),
        rows: table.map(|table| table.len()),
    }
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
            rows: None,
            health: None,
            backlog: 0,
            errors: 0,
            topics: vec![],
        }
    }
}

impl Topics {
    fn read_by(planner: &Planner, relation: &Relation) -> Vec<Self> {
        let filters = planner.topics_read_by(relation).into_iter().flat_map(|(_, filters)| filters);
        filters.map(|filter| Self(relation.options.source_type.clone(), filter)).collect()
    }

    /// The topics that a sink usually writes, and all that it may.
    fn written_by(planner: &Planner, sink: &SinkPlan) -> Option<[Self; 2]> {
        let possible = sink.topics().filter(|_| planner.topic_space(&sink.sink_type).is_some())?;
        let usual = TopicFilter::parse(&sink.encoding.usual_destination_pattern()?).ok()?;
        Some([usual, possible].map(|filter| Self(sink.sink_type.clone(), filter)))
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.overlaps(&other.1)
    }
}

impl NamedMetrics {
    fn of(&self, node: &str, metric: &str) -> u64 {
        self.0.get(&format!("{node}_0_{metric}")).and_then(Json::as_u64).unwrap_or(0)
    }
}

impl Drawing<'_> {
    fn add(&mut self, node: Node) -> String {
        self.nodes.entry(node.id.clone()).or_insert(node).id.clone()
    }

    /// `None` if the rule has gone, or no longer has a plan; the latter is drawn by itself.
    fn add_rule(&mut self, id: &str) -> Option<(String, Vec<SinkPlan>, NamedMetrics)> {
        let metrics_snapshot = NamedMetrics(rule_status(self.engine, id).ok()?.into_iter().collect());
        let status = metrics_snapshot.0.get("status").and_then(Json::as_str).unwrap_or_default();
        let known = self.engine.catalog().rule(id).ok()?;
        let errors = known.status.errors.total();
        let health = Some(Health::of(&known, self.engine).state);
        let rule = self.add(Node { errors, health, ..Node::new(Kind::Rule, id, status) });
        let Prepared { plan, sinks, .. } = self.engine.planner().replan(id).ok()?;
        for relation in plan.inputs.iter().map(|input| &input.relation) {
            let source = format!("source_{}", relation.name);
            let from = self.add_relation(relation);
            self.nodes[&rule].backlog = metrics_snapshot.of(&source, "buffer_length");
            self.edges.push(Edge {
                from,
                to: rule.clone(),
                rows: Some(metrics_snapshot.of(&source, "records_in_total")),
            });
        }
        for relation in &plan.lookups {
            let from = self.add_relation(relation);
            self.edges.push(Edge { from, to: rule.clone(), rows: None });
        }
        Some((rule, sinks, metrics_snapshot))
    }

    fn add_relation(&mut self, relation: &Relation) -> String {
        let options = &relation.options;
        let topics = Topics::read_by(self.engine.planner(), relation);
        let node = if relation.kind != RelationKind::Stream || relation.mutable.is_some() {
            let TableSummary { kind, rows, .. } = table_summary(self.engine, relation);
            Node { rows, ..Node::new(Kind::Table, &relation.name, kind) }
        } else if options.source_type == QUEUE {
            Node::new(Kind::Queue, &options.datasource, QUEUE)
        } else if topics.is_empty() {
            Node::new(Kind::Source, &relation.name, &options.source_type)
        } else {
            Node::new(Kind::Topic, &options.datasource, &options.source_type)
        };
        self.add(Node { topics, ..node })
    }

    fn add_sinks(&mut self, rule: &str, sinks: &[SinkPlan], metrics_snapshot: &NamedMetrics, tables: &[Arc<Relation>]) {
        for (index, sink) in sinks.iter().enumerate() {
            let name = format!("sink_{}_{index}", sink.sink_type);
            let targets = match (Topics::written_by(self.engine.planner(), sink), sink.queue()) {
                (Some(written), _) => self.targets(&written, tables),
                (None, Some(queue)) => vec![self.add(Node::new(Kind::Queue, queue, QUEUE))],
                (None, None) => {
                    let id = format!("sink {index} of {rule}");
                    vec![self.add(Node { id, ..Node::new(Kind::Sink, &sink.sink_type, "sink") })]
                }
            };
            for to in targets {
                self.nodes[&to].backlog += metrics_snapshot.of(&name, "buffer_length");
                self.edges.push(Edge {
                    from: rule.to_owned(),
                    to,
                    rows: Some(metrics_snapshot.of(&name, "records_in_total")),
                });
            }
        }
    }

    /// Whatever reads the topics that a sink writes or, if nothing does, a node for those topics.
    fn targets(&mut self, written: &[Topics; 2], tables: &[Arc<Relation>]) -> Vec<String> {
        let readers = written.iter().map(|topics| self.readers(topics, tables)).find(|found| !found.is_empty());
        let [Topics(connector, usual), _] = written;
        readers.unwrap_or_else(|| vec![self.add(Node::new(Kind::Topic, usual.as_str(), connector))])
    }

    fn readers(&mut self, written: &Topics, tables: &[Arc<Relation>]) -> Vec<String> {
        let is_read = |topics: &[Topics]| topics.iter().any(|read| read.overlaps(written));
        let planner = self.engine.planner();
        for table in tables.iter().filter(|table| is_read(&Topics::read_by(planner, table))) {
            self.add_relation(table);
        }
        self.nodes.values().filter(|node| is_read(&node.topics)).map(|node| node.id.clone()).collect()
    }
}
