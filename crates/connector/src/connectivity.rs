//! Whether a source or sink can reach its outside system, and what else is wrong there, for the rule's health.

use std::sync::atomic::{AtomicU32, Ordering};

use brooklet_core::data::{Timestamp, now};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectivityState {
    #[default]
    Connecting,
    Up,
    Down,
}

#[derive(Clone, Debug, Default)]
pub struct ConnectivityStatus {
    pub state: ConnectivityState,
    pub last_try: Timestamp,
    pub last_up: Timestamp,
    pub last_down: Timestamp,
    pub last_failure: String,
    /// What the connector suggests against the failures.
    pub hint: Option<String>,
    /// How the link gives less than was asked of it, although it works.
    pub degradation: Option<String>,
    /// The messages that the outside system is known to have dropped, since the link was opened.
    pub lost_messages: u64,
    /// When the latest of those losses was noticed.
    pub last_loss: Timestamp,
    pub last_loss_reason: String,
}

/// Written by the connector and read by the engine.
#[derive(Debug, Default)]
pub struct Connectivity(Mutex<ConnectivityStatus>, AtomicU32);

impl Connectivity {
    pub fn up(&self) {
        let mut status = self.0.lock();
        if status.state != ConnectivityState::Up {
            status.last_try = now();
            status.state = ConnectivityState::Up;
            status.last_up = status.last_try;
        }
    }

    /// Called for every attempt that fails.
    pub fn down(&self, reason: impl ToString) {
        let mut status = self.0.lock();
        status.last_try = now();
        if status.state != ConnectivityState::Down {
            status.state = ConnectivityState::Down;
            status.last_down = status.last_try;
        }
        status.last_failure = reason.to_string();
    }

    /// Takes back a failure that no further attempt will confirm or end. A link that goes on trying reports it again.
    pub fn forget_failure(&self) {
        let mut status = self.0.lock();
        if status.state == ConnectivityState::Down {
            status.state = ConnectivityState::Connecting;
        }
    }

    /// Suggests a remedy, which is shown beside the link's failures. `None` takes it back.
    pub fn set_hint(&self, hint: Option<String>) {
        self.0.lock().hint = hint;
    }

    /// Says that the link works with a weaker guarantee than was asked for, and how to mend that. `None` takes it back.
    pub fn set_degradation(&self, degradation: Option<String>) {
        self.0.lock().degradation = degradation;
    }

    /// Counts messages that the outside system dropped before they could be read.
    pub fn note_lost(&self, messages: u64, reason: impl ToString) {
        let mut status = self.0.lock();
        status.lost_messages += messages;
        status.last_loss = now();
        status.last_loss_reason = reason.to_string();
    }

    /// For a source that reads a log: whatever tells that log from all others.
    pub fn name_log(&self, identity: &str) {
        self.1.store(crc32fast::hash(identity.as_bytes()), Ordering::Relaxed);
    }

    pub fn log_name(&self) -> u32 {
        self.1.load(Ordering::Relaxed)
    }

    pub fn state(&self) -> ConnectivityState {
        self.0.lock().state
    }

    pub fn status(&self) -> ConnectivityStatus {
        self.0.lock().clone()
    }
}
