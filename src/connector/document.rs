//! A dictionary's rows as one document: a file, a reply, or a list in a setting.
//!
//! Invariant: a document with a fault in it gives an error and not its other rows, because the row
//! that was left out would look like an unknown key.

use std::fs::File;
use std::io::{Cursor, Read as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value as Json;

use super::file::{CsvOptions, FileRoots, Spelling, WholeCsv, to_utf8};
use super::remote::{Built, Wanted};
use crate::codec::Decoding;
use crate::data::{Batch, Entry, Envelope, Field, Row};
use crate::settings::{Limits, Props, SettingError};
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

pub(super) struct Document {
    syntax: Syntax,
    spelling: Spelling,
    json: Decoding,
    limits: Limits,
}

impl Document {
    /// `props` may say how JSON is decoded, as for a stream.
    pub fn new(syntax: Syntax, props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let most_bytes = wanted.limits.document_bytes;
        let json = Decoding::new("json", None, wanted.schema, props, wanted.limits)?;
        let json = json.with_payload_limit(most_bytes, "limits.document_bytes");
        Ok(Self { syntax, spelling: Spelling::default(), json, limits: *wanted.limits })
    }

    /// In the `FORMAT` that a dictionary's source names.
    pub fn of_dictionary(props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let syntax = props.take_choice("FORMAT", &SYNTAXES)?.unwrap_or(Syntax::Json);
        let spelling = matches!(syntax, Syntax::Separated { .. }).then(|| Spelling::take(props)).transpose()?;
        Ok(Self { spelling: spelling.unwrap_or_default(), ..Self::new(syntax, &mut Props::default(), wanted)? })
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
        let bytes = Bytes::copy_from_slice(bytes);
        if let Syntax::Separated { by, has_header } = self.syntax {
            let (is_tabs, schema) = (by == b'\t', self.json.schema().clone());
            let (delimiter, spelling) = (is_tabs.then(|| "\t".into()), self.spelling);
            let options = CsvOptions {
                delimiter,
                quotes_are_text: is_tabs,
                has_header,
                schema,
                spelling,
                limits: self.limits,
                ..Default::default()
            };
            return read_separated(&bytes, &options, take);
        }
        let mut text = Vec::new();
        to_utf8(Box::new(Cursor::new(bytes)), None)
            .and_then(|mut it| it.read_to_end(&mut text))
            .map_err(Outage::new)?;
        match self.syntax {
            Syntax::JsonLines => {
                self.read_json(text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()), take)
            }
            _ => self.read_json([&text[..]].into_iter(), take),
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

fn read_separated(bytes: &Bytes, options: &CsvOptions, take: TakeRow<'_>) -> Result<(), Outage> {
    let mut csv = WholeCsv::open(bytes, options).map_err(Outage::new)?;
    let is_missing = |field: &&Field| field.default.is_none() && csv.shape().find(&field.name).is_none();
    if let Some(Field { name, .. }) = options.schema.fields.iter().find(is_missing) {
        return Err(Outage(format!("its header has no column `{name}`; add it, or give the column a DEFAULT")));
    }
    while let Some((_, row)) = csv.next_row().map_err(Outage::new)? {
        take(row)?;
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
    let document = Document::of_dictionary(props, wanted)?;
    Ok(Arc::new(FileSource { path, roots: wanted.roots.clone(), document }))
}

impl RemoteSource for FileSource {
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
