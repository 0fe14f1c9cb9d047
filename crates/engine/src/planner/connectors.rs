//! From a stream's options or an action's properties to a checked source or sink.

use std::time::Duration;

use brooklet_codec::{Schemas, SinkEncoding, Target, TargetKind};
use brooklet_connector::delivery::{DeliverySettings, Destinations};
use brooklet_connector::{
    Addressing, Capabilities, ConnectorContext, MEMORY, Medium, QUEUE, Role, SharingKey, Sink, SinkContext, Source,
    SourceContext, StreamDefinition, queue,
};
use brooklet_core::data::Text;
use brooklet_core::diagnostic::Kind;
use brooklet_core::settings::{FromProp, Props, Review, SettingError, Subject, intended_name};
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_plan::{BufferFullPolicy, Catalog, Relation, RelationKind};
use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};

use super::Planner;
use crate::Settings;
use crate::bus::FullPolicy;
use crate::conf_keys::{ConfKind, without_connector};
use crate::dependencies::Space;

const BOUNDED_IN_BYTES: &str = "results wait in memory and then on disk, up to `limits.outbox_bytes`";
const IN_ORDER: &str = "results are resent in order, to their own destination";
const SINK_PROPS_WITHOUT_EFFECT: &[(&str, &str)] = &[
    ("bufferLength", BOUNDED_IN_BYTES),
    ("bufferPageSize", "results go to the disk in the batches in which they were made"),
    ("resendAlterQueue", IN_ORDER),
    ("resendDestination", IN_ORDER),
    ("resendPriority", IN_ORDER),
    ("resendIndicatorField", IN_ORDER),
    ("resourceId", "name a connection with `connectionSelector`"),
    ("runAsync", "a sink never holds its rule up"),
    ("concurrency", "results are sent in order"),
];

/// A checked source, and how a rule is to read it.
pub struct SourcePlan {
    pub kind: SourceKind,
    /// Sources with the same key are opened once. Without one, the rule has the source to itself.
    pub sharing: Option<SharingKey>,
    pub policy: FullPolicy,
    pub capabilities: Capabilities,
    /// The period of which only the last row counts.
    pub sampling: Option<Duration>,
}

pub enum SourceKind {
    Memory(TopicFilter),
    Connector(Box<dyn Source>),
}

/// A checked sink, and how a rule's results are encoded for it.
pub struct SinkPlan {
    pub sink_type: Text,
    pub encoding: SinkEncoding,
    pub kind: SinkKind,
    /// How long after its input arrived a result may still be sent.
    pub expiry: Option<Duration>,
    /// Set on the last sink of a rule, where that takes failed rows and no results.
    pub is_dead_letter: bool,
}

pub enum SinkKind {
    Memory {
        topic: Text,
        row_kind: Option<RowKindFields>,
        /// Whether a row changes only those columns of a table's row that it has.
        merges: bool,
    },
    Queue(Text),
    Connector {
        sink: Box<dyn Sink>,
        resending: Resending,
    },
}

pub struct RowKindFields {
    pub kind: String,
    pub key: String,
}

#[derive(Clone, Copy)]
pub struct Resending {
    pub delivery: DeliverySettings,
    /// `enableCache`, which matters only to a sink that would otherwise be a live feed.
    pub is_asked_for: bool,
    pub discards_at_stop: bool,
    /// How many messages may wait, besides the limit in bytes.
    pub max_messages: Option<usize>,
}

impl SinkPlan {
    pub fn queue(&self) -> Option<&Text> {
        if let SinkKind::Queue(name) = &self.kind { Some(name) } else { None }
    }

    /// The topics that the sink may write to.
    pub fn topics(&self) -> Option<TopicFilter> {
        TopicFilter::parse(&self.encoding.destination_pattern()?).ok()
    }
}

/// What a connector is told of a stream or scan table.
pub fn stream_definition(relation: &Relation) -> StreamDefinition<'_> {
    let options = &relation.options;
    StreamDefinition {
        name: &relation.name,
        schema: &relation.schema,
        datasource: &options.datasource,
        format: &options.format,
        delimiter: options.delimiter.as_deref(),
        timestamp_format: options.timestamp_format.as_deref(),
        has_timestamp_unit: options.timestamp_unit.is_some(),
        is_strict: options.strict_validation,
        is_shared: options.shared,
        is_table: relation.kind != RelationKind::Stream,
        is_whole_table: relation.kind == RelationKind::ScanTable && options.retain_size == usize::MAX,
    }
}

