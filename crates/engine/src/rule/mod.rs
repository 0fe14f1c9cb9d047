//! A rule as it is defined, checked and remembered. Running it is the job of the `run` module.

mod absent;
mod definition;
mod endpoints;
mod options;
mod prepare;
mod saved_version;
mod schedule;
mod status;
mod warm_up;

use std::sync::Arc;

use brooklet_core::secrets::Secrets;

pub use absent::{AbsentRule, AbsentRules};
pub use definition::{RuleDefinition, check_id, check_name, hide_in_rule};
pub use endpoints::{Endpoint, Endpoints};
pub use options::RuleOptions;
pub use prepare::{Prepared, prepare, prepare_new};
pub use saved_version::SavedVersion;
pub use schedule::Verdict;
pub use status::{FailedRow, MetricsSource, Phase, RuleStatus, RuleStatusState};

use super::catalog::Origin;

/// A rule in the catalog.
pub struct Rule {
    pub definition: RuleDefinition,
    pub origin: Origin,
    /// Outlives edits of the definition.
    pub status: Arc<RuleStatus>,
}

impl Rule {
    /// Whether the rule should run, when its schedule lets it.
    pub fn is_triggered(&self) -> bool {
        self.status.state().triggered.unwrap_or(self.definition.triggered)
    }

    /// The JSON as it was sent, with `triggered` brought up to date.
    pub fn text(&self, secrets: Secrets) -> String {
        let triggered = self.status.state().triggered;
        let updated = triggered.and_then(|triggered| self.definition.with("triggered", &triggered.into()).ok());
        let version = updated.as_ref().unwrap_or(&self.definition).version();
        if secrets == Secrets::Shown { version.text.to_owned() } else { hide_in_rule(version.as_written()) }
    }
}
