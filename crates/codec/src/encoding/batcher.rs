//! Encodes items into messages, and holds them back where the sink batches.
//!
//! Invariant: messages to one address leave in the order of their items. A batch leaves early rather
//! than grow beyond `limits.payload_bytes`, and all leave once too much is held.

use std::mem;

use brooklet_core::data::{EncodedMessages, RowError, Timestamp};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::address::Address;
use super::transform::{Frame, Selection};
use super::{Batching, Settings};
use crate::Format;
use crate::encoder::{Apart, Encoder, Item};

/// What all of a sink's batches may hold together, in multiples of `limits.payload_bytes`.
const HELD_PAYLOADS: usize = 8;
/// The most that CBOR or MessagePack puts before the elements of a batch.
const ARRAY_HEAD_BYTES: usize = 5;

/// Where finished messages and failures go.
pub struct Output<'a> {
    pub messages: &'a mut EncodedMessages,
    pub errors: &'a mut Vec<RowError>,
}

/// Encoded items with separators between them.
#[derive(Clone, Debug, Default)]
struct Draft {
    body: Vec<u8>,
    rows: usize,
}

impl Draft {
    #[inline]
    fn separate(&mut self, encoder: &Encoder) {
        if self.rows > 0 {
            self.body.extend(encoder.separator());
        }
    }

    #[inline]
    fn clear(&mut self) {
        self.body.clear();
        self.rows = 0;
    }
}

#[derive(Debug)]
pub struct Batcher {
    framer: Framer,
    /// The message being written.
    draft: Draft,
    batches: IndexMap<Address, Draft, RandomState>,
    held_bytes: usize,
    payload_limit: usize,
    deadline: Option<Timestamp>,
}

impl Batcher {
    pub fn new(settings: &Settings) -> Self {
        let batching = settings.batching.clone().unwrap_or_default();
        let first_columns = match &settings.selection {
            Some(Selection::Keep(names)) => names,
            _ => &settings.selected_columns,
        };
        let encoder = Encoder::new(batching.format, &batching.delimiter, first_columns, batching.layout.clone());
        Self {
            framer: Framer { encoder, batching, wants_header: settings.addressing.wants_header, plain: Vec::new() },
            draft: Draft::default(),
            batches: IndexMap::default(),
            held_bytes: 0,
            payload_limit: settings.limits.payload_bytes,
            deadline: None,
        }
    }

    pub fn format(&self) -> Format {
        self.framer.batching.format
    }

    #[inline]
    pub fn is_batching(&self) -> bool {
        self.framer.batching.batch_size.is_some() || self.framer.batching.linger.is_some()
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadline
    }

    #[inline]
    pub fn has_items(&self) -> bool {
        self.draft.rows > 0
    }

    /// Adds an item to the message being written. One that fails is left out.
    #[inline]
    pub fn add(&mut self, item: Item<'_>, now: Timestamp) -> Result<(), RowError> {
        let draft = &mut self.draft;
        let encoder = &mut self.framer.encoder;
        let start = draft.body.len();
        draft.separate(encoder);
        encoder.write(item, now, &mut draft.body).inspect_err(|_| draft.body.truncate(start))?;
        draft.rows += 1;
        Ok(())
    }

    /// Sends the message being written.
    #[inline]
    pub fn send(&mut self, address: &Address, frame: Frame, out: &mut Output<'_>) {
        self.framer.seal(&mut self.draft, address, frame, out);
    }

