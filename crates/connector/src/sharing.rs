//! When one open source serves several rules.
//!
//! Invariant: a key is never stored, so it may change from one release to the next.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Schema, Text};
use brooklet_core::settings::Props;
use brooklet_core::topic::TopicFilter;
use jiff::tz::TimeZone;
use serde_json::Value as Json;

use crate::{Descriptor, MEMORY, SourceContext};

/// Which readers may share one open source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Each rule has the source to itself.
    Never,
    /// The rules that read one stream, if that is declared `SHARED`.
    OnRequest,
    /// All that would get the same rows, whichever streams they read.
    Always,
}

/// All that decides which rows a source gives. Sources with equal keys are opened once.
#[derive(Clone, Default, PartialEq)]
pub struct SharingKey {
    connector: &'static str,
    datasource: Text,
    format: Text,
    delimiter: Option<Text>,
    /// By their names in lower case.
    properties: BTreeMap<String, Json>,
    /// A rule that starts after a schema file has changed must not join a source that reads by the old one.
    schema_digest: Option<u32>,
    zone: Option<TimeZone>,
    columns: Option<Schema>,
    stream: Option<Text>,
}

impl SharingKey {
    pub fn of_memory_topics(filter: &TopicFilter) -> Self {
        Self { connector: MEMORY, datasource: filter.as_str().into(), ..Self::default() }
    }

    /// `props` are those that the source was made from, before it took any. `None` where a rule has it to itself.
    pub fn of(descriptor: &Descriptor, sharing: Sharing, context: &SourceContext<'_>, props: &Props) -> Option<Self> {
        let stream = context.stream;
        let is_for_one_stream = match sharing {
            Sharing::Always => false,
            Sharing::OnRequest if stream.is_shared && !stream.is_table => true,
            Sharing::OnRequest | Sharing::Never => return None,
        };
        let properties = props.unread().map(|(name, value)| (name.to_lowercase(), value.clone())).collect_map();
        let names_a_schema = ["schemaid", "payloadschemaid"].iter().any(|name| properties.contains_key(*name));
        Some(Self {
            connector: descriptor.name,
            datasource: stream.datasource.into(),
            format: stream.format.into(),
            delimiter: stream.delimiter.map(Text::from),
            properties,
            schema_digest: names_a_schema.then(|| context.schemas().digest()),
            zone: descriptor.depends_on_zone.then(|| context.engine.zone.clone()),
            columns: (is_for_one_stream || context.depends_on_columns()).then(|| stream.schema.clone()),
            stream: is_for_one_stream.then(|| stream.name.into()),
        })
    }
}

// A column's default could only differ from itself by being NaN, which no literal is.
impl Eq for SharingKey {}

impl Hash for SharingKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.connector, &self.datasource, &self.properties, &self.stream).hash(state);
    }
}
