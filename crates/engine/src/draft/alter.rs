//! `ALTER`, as a new version of the statement that declares a stream or table.

use brooklet_plan::{PlanError, Relation};
use brooklet_sql::{self as sql, Alter, ColumnChange};

use super::{Draft, OnConflict};
use crate::catalog::{Declaration, Dropping, Origin};
use crate::error::Result;
use crate::planner::located;
use crate::refusal::RelationRefusal;

impl Draft {
    /// `text` is what `alter` was parsed from.
    pub fn alter_relation(&mut self, alter: &Alter, text: &str) -> Result<()> {
        let name = &alter.name.text;
        let mut declaration = self.base.declared(name, Some(alter.object))?.declaration;
        // An edit of a rule file may not delete a mutable stream's values, so this is the way to do that.
        let only_drops = alter.changes.iter().all(|change| change.declaration.is_none());
        if !(only_drops && declaration.relation.mutable.is_some()) {
            declaration.origin.admit(&Origin::Api, name).map_err(RelationRefusal::OwnedByFile)?;
        }
        let stored = declaration.relation.clone();
        for change in &alter.changes {
            if has_effect(change, &declaration.relation, &stored).map_err(located(text))? {
                declaration = self.altered(&declaration, change, text)?;
            }
        }
        self.put_declaration(declaration, OnConflict::Replace, Dropping::Allowed)?;
        self.check_views_reading(name)?;
        self.check_users(name)?;
        self.check_dependents(name)
    }

    fn altered(&self, old: &Declaration, change: &ColumnChange, text: &str) -> Result<Declaration> {
        let edit = |statement: &str| match &change.declaration {
            Some(span) => sql::with_column(statement, &text[span.clone()]),
            None => sql::without_column(statement, &change.column.text),
        };
        let refusal = |error: &dyn std::fmt::Display| {
            let name = &old.relation.name;
            let message = match change.declaration {
                Some(_) => format!("`{name}` would be declared wrongly: {error}"),
                None => format!("an index or a setting of `{name}` uses this column, so it cannot be dropped"),
            };
            located(text)(PlanError::at(&change.column.span, message))
        };
        let statement = edit(&old.sql).map_err(|error| refusal(&error.text()))?;
        // The text with its variables is what is shown, so it must change along.
        let written = old.written.as_ref().map(|written| edit(&written.text).map(|text| written.with_text(text)));
        let written = written.transpose().map_err(|error| refusal(&error.text()))?;
        let limits = &self.planner.settings().limits;
        let parsed = Declaration::parse(&statement, &old.relation.name, old.origin.clone(), limits);
        Ok(parsed.map_err(|error| refusal(&PlanError::from(error).text()))?.written_as(written))
    }
}

/// False where `IF EXISTS` or `IF NOT EXISTS` says to leave `relation` alone. `stored` is how it was before the statement.
fn has_effect(change: &ColumnChange, relation: &Relation, stored: &Relation) -> Result<bool, PlanError> {
    let Relation { name, schema, options, .. } = relation;
    let column = &change.column.text;
    let refusal = |message: String| PlanError::at(&change.column.span, message);
    let is_added = change.declaration.is_some();
    let problem = match (is_added, schema.field(column).is_some()) {
        _ if schema.is_schemaless() => format!("`{name}` declares no columns, so its rows may have any already"),
        (true, true) | (false, false) if change.is_optional => return Ok(false),
        (true, true) => format!("`{name}` has a column `{column}` already"),
        (false, false) => {
            return Err(refusal(format!("`{name}` has no column `{column}`")).suggesting(column, schema.names()));
        }
        (true, false) if stored.schema.field(column).is_some() => {
            format!("drop `{column}` in one ALTER, and add it in the next")
        }
        (false, true) if options.key.contains(column) => {
            format!("`{column}` is in the key of `{name}`, so it cannot be dropped")
        }
        (false, true) if schema.fields.len() == 1 => {
            format!("`{column}` is the only column of `{name}`; drop that instead")
        }
        _ => return Ok(true),
    };
    Err(refusal(problem))
}
