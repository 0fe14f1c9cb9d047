//! A file that is named on the command line, read as an import reads it.

use std::io;
use std::path::Path;

use super::{CsvOptions, TableReader};
use crate::data::{Row, Schema};
use crate::settings::Limits;

/// Fails at the first bad record, since a row that is left out of a table looks like an unknown key.
pub fn read_table(path: &Path, schema: &Schema, limits: &Limits) -> Result<Vec<Row>, String> {
    let csv = CsvOptions {
        has_header: true,
        infers_types: true,
        schema: schema.clone(),
        limits: *limits,
        ..Default::default()
    };
    let read = || -> io::Result<Vec<Row>> {
        let mut reader = TableReader::open(&std::fs::read(path)?.into(), None, &csv)?;
        std::iter::from_fn(|| reader.next_row().transpose()).map(|row| row.map(|(_, row)| row)).collect()
    };
    read().map_err(|error| format!("{}: {error}", path.display()))
}
