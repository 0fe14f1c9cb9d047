//! A spill queue beside a plain one.
//!
//! Whatever the damage, only items that were pushed come out, in order, and none is missing whose
//! bytes were left whole. In a compressed segment, those are the bytes of its blocks. A loss is reported, unless
//! a file was cut short or deleted before an opening.

use std::collections::VecDeque;

use super::{MEMORY_BYTES, SpillQueue, encode, packing};
use crate::Store;
use crate::fuzz::{damage, holds_once_read, payload};

type Item = Vec<u8>;

#[derive(Default)]
struct Model {
    /// Each with whether damage has touched it.
    items: VecDeque<(Item, bool)>,
    is_damaged: bool,
    is_shortened: bool,
    may_lose_silently: bool,
    was_warned: bool,
    found: usize,
}

/// The steps `a`dd items, `p`op, give one `b`ack, stop and `o`pen again, `r`estore from a snapshot, or do damage.
pub fn play(quota: u64, steps: &[[u8; 4]]) -> usize {
    let store = Store::in_memory();
    let open = || store.spill_queue::<Item>("queue", quota).unwrap().keeping_spent();
    let mut queue = open();
    let mut model = Model::default();
    let mut serial = 0;
    for &step in steps {
        match step {
            [b'a', items, size, length] => {
                for _ in 0..=items % 8 {
                    let item = payload(serial, length);
                    let bytes = MEMORY_BYTES >> (size % 4);
                    serial += 1;
                    match size & 4 {
                        0 if queue.push(item.clone(), bytes).is_err() => continue,
                        0 => {}
                        _ => queue.push_past_quota(item.clone(), bytes),
                    }
                    model.items.push_back((item, false));
                }
            }
            [b'p', count, ..] => (0..=count % 8).for_each(|_| _ = model.pop(&mut queue)),
            [b'b', ..] => {
                if let Some(item) = model.pop(&mut queue) {
                    model.items.push_front((item.clone(), false));
                    queue.push_front(item, 0);
                }
            }
            [b'o', ..] => match queue.persist() {
                Ok(()) => (queue, model.may_lose_silently) = (open(), model.is_shortened),
                Err(_) => assert!(model.is_damaged),
            },
            [b'r', pops, ..] => {
                let (image, cleanup) = queue.snapshot(&[], &[]);
                cleanup.into_iter().for_each(|cleanup| cleanup.after_commit());
                // What happens after the snapshot is undone.
                (0..pops % 8).for_each(|_| _ = queue.pop());
                (0..pops >> 3 & 3).for_each(|_| _ = queue.push(payload(u16::MAX, 9), MEMORY_BYTES));
                queue = store.restore_spill_queue("queue", quota, &image, |_| MEMORY_BYTES / 4).unwrap();
            }
            // Items have no numbers by which to tell a copy.
            [b'C', ..] => {}
            _ => model.damage(&queue, step),
        }
        assert!(model.is_damaged || [queue.len(), queue.total(|_| 1)] == [model.items.len(); 2]);
    }
    while !queue.is_empty() {
        model.pop(&mut queue);
    }
    assert!(queue.pop().is_none() && queue.disk_bytes == 0 && queue.memory_bytes == 0);
    model.lose(model.items.len());
    model.found
}

impl Model {
    fn pop(&mut self, queue: &mut SpillQueue<Item>) -> Option<Item> {
        let Ok(item) = queue.pop()? else {
            assert!(self.is_damaged);
            self.was_warned = true;
            return None;
        };
        let position = self.items.iter().position(|(pushed, _)| *pushed == item);
        self.lose(position.unwrap_or_else(|| panic!("{item:?} was never pushed, or is out of order")));
        self.items.pop_front();
        self.was_warned = false;
        self.found += 1;
        Some(item)
    }

    fn lose(&mut self, count: usize) {
        assert!(self.items.drain(..count).all(|(_, is_touched)| is_touched), "an item that was whole is lost");
        assert!(count == 0 || self.was_warned || self.may_lose_silently, "a loss is not reported");
    }

    fn damage(&mut self, queue: &SpillQueue<Item>, step: [u8; 4]) {
        let was_whole = holds_once_read(&queue.files, packing::unpack);
        if !damage(&queue.files, step) {
            return;
        }
        let is_whole = holds_once_read(&queue.files, packing::unpack);
        for (item, is_touched) in &mut self.items {
            let mut framed = Vec::new();
            encode(item, &mut framed);
            *is_touched |= was_whole(&framed) && !is_whole(&framed);
        }
        self.is_damaged = true;
        self.is_shortened |= matches!(step[0], b'T' | b'D');
    }
}
