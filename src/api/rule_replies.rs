//! The replies of `/rules` that the routes put together themselves.

use std::borrow::Cow;

use brooklet_core::data::Text;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

/// A rule's status and metrics, in the order in which they are shown. Their names depend on the rule's nodes.
pub struct RuleStatus(pub Vec<(String, Json)>);

impl Serialize for RuleStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl JsonSchema for RuleStatus {
    fn schema_name() -> Cow<'static, str> {
        "RuleStatus".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A rule's status. The further members are metrics, most of them named after a node.",
            "type": "object",
            "required": ["status", "message", "lastStartTimestamp", "lastStopTimestamp", "nextStartTimestamp"],
            "properties": {
                "status": {"type": "string"},
                "message": {"type": "string"},
                "lastStartTimestamp": {"type": "integer"},
                "lastStopTimestamp": {"type": "integer"},
                "nextStartTimestamp": {"type": "integer"},
                "health": {"type": "string", "enum": ["well", "waiting", "failing", "losing"]},
                "healthReason": {"type": "string"},
                "sentMessages": {"type": "integer"},
                "waitingMessages": {"type": "integer"},
                "oldestWaitingTimestamp": {"type": "integer"},
                "setAsideMessages": {"type": "integer"},
                "lostMessages": {"type": "integer"},
                "lastCheckpointTimestamp": {"type": "integer"},
                "checkpointError": {"type": "string"},
                "file": {"type": "string"},
                "warnings": {"type": "string"},
                "heldUpBy": {"type": "string"},
                "waitingFor": {"type": "string"},
            },
            "additionalProperties": {"type": ["string", "number"]},
        })
    }
}

/// Stands for a rule's JSON, which is given back as it was written and so is never a struct.
pub enum RuleDocument {}

impl JsonSchema for RuleDocument {
    fn schema_name() -> Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A rule as it was written, with either `sql` and `actions`, or `graph`.",
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "name": {"type": ["string", "null"]},
                "version": {"type": ["string", "null"]},
                "sql": {"type": ["string", "null"]},
                "graph": {"type": ["object", "null"]},
                "actions": {"type": ["array", "null"], "items": {"type": "object"}},
                "options": {"type": ["object", "null"]},
                "tags": {"type": ["array", "null"], "items": {"type": "string"}},
                "triggered": {"type": ["boolean", "null"]},
            },
            "additionalProperties": true,
        })
    }
}

/// The reply of `POST /rules/validate`, `/rules/bulkstart` or `/rules/bulkstop`.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum CommandReply {
    Validation(Validation),
    Bulk(Vec<BulkOutcome>),
}

/// A rule that would be accepted.
#[derive(Serialize, JsonSchema)]
pub struct Validation {
    /// The streams and tables that it reads.
    pub sources: Vec<Text>,
    /// Always true.
    pub valid: bool,
}

/// What became of one of the rules that were started or stopped together.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BulkOutcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub rule_id: Text,
    pub success: bool,
}

/// The rules that have all of some tags.
#[derive(Serialize, JsonSchema)]
pub struct TaggedRules {
    /// Left out if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Text>,
}
