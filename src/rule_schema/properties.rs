//! The members of a rule, its options, and the properties of actions that are in no connector's descriptor.
//!
//! The schema of rule files and the console's forms are both made from these.

use brooklet_connector::PropertyType::{Any, Count, Duration, Flag, Object, Text, TextList};
use brooklet_connector::{Descriptor, MEMORY, Medium, Property, PropertyGroup, QUEUE, Role};

/// The types that the engine has itself, described as connectors are.
pub static ENGINE_TYPES: [Descriptor; 2] = [
    Descriptor {
        property_groups: &[PropertyGroup { roles: &[Role::Sink], properties: MEMORY_SINK }],
        target_properties: &["topic"],
        ..Descriptor::new(MEMORY, &[Role::Source, Role::Sink], Medium::Local)
    },
    Descriptor {
        property_groups: &[PropertyGroup { roles: &[Role::Sink], properties: QUEUE_SINK }],
        target_properties: &["queue"],
        ..Descriptor::new(QUEUE, &[Role::Source, Role::Sink], Medium::Local)
    },
];

const MEMORY_SINK: &[Property] = &[
    Property::new("topic", Text, "The memory topic, which may be a template"),
    Property::new("keyField", Text, "The column that names a table's row"),
    Property::new("rowkindField", Text, "The column that says `insert`, `update`, `upsert` or `delete`"),
    Property::new("merge", Flag, "Change only the columns that a row has").with_default("false"),
];

const QUEUE_SINK: &[Property] = &[Property::new("queue", Text, "The name of the queue")];

/// What every action takes.
pub const SHAPING: &[Property] = &[
    Property::new("sendSingle", Flag, "Send each row by itself, and not an array for each result")
        .with_default("false"),
    Property::new("omitIfEmpty", Flag, "Skip an empty result").with_default("false"),
    Property::new("dataField", Text, "Send only this member of the row"),
    Property::new("fields", TextList, "The columns to keep"),
    Property::new("excludeFields", TextList, "The columns to leave out"),
    Property::new("expiry", Duration, "How long a message may wait before it is dropped, such as `10s`"),
    Property::new("dataTemplate", Text, "A template for the payload, such as `{{.device}} is hot`"),
];

/// What an action takes that sends to an outside system.
pub const SENDING: &[Property] = &[
    Property::new("connectionSelector", Text, "A named connection to use"),
    Property::new("format", Text, "The payload's format").with_default("json"),
    Property::new("compression", Text, "`zlib`, `gzip`, `flate` or `zstd`"),
    Property::new("batchSize", Count, "Send one array for so many rows"),
    Property::new("lingerInterval", Duration, "Send a batch this long after its first row"),
    Property::new("maxRate", Any, "The most messages a second"),
];

/// What such an action also takes, for one format or for resending. The forms leave these out.
pub const ADVANCED: &[Property] = &[
    Property::new("schemaId", Text, "For the format `protobuf`: the schema and the message, as in `plant.Reading`"),
    Property::new("delimiter", Text, "For the format `delimited`: what stands between values").with_default(","),
    Property::new("hasHeader", Flag, "For the format `delimited`: start with the names of the columns"),
    Property::new("measurement", Text, "For the format `influx`: the measurement"),
    Property::new("tags", Object, "For the format `influx`: the tags, whose values may be templates"),
    Property::new("tsFieldName", Text, "For the format `influx`: the column that holds the time"),
    Property::new("precision", Text, "For the format `influx`: the unit of times"),
    Property::new("resendInterval", Duration, "A fixed pause between attempts to send"),
    Property::new("enableCache", Flag, "Asks for a backlog, which an action has in any case"),
    Property::new("memoryCacheThreshold", Count, "With `maxDiskCache`, how many messages the backlog may hold"),
    Property::new("maxDiskCache", Count, "With `memoryCacheThreshold`, how many messages the backlog may hold"),
    Property::new("cleanCacheAtStop", Flag, "Discard the backlog when the rule stops").with_default("false"),
];

/// eKuiper's properties of actions that are accepted and not suggested, since they have no effect or a better name.
pub const TOLERATED_PROPERTIES: &[&str] = &[
    "bufferLength",
    "bufferPageSize",
    "concurrency",
    "resendAlterQueue",
    "resendDestination",
    "resendIndicatorField",
    "resendPriority",
    "resourceId",
    "runAsync",
    "tableDataField",
];

