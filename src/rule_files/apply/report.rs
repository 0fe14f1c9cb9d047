//! What a submission changes, told without its secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_codec::Schemas;
use brooklet_core::data::Text;
use brooklet_engine::{Catalog, Changes, Declaration, RuleDefinition, hide_in_rule};
use brooklet_expr::Scripts;
use brooklet_plan::Relation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub changes: Vec<Change>,
    pub unchanged: usize,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// `create`, `update`, `drop` or `insert`.
    pub action: String,
    pub object: String,
    pub name: Text,
    pub before: Option<String>,
    pub after: Option<String>,
    pub deleted_rows: usize,
    pub inserted_rows: usize,
}

/// One text for all the ways of writing the same JSON.
pub fn laid_out(json: &str) -> String {
    format!("{:#}", serde_json::from_str::<Json>(json).unwrap_or_default())
}

fn shown(rule: &RuleDefinition) -> String {
    laid_out(&hide_in_rule(rule.version().as_written()))
}

fn keeps_rows_of(new: &Relation, old: &Relation) -> bool {
    let store = |it: &Relation| match &it.mutable {
        Some(layout) => (layout.identity().into(), BTreeSet::new()),
        None => (it.options.datasource.clone(), it.options.key.iter().cloned().collect()),
    };
    let is_stored = |it: &Relation| it.options.persist && !it.options.temp;
    let is_alike = (new.kind, &new.options.source_type) == (old.kind, &old.options.source_type) && new.link.is_none();
    is_alike && store(new) == store(old) && (is_stored(new) || !is_stored(old))
}

/// `survivors` are all the relations that there will be.
pub fn describe(changes: &Changes, catalog: &Catalog, survivors: &[Arc<Relation>]) -> Applied {
    let change = |object: &str, name: &Text, before: Option<String>, after: Option<String>| {
        let action = match (&before, &after) {
            (None, _) => "create",
            (_, None) => "drop",
            _ => "update",
        };
        Change {
            action: action.to_owned(),
            object: object.to_lowercase(),
            name: name.clone(),
            before,
            after,
            ..Change::default()
        }
    };
    let mut applied = Applied::default();
    if let Some(new) = &changes.schemas {
        let old = catalog.schemas();
        let text = |of: &Schemas, name: &str| of.get(name).map(|file| file.content.clone());
        applied
            .changes
            .extend(old.differences(new).map(|it| change("schema", &it.into(), text(&old, it), text(new, it))));
    }
    if let Some(new) = &changes.scripts {
        let old = catalog.scripts();
        let text = |of: &Scripts, name: &str| of.get(name).map(|script| script.source.to_string());
        applied
            .changes
            .extend(old.differences(new).map(|it| change("script", &it.into(), text(&old, it), text(new, it))));
    }
    for (name, new) in &changes.relations {
        let old = catalog.declared(name, None).ok();
        let lost = old.as_ref().filter(|old| !survivors.iter().any(|it| keeps_rows_of(it, &old.declaration.relation)));
        let deleted_rows = lost.and_then(|old| old.table.as_ref()).map_or(0, |(_, table)| table.len());
        let old = old.as_ref().map(|old| &old.declaration);
        let new = new.as_ref();
        let object = new.or(old).map_or("", |it| it.relation.object().title());
        let change = change(object, name, old.map(Declaration::shown), new.map(Declaration::shown));
        applied.changes.push(Change { deleted_rows, ..change });
        applied.warnings.extend(new.iter().flat_map(|it| &it.relation.notes).map(|note| format!("`{name}`: {note}")));
    }
    for (id, new) in &changes.rules {
        let before = catalog.rule(id).ok().map(|old| shown(&old.definition));
        applied.changes.push(change("rule", id, before, new.as_ref().map(|new| shown(&new.definition))));
        applied
            .warnings
            .extend(new.iter().flat_map(|it| &it.warnings).map(|warning| format!("rule `{id}`: {warning}")));
    }
    applied
}
