//! Tables that several nodes share: the task that keeps each copy up to date, and writes through SQL.
//!
//! Invariant: no rule joins a copy before it has caught up once, and a statement is answered only when
//! this node's copy shows it.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{BoxFuture, Bucket, Connectivity, ConnectivityState, LocalCopy};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Row, RowError, RowKind, RowRef, Text, Value};
use brooklet_core::settings::SettingError;
use brooklet_core::tasks;
use brooklet_plan::Relation;
use brooklet_table::{Change, TableForm};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::bus::{BackpressureMode, BlockedOn, PendingBackpressure, Topics};
use crate::error::{EngineError, Result};
use crate::planner::Planner;

const TIMEOUT: Duration = Duration::from_secs(10);

/// With the task that follows its bucket.
type Followed = (Arc<SharedTable>, JoinSet<()>);

/// The shared tables that are followed, by name.
#[derive(Default)]
pub struct SharedTables(Mutex<HashMap<Text, Followed>>);

/// This node's copy of a shared table, and the bucket that it follows.
pub struct SharedTable {
    name: Text,
    /// All that it was opened from.
    fingerprint: String,
    bucket: Result<Arc<dyn Bucket>, SettingError>,
    form: TableForm,
    copy: Arc<LocalCopy>,
}

impl SharedTables {
    pub fn get(&self, name: &str) -> Option<Arc<SharedTable>> {
        self.0.lock().get(name).map(|(table, _)| table.clone())
    }

    pub fn have_caught_up(&self) -> bool {
        self.0.lock().values().all(|(table, _)| table.copy.caught_up.is_cancelled())
    }

    pub(crate) fn close(&self) {
        self.0.lock().clear();
    }

    /// Those among `lookups` that have yet to catch up, links followed.
    pub fn behind(&self, lookups: &[Arc<Relation>]) -> Vec<Arc<SharedTable>> {
        let shared = |it: &Arc<Relation>| self.get(it.link.as_ref().unwrap_or(&it.name));
        lookups.iter().filter_map(shared).filter(|table| !table.copy.caught_up.is_cancelled()).collect()
    }

    /// Follows the buckets that the catalog now names, and no others. None is read before `booted` is cancelled.
    pub(super) fn refresh(&self, planner: &Planner, topics: &Arc<Topics>, booted: &CancellationToken) {
        let catalog = planner.catalog();
        let declared =
            catalog.relations().filter(|it| it.declaration.relation.bucket.is_some() && !planner.is_sandboxed());
        let mut followed = self.0.lock();
        let mut before = std::mem::take(&mut *followed);
        for declared in declared {
            let (relation, Some((_, table))) = (&declared.declaration.relation, declared.table.clone()) else {
                continue;
            };
            let name = relation.name.clone();
            let fingerprint =
                format!("{} {:?} {:?}", declared.declaration.sql, planner.source_props(relation), planner.zone());
            let caught_up = match before.remove(&name).filter(|(old, _)| Arc::ptr_eq(&old.copy.table, &table)) {
                Some(same) if same.0.fingerprint == fingerprint => {
                    followed.insert(name, same);
                    continue;
                }
                // Rules may be waiting on it.
                old => old.map(|(old, _)| old.copy.caught_up.clone()).unwrap_or_default(),
            };
            let announce = announcer(topics.clone(), planner.settings().clock);
            let copy = Arc::new(LocalCopy {
                table,
                connectivity: Connectivity::default(),
                caught_up,
                reached: Default::default(),
                announce,
            });
            let bucket = planner.bucket(relation).map(|(bucket, _)| bucket);
            let mut task = JoinSet::new();
            match &bucket {
                Ok(bucket) => {
                    let booted = booted.clone();
                    let following = bucket.follow(copy.clone());
                    task.spawn(tasks::boxed(async move {
                        booted.cancelled().await;
                        following.await;
                    }));
                }
                Err(error) => copy.connectivity.down(error),
            }
            let shared =
                SharedTable { name: name.clone(), fingerprint, bucket, form: planner.table_form(relation), copy };
            followed.insert(name, (Arc::new(shared), task));
        }
    }
}

