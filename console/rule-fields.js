// The properties that the engine takes itself, and that so are in no connector's descriptor.

/** @typedef {import("./properties.js").Field} Field */

/** @type {(name: string, type: string, doc: string, usual?: string) => Field} */
const field = (name, type, doc, usual) => ({ name, type, doc, default: usual });

/** @type {import("./properties.js").Connector[]} */
export const ENGINE_CONNECTORS = [
  {
    name: "memory",
    source: [],
    sink: [
      field("topic", "text", "The memory topic, which may be a template"),
      field("keyField", "text", "The column that names a table's row"),
      field("rowkindField", "text", "The column that says `insert`, `update`, `upsert` or `delete`"),
      field("merge", "flag", "Change only the columns that a row has", "false"),
    ],
    destination: ["topic"],
  },
  { name: "queue", source: [], sink: [field("queue", "text", "The name of the queue")], destination: ["queue"] },
];

/** What every action takes. */
export const SHAPING_FIELDS = [
  field("sendSingle", "flag", "Send each row by itself, and not an array for each result", "false"),
  field("omitIfEmpty", "flag", "Skip an empty result", "false"),
  field("dataField", "text", "Send only this member of the row"),
  field("fields", "list", "The columns to keep, with commas between them"),
  field("excludeFields", "list", "The columns to leave out"),
  field("expiry", "duration", "How long a message may wait before it is dropped, such as `10s`"),
  field("dataTemplate", "text", "A template for the payload, such as `{{.device}} is hot`"),
];

/** What an action takes that sends to an outside system. */
export const SENDING_FIELDS = [
  field("connectionSelector", "text", "A named connection to use"),
  field("format", "text", "The payload's format", "json"),
  field("compression", "text", "`zlib`, `gzip`, `flate` or `zstd`"),
  field("batchSize", "count", "Send one array for so many rows"),
  field("lingerInterval", "duration", "Send a batch this long after its first row"),
  field("maxRate", "any", "The most messages a second"),
];

export const OPTION_FIELDS = [
  field("isEventTime", "flag", "Go by the stream's `TIMESTAMP`, and not by arrival", "false"),
  field("lateTolerance", "duration", "How late a row may come, such as `5s`"),
  field("idleTimeout", "duration", "How long a silent input may hold event time up"),
  field("maxFuture", "duration", "How far ahead of the clock a row's time may be"),
  field("maxGap", "duration", "How long a silent group's values hold", "24h"),
  field("stateTtl", "duration", "Forget a key that has had no row for this long"),
  field("warmUp", "duration", "Fill a new rule's state from this much history"),
  field("qos", "count", "0 opts out of durability. With 1 or 2, input waits for a full backlog"),
  field("checkpointInterval", "duration", "How long a change may wait for a checkpoint"),
  field("bufferLength", "count", "How many rows may wait for the rule", "1024"),
  field("deadLetter", "any", "An MQTT topic, or an action, that gets each failed row"),
  field("sendError", "flag", "Send each failed row's reason to the actions", "false"),
  field("sendNilField", "flag", "Send null for missing columns", "false"),
  field("sendMetaToSink", "flag", "Add the source's metadata as `__meta`", "false"),
  field("joinRowEncoding", "text", "`cpuFriendly` or `compact`", "cpuFriendly"),
  field("cron", "text", "When the rule starts, such as `0 8 * * *`. It needs `duration`"),
  field("duration", "duration", "How long the rule runs"),
  field("cronDatetimeRange", "any", "A list of `begin` and `end` times, inside which the rule runs"),
  field("restartStrategy", "object", 'Start a failed rule again, as with `{"attempts": 1}`'),
];

/** The options that a query takes when it is only tried. */
export const QUERY_OPTIONS =
  /^(isEventTime|lateTolerance|idleTimeout|maxFuture|maxGap|stateTtl|sendNilField|sendMetaToSink)$/i;

/** The members of a rule beside its id, query, actions and options. */
export const ABOUT_FIELDS = [
  field("name", "text", "A name for people"),
  field("description", "text", "What the rule is for"),
  field("tags", "list", "For finding, starting and stopping rules together"),
  field("version", "text", "Once set, each edit needs a greater one"),
  field("triggered", "flag", "Whether the rule runs", "true"),
];
