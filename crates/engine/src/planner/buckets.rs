//! From the definition of a shared table to its bucket.

use std::sync::Arc;

use brooklet_connector::{Bucket, BucketDefinition, Role};
use brooklet_core::settings::{Review, SettingError};
use brooklet_plan::Relation;
use brooklet_table::TableForm;

use super::Planner;

impl Planner {
    pub(crate) fn table_form(&self, Relation { options, mutable, .. }: &Relation) -> TableForm {
        TableForm { key: options.key.clone(), layout: mutable.clone(), zone: self.zone(), clock: self.settings.clock }
    }

    /// Also returns the review of its properties. It touches nothing.
    pub(crate) fn bucket(&self, relation: &Relation) -> Result<(Arc<dyn Bucket>, Review), SettingError> {
        let mut definition = self.bucket_definition(relation)?;
        let connector = self.connectors.find(Role::Source, relation.connector())?;
        let bucket = connector.bucket(self.connector_context(&self.zone()), &mut definition)?;
        Ok((bucket, definition.props.review()))
    }

    pub(crate) fn bucket_definition(&self, relation: &Relation) -> Result<BucketDefinition, SettingError> {
        Ok(BucketDefinition {
            name: relation.bucket.as_deref().unwrap_or_default().to_owned(),
            form: self.table_form(relation),
            props: self.source_props(relation)?,
        })
    }
}
