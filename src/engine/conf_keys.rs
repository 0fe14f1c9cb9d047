//! Named sets of connector properties, which streams and sinks refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::RwLock;
use serde_json::{Map, Value as Json};

use super::error::{EngineError, Result};
use super::keyed_state::KeyedStateStore;
use super::records::Write;
use super::{Control, Engine, blocking};
use crate::data::Text;
use crate::secrets::{Secrets, hide_props, restore_props};
use crate::settings::Props;
use crate::store::{Section, Store};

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

/// What the configuration gives, and so is not stored.
#[derive(Clone, Debug, Default)]
pub struct Presets {
    sets: Sets,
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
        self.sets.insert(path(kind, connector, &key.to_lowercase()), members);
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
    if let Some(why) = members.and(super::lacking::connector(connector)) {
        return Err(EngineError::invalid(why));
    }
    Ok(path(kind, connector, key))
}

/// Older rules write the type in front of a connection's name.
pub fn without_connector<'a>(name: &'a str, connector: &str) -> &'a str {
    name.strip_prefix(connector).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name)
}

impl ConfKeys {
    pub fn load(store: &Store, presets: Presets) -> Result<Self> {
        let stored = store.list(Section::ConfKeys)?.into_iter();
        let members = stored.map(|(path, bytes)| super::records::decode(&path, &bytes).map(|members| (path, members)));
        Ok(Self(RwLock::new(members.collect::<Result<_>>()?), presets))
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

    /// Gives each mask the secret that the set at `path` has in its place.
    pub fn restore_secrets(&self, path: &str, members: &mut Members) -> Result<()> {
        restore_props(members, &self.0.read().get(path).cloned().unwrap_or_default()).map_err(EngineError::invalid)
    }

    pub fn deleting_all(&self) -> SetChanges {
        self.0.read().keys().map(|path| (path.clone(), None)).collect()
    }

    /// For the holder of the turn.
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

impl Control {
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
        self.core.conf_keys.1.sets.iter().chain(sets.iter()).filter_map(entry).collect()
    }

    /// Stores a set, or with `None` deletes it. Rules see the change at their next start, and lookup
    /// tables at once.
    pub async fn set_conf_key(
        &self,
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
        let connector = connector.to_owned();
        self.in_turn(move |control| {
            Box::pin(async move {
                if let Some(members) = &mut members {
                    control.core.conf_keys.restore_secrets(&path, members)?;
                    control.core.review_set(kind, &connector, members).check().map_err(EngineError::invalid)?;
                }
                let change = (Section::ConfKeys, path.clone(), members.as_ref().map(super::records::encode));
                let store = control.core.store.clone();
                blocking(move || store.write([change])).await?;
                match members {
                    Some(members) => control.core.conf_keys.0.write().insert(path, members),
                    None => control.core.conf_keys.0.write().remove(&path),
                };
                let touched = control.follow_conf_keys().into_iter().collect();
                control.restart(touched).await;
                Ok(())
            })
        })
        .await
    }
}
