//! Moves a running rule within a source that knows its places by value, as the sql source does.

use serde_json::{Map, Value as Json};

use super::Control;
use super::catalog::Dry;
use super::connectors::SourceKind;
use super::error::{EngineError, Result};
use super::rule::prepare;
use crate::data::Text;

impl Control {
    pub(super) async fn move_source(&mut self, id: &Text, stream: &str, place: &Map<String, Json>) -> Result<()> {
        let prepared = prepare(&self.core, &self.core.rule(id)?.definition, &Dry(&self.core))?;
        let mut moves = Vec::new();
        for (index, (input, plan)) in prepared.plan.inputs.iter().zip(&prepared.sources).enumerate() {
            if let (SourceKind::Connector(source), None) = (&plan.kind, &plan.sharing)
                && input.relation.name == stream
            {
                moves.push((index, source.bookmark_at(place).map_err(EngineError::invalid)?));
            }
        }
        let serial = self.runs.get(id).map(|run| run.serial).filter(|_| !moves.is_empty()).ok_or_else(|| {
            EngineError::Invalid(format!("the rule `{id}` must be running, and read `{stream}` without SHARED"))
        })?;
        // The old run's source saves its place as it closes, and the new one's opens when the turn ends.
        self.reconcile(id, true).await;
        let run =
            self.runs.get(id).filter(|run| run.serial != serial).ok_or_else(|| {
                EngineError::Invalid(format!("the rule `{id}` cannot be restarted; its status says why"))
            })?;
        for (index, bookmark) in moves {
            self.feeds.start_at(&run.intake, index, bookmark);
        }
        Ok(())
    }
}
