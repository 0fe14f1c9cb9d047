//! The protobuf format, and the `.proto` files that describe its messages.
//!
//! Invariant: a schema imports only other schemas and Google's own types, never a file on disk.

#[cfg_attr(not(feature = "protobuf"), path = "absent.rs")]
mod message;
#[cfg(feature = "protobuf")]
mod read;
#[cfg(all(test, feature = "protobuf"))]
mod tests;
#[cfg(feature = "protobuf")]
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Text, did_you_mean};
use brooklet_core::diagnostic::{Focus, Kind};
use brooklet_core::settings::{Props, SettingError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::message::Compiled;
pub(super) use self::message::{MessageReader, MessageType};
use super::Format;

/// As the user gave it, and as the data folder keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaFile {
    pub content: String,
    pub version: String,
    /// The rule file that it comes from, if any.
    pub owner: Option<Text>,
}

/// Every schema by its name, as of one moment. Each is compiled when it is first used.
#[derive(Clone, Default)]
pub struct Schemas {
    entries: Arc<BTreeMap<String, Entry>>,
    used: Option<Arc<Mutex<BTreeSet<String>>>>,
}

struct Entry {
    file: Arc<SchemaFile>,
    compiled: OnceLock<Result<Compiled, SettingError>>,
}

impl Schemas {
    /// `None` drops. Any schema may import a changed one, so all are compiled anew.
    pub fn with(&self, changes: impl IntoIterator<Item = (String, Option<SchemaFile>)>) -> Self {
        self.with_each(&mut changes.into_iter())
    }

    fn with_each(&self, changes: &mut dyn Iterator<Item = (String, Option<SchemaFile>)>) -> Self {
        let mut files = self.entries.iter().map(|(name, entry)| (name.clone(), entry.file.clone())).collect_map();
        for (name, file) in changes {
            match file {
                Some(file) => files.insert(name, Arc::new(file)),
                None => files.remove(&name),
            };
        }
        let entries = files.into_iter().map(|(name, file)| (name, Entry { file, compiled: OnceLock::new() }));
        Self { entries: Arc::new(entries.collect_map()), used: None }
    }

    /// A copy that notes which schemas are used through it.
    pub fn noting_use(self) -> Self {
        Self { used: Some(Arc::default()), ..self }
    }

    /// Those that were noted, and those that they import.
    pub fn used(&self) -> BTreeSet<String> {
        self.used.as_ref().map(|used| used.lock().clone()).unwrap_or_default()
    }

    /// The names under which `new` has something else, or nothing.
    pub fn differences<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a str> {
        let added = new.iter().filter(|(name, _)| self.get(name).is_none());
        self.iter().filter(|(name, file)| new.get(name) != Some(file)).chain(added).map(|(name, _)| name)
    }

    pub fn get(&self, name: &str) -> Option<&SchemaFile> {
        self.entries.get(name).map(|entry| &*entry.file)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &SchemaFile)> + Clone {
        self.entries.iter().map(|(name, entry)| (name.as_str(), &*entry.file))
    }

    /// Changes whenever a schema does.
    pub fn digest(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.iter().flat_map(|(name, file)| [name, &file.content]).for_each(|text| hasher.update(text.as_bytes()));
        hasher.finalize()
    }

    pub fn check(&self, name: &str) -> Result<(), SettingError> {
        self.compiled(name).map(drop)
    }

    fn compiled(&self, name: &str) -> Result<&Compiled, SettingError> {
        let entry = self.entries.get(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.entries.keys().map(String::as_str));
            SettingError::new(format!("there is no schema `{name}`; POST it at /schemas/protobuf{hint}"))
                .with_kind(Kind::Missing(name.into()))
                .with_focus(Focus::Word(name.into()))
        })?;
        entry.compiled.get_or_init(|| Compiled::new(name, self)).as_ref().map_err(Clone::clone)
    }

    /// The message that `property` names, as `schema.Message`, where `format` needs one.
    pub(super) fn take_message(
        &self,
        format: Format,
        property: &'static str,
        props: &mut Props,
    ) -> Result<Option<MessageType>, SettingError> {
        if !format.needs_schema() {
            props.disregard(property, "the format is not protobuf");
            return Ok(None);
        }
        let id = props.take_or(property, String::new())?;
        let (name, message) = id.split_once('.').ok_or_else(|| {
            SettingError::about(
                property,
                format!(r#"the format `protobuf` needs `{property}`: a schema and its message, as "plant.Reading""#),
            )
        })?;
        let compiled = self.compiled(name)?;
        if let Some(used) = &self.used {
            used.lock().extend(compiled.schemas());
        }
        compiled.message(message).map(Some)
    }
}
