//! The trie from filters to what is subscribed under them.
//!
//! Invariant: every node but the root leads to at least one item. Nodes live in one vector and know
//! their parent, so a match backtracks without a stack, and dropping the tree does not recurse.

use foldhash::HashMap;

use super::TopicFilter;
use crate::data::Text;

type NodeId = usize;

const ROOT: NodeId = 0;

#[derive(Clone, Debug)]
struct Node<T> {
    parent: NodeId,
    named: HashMap<Text, NodeId>,
    plus: Option<NodeId>,
    /// The items whose filters end here.
    exact: Vec<T>,
    /// The items whose filters go on with `#`.
    below: Vec<T>,
}

impl<T> Node<T> {
    fn new(parent: NodeId) -> Self {
        Self { parent, named: HashMap::default(), plus: None, exact: Vec::new(), below: Vec::new() }
    }

    fn child(&self, level: &str) -> Option<NodeId> {
        if level == "+" { self.plus } else { self.named.get(level).copied() }
    }

    fn items(&mut self, filter: &TopicFilter) -> &mut Vec<T> {
        if filter.as_str().ends_with('#') { &mut self.below } else { &mut self.exact }
    }

    fn is_bare(&self) -> bool {
        self.named.is_empty() && self.plus.is_none() && self.exact.is_empty() && self.below.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct TopicTree<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<NodeId>,
}

impl<T> Default for TopicTree<T> {
    fn default() -> Self {
        Self { nodes: vec![Node::new(ROOT)], vacant: Vec::new() }
    }
}

/// The levels that have a node: all but a final `#`.
fn path(filter: &TopicFilter) -> impl Iterator<Item = &str> {
    filter.levels().filter(|level| *level != "#")
}

impl<T> TopicTree<T> {
    pub fn is_empty(&self) -> bool {
        self.nodes[ROOT].is_bare()
    }

    pub fn insert(&mut self, filter: &TopicFilter, item: T) {
        let mut at = ROOT;
        for level in path(filter) {
            at = self.nodes[at].child(level).unwrap_or_else(|| self.add_child(at, level));
        }
        self.nodes[at].items(filter).push(item);
    }

    /// Removes the items under exactly this filter for which `is_target` holds.
    pub fn remove(&mut self, filter: &TopicFilter, mut is_target: impl FnMut(&T) -> bool) {
        let mut levels: Vec<&str> = path(filter).collect();
        let Some(mut at) = levels.iter().try_fold(ROOT, |at, level| self.nodes[at].child(level)) else { return };
        self.nodes[at].items(filter).retain(|item| !is_target(item));
        while let Some(level) = levels.pop().filter(|_| self.nodes[at].is_bare()) {
            let parent = std::mem::replace(&mut self.nodes[at], Node::new(ROOT)).parent;
            match level {
                "+" => self.nodes[parent].plus = None,
                _ => drop(self.nodes[parent].named.remove(level)),
            }
            self.vacant.push(at);
            at = parent;
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// Visits each item once for each of its filters that matches. Items under one filter come in
    /// the order of their insertion.
    pub fn for_each_match<'a>(&'a self, topic: &str, mut visit: impl FnMut(&'a T)) {
        let bytes = topic.as_bytes();
        let takes_wildcards = |at: NodeId| at != ROOT || !topic.starts_with('$');
        // `start` is where the first level below the node `at` begins: past the end if there is none.
        let mut at = ROOT;
        let mut start = 0;
        loop {
            let node = &self.nodes[at];
            if takes_wildcards(at) {
                node.below.iter().for_each(&mut visit);
            }
            if let Some(rest) = bytes.get(start..) {
                let end = start + rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
                let named = node.named.get(&topic[start..end]).copied();
                if let Some(child) = named.or(node.plus.filter(|_| takes_wildcards(at))) {
                    at = child;
                    start = end + 1;
                    continue;
                }
            } else {
                node.exact.iter().for_each(&mut visit);
            }
            // Climb to the nearest `+` that has not been tried. It takes the same level as its sibling.
            loop {
                if at == ROOT {
                    return;
                }
                let parent = self.nodes[at].parent;
                if let Some(plus) = self.nodes[parent].plus.filter(|&plus| plus != at && takes_wildcards(parent)) {
                    at = plus;
                    break;
                }
                start = bytes[..start - 1].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
                at = parent;
            }
        }
    }

    fn add_child(&mut self, parent: NodeId, level: &str) -> NodeId {
        let child = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::new(ROOT));
            self.nodes.len() - 1
        });
        self.nodes[child].parent = parent;
        match level {
            "+" => self.nodes[parent].plus = Some(child),
            _ => drop(self.nodes[parent].named.insert(level.into(), child)),
        }
        child
    }

    #[cfg(test)]
    pub(super) fn node_count(&self) -> usize {
        self.nodes.len() - self.vacant.len()
    }
}
