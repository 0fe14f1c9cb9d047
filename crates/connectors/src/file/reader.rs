//! One open file, cut into records that any thread can then decode. Everything here blocks.
//!
//! A record is a line, a CSV record or a JSON element. Invariant: a file gives the same
//! records every time, and more of them once it has grown, so their count is a place to resume from.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use brooklet_codec::compression::Compression;
use brooklet_codec::text::{self, Guess, Reader};
use brooklet_codec::{Decoder, Decoding, Format};
use brooklet_core::data::{BATCH_ROWS, Batch, DataType, Envelope, Meta, RowError, Timestamp};
use brooklet_core::settings::Limits;
use encoding_rs::Encoding;

use super::FileType;
use super::append::is_same_file;
use super::contents::open_text;
use super::csv::{CsvOptions, CsvReader, Record};
use super::growing::{EndOfFile, Growing};
use super::input::{Input, Line};
use super::json::{Elements, may_have_long_ids, quote_long_ids};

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
    fn is_text(&self) -> bool {
        self.decoding.format().is_text()
    }

    fn plain_bytes(&self, path: &Path, ending: EndOfFile) -> io::Result<Reader> {
        let file = File::open(path)?;
        let packed = Box::new(file.try_clone()?);
        let plain = match self.decompression {
            Some(method) => method.reader(packed)?,
            None => packed,
        };
        Ok(Box::new(Growing { plain, file, ending }))
    }

    fn open(&self, path: &Path, ending: EndOfFile, guess: &Guess) -> io::Result<Input> {
        let plain = self.plain_bytes(path, ending)?;
        match self.is_text() {
            true => open_text(plain, self.encoding, guess, self.limits.payload_bytes),
            false => Ok(Input::new(plain, self.limits.payload_bytes)),
        }
    }

    /// The lines that are not to be ignored.
    fn input(&self, path: &Path, ending: EndOfFile, guess: &Guess) -> io::Result<Input> {
        let mut input = self.open(path, ending, guess)?;
        if self.ignore_end_lines > 0 {
            let lines = self.open(path, EndOfFile::Always, guess)?.skip_lines(u64::MAX)?;
            input.last_line = lines.saturating_sub(self.ignore_end_lines);
        }
        input.skip_lines(self.ignore_start_lines)?;
        Ok(input)
    }

    /// The whole file, or one byte more than a document may have.
    fn payload(&self, path: &Path, guess: &Guess) -> io::Result<Vec<u8>> {
        let mut plain = self.plain_bytes(path, EndOfFile::Always)?;
        if self.is_text() {
            plain = text::decode(plain, self.encoding, guess)?;
        }
        let mut payload = Vec::new();
        plain.take((self.limits.document_bytes as u64).saturating_add(1)).read_to_end(&mut payload)?;
        Ok(payload)
    }

    /// Whether the last bytes of the file are those of its last line, and that is a record.
    pub fn ends_with_record(&self) -> bool {
        self.file_type != FileType::Json && self.decompression.is_none() && self.ignore_end_lines == 0
    }

    /// A declared float would not take the string that a long id becomes.
    fn keeps_long_ids(&self) -> bool {
        let has_float = self.decoding.schema().fields.iter().any(|field| field.data_type == DataType::Float);
        self.decoding.format() == Format::Json && !has_float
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
    guess: Guess,
    keeps_long_ids: bool,
    /// Of a source's file, as it was opened.
    opened: Option<Metadata>,
    /// Of the latest cut, to size the next.
    bytes_hint: usize,
    pub records_read: u64,
}

/// About one batch's worth of records.
pub struct RecordChunk {
    meta: Arc<Meta>,
    time: Timestamp,
    keeps_long_ids: bool,
    /// The rows of a CSV file, which has no payloads: its reader decodes as it cuts.
    decoded: Batch,
    bytes: Vec<u8>,
    /// For each payload, its line, and its end in `bytes`.
    payloads: Vec<(u64, usize)>,
    /// A line that is too long ends the cut.
    last_fault: Option<RowError>,
}

impl FileReader {
    fn new(name: &str, records: Records, guess: Guess) -> Self {
        let meta = Arc::new(Meta::File { path: name.into() });
        Self { meta, records, guess, keeps_long_ids: true, opened: None, bytes_hint: 0, records_read: 0 }
    }

    pub fn open(path: &Path, layout: &Layout, ending: EndOfFile) -> io::Result<Self> {
        let opened = Some(fs::metadata(path)?);
        let guess = layout.csv.guess();
        let input = || layout.input(path, ending, &guess);
        let records = match layout.file_type {
            FileType::Lines => Records::Lines(input()?),
            FileType::Csv => Records::Csv(Box::new(CsvReader::new(input()?, layout.csv.clone())?)),
            FileType::Json if layout.is_whole() => {
                Records::Whole(Some(layout.payload(path, &guess)?).filter(|payload| !payload.is_empty()))
            }
            FileType::Json => Records::Elements(Elements::new(input()?, layout.limits.document_bytes)),
        };
        Ok(Self {
            opened,
            keeps_long_ids: layout.keeps_long_ids(),
            ..Self::new(&path.to_string_lossy(), records, guess)
        })
    }

