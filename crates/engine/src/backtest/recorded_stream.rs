//! Which part of history stands for a stream.

use std::sync::Arc;

use brooklet_core::data::{Batch, Text};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::{Relation, RelationKind};

use crate::Engine;

/// The part of a stream's history that an input reads.
#[derive(Clone)]
pub struct RecordedStream {
    pub name: Text,
    /// With none, it reads all rows.
    pub topics: Vec<TopicFilter>,
    /// The topics whose rows are left out, because the rules that sent them are played too.
    pub replaced_topics: Vec<TopicFilter>,
    /// False where an edit has the stream read something that history may not have, or may have decoded otherwise.
    pub is_faithful: bool,
}

impl RecordedStream {
    pub fn whole(name: &Text) -> Self {
        Self { name: name.clone(), topics: Vec::new(), replaced_topics: Vec::new(), is_faithful: true }
    }

    /// History goes by the names of the server's streams. A stream that is new or edited reads that of one which has
    /// had the same messages.
    pub fn standing_for(stream: &Relation, engine: &Engine) -> Self {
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
                return Self { topics: wanted, ..Self::whole(&other.name) };
            }
        }
        Self { topics: wanted, is_faithful: namesake.is_none(), ..Self::whole(&stream.name) }
    }

    /// The rows that the input reads, or `None` where that is all of them.
    pub fn narrowed(&self, rows: &Batch) -> Option<Batch> {
        if self.topics.is_empty() && self.replaced_topics.is_empty() {
            return None;
        }
        let mut narrowed = Batch::default();
        for event in rows.events() {
            let topic = event.envelope.meta.and_then(|meta| meta.get("topic"));
            let topic = topic.as_ref().and_then(|topic| topic.as_str()).unwrap_or_default();
            let is_among = |filters: &[TopicFilter]| filters.iter().any(|filter| filter.matches(topic));
            if (self.topics.is_empty() || is_among(&self.topics)) && !is_among(&self.replaced_topics) {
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
