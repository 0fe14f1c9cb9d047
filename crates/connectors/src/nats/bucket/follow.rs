//! Keeps a node's copy of a table as its bucket is.
//!
//! Each connection reads the whole bucket, since the marks of deletes may have been purged meanwhile.
//! Rows that it already has are passed over, and those that it has not met by the end are deleted.
//! A TTL or a purge of the whole leaves no mark, so it also asks now and then where the bucket starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::{Info as StreamInfo, State as StreamState};
use brooklet_codec::json::parse_value;
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Row, RowError, RowKind, Text, Timestamp, Value};
use brooklet_table::{Change, RowNormalizer, Settled};
use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::entry::{key_text, key_values};
use super::{KeyValue, OPERATION};
use crate::nats::RETRIES;
use crate::nats::connection::Connection;
use crate::nats::consumer::{Acknowledgement, Consumer, Selection, Start, Stored};
use crate::nats::error::NatsError;
use brooklet_connector::{ConnectivityState, LocalCopy};

/// How many entries are named in the log, for each connection.
const MAX_WARNINGS: usize = 10;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

struct Held {
    key: Row,
    /// The sequence and time of its entry.
    stored: (u64, Timestamp),
    is_met: bool,
}

struct Follower {
    bucket: KeyValue,
    copy: Arc<LocalCopy>,
    settler: RowNormalizer,
    /// One for each row of the copy, so its limit bounds this too.
    held: HashMap<Text, Held>,
    warnings: usize,
}

pub async fn follow(bucket: KeyValue, copy: Arc<LocalCopy>) {
    let mut follower = Follower { settler: bucket.form.settler(), bucket, copy, held: HashMap::default(), warnings: 0 };
    // It has no stop, and ends by being dropped.
    stay_connected(&mut follower, &CancellationToken::new()).await;
}

impl Link for Follower {
    type Session = (Connection, StreamInfo);

    const BACKOFF: Backoff = RETRIES;

    async fn connect(&mut self) -> Result<Self::Session, Interruption> {
        Ok(self.bucket.connect().await?)
    }

    async fn serve(&mut self, (connection, info): Self::Session, _: &CancellationToken) -> Result<(), Interruption> {
        let Err(failure) = self.read(connection, info).await;
        Err(failure.into())
    }

    fn report_down(&mut self, reason: String) {
        if self.copy.connectivity.state() != ConnectivityState::Down {
            let name = &self.bucket.name;
            tracing::warn!("the bucket `{name}` cannot be followed, so its copy stays as it is meanwhile: {reason}");
        }
        self.copy.connectivity.down(reason);
    }
}

impl Follower {
    async fn read(&mut self, connection: Connection, info: StreamInfo) -> Result<std::convert::Infallible, NatsError> {
        let stream = self.bucket.stream();
        let prefix = self.bucket.prefix();
        let of = Selection { stream: &stream, filter: &format!("{prefix}>") };
        // A bucket's history must not pass through a copy that rules are joining.
        let start = if info.config.max_messages_per_subject == 1 { Start::After(0) } else { Start::LastOfEachSubject };
        let mut consumer = Consumer::own(connection, of, "brooklet", start, Acknowledgement::None).await?;
        let name = &self.bucket.name;
        if self.copy.connectivity.state() == ConnectivityState::Down {
            tracing::info!("the bucket `{name}` is followed again");
        }
        self.copy.connectivity.up();
        if info.state.messages == 0 && !self.held.is_empty() {
            tracing::warn!("the bucket `{name}` was deleted or emptied, so its copy is emptied too");
        }
        self.held.values_mut().for_each(|held| held.is_met = false);
        self.warnings = 0;
        let mut is_loading = true;
        let mut is_at_end = info.state.messages == 0;
        let mut reached = 0;
        let mut asked = Instant::now();
        let mut swept = info.state.first_sequence;
        let mut due = None::<StreamState>;
        loop {
            if is_loading && is_at_end {
                self.delete_unmet()?;
                is_loading = false;
                reached = reached.max(info.state.last_sequence);
                self.copy.caught_up.cancel();
            }
            if !is_loading && due.is_none() && asked.elapsed() >= SWEEP_INTERVAL {
                let answer = consumer.connection.admin().stream(&stream).await.ok();
                asked = Instant::now();
                due = answer.map(|it| it.state).filter(|it| it.first_sequence > swept);
            }
            // Until then, an entry may be gone only because its successor is on the way.
            if let Some(state) = due.take_if(|state| reached >= state.last_sequence || state.messages == 0) {
                swept = state.first_sequence;
                self.delete_before(swept);
            }
            self.copy.reached.send_replace(reached);
            (self.copy.announce)().await;
            let ready = consumer.next(BATCH_ROWS).await?;
            ready.iter().for_each(|stored| self.take(stored, &prefix));
            reached = ready.last().map_or(reached, |last| last.sequence.max(reached));
            is_at_end = ready.is_empty() || reached >= info.state.last_sequence;
        }
    }

