//! Moves a rule to another position in one of its streams: in a queue, or in a source that knows its positions by value.

use brooklet_connector::queue::Start;
use brooklet_core::data::Text;
use brooklet_core::settings::Props;
use brooklet_store::Section;
use serde_json::{Map, Value as Json};

use super::Controller;
use crate::blocking;
use crate::error::{EngineError, Result};
use crate::planner::connectors::SourceKind;
use crate::queues::queue_stream;
use crate::refusal::RuleRefusal;
use crate::run::rule_of_source;

impl Controller {
    /// Has the rule `id` go on reading `stream` from where `input` says.
    pub(crate) async fn reposition(&mut self, id: &Text, stream: &str, input: &Map<String, Json>) -> Result<()> {
        let declared = self.catalog().declared(stream, None);
        let connector =
            declared.ok().and_then(|it| self.planner.connectors().get(&it.declaration.relation.options.source_type));
        if connector.is_some_and(|it| it.descriptor().has_positions) {
            return self.move_source(id, stream, input).await;
        }
        let mut props = Props::new(input);
        let start = Start::read(&mut props, "offset", "time").map_err(EngineError::invalid)?;
        let (Some(start), []) = (start, props.finish().as_slice()) else {
            return Err(RuleRefusal::UnclearPosition.into());
        };
        self.move_in_queue(id, stream, start).await
    }

    async fn move_in_queue(&mut self, id: &Text, stream: &str, start: Start) -> Result<()> {
        let rule = self.catalog().rule(id)?;
        let prepared = self.planner.replan(id)?;
        let is_wanted = |name: &String| rule_of_source(name).and_then(|(_, it)| queue_stream(it)) == Some(stream);
        let sources: Vec<_> = prepared.source_names().into_iter().flatten().filter(is_wanted).collect();
        if sources.is_empty() || rule.definition.is_temp {
            return Err(RuleRefusal::NoPosition { rule: id.clone(), stream: stream.into() }.into());
        }
        let queue =
            self.queues.logs().get(&self.catalog().declared(stream, None)?.declaration.relation.options.datasource)?;
        if let Start::Offset(offset) = start
            && !(queue.first()..=queue.end()).contains(&offset)
        {
            let name = queue.name().into();
            return Err(RuleRefusal::OffsetOutsideQueue {
                queue: name,
                first: queue.first(),
                end: queue.end(),
                offset,
            }
            .into());
        }
        let position = blocking(move || queue.locate(start)).await?;
        self.reopen_sources(id).await?;
        for name in sources {
            self.checkpointer.stage((Section::Checkpoint, name, Some(position.offset())));
        }
        Ok(())
    }

    async fn move_source(&mut self, id: &Text, stream: &str, position: &Map<String, Json>) -> Result<()> {
        let prepared = self.planner.replan(id)?;
        let mut moves = Vec::new();
        for (index, (input, plan)) in prepared.plan.inputs.iter().zip(&prepared.sources).enumerate() {
            if let (SourceKind::Connector(source), None) = (&plan.kind, &plan.sharing)
                && input.relation.name == stream
            {
                moves.push((index, source.offset_at(position).map_err(EngineError::invalid)?));
            }
        }
        if moves.is_empty() || !self.is_running(id) {
            return Err(RuleRefusal::NoOwnSource { rule: id.clone(), stream: stream.into() }.into());
        }
        self.reopen_sources(id).await?;
        for (index, offset) in moves {
            if !self.supervisor.start_input_at(id, index, offset) {
                return Err(RuleRefusal::CannotRestart(id.clone()).into());
            }
        }
        Ok(())
    }

    /// Restarts the rule if it is running. The old run's sources save their positions as they close, and the
    /// new one's open when the transaction ends, so a position that is set in between wins.
    async fn reopen_sources(&mut self, id: &Text) -> Result<()> {
        let Some(serial) = self.supervisor.run_of(id).map(|run| run.serial) else { return Ok(()) };
        self.restart([id.clone()].into()).await;
        if self.supervisor.run_of(id).is_some_and(|run| run.serial == serial) {
            Err(RuleRefusal::CannotRestart(id.clone()).into())
        } else {
            Ok(())
        }
    }
}
