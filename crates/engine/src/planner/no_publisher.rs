//! Finds the streams whose topics nobody writes.
//!
//! This depends on every other rule, so it is said when a rule is checked or made, and never kept in its status.

use brooklet_core::data::did_you_mean;
use brooklet_core::diagnostic::{Diagnostic, Focus};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Relation, RelationKind};

use super::Planner;
use crate::dependencies::{Address, Dependencies, Space};

impl Planner {
    /// The topics on which rules and mutable streams can publish.
    pub fn written(&self) -> Vec<Address> {
        let catalog = self.catalog();
        let by_rules = catalog.graph().rules().flat_map(|(_, dependencies)| dependencies.writes.iter().cloned());
        let streams = catalog.relations().filter(|it| it.declaration.relation.mutable.is_some());
        by_rules.chain(streams.filter_map(|it| Some((Space::Memory, it.table.as_ref()?.0.clone())))).collect()
    }

    /// A warning for each stream or scan table of a rule that will probably never have a row.
    pub fn unwritten(&self, rule: &Dependencies, written: &[Address]) -> Vec<Diagnostic> {
        let relations = rule.relations.iter().filter_map(|name| self.catalog().relation(name));
        let warn = |it: &Relation| {
            let warning = Diagnostic::about("DATASOURCE", self.silence_of(it, written)?);
            Some(warning.with_focus(Focus::Word(it.options.datasource.clone())).in_relation(&it.name).into_warning())
        };
        let mut warnings: Vec<_> =
            relations.filter(|it| it.kind != RelationKind::LookupTable).filter_map(|it| warn(&it)).collect();
        warnings.dedup();
        warnings
    }

    fn silence_of(&self, stream: &Relation, written: &[Address]) -> Option<String> {
        let topic = stream.options.datasource.as_str();
        let (space, filters) = self.topics_read_by(stream)?;
        let mut alike = written.iter().filter(|(_, topics)| filters.iter().any(|filter| filter.overlaps(topics)));
        if alike.clone().any(|(other, _)| *other == space) {
            return None;
        }
        match space {
            // Devices write to a broker, so there only a memory topic that goes to waste is a sign.
            Space::Broker => alike.find(|(_, topics)| topic != "#" && !self.is_read_in_memory(topics)).map(|_| {
                format!(
                    "`{topic}` is an MQTT topic, but a rule writes the memory topic of that name; add TYPE=\"memory\""
                )
            }),
            Space::Memory => {
                let in_memory = written.iter().filter(|(space, _)| *space == Space::Memory);
                let hint = match alike.next() {
                    Some(_) => "; one writes the MQTT topic of that name, which TYPE=\"mqtt\" reads".to_owned(),
                    None => did_you_mean(topic, in_memory.map(|(_, topics)| topics.as_str())),
                };
                Some(format!("no rule writes the memory topic `{topic}`{hint}"))
            }
        }
    }

    fn is_read_in_memory(&self, topics: &TopicFilter) -> bool {
        self.catalog().relations().any(|declared| {
            let read = self.topics_read_by(&declared.declaration.relation);
            read.is_some_and(|(space, filters)| space == Space::Memory && filters.iter().any(|it| it.overlaps(topics)))
        })
    }
}
