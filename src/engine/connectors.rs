//! From a stream's options or an action's properties to a checked source or sink.

use std::time::Duration;

use brooklet_codec::{Decoding, Schemas, SinkEncoding, Target, TargetKind};
use brooklet_core::data::{Text, did_you_mean};
use brooklet_core::diagnostic::Kind;
use brooklet_core::settings::{FromProp, Props, Review, SettingError, Subject, intended_name};
use brooklet_core::topic::{TopicFilter, check_topic};
use brooklet_plan::{BufferFullPolicy, Catalog, Relation, RelationKind};
use serde_json::{Map, Value as Json};

use super::Core;
use super::conf_keys::{ConfKind, without_connector};
use super::queues::QUEUE;
use crate::bus::FullPolicy;
use crate::connector::{
    Addressing, Capabilities, ConnectorContext, Sink, Source, file, log, nop, queue, remote, simulator, with_feature,
};

pub const SOURCE_TYPES: &[&str] =
    &["mqtt", "memory", "queue", "file", "simulator", "httppull", "httppush", "websocket", "sql", "redissub", "nats"];
const SINK_TYPES: &[&str] =
    &["mqtt", "memory", "queue", "file", "log", "nop", "rest", "websocket", "sql", "redis", "redisPub", "nats"];

/// eKuiper's sources that do not poll, and for which `interval` means down-sampling.
const PUSHED_TYPES: &[&str] = &["mqtt", "memory", "httppush", "websocket", "redissub"];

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

pub struct SourcePlan {
    pub kind: SourceKind,
    /// Sources with the same key are opened once. Without one, the rule has the source to itself.
    pub sharing: Option<String>,
    pub policy: FullPolicy,
    pub capabilities: Capabilities,
    /// The period of which only the last row counts.
    pub sampling: Option<Duration>,
}

pub enum SourceKind {
    Memory(TopicFilter),
    Connector(Box<dyn Source>),
}

pub struct SinkPlan {
    pub sink_type: Text,
    pub encoding: SinkEncoding,
    pub kind: SinkKind,
    /// Set on the last sink of a rule, where that takes failed rows and no results.
    pub is_dead_letter: bool,
}

pub enum SinkKind {
    Memory { topic: Text, row_kind: Option<RowKindFields> },
    Queue(Text),
    Connector { sink: Box<dyn Sink>, resending: Resending },
}

pub struct RowKindFields {
    pub kind: String,
    pub key: String,
}

#[derive(Clone, Copy)]
pub struct Resending {
    /// Without one, the pause grows from attempt to attempt.
    pub interval: Option<Duration>,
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

pub fn unknown_type(role: &str, name: &str, known: &[&str]) -> SettingError {
    if let Some(why) = super::unsupported::connector(name) {
        return SettingError::new(format!("there is no {role} type `{name}`: {why}"));
    }
    let hint = did_you_mean(name, known.iter().copied());
    SettingError::new(format!("the {role} type `{name}` is not supported; the types are {}{hint}", known.join(", ")))
}

impl Core {
    /// The properties of a relation's source: `default`, CONF_KEY, the named connection and EXTRA,
    /// each laid over the one before.
    pub(super) fn source_props(&self, relation: &Relation) -> Result<Props, SettingError> {
        let mut props = self.own_source_props(relation);
        self.overlay_connection(relation.connector(), &mut props)?;
        props.overlay(&relation.options.extra);
        props.take::<Json>("connectionSelector")?;
        Ok(props)
    }

