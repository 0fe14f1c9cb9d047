//! Reads a file on the blocking pool, decoding on several cores at once.
//!
//! Invariant: batches come back in the file's order. Only one trip cuts records at a time; it hands
//! the reader on as soon as it has, and decodes while the next trip cuts.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use brooklet_codec::Decoder;
use brooklet_core::data::{BATCH_ROWS, Batch, Timestamp};
use brooklet_core::tasks;
use tokio::sync::oneshot;
use tokio::task::JoinError;

use super::reader::FileReader;
use super::source::Config;

/// A trip to the blocking pool wakes several threads, which costs as much as hundreds of rows. So each brings back many.
const BATCHES_PER_TRIP: usize = 16;
/// Beyond this, cutting records or the rule itself is the limit.
const MAX_LANES: usize = 4;

pub struct Decoded {
    pub batch: Batch,
    /// How many records had been read by its end.
    pub records: u64,
    pub has_failed_row: bool,
}

/// Batches, and then whether the file goes on.
type DecodedBatches = (Vec<Decoded>, io::Result<bool>);

pub struct ParallelReader {
    config: Arc<Config>,
    /// `None` once the file has been cut to its end.
    reader: Option<FileReader>,
    /// The trip that reaches the end of the file brings the reader back.
    under_way: VecDeque<tasks::BlockingHandle<(DecodedBatches, Decoder, Option<FileReader>)>>,
    ended_reader: Option<FileReader>,
    /// The time of all the rows of a table, by which a join tells one reading of a file from the next.
    table_time: Option<Timestamp>,
    /// Kept between trips for the shapes that they have learnt.
    idle_decoders: Vec<Decoder>,
}

impl ParallelReader {
    pub fn new(config: Arc<Config>, reader: FileReader) -> Self {
        let table_time = config.replaces_rows.then(|| config.clock.now());
        let under_way = VecDeque::new();
        Self { config, reader: Some(reader), under_way, ended_reader: None, table_time, idle_decoders: Vec::new() }
    }

    /// The reader, once it has reached the end of the file.
    pub fn into_reader(self) -> Option<FileReader> {
        self.ended_reader
    }

    pub async fn next(&mut self) -> Result<DecodedBatches, JoinError> {
        let is_paced = self.config.send_interval.is_some();
        let cores = tokio::runtime::Handle::current().metrics().num_workers();
        // One more than the cores, so that none idles while a finished trip's rows are handed on.
        let lanes = if cores == 1 { 1 } else { MAX_LANES.min(cores + 1) };
        let (rows, batches, lanes) = if is_paced { (1, 1, 1) } else { (BATCH_ROWS, BATCHES_PER_TRIP, lanes) };
        while self.under_way.len() < lanes
            && let Some(reader) = self.reader.take()
        {
            self.reader = self.set_out(reader, rows, batches).await.ok();
        }
        let Some(oldest) = self.under_way.pop_front() else { return Ok((Vec::new(), Ok(false))) };
        let (load, decoder, ended_reader) = oldest.await?;
        self.ended_reader = ended_reader;
        self.idle_decoders.push(decoder);
        Ok(load)
    }

    /// The reader comes back if the file goes on.
    fn set_out(&mut self, mut reader: FileReader, rows: usize, most: usize) -> oneshot::Receiver<FileReader> {
        let (hand_on, handed_on) = oneshot::channel();
        let mut decoder = self.idle_decoders.pop().unwrap_or_else(|| self.config.layout.decoder());
        let clock = self.config.clock;
        let table_time = self.table_time;
        let mut row_check = self.config.row_check.clone();
        self.under_way.push_back(tasks::spawn_blocking(move || {
            let mut cuts = Vec::with_capacity(most);
            let mut outcome = Ok(true);
            while cuts.len() < most && matches!(outcome, Ok(true)) {
                let cut;
                (cut, outcome) = reader.cut(rows, table_time.unwrap_or_else(|| clock.now()));
                cuts.push((cut, reader.records_read));
            }
            let mut ended_reader = None;
            match outcome {
                Ok(true) => _ = hand_on.send(reader),
                _ => ended_reader = Some(reader),
            }
            let mut values_hint = 0;
            let batches = cuts.into_iter().map(|(cut, records)| {
                let batch = cut.decode(&mut decoder, values_hint);
                values_hint = batch.value_count();
                let has_misfit = row_check.as_mut().is_some_and(|check| !check.passes(&batch));
                Decoded { has_failed_row: has_misfit || !batch.faults().is_empty(), batch, records }
            });
            ((batches.collect(), outcome), decoder, ended_reader)
        }));
        handed_on
    }
}
