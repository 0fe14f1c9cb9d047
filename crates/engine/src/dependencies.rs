//! Which rules feed which, through memory topics and the built-in broker.
//!
//! A cycle of literal memory topics is certain, and is refused. A templated topic or the broker
//! makes one merely possible; the rule that closes such a cycle never waits when it sends, so the
//! cycle cannot deadlock.

use std::collections::VecDeque;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;
use brooklet_core::topic::TopicFilter;
use foldhash::{HashMap, HashMapExt, HashSet};
use rpds::{HashTrieMapSync, RedBlackTreeSetSync};

use super::checkpoint::Durability;
use super::partitioning::Partitioning;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Memory,
    Broker,
}

pub type Address = (Space, TopicFilter);

/// What one rule reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    /// The streams, tables and views that the rule reads, also through views.
    pub relations: Vec<Text>,
    /// The columns that it names of each input, by the input's name.
    pub columns: Vec<(Text, Vec<Text>)>,
    pub reads: Vec<Address>,
    /// The levels of a topic that a template fills in are wildcards here.
    pub writes: Vec<Address>,
    /// Set where the rule asks to be durable.
    pub durability: Option<Durability>,
    pub is_temp: bool,
    /// The names that its sources have while it is durable.
    pub sources: Vec<String>,
    pub partitioning: Partitioning,
}

impl Dependencies {
    /// The catalog keeps these for every rule, and most of the lists have one item in room for four.
    pub fn shrink_to_fit(&mut self) {
        self.relations.shrink_to_fit();
        self.columns.shrink_to_fit();
        self.reads.shrink_to_fit();
        self.writes.shrink_to_fit();
        self.sources.shrink_to_fit();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    Certain,
    Possible,
}

/// The rules that read each address.
type Readers = HashTrieMapSync<Address, RedBlackTreeSetSync<Text>>;

/// The dependencies of all rules. Cloning one copies no entry.
#[derive(Clone, Default)]
pub struct Graph {
    rules: HashTrieMapSync<Text, Dependencies>,
    exact: Readers,
    wild: Readers,
    divided_writers: RedBlackTreeSetSync<Text>,
}

impl Graph {
    pub fn get(&self, rule: &str) -> Option<&Dependencies> {
        self.rules.get(rule)
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Text, &Dependencies)> {
        self.rules.iter()
    }

    pub fn rule_count(&self) -> usize {
        self.rules.size()
    }

    /// The rules that write topics, and have only this node's part of their input.
    pub fn divided_writers(&self) -> impl Iterator<Item = &Text> {
        self.divided_writers.iter()
    }

    /// Adds a rule, or replaces its dependencies.
    pub fn with(self, rule: &str, dependencies: Dependencies) -> Self {
        let mut graph = self.without(rule);
        for address in &dependencies.reads {
            let readers = graph.readers_mut(address);
            let rules = readers.get(address).cloned().unwrap_or_default().insert(rule.into());
            readers.insert_mut(address.clone(), rules);
        }
        if dependencies.partitioning.is_divided && !dependencies.writes.is_empty() {
            graph.divided_writers.insert_mut(rule.into());
        }
        graph.rules.insert_mut(rule.into(), dependencies);
        graph
    }

    pub fn without(mut self, rule: &str) -> Self {
        let Some(reads) = self.get(rule).map(|dependencies| dependencies.reads.clone()) else { return self };
        self.rules.remove_mut(rule);
        self.divided_writers.remove_mut(rule);
        for address in reads {
            let readers = self.readers_mut(&address);
            match readers.get(&address).map(|rules| rules.remove(rule)).filter(|rules| !rules.is_empty()) {
                Some(others) => readers.insert_mut(address, others),
                None => _ = readers.remove_mut(&address),
            }
        }
        self
    }

    fn readers_mut(&mut self, (_, filter): &Address) -> &mut Readers {
        if filter.has_wildcards() { &mut self.wild } else { &mut self.exact }
    }

    /// The rules that name `relation`, in order.
    pub fn users(&self, relation: &str) -> Vec<Text> {
        let users =
            self.rules.iter().filter(|(_, dependencies)| dependencies.relations.iter().any(|name| name == relation));
        let mut users: Vec<_> = users.map(|(rule, _)| rule.clone()).collect();
        users.compact_sort();
        users
    }