impl Planner {
    /// The properties of a relation's source: `default`, CONF_KEY, the named connection and EXTRA,
    /// each laid over the one before.
    pub fn source_props(&self, relation: &Relation) -> Result<Props, SettingError> {
        let mut props = self.own_source_props(relation);
        self.overlay_connection(relation.connector(), &mut props)?;
        props.overlay(&relation.options.extra);
        props.take::<Json>("connectionSelector")?;
        Ok(props)
    }

    /// A stream as a visitor reads it, who joins no session and leaves files where they are.
    /// `None` where reading it disturbs nobody anyway.
    pub fn as_visitor(&self, relation: &Relation) -> Option<Relation> {
        let connector = self.connectors.get(&relation.options.source_type)?;
        let unset = connector.descriptor().intrusive_properties;
        if unset.is_empty() {
            return None;
        }
        let mut relation = relation.clone();
        let options = &mut relation.options;
        if let Some(broker) = connector.broker() {
            options.datasource = broker.without_group(&options.datasource).into();
        }
        options.extra.retain(|name, _| !unset.iter().any(|it| it.eq_ignore_ascii_case(name)));
        options.extra.extend(unset.iter().map(|name| ((*name).to_owned(), Json::Null)));
        Some(relation)
    }

    /// Without those of the named connection.
    pub fn own_source_props(&self, relation: &Relation) -> Props {
        let options = &relation.options;
        let section = |key: &str| self.conf_keys().get(ConfKind::Sources, relation.connector(), key);
        let mut props = Props::new(&section("default").unwrap_or_default());
        if let Some(key) = options.conf_key.as_deref().filter(|key| !key.eq_ignore_ascii_case("default")) {
            match section(key) {
                Some(members) => props.overlay(&members),
                None => self.note_missing_conf_key(relation.connector(), key, &mut props),
            }
        }
        props.overlay(&options.extra);
        props
    }

    /// eKuiper's rules often name a set that does not exist and rely on the defaults, so only a slip is refused.
    fn note_missing_conf_key(&self, connector: &str, key: &str, props: &mut Props) {
        let defined = self.conf_keys().keys(ConfKind::Sources, connector);
        let known: Vec<_> = defined.iter().map(String::as_str).chain(["default"]).collect();
        let remedy = format!("PUT it at /metadata/sources/{connector}/confKeys/{key}");
        match intended_name(key, &known) {
            Some(intended) => props.note_refusal(
                Subject::ConfKey,
                format!("CONF_KEY `{key}` is not defined; did you mean `{intended}`? Correct it, or {remedy}"),
            ),
            None => props
                .warn_about("CONF_KEY", format!("CONF_KEY `{key}` is not defined, so the defaults apply; {remedy}")),
        }
    }

    pub fn connector_context<'a>(&'a self, zone: &'a TimeZone) -> ConnectorContext<'a> {
        let Settings { ref limits, clock, assignment, .. } = *self.settings;
        ConnectorContext { limits, zone, clock, roots: &self.file_roots, assignment }
    }

    /// Where the topics of a type of source or sink are. `None` for a type that has no topics.
    pub fn topic_space(&self, type_name: &str) -> Option<Space> {
        if type_name == MEMORY {
            return Some(Space::Memory);
        }
        (self.connectors.get(type_name)?.descriptor().medium == Medium::Broker).then_some(Space::Broker)
    }

    /// The topics that a stream or table reads, and where they are. `None` where its type has no topics.
    pub fn topics_read_by(&self, relation: &Relation) -> Option<(Space, Vec<TopicFilter>)> {
        let options = &relation.options;
        let space = self.topic_space(&options.source_type)?;
        let filters = match space {
            Space::Memory => Vec::from_iter(TopicFilter::parse(&options.datasource)),
            Space::Broker => self.connectors.get(&options.source_type)?.topics(&options.datasource),
        };
        Some((space, filters))
    }

