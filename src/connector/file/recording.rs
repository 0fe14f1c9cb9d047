//! A file that is named on the command line, read by the file source's readers.

use std::path::Path;

use super::reader::FileReader;
use super::source::take_layout;
use crate::codec::Decoding;
use crate::data::{BATCH_ROWS, Row, Schema};
use crate::settings::{Limits, Props};

/// Fails at the first bad record, since a row that is left out of a table looks like an unknown key.
pub fn read_table(path: &Path, schema: &Schema, limits: &Limits) -> Result<Vec<Row>, String> {
    let failed = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
    let mut props = Props::default();
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv") || it.eq_ignore_ascii_case("tsv")) {
        props.set("fileType", "csv".into());
        props.set("hasHeader", true.into());
    }
    let decoding = Decoding::new("json", None, schema, &mut props, limits).map_err(|error| failed(&error))?;
    let layout = take_layout(&mut props, decoding, limits).map_err(|error| failed(&error))?;
    let mut reader = FileReader::open(path, &layout).map_err(|error| failed(&error))?;
    let (mut decoder, mut rows) = (layout.decoder(), Vec::new());
    loop {
        let (cut, has_more) = reader.cut(BATCH_ROWS, 0);
        let batch = cut.decode(&mut decoder, 0);
        batch.faults().first().map_or(Ok(()), |fault| Err(fault.to_string()))?;
        rows.extend(batch.events().map(|event| event.row.to_row()));
        if !has_more.map_err(|error| failed(&error))? {
            return Ok(rows);
        }
    }
}
