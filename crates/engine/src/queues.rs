//! The durable queues: their retention, their metrics, an INSERT, and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_connector::QUEUE;
use brooklet_connector::queue::{self, Queue, Reading, Retention};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Timestamp};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::{Limits, SettingError};
use brooklet_plan::Relation;
use brooklet_store::{Section, Store};
use schemars::JsonSchema;
use serde::Serialize;

use super::blocking;
use super::checkpoint::Checkpoints;
use super::error::{EngineError, Result};
use super::planner::Planner;
use super::run::rule_of_source;

/// A queue's size, retention and readers.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueMetrics {
    /// What its rows take on disk.
    pub bytes: u64,
    /// Null while the queue is empty.
    first_offset: Option<u64>,
    /// Null while the queue is empty.
    last_offset: Option<u64>,
    pub name: String,
    next_offset: u64,
    pub readers: Vec<QueueReader>,
    retention_bytes: u64,
    /// In milliseconds, or null if rows are kept at any age.
    retention_time: Option<Timestamp>,
    pub rows: u64,
}

/// How far one rule has read a queue through one stream.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueReader {
    /// The rows that it has yet to read.
    pub lag: u64,
    /// The rows that the queue dropped before it read them.
    missed: u64,
    next_offset: u64,
    pub rule: String,
    pub stream: String,
}

/// The stream in the last part of a source's name, if that reads a queue.
pub(super) fn queue_stream(source: &str) -> Option<&str> {
    source.split_once('/')?.1.strip_prefix(QUEUE)?.strip_prefix('/')
}

/// The durable queues, with their retention.
pub struct Queues {
    logs: Arc<queue::Queues>,
    store: Store,
    checkpoints: Arc<Checkpoints>,
    clock: Clock,
}

impl Queues {
    pub(crate) fn new(store: Store, checkpoints: Arc<Checkpoints>, clock: Clock, limits: &Limits) -> Self {
        Self { logs: Arc::new(queue::Queues::new(store.clone(), limits)), store, checkpoints, clock }
    }

    /// The stored rows, which sources read and checkpoints commit.
    pub(crate) fn logs(&self) -> &Arc<queue::Queues> {
        &self.logs
    }

    /// Opens the queues that the data folder has. Blocking.
    pub(crate) fn load(&self, planner: &Planner) -> Result<()> {
        self.logs.load()?;
        self.refresh(planner);
        self.logs.sweep(&self.clock.timeline());
        Ok(())
    }

    /// Gives each queue the retention that its streams ask for. One without streams keeps what it had,
    /// so that dropping a stream to create it again costs no rows.
    pub(crate) fn refresh(&self, planner: &Planner) {
        let catalog = planner.catalog();
        let relations = catalog.relations().map(|declared| &declared.declaration.relation);
        let streams: Vec<_> = relations.filter(|it| it.options.source_type == QUEUE && it.link.is_none()).collect();
        let mut asked = BTreeMap::<&str, Result<Retention, Diagnostic>>::new();
        for stream in &streams {
            let own = queue_reading(planner, stream).map_err(|error| Diagnostic::new(error).in_relation(&stream.name));
            let all = asked.entry(&stream.options.datasource).or_insert(Ok(Retention::default()));
            *all = all.clone().and_then(|others| Ok(others.widest(own?.retention)));
        }
        for (name, retention) in asked {
            match retention.and_then(|it| Ok((it, self.logs.get(name).map_err(Diagnostic::new)?))) {
                Ok((retention, queue)) if queue.retention() != retention => {
                    queue.set_retention(retention);
                    self.logs.stirred.notify_one();
                    self.checkpoints.hurry();
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(queue = ?name, "the retention stays as it was: {}", error.text().escape_debug())
                }
            }
        }
    }

    pub(crate) fn find(&self, name: &str) -> Result<Arc<Queue>> {
        self.logs.find(name).ok_or_else(|| {
            let known: Vec<_> = self.logs.all().iter().map(|queue| queue.name().to_owned()).collect();
            EngineError::not_found("Queue", name, &known)
        })
    }

    pub(crate) async fn delete(&self, queue: Arc<Queue>) -> Result<()> {
        let logs = self.logs.clone();
        blocking(move || logs.delete(&queue)).await
    }

    /// For the holder of the transaction. Returns the queue, and the end that it has once the rows are committed.
    pub(crate) fn append(&self, name: &str, batch: &Batch) -> Result<(Arc<Queue>, u64)> {
        let queue = self.logs.get(name)?;
        if let Some(failure) = queue.log().failure() {
            return Err(failure.into());
        }
        if let Some(failure) = self.checkpoints.health().failure {
            return Err(EngineError::invalid(failure));
        }
        let end = queue.append(batch, self.clock.now());
        self.checkpoints.note_change();
        Ok((queue, end))
    }

    /// The metrics of the queue `name`, or of all.
    pub async fn metrics(self: &Arc<Self>, name: Option<&str>) -> Result<Vec<QueueMetrics>> {
        let described = match name {
            Some(name) => vec![self.find(name)?],
            None => self.logs.all(),
        };
        let queues = self.clone();
        blocking(move || queues.describe(&described)).await
    }

    /// Blocking.
    fn describe(&self, queues: &[Arc<Queue>]) -> Result<Vec<QueueMetrics>> {
        let mut offsets = Vec::new();
        for name in self.store.names(Section::Checkpoint)? {
            if let Some((rule, stream)) = rule_of_source(&name).and_then(|(rule, it)| Some((rule, queue_stream(it)?))) {
                offsets.push((rule.to_owned(), stream.to_owned(), self.store.get(Section::Checkpoint, &name)?, name));
            }
        }
        let describe = |queue: &Arc<Queue>| {
            let first = queue.first();
            let end = queue.end();
            let readers = offsets.iter().filter_map(|(rule, stream, offset, name)| {
                let position = queue.position_of(name, offset.as_deref())?;
                let overtaken = first.saturating_sub(position.next);
                Some(QueueReader {
                    lag: end.saturating_sub(position.next.max(first)),
                    missed: position.missed.saturating_add(overtaken),
                    next_offset: position.next,
                    rule: rule.clone(),
                    stream: stream.clone(),
                })
            });
            QueueMetrics {
                bytes: queue.log().bytes(),
                first_offset: (first < end).then_some(first),
                last_offset: (first < end).then(|| end - 1),
                name: queue.name().to_owned(),
                next_offset: end,
                readers: readers.collect(),
                retention_bytes: queue.log().quota(),
                retention_time: queue.retention().millis,
                rows: end - first,
            }
        };
        Ok(queues.iter().map(describe).collect())
    }

    /// The task that drops old rows. It sleeps until a queue has grown or a row has expired, and for good while
    /// neither can happen.
    pub(crate) async fn keep_retention(self: Arc<Self>) {
        let clock = self.clock;
        loop {
            let logs = self.logs.clone();
            let due = blocking(move || Ok::<_, EngineError>(logs.sweep(&clock.timeline()))).await.ok().flatten();
            tokio::select! {
                () = self.logs.stirred.notified() => {}
                () = clock.sleep_until(due.unwrap_or_default()), if due.is_some() => {}
            }
        }
    }
}

/// Which queue a stream reads, from where, and the retention that it asks for.
pub(super) fn queue_reading(planner: &Planner, relation: &Relation) -> Result<Reading, SettingError> {
    Reading::new(&relation.options.datasource, &mut planner.source_props(relation)?)
}
