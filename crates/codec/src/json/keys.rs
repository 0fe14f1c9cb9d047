//! The key sequences that a source has sent lately, as a trie that predicts the next key.
//!
//! A node stands for the keys of an object so far. It remembers which node came after it last time,
//! and each node its *lead*: the exact text from the end of the value before it to the start of its
//! own, such as `, "temp": `. Where a payload repeats that text, a key costs one comparison. The
//! node at which an object ends holds its shape.
//!
//! Invariant: a lead is only ever text that the parser has read as leading to that key, so a
//! prediction can be slow but never wrong. The trie is emptied between rows once it is too large.

use std::hash::BuildHasher;
use std::sync::Arc;

use brooklet_core::data::{Column, Shape, Text};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Roughly the memory that one source's keys and shapes may keep.
const MAX_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u32);

impl KeyId {
    /// An object with no keys yet. As a prediction it never matches.
    pub const ROOT: Self = Self(0);
}

#[derive(Debug)]
struct Node {
    lead: Lead,
    /// The key that last followed this one.
    next: KeyId,
    /// The first key of the object that last lay within this key's value.
    inner: KeyId,
    parent: KeyId,
    name: Text,
    ending: Option<KeysEnd>,
}

#[derive(Debug)]
pub struct KeysEnd {
    /// One column for each key, repeated ones too.
    pub shape: Arc<Shape>,
    pub repeats_keys: bool,
}

#[derive(Debug)]
struct Lead {
    /// The first 16 bytes, and which of them count.
    head: u128,
    mask: u128,
    /// That of `text`, which takes longer to tell it.
    length: usize,
    text: Text,
}

impl Lead {
    const NEVER: Self = Self { head: 1, mask: 0, length: 0, text: Text::const_new("") };

    fn new(text: &str) -> Self {
        if text.is_empty() {
            return Self::NEVER;
        }
        let mut head = [0; 16];
        let mut mask = [0; 16];
        let size = text.len().min(16);
        head[..size].copy_from_slice(&text.as_bytes()[..size]);
        mask[..size].fill(0xff);
        Self { head: u128::from_le_bytes(head), mask: u128::from_le_bytes(mask), length: text.len(), text: text.into() }
    }

    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(&head) => {
                u128::from_le_bytes(head) & self.mask == self.head
                    && (self.length <= 16 || rest.starts_with(self.text.as_bytes()))
            }
            None => self.mask != 0 && rest.starts_with(self.text.as_bytes()),
        }
    }
}

#[derive(Debug)]
pub struct Keys {
    nodes: Vec<Node>,
    /// Every node but the root, by its parent and name.
    children: HashTable<KeyId>,
    hasher: RandomState,
    bytes: usize,
}

impl Default for Keys {
    fn default() -> Self {
        let nodes = vec![Node::new(KeyId::ROOT, "")];
        Self { nodes, children: HashTable::new(), hasher: RandomState::default(), bytes: 0 }
    }
}

impl Node {
    fn new(parent: KeyId, name: &str) -> Self {
        Self { lead: Lead::NEVER, next: KeyId::ROOT, inner: KeyId::ROOT, parent, name: name.into(), ending: None }
    }
}

impl Keys {
    #[inline(always)]
    fn node(&self, key: KeyId) -> &Node {
        &self.nodes[key.0 as usize]
    }

    /// The likely first key of an object that lies within the value of `owner`.
    #[inline(always)]
    pub fn first_within(&self, owner: KeyId) -> KeyId {
        self.node(owner).inner
    }

    #[inline(always)]
    pub fn next_after(&self, key: KeyId) -> KeyId {
        self.node(key).next
    }

    /// The length of the lead of `key`, if `rest` starts with it.
    #[inline(always)]
    pub fn lead_in(&self, key: KeyId, rest: &[u8]) -> Option<usize> {
        let lead = &self.node(key).lead;
        lead.starts(rest).then_some(lead.length)
    }

    /// Notes that `lead` led from `parent` to the key `name`, in an object within `owner`. An empty lead is
    /// never predicted.
    pub fn learn(&mut self, owner: KeyId, parent: KeyId, name: &str, lead: &str) -> KeyId {
        let Self { nodes, children, hasher, bytes } = self;
        let identity = |key: &KeyId| (nodes[key.0 as usize].parent, nodes[key.0 as usize].name.as_str());
        let hash = hasher.hash_one((parent, name));
        let fresh = KeyId(nodes.len() as u32);
        let entry = children.entry(hash, |key| identity(key) == (parent, name), |key| hasher.hash_one(identity(key)));
        let key = *entry.or_insert(fresh).get();
        if key == fresh {
            nodes.push(Node::new(parent, name));
            *bytes += size_of::<Node>() + name.len();
        }
        let known = &mut nodes[key.0 as usize].lead;
        if known.text != lead {
            *bytes = *bytes + lead.len() - known.text.len();
            *known = Lead::new(lead);
        }
        match parent {
            KeyId::ROOT => nodes[owner.0 as usize].inner = key,
            _ => nodes[parent.0 as usize].next = key,
        }
        key
    }

    /// The shape of an object whose last key is `last`.
    #[inline(always)]
    pub fn ending(&mut self, last: KeyId) -> &KeysEnd {
        if self.node(last).ending.is_none() {
            self.make_ending(last);
        }
        self.node(last).ending.as_ref().expect("the ending was just made")
    }

    #[cold]
    fn make_ending(&mut self, last: KeyId) {
        let path = std::iter::successors(Some(last), |&key| Some(self.node(key).parent));
        let names: Vec<_> = path.take_while(|&key| key != KeyId::ROOT).map(|key| &self.node(key).name).collect();
        let bytes: usize = names.iter().map(|name| size_of::<Column>() + name.len()).sum();
        let shape = Shape::of(names.into_iter().rev().cloned());
        self.bytes += size_of::<Shape>() + bytes;
        self.nodes[last.0 as usize].ending = Some(KeysEnd { repeats_keys: shape.has_duplicates(), shape });
    }

    /// Call only between rows: it voids every [`KeyId`].
    #[inline]
    pub fn trim(&mut self) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_used_as_keys_do_not_grow_the_trie() {
        let mut keys = Keys::default();
        for id in 0..30_000 {
            let key = keys.learn(KeyId::ROOT, KeyId::ROOT, &format!("sensor{id}"), &format!("\"sensor{id}\":"));
            assert_eq!(keys.ending(key).shape.len(), 1);
            keys.trim();
        }
        assert!(size_of_val(keys.nodes.as_slice()) <= MAX_BYTES);
    }
}