    pub fn overlay_connection(&self, connector: &str, props: &mut Props) -> Result<(), SettingError> {
        let Some(name) = props.take::<String>("connectionSelector")? else { return Ok(()) };
        let key = without_connector(&name, connector);
        let members = self.conf_keys().get(ConfKind::Connections, connector, key).ok_or_else(|| {
            SettingError::about(
                "connectionSelector",
                format!("there is no connection `{key}`; POST it to /connections, with the `typ` {connector}"),
            )
            .with_kind(Kind::Missing(key[..].into()))
        })?;
        props.overlay(&members);
        Ok(())
    }

    /// Also returns the review of its properties.
    pub fn source(&self, relation: &Relation, schemas: &Schemas) -> Result<(SourcePlan, Review), SettingError> {
        let options = &relation.options;
        let mut props = self.source_props(relation)?;
        options.schema_id.iter().for_each(|id| props.set("schemaId", id.as_str().into()));
        let (kind, sharing) = match options.source_type.as_str() {
            MEMORY => {
                let filter =
                    TopicFilter::parse(&options.datasource).map_err(|it| SettingError::about("DATASOURCE", it))?;
                let key = SharingKey::of_memory_topics(&filter);
                (SourceKind::Memory(filter), Some(key))
            }
            QUEUE => (SourceKind::Connector(self.queue_source(relation, &mut props)?), None),
            type_name => {
                let connector = self.connectors.find(Role::Source, type_name)?;
                let zone = self.zone();
                let mut context =
                    SourceContext::new(self.connector_context(&zone), stream_definition(relation), schemas);
                let written = props.clone();
                let source = connector.source(&mut context, &mut props)?;
                let key = SharingKey::of(connector.descriptor(), source.sharing(), &context, &written);
                (SourceKind::Connector(source), key)
            }
        };
        let (capabilities, can_be_sampled) = match &kind {
            SourceKind::Memory(_) => (Capabilities::default(), true),
            SourceKind::Connector(source) => (source.capabilities(), source.can_be_sampled()),
        };
        props.disregard("bufferLength", "a full queue waits and drops nothing; the rule option of this name sizes it");
        let sampling = if can_be_sampled { take_sampling(&mut props)? } else { None };
        let policy = if options.buffer_full_policy == BufferFullPolicy::DropOldest {
            FullPolicy::DropOldest
        } else {
            FullPolicy::Block
        };
        Ok((SourcePlan { kind, sharing, policy, capabilities, sampling }, props.review()))
    }

    fn queue_source(&self, relation: &Relation, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let options = &relation.options;
        let reading = queue::Reading::new(&options.datasource, props)?;
        if options.shared {
            props.warn_about("SHARED", "SHARED has no effect: each rule has its own position in a queue");
        }
        if options.format != "json" {
            props.warn_about("FORMAT", "FORMAT has no effect: a queue holds rows, with their types");
        }
        Ok(queue::source(&self.queues, reading, self.settings.clock))
    }

