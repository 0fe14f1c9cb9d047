//! A dictionary's rows as one document: a file, a reply, or a list in a setting.
//!
//! Invariant: a document with a fault in it gives an error and not its other rows, because the row
//! that was left out would look like an unknown key.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

use super::file::{FileRoots, to_utf8, utf8_or_western};
use super::remote::{Built, Wanted};
use crate::codec::{Decoding, cell_value};
use crate::data::{Batch, Entry, Envelope, Row, Schema, Shape, Text, Value};
use crate::settings::{Props, SettingError};
use crate::table::dictionary::{Outage, Reading, RemoteSource, TakeRow};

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

impl Syntax {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        Ok(props.take_choice("FORMAT", &SYNTAXES)?.unwrap_or(Self::Json))
    }
}

pub(super) struct Document {
    syntax: Syntax,
    json: Decoding,
    most_bytes: usize,
}

impl Document {
    /// `props` may say how JSON is decoded, as for a stream.
    pub fn new(syntax: Syntax, props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let most_bytes = wanted.limits.document_bytes;
        let json = Decoding::new("json", None, wanted.schema, props, wanted.limits)?;
        Ok(Self { syntax, json: json.with_payload_limit(most_bytes, "limits.document_bytes"), most_bytes })
    }

    fn check_size(&self, bytes: usize) -> Result<(), Outage> {
        match bytes <= self.most_bytes {
            true => Ok(()),
            false => Err(Outage(format!("it is over {} bytes; raise limits.document_bytes", self.most_bytes))),
        }
    }

    pub fn read(&self, bytes: &[u8], take: TakeRow<'_>) -> Result<(), Outage> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        match self.syntax {
            Syntax::Json => self.read_json([bytes].into_iter(), take),
            Syntax::JsonLines => {
                self.read_json(bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()), take)
            }
            Syntax::Separated { by, has_header } => read_separated(bytes, by, has_header, self.json.schema(), take),
        }
    }

    fn read_json<'a>(&self, payloads: impl Iterator<Item = &'a [u8]>, take: TakeRow<'_>) -> Result<(), Outage> {
        let (mut decoder, mut batch) = (self.json.decoder(), Batch::default());
        for payload in payloads {
            batch.clear();
            decoder.decode(payload, Envelope::default(), &mut batch);
            for entry in batch.entries() {
                match entry {
                    Entry::Row { event, .. } => take(event.row.to_row())?,
                    Entry::Fault(error) => return Err(Outage::new(error)),
                    Entry::Watermark(_) | Entry::EmptyResult => {}
                }
            }
        }
        Ok(())
    }
}

/// In a CSV file's header, the separator that is there most often: spreadsheets save with others than the comma.
fn separator_of(text: &[u8]) -> u8 {
    let header = text.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let unquoted = || header.split(|&byte| byte == b'"').step_by(2).flatten();
    b"|\t;,".iter().copied().max_by_key(|it| unquoted().filter(|&byte| byte == it).count()).unwrap_or(b',')
}

fn read_separated(bytes: &[u8], by: u8, has_header: bool, schema: &Schema, take: TakeRow<'_>) -> Result<(), Outage> {
    let text = utf8_or_western(bytes).ok_or_else(|| Outage::new("it is not UTF-8 text; save it as UTF-8"))?;
    let is_csv = by == b',';
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(if is_csv && has_header { separator_of(text.as_bytes()) } else { by })
        .quoting(is_csv)
        .trim(csv::Trim::Headers)
        .has_headers(has_header)
        .flexible(true)
        .from_reader(text.as_bytes());
    let declared = |name: &str| {
        let alike = || schema.names().find(|known| known.eq_ignore_ascii_case(name));
        Text::from(if schema.field(name).is_some() { name } else { alike().unwrap_or(name) })
    };
    let shape = match has_header {
        true => Shape::of(reader.headers().map_err(Outage::new)?.iter().map(declared)),
        false => Shape::of(schema.names()),
    };
    if let Some(field) = schema.fields.iter().find(|it| it.default.is_none() && shape.find(&it.name).is_none()) {
        return Err(Outage(format!("its header has no column `{}`; the header must be its first line", field.name)));
    }
    if shape.has_duplicates() {
        return Err(Outage::new("its header names a column twice"));
    }
    let types: Vec<_> = shape.columns().iter().map(|it| schema.field(&it.name).map(|field| &field.data_type)).collect();
    let mut record = csv::StringRecord::new();
    while reader.read_record(&mut record).map_err(Outage::new)? {
        if record.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        if record.len() != types.len() {
            let line = record.position().map_or(0, csv::Position::line);
            return Err(Outage(format!("line {line} has {} fields for {} columns", record.len(), types.len())));
        }
        let cell =
            |(text, data_type): (&str, &_)| if text == "\\N" { Value::Null } else { cell_value(text, *data_type) };
        take(Row::new(shape.clone(), record.iter().zip(&types).map(cell).collect::<Vec<_>>()))?;
    }
    Ok(())
}

struct FileSource {
    path: PathBuf,
    roots: FileRoots,
    document: Document,
}

pub(super) fn file(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let path = wanted.roots.resolve(Path::new(&props.require::<String>("PATH")?)).map_err(SettingError)?;
    let document = Document::new(Syntax::take(props)?, &mut Props::default(), wanted)?;
    Ok(Arc::new(FileSource { path, roots: wanted.roots.clone(), document }))
}

impl RemoteSource for FileSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            // Again, in case the path has become a link that leads outside.
            let (path, most) = (self.roots.resolve(&self.path).map_err(Outage::new)?, self.document.most_bytes as u64);
            let read = move || {
                let mut bytes = Vec::new();
                let text = to_utf8(Box::new(File::open(path)?), None)?;
                text.take(most.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
            };
            let bytes = tokio::task::spawn_blocking(read).await.map_err(Outage::new)?.map_err(Outage::new);
            let bytes = bytes.and_then(|bytes| self.document.check_size(bytes.len()).map(|()| bytes));
            let outcome = bytes.and_then(|bytes| self.document.read(&bytes, take));
            outcome.map_err(|outage| Outage(format!("{}: {outage}", self.path.display())))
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
    Ok(Arc::new(ListedSource(rows.ok_or_else(|| SettingError("`data` must be a list of objects".to_owned()))?)))
}

impl RemoteSource for ListedSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.0.iter().cloned().try_for_each(take) })
    }
}
