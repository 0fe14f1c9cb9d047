//! One open file, cut into records that any thread can then decode. Everything here blocks.
//!
//! A record is a line, a CSV record or a JSON element. Invariant: an unchanged file gives the same
//! records every time, so their count is a place to resume from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::FileType;
use super::csv::{CsvOptions, CsvReader, Record};
use super::input::{Input, Line};
use super::json::Elements;
use super::text::{Bytes, to_utf8};
use crate::codec::compression::Compression;
use crate::codec::{Decoder, Decoding, Format};
use crate::data::{BATCH_ROWS, Batch, Envelope, Meta, RowError, Timestamp};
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
        if matches!(self.decoding.format(), Format::Binary | Format::Protobuf) {
            Ok(plain)
        } else {
            to_utf8(plain, self.encoding)
        }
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

    pub fn decoder(&self) -> Decoder {
        match self.file_type {
            FileType::Json => {
                self.decoding.with_payload_limit(self.limits.document_bytes, "limits.document_bytes").decoder()
            }
            FileType::Lines | FileType::Csv => self.decoding.decoder(),
        }
    }

    /// Whether a file is one payload, in a format that cannot be cut into elements.
    pub fn is_whole(&self) -> bool {
        self.file_type == FileType::Json && self.decoding.format() != Format::Json
    }
}

enum Records {
    Lines(Input),
    Elements(Elements),
    Csv(Box<CsvReader>),
    Whole(Option<Vec<u8>>),
}

pub struct FileReader {
    meta: Arc<Meta>,
    records: Records,
    /// Of the latest cut, to size the next.
    bytes_hint: usize,
    pub records_read: u64,
}

/// About one batch's worth of records.
pub struct Cut {
    meta: Arc<Meta>,
    time: Timestamp,
    /// The rows of a CSV file, which has no payloads: its reader decodes as it cuts.
    decoded: Batch,
    bytes: Vec<u8>,
    /// For each payload, its line, and its end in `bytes`.
    payloads: Vec<(u64, usize)>,
    /// A line that is too long ends the cut.
    last_fault: Option<RowError>,
}

impl FileReader {
    pub fn open(path: &Path, layout: &Layout) -> io::Result<Self> {
        let largest = layout.limits.document_bytes;
        let records = match layout.file_type {
            FileType::Lines => Records::Lines(layout.input(path)?),
            FileType::Csv => Records::Csv(Box::new(CsvReader::new(layout.input(path)?, layout.csv.clone())?)),
            FileType::Json if layout.is_whole() => {
                let mut payload = Vec::new();
                layout.bytes(path)?.take((largest as u64).saturating_add(1)).read_to_end(&mut payload)?;
                Records::Whole(Some(payload).filter(|payload| !payload.is_empty()))
            }
            FileType::Json => Records::Elements(Elements::new(layout.input(path)?, largest)),
        };
        let meta = Arc::new(Meta::File { path: path.to_string_lossy().into() });
        Ok(Self { meta, records, bytes_hint: 0, records_read: 0 })
    }

    /// For what can be read only once, such as a pipe. `name` is what errors call it.
    pub fn over(name: &str, input: Input, file_type: FileType, csv: &CsvOptions) -> io::Result<Self> {
        let records = match file_type {
            FileType::Lines => Records::Lines(input),
            FileType::Csv => Records::Csv(Box::new(CsvReader::new(input, csv.clone())?)),
            FileType::Json => Records::Elements(Elements::new(input, csv.limits.document_bytes)),
        };
        Ok(Self { meta: Arc::new(Meta::File { path: name.into() }), records, bytes_hint: 0, records_read: 0 })
    }

    /// How many records to cut, up to `most`, so that a line which has come does not wait for another.
    pub fn records_at_hand(&self, most: usize) -> usize {
        if let Records::Lines(input) = &self.records { input.lines_at_hand(most).max(1) } else { most }
    }

