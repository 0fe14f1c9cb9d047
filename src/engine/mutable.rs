//! What mutable streams need of the engine: their changes sent on, and their expired rows collected.

use std::sync::Arc;

use brooklet_core::data::Timestamp;
use brooklet_core::topic::TopicFilter;
use brooklet_plan::Relation;
use brooklet_table::KeyedTable;

use super::catalog::Declared;
use super::error::{EngineError, Result};
use super::{Core, Engine, blocking};
use crate::bus::{BackpressureMode, BlockedOn, PendingBackpressure};

impl Engine {
    /// Puts a statement's writes to the table on `topic` on disk, and waits until the rules that read
    /// them have room.
    pub(super) async fn finish_write(&self, topic: &TopicFilter) -> Result<()> {
        let mut pending = self.core.send_changes(BackpressureMode::WhileBusy);
        self.make_write_durable(topic).await?;
        pending.wait_for_capacity(&BlockedOn::default()).await;
        Ok(())
    }
}

impl Core {
    /// Sends the changes of the writes that did not come by a topic.
    pub(super) fn send_changes(&self, backpressure: BackpressureMode) -> PendingBackpressure {
        let mut pending = PendingBackpressure::default();
        self.topics.send_changes(self.settings.clock.now(), backpressure, &mut pending);
        pending
    }

    /// Refuses a definition under which the rows of the mutable stream of that name would be lost.
    pub(super) fn check_rows_survive(&self, new: &Relation) -> Result<()> {
        let old = self.declared(&new.name, None).ok().and_then(|old| old.declaration.relation.mutable.clone());
        if old.is_none_or(|old| new.mutable.as_ref().is_some_and(|new| new.identity() == old.identity())) {
            return Ok(());
        }
        Err(EngineError::Statement(format!(
            "`{}` is a mutable stream, which cannot change its columns, key, indexes or storage, or gain or lose a \
             TTL; drop it first, or fill another and switch a link to that",
            new.name
        )))
    }

    /// The definition of the table `name`, if it has rows that would go with it.
    pub(super) fn table_with_rows(&self, name: &str) -> Option<Arc<Relation>> {
        let Declared { declaration, table } = self.declared(name, None).ok()?;
        // The rows of a shared table are its bucket's.
        (table?.1.len() > 0 && declaration.relation.bucket.is_none()).then_some(declaration.relation)
    }

    /// Refuses an imported definition under which the table of that name would lose its rows.
    pub(super) fn check_import_keeps_rows(&self, new: &Relation) -> Result<()> {
        self.check_rows_survive(new)?;
        let Some(old) = self.table_with_rows(&new.name).filter(|old| old.mutable.is_none()) else { return Ok(()) };
        let key_of =
            |relation: &Relation| relation.options.key.iter().cloned().collect::<std::collections::BTreeSet<_>>();
        let is_plain = new.kind == old.kind && new.mutable.is_none() && new.bucket.is_none() && new.link.is_none();
        let has_same_source =
            new.options.source_type == old.options.source_type && new.options.datasource == old.options.datasource;
        if is_plain && has_same_source && key_of(new) == key_of(&old) {
            return Ok(());
        }
        Err(EngineError::Statement(format!(
            "`{0}` has rows, which it would lose with another TYPE, DATASOURCE or KEY; export them, and DROP TABLE {0} first",
            new.name
        )))
    }

    fn next_sweep(&self) -> Option<(Timestamp, Arc<KeyedTable>)> {
        let sweep = |declared: &Declared| {
            let (_, table) = declared.table.as_ref()?;
            Some((table.as_stream()?.next_sweep()?, table.clone()))
        };
        self.relations.iter().filter_map(|declared| sweep(&declared)).min_by_key(|(due, _)| *due)
    }
}

/// Sleeps until some row has expired, and for good while none can.
pub(super) async fn collect_expired(core: Arc<Core>) {
    let clock = core.settings.clock;
    loop {
        let changed = core.tables.expiring().notified();
        match core.next_sweep() {
            None => changed.await,
            Some((due, table)) if due <= clock.now() => {
                let sweep = move || table.as_stream().map_or(Ok(()), |it| it.sweep()).map_err(EngineError::statement);
                if let Err(error) = blocking(sweep).await {
                    tracing::warn!("expired rows are hidden, but cannot be removed: {error}");
                }
            }
            Some((due, table)) => {
                drop(table);
                tokio::select! {
                    () = changed => {}
                    () = clock.sleep_until(due) => {}
                }
            }
        }
    }
}
