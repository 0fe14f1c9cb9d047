//! What a stream reads, and the turning of its messages into batches.
//!
//! Invariant: rows keep their messages' order, and a batch holds messages of one hop count only.

use std::hash::BuildHasher;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_broker::{Message, Messages};
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Meta, Row, RowError, Timestamp};
use brooklet_core::settings::{Props, SettingError};
use foldhash::fast::RandomState;

use super::filter::Filter;
use super::take_qos;
use brooklet_connector::offset::LogKind;
use brooklet_connector::{BoxFuture, Outlet};

/// How many topics' metadata a stream keeps for reuse.
const META_SLOTS: usize = 256;

pub struct Reading {
    pub filters: Vec<Filter>,
    pub qos: u8,
    /// Whether other nodes are in its group, and take some of its messages.
    pub is_load_shared: bool,
    /// The payload that ends the stream.
    eof: Option<Vec<u8>>,
    decoding: Decoding,
    clock: Clock,
}

impl Reading {
    pub fn take(datasource: &str, decoding: Decoding, clock: Clock, props: &mut Props) -> Result<Self, SettingError> {
        let eof = props.take::<String>("eofMessage")?.map(|text| BASE64_STANDARD.decode(text)).transpose();
        let eof = eof.map_err(|error| {
            SettingError::about("eofMessage", format!("`eofMessage` must be a payload in base64: {error}"))
        })?;
        let filters = Filter::parse_list(datasource)?;
        Ok(Self { filters, qos: take_qos(props, "qos")?.unwrap_or(1), is_load_shared: false, eof, decoding, clock })
    }

    pub fn is_shared(&self) -> bool {
        self.filters.iter().any(Filter::is_shared)
    }

    pub fn reader(&self) -> Reader {
        Reader {
            decoder: self.decoding.decoder(),
            metas: Metas { slots: vec![None; META_SLOTS], hasher: RandomState::default() },
            qos: self.qos,
            eof: self.eof.clone(),
            clock: self.clock,
            values_per_row: 0,
            has_ended: false,
        }
    }
}

pub struct Reader {
    decoder: Decoder,
    metas: Metas,
    qos: u8,
    eof: Option<Vec<u8>>,
    clock: Clock,
    /// In the last batch, to size the next.
    values_per_row: usize,
    has_ended: bool,
}