    /// Also returns the review of its properties.
    pub(crate) fn sink(
        &self,
        rule: &str,
        sink_type: &str,
        members: &Map<String, Json>,
        send_error: bool,
        (catalog, schemas): (&dyn Catalog, &Schemas),
    ) -> Result<(SinkPlan, Review), SettingError> {
        let mut props = Props::new(&self.presets.sink);
        props.overlay(members);
        self.overlay_connection(sink_type, &mut props)?;
        // In eKuiper too, `resendDestination` does nothing on its own.
        if props.peek("resendAlterQueue").and_then(bool::from_prop) == Some(true) {
            props.take_unhonoured("resendDestination", &format!("{IN_ORDER}; remove it"));
        }
        SINK_PROPS_WITHOUT_EFFECT.iter().for_each(|(name, why)| props.disregard(name, why));
        let queue = (sink_type == QUEUE).then(|| queue::sink_name(&mut props)).transpose()?;
        if sink_type == MEMORY || sink_type == QUEUE {
            props.refuse("maxRate", "rows go on at once; set it on the action that sends them out")?;
        }
        let has_own_expiry = props.peek("expiry").is_some();
        let mut resending = Resending::read(&mut props)?;
        if !has_own_expiry {
            resending.delivery.expiry = self.connectors.get(sink_type).and_then(|it| it.descriptor().default_expiry);
        }
        let limits = &self.settings.limits;
        let for_rows = |props: &mut Props, destination: &str, kind| {
            let destination = Some(destination.to_owned());
            let zone = self.zone();
            SinkEncoding::for_rows(
                props,
                Target { destination, attributes: Vec::new(), kind, send_error, zone },
                limits,
            )
        };
        let (encoding, kind) = if let Some(name) = queue {
            (for_rows(&mut props, &name, TargetKind::Other)?, SinkKind::Queue(name))
        } else if sink_type == MEMORY {
            let (topic, row_kind) = memory_sink(&mut props)?;
            let merges = props.take_or("merge", false)?;
            (for_rows(&mut props, &topic, TargetKind::Topic)?, SinkKind::Memory { topic, row_kind, merges })
        } else {
            let connector = self.connectors.find(Role::Sink, sink_type)?;
            let zone = self.zone();
            let shared_table = |name: &str| {
                let relation = catalog.relation(name).filter(|relation| relation.bucket.is_some());
                relation.map(|relation| self.bucket_definition(&relation)).transpose()
            };
            let context = SinkContext {
                engine: self.connector_context(&zone),
                rule,
                is_cache_asked_for: resending.is_asked_for,
                shared_table: &shared_table,
            };
            let sink = connector.sink(&context, &mut props)?;
            let kind = connector.descriptor().target_kind;
            let Addressing { destination, attributes } = sink.addressing();
            resending.delivery.destinations = Destinations::of(destination.as_deref(), kind);
            let target = Target { destination, attributes, kind, send_error, zone };
            let encoding = match sink.stores_rows() {
                true => SinkEncoding::for_stores(&mut props, target, limits)?,
                false => SinkEncoding::new(&mut props, target, limits, schemas)?,
            };
            (encoding, SinkKind::Connector { sink, resending })
        };
        let expiry = resending.delivery.expiry;
        let plan = SinkPlan { sink_type: sink_type.into(), encoding, kind, expiry, is_dead_letter: false };
        Ok((plan, props.review()))
    }
}

fn take_sampling(props: &mut Props) -> Result<Option<Duration>, SettingError> {
    let period = props.take::<Duration>("interval")?.filter(|it| !it.is_zero());
    if let Some(period) = period.filter(|_| props.peek("mergeField").is_some_and(|it| it != "")) {
        return Err(SettingError::about(
            "mergeField",
            format!(
                "`mergeField` is not supported; remove it and `interval`, and select merge_agg(*) with \
             GROUP BY TUMBLINGWINDOW(ms, {})",
                period.as_millis().max(1)
            ),
        ));
    }
    props.disregard("mergeField", "messages are not merged");
    Ok(period)
}

fn memory_sink(props: &mut Props) -> Result<(Text, Option<RowKindFields>), SettingError> {
    let topic: String = props.require("topic")?;
    if !topic.contains("{{") {
        check_topic(&topic).map_err(|error| SettingError::about("topic", error))?;
    }
    let row_kind = match (props.take("rowkindField")?, props.take("keyField")?) {
        (Some(kind), Some(key)) => Some(RowKindFields { kind, key }),
        (Some(_), None) => {
            return Err(SettingError::about(
                "rowkindField",
                "`rowkindField` needs `keyField`: the column that names the row",
            ));
        }
        (None, key) => {
            key.into_iter()
                .for_each(|_| props.warn_about("keyField", "`keyField` has no effect without `rowkindField`"));
            None
        }
    };
    Ok((topic.into(), row_kind))
}

impl Resending {
    fn read(props: &mut Props) -> Result<Self, SettingError> {
        let is_enabled = props.take("enableCache")?;
        if is_enabled == Some(false) {
            props.warn_about("enableCache", format!("`enableCache` cannot be switched off: {BOUNDED_IN_BYTES}"));
        }
        // The sizes of eKuiper's cache in memory and on disk, each with its default.
        let sizes = [props.take::<usize>("memoryCacheThreshold")?, props.take("maxDiskCache")?];
        let sum = || sizes[0].unwrap_or(1024).saturating_add(sizes[1].unwrap_or(1_024_000)).max(1);
        Ok(Self {
            max_messages: sizes.iter().any(Option::is_some).then(sum),
            delivery: DeliverySettings::take(props)?,
            is_asked_for: is_enabled == Some(true),
            discards_at_stop: props.take_or("cleanCacheAtStop", false)?,
        })
    }
}
