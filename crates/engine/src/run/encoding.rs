//! Turns one action's results into messages, each with its id and the time at which its input arrived.

use std::ops::RangeInclusive;

use brooklet_codec::MessageEncoder;
use brooklet_connector::delivery::TimedMessages;
use brooklet_core::data::{Batch, Entry, RowError, Timestamp};

use super::message_ids::MessageIds;

/// The encoder of an action that writes to a connector.
pub struct Encoding {
    encoder: MessageEncoder,
    /// Set where the receiver drops a message whose id it has seen.
    ids: Option<Box<MessageIds>>,
    /// The arrival of the first row that is held for a batch, which is that of the whole batch.
    held_since: Option<Timestamp>,
    last_arrival: Timestamp,
}

impl Encoding {
    pub fn new(encoder: MessageEncoder, ids: Option<Box<MessageIds>>) -> Self {
        Self { encoder, ids, held_since: None, last_arrival: 0 }
    }

    /// A row's own time is its arrival, unless it is an event time. So it is kept within `arrivals`, which are those
    /// of the input that `results` were made of.
    pub fn encode(
        &mut self,
        results: &Batch,
        arrivals: &RangeInclusive<Timestamp>,
        now: Timestamp,
        out: &mut TimedMessages,
        errors: &mut Vec<RowError>,
    ) {
        let Self { encoder, ids, held_since, last_arrival } = self;
        let is_batching = encoder.is_batching();
        out.write(now, |encoded, times| {
            let first = encoded.len();
            let mut known = 0;
            let mut note = |entry: Entry<'_>, new_messages: usize| {
                let time = if let Entry::Row { event, .. } = entry { event.envelope.time } else { now };
                *last_arrival = time.clamp(*arrivals.start(), *arrivals.end());
                if new_messages > known {
                    times.resize(first + new_messages, held_since.take().unwrap_or(*last_arrival));
                    known = new_messages;
                } else if is_batching && matches!(entry, Entry::Row { .. }) {
                    held_since.get_or_insert(*last_arrival);
                }
            };
            match ids {
                None => encoder.shape_noting(results, now, (encoded, errors), |entry, all| note(entry, all - first)),
                Some(ids) => ids.shape((encoder, results), now, (encoded, errors), note),
            }
        });
    }

    /// Sends the batches that are not yet full.
    pub fn flush(&mut self, now: Timestamp, out: &mut TimedMessages, errors: &mut Vec<RowError>) {
        let arrival = self.held_since.take().unwrap_or(self.last_arrival).min(now);
        out.write(arrival, |encoded, _| match &mut self.ids {
            None => self.encoder.flush(encoded, errors),
            Some(ids) => ids.flush(&mut self.encoder, encoded, errors),
        });
    }

    /// A copy of the batches that are not yet full.
    pub fn held(&mut self) -> TimedMessages {
        let mut held = TimedMessages::default();
        held.write(self.held_since.unwrap_or(self.last_arrival), |encoded, _| *encoded = self.encoder.held());
        held
    }

    /// When results that wait for `lingerInterval` are due.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.encoder.deadline()
    }

    pub fn template_misses(&self) -> u64 {
        self.encoder.template_misses()
    }

    pub fn saved_ids(&self) -> Option<Vec<u8>> {
        self.ids.as_ref().map(|ids| ids.save())
    }
}
