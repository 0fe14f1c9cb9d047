//! The rows that wait for the watermark, so that they can leave in time order.
//!
//! Invariant: rows of one time leave in the order in which they came. A straggler is older than some row of
//! the queue, and every later row of the queue is newer than that, so at a tie the queue goes first.

use std::collections::{BTreeMap, VecDeque};

use brooklet_core::data::{BATCH_ROWS, Batch, Entry, Event, EventRef, Timestamp};

#[derive(Default)]
pub struct Held {
    /// The queue of the rows that came in order, as most do: `front` from `next` on, and then `back`.
    /// In batches they cost no allocation.
    front: Batch,
    next: usize,
    back: Batch,
    /// The size of each row of the queue, so that its values need not be read again when it leaves.
    sizes: VecDeque<usize>,
    /// The rows that came after a newer one: by time, then by arrival.
    stragglers: BTreeMap<(Timestamp, u64), Event>,
    next_serial: u64,
    /// The time of the queue's last row, while it has any.
    newest: Timestamp,
    len: usize,
    bytes: usize,
}

fn bytes_of(event: &EventRef<'_>) -> usize {
    size_of::<((Timestamp, u64), Event)>() + event.row.bytes()
}

impl Held {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, event: &EventRef<'_>) {
        let bytes = bytes_of(event);
        let time = event.envelope.time;
        if self.is_empty() || time >= self.newest {
            self.back.push(*event);
            self.sizes.push_back(bytes);
            self.newest = time;
        } else {
            self.stragglers.insert((time, self.next_serial), event.to_event());
            self.next_serial += 1;
        }
        self.len += 1;
        self.bytes += bytes;
    }

    /// Moves the earliest row to `out` as a result of its own, if its time is `until` at the latest.
    #[inline]
    pub fn release_first(&mut self, until: Timestamp, out: &mut Batch) -> bool {
        if self.is_empty() {
            return false;
        }
        if self.next == self.front.len() {
            self.front.clear();
            self.front.trim();
            self.sizes.shrink_to(4 * self.sizes.len().max(BATCH_ROWS));
            std::mem::swap(&mut self.front, &mut self.back);
            self.next = 0;
        }
        let Entry::Row { event: queued, .. } = self.front.entry(self.next) else { return false };
        let straggler = self.stragglers.first_entry().filter(|first| first.key().0 < queued.envelope.time);
        if straggler.as_ref().map_or(queued.envelope.time, |first| first.key().0) > until {
            return false;
        }
        if let Some(straggler) = straggler {
            let straggler = straggler.remove();
            out.begin_result();
            out.push(straggler.view());
            self.bytes -= bytes_of(&straggler.view());
        } else {
            out.take_row(&mut self.front, self.next);
            self.bytes -= self.sizes.pop_front().unwrap_or(0);
            self.next += 1;
        }
        self.len -= 1;
        true
    }

    /// In the order in which they will leave.
    pub fn in_order(&self) -> Vec<EventRef<'_>> {
        let queued = self.front.events().skip(self.next).chain(self.back.events());
        let mut events: Vec<_> = queued.chain(self.stragglers.values().map(Event::view)).collect();
        events.sort_by_key(|event| event.envelope.time);
        events
    }
}
