//! One thing that a rule has given up, as it is kept.

use brooklet_connector::delivery::{TimedMessage, TimedMessages};
use brooklet_core::data::{Event, Persist, Row, StateError, StateReader, StateWriter, Text, Timestamp};

/// Why something was set aside. Each kind has a list of its own for each rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SetAsideKind {
    /// A message that its receiver does not take.
    Refused,
    /// A row, or a payload, that the rule could not process.
    Failed,
    /// A row that came behind the watermark.
    Late,
}

impl SetAsideKind {
    pub const ALL: [Self; 3] = [Self::Refused, Self::Failed, Self::Late];

    /// The name of the rule's list of this kind.
    pub(super) fn list(self, rule: &str) -> String {
        let kind = match self {
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Late => "late",
        };
        format!("{rule}/{kind}")
    }
}

/// A message or row that was given up, whole, with the reason.
#[derive(Clone, Debug)]
pub struct SetAsideEntry {
    pub time: Timestamp,
    /// The source, kind of operator or sink at which it was given up.
    pub stage: Text,
    pub reason: Text,
    pub content: Content,
}

/// What was given up, and where it would go if it were sent again.
#[derive(Clone, Debug)]
pub enum Content {
    /// A message of the action that has this backlog.
    Message { backlog: Text, message: KeptMessage },
    /// A row as it came from this stream.
    Input { stream: Text, event: Event },
    /// A result that the action with this backlog could not encode.
    Result { backlog: Text, row: Row },
    /// A payload that gave no row, or a row that the rule had made of others. It cannot be sent again.
    Row(Row),
}

/// One encoded message that owns its bytes.
#[derive(Clone, Debug)]
pub struct KeptMessage {
    only: TimedMessages,
    /// Whether its payload is a row with its types, and not bytes in a format.
    pub holds_row: bool,
}

impl KeptMessage {
    pub fn new(message: TimedMessage<'_>, holds_row: bool) -> Self {
        Self { only: TimedMessages::from_iter([message]), holds_row }
    }

    pub fn get(&self) -> TimedMessage<'_> {
        self.only.get(0)
    }
}

impl Persist for SetAsideEntry {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.time);
        into.put(&self.stage);
        into.put(&self.reason);
        match &self.content {
            Content::Message { backlog, message } => {
                into.put(&0u8);
                into.put(backlog);
                into.put(&message.holds_row);
                into.put(&message.only);
            }
            Content::Input { stream, event } => {
                into.put(&1u8);
                into.put(stream);
                into.put(event);
            }
            Content::Result { backlog, row } => {
                into.put(&2u8);
                into.put(backlog);
                into.put(row);
            }
            Content::Row(row) => {
                into.put(&3u8);
                into.put(row);
            }
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let time = from.get()?;
        let stage = from.get()?;
        let reason = from.get()?;
        let content = match from.get::<u8>()? {
            0 => {
                let backlog = from.get()?;
                let message = KeptMessage { holds_row: from.get()?, only: from.get()? };
                if message.only.len() != 1 {
                    return Err(StateError("it holds no message"));
                }
                Content::Message { backlog, message }
            }
            1 => Content::Input { stream: from.get()?, event: from.get()? },
            2 => Content::Result { backlog: from.get()?, row: from.get()? },
            3 => Content::Row(from.get()?),
            _ => return Err(StateError("it is of no known kind")),
        };
        Ok(Self { time, stage, reason, content })
    }
}
