//! From a row to what it asks of a table.
//!
//! Invariant: a row's names are only ever matched against the table's, so they never become SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::data::{Key, Row, RowError, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::Outage;

use crate::database::driver::{Cells, Column, Driver, Reader, Session};
use crate::database::failure::Failure;
use crate::database::kind::{Kind, ReadContext};
use crate::database::name::{TableName, unquoted};
use crate::database::projection::position;
use brooklet_connector::rows::{Action, let_through};

/// The properties that say what is done with a row.
pub struct RowActionOptions {
    kind_field: Option<String>,
    usual: Action,
    key: Vec<String>,
    /// Those of the above that `fields` or `excludeFields` leave out.
    unstored: Vec<String>,
}

pub struct Table {
    pub sql: String,
    pub columns: Vec<Column>,
    /// Whether the database's own upsert finds rows by the key, and by nothing else.
    pub has_upsert: bool,
}

/// Values as they are sent, each with its column's place in the table.
pub type Assignments = Vec<(usize, Value)>;

pub struct Change {
    pub table: Arc<Table>,
    pub action: Action,
    /// In the table's order.
    pub values: Assignments,
    /// Empty for an insert.
    pub key: Assignments,
    pub bytes: usize,
}

/// Why a row asks nothing of its table.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Misfit {
    #[error(transparent)]
    Row(#[from] RowError),
    /// The table, or a column of it, is missing or barred. The row waits for that to be mended.
    #[error(transparent)]
    Table(#[from] Outage),
}

impl RowActionOptions {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let kind_field: Option<String> = props.take("rowkindField")?;
        let usual = props.take_choice("rowkind", &Action::NAMES)?.unwrap_or(Action::Insert);
        let names = props.take::<String>("keyField")?;
        let mut key: Vec<_> = names.iter().flat_map(|it| it.split(',')).map(|it| unquoted(it).to_owned()).collect();
        let needs_key = kind_field.is_some() || usual != Action::Insert;
        if needs_key && key.is_empty() {
            return Err(SettingError::about(
                "rowkindField",
                "`rowkindField` and `rowkind` need `keyField`: the column that names the row",
            ));
        }
        if !needs_key && !std::mem::take(&mut key).is_empty() {
            props.warn_about(
                "keyField",
                "`keyField` has no effect on inserts; set `rowkind` to upsert, or set `rowkindField`",
            );
        }
        let unstored = let_through(props, kind_field.iter().chain(&key))?;
        Ok(Self { kind_field, usual, key, unstored })
    }

    pub fn change(&self, row: &Row, table: Arc<Table>, driver: &dyn Driver) -> Result<Change, Misfit> {
        let named = self.kind_field.as_ref().map(|field| Action::of(row.get(field), field)).transpose()?;
        let action = named.flatten().unwrap_or(self.usual);
        let assign = |name: &str, value: &Value| -> Result<_, Misfit> {
            let at = position(&table.columns, unquoted(name))?;
            let stored = driver.stored(&table.columns[at], value);
            Ok((at, stored.map_err(|reason| RowError::new(format_args!("column `{name}`: {reason}")))?))
        };
        let mut key = Assignments::new();
        for name in self.key.iter().filter(|_| action != Action::Insert) {
            let in_any_case = || row.view().iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, it)| it);
            let value = row.get(name).or_else(in_any_case).filter(|value| !value.is_null());
            let value = value.ok_or_else(|| RowError::new(format_args!("the row has no `{name}`, the `keyField`")))?;
            let (at, sent) = assign(name, value)?;
            // A key that was rounded would name another row.
            if driver.argument(&table.columns[at], value).is_none() {
                return Err(RowError::new(format_args!("the key `{name}` cannot be {}", value.describe())).into());
            }
            key.push((at, sent));
        }
        let mut values = key.clone();
        for (name, value) in row.view().iter().filter(|_| action != Action::Delete) {
            let is_only_kind = self.kind_field.as_deref() == Some(name) && position(&table.columns, name).is_err();
            if !is_only_kind && !self.unstored.iter().any(|it| it == name) {
                values.push(assign(name, value)?);
            }
        }
        values.sort_unstable_by_key(|(at, _)| *at);
        values.dedup();
        if let Some([(at, _), _]) = values.array_windows().find(|[first, second]| first.0 == second.0) {
            return Err(RowError::new(format_args!("it has two values for `{}`", table.columns[*at].name)).into());
        }
        if values.is_empty() {
            return Err(RowError::new("it has no columns").into());
        }
        let bytes = values.iter().map(|(_, value)| size_of::<Value>() + value.heap_bytes()).sum();
        Ok(Change { table, action, values, key, bytes })
    }
}

impl Table {
    pub fn has_instants(&self) -> bool {
        self.columns.iter().any(|column| column.kind == Kind::Instant)
    }

    pub async fn describe(
        name: TableName,
        steering: &RowActionOptions,
        driver: &dyn Driver,
        session: &mut dyn Session,
    ) -> Result<Self, Failure> {
        let columns = session.describe(&name.sql, 0).await?.columns;
        let mut indexes = BTreeMap::<Value, Vec<Value>>::new();
        if let Some(query) = driver.unique_indexes(&name).filter(|_| !steering.key.is_empty()) {
            let take = &mut |cells: Cells<'_>| {
                if let [index, column] = cells.flatten().collect::<Key>().as_slice() {
                    indexes.entry(index.clone()).or_default().push(column.clone());
                }
                Ok(())
            };
            let context = ReadContext { limits: &Limits::default(), zone: driver.zone() };
            session.run(query, Reader { kinds: &[Kind::Text; 2], context, take }).await?;
        }
        let is_key = |index: &Vec<Value>| {
            let has = |name| position(&columns, name).is_ok_and(|at| index.contains(&columns[at].name.clone().into()));
            index.len() == steering.key.len() && steering.key.iter().all(|name| has(name))
        };
        let has_upsert = !indexes.is_empty() && indexes.values().all(is_key);
        Ok(Self { sql: name.sql, columns, has_upsert })
    }
}
