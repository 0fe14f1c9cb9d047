//! Sparkplug's topics, and the ids in them.

use std::fmt;

use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;

pub const NAMESPACE: &str = "spBv1.0";
const MAX_ID_BYTES: usize = 256;

/// What a message of a node or a device says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Birth,
    Data,
    Death,
    Command,
}

/// The topic of a message of a node, or of one of its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic<'a> {
    pub group: &'a str,
    pub kind: Kind,
    pub node: &'a str,
    pub device: Option<&'a str>,
}

/// Text that cannot be a level of a Sparkplug topic.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a Sparkplug id, which has 1 to {MAX_ID_BYTES} bytes, and no /, +, # or control character")]
pub struct InvalidId(String);

impl<'a> Topic<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut levels = text.strip_prefix(NAMESPACE)?.strip_prefix('/')?.split('/');
        let group = levels.next()?;
        let message_type = levels.next()?;
        let node = levels.next()?;
        let device = levels.next();
        let kinds = [Kind::Data, Kind::Birth, Kind::Death, Kind::Command];
        let mut topics = kinds.into_iter().map(|kind| Self { group, kind, node, device });
        topics.find(|topic| topic.message_type() == message_type).filter(|_| levels.next().is_none())
    }

    pub fn message_type(&self) -> &'static str {
        match (self.device, self.kind) {
            (None, Kind::Birth) => "NBIRTH",
            (None, Kind::Data) => "NDATA",
            (None, Kind::Death) => "NDEATH",
            (None, Kind::Command) => "NCMD",
            (Some(_), Kind::Birth) => "DBIRTH",
            (Some(_), Kind::Data) => "DDATA",
            (Some(_), Kind::Death) => "DDEATH",
            (Some(_), Kind::Command) => "DCMD",
        }
    }
}

impl fmt::Display for Topic<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{NAMESPACE}/{}/{}/{}", self.group, self.message_type(), self.node)?;
        self.device.map_or(Ok(()), |device| write!(f, "/{device}"))
    }
}

pub fn check_id(id: &str) -> Result<(), InvalidId> {
    let is_forbidden = |character: char| "/+#".contains(character) || character.is_control();
    if (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(is_forbidden) {
        return Ok(());
    }
    Err(InvalidId(id.chars().take(MAX_ID_BYTES).collect()))
}

/// An id that is the same for every row.
pub fn take_id(props: &mut Props, name: &'static str) -> Result<Option<String>, SettingError> {
    let Some(id) = props.take::<String>(name)? else { return Ok(None) };
    if id.contains("{{") {
        let message = format!("`{name}` cannot be a template: it is needed to connect, before there is a row");
        return Err(SettingError::about(name, message));
    }
    check_id(&id).map_err(|error| SettingError::about(name, format!("`{name}`: {error}")))?;
    Ok(Some(id))
}

/// The filter for a topic that is made of valid ids and wildcards.
pub fn filter(topic: impl ToString) -> Result<TopicFilter, SettingError> {
    TopicFilter::parse(&topic.to_string()).map_err(SettingError::new)
}
