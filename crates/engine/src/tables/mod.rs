//! The rows of keyed tables, and the open dictionaries, shared tables and links.
//!
//! Invariant: a change to the catalog reaches the tables in two halves. [`Tables::prepare`] can fail and changes
//! nothing that a reader sees; all that follows it cannot fail.

mod absent;
mod dictionaries;
mod lookups;
mod shared;
mod ttl_clock;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Text, Timestamp};
use brooklet_core::memory::MemoryBudget;
use brooklet_core::settings::Limits;
use brooklet_store::Store;
use brooklet_table::{KeyedTable, TableLink};
use dashmap::DashMap;
pub use dictionaries::{Dictionaries, finish_fetch, rows_for};
pub use shared::SharedTables;
use tokio_util::sync::CancellationToken;

pub(crate) use self::absent::absent_stream_writes;
use self::ttl_clock::TtlClock;
use super::blocking;
use super::catalog::{CurrentCatalog, Declaration, Declared};
use super::error::{EngineError, Result};
use super::planner::Planner;
use crate::bus::{BackpressureMode, PendingBackpressure, Topics};

/// Changes to tables are gathered for this long, which with the write itself keeps within a second.
const GROUP_COMMIT: Duration = Duration::from_millis(400);

/// Changes to relations, by name. `None` drops.
pub type Relations<T> = BTreeMap<Text, Option<T>>;

/// What becomes of a table's rows when its last definition goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    Erased,
    Kept,
    /// A new version of the mutable stream has a copy.
    HandedOver,
}

/// Whatever a join can look rows up in, open as the catalog says.
pub struct Tables {
    keyed: brooklet_table::Tables,
    store: Store,
    dictionaries: Dictionaries,
    shared: SharedTables,
    /// The joins that go through each link.
    links: DashMap<Text, TableLink>,
    topics: Arc<Topics>,
    catalog: CurrentCatalog,
    clock: Clock,
    ttl_clock: TtlClock,
    limits: Limits,
}

impl Tables {
    pub(crate) fn new(
        store: Store,
        topics: Arc<Topics>,
        catalog: CurrentCatalog,
        clock: Clock,
        limits: Limits,
    ) -> Result<Self> {
        let ttl_clock = TtlClock::open(store.clone(), clock)?;
        Ok(Self {
            keyed: brooklet_table::Tables::open(store.clone(), &limits).aging_by(ttl_clock.clock),
            store,
            ttl_clock,
            dictionaries: Dictionaries::default(),
            shared: SharedTables::default(),
            links: DashMap::new(),
            topics,
            catalog,
            clock,
            limits,
        })
    }

    /// The budget that tables share with rules, the broker and requests.
    pub fn memory(&self) -> &MemoryBudget {
        self.keyed.memory()
    }

    pub(crate) fn ttl_clock(&self) -> &TtlClock {
        &self.ttl_clock
    }

    /// The stored rows, which checkpoints commit.
    pub(crate) fn keyed(&self) -> &brooklet_table::Tables {
        &self.keyed
    }

    pub fn dictionaries(&self) -> &Dictionaries {
        &self.dictionaries
    }

    pub fn shared(&self) -> &SharedTables {
        &self.shared
    }

    /// Loads the rows of the keyed tables among `relations`. Blocking. A failure leaves none loaded.
    pub(crate) fn prepare(&self, relations: Relations<Declaration>) -> Result<Relations<Declared>> {
        let mut prepared = Relations::new();
        for (name, declaration) in relations {
            match declaration.map(|declaration| self.acquire(declaration)).transpose() {
                Ok(declared) => _ = prepared.insert(name, declared),
                Err(error) => {
                    self.abandon(prepared);
                    return Err(error);
                }
            }
        }
        match self.hand_over_rows(&prepared) {
            Ok(()) => Ok(prepared),
            Err(error) => {
                self.abandon(prepared);
                Err(error)
            }
        }
    }

    /// Fills each mutable stream whose columns have changed, and has that on disk before its definition is.
    fn hand_over_rows(&self, prepared: &Relations<Declared>) -> Result<()> {
        let catalog = self.catalog.get();
        for (name, new) in prepared {
            if let (Some(new), Some(old)) = (new, catalog.find(name))
                && new.succeeds(old)
                && let Some(stream) = old.keyed_table()?.as_stream()
            {
                stream.hand_over(new.keyed_table()?)?;
                self.keyed.commit()?;
            }
        }
        Ok(())
    }

    fn acquire(&self, declaration: Declaration) -> Result<Declared> {
        let Some(topic) = declaration.keyed_topic()? else { return Ok(Declared { declaration, table: None }) };
        let options = &declaration.relation.options;
        let table = match &declaration.relation.mutable {
            Some(layout) => self.keyed.acquire_stream(layout, self.clock, self.catalog.get().zone())?,
            None => self.keyed.acquire(&options.datasource, &options.key, options.persist && !options.temp)?,
        };
        Ok(Declared { declaration, table: Some((topic, table)) })
    }

