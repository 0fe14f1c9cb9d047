//! Attaches a rule to its sources, and notes where their history ends for its warm-up.

use brooklet_core::data::Text;

use super::Supervisor;
use crate::past::warm_up::WarmUp;
use crate::planner::connectors::SourceKind;
use crate::rule::Prepared;
use crate::run::RuleInputs;

impl Supervisor {
    /// A run of the rule that is there hands its place on each source over. Whether the warm-up is needed is known only
    /// once that run has left its state.
    pub(super) async fn attach(
        &mut self,
        id: &Text,
        prepared: &mut Prepared,
        is_durable: bool,
    ) -> (RuleInputs, Option<WarmUp>) {
        let length = prepared.options.warm_up.filter(|_| prepared.plan.pipeline.is_stateful());
        // A memory stream's history is the results of other rules, so none of those may be on its way.
        let reads_memory = prepared.sources.iter().any(|source| matches!(source.kind, SourceKind::Memory(_)));
        let paused = match length.is_some() && reads_memory {
            true => Some(self.pause_durable_rules().await),
            false => None,
        };
        let replaced = self.runs.get(id).map(|run| &run.rule_inputs);
        let rule_inputs = RuleInputs::attach(id, prepared, is_durable, &mut self.sources, replaced);
        let planner = &self.context.planner;
        let warm_up =
            length.map(|length| WarmUp::new(planner, length, &prepared.plan.inputs, rule_inputs.history_positions()));
        for rule in paused.into_iter().flat_map(|paused| paused.rules) {
            rule.put_off(&mut self.context.checkpoints.pending_writes());
        }
        (rule_inputs, warm_up)
    }
}
