//! Named sets of connector properties, which streams and sinks refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::secrets::{KnownSecrets, Secrets, UnknownSecret, hide_props, restore_props};
use brooklet_core::settings::Props;
use brooklet_store::{Section, Store};
use serde_json::{Map, Value as Json};

use super::error::{EngineError, Result};
use super::planner::KeyedStateStore;
use super::records::Write;
use super::variables::{Form, Syntax, Version, Written};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfKind {
    Sources,
    Sinks,
    Connections,
}

impl ConfKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Sources => "sources",
            Self::Sinks => "sinks",
            Self::Connections => "connections",
        }
    }
}

type Members = Map<String, Json>;

/// By `kind/connector/key`.
type Sets = BTreeMap<String, Members>;

/// `None` deletes.
pub type SetChanges = BTreeMap<String, Option<Members>>;

const SET: Form = Form { syntax: Syntax::Json, hide: hide_in_set, restore: restore_in_set };

fn parsed(set: &str) -> Members {
    serde_json::from_str(set).unwrap_or_default()
}

fn hide_in_set(set: &str) -> String {
    Json::from(hide_props(&parsed(set))).to_string()
}

fn restore_in_set(new: &str, old: &str) -> Result<String, UnknownSecret> {
    let mut members = parsed(new);
    restore_props(&mut members, &parsed(old)).map(|()| Json::from(members).to_string())
}

/// What the configuration gives, and so is not stored.
#[derive(Clone, Debug, Default)]
pub struct Presets {
    sets: Sets,
    /// The sets that name variables, as their files have them.
    written: BTreeMap<String, Arc<Written>>,
    /// The secrets of the configuration. The engine adds those of its definitions, and the log shares them.
    pub secrets: KnownSecrets,
    /// The defaults of every rule's options.
    pub options: Members,
    /// The defaults of every sink's properties.
    pub sink: Members,
    /// The store that `get_keyed_state` reads, if one is named.
    pub keyed_state: Option<KeyedStateStore>,
    /// The folder that the configuration is in.
    pub folder: Option<PathBuf>,
}

impl Presets {
    pub fn insert(&mut self, kind: ConfKind, connector: &str, key: &str, members: Members) {
        self.secrets.add_props(&members.clone().into());
        self.sets.insert(path(kind, connector, &key.to_lowercase()), members);
    }

    pub fn insert_written(&mut self, kind: ConfKind, connector: &str, key: &str, written: Arc<Written>) {
        written.add_to(&self.secrets);
        self.written.insert(path(kind, connector, &key.to_lowercase()), written);
    }

    pub fn get(&self, kind: ConfKind, connector: &str, key: &str) -> Option<&Members> {
        self.sets.get(&path(kind, connector, &key.to_lowercase()))
    }

    /// A rule's options, over the defaults.
    pub fn options_under(&self, own: &Members) -> Props {
        let mut props = Props::new(&self.options);
        own.iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| props.set(name, value.clone()));
        props
    }
}

/// The stored sets, each of which hides a preset of its name. It is an immutable value, and cheap to clone.
#[derive(Clone)]
pub struct ConfKeys {
    stored: Arc<Sets>,
    presets: Arc<Presets>,
}

/// The records that store `changes`.
pub fn writes(changes: &SetChanges) -> Vec<Write> {
    let write = |(path, members): (&String, &Option<Members>)| {
        (Section::ConfKeys, path.clone(), members.as_ref().map(super::records::encode))
    };
    changes.iter().map(write).collect()
}

fn path(kind: ConfKind, connector: &str, key: &str) -> String {
    format!("{}/{}/{key}", kind.word(), connector.to_lowercase())
}

/// Where a set is stored, if it may be.
pub fn checked_path(kind: ConfKind, connector: &str, key: &str, members: Option<&Members>) -> Result<String> {
    if connector.contains(['/', '.']) {
        return Err(EngineError::invalid(format!("{connector:?} is not a type of connector")));
    }
    if let Some(why) = members.and(brooklet_connector::unsupported::connector(connector)) {
        return Err(EngineError::invalid(why));
    }
    Ok(path(kind, connector, key))
}

/// Older rules write the type in front of a connection's name.
pub fn without_connector<'a>(name: &'a str, connector: &str) -> &'a str {
    name.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case(connector)).map_or(name, |(_, rest)| rest)
}

