//! Upgrades a data folder of format 1 when the engine opens it.
//!
//! Invariant: all that an upgrade changes is written in one transaction, before any rule starts. So a folder whose
//! upgrade was killed is either as the older build left it, or lacks only its new format version.

mod definitions;
mod state;
#[cfg(test)]
mod tests;

use brooklet_store::{FORMAT_VERSION, Section};

pub(super) use self::state::rule_state;
use super::error::Result;
use super::{Controller, blocking};

/// The setting that the upgrade's transaction stores, since the file with the format version is no part of it.
const UPGRADED: &str = "upgraded/2";

impl Controller {
    /// Loads the definitions, and brings a folder of an older format up to date.
    pub(super) async fn load_and_upgrade(&mut self) -> Result<()> {
        let store = self.core.store.clone();
        if store.format_version() == FORMAT_VERSION {
            return self.load(Vec::new()).await;
        }
        let reader = store.clone();
        match blocking(move || reader.get(Section::Settings, UPGRADED)).await? {
            Some(_) => self.load(Vec::new()).await?,
            None => self.upgrade_format_1().await?,
        }
        blocking(move || store.mark_upgraded()).await?;
        tracing::info!("the data folder is upgraded to format {FORMAT_VERSION}");
        Ok(())
    }

    async fn upgrade_format_1(&mut self) -> Result<()> {
        let core = self.core.clone();
        let mut writes = blocking(move || definitions::rewrite(&core)).await?;
        self.load(writes.clone()).await?;
        let core = self.core.clone();
        let mut writes = blocking(move || state::follow_rewritten_graphs(&core, &mut writes).map(|()| writes)).await?;
        writes.push((Section::Settings, UPGRADED.to_owned(), Some(Vec::new())));
        let store = self.core.store.clone();
        blocking(move || store.write(writes)).await
    }
}
