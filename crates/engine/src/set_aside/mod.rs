//! What rules have given up, kept whole on disk: refused messages, failed and late rows, and orphaned backlogs.
//!
//! Invariant: nothing leaves here unless a person sends it again, drops it or deletes its rule, or the action of an
//! orphaned backlog returns. At the bound a refused message waits in its outbox, and a row is only counted.

mod closed_backlog;
mod commands;
mod entry;
mod former_templates;
mod lists;
mod ownership;
mod parking;
mod resend;
mod rule;

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_connector::delivery::NoRoom;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{StateReader, StateWriter, Text};
use brooklet_core::settings::Limits;
use brooklet_store::{Section, Store, StoreError};
pub(crate) use closed_backlog::ClosedBacklog;
pub use commands::{Dropped, Pages, Retried, Selection, SetAsideItem};
pub use entry::{Content, KeptMessage, SetAsideEntry, SetAsideKind};
pub(crate) use former_templates::{FormerTemplates, FormerTemplatesUpdate};
use lists::{Importance, Lists};
pub(crate) use ownership::{Destination, Ownership, backlog_name};
pub(crate) use parking::Parking;
use parking_lot::Mutex;
pub(crate) use resend::{Resend, Resent};
pub use rule::{RuleSetAside, message_as_row};

use crate::checkpoint::Checkpoints;
use crate::records::Write;
use crate::run::queue_prefix;

/// Starts the name of the setting that holds a rule's [`Ownership`].
const OWNERSHIP_PREFIX: &str = "backlogs/";

/// The bounds are shares of this, or of `limits.outbox_bytes` if that is less.
const MAX_BASE_BYTES: u64 = 256 << 20;

/// How much one rule has set aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetAsideTotals {
    /// Messages that their receivers do not take.
    pub refused: u64,
    /// Rows that failed.
    pub failed: u64,
    /// Rows that came late.
    pub late: u64,
    /// Messages in the backlogs of actions that are gone.
    pub orphaned: u64,
    /// Failed and late rows that there was no room for.
    pub not_kept: u64,
    /// Without the orphaned backlogs.
    pub bytes: u64,
    /// Whether a bound is reached. Refused messages then wait, or rows are not kept.
    #[serde(rename = "full")]
    pub is_full: bool,
}

/// The undelivered messages of an action that is gone, or whose rule is.
#[derive(Clone, Debug, serde::Serialize, schemars::JsonSchema)]
pub struct OrphanedBacklog {
    /// Such as `0-mqtt`.
    pub name: Text,
    /// The action's type and address.
    pub destination: String,
    pub messages: u64,
    /// Whether each payload is a row with its types.
    #[serde(skip)]
    pub holds_rows: bool,
}