impl Reader {
    /// Sends `messages`, of which there are `count`, to `outlet`. An `Err` becomes a fault in its place.
    ///
    /// It is boxed because the compiler cannot prove a task `Send` that holds the iterator's own type.
    pub fn read<'a>(
        &'a mut self,
        messages: impl Iterator<Item = Result<Message<'a>, &'a RowError>> + Send + 'a,
        count: usize,
        outlet: &'a dyn Outlet,
    ) -> BoxFuture<'a, ()> {
        Box::pin(self.send_batches(messages, count, &[], outlet))
    }

    /// As [`Reader::read`], with the times and positions that the broker's log has for them.
    pub fn read_logged<'a>(&'a mut self, messages: &'a Messages, outlet: &'a dyn Outlet) -> BoxFuture<'a, ()> {
        match messages.marks().last() {
            // Nothing is read after the end, and the log need not keep it.
            Some(&(_, after)) if self.has_ended => outlet.send_marked(Batch::default(), LogKind::Broker.offset(after)),
            _ => Box::pin(self.send_batches(messages.iter().map(Ok), messages.len(), messages.marks(), outlet)),
        }
    }

    /// As [`Reader::read`], for a late reader. Only the stream's own outlet can be told of the end,
    /// so a retained `eofMessage` is left out.
    pub fn send_retained<'a>(
        &'a mut self,
        retained: impl Iterator<Item = Result<Message<'a>, &'a RowError>> + Send + 'a,
        count: usize,
        late_subscriber: &'a dyn Outlet,
    ) -> BoxFuture<'a, ()> {
        let eof = self.eof.clone();
        self.read(
            retained.filter(move |it| !it.is_ok_and(|it| eof.as_deref() == Some(it.payload))),
            count,
            late_subscriber,
        )
    }

    async fn send_batches<'a>(
        &mut self,
        messages: impl Iterator<Item = Result<Message<'a>, &'a RowError>> + Send,
        mut count: usize,
        marks: &[(Timestamp, u64)],
        outlet: &dyn Outlet,
    ) {
        let mut messages = messages.peekable();
        let mut marks = marks.iter();
        while !self.has_ended
            && let Some(first) = messages.peek()
        {
            let rows = count.min(BATCH_ROWS);
            let mut batch = Batch::with_capacity(rows, rows * self.values_per_row);
            batch.hops = first.map_or(0, |message| message.hops);
            let now = self.clock.now();
            let mut mark = None;
            while batch.len() < BATCH_ROWS
                && !self.has_ended
                && let Some(message) = messages.next_if(|next| next.map_or(true, |next| next.hops == batch.hops))
            {
                count = count.saturating_sub(1);
                mark = marks.next();
                let time = mark.map_or(now, |&(time, _)| time);
                match message {
                    Ok(message) if self.eof.as_deref() == Some(message.payload) => self.has_ended = true,
                    Ok(message) => {
                        let meta = Some(self.metas.of(&message, message.qos.min(self.qos)));
                        self.decoder.decode(message.payload, Envelope { meta, ..Envelope::at(time) }, &mut batch);
                    }
                    Err(error) => batch.push_fault(error.clone()),
                }
            }
            if !batch.is_empty() {
                self.values_per_row = batch.value_count().div_ceil(batch.len()).min(64);
            }
            match mark {
                Some(&(_, after)) => outlet.send_marked(batch, LogKind::Broker.offset(after)).await,
                None if batch.is_empty() => {}
                None => outlet.send(batch).await,
            }
            if self.has_ended {
                outlet.end(Ok(()));
            }
        }
    }
}

/// Tells a retained message from others. Rules save these, so it must stay the same from one release to the next.
pub fn fingerprint(message: &Message<'_>) -> u64 {
    u64::from(crc32fast::hash(message.topic.as_bytes())) << 32 | u64::from(crc32fast::hash(message.payload))
}

/// The latest metadata by topic. A topic whose slot another has taken costs an allocation, no more.
struct Metas {
    slots: Vec<Option<Arc<Meta>>>,
    hasher: RandomState,
}

impl Metas {
    fn of(&mut self, message: &Message<'_>, qos: u8) -> &Arc<Meta> {
        let message_id = if qos == 0 { 0 } else { message.packet_id };
        let pairs = message.properties.map_or(&[][..], |properties| &properties.user);
        let slot = &mut self.slots[self.hasher.hash_one(message.topic) as usize % META_SLOTS];

        let retained = message.retain.then(|| fingerprint(message));
        let mut properties = None;
        if let Some(Meta::Mqtt {
            topic,
            qos: known_qos,
            message_id: known_id,
            properties: known,
            retained: known_retained,
        }) = slot.as_deref()
        {
            let holds_pairs = |row: &Row| {
                let known = row.view().iter().map(|(name, value)| (name, value.as_str()));
                known.eq(pairs.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))))
            };
            let same_properties = known.as_ref().map_or(pairs.is_empty(), holds_pairs);
            if !same_properties
                || topic != message.topic
                || (*known_qos, *known_id, *known_retained) != (qos, message_id, retained)
            {
                // A row is dear to make, because of its shape, and often only the id has changed.
                properties = known.as_ref().filter(|_| same_properties).cloned();
                *slot = None;
            }
        }
        slot.get_or_insert_with(|| {
            let row = || Row::from_pairs(pairs.iter().map(|(name, value)| (name.as_str(), value.as_str().into())));
            let properties = properties.or_else(|| (!pairs.is_empty()).then(row));
            Arc::new(Meta::Mqtt { topic: message.topic.into(), qos, message_id, properties, retained })
        })
    }
}
