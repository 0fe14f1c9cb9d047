//! Rules whose files have gone, and may be back.
//!
//! A deployment often takes a folder away before it puts the new one in place. So the removal of a file stops its
//! rules, and deletes nothing of what they hold until they have been absent for [`ABSENCE_MILLIS`].

use std::collections::BTreeMap;

use brooklet_core::data::{Text, Timestamp};
use brooklet_store::{Section, Store};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::records::{self, Write};

/// Seven days.
const ABSENCE_MILLIS: Timestamp = 7 * 86_400_000;
const RECORD_PREFIX: &str = "absent/";

pub type AbsentRules = BTreeMap<Text, AbsentRule>;

/// What is remembered of a rule whose file has gone. It is part of the data format.
#[derive(Clone, Serialize, Deserialize)]
pub struct AbsentRule {
    pub since: Timestamp,
    /// The names of its sources, whose offsets and logs stay.
    pub sources: Vec<String>,
    /// What its file said.
    pub declared_triggered: bool,
    /// What the last start or stop asked for.
    pub triggered: Option<bool>,
}

impl AbsentRule {
    /// A gateway that boots in 1970 does not know how long the rule has been away once its clock is set.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.since >= brooklet_core::data::CLOCK_IS_SET_FROM && now - self.since > ABSENCE_MILLIS
    }

    /// `None` deletes the record.
    pub(crate) fn write(id: &str, absent: Option<&Self>) -> Write {
        (Section::Settings, format!("{RECORD_PREFIX}{id}"), absent.map(records::encode))
    }

    pub(crate) fn load_all(store: &Store) -> Result<AbsentRules> {
        let mut all = AbsentRules::new();
        for (name, bytes) in store.list(Section::Settings)? {
            if let Some(id) = name.strip_prefix(RECORD_PREFIX) {
                all.insert(id.into(), records::decode(id, &bytes)?);
            }
        }
        Ok(all)
    }
}
