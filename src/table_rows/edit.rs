//! Adds, changes and deletes one row, by its key.
//!
//! Invariant: keys are compared as the table stores them, so `007` in a `bigint` key is the row 7. Adding never replaces
//! a row, and changing never adds one. A change is on disk when it returns.

use brooklet_core::data::{Row, RowError, RowRef, Text, Value};
use brooklet_engine::{Engine, EngineError, Result, blocking};
use brooklet_plan::RowFitter;
use brooklet_table::Change;

/// Returns false, and changes nothing, if a row has the key already.
pub async fn add_row(engine: &Engine, name: &str, given: &Row) -> Result<bool> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let row = fit(engine, name, given)?;
    if let Some(shared) = engine.tables().shared().get(&declared.declaration.relation.name) {
        shared.wait_for_rows().await?;
        let mut is_taken = false;
        table.select(&members(&row, table.key()), |_| is_taken = true)?;
        if !is_taken {
            shared.insert(vec![row], false).await?;
        }
        return Ok(!is_taken);
    }
    let is_added = blocking(move || table.insert_new(&row)).await?;
    if let Some((topic, _)) = &declared.table {
        engine.finish_write(topic).await?;
    }
    Ok(is_added)
}

/// Sets the columns that `given` has besides the key. Returns how many rows changed.
pub async fn update_row(engine: &Engine, name: &str, given: &Row) -> Result<usize> {
    let fitted = fit(engine, name, given)?;
    let table = engine.catalog().followed(name)?.keyed_table()?.clone();
    let is_assigned = |column: &str| given.get(column).is_some() && table.key().iter().all(|key| key != column);
    let assigned = fitted.view().iter().filter(|&(column, _)| is_assigned(column));
    let assignments = Row::from_pairs(assigned.map(|(column, value)| (column, value.clone())));
    modify(engine, name, given, move |stored| Change::Replace(with_assignments(stored, &assignments))).await
}

/// Returns how many rows were deleted.
pub async fn delete_row(engine: &Engine, name: &str, given: &Row) -> Result<usize> {
    modify(engine, name, given, |_| Change::Delete).await
}

async fn modify(
    engine: &Engine,
    name: &str,
    given: &Row,
    decide: impl Fn(RowRef<'_>) -> Change + Send + 'static,
) -> Result<usize> {
    let declared = engine.catalog().followed(name)?;
    let table = declared.keyed_table()?.clone();
    let key = members(&fit(engine, name, given)?, table.key());
    if let Some(shared) = engine.tables().shared().get(&declared.declaration.relation.name) {
        return shared.modify(&key, move |stored| Ok(decide(stored))).await;
    }
    // A keyed table keeps a rule's rows as they came, whatever types it declares.
    let unconverted = table.as_stream().is_none().then(|| members(given, table.key()));
    let change = move || {
        let mut is_stored = false;
        if let Some(unconverted) = &unconverted {
            table.select(unconverted, |_| is_stored = true)?;
        }
        let key = unconverted.filter(|_| is_stored).unwrap_or(key);
        table.modify(&key, |stored| Ok(decide(stored)))
    };
    let changed = blocking(change).await?;
    if let Some((topic, _)) = &declared.table {
        engine.finish_write(topic).await?;
    }
    Ok(changed)
}

/// `given` in the table's types, with the defaults of the columns that it lacks.
fn fit(engine: &Engine, name: &str, given: &Row) -> Result<Row> {
    let relation = engine.catalog().followed(name)?.declaration.relation;
    let mut fitter = RowFitter::new(relation, &engine.planner().plan_options()).map_err(RowError::new)?;
    let (fitted, _) = fitter.fit(given)?;
    match given.view().iter().find(|(column, _)| fitted.get(column).is_none()) {
        Some((column, _)) => {
            Err(EngineError::statement(format!("`{name}` has no column `{column}`; add it with ALTER TABLE")))
        }
        None => Ok(fitted),
    }
}

fn members(row: &Row, names: &[Text]) -> Vec<(Text, Value)> {
    names.iter().map(|name| (name.clone(), row.get(name).cloned().unwrap_or_default())).collect()
}

/// The columns stay in the stored row's order, and new ones go last.
fn with_assignments(stored: RowRef<'_>, assignments: &Row) -> Row {
    let known = stored.iter().map(|(name, old)| (name, assignments.get(name).unwrap_or(old).clone()));
    let added = assignments.view().iter().filter(|(name, _)| stored.get(name).is_none());
    Row::from_pairs(known.chain(added.map(|(name, value)| (name, value.clone()))))
}
