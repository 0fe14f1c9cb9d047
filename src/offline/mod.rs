//! What can be done with rules and no server: checking them, testing them, and running a query over a file.
//!
//! Invariant: nothing here opens a socket or changes the data folder.

pub mod check;
#[cfg(test)]
pub mod fixture;
pub mod replay;
pub mod test;

use std::path::PathBuf;

use brooklet_connector::Registry;
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_connectors::{Listening, Setup};
use brooklet_core::clock::Clock;
use brooklet_core::settings::Limits;
use brooklet_engine::sandbox::SandboxedEngine;
use brooklet_engine::{Presets, Settings};
use brooklet_store::{Store, StoreError};
use jiff::tz::TimeZone;

use crate::rule_files::SiteVariables;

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
    pub variables: SiteVariables,
}

impl Site {
    /// That of a running server, for rules that are given and not read from a folder.
    pub fn of(engine: &brooklet_engine::Engine) -> Self {
        let settings = engine.settings();
        Self {
            rules: PathBuf::new(),
            data: settings.data.clone(),
            file_roots: settings.file_roots.clone(),
            limits: settings.limits,
            zone: engine.planner().zone(),
            broker: "tcp://127.0.0.1:1883".to_owned(),
            has_own_broker: true,
            presets: engine.planner().presets().clone(),
            variables: SiteVariables::default(),
        }
    }

    pub async fn engine_for_checking(&self) -> brooklet_engine::Result<brooklet_engine::Engine> {
        let connectors = self.connectors(DefaultBroker::Outside(self.broker.clone()), Clock::Wall)?;
        SandboxedEngine::for_checking(self.presets.clone(), self.settings(Clock::Wall), connectors).await
    }

    /// The real connectors, for a sandbox to wrap.
    fn connectors(&self, default_broker: DefaultBroker, clock: Clock) -> Result<Registry, StoreError> {
        let push = Some(Listening::closed());
        brooklet_connectors::registry(Setup {
            store: Store::in_memory(),
            clock,
            limits: self.limits,
            default_broker,
            push,
        })
    }

    fn settings(&self, clock: Clock) -> Settings {
        Settings {
            limits: self.limits,
            zone: self.zone.clone(),
            clock,
            data: self.data.clone(),
            file_roots: self.file_roots.clone(),
            processors: Default::default(),
            interpreter: crate::ekuiper::scripts::INTERPRETER,
            // Tests see the whole of each stream, whichever node's configuration is at hand.
            assignment: Default::default(),
            history: Default::default(),
        }
    }
}
