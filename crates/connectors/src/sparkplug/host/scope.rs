//! The nodes and devices that a stream's `DATASOURCE` names.

use brooklet_core::settings::SettingError;
use brooklet_core::topic::TopicFilter;

use crate::sparkplug::topic::{Kind, NAMESPACE, Topic, check_id, filter};

const MESSAGE_TYPES: [&str; 8] = ["NBIRTH", "NDATA", "NDEATH", "NCMD", "DBIRTH", "DDATA", "DDEATH", "DCMD"];

/// A group, a node and a device, each of which may be any.
#[derive(Clone)]
pub struct Scope {
    /// An id, or `+`.
    group: String,
    /// An id, or `+`.
    node: String,
    devices: Devices,
}

/// Whose metrics of a node are read.
#[derive(Clone)]
enum Devices {
    /// Those of the node itself too.
    All,
    AnyDevice,
    One(String),
}

impl Scope {
    /// A level that starts with a wildcard is one, so that it can carry a label, as `+node` does.
    pub fn parse(datasource: &str) -> Result<Self, SettingError> {
        let refusal = |why: &dyn std::fmt::Display| {
            let form = r#"it must be like "group", "group/node" or "group/+/device""#;
            SettingError::about("DATASOURCE", format!("DATASOURCE: {why}; {form}"))
        };
        let levels = Vec::from_iter(datasource.trim().split('/'));
        let has_type = levels.get(1).is_some_and(|level| MESSAGE_TYPES.contains(level));
        if levels[0] == NAMESPACE || has_type {
            return Err(refusal(&"leave out the namespace and the type of message"));
        }
        if levels.len() > 3 || levels[..levels.len() - 1].iter().any(|level| level.starts_with('#')) {
            return Err(refusal(&"it has at most three levels, and none after #"));
        }
        let id_at = |index: usize| match levels.get(index).filter(|level| !level.starts_with(['+', '#'])) {
            Some(id) => check_id(id).map(|()| Some((*id).to_owned())).map_err(|error| refusal(&error)),
            None => Ok(None),
        };
        let devices = match id_at(2)? {
            Some(device) => Devices::One(device),
            None if levels.get(2).is_some_and(|level| level.starts_with('+')) => Devices::AnyDevice,
            None => Devices::All,
        };
        let any = || "+".to_owned();
        Ok(Self { group: id_at(0)?.unwrap_or_else(any), node: id_at(1)?.unwrap_or_else(any), devices })
    }

    /// These take in every device, since a node's `seq` counts the messages of all.
    pub fn filters(&self) -> Result<Vec<TopicFilter>, SettingError> {
        let of_kind =
            |kind| [None, Some("+")].map(|device| Topic { group: &self.group, kind, node: &self.node, device });
        [Kind::Birth, Kind::Data, Kind::Death].into_iter().flat_map(of_kind).map(filter).collect()
    }

    /// Whether a message that the filters have let in gives rows. A node's death is also that of its devices.
    pub fn takes(&self, topic: &Topic<'_>) -> bool {
        match (&self.devices, topic.device) {
            (Devices::All, _) | (Devices::AnyDevice, Some(_)) => true,
            (Devices::One(wanted), Some(device)) => wanted == device,
            (_, None) => topic.kind == Kind::Death,
        }
    }
}
