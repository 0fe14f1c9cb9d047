//! Reads the lines of a delimited message as rows.

use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, RowError, Schema, Shape, Text};
use brooklet_core::settings::Limits;

use super::column::{Column, Locale};
use super::dates::Dates;
use super::split::{Cell, Syntax, filled_width};
use crate::decoding::payload_fault;
use crate::format::MAX_FIELDS;

#[derive(Debug)]
pub struct MessageReader {
    syntax: Syntax,
    locale: Locale,
    /// The declared columns, if any.
    columns: Vec<Column>,
    cells: Vec<Cell>,
    /// The shapes of the latest few lengths of line.
    shapes: [Option<Arc<Shape>>; 8],
}

impl MessageReader {
    pub fn new(delimiter: Text, schema: &Schema, limits: &Limits) -> Self {
        let columns = schema.fields.iter().map(|it| Column::new(it.name.clone(), Some(it.data_type.clone()), false));
        // A message has no other rows that could tell how its dates are written; its stream does.
        let locale = Locale { dates: Some(Dates::Verbatim), is_file: false, ..Locale::new(&delimiter, true, limits) };
        let syntax = Syntax::exact(delimiter);
        Self { syntax, locale, columns: columns.collect(), cells: Vec::new(), shapes: Default::default() }
    }

    /// Adds a row for each line that is not empty. A line that does not fit the columns fails alone.
    pub fn rows_of(&mut self, text: &str, envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let mut rest = text.trim_start_matches(['\r', '\n']);
        while !rest.is_empty() {
            let after = self.syntax.split_record(rest, &mut self.cells);
            let after = after.map_err(|reason| payload_fault(reason, rest.as_bytes()))?;
            let line = &rest[..rest.len() - after.len()];
            rest = after.trim_start_matches(['\r', '\n']);
            match self.stage_cells(out) {
                Ok(()) => {
                    let shape = self.shape(out.staged().len());
                    out.begin_result();
                    out.commit(shape, envelope);
                }
                Err(reason) => {
                    out.unstage();
                    let fault = payload_fault(reason, line.as_bytes());
                    // The caller adds the message to a fault that is returned, as the usual single line's is.
                    if rest.is_empty() {
                        return Err(fault);
                    }
                    out.push_fault(fault);
                }
            }
        }
        Ok(())
    }

    fn stage_cells(&mut self, out: &mut Batch) -> Result<(), RowError> {
        if self.cells.len() > MAX_FIELDS {
            return Err(RowError::new(format!("a line has more than {MAX_FIELDS} cells")));
        }
        if self.columns.is_empty() {
            self.cells.drain(..).for_each(|cell| out.stage(cell.text.into()));
            return Ok(());
        }
        let found = filled_width(&self.cells);
        let declared = self.columns.len();
        if found > declared {
            let delimiter = &self.syntax.delimiter;
            return Err(RowError::new(format!(
                "it has {found} cells for {declared} columns; declare them all, or quote any cell that holds {delimiter:?}"
            )));
        }
        for (cell, column) in self.cells.iter().zip(&self.columns) {
            out.stage(column.read(&cell.text, &self.locale).map_err(RowError::new)?);
        }
        Ok(())
    }

    fn shape(&mut self, cells: usize) -> &Arc<Shape> {
        let known = &mut self.shapes[cells % 8];
        known.take_if(|shape| shape.len() != cells);
        let name = |at: usize| self.columns.get(at).map_or_else(|| format!("col{at}").into(), |it| it.name.clone());
        known.get_or_insert_with(|| Shape::of((0..cells).map(name)))
    }
}