    pub fn successors(&self, rule: &str, edges: Edges) -> Vec<&Text> {
        let mut found = Vec::new();
        for write @ (space, topics) in self.get(rule).iter().flat_map(|dependencies| &dependencies.writes) {
            let is_template = topics.has_wildcards();
            if edges == Edges::Certain && (is_template || *space == Space::Broker) {
                continue;
            }
            let candidates = self.wild.iter().chain(is_template.then_some(&self.exact).into_iter().flatten());
            let overlapping = candidates.filter(|((read, filter), _)| read == space && filter.overlaps(topics));
            found.extend(overlapping.map(|(_, rules)| rules).chain(self.exact.get(write)).flatten());
        }
        found
    }

    /// A shortest way from `rule` back to itself, with `rule` at both ends.
    pub fn cycle<'a>(&'a self, rule: &'a str, edges: Edges) -> Option<Vec<&'a str>> {
        let mut came_from = HashMap::new();
        let mut frontier = VecDeque::from([rule]);
        while let Some(current) = frontier.pop_front() {
            for next in self.successors(current, edges) {
                if next == rule {
                    let back = std::iter::successors(Some(current), |step| came_from.get(step).copied());
                    let mut cycle: Vec<_> = [rule].into_iter().chain(back).collect();
                    cycle.reverse();
                    return Some(cycle);
                }
                came_from.entry(next.as_str()).or_insert_with(|| {
                    frontier.push_back(next);
                    current
                });
            }
        }
        None
    }

    /// Sorts `rules` into layers, each fed only by earlier ones. Cycles, and whatever they feed,
    /// make up the last.
    pub fn layers(&self, rules: impl IntoIterator<Item = Text>) -> Vec<Vec<Text>> {
        let mut left: HashSet<Text> = rules.into_iter().collect();
        let mut layers = Vec::new();
        while !left.is_empty() {
            let fed: HashSet<_> = left.iter().flat_map(|rule| self.successors(rule, Edges::Possible)).collect();
            let mut layer: Vec<_> = left.extract_if(|rule| !fed.contains(rule)).collect();
            if layer.is_empty() {
                layer = left.drain().collect();
            }
            layers.push(layer);
        }
        layers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(rules: &[(&str, &str, &str)]) -> Graph {
        let address = |filter: &str| vec![(Space::Memory, TopicFilter::parse(filter).unwrap())];
        let mut graph = Graph::default();
        for (rule, reads, writes) in rules {
            graph = graph
                .with(rule, Dependencies { reads: address(reads), writes: address(writes), ..Dependencies::default() });
        }
        graph
    }

    #[test]
    fn only_literal_topics_make_a_cycle_certain() {
        let mut graph = graph(&[("a", "in/#", "x"), ("b", "x", "y"), ("c", "y", "in/1"), ("d", "z/1", "z/+")]);
        assert_eq!(graph.cycle("c", Edges::Certain), Some(vec!["c", "a", "b", "c"]));
        assert_eq!(graph.cycle("d", Edges::Certain), None);
        assert_eq!(graph.cycle("d", Edges::Possible), Some(vec!["d", "d"]));
        graph = graph.without("b");
        assert_eq!(graph.cycle("c", Edges::Possible), None);
    }

    #[test]
    fn an_edit_leaves_the_graph_that_it_was_made_from_alone() {
        let before = graph(&[("a", "x", "y"), ("b", "y", "x")]);
        let after = before.clone().with("b", Dependencies::default());
        assert!(before.cycle("a", Edges::Certain).is_some());
        assert!(after.cycle("a", Edges::Certain).is_none());
        assert_eq!((after.clone().without("b").rule_count(), after.rule_count()), (1, 2));
    }

    #[test]
    fn writers_come_before_their_readers() {
        let graph = graph(&[("last", "y", "out"), ("first", "in", "x/+"), ("middle", "x/1", "y")]);
        assert_eq!(graph.layers(["last", "first", "middle"].map(Text::from)), [["first"], ["middle"], ["last"]]);
    }
}
