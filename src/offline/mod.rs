//! What can be done with rules and no server: checking them, testing them, and running a query over a file.
//!
//! Invariant: nothing here opens a socket or changes the data folder.

pub mod check;
#[cfg(test)]
mod fixture;
pub mod replay;
pub mod test;

use std::path::PathBuf;

use brooklet_core::clock::Clock;
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;

use crate::connector::web::Listening;
use crate::engine::{Presets, Settings};

/// The gateway that some rules are meant for, as its configuration describes it.
#[derive(Clone)]
pub struct Site {
    pub rules: PathBuf,
    /// Where relative file paths start.
    pub data: PathBuf,
    pub file_roots: Vec<PathBuf>,
    pub limits: Limits,
    pub zone: TimeZone,
    /// The address of the broker that is meant where none is named.
    pub broker: String,
    pub has_own_broker: bool,
    pub presets: Presets,
}

impl Site {
    pub async fn engine_for_checking(&self) -> crate::engine::Result<crate::engine::Engine> {
        let default_broker = crate::connector::mqtt::DefaultBroker::Outside(self.broker.clone());
        crate::engine::sandbox::SandboxedEngine::for_checking(
            self.presets.clone(),
            self.settings(Clock::Wall),
            default_broker,
        )
        .await
    }

    fn settings(&self, clock: Clock) -> Settings {
        Settings {
            limits: self.limits,
            zone: self.zone.clone(),
            clock,
            data: self.data.clone(),
            file_roots: self.file_roots.clone(),
            processors: Default::default(),
            push: Some(Listening::closed()),
            // Tests see the whole of each stream, whichever node's configuration is at hand.
            assignment: Default::default(),
        }
    }
}
