//! What can be asked of queues: their metrics, an INSERT, and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::data::{Batch, Text};
use brooklet_core::settings::SettingError;
use brooklet_plan::Relation;
use brooklet_store::Section;
use serde_json::{Value as Json, json};

use super::error::{EngineError, Result};
use super::run::rule_of_source;
use super::{Core, Engine, blocking};
use brooklet_connector::QUEUE;
use brooklet_connector::queue::{Queue, Reading, Retention};

impl Core {
    pub(super) fn queue_reading(&self, relation: &Relation) -> Result<Reading, SettingError> {
        Reading::new(&relation.options.datasource, &mut self.source_props(relation)?)
    }

    /// Gives each queue the retention that its streams ask for. One without streams keeps what it had,
    /// so that dropping a stream to create it again costs no rows.
    pub(super) fn refresh_queues(&self) {
        let relations = self.relations.iter().map(|declared| declared.declaration.relation.clone());
        let streams: Vec<_> = relations.filter(|it| it.options.source_type == QUEUE && it.link.is_none()).collect();
        let mut asked = BTreeMap::<&str, Result<Retention, String>>::new();
        for stream in &streams {
            let own = self.queue_reading(stream).map_err(|error| format!("in `{}`, {error}", stream.name));
            let all = asked.entry(&stream.options.datasource).or_insert(Ok(Retention::default()));
            *all = all.clone().and_then(|others| Ok(others.widest(own?.retention)));
        }
        for (name, retention) in asked {
            match retention.and_then(|it| Ok((it, self.queues.get(name).map_err(|error| error.to_string())?))) {
                Ok((retention, queue)) if queue.retention() != retention => {
                    queue.set_retention(retention);
                    self.queues.stirred.notify_one();
                    self.checkpoints.hurry();
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(queue = ?name, "the retention stays as it was: {}", error.escape_debug()),
            }
        }
    }

    fn queue(&self, name: &str) -> Result<Arc<Queue>> {
        self.queues.find(name).ok_or_else(|| {
            let known: Vec<_> = self.queues.all().iter().map(|queue| queue.name().to_owned()).collect();
            EngineError::not_found("Queue", name, &known)
        })
    }

    /// Blocking.
    fn describe_queues(&self, queues: &[Arc<Queue>]) -> Result<Vec<Json>> {
        let mut offsets = Vec::new();
        for name in self.store.names(Section::Checkpoint)? {
            if let Some((rule, stream)) = rule_of_source(&name).and_then(|(rule, it)| Some((rule, queue_stream(it)?))) {
                offsets.push((json!(rule), json!(stream), self.store.get(Section::Checkpoint, &name)?, name));
            }
        }
        let describe = |queue: &Arc<Queue>| {
            let readers = offsets.iter().filter_map(|(rule, stream, offset, name)| {
                let position = queue.position_of(name, offset.as_deref())?;
                let (first, end) = (queue.first(), queue.end());
                let (lag, overtaken) =
                    (end.saturating_sub(position.next.max(first)), first.saturating_sub(position.next));
                let missed = position.missed.saturating_add(overtaken);
                Some(json!({"rule": rule, "stream": stream, "nextOffset": position.next, "lag": lag, "missed": missed}))
            });
            let (first, end) = (queue.first(), queue.end());
            json!({
                "name": queue.name(),
                "firstOffset": (first < end).then_some(first),
                "lastOffset": (first < end).then(|| end - 1),
                "nextOffset": end,
                "rows": end - first,
                "bytes": queue.log().bytes(),
                "retentionBytes": queue.log().quota(),
                "retentionTime": queue.retention().millis,
                "readers": readers.collect::<Vec<_>>(),
            })
        };
        Ok(queues.iter().map(describe).collect())
    }
}

/// The stream in the last part of a source's name, if that reads a queue.
pub(super) fn queue_stream(source: &str) -> Option<&str> {
    source.split_once('/')?.1.strip_prefix(QUEUE)?.strip_prefix('/')
}

impl Engine {
    /// The metrics of the queue `name`, or of all.
    pub async fn queue_metrics(&self, name: Option<&str>) -> Result<Vec<Json>> {
        let core = self.core.clone();
        let queues = name.map_or_else(|| Ok(core.queues.all()), |name| core.queue(name).map(|queue| vec![queue]))?;
        blocking(move || core.describe_queues(&queues)).await
    }

    /// Refused while a running rule reads or writes it.
    pub async fn delete_queue(&self, name: &str) -> Result<()> {
        let name = Text::from(name);
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let (core, queue) = (controller.core.clone(), controller.core.queue(&name)?);
                let users = controller.runs.iter().filter(|(_, run)| run.queues.contains(&name));
                let mut users: Vec<_> = users.map(|(id, _)| id.as_str()).collect();
                if !users.is_empty() {
                    users.sort_unstable();
                    let named = users[..users.len().min(10)].join(", ");
                    let reason = format!("the queue `{name}` is used by running rules ({named}); stop them first");
                    return Err(EngineError::Invalid(reason));
                }
                let deleted = blocking(move || core.queues.delete(&queue)).await;
                controller.core.refresh_queues();
                deleted
            })
        })
        .await
    }

    /// Returns once the rows are committed. Appending and committing are two transactions, so that the
    /// statements that come meanwhile share one checkpoint.
    pub(super) async fn append_to_queue(&self, stream: &Relation, batch: Batch) -> Result<()> {
        let name = self.core.queue_reading(stream).map_err(EngineError::statement)?.queue;
        let append = move |core: &Core| {
            let queue = core.queues.get(&name)?;
            if let Some(failure) = queue.log().failure() {
                return Err(failure.into());
            }
            if let Some(failure) = core.checkpoints.health().failure {
                return Err(EngineError::Invalid(failure));
            }
            let end = queue.append(&batch, core.settings.clock.now());
            core.checkpoints.note_change();
            Ok((queue, end))
        };
        let (queue, end) =
            self.in_transaction(move |controller| Box::pin(async move { append(&controller.core) })).await?;
        let committed = self.in_transaction(move |controller| {
            Box::pin(async move { if queue.end() < end { controller.checkpoint().await } else { Ok(()) } })
        });
        committed.await.map_err(|error| EngineError::Invalid(format!("the rows may or may not be stored: {error}")))
    }
}

/// Sleeps until a queue has grown or a row has expired, and for good while neither can happen.
pub(super) async fn keep_retention(core: Arc<Core>) {
    let clock = core.settings.clock;
    loop {
        let queues = core.queues.clone();
        let due = blocking(move || Ok::<_, EngineError>(queues.sweep(clock.now()))).await.ok().flatten();
        tokio::select! {
            () = core.queues.stirred.notified() => {}
            () = clock.sleep_until(due.unwrap_or_default()), if due.is_some() => {}
        }
    }
}
