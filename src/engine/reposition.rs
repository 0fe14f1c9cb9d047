//! Moves a rule to another position in one of its streams: in a queue, or in a source that knows its positions by value.

use brooklet_core::data::Text;
use brooklet_core::settings::Props;
use brooklet_store::Section;
use serde_json::{Map, Value as Json};

use super::connectors::SourceKind;
use super::error::{EngineError, Result};
use super::queues::queue_stream;
use super::run::rule_of_source;
use super::{Controller, Engine, blocking};
use brooklet_connector::queue::Start;

impl Engine {
    /// Has the rule `id` go on reading `stream` from where `input` says. Its operators keep their state.
    pub async fn reposition(&self, id: &str, stream: &str, input: &Map<String, Json>) -> Result<()> {
        let (id, stream) = (Text::from(id), Text::from(stream));
        let declared = self.core.declared(&stream, None);
        let connector =
            declared.ok().and_then(|it| self.core.connectors.get(&it.declaration.relation.options.source_type));
        if connector.is_some_and(|it| it.descriptor().has_positions) {
            let input = input.clone();
            return self
                .in_transaction(move |it| Box::pin(async move { it.move_source(&id, &stream, &input).await }))
                .await;
        }
        let mut props = Props::new(input);
        let start = Start::read(&mut props, "offset", "time").map_err(EngineError::invalid)?;
        let (Some(start), []) = (start, props.finish().as_slice()) else {
            return Err(EngineError::invalid("`input` must have an `offset` or a `time`, and nothing else"));
        };
        self.in_transaction(move |it| Box::pin(async move { it.move_in_queue(&id, &stream, start).await })).await
    }
}

impl Controller {
    async fn move_in_queue(&mut self, id: &Text, stream: &str, start: Start) -> Result<()> {
        let rule = self.core.rule(id)?;
        let prepared = self.core.replan(id)?;
        let is_wanted = |name: &String| rule_of_source(name).and_then(|(_, it)| queue_stream(it)) == Some(stream);
        let sources: Vec<_> = prepared.source_names().into_iter().flatten().filter(is_wanted).collect();
        if sources.is_empty() || rule.definition.is_temp {
            return Err(EngineError::Invalid(format!(
                "the rule `{id}` keeps no position in `{stream}`; only an sql or nats stream has one, \
                 and a queue stream in a lasting rule"
            )));
        }
        let queue = self.core.queues.get(&self.core.declared(stream, None)?.declaration.relation.options.datasource)?;
        if let Start::Offset(offset) = start
            && !(queue.first()..=queue.end()).contains(&offset)
        {
            let (name, first, end) = (queue.name(), queue.first(), queue.end());
            let reason = format!("`offset` must be from {first} to {end} in the queue `{name}`, not {offset}");
            return Err(EngineError::Invalid(reason));
        }
        let position = blocking(move || queue.locate(start)).await?;
        self.reopen_sources(id).await?;
        let mut pending_writes = self.core.checkpoints.pending_writes.lock();
        sources.into_iter().for_each(|name| pending_writes.stage((Section::Checkpoint, name, Some(position.offset()))));
        Ok(())
    }

    async fn move_source(&mut self, id: &Text, stream: &str, position: &Map<String, Json>) -> Result<()> {
        let prepared = self.core.replan(id)?;
        let mut moves = Vec::new();
        for (index, (input, plan)) in prepared.plan.inputs.iter().zip(&prepared.sources).enumerate() {
            if let (SourceKind::Connector(source), None) = (&plan.kind, &plan.sharing)
                && input.relation.name == stream
            {
                moves.push((index, source.offset_at(position).map_err(EngineError::invalid)?));
            }
        }
        if moves.is_empty() || !self.runs.contains_key(id) {
            let reason = format!("the rule `{id}` must be running, and read `{stream}` without SHARED");
            return Err(EngineError::Invalid(reason));
        }
        self.reopen_sources(id).await?;
        let run = self.runs.get(id).ok_or_else(|| cannot_restart(id))?;
        for (index, offset) in moves {
            self.open_sources.start_at(&run.rule_inputs, index, offset);
        }
        Ok(())
    }

    /// Restarts the rule if it is running. The old run's sources save their positions as they close, and the
    /// new one's open when the transaction ends, so a position that is set in between wins.
    async fn reopen_sources(&mut self, id: &Text) -> Result<()> {
        let Some(serial) = self.runs.get(id).map(|run| run.serial) else { return Ok(()) };
        self.reconcile(id, true).await;
        if self.runs.get(id).is_some_and(|run| run.serial == serial) { Err(cannot_restart(id)) } else { Ok(()) }
    }
}

fn cannot_restart(id: &str) -> EngineError {
    EngineError::Invalid(format!("the rule `{id}` cannot be restarted; its status says why"))
}
