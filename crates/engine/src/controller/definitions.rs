//! Changes to one stream, table, property set or queue.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Row, RowError, Text};
use brooklet_plan::{Relation, RelationKind};
use brooklet_sql::{Alter, Object};
use brooklet_table::{Change, KeyedTable};
use serde_json::{Map, Value as Json};

use super::Controller;
use crate::blocking;
use crate::catalog::{Declaration, Declared, Origin};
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
    /// Returns a warning for each rule that will lose state by it.
    pub(crate) async fn declare(&mut self, declaration: Declaration, on_conflict: OnConflict) -> Result<Vec<String>> {
        let mut draft = self.draft();
        let name = declaration.relation.name.clone();
        draft.put_relation(declaration, on_conflict)?;
        draft.check_dependents(&name)?;
        let losses = self.foresee_losses(&draft);
        self.commit(draft.finish()).await?;
        Ok(losses.iter().map(|(id, warning)| format!("rule `{id}`: {warning}")).collect())
    }

    /// `text` is what `alter` was parsed from. The rules that read the stream or table restart, with their state.
    pub(crate) async fn alter(&mut self, alter: &Alter, text: &str) -> Result<()> {
        let name = &alter.name.text;
        let mut draft = self.draft();
        draft.alter_relation(alter, text)?;
        let before = self.catalog().declared(name, None)?.declaration.relation;
        let mut touched = self.install(draft.finish()).await?;
        touched.extend(self.catalog().graph().users(name));
        self.announce_change();
        let Declared { declaration, table } = self.catalog().declared(name, None)?;
        // A mutable stream's rows have been moved already, and those of a shared table are its bucket's.
        let fitted = match table.filter(|_| before.mutable.is_none() && before.bucket.is_none()) {
            Some((_, table)) => blocking(move || fit_rows(&table, &before, &declaration.relation)).await,
            None => Ok(()),
        };
        self.restart(touched).await;
        fitted?;
        self.checkpoint().await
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
        if let Some(view) = draft.views_reading(name).first().filter(|_| is_lookup || if_in_use == IfInUse::Refuse) {
            return Err(RelationRefusal::UsedByView { name: name.into(), view: view.clone() }.into());
        }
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
            users.compact_sort();
            return Err(ResourceRefusal::QueueInUse { name, rules: users }.into());
        }
        let deleted = self.queues.delete(queue).await;
        self.queues.refresh(&self.planner);
        deleted
    }
}

/// Takes the columns that `new` has dropped out of a keyed table's rows, and gives them the defaults of those it has added.
fn fit_rows(table: &KeyedTable, old: &Relation, new: &Relation) -> Result<(), RowError> {
    let is_dropped = |name: &str| old.schema.field(name).is_some() && new.schema.field(name).is_none();
    let added = new.schema.fields.iter().filter(|field| old.schema.field(&field.name).is_none());
    let defaults: Vec<_> = added.filter_map(|field| Some((field.name.as_str(), field.default.as_ref()?))).collect();
    let fitted = table.modify(&[], |row| {
        let missing: Vec<_> = defaults.iter().copied().filter(|(name, _)| row.get(name).is_none()).collect();
        if missing.is_empty() && !row.iter().any(|(name, _)| is_dropped(name)) {
            return Ok(Change::Keep);
        }
        let kept = row.iter().filter(|(name, _)| !is_dropped(name));
        Ok(Change::Replace(Row::from_pairs(kept.chain(missing).map(|(name, value)| (name, value.clone())))))
    });
    fitted.map(drop)
}
