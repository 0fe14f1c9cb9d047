//! What the tests of dictionaries and of their sources share.

use std::sync::Arc;

use brooklet_core::clock::Clock;
use brooklet_core::data::{DataType, Field, Schema, Value};
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::{DictionaryConfig, Layout, Policy, RemoteSource};
use crate::{Lookup, Matches};

pub fn schema(fields: &[(&str, DataType)]) -> Schema {
    let field = |(name, data_type): &(&str, DataType)| Field {
        name: (*name).into(),
        data_type: data_type.clone(),
        default: None,
    };
    Schema { fields: fields.iter().map(field).collect() }
}

pub fn config(source: Arc<dyn RemoteSource>, schema: Schema, key: &[&str], layout: Layout) -> DictionaryConfig {
    DictionaryConfig {
        name: "parts".into(),
        schema,
        primary_key: key.iter().map(|&name| name.into()).collect(),
        source,
        layout,
        lifetime: None,
        policy: Policy::default(),
        clock: Clock::virtual_from(0),
        memory: Default::default(),
        zone: TimeZone::UTC,
        limits: Limits::default(),
    }
}

/// Probes as a join does. For each key it gives a row, a list of rows, null, or an error's text.
pub async fn ask(lookup: &dyn Lookup, keys: Json) -> Json {
    let keys: Vec<_> = keys.as_array().unwrap().iter().map(Value::from_json).collect();
    let mut answers = Vec::new();
    let mut answer = |matches: Matches<'_>| {
        answers.push(match matches {
            Matches::Found([row]) => row.to_json().into(),
            Matches::Found(rows) => rows.iter().map(|row| Json::from(row.to_json())).collect(),
            Matches::Absent => Json::Null,
            Matches::Failed(error) => error.reason().into(),
        });
    };
    while let Some(fetch) = lookup.probe_or_fetch(&keys, &mut answer) {
        if let Some(pinned) = fetch.answers.await {
            pinned.probe(&keys, &mut answer);
            break;
        }
    }
    answers.into()
}

/// One column of what [`ask`] gives.
pub async fn ask_for(column: &str, lookup: &dyn Lookup, keys: Json) -> Json {
    let answers = ask(lookup, keys).await;
    let pick = |answer: &Json| match answer {
        Json::Object(row) => row[column].clone(),
        Json::Array(rows) => rows.iter().map(|row| row[column].clone()).collect(),
        other => other.clone(),
    };
    answers.as_array().unwrap().iter().map(pick).collect()
}
