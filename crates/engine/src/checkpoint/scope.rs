//! Which rules and tables checkpoints cover.
//!
//! Invariant: whatever can write to what a durable rule reads, or to a table that one writes, is
//! durable itself. So a replay starts from the whole of what it changes, and other rules need never
//! stand still. A stopped rule counts too, so that starting it disturbs none of its feeders.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::topic::TopicFilter;
use brooklet_table::KeyedTable;
use foldhash::HashSet;

use crate::catalog::Catalog;
use crate::dependencies::{Address, Dependencies, Space};

/// The durable rules, and the sources, tables and memory topics that they have to do with.
#[derive(Default)]
pub struct Scope {
    pub rules: HashSet<Text>,
    /// The names of the rules' sources.
    pub sources: BTreeSet<String>,
    pub tables: Vec<Arc<KeyedTable>>,
    pub topics: Vec<TopicFilter>,
}

fn writes_to(dependencies: &Dependencies, space: Space, filter: &TopicFilter) -> bool {
    dependencies.writes.iter().any(|(written, topics)| *written == space && topics.overlaps(filter))
}

impl Scope {
    pub fn of(catalog: &Catalog) -> Self {
        let mut scope = Self::default();
        scope.sources.extend(catalog.absent_rules().values().flat_map(|absent| &absent.sources).cloned());
        if !catalog.graph().has_durable_rules() {
            return scope;
        }
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            catalog.graph().rules().filter(|(_, it)| !it.is_temp).partition(|(_, it)| it.checkpoint_interval.is_some());
        others.retain(|(_, dependencies)| !dependencies.writes.is_empty());
        let mut tables: Vec<_> = catalog.relations().filter_map(|it| it.table.clone()).collect();
        let mut sought = HashSet::<Address>::default();
        while let Some((id, dependencies)) = found.pop() {
            scope.rules.insert(id.clone());
            scope.sources.extend(dependencies.sources.iter().cloned());
            let named: Vec<_> =
                dependencies.relations.iter().filter_map(|name| catalog.followed(name).ok()?.table).collect();
            let touched = tables.extract_if(.., |(topic, table)| {
                named.iter().any(|(_, it)| Arc::ptr_eq(it, table)) || writes_to(dependencies, Space::Memory, topic)
            });
            let touched = touched.map(|(topic, table)| {
                scope.tables.push(table);
                (Space::Memory, topic)
            });
            for address in touched.chain(dependencies.reads.iter().cloned()).filter(|it| sought.insert(it.clone())) {
                found.extend(others.extract_if(.., |(_, other)| writes_to(other, address.0, &address.1)));
            }
        }
        scope.topics = sought.into_iter().filter(|(space, _)| *space == Space::Memory).map(|(_, it)| it).collect();
        scope
    }
}