    /// Passes over records that an earlier run has sent.
    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        while self.records_read < count {
            let left = usize::try_from(count - self.records_read).unwrap_or(usize::MAX);
            if !self.cut(left, 0).1? {
                self.records_read = count;
            }
        }
        Ok(())
    }

    /// Up to `records` records, and whether the file goes on. An error comes after those records.
    pub fn cut(&mut self, records: usize, time: Timestamp) -> (Cut, io::Result<bool>) {
        let (bytes, payloads) = (Vec::with_capacity(self.bytes_hint), Vec::with_capacity(records.min(BATCH_ROWS)));
        let mut cut =
            Cut { meta: self.meta.clone(), time, decoded: Batch::default(), bytes, payloads, last_fault: None };
        let outcome = self.fill(&mut cut, records);
        self.bytes_hint = cut.bytes.len().min(BATCH_BYTES) * 9 / 8;
        (cut, outcome)
    }

    fn fill(&mut self, cut: &mut Cut, records: usize) -> io::Result<bool> {
        let (mut taken, mut bytes) = (0, 0);
        while taken < records && bytes < BATCH_BYTES && cut.last_fault.is_none() {
            let Some(size) = self.records.read(cut)? else { return Ok(false) };
            (taken, bytes) = (taken + 1, bytes + size + 1);
            self.records_read += 1;
        }
        Ok(true)
    }
}

impl Records {
    /// Gives the record's size.
    #[inline]
    fn read(&mut self, cut: &mut Cut) -> io::Result<Option<usize>> {
        Ok(match self {
            Self::Lines(input) => {
                let number = input.lines_read + 1;
                match input.next_line()? {
                    None => None,
                    Some(Line::Text(line)) if line.iter().all(u8::is_ascii_whitespace) => Some(line.len()),
                    Some(Line::Text(line)) => Some(cut.push(number, line)),
                    Some(Line::TooLong) => {
                        cut.last_fault = Some(locate(&cut.meta, number, &input.too_long()));
                        Some(input.longest_line)
                    }
                }
            }
            Self::Elements(elements) => elements.next()?.map(|(line, element)| cut.push(line, element)),
            Self::Csv(csv) => {
                let envelope = Envelope { meta: Some(&cut.meta), ..Envelope::at(cut.time) };
                csv.read_row(envelope, &mut cut.decoded)?.map(|Record { line, outcome }| {
                    outcome.unwrap_or_else(|reason| cut.decoded.push_fault(locate(&cut.meta, line, &reason)));
                    csv.record_bytes()
                })
            }
            Self::Whole(payload) => payload.take().map(|payload| cut.push(1, &payload)),
        })
    }
}

impl Cut {
    #[inline]
    fn push(&mut self, line: u64, payload: &[u8]) -> usize {
        self.bytes.extend_from_slice(payload);
        self.payloads.push((line, self.bytes.len()));
        payload.len()
    }

    /// `values_hint` is how many values the batch will probably hold.
    pub fn decode(self, decoder: &mut Decoder, values_hint: usize) -> Batch {
        let mut batch = if self.payloads.is_empty() {
            self.decoded
        } else {
            Batch::with_capacity(self.payloads.len(), values_hint)
        };
        let (envelope, mut start) = (Envelope { meta: Some(&self.meta), ..Envelope::at(self.time) }, 0);
        for (line, end) in self.payloads {
            let known_faults = batch.faults().len();
            decoder.decode(&self.bytes[start..end], envelope, &mut batch);
            batch.faults_mut()[known_faults..].iter_mut().for_each(|fault| *fault = locate(&self.meta, line, fault));
            start = end;
        }
        self.last_fault.into_iter().for_each(|fault| batch.push_fault(fault));
        batch
    }
}

fn locate(file: &Meta, line: u64, reason: &dyn std::fmt::Display) -> RowError {
    RowError::new(format!("{}, line {line}: {reason}", file.get("file").unwrap_or_default()))
}
