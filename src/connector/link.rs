//! Whether a source or sink can reach its outside system, for the rule's status.

use parking_lot::Mutex;

use crate::data::{Timestamp, now};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    #[default]
    Connecting,
    Up,
    Down,
}

#[derive(Clone, Debug, Default)]
pub struct LinkStatus {
    pub state: LinkState,
    pub last_try: Timestamp,
    pub last_up: Timestamp,
    pub last_down: Timestamp,
    pub last_failure: String,
}

/// Written by the connector and read by the engine.
#[derive(Debug, Default)]
pub struct Link(Mutex<LinkStatus>);

impl Link {
    pub fn up(&self) {
        let mut status = self.0.lock();
        if status.state != LinkState::Up {
            status.last_try = now();
            (status.state, status.last_up) = (LinkState::Up, status.last_try);
        }
    }

    /// Called for every attempt that fails.
    pub fn down(&self, reason: impl ToString) {
        let mut status = self.0.lock();
        status.last_try = now();
        if status.state != LinkState::Down {
            (status.state, status.last_down) = (LinkState::Down, status.last_try);
        }
        status.last_failure = reason.to_string();
    }

    pub fn state(&self) -> LinkState {
        self.0.lock().state
    }

    pub fn status(&self) -> LinkStatus {
        self.0.lock().clone()
    }
}
