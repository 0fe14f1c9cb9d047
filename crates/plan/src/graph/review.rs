//! The properties of a graph's source and operator nodes that have no effect.

use std::sync::Arc;

use brooklet_core::settings::{Limits, Props, Review};

use super::shape::{Graph, Node, Role};
use super::source;
use super::step::Step;
use crate::{Catalog, Relation};

pub struct NodeReview {
    pub name: String,
    pub review: Review,
    /// The stream of a source node that declares its own.
    pub own_stream: Option<Arc<Relation>>,
}

impl Graph {
    /// Leaves out a node that cannot be read, which planning reports, and the sinks, which are reviewed as actions.
    pub fn review_nodes(&self, catalog: &dyn Catalog, limits: &Limits) -> Vec<NodeReview> {
        let review = |node: &Node| {
            let mut props = Props::new(&node.props);
            let own_stream = match node.role {
                Role::Source => {
                    let (relation, is_own) = source::relation(node, &mut props, catalog).ok()?;
                    is_own.then_some(relation)
                }
                Role::Operator => Step::read(&node.node_type, &mut props, limits).ok().map(|_| None)?,
                Role::Sink => return None,
            };
            Some(NodeReview { name: node.name.clone(), review: props.review(), own_stream })
        };
        self.nodes.iter().filter_map(review).collect()
    }
}
