//! Tables whose rows live in a NATS bucket. To the planner each is a table in memory like any other.

use brooklet_core::data::{SHARED_TABLE_PREFIX, Text};
use brooklet_sql::Name;
use brooklet_table::StreamLayout;
use serde_json::{Map, Value as Json};

use super::settings::{Settings, wrong_value};
use super::source_traits::BUCKET_TYPE;
use super::{PlanError, Relation};

impl Relation {
    /// The connector whose properties it has.
    pub fn connector(&self) -> &str {
        if self.bucket.is_some() { BUCKET_TYPE } else { &self.options.source_type }
    }

    /// For `CREATE TABLE … WITH (TYPE="nats", KEY=…)`.
    pub(super) fn share_table(&mut self) {
        let topic = format!("{SHARED_TABLE_PREFIX}{}", self.name);
        let written = std::mem::replace(&mut self.options.datasource, topic.into());
        self.bucket = Some(if written.is_empty() { self.name.clone() } else { written });
        self.options.source_type = "memory".into();
    }

    /// For a mutable stream, which has its settings where a table has options.
    pub(super) fn share_stream(
        &mut self,
        name: &Name,
        layout: &mut StreamLayout,
        settings: &mut Settings<'_>,
    ) -> Result<(), PlanError> {
        let Some(bucket) = settings.take("nats_bucket") else { return Ok(()) };
        self.bucket = Some(bucket.value.clone());
        layout.is_shared = true;
        self.options.conf_key = settings.take("nats_conf_key").map(|setting| setting.value.clone());
        if let Some(extra) = settings.take("nats_extra") {
            let members = serde_json::from_str::<Map<String, Json>>(&extra.value);
            let unshown = || {
                wrong_value(&brooklet_sql::CreateOption { value: Text::from("…"), ..extra.clone() }, "a JSON object")
            };
            self.options.extra = members.map_err(|_| unshown())?;
        }
        let problem = if layout.is_on_disk {
            "is held in memory on each node; remove `storage`"
        } else if layout.version.is_some() {
            "keeps the last write to a key, whatever its version; remove `version_column`"
        } else if layout.ttl.is_some() && layout.ttl_column.is_none() {
            "must expire at the same time on each node; add `ttl_column`"
        } else {
            return Ok(());
        };
        Err(PlanError::at(&name.span, format!("a stream with a `nats_bucket` {problem}")))
    }
}
