//! One thing that is wrong with a rule, or that it waits for.

use brooklet_core::secrets::KnownSecrets;
use schemars::JsonSchema;
use serde::Serialize;

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Stopped,
    Failed,
    Scheduled,
    NotConnected,
    Degraded,
    NoInput,
    Undecodable,
    Repaired,
    AbsentColumn,
    RowsFail,
    Filter,
    JoinMisses,
    EmptyTable,
    DictionaryDown,
    TableBehind,
    LateRows,
    Watermark,
    WindowOpen,
    Waiting,
    SinkRetrying,
    SinkHolds,
    NoReader,
    HeldUp,
    Behind,
    RowsDropped,
    CheckpointFails,
    Warning,
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    pub cause: Cause,
    message: String,
    remedy: String,
    /// Whether nothing gets past it at present.
    #[serde(skip)]
    pub stops_rows: bool,
}

impl Finding {
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        self.message == other.message
    }

    pub fn new(cause: Cause, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self { cause, message: message.as_ref().to_owned(), remedy: remedy.as_ref().to_owned(), stops_rows: false }
    }

    pub fn redact(&mut self, secrets: &KnownSecrets) {
        self.message = secrets.redact(&self.message);
        self.remedy = secrets.redact(&self.remedy);
    }

    pub fn stopping(self, stops_rows: bool) -> Self {
        Self { stops_rows, ..self }
    }
}
