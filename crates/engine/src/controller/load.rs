//! Fills the catalog from the data folder, which it upgrades if that is of format 1.
//!
//! Invariant: all that an upgrade changes is written in one transaction, before any rule starts. So a folder whose
//! upgrade was killed is either as the older build left it, or lacks only its new format version.

use brooklet_core::compact::CompactCollect;
use brooklet_store::{FORMAT_VERSION, Section};

use super::Controller;
use crate::error::Result;
use crate::partitioning::claim_assignment;
use crate::records::{self, Write};
use crate::rule::{AbsentRule, prepare};
use crate::upgrade::{self, UPGRADED};
use crate::{blocking, conf_keys};

impl Controller {
    /// Loads the definitions, and brings a folder of an older format up to date.
    pub(crate) async fn load_and_upgrade(&mut self) -> Result<()> {
        let store = self.store.clone();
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
        let planner = self.planner.clone();
        let store = self.store.clone();
        let (mut writes, sets) = blocking(move || upgrade::rewrite_definitions(&planner, &store)).await?;
        writes.extend(conf_keys::writes(&sets));
        let conf_keys = self.catalog().conf_keys().with(&sets);
        self.catalog.publish(|catalog| catalog.with_conf_keys(conf_keys));
        self.load(writes.clone()).await?;

        let store = self.store.clone();
        blocking(move || -> Result<()> {
            upgrade::follow_rewritten_graphs(&store, &mut writes)?;
            writes.push((Section::Settings, UPGRADED.to_owned(), Some(Vec::new())));
            Ok(store.write(writes)?)
        })
        .await
    }

    /// `pending` holds the definitions that an upgrade has rewritten and not yet stored.
    async fn load(&mut self, pending: Vec<Write>) -> Result<()> {
        let store = self.store.clone();
        let planner = self.planner.clone();
        let tables = self.tables.clone();
        let queues = self.queues.clone();
        let catalog = self.catalog.clone();
        let rules = blocking(move || {
            let settings = planner.settings();
            let declarations = records::load_relations(&store, &pending, &settings.limits)?;
            declarations.iter().for_each(|declaration| declaration.add_secrets_to(planner.secrets()));
            let relations = declarations.into_iter().map(|it| (it.relation.name.clone(), Some(it)));
            let relations = tables.prepare(relations.collect_map())?;
            tables.connect(&relations);
            catalog.publish(|empty| relations.into_iter().fold(empty, |it, (name, new)| it.with_relation(&name, new)));
            claim_assignment(&store, settings.assignment, &catalog.get())?;
            queues.load(&planner)?;
            let absent_rules = AbsentRule::load_all(&store)?;
            catalog.publish(|catalog| catalog.with_absent_rules(absent_rules));
            records::load_rules(&store, &pending)
        });
        let rules = rules.await?;
        self.set_aside.former_templates().add_secrets_to(self.planner.secrets());
        self.tables.refresh(&self.planner, self.supervisor.booted());
        self.catalog.publish(|mut catalog| {
            for rule in rules {
                rule.definition.add_secrets_to(self.planner.secrets());
                // A rule that no longer plans says why when it is started.
                if let Ok(prepared) = prepare(&self.planner, &rule.definition, &catalog) {
                    catalog = catalog.with_dependencies(&rule.definition.id, prepared.dependencies());
                }
                catalog = catalog.with_rule(rule);
            }
            catalog
        });
        self.checkpointer.refresh_scope();
        self.delete_unowned_lists().await
    }
}