/// As [`TOLERATED_PROPERTIES`], for one type of action each. Descriptors list only what has an effect.
pub const TOLERATED_BY_TYPE: &[(&str, &str)] = &[
    ("file", "checkInterval"),
    ("file", "rollingHook"),
    ("kafka", "maxAttempts"),
    ("mqtt", "clientStatePath"),
    ("sparkplug", "clientStatePath"),
    ("sql", "maxConnections"),
];

pub const OPTIONS: &[Property] = &[
    Property::new("isEventTime", Flag, "Go by the stream's `TIMESTAMP`, and not by arrival").with_default("false"),
    Property::new("lateTolerance", Duration, "How late a row may come, such as `5s`"),
    Property::new("idleTimeout", Duration, "How long a silent input may hold event time up"),
    Property::new("maxFuture", Duration, "How far ahead of the clock a row's time may be"),
    Property::new("maxGap", Duration, "How long a silent group's values hold").with_default("24h"),
    Property::new("stateTtl", Duration, "Forget a key that has had no row for this long"),
    Property::new("warmUp", Duration, "Fill a new rule's state from this much history"),
    Property::new("qos", Count, "0 opts out of durability. With 1 or 2, input waits for a full backlog"),
    Property::new("checkpointInterval", Duration, "How long a change may wait for a checkpoint"),
    Property::new("bufferLength", Count, "How many rows may wait for the rule").with_default("1024"),
    Property::new("deadLetter", Any, "An MQTT topic, or an action, that gets each failed row"),
    Property::new("sendError", Flag, "Send each failed row's reason to the actions").with_default("false"),
    Property::new("sendNilField", Flag, "Send null for missing columns").with_default("false"),
    Property::new("sendMetaToSink", Flag, "Add the source's metadata as `__meta`").with_default("false"),
    Property::new("joinRowEncoding", Text, "`cpuFriendly` or `compact`").with_default("cpuFriendly"),
    Property::new("cron", Text, "When the rule starts, such as `0 8 * * *`. It needs `duration`"),
    Property::new("duration", Duration, "How long the rule runs"),
    Property::new("cronDatetimeRange", Any, "A list of `begin` and `end` times, inside which the rule runs"),
    Property::new("restartStrategy", Object, r#"Start a failed rule again, as with `{"attempts": 1}`"#),
];

/// eKuiper's options that are accepted and not suggested, since they have no effect.
pub const TOLERATED_OPTIONS: &[&str] = &[
    "concurrency",
    "debug",
    "disableBufferFullDiscard",
    "enableRuleTracer",
    "enableSaveStateBeforeStop",
    "experiment",
    "forceExitTimeout",
    "logFilename",
    "notifySub",
    "planOptimizeStrategy",
    "runAsync",
];

/// The members of the option `restartStrategy`.
pub const RESTART_STRATEGY: &[Property] = &[
    Property::new("attempts", Count, "Above 0, a failed rule is started again, without limit").with_default("0"),
    Property::new("delay", Duration, "The first pause").with_default("1s"),
    Property::new("maxDelay", Duration, "The longest pause").with_default("10s"),
    Property::new("multiplier", Any, "The factor by which each pause grows"),
    Property::new("jitterFactor", Any, "The share by which a pause varies at random"),
];

/// The members of a rule beside its id, query, actions and options.
pub const ABOUT: &[Property] = &[
    Property::new("name", Text, "A name for people"),
    Property::new("description", Text, "What the rule is for"),
    Property::new("tags", TextList, "For finding, starting and stopping rules together"),
    Property::new("version", Text, "Once set, each edit needs a greater one"),
    Property::new("triggered", Flag, "Whether the rule runs").with_default("true"),
];

/// The other members of a rule.
pub const DEFINITION: &[Property] = &[
    Property::new("$schema", Text, "Where editors find the schema of this file"),
    Property::new("id", Text, "Up to 128 letters, digits, `_` and `-`. In a ruleset, the rule's key gives it"),
    Property::new("sql", Text, "The query"),
    Property::new("actions", Any, "The sinks that take the query's results"),
    Property::new("graph", Object, "A graph of nodes, in place of `sql` and `actions`"),
    Property::new("options", Object, "How the rule treats time, errors and restarts"),
    Property::new("temp", Flag, "Do not store the rule").with_default("false"),
];

pub const GRAPH: &[Property] = &[
    Property::new("nodes", Object, "The nodes, by their names"),
    Property::new("topo", Object, "The `sources`, and the `edges` from each node to those that it feeds"),
];

pub const GRAPH_NODE: &[Property] = &[
    Property::new("type", Text, "`source`, `operator` or `sink`"),
    Property::new("nodeType", Text, "The type of the source or the sink, or the operator"),
    Property::new("props", Object, "The node's properties"),
];
