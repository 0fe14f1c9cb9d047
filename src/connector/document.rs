//! A dictionary's rows as one document: a file, a reply, or a list in a setting.
//!
//! Invariant: a document with a fault in it gives an error and not its other rows, because the row
//! that was left out would look like an unknown key.

use std::fs::{File, Metadata};
use std::hash::{BuildHasher as _, Hash};
use std::io::Read as _;
use std::path::PathBuf;
use std::sync::Arc;

use brooklet_codec::Decoding;
use brooklet_codec::text::decode_unicode;
use brooklet_core::data::{Batch, DataType, Entry, Envelope, Field, Refined, Row, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, TakeRow};
use bytes::Bytes;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::file::{CsvOptions, FileRoots, Spelling, Stamp, TableFormat, TableReader};
use super::remote::{Built, Wanted};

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
    name: String,
    syntax: Syntax,
    /// Whether it holds all the rows, and not just those of some keys.
    is_whole: bool,
    /// Set for a dictionary, whose document is read as an imported file is. Any other is one payload of `json`.
    table: Option<CsvOptions>,
    json: Decoding,
    limits: Limits,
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

    fn check_size(&self, bytes: usize) -> Result<(), Outage> {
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
            None => self.read_payload(&decode_unicode(bytes).map_err(Outage)?, take),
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

struct FileSource {
    /// Not resolved, because a link in it may be pointed elsewhere later.
    path: PathBuf,
    roots: FileRoots,
    document: Document,
}

pub(super) fn file(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let path = PathBuf::from(props.require::<String>("PATH")?);
    let name = wanted.roots.resolve(&path).map_err(SettingError::new)?.display().to_string();
    let document = Document { name, is_whole: true, ..Document::of_dictionary(props, wanted)? };
    Ok(Arc::new(FileSource { path, roots: wanted.roots.clone(), document }))
}

/// Changes with each write, even where the time of the contents is set back, as by `cp -p`.
#[cfg(unix)]
fn inode_version(metadata: &Metadata) -> impl Hash {
    use std::os::unix::fs::MetadataExt;
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn inode_version(metadata: &Metadata) -> impl Hash {
    metadata.created().ok()
}

impl RemoteSource for FileSource {
    fn has_versions(&self) -> bool {
        true
    }

    fn version(&self) -> Option<u64> {
        let path = self.roots.resolve(&self.path).ok()?;
        let metadata = std::fs::metadata(&path).ok()?;
        Some(FixedState::default().hash_one((path, Stamp::of(&metadata), inode_version(&metadata))))
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            // Again, in case the path has become a link that leads outside.
            let (path, most) =
                (self.roots.resolve(&self.path).map_err(Outage::new)?, self.document.limits.document_bytes as u64);
            let read = move || {
                let mut bytes = Vec::new();
                File::open(path)?.take(most.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
            };
            let bytes = tokio::task::spawn_blocking(read).await.map_err(Outage::new)?.map_err(Outage::new);
            let bytes = bytes.and_then(|bytes| self.document.check_size(bytes.len()).map(|()| bytes));
            let outcome = bytes.and_then(|bytes| self.document.read(&bytes, take));
            outcome.map_err(|outage| Outage(format!("{}: {outage}", self.document.name)))
        })
    }
}

struct ListedSource(Vec<Row>);

/// The rows of a simulator's `data`.
pub(super) fn listed(props: &mut Props) -> Built {
    let data: Json = props.require("data")?;
    let row = |item: &Json| item.as_object().map(Row::from_json);
    let rows = data.as_array().map_or_else(|| row(&data).map(|only| vec![only]), |all| all.iter().map(row).collect());
    for name in ["interval", "loop"] {
        props.disregard(name, "a lookup table holds all of `data` at once");
    }
    Ok(Arc::new(ListedSource(rows.ok_or_else(|| SettingError::about("data", "`data` must be a list of objects"))?)))
}

impl RemoteSource for ListedSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.0.iter().cloned().try_for_each(take) })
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
