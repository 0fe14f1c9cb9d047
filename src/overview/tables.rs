//! What each table holds.

use brooklet_core::data::Text;
use brooklet_engine::Engine;
use brooklet_plan::{Relation, RelationKind};
use brooklet_sql::Object;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct TableSummary {
    name: Text,
    pub(super) kind: &'static str,
    key: Vec<Text>,
    /// Each declared column, and its type.
    columns: Vec<(Text, String)>,
    /// Only of a table whose rows are kept here.
    pub(super) rows: Option<usize>,
}

pub fn table_summaries(engine: &Engine) -> Vec<TableSummary> {
    let declarations = [Object::Table, Object::Dictionary].into_iter().flat_map(|it| engine.catalog().declarations(it));
    declarations.map(|declaration| table_summary(engine, &declaration.relation)).collect()
}

pub(super) fn table_summary(engine: &Engine, relation: &Relation) -> TableSummary {
    let target = engine.catalog().followed(&relation.name).ok();
    let table = target.as_ref().and_then(|target| target.keyed_table().ok());
    let described = target.as_ref().map_or(relation, |target| &target.declaration.relation);
    TableSummary {
        name: relation.name.clone(),
        kind: match relation {
            Relation { link: Some(_), .. } => "link",
            Relation { mutable: Some(_), .. } => "mutable stream",
            Relation { kind: RelationKind::ScanTable, .. } => "scan table",
            _ if relation.is_remote() => "dictionary",
            _ => "keyed table",
        },
        key: table.map_or_else(|| described.options.key.clone(), |table| table.key().to_vec()),
        columns: described.schema.fields.iter().map(|it| (it.name.clone(), it.data_type.to_string())).collect(),
        rows: table.map(|table| table.len()),
    }
}
