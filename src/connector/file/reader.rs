//! One open file, read record by record into batches. Everything here blocks.
//!
//! A record is a line, a CSV record or a JSON element. Invariant: an unchanged file gives the same
//! records every time, so their count is a place to resume from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;

use super::FileType;
use super::csv::{CsvOptions, CsvReader, Record};
use super::input::{Input, Line};
use super::json::Elements;
use super::text::{Bytes, to_utf8};
use crate::codec::compression::Compression;
use crate::codec::{Decoder, Decoding, Format};
use crate::data::{Batch, Envelope, Meta, RowError, Timestamp};
use crate::settings::Limits;

/// A batch of large records ends early, once they add up to this.
const BATCH_BYTES: usize = 128 << 10;

/// How a source's files are written.
pub struct Layout {
    pub file_type: FileType,
    pub decoding: Decoding,
    pub decompression: Option<Compression>,
    pub encoding: Option<&'static Encoding>,
    pub csv: CsvOptions,
    pub ignore_start_lines: u64,
    pub ignore_end_lines: u64,
    pub limits: Limits,
}

impl Layout {
    fn bytes(&self, path: &Path) -> io::Result<Bytes> {
        let file = Box::new(File::open(path)?);
        let plain = match self.decompression {
            Some(method) => method.reader(file)?,
            None => file,
        };
        if self.decoding.format() == Format::Binary { Ok(plain) } else { to_utf8(plain, self.encoding) }
    }

    fn input(&self, path: &Path) -> io::Result<Input> {
        let open = || self.bytes(path).map(|bytes| Input::new(bytes, self.limits.payload_bytes));
        let mut input = open()?;
        if self.ignore_end_lines > 0 {
            input.last_line = open()?.skip_lines(u64::MAX)?.saturating_sub(self.ignore_end_lines);
        }
        input.skip_lines(self.ignore_start_lines)?;
        Ok(input)
    }

    /// Whether a file is one payload, in a format that cannot be cut into elements.
    pub fn is_whole(&self) -> bool {
        self.file_type == FileType::Json && self.decoding.format() != Format::Json
    }
}

enum Records {
    Lines(Input, Decoder),
    Elements(Elements, Decoder),
    Csv(Box<CsvReader>),
    Whole(Option<Vec<u8>>, Decoder),
}

pub struct FileReader {
    path: PathBuf,
    meta: Arc<Meta>,
    records: Records,
    /// Of the latest batch, to size the next.
    values_hint: usize,
    pub records_read: u64,
}

impl FileReader {
    pub fn open(path: &Path, layout: &Layout) -> io::Result<Self> {
        let largest = layout.limits.document_bytes;
        let document_decoder = || layout.decoding.with_payload_limit(largest, "limits.document_bytes").decoder();
        let records = match layout.file_type {
            FileType::Lines => Records::Lines(layout.input(path)?, layout.decoding.decoder()),
            FileType::Csv => Records::Csv(Box::new(CsvReader::new(layout.input(path)?, layout.csv.clone())?)),
            FileType::Json if layout.is_whole() => {
                let mut payload = Vec::new();
                layout.bytes(path)?.take((largest as u64).saturating_add(1)).read_to_end(&mut payload)?;
                Records::Whole(Some(payload).filter(|payload| !payload.is_empty()), document_decoder())
            }
            FileType::Json => Records::Elements(Elements::new(layout.input(path)?, largest), document_decoder()),
        };
        let meta = Arc::new(Meta::File { path: path.to_string_lossy().into() });
        Ok(Self { path: path.to_owned(), meta, records, values_hint: 0, records_read: 0 })
    }

    /// Passes over records that an earlier run has sent.
    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        let mut discarded = Batch::default();
        while self.records_read < count {
            let has_more = match &mut self.records {
                Records::Lines(input, _) => input.next_line()?.is_some(),
                Records::Elements(elements, _) => elements.next()?.is_some(),
                Records::Csv(csv) => csv.read_row(Envelope::at(0), &mut discarded)?.is_some(),
                Records::Whole(payload, _) => payload.take().is_some(),
            };
            discarded.clear();
            self.records_read = if has_more { self.records_read + 1 } else { count };
        }
        Ok(())
    }

    /// About `rows` entries, and whether the file goes on. An error comes after those entries.
    pub fn read_batch(&mut self, rows: usize, time: Timestamp) -> (Batch, io::Result<bool>) {
        let mut batch = Batch::with_capacity(rows, self.values_hint);
        let outcome = self.fill(&mut batch, rows, time);
        self.values_hint = batch.value_count();
        (batch, outcome)
    }

    fn fill(&mut self, out: &mut Batch, rows: usize, time: Timestamp) -> io::Result<bool> {
        let envelope = Envelope { meta: Some(&self.meta), ..Envelope::at(time) };
        let mut bytes = 0;
        while out.len() < rows && bytes < BATCH_BYTES {
            let known_faults = out.faults().len();
            let Some((line, size)) = self.records.read(envelope, out)? else { return Ok(false) };
            for fault in &mut out.faults_mut()[known_faults..] {
                *fault = RowError::new(format!("{}, line {line}: {fault}", self.path.display()));
            }
            bytes += size + 1;
            self.records_read += 1;
        }
        Ok(true)
    }
}

impl Records {
    /// Gives the line on which the record starts, and its size.
    #[inline]
    fn read(&mut self, envelope: Envelope<'_>, out: &mut Batch) -> io::Result<Option<(u64, usize)>> {
        Ok(match self {
            Self::Lines(input, decoder) => {
                let size = match input.next_line()? {
                    None => return Ok(None),
                    Some(Line::Text(line)) => {
                        if !line.iter().all(u8::is_ascii_whitespace) {
                            decoder.decode(line, envelope, out);
                        }
                        line.len()
                    }
                    Some(Line::TooLong) => {
                        out.push_fault(RowError::new(input.too_long()));
                        input.longest_line
                    }
                };
                Some((input.lines_read, size))
            }
            Self::Elements(elements, decoder) => elements.next()?.map(|(line, element)| {
                decoder.decode(element, envelope, out);
                (line, element.len())
            }),
            Self::Csv(csv) => csv.read_row(envelope, out)?.map(|Record { line, outcome }| {
                outcome.unwrap_or_else(|reason| out.push_fault(RowError::new(reason)));
                (line, csv.record_bytes())
            }),
            Self::Whole(payload, decoder) => payload.take().map(|payload| {
                decoder.decode(&payload, envelope, out);
                (1, payload.len())
            }),
        })
    }
}
