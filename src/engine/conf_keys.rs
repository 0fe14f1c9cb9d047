//! Named sets of connector properties, which streams and sinks refer to.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use serde_json::{Map, Value as Json};

use super::error::{EngineError, Result};
use super::{Engine, blocking};
use crate::settings::Props;
use crate::sql::{HIDDEN, hide_secrets};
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

/// Without the passwords of the systems that lookup tables read.
fn shown(connector: &str, members: &Members) -> Json {
    let hide = |(name, value): (&String, &Json)| match value {
        _ if !["sql", "redis", "httppull"].contains(&connector.to_lowercase().as_str()) => value.clone(),
        _ if ["password", "headers", "oauth"].contains(&name.to_lowercase().as_str()) => HIDDEN.into(),
        Json::String(text) => hide_secrets(text).into(),
        other => other.clone(),
    };
    members.iter().map(|member| (member.0.clone(), hide(member))).collect()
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
    pub fn conf_keys(&self, kind: ConfKind, connector: &str) -> Members {
        let (prefix, sets) = (path(kind, connector, ""), self.core.conf_keys.0.read());
        let entry = |(path, members): (&String, &Members)| {
            Some((path.strip_prefix(&prefix)?.to_owned(), shown(connector, members)))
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
        members: Option<Members>,
    ) -> Result<()> {
        if connector.contains('/') {
            return Err(EngineError::Invalid(format!("{connector:?} is not a type of connector")));
        }
        if members.iter().flatten().any(|(_, value)| value.as_str().is_some_and(|text| text.contains(HIDDEN))) {
            return Err(EngineError::Invalid(format!("put the real secret in the place of {HIDDEN}")));
        }
        let path = path(kind, connector, key);
        self.in_turn(move |control| {
            Box::pin(async move {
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