/// The store of what all rules have set aside.
pub struct SetAside {
    lists: Arc<Lists>,
    checkpoints: Arc<Checkpoints>,
    /// Of the rules whose backlogs are not simply numbered by position.
    backlogs: Mutex<BTreeMap<Text, Backlogs>>,
    former_templates: FormerTemplates,
    /// `limits.outbox_bytes`.
    quota: u64,
    /// Held by whoever sends entries again or drops them, so that none is sent twice.
    command: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Backlogs {
    ownership: Ownership,
    /// The messages in each backlog that no action has. `None` until they have been counted.
    orphaned: Option<Vec<OrphanedBacklog>>,
}

/// The name under which the queue of a rule's backlog is stored.
pub(crate) fn queue_name(rule: &str, backlog: &str) -> String {
    format!("{}out/{backlog}", queue_prefix(rule))
}

/// The write that stores a rule's ownership, or with `None` deletes it.
pub(crate) fn ownership_write(rule: &str, ownership: Option<&Ownership>) -> Write {
    let record = ownership.map(|ownership| {
        let mut into = StateWriter::default();
        into.put(ownership);
        into.into_bytes()
    });
    (Section::Settings, format!("{OWNERSHIP_PREFIX}{rule}"), record)
}

impl SetAside {
    /// It blocks.
    pub(crate) fn open(store: &Store, checkpoints: &Arc<Checkpoints>, limits: &Limits) -> Result<Self, StoreError> {
        let mut backlogs = BTreeMap::new();
        for (name, record) in store.list(Section::Settings)? {
            if let Some(rule) = name.strip_prefix(OWNERSHIP_PREFIX) {
                let ownership = StateReader::new(&record).get().map_err(|it| store.damaged_log(&name, &it))?;
                backlogs.insert(rule.into(), Backlogs { ownership, orphaned: None });
            }
        }
        Ok(Self {
            lists: Lists::open(store.clone(), checkpoints)?,
            checkpoints: checkpoints.clone(),
            backlogs: Mutex::new(backlogs),
            former_templates: FormerTemplates::load(store)?,
            quota: limits.outbox_bytes,
            command: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn checkpoints(&self) -> &Arc<Checkpoints> {
        &self.checkpoints
    }

    pub(crate) fn former_templates(&self) -> &FormerTemplates {
        &self.former_templates
    }

    /// It reads no disk, and holds for a rule that is stopped or gone too.
    pub fn totals(&self, rule: &str) -> SetAsideTotals {
        let [refused, failed, late] = SetAsideKind::ALL.map(|kind| self.lists.size(&kind.list(rule)));
        SetAsideTotals {
            refused: refused.entries,
            failed: failed.entries,
            late: late.entries,
            orphaned: self.orphaned_backlogs(rule).iter().map(|backlog| backlog.messages).sum(),
            not_kept: failed.turned_away + late.turned_away,
            bytes: refused.bytes + failed.bytes + late.bytes,
            is_full: SetAsideKind::ALL.into_iter().any(|kind| self.is_full(rule, kind)),
        }
    }

    pub fn orphaned_backlogs(&self, rule: &str) -> Vec<OrphanedBacklog> {
        self.backlogs.lock().get(rule).and_then(|backlogs| backlogs.orphaned.clone()).unwrap_or_default()
    }

    /// The rules that have something set aside, with those that are gone.
    pub fn rules(&self) -> BTreeMap<Text, SetAsideTotals> {
        let mut rules = self.rules_with_lists();
        rules.extend(self.backlogs.lock().keys().cloned());
        let totals = rules.into_iter().map(|rule| (self.totals(&rule), rule));
        totals.filter(|(it, _)| it.bytes + it.orphaned + it.not_kept > 0).map(|(it, rule)| (rule, it)).collect_map()
    }

    /// One name for each list.
    pub(crate) fn rules_with_lists(&self) -> Vec<Text> {
        self.lists.sizes("").iter().filter_map(|(list, _)| Some(list.split_once('/')?.0.into())).collect()
    }

    pub(crate) fn has_entries(&self, rule: &str) -> bool {
        self.totals(rule).bytes > 0
    }

    /// Rows have smaller bounds of their own, so that they never crowd messages out.
    fn is_full(&self, rule: &str, kind: SetAsideKind) -> bool {
        let bytes = self.lists.size(&kind.list(rule)).bytes;
        let base = self.quota.min(MAX_BASE_BYTES);
        match kind {
            _ if bytes > 0 && !self.lists.has_disk_room() => true,
            SetAsideKind::Refused => bytes > base / 4,
            SetAsideKind::Failed | SetAsideKind::Late => bytes > base / 16 || self.lists.bytes() > 4 * MAX_BASE_BYTES,
        }
    }

    /// `entry` is called only if there is room.
    fn add(&self, rule: &str, kind: SetAsideKind, entry: impl FnOnce() -> SetAsideEntry) -> Result<(), NoRoom> {
        let list = kind.list(rule);
        if self.is_full(rule, kind) || self.lists.is_backed_up() {
            if kind != SetAsideKind::Refused {
                self.lists.turn_away(&list);
            }
            return Err(NoRoom);
        }
        let mut into = StateWriter::default();
        into.put(&entry());
        let importance = if kind == SetAsideKind::Refused { Importance::Vital } else { Importance::Expendable };
        self.lists.push(&list, into.into_bytes(), importance);
        Ok(())
    }

    /// Where the messages of a backlog's failing destinations wait.
    pub(crate) fn parking(&self, rule: &str, backlog: &str) -> Parking {
        Parking::open(self.lists.clone(), format!("{rule}/parked/{backlog}/"), self.quota)
    }

    /// `None` for a rule whose backlogs are numbered by position.
    pub(crate) fn ownership(&self, rule: &str) -> Option<Ownership> {
        self.backlogs.lock().get(rule).map(|backlogs| backlogs.ownership.clone())
    }

    /// The rule's orphaned backlogs are to be counted afresh.
    pub(crate) fn set_ownership(&self, rule: &str, ownership: Option<Ownership>) {
        let mut backlogs = self.backlogs.lock();
        match ownership {
            Some(ownership) => backlogs.insert(rule.into(), Backlogs { ownership, orphaned: None }),
            None => backlogs.remove(rule),
        };
    }

    /// The rules whose orphaned backlogs have yet to be counted.
    pub(crate) fn uncounted(&self) -> Vec<(Text, Ownership)> {
        let backlogs = self.backlogs.lock();
        let uncounted = backlogs.iter().filter(|(_, backlogs)| backlogs.orphaned.is_none());
        uncounted.map(|(rule, backlogs)| (rule.clone(), backlogs.ownership.clone())).collect()
    }

    pub(crate) fn set_orphaned(&self, rule: &str, orphaned: Vec<OrphanedBacklog>) {
        if let Some(backlogs) = self.backlogs.lock().get_mut(rule) {
            backlogs.orphaned = Some(orphaned);
        }
    }

    /// Deletes all lists of a rule. It blocks.
    pub(crate) fn clear(&self, rule: &str) -> Result<(), StoreError> {
        self.lists.sizes(&format!("{rule}/")).iter().try_for_each(|(list, _)| self.lists.clear(list).map(drop))
    }
}
