//! Named sets of connector properties, which streams and sinks refer to.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use serde_json::{Map, Value as Json};

use super::error::{EngineError, Result};
use super::{Engine, blocking};
use crate::secrets::{Secrets, hide_props, restore_props};
use crate::settings::Props;
use crate::store::{Section, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfKind {
    Sources,
    Sinks,
    Connections,
}

type Members = Map<String, Json>;

/// By `kind/connector/key`.
pub struct ConfKeys(RwLock<BTreeMap<String, Members>>);

fn path(kind: ConfKind, connector: &str, key: &str) -> String {
    let kind = match kind {
        ConfKind::Sources => "sources",
        ConfKind::Sinks => "sinks",
        ConfKind::Connections => "connections",
    };
    format!("{kind}/{}/{key}", connector.to_lowercase())
}

impl ConfKeys {
    pub fn load(store: &Store) -> Result<Self> {
        let stored = store.list(Section::ConfKeys)?.into_iter();
        let members = stored.map(|(path, bytes)| super::records::decode(&path, &bytes).map(|members| (path, members)));
        Ok(Self(RwLock::new(members.collect::<Result<_>>()?)))
    }

    pub fn get(&self, kind: ConfKind, connector: &str, key: &str) -> Option<Members> {
        let sets = self.0.read();
        [&key.to_lowercase(), key].into_iter().find_map(|key| sets.get(&path(kind, connector, key))).cloned()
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
        sets.iter().filter_map(entry).collect()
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
        if connector.contains('/') {
            return Err(EngineError::Invalid(format!("{connector:?} is not a type of connector")));
        }
        let path = path(kind, connector, key);
        self.in_turn(move |control| {
            Box::pin(async move {
                if let Some(members) = &mut members {
                    let old = control.core.conf_keys.0.read().get(&path).cloned().unwrap_or_default();
                    restore_props(members, &old).map_err(EngineError::invalid)?;
                }
                let change = (Section::ConfKeys, path.clone(), members.as_ref().map(super::records::encode));
                let store = control.core.store.clone();
                blocking(move || store.write([change])).await?;
                match members {
                    Some(members) => control.core.conf_keys.0.write().insert(path, members),
                    None => control.core.conf_keys.0.write().remove(&path),
                };
                control.core.redefined.notify_one();
                control.core.refresh_queues();
                let touched = control.refresh_dictionaries().into_iter().collect();
                control.restart(touched).await;
                Ok(())
            })
        })
        .await
    }

    /// Tries to reach the system that `members` describe.
    pub async fn test_connection(&self, connector: &str, members: &Members) -> Result<()> {
        match connector {
            "mqtt" => self.core.mqtt.probe(&mut Props::new(members)).await.map_err(EngineError::Invalid),
            "sql" | "redis" => self.test_database(connector, members).await,
            "memory" | "queue" | "file" | "simulator" | "log" | "nop" => Ok(()),
            unknown => Err(EngineError::invalid(super::connectors::unknown_type(
                "connection",
                unknown,
                &["mqtt", "sql", "redis"],
            ))),
        }
    }
}
