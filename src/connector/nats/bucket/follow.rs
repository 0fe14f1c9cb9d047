//! Keeps a node's copy of a table as its bucket is.
//!
//! Each connection reads the whole bucket, since the marks of deletes may have been purged meanwhile.
//! Rows that it already has are passed over, and those that it has not met by the end are deleted.

use std::sync::Arc;

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::entry::key_text;
use super::{KeyValue, OPERATION};
use crate::codec::json::parse_value;
use crate::connector::LocalCopy;
use crate::connector::nats::Retry;
use crate::connector::nats::consumer::{Consumer, Selection, Stored};
use crate::data::{BATCH_ROWS, Batch, Envelope, Row, RowError, RowKind, Text, Timestamp, Value};
use crate::table::{Change, Settled, Settler};

/// How many entries are named in the log, for each connection.
const MOST_WARNINGS: usize = 10;

struct Held {
    key: Row,
    /// The sequence and time of its entry.
    stored: (u64, Timestamp),
    is_met: bool,
}

struct Follower {
    bucket: KeyValue,
    copy: Arc<LocalCopy>,
    settler: Settler,
    /// One for each row of the copy, so its limit bounds this too.
    held: HashMap<Text, Held>,
    warnings: usize,
}

pub async fn follow(bucket: KeyValue, copy: Arc<LocalCopy>) {
    let mut follower = Follower { settler: bucket.form.settler(), bucket, copy, held: HashMap::default(), warnings: 0 };
    let (mut retry, never) = (Retry::FIRST, CancellationToken::new());
    loop {
        let Err(failure) = follower.read(&mut retry).await;
        follower.copy.link.down(failure);
        retry.pause(&never).await;
    }
}

impl Follower {
    async fn read(&mut self, retry: &mut Retry) -> Result<std::convert::Infallible, String> {
        let (connection, info) = self.bucket.connect().await?;
        let (stream, prefix) = (self.bucket.stream(), self.bucket.prefix());
        let of = Selection { stream: &stream, filter: &format!("{prefix}>") };
        let mut consumer = Consumer::own(connection, of, "brooklet", (0, false)).await?;
        self.copy.link.up();
        if info.config.max_age > 0 {
            let name = &self.bucket.name;
            tracing::warn!("the bucket `{name}` has a TTL; a copy keeps its expired rows until it next connects");
        }
        self.held.values_mut().for_each(|held| held.is_met = false);
        self.warnings = 0;
        let (mut is_loading, mut is_at_end, mut reached) = (true, info.state.messages == 0, 0);
        loop {
            if is_loading && is_at_end {
                self.delete_unmet()?;
                is_loading = false;
                self.copy.caught_up.cancel();
            }
            self.copy.reached.send_replace(reached);
            (self.copy.announce)().await;
            let ready = consumer.next(BATCH_ROWS).await?;
            *retry = Retry::FIRST;
            ready.iter().for_each(|stored| self.take(stored, &prefix));
            reached = ready.last().map_or(reached, |last| last.sequence);
            is_at_end = ready.is_empty() || reached >= info.state.last_seq;
        }
    }

    fn take(&mut self, Stored { message, sequence, time, .. }: &Stored, prefix: &str) {
        let (name, stored) = (message.subject.strip_prefix(prefix).unwrap_or_default(), (*sequence, *time));
        if let Some(held) = self.held.get_mut(name).filter(|held| held.stored == stored) {
            held.is_met = true;
            return;
        }
        let operation = message.headers.as_ref().and_then(|headers| headers.get(OPERATION));
        let is_delete = message.payload.is_empty() || operation.is_some_and(|it| it.as_str() != "PUT");
        let put = (!is_delete).then(|| self.put(name, &message.payload)).transpose();
        let key = put.unwrap_or_else(|error| {
            self.warnings += 1;
            if self.warnings <= MOST_WARNINGS {
                let (bucket, name, error) = (&self.bucket.name, name.escape_debug(), error.to_string());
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
        if let [column] = &self.bucket.form.key[..]
            && row.get(column).is_none()
        {
            let members = row.view().iter().map(|(name, value)| (name, value.clone()));
            row = Row::from_pairs(members.chain([(column.as_str(), name.into())]));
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

    /// The copy may also have rows from the node's last run.
    fn delete_unmet(&mut self) -> Result<(), String> {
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
        deleted.map(drop).map_err(|error| error.to_string())
    }
}