    /// Undoes [`Tables::prepare`], for a change that will not take effect.
    pub(crate) fn abandon(&self, prepared: Relations<Declared>) {
        let catalog = self.catalog.get();
        for new in prepared.into_values().flatten() {
            let is_copy = catalog.find(&new.declaration.relation.name).is_some_and(|old| new.succeeds(old));
            new.table.iter().for_each(|(_, table)| self.keyed.release(table, is_copy));
        }
    }

    /// Has the prepared tables take the rows of their topics. To be called before the catalog names them.
    pub(crate) fn connect(&self, prepared: &Relations<Declared>) {
        for (name, new) in prepared {
            if let Some((topic, table)) = new.as_ref().and_then(|new| new.table.as_ref()) {
                self.topics.add_table(topic, table);
            }
            if new.as_ref().is_none_or(|new| new.declaration.relation.link.is_none()) {
                self.links.remove(name);
            }
        }
    }

    /// Lets go of a definition that the catalog no longer has.
    pub(crate) fn release(&self, old: &Declared, rows: Rows) {
        if let Some((topic, table)) = &old.table {
            self.topics.remove_table(topic, table);
            match rows {
                Rows::HandedOver => self.keyed.retire(table),
                Rows::Erased | Rows::Kept => self.keyed.release(table, rows == Rows::Erased),
            }
        }
    }

    /// Opens shared tables and dictionaries as the catalog now says, and moves the links. Buckets are followed once
    /// `booted` is cancelled. Returns the relations that could not change under their rules, which must restart.
    pub(crate) fn refresh(&self, planner: &Arc<Planner>, booted: &CancellationToken) -> Vec<Text> {
        // A mutable stream may have come with rows that have expired.
        self.keyed.expiring().notify_one();
        self.shared.refresh(planner, &self.topics, booted);
        let mut interrupted = self.dictionaries.refresh(planner);
        // Links follow last, since they may point to what has just been opened.
        interrupted.extend(self.follow_links());
        interrupted
    }

    /// Has the mutable streams read times in the catalog's zone.
    pub(crate) fn follow_zone(&self) {
        let catalog = self.catalog.get();
        for stream in catalog.relations().filter_map(|declared| declared.table.as_ref()?.1.as_stream()) {
            stream.set_zone(catalog.zone());
        }
    }

    /// Sends the changes of the writes that did not come by a topic.
    pub(crate) fn send_changes(&self, backpressure: BackpressureMode) -> PendingBackpressure {
        let mut pending = PendingBackpressure::default();
        self.topics.send_changes(self.clock.now(), backpressure, &mut pending);
        pending
    }

    /// Writes the tables that checkpoints do not cover.
    pub(crate) async fn commit(self: &Arc<Self>) -> Result<()> {
        let tables = self.clone();
        blocking(move || tables.keyed.commit()).await
    }

    /// The task that commits soon after each change.
    pub(crate) async fn keep_committing(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            self.keyed.dirtied().notified().await;
            tokio::time::sleep(GROUP_COMMIT).await;
            drop(self.send_changes(BackpressureMode::None));
            let outcome = self.commit().await;
            match &outcome {
                Err(error) if !was_failing => tracing::error!("changes to tables are held in memory only: {error}"),
                Ok(()) if was_failing => tracing::info!("changes to tables reach the disk again"),
                _ => {}
            }
            was_failing = outcome.is_err();
        }
    }

    /// The task that removes expired rows. It sleeps until some row has expired, and for good while none can.
    pub(crate) async fn collect_expired(self: Arc<Self>) {
        loop {
            let changed = self.keyed.expiring().notified();
            match self.next_sweep() {
                None => changed.await,
                Some((due, table)) if due <= self.clock.now() => {
                    let sweep =
                        move || table.as_stream().map_or(Ok(()), |it| it.sweep()).map_err(EngineError::statement);
                    if let Err(error) = blocking(sweep).await {
                        tracing::warn!("expired rows are hidden, but cannot be removed: {error}");
                    }
                }
                Some((due, table)) => {
                    drop(table);
                    tokio::select! {
                        () = changed => {}
                        () = self.clock.sleep_until(due) => {}
                    }
                }
            }
        }
    }

    fn next_sweep(&self) -> Option<(Timestamp, Arc<KeyedTable>)> {
        let sweep = |declared: &Declared| {
            let (_, table) = declared.table.as_ref()?;
            Some((table.as_stream()?.next_sweep()?, table.clone()))
        };
        self.catalog.get().relations().filter_map(sweep).min_by_key(|(due, _)| *due)
    }
}