/// Sends the changes of a table's copy to the rules that read them, and waits until those have room.
fn announcer(topics: Arc<Topics>, clock: Clock) -> Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync> {
    Box::new(move || {
        let mut pending = PendingBackpressure::default();
        topics.send_changes(clock.now(), BackpressureMode::WhileBusy, &mut pending);
        Box::pin(async move { pending.wait_for_capacity(&BlockedOn::default()).await })
    })
}

impl SharedTable {
    pub fn caught_up(&self) -> CancellationToken {
        self.copy.caught_up.clone()
    }

    /// Why it has not caught up.
    pub fn trouble(&self) -> String {
        let status = self.copy.connectivity.status();
        let reason = if status.state == ConnectivityState::Down { &status.last_failure } else { "it is still loading" };
        format!("the shared table `{}` has not caught up with its bucket: {reason}", self.name)
    }

    /// For a change that depends on the rows that are there.
    pub async fn wait_for_rows(&self) -> Result<()> {
        let caught_up = tokio::time::timeout(TIMEOUT, self.copy.caught_up.cancelled()).await;
        caught_up.map_err(|_| EngineError::statement(self.trouble()))
    }

    /// With `replaces`, it also deletes every other row. Returns how many those were.
    pub async fn insert(&self, rows: Vec<Row>, replaces: bool) -> Result<usize> {
        let mut writes = Vec::new();
        if replaces {
            self.wait_for_rows().await?;
            let mut settler = self.form.settler();
            let values = |key: Row| key.view().values.to_vec();
            let keys = rows.iter().map(|row| Ok(values(settler.settle(row.view(), RowKind::Upsert)?.key)));
            let kept: HashSet<Vec<Value>> = keys.collect::<Result<_, RowError>>().map_err(EngineError::statement)?;
            let mut doom = |row: RowRef<'_>| {
                let key = self.form.key_of(row).ok().filter(|key| !kept.contains(key.view().values));
                writes.extend(key.map(|key| (key, RowKind::Delete)));
            };
            self.copy.table.select(&[], &mut doom).map_err(EngineError::statement)?;
        }
        let deleted = writes.len();
        writes.extend(rows.into_iter().map(|row| (row, RowKind::Upsert)));
        self.write(writes).await.map(|()| deleted)
    }

    /// As [`brooklet_table::KeyedTable::modify`], on the rows that this node has.
    pub async fn modify(
        &self,
        equalities: &[(Text, Value)],
        mut decide: impl FnMut(RowRef<'_>) -> Result<Change, RowError>,
    ) -> Result<usize> {
        self.wait_for_rows().await?;
        let mut writes = Vec::new();
        let mut outcome = Ok(());
        let mut change = |row: RowRef<'_>| {
            match decide(row)? {
                Change::Keep => {}
                Change::Delete => writes.push((self.form.key_of(row)?, RowKind::Delete)),
                Change::Replace(new)
                    if self.form.key_of(new.view())?.view().values != self.form.key_of(row)?.view().values =>
                {
                    return Err(RowError::new(
                        "the key of a shared table cannot change; delete the row and insert another",
                    ));
                }
                Change::Replace(new) => writes.push((new, RowKind::Upsert)),
            }
            Ok(())
        };
        let scanned = self.copy.table.select(equalities, |row| outcome = outcome.clone().and_then(|()| change(row)));
        scanned.and(outcome).map_err(EngineError::statement)?;
        let changed = writes.len();
        self.write(writes).await.map(|()| changed)
    }

    async fn write(&self, writes: Vec<(Row, RowKind)>) -> Result<()> {
        let bucket = self.bucket.as_ref().map_err(EngineError::statement)?;
        let revision = bucket.write(writes).await.map_err(EngineError::statement)?;
        let mut reached = self.copy.reached.subscribe();
        while *reached.borrow_and_update() < revision {
            if tokio::time::timeout(TIMEOUT, reached.changed()).await.is_err() {
                return Err(EngineError::statement(format!("the rows are written, but {}", self.trouble())));
            }
        }
        Ok(())
    }
}
