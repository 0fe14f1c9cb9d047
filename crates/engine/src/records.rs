//! Definitions as the data folder keeps them.
//!
//! Invariant: these records are part of the data format. They hold what the user wrote, not what it
//! was parsed into, so they stay readable as the engine changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::settings::Limits;
use brooklet_store::{Section, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::{Declaration, Origin};
use super::error::{EngineError, Result};
use super::rule::{Rule, RuleDefinition, RuleStatus};
use super::variables::Written;

/// One change to the store. `None` deletes.
pub type Write = (Section, String, Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
struct RelationRecord {
    sql: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    written: Option<Arc<Written>>,
    origin: Origin,
}

#[derive(Serialize, Deserialize)]
struct RuleRecord {
    json: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    written: Option<Arc<Written>>,
    origin: Origin,
    /// What the last start or stop asked for.
    triggered: Option<bool>,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("records have string keys only")
}

pub fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| unreadable(name, &error))
}

fn unreadable(name: &str, error: &dyn std::error::Error) -> EngineError {
    EngineError::invalid(format!(
        "the data folder's record of `{name}` cannot be read ({error}); restore it from a backup"
    ))
}

pub fn relation_write(name: &str, declaration: Option<&Declaration>) -> Write {
    let stored = declaration.filter(|declaration| !declaration.relation.options.temp);
    let record = stored.map(|it| {
        encode(&RelationRecord { sql: it.sql.to_string(), written: it.written.clone(), origin: it.origin.clone() })
    });
    (Section::Relations, name.to_owned(), record)
}

pub fn rule_write(definition: &RuleDefinition, origin: &Origin, triggered: Option<bool>) -> Write {
    let record = RuleRecord {
        json: definition.text.to_string(),
        written: definition.written.clone(),
        origin: origin.clone(),
        triggered,
    };
    (Section::Rules, definition.id.clone(), (!definition.is_temp).then(|| encode(&record)))
}

/// The records of a section, with those that `pending` replaces as they will be.
fn list(store: &Store, section: Section, pending: &[Write]) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut records = store.list(section)?.into_iter().collect_map();
    let replacements = pending.iter().filter(|(changed, ..)| *changed == section);
    records.extend(replacements.filter_map(|(_, name, bytes)| Some((name.clone(), bytes.clone()?))));
    Ok(records)
}

/// What was accepted once must parse again, though the limits may have been lowered since.
pub fn limits_for_stored(limits: &Limits) -> Limits {
    Limits { sql_bytes: usize::MAX, sql_depth: limits.sql_depth.max(Limits::default().sql_depth), ..*limits }
}

pub fn load_relations(store: &Store, pending: &[Write], limits: &Limits) -> Result<Vec<Declaration>> {
    let limits = limits_for_stored(limits);
    let load = |(name, bytes): (String, Vec<u8>)| {
        let RelationRecord { sql, written, origin } = decode(&name, &bytes)?;
        Declaration::parse(&sql, &name, origin, &limits)
            .map(|it| it.written_as(written))
            .map_err(|error| unreadable(&name, &error))
    };
    list(store, Section::Relations, pending)?.into_iter().map(load).collect()
}

pub fn load_rules(store: &Store, pending: &[Write]) -> Result<Vec<Rule>> {
    let load = |(id, bytes): (String, Vec<u8>)| {
        let RuleRecord { json, written, origin, triggered } = decode(&id, &bytes)?;
        let definition = RuleDefinition::parse(&json, Some(&id)).map_err(|error| unreadable(&id, &error))?;
        let status = Arc::new(RuleStatus::stored(triggered));
        Ok(Rule { definition: definition.written_as(written), origin, status })
    };
    list(store, Section::Rules, pending)?.into_iter().map(load).collect()
}
