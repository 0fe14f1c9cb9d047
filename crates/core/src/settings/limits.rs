//! The bounds on what input may cost. A refusal names its setting, as `limits.payload_bytes`.

use serde::{Deserialize, Serialize};

use super::SettingError;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// What rules, tables, the broker and requests hold together. A server works it out from its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<usize>,
    /// One message, one line of a file, or one value that a function builds.
    pub payload_bytes: usize,
    /// A request body, rule file or data file that must be read whole.
    pub document_bytes: usize,
    pub json_depth: usize,
    pub sql_bytes: usize,
    pub sql_depth: usize,
    /// One compiled regular expression.
    pub regex_bytes: usize,
    /// What one run of a template writes.
    pub template_bytes: usize,
    /// One rule's windows, joins and function state.
    pub state_bytes: usize,
    /// One keyed table's rows in memory.
    pub table_bytes: usize,
    /// What one mutable stream on disk may keep of its file in memory.
    pub table_cache_bytes: usize,
    /// What one sink, or one waiting rule's input, may keep on disk. The disk's budget bounds all of them together.
    pub outbox_bytes: u64,
    /// The input that one log may hold for durable rules, until a checkpoint covers it.
    pub log_bytes: u64,
    /// What one queue keeps on disk, unless a stream sets its `retentionBytes`.
    pub queue_bytes: u64,
    /// The rows in the answer to one query.
    pub query_rows: usize,
    /// The topic watchers and live queries at one time.
    pub watchers: usize,
    /// Connections at once on one HTTP listener.
    pub http_connections: usize,
    /// How long a new connection has for its TLS handshake and the headers of its first request.
    pub http_header_seconds: usize,
    /// How long a peer may keep the server waiting: for a request, for more of a body, or to take a reply.
    pub http_idle_seconds: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: None,
            payload_bytes: MIB,
            document_bytes: 64 * MIB,
            json_depth: 64,
            sql_bytes: 256 << 10,
            sql_depth: 128,
            regex_bytes: MIB,
            template_bytes: MIB,
            state_bytes: 512 * MIB,
            table_bytes: 1024 * MIB,
            table_cache_bytes: 16 * MIB,
            outbox_bytes: 1 << 40,
            log_bytes: 256 << 20,
            queue_bytes: 256 << 20,
            query_rows: 1_000_000,
            watchers: 32,
            http_connections: 1024,
            http_header_seconds: 10,
            http_idle_seconds: 120,
        }
    }
}

impl Limits {
    /// Refuses limits that would let nothing in, or let input overflow the stack.
    pub fn check(&self) -> Result<(), SettingError> {
        let ranges = [
            ("payload_bytes", self.payload_bytes, 1..=256 * MIB - 1),
            ("document_bytes", self.document_bytes, 1..=2047 * MIB),
            ("json_depth", self.json_depth, 1..=120),
            ("sql_depth", self.sql_depth, 1..=Self::default().sql_depth),
            ("http_header_seconds", self.http_header_seconds, 1..=86_400),
            ("http_idle_seconds", self.http_idle_seconds, 1..=86_400),
        ];
        let others = [
            ("memory_bytes", self.memory_bytes.unwrap_or(usize::MAX)),
            ("sql_bytes", self.sql_bytes),
            ("regex_bytes", self.regex_bytes),
            ("template_bytes", self.template_bytes),
            ("state_bytes", self.state_bytes),
            ("table_bytes", self.table_bytes),
            ("query_rows", self.query_rows),
            ("http_connections", self.http_connections),
        ];
        if let Some((name, _)) = others.into_iter().find(|(_, value)| *value == 0) {
            return Err(SettingError::new(format!(
                "`limits.{name}` is 0, which lets nothing in; give a large number for no limit"
            )));
        }
        ranges.into_iter().find(|(_, value, range)| !range.contains(value)).map_or(Ok(()), |(name, value, range)| {
            Err(SettingError::new(format!(
                "`limits.{name}` must be from {} to {}, not {value}",
                range.start(),
                range.end()
            )))
        })
    }
}
