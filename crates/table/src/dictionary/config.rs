//! What a dictionary is made of.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Schema, Text, Timestamp};
use brooklet_core::memory::MemoryBudget;
use brooklet_core::settings::{Limits, Props, SettingError};
use jiff::tz::TimeZone;

use super::RemoteSource;
use crate::KeyedTable;

/// Several batches' worth, and few enough for any database's limit on parameters.
const MAX_KEYS_PER_QUERY: usize = 1024;

#[derive(Clone)]
pub struct DictionaryConfig {
    pub name: Text,
    /// With no columns, rows are passed on as the source gives them.
    pub schema: Schema,
    /// Empty for a lookup table, which has any number of rows to a key and leaves it to its source
    /// to say what matches. With a primary key there is one row, and it must match exactly.
    pub primary_key: Vec<Text>,
    pub source: Arc<dyn RemoteSource>,
    pub layout: Layout,
    /// `None` is for ever.
    pub lifetime: Option<Lifetime>,
    pub policy: Policy,
    pub clock: Clock,
    pub memory: MemoryBudget,
    pub zone: TimeZone,
    pub limits: Limits,
}

#[derive(Clone)]
pub enum Layout {
    /// Every batch asks the source.
    Direct,
    /// All rows are in memory, and are read again when their lifetime ends.
    Loaded,
    Cache {
        keys: usize,
        keeps_absent: bool,
    },
    /// A cache whose evicted keys go to files in `folder`.
    Hybrid {
        hot_keys: usize,
        folder: PathBuf,
        disk_bytes: u64,
    },
    /// A keyed table is the cache, and expires its own rows. The lifetime is that of absent keys.
    Table {
        table: Arc<KeyedTable>,
        /// How often the rows in use are fetched again.
        refresh: Option<Duration>,
    },
}

/// A range, so that many gateways do not all come back to one database at the same moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Lifetime {
    pub fn exactly(length: Duration) -> Self {
        Self { shortest: length, longest: length }
    }

    pub(super) fn end(lifetime: Option<Self>, start: Timestamp) -> Timestamp {
        let Some(Self { shortest, longest }) = lifetime else { return Timestamp::MAX };
        let millis = fastrand::u128(shortest.as_millis()..=longest.max(shortest).as_millis());
        start.saturating_add(millis.try_into().unwrap_or(Timestamp::MAX))
    }
}

/// How a source that is slow or down is dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub on_outage: OnOutage,
    pub query_timeout: Duration,
    pub load_timeout: Duration,
    pub keys_per_query: usize,
}

impl Policy {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let usual = Self::default();
        let choices = [("wait", OnOutage::Wait), ("stale", OnOutage::Stale), ("fail", OnOutage::Fail)];
        let on_outage = props.take_choice("on_outage", &choices)?.unwrap_or(usual.on_outage);
        let keys_per_query = props.take_or("keys_per_query", usual.keys_per_query)?;
        if !(1..=MAX_KEYS_PER_QUERY).contains(&keys_per_query) {
            return Err(SettingError::about(
                "keys_per_query",
                format!("`keys_per_query` must be from 1 to {MAX_KEYS_PER_QUERY}"),
            ));
        }
        let mut timeout = |name, usual| Ok(props.take::<Duration>(name)?.filter(|it| !it.is_zero()).unwrap_or(usual));
        Ok(Self {
            on_outage,
            query_timeout: timeout("query_timeout", usual.query_timeout)?,
            load_timeout: timeout("load_timeout", usual.load_timeout)?,
            keys_per_query,
        })
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            on_outage: OnOutage::Wait,
            query_timeout: Duration::from_secs(10),
            load_timeout: Duration::from_secs(600),
            keys_per_query: MAX_KEYS_PER_QUERY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOutage {
    Wait,
    /// An expired answer will do. A key that has none waits.
    Stale,
    Fail,
}
