//! Gives each key of `PARTITION BY` a slot: a small number, by which its state and its timers are found.
//!
//! Invariant: a key keeps its slot until it is removed, and free slots are used before new ones.

use brooklet_core::data::{Key, Value};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::operator::aggregate::{hash_key, is_same_key, key_bytes};

/// The keys of a window's partitions, each in its slot.
#[derive(Default)]
pub struct PartitionKeys {
    /// The key in each slot. That of a free slot is empty.
    keys: Vec<Key>,
    /// The slots that are in use, by their keys.
    index: HashTable<usize>,
    free: Vec<usize>,
    hasher: RandomState,
    bytes: usize,
}

fn bytes_of(key: &Key) -> usize {
    size_of::<(Key, usize)>() + key_bytes(key)
}

impl PartitionKeys {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn key(&self, slot: usize) -> &Key {
        &self.keys[slot]
    }

    /// The slots that are in use, in no particular order.
    pub fn slots(&self) -> Vec<usize> {
        self.index.iter().copied().collect()
    }

    pub fn find(&self, key: &[Value]) -> Option<usize> {
        self.index.find(hash_key(&self.hasher, key), |&slot| is_same_key(&self.keys[slot], key)).copied()
    }

    /// Nearly always the slot of `key`. It reads no key, and so does not wait for one to reach the cache.
    pub fn guess(&self, key: &[Value]) -> Option<usize> {
        self.index.find(hash_key(&self.hasher, key), |_| true).copied()
    }

    /// `key` must have no slot yet.
    pub fn insert(&mut self, key: &Key) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.keys.push(Key::new());
            self.keys.len() - 1
        });
        self.keys[slot] = key.clone();
        self.bytes += bytes_of(&self.keys[slot]);
        let hash_of = |&slot: &usize| hash_key(&self.hasher, &self.keys[slot]);
        self.index.insert_unique(hash_of(&slot), slot, hash_of);
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        let key = std::mem::take(&mut self.keys[slot]);
        if let Ok(entry) = self.index.find_entry(hash_key(&self.hasher, &key), |&other| other == slot) {
            entry.remove();
            self.bytes -= bytes_of(&key);
            self.free.push(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_by_value_and_free_slots_are_used_again() {
        let key = |value: Value| Key::from([value]);
        let mut keys = PartitionKeys::default();
        let seven = keys.insert(&key(Value::Int(7)));
        let on = keys.insert(&key("on".into()));
        assert_eq!(keys.find(&[Value::Float(7.0)]), Some(seven));
        assert_eq!(keys.find(&[b"on".to_vec().into()]), Some(on));
        assert_eq!(keys.find(&["7".into()]), None);

        keys.remove(seven);
        assert_eq!(keys.find(&[Value::Int(7)]), None);
        assert_eq!(keys.insert(&key(Value::Null)), seven);
        keys.slots().into_iter().for_each(|slot| keys.remove(slot));
        assert_eq!((keys.len(), keys.bytes()), (0, 0));
    }
}
