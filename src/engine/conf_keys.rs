//! Named sets of connector properties, which streams and sinks refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::secrets::{KnownSecrets, Secrets, UnknownSecret, hide_props, restore_props};
use brooklet_core::settings::Props;
use brooklet_store::{Section, Store};
use parking_lot::RwLock;
use serde_json::{Map, Value as Json};

use super::error::{EngineError, Result};
use super::keyed_state::KeyedStateStore;
use super::records::Write;
use super::variables::{Form, Syntax, Version, Written};
use super::{Controller, Engine, blocking};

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

/// The stored sets, each of which hides a preset of its name.
pub struct ConfKeys(RwLock<Sets>, Presets);

/// Changes that are in force for checking a draft, and are undone unless they are kept.
pub struct Trial<'a> {
    keys: &'a ConfKeys,
    changes: &'a SetChanges,
    before: Option<Sets>,
}

impl Trial<'_> {
    pub fn writes(&self) -> Vec<Write> {
        let write = |(path, members): (&String, &Option<Members>)| {
            (Section::ConfKeys, path.clone(), members.as_ref().map(super::records::encode))
        };
        self.changes.iter().map(write).collect()
    }

    pub fn keep(mut self) {
        self.before = None;
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(before) = self.before.take() {
            *self.keys.0.write() = before;
        }
    }
}

fn path(kind: ConfKind, connector: &str, key: &str) -> String {
    format!("{}/{}/{key}", kind.word(), connector.to_lowercase())
}

/// Where a set is stored, if it may be.
pub fn checked_path(kind: ConfKind, connector: &str, key: &str, members: Option<&Members>) -> Result<String> {
    if connector.contains(['/', '.']) {
        return Err(EngineError::Invalid(format!("{connector:?} is not a type of connector")));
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
        let sets: Sets = members.collect::<Result<_>>()?;
        sets.values().for_each(|members| presets.secrets.add_props(&members.clone().into()));
        Ok(Self(RwLock::new(sets), presets))
    }

    pub fn get(&self, kind: ConfKind, connector: &str, key: &str) -> Option<Members> {
        let sets = self.0.read();
        let stored = [&key.to_lowercase(), key].into_iter().find_map(|key| sets.get(&path(kind, connector, key)));
        stored.or_else(|| self.1.get(kind, connector, key)).cloned()
    }

    /// The keys of one connector's sets, whether stored or preset.
    pub fn keys(&self, kind: ConfKind, connector: &str) -> Vec<String> {
        let prefix = path(kind, connector, "");
        let stored = self.0.read();
        let paths = self.1.sets.keys().chain(stored.keys());
        paths.filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned).collect()
    }

    pub fn presets(&self) -> &Presets {
        &self.1
    }

    /// Each stored set, after its kind, connector and key.
    pub fn stored(&self) -> Vec<(ConfKind, String, String, Members)> {
        let entry = |(path, members): (&String, &Members)| {
            let (word, rest) = path.split_once('/')?;
            let kinds = [ConfKind::Sources, ConfKind::Sinks, ConfKind::Connections];
            let (kind, (connector, key)) = (kinds.into_iter().find(|it| it.word() == word)?, rest.split_once('/')?);
            Some((kind, connector.to_owned(), key.to_owned(), members.clone()))
        };
        self.0.read().iter().filter_map(entry).collect()
    }

    /// Gives each mask and variable the value that the set at `path` has in its place.
    pub fn restore_secrets(&self, path: &str, members: &mut Members) -> Result<()> {
        let stored = self.0.read().get(path).cloned();
        let preset_path = path.to_lowercase();
        let written = self.1.written.get(&preset_path).filter(|_| stored.is_none()).map(Arc::as_ref);
        let old = Json::from(stored.or_else(|| self.1.sets.get(&preset_path).cloned()).unwrap_or_default()).to_string();
        let new = Json::from(members.clone()).to_string();
        let completed = SET.complete(Version { text: &new, written: None }, Version { text: &old, written });
        if let Some(completed) = completed.map_err(EngineError::Invalid)? {
            *members = serde_json::from_str(&completed.text).map_err(EngineError::invalid)?;
        }
        self.1.secrets.add_props(&members.clone().into());
        Ok(())
    }

    pub fn deleting_all(&self) -> SetChanges {
        self.0.read().keys().map(|path| (path.clone(), None)).collect()
    }

    /// For the holder of the transaction.
    pub fn try_out<'a>(&'a self, changes: &'a SetChanges) -> Trial<'a> {
        let mut sets = self.0.write();
        let before = Some(sets.clone());
        for (path, members) in changes {
            match members {
                Some(members) => sets.insert(path.clone(), members.clone()),
                None => sets.remove(path),
            };
        }
        Trial { keys: self, changes, before }
    }
}

impl Controller {
    /// As [`Engine::set_conf_key`], within a transaction.
    pub(super) async fn set_conf_key(
        &mut self,
        kind: ConfKind,
        connector: &str,
        key: &str,
        mut members: Option<Members>,
    ) -> Result<()> {
        let path = checked_path(kind, connector, key, members.as_ref())?;
        let is_stored = self.core.conf_keys.0.read().contains_key(&path);
        if members.is_none() && !is_stored && self.core.conf_keys.1.get(kind, connector, key).is_some() {
            return Err(EngineError::Invalid(format!("`{key}` is set by a YAML file or a variable; remove it there")));
        }
        if let Some(members) = &mut members {
            self.core.conf_keys.restore_secrets(&path, members)?;
            self.core.review_set(kind, connector, members).check().map_err(EngineError::invalid)?;
        }
        let change = (Section::ConfKeys, path.clone(), members.as_ref().map(super::records::encode));
        let store = self.core.store.clone();
        blocking(move || store.write([change])).await?;
        match members {
            Some(members) => self.core.conf_keys.0.write().insert(path, members),
            None => self.core.conf_keys.0.write().remove(&path),
        };
        let touched = self.follow_conf_keys().into_iter().collect();
        self.restart(touched).await;
        Ok(())
    }

    /// After a change to the sets. Returns the rules that must restart.
    pub(super) fn follow_conf_keys(&self) -> Vec<Text> {
        self.core.redefined.notify_one();
        self.core.refresh_queues();
        self.refresh_shared_tables();
        self.refresh_dictionaries()
    }
}

impl Engine {
    /// Every set of one connector, by key.
    pub fn conf_keys(&self, kind: ConfKind, connector: &str, secrets: Secrets) -> Members {
        let (prefix, sets) = (path(kind, connector, ""), self.core.conf_keys.0.read());
        let entry = |(path, members): (&String, &Members)| {
            let key = path.strip_prefix(&prefix)?.to_owned();
            Some((key, if secrets == Secrets::Shown { members.clone() } else { hide_props(members) }.into()))
        };
        let presets = self.core.conf_keys.presets();
        let written = presets.written.iter().filter(|_| secrets == Secrets::Hidden);
        let written: Sets = written.map(|(path, written)| (path.clone(), parsed(&written.text))).collect();
        // Of two sets with one key, the later counts.
        presets.sets.iter().chain(&written).chain(sets.iter()).filter_map(entry).collect()
    }

    /// Stores a set, or with `None` deletes it. Rules see the change at their next start, and lookup
    /// tables at once.
    pub async fn set_conf_key(
        &self,
        kind: ConfKind,
        connector: &str,
        key: &str,
        members: Option<Members>,
    ) -> Result<()> {
        let connector = connector.to_owned();
        let key = key.to_owned();
        self.in_transaction(move |it| Box::pin(async move { it.set_conf_key(kind, &connector, &key, members).await }))
            .await
    }
}
