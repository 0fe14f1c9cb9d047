//! A queue as a source, of which each rule has its own.
//!
//! Invariant: each offset from a reader's start on is either sent as a row, in order and only once
//! it is committed, or counted as missed and reported by a fault in its place.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Batch, RowError, StateReader, StateWriter, Text};
use brooklet_core::tasks;
use tokio_util::sync::CancellationToken;

use super::rows::Decoder;
use super::{Queue, Queues, Reading, Start};
use crate::{Connectivity, OpenSource, Outlet, Source, SourceError, SourceOffset, polling};

const RETRY: Duration = Duration::from_secs(1);
const OVERTAKEN: &str =
    "retention dropped them before this rule had read them; raise the stream's `retentionBytes` or `retentionTime`";

/// How far one rule has read.
#[derive(Clone, Debug)]
pub struct Position {
    pub(super) queue: Text,
    pub(super) id: u64,
    pub next: u64,
    /// How many rows were gone when it came to them.
    pub missed: u64,
}

impl Position {
    pub fn offset(&self) -> SourceOffset {
        let mut into = StateWriter::default();
        into.put(&self.queue);
        into.put(&(self.id, (self.next, self.missed)));
        into.into_bytes()
    }

    /// `None` for an offset of another queue. One that was deleted and made again is read from its start.
    pub(super) fn within(queue: &Queue, offset: &[u8]) -> Option<Self> {
        let mut from = StateReader::new(offset);
        let name = from.get::<Text>().ok().filter(|name| name == queue.name())?;
        let (id, (next, missed)): (u64, _) = from.get().ok()?;
        Some(Self { queue: name, id: queue.id(), next: if id == queue.id() { next } else { 0 }, missed })
    }
}

struct QueueSource {
    queues: Arc<Queues>,
    reading: Reading,
    clock: Clock,
}

pub fn source(queues: &Arc<Queues>, reading: Reading, clock: Clock) -> Box<dyn Source> {
    Box::new(QueueSource { queues: queues.clone(), reading, clock })
}

impl Source for QueueSource {
    fn is_pushed(&self) -> bool {
        false
    }

    fn keeps_its_rows(&self) -> bool {
        true
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.read(None, outlet, connectivity, offset)
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.read(Some(name.to_owned()), outlet, connectivity, offset)
    }
}

impl QueueSource {
    fn read(
        &self,
        name: Option<String>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let start = self.reading.start;
        let clock = self.clock;
        let opened = self.queues.get(&self.reading.queue).map_err(|error| error.to_string()).map(|queue| {
            let resumed = offset.and_then(|offset| Position::within(&queue, &offset));
            // "Latest" must mean the moment of this call, even if a crash follows it.
            let position = resumed.or_else(|| if let Start::Time(_) = start { None } else { queue.locate(start).ok() });
            position.iter().for_each(|position| outlet.starts_at(position.offset()));
            (queue, position)
        });
        polling::spawn(|stop| async move {
            let located = match opened {
                Ok((queue, Some(position))) => Ok((queue, position)),
                Ok((queue, None)) => search(queue, start).await,
                Err(error) => Err(error),
            };
            let (queue, position) = located.map_err(|error| outlet.end(Err(SourceError::new(error)))).ok()?;
            let decoder = Decoder::new(queue.name());
            let batch = Batch::default();
            let mut reader = Reader { queue, name, position, decoder, batch, outlet, connectivity, clock, stop };
            reader.run().await;
            reader.name.iter().for_each(|name| reader.queue.note_reader(name, None));
            Some(reader.position.offset())
        })
    }
}

async fn search(queue: Arc<Queue>, start: Start) -> Result<(Arc<Queue>, Position), String> {
    let found = tasks::spawn_blocking(move || queue.locate(start).map(|position| (queue, position))).await;
    found.map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())
}

struct Reader {
    queue: Arc<Queue>,
    /// Set for a durable rule.
    name: Option<String>,
    /// After the rows in `batch`.
    position: Position,
    decoder: Decoder,
    batch: Batch,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
    clock: Clock,
    stop: CancellationToken,
}

impl Reader {
    /// Returns once it is told to stop, with nothing unsent.
    async fn run(&mut self) -> Option<Infallible> {
        self.connectivity.up();
        self.send().await?;
        let mut log = self.queue.log().reader(self.position.next);
        loop {
            self.reach(self.position.next + 1).await?;
            let first = self.queue.first();
            if first > self.position.next {
                self.miss(first, OVERTAKEN);
                log = self.queue.log().reader(first);
            }
            let records = match log.fetch().await {
                Ok(records) => records,
                Err(error) => {
                    self.connectivity.down(error);
                    self.send().await?;
                    self.stop.run_until_cancelled(tokio::time::sleep(RETRY)).await?;
                    continue;
                }
            };
            self.connectivity.up();
            let mut damage = None;
            for record in records.iter() {
                let Ok(record) = record.map_err(|error| damage = Some(error.to_string())) else { continue };
                self.reach(record.end()).await?;
                self.miss(record.first, damage.take().as_deref().unwrap_or(OVERTAKEN));
                if let Err(error) =
                    self.decoder.decode(record, &mut self.position.next, self.clock.now(), &mut self.batch)
                {
                    self.batch.unstage();
                    self.miss(record.end(), &error.to_string());
                }
                if self.batch.len() >= BATCH_ROWS {
                    self.send().await?;
                }
            }
            self.reach(log.position()).await?;
            self.miss(log.position(), damage.as_deref().unwrap_or(OVERTAKEN));
            // Large rows would otherwise pile up.
            if !self.batch.is_empty() {
                self.send().await?;
            }
        }
    }

    /// Waits until all below `offset` is committed. Before any wait, the rule is given what there is.
    async fn reach(&mut self, offset: u64) -> Option<()> {
        if self.queue.end() < offset {
            if !self.batch.is_empty() {
                self.send().await?;
            }
            self.outlet.caught_up();
            self.stop.run_until_cancelled(self.queue.reach(offset)).await?;
        }
        Some(())
    }

    /// Passes over the offsets up to `until`.
    fn miss(&mut self, until: u64, cause: &str) {
        let Position { queue, next, missed, .. } = &mut self.position;
        if let Some(count @ 1..) = until.checked_sub(*next) {
            let reason = format!("{count} rows of the queue `{queue}` were missed, from offset {next}: {cause}");
            self.batch.push_fault(RowError::new(reason));
            *next = until;
            *missed = missed.saturating_add(count);
        }
    }

    /// `None` once the source is to stop.
    async fn send(&mut self) -> Option<()> {
        self.name.iter().for_each(|name| self.queue.note_reader(name, Some(&self.position)));
        if self.name.is_some() || !self.batch.is_empty() {
            self.outlet.send_marked(self.batch.take(), self.position.offset()).await;
        }
        (!self.stop.is_cancelled()).then_some(())
    }
}
