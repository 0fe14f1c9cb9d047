//! Stands in for `mod.rs` in a build without the cargo feature `server`, where [`Config::load`] refuses its settings.

use brooklet_broker::Broker;
use brooklet_connectors::Listening;
use brooklet_core::settings::LogControl;
use brooklet_core::tasks;
use brooklet_engine::Engine;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::config::Config;
use super::reload::ListenerAccess;
use crate::rule_files::RuleFolder;

pub struct Rest {
    pub push: Option<Listening>,
    pub access: Vec<ListenerAccess>,
}

pub fn http_access(_config: &Config) -> Result<Vec<ListenerAccess>, Failure> {
    Ok(Vec::new())
}

impl Rest {
    pub fn new(_config: &Config, _log: LogControl) -> Result<Self, Failure> {
        Ok(Self { push: None, access: Vec::new() })
    }

    pub fn bind(self) -> Result<Self, Failure> {
        Ok(self)
    }

    pub fn serve(
        self,
        engine: &Engine,
        _folder: RuleFolder,
        _broker: Option<Broker>,
        stopping: CancellationToken,
    ) -> Result<JoinHandle<()>, Failure> {
        tracing::info!(rules = engine.catalog().rule_count(), "the gateway is running, with no REST interface");
        Ok(tasks::spawn(stopping.cancelled_owned()))
    }
}
