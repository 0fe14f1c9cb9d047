//! The version of a rule that its saved state belongs to.
//!
//! A rule may be edited while it is stopped, or while the server is down. Its next run then plans this version again,
//! to say what state the edit has cost and to withdraw the alerts that it had raised.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;
use brooklet_plan::Plan;
use brooklet_store::Section;
use serde::{Deserialize, Serialize};

use super::{RuleDefinition, prepare};
use crate::catalog::{Declaration, Declared, Origin};
use crate::checkpoint::Checkpoints;
use crate::error::Result;
use crate::planner::Planner;
use crate::records::{self, Write};

/// A rule's definition, and those of the streams and tables that it was planned with. It is part of the data format.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SavedVersion {
    rule: String,
    relations: BTreeMap<Text, String>,
}

impl SavedVersion {
    /// `None` for a rule that saves no state.
    pub fn of(definition: &RuleDefinition, plan: &Plan, planner: &Planner) -> Option<Self> {
        if definition.is_temp || !plan.pipeline.is_stateful() {
            return None;
        }
        let catalog = planner.catalog();
        let read = plan.inputs.iter().map(|input| &input.relation).chain(&plan.lookups);
        let declared = read.filter_map(|relation| catalog.declaration(&relation.name));
        let relations = declared.map(|it| (it.relation.name.clone(), it.sql.to_string())).collect_map();
        Some(Self { rule: definition.text.to_string(), relations })
    }

    pub fn record_name(rule: &str) -> String {
        format!("{rule}#version")
    }

    /// A record that cannot be decoded counts as absent, since the state does not depend on it.
    pub fn read(rule: &str, checkpoints: &Checkpoints) -> Result<Option<Self>> {
        let stored = checkpoints.pending_writes().read(Section::RuleState, &Self::record_name(rule))?;
        Ok(stored.and_then(|bytes| records::decode(rule, &bytes).ok()))
    }

    /// `None` deletes the record.
    pub fn write(rule: &str, version: Option<&Self>) -> Write {
        (Section::RuleState, Self::record_name(rule), version.map(records::encode))
    }

    /// Plans the rule as it was. Its joins find the rows that the tables have now, or none.
    pub fn plan(&self, rule: &str, planner: &Planner) -> Result<Plan> {
        let definition = RuleDefinition::parse(&self.rule, Some(rule))?;
        let limits = records::limits_for_stored(&planner.settings().limits);
        let mut catalog = planner.catalog().as_ref().clone();
        for (name, sql) in &self.relations {
            if catalog.declaration(name).is_none_or(|current| *current.sql != **sql) {
                let declaration = Declaration::parse(sql, name, Origin::Api, &limits)?;
                catalog = catalog.with_relation(name, Some(Declared { declaration, table: None }));
            }
        }
        let planner = planner.against(catalog);
        let prepared = prepare(&planner, &definition, &planner);
        let prepared = prepared.or_else(|_| prepare(&planner, &definition, &*planner.catalog()))?;
        Ok(prepared.plan)
    }
}
