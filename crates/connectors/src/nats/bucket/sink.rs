//! The nats sink that writes a shared table.

use std::sync::Arc;

use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, RowError, RowKind};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::{RowNormalizer, TableForm};

use super::entry::Entry;
use super::{KeyValue, message};
use crate::nats::publishing::Publisher;
use brooklet_connector::rows::{let_through, with_row};
use brooklet_connector::{Action, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport, row_in};

#[derive(Clone)]
struct TableSink {
    bucket: KeyValue,
    kind_field: Option<String>,
    /// Columns that only steer the row.
    unstored: Vec<String>,
}

/// `server` holds the table's own properties, and `props` the action's.
pub fn table_sink(
    (name, form): (&str, TableForm),
    server: &mut Props,
    props: &mut Props,
    limits: &Limits,
) -> Result<Box<dyn Sink>, SettingError> {
    let kind_field = props.take("rowkindField")?;
    let unstored = let_through(props, &kind_field)?;
    Ok(Box::new(TableSink { bucket: KeyValue::take(name, form, server, limits)?, kind_field, unstored }))
}

impl Sink for TableSink {
    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        Box::new(Writing { settler: self.bucket.form.settler(), sink: self.clone(), connectivity, publisher: None })
    }
}

impl TableSink {
    fn entry(&self, settler: &mut RowNormalizer, message: EncodedMessage<'_>) -> Result<Entry, RowError> {
        let row = row_in(message)?;
        let action = self.kind_field.as_ref().map(|field| Action::of(row.get(field), field)).transpose()?.flatten();
        let kind = if action == Some(Action::Delete) { RowKind::Delete } else { RowKind::Upsert };
        let stored = row.view().iter().filter(|(name, _)| !self.unstored.iter().any(|it| it == name));
        Entry::of(settler, Row::from_pairs(stored.map(|(name, value)| (name, value.clone()))).view(), kind)
    }
}

struct Writing {
    sink: TableSink,
    settler: RowNormalizer,
    connectivity: Arc<Connectivity>,
    publisher: Option<Publisher>,
}

impl Transport for Writing {
    fn deliver<'a>(
        &'a mut self,
        encoded_messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let Self { sink, settler, .. } = self;
            let mut publisher = match self.publisher.take() {
                Some(publisher) => publisher,
                None => sink.bucket.publisher().await.map_err(DeliveryError::unreachable)?,
            };
            let door = sink.bucket.door(&publisher.connection);
            let stream = sink.bucket.stream();
            let messages = (progress.settled..encoded_messages.len()).map(|at| {
                let entry = sink
                    .entry(settler, encoded_messages.get(at))
                    .map_err(|it| with_row(it, encoded_messages.get(at)))?;
                Ok(message(&door, entry))
            });
            publisher.store(&stream, messages, progress).await?;
            self.connectivity.up();
            self.publisher = Some(publisher);
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}
