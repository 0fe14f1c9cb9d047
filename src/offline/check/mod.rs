//! All that can be said of the rule files and their tests without running them.

use std::net::SocketAddr;

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_core::clock::Clock;
use brooklet_core::secrets::hide_secrets;
use brooklet_store::Store;

use super::Site;
use super::test::{self, is_test_file};
use crate::connector::mqtt::Home;
use crate::engine::sandbox::Confined;
use crate::engine::{Checked, EngineError, Listing, Remark, RuleFolder};

/// The remarks are in the order of their places.
pub fn check(site: &Site) -> Result<Checked, EngineError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(EngineError::invalid)?;
    let mut checked = runtime.block_on(check_rules(site))?;
    for path in Listing::matching(&site.rules, is_test_file).files {
        checked.files += 1;
        checked.remarks.extend(test::read(&path, &site.limits).err().map(Remark::error));
    }
    checked.remarks.iter_mut().for_each(|remark| remark.message = hide_secrets(&remark.message).into_owned());
    checked.remarks.sort_by(|a, b| (&a.file, a.line, a.column).cmp(&(&b.file, b.line, b.column)));
    Ok(checked)
}

async fn check_rules(site: &Site) -> Result<Checked, EngineError> {
    let home = if site.has_own_broker {
        let broker = Broker::open(BrokerConfig::default(), &site.limits, &Store::in_memory(), Clock::Wall)?;
        let port = site.broker.rsplit(':').next().and_then(|port| port.parse().ok());
        let by_name = port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        Home::BuiltIn { broker, address: site.broker.parse().ok().or(by_name) }
    } else {
        Home::Outside(site.broker.clone())
    };
    let engine = Confined::for_checking(site.presets.clone(), site.settings(Clock::Wall), home).await?;
    RuleFolder::new(&engine, &site.rules).check().await
}

#[cfg(test)]
mod tests;
