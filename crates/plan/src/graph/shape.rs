//! A rule's `graph` as it is written: its nodes, checked and put in the order in which rows pass them.

use std::collections::BTreeMap;

use brooklet_core::compact::{CompactCollect, CompactSort};
use brooklet_core::data::did_you_mean;
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{Props, SettingError};
use serde_json::{Map, Value as Json};

/// Planning, and rows on their way through forks, recurse this deep.
const MAX_NODES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Operator,
    Sink,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub role: Role,
    pub node_type: String,
    pub props: Map<String, Json>,
    /// The nodes that feed it, which come before it, each with the number of its output.
    pub feeders: Vec<(usize, usize)>,
}

#[derive(Debug)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
}

/// The names of each node's feeders, with the numbers of their outputs.
type Feeders<'a> = BTreeMap<&'a str, Vec<(&'a str, usize)>>;

fn read_node(name: &str, node: &Json) -> Result<Node, SettingError> {
    let mut members = Props::new(node.as_object().ok_or_else(|| SettingError::new("it must be an object"))?);
    let roles = [("source", Role::Source), ("operator", Role::Operator), ("sink", Role::Sink)];
    let role = members.take_choice("type", &roles)?;
    let role =
        role.ok_or_else(|| SettingError::about("type", "`type` is missing; set it to source, operator or sink"))?;
    let node_type = members.require("nodeType")?;
    let props = members.take_or("props", Map::new())?;
    Ok(Node { name: name.to_owned(), role, node_type, props, feeders: Vec::new() })
}

fn read_edges<'a>(edges: &'a Map<String, Json>, nodes: &BTreeMap<String, Node>) -> Result<Feeders<'a>, SettingError> {
    let find = |name: &str| {
        let hint = || did_you_mean(name, nodes.keys().map(String::as_str));
        nodes
            .get(name)
            .ok_or_else(|| SettingError::new(format!("an edge names `{name}`, which is not a node{}", hint())))
    };
    let mut feeders = Feeders::new();
    for (from, targets) in edges.iter().filter(|(_, targets)| !targets.is_null()) {
        let misshapen =
            || SettingError::new(format!("the edges of `{from}` must be a list of names, or for a switch of lists"));
        let is_sink = find(from)?.role == Role::Sink;
        for (position, target) in targets.as_array().ok_or_else(misshapen)?.iter().enumerate() {
            let (output, names) = target.as_array().map_or((0, std::slice::from_ref(target)), |it| (position, it));
            for name in names {
                let to = name.as_str().ok_or_else(misshapen)?;
                if is_sink || find(to)?.role == Role::Source {
                    let reason = "no edge may leave a sink or enter a source";
                    return Err(SettingError::new(format!("there is an edge from `{from}` to `{to}`, but {reason}")));
                }
                let known = feeders.entry(to).or_default();
                known.extend((!known.contains(&(from, output))).then_some((from.as_str(), output)));
            }
        }
    }
    Ok(feeders)
}

impl Graph {
    pub fn read(members: &Map<String, Json>) -> Result<Self, SettingError> {
        let mut graph = Props::new(members);
        let written = graph.require::<Map<String, Json>>("nodes")?;
        let mut topo = Props::new(&graph.require("topo")?);
        let sources = topo.require::<Vec<String>>("sources")?;
        let edges = topo.require::<Map<String, Json>>("edges")?;
        if written.len() > MAX_NODES {
            return Err(SettingError::new(format!(
                "a graph has at most {MAX_NODES} nodes; split it at a memory topic"
            )));
        }
        let read = |(name, node): (&String, &Json)| match read_node(name, node) {
            Ok(node) => Ok((name.clone(), node)),
            Err(error) => Err(error
                .in_context(format!("in the node `{name}`"))
                .under([Step::member("nodes"), Step::member(name)])),
        };
        let mut waiting = written.iter().map(read).try_collect_map()?;
        let feeders = read_edges(&edges, &waiting)?;
        if let Some(name) = sources.iter().find(|name| waiting.get(*name).is_none_or(|it| it.role != Role::Source)) {
            return Err(SettingError::about(
                "topo.sources",
                format!("`topo.sources` lists `{name}`, which is not a source node"),
            ));
        }
        for Node { name, role, .. } in waiting.values() {
            let problem = match role {
                Role::Source if !sources.contains(name) => "is not in `topo.sources`",
                Role::Operator | Role::Sink if !feeders.contains_key(name.as_str()) => "has no edge that leads to it",
                Role::Source | Role::Operator if !feeders.values().flatten().any(|(from, _)| from == name) => {
                    "has no edge that leads on from it"
                }
                _ => continue,
            };
            return Err(SettingError::new(format!("the node `{name}` {problem}; connect it, or remove it")));
        }

        let mut nodes: Vec<Node> = Vec::new();
        while let Some(first) = waiting.keys().next() {
            let placed = |name: &String| {
                let place = |&(from, output)| Some((nodes.iter().position(|node| node.name == from)?, output));
                let feeders = feeders.get(name.as_str()).into_iter().flatten().map(place);
                Some((name.clone(), feeders.collect::<Option<Vec<_>>>()?))
            };
            let cycle = || SettingError::new(format!("the edges form a cycle, at or before `{first}`; remove one"));
            let (name, feeders) = waiting.keys().find_map(placed).ok_or_else(cycle)?;
            nodes.extend(waiting.remove(&name).map(|node| Node { feeders, ..node }));
        }
        if nodes.is_empty() {
            return Err(SettingError::new("it needs a source node, a sink node and an edge between them"));
        }
        Ok(Self { nodes })
    }

    /// The path in a rule's JSON to the properties of the node `name`.
    pub fn path_of(name: &str) -> Vec<Step> {
        ["graph", "nodes", name, "props"].map(Step::member).to_vec()
    }

    /// In the order of their names, which is that of the rule's actions.
    pub fn sinks(&self) -> Vec<&Node> {
        let mut sinks: Vec<_> = self.nodes.iter().filter(|node| node.role == Role::Sink).collect();
        sinks.compact_sort_by_key(|node| &node.name);
        sinks
    }

    /// Whatever decides the rule's results. Sinks' properties and the editor's positions do not.
    pub fn describe(&self) -> String {
        let line = |node: &Node| {
            let props = Json::from((node.role != Role::Sink).then(|| node.props.clone()));
            format!("{:?} {} {props} {:?}\n", node.name, node.node_type, node.feeders)
        };
        self.nodes.iter().map(line).collect()
    }
}
