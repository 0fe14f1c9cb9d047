//! The columns that a query selects, and the rows that they make.

use std::sync::Arc;

use brooklet_core::data::{Row, RowError, Schema, Shape, Text, did_you_mean};
use brooklet_table::dictionary::Outage;

use super::driver::{Cells, Column, Driver, joined};
use super::kind::Kind;

pub(super) struct Projection {
    pub select: String,
    pub kinds: Vec<Kind>,
    pub shape: Arc<Shape>,
}

/// By its exact name, or else in any case.
pub(super) fn position(columns: &[Column], name: &str) -> Result<usize, Outage> {
    let in_any_case = || columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    columns.iter().position(|column| column.name == name).or_else(in_any_case).ok_or_else(|| {
        Outage(format!("it has no column `{name}`{}", did_you_mean(name, columns.iter().map(|it| it.name.as_str()))))
    })
}

pub(super) fn find<'a>(columns: &'a [Column], name: &str) -> Result<&'a Column, Outage> {
    position(columns, name).map(|at| &columns[at])
}

impl Projection {
    /// With `needs_all`, a declared column that has no default must exist.
    pub fn new(driver: &dyn Driver, columns: &[Column], schema: &Schema, needs_all: bool) -> Result<Self, Outage> {
        let mut selected: Vec<(&Text, &Column, Kind)> = Vec::new();
        if schema.is_schemaless() {
            selected.extend(columns.iter().map(|column| (&column.name, column, column.kind)));
        }
        for field in &schema.fields {
            match find(columns, &field.name) {
                Ok(column) => selected.push((&field.name, column, column.kind.read_as(&field.data_type))),
                Err(missing) if needs_all && field.default.is_none() => return Err(missing),
                Err(_) => {}
            }
        }
        let shape = Shape::of(selected.iter().map(|&(name, ..)| name.clone()));
        if shape.is_empty() || shape.has_duplicates() {
            return Err(Outage::new("it must have the declared columns, and no two with one name"));
        }
        let select = joined(selected.iter().map(|(_, column, _)| driver.select(column)), ", ");
        Ok(Self { select, kinds: selected.iter().map(|&(.., kind)| kind).collect(), shape })
    }
}

pub(super) fn row_of(shape: &Arc<Shape>, cells: Cells<'_>) -> Result<Row, RowError> {
    let mut values = Vec::with_capacity(shape.len());
    for (cell, column) in cells.zip(shape.columns()) {
        values.push(cell.map_err(|error| RowError::new(format_args!("column `{}`: {error}", column.name)))?);
    }
    Ok(Row::new(shape.clone(), values))
}