    /// Moves the message being written into its address's batch, in which it counts as `rows`.
    pub fn hold(&mut self, address: &Address, rows: usize, now: Timestamp, out: &mut Output<'_>) {
        let Self { framer, draft, batches, held_bytes, .. } = self;
        let position = batches.get_index_of(address).unwrap_or_else(|| {
            *held_bytes += size_of::<(Address, Draft)>() + address.destination().len() + address.attributes().len();
            batches.insert_full(address.clone(), Draft::default()).0
        });
        let batch = &mut batches[position];
        *held_bytes -= batch.body.len();
        let punctuation = if matches!(framer.encoder, Encoder::Packed(_)) { ARRAY_HEAD_BYTES } else { "[,]".len() };
        let framing = punctuation + framer.encoder.header().len();
        if batch.rows > 0 && batch.body.len() + draft.body.len() + framing > self.payload_limit {
            framer.seal(&mut mem::take(batch), address, Frame::List, out);
        }
        batch.separate(&framer.encoder);
        batch.body.extend_from_slice(&draft.body);
        batch.rows += rows.max(1);
        draft.clear();
        if framer.batching.batch_size.is_some_and(|size| batch.rows >= size) {
            framer.seal(&mut mem::take(batch), address, Frame::List, out);
        }
        *held_bytes += batch.body.len();
        self.deadline = self.deadline.or(framer.batching.linger.map(|linger| now.saturating_add(linger)));
        if *held_bytes > self.payload_limit.saturating_mul(HELD_PAYLOADS) {
            self.flush(out);
        } else if batch.rows == 0 && batches.len() == 1 {
            self.deadline = None;
        }
    }

    /// Writes what a flush would, and goes on holding it.
    pub fn copy_held(&mut self, out: &mut Output<'_>) {
        for (address, batch) in self.batches.iter().filter(|(_, batch)| batch.rows > 0) {
            self.framer.seal(&mut batch.clone(), address, Frame::List, out);
        }
    }

    pub fn flush(&mut self, out: &mut Output<'_>) {
        for (address, mut batch) in self.batches.drain(..).filter(|(_, batch)| batch.rows > 0) {
            self.framer.seal(&mut batch, &address, Frame::List, out);
        }
        self.held_bytes = 0;
        self.deadline = None;
    }
}

#[derive(Debug)]
struct Framer {
    encoder: Encoder,
    batching: Batching,
    wants_header: bool,
    /// A message on its way to be compressed.
    plain: Vec<u8>,
}

impl Framer {
    /// Frames and compresses the draft, and empties it.
    #[inline]
    fn seal(&mut self, draft: &mut Draft, address: &Address, frame: Frame, out: &mut Output<'_>) {
        match self.encoder {
            Encoder::Apart(_) => Apart::items(&draft.body).for_each(|item| self.seal_one(item, address, frame, out)),
            Encoder::Packed(packing) if frame == Frame::List => {
                let mut array = Vec::with_capacity(ARRAY_HEAD_BYTES + draft.body.len());
                match packing.write_array_head(draft.rows, &mut array) {
                    Ok(()) => {
                        array.extend_from_slice(&draft.body);
                        self.seal_one(&array, address, frame, out);
                    }
                    Err(error) => out.errors.push(error),
                }
            }
            _ => self.seal_one(&draft.body, address, frame, out),
        }
        draft.clear();
    }

    #[inline]
    fn seal_one(&mut self, body: &[u8], address: &Address, frame: Frame, out: &mut Output<'_>) {
        let Self { encoder, batching, plain, .. } = self;
        let header = encoder.header();
        let write = |payload: &mut Vec<u8>| {
            let brackets = frame == Frame::List && batching.format == Format::Json;
            if brackets {
                payload.push(b'[');
            } else if batching.has_header && !header.is_empty() {
                payload.extend(header.bytes().chain([b'\n']));
            }
            payload.extend_from_slice(body);
            payload.extend(brackets.then_some(b']'));
        };
        let attributes = if self.wants_header { header } else { address.attributes() };
        let outcome = out.messages.push_with(address.destination(), attributes, |payload| match batching.compression {
            Some(method) => {
                plain.clear();
                write(plain);
                method.compress(plain, payload)
            }
            None => {
                write(payload);
                Ok(())
            }
        });
        if let Err(error) = outcome {
            out.errors.push(error);
        }
    }
}