    fn take(&mut self, Stored { message, sequence, time, .. }: &Stored, prefix: &str) {
        let name = message.subject.strip_prefix(prefix).unwrap_or_default();
        let stored = (*sequence, *time);
        if let Some(held) = self.held.get_mut(name).filter(|held| held.stored == stored) {
            held.is_met = true;
            return;
        }
        let operation = message.headers.as_ref().and_then(|headers| headers.get(OPERATION));
        let is_delete = message.payload.is_empty() || operation.is_some_and(|it| it.as_str() != "PUT");
        let put = (!is_delete).then(|| self.put(name, &message.payload)).transpose();
        let key = put.unwrap_or_else(|error| {
            self.warnings += 1;
            if self.warnings <= MAX_WARNINGS {
                let bucket = &self.bucket.name;
                let name = name.escape_debug();
                let error = error.to_string();
                tracing::warn!("the entry `{name}` of the bucket `{bucket}` is left out: {}", error.escape_debug());
            }
            None
        });
        // 7 and "7" are two keys of a table, and one of a bucket.
        let old = self.held.remove(name).map(|held| held.key);
        if let Some(old) = old.filter(|old| key.as_ref().is_none_or(|key| key.view().values != old.view().values)) {
            _ = self.apply(&old, RowKind::Delete);
        }
        self.held.extend(key.map(|key| (name.into(), Held { key, stored, is_met: true })));
    }

    /// Returns the row's key.
    fn put(&mut self, name: &str, payload: &[u8]) -> Result<Row, RowError> {
        let Value::Object(row) = parse_value(str::from_utf8(payload).map_err(RowError::new)?, &self.bucket.limits)?
        else {
            return Err(RowError::new("its value must be a JSON object"));
        };
        let mut row = row.view().to_row();
        let columns = &self.bucket.form.key;
        if columns.iter().any(|column| row.get(column).is_none()) {
            let named = columns.iter().map(Text::as_str).zip(key_values(name, columns.len()).unwrap_or_default());
            let members = row.view().iter().map(|(name, value)| (name, value.clone()));
            row = Row::from_pairs(members.chain(named.filter(|(column, _)| row.get(column).is_none())));
        }
        let Settled { row, key, .. } = self.settler.settle(row.view(), RowKind::Upsert)?;
        match key_text(&key.view()) {
            own if own == name => self.apply(&row, RowKind::Upsert).map(|()| key),
            own => Err(RowError::new(format!("by its key columns, it belongs under `{own}`"))),
        }
    }

    fn apply(&self, row: &Row, kind: RowKind) -> Result<(), RowError> {
        let mut errors = Vec::new();
        self.copy.table.apply(&Batch::of_rows([row], Envelope { kind, ..Envelope::default() }), None, &mut errors);
        errors.pop().map_or(Ok(()), Err)
    }

    fn delete_before(&mut self, sequence: u64) {
        let gone: Vec<_> = self.held.extract_if(|_, held| held.stored.0 < sequence).collect();
        for (_, held) in gone {
            _ = self.apply(&held.key, RowKind::Delete);
        }
    }

    /// The copy may also have rows from the node's last run.
    fn delete_unmet(&mut self) -> Result<(), NatsError> {
        self.held.retain(|_, held| held.is_met);
        let deleted = self.copy.table.modify(&[], |row| {
            let key = self.bucket.form.key_of(row)?;
            let held = self.held.get(key_text(&key.view()).as_str());
            Ok(if held.is_some_and(|it| it.key.view().values == key.view().values) {
                Change::Keep
            } else {
                Change::Delete
            })
        });
        deleted.map(drop).map_err(|error| NatsError::Copy(error.into()))
    }
}
