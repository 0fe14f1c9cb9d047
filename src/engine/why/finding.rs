//! One thing that is wrong with a rule, or that it waits for.

use serde::Serialize;

use crate::secrets::hide_secrets;

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Stopped,
    Failed,
    Scheduled,
    NotConnected,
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

#[derive(Serialize)]
pub struct Finding {
    pub cause: Cause,
    message: String,
    remedy: String,
    /// Whether nothing gets past it at present.
    #[serde(skip)]
    pub stops_rows: bool,
}

impl Finding {
    pub fn new(cause: Cause, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        let [message, remedy] = [message.as_ref(), remedy.as_ref()].map(|text| hide_secrets(text).into_owned());
        Self { cause, message, remedy, stops_rows: false }
    }

    pub fn stopping(self, stops_rows: bool) -> Self {
        Self { stops_rows, ..self }
    }
}
