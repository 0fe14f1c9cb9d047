//! Which rules a change deletes with all that they hold, and which it only leaves absent.

use brooklet_core::data::Text;
use brooklet_store::Section;

use super::Controller;
use crate::catalog::{Catalog, Origin};
use crate::draft::Changes;
use crate::health::MessageCounts;
use crate::records::Write;
use crate::rule::{AbsentRule, AbsentRules, SavedVersion};
use crate::supervisor::needed_memory_deletion;

/// What becomes of the rules that are not in the catalog after a change.
pub(super) struct Departures {
    /// All that will be absent, whether by this change or an earlier one.
    pub absent_rules: AbsentRules,
    /// Those that were dropped on request, or have been absent for too long.
    pub deleted: Vec<Text>,
}

impl Controller {
    /// Only its file can drop a file's rule, so such a drop is never a request to delete it.
    pub(super) fn departures(&self, changes: &Changes, catalog: &Catalog) -> Departures {
        let now = self.planner.settings().clock.now();
        let mut absent_rules = catalog.absent_rules().clone();
        let mut deleted = Vec::new();
        for (id, new) in &changes.rules {
            absent_rules.remove(id);
            match catalog.find_rule(id) {
                _ if new.is_some() => {}
                Some(old) if old.origin != Origin::Api && !old.definition.is_temp => {
                    let absent = AbsentRule {
                        since: now,
                        sources: catalog.graph().get(id).map(|it| it.sources.clone()).unwrap_or_default(),
                        declared_triggered: old.definition.triggered,
                        triggered: old.status.state().triggered,
                    };
                    absent_rules.insert(id.clone(), absent);
                }
                _ => deleted.push(id.clone()),
            }
        }
        // Undelivered messages, and what is set aside, never go unless somebody asks for that.
        let is_over =
            |id: &Text, absent: &mut AbsentRule| absent.has_expired(now) && self.set_aside.ownership(id).is_none();
        deleted.extend(absent_rules.extract_if(.., is_over).map(|(id, _)| id));
        Departures { absent_rules, deleted }
    }
}

/// The records that turn the stored `old` into `new`.
pub(super) fn absence_writes(old: &AbsentRules, new: &AbsentRules) -> Vec<Write> {
    let ended = old.keys().filter(|id| !new.contains_key(*id));
    let begun = new.keys().filter(|id| !old.contains_key(*id));
    ended.chain(begun).map(|id| AbsentRule::write(id, new.get(id))).collect()
}

/// The writes that delete the state of a rule.
pub(super) fn state_deletions(id: &str) -> Vec<Write> {
    vec![
        (Section::RuleState, id.to_owned(), None),
        SavedVersion::write(id, None),
        MessageCounts::default().write(id),
        needed_memory_deletion(id),
    ]
}
