//! The one way to a dictionary's source: timed, counted, and typed on the way back.
//!
//! Invariant: what comes back for a key depends neither on the layout nor on the other keys asked for.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Key, Row, RowError, Text};
use brooklet_core::tasks;
use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::health::Health;
use super::source::key_of;
use super::typing::Typing;
use super::{DictionaryConfig, Outage, Reply, Rows};
use crate::{Fetch, Lookup};

/// What a loaded row takes in the index on its key, roughly.
pub(super) const INDEX_ENTRY_BYTES: usize = 96;

pub(super) struct Supply {
    pub config: DictionaryConfig,
    pub typing: Typing,
    /// Measures lifetimes.
    pub steady_clock: Clock,
    pub health: Arc<Health>,
    /// Cancelled when the dictionary is replaced or dropped. It ends every wait and task.
    pub retired: CancellationToken,
}

impl Supply {
    pub fn new(config: DictionaryConfig, health: Arc<Health>) -> Arc<Self> {
        let steady_clock = config.clock.steady(0);
        Arc::new(Self { typing: Typing::new(&config), steady_clock, config, health, retired: CancellationToken::new() })
    }

    pub fn is_primary_key(&self, columns: &[Text]) -> bool {
        let key = &self.config.primary_key;
        key.len() == columns.len() && key.iter().all(|column| columns.contains(column))
    }

    pub fn error(&self, reason: impl std::fmt::Display) -> RowError {
        RowError::new(format_args!("`{}`: {reason}", self.config.name))
    }

    pub async fn fetch(&self, columns: &[Text], keys: &[Key]) -> Result<Vec<Reply>, RowError> {
        let source = &self.config.source;
        let query = async {
            if let Some(replies) = source.fetch(columns, keys) {
                return replies.await;
            }
            let positions: HashMap<&Key, usize> = keys.iter().zip(0..).collect();
            let mut found = vec![Rows::new(); keys.len()];
            let mut take = self.typed(|row| {
                if let Some(&position) = key_of(&row, columns).and_then(|key| positions.get(&key)) {
                    found[position].push(row);
                }
                Ok(())
            });
            source.load(&mut take).await?;
            drop(take);
            Ok(found.into_iter().map(Ok).collect())
        };
        let replies = self.timed(query, self.config.policy.query_timeout, "query_timeout").await?;

        let mut typing = self.typing.clone();
        let is_exact = !self.config.primary_key.is_empty();
        let is_unique = self.is_primary_key(columns);
        let settle = |(reply, key): (Reply, &Key)| {
            let typed = reply.and_then(|rows| rows.into_iter().map(|row| typing.row(row)).collect());
            let mut rows: Rows = typed.map_err(|error| self.error(error))?;
            if is_exact {
                // A database may ignore case or trailing spaces, which a loaded dictionary would not.
                rows.retain(|row| columns.iter().zip(key).all(|(column, value)| row.get(column) == Some(value)));
            }
            if is_unique {
                rows.truncate(1);
            }
            Ok(rows)
        };
        Ok(replies.into_iter().zip(keys).map(settle).collect())
    }

    pub async fn load(&self) -> Result<Vec<Row>, RowError> {
        let mut rows = Vec::new();
        let mut bytes = 0;
        let limit = self.config.limits.table_bytes;
        let memory = self.config.memory.account();
        let mut take = self.typed(|row| {
            bytes += row.view().bytes();
            memory.grow_to(bytes + rows.len() * INDEX_ENTRY_BYTES).map_err(|shortage| Outage(shortage.to_string()))?;
            rows.push(row);
            match bytes <= limit {
                true => Ok(()),
                false => Err(Outage(format!(
                    "its rows take more than {limit} bytes; raise limits.table_bytes, or use a cache layout"
                ))),
            }
        });
        self.timed(self.config.source.load(&mut take), self.config.policy.load_timeout, "load_timeout").await?;
        drop(take);
        Ok(rows)
    }

    /// A row that cannot be typed fails the whole reading: left out, it would look like an unknown key.
    fn typed(&self, mut take: impl FnMut(Row) -> Result<(), Outage>) -> impl FnMut(Row) -> Result<(), Outage> {
        let mut typing = self.typing.clone();
        let mut number = 0_u64;
        move |row| {
            number += 1;
            take(typing.row(row).map_err(|error| Outage(format!("row {number}, {error}")))?)
        }
    }

    async fn timed<T>(
        &self,
        query: impl Future<Output = Result<T, Outage>>,
        limit: Duration,
        setting: &str,
    ) -> Result<T, RowError> {
        let started = Instant::now();
        let outcome = tokio::time::timeout(limit, query).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Outage(format!("no answer within {limit:?} (`{setting}`)"))));
        let outcome = outcome.map_err(|outage| self.error(format_args!("cannot read its source: {outage}")));
        self.health.record(started, self.config.clock.now(), outcome.as_ref().err().cloned());
        outcome
    }

    pub fn wait_for(&self, answers: impl Future<Output = Option<Box<dyn Lookup>>> + Send + 'static) -> Fetch {
        let answers = self.retired.clone().run_until_cancelled_owned(answers);
        Fetch {
            answers: Box::pin(async { answers.await.flatten() }),
            source: self.config.name.clone(),
            outage: self.health.outage(),
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tasks::spawn(self.retired.clone().run_until_cancelled_owned(task));
    }
}
