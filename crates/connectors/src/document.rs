//! A dictionary's rows as one document: a file or a reply.
//!
//! Invariant: a document with a fault in it gives an error and not its other rows, because the row
//! that was left out would look like an unknown key.

use brooklet_codec::text::decode_unicode;
use brooklet_codec::{Decoding, SettingStyle};
use brooklet_core::data::{Batch, DataType, Entry, Envelope, Field, Refined, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::{Outage, TakeRow};
use bytes::Bytes;
use parking_lot::Mutex;

use brooklet_connector::file::{CsvOptions, Spelling, TableFormat, TableReader};
use brooklet_connector::lookup::Wanted;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    /// An array of objects, or one object.
    Json,
    JsonLines,
    Separated {
        by: u8,
        has_header: bool,
    },
}

const SYNTAXES: [(&str, Syntax); 9] = [
    ("JSON", Syntax::Json),
    ("JSONEachRow", Syntax::JsonLines),
    ("JSONLines", Syntax::JsonLines),
    ("CSV", Syntax::Separated { by: b',', has_header: false }),
    ("CSVWithNames", Syntax::Separated { by: b',', has_header: true }),
    ("TSV", Syntax::Separated { by: b'\t', has_header: false }),
    ("TSVWithNames", Syntax::Separated { by: b'\t', has_header: true }),
    ("TabSeparated", Syntax::Separated { by: b'\t', has_header: false }),
    ("TabSeparatedWithNames", Syntax::Separated { by: b'\t', has_header: true }),
];

pub(super) struct Document {
    /// What a warning calls it.
    pub name: String,
    syntax: Syntax,
    /// Whether it holds all the rows, and not just those of some keys.
    pub is_whole: bool,
    /// Set for a dictionary, whose document is read as an imported file is. Any other is one payload of `json`.
    table: Option<CsvOptions>,
    json: Decoding,
    pub limits: Limits,
    /// Those that have been logged, since a document may be read for every lookup.
    warnings: Mutex<Vec<String>>,
}

impl Document {
    /// `props` may say how JSON is decoded, as for a stream.
    pub fn new(syntax: Syntax, props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let max_bytes = wanted.limits.document_bytes;
        let json = Decoding::new("json", None, wanted.schema, props, wanted.limits)?;
        let json = json.with_payload_limit(max_bytes, "limits.document_bytes");
        let name = "the document of a dictionary".to_owned();
        Ok(Self {
            name,
            is_whole: false,
            syntax,
            table: None,
            json,
            limits: *wanted.limits,
            warnings: Mutex::default(),
        })
    }

    /// In the `FORMAT` that a dictionary's source names.
    pub fn of_dictionary(props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let syntax = props.take_choice("FORMAT", &SYNTAXES)?.unwrap_or(Syntax::Json);
        let is_tabs = matches!(syntax, Syntax::Separated { by: b'\t', .. });
        let table = CsvOptions {
            setting_style: Some(SettingStyle::Property),
            delimiter: is_tabs.then(|| "\t".into()),
            quotes_are_text: is_tabs,
            has_header: matches!(syntax, Syntax::Separated { has_header: true, .. }),
            schema: wanted.schema.clone(),
            spelling: Spelling::take(props)?,
            limits: *wanted.limits,
            ..CsvOptions::default()
        };
        Ok(Self { table: Some(table), ..Self::new(syntax, &mut Props::default(), wanted)? })
    }

    pub fn check_size(&self, bytes: usize) -> Result<(), Outage> {
        match bytes <= self.limits.document_bytes {
            true => Ok(()),
            false => {
                Err(Outage(format!("it is over {} bytes; raise limits.document_bytes", self.limits.document_bytes)))
            }
        }
    }

    pub fn read(&self, bytes: &[u8], take: TakeRow<'_>) -> Result<(), Outage> {
        match &self.table {
            Some(options) => self.read_table(&Bytes::copy_from_slice(bytes), options, take),
            None => self.read_payload(&decode_unicode(bytes).map_err(Outage::new)?, take),
        }
    }

    fn read_payload(&self, text: &str, take: TakeRow<'_>) -> Result<(), Outage> {
        let mut batch = Batch::default();
        self.json.decoder().decode(text.as_bytes(), Envelope::default(), &mut batch);
        batch.entries().try_for_each(|entry| match entry {
            Entry::Row { event, .. } => take(event.row.to_row()),
            Entry::Fault(error) => Err(Outage::new(error)),
            Entry::Watermark(_) | Entry::EmptyResult => Ok(()),
        })
    }

    fn read_table(&self, bytes: &Bytes, options: &CsvOptions, take: TakeRow<'_>) -> Result<(), Outage> {
        let format = if matches!(self.syntax, Syntax::Separated { .. }) { TableFormat::Csv } else { TableFormat::Json };
        let mut reader = TableReader::open(bytes, Some(format), options).map_err(Outage::new)?;
        // With no rows, these still have their brackets or their header.
        if reader.is_blank() && (self.syntax == Syntax::Json || options.has_header) {
            return Err(Outage::new("it is empty"));
        }
        let is_missing = |field: &&Field| {
            field.default.is_none() && reader.header().is_some_and(|header| header.find(&field.name).is_none())
        };
        if let Some(Field { name, .. }) = options.schema.fields.iter().find(is_missing) {
            return Err(Outage(format!("its header has no column `{name}`; add it, or give the column a DEFAULT")));
        }
        let is_integer =
            |field: &&Field| matches!(field.data_type, DataType::BigInt | DataType::Refined(Refined::Integer { .. }));
        let mut has_rows = false;
        while let Some((line, row)) = reader.next_row().map_err(Outage::new)? {
            // The dictionary's own conversion would cut the fraction off, which an import refuses to do.
            for Field { name, .. } in options.schema.fields.iter().filter(is_integer) {
                if let Some(number) = row.get(name).and_then(Value::as_f64).filter(|number| number.fract() != 0.0) {
                    return Err(Outage(format!(
                        "line {line}: column `{name}`: {number} is not a whole number; declare it a float"
                    )));
                }
            }
            take(row)?;
            has_rows = true;
        }
        let mut logged = self.warnings.lock();
        let mut warnings = reader.warnings();
        if self.is_whole && !has_rows {
            warnings.push("it has no rows, so its dictionary knows no key".to_owned());
        }
        for warning in warnings.iter().filter(|warning| !logged.contains(warning)) {
            tracing::warn!("{}: {}", self.name, warning.escape_debug());
        }
        *logged = warnings;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use brooklet_core::data::Schema;

    use super::*;

    #[test]
    fn a_file_with_only_a_header_is_warned_of() {
        let limits = Limits::default();
        let document = Document {
            name: "d.csv".to_owned(),
            syntax: Syntax::Separated { by: b',', has_header: true },
            is_whole: true,
            table: Some(CsvOptions { has_header: true, ..CsvOptions::default() }),
            json: Decoding::new("json", None, &Schema::default(), &mut Props::default(), &limits).unwrap(),
            limits,
            warnings: Mutex::default(),
        };
        for (text, warnings) in [("id,v\n", 1), ("id,v\na,1\n", 0)] {
            assert!(document.read(text.as_bytes(), &mut |_| Ok(())).is_ok());
            assert_eq!(document.warnings.lock().len(), warnings, "{text}");
        }
    }
}
