//! What an import would do, found by reading and checking the file as the import does.

use brooklet_core::data::{Key, Row, RowError, RowRef, Value};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use brooklet_plan::Relation;
use brooklet_table::{KeyedTable, Matches};
use bytes::Bytes;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::{ImportOptions, read_rows};

const SAMPLE_ROWS: usize = 20;
/// How many rows are looked up at once, so that no writer waits long for the table.
const PROBED_ROWS: usize = 1024;

/// How many rows an import would treat in each way.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ImportEffects {
    added: usize,
    changed: usize,
    unchanged: usize,
    /// The file's rows that lose to another's version.
    outdated: usize,
    /// The table's rows that the file lacks, where it is to replace them.
    deleted: usize,
}

/// An import that has been checked, and not made.
pub struct ImportPreview {
    pub effects: ImportEffects,
    /// The first rows, as the table would have them.
    pub sample: Vec<Row>,
    pub warnings: Vec<String>,
}

pub async fn preview_import(engine: &Engine, name: &str, file: Bytes, options: ImportOptions) -> Result<ImportPreview> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let relation = declared.declaration.relation;
    let planning = engine.planner().plan_options();
    let memory = engine.memory().account();
    blocking(move || {
        let (mut rows, warnings) = read_rows(&file, &options, (&table, relation.clone()), &planning, &memory)?;
        let Comparison { mut counts, matched } = compare(&rows, &table, &relation)?;
        if options.replaces {
            counts.deleted = count_rows(&table)?.saturating_sub(matched);
        }
        rows.truncate(SAMPLE_ROWS);
        Ok::<_, EngineError>(ImportPreview { effects: counts, sample: rows, warnings })
    })
    .await
}

/// The table's own count includes rows that have expired.
fn count_rows(table: &KeyedTable) -> Result<usize, RowError> {
    let mut count = 0;
    table.select(&[], |_| count += 1).map(|()| count)
}

fn compare(rows: &[Row], table: &KeyedTable, relation: &Relation) -> Result<Comparison, RowError> {
    let loses = |new: RowRef<'_>, old: RowRef<'_>| {
        let Some(layout) = &relation.mutable else { return false };
        let Some(position) = layout.version else { return false };
        let column = layout.fields[position].name.as_str();
        let version = |row: RowRef<'_>| row.get(column).filter(|value| !value.is_null()).cloned();
        let takes_default = new.get(column).is_none() && layout.default_to_now.contains(&position);
        !takes_default
            && if layout.keeps_first_of_version { version(new) <= version(old) } else { version(new) < version(old) }
    };
    let mut winners: IndexMap<Key, &Row> = IndexMap::new();
    for row in rows {
        let key = table.key().iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect();
        let winner = winners.entry(key).or_insert(row);
        if !loses(row.view(), winner.view()) {
            *winner = row;
        }
    }
    let mut comparison = Comparison::default();
    comparison.counts.outdated = rows.len() - winners.len();
    let winners: Vec<_> = winners.into_iter().collect();
    let lookup = table.lookup(table.key());
    let mut outcome = Ok(());
    for some in winners.chunks(PROBED_ROWS) {
        let keys: Vec<Value> = some.iter().flat_map(|(key, _)| key.iter().cloned()).collect();
        let mut new_rows = some.iter().map(|(_, row)| row.view());
        lookup.probe(&keys, &mut |matches| match (new_rows.next(), matches) {
            (Some(new), Matches::Found(&[stored, ..])) => {
                comparison.matched += 1;
                if new.iter().all(|(name, value)| stored.get(name).map_or(value.is_null(), |old| old == value)) {
                    comparison.counts.unchanged += 1;
                } else if loses(new, stored) {
                    comparison.counts.outdated += 1;
                } else {
                    comparison.counts.changed += 1;
                }
            }
            (_, Matches::Failed(error)) => outcome = Err(error.clone()),
            _ => comparison.counts.added += 1,
        });
    }
    outcome.map(|()| comparison)
}

/// A file's rows, held against the table's.
#[derive(Default)]
struct Comparison {
    counts: ImportEffects,
    /// How many of the table's rows have their key in the file.
    matched: usize,
}
