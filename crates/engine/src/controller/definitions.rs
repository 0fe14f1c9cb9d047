//! Changes to one stream, table, property set or queue.

use brooklet_core::data::Text;
use brooklet_plan::RelationKind;
use brooklet_sql::Object;
use serde_json::{Map, Value as Json};

use super::Controller;
use crate::catalog::{Declaration, Origin};
use crate::conf_keys::{ConfKind, SetChanges, checked_path};
use crate::draft::OnConflict;
use crate::error::{EngineError, Result};
use crate::refusal::{RelationRefusal, ResourceRefusal};

/// What to do about dropping a stream or scan table that a running rule reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfInUse {
    Refuse,
    /// The rule runs on with the definition that it started with.
    Drop,
}

impl Controller {
    pub(crate) async fn declare(&mut self, declaration: Declaration, on_conflict: OnConflict) -> Result<()> {
        let mut draft = self.draft();
        let name = declaration.relation.name.clone();
        draft.put_relation(declaration, on_conflict)?;
        draft.check_joins_through_links(&name)?;
        self.commit(draft.finish()).await.map(drop)
    }

    pub(crate) async fn drop_relation(&mut self, name: &str, object: Object, if_in_use: IfInUse) -> Result<()> {
        let catalog = self.catalog();
        let is_lookup = catalog.declared(name, Some(object))?.declaration.relation.kind == RelationKind::LookupTable;
        if let Some(dictionary) = self.tables.dictionaries().user_of(name) {
            return Err(RelationRefusal::UsedByDictionary { name: name.into(), dictionary }.into());
        }
        let mut draft = self.draft();
        draft.drop_relation(name, object, &Origin::Api)?;
        draft.refuse_if_linked(name)?;
        let mut users = catalog.graph().users(name);
        users.retain(|rule| self.is_running(rule));
        if !users.is_empty() && (is_lookup || if_in_use == IfInUse::Refuse) {
            return Err(RelationRefusal::UsedByRules { name: name.into(), rules: users }.into());
        }
        self.commit(draft.finish()).await.map(drop)
    }

    /// Stores a set of properties, or with `None` deletes it. Rules see the change at their next start, and lookup
    /// tables at once.
    pub async fn set_conf_key(
        &mut self,
        kind: ConfKind,
        connector: &str,
        key: &str,
        mut members: Option<Map<String, Json>>,
    ) -> Result<()> {
        let path = checked_path(kind, connector, key, members.as_ref())?;
        let conf_keys = self.planner.conf_keys();
        if let Some(members) = &mut members {
            conf_keys.restore_secrets(&path, members)?;
            self.planner.review_set(kind, connector, members).check().map_err(EngineError::invalid)?;
        } else if !conf_keys.is_stored(&path) && conf_keys.presets().get(kind, connector, key).is_some() {
            return Err(ResourceRefusal::Preset(key.into()).into());
        }
        let mut draft = self.draft();
        draft.change_sets(SetChanges::from([(path, members)]));
        self.commit(draft.finish()).await.map(drop)
    }

    pub(crate) async fn delete_queue(&mut self, name: Text) -> Result<()> {
        let queue = self.queues.find(&name)?;
        let users = self.supervisor.runs().filter(|(_, run)| run.queues.contains(&name));
        let mut users: Vec<_> = users.map(|(id, _)| id.clone()).collect();
        if !users.is_empty() {
            users.sort_unstable();
            return Err(ResourceRefusal::QueueInUse { name, rules: users }.into());
        }
        let deleted = self.queues.delete(queue).await;
        self.queues.refresh(&self.planner);
        deleted
    }
}
