//! Changes as parameterised statements, with one for each run of like changes.

use std::sync::Arc;

use brooklet_core::data::Value;

use super::change::Change;
use crate::database::driver::{Driver, Parameters, Session, Statement, in_time, joined};
use crate::database::failure::Failure;
use brooklet_connector::rows::Action;

const MAX_ROWS: usize = 256;
/// SQLite takes 32,766, and the others twice as many.
const MAX_PARAMETERS: usize = 32_000;

/// Rows share a statement only up to `max_bytes`.
pub async fn apply(
    mut changes: &[&Change],
    max_bytes: usize,
    driver: &dyn Driver,
    session: &mut dyn Session,
) -> Result<(), Failure> {
    while let [first, ..] = changes {
        let run;
        (run, changes) = changes.split_at(run_length(changes, max_bytes));
        let statement = match first.action {
            Action::Insert => insert(run, driver),
            Action::Update => update(first, driver),
            Action::Delete => delete(run, driver),
            // Unlike the database's own upsert, this needs no index, and no value for a column that has one already.
            Action::Upsert if run.len() == 1 && in_time(session.change(update(first, driver))).await? > 0 => continue,
            Action::Upsert => insert(run, driver),
        };
        in_time(session.change(statement)).await?;
    }
    Ok(())
}

/// A power of two, so that a few prepared statements serve all runs.
fn run_length(changes: &[&Change], max_bytes: usize) -> usize {
    let first = changes[0];
    if first.action == Action::Update || (first.action == Action::Upsert && !first.table.has_upsert) {
        return 1;
    }
    let mut bytes = 0;
    let mut keys = foldhash::HashSet::default();
    let most = MAX_ROWS.min(MAX_PARAMETERS / first.values.len());
    let alike = changes.iter().take(most).take_while(|change| {
        bytes += change.bytes;
        bytes <= max_bytes
            && change.action == first.action
            && Arc::ptr_eq(&change.table, &first.table)
            && change.values.iter().map(|(at, _)| at).eq(first.values.iter().map(|(at, _)| at))
            // PostgreSQL lets one statement touch a row only once.
            && (change.action != Action::Upsert || keys.insert(&change.key))
    });
    1 << alike.count().max(1).ilog2()
}

fn insert(run: &[&Change], driver: &dyn Driver) -> Statement {
    let Change { table, action, values, key, .. } = run[0];
    let mut parameters = Parameters::new(driver);
    let names = |of: &[(usize, Value)]| Vec::from_iter(of.iter().map(|(at, _)| driver.quote(&table.columns[*at].name)));
    let mut row = |change: &&Change| {
        let cells = change.values.iter().map(|(at, value)| parameters.add(&table.columns[*at], value.clone()));
        format!("({})", joined(cells, ", "))
    };
    let rows = joined(run.iter().map(&mut row), ", ");
    let mut sql = format!("INSERT INTO {} ({}) VALUES {rows}", table.sql, names(values).join(", "));
    if *action == Action::Upsert && table.has_upsert {
        sql += &driver.on_conflict(&names(key), &names(&changed(run[0])));
    }
    parameters.finish(sql)
}

fn update(change: &Change, driver: &dyn Driver) -> Statement {
    let mut parameters = Parameters::new(driver);
    let set = equalities(change, &changed(change), &mut parameters).join(", ");
    let test = equalities(change, &change.key, &mut parameters).join(" AND ");
    parameters.finish(format!("UPDATE {} SET {set} WHERE {test}", change.table.sql))
}

fn delete(run: &[&Change], driver: &dyn Driver) -> Statement {
    let mut parameters = Parameters::new(driver);
    let tests = joined(run.iter().map(|it| equalities(it, &it.key, &mut parameters).join(" AND ")), " OR ");
    parameters.finish(format!("DELETE FROM {} WHERE {tests}", run[0].table.sql))
}

/// The values outside the key, or else the key, since SQL must set something.
fn changed(change: &Change) -> Vec<(usize, Value)> {
    let others: Vec<_> = change.values.iter().filter(|it| !change.key.contains(it)).cloned().collect();
    if others.is_empty() { change.key.clone() } else { others }
}

fn equalities(change: &Change, of: &[(usize, Value)], parameters: &mut Parameters<'_>) -> Vec<String> {
    let equality = |(at, value): &(usize, Value)| {
        let column = &change.table.columns[*at];
        let name = parameters.driver.quote(&column.name);
        format!("{name} = {}", parameters.add(column, value.clone()))
    };
    of.iter().map(equality).collect()
}