    /// For a recording. `name` is what errors call it.
    pub fn of_csv(name: &str, csv: CsvReader, guess: Guess) -> Self {
        Self::new(name, Records::Csv(Box::new(csv)), guess)
    }

    /// For a recording of JSON or of JSON Lines.
    pub fn of_json(name: &str, input: Input, file_type: FileType, limits: &Limits, guess: Guess) -> Self {
        let records = match file_type {
            FileType::Lines => Records::Lines(input),
            _ => Records::Elements(Elements::new(input, limits.document_bytes)),
        };
        Self::new(name, records, guess)
    }

    /// What has been decided about the file so far, and may not be what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let of_csv = if let Records::Csv(csv) = &self.records { csv.warnings() } else { Vec::new() };
        self.guess.warning().into_iter().chain(of_csv).collect()
    }

    /// Whether values may have been passed over, though no record has failed.
    pub fn is_header_doubtful(&self) -> bool {
        matches!(&self.records, Records::Csv(csv) if csv.is_header_doubtful())
    }

    /// At the end of a growing file: whether that lies within a record.
    pub fn has_unfinished_record(&self) -> bool {
        match &self.records {
            Records::Lines(input) => input.has_unended_line(),
            Records::Elements(elements) => elements.has_unfinished_value(),
            Records::Csv(csv) => csv.has_unfinished_record(),
            Records::Whole(_) => false,
        }
    }

    /// At the end of a growing file: whether this reader can go on once there is more.
    pub fn can_resume(&self, layout: &Layout) -> bool {
        let has_closed_array = matches!(&self.records, Records::Elements(elements) if !elements.can_resume());
        self.records_read > 0 && layout.decompression.is_none() && layout.ignore_end_lines == 0 && !has_closed_array
    }

    /// False where another file has taken the place of the one that this reads.
    pub fn is_of(&self, path: &Path) -> bool {
        self.opened.as_ref().zip(fs::metadata(path).ok()).is_some_and(|(opened, now)| is_same_file(opened, &now))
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
    pub fn cut(&mut self, records: usize, time: Timestamp) -> (RecordChunk, io::Result<bool>) {
        let bytes = Vec::with_capacity(self.bytes_hint);
        let payloads = Vec::with_capacity(records.min(BATCH_ROWS));
        let mut cut = RecordChunk {
            meta: self.meta.clone(),
            time,
            keeps_long_ids: self.keeps_long_ids,
            decoded: Batch::default(),
            bytes,
            payloads,
            last_fault: None,
        };
        let outcome = self.fill(&mut cut, records);
        self.bytes_hint = cut.bytes.len().min(BATCH_BYTES) * 9 / 8;
        (cut, outcome)
    }

    fn fill(&mut self, cut: &mut RecordChunk, records: usize) -> io::Result<bool> {
        let mut taken = 0;
        let mut bytes = 0;
        while taken < records && bytes < BATCH_BYTES && cut.last_fault.is_none() {
            let Some(size) = self.records.read(cut)? else { return Ok(false) };
            taken += 1;
            bytes = bytes + size + 1;
            self.records_read += 1;
        }
        Ok(true)
    }
}

impl Records {
    /// Gives the record's size.
    #[inline]
    fn read(&mut self, cut: &mut RecordChunk) -> io::Result<Option<usize>> {
        Ok(match self {
            Self::Lines(input) => {
                let number = input.lines_read + 1;
                match input.next_line()? {
                    None => None,
                    Some(Line::Text(line)) if line.iter().all(u8::is_ascii_whitespace) => Some(line.len()),
                    Some(Line::Text(line)) => Some(cut.push(number, line)),
                    Some(Line::TooLong) => {
                        cut.last_fault = Some(locate(&cut.meta, number, &input.too_long()));
                        Some(input.max_line_length)
                    }
                }
            }
            Self::Elements(elements) => elements.next_element()?.map(|(line, element)| cut.push(line, element)),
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

impl RecordChunk {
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
        let envelope = Envelope { meta: Some(&self.meta), ..Envelope::at(self.time) };
        let quotes_ids = self.keeps_long_ids && may_have_long_ids(&self.bytes);
        let mut start = 0;
        for (line, end) in self.payloads {
            let known_faults = batch.faults().len();
            let payload = &self.bytes[start..end];
            let payload = if quotes_ids { quote_long_ids(payload) } else { payload.into() };
            decoder.decode(&payload, envelope, &mut batch);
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