    /// Without those of the named connection.
    pub(super) fn own_source_props(&self, relation: &Relation) -> Props {
        let options = &relation.options;
        let section = |key: &str| self.conf_keys.get(ConfKind::Sources, relation.connector(), key);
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
        let defined = self.conf_keys.keys(ConfKind::Sources, connector);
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

    fn context<'a>(&'a self, zone: &'a jiff::tz::TimeZone) -> ConnectorContext<'a> {
        ConnectorContext { limits: &self.settings.limits, zone, clock: self.settings.clock }
    }

    pub(super) fn overlay_connection(&self, connector: &str, props: &mut Props) -> Result<(), SettingError> {
        let Some(name) = props.take::<String>("connectionSelector")? else { return Ok(()) };
        let key = without_connector(&name, connector);
        let members = self.conf_keys.get(ConfKind::Connections, connector, key).ok_or_else(|| {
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
    pub(super) fn source(&self, relation: &Relation, schemas: &Schemas) -> Result<(SourcePlan, Review), SettingError> {
        let (options, limits, clock) = (&relation.options, &self.settings.limits, self.settings.clock);
        let mut props = self.source_props(relation)?;
        let (source_type, datasource) = (options.source_type.as_str(), options.datasource.as_str());
        options.schema_id.iter().for_each(|id| props.set("schemaId", id.as_str().into()));
        let mut identity =
            format!("{source_type} {datasource:?} {:?} {props:?}", (&options.format, &options.delimiter));
        // A rule that starts after a schema has changed must not join a source that reads by the old one.
        if identity.to_ascii_lowercase().contains("protobuf") {
            identity += &schemas.digest().to_string();
        }
        props.disregard("bufferLength", "a full queue waits and drops nothing; the rule option of this name sizes it");
        self.spare_files(relation, &mut props);
        let sampling = if PUSHED_TYPES.contains(&source_type) { take_sampling(&mut props)? } else { None };
        let mut depends_on_columns = true;
        let mut decoding = |props: &mut Props| {
            let delimiter = options.delimiter.as_deref();
            Decoding::with_schemas(&options.format, delimiter, &relation.schema, props, limits, schemas)
                .inspect(|decoding| depends_on_columns = decoding.depends_on_columns())
        };
        let kind = match source_type {
            "memory" => {
                SourceKind::Memory(TopicFilter::parse(datasource).map_err(|it| SettingError::about("DATASOURCE", it))?)
            }
            _ => SourceKind::Connector(match source_type {
                "mqtt" => self.mqtt_for(&mut props)?.source(datasource, decoding(&mut props)?, &mut props)?,
                "file" => {
                    let time_format = options.timestamp_format.as_deref();
                    let stream = file::Stream {
                        has_time_format: time_format.is_some() || options.timestamp_unit.is_some(),
                        is_whole_table: relation.kind == RelationKind::ScanTable && options.retain_size == usize::MAX,
                        row_check: file::RowCheck::new(
                            &relation.schema,
                            options.strict_validation,
                            time_format,
                            &self.zone(),
                        ),
                    };
                    file::source(
                        datasource,
                        decoding(&mut props)?,
                        stream,
                        &mut props,
                        &self.file_roots,
                        clock,
                        limits,
                    )?
                }
                QUEUE => queue::source(&self.queues, queue::Reading::new(datasource, &mut props)?, clock),
                "sql" => {
                    remote::sql_source(datasource, &mut props, self.wanted(&relation.schema, &[], &self.zone()), clock)?
                }
                "redissub" => remote::redis_source(datasource, decoding(&mut props)?, &mut props, clock, limits)?,
                "nats" => with_feature!("nats", source_type, {
                    crate::connector::nats::source(
                        datasource,
                        decoding(&mut props)?,
                        &mut props,
                        (self.settings.assignment, clock),
                    )
                })?,
                "simulator" => simulator::source(&mut props, clock)?,
                "httppush" => self.web.push_source(datasource, decoding(&mut props)?, &mut props)?,
                "websocket" => self.web.socket_source(datasource, decoding(&mut props)?, &mut props)?,
                "httppull" => with_feature!("http", source_type, {
                    // Its templates write times, so a source that was opened in another zone is not the same.
                    let zone = self.zone();
                    identity += &format!(" {zone:?}");
                    crate::connector::http::source(datasource, decoding(&mut props)?, &mut props, self.context(&zone))
                })?,
                unknown => return Err(unknown_type("source", unknown, SOURCE_TYPES)),
            }),
        };
        if source_type == QUEUE && options.shared {
            props.warn_about("SHARED", "SHARED has no effect: each rule has its own position in a queue");
        }
        if source_type == QUEUE && options.format != "json" {
            props.warn_about("FORMAT", "FORMAT has no effect: a queue holds rows, with their types");
        }
        if source_type == "sql" && options.format != "json" {
            props.warn_about("FORMAT", "FORMAT has no effect: a database gives rows, with their types");
        }
        let sharing = match &kind {
            _ if source_type == QUEUE => None,
            SourceKind::Memory(filter) => Some(format!("memory {filter}")),
            SourceKind::Connector(source) if source.is_pushed() && !depends_on_columns => Some(identity),
            SourceKind::Connector(source) if source.is_pushed() => Some(format!("{identity} {:?}", relation.schema)),
            SourceKind::Connector(_) => (options.shared && relation.kind == RelationKind::Stream)
                .then(|| format!("{identity} {:?} {}", relation.schema, relation.name)),
        };
        let policy = if options.buffer_full_policy == BufferFullPolicy::DropOldest {
            FullPolicy::DropOldest
        } else {
            FullPolicy::Block
        };
        let mut capabilities =
            if let SourceKind::Connector(source) = &kind { source.capabilities() } else { Capabilities::default() };
        // A single node may well have such a subscription to itself, as it had under eKuiper.
        let has_group =
            datasource.split(',').any(|it| ["$share/", "$queue/"].iter().any(|start| it.trim().starts_with(start)));
        capabilities.is_load_shared |= source_type == "mqtt" && has_group && !self.settings.assignment.is_whole();
        Ok((
            self.confine_source(relation, SourcePlan { kind, sharing, policy, capabilities, sampling }),
            props.review(),
        ))
    }

    /// Also returns the review of its properties.
    pub(super) fn sink(
        &self,
        rule: &str,
        sink_type: &str,
        members: &Map<String, Json>,
        send_error: bool,
        (catalog, schemas): (&dyn Catalog, &Schemas),
    ) -> Result<(SinkPlan, Review), SettingError> {
        let mut props = Props::new(&self.conf_keys.presets().sink);
        props.overlay(members);
        self.overlay_connection(sink_type, &mut props)?;
        // In eKuiper too, `resendDestination` does nothing on its own.
        if props.peek("resendAlterQueue").and_then(bool::from_prop) == Some(true) {
            props.take_unhonoured("resendDestination", &format!("{IN_ORDER}; remove it"));
        }
        SINK_PROPS_WITHOUT_EFFECT.iter().for_each(|(name, why)| props.disregard(name, why));
        let queue = (sink_type == QUEUE).then(|| queue::sink_name(&mut props)).transpose()?;
        let resending = Resending::read(&mut props)?;
        let limits = &self.settings.limits;
        let for_rows = |props: &mut Props, destination: &str, kind| {
            let (destination, zone) = (Some(destination.to_owned()), self.zone());
            SinkEncoding::for_rows(
                props,
                Target { destination, attributes: Vec::new(), kind, send_error, zone },
                limits,
            )
        };
        let (encoding, kind) = if let Some(name) = queue {
            (for_rows(&mut props, &name, TargetKind::Other)?, SinkKind::Queue(name))
        } else if sink_type == "memory" {
            let (topic, row_kind) = memory_sink(&mut props)?;
            (for_rows(&mut props, &topic, TargetKind::Topic)?, SinkKind::Memory { topic, row_kind })
        } else {
            let (sink, kind) = match sink_type {
                "mqtt" => (self.mqtt_for(&mut props)?.sink(&mut props)?, TargetKind::Topic),
                "file" => (file::sink(&mut props, &self.file_roots, self.settings.clock)?, TargetKind::Path),
                "sql" | "redis" | "redisPub" => {
                    (remote::store_sink(sink_type, &mut props, &self.file_roots)?, TargetKind::Other)
                }
                "nats" => (self.nats_sink(&mut props, catalog)?, TargetKind::Other),
                "log" => (log::sink(rule, &mut props)?, TargetKind::Other),
                "nop" => (nop::sink(rule, &mut props)?, TargetKind::Other),
                "websocket" => (self.web.socket_sink(resending.is_asked_for, &mut props)?, TargetKind::Other),
                "rest" => {
                    let sink = with_feature!(
                        "http",
                        sink_type,
                        crate::connector::http::sink(rule, &mut props, self.context(&self.zone()))
                    );
                    (sink?, TargetKind::Url)
                }
                unknown => return Err(unknown_type("sink", unknown, SINK_TYPES)),
            };
            let Addressing { destination, attributes } = sink.addressing();
            let target = Target { destination, attributes, kind, send_error, zone: self.zone() };
            let encoding = match sink.stores_rows() {
                true => SinkEncoding::for_stores(&mut props, target, limits)?,
                false => SinkEncoding::new(&mut props, target, limits, schemas)?,
            };
            (encoding, SinkKind::Connector { sink, resending })
        };
        let plan = SinkPlan { sink_type: sink_type.into(), encoding, kind, is_dead_letter: false };
        Ok((self.confine_sink(rule, plan), props.review()))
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
            interval: props.take::<Duration>("resendInterval")?.filter(|interval| !interval.is_zero()),
            is_asked_for: is_enabled == Some(true),
            discards_at_stop: props.take_or("cleanCacheAtStop", false)?,
        })
    }
}
