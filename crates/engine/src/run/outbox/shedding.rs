//! What a full outbox does: make its rule wait, or drop its oldest messages.

use std::time::Duration;

use brooklet_connector::{Connectivity, ConnectivityState};
use tokio::time::Instant;

use super::task::State;

/// A receiver that makes no room for so long is too slow to hold devices and other rules up for.
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);
/// For so long after it has shed, an outbox that is full again does not wait.
const SHEDDING_LASTS: Duration = Duration::from_secs(30);

/// What an outbox does when it has reached its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// The rule has a `qos`, so its input waits.
    Wait,
    /// The rule has its sources to itself, such as files, so it can wait for a receiver that is only slow.
    ShedIfDown,
    /// A wait would hold up devices, or other rules on the same stream.
    ShedIfDownOrSlow,
    /// The rule is on a cycle, where waiting could deadlock.
    Shed,
}

/// Keeps one outbox within its bounds.
pub struct Shedding {
    when_full: WhenFull,
    /// How many messages may wait, besides the limit in bytes.
    max_messages: usize,
    full_since: Option<Instant>,
    last_shed: Option<Instant>,
}

impl Shedding {
    pub fn new(when_full: WhenFull, max_messages: Option<usize>) -> Self {
        Self { when_full, max_messages: max_messages.unwrap_or(usize::MAX), full_since: None, last_shed: None }
    }

    pub fn would_overflow(&self, state: &State, messages: usize) -> bool {
        let waiting = countable(state);
        state.storage.is_full() || (waiting > 0 && waiting.saturating_add(messages) > self.max_messages)
    }

    /// Sheds the oldest messages if it must and may. Returns whether there is room.
    pub fn make_room(&mut self, state: &mut State, connectivity: &Connectivity) -> bool {
        if self.would_overflow(state, 0) {
            let is_down = connectivity.state() != ConnectivityState::Up || state.policy.is_held_up();
            if !self.may_shed(is_down) {
                return false;
            }
            self.shed(state);
        }
        self.full_since = None;
        true
    }

    fn may_shed(&mut self, is_down: bool) -> bool {
        let full_since = *self.full_since.get_or_insert_with(Instant::now);
        let has_shed_lately = self.last_shed.is_some_and(|time| time.elapsed() < SHEDDING_LASTS);
        match self.when_full {
            WhenFull::Wait => false,
            WhenFull::ShedIfDown => is_down,
            WhenFull::ShedIfDownOrSlow => is_down || has_shed_lately || full_since.elapsed() >= ROOM_TIMEOUT,
            WhenFull::Shed => true,
        }
    }

    fn shed(&mut self, state: &mut State) {
        let cause = state.storage.why_full();
        let mut shed = state.storage.shed_until_room();
        let excess = countable(state).saturating_sub(self.max_messages);
        let from_front = state.policy.shed(excess);
        shed += from_front + state.storage.shed(excess - from_front);
        state.storage.note_shed(shed, &cause);
        state.report();
        self.last_shed = Some(Instant::now());
    }
}

/// The messages that count against `maxDiskCache`: not those on their way, nor those that are parked.
fn countable(state: &State) -> usize {
    state.storage.queued() + state.policy.spare()
}
