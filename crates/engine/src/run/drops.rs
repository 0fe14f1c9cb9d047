//! The rows that a run has dropped or set aside, and when it last did.
//!
//! The inbox and the set-aside store have counters and no clock. So what they count gets the time at which it is first
//! seen here, which the health's log does every second or so.

use brooklet_core::data::{RowError, Timestamp};

use crate::health::Loss;
use crate::set_aside::SetAsideTotals;

const DROPPED_INPUT: &str =
    "the rule was behind, so rows were dropped in front of it; ask `brooklet why` what holds it up";
const NOT_KEPT: &str = "there is no room to set failed or late rows aside; retry or drop those that are kept";

/// The rows that one run has dropped or set aside.
#[derive(Clone)]
pub(super) struct Drops {
    pub on_cycle: u64,
    /// Those that there was no room to set aside.
    pub not_kept: u64,
    pub last_loss: Option<Loss>,
    pub last_late_row: Option<Timestamp>,
    seen_in_inbox: u64,
    seen_set_aside: SetAsideTotals,
}

impl Drops {
    /// `set_aside` is what earlier runs have left.
    pub fn new(set_aside: SetAsideTotals) -> Self {
        Self {
            on_cycle: 0,
            not_kept: 0,
            last_loss: None,
            last_late_row: None,
            seen_in_inbox: 0,
            seen_set_aside: set_aside,
        }
    }

    pub fn note_on_cycle(&mut self, rows: usize, reason: &RowError, now: Timestamp) {
        self.on_cycle += rows as u64;
        self.last_loss = Some(Loss { time: now, reason: reason.to_string() });
    }

    /// Takes note of whatever the two counters have gained since the last call.
    pub fn observe(&mut self, dropped_by_inbox: u64, set_aside: SetAsideTotals, now: Timestamp) {
        if dropped_by_inbox > self.seen_in_inbox {
            self.last_loss = Some(Loss { time: now, reason: DROPPED_INPUT.to_owned() });
        }
        if set_aside.not_kept > self.seen_set_aside.not_kept {
            self.not_kept += set_aside.not_kept - self.seen_set_aside.not_kept;
            self.last_loss = Some(Loss { time: now, reason: NOT_KEPT.to_owned() });
        }
        if set_aside.late > self.seen_set_aside.late {
            self.last_late_row = Some(now);
        }
        self.seen_in_inbox = dropped_by_inbox;
        self.seen_set_aside = set_aside;
    }
}
