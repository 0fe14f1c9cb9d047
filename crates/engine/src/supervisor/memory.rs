//! Rules that were stopped for want of memory, and their way back.
//!
//! Invariant: saved state is not taken up unless there is room for it. Each such rule may have filled the budget by
//! itself, so a server that restored them all could not start.

use brooklet_core::memory::OutOfMemory;
use brooklet_store::Section;

use super::Supervisor;
use crate::error::{EngineError, Result};
use crate::records::Write;
use crate::rule::Rule;

fn record_name(rule: &str) -> String {
    format!("needed memory/{rule}")
}

/// The write that forgets what a rule held when it was stopped for want of memory.
pub(crate) fn needed_memory_deletion(rule: &str) -> Write {
    (Section::Settings, record_name(rule), None)
}

impl Supervisor {
    /// The rule has stopped, and its state is staged.
    pub(super) fn fail_for_memory(&mut self, rule: &Rule, shortage: OutOfMemory) {
        let needed = (shortage.needed as u64).to_le_bytes().to_vec();
        self.stage_write((Section::Settings, record_name(&rule.definition.id), Some(needed)));
        self.fail(rule, &format!("{shortage}. The rule was the largest, and is stopped with its state kept"));
    }

    /// What the rule held when it was stopped for want of memory, unless it has run since.
    pub(super) fn needed_memory(&self, rule: &str) -> Option<usize> {
        let record = self.context.checkpoints.pending_writes().read(Section::Settings, &record_name(rule)).ok()??;
        u64::from_le_bytes(record.try_into().ok()?).try_into().ok()
    }

    /// Fails if there is no room for the rule's saved state, which then stays as it is.
    pub(super) fn admit(&self, rule: &str, saved: Option<&[u8]>) -> Result<()> {
        let needed = self.needed_memory(rule);
        let bytes = saved.map_or(0, |saved| needed.unwrap_or(saved.len()));
        let admitted = self.context.tables.memory().admit(bytes);
        admitted.map_err(|shortage| EngineError::invalid(format!("{shortage}. The rule's state is kept")))?;
        if needed.is_some() {
            self.stage_write(needed_memory_deletion(rule));
        }
        Ok(())
    }
}
