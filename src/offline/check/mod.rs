//! All that can be said of the rule files and their tests without running them.

use std::net::SocketAddr;

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactSort;
use brooklet_core::secrets::hide_secrets;
use brooklet_engine::EngineError;
use brooklet_engine::sandbox::SandboxedEngine;
use brooklet_store::Store;

use super::Site;
use super::test::{self, is_test_file};
use crate::rule_files::{Checked, FileDiagnostic, Listing, RuleFolder};

/// The diagnostics are in the order of their places.
pub fn check(site: &Site) -> Result<Checked, EngineError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(EngineError::invalid)?;
    let mut checked = runtime.block_on(check_rules(site))?;
    for path in Listing::matching(&site.rules, is_test_file).files {
        checked.files += 1;
        checked.diagnostics.extend(test::read(&path, &site.limits).err().map(FileDiagnostic::error));
    }
    checked
        .diagnostics
        .iter_mut()
        .for_each(|diagnostic| diagnostic.message = hide_secrets(&diagnostic.message).into_owned());
    checked.diagnostics.compact_sort_by(|a, b| (&a.file, a.line, a.column).cmp(&(&b.file, b.line, b.column)));
    Ok(checked)
}

async fn check_rules(site: &Site) -> Result<Checked, EngineError> {
    let default_broker = if site.has_own_broker {
        let broker = Broker::open(BrokerConfig::default(), &site.limits, &Store::in_memory(), Clock::Wall)?;
        let port = site.broker.rsplit(':').next().and_then(|port| port.parse().ok());
        let by_name = port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        DefaultBroker::BuiltIn { broker, address: site.broker.parse().ok().or(by_name) }
    } else {
        DefaultBroker::Outside(site.broker.clone())
    };
    let connectors = site.connectors(default_broker, Clock::Wall)?;
    let engine = SandboxedEngine::for_checking(site.presets.clone(), site.settings(Clock::Wall), connectors).await?;
    RuleFolder::new(&engine, &site.rules).with_variables(site.variables.clone()).check().await
}

#[cfg(test)]
mod tests;
