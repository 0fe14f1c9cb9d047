//! Which rules and tables checkpoints cover.
//!
//! Invariant: whatever can write to what a durable rule reads, or to a table that one writes, is
//! durable itself. So a replay starts from the whole of what it changes, and other rules need never
//! stand still. A stopped rule counts too, so that starting it disturbs none of its feeders.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::Text;
use brooklet_core::topic::TopicFilter;
use brooklet_table::KeyedTable;
use foldhash::HashSet;

use crate::catalog::Catalog;
use crate::dependencies::{Address, Dependencies, Space};

/// How a rule asks to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Durability {
    pub demand: Demand,
    /// The longest that its changes may wait for a checkpoint, if it says.
    pub interval: Option<Duration>,
}

/// Why a rule is durable, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// It has no `qos`.
    Default,
    /// It uses a queue, which works by checkpoints even where there is no disk.
    Needed,
    /// It has `qos` 1 or 2, so its input waits for a disk that fails.
    Strict,
}

/// The durable rules, and the sources, tables and memory topics that they have to do with.
#[derive(Default)]
pub struct Scope {
    pub rules: HashSet<Text>,
    /// The names of the rules' sources.
    pub sources: BTreeSet<String>,
    pub tables: Vec<Arc<KeyedTable>>,
    pub table_writers: HashSet<Text>,
    pub topics: Vec<TopicFilter>,
}

fn writes_to(dependencies: &Dependencies, space: Space, filter: &TopicFilter) -> bool {
    dependencies.writes.iter().any(|(written, topics)| *written == space && topics.overlaps(filter))
}

impl Scope {
    /// The rules whose demand is `least` or more, and all that feed them.
    pub fn of(catalog: &Catalog, least: Demand) -> Self {
        let mut scope = Self::default();
        if least < Demand::Strict {
            scope.sources.extend(catalog.absent_rules().values().flat_map(|absent| &absent.sources).cloned());
        }
        let asks = |dependencies: &Dependencies| dependencies.durability.is_some_and(|it| it.demand >= least);
        if !catalog.graph().rules().any(|(_, it)| asks(it)) {
            return scope;
        }
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            catalog.graph().rules().filter(|(_, it)| !it.is_temp).partition(|(_, it)| asks(it));
        others.retain(|(_, dependencies)| !dependencies.writes.is_empty());
        let mut tables: Vec<_> = catalog.relations().filter_map(|it| it.table.clone()).collect();
        let table_topics: Vec<_> = tables.iter().map(|(topic, _)| topic.clone()).collect();
        let mut sought = HashSet::<Address>::default();
        while let Some((id, dependencies)) = found.pop() {
            scope.rules.insert(id.clone());
            for source in &dependencies.sources {
                if !scope.sources.contains(source) {
                    scope.sources.insert(source.clone());
                }
            }
            if table_topics.iter().any(|topic| writes_to(dependencies, Space::Memory, topic)) {
                scope.table_writers.insert(id.clone());
            }
            let relations = dependencies.relations.iter().filter(|_| !tables.is_empty());
            let named: Vec<_> = relations.filter_map(|name| catalog.followed(name).ok()?.table).collect();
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