impl ConfKeys {
    pub fn load(store: &Store, presets: Presets) -> Result<Self> {
        let stored = store.list(Section::ConfKeys)?.into_iter();
        let members = stored.map(|(path, bytes)| super::records::decode(&path, &bytes).map(|members| (path, members)));
        let sets: Sets = members.try_collect_map()?;
        sets.values().for_each(|members| presets.secrets.add_props(&members.clone().into()));
        Ok(Self { stored: Arc::new(sets), presets: Arc::new(presets) })
    }

    pub fn get(&self, kind: ConfKind, connector: &str, key: &str) -> Option<Members> {
        let sets = &self.stored;
        let stored = [&key.to_lowercase(), key].into_iter().find_map(|key| sets.get(&path(kind, connector, key)));
        stored.or_else(|| self.presets.get(kind, connector, key)).cloned()
    }

    /// The keys of one connector's sets, whether stored or preset.
    pub fn keys(&self, kind: ConfKind, connector: &str) -> Vec<String> {
        let prefix = path(kind, connector, "");
        let stored = &self.stored;
        let paths = self.presets.sets.keys().chain(stored.keys());
        paths.filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned).collect()
    }

    pub fn presets(&self) -> &Arc<Presets> {
        &self.presets
    }

    /// Each stored set, after its kind, connector and key.
    pub fn stored(&self) -> Vec<(ConfKind, String, String, Members)> {
        let entry = |(path, members): (&String, &Members)| {
            let (word, rest) = path.split_once('/')?;
            let kinds = [ConfKind::Sources, ConfKind::Sinks, ConfKind::Connections];
            let kind = kinds.into_iter().find(|it| it.word() == word)?;
            let (connector, key) = rest.split_once('/')?;
            Some((kind, connector.to_owned(), key.to_owned(), members.clone()))
        };
        self.stored.iter().filter_map(entry).collect()
    }

    /// Gives each mask and variable the value that the set at `path` has in its place.
    pub fn restore_secrets(&self, path: &str, members: &mut Members) -> Result<()> {
        let stored = self.stored.get(path).cloned();
        let preset_path = path.to_lowercase();
        let written = self.presets.written.get(&preset_path).filter(|_| stored.is_none()).map(Arc::as_ref);
        let old =
            Json::from(stored.or_else(|| self.presets.sets.get(&preset_path).cloned()).unwrap_or_default()).to_string();
        let new = Json::from(members.clone()).to_string();
        let completed = SET.complete(Version { text: &new, written: None }, Version { text: &old, written });
        if let Some(completed) = completed.map_err(EngineError::invalid)? {
            *members = serde_json::from_str(&completed.text).map_err(EngineError::invalid)?;
        }
        self.presets.secrets.add_props(&members.clone().into());
        Ok(())
    }

    pub fn deleting_all(&self) -> SetChanges {
        self.stored.keys().map(|path| (path.clone(), None)).collect_map()
    }

    pub fn is_stored(&self, path: &str) -> bool {
        self.stored.contains_key(path)
    }

    /// Every set of one connector, by key.
    pub fn shown(&self, kind: ConfKind, connector: &str, secrets: Secrets) -> Members {
        let prefix = path(kind, connector, "");
        let entry = |(path, members): (&String, &Members)| {
            let key = path.strip_prefix(&prefix)?.to_owned();
            Some((key, if secrets == Secrets::Shown { members.clone() } else { hide_props(members) }.into()))
        };
        let written = self.presets.written.iter().filter(|_| secrets == Secrets::Hidden);
        let written: Sets = written.map(|(path, written)| (path.clone(), parsed(&written.text))).collect_map();
        // Of two sets with one key, the later counts.
        self.presets.sets.iter().chain(&written).chain(self.stored.iter()).filter_map(entry).collect_members()
    }

    pub(crate) fn with(&self, changes: &SetChanges) -> Self {
        let mut stored = Sets::clone(&self.stored);
        for (path, members) in changes {
            match members {
                Some(members) => stored.insert(path.clone(), members.clone()),
                None => stored.remove(path),
            };
        }
        Self { stored: Arc::new(stored), presets: self.presets.clone() }
    }
}
